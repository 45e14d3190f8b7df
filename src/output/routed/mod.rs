//! Routes: an output behind other names.
//!
//! ```text
//! log ──────► Routed ───────────► Output
//! snapshot ─► Routing::catalog ─► Loader
//! ```
//!
//! A pipeline thinks in the source's names and its output in those of the routes, and this stands
//! between. Where several tables go to one, each is a shard, and DDL on a shard is not passed on:
//! `merge` works out what the merged table needs.

mod catalog;
mod clash;
mod databases;
mod keyless;
mod merge;
mod names;
mod reconcile;
mod statement;

use std::collections::HashMap;
use std::sync::Arc;

use binrelay_protocol::gtid::Gtid;

use super::{Checkpoint, Failure, Loader, Origin, Output, Refreshing, Writer};
use crate::change::{Change, MappedTable, PerTable, TableRows};
use crate::client::{Interrupt, Session};
use crate::ddl::{ChildKey, ForeignKey, TableName};
use crate::schema::history::History;
use crate::schema::{self, Table};

pub(crate) use clash::Inquiry;
pub(crate) use names::Routing;

pub(crate) struct Routed {
    inner: Box<dyn Output>,
    routing: Routing,
    history: Arc<History>,
    refreshing: Refreshing,
    /// What each logged table is at the output. `None` if its rows do not go there.
    tables: PerTable<Option<Arc<MappedTable>>>,
    /// By name at the output. Shards that are alike share one, so their rows are batched together.
    shapes: HashMap<TableName, Vec<Arc<MappedTable>>>,
    /// For the logged tables that have no key.
    lookalikes: PerTable<keyless::Lookalikes>,
    /// By the name of a parent at the output, the tables that go there.
    parents: HashMap<TableName, Vec<TableName>>,
    /// The target's other pipelines, as of the last DDL.
    writers: Option<Vec<Writer>>,
    /// The source transaction of the last change.
    current: Option<Gtid>,
}

impl Routed {
    /// `inner` itself, if the pipeline has no routes and hides no column.
    pub fn around(
        inner: Box<dyn Output>,
        routing: Routing,
        refreshing: Refreshing,
    ) -> Box<dyn Output> {
        let Some(history) = routing.history.clone().filter(|_| routing.pipeline.reshapes()) else {
            return inner;
        };
        let (tables, shapes, lookalikes, parents, writers, current) = Default::default();
        Box::new(Self {
            inner,
            routing,
            history,
            refreshing,
            tables,
            shapes,
            lookalikes,
            parents,
            writers,
            current,
        })
    }

    fn rows(&mut self, rows: TableRows<'_>, origin: &Origin<'_>) -> Result<(), Failure> {
        let mut tables = std::mem::take(&mut self.tables);
        let table = tables.get_or_try(rows.table, || self.at_output(rows.table)).cloned();
        self.tables = tables;
        match &table? {
            Some(table) if self.finds_own_rows(&rows, table, origin)? => {
                self.inner.write(Change::Rows(rows.with_table(table)), origin)
            }
            _ => Ok(()),
        }
    }

    fn at_output(
        &mut self,
        logged: &Arc<MappedTable>,
    ) -> Result<Option<Arc<MappedTable>>, Failure> {
        if let Some(original) = self.routing.original(&logged.name)
            && self.is_shard(&original)?
        {
            return Ok(None);
        }
        if !self.routing.concerns(&logged.name) {
            return Ok(Some(logged.clone()));
        }
        let mut table =
            Table { name: self.routing.destination(&logged.name), ..logged.table.clone() };
        if !self.routing.is_into_sql() {
            table.shard = self.routing.may_be_shard(&logged.name)?.then(|| logged.name.clone());
            return Ok(Some(logged.standing_for(table).into()));
        }
        self.follow_renames(&mut table)?;
        let shapes = self.shapes.entry(table.name.clone()).or_default();
        if !shapes.iter().any(|known| known.table == table) {
            shapes.push(logged.standing_for(table.clone()).into());
        }
        Ok(shapes.iter().find(|known| known.table == table).cloned())
    }

    /// Gives a shard's columns the names that another shard has given them at the target.
    fn follow_renames(&mut self, table: &mut Table) -> Result<(), Failure> {
        let synonyms = self.routing.synonyms(&table.name)?;
        if synonyms.is_empty() || !table.has_names {
            return Ok(());
        }
        let target = self.inner.sql_session()?;
        let Some(there) = target.map(|it| schema::load_one(it, &table.name)).transpose()?.flatten()
        else {
            return Ok(());
        };
        for at in 0..table.columns.len() {
            if let Some(twin) = synonyms.twin(&table.columns[at].name, table, &there) {
                table.columns[at].name.clone_from(&twin.name);
            }
        }
        Ok(())
    }

