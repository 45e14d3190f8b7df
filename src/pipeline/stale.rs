//! Which changes are withheld from the output, since their tables are to be copied again.

use std::collections::BTreeSet;
use std::sync::Arc;

use binrelay_protocol::event::{EventType, Header, Query};
use binrelay_protocol::gtid::Gtid;

use super::handle::Handle;
use super::left_behind;
use crate::change::{Change, Ending, Selection, Statement};
use crate::ddl::{self, Kind, NameCase, Object, TableName, Verb};
use crate::output::{Checkpoint, Failure, Need, Refresh, Refreshing, Routing};

/// The status variables of a session with foreign_key_checks = 0.
const NO_FOREIGN_KEY_CHECKS: &[u8] = &[0, 0, 0, 0, 4];

/// What keeps the pipeline from copying a table again, and the fix.
pub(super) fn obstacle(handle: &Handle, refreshing: Refreshing) -> Option<&'static str> {
    match refreshing {
        Refreshing::Never => Some(
            "a two-way pipeline cannot copy, since that would overwrite the other site's writes",
        ),
        Refreshing::Needless => None,
        _ if handle.row_source().is_some() => None,
        _ => Some("give the pipeline a `copy_from`, or its channel a `read_from`, and reload"),
    }
}

/// What becomes of a change.
pub(super) enum Fate {
    Written,
    Withheld,
    /// The output gets only a DROP TABLE of these.
    Dropped(Vec<TableName>),
}

/// The tables that are not where the pipeline is.
pub(super) struct Stale {
    pub state: Refresh,
    pub refreshing: Refreshing,
    /// Why it cannot refresh, if it cannot.
    pub obstacle: Option<&'static str>,
    pub selection: Selection,
    routing: Routing,
    /// Of `state.earlier`.
    earlier: Option<Selection>,
    /// Those that were marked since the output was last asked what is tied to them.
    pub newly_marked: Vec<TableName>,
    /// `state` has changed since it was last put into a checkpoint.
    pub is_dirty: bool,
    /// Those that are being loaded beside the log.
    pub in_pass: Option<BTreeSet<TableName>>,
    /// Those that have gone stale beside that pass, and wait for the next.
    late: BTreeSet<TableName>,
    /// Wanted names under which the output may still have a table from before an edit.
    left_behind: BTreeSet<TableName>,
}

impl Stale {
    pub fn new(
        handle: &Handle,
        refreshing: Refreshing,
        stored: &Checkpoint,
    ) -> Result<Self, Failure> {
        let state = stored.details.refresh.as_deref().cloned().unwrap_or_default();
        let select = |rules| Selection::new(&handle.config.filter.with_tables_of(rules));
        let earlier = state.earlier.as_ref().map(|it| it.rules().map(select));
        let mut stale = Self {
            earlier: earlier.transpose()?,
            state,
            refreshing,
            obstacle: obstacle(handle, refreshing),
            selection: Selection::new(&handle.config.filter),
            routing: handle.routing()?,
            newly_marked: Vec::new(),
            is_dirty: false,
            in_pass: None,
            late: BTreeSet::new(),
            left_behind: BTreeSet::new(),
        };
        stale.left_behind =
            left_behind::wanted_again(handle, &stored.applied, |name| stale.need(name).is_some())?;
        Ok(stale)
    }

    pub fn is_empty(&self) -> bool {
        !self.state.has_stale() && self.state.loaded.is_none()
    }

    pub fn store_in(&mut self, checkpoint: &mut Checkpoint) {
        checkpoint.details.refresh = (!self.is_empty()).then(|| Arc::new(self.state.clone()));
        self.is_dirty = false;
    }

    /// For a wanted table.
    pub fn need(&self, name: &TableName) -> Option<Need> {
        let is_new = self.earlier.as_ref().is_some_and(|earlier| !earlier.wants(name));
        self.state.stale.get(name).copied().or(is_new.then_some(Need::Joining))
    }

