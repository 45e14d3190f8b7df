//! Plain values that say how each part is doing, and the actions that an admin can take.
//!
//! Times are Unix microseconds.

mod archive;
mod certificate;
mod change;
mod channel;
mod control;
mod downstream;
mod finding;
mod known;
pub(crate) mod pipeline;
pub(crate) mod sensitive;
pub(crate) mod subscription;
mod traffic;

use std::time::{SystemTime, UNIX_EPOCH};

pub(crate) use archive::{ArchiveState, ArchiveStatus};
pub(crate) use certificate::CertificateStatus;
pub(crate) use change::{
    CHANGED_MEANWHILE, Change, Condition, DeferredChange, Edit, ThresholdChange,
};
pub(crate) use channel::{
    ChannelStatus, Fault, Lag, LinkState, LinkStatus, LogStatus, SourcePosition, SyncLatency,
};
pub(crate) use control::{
    ChannelAction, Command, Control, Identity, Omissions, Purge, Refusal, SourceChange, Sources,
    Upstream,
};
pub(crate) use downstream::{ConnectionStatus, Counters, Filtered, ReaderStatus};
pub(crate) use finding::{Finding, UnmatchedPattern};
pub(crate) use known::{HoldThreat, KnownReplica, ReplicaIdentity};
pub(crate) use traffic::{BytesSent, Encoding, Traffic};

pub(crate) fn now() -> u64 {
    micros(SystemTime::now())
}

pub(crate) fn micros(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as u64)
}
