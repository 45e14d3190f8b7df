//! One connection's work: decides how each source transaction reaches the target.
//!
//! Most join a batch, which commits with the checkpoint. DDL and changes to non-transactional
//! tables cannot, so such a transaction runs alone, in steps that each take the next link GTID. A
//! checkpoint names it first; after a crash, the GTIDs that the target has tell which steps are done.
//! Under the method `sql`, [`in_sql`] keeps count of them.

mod in_sql;

pub(crate) mod replay;

use std::collections::HashMap;
use std::sync::Arc;

use binrelay_protocol::event::{FormatDescription, RowsKind};
use binrelay_protocol::gtid::Gtid;
use binrelay_protocol::{assigned, quote};
use parking_lot::Mutex;

use super::batch::Batch;
use super::catalog::{References, TargetTable, TargetTables};
use super::computed::PLAIN_FIX;
use super::events::binlog_statement;
use super::layout::{InheritedCharset, Layout};
use super::link::Expect;
use super::plain::held_back::HeldBack;
use super::reconcile::{self, Held, Reconciler};
use super::statement;
use super::store::Entry;
use super::system_zone::SystemZone;
use super::writer::{UTC, WriterSettings};
use crate::change::{Change, MappedTable, RowChanges, Statement, TableRows};
use crate::client::{Feature, Session};
use crate::config::{Method, OnConflict};
use crate::ddl::{CreateTable, ForeignKey, Kind, Object, TableName, Verb};
use crate::output::mysql::two_way::arbiter::Arbiter;
use crate::output::mysql::two_way::local::LocalWrites;
use crate::output::mysql::zone::SYSTEM;
use crate::output::{Checkpoint, Failure, Origin};

/// Bounds a batch whose changes merge into little.
const MOST_EVENTS: u64 = 100_000;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Batched,
    /// Each statement and each rows event is a step.
    InSteps,
    /// CREATE TABLE ... SELECT is one step, during which nothing but rows may be sent.
    Creating,
    /// The same, which the target already has.
    Created,
    /// One source transaction, which a [`replay::Replayer`] keeps in one piece.
    Whole,
}

pub(crate) struct Applier {
    pub batch: Batch,
    /// A copy adds to it too. Its changes commit with the next checkpoint.
    pub held_back: Arc<Mutex<HeldBack>>,
    catalog: TargetTables,
    /// By the address of the source's table; one for each name.
    layouts: HashMap<usize, Arc<Layout>>,
    /// Tables whose foreign keys the next change counts on.
    counted_on: HashMap<TableName, Arc<TargetTable>>,
    reconciler: Option<Reconciler>,
    format: Option<FormatDescription>,
    /// The source transaction of the last change.
    current: Option<Gtid>,
    mode: Mode,
    /// Rows events since the connection began, and at the last commit.
    events: u64,
    committed_events: u64,
    /// Something has been applied since the last checkpoint.
    has_applied: bool,
    writer: WriterSettings,
    system_zone: SystemZone,
    /// Of the table that is being created.
    inherited: Option<InheritedCharset>,
    translated: Vec<u8>,
}

impl Applier {
    pub fn new(
        mut batch: Batch,
        on_conflict: OnConflict,
        arbiter: Option<Arbiter>,
        system_zone: SystemZone,
    ) -> Result<Self, Failure> {
        let reconciles = on_conflict != OnConflict::Stop || arbiter.is_some();
        let collations = reconciles
            .then(|| batch.link.idle().map(Session::collations))
            .transpose()?
            .transpose()?;
        let reconciler =
            collations.map(|names| Reconciler::new(names, arbiter, batch.link.conflicts));
        Ok(Self {
            catalog: TargetTables::new(batch.link.method()),
            batch,
            held_back: Arc::default(),
            layouts: HashMap::new(),
            counted_on: HashMap::new(),
            reconciler,
            format: None,
            current: None,
            mode: Mode::Batched,
            events: 0,
            committed_events: 0,
            has_applied: false,
            writer: WriterSettings::default(),
            system_zone,
            inherited: None,
            translated: Vec::new(),
        })
    }

