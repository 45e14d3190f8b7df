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

use binrelay_protocol::link::SiteId;

use applier::Applier;
use batch::{Batch, Trace};
pub(super) use check::check;
use link::Link;

use super::{Change, Interrupter, Origin, Output};
use crate::config;
use crate::pipeline::{Checkpoint, Failure};

pub(super) struct MysqlOutput {
    pipeline: config::Pipeline,
    config: config::MysqlOutput,
    applier: Option<Applier>,
    trace: Option<Trace>,
}

impl MysqlOutput {
    pub fn new(pipeline: &config::Pipeline, config: &config::MysqlOutput) -> Self {
        Self { pipeline: pipeline.clone(), config: config.clone(), applier: None, trace: None }
    }

    fn applier(&mut self) -> Result<&mut Applier, Failure> {
        self.applier.as_mut().ok_or(Failure::Again)
    }
}

impl Output for MysqlOutput {
    fn connect(&mut self) -> Result<Option<Checkpoint>, Failure> {
        let site = SiteId::of(&self.pipeline.channel);
        let (link, checkpoint) = Link::open(&self.config, &self.pipeline.name, site)?;
        let batch = Batch::new(link, self.trace.take(), false);
        self.applier = Some(Applier::new(batch, self.config.on_conflict)?);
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
            self.trace = applier.batch.into_trace();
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
