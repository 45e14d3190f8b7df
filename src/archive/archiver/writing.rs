//! What the writer does: add objects, store the catalog, and delete what has expired.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{Archiver, Urgency, has_passed};
use crate::archive::bucket::block_on;
use crate::archive::catalog::{Catalog, Header};
use crate::archive::{Result, expiry, past};
use crate::status;

/// Between objects, unless so many bytes are waiting.
const WRITE_EVERY: Duration = Duration::from_secs(3);
const WORTH_AN_OBJECT: u64 = 3 << 20;
/// If little has come while an object of this size was written, the burst is over.
const LARGE_OBJECT: u64 = 2 * WORTH_AN_OBJECT;
/// An object ends with the first transaction that takes it to this size.
const OBJECT_SIZE: u64 = 64 << 20;
/// A hub that starts reads the headers of no more objects than this.
const OBJECTS_PER_CATALOG: u64 = 200;
/// A catalog is stored when writing pauses. That of a large archive costs more, and waits longer.
const PAUSE: Duration = Duration::from_secs(5);
const PAUSE_PER_OBJECT: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// A burst counts as over once it has paused for this long.
const BURST_PAUSE: Duration = Duration::from_millis(250);
/// In a backlog, a round ends after this long, so that the log hears what it may purge.
const ROUND: Duration = Duration::from_secs(1);
const LEAST_BETWEEN_LISTINGS: Duration = Duration::from_secs(10);
const MOST_BETWEEN_LISTINGS: Duration = Duration::from_hours(24);

impl Archiver {
    pub(super) fn write(
        &mut self,
        catalog: &mut Catalog,
        now: Instant,
        urgency: Urgency,
    ) -> Result<()> {
        let (started, goal) = (Instant::now(), self.log.end().map(|(end, _)| end));
        let is_quiet = std::mem::replace(&mut self.last_end, goal) == goal;
        let is_due = urgency > Urgency::Usual
            || self.has_backlog
            || self.is_much_waiting(catalog)
            || (self.was_busy && is_quiet)
            || has_passed(self.last_write, WRITE_EVERY, now);
        if !is_due {
            return Ok(());
        }
        let has_news = catalog.entries.last().map(|last| last.extent.end()) != goal;
        self.repair_end(catalog, now, has_news || urgency > Urgency::Usual)?;
        self.has_backlog = false;
        while let Some(size) = self.write_object(catalog)? {
            // A slower load is no burst, or each of its pauses would cost an object.
            let has_come_fast = !has_passed(self.last_write, BURST_PAUSE, now);
            if size >= LARGE_OBJECT || (size >= WORTH_AN_OBJECT && has_come_fast) {
                self.last_burst = Some(Instant::now());
            }
            (self.last_write, self.last_contact) = (Some(now), Some(now));
            let unlisted = catalog.last_object.saturating_sub(catalog.checkpoint.unwrap_or(0));
            if catalog.is_checkpoint_due || unlisted >= OBJECTS_PER_CATALOG {
                self.store_catalog(catalog)?;
            }
            let has_reached = catalog.entries.last().map(|last| last.extent.end()) >= goal;
            let is_in_burst = size >= LARGE_OBJECT || self.is_much_waiting(catalog);
            // Someone waits for an urgent round, and a burst may never end.
            if has_reached && (urgency > Urgency::Usual || !is_in_burst) {
                break;
            }
            if started.elapsed() > ROUND {
                self.has_backlog = true;
                break;
            }
        }
        self.last_end = self.log.end().map(|(end, _)| end);
        let objects = catalog.last_object.saturating_sub(catalog.first_object);
        let pause = PAUSE + PAUSE_PER_OBJECT * u32::try_from(objects).unwrap_or(u32::MAX);
        let has_paused = has_passed(self.last_write, pause.min(LONGEST_PAUSE), now);
        if (urgency == Urgency::Last || has_paused) && !self.has_backlog {
            self.store_catalog(catalog)?;
        }
        self.was_busy =
            self.has_backlog || !has_passed(self.last_burst, BURST_PAUSE, Instant::now());
        block_on(self.store.mark_end(catalog))
    }

    fn is_much_waiting(&self, catalog: &Catalog) -> bool {
        let last = catalog.entries.last().filter(|_| self.is_resumed);
        last.is_some_and(|last| self.log.bytes_after(last.extent.end()) >= WORTH_AN_OBJECT)
    }

