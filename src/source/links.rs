//! The links of a running hub.

use std::sync::Arc;

use parking_lot::RwLock;

use super::Link;

/// In the configuration's order.
#[derive(Default)]
pub(crate) struct Links(RwLock<Vec<Arc<Link>>>);

impl Links {
    pub fn get(&self, channel: &str) -> Option<Arc<Link>> {
        self.0.read().iter().find(|link| link.name == channel).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Link>> {
        self.0.read().clone()
    }

    pub fn set(&self, links: Vec<Arc<Link>>) {
        *self.0.write() = links;
    }
}
