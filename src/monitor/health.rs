//! Judges a status: whether readers should come here, and what needs a person.

use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Kind;
use super::snapshot::{Snapshot, reader_name};
use crate::status::pipeline::{PipelineState, PipelineStatus};
use crate::status::{
    ArchiveStatus, ChannelStatus, KnownReplica, LinkState, LogStatus, ReaderStatus,
};

/// From worst to best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Severity {
    Error,
    Warning,
    /// The health of what has no problem.
    Ok,
}

#[derive(Serialize)]
pub(crate) struct Problem {
    pub severity: Severity,
    /// Such as `channel east`.
    pub subject: String,
    /// The cause, then the fix.
    pub message: String,
    /// What it counts against: its subject, or the channel of an archive, a reader or a replica.
    #[serde(skip)]
    pub owner: String,
}

/// The gravest problem of each channel, pipeline and subscription.
pub(super) struct Gravest<'a>(HashMap<&'a str, &'a Problem>);

impl<'a> Gravest<'a> {
    pub fn of(problems: &'a [Problem]) -> Self {
        Self(problems.iter().rev().map(|problem| (problem.owner.as_str(), problem)).collect())
    }

    pub fn problem(&self, kind: Kind, name: &str) -> Option<&'a Problem> {
        self.0.get(kind.subject(name).as_str()).copied()
    }

    pub fn health(&self, kind: Kind, name: &str) -> Severity {
        self.problem(kind, name).map_or(Severity::Ok, |problem| problem.severity)
    }
}

/// Why a reader should not be sent to `channel`.
///
/// A lost source is no such reason: that is when replicas most need what the hub has kept.
pub(crate) fn not_ready(channel: &ChannelStatus, max_lag: Option<Duration>) -> Option<String> {
    let why = if channel.link.state == LinkState::Halted {
        "is halted".into()
    } else if channel.log.end.is_none() {
        "has no log yet".into()
    } else {
        let max_lag = max_lag?;
        match channel.lag.current {
            None => "cannot tell its lag".into(),
            Some(lag) if lag > max_lag => format!("is {:.3} s behind", lag.as_secs_f64()),
            Some(_) => return None,
        }
    };
    Some(format!("channel {} {why}", channel.name))
}

pub(super) fn is_ready(channels: &[ChannelStatus]) -> bool {
    channels.iter().all(|channel| not_ready(channel, None).is_none())
}

/// The gravest first.
pub(super) fn problems(hub: &Snapshot) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut add = |owner: &str, subject: &str, (severity, message)| {
        problems.push(Problem { severity, subject: subject.into(), message, owner: owner.into() });
    };
    for certificate in &hub.certificates {
        if let Some(message) = certificate.problem(hub.time) {
            let is_refused = certificate.is_refused(hub.time);
            let severity = if is_refused { Severity::Error } else { Severity::Warning };
            add(&certificate.used_by, &certificate.used_by, (severity, message));
        }
    }
    for channel in &hub.channels {
        let owner = &Kind::Channel.subject(&channel.name);
        let warnings = channel.log.warnings.iter().chain(&channel.link.encryption_problem);
        let warnings = warnings.map(|text| (Severity::Warning, text.clone()));
        for found in link_problem(channel).into_iter().chain(disk_problem(channel)).chain(warnings)
        {
            add(owner, owner, found);
        }
        for found in channel.log.archive.iter().flat_map(archive_problems) {
            add(owner, &format!("archive of {owner}"), found);
        }
        if channel.log.retention_cut_short {
            add(owner, owner, (Severity::Warning, LogStatus::CUT_SHORT.into()));
        }
        for replica in &channel.log.known_replicas {
            if let Some(message) = hold_problem(replica) {
                add(owner, &replica.identity.to_string(), (Severity::Warning, message));
            }
        }
    }
    for reader in hub.readers.iter().filter(|reader| reader.near_purge) {
        let subject = format!("reader {}", reader_name(reader));
        add(&Kind::Channel.subject(&reader.channel), &subject, near_purge());
    }
    for pipeline in &hub.pipelines {
        let owner = &Kind::Pipeline.subject(&pipeline.name);
        let purge = pipeline.near_purge.then(near_purge);
        purge.into_iter().chain(pipeline_problem(pipeline)).for_each(|it| add(owner, owner, it));
    }
    for subscription in &hub.subscriptions {
        let owner = &Kind::Subscription.subject(&subscription.name);
        let purge = subscription.near_purge.then(near_purge);
        let error = subscription.error.as_ref().map(|it| (Severity::Error, it.message.clone()));
        purge.into_iter().chain(error).for_each(|found| add(owner, owner, found));
    }
    for unmatched in &hub.unmatched_patterns {
        add(&unmatched.owner, &unmatched.owner, (Severity::Warning, unmatched.to_string()));
    }
    for change in &hub.deferred_changes {
        let channel = change.channel.as_ref().map(|name| Kind::Channel.subject(name));
        let owner = channel.as_deref().unwrap_or("configuration");
        add(owner, owner, (Severity::Warning, change.message.clone()));
    }
    for message in &hub.audit_problems {
        add("audit log", "audit log", (Severity::Warning, message.clone()));
    }
    problems.sort_by_key(|problem| problem.severity);
    problems
}