    /// Fails if the table cannot be copied again. `reason` reads like "its rows were renumbered".
    pub fn mark(&mut self, name: &TableName, need: Need, reason: &str) -> Result<(), Failure> {
        if let Some(obstacle) = self.obstacle {
            return Err(Failure::fatal(format!(
                "{name} must be copied again, since {reason}; {obstacle}"
            )));
        }
        if self.refreshing != Refreshing::Needless
            && (need != Need::Again || self.need(name).is_none())
        {
            tracing::info!("{name} will be copied again, since {reason}");
            self.state.stale.insert(name.clone(), need);
            self.late.insert(name.clone());
            self.newly_marked.push(name.clone());
            self.is_dirty = true;
        }
        Ok(())
    }

    /// For the tables that the output's foreign keys tie to one that is stale.
    pub fn mark_tied(&mut self, tied: Vec<TableName>) -> Result<(), Failure> {
        for name in tied {
            if self.selection.wants(&name) {
                self.mark(&name, Need::Again, "a foreign key ties it to one that is")?;
            }
        }
        Ok(())
    }

    /// For a wanted table's rows in that transaction.
    pub fn withholds(&self, name: &TableName, gtid: Gtid) -> bool {
        self.need(name).is_some() || self.is_ahead(name, gtid)
    }

    pub fn begin_pass(&mut self, tables: BTreeSet<TableName>) {
        (self.in_pass, self.late) = (Some(tables), BTreeSet::new());
    }

    /// All that was stale when the pass began has been loaded, or is gone.
    pub fn clear(&mut self) {
        self.state.stale.retain(|name, _| self.late.contains(name));
        (self.state.earlier, self.state.unfinished, self.earlier) = (None, None, None);
        self.is_dirty = true;
    }

    /// Whether the table's rows show that transaction already.
    fn is_ahead(&self, name: &TableName, gtid: Gtid) -> bool {
        self.state
            .loaded
            .as_ref()
            .is_some_and(|it| it.tables.contains(name) && it.applied.contains(&gtid))
    }

    #[inline]
    pub fn fate(&mut self, change: Change<'_>, gtid: Gtid) -> Result<Fate, Failure> {
        match change {
            Change::Ddl(statement) | Change::Statement(statement)
                if statement.crosses_filter
                    || statement.is_withheld()
                    || !self.is_empty()
                    || !self.left_behind.is_empty() =>
            {
                self.fate_of_statement(&statement, gtid)
            }
            Change::Rows(rows) if !self.is_empty() && self.withholds(&rows.table.name, gtid) => {
                Ok(Fate::Withheld)
            }
            _ => Ok(Fate::Written),
        }
    }

