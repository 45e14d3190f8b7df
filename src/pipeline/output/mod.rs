//! Where a pipeline's changes go. A new kind of output implements [`Output`], and is named in
//! [`build`] and [`check`].

mod mysql;
mod redis;

use std::sync::Arc;

use binrelay_protocol::event::{FormatDescription, Header, Query};
use binrelay_protocol::gtid::Gtid;

use super::{Checkpoint, Failure, Handle};
use crate::change::{RowChanges, Table, TableRows};
use crate::config::{self, Config};
use crate::filter::statement;
use crate::status::pipeline::{Conflict, Finding};

/// Something that happened to a wanted table.
#[derive(Clone, Copy)]
pub(crate) enum Change<'a> {
    Rows(TableRows<'a>),
    /// DDL, or a change in statement format.
    Statement(Statement<'a>),
}

#[derive(Clone, Copy)]
pub(crate) struct Statement<'a> {
    pub query: Query<'a>,
    pub header: Header,
    /// Its kind, and the tables that it names.
    pub class: &'a statement::Statement,
    /// SQL that gives a session the variables and savepoints that the statement uses.
    pub setup: &'a [Vec<u8>],
    /// It is part of a transaction that the source could have rolled back.
    pub atomic: bool,
}

/// The source transaction that a change belongs to.
pub(crate) struct Origin<'a> {
    pub gtid: Gtid,
    /// When the first server committed it, in Unix microseconds.
    pub commit_time: u64,
    pub format: &'a FormatDescription,
    /// The position before it.
    pub before: &'a Checkpoint,
}

/// Ends, from another thread, whatever an output is waiting for.
pub(crate) type Interrupter = Box<dyn Fn() + Send>;

/// Takes whole source transactions in batches, and stores each batch with its checkpoint, both or
/// neither. After any failure, `disconnect` and `connect` are called before anything else.
pub(crate) trait Output: Send {
    /// Drops all that is not committed, connects, and returns the stored checkpoint.
    fn connect(&mut self) -> Result<Option<Checkpoint>, Failure>;

    /// Adds a change to the open batch. Memory must not grow with the size of a transaction.
    fn write(&mut self, change: Change<'_>, origin: &Origin<'_>) -> Result<(), Failure>;

    /// Asked between source transactions: whether the open batch should be committed now.
    fn is_full(&self) -> bool;

    /// Commits the open batch, which may be empty. It may return before this batch is stored, but
    /// not before the previous one is.
    fn commit(&mut self, checkpoint: &Checkpoint) -> Result<(), Failure>;

    /// Waits until the last commit is stored.
    fn settle(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    /// Called about once a second while there is nothing to do.
    fn keep_alive(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    /// Lets go of whatever others may be waiting for.
    fn disconnect(&mut self) {}

    /// For the present connection.
    fn interrupter(&self) -> Option<Interrupter> {
        None
    }

    /// How many rows `on_conflict` has settled, as of the last commit that is stored.
    fn conflicts(&self) -> u64 {
        0
    }

    /// For `copy_from`, which has connections of its own only to MySQL.
    fn mirror(&mut self) -> Option<&mut dyn Mirror> {
        None
    }
}

/// An output that takes a copy's rows into its open batch. A change from the log that comes later
/// must replace what the copy wrote, even if the copy already shows it.
pub(crate) trait Mirror {
    fn has_rows(&mut self, database: &str, table: &str) -> Result<bool, Failure>;

    fn empty(&mut self, database: &str, table: &str) -> Result<(), Failure>;

    /// `rows` are inserts.
    fn add(&mut self, table: &Arc<Table>, rows: RowChanges<'_>) -> Result<(), Failure>;
}

pub(super) fn build(handle: &Arc<Handle>) -> Box<dyn Output> {
    let pipeline = &handle.config;
    match &pipeline.output {
        config::Output::Mysql(output) => Box::new(mysql::MysqlOutput::new(handle, output)),
        config::Output::Redis(output) => Box::new(redis::RedisOutput::new(pipeline, output)),
    }
}

/// The conflicts that a two-way pipeline has stored at its output, the newest first.
pub(super) fn conflicts(pipeline: &config::Pipeline) -> Result<Vec<Conflict>, Failure> {
    match (&pipeline.output, pipeline.two_way()) {
        (config::Output::Mysql(output), Some(_)) => mysql::list_conflicts(&pipeline.name, output),
        _ => Ok(Vec::new()),
    }
}

/// Looks for what would keep a pipeline from working at its output. It changes nothing there.
pub(crate) fn check(config: &Config, pipeline: &config::Pipeline) -> Vec<Finding> {
    match &pipeline.output {
        config::Output::Mysql(output) => mysql::check(config, pipeline, output),
        config::Output::Redis(output) => redis::check(config, pipeline, output),
    }
}

pub(super) fn check_files(output: &config::Output) -> anyhow::Result<()> {
    match output {
        config::Output::Mysql(output) => drop(crate::net::tls::client_config(&output.tls)?),
        config::Output::Redis(output) => drop(redis::client(output)?),
    }
    Ok(())
}
