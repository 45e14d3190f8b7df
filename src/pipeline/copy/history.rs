//! What the log says of the time that a copy took.
//!
//! A snapshot does not cover definitions: after DDL it may give an error, no rows, or the rows of
//! a table that has taken the name. So no pass counts until the log has shown that there was none.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use binrelay_protocol::gtid::{Gtid, GtidSet};

use super::{Snapshot, passing};
use crate::change::Effect;
use crate::config::{FilterRules, LoopTags};
use crate::filter::statement::{Kind, Object, Statement, Verb};
use crate::log::Log;
use crate::pipeline::Failure;
use crate::pipeline::handle::Handle;
use crate::pipeline::output::Change;
use crate::pipeline::reader::{Found, Reader};
use crate::tables::Server;
use crate::tables::schema::TableName;

const POLL: Duration = Duration::from_millis(5);

pub(super) struct History<'a> {
    handle: &'a Handle,
    log: &'a Arc<Log>,
}

impl<'a> History<'a> {
    pub fn new(handle: &'a Handle, log: &'a Arc<Log>) -> Self {
        Self { handle, log }
    }

    /// Checks that the log can take over from a server that has `executed`, and lets it catch up.
    pub async fn join(&self, source: &Server, executed: &GtidSet) -> Result<()> {
        let (channel, known) = (&self.handle.config.channel, self.known());
        let source_uuid = self.handle.surroundings.sources.uuid(channel);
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
            return Err(passing(problem));
        }
        self.catch_up(executed).await
    }

    /// Lets retention take what comes before `gtids`.
    pub fn release(&self, gtids: &GtidSet) {
        self.handle.release(self.log, gtids);
    }

    /// Fails unless definitions that were read between these two sets are those of the second.
    pub async fn check_catalog(&self, before: &GtidSet, snapshot: &GtidSet) -> Result<()> {
        let is_ddl = |_, change: Change<'_>| match change {
            Change::Statement(statement) => matches!(statement.class.kind, Kind::Ddl(..)),
            Change::Rows(_) => false,
        };
        match self.find(before, snapshot, is_ddl).await? {
            Some(gtid) => Err(passing(format!("{gtid} changed a definition as the copy began"))),
            None => Ok(()),
        }
    }

    /// Fails if DDL reached a table between the snapshot and the last read of that table.
    pub async fn check_reads(&self, snapshot: &Snapshot) -> Result<()> {
        let read_by = &snapshot.read_by;
        let until = read_by.values().fold(GtidSet::new(), |all, each| all.union(each));
        let came_first = |gtid, change: Change<'_>| match change {
            Change::Statement(statement) if reshapes(statement.class) => (read_by.iter())
                .any(|(name, read_by)| names(statement.class, name) && read_by.contains(&gtid)),
            _ => false,
        };
        match self.find(&snapshot.gtids, &until, came_first).await? {
            Some(gtid) => Err(passing(format!(
                "{gtid} altered a table before it was copied, so the copy takes another pass"
            ))),
            None => Ok(()),
        }
    }

    /// Whether rows that already show the changes between two sets can take them once more.
    pub async fn is_repeatable(&self, since: &GtidSet, until: &GtidSet) -> Result<bool> {
        if !self.log.purged().is_subset(since) {
            return Ok(false);
        }
        let is_not = |_, change: Change<'_>| match change {
            Change::Statement(statement) => reshapes(statement.class),
            Change::Rows(rows) => {
                let first = rows.changes().ok().and_then(|mut all| all.next()?.ok());
                first.is_none_or(|row| {
                    row.after.is_some_and(|after| {
                        !after.is_full() || row.before.is_some_and(|before| !before.is_full())
                    })
                })
            }
        };
        Ok(self.find(since, until, is_not).await?.is_none())
    }

    /// The first transaction between two sets that has a change that `matters`, or cannot be read.
    async fn find(
        &self,
        since: &GtidSet,
        until: &GtidSet,
        matters: impl Fn(Gtid, Change<'_>) -> bool,
    ) -> Result<Option<Gtid>> {
        let between = until.difference(since);
        self.catch_up(&between).await?;
        // What the pipeline would skip has changed the source's tables all the same.
        let rules = FilterRules {
            skip_loop_tags: LoopTags::default(),
            skip_marker_tables: Vec::new(),
            ..self.handle.config.filter.clone()
        };
        let mut reader = Reader::new(&rules, self.handle.name_case());
        let mut left = between.intersection(&self.log.executed()).count();
        let mut cursor = self.log.cursor_after(since).map_err(Failure::from)?;
        while left > 0
            && let Some(stored) = cursor.next().map_err(Failure::from)?
        {
            let (gtid, mut found) = (stored.transaction.gtid(), false);
            if between.contains(&gtid) {
                left -= 1;
                let outcome = reader.read(self.log, &stored, Effect::Own, &mut |item| {
                    found |= matches!(item, Found::Change(change) if matters(gtid, change));
                    Ok(())
                });
                if found || outcome.is_err() {
                    return Ok(Some(gtid));
                }
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(None)
    }

    /// Waits for those of `gtids` that can come. A replica's own and a skipped origin's never do.
    async fn catch_up(&self, gtids: &GtidSet) -> Result<()> {
        if gtids.is_subset(&self.log.executed()) {
            return Ok(());
        }
        let known = self.known();
        let source = self.handle.surroundings.sources.uuid(&self.handle.config.channel);
        let goal = gtids.filtered(|tsid| known.has_origin(tsid.uuid) || source == Some(tsid.uuid));
        while !goal.is_subset(&self.log.executed()) {
            if self.log.is_closed() {
                return Err(Failure::from(crate::log::Error::Closed).into());
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    /// What the log has, and what its source has yet to send.
    fn known(&self) -> GtidSet {
        let missing = self.handle.surroundings.sources.missing(&self.handle.config.channel);
        self.log.executed().union(&missing.unwrap_or_default())
    }
}

/// Whether it can change what a table's name stands for, or its rows without logging them.
fn reshapes(statement: &Statement) -> bool {
    match statement.kind {
        Kind::Ddl(verb, Object::Table) => verb != Verb::Create,
        Kind::Ddl(Verb::Drop, Object::Database) | Kind::Ddl(_, Object::Index) => true,
        kind => kind == Kind::Truncate,
    }
}

fn names(statement: &Statement, name: &TableName) -> bool {
    statement.database.as_ref() == Some(&name.database)
        || (statement.changes.iter())
            .any(|changed| (&changed.database, &changed.table) == (&name.database, &name.table))
}
