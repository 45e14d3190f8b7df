//! Definitions as DDL declares them, and how each statement moves them forward.
//!
//! Nothing here guesses. Where a statement or a default cannot be known, the result says so.

mod alter;
mod apply;
mod column;
mod context;
mod edit;
mod foreign;
mod keys;
mod model;
mod show;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use binrelay_protocol::event::{Header, Query};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Table, TableName};
use crate::client::Features;
use crate::ddl::{Detail, Kind, NameCase, Object, Statement};
use context::Context;
use edit::Edit;
use model::Spec;

/// A reason for which a table is unknown. The members that a server then shows may be cut short.
pub(crate) const GARBLED_MEMBERS: &str = "CONVERT TO may have left members that are no text";

/// A table's definition. It is cheap to clone and small to keep, and its JSON is a stored format.
///
/// Defaults and expressions are spelt as the DDL had them, and an engine that it left out is not
/// known. So one that a server showed may differ from the same table's that the log gave.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct TableSpec(Arc<str>);

impl TableSpec {
    /// From SHOW CREATE TABLE, in a session of `tables::open_session`. An error is a reason, as in
    /// [`TableState::Unknown`].
    pub fn shown(text: &[u8], server: Features) -> Result<Self, String> {
        let context = &Context::shown(text, server);
        // No database has this name, so a parent's that is shown is kept.
        let statement = Statement::parse(text, context.dialect, " ", NameCase::AsWritten);
        let (Some(table), Some(name)) = (statement.created_table(), statement.changes.first())
        else {
            return Err(context.not_understood(&(0..text.len())));
        };
        let spec = Edit { context, name, database: &name.database, database_collation: None }
            .create(table)?;
        Ok(Self::pack(&spec))
    }

    /// As SHOW CREATE TABLE gives it, with every collation spelt out.
    pub fn create_statement(&self, table: &str) -> String {
        self.unpack().create_statement(table)
    }

    /// With what `schema::load_one` fills, `definition` included. A text column whose collation is not
    /// known has `None` for `collation` and `charset`, and no meaningful length in its `kind`.
    pub fn table(&self, name: &TableName) -> Table {
        self.unpack().table(name)
    }

    /// False if it has a collation that came from a default which is not known.
    pub fn is_complete(&self) -> bool {
        let spec = self.unpack();
        spec.collation.is_some() && spec.columns.iter().all(|column| column.charset().is_some())
    }

    /// The columns whose members a server has shown with '?', perhaps for another character.
    pub fn doubtful_columns(&self) -> Vec<String> {
        let columns = self.unpack().columns.into_iter();
        columns.filter(|column| column.doubtful_members).map(|column| column.name).collect()
    }

    #[must_use]
    pub fn with_doubtful_members(&self) -> Self {
        let mut spec = self.unpack();
        let columns = spec.columns.iter_mut().filter(|column| !column.members.is_empty());
        columns.for_each(|column| column.doubtful_members = true);
        Self::pack(&spec)
    }

    fn pack(spec: &Spec) -> Self {
        Self(serde_json::to_string(spec).expect("it has no maps").into())
    }

    fn unpack(&self) -> Spec {
        serde_json::from_str(&self.0).expect("`pack` wrote it")
    }

    /// Whether a foreign key says CASCADE or SET NULL. Only those actions are stored.
    pub fn has_cascading_keys(&self) -> bool {
        self.0.contains(r#","on_delete":""#) || self.0.contains(r#","on_update":""#)
    }

    /// Without unpacking. Within a JSON string, these quotes would have backslashes.
    fn has_foreign_keys(&self) -> bool {
        self.0.contains(r#","foreign_keys":["#)
    }
}

impl Serialize for TableSpec {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.unpack().serialize(to)
    }
}

impl<'de> Deserialize<'de> for TableSpec {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Spec::deserialize(from).map(|spec| Self::pack(&spec))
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
    /// The known tables whose foreign keys refer to each name.
    children: BTreeMap<TableName, BTreeSet<TableName>>,
    /// A database of which nothing is known does not exist.
    pub is_listed: bool,
}

impl Schema {
    /// Whether [`Self::apply`] could do anything with such a statement.
    pub fn is_affected_by(statement: &Statement) -> bool {
        use Object::{Database, Index, Table, View};
        matches!(statement.kind, Kind::Ddl(_, Database | Table | Index | View))
            || statement.detail == Detail::UnnamedTables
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
        self.forget_table(&name);
        for parent in state.parents(&name) {
            self.children.entry(parent).or_default().insert(name.clone());
        }
        self.tables.insert(name, state);
    }

    pub fn set_database(&mut self, name: String, state: DatabaseState) {
        self.databases.insert(name, state);
    }

    pub fn apply(&mut self, ddl: &LoggedDdl<'_>) -> Touched {
        apply::apply(self, ddl)
    }

    fn children_of(&self, parent: &TableName) -> Vec<TableName> {
        self.children.get(parent).into_iter().flatten().cloned().collect()
    }

    fn forget_table(&mut self, name: &TableName) {
        let Some(old) = self.tables.remove(name) else { return };
        for parent in old.parents(name) {
            if self.children.get_mut(&parent).is_some_and(|all| all.remove(name) && all.is_empty())
            {
                self.children.remove(&parent);
            }
        }
    }

    /// Returns those that had an entry.
    fn forget_tables(&mut self, database: &str) -> Vec<TableName> {
        let from_first = self.tables.range(TableName::new(database, "")..).map(|(name, _)| name);
        let names: Vec<_> = from_first.take_while(|it| it.database == database).cloned().collect();
        names.iter().for_each(|name| self.forget_table(name));
        names
    }
}

impl TableState {
    fn parents(&self, name: &TableName) -> Vec<TableName> {
        match self {
            Self::Known(spec) if spec.has_foreign_keys() => {
                spec.unpack().foreign_keys.iter().map(|key| key.parent(name)).collect()
            }
            _ => Vec::new(),
        }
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
