//! What makes two sites that write the same rows end equal.
//!
//! Each site's pipeline commits its position in the other's log together with the rows that it
//! applies. That checkpoint travels back at its place in the binlog, so for every incoming change a
//! site knows which of its own writes the writer had seen. A local write that it had not seen is in
//! conflict with it, and both sites settle the same pair of writes by the same rule.

#[cfg(test)]
mod interleavings;
mod ledger;
mod pairing;
mod rule;

pub(super) use ledger::Ledger;
pub(super) use pairing::Pairing;
pub(crate) use pairing::{Peer, Terms};
pub(super) use rule::{Rule, Verdict, Version};
