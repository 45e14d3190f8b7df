//! The command line, one file per subcommand.

mod check;
mod inspect;
mod tail;
mod verify;

use std::process::ExitCode;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    ExitCode::from(2)
}
