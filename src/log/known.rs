//! The replicas and hubs that the log is kept for, connected or not.
//!
//! A replica may have applied less than it was sent, and loses the rest if its relay log is
//! discarded. So one that leaves holds the whole log, until it has been sent all of it again or
//! `hold_for` has passed.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::positions::AwaitedFiles;
use super::{Cursor, Error, Log, Pin, Result};
use crate::disk::record::{self, Record};
use crate::status::{self, HoldThreat, KnownReplica, ReplicaIdentity};

const FILE_NAME: &str = "replicas.json";
/// Bounds the record against a client that gives a new UUID each time.
const MOST_KNOWN: usize = 10_000;

#[derive(Default, Clone, Serialize, Deserialize)]
pub(super) struct KnownReplicas {
    replicas: Vec<Entry>,
    #[serde(default)]
    awaited: AwaitedFiles,
    #[serde(skip)]
    is_unsaved: bool,
    #[serde(skip)]
    save_has_failed: bool,
}

impl Record for KnownReplicas {
    const FORMAT: u32 = 1;
}

/// One for each UUID and user, so that no user can end another's hold.
#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    identity: ReplicaIdentity,
    connected: bool,
    /// When it last left. `None` while it holds nothing.
    left_at: Option<u64>,
    /// Something that it held has been purged.
    hold_broken: bool,
    /// The cursors of its connections. A new one overlaps the one that it evicts.
    #[serde(skip)]
    cursors: Vec<Pin>,
    #[serde(skip)]
    warned_of: Option<HoldThreat>,
}

impl Entry {
    fn held_for(&self, now: u64) -> Option<Duration> {
        self.left_at.map(|left_at| Duration::from_micros(now.saturating_sub(left_at)))
    }

    /// `shortage` threatens every hold.
    fn threat(
        &self,
        shortage: Option<HoldThreat>,
        hold_for: Duration,
        now: u64,
    ) -> Option<HoldThreat> {
        let is_ending = self.held_for(now)? > hold_for / 4 * 3;
        shortage.or(is_ending.then_some(HoldThreat::HoldFor))
    }
}

impl KnownReplicas {
    /// Ends the holds of those who have caught up or been away too long.
    fn review(&mut self, hold_for: Duration, now: u64) {
        self.replicas.retain_mut(|entry| {
            let Some(held_for) = entry.held_for(now) else { return true };
            if held_for < hold_for && !entry.cursors.iter().any(Pin::has_caught_up) {
                return true;
            }
            if !entry.connected && !hold_for.is_zero() {
                tracing::warn!(
                    "{} has been away for all of hold_for, so the log is no longer kept for it",
                    entry.identity
                );
            }
            (entry.left_at, entry.hold_broken, entry.warned_of) = (None, false, None);
            self.is_unsaved = true;
            entry.connected
        });
    }

    fn holding(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.replicas.iter_mut().filter(|entry| entry.left_at.is_some())
    }
}

/// A known replica's connection. Its hold begins when this is dropped.
pub(crate) struct Attendance {
    log: Arc<Log>,
    /// Kept until the hold has begun, so that no purge comes between the two.
    cursor: Pin,
}

impl Drop for Attendance {
    fn drop(&mut self) {
        let mut known = self.log.known_now();
        let is_ours = |entry: &&mut Entry| entry.cursors.contains(&self.cursor);
        let Some(entry) = known.replicas.iter_mut().find(is_ours) else { return };
        entry.cursors.retain(|cursor| *cursor != self.cursor);
        if entry.cursors.is_empty() {
            (entry.connected, entry.left_at) = (false, Some(status::now()));
            known.is_unsaved = true;
        }
    }
}

impl Log {
    /// Those who were connected when the hub stopped count as leaving now.
    pub(super) fn load_known(&self) -> Result<()> {
        let loaded = record::load(&*self.disk, &self.dir.join(FILE_NAME));
        let mut known: KnownReplicas =
            loaded.map_err(Error::io("load the known replicas of", &self.dir))?.unwrap_or_default();
        for entry in &mut known.replicas {
            if entry.connected || entry.left_at.is_none() {
                (entry.connected, entry.left_at) = (false, Some(status::now()));
                known.is_unsaved = true;
            }
        }
        *self.known.lock() = known;
        Ok(())
    }