    fn fate_of_statement(
        &mut self,
        statement: &Statement<'_>,
        gtid: Gtid,
    ) -> Result<Fate, Failure> {
        let parsed = statement.parsed;
        let wanted =
            Vec::from_iter(parsed.changes.iter().filter(|name| self.selection.wants(name)));
        let drops_database = |name: &TableName| {
            parsed.kind == Kind::Ddl(Verb::Drop, Object::Database)
                && parsed.database.as_ref() == Some(&name.database)
        };
        // A table that joins by an edit has no mark that could outlast the pass.
        let disturbs = |loading: &BTreeSet<_>| {
            wanted.iter().any(|name| loading.contains(*name) || self.need(name).is_some())
                || loading.iter().any(drops_database)
                || !self.routing.pipeline.routes.is_empty() && {
                    let there =
                        BTreeSet::from_iter(loading.iter().map(|it| self.routing.destination(it)));
                    wanted.iter().any(|name| there.contains(&self.routing.destination(name)))
                }
        };
        if parsed.reshapes() && self.in_pass.as_ref().is_some_and(disturbs) {
            // The pass ends first, so that its loader does not write behind the statement.
            return Err(Failure::RetryNow);
        }
        if let Some((database, earlier)) = parsed.database.as_ref().zip(self.earlier.as_ref()) {
            return Ok(if earlier.wants_database(database) || self.may_have_joining_rows() {
                Fate::Written
            } else {
                Fate::Dropped(self.half_loaded().filter(drops_database).collect())
            });
        }
        self.mark_left_behind(parsed)?;
        let has_own_rows = parsed.writes_rows();
        if statement.is_withheld() && parsed.reshapes() && !has_own_rows {
            return self.define_anew(parsed, &wanted);
        }
        let is_away = |name: &TableName| match self.need(name) {
            None => self.is_ahead(name, gtid),
            need => has_own_rows || need != Some(Need::Again),
        };
        let reads_away =
            parsed.reads.iter().any(|name| self.selection.wants(name) && is_away(name));
        if !statement.crosses_filter && !reads_away && !wanted.iter().any(|name| is_away(name)) {
            if parsed.reshapes() && !self.routing.pipeline.routes.is_empty() {
                // The rows of a new shard could meet those that another has left behind.
                let due = BTreeSet::from_iter(
                    self.state.stale.keys().map(|it| self.routing.destination(it)),
                );
                for name in &wanted {
                    if due.contains(&self.routing.destination(name)) {
                        self.mark(name, Need::Again, "it is merged with one that is")?;
                    }
                }
            }
            for (from, to) in parsed.renames() {
                if self.need(from).is_some() {
                    self.mark(to, Need::Again, "it was so under its old name")?;
                }
            }
            let may_exchange =
                parsed.kind == Kind::Ddl(Verb::Alter, Object::Table) && parsed.renames().is_empty();
            if may_exchange && wanted.iter().any(|name| self.need(name).is_some()) {
                for name in &wanted {
                    self.mark(name, Need::Again, "it has exchanged a partition with one that is")?;
                }
            }
            return Ok(Fate::Written);
        }
        match parsed.kind {
            Kind::Ddl(Verb::Drop | Verb::Rename, Object::Table) => {
                self.move_tables(parsed, &wanted)
            }
            _ if !parsed.renames().is_empty() => self.move_tables(parsed, &wanted),
            _ if !parsed.reshapes() && !has_own_rows => Ok(Fate::Withheld),
            kind => {
                let is_created = kind == Kind::Ddl(Verb::Create, Object::Table);
                for name in
                    wanted.iter().filter(|name| self.need(name).is_none()).collect::<Vec<_>>()
                {
                    let need = match self.is_ahead(name, gtid) {
                        true if has_own_rows => continue,
                        true => Need::Replaced,
                        false if is_created => Need::Joining,
                        false => Need::Again,
                    };
                    self.mark(
                        name,
                        need,
                        "a statement fills it from a table that the output does not have",
                    )?;
                }
                for name in wanted.iter().filter(|_| is_created) {
                    // An admin has named it before the pipeline came to its CREATE.
                    if self.need(name) == Some(Need::Again) && !self.is_ahead(name, gtid) {
                        self.mark(name, Need::Replaced, "the output has not had its CREATE")?;
                    }
                }
                // A cache has only to forget.
                let forgets = self.refreshing == Refreshing::Needless;
                Ok(if forgets {
                    Fate::Dropped(wanted.into_iter().cloned().collect())
                } else {
                    Fate::Withheld
                })
            }
        }
    }

    /// A table that takes the name of one that was left behind joins, and so obeys `existing_rows`.
    fn mark_left_behind(&mut self, parsed: &ddl::Statement) -> Result<(), Failure> {
        let is_created = parsed.kind == Kind::Ddl(Verb::Create, Object::Table);
        let created = parsed.changes.first().filter(|_| is_created);
        for name in created.into_iter().chain(parsed.renames().into_iter().map(|(_, to)| to)) {
            if self.left_behind.contains(name) && self.need(name).is_none() {
                let reason = "an edit may have left an earlier table of that name at the output";
                self.mark(name, Need::Joining, reason)?;
            }
        }
        Ok(())
    }

    /// Once `tables` have been copied, nothing earlier is left under their names.
    pub fn forget_left_behind(
        &mut self,
        handle: &Handle,
        tables: &BTreeSet<TableName>,
    ) -> Result<(), Failure> {
        let copied = self.left_behind.extract_if(.., |name| tables.contains(name));
        let with_destination = |name: TableName| (name.clone(), self.routing.destination(&name));
        left_behind::forget(handle, &copied.map(with_destination).collect())
    }

