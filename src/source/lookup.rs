//! Single facts about a source, for pipelines and subscriptions.

use binrelay_protocol::gtid::GtidSet;
use uuid::Uuid;

use super::{Link, Links, refresh_lag};
use crate::status::{Lag, Sources};

impl Link {
    /// A global variable, as the source last gave it.
    pub fn source_variable(&self, name: &str) -> Option<String> {
        self.record.get().source_variables.get(name).cloned()
    }
}

impl Sources for Links {
    fn variable(&self, channel: &str, name: &str) -> Option<String> {
        self.get(channel)?.source_variable(name)
    }

    fn uuid(&self, channel: &str) -> Option<Uuid> {
        self.get(channel)?.view.lock().source_uuid
    }

    fn lag(&self, channel: &str) -> Option<Lag> {
        Some(self.get(channel)?.status().lag)
    }

    fn missing(&self, channel: &str) -> Option<GtidSet> {
        refresh_lag(&[self.get(channel)?]);
        self.lag(channel)?.missing
    }
}
