//! The links of a running hub.

use std::sync::Arc;

use parking_lot::RwLock;

use super::Link;
use crate::config::User;

/// In the configuration's order.
#[derive(Default)]
pub(crate) struct Links {
    links: RwLock<Vec<Arc<Link>>>,
    users: RwLock<Vec<Arc<User>>>,
}

impl Links {
    pub fn get(&self, channel: &str) -> Option<Arc<Link>> {
        self.links.read().iter().find(|link| link.name == channel).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Link>> {
        self.links.read().clone()
    }

    pub fn set(&self, links: Vec<Arc<Link>>) {
        *self.links.write() = links;
    }

    pub fn set_users(&self, users: &[Arc<User>]) {
        *self.users.write() = users.to_vec();
    }

    pub(super) fn readers_of(&self, channel: &str) -> Vec<String> {
        let users = self.users.read();
        users.iter().filter(|user| user.channel == channel).map(|user| user.name.clone()).collect()
    }
}
