//! Guards tables that have columns of their own at the target, in a log that has no names.
//!
//! A column that the source adds lands behind those, so by position its values would go into one of
//! them. Only the table's next rows show that, and they may come many restarts later.

use std::sync::Arc;

use super::layout::Layout;
use crate::ddl::{self, Clause, Kind, Object, TableName, Verb};
use crate::output::{AddedColumns, Failure, Notes};

/// For each table, the columns that the source's DDL has named since its last rows, in lower case.
pub(crate) struct Appended {
    notes: Arc<dyn Notes>,
    saved: AddedColumns,
}

impl Appended {
    pub fn new(notes: Arc<dyn Notes>) -> Self {
        Self { saved: notes.added_columns(), notes }
    }

    /// Comes before the target runs `statement`, and does no harm if it comes twice.
    pub fn note(&mut self, statement: &ddl::Statement) -> Result<(), Failure> {
        let Kind::Ddl(verb, Object::Table) = statement.kind else { return Ok(()) };
        let mut all = self.saved.clone();
        match (verb, &statement.changes[..], &statement.reads[..]) {
            (Verb::Alter, [table, ..], _) => {
                let added = statement.clauses().iter().filter_map(Clause::column_named);
                all.entry(table.to_string()).or_default().extend(added.map(str::to_lowercase));
            }
            (Verb::Create, [table], [like]) => inherit(&mut all, like, table),
            (Verb::Drop, tables, _) => {
                tables.iter().for_each(|it| drop(all.remove(&it.to_string())))
            }
            _ => {}
        }
        statement.renames().into_iter().for_each(|(old, new)| inherit(&mut all, old, new));
        all.retain(|_, columns| !columns.is_empty());
        self.save(all)
    }

    /// Fails unless the log's rows reach the columns that were added to their table.
    pub fn check(&mut self, layout: &Layout) -> Result<(), Failure> {
        let (source, table) = (&layout.source, layout.source.to_string());
        let Some(added) = self.saved.get(&table) else { return Ok(()) };
        let mut unreached = layout.schema.columns.iter().skip(source.columns.len());
        if !source.has_names
            && let Some(column) = unreached.find(|it| added.contains(&it.name.to_lowercase()))
        {
            return Err(Failure::fatal(format!(
                "{table} differs at the target: the source's new column `{}` stands behind columns \
                 of the target's own, and the log has no names; move those to the end",
                column.name
            )));
        }
        let mut all = self.saved.clone();
        all.remove(&table);
        self.save(all)
    }

    fn save(&mut self, all: AddedColumns) -> Result<(), Failure> {
        if all != self.saved {
            let saved = self.notes.set_added_columns(all.clone());
            saved.map_err(|error| Failure::transient(error.to_string()))?;
            self.saved = all;
        }
        Ok(())
    }
}

fn inherit(all: &mut AddedColumns, from: &TableName, to: &TableName) {
    let columns = all.get(&from.to_string()).cloned().unwrap_or_default();
    all.entry(to.to_string()).or_default().extend(columns);
}
