//! Updates and deletes in a shard that has no key, and lacks some of the merged table's columns.
//!
//! The target finds such a row by the shard's columns alone. If two rows are equal in those and differ
//! in the others, it might take another shard's, so the table is copied again instead.

use std::sync::Arc;

use binrelay_protocol::event::{ColumnType, RowsKind};

use super::Routed;
use crate::change::{Cell, Cells, Image, MappedTable, TableRows};
use crate::ddl::{DefaultValue, TableName};
use crate::output::mysql::key_tuple;
use crate::output::{Failure, Origin};
use crate::schema::spec::TableState;
use crate::schema::{self, KeyPart, Table};
use crate::tables::{Field, Projection, Queries};

const ROWS_PER_QUERY: usize = 200;

/// The end of a query for rows that the shard cannot tell apart, though they differ.
pub(super) type Lookalikes = Option<Arc<str>>;

impl Routed {
    /// Says whether the rows can be written. If not, a refresh takes their place.
    pub(super) fn finds_own_rows(
        &mut self,
        rows: &TableRows<'_>,
        table: &Arc<MappedTable>,
        origin: &Origin<'_>,
    ) -> Result<bool, Failure> {
        let (shard, into) = (&rows.table.name, &table.name);
        if rows.rows.kind == RowsKind::Insert || !table.primary_key.is_empty() {
            return Ok(true);
        }
        let mut known = std::mem::take(&mut self.lookalikes);
        let grouping = known.get_or_try(rows.table, || self.grouping(shard, table)).cloned();
        self.lookalikes = known;
        let Some(grouping) = grouping? else { return Ok(true) };
        if !self.has_lookalikes(rows, table, &grouping)? {
            return Ok(true);
        }
        let reason = format!(
            "it has no key, and a row that it changes looks like another in {into} but for columns that it lacks"
        );
        if let Some(other) = self.other_writers(shard)?.first() {
            return Err(Failure::fatal(format!(
                "pipeline {other} also writes {into}, and {shard} cannot be applied, since {reason}; make that \
                 change at the target yourself, and skip it"
            )));
        }
        origin.refresh(shard, &reason).map(|()| false)
    }

    fn has_lookalikes(
        &mut self,
        rows: &TableRows<'_>,
        table: &Table,
        grouping: &str,
    ) -> Result<bool, Failure> {
        let Some(target) = self.inner.sql_session()? else { return Ok(false) };
        let mut conditions = Vec::new();
        for row in rows.changes()? {
            conditions.extend(row?.before.map(|image| resembles(table, &image)));
        }
        for some in conditions.chunks(ROWS_PER_QUERY) {
            let (into, any) = (table.name.quoted(), some.join(" OR "));
            if !target.rows(format!("SELECT 1 FROM {into} WHERE {any} {grouping}"))?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn grouping(&mut self, shard: &TableName, table: &Table) -> Result<Lookalikes, Failure> {
        if !self.routing.is_into_sql() || !self.is_shard(shard)? {
            return Ok(None);
        }
        let target = self.inner.sql_session()?;
        let Some(there) = target.map(|it| schema::load_one(it, &table.name)).transpose()?.flatten()
        else {
            return Ok(None);
        };
        let there = Projection { key: None, ..there.into() };
        let stored = there.columns.iter().filter(|it| !it.generated).cloned();
        let (own, mut others): (Vec<_>, Vec<_>) =
            stored.partition(|it| table.column(&it.name).is_some());
        if !others.is_empty() {
            let of_shards = self.columns_of_shards(&table.name)?;
            let is_in_shard = |column: &Field| of_shards.iter().any(|name| column.is_named(name));
            others.retain(|column| is_in_shard(column) || !is_filled_by_target(&there, column));
        }
        if others.is_empty() || own.is_empty() {
            return Ok(None);
        }
        let hash = |columns| Queries(&Projection { columns, ..there.clone() }).identity();
        let (own, others) = (hash(own), hash(others));
        Ok(Some(format!("GROUP BY {own} HAVING MIN({others}) <> MAX({others}) LIMIT 1").into()))
    }

    fn columns_of_shards(&self, into: &TableName) -> Result<Vec<String>, Failure> {
        let mut names = Vec::new();
        for (name, state) in self.routing.shards(into, self.routing.now()?)? {
            if let TableState::Known(spec) = state {
                names.extend(spec.table(&name).columns.into_iter().map(|column| column.name));
            }
        }
        Ok(names)
    }
}

/// Whether the target gives each row a value of its own there, which says nothing of its shard.
fn is_filled_by_target(table: &Table, column: &Field) -> bool {
    table.definition.parsed.columns().filter(|it| column.is_named(&it.name)).any(|it| {
        it.auto_increment
            || it.stamps_updates
            || matches!(it.default, Some(DefaultValue::Now | DefaultValue::Expression(_)))
    })
}

/// A condition that the row meets, and few others. It leaves out the types that do not compare simply.
fn resembles(table: &Table, image: &Image<'_>) -> String {
    use ColumnType as T;
    let mut parts = vec!["TRUE".to_owned()];
    for (at, (column, cell)) in table.columns.iter().zip(image.cells()).enumerate() {
        let is_simple =
            matches!(column.kind, T::Int { .. } | T::Decimal { .. } | T::VarChar { .. });
        if is_simple && !column.is_hidden() && !column.generated && cell != Cell::Absent {
            let part = KeyPart { column: at, prefix: None, descending: false };
            let value = key_tuple(table, &[part], image);
            parts.extend(value.map(|value| format!("{} = {value}", column.quoted())));
        }
    }
    format!("({})", parts.join(" AND "))
}
