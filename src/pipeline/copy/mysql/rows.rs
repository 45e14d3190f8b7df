//! One table's rows, as INSERT statements.

use anyhow::Result;
use tokio::time::Instant;

use super::plan::Plan;
use super::writers::{ANY_WARNINGS, Work};
use super::{Target, mend};
use crate::pipeline::copy::{Pass, Snapshot, snapshot};
use crate::tables::column::{Column, Kind};
use crate::tables::key::KeyRange;
use crate::tables::session::Row;
use crate::tables::{exact, json};

/// Well below the smallest default `max_allowed_packet`, which is 4 MiB.
const STATEMENT_BYTES: usize = 1 << 20;
const STATEMENT_SUBQUERIES: usize = 100;
/// Leaves room for those that matter among the 1,024 that a server lists.
const STATEMENT_WARNINGS: u16 = 500;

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
    let values = snapshot::values(exact::expressions(&plan.columns));
    let names: Vec<_> = plan.columns.iter().map(Column::quoted).collect();
    let head = format!("INSERT INTO {} ({}) VALUES ", table.name.quoted(), names.join(", "));
    // An ENUM's "no member" arrives exactly, though with a warning.
    let work = |sql, no_members| Work::Rows {
        sql,
        most_warnings: if plan.is_alike { ANY_WARNINGS } else { no_members },
        time_zone: plan.time_zone.clone(),
    };
    let version = target.session.major_version();

    let (mut sql, mut waiting, mut subqueries, mut started) = (String::new(), 0, 0, Instant::now());
    let mut no_members = 0;
    let take = async |Row(mut row)| {
        // A table without a key is one chunk, however large.
        if sql.len() >= STATEMENT_BYTES
            || subqueries >= STATEMENT_SUBQUERIES
            || no_members >= STATEMENT_WARNINGS
        {
            target.writers.start(&table.name, work(std::mem::take(&mut sql), no_members)).await?;
            pass.meter.wrote(std::mem::take(&mut waiting), started).await;
            (subqueries, no_members, started) = (0, 0, Instant::now());
        }
        exact::fold(&plan.columns, &mut row)?;
        sql.push_str(if waiting == 0 { &head } else { "," });
        sql.push('(');
        for (at, (column, value)) in plan.columns.iter().zip(&row).enumerate() {
            sql.extend((at > 0).then_some(','));
            no_members += u16::from(
                !plan.is_alike
                    && column.kind == Kind::Enum
                    && column.by_number
                    && value.as_deref() == Some(b"0"),
            );
            match value {
                Some(text) if column.kind == Kind::Text && is_plain(column, text) => {
                    sql.extend(["'", &*String::from_utf8_lossy(text), "'"]);
                }
                // It was read in UTC. The zero value takes no offset.
                Some(moment)
                    if plan.time_zone.is_some()
                        && column.sql_type.starts_with("timestamp")
                        && !moment.starts_with(b"0000") =>
                {
                    sql.extend(["'", &*String::from_utf8_lossy(moment), "+00:00'"]);
                }
                Some(document)
                    if column.kind == Kind::Json
                        && let Some(literal) = json::Literal::of(document, version) =>
                {
                    sql.push_str(&literal.sql);
                    subqueries += literal.subqueries;
                    if let Some(kind) = literal.lost {
                        pass.meter.leave_out(format!(
                            "the type of each {kind} in {}.{}: it arrives as the string that it prints as",
                            table.name, column.name
                        ));
                    }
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
        target.writers.start(&table.name, work(sql, no_members)).await?;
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
