//! What makes two sites that write the same rows end equal.
//!
//! Each site's pipeline commits its position in the other's log together with the rows that it
//! applies. That checkpoint travels back at its place in the binlog, so for every incoming change a
//! site knows which of its own writes the writer had seen. A local write that it had not seen is in
//! conflict with it, and both sites settle the same pair of writes by the same rule.

pub(super) mod arbiter;
pub(super) mod check;
pub(super) mod conflicts;
#[cfg(test)]
mod interleavings;
mod ledger;
pub(super) mod local;
pub(super) mod pairing;
mod rule;
mod spill;
mod start;