pub(super) fn of_reader(reader: &ReaderStatus) -> Severity {
    if reader.near_purge { Severity::Warning } else { Severity::Ok }
}

fn near_purge() -> (Severity, String) {
    let message = "`retain_size` will soon purge what it has yet to read; raise `retain_size`, \
                   or find out why it is slow";
    (Severity::Warning, message.into())
}

fn link_problem(
    ChannelStatus { name, link, lag, .. }: &ChannelStatus,
) -> Option<(Severity, String)> {
    let source = &link.address;
    let warning = match (link.state, &link.error) {
        (LinkState::Stopped, _) => format!("stopped; to go on: START REPLICA FOR CHANNEL '{name}'"),
        (_, Some(fault)) => return Some((Severity::Error, fault.message.clone())),
        (LinkState::Streaming, None) if link.semi_sync_wanted && !link.semi_sync_active => format!(
            "{source} commits without waiting for the hub; install its semi-sync plugin and set \
             rpl_semi_sync_source_enabled = ON there"
        ),
        (LinkState::Streaming, None) => {
            format!("lag is unknown: {}", lag.unknown_because.as_ref()?)
        }
        (state, None) => format!("the link to {source} is {}", state.name()),
    };
    Some((Severity::Warning, warning))
}

fn archive_problems(archive: &ArchiveStatus) -> impl Iterator<Item = (Severity, String)> {
    let behind = format!("it is {} s behind", archive.lag.as_secs());
    let problem = match &archive.error {
        Some(error) => Some((Severity::Error, format!("{behind}: {error}"))),
        None => (archive.lag > ArchiveStatus::HIGH_LAG).then(|| {
            (Severity::Warning, format!("{behind}; unless that shrinks, the bucket is too slow"))
        }),
    };
    problem.into_iter().chain(archive.gap_problem().map(|gap| (Severity::Error, gap)))
}

fn pipeline_problem(pipeline: &PipelineStatus) -> Option<(Severity, String)> {
    match (&pipeline.error, pipeline.state) {
        // Also of a stopped one: to start it may be just what must not be done.
        (Some(fault), _) => Some((Severity::Error, fault.message.clone())),
        (None, PipelineState::Stopped) => Some((
            Severity::Warning,
            format!("stopped; to go on: START PIPELINE `{}`", pipeline.name),
        )),
        (None, _) => None,
    }
}

fn hold_problem(replica: &KnownReplica) -> Option<String> {
    if replica.hold_broken {
        let message = "log that was kept for it has been purged, so it may have to be seeded again; \
                       let it catch up, or run FORGET REPLICA if it is gone for good";
        return Some(message.into());
    }
    replica.threat.map(|threat| threat.warning())
}

fn disk_problem(channel: &ChannelStatus) -> Option<(Severity, String)> {
    let percent = channel.log.disk_free.saturating_mul(100).checked_div(channel.log.disk_total)?;
    let fix = if channel.log.archive.as_ref().is_some_and(|it| it.lag > ArchiveStatus::HIGH_LAG) {
        "what is not archived cannot be purged, so relaying will pause when the disk is full. Mend \
         the archive or add space; or set `retain_size`, which keeps relaying but leaves a gap in the archive"
    } else {
        "make room, lower `retain_for` or `retain_size`, or run PURGE BINARY LOGS"
    };
    (percent < LogStatus::LOW_DISK_PERCENT)
        .then(|| (Severity::Warning, format!("only {percent}% of its disk is free; {fix}")))
}
