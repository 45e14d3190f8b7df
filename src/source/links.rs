//! The links of a running hub.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use uuid::Uuid;

use super::Link;
use crate::config::User;

/// In the configuration's order.
#[derive(Default)]
pub(crate) struct Links {
    links: RwLock<Vec<Arc<Link>>>,
    users: RwLock<Vec<Arc<User>>>,
    /// For each source server, the channel that was first to ask it for a dump.
    first_at: Mutex<HashMap<Uuid, String>>,
}

impl Links {
    pub fn get(&self, channel: &str) -> Option<Arc<Link>> {
        self.links.read().iter().find(|link| link.name == channel).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Link>> {
        self.links.read().clone()
    }

    pub fn set(&self, links: Vec<Arc<Link>>) {
        self.first_at.lock().retain(|_, first| links.iter().any(|link| link.name == *first));
        *self.links.write() = links;
    }

    pub fn set_users(&self, users: &[Arc<User>]) {
        *self.users.write() = users.to_vec();
    }

    /// Whether `channel` is the one that dumps from `source` under the hub's own UUID.
    pub(super) fn claim(&self, source: Uuid, channel: &str) -> bool {
        self.first_at.lock().entry(source).or_insert_with(|| channel.to_owned()) == channel
    }

    pub(super) fn readers_of(&self, channel: &str) -> Vec<String> {
        let users = self.users.read();
        users.iter().filter(|user| user.channel == channel).map(|user| user.name.clone()).collect()
    }
}
