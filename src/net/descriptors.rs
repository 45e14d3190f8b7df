//! Shares out the process's file descriptors, so that clients cannot take those that the logs, the
//! links upstream and the pipelines need.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::Config;

/// Standard streams, listeners, signals, Consul, and the files that readers open for a moment.
const FOR_THE_HUB: usize = 64;
/// Connections to the source, the open segment, and the files of a rotation.
const FOR_A_CHANNEL: usize = 8;
/// Connections to the output, and temporary files.
const FOR_A_PIPELINE: usize = 24;
/// A connection to the source and one to the target.
const FOR_A_COPY_THREAD: usize = 2;

/// How many files the process may open, after raising that as far as it can.
pub(crate) fn limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If the limit cannot be raised, the one in force is used.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.and_then(|n| n.try_into().ok()).unwrap_or(usize::MAX)
}

pub(crate) fn http_connections(limit: usize) -> usize {
    (limit / 8).clamp(2, 128)
}

/// The room for clients that are logging in, when every other place is taken.
pub(crate) fn logins(limit: usize) -> usize {
    (limit / 16).clamp(2, 32)
}

/// What is left for `max_connections`.
pub(crate) fn sql_connections(limit: usize, config: &Config) -> usize {
    let copies = config.pipelines.iter().filter_map(|pipeline| pipeline.copy.as_ref());
    let reserved = FOR_THE_HUB
        + FOR_A_CHANNEL * config.channels.len()
        + FOR_A_PIPELINE * config.pipelines.len()
        + FOR_A_COPY_THREAD * copies.map(|copy| usize::from(copy.loading.threads)).sum::<usize>();
    // The reserve is generous, and a hub that took nobody would be of no use.
    limit.saturating_sub(reserved + http_connections(limit) + logins(limit)).max(limit / 8)
}
