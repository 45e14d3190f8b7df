//! One table's rows, as INSERT statements.

use anyhow::Result;
use tokio::time::Instant;

use super::plan::Plan;
use super::writers::Work;
use super::{Target, json, mend};
use crate::pipeline::copy::{Pass, Snapshot, snapshot};
use crate::tables::column::{Column, Kind};
use crate::tables::key::KeyRange;
use crate::tables::session::Row;

/// Well below the smallest default `max_allowed_packet`, which is 4 MiB.
const STATEMENT_BYTES: usize = 1 << 20;

pub(super) async fn copy(
    pass: &Pass<'_>,
    target: &mut Target,
    snapshot: &mut Snapshot,
    plan: &Plan<'_>,
) -> Result<()> {
    if plan.has_rows {
        return mend::mend(pass, target, snapshot, plan).await;
    }
    copy_range(pass, target, snapshot, plan, KeyRange::default()).await
}

/// Copies a range in which the target has no rows.
pub(super) async fn copy_range(
    pass: &Pass<'_>,
    target: &mut Target,
    snapshot: &mut Snapshot,
    plan: &Plan<'_>,
    range: KeyRange,
) -> Result<()> {
    let table = &plan.source.table;
    let mut chunker = pass.meter.chunker(table, range);
    while let Some(chunk) = chunker.next(&mut snapshot.session).await? {
        let started = Instant::now();
        let condition = table.key.as_ref().map_or("TRUE".into(), |key| key.within(&chunk));
        let rows = insert(pass, target, snapshot, plan, &condition).await?;
        chunker.record(rows, started.elapsed());
    }
    Ok(())
}

/// Copies the rows that meet `condition`, and returns how many there were.
pub(super) async fn insert(
    pass: &Pass<'_>,
    target: &mut Target,
    snapshot: &mut Snapshot,
    plan: &Plan<'_>,
    condition: &str,
) -> Result<u64> {
    let table = &plan.source.table;
    // Labels can be alike, and the empty one can stand for "no member". Numbers are exact.
    let by_number =
        |column: &Column| plan.is_alike && matches!(column.kind, Kind::Enum | Kind::Set);
    let values = snapshot::values(plan.columns.iter().copied(), |column| match by_number(column) {
        true => format!("CAST({} AS UNSIGNED)", column.quoted()),
        false => column.read(),
    });
    let names: Vec<_> = plan.columns.iter().map(|column| column.quoted()).collect();
    let head = format!("INSERT INTO {} ({}) VALUES ", table.name.quoted(), names.join(", "));
    let work = |sql| Work::Rows { sql, fails_on_warning: !plan.is_alike };

    let (mut sql, mut waiting, mut started) = (String::new(), 0, Instant::now());
    let take = async |row: Row| {
        // A table without a key is one chunk, however large.
        if sql.len() >= STATEMENT_BYTES {
            target.writers.start(&table.name, work(std::mem::take(&mut sql))).await?;
            pass.meter.wrote(std::mem::take(&mut waiting), started).await;
            started = Instant::now();
        }
        sql.push_str(if waiting == 0 { &head } else { "," });
        sql.push('(');
        for (at, (column, value)) in plan.columns.iter().zip(&row.0).enumerate() {
            sql.extend((at > 0).then_some(','));
            match value {
                Some(number) if by_number(column) => sql.push_str(&String::from_utf8_lossy(number)),
                Some(text) if column.kind == Kind::Text && is_plain(column, text) => {
                    sql.extend(["'", &*String::from_utf8_lossy(text), "'"]);
                }
                Some(text) if column.kind == Kind::Json => {
                    sql.push_str(
                        &json::expression(text).unwrap_or_else(|| column.literal(Some(text))),
                    );
                }
                value => sql.push_str(&column.literal(value.as_deref())),
            }
        }
        sql.push(')');
        waiting += 1;
        Ok(())
    };
    let rows = snapshot.read(table, &values, condition, take).await?;
    if waiting > 0 {
        target.writers.start(&table.name, work(sql)).await?;
        pass.meter.wrote(waiting, started).await;
    }
    Ok(rows)
}

/// Whether it is its own literal, as most text is.
fn is_plain(column: &Column, text: &[u8]) -> bool {
    let is_safe = |byte: &u8| matches!(byte, b' '..=b'~') & (*byte != b'\\') & (*byte != b'\'');
    // Without an early exit, this is done many bytes at a time.
    column.charset.starts_with("utf8") && text.iter().fold(true, |all, byte| all & is_safe(byte))
}
