//! What a pipeline's thread shares with the hub: its status, and what an admin has asked of it.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::ensure;
use binrelay_protocol::gtid::GtidSet;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::conflicts::Conflicts;
use super::saved::{Progress, Saved, SavedFile};
use crate::cascade::Indexes;
use crate::client::Interrupt;
use crate::config;
use crate::disk::Disk;
use crate::output::{Connector, Failure, HeldLogs, OutputContext, Purpose, Routing};
use crate::schema::history::{Histories, History};
use crate::status::pipeline::{CopyStatus, Work};
use crate::status::{Fault, Sources};

/// How long a pipeline has to commit what it holds, before its connections are cut.
const GRACE: Duration = Duration::from_secs(3);

/// How often a pipeline that lacks a definition has the source asked for it.
const ASK_AGAIN: Duration = Duration::from_secs(2);

pub(super) type Outlook = Vec<(u64, Option<String>)>;
pub(super) type MakeConnector = dyn Fn(&Arc<config::Pipeline>) -> Box<dyn Connector> + Send + Sync;

/// What pipelines use of the hub.
pub(super) struct PipelineContext {
    pub disk: Arc<dyn Disk>,
    pub data_dir: PathBuf,
    pub histories: Arc<Histories>,
    pub cascades: Arc<Indexes>,
    pub sources: Arc<dyn Sources>,
    pub connector: Box<MakeConnector>,
}

#[derive(Clone)]
pub(super) enum Consent {
    /// To begin again, since its checkpoint is gone.
    Afresh,
    /// To go on from a checkpoint that is for other tables.
    Tables(Purpose),
    /// To go on without copying the tables that were misread, through this serial number.
    Misread(u64),
}

/// How far a `FINISH PIPELINE` has come.
#[derive(Default, Clone, Copy, PartialEq)]
pub(super) enum Finishing {
    #[default]
    No,
    Asked,
    /// The source has XA transactions that are prepared and not decided.
    Undecided,
    Done,
}

#[derive(Default)]
pub(super) struct State {
    /// Removed from the configuration, or the hub is stopping.
    retired: bool,
    /// Waiting for a person.
    pub halted: bool,
    /// What it has halted to ask. A start gives it.
    pub consent: Option<Consent>,
    /// It lacks a definition, and this is what its channels knew then. It shows as halted while it
    /// tries again.
    pub outlook: Option<Outlook>,
    /// The thread is at work, or pausing between two tries.
    active: bool,
    pub error: Option<Fault>,
    pub work: Work,
    pub sent: crate::status::BytesSent,
    pub copy: Option<CopyStatus>,
    pub finishing: Finishing,
    interrupt: Interrupt,
}

pub(super) fn fault(message: String) -> Fault {
    Fault { code: binrelay_protocol::code::UNKNOWN_ERROR, message, time: crate::status::now() }
}

pub(super) struct Handle {
    pub config: Arc<config::Pipeline>,
    pub file: SavedFile,
    pub logs: Arc<HeldLogs>,
    pub hub: Arc<PipelineContext>,
    pub conflicts: Arc<Conflicts>,
    state: Mutex<State>,
    changed: Condvar,
    /// Asks the thread to end its present run. It is written under the lock of `state`.
    leave: AtomicBool,
}

