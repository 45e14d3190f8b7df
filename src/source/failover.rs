//! Choosing among a channel's sources. One is followed only if it can continue this log.

use std::collections::BTreeSet;
use std::time::Duration;

use binrelay_protocol::gtid::GtidSet;
use uuid::Uuid;

use super::facts::Source;
use super::record::ChannelRecord;
use super::token::Token;
use super::trouble::Trouble;
use super::{Link, origins};
use crate::config::{self, Endpoint, Start};
use crate::status::LinkState;

/// How often a link that follows a replica looks for a writable source.
const LOOK_AROUND_EVERY: Duration = Duration::from_secs(1);

/// A source that can continue the log.
pub(super) struct Candidate {
    pub source: Source,
    /// What the log has, or is to start after.
    pub had: GtidSet,
    pub skipped: BTreeSet<Uuid>,
}

impl Link {
    /// The usable source nearest to the writes; among equals, the one used last.
    pub(super) fn choose_source(&self, run: &Token) -> Result<Candidate, Trouble> {
        let (mut sources, _) = self.sources();
        let last_used = self.view.lock().address.clone();
        sources.sort_by_key(|source| source.address != last_used);
        let (mut best, mut troubles) = (None::<Candidate>, Vec::new());
        for endpoint in sources.iter().take_while(|_| !run.is_cancelled()) {
            match self.consider(endpoint) {
                Ok(found) if found.source.seen.rank() == 0 => return Ok(found),
                Ok(found)
                    if best.as_ref().is_some_and(|best| {
                        best.source.seen.rank() <= found.source.seen.rank()
                    }) => {}
                Ok(found) => best = Some(found),
                Err(trouble) => troubles.push(trouble.at(endpoint)),
            }
        }
        best.ok_or_else(|| combine(troubles))
    }

    fn consider(&self, endpoint: &Endpoint) -> Result<Candidate, Trouble> {
        // Read before asking: the source's set can only grow meanwhile.
        let executed = self.log.is_started().then(|| self.log.executed());
        let (settings, record) = (self.settings(), self.record.get());
        let me = &self.me();
        let source =
            Source::connect(endpoint, &record.sources(&settings).1, settings.compression, me)?;
        let skipped = origins::resolve(self, source.uuid)?;
        let had = admit(&source, executed, &settings, &record, &skipped)?;
        Ok(Candidate { source, had, skipped })
    }

    /// Ends `dump` once another listed source is nearer to the writes and has all that the log has.
    pub(super) fn look_for_better_source(&self, dump: &Token) {
        while dump.sleep(LOOK_AROUND_EVERY) {
            let (current, rank) = {
                let view = self.view.lock();
                (view.address.clone(), view.observation.as_ref().map_or(0, |seen| seen.rank()))
            };
            let (sources, _) = self.sources();
            let mut others = sources.iter().filter(|source| rank > 0 && source.address != current);
            if let Some(better) = others.find(|other| {
                self.consider(other).is_ok_and(|found| found.source.seen.rank() < rank)
            }) {
                tracing::info!(
                    channel = self.name,
                    "leaving {current} for {better}, which is nearer to the writes"
                );
                dump.cancel();
            }
        }
    }
}

/// The link halts only when every source calls for it: any other may yet come right.
fn combine(troubles: Vec<Trouble>) -> Trouble {
    let precedence = |trouble: &&Trouble| match trouble.state {
        LinkState::Halted => 2,
        LinkState::Connecting => 1,
        _ => 0,
    };
    let leading = troubles
        .iter()
        .min_by_key(precedence)
        .cloned()
        .unwrap_or_else(|| Trouble::wait("stopping"));
    let message =
        troubles.iter().map(|trouble| trouble.message.as_str()).collect::<Vec<_>>().join(". ");
    Trouble { message, ..leading }
}

/// Checks that `source` can continue a log that has `executed`, or begin one if that is `None`.
/// Returns what the log has, or is to start after.
pub(super) fn admit(
    source: &Source,
    executed: Option<GtidSet>,
    settings: &config::Channel,
    record: &ChannelRecord,
    skipped: &BTreeSet<Uuid>,
) -> Result<GtidSet, Trouble> {
    let kept = |gtids: &GtidSet| gtids.filtered(|tsid| !skipped.contains(&tsid.uuid));
    let Some(executed) = executed else {
        let start = kept(match &settings.start {
            Start::Earliest => &source.purged,
            Start::Now => &source.seen.executed,
            Start::After(gtids) => gtids,
        });
        let gone = kept(&source.purged).difference(&start);
        if !gone.is_empty() {
            return Err(Trouble::halt(format!(
                "cannot start after '{start}': it has purged {gone}; set `start` to \"earliest\" or \"now\", or to the \
                 GTID set of a newer backup"
            )));
        }
        return Ok(start);
    };

    let lacked = kept(&executed).difference(&source.has);
    let lost = lacked.filtered(|tsid| tsid.uuid == source.uuid);
    if !lost.is_empty() {
        return Err(Trouble::halt(format!(
            "it has another history: it no longer has its own transactions {lost}, which the hub has, so it was reset, \
             restored from an older backup or lost them in a crash, and will use those GTIDs again. Replicate them back \
             to it from the hub before it takes writes, or point the hub at a server that has them; then START REPLICA"
        )));
    }
    let gone = kept(&source.purged).difference(&executed).difference(&record.waived);
    if !gone.is_empty() {
        let message = format!(
            "it has purged {gone}, which the hub needs and never received. Point the hub at a replica or hub that still \
             has them, with CHANGE REPLICATION SOURCE TO"
        );
        // A gap in a series that the log has is lost data for certain, and is never passed over.
        if gone.entries().any(|(tsid, _)| executed.has_origin(tsid.uuid)) {
            return Err(Trouble::halt(message));
        }
        let message = format!(
            "{message}, or, if they are errant and no replica needs them, run START REPLICA FORCE"
        );
        return Err(Trouble::halt(message).waivable(gone));
    }
    let filter = source.variables.filter();
    if filter != record.upstream_filter {
        let name = |filter: &Option<String>| filter.clone().unwrap_or("none".into());
        return Err(Trouble::halt(format!(
            "its filter for this hub's user has changed from {} to {}, and one log cannot mix the two. Put the filter \
             back, then START REPLICA",
            name(&record.upstream_filter),
            name(&filter),
        )));
    }
    let lacked = lacked.difference(&record.start).difference(&record.waived);
    if !lacked.is_empty() {
        let message = format!(
            "it lacks {lacked}, which the hub has from an earlier source, so the hub is not following it yet. Let it \
             catch up, or make it a replica of this hub until it has them: the hub then goes on by itself. To follow it \
             without them, run START REPLICA FORCE"
        );
        return Err(Trouble::wait(message).waivable(lacked));
    }
    Ok(executed)
}
