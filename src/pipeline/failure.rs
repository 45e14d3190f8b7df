//! Why a pipeline cannot go on as it is, and what happens next.

use std::fmt;

use binrelay_protocol::Malformed;
use binrelay_protocol::gtid::Gtid;

use crate::{change, log};

/// After any failure, what was not committed is dropped and the output is connected anew.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Failure {
    /// The output has learnt something that makes the next try different. Nobody need know.
    Again,
    /// It may go away by itself, so it is retried after a pause.
    Passing(String),
    /// It needs a person. If a transaction is to blame, all before that one is applied first.
    Halt { problem: String, blamed: Option<Gtid> },
}

impl Failure {
    pub fn passing(problem: impl Into<String>) -> Self {
        Self::Passing(problem.into())
    }

    /// `problem` gives the cause, then the fix.
    pub fn halt(problem: impl Into<String>) -> Self {
        Self::Halt { problem: problem.into(), blamed: None }
    }

    /// Blames a halt on `gtid`, unless another transaction has the blame.
    #[must_use]
    pub fn blaming(self, gtid: Gtid) -> Self {
        match self {
            Self::Halt { problem, blamed: None } => Self::Halt { problem, blamed: Some(gtid) },
            other => other,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Again => f.write_str("the work must be done again"),
            Self::Passing(problem) | Self::Halt { problem, blamed: None } => f.write_str(problem),
            Self::Halt { problem, blamed: Some(gtid) } => {
                write!(f, "cannot apply {gtid}: {problem}")
            }
        }
    }
}

impl From<log::Error> for Failure {
    fn from(error: log::Error) -> Self {
        match error {
            log::Error::Closed | log::Error::NotStarted | log::Error::Io { .. } => {
                Self::passing(error.to_string())
            }
            log::Error::Purged(_) => Self::halt(format!(
                "{error}; point the channel at a source or a hub that still has them, or copy the \
                 tables again"
            )),
            _ => Self::halt(error.to_string()),
        }
    }
}

impl From<change::Error> for Failure {
    fn from(error: change::Error) -> Self {
        Self::halt(error.to_string())
    }
}

impl From<Malformed> for Failure {
    fn from(error: Malformed) -> Self {
        change::Error::from(error).into()
    }
}

impl std::error::Error for Failure {}