    /// For the next connection.
    pub fn take_local_writes(&mut self) -> Option<LocalWrites> {
        Some(self.reconciler.take()?.arbiter?.local)
    }

    fn arbiter(&self) -> Option<&Arbiter> {
        self.reconciler.as_ref()?.arbiter.as_ref()
    }

    fn is_in_sql(&self) -> bool {
        self.batch.link.method() == Method::Sql
    }

    pub fn is_full(&self) -> bool {
        self.mode != Mode::Batched
            || self.arbiter().is_some_and(|arbiter| arbiter.is_locking)
            || self.batch.is_full
            || self.batch.link.has_most_transactions()
            || self.events - self.committed_events >= MOST_EVENTS
    }

    pub fn write(&mut self, change: Change<'_>, origin: &Origin<'_>) -> Result<(), Failure> {
        let is_first = self.current.replace(origin.gtid) != Some(origin.gtid);
        if is_first {
            self.admit(origin)?;
        }
        match &change {
            Change::Rows(rows) if is_first => self.writer.observe(&rows.status()?),
            Change::Rows(_) => {}
            Change::Ddl(statement) | Change::Statement(statement) => {
                self.writer.observe(&statement.query.status()?);
            }
        }
        match change {
            Change::Rows(rows) => self.rows(rows, origin, is_first),
            Change::Ddl(statement) | Change::Statement(statement) if self.is_in_sql() => {
                self.statement_in_sql(&statement, origin, is_first)
            }
            Change::Ddl(statement) | Change::Statement(statement) => {
                self.statement(&statement, origin, is_first)
            }
        }?;
        self.has_applied = true;
        if !self.counted_on.is_empty() && self.mode == Mode::Batched {
            self.counted_on.drain().for_each(|(_, table)| self.batch.link.guard(&table));
        }
        Ok(())
    }

    /// An admin may drop one at any time, so they are checked again in the transaction of the next change.
    pub fn foreign_keys(&mut self, name: &TableName) -> Result<Option<Vec<ForeignKey>>, Failure> {
        let table = match self.catalog.seen(name) {
            None => self.catalog.look_at(self.batch.link.idle()?, name)?,
            seen => seen,
        };
        let Some(table) = table else { return Ok(None) };
        let keys = table.definition.parsed.foreign_keys().cloned().collect();
        self.counted_on.insert(name.clone(), table);
        Ok(Some(keys))
    }

    fn admit(&mut self, origin: &Origin<'_>) -> Result<(), Failure> {
        let link = &self.batch.link;
        let writer = origin.gtid.origin();
        if [link.server_uuid, link.store.link].contains(&writer)
            || assigned::have_same_server(writer, link.own_numbering)
        {
            return Err(Failure::fatal(
                "it was written at the target itself; point the pipeline at another server, or its \
                 `start` past the target's own transactions",
            ));
        }
        if self.is_in_sql() {
            return Ok(());
        }
        // The server reads events by the last description it got, and takes none in a transaction.
        let known = self.format.as_ref();
        if known != Some(origin.format) {
            if known.is_none_or(|known| known.server_version() != origin.format.server_version()) {
                if link.is_in_transaction() {
                    self.commit(origin.before)?;
                }
                self.batch.link.push(binlog_statement(&origin.format.mid_file()), Expect::Success);
            }
            self.format = Some(origin.format.clone());
        }
        Ok(())
    }

