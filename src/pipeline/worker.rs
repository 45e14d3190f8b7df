//! A pipeline's thread: where it starts, and what it does after a failure.

use std::sync::Arc;
use std::time::Duration;

use binrelay_protocol::gtid::GtidSet;

use super::follow::Follower;
use super::handle::{Handle, Progress, Saved};
use super::output::{self, Output};
use super::two_way::Terms;
use super::{Checkpoint, Failure, UNKNOWN_ERROR, copy};
use crate::config::Start;
use crate::log::{self, Log};
use crate::status::{self, Fault};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Time for a new channel to reach its source, so that a first start is not reported as a failure.
const FIRST_CONTACT: Duration = Duration::from_secs(1);

pub(super) fn run(handle: &Arc<Handle>) {
    let _span = tracing::info_span!("pipeline", name = handle.config.name).entered();
    while handle.wait_for_start() {
        let mut worker = Worker { handle, output: output::build(handle), barrier: None };
        if let Err(halt) = worker.run() {
            let name = &handle.config.name;
            let way_on = match &halt {
                Failure::Halt { blamed: Some(gtid), .. } => format!(
                    ". Then run START PIPELINE `{name}`; to leave the whole transaction out, first \
                     run SKIP PIPELINE `{name}` GTID '{gtid}'"
                ),
                _ => format!(". Then run START PIPELINE `{name}`"),
            };
            let message = format!("{halt}{way_on}");
            tracing::error!("{message}");
            let mut state = handle.state();
            (state.halted, state.error) = (true, Some(fault(message)));
        }
    }
}

fn fault(message: String) -> Fault {
    Fault { code: UNKNOWN_ERROR, message, time: status::now() }
}

/// One run, from a start until a stop or a halt.
struct Worker<'a> {
    handle: &'a Handle,
    output: Box<dyn Output>,
    /// A halt that takes effect once all before the transaction that it blames is applied.
    barrier: Option<Failure>,
}

impl Worker<'_> {
    fn run(&mut self) -> Result<(), Failure> {
        let mut pause = FIRST_PAUSE;
        while !self.handle.should_leave() {
            let outcome = self.connect_and_follow();
            self.output.disconnect();
            self.handle.state().interrupter = None;
            match outcome {
                Ok(()) => {}
                Err(Failure::Again) => self.handle.pause(FIRST_PAUSE),
                Err(Failure::Passing(_)) if self.handle.should_leave() => {}
                Err(Failure::Passing(problem)) => {
                    let mut state = self.handle.state();
                    pause = match &state.error {
                        Some(_) => LONGEST_PAUSE.min(pause * 2),
                        None => FIRST_PAUSE,
                    };
                    if state.error.as_ref().is_none_or(|known| known.message != problem) {
                        tracing::warn!("{problem}; retrying");
                        state.error = Some(fault(problem));
                    }
                    drop(state);
                    self.handle.pause(pause);
                }
                Err(halt @ Failure::Halt { blamed: Some(_), .. })
                    if self.barrier.as_ref() != Some(&halt) =>
                {
                    self.barrier = Some(halt);
                }
                Err(halt) => return Err(halt),
            }
        }
        Ok(())
    }

    fn connect_and_follow(&mut self) -> Result<(), Failure> {
        let log = self.handle.log(&self.handle.config.channel).ok_or(log::Error::Closed)?;
        log.wait_for(&GtidSet::new(), FIRST_CONTACT);
        // Before connecting, so that "now" does not move on while the output is down.
        let start = self.resolve_start(&log);
        let stored = self.output.connect()?;
        self.handle.state().interrupter = self.output.interrupter();
        let stored = copy::complete(self.handle, &mut *self.output, &log, stored)?;
        let progress = self.handle.state().saved.progress;
        let mut checkpoint = match &stored {
            Some(checkpoint) => checkpoint.clone(),
            None if progress == Progress::Checkpointed => {
                self.handle.state().lost_checkpoint = true;
                let target = self.handle.config.output.describe().1;
                let afresh = match self.handle.config.copy {
                    Some(_) => "copies the tables again, as `existing_rows` says",
                    None => "begins again at its `start`",
                };
                return Err(Failure::halt(format!(
                    "{target} has lost this pipeline's checkpoint, so it may have lost data too; \
                     restore both, or accept that the pipeline {afresh}"
                )));
            }
            None => Checkpoint { applied: start?, ..Checkpoint::default() },
        };
        checkpoint.details.terms = Terms::of(&self.handle.config);
        checkpoint.details.peer.take_if(|_| checkpoint.details.terms.is_none());
        if stored.as_ref() != Some(&checkpoint) {
            self.output.commit(&checkpoint)?;
            self.output.settle()?;
        }
        if progress != Progress::Checkpointed {
            self.save(Progress::Checkpointed, &checkpoint.applied)?;
        }
        Follower::new(self.handle, &mut *self.output, log, checkpoint, self.barrier.as_ref()).run()
    }

    /// What a pipeline without a checkpoint counts as applied.
    fn resolve_start(&self, log: &Arc<Log>) -> Result<GtidSet, Failure> {
        if !log.is_started() {
            return Err(log::Error::NotStarted.into());
        }
        let Saved { progress, applied, .. } = self.handle.state().saved.clone();
        let channel = &self.handle.config.channel;
        match &self.handle.config.start {
            Some(Start::After(gtids)) => Ok(gtids.clone()),
            Some(Start::Earliest) => Ok(log.purged()),
            Some(Start::Now) if progress != Progress::New => Ok(applied),
            Some(Start::Now) => {
                // The source's now: a new hub may be days behind it.
                let missing = self.handle.surroundings.sources.missing(channel);
                let now = log.executed().union(&missing.ok_or_else(|| {
                    Failure::passing(format!(
                        "start = \"now\" waits for channel {channel}'s source"
                    ))
                })?);
                self.save(Progress::StartResolved, &now).map(|()| now)
            }
            None if log.purged().is_empty() => Ok(GtidSet::new()),
            None => Err(Failure::halt(format!(
                "channel {channel} lacks the source's first transactions ({}), so the log alone \
                 cannot fill the target; give the pipeline a `copy_from`, or set its `start` to the \
                 GTID set that the target already has, or to \"earliest\" or \"now\", and reload",
                log.purged()
            ))),
        }
    }

    fn save(&self, progress: Progress, applied: &GtidSet) -> Result<(), Failure> {
        let saved = self.handle.save(&mut self.handle.state(), |saved| {
            (saved.progress, saved.applied) = (progress, applied.clone());
        });
        saved.map_err(|error| Failure::passing(error.to_string()))
    }
}
