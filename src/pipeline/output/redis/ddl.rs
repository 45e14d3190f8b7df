//! What a statement does to the keys of rows.

use crate::change;
use crate::filter::statement::{Kind, Object, TableName, Tokens, Verb};
use crate::pipeline::Failure;
use crate::pipeline::output::Statement;
use crate::subscription::fills_table;

pub(super) enum Consequence<'a> {
    Nothing,
    /// Rows keep their keys, and may now have other columns.
    Reshaped(&'a TableName),
    Emptied(&'a [TableName]),
    DatabaseDropped(&'a str),
    /// Old and new names by turns, to be taken in order.
    Renamed(&'a [TableName]),
    /// Rows came, went or got other keys, and the log does not say which.
    RowsUnlogged(&'a [TableName]),
}

pub(super) fn consequence<'a>(statement: &Statement<'a>) -> Result<Consequence<'a>, Failure> {
    let class = statement.class;
    let says = |phrase: &&str| Tokens::of(&statement.query).skip_past(phrase);
    Ok(match (class.kind, &class.changes[..]) {
        (Kind::Truncate | Kind::Ddl(Verb::Drop, Object::Table), tables) => {
            Consequence::Emptied(tables)
        }
        (Kind::Ddl(Verb::Drop, Object::Database), _) => {
            class.database.as_deref().map_or(Consequence::Nothing, Consequence::DatabaseDropped)
        }
        (Kind::Ddl(Verb::Alter, Object::Table), tables) if MOVES_ROWS.iter().any(says) => {
            Consequence::RowsUnlogged(tables)
        }
        (Kind::Ddl(Verb::Rename | Verb::Alter, Object::Table), pairs @ [_, _, ..]) => {
            Consequence::Renamed(pairs)
        }
        (Kind::Ddl(Verb::Alter, Object::Table), [table]) => Consequence::Reshaped(table),
        (kind, [table, ..]) if kind == Kind::Dml || fills_table(&statement.query, class) => {
            return Err(change::Error::StatementFormat(table.to_string()).into());
        }
        (Kind::Dml | Kind::Unknown, _) if statement.atomic => {
            return Err(change::Error::StatementFormat("unnamed tables".into()).into());
        }
        _ => Consequence::Nothing,
    })
}

const MOVES_ROWS: [&str; 8] = [
    "DROP PRIMARY KEY",
    "DROP PARTITION",
    "TRUNCATE PARTITION",
    "EXCHANGE PARTITION",
    "DISCARD PARTITION",
    "IMPORT PARTITION",
    "DISCARD TABLESPACE",
    "IMPORT TABLESPACE",
];
