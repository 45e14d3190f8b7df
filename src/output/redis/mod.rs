//! The Redis output: rows as hashes, cache invalidation, or streams of JSON.

mod batch;
mod check;
mod connection;
mod ddl;
mod keys;
mod rows;
mod writer;

use crate::output::Refreshing;
use std::sync::Arc;

use parking_lot::Mutex;

use rows::Plan;
use writer::Writer;

use super::checkpoint::Checkpoint;
use super::context::OutputContext;
use super::failure::Failure;
use super::keyed::{KeyedLoader, KeyedStore};
use super::loader::Loader;
use super::{Connector, Origin, Output, Pairing};
use crate::change::{Change, Selected, TableFormat};
use crate::client::{Interrupt, Session};
use crate::config::{self, Config};
use crate::ddl::TableName;
use crate::schema::Table;
use crate::status::Finding;
use crate::status::pipeline::Conflict;
use crate::tables::Catalog;

pub(crate) struct RedisConnector {
    pipeline: Arc<config::Pipeline>,
    config: config::RedisOutput,
}

impl RedisConnector {
    pub fn new(pipeline: &Arc<config::Pipeline>, config: &config::RedisOutput) -> Self {
        Self { pipeline: pipeline.clone(), config: config.clone() }
    }
}

impl Connector for RedisConnector {
    fn check_files(&self) -> anyhow::Result<()> {
        Ok(connection::client(&self.config).map(drop)?)
    }

    fn check(&self, hub: &Config) -> Vec<Finding> {
        check::check(hub, &self.pipeline, &self.config)
    }

    fn check_copy(&self, _: &mut Session, _: &Catalog) -> anyhow::Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn connect(
        &self,
        context: &OutputContext,
    ) -> Result<(Box<dyn Output>, Option<Checkpoint>), Failure> {
        let writer = Writer::open(&self.pipeline, &self.config, &context.interrupt)?;
        let checkpoint = writer.target.batch.checkpoint().map(Checkpoint::decode).transpose()?;
        Ok((Box::new(RedisOutput(Arc::new(writer.into()))), checkpoint))
    }

    /// No hub stands by: each that connects follows the log.
    fn peek(&self, _: &OutputContext) -> Result<Option<Checkpoint>, Failure> {
        Ok(None)
    }

    fn refreshing(&self) -> Refreshing {
        if self.config.mode == config::RedisMode::Invalidate {
            Refreshing::Needless
        } else {
            Refreshing::Flows
        }
    }

    fn pairing(&self, _: &OutputContext) -> Option<Box<dyn Pairing>> {
        None
    }

    fn conflicts(&self) -> Result<Vec<Conflict>, Failure> {
        Ok(Vec::new())
    }
}

/// Shared with its loader, whose rows commit in the same batches.
struct RedisOutput(Arc<Mutex<Writer>>);

impl Output for RedisOutput {
    fn write(&mut self, change: Change<'_>, origin: &Origin<'_>) -> Result<(), Failure> {
        self.0.lock().write(change, origin)
    }

    fn is_full(&self) -> bool {
        self.0.lock().target.batch.is_full()
    }

    fn commit(&mut self, checkpoint: &Checkpoint) -> Result<(), Failure> {
        let target = &mut self.0.lock().target;
        target.check_streams()?;
        target.batch.commit(checkpoint.encode())
    }

    fn settle(&mut self) -> Result<(), Failure> {
        self.0.lock().target.batch.settle()
    }

    fn keep_alive(&mut self) -> Result<(), Failure> {
        let target = &mut self.0.lock().target;
        // Redis may be set to close connections that stay silent.
        target.side.query::<()>(&[b"PING"])?;
        if target.batch.is_empty() { target.batch.check_checkpoint() } else { Ok(()) }
    }

    fn conflicts(&self) -> u64 {
        0
    }

    fn tied_to(&mut self, _: &[TableName]) -> Result<Vec<TableName>, Failure> {
        Ok(Vec::new())
    }

    fn loader(&self, _: &Interrupt) -> anyhow::Result<Box<dyn Loader>> {
        Ok(Box::new(KeyedLoader::new(RedisStore { writer: self.0.clone(), plan: None })))
    }
}

struct RedisStore {
    writer: Arc<Mutex<Writer>>,
    /// For the table that is being copied.
    plan: Option<Plan>,
}

impl KeyedStore for RedisStore {
    fn has_rows(&mut self, table: &TableName) -> Result<bool, Failure> {
        self.writer.lock().has_rows(table)
    }

    fn empty(&mut self, table: &TableName) -> Result<(), Failure> {
        self.writer.lock().empty(table)
    }

    fn begin(&mut self, table: &Table) -> Result<(), Failure> {
        let format = TableFormat::of_selected(table)?;
        self.plan = Some(Plan::new(format, &self.writer.lock().config.key)?);
        Ok(())
    }

    fn add(&mut self, row: Selected<'_>) -> Result<(), Failure> {
        self.writer.lock().add_copied(self.plan.as_ref().ok_or(Failure::RetryNow)?, row)
    }
}
