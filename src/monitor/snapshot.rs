//! Everything that the hub says about itself, read at one time.

use crate::config::Address;
use crate::status::pipeline::PipelineStatus;
use crate::status::subscription::SubscriptionStatus;
use crate::status::{
    self, CertificateStatus, ChannelStatus, ConnectionStatus, Control, Counters, DeferredChange,
    Filtered, Identity, ReaderStatus, UnmatchedPattern,
};

pub(crate) struct Snapshot {
    pub time: u64,
    pub identity: Identity,
    pub counters: Counters,
    pub certificates: Vec<CertificateStatus>,
    pub channels: Vec<ChannelStatus>,
    pub readers: Vec<ReaderStatus>,
    pub pipelines: Vec<PipelineStatus>,
    pub subscriptions: Vec<SubscriptionStatus>,
    pub connections: Vec<ConnectionStatus>,
    pub unmatched_patterns: Vec<UnmatchedPattern>,
    pub deferred_changes: Vec<DeferredChange>,
    pub audit_problems: Vec<String>,
}

impl Snapshot {
    /// May block briefly.
    pub fn take(control: &dyn Control) -> Self {
        Self {
            time: status::now(),
            identity: control.identity(),
            counters: control.counters(),
            certificates: control.certificates(),
            channels: control.channels(),
            readers: control.readers(),
            pipelines: control.pipelines(),
            subscriptions: control.subscriptions(),
            connections: control.connections(),
            unmatched_patterns: control.unmatched_patterns(),
            deferred_changes: control.deferred_changes(None),
            audit_problems: control.audit_problems(),
        }
    }
}

/// A name that a reader keeps from one connection to the next, which its client port is not, nor,
/// for many CDC clients, its server id.
pub(super) fn reader_name(reader: &ReaderStatus) -> String {
    let ip = reader.address.ip().to_canonical().to_string();
    match &reader.registered {
        Some((host, port)) if *port != 0 => {
            let host = if host.is_empty() { ip } else { host.clone() };
            Address { host, port: *port }.to_string()
        }
        Some((host, _)) if !host.is_empty() => host.clone(),
        _ => ip,
    }
}

pub(super) fn by_reason(filtered: Filtered) -> [(&'static str, u64); 5] {
    let Filtered { origin, loop_tag, marker_table, table, rewritten } = filtered;
    [
        ("origin", origin),
        ("loop_tag", loop_tag),
        ("marker_table", marker_table),
        ("table", table),
        ("rewritten", rewritten),
    ]
}
