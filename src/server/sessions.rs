//! The table of open connections.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::reader::Reader;
use crate::config::User;
use crate::net::Closer;
use crate::status::{ConnectionStatus, Counters};

/// An evicted reader that is not blocked has told its peer and gone by then.
const EVICTION_GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Sessions {
    table: Arc<Mutex<BTreeMap<u32, Arc<Entry>>>>,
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
    pub socket: Closer,
    activity: Mutex<Activity>,
}

struct Activity {
    user: Option<Arc<User>>,
    command: &'static str,
    since: Instant,
    reader: Option<Arc<Reader>>,
}

/// A connection's place in the table, given up when it is dropped.
pub(super) struct Listed {
    entry: Arc<Entry>,
    table: Arc<Mutex<BTreeMap<u32, Arc<Entry>>>>,
    readers: Arc<AtomicUsize>,
}

impl Sessions {
    /// Returns `None` if there are already `limit` connections.
    pub fn open(&self, address: SocketAddr, socket: Closer, limit: usize) -> Option<Listed> {
        let mut table = self.table.lock();
        if table.len() >= limit {
            self.refused.fetch_add(1, Relaxed);
            return None;
        }
        let ids = std::iter::repeat_with(|| (self.opened.fetch_add(1, Relaxed) + 1) as u32);
        let id = ids.into_iter().find(|id| *id != 0 && !table.contains_key(id))?;
        let activity = Mutex::new(Activity {
            user: None,
            command: "Connect",
            since: Instant::now(),
            reader: None,
        });
        let entry = Arc::new(Entry { id, address, socket, activity });
        table.insert(id, entry.clone());
        Some(Listed { entry, table: self.table.clone(), readers: self.readers.clone() })
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Entry>> {
        self.table.lock().values().cloned().collect()
    }

    pub fn reader_count(&self) -> usize {
        self.readers.load(Relaxed)
    }

    /// Lists `reader`, and evicts any earlier connection of the same replica.
    pub fn start_reading(&self, session: &Listed, reader: &Arc<Reader>) {
        let table = self.table.lock();
        for earlier in table.values().filter_map(|other| other.reader()) {
            if reader.replaces(&earlier) {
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

    pub fn set_user(&self, user: Arc<User>) {
        self.activity.lock().user = Some(user);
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
        if self.reader().is_some() {
            self.readers.fetch_sub(1, Relaxed);
        }
        self.socket.close();
    }
}
