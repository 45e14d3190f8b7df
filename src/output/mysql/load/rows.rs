//! One table's rows, as INSERT statements.

use std::time::Instant;

use anyhow::Result;
use binrelay_protocol::Charset;
use binrelay_protocol::event::ColumnType;

use super::Target;
use super::plan::Plan;
use super::writers::{ANY_WARNINGS, Job};
use crate::client::Row;
use crate::output::Pass;
use crate::tables::{Field, Form, KeyRange, Snapshot, exact, json};

/// Well below the smallest default `max_allowed_packet`, which is 4 MiB.
const STATEMENT_BYTES: usize = 1 << 20;
const STATEMENT_SUBQUERIES: usize = 100;
/// Leaves room for those that matter among the 1,024 that a server lists.
const STATEMENT_WARNINGS: u16 = 500;

/// Copies a range in which the target has no rows.
pub(crate) fn copy_range(
    pass: &Pass<'_>,
    target: &mut Target,
    snapshot: &mut Snapshot,
    plan: &Plan,
    range: KeyRange,
) -> Result<()> {
    let table = &plan.source;
    let mut chunker = pass.meter.chunker(table, range);
    while let Some(chunk) = chunker.next(&mut snapshot.session)? {
        let started = Instant::now();
        let condition = table.within(&chunk);
        let rows = insert(pass, target, snapshot, plan, &condition)?;
        chunker.record(rows, started.elapsed());
    }
    Ok(())
}

/// Copies the rows that meet `condition`, and returns how many there were.
pub(crate) fn insert(
    pass: &Pass<'_>,
    target: &mut Target,
    snapshot: &mut Snapshot,
    plan: &Plan,
    condition: &str,
) -> Result<u64> {
    let table = &plan.source;
    let values = Vec::from_iter(exact::expressions(&plan.columns));
    let names: Vec<_> = plan.columns.iter().map(|field| field.quoted()).collect();
    let head = format!("INSERT INTO {} ({}) VALUES ", table.name.quoted(), names.join(", "));
    // An ENUM's "no member" arrives exactly, though with a warning.
    let work = |sql, no_members| Job::Rows {
        sql,
        most_warnings: if plan.is_alike { ANY_WARNINGS } else { no_members },
        time_zone: plan.time_zone.clone(),
    };
    let server = target.session.features();

    let (mut sql, mut waiting, mut subqueries, mut started) = (String::new(), 0, 0, Instant::now());
    let mut no_members = 0;
    let take = |Row { values: mut row, .. }| {
        // A table without a key is one chunk, however large.
        if sql.len() >= STATEMENT_BYTES
            || subqueries >= STATEMENT_SUBQUERIES
            || no_members >= STATEMENT_WARNINGS
        {
            target.writers.start(&table.name, work(std::mem::take(&mut sql), no_members))?;
            pass.meter.wrote(std::mem::take(&mut waiting), started)?;
            (subqueries, no_members, started) = (0, 0, Instant::now());
        }
        exact::fold(&plan.columns, &mut row)?;
        sql.push_str(if waiting == 0 { &head } else { "," });
        sql.push('(');
        for (at, (column, value)) in plan.columns.iter().zip(&row).enumerate() {
            if at > 0 {
                sql.push(',');
            }
            no_members += u16::from(
                !plan.is_alike
                    && column.form == Form::Enum
                    && column.by_number
                    && value.as_deref() == Some(b"0"),
            );
            match value {
                Some(text) if column.form == Form::Text && is_plain(column, text) => {
                    sql.extend(["'", &*String::from_utf8_lossy(text), "'"]);
                }
                // It was read in UTC. The zero value takes no offset.
                Some(moment)
                    if plan.time_zone.is_some()
                        && matches!(column.kind, ColumnType::Timestamp { .. })
                        && !moment.starts_with(b"0000") =>
                {
                    sql.extend(["'", &*String::from_utf8_lossy(moment), "+00:00'"]);
                }
                Some(document)
                    if column.form == Form::Json
                        && let Some(literal) = json::Literal::of(document, server) =>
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
    let rows = snapshot.read(table, &values, condition, take)?;
    if waiting > 0 {
        target.writers.start(&table.name, work(sql, no_members))?;
        pass.meter.wrote(waiting, started)?;
    }
    Ok(rows)
}

/// Whether it is its own literal, as most text is.
fn is_plain(column: &Field, text: &[u8]) -> bool {
    let is_safe = |byte: &u8| matches!(byte, b' '..=b'~') & (*byte != b'\\') & (*byte != b'\'');
    // Without an early exit, this is done many bytes at a time.
    column.charset.is_some_and(Charset::is_utf8)
        && text.iter().fold(true, |all, byte| all & is_safe(byte))
}
