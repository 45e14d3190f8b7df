//! Set algebra.

use std::ops::Range;

use super::{Gtid, MAX_NUMBER, Tsid, Uuid};

/// A set of GTIDs.
///
/// Entries are sorted and none is empty; an entry's ranges are sorted and never touch. So equal
/// sets have equal representations.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct GtidSet {
    entries: Vec<(Tsid, Vec<Range<u64>>)>,
}

impl GtidSet {
    pub const fn new() -> Self {
        let entries = Vec::new();
        Self { entries }
    }

    /// Builds a set from ranges in any order, which may overlap.
    pub fn from_ranges(ranges: impl IntoIterator<Item = (Tsid, Range<u64>)>) -> Self {
        let mut sorted: Vec<_> = ranges.into_iter().collect();
        sorted.sort_by_key(|(tsid, range)| (*tsid, range.start));
        let mut set = Self::new();
        for (tsid, range) in sorted {
            set.push(tsid, range);
        }
        set
    }

    /// Adds a range that starts no earlier than any in the set.
    fn push(&mut self, tsid: Tsid, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        match self.entries.last_mut() {
            Some((last_tsid, ranges)) if *last_tsid == tsid => match ranges.last_mut() {
                Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
                _ => ranges.push(range),
            },
            _ => self.entries.push((tsid, vec![range])),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The number of transactions, saturating.
    pub fn count(&self) -> u64 {
        let lengths = self.ranges().map(|(_, range)| range.end - range.start);
        lengths.fold(0, u64::saturating_add)
    }

    /// Every range of numbers in order, each with an exclusive end.
    pub fn ranges(&self) -> impl Iterator<Item = (Tsid, Range<u64>)> + '_ {
        self.entries().flat_map(|(tsid, ranges)| ranges.iter().map(|range| (*tsid, range.clone())))
    }

    pub fn entries(&self) -> impl ExactSizeIterator<Item = (&Tsid, &[Range<u64>])> {
        self.entries.iter().map(|(tsid, ranges)| (tsid, &ranges[..]))
    }

    fn find(&self, tsid: &Tsid) -> Result<usize, usize> {
        self.entries.binary_search_by(|(other, _)| other.cmp(tsid))
    }

    fn ranges_of(&self, tsid: &Tsid) -> &[Range<u64>] {
        self.find(tsid).map_or(&[], |at| &self.entries[at].1)
    }

    pub fn contains(&self, gtid: &Gtid) -> bool {
        let wanted = gtid.number..gtid.number.saturating_add(1);
        covers(self.ranges_of(&gtid.tsid), &wanted)
    }

    /// Whether the set holds any transaction of `origin`, under any tag.
    pub fn has_origin(&self, origin: Uuid) -> bool {
        self.entries.iter().any(|(tsid, _)| tsid.uuid == origin)
    }

    pub fn has_tags(&self) -> bool {
        self.entries.iter().any(|(tsid, _)| !tsid.tag.is_empty())
    }

    /// Adds one GTID, and says whether it was new. Extending a range does not allocate.
    pub fn insert(&mut self, gtid: Gtid) -> bool {
        let number = gtid.number;
        debug_assert!((1..=MAX_NUMBER).contains(&number));
        let entry = self.find(&gtid.tsid).unwrap_or_else(|at| {
            self.entries.insert(at, (gtid.tsid, Vec::new()));
            at
        });
        let ranges = &mut self.entries[entry].1;
        let at = ranges.partition_point(|range| range.end < number);
        match ranges.get_mut(at) {
            Some(range) if range.contains(&number) => return false,
            Some(range) if range.start == number + 1 => range.start = number,
            Some(range) if range.end == number => {
                range.end += 1;
                if ranges.get(at + 1).is_some_and(|next| next.start == number + 1) {
                    ranges[at].end = ranges.remove(at + 1).end;
                }
            }
            _ => ranges.insert(at, number..number + 1),
        }
        true
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.entries().all(|(tsid, ranges)| {
            let theirs = other.ranges_of(tsid);
            ranges.iter().all(|range| covers(theirs, range))
        })
    }

    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        Self::from_ranges(self.ranges().chain(other.ranges()))
    }

    #[must_use]
    pub fn difference(&self, other: &Self) -> Self {
        let mut left = Self::new();
        for (tsid, mut range) in self.ranges() {
            let holes = other.ranges_of(&tsid);
            let first = holes.partition_point(|hole| hole.end <= range.start);
            for hole in holes[first..].iter().take_while(|hole| hole.start < range.end) {
                left.push(tsid, range.start..hole.start);
                range.start = hole.end;
            }
            left.push(tsid, range);
        }
        left
    }

    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        self.difference(&self.difference(other))
    }

    /// The part of the set whose UUID and tag pass `keep`.
    #[must_use]
    pub fn filtered(&self, keep: impl Fn(&Tsid) -> bool) -> Self {
        let kept = self.entries.iter().filter(|(tsid, _)| keep(tsid));
        let entries = kept.cloned().collect();
        Self { entries }
    }
}

fn covers(ranges: &[Range<u64>], wanted: &Range<u64>) -> bool {
    let at = ranges.partition_point(|range| range.end < wanted.end);
    ranges.get(at).is_some_and(|range| range.start <= wanted.start)
}

impl FromIterator<Gtid> for GtidSet {
    fn from_iter<I: IntoIterator<Item = Gtid>>(gtids: I) -> Self {
        let single = |gtid: Gtid| (gtid.tsid, gtid.number..gtid.number + 1);
        Self::from_ranges(gtids.into_iter().map(single))
    }
}
