//! Leaving a source that works for a better one on the channel's list.

use std::time::{Duration, Instant};

use binrelay_protocol::gtid::GtidSet;

use super::Link;
use super::above::Above;
use super::failover::Candidate;
use super::token::Token;
use crate::config::Address;

const LOOK_AROUND_EVERY: Duration = Duration::from_secs(1);
/// How long a source may have nothing new while another is ahead of it.
const STARVED_AFTER: Duration = Duration::from_secs(3);

enum Better {
    Nearer(Address),
    /// It has transactions that the log lacks, and the present source has none.
    Ahead(Address),
}

impl Link {
    /// Ends `dump` once another listed source that has all that the log has is nearer to the
    /// writes, or gets transactions that this one does not.
    ///
    /// The second catches a source that is fed by this hub through other servers, and so looks healthy.
    pub(super) fn look_for_better_source(&self, dump: &Token) {
        // What the log had when another source was first seen to be ahead, and when that was.
        let mut starving = None::<(GtidSet, Instant)>;
        while dump.sleep(LOOK_AROUND_EVERY) {
            let current = self.view.lock().address.clone();
            let (better, reason) = match self.look_around(&current) {
                Some(Better::Nearer(nearer)) => (nearer, "is nearer to the writes"),
                Some(Better::Ahead(ahead)) => {
                    let executed = self.log.executed();
                    starving.take_if(|(before, _)| *before != executed);
                    let (_, since) = starving.get_or_insert((executed, Instant::now()));
                    if since.elapsed() < STARVED_AFTER {
                        continue;
                    }
                    let dead_ends = &mut self.view.lock().dead_ends;
                    dead_ends.retain(|address| *address != current && *address != ahead);
                    dead_ends.push(current.clone());
                    (ahead, "has transactions that it does not get")
                }
                None => {
                    starving = None;
                    continue;
                }
            };
            tracing::info!(channel = self.name, "leaving {current} for {better}, which {reason}");
            dump.cancel();
        }
    }

    fn look_around(&self, current: &Address) -> Option<Better> {
        let seen = self.view.lock().observation.clone().filter(|seen| !seen.is_primary())?;
        let rank = self.rank(current, &seen);
        let is_idle = self.record.get().expected_of(&seen.executed).is_subset(&self.log.executed());
        let mut ahead = None;
        for endpoint in self.sources().0.into_iter().filter(|other| other.address != *current) {
            let Ok(other) = self.consider(&endpoint) else { continue };
            if self.rank_of(&other) < rank {
                return Some(Better::Nearer(endpoint.address));
            }
            if is_idle && self.is_ahead(&other) {
                ahead.get_or_insert(Better::Ahead(endpoint.address));
            }
        }
        ahead
    }

    /// Whether it is following a live source, and has more of that history than the log.
    fn is_ahead(&self, Candidate { source, had, .. }: &Candidate) -> bool {
        let new = self.record.get().expected_of(&source.seen.executed).difference(had);
        // With an errant transaction in the log, no other source could be followed again.
        let may_be_errant = !source.variables.is_hub()
            && new
                .entries()
                .any(|(tsid, _)| tsid.uuid == source.uuid || !had.has_origin(tsid.uuid));
        matches!(source.seen.above, Above::Behind(_)) && !new.is_empty() && !may_be_errant
    }
}
