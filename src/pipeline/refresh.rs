//! Copies stale tables again inside a running pipeline.
//!
//! Their changes are withheld from the moment that they are stale. Once the pipeline has caught up, a
//! pass loads them from a snapshot, whose GTID set then commits with the checkpoint. The log's changes
//! within that set are skipped, and those beyond it that were withheld are read again.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use binrelay_protocol::gtid::GtidSet;

use super::cascades::Delivery;
use super::copy::{self, Host, Scope};
use super::follow::Follower;
use super::handle::Handle;
use crate::change::{Change, Found, Selection};
use crate::client::{Interrupt, Server};
use crate::config::TablePattern;
use crate::ddl::TableName;
use crate::log::Position;
use crate::output::{Failure, Loaded, Loader, Need, Origin, Refreshing, Unfinished};
use crate::tables::{self, Catalog};
use crate::xa::Undecided;

/// How long the log is followed before the loader may save its progress.
const SLICE: Duration = Duration::from_millis(20);

/// The pipeline's tables that `patterns` name, for `REFRESH PIPELINE`.
pub(super) fn tables_named(
    handle: &Handle,
    patterns: &[TablePattern],
) -> anyhow::Result<BTreeSet<TableName>> {
    let (name, refreshing) = (&handle.config.name, handle.connector().refreshing());
    anyhow::ensure!(refreshing != Refreshing::Needless, "pipeline {name} stores no rows");
    let obstacle = super::stale::obstacle(handle, refreshing);
    let Some(from) = handle.row_source().filter(|_| obstacle.is_none()) else {
        anyhow::bail!("pipeline {name} cannot refresh: {}", obstacle.unwrap_or_default());
    };
    let mut source = tables::open_session(
        &Server::new("source", &from.source, &from.tls),
        &Interrupt::default(),
    )?;
    let selection = Selection::new(&handle.config.filter);
    let matches = |pattern: &TablePattern, name: &TableName| {
        handle.config.filter.matches(pattern, &name.database, &name.table)
    };
    let is_named =
        |name: &TableName| selection.wants(name) && patterns.iter().any(|it| matches(it, name));
    let found = Catalog::names(&mut source, is_named)?;
    if let Some(idle) =
        patterns.iter().find(|pattern| !found.iter().any(|name| matches(pattern, name)))
    {
        anyhow::bail!("'{idle}' is none of pipeline {name}'s tables that {} shows", source.server);
    }
    found
        .iter()
        .try_for_each(|it| handle.config.check_unshared(&it.database, &it.table))
        .map_err(anyhow::Error::msg)?;
    handle.connector().check_refresh(&mut source, &found)?;
    Ok(found)
}

