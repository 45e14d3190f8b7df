//! The MySQL output.
//!
//! Rows go to the target as rows events in `BINLOG` statements, many source transactions to one
//! commit. Unlike INSERT and UPDATE, an event carries every value exactly, fires no trigger, keeps
//! the source's foreign-key checks, and needs no parsing.
//!
//! ```text
//! applier ─► layout ─► (reconcile) ─► batch ─► lanes ─► events ─► link ─► server
//!    └─────► statement ────────────────────────────────────────────┘
//! ```

mod appended;
mod applier;
mod batch;
mod blame;
mod check;
mod convert;
mod events;
mod key;
mod lanes;
mod layout;
mod link;
mod merge;
mod reconcile;
mod schema;
mod server;
mod show;
mod statement;
mod store;
mod two_way;
mod writer;

use std::sync::Arc;

use binrelay_protocol::link::SiteId;

use appended::Appended;
use applier::Applier;
use batch::{Batch, Trace};
use check::Findings;
pub(super) use check::check;
use link::Link;
use two_way::conflicts::Recorder;
pub(super) use two_way::conflicts::list as list_conflicts;
use two_way::{Arbiter, LocalWrites};

use super::{Change, Interrupter, Origin, Output};
use crate::config;
use crate::pipeline::{Checkpoint, Failure, Handle};

pub(super) struct MysqlOutput {
    handle: Arc<Handle>,
    config: config::MysqlOutput,
    applier: Option<Applier>,
    /// What one connection leaves to the next.
    trace: Option<Trace>,
    local_writes: Option<LocalWrites>,
}

impl MysqlOutput {
    pub fn new(handle: &Arc<Handle>, config: &config::MysqlOutput) -> Self {
        let (handle, config) = (handle.clone(), config.clone());
        Self { handle, config, applier: None, trace: None, local_writes: None }
    }

    fn arbiter(&mut self, link: &mut Link, two_way: &config::TwoWay) -> Result<Arbiter, Failure> {
        let is_first_connection = self.local_writes.is_none();
        if is_first_connection {
            let mut findings = Findings::default();
            two_way::check::target(link.idle()?, &self.handle.config, two_way, &mut findings)?;
            findings.enforce()?;
        }
        let recorder = Recorder::open(link, &self.handle.config.name, self.config.on_conflict)?;
        let new =
            || LocalWrites::new(&self.handle.config, two_way, self.handle.surroundings.clone());
        let local_writes = self.local_writes.take().unwrap_or_else(new);
        Arbiter::new(link.idle()?, two_way, local_writes, recorder)
    }

    fn applier(&mut self) -> Result<&mut Applier, Failure> {
        self.applier.as_mut().ok_or(Failure::Again)
    }
}

impl Output for MysqlOutput {
    fn connect(&mut self) -> Result<Option<Checkpoint>, Failure> {
        let two_way = self.config.two_way.clone();
        let site = SiteId::of(
            two_way.as_ref().map_or(&self.handle.config.channel, |two_way| &two_way.origin_site),
        );
        let (mut link, checkpoint) = Link::open(&self.config, &self.handle.config.name, site)?;
        let arbiter = two_way.map(|two_way| self.arbiter(&mut link, &two_way)).transpose()?;
        let batch = Batch::new(link, self.trace.take(), arbiter.is_some());
        let appended = Appended(self.handle.clone());
        self.applier = Some(Applier::new(batch, self.config.on_conflict, arbiter, appended)?);
        Ok(checkpoint)
    }

    fn write(&mut self, change: Change<'_>, origin: &Origin<'_>) -> Result<(), Failure> {
        self.applier()?.write(change, origin)
    }

    fn is_full(&self) -> bool {
        self.applier.as_ref().is_some_and(Applier::is_full)
    }

    fn commit(&mut self, checkpoint: &Checkpoint) -> Result<(), Failure> {
        self.applier()?.commit(checkpoint)
    }

    fn settle(&mut self) -> Result<(), Failure> {
        self.applier()?.batch.link.drain()
    }

    fn keep_alive(&mut self) -> Result<(), Failure> {
        self.applier()?.batch.link.keep_alive()
    }

    fn disconnect(&mut self) {
        if let Some(applier) = self.applier.take() {
            (self.trace, self.local_writes) = applier.into_leftovers();
        }
    }

    fn interrupter(&self) -> Option<Interrupter> {
        let closer = self.applier.as_ref()?.batch.link.peek().closer();
        Some(Box::new(move || closer.close()))
    }

    fn conflicts(&self) -> u64 {
        self.applier.as_ref().map_or(0, |applier| applier.batch.link.conflicts)
    }
}
