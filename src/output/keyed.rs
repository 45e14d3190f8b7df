//! A copy into an output that keeps each row under its key, as Redis does.
//!
//! Each chunk is committed together with its last key, and a later pass goes on from there. Rows
//! may so come from several snapshots, and the log takes over after the oldest: a whole row that
//! is written again ends up the same. If the log between them has anything else, the copy begins
//! afresh.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::Result;
use binrelay_protocol::gtid::GtidSet;

use super::failure::Failure;
use super::loader::{Loader, Pass, Work};
use super::unfinished::{Claim, Reached, Unfinished};
use crate::change::Selected;
use crate::client::{Row, Session};
use crate::ddl::TableName;
use crate::schema::Table;
use crate::tables::{Field, KeyRange, Projection, Snapshot};

/// An output that takes a copy's rows into its open batch. A change from the log that comes later
/// must replace what the copy wrote, even if the copy already shows it.
pub(crate) trait KeyedStore {
    fn has_rows(&mut self, table: &TableName) -> Result<bool, Failure>;

    fn empty(&mut self, table: &TableName) -> Result<(), Failure>;

    /// Comes before the table's rows.
    fn begin(&mut self, table: &Table) -> Result<(), Failure>;

    fn add(&mut self, row: Selected<'_>) -> Result<(), Failure>;
}

pub(crate) struct KeyedLoader<S> {
    store: S,
    unfinished: Unfinished,
}

impl<S: KeyedStore> KeyedLoader<S> {
    pub fn new(store: S) -> Self {
        Self { store, unfinished: Unfinished::default() }
    }

    fn claimed(&self) -> impl Iterator<Item = TableName> {
        self.unfinished.claims.iter().map(Claim::name)
    }

    /// Claims every table, and empties those that have rows.
    fn begin_afresh(&mut self, pass: &Pass<'_>, since: &GtidSet) -> Result<Reached> {
        let mut to_empty: BTreeSet<_> = self.claimed().collect();
        for table in &pass.catalog.tables {
            if !to_empty.contains(&table.name) && self.store.has_rows(&table.name)? {
                pass.may_empty(&table.name)?;
                to_empty.insert(table.name.clone());
            }
        }
        for name in to_empty {
            self.store.empty(&name)?;
            (pass.save)(&self.unfinished)?;
        }
        let tables = pass.catalog.tables.iter();
        self.unfinished.claims = tables.map(|table| Claim::new(&table.name, None)).collect();
        Ok(Reached { since: since.clone(), ..Reached::default() })
    }
}

impl<S: KeyedStore> Loader for KeyedLoader<S> {
    fn prepare(&mut self, _: &Pass<'_>, _: &mut Session, unfinished: Unfinished) -> Result<()> {
        self.unfinished = unfinished;
        Ok(())
    }

    fn plan(&mut self, pass: &Pass<'_>, snapshot: &GtidSet) -> Result<Work> {
        let claimed: BTreeSet<_> = self.claimed().collect();
        let has_all = pass.catalog.tables.iter().all(|table| claimed.contains(&table.name));
        let reached = match self.unfinished.reached.take() {
            Some(reached) if has_all && (pass.is_repeatable)(&reached.since, snapshot)? => reached,
            _ => self.begin_afresh(pass, snapshot)?,
        };
        pass.meter.kept(reached.rows);
        let tables = self.claimed().skip(reached.tables).collect();
        Ok(Work { tables, since: self.unfinished.reached.insert(reached).since.clone() })
    }

    fn load(&mut self, pass: &Pass<'_>, table: &Projection, snapshot: &mut Snapshot) -> Result<()> {
        let mut reached = self.unfinished.reached.clone().unwrap_or_default();
        // Claims on tables that are no longer wanted are passed over.
        let passed = self.claimed().skip(reached.tables).take_while(|it| *it != table.name).count();
        reached.tables += passed;
        reached.after.take_if(|_| passed > 0);

        self.store.begin(table)?;
        let by_label = |field: &Field| Field { by_number: false, ..field.clone() }.read();
        let values: Vec<_> = table.columns.iter().map(by_label).collect();
        let rest = KeyRange { after: reached.after.clone(), through: None };
        let mut chunker = pass.meter.chunker(table, rest);
        while let Some(chunk) = chunker.next(&mut snapshot.session)? {
            let started = Instant::now();
            let stall = snapshot.stall.clone();
            let add = |row: Row| Ok(stall.during(|| self.store.add(Selected(&row.values)))?);
            let rows = snapshot.read(table, &values, &table.within(&chunk), add)?;
            reached.rows += rows;
            reached.tables += usize::from(chunk.through.is_none());
            reached.after = chunk.through;
            self.unfinished.reached = Some(reached.clone());
            stall.during(|| (pass.save)(&self.unfinished))?;
            chunker.record(rows, started.elapsed());
            pass.meter.wrote(rows, started)?;
        }
        Ok(())
    }

    fn finish(&mut self, _: &Pass<'_>) -> Result<()> {
        Ok(())
    }
}
