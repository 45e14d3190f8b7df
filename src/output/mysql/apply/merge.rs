//! Folds the changes to each key of one table into one.
//!
//! Nothing cancels out: a key that was touched gets a change, so the target refuses the merged
//! changes exactly when it would have refused them in order. Keys are compared by their bytes. That
//! is enough under any collation, because deletes go first and a new key is never both inserted and
//! deleted in one merge.
//!
//! A delete stays a delete, even if the key comes back. The table may have children that the
//! pipeline cannot see, and only a delete cascades to them.

use std::collections::HashMap;

use binrelay_protocol::event::RowsKind::{self, Delete, Insert, Update};

/// Counted for each key, so that a size also bounds the number of tiny rows.
const OVERHEAD: usize = 16;

#[derive(Default)]
pub(crate) struct Merge {
    places: HashMap<Box<[u8]>, usize>,
    /// In the order in which keys were first touched, which keeps ascending inserts ascending.
    changes: Vec<Net>,
    size: usize,
    /// How many changes it has taken, and whether one was an update.
    taken: usize,
    has_update: bool,
}

struct Net {
    kind: RowsKind,
    /// It is an insert that follows a delete.
    replaces: bool,
    /// The key, then the row that it ends as.
    bytes: Vec<u8>,
    key_len: usize,
}

impl Merge {
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether an update may have lost its place, which only a foreign key to a column that is not
    /// unique could tell.
    pub fn moves_updates(&self) -> bool {
        self.has_update && self.taken > 1
    }

    /// Returns false, and keeps its changes as they are, if what is here must be applied first.
    #[must_use]
    pub fn add(&mut self, kind: RowsKind, key: &[u8], row: &[u8]) -> bool {
        self.taken += 1;
        self.has_update |= kind == Update;
        let Some(&place) = self.places.get(key) else {
            self.places.insert(key.into(), self.changes.len());
            let bytes = [key, row].concat();
            self.changes.push(Net { kind, replaces: false, bytes, key_len: key.len() });
            self.size += key.len() + row.len() + OVERHEAD;
            return true;
        };
        let net = &mut self.changes[place];
        (net.kind, net.replaces) = match (net.kind, kind) {
            (earlier @ (Insert | Update), Update) => (earlier, net.replaces),
            (Update, Delete) => (Delete, false),
            (Insert, Delete) if net.replaces => (Delete, false),
            (Delete, Insert) => (Insert, true),
            _ => return false,
        };
        self.size = self.size + key.len() + row.len() - net.bytes.len();
        net.bytes.truncate(key.len());
        net.bytes.extend_from_slice(row);
        true
    }

    /// Each change as its kind, key and row, in the order in which to apply them.
    pub fn changes(&self) -> impl Iterator<Item = (RowsKind, &[u8], &[u8])> {
        [Delete, Update, Insert].into_iter().flat_map(|kind| {
            let is_due = move |net: &&Net| net.kind == kind || net.replaces && kind == Delete;
            self.changes.iter().filter(is_due).map(move |net| {
                let (key, row) = net.bytes.split_at(net.key_len);
                (kind, key, row)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A table whose key ignores letter case. Each row has its key as stored, and a value.
    #[derive(Debug, Clone, Default, PartialEq)]
    struct Table(BTreeMap<u8, (u8, u8)>);

    type Change = (RowsKind, u8, u8);

    impl Table {
        /// As the server does: a duplicate or a missing row is an error.
        fn apply(&mut self, (kind, key, value): Change) -> Option<()> {
            let found = match kind {
                Delete => self.0.remove(&key.to_ascii_lowercase()),
                _ => self.0.insert(key.to_ascii_lowercase(), (key, value)),
            };
            (found.is_none() == (kind == Insert)).then_some(())
        }

        fn after(mut self, changes: &[Change]) -> Option<Self> {
            changes.iter().try_for_each(|&change| self.apply(change)).map(|()| self)
        }

        /// Makes a change that fits the table as it is, and returns it as it would be logged.
        fn write(&mut self, (key, value, deletes): (u8, u8, bool)) -> Change {
            let change = match self.0.get(&key.to_ascii_lowercase()) {
                None => (Insert, key, value),
                Some(&(stored, _)) => (if deletes { Delete } else { Update }, stored, value),
            };
            self.apply(change).unwrap();
            change
        }
    }

    fn merged(changes: &[Change]) -> Vec<Change> {
        let (mut merge, mut sent) = (Merge::default(), Vec::new());
        let mut send = |merge: Merge| {
            sent.extend(merge.changes().map(|(kind, key, row)| (kind, key[0], row[0])));
        };
        for &(kind, key, value) in changes {
            if !merge.add(kind, &[key], &[value]) {
                send(std::mem::take(&mut merge));
                assert!(merge.add(kind, &[key], &[value]));
            }
        }
        send(merge);
        sent
    }

    fn writes(keys: &'static [u8], most: usize) -> impl Strategy<Value = Vec<(u8, u8, bool)>> {
        prop::collection::vec((prop::sample::select(keys), any::<u8>(), any::<bool>()), 0..most)
    }

    fn table(writes: Vec<(u8, u8, bool)>) -> Table {
        let mut table = Table::default();
        writes.into_iter().for_each(|write| _ = table.write(write));
        table
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(8), ..ProptestConfig::default() })]

        #[test]
        fn merged_changes_equal_changes_in_order(start in writes(b"aAbBc", 6), then in writes(b"aAbBc", 30)) {
            let target = table(start);
            let mut source = target.clone();
            let log: Vec<_> = then.into_iter().map(|write| source.write(write)).collect();
            prop_assert_eq!(target.after(&merged(&log)), Some(source));
        }

        #[test]
        fn a_target_that_differs_refuses_both_or_neither(
            source in writes(b"abc", 6),
            target in writes(b"abc", 6),
            then in writes(b"abc", 10),
        ) {
            let (mut source, target) = (table(source), table(target));
            let log: Vec<_> = then.into_iter().map(|write| source.write(write)).collect();
            prop_assert_eq!(target.clone().after(&merged(&log)), target.after(&log));
        }
    }

    #[test]
    fn a_key_that_comes_back_is_deleted_once() {
        let log = [(Delete, b'a', 0), (Insert, b'a', 1), (Delete, b'a', 1), (Insert, b'a', 2)];
        assert_eq!(merged(&log), [(Delete, b'a', 2), (Insert, b'a', 2)]);
    }

    #[test]
    fn a_hot_key_costs_one_change() {
        let log: Vec<_> = (0..100).map(|value| (Update, b'a', value)).collect();
        assert_eq!(merged(&log), [(Update, b'a', 99)]);
    }
}