    fn rows(
        &mut self,
        logged: TableRows<'_>,
        origin: &Origin<'_>,
        is_first: bool,
    ) -> Result<(), Failure> {
        self.events += 1;
        if self.mode == Mode::Created {
            return Ok(());
        }
        if logged.rows.kind == RowsKind::PartialUpdate
            && !self.batch.link.peek().has(Feature::PartialJsonUpdates)
            && !self.is_in_sql()
        {
            return Err(Failure::fatal(
                "it has a partial JSON update, which 5.7 cannot apply; clear \
                 binlog_row_value_options at the source, make the change at the target yourself, \
                 and skip it",
            ));
        }
        let layout = self.layout(logged.table)?;
        if let Some(arbiter) = self.arbiter().filter(|_| self.mode != Mode::Creating) {
            arbiter.admit_rows(&logged, &layout)?;
        }
        if !layout.schema.is_transactional && self.mode == Mode::Batched {
            if !is_first {
                return Err(Failure::fatal(format!(
                    "{} is not transactional at the target, so it cannot change together with \
                     other tables; alter it to ENGINE = InnoDB",
                    layout.schema.quoted
                )));
            }
            self.go_alone(origin)?;
        }
        let is_bare = self.is_in_sql() && !layout.schema.is_transactional;
        // Each of its statements is then a step. Rows that are overwritten can be so twice.
        let is_divided =
            is_bare && (self.reconciler.is_none() || layout.table.primary_key.is_empty());
        if self.mode == Mode::InSteps && !is_divided && self.batch.link.store.pass_if_done() {
            return Ok(());
        }
        if !is_bare {
            self.batch.link.begin(Some(origin));
        }
        if self.mode != Mode::Creating {
            self.batch.link.guard(&layout.schema);
        }
        if let Some(at) = layout.unchecked_column
            && logged.rows.kind != RowsKind::Delete
            && !self.writer.has_time_zone
        {
            return Err(Failure::fatal(format!(
                "the column {} of {} depends on the writer's time zone, which was not logged, and \
                 its type or the lack of a key keeps its value from being checked; {PLAIN_FIX}",
                layout.schema.columns[at].quoted(),
                layout.table.name
            )));
        }
        self.choose_settings(&layout)?;
        let mut buffer = std::mem::take(&mut self.translated);
        let rows = layout.translate(logged.rows, &mut buffer)?;
        let timestamp = logged.event.header.timestamp;
        let changes = RowChanges::new(&layout.table, &rows)?;
        let (before, after) = changes.bitmaps();
        match &mut self.reconciler {
            Some(reconciler) if before.or(after).is_some_and(|present| layout.has_key(present)) => {
                let event = Held {
                    layout: layout.clone(),
                    kind: rows.kind,
                    flags: rows.flags,
                    data: rows.data.into(),
                    is_whole: is_whole(&logged)?,
                    gtid: origin.gtid,
                    number: self.events,
                    timestamp,
                    ids: self.writer.ids,
                    commit_time: origin.commit_time,
                    peer: origin.before.details.peer.clone(),
                };
                reconciler.hold(event, changes.count());
                // Which children a cascade has removed, only the target can tell.
                let cascades = layout.schema.references == References::Cascading
                    && rows.kind != RowsKind::Insert;
                if reconciler.is_full() || cascades {
                    self.batch.is_full |= reconciler.is_full();
                    self.release()?;
                }
            }
            _ => {
                self.release()?;
                self.batch.start_event(self.events, timestamp);
                self.batch.add_all(&layout, rows, origin.gtid)?;
            }
        }
        self.translated = buffer;
        match self.mode {
            Mode::InSteps if is_divided => self.rows_in_steps(origin),
            Mode::InSteps if self.is_in_sql() => self.end_step_in_sql(origin),
            Mode::InSteps => self.end_step(),
            _ => Ok(()),
        }
    }

    /// Rows that depend on no setting take those of the rows before them, and so merge with them.
    fn choose_settings(&mut self, layout: &Layout) -> Result<(), Failure> {
        let wanted = if layout.schema.computes {
            // The target need not know a zone that no table of its own depends on.
            let zone = if layout.schema.reads_time_zone { self.time_zone()? } else { UTC.into() };
            Some(self.writer.settings(&layout.schema, self.batch.link.peek().features(), &zone))
        } else if layout.computes_a_default || self.mode == Mode::Creating {
            // While a table is being created, the session is that of its statement and takes no SET.
            None
        } else {
            return Ok(());
        };
        if wanted.as_ref() != self.batch.settings() {
            self.push()?;
            self.batch.set_settings(wanted);
        }
        Ok(())
    }

