//! The true members of an ENUM or SET.
//!
//! A server shows '?' for an emoji, and before 8.0 for a byte that is no text. Only a value gives
//! them away, so each is stored in a temporary table with the same column, and read back.

use anyhow::Result;
use binrelay_protocol::event::ColumnType;
use binrelay_protocol::{Charset, code, quote};

use super::{Column, Table, TableName, prepare_to_show};
use crate::client::{Session, SqlError};

/// Puts them in place of those that were shown. It takes a connection of its own, since `session`
/// may be in a transaction.
pub(crate) fn load_true_members(session: &Session, table: &mut Table) -> Result<()> {
    let may_differ = |column: &&mut Column| {
        let is_cut = column.is_binary() && column.members.iter().any(|it| it.contains(&b'?'));
        is_cut || column.has_doubtful_members()
    };
    let columns = Vec::from_iter(table.columns.iter_mut().filter(may_differ));
    if columns.is_empty() {
        return Ok(());
    }
    let mut own = session.another()?;
    prepare_to_show(&mut own)?;
    // 5.7 logs the end of a temporary table. Not every account may prevent that.
    drop(own.run("SET sql_log_bin = 0"));
    for column in columns {
        match stored_members(&mut own, &table.name, column) {
            Ok(stored) => take(column, stored),
            Err(error) if error.code().is_none_or(code::is_transient) => return Err(error.into()),
            Err(error) if column.has_ambiguous_members() => {
                let needs = if error.code().is_some_and(code::is_denial) {
                    format!("CREATE TEMPORARY TABLES ON {}.*", quote::name(&table.name.database))
                } else {
                    "a temporary table".into()
                };
                return Err(anyhow::Error::from(error).context(format!(
                    "MySQL shows several members of {}.{} alike, and it takes {needs} to tell them apart",
                    table.name, column.name,
                )));
            }
            // What is shown is enough to match them, as for a member that is a question.
            Err(_) => {}
        }
    }
    Ok(())
}

fn stored_members(
    session: &mut Session,
    table: &TableName,
    column: &Column,
) -> Result<Vec<Vec<u8>>, SqlError> {
    let scratch = TableName::new(&table.database, "binrelay_members").quoted();
    let is_set = matches!(column.kind, ColumnType::Set { .. });
    let row = |at: usize| format!("({at},{})", if is_set { 1 << at } else { at as u64 + 1 });
    let rows = session.rows(format!(
        "CREATE TEMPORARY TABLE {scratch} (place INT PRIMARY KEY) SELECT 0 place, {} label FROM {} LIMIT 0;
         INSERT INTO {scratch} (place, label) VALUES {};
         SELECT CAST(label AS BINARY) FROM {scratch} ORDER BY place",
        column.quoted(),
        table.quoted(),
        Vec::from_iter((0..column.members.len()).map(row)).join(",")
    ))?;
    session.run(format!("DROP TEMPORARY TABLE {scratch}"))?;
    Ok(rows.iter().map(|row| row.bytes(0).into()).collect())
}

fn take(column: &mut Column, stored: Vec<Vec<u8>>) {
    column.members_charset = column.charset;
    column.members = stored.iter().map(|member| column.label(member).into()).collect();
    column.members_charset = Some(Charset::utf8mb4());
    column.members_as_shown = false;
}
