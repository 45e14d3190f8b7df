//! Why a link is not streaming, in words that name the cause and the fix.

use std::io;

use binrelay_protocol::gtid::GtidSet;

use crate::client::ClientError;
use crate::config::Endpoint;
use crate::status::LinkState;
use crate::{disk, log};

/// MySQL's error numbers, for `Last_IO_Errno`.
pub(super) mod code {
    pub const CANNOT_WRITE: u16 = 1026;
    pub const ACCESS_DENIED: u16 = 1045;
    pub const PRIVILEGE_NEEDED: u16 = 1227;
    pub const CANNOT_READ_BINLOG: u16 = 1236;
    pub const FATAL: u16 = 1593;
    pub const RELAY_LOG_WRITE: u16 = 1595;
    pub const DAMAGED_EVENT: u16 = 1743;
    pub const CANNOT_CONNECT: u16 = 2003;
    pub const CONNECTION_LOST: u16 = 2013;
    pub const TLS: u16 = 2026;
}

#[derive(Debug, Clone)]
pub(super) struct Trouble {
    /// What the link does about it.
    pub state: LinkState,
    pub code: u16,
    pub message: String,
    /// What `START REPLICA FORCE` would go on without.
    pub waivable: GtidSet,
}

impl Trouble {
    pub fn retry(code: u16, message: impl Into<String>) -> Self {
        Self {
            state: LinkState::Connecting,
            code,
            message: message.into(),
            waivable: GtidSet::new(),
        }
    }

    /// The source is set up in a way that cannot work. It is tried again, so that mending it is enough.
    pub fn unusable(message: impl Into<String>) -> Self {
        Self::retry(code::FATAL, message)
    }

    pub fn wait(message: impl Into<String>) -> Self {
        Self { state: LinkState::Waiting, ..Self::unusable(message) }
    }

    pub fn halt(message: impl Into<String>) -> Self {
        Self { state: LinkState::Halted, ..Self::retry(code::CANNOT_READ_BINLOG, message) }
    }

    #[must_use]
    pub fn waivable(self, waivable: GtidSet) -> Self {
        Self { waivable, ..self }
    }

    /// Puts the source's address before the message.
    #[must_use]
    pub fn at(self, source: &Endpoint) -> Self {
        Self { message: format!("{source}: {}", self.message), ..self }
    }

    /// The stream is not what a MySQL server sends.
    pub fn damaged(what: impl std::fmt::Display) -> Self {
        let message = format!(
            "it sent {what}, which was not stored; if this repeats, check the network, and the source's file with \
             mysqlbinlog --verify-binlog-checksum"
        );
        Self::retry(code::DAMAGED_EVENT, message)
    }

    pub fn of_client(error: ClientError, source: &Endpoint) -> Self {
        let error = match error {
            ClientError::Connect(cause) => match disk::explain_open(cause) {
                cause if disk::is_out_of_descriptors(&cause) => {
                    return Self::out_of_descriptors(&cause);
                }
                cause => ClientError::Connect(cause),
            },
            other => other,
        };
        let user = &source.user;
        let (code, fix) = match &error {
            ClientError::Connect(_) => (code::CANNOT_CONNECT, "check that MySQL is running there, and the host and port in `source`".into()),
            ClientError::NotMysql => (code::FATAL, "this is not a MySQL server: check the host and port in `source` (33060 is the X protocol's)".into()),
            ClientError::Io(_) | ClientError::Malformed(_) => (code::CONNECTION_LOST, "dialling again".into()),
            ClientError::Tls(_) => (code::TLS, "check `ssl_mode`, `ssl_ca` and the names in the server's certificate, and that it has TLS 1.2 or later".into()),
            ClientError::Unsupported(problem) => return Self::unusable(problem),
            ClientError::Server(refusal) => (refusal.code, match refusal.code {
                code::ACCESS_DENIED => format!("check the user and password in `source`, and any TLS that the account '{user}' requires"),
                code::PRIVILEGE_NEEDED => grant(user),
                code::CANNOT_READ_BINLOG => "mend that at the source; the hub keeps trying".into(),
                1129 => "run TRUNCATE performance_schema.host_cache at the source".into(),
                1130 => format!("create the account '{user}' for the hub's host"),
                3159 => "set ssl_mode = \"required\"".into(),
                _ => "dialling again".into(),
            }),
        };
        Self::retry(code, format!("{error}; {fix}"))
    }

    /// `channel.json` could not be written.
    pub fn of_record(error: io::Error) -> Self {
        if disk::is_out_of_descriptors(&error) {
            return Self::out_of_descriptors(&error);
        }
        Self::of_disk(disk::is_full(&error), &error)
    }

    fn out_of_descriptors(error: &dyn std::fmt::Display) -> Self {
        Self::retry(code::RELAY_LOG_WRITE, format!("{error}. The hub keeps trying"))
    }

    fn of_disk(is_full: bool, error: &dyn std::fmt::Display) -> Self {
        let (state, message) = match is_full {
            true => (
                LinkState::Paused,
                format!(
                    "the disk is full ({error}). The hub serves what it has and goes on by itself once there is room: \
                 free some space, run PURGE BINARY LOGS, or set `retain_size`"
                ),
            ),
            false => (
                LinkState::Halted,
                format!("{error}. Check the disk, then run START REPLICA or restart the hub"),
            ),
        };
        Self { state, ..Self::retry(code::RELAY_LOG_WRITE, message) }
    }
}

pub(super) fn grant(user: &str) -> String {
    format!(
        "the account lacks a privilege: run GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '{user}' at the \
         source (on a hub, give it role = \"replica\")"
    )
}

impl From<log::Error> for Trouble {
    fn from(error: log::Error) -> Self {
        match error {
            log::Error::Duplicate(_) => {
                Self::halt(format!("{error}, so it is using a GTID a second time"))
            }
            _ if error.is_out_of_descriptors() => Self::out_of_descriptors(&error),
            _ => Self::of_disk(error.is_disk_full(), &error),
        }
    }
}

impl From<binrelay_protocol::Malformed> for Trouble {
    fn from(error: binrelay_protocol::Malformed) -> Self {
        Self::damaged(format_args!("a {error}"))
    }
}