    /// The writer's, or the best guess at it, as SQL for the target.
    fn time_zone(&mut self) -> Result<String, Failure> {
        let name = self.writer.time_zone().unwrap_or_else(|| self.system_zone.sources_default());
        if name != SYSTEM {
            return Ok(quote::text(&name));
        }
        if !self.system_zone.is_looked_up() {
            self.system_zone.look_up(self.batch.link.idle()?)?;
        }
        self.system_zone.required()
    }

    fn layout(&mut self, table: &Arc<MappedTable>) -> Result<Arc<Layout>, Failure> {
        if let Some(layout) = self.layouts.get(&(Arc::as_ptr(table) as usize)) {
            return Ok(layout.clone());
        }
        let known = self.layouts.len();
        self.layouts.retain(|_, old| old.source.name != table.name);
        if self.layouts.len() < known {
            // Rows that wait under the table's last map must not be overtaken.
            self.push()?;
        }
        let schema = self.catalog.known(&table.name);
        let layout = match schema.map(|schema| Layout::new(table, schema)) {
            _ if self.mode == Mode::Creating => Layout::as_logged(table, self.inherited.as_ref())?,
            Some(Ok(layout)) => layout,
            // The target may have been altered since, by hand or by the other site.
            _ => {
                let server = self.batch.link.idle()?;
                Layout::new(table, self.catalog.read(server, &table.name)?)?
            }
        };
        let layout = Arc::new(layout);
        self.layouts.insert(Arc::as_ptr(table) as usize, layout.clone());
        Ok(layout)
    }

    fn statement(
        &mut self,
        statement: &Statement<'_>,
        origin: &Origin<'_>,
        is_first: bool,
    ) -> Result<(), Failure> {
        let fills = statement.is_atomic()
            && statement.parsed.kind == Kind::Ddl(Verb::Create, Object::Table);
        // Rows whose computed values must be checked can follow only once their table is committed.
        let creates =
            fills && !statement.parsed.created_table().is_some_and(CreateTable::reads_time_zone);
        self.arbiter().map_or(Ok(()), |_| Arbiter::admit_statement(statement))?;
        if is_first && (fills || !statement.is_atomic()) {
            self.go_alone(origin)?;
        }
        if self.mode != Mode::Batched && self.batch.link.store.pass_if_done() {
            self.mode = if creates { Mode::Created } else { self.mode };
            return Ok(());
        }
        if self.mode == Mode::Batched {
            self.batch.link.begin(Some(origin));
        }
        self.push()?;
        self.guard_whole_tables(statement, origin)?;
        if matches!(statement.parsed.kind, Kind::Ddl(..) | Kind::Unknown) {
            self.forget_tables();
        }
        let link = &mut self.batch.link;
        let time_zone = self.system_zone.of_statement(link.caught_up()?, statement)?;
        if creates {
            self.inherited = InheritedCharset::of(link.idle()?, statement.parsed)?;
        }
        let may_set_restricted = link.may_set_restricted;
        statement::prepare(
            link.caught_up()?,
            statement,
            time_zone,
            may_set_restricted,
            Method::Binlog,
        )?;
        if creates {
            self.mode = Mode::Creating;
            link.begin(Some(origin));
        } else if self.mode == Mode::InSteps {
            let tag = link.tag(Some(origin.commit_time));
            link.push(tag, Expect::Success);
        }
        let (mut sent, text) = (*statement, statement.query.text);
        if fills && !creates {
            sent.query.text = text.strip_suffix(b" START TRANSACTION").unwrap_or(text);
        }
        statement::execute(link.caught_up()?, &sent)?;
        match self.mode {
            Mode::Batched => link.restore_session(),
            Mode::InSteps => self.end_step(),
            Mode::Creating | Mode::Created | Mode::Whole => Ok(()),
        }
    }

