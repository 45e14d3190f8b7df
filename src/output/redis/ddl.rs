//! What a statement does to the keys of rows.

use crate::change::{self, Statement};
use crate::ddl::{Clause, Kind, Object, TableName, Verb};
use crate::output::Failure;

pub(crate) enum Consequence<'a> {
    Nothing,
    /// Rows keep their keys, and may now have other columns.
    Reshaped(&'a TableName),
    Emptied(&'a [TableName]),
    DatabaseDropped(&'a str),
    /// The old names and the new ones.
    Renamed(&'a [TableName]),
    /// Rows may have come, gone or got other keys, and the log does not say which.
    RowsUnlogged(&'a [TableName]),
}

pub(crate) fn consequence<'a>(statement: &Statement<'a>) -> Result<Consequence<'a>, Failure> {
    let parsed = statement.parsed;
    let moves_rows = parsed.clauses().iter().any(|clause| match clause {
        Clause::MoveRows | Clause::Unknown(_) => true,
        Clause::DropIndex(name) | Clause::DropConstraint(name) => {
            name.eq_ignore_ascii_case("PRIMARY")
        }
        _ => false,
    });
    Ok(match (parsed.kind, &parsed.changes[..]) {
        (Kind::Truncate | Kind::Ddl(Verb::Drop, Object::Table), tables) => {
            Consequence::Emptied(tables)
        }
        (Kind::Ddl(Verb::Drop, Object::Database), _) => {
            parsed.database.as_deref().map_or(Consequence::Nothing, Consequence::DatabaseDropped)
        }
        (_, tables) if moves_rows => Consequence::RowsUnlogged(tables),
        (_, tables) if !parsed.renames().is_empty() => Consequence::Renamed(tables),
        (Kind::Ddl(Verb::Alter, Object::Table), [table]) => Consequence::Reshaped(table),
        (_, [table, ..]) if parsed.writes_rows() => {
            return Err(change::Error::StatementFormat(table.to_string()).into());
        }
        (Kind::Dml | Kind::Unknown, _) if !statement.stands_alone => {
            return Err(change::Error::StatementFormat("unnamed tables".into()).into());
        }
        _ => Consequence::Nothing,
    })
}