    fn known_now(&self) -> parking_lot::MutexGuard<'_, KnownReplicas> {
        let hold_for = self.options().hold_for;
        let mut known = self.known.lock();
        known.review(hold_for, status::now());
        known
    }

    /// Remembers the replica that reads through `cursor`. A new one is on disk when this returns.
    pub fn attend(self: &Arc<Self>, identity: ReplicaIdentity, cursor: &Cursor) -> Attendance {
        let attendance = Attendance { log: self.clone(), cursor: cursor.pin().clone() };
        let mut known = self.known_now();
        known.is_unsaved = true;
        let is_same = |entry: &&mut Entry| {
            entry.identity.server_uuid == identity.server_uuid
                && entry.identity.user == identity.user
        };
        if let Some(entry) = known.replicas.iter_mut().find(is_same) {
            (entry.identity, entry.connected) = (identity, true);
            entry.cursors.push(cursor.pin().clone());
        } else if known.replicas.len() < MOST_KNOWN {
            known.replicas.push(Entry {
                identity,
                connected: true,
                left_at: None,
                hold_broken: false,
                cursors: vec![cursor.pin().clone()],
                warned_of: None,
            });
            drop(known);
            self.save_known();
        } else {
            tracing::warn!(
                "the log will not be kept for {identity}, since {MOST_KNOWN} replicas are known; \
                 use FORGET REPLICA on those that are gone"
            );
        }
        attendance
    }

    /// Forgets a replica until it next connects.
    pub fn forget_replica(&self, server_uuid: Uuid) {
        let mut known = self.known_now();
        known.replicas.retain(|entry| entry.identity.server_uuid != server_uuid);
        known.is_unsaved = true;
        drop(known);
        self.save_known();
    }

    /// Remembers that a reader waits for a file of `server`. It is on disk when this returns.
    pub(super) fn note_awaited(&self, server: Uuid, name: &str) {
        let mut known = self.known.lock();
        if known.awaited.add(server, name) {
            known.is_unsaved = true;
            drop(known);
            self.save_known();
        }
    }

    pub(super) fn servers_awaited_for(&self, name: &str) -> Vec<Uuid> {
        self.known.lock().awaited.servers_of(name)
    }

    /// A failure stops nothing, since a full disk must not keep replicas out. The next call tries again.
    pub(super) fn save_known(&self) {
        // Once closed, the folder may be another log's.
        let _before_quiesce = self.purging.lock();
        let mut known = self.known_now();
        if self.is_closed() || !std::mem::take(&mut known.is_unsaved) {
            return;
        }
        let copy = known.clone();
        drop(known);
        let saved = record::save(&*self.disk, &self.dir.join(FILE_NAME), &copy);
        if let (Err(error), false) = (&saved, copy.save_has_failed) {
            tracing::warn!(
                "{error}; until that works, a restart may forget which replicas are away"
            );
        }
        let mut known = self.known.lock();
        known.save_has_failed = saved.is_err();
        known.is_unsaved |= saved.is_err();
    }

    /// The replicas that hold the whole log, each with the way to end its hold.
    pub(super) fn holding_replicas(&self) -> Vec<String> {
        let describe = |entry: &mut Entry| format!("{} (see FORGET REPLICA)", entry.identity);
        self.known_now().holding().map(describe).collect()
    }

    /// Notes that `cause` has purged a segment which the replicas that are away held.
    pub(super) fn break_holds(&self, cause: HoldThreat) {
        let mut known = self.known_now();
        let mut is_news = false;
        for entry in known.holding().filter(|entry| !entry.hold_broken) {
            (entry.hold_broken, is_news) = (true, true);
            tracing::warn!(
                "{} has purged log that was kept for {}, which may have to be seeded again",
                cause.name(),
                entry.identity
            );
        }
        known.is_unsaved |= is_news;
    }

    /// Warns once of each threat to each hold.
    pub(super) fn warn_of_threats(&self, shortage: Option<HoldThreat>) {
        let (hold_for, now) = (self.options().hold_for, status::now());
        for entry in self.known_now().holding() {
            let threat = entry.threat(shortage, hold_for, now);
            if let Some(new) = threat.filter(|_| threat != entry.warned_of) {
                tracing::warn!("{}: {}", entry.identity, new.warning());
            }
            entry.warned_of = threat;
        }
    }

    pub(super) fn known_replicas(&self, shortage: Option<HoldThreat>) -> Vec<KnownReplica> {
        let (hold_for, now) = (self.options().hold_for, status::now());
        let status = |entry: &Entry| KnownReplica {
            identity: entry.identity.clone(),
            connected: entry.connected,
            left_at: entry.left_at,
            away: entry.held_for(now).filter(|_| !entry.connected),
            hold_left: entry.held_for(now).map(|held_for| hold_for.saturating_sub(held_for)),
            threat: entry.threat(shortage, hold_for, now),
            hold_broken: entry.hold_broken,
        };
        self.known_now().replicas.iter().map(status).collect()
    }
}
