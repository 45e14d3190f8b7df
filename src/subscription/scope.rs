//! What a subscription shows: the tables that both it and its user want.

use binrelay_protocol::event::Query;

use crate::change::{Envelope, Error, Place};
use crate::config::FilterRules;
use crate::filter::statement::{Kind, Object, Statement, Tokens, Verb};
use crate::filter::{Verdict, judge};

#[derive(Clone, PartialEq)]
pub(crate) struct Scope {
    pub user: FilterRules,
    pub own: FilterRules,
}

impl Scope {
    pub fn wants(&self, database: &str, table: &str) -> bool {
        self.user.wants_table(database, table) && self.own.wants_table(database, table)
    }

    /// Writes the change that a statement stands for, if any. It `stands_alone` outside `BEGIN`.
    pub fn write_statement(
        &self,
        out: &mut Vec<u8>,
        envelope: &Envelope,
        query: &Query<'_>,
        statement: &Statement,
        stands_alone: bool,
    ) -> Result<(), Error> {
        let shown = judge(&self.user, query, statement);
        if shown == Ok(Verdict::Remove) || judge(&self.own, query, statement) == Ok(Verdict::Remove)
        {
            return Ok(());
        }
        let default_database = String::from_utf8_lossy(query.database);
        let place = self.place_of(statement, &default_database);
        match (statement.kind, place.tables.first()) {
            (Kind::Truncate, Some((database, table))) => {
                envelope.write_truncate(out, database, table)
            }
            (kind, Some((database, table)))
                if kind == Kind::Dml || fills_table(query, statement) =>
            {
                return Err(Error::StatementFormat(format!("{database}.{table}")));
            }
            (Kind::Dml, None) if statement.hidden_databases.is_empty() => {}
            (Kind::Dml, None) => return Err(Error::StatementFormat("unnamed tables".into())),
            (Kind::Unknown, _) if !stands_alone => {
                return Err(Error::StatementFormat("unnamed tables".into()));
            }
            (Kind::Ddl(_, Object::TemporaryTable), _) => {}
            (Kind::Ddl(..), None) if !statement.changes.is_empty() => {}
            (Kind::Ddl(..) | Kind::Unknown, _) => {
                let text = match &shown {
                    _ if self.may_reveal_tables(statement.kind) => None,
                    Ok(Verdict::Replace(narrowed)) => Some(&narrowed[..]),
                    Ok(_) => Some(query.text),
                    // It names tables that the user may not see.
                    Err(_) => None,
                };
                envelope.write_ddl(
                    out,
                    &place,
                    text.map(|text| Query { text, ..*query }).as_ref(),
                )?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether the statement has a body, which can name any table, and the user may not see all.
    fn may_reveal_tables(&self, kind: Kind) -> bool {
        use Object::{Event, Routine, Trigger, View};
        matches!(kind, Kind::Ddl(Verb::Create | Verb::Alter, View | Trigger | Routine | Event))
            && !(self.user.include_tables.is_empty() && self.user.exclude_tables.is_empty())
    }

    fn place_of<'a>(&self, statement: &'a Statement, default_database: &'a str) -> Place<'a> {
        let names = statement.changes.iter().map(|name| (&name.database[..], &name.table[..]));
        Place {
            database: statement.database.as_deref().unwrap_or(default_database),
            default_database,
            tables: names.filter(|(database, table)| self.wants(database, table)).collect(),
        }
    }
}

/// Whether it is a `CREATE TABLE … SELECT` in statement format. In row format the source logs a
/// plain definition, and then the rows.
pub(crate) fn fills_table(query: &Query<'_>, statement: &Statement) -> bool {
    let mut tokens = Tokens::of(query);
    statement.kind == Kind::Ddl(Verb::Create, Object::Table)
        && tokens.skip_past("TABLE")
        && ["SELECT", "TABLE", "VALUES ROW"].iter().any(|source| tokens.clone().skip_past(source))
}
