//! Why a command failed.

use std::{fmt, io};

use binrelay_protocol::wire::reply::ServerError;
use binrelay_protocol::{Malformed, code};

use crate::net::is_timeout;
use crate::status::sensitive;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ClientError {
    #[error("cannot connect: {0}")]
    Connect(io::Error),
    #[error("{}", describe(.0))]
    Io(#[from] io::Error),
    #[error("it does not speak MySQL's protocol")]
    NotMysql,
    #[error("TLS failed: {0}")]
    Tls(String),
    /// The server, or a file, cannot do what the settings ask. The text has the fix.
    #[error("{0}")]
    Unsupported(String),
    #[error(transparent)]
    Server(#[from] ServerError),
    #[error("it sent a {0}")]
    Malformed(#[from] Malformed),
}

impl ClientError {
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Io(error) if is_timeout(error))
    }
}

pub(super) fn describe(error: &io::Error) -> String {
    if is_timeout(error) { "it did not answer in time".into() } else { error.to_string() }
}

/// A [`ClientError`] that names its server.
#[derive(Debug)]
pub(crate) struct SqlError {
    /// Such as `target`.
    pub role: &'static str,
    pub(super) address: String,
    pub user: String,
    pub(super) is_at_login: bool,
    pub cause: ClientError,
}

impl SqlError {
    /// The number of the server's error, if it refused a statement. The connection is then still good.
    pub fn code(&self) -> Option<u16> {
        match &self.cause {
            ClientError::Server(refusal) if !self.is_at_login => Some(refusal.code),
            _ => None,
        }
    }

    /// The cause, with the values that a server's message may quote marked as [`sensitive`].
    pub fn reason(&self) -> String {
        match &self.cause {
            ClientError::Server(ServerError { code, state, message })
                if !self.is_at_login && !code::quotes_no_values(*code) =>
            {
                // SIGNAL, in a trigger, can say anything.
                let is_signal = state.starts_with(b"45") || code::SIGNALS.contains(code);
                let message = if is_signal {
                    sensitive::mark(message)
                } else {
                    sensitive::mark_literals(message)
                };
                format!("{message} (error {code})")
            }
            cause => cause.to_string(),
        }
    }

    pub fn code_of(error: &anyhow::Error) -> Option<u16> {
        error.downcast_ref::<Self>()?.code()
    }

    pub fn is_denial(error: &anyhow::Error) -> bool {
        Self::code_of(error).is_some_and(code::is_denial)
    }

    pub fn is_disconnection(error: &anyhow::Error) -> bool {
        error.downcast_ref::<Self>().is_some_and(|error| error.code().is_none())
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { role, address, .. }, cause) = (self, self.reason());
        match self.code() {
            _ if self.is_at_login => write!(f, "cannot log in to the {role} {address}: {cause}"),
            Some(_) => write!(f, "the {role} {address} says: {cause}"),
            None => write!(f, "lost the connection to the {role} {address}: {cause}"),
        }
    }
}

impl std::error::Error for SqlError {}
