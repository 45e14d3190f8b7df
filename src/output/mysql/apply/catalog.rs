//! The target's tables, as it has them now.
//!
//! DDL is applied in its place in the stream, so "now" at the target is "then" at the source.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use crate::client::{Feature, Session};
use crate::config::Method;
use crate::ddl::{ColumnDefinition, IndexKind, NameCase, TableName};
use crate::output::Failure;
use crate::schema::{self, Index, Reference, Table};
use crate::tables::Triggers;

/// A table, with what the applier needs to know of it for each rows event.
#[derive(Debug, Default)]
pub(crate) struct TargetTable {
    table: Table,
    /// Its name, with its database.
    pub quoted: String,
    /// It has an expression that the server works out again for a rows event.
    pub computes: bool,
    /// Such an expression depends on the session's time zone, and its value is kept or checked.
    pub reads_time_zone: bool,
    /// An index holds the value of such an expression, and the row does not.
    pub indexes_expression: bool,
    /// Its stored generated columns, if the server works them out again.
    pub recomputed: Vec<Recomputed>,
    /// A foreign key could refer to values that are not unique.
    pub has_plain_index: bool,
    /// The place of its AUTO_INCREMENT column.
    pub auto_increment: Option<usize>,
    pub references: References,
    pub method: Method,
}

#[derive(Debug)]
pub(crate) struct Recomputed {
    pub column: usize,
    pub reads_time_zone: bool,
    /// It can depend on a setting that is not logged with every transaction.
    pub reads_session: bool,
}

/// These depend on `lc_time_names` or `default_week_format`.
const LOCALIZED_FUNCTIONS: [&str; 4] = ["dayname", "monthname", "date_format", "week"];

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
    /// Triggers are no obstacle: rows events do not fire them, and SQL is not sent to their tables.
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
    /// Those that were read only for their definitions.
    looked_at: HashMap<TableName, Arc<TargetTable>>,
    /// By name in lower case.
    references: Option<HashMap<TableName, References>>,
    method: Method,
    refuses_triggers: bool,
    /// Read only if it does.
    triggers: Option<Triggers>,
}

impl TargetTables {
    pub fn new(method: Method) -> Self {
        Self { method, refuses_triggers: method == Method::Sql, ..Self::default() }
    }

    /// For a caller that also reads tables which it does not write.
    #[must_use]
    pub fn with_triggers(self) -> Self {
        Self { refuses_triggers: false, ..self }
    }

    pub fn known(&self, name: &TableName) -> Option<Arc<TargetTable>> {
        self.tables.get(name).cloned()
    }

    /// Only its definition counts.
    pub fn seen(&self, name: &TableName) -> Option<Arc<TargetTable>> {
        self.tables.get(name).or_else(|| self.looked_at.get(name)).cloned()
    }

    /// Reads the definition of a table that need not be fit to be written.
    pub fn look_at(
        &mut self,
        server: &mut Session,
        name: &TableName,
    ) -> Result<Option<Arc<TargetTable>>, Failure> {
        let Some(table) = schema::load_one(server, name)? else { return Ok(None) };
        let table =
            Arc::new(TargetTable { table, quoted: name.quoted(), ..TargetTable::default() });
        self.looked_at.insert(name.clone(), table.clone());
        Ok(Some(table))
    }

