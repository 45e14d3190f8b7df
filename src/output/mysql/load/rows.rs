//! One table's rows, as INSERT statements.

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use binrelay_protocol::Charset;
use binrelay_protocol::event::ColumnType;

use super::Target;
use super::plan::Plan;
use super::writers::{ANY_WARNINGS, Job};
use crate::change::float_in_point;
use crate::client::Row;
use crate::output::Pass;
use crate::tables::{Field, Form, KeyRange, Snapshot, exact, json};

/// Well below the smallest default `max_allowed_packet`, which is 4 MiB.
const STATEMENT_BYTES: usize = 1 << 20;
const STATEMENT_SUBQUERIES: usize = 100;
/// Leaves room for those that matter among the 1,024 that a server lists.
const STATEMENT_WARNINGS: u16 = 500;
/// Each literal in one of these gives a warning.
const DEPRECATED_CHARSETS: [&str; 5] = ["ucs2", "macroman", "macce", "dec8", "hp8"];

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
    let verb = if plan.replaces { "REPLACE" } else { "INSERT" };
    let into = plan.stand_in.as_ref().unwrap_or(&table.name).quoted();
    let head = format!("{verb} INTO {into} ({}) VALUES ", names.join(", "));
    // A warning means a changed value. The exceptions are an ENUM's "no member", which arrives
    // exactly, and an expression, which may warn of each row as it did at the source.
    let warns_anyway = plan.is_alike && !table.definition.parsed.computed().is_empty();
    let work = |sql, no_members| Job::Rows {
        sql,
        most_warnings: if warns_anyway { ANY_WARNINGS } else { no_members },
        time_zone: plan.time_zone.clone(),
    };
    let server = target.session.features();
    let is_deprecated = |it: Charset| DEPRECATED_CHARSETS.contains(&it.name());
    let deprecated_in_row =
        plan.columns.iter().filter(|it| it.charset.is_some_and(is_deprecated)).count() as u16;

    let (mut sql, mut waiting, mut subqueries, mut started) = (String::new(), 0, 0, Instant::now());
    let (mut no_members, mut deprecated) = (0, 0);
    let take = |Row { values: mut row, .. }| {
        // A table without a key is one chunk, however large.
        if sql.len() >= STATEMENT_BYTES
            || subqueries >= STATEMENT_SUBQUERIES
            || no_members + deprecated >= STATEMENT_WARNINGS
        {
            target.writers.start(&table.name, work(std::mem::take(&mut sql), no_members))?;
            pass.meter.wrote(std::mem::take(&mut waiting), started)?;
            (subqueries, no_members, deprecated, started) = (0, 0, 0, Instant::now());
        }
        exact::fold(&plan.columns, &mut row)?;
        sql.push_str(if waiting == 0 { &head } else { "," });
        sql.push('(');
        for (at, (column, value)) in plan.columns.iter().zip(&row).enumerate() {
            if at > 0 {
                sql.push(',');
            }
            no_members += u16::from(
                column.form == Form::Enum && column.by_number && value.as_deref() == Some(b"0"),
            );
            if let Some(digits) = plan.fixed_digits[at]
                && let Some(number) = value.as_deref().and_then(float_in_point)
            {
                ensure!(
                    digits.hold(number),
                    "a value of {} has more digits than its type, which an INSERT would cut; at the \
                     target, make that column a plain FLOAT or DOUBLE",
                    column.quoted()
                );
            }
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
                        let name = column.quoted();
                        bail!(
                            "{name} has a {kind}, which no statement can make at the target; to \
                             turn such values into the strings that they print as, set {name} = \
                             CAST({name} AS CHAR) in their rows at the source"
                        );
                    }
                }
                value => sql.push_str(&column.literal(value.as_deref())),
            }
        }
        sql.push(')');
        deprecated += deprecated_in_row;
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
