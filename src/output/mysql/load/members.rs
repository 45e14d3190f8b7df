//! ENUM and SET members that the log gives only by number, and that MySQL shows alike.

use anyhow::{Result, ensure};
use binrelay_protocol::event::ColumnType;

use crate::client::Session;
use crate::schema::{self, Column};
use crate::tables::Projection;

/// Fails unless each value that the source's rows have in such a column has the same number at the
/// target. `has_labels` says whether the log's rows will be matched by label, where no order matters.
pub(super) fn check_order(
    [source, target]: [&mut Session; 2],
    table: &Projection,
    has_labels: impl Fn(&Column) -> bool,
) -> Result<()> {
    let is_unsure = |column: &&Column| {
        column.has_doubtful_members() && column.has_ambiguous_members() && !has_labels(column)
    };
    let columns = Vec::from_iter(table.table.columns.iter().filter(is_unsure));
    if columns.is_empty() {
        return Ok(());
    }
    let Some(mut there) = schema::load_one(target, &table.name)? else { return Ok(()) };
    schema::load_true_members(target, &mut there)?;
    for column in columns {
        let Some(twin) = there.column(&column.name) else { continue };
        let sql = format!(
            "SELECT DISTINCT CAST({0} AS UNSIGNED), CONVERT({0} USING utf8mb4) FROM {1}",
            column.quoted(),
            table.stored_name().quoted()
        );
        source.each_row(&sql, |row| {
            ensure!(
                label_of(twin, row.number(0)) == row.bytes(1),
                "{}.{} has its members in another order at the target, and the log gives only their \
                 numbers; alter it there to have the source's order",
                table.name,
                column.name
            );
            Ok(())
        })?;
    }
    Ok(())
}

fn label_of(column: &Column, number: u64) -> Vec<u8> {
    let is_chosen = |at: &u64| match column.kind {
        ColumnType::Set { .. } => number >> at & 1 == 1,
        _ => at + 1 == number,
    };
    let chosen = (0..).zip(&column.members).filter(|(at, _)| is_chosen(at));
    Vec::from_iter(chosen.map(|(_, member)| &member[..])).join(&b',')
}
