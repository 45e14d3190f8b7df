//! Guards tables that have columns of their own at the target, in a log that has no names.
//!
//! A column that the source adds lands behind those, so by position its values would go into one of
//! them. Only the table's next rows show that, and they may come many restarts later.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::layout::Layout;
use crate::filter::statement::{Kind, Object, TableName, Tokens, Verb};
use crate::pipeline::output::Statement;
use crate::pipeline::{Failure, Handle};

/// What else a table can be given. All are reserved words.
const NOT_COLUMNS: [&str; 10] = [
    "CHECK",
    "CONSTRAINT",
    "FOREIGN",
    "FULLTEXT",
    "INDEX",
    "KEY",
    "PARTITION",
    "PRIMARY",
    "SPATIAL",
    "UNIQUE",
];

type ByTable = BTreeMap<String, BTreeSet<String>>;

/// For each table, the columns that the source's DDL has named since its last rows.
pub(super) struct Appended(pub Arc<Handle>);

impl Appended {
    /// Comes before the target runs `statement`, and does no harm if it comes twice.
    pub fn note(&self, statement: &Statement<'_>) -> Result<(), Failure> {
        let Kind::Ddl(verb, Object::Table) = statement.class.kind else { return Ok(()) };
        let (tables, mut all) = (&statement.class.changes, self.saved());
        match (verb, &tables[..], &statement.class.reads[..]) {
            (Verb::Alter, [table, others @ ..], _) => {
                let added = new_columns(Tokens::of(&statement.query));
                all.entry(table.to_string()).or_default().extend(added);
                others.iter().for_each(|renamed| inherit(&mut all, table, renamed));
            }
            (Verb::Create, [table], [like]) => inherit(&mut all, like, table),
            (Verb::Rename, ..) => {
                tables.as_chunks().0.iter().for_each(|[old, new]| inherit(&mut all, old, new));
            }
            (Verb::Drop, ..) => tables.iter().for_each(|it| drop(all.remove(&it.to_string()))),
            _ => {}
        }
        all.retain(|_, columns| !columns.is_empty());
        self.save(all)
    }

    /// Fails unless the log's rows reach the columns that were added to their table.
    pub fn check(&self, layout: &Layout) -> Result<(), Failure> {
        let source = &layout.source;
        let table = format!("{}.{}", source.database, source.name);
        let Some(added) = self.0.state().saved.appended.get(&table).cloned() else { return Ok(()) };
        let mut unreached = layout.schema.columns.iter().skip(source.columns.len());
        if !source.has_names
            && let Some(column) = unreached.find(|it| added.contains(&it.name.to_lowercase()))
        {
            return Err(Failure::halt(format!(
                "{table} differs at the target: the source's new column `{}` stands behind columns \
                 of the target's own, and the log has no names; move those to the end",
                column.name
            )));
        }
        let mut all = self.saved();
        all.remove(&table);
        self.save(all)
    }

    fn saved(&self) -> ByTable {
        self.0.state().saved.appended.clone()
    }

    fn save(&self, all: ByTable) -> Result<(), Failure> {
        let mut state = self.0.state();
        if state.saved.appended == all {
            return Ok(());
        }
        let saved = self.0.save(&mut state, |saved| saved.appended = all);
        saved.map_err(|error| Failure::passing(error.to_string()))
    }
}

fn inherit(all: &mut ByTable, from: &TableName, to: &TableName) {
    let columns = all.get(&from.to_string()).cloned().unwrap_or_default();
    all.entry(to.to_string()).or_default().extend(columns);
}

/// The names, in lower case, that an ALTER TABLE adds or changes a column to.
fn new_columns(mut tokens: Tokens<'_>) -> Vec<String> {
    let (mut names, mut depth, mut is_in_list) = (Vec::new(), 0, false);
    loop {
        let is_named_next = if tokens.eat_any(&["ADD COLUMN (", "ADD ("]) {
            (depth, is_in_list) = (1, true);
            true
        } else if tokens.eat_any(&["CHANGE COLUMN", "CHANGE", "RENAME COLUMN"]) {
            tokens.next();
            tokens.eat("TO");
            true
        } else {
            tokens.eat_any(&["ADD COLUMN", "ADD"]) || is_in_list && depth == 1 && tokens.eat(",")
        };
        if is_named_next && !tokens.eat_any(&NOT_COLUMNS) {
            names.extend(tokens.name().map(|name| name.to_lowercase()));
        }
        match tokens.peek().map(|token| token.text) {
            None => return names,
            Some(_) if is_named_next => continue,
            Some(b"(") => depth += 1,
            Some(b")") => depth -= 1,
            Some(_) => {}
        }
        is_in_list &= depth > 0;
        tokens.next();
    }
}

#[cfg(test)]
mod tests {
    use binrelay_protocol::event::Query;

    use super::*;

    #[test]
    fn only_the_names_of_columns_count() {
        let text =
            b"ALTER TABLE t ADD A INT COMMENT 'ADD x', ADD KEY x (a, x), ADD COLUMN `key` INT, \
            ADD (b DECIMAL(5, 2), UNIQUE (a, x), c INT), CHANGE x d INT, RENAME COLUMN x TO e, \
            DROP x, RENAME TO x";
        let query =
            Query { thread_id: 1, error_code: 0, status_variables: &[], database: &[], text };
        assert_eq!(new_columns(Tokens::of(&query)), ["a", "key", "b", "c", "d", "e"]);
    }
}
