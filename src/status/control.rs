//! What `sql` and `monitor` can ask of the hub.

use std::net::SocketAddr;

use uuid::Uuid;

use super::pipeline::{Conflict, PipelineAction, PipelineStatus};
use super::subscription::SubscriptionStatus;
use super::{ChannelStatus, ConnectionStatus, Counters, ReaderStatus};
use crate::config::{Secret, SslMode};

/// Every method may block briefly; none is for an async thread.
pub(crate) trait Control: Send + Sync {
    fn identity(&self) -> Identity;
    /// In the configuration's order.
    fn channels(&self) -> Vec<ChannelStatus>;
    fn channel(&self, name: &str) -> Option<ChannelStatus>;
    /// Asks the source what it has, and waits a moment for the answer, so that the next status is fresh.
    fn refresh_lag(&self, channel: &str);
    fn readers(&self) -> Vec<ReaderStatus>;
    fn connections(&self) -> Vec<ConnectionStatus>;
    fn counters(&self) -> Counters;
    fn act(&self, channel: &str, action: ChannelAction) -> Result<(), Refusal>;
    /// Closes a connection, and says whether there was one.
    fn kill(&self, connection_id: u32) -> bool;
    fn pipelines(&self) -> Vec<PipelineStatus>;
    fn act_on_pipeline(&self, name: &str, action: PipelineAction) -> Result<(), Refusal>;
    fn conflicts(&self) -> Result<Vec<Conflict>, Refusal>;
    fn subscriptions(&self) -> Vec<SubscriptionStatus>;
}

#[derive(Debug, Clone)]
pub(crate) struct Identity {
    pub server_id: u32,
    pub server_uuid: Uuid,
    pub site: Option<String>,
    pub hostname: String,
    pub listen: SocketAddr,
    pub max_connections: usize,
    pub requires_tls: bool,
    pub started: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum ChannelAction {
    /// With `force`, follows the source although it lacks what `Last_IO_Error` names.
    Start {
        force: bool,
    },
    Stop,
    /// Moves the log aside and resolves `start` again.
    Reset,
    ChangeSource(SourceChange),
    /// Starts a new segment.
    Flush,
    Purge(Purge),
}

/// What `CHANGE REPLICATION SOURCE TO` gave; the rest stays as it is.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct SourceChange {
    pub host: Option<String>,
    pub port: Option<u16>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub ssl_mode: Option<SslMode>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Purge {
    /// The segments before the one with this name.
    To(String),
    /// The segments last written before this time.
    Before(u64),
}

/// Why an action was not taken.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Refusal {
    /// The MySQL error number that comes closest.
    pub code: u16,
    pub message: String,
}

impl Refusal {
    pub fn new(code: u16, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}