impl Handle {
    pub fn open(config: config::Pipeline, hub: Arc<PipelineContext>) -> io::Result<Self> {
        let file = SavedFile::open(hub.disk.clone(), &hub.data_dir, &config.name)?;
        let logs = HeldLogs::new(hub.histories.clone(), format!("pipeline {}", config.name));
        config.channels().for_each(|channel| drop(logs.get(channel)));
        let (conflicts, state, changed, leave) = Default::default();
        let (config, logs) = (config.into(), logs.into());
        Ok(Self { config, file, logs, hub, conflicts, state, changed, leave })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn connector(&self) -> Box<dyn Connector> {
        (self.hub.connector)(&self.config)
    }

    pub fn routing(&self) -> Result<Routing, Failure> {
        Ok(Routing::new(&self.config, Some(self.logs.history(&self.config.channel)?)))
    }

    pub fn output_context(&self) -> OutputContext {
        let state = self.state();
        OutputContext {
            logs: self.logs.clone(),
            sources: self.hub.sources.clone(),
            data_dir: self.hub.data_dir.clone(),
            interrupt: state.interrupt.clone(),
            sent: state.sent.clone(),
        }
    }

    /// Where it reads the rows of a refresh.
    pub fn row_source(&self) -> Option<config::CopyFrom> {
        self.config.copy.clone().or_else(|| {
            let upstream = self.hub.sources.upstream(&self.config.channel)?;
            Some(config::CopyFrom {
                source: upstream.read_from?,
                tls: upstream.read_tls,
                loading: self.config.loading,
            })
        })
    }

    /// For the thread: changes what is saved. A disk that fails may yet recover.
    pub fn save(&self, change: impl Fn(&mut Saved)) -> Result<(), Failure> {
        self.file.save(change).map_err(|error| Failure::transient(error.to_string()))
    }

    fn histories(&self) -> impl Iterator<Item = Arc<History>> {
        self.config.channels().filter_map(|channel| self.hub.histories.get(channel))
    }

    pub fn outlook(&self) -> Outlook {
        self.histories().map(|history| history.outlook()).collect()
    }

    pub fn should_leave(&self) -> bool {
        self.leave.load(Relaxed)
    }

    /// For the thread: waits until the pipeline is to run, and returns false if it never will.
    pub fn wait_for_start(&self) -> bool {
        let mut state = self.state();
        state.active = false;
        self.changed.notify_all();
        while !state.retired && (self.file.get().stopped || state.halted) {
            if state.outlook.is_none() || self.file.get().stopped {
                self.changed.wait(&mut state);
            } else if self.changed.wait_for(&mut state, ASK_AGAIN).timed_out() {
                self.histories().for_each(|history| history.ask_again());
                state.halted &= state.outlook == Some(self.outlook());
            }
        }
        self.leave.store(state.retired, Relaxed);
        (state.active, state.interrupt) = (!state.retired, Interrupt::default());
        state.active
    }

    /// For the thread: waits between two tries, unless an admin acts.
    pub fn pause(&self, duration: Duration) {
        let mut state = self.state();
        if !self.should_leave() {
            self.changed.wait_for(&mut state, duration);
        }
    }

    pub fn start(&self) -> io::Result<()> {
        let consent = self.state().consent.clone();
        self.file.save(|saved| {
            (saved.stopped, saved.stopped_by) = (false, None);
            match &consent {
                Some(Consent::Afresh) => {
                    (saved.progress, saved.applied) = (Progress::New, GtidSet::new())
                }
                Some(Consent::Tables(purpose)) => saved.accepted = Some(purpose.clone()),
                Some(Consent::Misread(serial)) => saved.misread_accepted = *serial,
                None => {}
            }
        })?;
        let mut state = self.state();
        if state.halted || !state.active {
            (state.halted, state.consent) = (false, None);
            (state.error, state.outlook) = (None, None);
        }
        self.changed.notify_all();
        tracing::info!("pipeline {} was started", self.config.name);
        Ok(())
    }

    /// With a `reason` if the pipeline should not simply be started again.
    pub fn stop(&self, reason: Option<Fault>) -> io::Result<()> {
        self.file.save(|saved| {
            saved.stopped = true;
            saved.stopped_by = reason.clone().or(saved.stopped_by.take());
        })?;
        self.ask_to_leave(false);
        self.wait_until_idle(Instant::now() + GRACE);
        tracing::info!("pipeline {} was stopped", self.config.name);
        Ok(())
    }

    /// For the thread, once it has finished the output.
    pub fn stop_finished(&self) -> Result<(), Failure> {
        // Under the lock, so that whoever sees it stopped sees why.
        let mut state = self.state();
        self.save(|saved| saved.stopped = true)?;
        state.finishing = Finishing::Done;
        self.leave.store(true, Relaxed);
        tracing::info!("pipeline {} has finished", self.config.name);
        Ok(())
    }

    pub fn is_retired(&self) -> bool {
        self.state().retired
    }

    pub fn skip(&self, gtids: &GtidSet) -> anyhow::Result<()> {
        let (name, halted) = (&self.config.name, {
            let state = self.state();
            state.halted || state.outlook.is_some()
        });
        let Saved { stopped, applied, .. } = self.file.get().clone();
        ensure!(halted || stopped, "pipeline {name} is running; run STOP PIPELINE first");
        ensure!(
            !gtids.is_subset(&applied),
            "pipeline {name} is past '{gtids}', so it cannot skip that"
        );
        self.file.save(|saved| saved.skip = saved.skip.union(gtids).difference(&applied))?;
        tracing::warn!("pipeline {name} will skip {gtids}");
        Ok(())
    }

    pub fn retire_all(handles: &[Arc<Self>]) {
        handles.iter().for_each(|handle| handle.ask_to_leave(true));
        let deadline = Instant::now() + GRACE;
        handles.iter().for_each(|handle| handle.wait_until_idle(deadline));
    }

    fn ask_to_leave(&self, for_good: bool) {
        let mut state = self.state();
        state.retired |= for_good;
        self.leave.store(true, Relaxed);
        self.changed.notify_all();
    }

    /// Cutting a connection is as safe as a crash.
    fn wait_until_idle(&self, deadline: Instant) {
        let mut state = self.state();
        let is_leaving = |state: &mut State| state.active && self.should_leave();
        if self.changed.wait_while_until(&mut state, is_leaving, deadline).timed_out() {
            state.interrupt.fire();
            self.changed.wait_while_for(&mut state, is_leaving, GRACE);
        }
        drop(state);
        // So that the position shows after a restart, before the output is reached.
        drop(self.file.save(|_| {}));
    }
}
