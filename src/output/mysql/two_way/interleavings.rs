//! Walks every interleaving of a few writes, deliveries and crashes at two sites, through the real
//! rule and ledger. The servers and hubs around them are a model of one row.

use std::collections::HashSet;

use binrelay_protocol::gtid::{Gtid, GtidSet};
use uuid::Uuid;

use super::ledger::Ledger;
use super::rule::{Rule, Verdict, Version};

const ROW: &[u8] = b"row";
const TRUSTED: [Rule; 2] = [Rule::Trusted { here: false }, Rule::Trusted { here: true }];
const NEWEST: [Rule; 2] = [Rule::Newest { wins_ties: false }, Rule::Newest { wins_ties: true }];

/// Ways to get it wrong, each of which the walk must catch.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Flaw {
    None,
    BothOverwrite,
    /// Takes a before image that differs from the row as the sign of a conflict.
    ComparesBeforeImages,
    /// Sends the trusted site's row back instead of the position.
    EchoesRows,
    /// Judges without waiting until the hub has read the local log to its end.
    DoesNotWait,
    /// Keeps its position apart from the checkpoint, so a crash replays a batch.
    Replays,
    /// Merges a batch first, and judges the result by what its first change had seen.
    MergesFirst,
    /// Lets a batch that ends where it began come to nothing.
    Cancels,
    NoTombstones,
    NoRestore,
}

/// A row's value is also its stamp, so stamps tie and go backwards.
type Row = Option<u8>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Write {
    before: Row,
    after: Row,
    /// By the writing site's clock, which knows nothing of the other's.
    time: u8,
    /// How much of the other site's log had been applied here.
    seen: usize,
}

