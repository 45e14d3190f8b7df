//! Checks, before the commit, that the target has worked out the stored generated columns that the
//! source logged.
//!
//! From 8.0 on a server ignores such a value in a rows event. The log often lacks the time zone and
//! the locale that the writer computed it under, so the target's can differ.

use std::collections::BTreeMap;
use std::sync::Arc;

use binrelay_protocol::quote;

use super::key;
use super::lanes::RowChange;
use super::layout::Layout;
use crate::change::{Cell, Cells, Image};
use crate::schema::KeyPart;

/// The server tries each condition of a query on each row that it finds.
const ROWS_PER_QUERY: usize = 100;
/// What a query spends on a row besides its key and its values.
const OVERHEAD: usize = 24;

pub(crate) const PLAIN_FIX: &str = "at the target, make it a plain column with ALTER TABLE ... \
    MODIFY, and it takes the source's values";

#[derive(Default)]
pub(crate) struct ExpectedValues {
    /// By table, then by the condition for a key: the condition that the row's last change meets.
    tables: BTreeMap<String, (Arc<Layout>, BTreeMap<String, String>)>,
    pub size: usize,
}

impl ExpectedValues {
    pub fn note(&mut self, change: &RowChange<'_>) {
        let layout = change.layout;
        let Some(after) = change.after.filter(|_| !layout.checked_columns.is_empty()) else {
            return;
        };
        let parts = &layout.table.primary_key;
        let keyed = [Some(after), change.before].into_iter().flatten();
        let Some(key) = keyed.filter_map(|image| key::tuple(&layout.table, parts, &image)).next()
        else {
            return;
        };
        let names = quote::names(parts.iter().map(|it| &*layout.table.columns[it.column].name));
        let key = format!("({names}) = {key}");
        let values = layout.checked_columns.iter().filter_map(|&at| has_value(layout, &after, at));
        let values = Vec::from_iter(values).join(" AND ");
        let table = self.tables.entry(layout.schema.quoted.clone());
        let (_, rows) = table.or_insert_with(|| (layout.clone(), BTreeMap::new()));
        if values.is_empty() {
            rows.remove(&key);
        } else {
            self.size += key.len() + values.len() + OVERHEAD;
            rows.insert(key, values);
        }
    }

    /// Queries that find no row if all is well, each with what it means if one does.
    pub fn take(&mut self) -> Vec<(String, String)> {
        let mut queries = Vec::new();
        for (table, (layout, rows)) in std::mem::take(self).tables {
            let names = layout.checked_columns.iter().map(|&at| &*layout.table.columns[at].name);
            let problem = format!(
                "the target works out another value for {} of {} than the source logged, as happens \
                 when the log lacks the writer's time zone or locale; {PLAIN_FIX}",
                quote::names(names),
                layout.table.name
            );
            let wrong = rows.iter().map(|(key, values)| format!("{key} AND NOT ({values})"));
            for some in Vec::from_iter(wrong).chunks(ROWS_PER_QUERY) {
                let query = format!("SELECT 1 FROM {table} WHERE {} LIMIT 1", some.join(" OR "));
                queries.push((query, problem.clone()));
            }
        }
        queries
    }
}

/// `None` if the image lacks the column.
fn has_value(layout: &Layout, image: &Image<'_>, column: usize) -> Option<String> {
    let name = layout.table.columns[column].quoted();
    if image.cell(column) == Cell::Null {
        return Some(format!("{name} <=> NULL"));
    }
    let part = KeyPart { column, prefix: None, descending: false };
    Some(format!("{name} <=> {}", key::tuple(&layout.table, &[part], image)?))
}
