//! Pipelines: a channel's changes, applied to an output exactly once.
//!
//! ```text
//! log ──► change::Reader ──► Output ──► commit, together with the checkpoint
//! ```
//!
//! Each pipeline has one thread. Its position lives at the output, so after any failure the thread
//! connects again, reads the checkpoint and goes on from there. The hub's own disk holds only what
//! an admin has asked for, in `<data_dir>/pipeline.<name>.json`.

mod cascades;
mod conflicts;
mod copy;
mod finish;
mod follow;
mod handle;
mod history;
mod left_behind;
mod misread;
mod refresh;
mod resume;
mod saved;
mod stale;
mod status;
#[cfg(test)]
mod tests;
mod worker;

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use anyhow::Context;
use binrelay_protocol::code;
use parking_lot::Mutex;

use handle::{Handle, PipelineContext};
use saved::{Progress, SavedFile};

use crate::cascade::Indexes;
use crate::config::{self, Config};
use crate::disk::{Disk, OsDisk};
use crate::net::tls;
use crate::output;
use crate::schema::history::Histories;
use crate::status::pipeline::{Conflict, Freshness, PipelineAction, PipelineStatus};
use crate::status::{Finding, Refusal, Sources};

/// What `binrelay check` finds at a pipeline's output, and at the server that it copies from.
pub(crate) fn check(hub: &Config, pipeline: &config::Pipeline) -> Vec<Finding> {
    let connector = output::connector(&pipeline.clone().into());
    let mut findings = connector.check(hub);
    // Once the copy is made, its account may go.
    let file = SavedFile::open(Arc::new(OsDisk), &hub.data_dir, &pipeline.name);
    let has_begun = file.is_ok_and(|file| file.get().progress == Progress::Checkpointed);
    if let Some(from) = pipeline.copy.as_ref().filter(|_| !has_begun) {
        findings.extend(copy::check(pipeline, from, &*connector));
    }
    findings
}

/// Fails if a certificate or key that the pipeline names cannot be used.
pub(crate) fn check_files(pipeline: &config::Pipeline) -> anyhow::Result<()> {
    pipeline.copy.iter().try_for_each(|copy| tls::client_config(&copy.tls).map(drop))?;
    output::connector(&pipeline.clone().into()).check_files()
}

