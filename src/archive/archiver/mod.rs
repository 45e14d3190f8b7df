//! One channel's rounds with its archive: read what is new there, add what is new here.

mod repair;
mod standing;
mod writing;

use std::sync::Arc;
use std::time::{Duration, Instant};

use binrelay_protocol::gtid::GtidSet;

use super::bucket::block_on;
use super::catalog::Catalog;
use super::channel::Channel;
use super::store::Store;
use super::upload::Uploader;
use super::{Error, Result};
use crate::log::archived::Witness;
use crate::log::{Log, Position};
use crate::status::ArchiveState;

const STANDBY_POLL: Duration = Duration::from_secs(1);
const WRITER_POLL: Duration = Duration::from_secs(5);
/// With nothing new in the archive, the log still hears this often what it may purge.
const UPDATE_EVERY: Duration = Duration::from_secs(1);

/// What a round is to do besides the usual.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) enum Urgency {
    #[default]
    Usual,
    /// Write at once.
    Now,
    /// That, and store the catalog.
    Last,
}

pub(super) struct Archiver {
    pub log: Arc<Log>,
    pub channel: Arc<dyn Channel>,
    store: Arc<Store>,
    uploader: Uploader,
    pub retain_for: Option<Duration>,
    /// `None` until it is read, and after any error.
    pub catalog: Option<Catalog>,
    /// The bucket has said that there is an archive to start from.
    pub has_seen_history: bool,
    /// The log is known to go on from the catalog's last entry.
    is_resumed: bool,
    /// The catalog has all the facts that the schema history has handed over.
    has_facts: bool,
    /// The part of the archive that is known to be this log's history, and the next claim to check.
    verified: GtidSet,
    unverified: Option<(Option<Witness>, GtidSet)>,
    /// How many GTIDs the archive had when it was first seen to lack some.
    stalled: Option<(u64, Instant)>,
    last_contact: Option<Instant>,
    last_write: Option<Instant>,
    /// When the newest object and the end mark were last seen to be there.
    last_look: Option<Instant>,
    /// The first object that the last sweep kept, and when one last listed them all.
    last_sweep: Option<(u64, Instant)>,
    /// The archive's last object at the time, and the time.
    last_update: Option<(u64, Instant)>,
    /// Where the log ended at the last round.
    last_end: Option<Position>,
    /// A burst is under way or has just been, and its end need not wait.
    was_busy: bool,
    last_burst: Option<Instant>,
    has_backlog: bool,
    pub last_replacement: Option<(u32, GtidSet, bool)>,
}

impl Archiver {
    pub fn new(log: Arc<Log>, channel: Arc<dyn Channel>, store: Arc<Store>) -> Self {
        Self {
            log,
            channel,
            uploader: Uploader::new(store.clone()),
            retain_for: store.bucket.settings.retain_for,
            store,
            catalog: None,
            has_seen_history: false,
            is_resumed: false,
            has_facts: false,
            verified: GtidSet::new(),
            unverified: None,
            stalled: None,
            last_contact: None,
            last_write: None,
            last_look: None,
            last_sweep: None,
            last_update: None,
            last_end: None,
            was_busy: false,
            last_burst: None,
            has_backlog: false,
            last_replacement: None,
        }
    }

    pub fn has_backlog(&self) -> bool {
        self.has_backlog
    }

    /// Whether the log was growing fast at the last write.
    pub fn is_busy(&self) -> bool {
        self.was_busy
    }

    /// Does what is due at `now`.
    pub fn round(&mut self, now: Instant, urgency: Urgency) -> Result<ArchiveState> {
        self.has_backlog &= self.catalog.is_some();
        let Some(mut catalog) = self.current_catalog(now)? else {
            self.log.hold_start(None);
            return Ok(ArchiveState::Starting);
        };
        let outcome = self.work(&mut catalog, now, urgency);
        // These say nothing against the catalog.
        if matches!(outcome, Ok(_) | Err(Error::Refused(_) | Error::Log(_))) {
            self.catalog = Some(catalog);
        }
        self.has_backlog &= outcome.is_ok();
        outcome
    }

    fn is_writer(&self, catalog: &Catalog) -> bool {
        catalog.writer.is_none() || catalog.writer == self.log.archive_binding().log
    }

    /// `None` if there is no archive, and no log to begin one with.
    fn current_catalog(&mut self, now: Instant) -> Result<Option<Catalog>> {
        if let Some(mut catalog) = self.catalog.take() {
            let every = if self.is_writer(&catalog) { WRITER_POLL } else { STANDBY_POLL };
            if !has_passed(self.last_contact, every, now) {
                return Ok(Some(catalog));
            }
            let before = catalog.last_object;
            self.last_contact = Some(now);
            if block_on(self.store.follow(&mut catalog))? {
                if catalog.last_object != before {
                    (self.is_resumed, self.has_facts) = (false, false);
                }
                self.store.learn_keys(&catalog.keys);
                return Ok(Some(catalog));
            }
        } else if !self.log.is_started() && !has_passed(self.last_contact, WRITER_POLL, now) {
            return Ok(None);
        }
        (self.is_resumed, self.has_facts, self.last_contact) = (false, false, None);
        let catalog = self.load()?;
        self.last_contact = Some(now);
        Ok(catalog)
    }

    fn work(
        &mut self,
        catalog: &mut Catalog,
        now: Instant,
        urgency: Urgency,
    ) -> Result<ArchiveState> {
        if !self.log.is_started() {
            self.has_seen_history = !catalog.entries.is_empty() || !catalog.damage.is_empty();
            if let Some(damage) =
                catalog.damage.values().next().filter(|_| catalog.entries.is_empty())
            {
                return Err(Error::Unreachable(format!(
                    "nothing in the archive can be read: {damage}"
                )));
            }
            if catalog.entries.is_empty() {
                self.log.hold_start(None);
            } else {
                self.start_from(catalog)?;
            }
            return Ok(ArchiveState::Starting);
        }
        self.uploader.remove_stray_parts(catalog);
        let is_level = self.compare(catalog)?;
        if is_level && (self.is_writer(catalog) || self.may_take_over(catalog, now)?) {
            self.write(catalog, now, urgency)?;
        }
        let last_update = self.last_update.filter(|&(object, _)| object == catalog.last_object);
        if urgency > Urgency::Usual || has_passed(last_update.map(|(_, at)| at), UPDATE_EVERY, now)
        {
            self.update_past(catalog, &self.verified.clone())?;
            self.last_update = Some((catalog.last_object, now));
        }
        if !self.is_writer(catalog) {
            self.was_busy = false;
            return Ok(ArchiveState::Standby);
        }
        self.sweep(catalog, now);
        Ok(ArchiveState::Writing)
    }
}

fn has_passed(since: Option<Instant>, time: Duration, now: Instant) -> bool {
    since.is_none_or(|since| now.saturating_duration_since(since) >= time)
}
