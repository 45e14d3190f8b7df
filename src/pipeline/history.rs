//! What the log says of the time that a copy took.
//!
//! A snapshot does not cover definitions: after DDL it may give an error, no rows, or the rows of
//! a table that has taken the name. So no pass counts until the log has shown that there was none.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use binrelay_protocol::gtid::{Gtid, GtidSet};

use crate::change::{Change, Found, ReadError, Selection};
use crate::client::{Interrupt, Server};
use crate::config::{FilterRules, LoopTags};
use crate::ddl::{self, Kind, Object, TableName, Verb};
use crate::log::{self, Log};
use crate::output::Failure;
use crate::pipeline::handle::Handle;
use crate::tables::{Snapshot, transient};
use crate::xa::Undecided;

const POLL: Duration = Duration::from_millis(5);

pub(super) struct History<'a> {
    handle: &'a Handle,
    log: &'a Arc<Log>,
    interrupt: &'a Interrupt,
}

impl<'a> History<'a> {
    pub fn new(handle: &'a Handle, log: &'a Arc<Log>, interrupt: &'a Interrupt) -> Self {
        Self { handle, log, interrupt }
    }

    /// Checks that the log can take over from a server that has `executed`, and lets it catch up.
    pub fn join(&self, source: &Server, executed: &GtidSet) -> Result<()> {
        let (channel, known) = (&self.handle.config.channel, self.known());
        let source_uuid = self.handle.hub.sources.uuid(channel);
        let follows_it = source_uuid.is_some_and(|uuid| executed.has_origin(uuid));
        ensure!(
            follows_it
                || executed.is_empty() && known.is_empty()
                || !known.intersection(executed).is_empty(),
            "{source} shares no transaction with channel {channel}; point `copy_from` at that \
             channel's source, or at a replica of it"
        );
        let gap = self.log.purged().difference(executed);
        if !gap.is_empty() {
            let problem = format!("{source} lacks '{gap}', which the log begins after");
            return Err(transient(problem));
        }
        self.catch_up(executed)
    }

    /// Fails unless definitions that were read between these two sets are those of the second.
    pub fn check_catalog(&self, before: &GtidSet, snapshot: &GtidSet) -> Result<()> {
        let is_ddl = |_, change: Change<'_>| matches!(change, Change::Ddl(it) if matches!(it.parsed.kind, Kind::Ddl(..)));
        match self.find(before, snapshot, is_ddl)? {
            Some(gtid) => Err(transient(format!("{gtid} changed a definition as the copy began"))),
            None => Ok(()),
        }
    }

    /// Fails if DDL reached a table between the snapshot and the last read of that table.
    pub fn check_reads(&self, snapshot: &Snapshot) -> Result<()> {
        let read_by = &snapshot.read_by;
        let until = read_by.values().fold(GtidSet::new(), |all, each| all.union(each));
        let came_first = |gtid, change: Change<'_>| match change {
            Change::Ddl(statement) if reshapes(statement.parsed) => (read_by.iter())
                .any(|(name, read_by)| names(statement.parsed, name) && read_by.contains(&gtid)),
            _ => false,
        };
        match self.find(&snapshot.gtids, &until, came_first)? {
            Some(gtid) => Err(transient(format!(
                "{gtid} altered a table before it was copied, so the copy takes another pass"
            ))),
            None => Ok(()),
        }
    }

    /// Whether rows that already show the changes between two sets can take them once more.
    pub fn is_repeatable(&self, since: &GtidSet, until: &GtidSet) -> Result<bool> {
        if !self.log.purged().is_subset(since) {
            return Ok(false);
        }
        let is_not = |_, change: Change<'_>| match change {
            Change::Ddl(statement) => reshapes(statement.parsed),
            Change::Statement(_) => true,
            Change::Rows(rows) => {
                let first = rows.changes().ok().and_then(|mut all| all.next()?.ok());
                first.is_none_or(|row| {
                    row.after.is_some_and(|after| {
                        !after.is_full() || row.before.is_some_and(|before| !before.is_full())
                    })
                })
            }
        };
        Ok(self.find(since, until, is_not)?.is_none())
    }

    /// The first transaction between two sets that has a change that `matters`, or cannot be read.
    fn find(
        &self,
        since: &GtidSet,
        until: &GtidSet,
        matters: impl Fn(Gtid, Change<'_>) -> bool,
    ) -> Result<Option<Gtid>> {
        let between = until.difference(since);
        self.catch_up(&between)?;
        // What the pipeline would skip has changed the source's tables all the same.
        let rules = FilterRules {
            skip_loop_tags: LoopTags::default(),
            skip_marker_tables: Vec::new(),
            ..self.handle.config.filter.clone()
        };
        let (channel, selection) = (&self.handle.config.channel, Selection::new(&rules).unnamed());
        let reader =
            self.handle.output_context().reader(channel, since, &Undecided::default(), selection);
        let mut reader = reader.map_err(Failure::from)?;
        let mut left = between.intersection(&self.log.executed()).count();
        while left > 0 {
            self.interrupt.check()?;
            let mut found = false;
            let read = reader.begin(|gtid| !between.contains(gtid)).and_then(|gtid| {
                let look = |it: Found<'_>| {
                    found |= matters(it.gtid, it.change);
                    Ok(())
                };
                reader.finish(look).map(|()| gtid)
            });
            match read {
                Ok(Some(gtid)) if !found => left -= u64::from(between.contains(&gtid)),
                Ok(gtid) => return Ok(gtid),
                Err(ReadError::Transaction(gtid, _)) => return Ok(Some(gtid)),
                Err(error) => return Err(Failure::from(error).into()),
            }
        }
        Ok(None)
    }

    /// Waits for those of `gtids` that can come. A replica's own and a skipped origin's never do.
    fn catch_up(&self, gtids: &GtidSet) -> Result<()> {
        if gtids.is_subset(&self.log.executed()) {
            return Ok(());
        }
        let known = self.known();
        let source = self.handle.hub.sources.uuid(&self.handle.config.channel);
        let goal = gtids.filtered(|tsid| known.has_origin(tsid.uuid) || source == Some(tsid.uuid));
        while !goal.is_subset(&self.log.executed()) {
            if self.log.is_closed() {
                return Err(Failure::from(log::Error::Closed).into());
            }
            self.interrupt.sleep(POLL)?;
        }
        Ok(())
    }

    /// What the log has, and what its source has yet to send.
    fn known(&self) -> GtidSet {
        let missing = self.handle.hub.sources.missing(&self.handle.config.channel);
        self.log.executed().union(&missing.unwrap_or_default())
    }
}

/// Whether it can change what a table's name stands for, or its rows without logging them.
fn reshapes(statement: &ddl::Statement) -> bool {
    match statement.kind {
        Kind::Ddl(verb, Object::Table) => verb != Verb::Create,
        Kind::Ddl(Verb::Drop, Object::Database) | Kind::Ddl(_, Object::Index) => true,
        kind => kind == Kind::Truncate,
    }
}

fn names(statement: &ddl::Statement, name: &TableName) -> bool {
    statement.database.as_ref() == Some(&name.database) || statement.changes.contains(name)
}
