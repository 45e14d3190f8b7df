//! What `sql` and `monitor` can ask of the hub.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use binrelay_protocol::code;
use binrelay_protocol::gtid::GtidSet;
use uuid::Uuid;

use super::pipeline::{Conflict, Freshness, PipelineAction, PipelineStatus};
use super::subscription::SubscriptionStatus;
use super::{
    CertificateStatus, Change, ChannelStatus, ConnectionStatus, Counters, DeferredChange, Lag,
    ReaderStatus,
};
use crate::config::{ClientTls, Config, Draft, Endpoint, Role, Secret, SslMode, User};

/// Every method may block briefly; none is for an async thread.
pub(crate) trait Control: Send + Sync {
    fn identity(&self) -> Identity;
    /// The one in force. This alone never blocks.
    fn config(&self) -> Arc<Config>;
    /// The one that `drafts` would give, or why they would be refused. It changes nothing.
    fn rehearse(&self, drafts: &[Draft]) -> Result<Config, Refusal>;
    /// What takes effect only at a restart: now, or once a `rehearsed` configuration is saved.
    fn deferred_changes(&self, rehearsed: Option<&Config>) -> Vec<DeferredChange>;
    /// In the configuration's order.
    fn channels(&self) -> Vec<ChannelStatus>;
    fn channel(&self, name: &str) -> Option<ChannelStatus>;
    /// Asks one channel's source, or else all, what they have, and waits a moment for the answers.
    fn refresh_lag(&self, channel: Option<&str>);
    /// Asks the source for its variables, and waits a moment if it is answering.
    fn refresh_variables(&self, channel: &str);
    /// The accounts that the hub has at a channel's source.
    fn upstream(&self, channel: &str) -> Option<Upstream>;
    fn readers(&self) -> Vec<ReaderStatus>;
    fn connections(&self) -> Vec<ConnectionStatus>;
    fn counters(&self) -> Counters;
    /// As they were at the start or the last reload.
    fn certificates(&self) -> Vec<CertificateStatus>;
    fn pipelines(&self) -> Vec<PipelineStatus>;
    /// Of one pipeline, or else of all.
    fn conflicts(
        &self,
        pipeline: Option<&str>,
        freshness: Freshness,
    ) -> Result<Vec<Conflict>, Refusal>;
    fn subscriptions(&self) -> Vec<SubscriptionStatus>;
    fn unmatched_patterns(&self) -> Vec<super::UnmatchedPattern>;
    /// What is wrong with the audit log's files.
    fn audit_problems(&self) -> Vec<String>;
    /// The one way to change the hub: checks the user's role, writes the audit log, and acts.
    fn execute(&self, user: &User, command: Command) -> Result<(), Refusal>;
}

