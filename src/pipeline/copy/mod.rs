//! Copy, then follow: brings an output to a known GTID set, from which the log takes over.
//!
//! A copy goes in passes, and most need one. Each reads all its rows from one [`Snapshot`], whose
//! GTID set is exact. A crash, a lost connection or DDL ends a pass, and the next takes a new
//! snapshot and keeps what it can of the work done: see [`mysql`] and [`mirror`].

mod catalog;
mod check;
mod defined;
mod history;
mod meter;
mod mirror;
mod mysql;
mod snapshot;
mod state;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use binrelay_protocol::gtid::GtidSet;

use catalog::Catalog;
pub(super) use check::check;
use history::History;
use meter::Meter;
use snapshot::Snapshot;
pub(crate) use state::Unfinished;

use super::handle::{Handle, Progress};
use super::output::Output;
use super::{Checkpoint, Failure};
use crate::config::{self, CopyFrom, ExistingRows};
use crate::log::{self, Log};
use crate::tables::Server;
use crate::tables::schema::TableName;
use crate::tables::session::{Disconnected, Refusal, Session};

/// How soon progress shows, and a stop is noticed.
const TICK: Duration = Duration::from_millis(100);
/// A chunk holds a metadata lock, so this is how long DDL at the source may have to wait.
const CHUNK_TIME: Duration = Duration::from_millis(250);
const MOST_ROWS_IN_CHUNK: u64 = 20_000;

/// Errors that the next pass may not meet. First a full disk, shutdown, the network, locks, a
/// read-only server and a killed query; then what DDL does to a snapshot.
const PASSING: [u16; 21] = [
    1021, 1053, 1114, 1158, 1159, 1160, 1161, 1205, 1213, 1290, 1317, 1836, 3100, 3101, 4031, 1049,
    1054, 1146, 1176, 1412, 1684,
];

/// Does the copy, if one is due or under way, and returns the checkpoint that the output then has.
pub(super) fn complete(
    handle: &Handle,
    output: &mut dyn Output,
    log: &Arc<Log>,
    stored: Option<Checkpoint>,
) -> Result<Option<Checkpoint>, Failure> {
    let is_new = stored.is_none() && handle.state().saved.progress != Progress::Checkpointed;
    let unfinished = stored.as_ref().and_then(|checkpoint| checkpoint.details.copy.clone());
    let (config, unfinished) = match (&handle.config.copy, unfinished) {
        (Some(config), Some(unfinished)) => (config, Unfinished::clone(&unfinished)),
        (Some(config), None) if is_new => (config, Unfinished::default()),
        (_, None) => return Ok(stored),
        (None, Some(_)) => {
            return Err(Failure::halt("its copy is not finished; put `copy_from` back and reload"));
        }
    };
    if !log.is_started() {
        return Err(log::Error::NotStarted.into());
    }
    let pass = Pass {
        handle,
        config,
        output: RefCell::new(output),
        history: History::new(handle, log),
        meter: Meter::new(config.rows_per_second),
    };
    // Dropping the runtime closes every connection of the pass.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Failure::passing(error.to_string()))?;
    let applied = runtime.block_on(async {
        tokio::select! {
            outcome = pass.run(unfinished) => outcome.map_err(failure),
            failure = pass.attend() => Err(failure),
        }
    })?;
    let checkpoint = Checkpoint { applied, ..Checkpoint::default() };
    let left_out = pass.meter.status().map(|status| status.left_out).unwrap_or_default();
    let saved = handle.save(&mut handle.state(), |saved| saved.not_copied = left_out);
    saved.map_err(|error| Failure::passing(error.to_string()))?;
    pass.commit(&checkpoint)?;
    pass.meter.finish();
    handle.state().copy = pass.meter.status();
    tracing::info!("the copy is complete; following the log after '{}'", checkpoint.applied);
    Ok(Some(checkpoint))
}

