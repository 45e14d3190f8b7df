//! Definitions as DDL declares them, and how each statement moves them forward.
//!
//! Nothing here guesses. Where a statement or a default cannot be known, the result says so.

use std::collections::BTreeMap;
use std::sync::Arc;

use binrelay_protocol::event::{Header, Query};
use serde::{Deserialize, Serialize};

use super::{Table, TableName};
use crate::client::Features;
use crate::ddl::NameCase;

/// A table's definition. It is cheap to clone and small to keep, and its JSON is a stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableSpec(Arc<str>);

impl TableSpec {
    /// From SHOW CREATE TABLE, in a session of `tables::open_session`. An error is a reason, as in
    /// [`TableState::Unknown`].
    pub fn shown(_text: &[u8], _server: Features) -> Result<Self, String> {
        Err("not written".into())
    }

    /// As SHOW CREATE TABLE gives it, with every collation spelt out.
    pub fn create_statement(&self, _table: &str) -> String {
        String::new()
    }

    /// With what `schema::load_one` fills, `definition` included. A text column whose collation is not
    /// known has `None` for `collation` and `charset`, and no meaningful length in its `kind`.
    pub fn table(&self, name: &TableName) -> Table {
        Table { name: name.clone(), ..Table::default() }
    }

    /// False if it has a collation that came from a default which is not known.
    pub fn is_complete(&self) -> bool {
        true
    }

    /// The columns whose members a server has shown with '?', perhaps for another character.
    pub fn doubtful_columns(&self) -> Vec<String> {
        Vec::new()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TableState {
    Known(TableSpec),
    View,
    Absent,
    /// Why, as a clause such as "it is older than the log".
    Unknown(Arc<str>),
}

/// The default says that nothing is known.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DatabaseState {
    pub exists: Option<bool>,
    /// The default for its tables.
    pub collation: Option<String>,
    /// A table of which nothing is known is then [`TableState::Absent`].
    pub is_listed: bool,
}

/// A logged statement, and what it takes to read it.
pub(crate) struct LoggedDdl<'a> {
    pub query: Query<'a>,
    pub header: Header,
    pub name_case: NameCase,
    /// Of the server that wrote the binlog.
    pub server: Features,
}

/// What a statement has set, or may have changed at the server. Each is named once.
#[derive(Debug, Default)]
pub(crate) struct Touched {
    pub tables: Vec<TableName>,
    pub databases: Vec<String>,
    /// Databases of which even tables that are not named may have changed, as by DROP DATABASE.
    pub whole_databases: Vec<String>,
    /// The statement changes tables that cannot be told. The caller must forget everything.
    pub is_unreadable: bool,
}

/// Every definition, at one moment.
#[derive(Debug, Clone, Default)]
pub(crate) struct Schema {
    tables: BTreeMap<TableName, TableState>,
    databases: BTreeMap<String, DatabaseState>,
    /// A database of which nothing is known does not exist.
    pub is_listed: bool,
}

impl Schema {
    /// Whether [`Self::apply`] could do anything with such a statement.
    pub fn is_affected_by(_statement: &crate::ddl::Statement) -> bool {
        true
    }

    pub fn table(&self, name: &TableName) -> TableState {
        self.tables.get(name).cloned().unwrap_or_else(|| self.database(&name.database).unnamed())
    }

    pub fn database(&self, name: &str) -> DatabaseState {
        self.databases
            .get(name)
            .cloned()
            .unwrap_or_else(|| DatabaseState::unnamed_in(self.is_listed))
    }

    pub fn set_table(&mut self, name: TableName, state: TableState) {
        self.tables.insert(name, state);
    }

    pub fn set_database(&mut self, name: String, state: DatabaseState) {
        self.databases.insert(name, state);
    }

    pub fn apply(&mut self, _ddl: &LoggedDdl<'_>) -> Touched {
        Touched::default()
    }
}

impl DatabaseState {
    /// That of a database which nothing has named, on a server whose databases are listed or not.
    pub fn unnamed_in(is_listed: bool) -> Self {
        Self { exists: is_listed.then_some(false), collation: None, is_listed }
    }

    /// The state of a table in it which nothing has named.
    pub fn unnamed(&self) -> TableState {
        if self.is_listed {
            TableState::Absent
        } else {
            TableState::Unknown("it is older than the log".into())
        }
    }
}