    /// Returns the size of its transactions, if there was anything to write.
    fn write_object(&mut self, catalog: &mut Catalog) -> Result<Option<u64>> {
        let log = self.log.archive_binding().log.unwrap_or_default();
        let last = catalog.entries.last().filter(|last| last.log == log && self.is_resumed);
        let before = catalog.entries.last().map(|before| &before.extent);
        let piece = self.log.piece_after(before, last.is_some(), OBJECT_SIZE)?;
        let first_object =
            self.retain_for.zip(self.log.dispensable()).and_then(|(retain_for, dispensable)| {
                expiry::first_to_keep(
                    catalog,
                    expiry::oldest_kept(status::now(), retain_for),
                    &dispensable,
                )
            });
        let key = self.uploader.key(catalog);
        let has_new_key = key.as_ref() != catalog.keys.last();
        // What expires may hold the only copy of these.
        let restates = first_object.is_some() || !self.has_facts;
        let channel =
            Some(self.channel.state()).filter(|state| restates || *state != catalog.channel);
        let extent = piece.as_ref().map(|piece| piece.extent.clone());
        let through = extent.as_ref().or(last.map(|last| &last.extent)).map(|extent| extent.end());
        let is_wanted = piece.is_some()
            || first_object.is_some()
            || has_new_key
            || catalog.is_checkpoint_due
            || channel.as_ref().is_some_and(|state| *state != catalog.channel)
            || through.is_some_and(|through| {
                self.channel.has_new_facts(catalog.facts.get(&log), through)
            });
        if !is_wanted {
            return Ok(None);
        }

        let whole_from =
            past::oldest_local(&self.log, extent.as_ref().map(|extent| extent.segment));
        let facts = self.channel.take_facts(through.unwrap_or_default(), whole_from, restates);
        let has_facts = facts.is_some() || self.has_facts;
        let (blocks, witness) =
            piece.as_ref().map(|it| (it.blocks.clone(), it.witness.clone())).unwrap_or_default();
        let header = Header {
            log,
            time: status::now(),
            extent,
            blocks,
            witness,
            channel,
            facts,
            first_object,
            ..Header::default()
        };
        let was_writer = self.is_writer(catalog);
        let size = header.extent.as_ref().map_or(0, |it| it.to - it.from);
        self.has_facts = false;
        self.uploader.append(catalog, header, piece.map(Bytes::from_owner).unwrap_or_default())?;
        (self.is_resumed, self.has_facts, self.verified, self.unverified) =
            (true, has_facts, catalog.end(), None);
        if !was_writer {
            tracing::info!("took over as the writer of {}", self.store.bucket.settings.url);
        }
        if has_new_key {
            self.store_catalog(catalog)?;
            tracing::info!("the archive has a new key, and needs the old one no longer");
        }
        Ok(Some(size))
    }

    fn store_catalog(&mut self, catalog: &mut Catalog) -> Result<()> {
        if catalog.checkpoint == Some(catalog.last_object) {
            return Ok(());
        }
        // Or it would write under the mount point of a folder that has gone.
        block_on(self.uploader.check_current(catalog))?;
        // First, so that there is always a mark at the catalog or beyond it.
        block_on(self.store.mark_end(catalog))?;
        self.uploader.store_catalog(catalog)?;
        // A bucket that allows no deleting is still a good archive.
        if let Err(error) =
            block_on(self.store.sweep_catalogs(catalog.generation, catalog.last_object))
        {
            tracing::warn!("{error}");
        }
        Ok(())
    }

    /// Deletes what has expired, once the stored catalog says so.
    pub(super) fn sweep(&mut self, catalog: &Catalog, now: Instant) {
        let Some((retain_for, checkpoint)) = self.retain_for.zip(catalog.checkpoint) else {
            return;
        };
        let (generation, first) = (catalog.generation, catalog.first_object);
        // Now and then it looks for what an earlier sweep has left.
        let every = retain_for.clamp(LEAST_BETWEEN_LISTINGS, MOST_BETWEEN_LISTINGS);
        let last = self.last_sweep.filter(|&(_, listed)| now - listed < every);
        let swept = last.map(|(swept, _)| swept);
        if swept == Some(first) || catalog.is_checkpoint_due {
            return;
        }
        self.last_sweep = Some((first, last.map_or(now, |(_, listed)| listed)));
        let store = self.store.clone();
        let sweep = async move {
            store.sweep_catalogs(generation, checkpoint).await?;
            if first > 1 {
                store.sweep_objects(generation, swept, first).await?;
            }
            if swept.is_none() {
                store
                    .sweep_generations(generation, expiry::oldest_kept(status::now(), retain_for))
                    .await?;
            }
            Ok(())
        };
        // Listing a large archive takes longer than a transaction may wait.
        self.channel.run_aside(Box::new(move || {
            if let Err(error) = block_on(sweep) {
                tracing::warn!("what has expired stays in the archive for now: {error}");
            }
        }));
    }
}