struct Pass<'a> {
    handle: &'a Handle,
    config: &'a CopyFrom,
    output: RefCell<&'a mut dyn Output>,
    history: History<'a>,
    meter: Meter,
}

impl Pass<'_> {
    /// Returns the GTID set after which the log takes over.
    async fn run(&self, unfinished: Unfinished) -> Result<GtidSet> {
        let source = source(self.config);
        let mut session = Snapshot::connect(&source).await?;
        let before = snapshot::executed(&mut session).await?;
        self.history.join(&source, &before).await?;
        let catalog = Catalog::read(&mut session, &self.handle.config).await?;
        self.meter.begin(&catalog);
        let prepared = match &self.handle.config.output {
            config::Output::Mysql(output) => Some(
                mysql::prepare(self, output, &catalog, &mut session, unfinished.clone()).await?,
            ),
            config::Output::Redis(_) => None,
        };
        let mut snapshot = Snapshot::take(session, &source, &catalog).await?;
        self.history.check_catalog(&before, &snapshot.gtids).await?;

        self.handle.state().error = None;
        tracing::info!("copying {} tables as of '{}'", catalog.tables.len(), snapshot.gtids);
        match prepared {
            Some(prepared) => mysql::copy(self, prepared, &mut snapshot).await,
            None => mirror::copy(self, &catalog, &mut snapshot, unfinished).await,
        }
    }

    /// The `binlog_row_metadata` of the log's source. 5.7 has none.
    fn row_metadata(&self) -> Option<String> {
        self.handle
            .surroundings
            .sources
            .variable(&self.handle.config.channel, "binlog_row_metadata")
    }

    /// Does what must go on beside the copy, until that fails or the pipeline is to stop.
    async fn attend(&self) -> Failure {
        for tick in 0_u64.. {
            tokio::time::sleep(TICK).await;
            if let Some(status) = self.meter.status() {
                self.handle.state().copy = Some(status);
            }
            if self.handle.should_leave() {
                break;
            }
            if tick % 10 == 9
                && let Err(failure) = self.keep_alive()
            {
                return failure;
            }
        }
        Failure::Again
    }

    fn keep_alive(&self) -> Result<(), Failure> {
        let mut output = self.output.borrow_mut();
        output.settle()?;
        output.keep_alive()
    }

    fn save(&self, unfinished: &Unfinished) -> Result<(), Failure> {
        self.commit(&unfinished.checkpoint())
    }

    fn commit(&self, checkpoint: &Checkpoint) -> Result<(), Failure> {
        let mut output = self.output.borrow_mut();
        output.commit(checkpoint)?;
        output.settle()
    }

    /// Fails unless the rows that the target has in `table` may be deleted.
    fn may_empty(&self, table: &TableName) -> Result<(), Failure> {
        match self.config.existing_rows {
            ExistingRows::Delete => Ok(()),
            ExistingRows::Stop => Err(Failure::halt(format!(
                "{table} already has rows at the target; empty it, put it in `exclude_tables`, or \
                 set existing_rows = \"delete\" under [pipeline.copy] and reload"
            ))),
        }
    }
}

fn source(config: &CopyFrom) -> Server {
    Server { role: "source", endpoint: config.source.clone(), tls: config.tls.clone() }
}

async fn open(server: &Server) -> Result<Session> {
    Session::open(server).await.map_err(|error| passing(format!("{error:#}")))
}

fn passing(problem: impl Into<String>) -> anyhow::Error {
    anyhow!(Failure::passing(problem))
}

fn is_passing(error: &anyhow::Error) -> bool {
    error.is::<Disconnected>() || Refusal::code(error).is_some_and(|code| PASSING.contains(&code))
}

fn failure(error: anyhow::Error) -> Failure {
    match error.downcast_ref::<Failure>() {
        Some(failure) => failure.clone(),
        None if is_passing(&error) => Failure::passing(format!("{error:#}")),
        None if Refusal::is_denial(&error) => Failure::halt(format!("{error:#}; grant that")),
        None => Failure::halt(format!("{error:#}")),
    }
}