    fn guard_whole_tables(
        &mut self,
        statement: &Statement<'_>,
        origin: &Origin<'_>,
    ) -> Result<(), Failure> {
        let Some(Reconciler { arbiter: Some(arbiter), collations, .. }) = &mut self.reconciler
        else {
            return Ok(());
        };
        let seen = reconcile::seen(origin.before.details.peer.as_deref());
        arbiter.guard_whole_tables(self.batch.link.idle()?, statement, seen, collations)
    }

    fn forget_tables(&mut self) {
        self.catalog = TargetTables::new(self.batch.link.method());
        self.layouts.clear();
        self.counted_on.clear();
    }

    fn go_alone(&mut self, origin: &Origin<'_>) -> Result<(), Failure> {
        self.batch.link.store.step = 0;
        if self.batch.link.store.running() == Some(origin.gtid) {
            self.batch.link.store.rewind();
        } else {
            self.checkpoint(origin.before, Some(origin.gtid))?;
            self.batch.link.drain()?;
        }
        (self.mode, self.batch.alone) = (Mode::InSteps, Some(origin.gtid));
        Ok(())
    }

    /// After a statement that logged nothing, it is the COMMIT that takes the step's GTID.
    fn end_step(&mut self) -> Result<(), Failure> {
        self.push()?;
        self.batch.link.commit()?;
        self.batch.link.restore_session()
    }

    fn release(&mut self) -> Result<(), Failure> {
        self.reconciler.as_mut().map_or(Ok(()), |reconciler| reconciler.release(&mut self.batch))
    }

    /// Moves all rows that wait into the link's script.
    pub fn push(&mut self) -> Result<(), Failure> {
        self.release()?;
        self.batch.push()
    }

    pub fn commit(&mut self, checkpoint: &Checkpoint) -> Result<(), Failure> {
        if self.mode == Mode::Creating {
            self.end_step()?;
            self.layouts.clear();
        }
        (self.mode, self.batch.alone) = (Mode::Batched, None);
        // A checkpoint here would forget which steps of that transaction are done.
        let running = self.batch.link.store.running();
        if !self.has_applied && running.is_some_and(|gtid| !checkpoint.applied.contains(&gtid)) {
            return Ok(());
        }
        self.checkpoint(checkpoint, None)?;
        if let Some(arbiter) = self.reconciler.as_mut().and_then(|it| it.arbiter.as_mut()) {
            arbiter.local.start_from(reconcile::seen(checkpoint.details.peer.as_deref()));
            arbiter.local.sweep();
        }
        Ok(())
    }

    pub fn keep_alive(&mut self) -> Result<(), Failure> {
        if let Some(arbiter) = self.reconciler.as_mut().and_then(|it| it.arbiter.as_mut()) {
            arbiter.local.sweep();
        }
        self.batch.link.keep_alive()
    }

    fn checkpoint(
        &mut self,
        checkpoint: &Checkpoint,
        running: Option<Gtid>,
    ) -> Result<(), Failure> {
        self.push()?;
        let link = &mut self.batch.link;
        for statement in self.held_back.lock().take_changes() {
            link.begin(None);
            link.push(statement, Expect::Success);
            if link.unsent() > link.max_packet / 4 {
                link.send()?;
            }
        }
        let conflicts = self.reconciler.as_mut().map_or(link.conflicts, |kept| kept.conclude(link));
        let idle = !std::mem::take(&mut self.has_applied);
        (self.batch.is_full, self.committed_events) = (false, self.events);
        link.commit_with(checkpoint, Entry { idle, running, conflicts, ..Entry::default() })
    }
}

fn is_whole(logged: &TableRows<'_>) -> Result<bool, Failure> {
    let first = logged.changes()?.next().transpose()?;
    let is_full = first.and_then(|row| row.after).is_none_or(|after| after.is_full());
    Ok(is_full && logged.rows.kind != RowsKind::PartialUpdate)
}
