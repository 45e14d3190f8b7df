//! Guards tables that have columns of their own at the target, in a log that has no names.
//!
//! A column that the source adds lands behind those, so by position its values would go into one of
//! them. Only the table's next rows show that, and they may come many restarts later.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::layout::Layout;
use super::server::Server;
use crate::filter::statement::{Kind, Object, TableName, Verb};
use crate::pipeline::output::Statement;
use crate::pipeline::{Failure, Handle, literal};

/// For each table that has had no rows since, the column that the source's DDL put last.
pub(super) struct Appended(pub Arc<Handle>);

/// The last column of each table that `statement` alters, or `None` where there is no such table.
pub(super) fn last_columns(
    server: &mut Server,
    statement: &Statement<'_>,
) -> Result<Vec<Option<String>>, Failure> {
    let alters = statement.class.kind == Kind::Ddl(Verb::Alter, Object::Table);
    let last = |TableName { database, table }: &TableName| {
        let answer = server.run(format!(
            "SELECT column_name FROM information_schema.columns WHERE table_schema = {} \
             AND table_name = {} ORDER BY ordinal_position DESC LIMIT 1",
            literal::text(database),
            literal::text(table)
        ))?;
        Ok(answer.rows.first().map(|record| record.text(0).to_owned()))
    };
    statement.class.changes.iter().filter(|_| alters).map(last).collect()
}

impl Appended {
    /// Once the target has run `statement`. `before` is empty if an earlier connection ran it.
    pub fn note(
        &self,
        server: &mut Server,
        statement: &Statement<'_>,
        before: &[Option<String>],
    ) -> Result<(), Failure> {
        let tables = &statement.class.changes;
        let text = String::from_utf8_lossy(statement.query.text);
        let mut columns = self.columns();
        for (at, (table, last)) in tables.iter().zip(last_columns(server, statement)?).enumerate() {
            let is_new = |last: &String| match before.get(at) {
                Some(Some(before)) => before != last,
                _ => text.contains(last),
            };
            columns.extend(last.filter(is_new).map(|last| (table.to_string(), last)));
        }
        match statement.class.kind {
            Kind::Ddl(Verb::Rename, Object::Table) => {
                for [old, new] in tables.as_chunks().0 {
                    let moved = columns.remove(&old.to_string());
                    columns.extend(moved.map(|column| (new.to_string(), column)));
                }
            }
            Kind::Ddl(Verb::Drop, Object::Table) => {
                tables.iter().for_each(|table| drop(columns.remove(&table.to_string())));
            }
            _ => {}
        }
        self.save(columns)
    }

    /// Fails unless the log's rows reach the column that was appended to their table.
    pub fn check(&self, layout: &Layout) -> Result<(), Failure> {
        let source = &layout.source;
        let table = format!("{}.{}", source.database, source.name);
        let Some(appended) = self.0.state().saved.appended.get(&table).cloned() else {
            return Ok(());
        };
        let place = layout.schema.columns.iter().position(|column| column.name == appended);
        if !source.has_names && place.is_some_and(|place| place >= source.columns.len()) {
            return Err(Failure::halt(format!(
                "{table} differs at the target: the source's new column `{appended}` stands behind \
                 columns of the target's own, and the log has no names; move those to the end"
            )));
        }
        let mut columns = self.columns();
        columns.remove(&table);
        self.save(columns)
    }

    fn columns(&self) -> BTreeMap<String, String> {
        self.0.state().saved.appended.clone()
    }

    fn save(&self, columns: BTreeMap<String, String>) -> Result<(), Failure> {
        let mut state = self.0.state();
        if state.saved.appended == columns {
            return Ok(());
        }
        let saved = self.0.save(&mut state, |saved| saved.appended = columns);
        saved.map_err(|error| Failure::passing(error.to_string()))
    }
}
