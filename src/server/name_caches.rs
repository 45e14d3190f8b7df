//! The [`NameCache`] of each Python process, which its connections share and which outlives them.

use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;

use super::login::Peer;
use crate::sql::NameCache;

/// How many processes are remembered that have read the log and have no connection now.
const MAX_AWAY: usize = 256;
/// No process id is longer.
const MAX_PROCESS_ID: usize = 20;

#[derive(PartialEq)]
struct Process {
    user: String,
    host: IpAddr,
    id: String,
}

/// The one that connected last comes first.
#[derive(Default)]
pub(super) struct NameCaches(Mutex<Vec<(Process, Arc<NameCache>)>>);

impl NameCaches {
    pub fn of(&self, peer: &Peer, host: IpAddr) -> Option<Arc<NameCache>> {
        if peer.driver != "pymysql" {
            return None;
        }
        let id = peer.process.chars().take(MAX_PROCESS_ID).collect();
        let process = Process { user: peer.user.name.clone(), host, id };
        let mut all = self.0.lock();
        let found = all.iter().position(|(known, _)| *known == process);
        let cache = found.map(|at| all.remove(at).1).unwrap_or_default();
        all.insert(0, (process, cache.clone()));
        let mut away = 0;
        all.retain(|(_, cache)| {
            if Arc::strong_count(cache) > 1 {
                return true;
            }
            away += usize::from(!cache.is_empty());
            !cache.is_empty() && away <= MAX_AWAY
        });
        Some(cache)
    }
}
