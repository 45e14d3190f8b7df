//! A channel's log in object storage.
//!
//! ```text
//! log ──► archiver ──► upload ──► store ──► bucket
//!  ▲         └───────► past: which files may go, and which segments the log lacks
//!  └─ cache ◄── fetch ◄────────── store
//! ```
//!
//! The archive is a numbered row of immutable objects, and its catalog is what their headers add up
//! to. Nothing that relays waits for any of this.

mod archiver;
mod bucket;
mod catalog;
mod channel;
mod check;
mod connect;
mod end;
mod expiry;
mod fetch;
pub(crate) mod inspect;
mod load;
mod mask;
mod pack;
mod past;
mod seal;
mod store;
#[cfg(test)]
mod tests;
mod timeout;
mod upload;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::log::archived::{Binding, FetchError};
use crate::log::{self, Log};
use crate::schema::history::History;
use crate::source::Link;
use archiver::Urgency;
use worker::Worker;

pub(crate) use check::check;

/// How long a statement waits for the archive to catch up.
const STATEMENT_WAIT: Duration = Duration::from_secs(10);
/// How long a hub that is stopping does.
const STOP_WAIT: Duration = Duration::from_secs(5);

const RESTORE: &str =
    "restore the object from a copy of the bucket, or take a new backup of the source";

/// Each names the object or the archive, the cause and the fix.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// A later try may work.
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    WrongKey(String),
    /// The archive is not one that this log or this program may use.
    #[error("{0}")]
    Refused(String),
    #[error("{0} is missing; {RESTORE}")]
    Missing(String),
    #[error("{url} is damaged: {problem}; {RESTORE}")]
    Damaged { url: String, problem: &'static str },
    #[error("{0} is damaged: it does not belong to the same archive as the catalog; {RESTORE}")]
    Foreign(String),
    #[error("another hub has written to the archive")]
    Taken,
    #[error(transparent)]
    Log(#[from] log::Error),
}

type Result<T> = std::result::Result<T, Error>;

impl Error {
    fn is_damage(&self) -> bool {
        matches!(self, Self::Missing(_) | Self::Damaged { .. } | Self::Foreign(_))
    }
}

impl From<Error> for FetchError {
    fn from(error: Error) -> Self {
        if error.is_damage() {
            Self::Damaged(error.to_string())
        } else {
            Self::Unavailable(error.to_string())
        }
    }
}

/// The archives of a running hub, by channel.
#[derive(Default)]
pub(crate) struct Archives(Mutex<HashMap<String, Arc<Worker>>>);

impl Archives {
    /// Begins to archive the channel, or takes its new settings. It must come before any purging,
    /// and before a new link starts. It waits for no bucket.
    pub fn configure(
        &self,
        link: &Arc<Link>,
        history: &Arc<History>,
        settings: &crate::config::Channel,
    ) {
        let mut all = self.0.lock();
        all.retain(|_, worker| !worker.is_closed());
        let outcome = match (all.get(&link.name), &settings.archive) {
            (Some(worker), new) => return worker.configure(new.as_ref()),
            (None, Some(archive)) => Worker::start(link, history, archive.clone(), &settings.start)
                .map(|worker| drop(all.insert(link.name.clone(), worker)))
                .map_err(|error| format!("cannot start the archive's thread: {error}")),
            (None, None) => forget(&link.log).map_err(|error| error.to_string()),
        };
        if let Err(problem) = outcome {
            tracing::error!(channel = link.name, "{problem}");
        }
    }

    /// Has the channel's archive catch up now. It gives up after a while.
    pub fn catch_up(&self, channel: &str) {
        let worker = self.0.lock().get(channel).cloned();
        if let Some(worker) = worker {
            worker.wait_for_round(worker.ask(Urgency::Now), Instant::now() + STATEMENT_WAIT);
        }
    }

    /// Archives what is left. It gives up after a while.
    pub fn finish(&self) {
        let workers =
            Vec::from_iter(self.0.lock().values().map(|it| (it.clone(), it.ask(Urgency::Last))));
        let deadline = Instant::now() + STOP_WAIT;
        workers.iter().for_each(|(worker, request)| worker.wait_for_round(*request, deadline));
    }
}

/// Makes `fresh` begin a generation of its own, where it would otherwise start from that of `replaced`.
pub(crate) fn note_reset(replaced: &Log, fresh: &Log) -> log::Result<()> {
    let Binding { url, generation, .. } = replaced.archive_binding();
    if url.is_empty() && !replaced.has_archive() {
        return Ok(());
    }
    let generation = generation.map(|generation| generation + 1);
    fresh.bind_archive(Binding { url, generation, is_reset: true, ..Binding::default() })
}

/// A log without an archive begins with its oldest file. It finds the rest again if it gets the archive back.
fn forget(log: &Log) -> log::Result<()> {
    log.bind_archive(Binding { log: None, archive: None, ..log.archive_binding() })
}
