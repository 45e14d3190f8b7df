//! What a pipeline's thread shares with the hub: its status, and what an admin has asked of it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{io, thread};

use binrelay_protocol::gtid::GtidSet;
use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::output::{self, Interrupter};
use super::two_way::Terms;
use super::{Surroundings, UNKNOWN_ERROR, worker};
use crate::config;
use crate::disk::OsDisk;
use crate::disk::record::{self, Record, as_text};
use crate::filter::statement::NameCase;
use crate::log::{Log, Pin};
use crate::status::pipeline::{
    Conflict, CopyStatus, PipelineAction, PipelineState, PipelineStatus, Work,
};
use crate::status::{self, Fault, Refusal};

/// How long a pipeline has to commit what it holds, before its connection is cut.
const GRACE: Duration = Duration::from_secs(3);

/// What outlives the process.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Saved {
    pub stopped: bool,
    /// Why it should not simply be started again, if the hub has stopped it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped_by: Option<Fault>,
    #[serde(with = "as_text")]
    pub skip: GtidSet,
    pub progress: Progress,
    /// Only to show until the output is reached.
    #[serde(default)]
    pub conflicts: u64,
    /// Only to show until the output is reached, unless `progress` says that it is the start.
    #[serde(with = "as_text")]
    pub applied: GtidSet,
    /// What the copy left out. It matters at the cut-over, which may be many restarts away.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_copied: Vec<String>,
    /// By table: the columns that DDL has added at a MySQL output since the table's last rows.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub appended: BTreeMap<String, BTreeSet<String>>,
}

