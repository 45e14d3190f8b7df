//! What a subscription keeps on disk.

use binrelay_protocol::gtid::{Gtid, GtidSet};
use serde::{Deserialize, Serialize};

use crate::change::Undecided;
use crate::config::TablePattern;
use crate::disk::record::{Record, as_text};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Stored {
    pub name: String,
    pub user: String,
    pub channel: String,
    pub tables: Vec<Pattern>,
    pub timeout_ms: u64,
    pub acked: Position,
    /// The number of the last batch that was acknowledged, or 0.
    pub acked_batch: u64,
    /// No batch has had a higher number. A number is never used twice, so that an `ACK` from before
    /// a crash cannot pass for one of other changes.
    pub batches_reserved: u64,
    /// The log that `acked` refers to has been replaced.
    #[serde(default)]
    pub log_was_reset: bool,
}

impl Record for Stored {
    const FORMAT: u32 = 1;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Pattern(#[serde(with = "as_text")] pub TablePattern);

/// A place between two changes. It is in GTIDs, so it outlives a reset of the channel.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    #[serde(with = "as_text")]
    pub done: GtidSet,
    pub undecided: Undecided,
    pub within: Option<Within>,
}

/// The next change of a transaction that has been begun. Filters do not affect its numbers.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Within {
    #[serde(with = "as_text")]
    pub gtid: Gtid,
    /// The transaction that holds the changes: `gtid` itself, or else its XA prepare.
    #[serde(with = "as_text")]
    pub holder: Gtid,
    pub event: u64,
    pub row: u64,
}

impl Position {
    /// What need never be read again.
    pub fn dispensable(&self) -> GtidSet {
        let begun = self.within.map(|within| within.holder);
        self.done.difference(&self.undecided.prepares().chain(begun).collect())
    }
}