impl Follower<'_> {
    /// Takes up what `REFRESH PIPELINE` has asked for.
    pub(super) fn take_requests(&mut self) -> Result<(), Failure> {
        let asked = self.handle.file.get().to_refresh.clone();
        if asked.is_empty() {
            return Ok(());
        }
        asked.iter().try_for_each(|name| {
            self.stale.mark(name, Need::Again, "an admin has asked for that")
        })?;
        self.store_stale()?;
        self.flush()?;
        self.handle.save(|saved| saved.to_refresh.retain(|name| !asked.contains(name)))
    }

    /// Puts what is stale into the position, between two transactions.
    pub(super) fn store_stale(&mut self) -> Result<(), Failure> {
        let is_level =
            |it: &mut Loaded| it.is_replayed && it.applied.is_subset(&self.position.applied);
        self.stale.is_dirty |= self.stale.state.loaded.take_if(is_level).is_some();
        if !self.stale.is_dirty {
            return Ok(());
        }
        let marked = std::mem::take(&mut self.stale.newly_marked);
        if !marked.is_empty() {
            self.stale.mark_tied(self.output.tied_to(&marked)?)?;
            self.stale.newly_marked.clear();
        }
        self.stale.store_in(&mut self.position);
        self.open.passed = true;
        Ok(())
    }

    /// A merged table is copied from all its shards, or its rows could not be told apart.
    fn mark_shards(&mut self) -> Result<(), Failure> {
        if self.handle.config.routes.is_empty() {
            return Ok(());
        }
        let next = self.reader_position();
        let tables = self
            .handle
            .routing()?
            .present(Position { offset: next.offset.saturating_sub(1), ..next })?;
        let due = BTreeSet::from_iter(
            tables.iter().filter(|(name, _)| self.stale.need(name).is_some()).map(|it| &it.1),
        );
        for (name, _) in tables.iter().filter(|(_, into)| due.contains(into)) {
            self.stale.mark(name, Need::Again, "it is merged with one that is")?;
        }
        self.store_stale()
    }

    /// Makes one pass over the stale tables.
    pub(super) fn refresh(&mut self) -> Result<(), Failure> {
        let Some(config) = self.handle.row_source() else {
            let fix = self.stale.obstacle.unwrap_or_default();
            return Err(Failure::fatal(format!(
                "some of its tables are still to be copied again; {fix}"
            )));
        };
        self.flush()?;
        let (handle, log) = (self.handle, self.handle.logs.get(&self.handle.config.channel)?);
        let unfinished = self.stale.state.unfinished.clone().unwrap_or_default();
        let (applied, meter) = copy::pass(handle, &config, &log, self, unfinished)?;
        let tables = self.stale.in_pass.take().unwrap_or_default();
        self.stale.forget_left_behind(handle, &tables)?;
        self.stale.clear();
        self.stale.state.loaded = Some(Loaded {
            is_replayed: tables.is_empty(),
            tables,
            applied: applied.intersection(&log.executed()).union(&log.purged()),
        });
        self.store_stale()?;
        copy::finish(handle, &meter, || self.flush())?;
        self.replay()
    }

    /// Gives the tables that were loaded the changes which the pipeline has passed since their snapshot.
    pub(super) fn replay(&mut self) -> Result<(), Failure> {
        let Some(mut loaded) =
            self.stale.state.loaded.clone().filter(|it| !it.is_replayed && !it.tables.is_empty())
        else {
            return Ok(());
        };
        let (handle, log) = (self.handle, self.handle.logs.get(&self.handle.config.channel)?);
        let goal = self.position.applied.intersection(&log.executed());
        let selection = Selection::new(&handle.config.filter).only(loaded.tables.clone());
        let mut reader = handle
            .output_context()
            .reader(&handle.config.channel, &loaded.applied, &Undecided::default(), selection)?
            .with_cascades(handle.cascades()?);
        let mut left = goal.difference(&loaded.applied).count();
        while left > 0 && !handle.should_leave() {
            let Some(gtid) =
                reader.begin(|gtid| self.skip.contains(gtid) || !goal.contains(gtid))?
            else {
                break;
            };
            let (output, stale) = (RefCell::new(&mut *self.output), RefCell::new(&mut self.stale));
            let mut delivery =
                Delivery { handle, output: &output, stale: &stale, forgotten: Vec::new() };
            let written =
                delivery.finish(&mut reader, |Found { change, commit_time, format, .. }| {
                    match change {
                        // The pass would have ended at any that matters.
                        Change::Ddl(_) => Ok(()),
                        _ => output.borrow_mut().write(
                            change,
                            &Origin::plain(gtid, commit_time, format, &self.position),
                        ),
                    }
                });
            written.map_err(|failure: Failure| Failure::within(gtid, failure))?;
            left -= u64::from(goal.contains(&gtid) && loaded.applied.insert(gtid));
            if self.output.is_full() {
                (self.stale.state.loaded, self.stale.is_dirty) = (Some(loaded.clone()), true);
                self.store_stale()?;
                self.commit()?;
            }
        }
        let is_replayed = left == 0;
        (self.stale.state.loaded, self.stale.is_dirty) =
            (Some(Loaded { is_replayed, ..loaded }), true);
        self.store_stale()?;
        self.flush()?;
        if is_replayed { Ok(()) } else { Err(Failure::RetryNow) }
    }
}

impl Host for Follower<'_> {
    fn scope(&self) -> Option<Scope<'_>> {
        Some(Box::new(|name| self.stale.need(name)))
    }

    fn marked(&self) -> Vec<TableName> {
        self.stale.state.stale.keys().cloned().collect()
    }

    fn passed(&self) -> GtidSet {
        self.position.applied.clone()
    }

    fn follow_to(&mut self, gtids: &GtidSet) -> Result<bool, Failure> {
        let before = self.stale.state.stale.clone();
        while self.peek()?.is_some_and(|next| gtids.contains(&next)) {
            if self.handle.should_leave() {
                return self.flush().and(Err(Failure::RetryNow));
            }
            self.step()?;
        }
        self.mark_shards()?;
        self.flush().map(|()| before == self.stale.state.stale)
    }

    fn loader(&mut self, interrupt: &Interrupt) -> anyhow::Result<Box<dyn Loader>> {
        self.output.loader(interrupt)
    }

    fn begin_load(&mut self, catalog: &Catalog, since: &GtidSet) -> Result<(), Failure> {
        self.stale.begin_pass(catalog.tables.iter().map(|table| table.name.clone()).collect());
        // With no tables yet, it only keeps the log.
        let loaded = Loaded { applied: since.clone(), ..Loaded::default() };
        (self.stale.state.loaded, self.stale.is_dirty) = (Some(loaded), true);
        self.store_stale()
    }

    fn save(&mut self, unfinished: &Unfinished) -> Result<(), Failure> {
        (self.stale.state.unfinished, self.stale.is_dirty) = (Some(unfinished.clone()), true);
        self.store_stale()?;
        self.flush()
    }

    fn work(&mut self) -> Result<bool, Failure> {
        let (flows, until) = (
            self.stale.in_pass.is_some() && self.stale.refreshing == Refreshing::Flows,
            Instant::now() + SLICE,
        );
        while flows && Instant::now() < until {
            if !self.step()? {
                return self.tick_if_due().map(|_| false);
            }
        }
        self.tick_if_due().map(|_| flows)
    }
}
