//! The replicas and hubs that a log is kept for.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// As it was when it last connected.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ReplicaIdentity {
    pub server_uuid: Uuid,
    pub server_id: u32,
    pub user: String,
    /// The host that it registered, or else its IP address.
    pub host: String,
    pub port: u16,
    pub is_hub: bool,
}

impl ReplicaIdentity {
    pub fn kind(&self) -> &'static str {
        if self.is_hub { "hub" } else { "replica" }
    }
}

impl fmt::Display for ReplicaIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} on {}", self.kind(), self.server_uuid, self.host.escape_debug())
    }
}

#[derive(Debug, Clone)]
pub(crate) struct KnownReplica {
    pub identity: ReplicaIdentity,
    pub connected: bool,
    /// When its hold began. `None` once it is back and has caught up.
    pub left_at: Option<u64>,
    /// `None` while it is connected.
    pub away: Option<Duration>,
    /// What remains of `hold_for`, if it has a hold.
    pub hold_left: Option<Duration>,
    pub threat: Option<HoldThreat>,
    /// Something that it held has been purged.
    pub hold_broken: bool,
}

impl KnownReplica {
    pub fn state(&self) -> &'static str {
        match (self.connected, self.left_at) {
            (true, None) => "connected",
            (true, Some(_)) => "catching_up",
            (false, _) => "away",
        }
    }
}

/// What will soon end a hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HoldThreat {
    RetainSize,
    Disk,
    HoldFor,
}

impl HoldThreat {
    pub fn name(self) -> &'static str {
        match self {
            Self::RetainSize => "retain_size",
            Self::Disk => "a nearly full disk",
            Self::HoldFor => "the end of hold_for",
        }
    }

    pub fn warning(self) -> String {
        let fix = match self {
            Self::RetainSize => "raise retain_size",
            Self::Disk => "make room",
            Self::HoldFor => "raise hold_for",
        };
        format!(
            "{} will soon purge the log that is kept for it; let it catch up, {fix}, or run \
             FORGET REPLICA if it is gone for good",
            self.name()
        )
    }
}
