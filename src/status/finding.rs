//! Something that `binrelay check` found.

use std::fmt::Display;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Finding {
    /// Otherwise it is a warning, and the hub can run.
    pub is_error: bool,
    /// The cause, then the fix.
    pub message: String,
}

impl Finding {
    pub fn error(problem: impl Display, fix: impl Display) -> Self {
        Self { is_error: true, message: format!("{problem}; {fix}") }
    }

    pub fn warning(problem: impl Display, fix: impl Display) -> Self {
        Self { is_error: false, ..Self::error(problem, fix) }
    }
}