impl Record for Saved {
    const FORMAT: u32 = 1;
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Progress {
    #[default]
    New,
    /// `applied` is what "now" meant when the pipeline first ran.
    StartResolved,
    /// The output has had a checkpoint, so one that is missing is lost.
    Checkpointed,
}

fn path(data_dir: &Path, pipeline: &config::Pipeline) -> PathBuf {
    data_dir.join(format!("pipeline.{}.json", pipeline.name))
}

/// Whether a hub's data directory says that the pipeline has got as far as following the log.
pub(super) fn has_begun(hub: &config::Config, pipeline: &config::Pipeline) -> bool {
    let saved = record::load::<Saved>(&OsDisk, &path(&hub.data_dir, pipeline));
    saved.ok().flatten().is_some_and(|saved| saved.progress == Progress::Checkpointed)
}

#[derive(Default)]
pub(super) struct State {
    pub saved: Saved,
    /// Removed from the configuration, or the hub is stopping.
    pub retired: bool,
    /// Waiting for a person.
    pub halted: bool,
    /// It has halted because its checkpoint is gone, and a start begins afresh.
    pub lost_checkpoint: bool,
    /// The thread is at work, or pausing between two tries.
    pub active: bool,
    pub error: Option<Fault>,
    pub work: Work,
    pub copy: Option<CopyStatus>,
    pub interrupter: Option<Interrupter>,
    /// By channel. They hold while the pipeline is stopped, too.
    pins: Vec<(String, Arc<Log>, Pin)>,
}

/// The conflicts as last read from the output.
struct Listing {
    /// How many there had ever been.
    count: u64,
    read_at: Instant,
    conflicts: Result<Vec<Conflict>, Refusal>,
}

pub(super) struct Handle {
    pub config: config::Pipeline,
    pub surroundings: Arc<Surroundings>,
    state: Mutex<State>,
    changed: Condvar,
    /// Asks the thread to end its present run.
    leave: AtomicBool,
    listing: Mutex<Option<Listing>>,
}

impl Handle {
    pub fn start(
        config: config::Pipeline,
        surroundings: Arc<Surroundings>,
    ) -> anyhow::Result<Arc<Self>> {
        let (state, changed, leave, listing) = Default::default();
        let handle = Arc::new(Self { config, surroundings, state, changed, leave, listing });
        let saved = record::load(&*handle.surroundings.disk, &handle.path())?;
        handle.state().saved = saved.unwrap_or_default();
        handle.log(&handle.config.channel);
        handle.config.two_way().map(|two_way| handle.log(&two_way.local_channel));
        let shared = handle.clone();
        thread::Builder::new().name("pipeline".into()).spawn(move || worker::run(&shared))?;
        Ok(handle)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    fn path(&self) -> PathBuf {
        path(&self.surroundings.data_dir, &self.config)
    }

    /// Changes what is saved, on disk first.
    pub fn save(&self, state: &mut State, change: impl FnOnce(&mut Saved)) -> io::Result<()> {
        let mut saved = state.saved.clone();
        change(&mut saved);
        record::save(&*self.surroundings.disk, &self.path(), &saved)?;
        state.saved = saved;
        Ok(())
    }

    /// A channel's log, all of which is kept for this pipeline until [`Self::release`] is called.
    pub fn log(&self, channel: &str) -> Option<Arc<Log>> {
        let log = self.surroundings.logs.get(channel)?;
        let pins = &mut self.state().pins;
        pins.retain(|(name, pinned, _)| name != channel || Arc::ptr_eq(pinned, &log));
        if !pins.iter().any(|(name, ..)| name == channel) {
            let pin = log.pin(format!("pipeline {}", self.config.name));
            pins.push((channel.into(), log.clone(), pin));
        }
        Some(log)
    }

    /// Lets retention take the segments of `log` that hold nothing beyond `finished`.
    pub fn release(&self, log: &Arc<Log>, finished: &GtidSet) {
        let Ok(cursor) = log.cursor_after(finished) else { return };
        let state = self.state();
        let pins = state.pins.iter().filter(|(_, pinned, _)| Arc::ptr_eq(pinned, log));
        pins.for_each(|(.., pin)| pin.move_to(cursor.position()));
    }

    pub fn name_case(&self) -> NameCase {
        NameCase::of(|name| self.surroundings.sources.variable(&self.config.channel, name))
    }

    pub fn should_leave(&self) -> bool {
        self.leave.load(Relaxed)
    }

    /// For the thread: waits until the pipeline is to run, and returns false if it never will.
    pub fn wait_for_start(&self) -> bool {
        let mut state = self.state();
        (state.active, state.interrupter) = (false, None);
        self.changed.notify_all();
        while !state.retired && (state.saved.stopped || state.halted) {
            self.changed.wait(&mut state);
        }
        self.leave.store(state.retired, Relaxed);
        state.active = !state.retired;
        state.active
    }

    /// For the thread: waits between two tries, unless an admin acts.
    pub fn pause(&self, duration: Duration) {
        let mut state = self.state();
        if !self.should_leave() {
            self.changed.wait_for(&mut state, duration);
        }
    }

    pub fn act(&self, action: PipelineAction) -> Result<(), Refusal> {
        let name = &self.config.name;
        let mut state = self.state();
        let saved = match &action {
            PipelineAction::Start => {
                let afresh = state.lost_checkpoint;
                self.save(&mut state, |saved| {
                    (saved.stopped, saved.stopped_by) = (false, None);
                    if afresh {
                        (saved.progress, saved.applied) = (Progress::New, GtidSet::new());
                    }
                })
            }
            PipelineAction::Stop => self.save(&mut state, |saved| saved.stopped = true),
            PipelineAction::Skip(_) if !state.halted && !state.saved.stopped => {
                let problem = format!("pipeline {name} is running; run STOP PIPELINE first");
                return Err(Refusal::new(UNKNOWN_ERROR, problem));
            }
            PipelineAction::Skip(gtids) if gtids.is_subset(&state.saved.applied) => {
                let problem = format!("pipeline {name} is past '{gtids}', so it cannot skip that");
                return Err(Refusal::new(UNKNOWN_ERROR, problem));
            }
            PipelineAction::Skip(gtids) => self.save(&mut state, |saved| {
                saved.skip = saved.skip.union(gtids).difference(&saved.applied);
            }),
        };
        saved.map_err(|error| Refusal::new(UNKNOWN_ERROR, error.to_string()))?;
        match action {
            PipelineAction::Start => {
                if state.halted || !state.active {
                    (state.halted, state.lost_checkpoint, state.error) = (false, false, None);
                }
                self.changed.notify_all();
                tracing::info!("pipeline {name} was started");
            }
            PipelineAction::Stop => {
                self.ask_to_leave();
                self.wait_until_idle(&mut state, Instant::now() + GRACE);
                tracing::info!("pipeline {name} was stopped");
            }
            PipelineAction::Skip(gtids) => tracing::warn!("pipeline {name} will skip {gtids}"),
        }
        Ok(())
    }

    fn ask_to_leave(&self) {
        self.leave.store(true, Relaxed);
        self.changed.notify_all();
    }

    /// Cutting the connection is as safe as a crash. A thread that is still connecting is left to
    /// find out by itself.
    fn wait_until_idle(&self, state: &mut MutexGuard<'_, State>, deadline: Instant) {
        let is_leaving = |state: &mut State| state.active && self.should_leave();
        if self.changed.wait_while_until(state, is_leaving, deadline).timed_out()
            && let Some(interrupt) = state.interrupter.take()
        {
            interrupt();
            self.changed.wait_while_for(state, is_leaving, GRACE);
        }
        // So that the position shows after a restart, before the output is reached.
        drop(self.save(state, |_| {}));
    }

    pub fn retire_all(handles: &[Arc<Self>]) {
        for handle in handles {
            handle.state().retired = true;
            handle.ask_to_leave();
        }
        let deadline = Instant::now() + GRACE;
        for handle in handles {
            handle.wait_until_idle(&mut handle.state(), deadline);
        }
    }

    /// Removes the hub's record of a retired pipeline. Its checkpoint stays at the output.
    pub fn forget(&self) {
        drop(self.surroundings.disk.remove(&self.path()));
    }

    pub fn status(&self) -> PipelineStatus {
        let (output, target) = self.config.output.describe();
        let mut status = {
            let state = self.state();
            PipelineStatus {
                name: self.config.name.clone(),
                channel: self.config.channel.clone(),
                output,
                target,
                two_way: Terms::of(&self.config)
                    .and_then(|terms| serde_json::to_string(&terms).ok()),
                state: match (state.saved.stopped, state.halted) {
                    (true, _) => PipelineState::Stopped,
                    (_, true) => PipelineState::Error,
                    _ if self.config.copy.is_some()
                        && state.saved.progress != Progress::Checkpointed =>
                    {
                        PipelineState::Copying
                    }
                    _ => PipelineState::Running,
                },
                applied: state.saved.applied.clone(),
                lag: None,
                transactions_behind: 0,
                conflicts: state.saved.conflicts,
                work: state.work,
                copy: state.copy.clone(),
                not_copied: state
                    .copy
                    .as_ref()
                    .map_or(&state.saved.not_copied, |it| &it.left_out)
                    .clone(),
                near_purge: false,
                error: state.saved.stopped_by.clone().or_else(|| state.error.clone()),
            }
        };
        let pins = self.state().pins.clone();
        status.near_purge = pins.iter().any(|(_, log, pin)| log.is_near_purge(pin.position()));
        if let Some(log) = self.surroundings.logs.get(&status.channel) {
            status.transactions_behind = log.executed().difference(&status.applied).count();
            status.lag = self.lag(&log, &status.applied);
            status.lag.take_if(|_| status.state == PipelineState::Copying);
        }
        status
    }

    /// The status page asks every second, so the output is asked only when there may be news.
    pub fn conflicts(&self) -> Result<Vec<Conflict>, Refusal> {
        let count = self.state().saved.conflicts;
        if count == 0 {
            return Ok(Vec::new());
        }
        let mut listing = self.listing.lock();
        listing.take_if(|known| match known.conflicts {
            Ok(_) => known.count != count || known.read_at.elapsed() > Duration::from_secs(60),
            Err(_) => known.read_at.elapsed() > GRACE,
        });
        let read = || {
            let conflicts = output::conflicts(&self.config).map_err(|failure| {
                let name = &self.config.name;
                Refusal::new(
                    UNKNOWN_ERROR,
                    format!("cannot list pipeline {name}'s conflicts: {failure}"),
                )
            });
            Listing { count, read_at: Instant::now(), conflicts }
        };
        listing.get_or_insert_with(read).conflicts.clone()
    }

    fn lag(&self, log: &Arc<Log>, applied: &GtidSet) -> Option<Duration> {
        let channel = self.surroundings.sources.lag(&self.config.channel)?;
        match log.cursor_after(applied).ok()?.next().ok()? {
            None => channel.current,
            Some(oldest) => {
                let now = status::now().saturating_add_signed(channel.clock_offset);
                Some(Duration::from_micros(now.saturating_sub(oldest.transaction.commit_time())))
            }
        }
    }
}
