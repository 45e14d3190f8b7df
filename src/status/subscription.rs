//! A subscription, and how far its consumer has come.

use std::time::Duration;

use binrelay_protocol::gtid::GtidSet;

use super::Fault;

#[derive(Debug, Clone)]
pub(crate) struct SubscriptionStatus {
    pub name: String,
    pub user: String,
    pub channel: String,
    /// Empty means all that its user may see.
    pub tables: Vec<String>,
    pub state: SubscriptionState,
    /// Its consumer's connection.
    pub connection_id: Option<u32>,
    /// The transactions that will not be delivered again: acknowledged, filtered or before the start.
    pub acked: GtidSet,
    /// Fetched, and not yet acknowledged.
    pub batches_outstanding: u64,
    /// How long ago the first server committed the oldest transaction that `acked` lacks, or else
    /// the channel's lag. `None` when that cannot be known.
    pub lag: Option<Duration>,
    pub transactions_behind: u64,
    /// `retain_size` will soon purge what it needs.
    pub near_purge: bool,
    /// Since the process started, repeats included.
    pub changes_delivered: u64,
    /// Why `FETCH` cannot go on.
    pub error: Option<Fault>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SubscriptionState {
    /// It has a consumer.
    Active,
    Idle,
    /// Rows of a snapshot are still to be acknowledged.
    Copying,
    /// Needs a person.
    Error,
}

impl SubscriptionState {
    pub const ALL: [Self; 4] = [Self::Active, Self::Idle, Self::Copying, Self::Error];

    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Idle => "idle",
            Self::Copying => "copying",
            Self::Error => "error",
        }
    }
}
