//! `DROP DATABASE` and `CREATE DATABASE` where the pipeline has only part of the database.
//!
//! What else the target has there is its own, so it may keep the database, and still have it when the
//! source creates it again.

use binrelay_protocol::event::{Header, Query};
use binrelay_protocol::quote;

use crate::change::Statement;
use crate::client::Session;
use crate::config::FilterRules;
use crate::ddl::{Detail, Kind, Object, Options, Verb};
use crate::filter;
use crate::output::Failure;

/// What the target runs in a statement's place.
pub(super) enum Substitute {
    Nothing,
    DropTables(String),
    /// It is for the default database, since the client's character set may not have the name.
    AlterDefault(String),
}

/// The database, if the statement drops or creates one that `rules` want only in part.
pub(super) fn affected_by<'a>(statement: &Statement<'a>, rules: &FilterRules) -> Option<&'a str> {
    let applies =
        matches!(statement.parsed.kind, Kind::Ddl(Verb::Drop | Verb::Create, Object::Database));
    statement.parsed.database.as_deref().filter(|name| applies && filter::divides(rules, name))
}

impl Substitute {
    /// `None` if the statement can run as it is.
    pub fn find(
        target: &mut Session,
        rules: &FilterRules,
        database: &str,
        statement: &Statement<'_>,
    ) -> Result<Option<Self>, Failure> {
        let name = quote::text(database);
        let mut list = |what: &str, view: &str, column: &str| {
            target.look_up(format!(
                "SELECT {what} FROM information_schema.{view} WHERE {column} = {name}"
            ))
        };
        if list("1", "schemata", "schema_name")?.is_empty() {
            return Ok(None);
        }
        let tables = list("table_name", "tables", "table_schema")?;
        let (wanted, others): (Vec<_>, Vec<_>) = (tables.iter().map(|row| row.text(0).to_owned()))
            .partition(|table| rules.wants_table(database, table));
        if statement.parsed.kind == Kind::Ddl(Verb::Create, Object::Database) {
            let (Detail::Database(options), []) = (&statement.parsed.detail, &wanted[..]) else {
                return Ok(None);
            };
            return Ok(defaults(target, options, statement)?.map(Self::AlterDefault));
        }
        // Where the filter only excludes some tables, the routines and events are the source's.
        let is_included = rules.include_tables.is_empty()
            || (rules.include_tables.iter())
                .any(|it| it.is_for_every_table() && rules.matches_database(it, database));
        Ok(if others.is_empty() && is_included {
            None
        } else if wanted.is_empty() {
            Some(Self::Nothing)
        } else {
            Some(Self::DropTables(filter::drop_tables(database, &wanted)))
        })
    }

    /// It keeps the meaning of `logged`, by which the output guards and forgets what it knows.
    pub fn statement<'a>(
        &'a self,
        logged: Statement<'a>,
        database: &'a str,
    ) -> Option<Statement<'a>> {
        match self {
            Self::Nothing => None,
            Self::DropTables(text) => {
                let (text, status_variables) = (text.as_bytes(), filter::DROPPING_SESSION);
                let query = Query { text, status_variables, error_code: 0, ..logged.query };
                Some(Statement { query, ..logged })
            }
            Self::AlterDefault(text) => {
                let query =
                    Query { text: text.as_bytes(), database: database.as_bytes(), ..logged.query };
                let header =
                    Header { flags: logged.header.flags & !Header::SUPPRESS_USE, ..logged.header };
                Some(Statement { query, header, ..logged })
            }
        }
    }
}

/// The statement that gives a database the defaults with which the source has created it.
fn defaults(
    target: &mut Session,
    options: &Options,
    statement: &Statement<'_>,
) -> Result<Option<String>, Failure> {
    let (what, name) = match (&options.collation, &options.charset) {
        (Some(collation), _) => ("COLLATE", Some(collation.clone())),
        (None, Some(charset)) => ("CHARACTER SET", Some(charset.clone())),
        (None, None) => {
            let (known, ids) = (target.collations()?, statement.query.status()?.charsets);
            ("COLLATE", ids.and_then(|[.., server]| known.get(&server).cloned()))
        }
    };
    Ok(name.map(|name| format!("ALTER DATABASE DEFAULT {what} {}", quote::name(&name))))
}
