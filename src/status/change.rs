//! Making, changing and removing channels, users, pipelines and subscriptions.

use binrelay_protocol::code;

use super::Refusal;
use super::subscription::SubscriptionKeys;
use crate::config::{Draft, Kind, Mistake, Role};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Change {
    pub edit: Edit,
    pub condition: Condition,
    /// For the audit log, without any secret.
    pub summary: String,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Edit {
    /// All of them or none. Each may refer to those before it, and the last is the one that it is about.
    Put(Vec<Draft>),
    Remove(Kind, String),
    PutSubscription(String, Box<SubscriptionKeys>),
    RemoveSubscription(String),
}

impl Edit {
    pub fn least_role(&self) -> Role {
        match self {
            Self::Put(_) | Self::Remove(..) => Role::Admin,
            Self::PutSubscription(..) | Self::RemoveSubscription(_) => Role::Replica,
        }
    }

    /// As in `channels/east`.
    pub fn object(&self) -> Option<String> {
        Some(match self {
            Self::Put(drafts) => drafts.last().map(|it| format!("{}s/{}", it.kind, it.name))?,
            Self::Remove(kind, name) => format!("{kind}s/{name}"),
            Self::PutSubscription(name, _) | Self::RemoveSubscription(name) => {
                format!("subscriptions/{name}")
            }
        })
    }
}

/// HTTP's `If-Match` and `If-None-Match`: revisions, or `*` for any.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Condition {
    pub one_of: Option<Vec<String>>,
    pub none_of: Vec<String>,
}

impl Condition {
    /// `revision` is that of `object`, if it exists.
    pub fn check(&self, object: &str, revision: Option<&str>) -> Result<(), Refusal> {
        let is_in = |list: &[String]| {
            revision.is_some_and(|revision| list.iter().any(|it| it == "*" || it == revision))
        };
        let problem = match &self.one_of {
            Some(_) if revision.is_none() => "no longer exists; make it anew if it is wanted",
            Some(list) if !is_in(list) => CHANGED_MEANWHILE,
            _ if is_in(&self.none_of) => "exists already; choose another name, or edit that one",
            _ => return Ok(()),
        };
        Err(Refusal::new(code::CHECKREAD, format!("{object} {problem}")))
    }
}

/// All of a channel's alert thresholds. One that is `None` or absent goes back to its default.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ThresholdChange {
    pub channel: String,
    pub values: std::collections::BTreeMap<String, Option<f64>>,
    pub condition: Condition,
}

impl std::fmt::Display for ThresholdChange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let set =
            self.values.iter().filter_map(|(name, value)| Some(format!("{name} = {}", (*value)?)));
        let set = Vec::from_iter(set).join(", ");
        let set = if set.is_empty() { "the defaults" } else { &set };
        write!(f, "set the alert thresholds of channel '{}' to {set}", self.channel)
    }
}

pub(crate) const CHANGED_MEANWHILE: &str =
    "has been changed by somebody else since you read it; read it again, and repeat your edit";

impl From<Mistake> for Refusal {
    fn from(Mistake { message, key, is_conflict }: Mistake) -> Self {
        let code = if is_conflict { code::UNKNOWN_ERROR } else { code::WRONG_ARGUMENTS };
        Self { key, ..Self::new(code, message) }
    }
}

/// A change that has been accepted, and takes effect only at a restart.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct DeferredChange {
    /// Whose archive it is to. `None` for the keys at the top of the file.
    pub channel: Option<String>,
    pub message: String,
}

impl DeferredChange {
    pub fn is_of(&self, kind: Kind, name: &str) -> bool {
        kind == Kind::Channel && self.channel.as_deref() == Some(name)
    }
}
