//! A pipeline's thread: where it starts, and what it does after a failure.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use binrelay_protocol::gtid::GtidSet;

use super::follow::Follower;
use super::handle::{Consent, Handle, fault};
use super::saved::{Progress, Saved};
use super::{copy, misread, resume};
use crate::config::Start;
use crate::log::positions::Miss;
use crate::log::{self, Log};
use crate::output::{Checkpoint, Connector, Failure, Inquiry, OutputContext, Purpose, Routed};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Time for a new channel to reach its source, so that a first start is not reported as a failure.
const FIRST_CONTACT: Duration = Duration::from_secs(1);

pub(super) fn run(handle: &Handle) {
    let _span = tracing::info_span!("pipeline", name = handle.config.name).entered();
    while handle.wait_for_start() {
        // From before the run, so that nothing that is learnt during it is missed.
        let outlook = handle.outlook();
        let mut worker = Worker {
            handle,
            connector: handle.connector(),
            context: handle.output_context(),
            barrier: None,
            next_peek: Cell::new(Instant::now() + LONGEST_PAUSE),
        };
        if let Err(halt) = worker.run() {
            let (config, context) = (&handle.config, &handle.output_context());
            let halt = Inquiry { config, context, rows: handle.row_source() }.explain(halt);
            let name = &handle.config.name;
            let may_heal = matches!(halt, Failure::Fatal { may_heal: true, .. });
            let mut way_on = match (may_heal, handle.config.match_columns()) {
                (false, _) => format!(". Then run START PIPELINE `{name}`"),
                (true, None) => ". The pipeline goes on by itself once the definition is known".into(),
                (true, Some(_)) => ". The pipeline goes on by itself once the definition is known. If the target has the same \
                    columns in the same order, you can set match_columns = \"position\" instead".into(),
            };
            if let Some(gtid) = halt.blamed() {
                way_on += &format!(
                    "; to leave the whole transaction out, first run SKIP PIPELINE `{name}` GTID '{gtid}'"
                );
            }
            let message = format!("{halt}{way_on}");
            tracing::error!("{message}");
            let mut state = handle.state();
            (state.halted, state.error) = (true, Some(fault(message)));
            state.outlook = may_heal.then_some(outlook);
        }
    }
}

/// One run, from a start until a stop or a halt.
struct Worker<'a> {
    handle: &'a Handle,
    connector: Box<dyn Connector>,
    context: OutputContext,
    /// A halt that takes effect once all before the transaction that it blames is applied.
    barrier: Option<Failure>,
    next_peek: Cell<Instant>,
}

