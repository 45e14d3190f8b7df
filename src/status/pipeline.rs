//! A pipeline: how far it has come, and what it has had to settle.

use std::time::Duration;

use binrelay_protocol::gtid::GtidSet;

use super::Fault;

#[derive(Debug, Clone)]
pub(crate) struct PipelineStatus {
    pub name: String,
    pub channel: String,
    /// The output's `type`.
    pub output: &'static str,
    /// The address that it writes to.
    pub target: String,
    /// For a two-way pipeline, what the other site's must agree with, as JSON.
    pub two_way: Option<String>,
    pub state: PipelineState,
    /// All that is dealt with: applied, filtered, skipped or before the start.
    pub applied: GtidSet,
    /// How long ago the first server committed the oldest transaction that is not yet applied;
    /// zero if there is none. `None` when that cannot be known.
    pub lag: Option<Duration>,
    /// Transactions that the channel serves and `applied` lacks.
    pub transactions_behind: u64,
    /// Rows that `on_conflict` has settled in the pipeline's whole life.
    pub conflicts: u64,
    pub work: Work,
    /// Of statements, commands and copied rows, before TLS, since it was last configured.
    pub bytes_sent: u64,
    /// `retain_size` will soon purge what it needs.
    pub near_purge: bool,
    /// The last pass of a copy, if this process has begun one.
    pub copy: Option<CopyStatus>,
    /// What its copy has left out, also in an earlier process, and what is held back.
    pub not_copied: Vec<String>,
    /// Of a MySQL output, once that has been reached.
    pub method: Option<&'static str>,
    /// Why it has stopped, or what it is retrying. Cleared when it gets on again.
    pub error: Option<Fault>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct CopyStatus {
    /// Written, or found in place from an earlier pass.
    pub rows: u64,
    /// From the source's statistics, and never below `rows`.
    pub estimated_rows: u64,
    /// `None` until there is a pace to go by.
    pub time_left: Option<Duration>,
    /// Views, triggers and the like that could not be copied, each with the reason.
    pub left_out: Vec<String>,
}

/// What has been committed at the output since the process started.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Work {
    /// Source transactions of which something was applied.
    pub transactions: u64,
    /// The batches that they were applied in.
    pub commits: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PipelineState {
    /// It has a `copy_from`, and does not follow the log yet.
    Copying,
    /// Also while it retries.
    Running,
    /// By `STOP PIPELINE`.
    Stopped,
    /// Needs a person.
    Error,
}

impl PipelineState {
    pub const ALL: [Self; 4] = [Self::Copying, Self::Running, Self::Stopped, Self::Error];

    pub fn name(self) -> &'static str {
        match self {
            Self::Copying => "copying",
            Self::Running => "running",
            Self::Stopped => "stopped",
            Self::Error => "error",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum PipelineAction {
    Start,
    Stop,
    /// The cut-over: catches up, creates what is held back, enables events, and stops.
    Finish,
    /// Passes over these transactions when it comes to them. It does not start the pipeline.
    Skip(GtidSet),
    /// Copies these tables again, as soon as it runs.
    Refresh(Vec<crate::config::TablePattern>),
}

/// A row that was changed at both sites, and how that was settled.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Conflict {
    pub pipeline: String,
    pub time: u64,
    /// As `database.table`.
    pub table: String,
    /// The primary key, as a JSON object.
    pub key: String,
    /// The `on_conflict` that settled it.
    pub rule: String,
    pub winner: ConflictSide,
    pub loser: ConflictSide,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ConflictSide {
    pub site: String,
    pub gtid: String,
    /// The row as a JSON object, or `None` if this side deleted it.
    pub row: Option<String>,
}

/// Whether an answer may wait for a pipeline's output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    Current,
    LastKnown,
}
