//! The last local write to each row, for as long as the other site may not have seen it.
//!
//! A delete is a write like any other, so its entry is its tombstone.

use std::collections::HashMap;

use binrelay_protocol::gtid::{Gtid, GtidSet};

#[derive(Clone)]
pub(crate) struct Ledger<W> {
    last: HashMap<Vec<u8>, (Gtid, W)>,
    /// How many entries were left by the last sweep.
    swept_to: usize,
}

impl<W> Default for Ledger<W> {
    fn default() -> Self {
        Self { last: HashMap::new(), swept_to: 0 }
    }
}

impl<W> Ledger<W> {
    /// To be called in the order of the local log.
    pub fn record(&mut self, row: Vec<u8>, gtid: Gtid, write: W) {
        self.last.insert(row, (gtid, write));
    }

    /// The last write to `row`, unless a writer who had `seen` these transactions knew of it.
    pub fn unseen(&self, row: &[u8], seen: &GtidSet) -> Option<&(Gtid, W)> {
        self.last.get(row).filter(|(gtid, _)| !seen.contains(gtid))
    }

    /// Frees what no later question needs. It sweeps only once the entries have doubled, so that a
    /// long backlog is not walked for every batch.
    pub fn forget(&mut self, seen: &GtidSet) {
        if self.last.len() >= self.swept_to * 2 {
            self.last.retain(|_, (gtid, _)| !seen.contains(gtid));
            self.last.shrink_to(self.last.len() * 2);
            self.swept_to = self.last.len();
        }
    }
}
