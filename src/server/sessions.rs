//! The table of open connections.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::Access;
use super::reader::Reader;
use crate::config::{ClientHost, Role, User};
use crate::log::Position;
use crate::net::Closer;
use crate::status::{ConnectionStatus, Counters};

/// An evicted reader that is not blocked has told its peer and gone by then.
const EVICTION_GRACE: Duration = Duration::from_secs(2);
/// The thread of a login that was closed has given its descriptor back by then.
const TIME_TO_LEAVE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Sessions {
    table: Arc<Mutex<BTreeMap<u32, Arc<Entry>>>>,
    entry_removed: Arc<Condvar>,
    readers: Arc<AtomicUsize>,
    opened: AtomicU64,
    refused: AtomicU64,
    pub logins_refused: AtomicU64,
    pub statements: AtomicU64,
    pub bytes_sent: AtomicU64,
}

pub(super) struct Entry {
    pub id: u32,
    pub address: SocketAddr,
    pub host: ClientHost,
    pub socket: Closer,
    activity: Mutex<Activity>,
}

struct Activity {
    /// `None` until it has logged in.
    user: Option<Arc<User>>,
    /// It came in over `max_connections`, as one admin may.
    has_spare_place: bool,
    command: &'static str,
    since: Instant,
    reader: Option<Arc<Reader>>,
}

/// A connection's place in the table, given up when it is dropped.
pub(super) struct Listed {
    entry: Arc<Entry>,
    table: Arc<Mutex<BTreeMap<u32, Arc<Entry>>>>,
    entry_removed: Arc<Condvar>,
    readers: Arc<AtomicUsize>,
}

impl Sessions {
    /// If the table is full, closes an unfinished login, so that those cannot keep anyone out. It is
    /// the oldest one from the address that has the most.
    pub fn make_room(&self, access: &Access) {
        let mut table = self.table.lock();
        if table.len() < access.max_connections.saturating_add(access.room_for_logins) {
            return;
        }
        let unfinished: Vec<_> = table.values().filter(|entry| entry.user().is_none()).collect();
        let mut counts = HashMap::<IpAddr, usize>::new();
        for entry in &unfinished {
            *counts.entry(entry.address.ip()).or_default() += 1;
        }
        let rank =
            |entry: &Entry| (Reverse(counts[&entry.address.ip()]), entry.activity.lock().since);
        let oldest = unfinished.iter().min_by_key(|entry| rank(entry));
        let Some(oldest) = oldest.filter(|_| unfinished.len() >= access.room_for_logins) else {
            return;
        };
        tracing::debug!("closing the unfinished login from {}, to make room", oldest.address);
        self.refused.fetch_add(1, Relaxed);
        oldest.socket.close();
        let id = oldest.id;
        self.entry_removed.wait_while_for(
            &mut table,
            |table| table.contains_key(&id),
            TIME_TO_LEAVE,
        );
    }

    pub fn open(&self, address: SocketAddr, host: ClientHost, socket: Closer) -> Listed {
        let mut table = self.table.lock();
        let mut id = 0;
        while id == 0 || table.contains_key(&id) {
            id = (self.opened.fetch_add(1, Relaxed) + 1) as u32;
        }
        let activity = Mutex::new(Activity {
            user: None,
            has_spare_place: false,
            command: "Connect",
            since: Instant::now(),
            reader: None,
        });
        let entry = Arc::new(Entry { id, address, host, socket, activity });
        table.insert(id, entry.clone());
        Listed {
            entry,
            table: self.table.clone(),
            entry_removed: self.entry_removed.clone(),
            readers: self.readers.clone(),
        }
    }

    /// Counts `session` as logged in, and says whether `limit` left a place for it.
    pub fn take_place(&self, session: &Entry, user: &Arc<User>, limit: usize) -> bool {
        let table = self.table.lock();
        let logged_in = || table.values().filter(|entry| entry.user().is_some()).count();
        let is_full = table.len() > limit && logged_in() >= limit;
        // A reload can leave many more than `limit`, and an admin must get in then too.
        let spare_is_free =
            || logged_in() == limit || table.values().all(|it| !it.activity.lock().has_spare_place);
        if is_full && !(user.role == Role::Admin && spare_is_free()) {
            self.refused.fetch_add(1, Relaxed);
            return false;
        }
        let mut activity = session.activity.lock();
        activity.user = Some(user.clone());
        activity.has_spare_place = is_full;
        true
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Entry>> {
        self.table.lock().values().cloned().collect()
    }

    pub fn reader_count(&self) -> usize {
        self.readers.load(Relaxed)
    }

    /// How far the log has been sent to the CDC clients that `user` runs on `host`.
    pub fn client_positions(&self, user: &User, host: IpAddr) -> Vec<Position> {
        let sessions = self.all().into_iter().filter(|session| session.address.ip() == host);
        let readers = sessions.filter_map(|session| session.reader());
        readers
            .filter(|reader| reader.user.name == user.name && reader.may_look_up_tables())
            .filter_map(|reader| reader.sent.lock().position)
            .collect()
    }

    /// Lists `reader`, and evicts any earlier connection of the same replica.
    pub fn start_reading(&self, session: &Listed, reader: &Arc<Reader>) {
        let table = self.table.lock();
        for earlier in table.values().filter_map(|other| other.reader()) {
            // Anyone can claim a UUID or a server id, so the claim counts only under the same login.
            if reader.user.name == earlier.user.name && reader.replaces(&earlier) {
                earlier.evict();
            }
        }
        session.activity.lock().reader = Some(reader.clone());
        self.readers.fetch_add(1, Relaxed);
    }

    /// Frees the threads of evicted readers that are stuck writing to a dead peer.
    pub fn close_evicted(&self) {
        for session in self.all() {
            if session
                .reader()
                .and_then(|reader| reader.evicted())
                .is_some_and(|when| when.elapsed() > EVICTION_GRACE)
            {
                session.socket.close();
            }
        }
    }

    pub fn counters(&self) -> Counters {
        Counters {
            connections: self.opened.load(Relaxed),
            connections_refused: self.refused.load(Relaxed),
            logins_refused: self.logins_refused.load(Relaxed),
            statements: self.statements.load(Relaxed),
            bytes_sent: self.bytes_sent.load(Relaxed),
        }
    }
}

impl Entry {
    pub fn user(&self) -> Option<Arc<User>> {
        self.activity.lock().user.clone()
    }

    pub fn reader(&self) -> Option<Arc<Reader>> {
        self.activity.lock().reader.clone()
    }

    pub fn set_command(&self, command: &'static str) {
        let mut activity = self.activity.lock();
        (activity.command, activity.since) = (command, Instant::now());
    }

    pub fn status(&self) -> ConnectionStatus {
        let activity = self.activity.lock();
        ConnectionStatus {
            id: self.id,
            user: activity.user.as_ref().map(|user| user.name.clone()),
            address: self.address,
            command: activity.command,
            time: activity.since.elapsed(),
        }
    }
}

impl std::ops::Deref for Listed {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        &self.entry
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.table.lock().remove(&self.id);
        self.entry_removed.notify_all();
        if self.reader().is_some() {
            self.readers.fetch_sub(1, Relaxed);
        }
        self.socket.close();
    }
}
