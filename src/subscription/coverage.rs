//! Which tables a consumer has the rows of, at one place in its stream.
//!
//! The changes of a table that it lacks are withheld. Once the stream has reached the GTID set of a
//! snapshot, that table's rows are sent, and its changes flow again.

use std::collections::BTreeSet;
use std::sync::Arc;

use binrelay_protocol::gtid::{Gtid, GtidSet};
use serde::{Deserialize, Serialize};

use super::demand::lists;
use super::spool::Spool;
use super::stored::Pattern;
use crate::config::FilterRules;
use crate::ddl::TableName;
use crate::disk::record::as_text;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Coverage {
    /// It starts from a snapshot, and has had none yet.
    pub is_new: bool,
    /// The consumer has these tables, except those in `owed`.
    pub covered: Extent,
    pub owed: BTreeSet<TableName>,
    ahead: Vec<Ahead>,
    pub loading: Option<Loading>,
}

/// A set of tables.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Extent {
    /// A table must pass each.
    pub rules: Vec<Rules>,
    /// Those that the account of `read_from` could see, unless it could see all.
    pub databases: Option<BTreeSet<String>>,
}

/// The part of a filter that selects tables.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredRules", into = "StoredRules")]
pub(super) struct Rules(pub FilterRules);

#[derive(Serialize, Deserialize)]
struct StoredRules {
    include: Vec<Pattern>,
    exclude: Vec<Pattern>,
}

/// Rows that were sent already show these transactions, which come later in the log. A replica may
/// commit in another order than the log has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Ahead {
    #[serde(with = "as_text")]
    gtids: GtidSet,
    tables: BTreeSet<TableName>,
}

/// A snapshot that is being sent, or that the stream is on its way to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Loading {
    pub id: uuid::Uuid,
    /// What will be covered after it.
    pub covers: Extent,
    /// `None` only until it has been opened.
    #[serde(skip)]
    pub spool: Option<Arc<Spool>>,
}

impl Coverage {
    pub fn nothing() -> Self {
        Self { is_new: true, ..Self::default() }
    }

    pub fn spool(&self) -> Option<&Arc<Spool>> {
        self.loading.as_ref()?.spool.as_ref()
    }

    /// Notes that no changes outside `target` are sent from here on.
    pub fn narrow(&mut self, target: &[Rules]) {
        let coming = self.loading.as_mut().map(|loading| &mut loading.covers);
        for extent in coming.into_iter().chain([&mut self.covered]) {
            let added = target.iter().filter(|rules| !extent.rules.contains(rules));
            let added: Vec<_> = added.cloned().collect();
            extent.rules.extend(added);
        }
        self.owed.retain(|name| target.iter().all(|rules| rules.pass(name)));
    }

    pub fn is_complete(&self, target: &[Rules]) -> bool {
        !self.is_new
            && self.owed.is_empty()
            && self.covered.rules.iter().all(|rules| target.contains(rules))
    }

    pub fn lacks(&self, name: &TableName) -> bool {
        let has = |rules: &Rules| rules.pass(name) && lists(&rules.0, name);
        self.is_new || self.owed.contains(name) || !self.covered.rules.iter().all(has)
    }

    /// Whether the rows that were sent of a table already show a transaction.
    pub fn is_ahead(&self, gtid: Gtid, name: &TableName) -> bool {
        self.ahead.iter().any(|it| it.gtids.contains(&gtid) && it.tables.contains(name))
    }

    pub fn has_passed_rows(&self, done: &GtidSet) -> bool {
        self.ahead.iter().any(|it| it.gtids.is_subset(done))
    }

    pub fn forget_passed_rows(&mut self, done: &GtidSet) {
        self.ahead.retain(|it| !it.gtids.is_subset(done));
    }

    pub fn load(&mut self, spool: Arc<Spool>) {
        let (id, covers) = (spool.id, spool.contents.covers.clone());
        self.loading = Some(Loading { id, covers, spool: Some(spool) });
    }

    /// Notes that the snapshot has been sent. `unread` is what the log has yet to give.
    pub fn finish_loading(&mut self, unread: &GtidSet) {
        let Some(Loading { covers, spool: Some(spool), .. }) = self.loading.take() else { return };
        let contents = &spool.contents;
        let sent: BTreeSet<_> = contents.tables.iter().map(|table| table.name.clone()).collect();
        self.owed.retain(|name| !sent.contains(name) && !contents.absent.contains(name));
        self.owed.extend(contents.deferred.iter().filter(|name| covers.passes(name)).cloned());
        let gtids = contents.gtids.intersection(unread);
        if !gtids.is_empty() {
            self.ahead.push(Ahead { gtids, tables: sent });
        }
        self.covered = covers;
        self.is_new = false;
    }

    /// Gives up a snapshot of which some may have been sent. Its tables are still lacking.
    pub fn abandon_loading(&mut self) {
        self.loading = None;
        if std::mem::take(&mut self.is_new) {
            let everything = "*.*".parse().into_iter().collect();
            let nothing = FilterRules { exclude_tables: everything, ..FilterRules::default() };
            self.covered.rules.push(Rules(nothing));
        }
    }
}

impl Extent {
    fn passes(&self, name: &TableName) -> bool {
        self.rules.iter().all(|rules| rules.pass(name))
    }

    pub fn has_seen(&self, database: &str) -> bool {
        self.databases.as_ref().is_none_or(|seen| seen.contains(database))
    }
}

impl Rules {
    pub fn of(rules: &FilterRules) -> Self {
        Self(FilterRules {
            include_tables: rules.spelt_out(&rules.include_tables),
            exclude_tables: rules.spelt_out(&rules.exclude_tables),
            ..FilterRules::default()
        })
    }

    fn pass(&self, name: &TableName) -> bool {
        self.0.wants_table(&name.database, &name.table)
    }
}

impl From<StoredRules> for Rules {
    fn from(stored: StoredRules) -> Self {
        Self(FilterRules {
            include_tables: stored.include.into_iter().map(|it| it.0).collect(),
            exclude_tables: stored.exclude.into_iter().map(|it| it.0).collect(),
            ..FilterRules::default()
        })
    }
}

impl From<Rules> for StoredRules {
    fn from(Rules(rules): Rules) -> Self {
        Self {
            include: rules.include_tables.into_iter().map(Pattern).collect(),
            exclude: rules.exclude_tables.into_iter().map(Pattern).collect(),
        }
    }
}
