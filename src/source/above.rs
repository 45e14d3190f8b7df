//! Where a source gets its own transactions from: a replication channel, or a group.

use std::time::Duration;

use binrelay_protocol::code;

use super::facts::{Asked, Variables};
use super::me::Me;
use crate::client::{Client, ClientError, Feature};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Above {
    Nothing,
    /// The account may not ask.
    Hidden,
    /// It replicates, and is this far behind.
    Behind(Duration),
    /// It should replicate and does not.
    CutOff {
        why: String,
        stopped: bool,
    },
    /// It is a replica of the channel that is asking.
    ThisChannel {
        stopped: bool,
    },
}

impl Above {
    /// Of a hub, this learns only whether it is below us: it gives its lag in each `Observation`.
    pub fn ask(client: &mut Client, variables: &Variables, me: &Me) -> Asked<Self> {
        if let Some(channel) = variables.get("binrelay_channel") {
            let above = Self::of_channels(client, &format!(" FOR CHANNEL '{channel}'"), me)?;
            return Ok(if matches!(above, Self::ThisChannel { .. }) {
                above
            } else {
                Self::Hidden
            });
        }
        let above = Self::of_channels(client, "", me)?;
        if above.is_replica() || !variables.has_group() || is_in_group(client)? {
            return Ok(above);
        }
        Ok(Self::CutOff {
            why: "the source is not an online member of its Group Replication group, or has lost the \
                  group's majority; run START GROUP_REPLICATION there, or follow another member"
                .into(),
            stopped: true,
        })
    }

    fn of_channels(client: &mut Client, clause: &str, me: &Me) -> Asked<Self> {
        let old_words = !client.features.has(Feature::ReplicaKeywords);
        let (replica, source) = if old_words { ("Slave", "Master") } else { ("Replica", "Source") };
        let rows = match client.query(&format!("SHOW {replica} STATUS{clause}")) {
            Err(ClientError::Server(refusal))
                if refusal.code == code::SPECIFIC_ACCESS_DENIED_ERROR =>
            {
                return Ok(Self::Hidden);
            }
            rows => rows?,
        };
        let mut above = Self::Nothing;
        for row in rows {
            let field = |name: String| row.get(&name).unwrap_or_default();
            let (receiver, applier) =
                (field(format!("{replica}_IO_Running")), field(format!("{replica}_SQL_Running")));
            let stopped = receiver == "No" && applier == "No";
            let behind =
                field(format!("Seconds_Behind_{source}")).parse().ok().map(Duration::from_secs);
            let reads_this_hub = field(format!("{source}_UUID")).parse() == Ok(me.uuid);
            let reads_this_channel = reads_this_hub
                && me.readers.iter().any(|user| user == field(format!("{source}_User")));
            above = match (behind.filter(|_| receiver == "Yes" && applier == "Yes"), above) {
                _ if reads_this_channel => return Ok(Self::ThisChannel { stopped }),
                // What it takes from another channel is the other site's, not this channel's past.
                (_, above) if reads_this_hub => above,
                (_, cut_off @ Self::CutOff { .. }) => cut_off,
                (Some(behind), Self::Behind(other)) => Self::Behind(behind.max(other)),
                (Some(behind), _) => Self::Behind(behind),
                (None, _) => Self::CutOff {
                    why: format!(
                        "the source is a replica of {}:{} and is not following it; if it has been promoted, run \
                         RESET {} ALL there",
                        field(format!("{source}_Host")),
                        field(format!("{source}_Port")),
                        replica.to_uppercase(),
                    ),
                    stopped,
                },
            };
        }
        Ok(above)
    }

    pub fn is_replica(&self) -> bool {
        !matches!(self, Self::Nothing | Self::Hidden)
    }

    /// Its replication was stopped, as at a promotion, and has not just failed.
    pub fn is_stopped(&self) -> bool {
        matches!(self, Self::CutOff { stopped: true, .. } | Self::ThisChannel { stopped: true })
    }

    /// How far the source is behind the first server, or why that is unknown.
    pub fn lag(&self) -> Result<Duration, String> {
        match self {
            Self::Nothing | Self::Hidden => Ok(Duration::ZERO),
            Self::Behind(lag) => Ok(*lag),
            Self::CutOff { why, .. } => Err(why.clone()),
            Self::ThisChannel { .. } => Err(
                "the source is itself a replica of this channel; if it has been promoted, run STOP REPLICA \
                 and RESET REPLICA ALL there"
                    .into(),
            ),
        }
    }
}

/// `SHOW REPLICA STATUS` leaves out a group's channels, and the hub's account may not read
/// `replication_group_members`. These statements need no privilege.
fn is_in_group(client: &mut Client) -> Asked<bool> {
    if !client.features.has(Feature::GroupFunctions) {
        // A member that leaves turns read-only, and knows of no primary.
        let primary = client.query("SHOW GLOBAL STATUS LIKE 'group_replication_primary_member'")?;
        let knows_primary = primary.iter().any(|row| !matches!(row.at(1), Some("" | "UNDEFINED")));
        return Ok(knows_primary || client.row("SELECT @@global.read_only")?.at(0) == Some("0"));
    }
    // It fails unless the member is online and in the majority.
    match client.query("SELECT group_replication_get_communication_protocol()") {
        Err(ClientError::Server(refusal)) => Ok(refusal.code != code::CANT_INITIALIZE_UDF),
        answer => answer.map(|_| true),
    }
}