    pub fn read(
        &mut self,
        server: &mut Session,
        name: &TableName,
    ) -> Result<Arc<TargetTable>, Failure> {
        let Some(mut table) = schema::load_one(server, name)? else {
            return Err(Failure::fatal(format!(
                "the target has no table {name}, or does not let this user see it; create it, grant \
                 its privileges, or list it in `exclude_tables`"
            )));
        };
        schema::load_true_members(server, &mut table)?;
        if self.refuses_triggers {
            self.check_no_triggers(server, &table.name)?;
        }
        let computed = table.definition.parsed.computed();
        let auto_increment = (table.definition.parsed.columns().find(|it| it.auto_increment))
            .and_then(|column| table.position(&column.name));
        let has_plain_index =
            table.definition.parsed.indexes().any(|it| it.kind == IndexKind::Plain);
        let table = Arc::new(TargetTable {
            quoted: name.quoted(),
            computes: !computed.is_empty(),
            reads_time_zone: computed
                .iter()
                .any(|it| it.reads_time_zone && (it.is_kept || it.is_check)),
            indexes_expression: computed.iter().any(|it| it.is_only_in_index),
            recomputed: if server.has(Feature::DataDictionary) || self.method == Method::Sql {
                stored_columns(&table, self.method)
            } else {
                Vec::new()
            },
            has_plain_index,
            auto_increment,
            method: self.method,
            references: self.references_of(server, &table)?,
            table,
        });
        self.tables.insert(name.clone(), table.clone());
        Ok(table)
    }

    fn check_no_triggers(&mut self, server: &mut Session, name: &TableName) -> Result<(), Failure> {
        let triggers = match &self.triggers {
            Some(known) => known,
            None => self.triggers.insert(Triggers::load(server)?),
        };
        triggers.check_none(name, &server.server.endpoint.user).map_err(Failure::fatal)
    }

    fn references_of(
        &mut self,
        server: &mut Session,
        table: &Table,
    ) -> Result<References, Failure> {
        let is_child = table.definition.parsed.foreign_keys().next().is_some();
        let name = table.name.clone().in_case(NameCase::Lower);
        let known = match &self.references {
            None => self.references.insert(read_references(server)?),
            Some(known) => {
                // A child that is newer than the list has a parent whose changes may wait in a merge.
                let mut parents = table.definition.parsed.foreign_keys().map(|key| {
                    let database = key.parent_database.as_ref().unwrap_or(&name.database);
                    TableName::new(database, &key.parent_table).in_case(NameCase::Lower)
                });
                let is_new = is_child && !known.contains_key(&name)
                    || parents.any(|parent| !known.contains_key(&parent));
                if is_new && read_references(server)? != *known {
                    return Err(Failure::RetryNow);
                }
                known
            }
        };
        Ok(known.get(&name).copied().unwrap_or_default())
    }
}

fn read_references(server: &mut Session) -> Result<HashMap<TableName, References>, Failure> {
    let mut all = HashMap::new();
    for Reference { child, parent, cascades } in schema::references(server)? {
        let of_parent = if cascades { References::Cascading } else { References::Checked };
        for (name, role) in [(child, References::Checked), (parent, of_parent)] {
            let known = all.entry(name.in_case(NameCase::Lower)).or_default();
            *known = role.max(*known);
        }
    }
    Ok(all)
}

fn stored_columns(table: &Table, method: Method) -> Vec<Recomputed> {
    let (parsed, mut stored) = (&table.definition.parsed, Vec::new());
    let computed = parsed.computed();
    for column in parsed.columns() {
        if let Some(generated) = column.generated.as_ref().filter(|it| it.is_stored)
            && let Some(at) = table.position(&column.name)
        {
            let reads_time_zone =
                computed.iter().any(|it| it.owner == column.name && it.reads_time_zone);
            let expression = &generated.expression;
            let reads_generated =
                |it: &ColumnDefinition| it.generated.is_some() && expression.may_read(&it.name);
            // SQL cannot write a zero date under a mode that forbids it, as a rows event can.
            let reads_date = |it: &ColumnDefinition| {
                it.data_type.name.starts_with("date") && expression.may_read(&it.name)
            };
            let reads_session = reads_time_zone
                || method == Method::Sql && parsed.columns().any(reads_date)
                || LOCALIZED_FUNCTIONS.iter().any(|function| expression.calls(function))
                || parsed.columns().any(reads_generated);
            stored.push(Recomputed { column: at, reads_time_zone, reads_session });
        }
    }
    stored
}
