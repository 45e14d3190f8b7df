//! What a statement does to the rows of the tables that it names.

use crate::change::{self, Statement};
use crate::ddl::{Clause, Kind, Object, Verb};
use crate::output::Failure;

/// A table that is given one of these engines no longer has its own rows.
const ROWLESS_ENGINES: [&str; 4] = ["blackhole", "merge", "mrg_myisam", "federated"];

pub(crate) enum Consequence<'a> {
    Nothing,
    /// The same rows may now have other keys, columns or values. The table may be renamed too.
    Altered,
    Emptied,
    DatabaseDropped(&'a str),
    Renamed,
    /// Rows may have come or gone, and the log does not say which.
    RowsUnlogged,
}

pub(crate) fn consequence<'a>(statement: &Statement<'a>) -> Result<Consequence<'a>, Failure> {
    let parsed = statement.parsed;
    let moves_rows = parsed.clauses().iter().any(|clause| match clause {
        Clause::MoveRows | Clause::Unknown(_) => true,
        Clause::Options(options) => {
            options.engine.as_deref().is_some_and(|engine| ROWLESS_ENGINES.contains(&engine))
        }
        _ => false,
    });
    Ok(match (parsed.kind, &parsed.changes[..]) {
        (Kind::Truncate | Kind::Ddl(Verb::Drop, Object::Table), _) => Consequence::Emptied,
        (Kind::Ddl(Verb::Drop, Object::Database), _) => {
            parsed.database.as_deref().map_or(Consequence::Nothing, Consequence::DatabaseDropped)
        }
        _ if moves_rows => Consequence::RowsUnlogged,
        _ if !parsed.clauses().is_empty() => Consequence::Altered,
        _ if !parsed.renames().is_empty() => Consequence::Renamed,
        (_, [table, ..]) if parsed.writes_rows() => {
            return Err(change::Error::StatementFormat(table.to_string()).into());
        }
        (Kind::Dml | Kind::Unknown, _) if !statement.stands_alone => {
            return Err(change::Error::StatementFormat("unnamed tables".into()).into());
        }
        _ => Consequence::Nothing,
    })
}
