//! The audit log: who changed what, when, and how that ended.
//!
//! A change is written down before it is made and again after, so that a crash cannot hide it.

mod journal;
mod problems;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use journal::Journal;
use problems::Problems;

use crate::config::{Role, User, Via};
use crate::disk::Disk;
use crate::status::{self, Refusal, sensitive};

const FOLDER: &str = "audit.d";
/// Each of the two journals has two files.
const FILE_SIZE: u64 = 8 << 20;
/// In characters.
const LONGEST_TEXT: usize = 4096;

pub(crate) struct Audit {
    state: Mutex<State>,
    problems: Arc<Problems>,
    /// Entries before it are from an earlier run.
    first_id: u64,
}

struct State {
    next_id: u64,
    admins: Journal,
    /// Apart, so that a lesser user cannot push out what an admin did.
    others: Journal,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub id: u64,
    pub time: u64,
    /// `None` for a signal.
    pub user: Option<String>,
    pub address: Option<String>,
    /// `sql`, `http` or `signal`.
    pub via: String,
    pub what: String,
    /// Such as `channels/east`.
    pub object: Option<String>,
    pub outcome: Outcome,
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Running,
    Done,
    Refused,
    /// The hub stopped while it was running.
    Unknown,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Done => "done",
            Self::Refused => "refused",
            Self::Unknown => "unknown",
        }
    }
}

/// A change that is under way.
#[must_use]
pub(crate) struct Change<'a> {
    audit: &'a Audit,
    entry: Entry,
    is_by_admin: bool,
}

impl Audit {
    /// It cannot fail, since a hub must relay whatever has become of these files.
    pub fn open(disk: Arc<dyn Disk>, data_dir: &Path) -> Self {
        Self::with_file_size(disk, data_dir, FILE_SIZE)
    }

    fn with_file_size(disk: Arc<dyn Disk>, data_dir: &Path, size: u64) -> Self {
        let (dir, problems) = (data_dir.join(FOLDER), Arc::<Problems>::default());
        let [admins, others] = ["admins", "others"]
            .map(|name| Journal::new(disk.clone(), problems.clone(), &dir, name, size));
        let first_id = admins.inspect().max(others.inspect()) + 1;
        Self { state: Mutex::new(State { next_id: first_id, admins, others }), problems, first_id }
    }

    /// What is wrong with its files, each with the fix.
    pub fn problems(&self) -> Vec<String> {
        self.problems.all()
    }

    /// Writes the entries that the disk has refused so far, if it takes them now.
    pub fn retry(&self) {
        if let Some(mut state) = self.state.try_lock() {
            // A failure is among the problems already.
            let _ = (state.admins.flush(), state.others.flush());
        }
    }

    /// Makes a change, and records it. `what` must hold no secret, and `make` may say more.
    pub fn record<T>(
        &self,
        user: &User,
        what: &str,
        object: Option<&str>,
        make: impl FnOnce(&mut Change<'_>) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let mut change = self.begin(Some(user), what, object);
        let result = make(&mut change);
        change.end(result.as_ref().err());
        result.map_err(|refusal| Refusal { is_audited: true, ..refusal })
    }

    /// For an attempt that was turned away before it became a change.
    pub fn record_refusal(&self, user: &User, what: &str, object: Option<&str>, why: &str) {
        self.change(Some(user), what, object).end(Some(why));
    }

    /// Without a user, it is a signal's doing.
    pub fn begin(&self, user: Option<&User>, what: &str, object: Option<&str>) -> Change<'_> {
        let change = self.change(user, what, object);
        let Entry { user, address, what, .. } = &change.entry;
        tracing::info!(user, address, "running {what}");
        change.write();
        change
    }

    fn change(&self, user: Option<&User>, what: &str, object: Option<&str>) -> Change<'_> {
        let client = user.and_then(|user| user.client);
        let via = match client.map(|client| client.via) {
            Some(Via::Sql) => "sql",
            Some(Via::Http) => "http",
            None => "signal",
        };
        let mut state = self.state.lock();
        let entry = Entry {
            id: state.next_id,
            time: status::now(),
            user: user.map(|user| one_line(&user.name)),
            address: client.map(|client| client.to_string()),
            via: via.into(),
            what: one_line(what),
            object: object.map(one_line),
            outcome: Outcome::Running,
            error: None,
        };
        state.next_id += 1;
        Change { audit: self, entry, is_by_admin: user.is_none_or(|it| it.role == Role::Admin) }
    }

    /// The newest `limit` entries that `is_wanted`, newest first.
    pub fn read(&self, limit: usize, is_wanted: impl Fn(&Entry) -> bool) -> io::Result<Vec<Entry>> {
        let texts = {
            let state = self.state.lock();
            [state.admins.read()?, state.others.read()?]
        };
        let mut newest = BTreeMap::new();
        for mut entry in texts.iter().flat_map(|text| journal::entries(text)).filter(is_wanted) {
            if entry.outcome == Outcome::Running && entry.id < self.first_id {
                entry.outcome = Outcome::Unknown;
            }
            // With the time, a damaged id cannot make one change pass for the end of another.
            newest.insert((entry.id, entry.time), entry);
            if newest.len() > limit {
                newest.pop_first();
            }
        }
        Ok(newest.into_values().rev().collect())
    }
}

impl Change<'_> {
    /// For what is known only once it has been made.
    pub fn describe(&mut self, what: &str) {
        self.entry.what = one_line(what);
    }

    pub fn end(mut self, error: Option<impl Display>) {
        self.entry.outcome = if error.is_some() { Outcome::Refused } else { Outcome::Done };
        self.entry.error = error.map(|error| one_line(&format!("{error:#}")));
        self.write();
    }

    /// A failure stops no change, since on a full disk that may be the purge which makes room.
    fn write(&self) {
        let mut state = self.audit.state.lock();
        let journal = if self.is_by_admin { &mut state.admins } else { &mut state.others };
        if let Err(error) = journal.append(&self.entry) {
            let entry = serde_json::to_string(&self.entry).unwrap_or_default();
            tracing::error!("cannot write the audit log, and will try again: {error}: {entry}");
        }
    }
}

/// Without rows' values, bounded, and with nothing that could make it pass for a second entry.
fn one_line(text: &str) -> String {
    let (text, mut line) = (sensitive::hide(text), String::new());
    let mut characters = text.chars();
    for c in characters.by_ref().take(LONGEST_TEXT) {
        // Unicode's line breaks, and its overrides of the direction of text.
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line + if characters.next().is_some() { "…" } else { "" }
}