    fn is_shard(&mut self, name: &TableName) -> Result<bool, Failure> {
        Ok(self.routing.has_siblings(name)? || !self.other_writers(name)?.is_empty())
    }

    /// The pipelines that write where the table goes.
    fn other_writers(&mut self, name: &TableName) -> Result<Vec<String>, Failure> {
        if self.writers.is_none()
            && let Some(target) = self.inner.sql_session()?
        {
            self.writers = Some(Writer::all_but(target, &self.routing.pipeline.name)?);
        }
        let (into, is_routed) = (self.routing.destination(name), self.routing.concerns(name));
        let sharing = self.writers.iter().flatten().filter(|it| it.merges_into(&into, is_routed));
        Ok(sharing.map(|it| it.name.clone()).collect())
    }

    fn forget_tables(&mut self) {
        self.parents.clear();
        (self.tables, self.shapes, self.lookalikes) = Default::default();
    }
}

impl Output for Routed {
    fn write(&mut self, change: Change<'_>, origin: &Origin<'_>) -> Result<(), Failure> {
        let is_first = self.current.replace(origin.gtid) != Some(origin.gtid);
        match change {
            Change::Rows(_) if self.routing.pipeline.routes.is_empty() => {
                self.inner.write(change, origin)
            }
            Change::Rows(rows) => self.rows(rows, origin),
            Change::Ddl(statement) | Change::Statement(statement) => {
                self.statement(&statement, origin, is_first)
            }
        }
    }

    fn is_full(&self) -> bool {
        self.inner.is_full()
    }

    fn commit(&mut self, checkpoint: &Checkpoint) -> Result<(), Failure> {
        // A refresh may define a table anew.
        if checkpoint.details.refresh.is_some() {
            self.forget_tables();
        }
        self.inner.commit(checkpoint)
    }

    fn settle(&mut self) -> Result<(), Failure> {
        self.inner.settle()
    }

    fn keep_alive(&mut self) -> Result<(), Failure> {
        self.inner.keep_alive()
    }

    fn conflicts(&self) -> u64 {
        self.inner.conflicts()
    }

    fn show_passed(&mut self, passed: &str) -> Result<(), Failure> {
        self.inner.show_passed(passed)
    }

    fn notes(&self) -> super::Notes {
        self.inner.notes()
    }

    fn finish(&mut self) -> Result<(), Failure> {
        self.inner.finish()
    }

    fn tied_to(&mut self, tables: &[TableName]) -> Result<Vec<TableName>, Failure> {
        let there = Vec::from_iter(tables.iter().map(|name| self.routing.destination(name)));
        let mut tied = Vec::new();
        for name in self.inner.tied_to(&there)? {
            tied.extend(self.routing.sources(&name)?);
        }
        Ok(tied)
    }

    fn foreign_keys(&mut self, table: &TableName) -> Result<Option<Vec<ForeignKey>>, Failure> {
        let child = self.routing.destination(table);
        let Some(there) = self.inner.foreign_keys(&child)? else { return Ok(None) };
        let mut keys = Vec::new();
        for key in there {
            let into = key.parent(&child);
            if !self.parents.contains_key(&into) {
                self.parents.insert(into.clone(), self.routing.sources(&into)?);
            }
            for parent in self.parents[&into].iter().cloned() {
                keys.push(ForeignKey {
                    parent_database: Some(parent.database),
                    parent_table: parent.table,
                    ..key.clone()
                });
            }
        }
        Ok(Some(keys))
    }

    fn keys_to(&mut self, table: &TableName) -> Result<Vec<ChildKey>, Failure> {
        let mut keys = Vec::new();
        for (there, key) in self.inner.keys_to(&self.routing.destination(table))? {
            let (parent_database, parent_table) =
                (Some(table.database.clone()), table.table.clone());
            let key = ForeignKey { parent_database, parent_table, ..key };
            let child = self.routing.sources(&there)?.pop().unwrap_or(there);
            keys.push((child, key));
        }
        Ok(keys)
    }

    fn sql_session(&mut self) -> Result<Option<&mut Session>, Failure> {
        self.inner.sql_session()
    }

    fn loader(&self, interrupt: &Interrupt) -> anyhow::Result<Box<dyn Loader>> {
        self.inner.loader(interrupt)
    }
}