/// Single facts about a channel's source, which cost far less than a [`ChannelStatus`].
pub(crate) trait Sources: Send + Sync {
    /// A global variable, as the source last gave it.
    fn variable(&self, channel: &str, name: &str) -> Option<String>;
    fn uuid(&self, channel: &str) -> Option<Uuid>;
    fn lag(&self, channel: &str) -> Option<Lag>;
    /// Asks the source for the transactions that the log lacks. `None` if it does not answer.
    fn missing(&self, channel: &str) -> Option<GtidSet>;
    /// Asks a source that is followed by position where its log ends.
    fn position(&self, _channel: &str) -> Option<(Uuid, super::SourcePosition)> {
        None
    }
    /// Whether a replica of `server`, which logs in there as `user`, gets the channel's transactions.
    fn is_served_by(&self, _channel: &str, _server: Uuid, _user: &str) -> bool {
        false
    }
    /// `None` while there is nobody to ask for definitions.
    fn upstream(&self, channel: &str) -> Option<Upstream>;
    fn omissions(&self, channel: &str) -> Omissions;
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Upstream {
    /// The source that is being followed.
    pub source: Option<Endpoint>,
    pub is_hub: bool,
    pub read_from: Option<Endpoint>,
    /// Towards `source`.
    pub tls: ClientTls,
    /// Towards `read_from`, which repointing the source does not touch.
    pub read_tls: ClientTls,
}

/// What a log lacks of its source's.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Omissions {
    /// A hub above empties some transactions.
    pub is_filtered: bool,
    pub skips_origins: bool,
    /// How many transactions an admin has told it to go without.
    pub waived: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Command {
    Channel(String, ChannelAction),
    Pipeline(String, PipelineAction),
    Define(Change),
    Thresholds(super::ThresholdChange),
    /// With `only_query`, an idle connection is spared. A statement ends only with its connection.
    Kill {
        connection_id: u32,
        only_query: bool,
    },
}

impl Command {
    /// What it acts on, as the API's paths name that.
    pub fn object(&self) -> Option<String> {
        match self {
            Self::Channel(name, _) => Some(format!("channels/{name}")),
            Self::Pipeline(name, _) => Some(format!("pipelines/{name}")),
            Self::Define(change) => change.edit.object(),
            Self::Thresholds(change) => Some(format!("channels/{}", change.channel)),
            Self::Kill { .. } => None,
        }
    }
}

/// As the statement that gives it, without any value that may be secret.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Channel(name, action) => {
                let statement = match action {
                    ChannelAction::Start { force: false } => "START REPLICA",
                    ChannelAction::Start { force: true } => "START REPLICA FORCE",
                    ChannelAction::Stop => "STOP REPLICA",
                    ChannelAction::Reset => "RESET REPLICA ALL",
                    ChannelAction::ChangeSource(change) => {
                        &format!("CHANGE REPLICATION SOURCE TO {change}")
                    }
                    ChannelAction::Flush => "FLUSH BINARY LOGS",
                    ChannelAction::Purge(Purge::To(file)) => {
                        &format!("PURGE BINARY LOGS TO '{file}'")
                    }
                    ChannelAction::Purge(Purge::Before(micros)) => {
                        let time = jiff::Timestamp::from_microsecond(*micros as i64);
                        &format!(
                            "PURGE BINARY LOGS BEFORE '{}'",
                            time.unwrap_or(jiff::Timestamp::MAX)
                        )
                    }
                    ChannelAction::Forget(uuid) => &format!("FORGET REPLICA '{uuid}'"),
                };
                write!(f, "{statement} FOR CHANNEL '{name}'")
            }
            Self::Pipeline(name, PipelineAction::Start) => write!(f, "START PIPELINE {name}"),
            Self::Pipeline(name, PipelineAction::Stop) => write!(f, "STOP PIPELINE {name}"),
            Self::Pipeline(name, PipelineAction::Finish) => write!(f, "FINISH PIPELINE {name}"),
            Self::Pipeline(name, PipelineAction::Refresh(tables)) => {
                let tables = Vec::from_iter(tables.iter().map(|pattern| format!("'{pattern}'")));
                write!(f, "REFRESH PIPELINE {name} TABLES {}", tables.join(", "))
            }
            Self::Pipeline(name, PipelineAction::Skip(gtids)) => {
                write!(f, "SKIP PIPELINE {name} GTID '{gtids}'")
            }
            Self::Define(change) => f.write_str(&change.summary),
            Self::Thresholds(change) => change.fmt(f),
            Self::Kill { connection_id, .. } => write!(f, "KILL {connection_id}"),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Identity {
    pub server_id: u32,
    pub server_uuid: Uuid,
    pub site: Option<String>,
    pub hostname: String,
    /// The name or address at which others reach `listen`.
    pub report_host: String,
    pub listen: SocketAddr,
    /// The setting `http`, which hubs in a chain tell each other.
    pub http: Option<crate::config::Address>,
    /// New at each start, and told only to the hubs that this one reads. With it, each of the two may
    /// hear of the other's neighbours.
    pub fleet_key: Uuid,
    pub max_connections: usize,
    pub requires_tls: bool,
    pub console_has_tls: bool,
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
    /// Stops keeping the log for the replica or hub with this UUID.
    Forget(Uuid),
}

/// What `CHANGE REPLICATION SOURCE TO` gave; the rest stays as it is.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct SourceChange {
    pub host: Option<String>,
    pub port: Option<u16>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub ssl_mode: Option<SslMode>,
    pub position: Option<super::SourcePosition>,
}

/// Without the password.
impl fmt::Display for SourceChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = [
            self.host.as_ref().map(|host| format!("SOURCE_HOST='{host}'")),
            self.port.map(|port| format!("SOURCE_PORT={port}")),
            self.user.as_ref().map(|user| format!("SOURCE_USER='{user}'")),
            self.password.as_ref().map(|_| "SOURCE_PASSWORD=<hidden>".into()),
            self.ssl_mode.map(|mode| format!("ssl_mode='{mode}'")),
            self.position.as_ref().map(|position| format!("position='{position}'")),
        ];
        f.write_str(&Vec::from_iter(options.into_iter().flatten()).join(", "))
    }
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
    /// The audit log has it already.
    pub is_audited: bool,
    /// The key of a definition that is at fault.
    pub key: Option<String>,
}

impl Refusal {
    pub fn new(code: u16, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), key: None, is_audited: false }
    }

    pub fn unknown(kind: impl fmt::Display, name: &str) -> Self {
        Self::new(code::NO_SUCH_TABLE, format!("there is no {kind} named '{name:.64}'"))
    }

    /// Refuses a user whose role is below `needed`.
    pub fn unless_role(user: &User, needed: Role) -> Result<(), Self> {
        if user.role >= needed {
            return Ok(());
        }
        let message = format!(
            "Access denied; this statement needs role = \"{needed}\", and {}",
            user.describe_role()
        );
        Err(Self::new(code::SPECIFIC_ACCESS_DENIED_ERROR, message))
    }
}
