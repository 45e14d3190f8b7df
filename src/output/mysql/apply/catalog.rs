//! The target's tables, as it has them now.
//!
//! DDL is applied in its place in the stream, so "now" at the target is "then" at the source.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use crate::client::Session;
use crate::ddl::{NameCase, TableName};
use crate::output::Failure;
use crate::schema::{self, Index, Reference, Table};

/// A table, with what the applier needs to know of it for each rows event.
#[derive(Debug, Default)]
pub(crate) struct TargetTable {
    table: Table,
    /// Its name, with its database.
    pub quoted: String,
    /// It has an expression that the server works out again for a rows event.
    pub computes: bool,
    /// Such an expression depends on the session's time zone.
    pub reads_time_zone: bool,
    /// An index holds the value of such an expression, and the row does not.
    pub indexes_expression: bool,
    pub references: References,
}

/// What foreign keys make of a table.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum References {
    #[default]
    None,
    /// It is a parent or a child.
    Checked,
    /// It is a parent whose changes reach its children.
    Cascading,
}

impl Deref for TargetTable {
    type Target = Table;

    fn deref(&self) -> &Table {
        &self.table
    }
}

impl TargetTable {
    /// For a table that the open transaction creates, and which cannot be looked up until it ends.
    pub fn being_created() -> Self {
        Self { table: Table { is_transactional: true, ..Table::default() }, ..Self::default() }
    }

    /// The index by which the server finds the row of an event.
    pub fn key(&self) -> Option<&Index> {
        self.identifying_keys().next()
    }

    /// Whether only the last change to each key matters, and keys can be changed in any order.
    /// Triggers are no obstacle, since rows events do not fire them.
    pub fn allows_merging(&self) -> bool {
        self.is_transactional
            && self.references == References::None
            && self.unique_keys.len() == 1
            && self.key().is_some()
    }

    /// Whether its first column is a key that the server made up.
    pub fn has_generated_key(&self) -> bool {
        self.definition
            .parsed
            .columns()
            .next()
            .is_some_and(|it| it.name == "my_row_id" && it.invisible)
    }
}

/// Reads tables, and keeps them until the next DDL.
#[derive(Default)]
pub(crate) struct TargetTables {
    tables: HashMap<TableName, Arc<TargetTable>>,
    /// By name in lower case.
    references: Option<HashMap<TableName, References>>,
}

impl TargetTables {
    pub fn known(&self, name: &TableName) -> Option<Arc<TargetTable>> {
        self.tables.get(name).cloned()
    }

    pub fn read(
        &mut self,
        server: &mut Session,
        name: &TableName,
    ) -> Result<Arc<TargetTable>, Failure> {
        let Some(table) = schema::load_one(server, name)? else {
            return Err(Failure::fatal(format!(
                "the target has no table {name}, or does not let this user see it; create it, grant \
                 its privileges, or list it in `exclude_tables`"
            )));
        };
        let computed = table.definition.parsed.computed();
        let table = Arc::new(TargetTable {
            quoted: name.quoted(),
            computes: !computed.is_empty(),
            reads_time_zone: computed.iter().any(|it| it.reads_time_zone),
            indexes_expression: computed.iter().any(|it| it.is_only_in_index),
            references: self.references_of(server, name)?,
            table,
        });
        self.tables.insert(name.clone(), table.clone());
        Ok(table)
    }

    fn references_of(
        &mut self,
        server: &mut Session,
        name: &TableName,
    ) -> Result<References, Failure> {
        if self.references.is_none() {
            let mut all = HashMap::new();
            for Reference { child, parent, cascades } in schema::references(server)? {
                let of_parent = if cascades { References::Cascading } else { References::Checked };
                for (name, role) in [(child, References::Checked), (parent, of_parent)] {
                    let known = all.entry(name.in_case(NameCase::Lower)).or_default();
                    *known = role.max(*known);
                }
            }
            self.references = Some(all);
        }
        let name = name.clone().in_case(NameCase::Lower);
        Ok(self.references.as_ref().and_then(|all| all.get(&name)).copied().unwrap_or_default())
    }
}
