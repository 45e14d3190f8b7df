//! Tells what kind of statement a Query event holds, and which tables it names.
//!
//! The text is known to be valid, since a server ran it, so only as much grammar is followed as it
//! takes to find the names. Whatever does not fit is [`Kind::Unknown`], never a guess.

mod ddl;
mod dml;
mod session;
#[cfg(test)]
mod tests;
mod tokens;

use std::fmt;
use std::ops::Range;

use binrelay_protocol::event::Query;

use session::Session;
pub(crate) use tokens::{Token, TokenKind, Tokens};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    Begin,
    Commit,
    Rollback,
    /// `SAVEPOINT`, `ROLLBACK TO` and `RELEASE SAVEPOINT`.
    Savepoint,
    XaStart,
    XaEnd,
    XaCommit,
    XaRollback,
    /// `INSERT`, `REPLACE`, `UPDATE`, `DELETE` or `LOAD DATA`, logged as a statement.
    Dml,
    Truncate,
    Ddl(Verb, Object),
    /// `ANALYZE`, `OPTIMIZE`, `REPAIR` or `FLUSH` of named tables.
    Maintenance,
    /// Users, roles and grants.
    Account,
    /// Of no database: tablespaces, `ALTER INSTANCE`, the other `FLUSH` statements and the like.
    Server,
    /// What it changes cannot be told. The call of a stored function is one such.
    #[default]
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verb {
    Create,
    Alter,
    Drop,
    Rename,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Object {
    Database,
    Table,
    TemporaryTable,
    Index,
    View,
    Trigger,
    /// A procedure, a function or a library.
    Routine,
    Event,
}

/// How a source takes the names in a statement, which it logs as they were typed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum NameCase {
    #[default]
    AsWritten,
    Lower,
}

impl NameCase {
    /// `variable` looks up one of the source's.
    pub fn of(variable: impl FnOnce(&str) -> Option<String>) -> Self {
        match variable("lower_case_table_names").as_deref() {
            Some("1") => Self::Lower,
            _ => Self::AsWritten,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct TableName {
    pub database: String,
    pub table: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Statement {
    pub kind: Kind,
    /// The tables and views that it may change, in the order written: the old and the new name of
    /// a rename, the table of an index, of a new trigger or of a grant, all that an `UPDATE` joins.
    pub changes: Vec<TableName>,
    /// The tables from which it takes rows or, with `LIKE`, a definition.
    pub reads: Vec<TableName>,
    /// For what belongs to a database but to no table that the text names: the database itself, a
    /// routine, an event, a trigger that is dropped.
    pub database: Option<String>,
    /// Databases that DML does not name but reached, through a trigger, a view or a function.
    pub hidden_databases: Vec<String>,
    /// If it is a list whose items can run without each other, such as `DROP TABLE a, b`: where
    /// each lies in the text. They share `changes` evenly.
    pub items: Vec<Range<usize>>,
}

pub(crate) fn classify(query: &Query<'_>) -> Statement {
    // Nearly every Query event of a row-format log.
    if query.text == b"BEGIN" {
        return Statement { kind: Kind::Begin, ..Statement::default() };
    }
    let session = Session::parse(query.status_variables);
    let mut parser = Parser {
        tokens: Tokens::new(query.text, session.dialect),
        default_database: &String::from_utf8_lossy(query.database),
        found: Statement::default(),
    };
    match parser.statement() {
        Some(Kind::Dml) if session.too_many_databases => Statement::default(),
        Some(Kind::Dml) => {
            let hidden_databases = parser.found.unnamed_among(&session.databases);
            Statement { kind: Kind::Dml, hidden_databases, ..parser.found }
        }
        Some(kind) => Statement { kind, ..parser.found },
        None => Statement::default(),
    }
}

impl Statement {
    /// With the names that the source's tables really have, which are those in its rows events.
    #[must_use]
    pub fn in_case(mut self, case: NameCase) -> Self {
        if case == NameCase::Lower {
            let tables = self.changes.iter_mut().chain(&mut self.reads);
            let names = tables.flat_map(|name| [&mut name.database, &mut name.table]);
            names.chain(&mut self.database).for_each(|name| *name = name.to_lowercase());
        }
        self
    }

    fn unnamed_among(&self, databases: &[&[u8]]) -> Vec<String> {
        let is_named = |database: &String| {
            let mut named = self.changes.iter().chain(&self.reads);
            named.any(|name| name.database.eq_ignore_ascii_case(database))
        };
        let databases = databases.iter().map(|name| String::from_utf8_lossy(name).into_owned());
        databases.filter(|database| !is_named(database)).collect()
    }
}

/// Its methods give `None` for text that they cannot follow.
struct Parser<'a> {
    tokens: Tokens<'a>,
    default_database: &'a str,
    found: Statement,
}

impl Parser<'_> {
    fn statement(&mut self) -> Option<Kind> {
        const BY_PHRASE: [(&str, Kind); 15] = [
            ("BEGIN", Kind::Begin),
            ("COMMIT", Kind::Commit),
            ("ROLLBACK TO", Kind::Savepoint),
            ("ROLLBACK", Kind::Rollback),
            ("SAVEPOINT", Kind::Savepoint),
            ("RELEASE SAVEPOINT", Kind::Savepoint),
            ("XA START", Kind::XaStart),
            ("XA END", Kind::XaEnd),
            ("XA COMMIT", Kind::XaCommit),
            ("XA ROLLBACK", Kind::XaRollback),
            ("SET PASSWORD", Kind::Account),
            ("SET DEFAULT ROLE", Kind::Account),
            ("RENAME USER", Kind::Account),
            ("INSTALL", Kind::Server),
            ("UNINSTALL", Kind::Server),
        ];
        if let Some((_, kind)) = BY_PHRASE.iter().find(|(phrase, _)| self.tokens.eat(phrase)) {
            return Some(*kind);
        }
        let first = self.tokens.next()?;
        match first.text.to_ascii_uppercase().as_slice() {
            b"CREATE" => self.definition(Verb::Create),
            b"ALTER" => self.definition(Verb::Alter),
            b"DROP" => self.definition(Verb::Drop),
            b"RENAME" => self.rename(),
            b"TRUNCATE" => self.truncate(),
            b"ANALYZE" | b"OPTIMIZE" | b"REPAIR" | b"FLUSH" => self.maintenance(),
            b"GRANT" | b"REVOKE" => self.grant(),
            b"INSERT" | b"REPLACE" => self.insert(),
            b"UPDATE" => self.update(),
            b"DELETE" => self.delete(),
            b"WITH" => self.with(),
            b"LOAD" => self.load(),
            _ => None,
        }
    }

    /// `name` or `database.name`. The database is empty if neither it nor a default is given.
    fn qualified_name(&mut self) -> Option<TableName> {
        // 5.7 takes `.name` for a table of the default database.
        self.tokens.eat(".");
        let first = self.tokens.name()?;
        Some(if self.tokens.eat(".") && !self.tokens.eat("*") {
            TableName { database: first, table: self.tokens.name()? }
        } else {
            TableName { database: self.default_database.into(), table: first }
        })
    }

    fn table(&mut self) -> Option<TableName> {
        self.qualified_name().filter(|name| !name.database.is_empty())
    }

    fn changed_table(&mut self) -> Option<()> {
        let table = self.table()?;
        self.found.changes.push(table);
        Some(())
    }
}
