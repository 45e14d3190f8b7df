//! The logs of a running hub, by channel.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::Log;

/// A channel's log is replaced by `RESET REPLICA ALL`, so look it up again after [`super::Error::Closed`].
#[derive(Default)]
pub(crate) struct Logs(RwLock<HashMap<String, Arc<Log>>>);

impl Logs {
    pub fn get(&self, channel: &str) -> Option<Arc<Log>> {
        self.0.read().get(channel).cloned()
    }

    pub fn insert(&self, channel: &str, log: Arc<Log>) {
        self.0.write().insert(channel.into(), log);
    }

    pub fn remove(&self, channel: &str) {
        self.0.write().remove(channel);
    }
}
