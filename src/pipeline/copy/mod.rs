//! Copy, then follow: brings an output to a known GTID set, from which the log takes over.
//!
//! A copy goes in passes, and most need one. Each reads all its rows from one [`Snapshot`], whose
//! GTID set is exact. A crash, a lost connection or DDL ends a pass. The next takes a new snapshot,
//! and the output's [`Loader`] keeps what it can of the work done.

mod check;

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use binrelay_protocol::code;
use binrelay_protocol::gtid::GtidSet;
use parking_lot::Mutex;

use super::handle::Handle;
use super::history::History;
use super::saved::Progress;
use crate::client::{Interrupt, Server, SqlError};
use crate::config::CopyFrom;
use crate::log::{self, Log};
use crate::output::{Checkpoint, Failure, Meter, Output, Pass, Unfinished};
use crate::tables::{Catalog, Snapshot};

pub(super) use check::check;

/// How soon progress shows, and a stop is noticed.
const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_KEEP_ALIVE: u64 = 10;

/// Does the copy, if one is due or under way, and returns the checkpoint that the output then has.
pub(super) fn complete(
    handle: &Handle,
    output: &mut dyn Output,
    log: &Arc<Log>,
    stored: Option<Checkpoint>,
) -> Result<Option<Checkpoint>, Failure> {
    let is_new = stored.is_none() && handle.file.get().progress != Progress::Checkpointed;
    let unfinished = stored.as_ref().and_then(|checkpoint| checkpoint.details.copy.clone());
    let (config, unfinished) = match (&handle.config.copy, unfinished) {
        (Some(config), Some(unfinished)) => (config, Unfinished::clone(&unfinished)),
        (Some(config), None) if is_new => (config, Unfinished::default()),
        (_, None) => return Ok(stored),
        (None, Some(_)) => {
            return Err(Failure::fatal(
                "its copy is not finished; put `copy_from` back and reload",
            ));
        }
    };
    if !log.is_started() {
        return Err(log::Error::NotStarted.into());
    }
    let interrupt = Interrupt::default();
    let copier = Copier {
        handle,
        config,
        output: Mutex::new(output),
        history: History::new(handle, log, &interrupt),
        meter: Meter::new(config.rows_per_second, interrupt.clone()),
        interrupt: &interrupt,
    };
    let checkpoint =
        Checkpoint { applied: copier.run_attended(unfinished)?, ..Checkpoint::default() };
    let left_out = copier.meter.status().map(|status| status.left_out).unwrap_or_default();
    handle.save(|saved| saved.not_copied.clone_from(&left_out))?;
    copier.commit(&checkpoint)?;
    copier.meter.finish();
    handle.state().copy = copier.meter.status();
    tracing::info!("the copy is complete; following the log after '{}'", checkpoint.applied);
    Ok(Some(checkpoint))
}

/// Makes one pass.
struct Copier<'a> {
    handle: &'a Handle,
    config: &'a CopyFrom,
    output: Mutex<&'a mut dyn Output>,
    history: History<'a>,
    meter: Meter,
    /// Ends the pass, and closes its connections.
    interrupt: &'a Interrupt,
}

impl Copier<'_> {
    fn run_attended(&self, unfinished: Unfinished) -> Result<GtidSet, Failure> {
        thread::scope(|scope| {
            let attendant = scope.spawn(|| self.attend().inspect_err(|_| self.interrupt.fire()));
            let outcome = self.run(unfinished);
            self.interrupt.fire();
            let attended =
                attendant.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            outcome.map_err(|error| match (attended, SqlError::code_of(&error)) {
                (Err(cause), _) => cause,
                (_, Some(code)) if code::follows_ddl(code) => {
                    Failure::transient(format!("{error:#}"))
                }
                _ => error.into(),
            })
        })
    }

    /// Returns the GTID set after which the log takes over.
    fn run(&self, unfinished: Unfinished) -> Result<GtidSet> {
        let (pipeline, history) = (&self.handle.config, &self.history);
        let source = Server::new("source", &self.config.source, &self.config.tls);
        let mut session = Snapshot::connect(&source, self.interrupt)?;
        let before = session.gtid_executed()?;
        history.join(&source, &before)?;
        let catalog = Catalog::read(&mut session, &pipeline.filter)?;
        self.meter.begin(&catalog);
        let pass = Pass {
            config: self.config,
            catalog: &catalog,
            meter: &self.meter,
            save: &|unfinished| self.commit(&unfinished.checkpoint()),
            is_repeatable: &|since, until| history.is_repeatable(since, until),
        };
        let mut loader = self.output.lock().loader(self.interrupt)?;
        loader.prepare(&pass, &mut session, unfinished)?;
        let mut snapshot = Snapshot::take(session, &catalog, self.interrupt)?;
        history.check_catalog(&before, &snapshot.gtids)?;

        self.handle.state().error = None;
        tracing::info!("copying {} tables as of '{}'", catalog.tables.len(), snapshot.gtids);
        let work = loader.plan(&pass, &snapshot.gtids)?;
        self.handle.logs.release(&pipeline.channel, &work.since);
        let by_name: HashMap<_, _> =
            catalog.tables.iter().map(|table| (&table.name, table)).collect();
        for &table in work.tables.iter().filter_map(|name| by_name.get(name)) {
            snapshot.unlock_rows_before(Some(table))?;
            loader
                .load(&pass, table, &mut snapshot)
                .with_context(|| format!("cannot copy {}", table.name))?;
            snapshot.finish(table)?;
        }
        snapshot.unlock_rows_before(None)?;
        snapshot.session.run("COMMIT")?;
        history.check_reads(&snapshot)?;
        loader.finish(&pass)?;
        Ok(work.since)
    }

    /// Does what must go on beside the pass. It fails if the pass is to end early.
    fn attend(&self) -> Result<(), Failure> {
        for tick in (1..).take_while(|_| self.interrupt.sleep(TICK).is_ok()) {
            if let Some(status) = self.meter.status() {
                self.handle.state().copy = Some(status);
            }
            if self.handle.should_leave() {
                return Err(Failure::RetryNow);
            }
            // An output that is in use needs no keeping alive.
            if tick % TICKS_PER_KEEP_ALIVE == 0
                && let Some(mut output) = self.output.try_lock()
            {
                output.settle()?;
                output.keep_alive()?;
            }
        }
        Ok(())
    }

    fn commit(&self, checkpoint: &Checkpoint) -> Result<(), Failure> {
        let mut output = self.output.lock();
        output.commit(checkpoint)?;
        output.settle()
    }
}