/// All the pipelines of a hub.
pub(crate) struct Pipelines {
    context: Arc<PipelineContext>,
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
        histories: Arc<Histories>,
        cascades: Arc<Indexes>,
        sources: Arc<dyn Sources>,
    ) -> Self {
        let connector = Box::new(output::connector);
        Self::with(PipelineContext {
            disk,
            data_dir: data_dir.into(),
            histories,
            cascades,
            sources,
            connector,
        })
    }

    fn with(context: PipelineContext) -> Self {
        Self { context: context.into(), handles: Mutex::default(), steering: Mutex::default() }
    }

    /// Starts, replaces and removes pipelines to match `wanted`. Their channels' logs must be open.
    pub fn configure(&self, wanted: &[config::Pipeline]) -> anyhow::Result<()> {
        let _steering = self.steering.lock();
        let (mut kept, outdated): (Vec<_>, Vec<_>) =
            self.all().into_iter().partition(|old| wanted.contains(&old.config));
        Handle::retire_all(&outdated);
        let place =
            |handle: &Arc<Handle>| wanted.iter().position(|it| it.name == handle.config.name);
        // The checkpoint of one that is gone stays at its output.
        outdated.iter().for_each(|old| old.file.close(place(old).is_none()));

        let mut outcome = Ok(());
        for config in wanted {
            if !kept.iter().any(|handle| *handle.config == *config) {
                match self.spawn(config) {
                    Ok(handle) => kept.push(handle),
                    Err(error) => {
                        outcome =
                            Err(error).context(format!("cannot start pipeline {}", config.name))
                    }
                }
            }
        }
        kept.sort_by_key(place);
        *self.handles.lock() = kept;
        outcome
    }

    /// Removes what an earlier pipeline of this name has left, such as its skips. None of that name may be running.
    pub fn forget(&self, name: &str) {
        drop(self.context.disk.remove(&saved::path(&self.context.data_dir, name)));
    }

    fn spawn(&self, config: &config::Pipeline) -> std::io::Result<Arc<Handle>> {
        let handle = Arc::new(Handle::open(config.clone(), self.context.clone())?);
        let shared = handle.clone();
        thread::Builder::new().name("pipeline".into()).spawn(move || worker::run(&shared))?;
        Ok(handle)
    }

    /// Lets each pipeline commit what it holds, and ends it.
    pub fn stop(&self) {
        Handle::retire_all(&self.all());
    }

    pub fn status(&self) -> Vec<PipelineStatus> {
        self.all().iter().map(|handle| handle.status()).collect()
    }

    pub fn act(&self, name: &str, action: PipelineAction) -> Result<(), Refusal> {
        let find = || self.all().into_iter().find(|handle| handle.config.name == name);
        // Before the lock, since it asks the source.
        let tables = match (&action, find()) {
            (PipelineAction::Refresh(patterns), Some(handle)) => {
                refresh::tables_named(&handle, patterns)
                    .map_err(|error| refusal(format!("{error:#}")))?
            }
            _ => Default::default(),
        };
        let unknown =
            || refusal(format!("there is no pipeline named '{name}'; SHOW PIPELINES lists them"));
        let steering = self.steering.lock();
        let handle = find();
        match action {
            PipelineAction::Skip(gtids) if gtids.is_empty() => Err(Refusal::new(
                code::MALFORMED_GTID_SET_SPECIFICATION,
                "name the GTID that is to be skipped",
            )),
            PipelineAction::Skip(gtids) => {
                handle.ok_or_else(unknown)?.skip(&gtids).map_err(refusal)
            }
            PipelineAction::Refresh(_) => {
                let file = &handle.ok_or_else(unknown)?.file;
                file.save(|saved| saved.to_refresh.extend(tables.iter().cloned())).map_err(refusal)
            }
            PipelineAction::Finish => {
                // It may wait long, and gives up if the pipeline is replaced.
                drop(steering);
                finish::finish(&*handle.ok_or_else(unknown)?).map_err(refusal)
            }
            PipelineAction::Start => handle.ok_or_else(unknown)?.start().map_err(refusal),
            PipelineAction::Stop => handle.ok_or_else(unknown)?.stop(None).map_err(refusal),
        }
    }

    /// Stops, durably, each pipeline that reads `channel`. A checkpoint holds GTIDs of the old log,
    /// and in another history those would silently pass over new transactions.
    pub fn stop_for_reset(&self, channel: &str) -> Result<(), Refusal> {
        let _steering = self.steering.lock();
        for handle in
            self.all().iter().filter(|it| it.config.channels().any(|read| read == channel))
        {
            let name = &handle.config.name;
            let message = format!(
                "channel '{channel}' was reset, and the checkpoint of pipeline {name} is from its old log. If the \
                 source has another history, fill the output anew and give the pipeline another name. Only if the \
                 history is the same, run START PIPELINE {name}"
            );
            tracing::warn!("{message}");
            handle.stop(Some(handle::fault(message))).map_err(refusal)?;
        }
        Ok(())
    }

    /// The newest first.
    pub fn conflicts(
        &self,
        only: Option<&str>,
        freshness: Freshness,
    ) -> Result<Vec<Conflict>, Refusal> {
        let mut all = Vec::new();
        for handle in
            self.all().into_iter().filter(|it| only.is_none_or(|name| name == it.config.name))
        {
            let (name, count, shared) =
                (&handle.config.name, handle.file.get().conflicts, handle.clone());
            let listed =
                handle.conflicts.list(count, freshness, move || shared.connector().conflicts());
            all.extend(listed.map_err(|cause| {
                refusal(format!("cannot list pipeline {name}'s conflicts: {cause}"))
            })?);
        }
        all.sort_by_key(|conflict| std::cmp::Reverse(conflict.time));
        Ok(all)
    }

    fn all(&self) -> Vec<Arc<Handle>> {
        self.handles.lock().clone()
    }
}

fn refusal(problem: impl Display) -> Refusal {
    Refusal::new(code::UNKNOWN_ERROR, problem.to_string())
}
