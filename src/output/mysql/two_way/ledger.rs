//! The last local write to each row, for as long as the other site may not have seen it.
//!
//! A delete is a write like any other, so its entry is its tombstone.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use binrelay_protocol::gtid::{Gtid, GtidSet};

#[derive(Clone)]
pub(crate) struct Ledger<W> {
    /// By a keyed 128-bit hash of the row. All entries then lie in one allocation, which the system
    /// gets back when it shrinks. The allocator would keep the space of millions of small keys.
    last: HashMap<[u64; 2], (Gtid, W)>,
    hasher: RandomState,
    /// How many entries were left by the last sweep.
    swept_to: usize,
}

impl<W> Default for Ledger<W> {
    fn default() -> Self {
        Self { last: HashMap::new(), hasher: RandomState::new(), swept_to: 0 }
    }
}

impl<W> Ledger<W> {
    /// To be called in the order of the local log.
    pub fn record(&mut self, row: &[u8], gtid: Gtid, write: W) {
        self.last.insert(self.hash(row), (gtid, write));
    }

    /// The last write to `row`, unless a writer who had `seen` these transactions knew of it.
    pub fn unseen(&self, row: &[u8], seen: &GtidSet) -> Option<&(Gtid, W)> {
        self.last.get(&self.hash(row)).filter(|(gtid, _)| !seen.contains(gtid))
    }

    /// Sweeps once the entries have doubled, so that a long backlog is not walked for every batch.
    pub fn forget(&mut self, seen: &GtidSet) {
        if self.last.len() >= self.swept_to * 2 {
            self.sweep(seen);
        }
    }

    /// Frees what no later question needs.
    pub fn sweep(&mut self, seen: &GtidSet) {
        self.last.retain(|_, (gtid, _)| !seen.contains(gtid));
        self.last.shrink_to(self.last.len() * 2);
        self.swept_to = self.last.len();
    }

    fn hash(&self, row: &[u8]) -> [u64; 2] {
        [0_u8, 1].map(|half| self.hasher.hash_one((half, row)))
    }
}