impl Worker<'_> {
    fn run(&mut self) -> Result<(), Failure> {
        let mut pause = FIRST_PAUSE;
        while !self.handle.should_leave() {
            match self.connect_and_follow() {
                Ok(()) => {}
                Err(Failure::RetryNow) => self.handle.pause(FIRST_PAUSE),
                Err(Failure::Transient(_)) if self.handle.should_leave() => {}
                Err(Failure::Transient(problem)) => {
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
                Err(halt @ Failure::Fatal { blamed: Some(_), .. })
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
        let log = self.handle.logs.get(&self.handle.config.channel)?;
        log.wait_for(&GtidSet::new(), FIRST_CONTACT);
        if self.handle.file.get().progress == Progress::New {
            self.handle.prepare_for_cascades()?;
        }
        // Before connecting, so that "now" does not move on while the output is down.
        let start = self.resolve_start(&log);
        let (output, stored) =
            self.connector.connect(&self.context).inspect_err(|_| self.stand_by())?;
        let mut output =
            Routed::around(output, self.handle.routing()?, self.connector.refreshing());
        let notes = output.notes();
        if self.handle.file.get().notes.method != notes.method {
            notes.method.inspect(|it| tracing::info!("its method is {}", it.name()));
            self.handle.save(|saved| saved.notes = notes.clone())?;
        }
        stored.iter().try_for_each(|stored| resume::check(self.handle, &log, stored))?;
        let offer = stored.as_ref().and_then(|stored| stored.details.offer.clone());
        let stored = stored.filter(|_| offer.is_none());
        let is_new = stored.as_ref().is_none_or(|it| it.details.copy.is_some());
        let stored = copy::complete(self.handle, &mut *output, &log, stored)?;
        let pairing = self.connector.pairing(&self.context);
        let progress = self.handle.file.get().progress;
        if is_new && progress != Progress::Checkpointed {
            misread::dismiss(self.handle)?;
        }
        let mut checkpoint = match &stored {
            Some(checkpoint) => checkpoint.clone(),
            None if progress == Progress::Checkpointed
                && self.connector.recover(&self.context)? =>
            {
                let applied = self.handle.file.get().applied.union(&log.purged());
                Checkpoint { applied, ..Checkpoint::default() }
            }
            None if progress == Progress::Checkpointed => {
                self.handle.state().consent = Some(Consent::Afresh);
                let target = self.handle.config.output.describe().1;
                let afresh = match self.handle.config.copy {
                    Some(_) => "copies the tables again, as `existing_rows` says",
                    None => "begins again at its `start`",
                };
                return Err(Failure::fatal(format!(
                    "{target} has lost this pipeline's checkpoint, so it may have lost data too; \
                     restore both, or accept that the pipeline {afresh}"
                )));
            }
            None => {
                let applied = match (&pairing, &self.handle.config.start) {
                    (Some(pairing), Some(Start::Now)) => {
                        pairing.agree_on_start(&mut *output, offer.as_deref(), start)?
                    }
                    _ => start?,
                };
                Checkpoint { applied, ..Checkpoint::default() }
            }
        };
        checkpoint.details.terms = pairing.as_ref().map(|pairing| pairing.settings().clone());
        checkpoint.details.peer.take_if(|_| checkpoint.details.terms.is_none());
        let refreshing = self.connector.refreshing();
        resume::adopt(self.handle, refreshing, &mut checkpoint)?;
        if stored.as_ref() != Some(&checkpoint) {
            output.commit(&checkpoint)?;
            output.settle()?;
        }
        let (purpose, is_refreshing) =
            (Some(Purpose::of(&self.handle.config)), checkpoint.details.refresh.is_some());
        if progress != Progress::Checkpointed || self.handle.file.get().purpose != purpose {
            self.handle.save(|saved| {
                (saved.progress, saved.applied) =
                    (Progress::Checkpointed, checkpoint.applied.clone());
                (saved.purpose, saved.accepted, saved.is_refreshing) =
                    (purpose.clone(), None, is_refreshing);
            })?;
        }
        Follower::new(
            self.handle,
            &mut *output,
            pairing,
            refreshing,
            self.barrier.as_ref(),
            checkpoint,
        )?
        .run()
    }

    /// While another hub runs the pipeline, this one keeps only the log that it would go on from.
    fn stand_by(&self) {
        let (handle, now) = (self.handle, Instant::now());
        if now < self.next_peek.get() || handle.should_leave() {
            return;
        }
        self.next_peek.set(now + LONGEST_PAUSE);
        let is_ours = |stored: &Checkpoint| {
            let purpose = stored.details.purpose.as_deref();
            stored.details.copy.is_none()
                && purpose.is_none_or(|it| *it == Purpose::of(&handle.config))
        };
        if let Some(stored) = self.connector.peek(&self.context).ok().flatten().filter(is_ours) {
            handle.logs.release(&handle.config.channel, &stored.finished());
            self.connector.pairing(&self.context).inspect(|pairing| pairing.release(&stored));
        }
    }

    /// What a pipeline without a checkpoint counts as applied.
    fn resolve_start(&self, log: &Arc<Log>) -> Result<GtidSet, Failure> {
        if !log.is_started() {
            return Err(log::Error::NotStarted.into());
        }
        let Saved { progress, applied, .. } = self.handle.file.get().clone();
        let channel = &self.handle.config.channel;
        match &self.handle.config.start {
            Some(Start::After(gtids)) => Ok(gtids.clone()),
            Some(Start::At(file, offset)) => match log.find_source_position(file, *offset, None) {
                Ok(found) if found.offset <= found.place.offset && !found.is_before_gap => {
                    Ok(found.before)
                }
                Ok(_) => Err(Failure::fatal(format!(
                    "`start` is {file}:{offset}, and the hub knows of no transaction that begins there"
                ))),
                Err(miss @ Miss::NotYet(_)) => {
                    Err(Failure::transient(format!("`start` is {file}:{offset}, which {miss}")))
                }
                Err(miss) => {
                    Err(Failure::fatal(format!("`start` is {file}:{offset}, which {miss}")))
                }
            },
            Some(Start::Earliest) => Ok(log.earliest()),
            Some(Start::Now) if progress != Progress::New => Ok(applied),
            Some(Start::Now) => {
                // The source's now: a new hub may be days behind it.
                let now = source_now(self.handle, log, || self.handle.should_leave()).ok_or_else(
                    || {
                        Failure::transient(format!(
                            "start = \"now\" waits for channel {channel}'s source"
                        ))
                    },
                )?;
                let resolve = |saved: &mut Saved| {
                    (saved.progress, saved.applied) = (Progress::StartResolved, now.clone())
                };
                self.handle.save(resolve).map(|()| now.clone())
            }
            None if log.purged().is_empty() => Ok(GtidSet::new()),
            None => Err(Failure::fatal(format!(
                "channel {channel} lacks the source's first transactions ({}), so the log alone \
                 cannot fill the target; give the pipeline a `copy_from`, or set its `start` to the \
                 GTID set that the target already has, or to \"earliest\" or \"now\", and reload",
                log.purged()
            ))),
        }
    }
}

/// All that the source has, unless it does not answer.
pub(super) fn source_now(
    handle: &Handle,
    log: &Arc<Log>,
    gives_up: impl Fn() -> bool,
) -> Option<GtidSet> {
    let (sources, channel) = (&handle.hub.sources, &handle.config.channel);
    let Some((server, position)) = log.anonymous().and_then(|_| sources.position(channel)) else {
        let missing = sources.missing(channel)?;
        return Some(log.executed().union(&missing));
    };
    // Without GTIDs, the source's transactions have no names until they arrive.
    while !log.wait_for_source(server, &position, Duration::from_millis(100)) {
        if gives_up() || log.is_closed() {
            return None;
        }
    }
    log.gtids_at_present(&position).ok()
}
