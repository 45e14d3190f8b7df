//! Brings a table that an earlier pass wrote to up to this pass's snapshot.

use std::collections::HashMap;

use anyhow::Result;
use tokio::time::Instant;

use super::plan::Plan;
use super::writers::{ANY_WARNINGS, Work};
use super::{Target, rows};
use crate::pipeline::copy::{MOST_ROWS_IN_CHUNK, Pass, Snapshot};
use crate::tables::column::Value;
use crate::tables::key::KeyRange;
use crate::tables::session::Session;
use crate::tables::verify::checksum::{Identity, Queries};

const KEYS_PER_STATEMENT: usize = 250;

/// A range in which the target lacks rows, and has none that it should not.
enum Gap {
    Empty(KeyRange),
    Partial(KeyRange),
}

pub(super) async fn mend(
    pass: &Pass<'_>,
    target: &mut Target,
    snapshot: &mut Snapshot,
    plan: &Plan<'_>,
) -> Result<()> {
    let queries = Queries(&plan.source.table);
    // An outdated row anywhere in the table could hold a unique value that a new one needs.
    let gaps = delete_outdated(pass, target, snapshot, queries).await?;
    target.writers.drain().await?;
    for gap in gaps {
        match gap {
            Gap::Empty(range) => rows::copy_range(pass, target, snapshot, plan, range).await?,
            Gap::Partial(range) => {
                let missing = only_in(&mut snapshot.session, &mut target.session, queries, &range);
                for keys in missing.await?.chunks(KEYS_PER_STATEMENT) {
                    rows::insert(pass, target, snapshot, plan, &queries.one_of(keys)).await?;
                }
                snapshot.unlock_definitions().await?;
            }
        }
    }
    Ok(())
}

async fn delete_outdated(
    pass: &Pass<'_>,
    target: &mut Target,
    snapshot: &mut Snapshot,
    queries: Queries<'_>,
) -> Result<Vec<Gap>> {
    let (table, mut gaps) = (queries.0, Vec::new());
    let delete = |condition: String| Work::Rows {
        sql: format!("DELETE FROM {} WHERE {condition}", table.name.quoted()),
        most_warnings: ANY_WARNINGS,
        time_zone: None,
    };
    let mut chunker = pass.meter.chunker(table, KeyRange::default());
    while let Some(range) = chunker.next(&mut snapshot.session).await? {
        let started = Instant::now();
        let (rows, there) = checksum(&mut target.session, queries, &range).await?;
        if rows == 0 {
            chunker.record(MOST_ROWS_IN_CHUNK, started.elapsed());
            match gaps.last_mut() {
                Some(Gap::Empty(last)) if last.through == range.after => {
                    last.through = range.through
                }
                _ => gaps.push(Gap::Empty(range)),
            }
        } else if there.is_some()
            && checksum(&mut snapshot.session, queries, &range).await? == (rows, there)
        {
            chunker.record(rows, started.elapsed());
            pass.meter.kept(rows);
        } else if let Some(key) = table.key.as_ref().filter(|_| queries.is_ordered()) {
            if rows > 2 * MOST_ROWS_IN_CHUNK {
                target.writers.start(&table.name, delete(key.within(&range))).await?;
                gaps.push(Gap::Empty(range));
            } else {
                let outdated =
                    only_in(&mut target.session, &mut snapshot.session, queries, &range).await?;
                for keys in outdated.chunks(KEYS_PER_STATEMENT) {
                    target.writers.start(&table.name, delete(queries.one_of(keys))).await?;
                }
                chunker.record(rows, started.elapsed());
                pass.meter.kept(rows.saturating_sub(outdated.len() as u64));
                gaps.push(Gap::Partial(range));
            }
        } else {
            let truncate = format!("TRUNCATE TABLE {}", table.name.quoted());
            target.writers.start(&table.name, Work::Ddl(truncate)).await?;
            gaps.push(Gap::Empty(range));
        }
        snapshot.unlock_definitions().await?;
    }
    Ok(gaps)
}

/// The number of rows in `range`, and their checksum unless that is void.
async fn checksum(
    session: &mut Session,
    queries: Queries<'_>,
    range: &KeyRange,
) -> Result<(u64, Option<String>)> {
    let row = session.row(&queries.chunk(range)).await?;
    Ok((row.number(0), (!session.warned()).then(|| row.text(1))))
}

/// The keys of the rows that `first` has in `range`, and `second` does not have exactly so.
async fn only_in(
    first: &mut Session,
    second: &mut Session,
    queries: Queries<'_>,
    range: &KeyRange,
) -> Result<Vec<Identity>> {
    let sql = queries.list(range, 1, &[0]);
    let list = async |session: &mut Session| {
        let rows = session.rows(&sql).await?;
        session.check_none_too_long().await.map(|()| rows)
    };
    let (first, second) = tokio::try_join!(list(first), list(second))?;
    // Each row is a hash, a size and the key.
    let mut by_hash: HashMap<Value, Identity> = HashMap::new();
    for row in first {
        let mut values = row.0.into_iter();
        by_hash.insert(values.next().flatten(), values.skip(1).collect());
    }
    for hash in second.iter().filter_map(|row| row.0.first()) {
        by_hash.remove(hash);
    }
    Ok(by_hash.into_values().collect())
}
