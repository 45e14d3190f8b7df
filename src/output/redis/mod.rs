//! The Redis output: rows as hashes, cache invalidation, or streams of JSON.

mod alter;
mod batch;
mod check;
mod connection;
mod ddl;
mod follow;
mod keys;
mod owners;
mod recover;
mod rows;
mod search;
mod socket;
mod store;
mod writer;

use std::sync::Arc;
use std::time::{Duration, Instant};

use store::RedisStore;
use writer::Writer;

use super::checkpoint::Checkpoint;
use super::context::OutputContext;
use super::failure::Failure;
use super::keyed::KeyedLoader;
use super::loader::Loader;
use super::{Connector, Origin, Output, Pairing, Refreshing};
use crate::change::Change;
use crate::client::{Interrupt, Session};
use crate::config::{self, Config, RedisMode};
use crate::ddl::{ForeignKey, TableName};
use crate::status::Finding;
use crate::status::pipeline::Conflict;
use crate::tables::Catalog;

/// How soon a pipeline notices that Redis has been set to evict keys.
const POLICY_CHECK: Duration = Duration::from_secs(1);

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
        Ok(connection::tls(&self.config).map(drop)?)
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
        let key = format!("{}{}", keys::CHECKPOINT_PREFIX, self.pipeline.name);
        let writer =
            Writer::open(&self.pipeline, &self.config, &key, &context.interrupt, &context.sent)?;
        let checkpoint = writer.target.batch.checkpoint().map(Checkpoint::decode).transpose()?;
        let mut output =
            RedisOutput { pipeline: self.pipeline.clone(), writer, next_check: Instant::now() };
        output.check_policy()?;
        Ok((Box::new(output), checkpoint))
    }

    fn recover(&self, context: &OutputContext) -> Result<bool, Failure> {
        if self.config.mode != RedisMode::Invalidate {
            return Ok(false);
        }
        tracing::warn!(
            "Redis at {} has lost the checkpoint; deleting the keys of all rows",
            self.config.address
        );
        recover::delete_rows(&self.pipeline, &self.config, context).map(|()| true)
    }

    /// No hub stands by: each that connects follows the log.
    fn peek(&self, _: &OutputContext) -> Result<Option<Checkpoint>, Failure> {
        Ok(None)
    }

    fn refreshing(&self) -> Refreshing {
        if self.config.mode == RedisMode::Invalidate {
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

struct RedisOutput {
    pipeline: Arc<config::Pipeline>,
    writer: Writer,
    /// Of the eviction policy.
    next_check: Instant,
}

impl RedisOutput {
    fn check_policy(&mut self) -> Result<(), Failure> {
        if self.writer.config.mode != RedisMode::Invalidate && Instant::now() >= self.next_check {
            self.writer.target.side.revive()?;
            check::refuse_evicting(&mut self.writer.target.side)?;
            self.next_check = Instant::now() + POLICY_CHECK;
        }
        Ok(())
    }
}

impl Output for RedisOutput {
    fn write(&mut self, change: Change<'_>, origin: &Origin<'_>) -> Result<(), Failure> {
        self.writer.write(change, origin)
    }

    fn is_full(&self) -> bool {
        self.writer.target.batch.is_full()
    }

    fn commit(&mut self, checkpoint: &Checkpoint) -> Result<(), Failure> {
        self.check_policy()?;
        self.writer.target.commit(checkpoint.encode())
    }

    fn settle(&mut self) -> Result<(), Failure> {
        let target = &mut self.writer.target;
        if target.batch.is_empty() {
            target.owners.forget();
        }
        target.batch.settle()
    }

    fn keep_alive(&mut self) -> Result<(), Failure> {
        self.check_policy()?;
        let batch = &mut self.writer.target.batch;
        if batch.is_empty() { batch.check_checkpoint() } else { Ok(()) }
    }

    fn conflicts(&self) -> u64 {
        0
    }

    fn show_passed(&mut self, _: &str) -> Result<(), Failure> {
        Ok(())
    }

    fn notes(&self) -> super::Notes {
        super::Notes::default()
    }

    fn finish(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    fn tied_to(&mut self, _: &[TableName]) -> Result<Vec<TableName>, Failure> {
        Ok(Vec::new())
    }

    fn foreign_keys(&mut self, _: &TableName) -> Result<Option<Vec<ForeignKey>>, Failure> {
        Ok(None)
    }

    fn sql_session(&mut self) -> Result<Option<&mut Session>, Failure> {
        Ok(None)
    }

    fn loader(&self, interrupt: &Interrupt) -> anyhow::Result<Box<dyn Loader>> {
        let sent = &self.writer.target.side.sent;
        let store = RedisStore::open(&self.pipeline, &self.writer.config, interrupt, sent)?;
        Ok(Box::new(KeyedLoader::new(store)))
    }
}
