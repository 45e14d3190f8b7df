//! Pipelines: a channel's changes, applied to an output exactly once.
//!
//! ```text
//! cursor ──► reader ──► output ──► commit, together with the checkpoint
//! ```
//!
//! Each pipeline has one thread. Its position lives at the output, so after any failure the thread
//! connects again, reads the checkpoint and goes on from there. The hub's own disk holds only what
//! an admin has asked for, in `<data_dir>/pipeline.<name>.json`.

mod checkpoint;
mod computed;
mod copy;
mod failure;
mod follow;
mod handle;
mod literal;
mod output;
mod reader;
mod reset;
mod two_way;
mod worker;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;

use checkpoint::Checkpoint;
use failure::Failure;
use handle::Handle;

use crate::config::{self, Config};
use crate::disk::Disk;
use crate::log::Logs;
use crate::net::tls;
use crate::status::pipeline::{Conflict, Finding, PipelineAction, PipelineStatus};
use crate::status::{Refusal, Sources};

/// MySQL's number for an error that has no other.
const UNKNOWN_ERROR: u16 = 1105;

/// What `binrelay check` finds at a pipeline's output, and at the server that it copies from.
pub(crate) fn check(hub: &Config, pipeline: &config::Pipeline) -> Vec<Finding> {
    let mut findings = output::check(hub, pipeline);
    // Once the copy is made, its account may go.
    if let Some(from) = pipeline.copy.as_ref().filter(|_| !handle::has_begun(hub, pipeline)) {
        findings.extend(copy::check(pipeline, from));
    }
    findings
}

/// Fails if a certificate or key that the pipeline names cannot be used.
pub(crate) fn check_files(pipeline: &config::Pipeline) -> anyhow::Result<()> {
    pipeline.copy.iter().try_for_each(|copy| tls::client_config(&copy.tls).map(drop))?;
    output::check_files(&pipeline.output)
}

/// What pipelines use of the hub.
struct Surroundings {
    disk: Arc<dyn Disk>,
    data_dir: PathBuf,
    logs: Arc<Logs>,
    sources: Arc<dyn Sources>,
}

/// All the pipelines of a hub.
pub(crate) struct Pipelines {
    surroundings: Arc<Surroundings>,
    /// In the configuration's order.
    handles: Mutex<Vec<Arc<Handle>>>,
    /// Held through a reload and through a command, so that none reaches a pipeline that is being
    /// replaced.
    steering: Mutex<()>,
}

impl Pipelines {
    pub fn new(
        disk: Arc<dyn Disk>,
        data_dir: &Path,
        logs: Arc<Logs>,
        sources: Arc<dyn Sources>,
    ) -> Self {
        let surroundings = Surroundings { disk, data_dir: data_dir.into(), logs, sources };
        Self {
            surroundings: Arc::new(surroundings),
            handles: Mutex::default(),
            steering: Mutex::default(),
        }
    }

    /// Starts, replaces and removes pipelines to match `config`. Its channels' logs must be open.
    pub fn configure(&self, config: &Config) -> anyhow::Result<()> {
        let _steering = self.steering.lock();
        let (mut kept, outdated): (Vec<_>, Vec<_>) =
            self.all().into_iter().partition(|old| config.pipelines.contains(&old.config));
        Handle::retire_all(&outdated);
        let place = |handle: &Arc<Handle>| {
            config.pipelines.iter().position(|wanted| wanted.name == handle.config.name)
        };
        outdated.iter().filter(|old| place(old).is_none()).for_each(|gone| gone.forget());

        let mut outcome = Ok(());
        for wanted in &config.pipelines {
            if !kept.iter().any(|handle| handle.config == *wanted) {
                match Handle::start(wanted.clone(), self.surroundings.clone()) {
                    Ok(handle) => kept.push(handle),
                    failed => {
                        let name = &wanted.name;
                        outcome = failed.map(drop).context(format!("cannot start pipeline {name}"));
                    }
                }
            }
        }
        kept.sort_by_key(place);
        *self.handles.lock() = kept;
        outcome
    }

    /// Lets each pipeline commit what it holds, and ends it.
    pub fn stop(&self) {
        Handle::retire_all(&self.all());
    }

    pub fn status(&self) -> Vec<PipelineStatus> {
        self.all().iter().map(|handle| handle.status()).collect()
    }

    pub fn act(&self, name: &str, action: PipelineAction) -> Result<(), Refusal> {
        let _steering = self.steering.lock();
        match self.all().iter().find(|handle| handle.config.name == name) {
            Some(handle) => handle.act(action),
            None => Err(Refusal::new(
                UNKNOWN_ERROR,
                format!("there is no pipeline named '{name}'; SHOW PIPELINES lists them"),
            )),
        }
    }

    /// The newest first.
    pub fn conflicts(&self) -> Result<Vec<Conflict>, Refusal> {
        let mut all = Vec::new();
        for handle in self.all() {
            all.extend(handle.conflicts()?);
        }
        all.sort_by_key(|conflict| std::cmp::Reverse(conflict.time));
        Ok(all)
    }

    fn all(&self) -> Vec<Arc<Handle>> {
        self.handles.lock().clone()
    }
}