impl Write {
    fn version(&self) -> Version {
        let stamp = self.after.map(Into::into);
        Version { is_delete: self.after.is_none(), stamp, commit_time: self.time.into() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Entry {
    Write(Write),
    Checkpoint(usize),
    Echo(Row),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
struct Site {
    row: Row,
    log: Vec<Entry>,
    /// The checkpoint: the position in the other's log, and the other's position in this one.
    applied: usize,
    seen: usize,
    /// The hub's memory: the span of the local log that it has entered in its ledger.
    read: (usize, usize),
    is_stopped: bool,
}

fn gtid(index: usize) -> Gtid {
    Gtid::new(Uuid::nil(), index as u64 + 1)
}

fn first(count: usize) -> GtidSet {
    (0..count).map(gtid).collect()
}

impl Site {
    fn writes(&self) -> impl DoubleEndedIterator<Item = (usize, Write)> {
        self.log.iter().enumerate().filter_map(|(at, entry)| match entry {
            Entry::Write(write) => Some((at, *write)),
            _ => None,
        })
    }

    fn ledger(&self, flaw: Flaw) -> Ledger<Write> {
        let mut ledger = Ledger::default();
        for (at, write) in self.writes().filter(|(at, _)| (self.read.0..self.read.1).contains(at)) {
            if flaw != Flaw::NoTombstones || write.after.is_some() {
                ledger.record(ROW, gtid(at), write);
            }
        }
        ledger.forget(&first(self.seen));
        ledger
    }

    /// Applies the next entries of the other site's log in one transaction.
    fn apply(&mut self, batch: &[Entry], rule: Rule, flaw: Flaw, commits_position: bool) {
        if flaw != Flaw::DoesNotWait {
            self.read.1 = self.log.len();
        }
        let (ledger, mut seen, mut applied_any) = (self.ledger(flaw), self.seen, false);
        let writes = Site { log: batch.into(), ..Site::default() };
        let ends = writes.writes().next().zip(writes.writes().next_back());
        let is_cancelled = ends.is_some_and(|((_, first), (_, last))| first.before == last.after);
        for entry in batch {
            let incoming = match *entry {
                Entry::Checkpoint(position) => {
                    seen = position;
                    continue;
                }
                Entry::Echo(row) => {
                    self.row = row;
                    continue;
                }
                Entry::Write(write) => write,
            };
            applied_any = true;
            let seen = first(if flaw == Flaw::MergesFirst { self.seen } else { seen });
            let local = ledger.unseen(ROW, &seen).map(|(_, local)| local);
            let verdict = match (flaw, local) {
                (Flaw::Cancels, _) if is_cancelled => Verdict::Keep,
                (Flaw::ComparesBeforeImages, _) if incoming.before != self.row => {
                    rule.judge(incoming.version(), incoming.version())
                }
                (Flaw::BothOverwrite | Flaw::ComparesBeforeImages | Flaw::EchoesRows, _)
                | (_, None) => Verdict::Overwrite,
                (_, Some(local)) => rule.judge(incoming.version(), local.version()),
            };
            match verdict {
                Verdict::Overwrite => self.row = incoming.after,
                Verdict::Restore if flaw != Flaw::NoRestore => self.row = local.unwrap().after,
                Verdict::Restore | Verdict::Keep => {}
                Verdict::Stop => self.is_stopped = true,
            }
        }
        if flaw == Flaw::EchoesRows && applied_any && rule == TRUSTED[0] {
            self.log.push(Entry::Echo(self.row));
        }
        self.log.extend(applied_any.then_some(Entry::Checkpoint(self.applied + batch.len())));
        if commits_position {
            (self.applied, self.seen) = (self.applied + batch.len(), seen);
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct World {
    sites: [Site; 2],
    writes_left: u8,
    crashes_left: u8,
}

impl World {
    fn successors(&self, rules: [Rule; 2], flaw: Flaw) -> Vec<Self> {
        let mut next = Vec::new();
        for (here, site) in self.sites.iter().enumerate() {
            let mut step = |writes, crashes, change: &dyn Fn(&mut Site)| {
                let left =
                    (self.writes_left.checked_sub(writes), self.crashes_left.checked_sub(crashes));
                if let (Some(writes_left), Some(crashes_left)) = left {
                    let mut sites = self.sites.clone();
                    change(&mut sites[here]);
                    next.push(Self { sites, writes_left, crashes_left });
                }
            };
            for after in [None, Some(0), Some(1)].into_iter().filter(|&after| after != site.row) {
                let time = site.writes().count() as u8;
                let write = Write { before: site.row, after, time, seen: site.applied };
                step(1, 0, &|site| {
                    site.row = after;
                    site.log.push(Entry::Write(write));
                });
            }
            let undelivered = &self.sites[1 - here].log[site.applied..];
            for batch in (1..=undelivered.len()).map(|len| &undelivered[..len]) {
                step(0, 0, &|site| site.apply(batch, rules[here], flaw, true));
                if flaw == Flaw::Replays {
                    step(0, 1, &|site| site.apply(batch, rules[here], flaw, false));
                }
            }
            // The hub is killed, and reads its own log again from where the checkpoint says.
            step(0, 1, &|site| site.read = (site.seen, site.seen));
            if flaw == Flaw::DoesNotWait {
                step(0, 0, &|site| site.read.1 = site.log.len());
            }
        }
        next
    }

    fn broken_promise(&self, rules: [Rule; 2]) -> Option<&'static str> {
        let last = [0, 1].map(|here| self.sites[here].writes().next_back());
        for (here, site) in self.sites.iter().enumerate() {
            let Some((_, write)) = last[here] else { continue };
            let has_seen_all = last[1 - here].is_none_or(|(at, _)| at < write.seen);
            if has_seen_all && site.row != write.after && !self.is_stopped() {
                return Some("a write that was not concurrent is lost");
            }
        }
        let [a, b] = &self.sites;
        if a.applied < b.log.len() || b.applied < a.log.len() {
            return None;
        }
        let is_concurrent = |(at, write): (usize, Write)| {
            b.writes().any(|(theirs_at, theirs)| write.seen <= theirs_at && theirs.seen <= at)
        };
        match rules[0] {
            Rule::Stop if self.is_stopped() != a.writes().any(is_concurrent) => {
                Some("a wrong stop")
            }
            _ if a.row != b.row && !self.is_stopped() => Some("the sites differ"),
            _ => None,
        }
    }

    fn is_stopped(&self) -> bool {
        self.sites.iter().any(|site| site.is_stopped)
    }
}

/// The number of states, or the first in which a promise is broken.
fn walk(
    rules: [Rule; 2],
    flaw: Flaw,
    (writes_left, crashes_left): (u8, u8),
) -> Result<usize, (&'static str, Box<World>)> {
    let start = |row| {
        let site = Site { row, ..Site::default() };
        World { sites: [site.clone(), site], writes_left, crashes_left }
    };
    let (mut visited, mut waiting) = (HashSet::new(), vec![start(None), start(Some(0))]);
    while let Some(world) = waiting.pop() {
        if let Some(promise) = world.broken_promise(rules) {
            return Err((promise, Box::new(world)));
        }
        let successors = world.successors(rules, flaw).into_iter();
        waiting.extend(successors.filter(|next| visited.insert(next.clone())));
    }
    Ok(visited.len())
}

#[test]
fn every_interleaving_converges_and_loses_only_concurrent_writes() {
    for rules in [TRUSTED, NEWEST, [Rule::Stop; 2]] {
        for writes_and_crashes in [(4, 0), (3, 2)] {
            let states = walk(rules, Flaw::None, writes_and_crashes).unwrap();
            assert!(states > 1000, "only {states} states");
        }
    }
}

#[test]
fn the_walk_catches_each_scheme_that_is_known_to_fail() {
    for (rules, flaw) in [
        (TRUSTED, Flaw::BothOverwrite),
        (TRUSTED, Flaw::ComparesBeforeImages),
        (TRUSTED, Flaw::EchoesRows),
        (TRUSTED, Flaw::DoesNotWait),
        (TRUSTED, Flaw::Replays),
        (TRUSTED, Flaw::MergesFirst),
        (TRUSTED, Flaw::Cancels),
        (NEWEST, Flaw::NoTombstones),
        // No site wins a tie.
        ([NEWEST[0]; 2], Flaw::None),
        (NEWEST, Flaw::NoRestore),
    ] {
        assert!(walk(rules, flaw, (3, 1)).is_err(), "{flaw:?} under {rules:?} went unnoticed");
    }
}
