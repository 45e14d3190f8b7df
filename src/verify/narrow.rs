//! From a chunk whose checksums differ to the rows that might.

use std::collections::BTreeMap;

use anyhow::Result;

use super::pair::Pair;
use super::worker::Worker;
use crate::client::{Row, Session};
use crate::tables::{Identity, KeyRange, Queries, both};

const ROWS_PER_BUCKET: u64 = 64;
const MOST_BUCKETS: u64 = 1 << 16;
/// A chunk this small is listed at once.
const FEW_ROWS: u64 = 2000;
/// How many rows are listed at a time, which bounds memory.
const LISTED_ROWS: u64 = 50_000;

/// How many suspects are read at a time. Without a key, each read is a scan.
const BATCH_BY_KEY: usize = 500;
const BATCH_BY_SCAN: usize = 20_000;
const BATCH_BYTES: u64 = 8 << 20;

/// What one side has under an identity.
#[derive(Default, PartialEq)]
struct Listed {
    hash: String,
    copies: u64,
}

impl Worker<'_> {
    /// Settles every row of `range` that differs. Neither side has more than `rows` in it.
    pub fn narrow(&mut self, pair: &Pair, range: &KeyRange, rows: u64) -> Result<()> {
        if rows <= FEW_ROWS {
            return self.settle_buckets(pair, range, 1, &[0]);
        }
        // Odd, because the low bits of a CRC alone spread some keys badly.
        let count = (rows / ROWS_PER_BUCKET).min(MOST_BUCKETS) | 1;
        let sum_up = |session: &mut Session, table| {
            let mut rows = Vec::new();
            session.each_row(&Queries(table).buckets(range, count), |row| {
                rows.push(row);
                Ok(())
            })?;
            anyhow::Ok(rows)
        };
        let (source, target) = both(
            || sum_up(&mut self.source, &pair.source),
            || sum_up(&mut self.target, &pair.target),
        )?;
        let mut buckets = BTreeMap::<u64, [(u64, String); 2]>::new();
        for (side, rows) in [source, target].iter().enumerate() {
            for row in rows {
                buckets.entry(row.number(0)).or_default()[side] =
                    (row.number(1), row.text(2).into());
            }
        }
        buckets.retain(|_, [source, target]| source != target);
        let sized =
            buckets.into_iter().map(|(number, [source, target])| (number, source.0.max(target.0)));
        for numbers in batches(sized, usize::MAX, LISTED_ROWS) {
            self.settle_buckets(pair, range, count, &numbers)?;
        }
        Ok(())
    }

    fn settle_buckets(
        &mut self,
        pair: &Pair,
        range: &KeyRange,
        count: u64,
        numbers: &[u64],
    ) -> Result<()> {
        let sql = |table| Queries(table).list(range, count, numbers);
        let (source, mut target) = both(
            || list(&mut self.source, &sql(&pair.source)),
            || list(&mut self.target, &sql(&pair.target)),
        )?;

        let mut suspects = BTreeMap::new();
        for (identity, (listed, size)) in source {
            let (theirs, their_size) = target.remove(&identity).unwrap_or_default();
            if listed != theirs {
                suspects.insert(identity, size.max(their_size));
            }
        }
        suspects.extend(target.into_iter().map(|(identity, (_, size))| (identity, size)));

        let most = if pair.source.key.is_some() { BATCH_BY_KEY } else { BATCH_BY_SCAN };
        for batch in batches(suspects, most, BATCH_BYTES) {
            self.settle(pair, batch)?;
        }
        Ok(())
    }
}

/// Each row's hash and size.
fn list(session: &mut Session, sql: &str) -> Result<BTreeMap<Identity, (Listed, u64)>> {
    let mut rows = BTreeMap::<_, (Listed, u64)>::new();
    let take = |row: Row| {
        let (hash, size) = (row.text(0).into(), row.number(1));
        let entry = rows.entry(row.values.into_iter().skip(2).collect()).or_default();
        *entry = (Listed { hash, copies: entry.0.copies + 1 }, size);
        Ok(())
    };
    session.each_row(sql, take)?;
    Ok(rows)
}

/// Groups items that each have a weight. Only an item that is alone can exceed `most_weight`.
pub(super) fn batches<T>(
    items: impl IntoIterator<Item = (T, u64)>,
    most_items: usize,
    most_weight: u64,
) -> Vec<Vec<T>> {
    let (mut batches, mut total) = (Vec::<Vec<T>>::new(), 0);
    for (item, weight) in items {
        match batches.last_mut() {
            Some(batch) if batch.len() < most_items && total + weight <= most_weight => {
                batch.push(item);
                total += weight;
            }
            _ => {
                batches.push(vec![item]);
                total = weight;
            }
        }
    }
    batches
}
