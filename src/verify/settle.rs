//! Decides whether suspect rows really differ, while replication and writes go on.
//!
//! A round reads the source, waits for the target to catch up, reads the target, and reads the
//! source again. That clears a row that was only on its way. It proves a difference only if
//! nothing at all was written meanwhile, since a row can change and change back. Otherwise the
//! proof is a look under a lock (see `lock`), and failing that, the same picture in every round.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::pair::Pair;
use super::report::Outcome;
use super::rows::{self, Difference};
use super::worker::Worker;
use crate::tables::Identity;

const ROUNDS: u32 = 4;
const PAUSE_PER_ROUND: Duration = Duration::from_millis(20);

/// What one round saw.
struct Round {
    differences: Vec<Difference>,
    /// The rows that changed on the source during it.
    moving: BTreeSet<Identity>,
    /// Whether neither server committed anything during it.
    quiet: bool,
    /// Why it proves nothing, if a server did not catch up.
    behind: Option<String>,
    waited: Duration,
}

impl Worker<'_> {
    /// Reports, and repairs if asked to, those of `suspects` that differ.
    pub fn settle(&mut self, pair: &Pair, mut suspects: Vec<Identity>) -> Result<()> {
        let run = self.run;
        let refusal = run.repairer.as_ref().and_then(|repairer| repairer.refusal(pair));
        let repairing = run.repairer.is_some() && refusal.is_none();
        let differs = || refusal.clone().map_or(Outcome::Differs, Outcome::NotRepaired);
        let (mut standing, mut moving) = (Vec::<Difference>::new(), BTreeSet::new());

        for number in 0..ROUNDS {
            std::thread::sleep(PAUSE_PER_ROUND * number);
            let mut round = self.round(pair, &suspects)?;
            if let Some(reason) = round.behind {
                run.record(pair, &round.differences, Outcome::Unsettled(reason));
                return Ok(());
            }
            if round.quiet && !repairing {
                run.record(pair, &round.differences, differs());
                return Ok(());
            }
            moving.append(&mut round.moving);
            let changed = |now: &&Difference| {
                standing
                    .binary_search_by(|then| then.identity.cmp(&now.identity))
                    .is_ok_and(|at| standing[at] != **now)
            };
            moving.extend(round.differences.iter().filter(changed).map(|row| row.identity.clone()));
            standing = round.differences;
            standing.sort_by(|a, b| a.identity.cmp(&b.identity));
            suspects = standing.iter().map(|row| row.identity.clone()).collect();

            // Most rows that were on their way have arrived by the second round, with no lock.
            let lock_is_due = number > 0 || round.quiet;
            let lock_helps = repairing || run.replication.forward.is_some();
            if lock_is_due && lock_helps && round.waited < run.options.lock_time {
                let repairer = run.repairer.as_ref().filter(|_| repairing);
                suspects = self.settle_under_lock(pair, suspects, repairer, differs())?;
                let left: BTreeSet<_> = suspects.iter().collect();
                standing.retain(|row| left.contains(&row.identity));
            }
            if suspects.is_empty() {
                return Ok(());
            }
        }

        let (unsettled, steady): (Vec<_>, Vec<_>) =
            standing.into_iter().partition(|row| moving.contains(&row.identity));
        let moving =
            "it kept changing; if the target lags, try again with a --lock-time above its lag";
        run.record(pair, &unsettled, Outcome::Unsettled(moving.into()));
        let unlocked = "it could not be locked until the target had caught up; try again, or raise --lock-time";
        run.record(
            pair,
            &steady,
            if repairing { Outcome::NotRepaired(unlocked.into()) } else { differs() },
        );
        Ok(())
    }

    fn round(&mut self, pair: &Pair, suspects: &[Identity]) -> Result<Round> {
        let run = self.run;
        let positions_before = run.positions()?;
        let first = rows::read(&mut self.source, &pair.source, suspects)?;
        let start = Instant::now();
        let mut behind = run.wait_for_target()?;
        let mut waited = start.elapsed();
        let target = rows::read(&mut self.target, &pair.target, suspects)?;
        if behind.is_none() {
            let start = Instant::now();
            behind = run.wait_for_source()?;
            waited += start.elapsed();
        }
        let second = rows::read(&mut self.source, &pair.source, suspects)?;

        let moved = |identity: &&Identity| first.get(*identity) != second.get(*identity);
        let moving: BTreeSet<_> =
            first.keys().chain(second.keys()).filter(moved).cloned().collect();
        let mut differences = rows::differences(pair, second, target);
        differences.retain(|row| !rows::alike(pair, first.get(&row.identity), row.target.as_ref()));
        let quiet = moving.is_empty() && run.positions()? == positions_before;
        Ok(Round { differences, moving, quiet, behind, waited })
    }
}