    /// For DDL that cannot be passed on without a hidden value, or that changes which columns are hidden.
    fn define_anew(
        &mut self,
        parsed: &ddl::Statement,
        wanted: &[&TableName],
    ) -> Result<Fate, Failure> {
        let reason = "its statement cannot be applied without its hidden columns";
        if !parsed.renames().is_empty() && self.obstacle.is_none() {
            return self.move_tables(parsed, wanted);
        }
        for name in wanted {
            let is_new = parsed.kind == Kind::Ddl(Verb::Create, Object::Table)
                || self.need(name) == Some(Need::Joining);
            self.mark(name, if is_new { Need::Joining } else { Need::Replaced }, reason)?;
        }
        let forgotten = wanted.iter().filter(|_| self.refreshing == Refreshing::Needless);
        Ok(Fate::Dropped(forgotten.map(|&name| name.clone()).collect()))
    }

    /// A pass that was cut short has left rows that no later pass clears if their table is gone.
    fn may_have_joining_rows(&self) -> bool {
        self.refreshing == Refreshing::Flows && self.state.unfinished.is_some()
    }

    /// The same for an output whose claims are in the checkpoint.
    fn half_loaded(&self) -> impl Iterator<Item = TableName> {
        self.state.unfinished.iter().flat_map(|it| &it.claims).map(|claim| claim.name())
    }

    /// For a DROP or a rename that the output cannot follow as it is.
    fn move_tables(
        &mut self,
        parsed: &ddl::Statement,
        wanted: &[&TableName],
    ) -> Result<Fate, Failure> {
        let steps = Vec::from_iter(
            parsed.renames().into_iter().flat_map(|(from, to)| [(from, false), (to, true)]),
        );
        let mut dropped = Vec::new();
        for name in BTreeSet::from_iter(wanted.iter().copied()) {
            let mut arrivals =
                steps.iter().filter(|(step, _)| *step == name).map(|(_, arrives)| *arrives);
            let (was_there, is_there) =
                (arrivals.clone().next() != Some(true), arrivals.next_back() == Some(true));
            let need = self.need(name);
            let is_at_output =
                need != Some(Need::Joining) && (was_there || need == Some(Need::Replaced));
            if is_there {
                let need = if is_at_output { Need::Replaced } else { Need::Joining };
                self.mark(name, need, "it was renamed from a table that the output does not have")?;
            } else if let Some(obstacle) = self.obstacle {
                // To drop it would lose rows that could not be fetched if it came back.
                return Err(Failure::fatal(format!(
                    "its statement renames {name} out of the pipeline's tables; {obstacle}"
                )));
            } else {
                self.is_dirty |= self.state.stale.remove(name).is_some();
            }
            let is_begun = self.may_have_joining_rows() || self.half_loaded().any(|it| it == *name);
            let has_rows = is_at_output || was_there && is_begun;
            if has_rows && (!is_there || self.refreshing == Refreshing::Needless) {
                dropped.push(name.clone());
            }
        }
        Ok(Fate::Dropped(dropped))
    }
}

/// Hands `write` a DROP TABLE of `tables` in place of `statement`, if there is one.
pub(super) fn as_drop<T>(
    statement: Option<&Statement<'_>>,
    tables: &[TableName],
    write: impl FnOnce(Change<'_>) -> T,
) -> T {
    let text = format!(
        "DROP TABLE IF EXISTS {}",
        Vec::from_iter(tables.iter().map(TableName::quoted)).join(", ")
    );
    let query = Query {
        status_variables: NO_FOREIGN_KEY_CHECKS,
        database: b"",
        text: text.as_bytes(),
        error_code: 0,
        thread_id: statement.map_or(0, |it| it.query.thread_id),
    };
    let parsed = &ddl::Statement::logged(&query, NameCase::AsWritten);
    let alone = (Header::new(EventType::QUERY, 0), Ending::NotAtomic, true);
    let (header, ending, stands_alone) =
        statement.map_or(alone, |it| (it.header, it.ending, it.stands_alone));
    write(Change::Ddl(Statement {
        query,
        header,
        parsed,
        setup: &[],
        ending,
        stands_alone,
        crosses_filter: false,
    }))
}
