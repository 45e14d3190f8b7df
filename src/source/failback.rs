//! Leaving a source that works for a better one on the channel's list.

use std::time::{Duration, Instant};

use binrelay_protocol::gtid::GtidSet;

use super::Link;
use super::above::Above;
use super::failover::Candidate;
use super::token::Token;

const LOOK_AROUND_EVERY: Duration = Duration::from_secs(1);
/// How long a source may have nothing new while another is ahead of it.
const STARVED_AFTER: Duration = Duration::from_secs(3);

impl Link {
    /// Ends `dump` once another listed source that has all that the log has is nearer to the
    /// writes, or gets transactions that this one does not.
    ///
    /// The second catches a source that is fed by this hub through other servers, and so looks healthy.
    pub(super) fn look_for_better_source(&self, dump: &Token) {
        let mut starving = None::<(GtidSet, Instant)>;
        while dump.sleep(LOOK_AROUND_EVERY) {
            let view = self.view.lock().clone();
            let Some(seen) = view.observation.as_ref().filter(|seen| !seen.is_primary()) else {
                continue;
            };
            let (current, (sources, _)) = (&view.address, self.sources());
            let others: Vec<_> = (sources.iter().filter(|source| source.address != *current))
                .filter_map(|source| self.consider(source).ok())
                .collect();
            let rank = self.rank(current, seen);
            let nearer = others.iter().find(|other| self.rank_of(other) < rank);

            let executed = self.log.executed();
            let is_idle = self.record.get().expected_of(&seen.executed).is_subset(&executed);
            let ahead = others.iter().find(|other| is_idle && self.is_ahead(other));
            starving = ahead.map(|_| match starving.take() {
                Some((before, since)) if before == executed => (before, since),
                _ => (executed, Instant::now()),
            });
            let is_starved =
                starving.as_ref().is_some_and(|(_, since)| since.elapsed() > STARVED_AFTER);

            let (better, reason) = match (nearer, ahead) {
                (Some(nearer), _) => (&nearer.source.endpoint, "is nearer to the writes"),
                (None, Some(ahead)) if is_starved => {
                    let dead_ends = &mut self.view.lock().dead_ends;
                    dead_ends.retain(|it| it != current && *it != ahead.source.endpoint.address);
                    dead_ends.push(current.clone());
                    (&ahead.source.endpoint, "has transactions that it does not get")
                }
                _ => continue,
            };
            tracing::info!(channel = self.name, "leaving {current} for {better}, which {reason}");
            dump.cancel();
        }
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
