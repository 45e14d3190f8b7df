//! `binrelay hash-password`.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::ensure;
use binrelay_protocol::wire::auth::PasswordHash;

pub(super) fn run() -> anyhow::Result<ExitCode> {
    let stdin = std::io::stdin();
    ensure!(
        !stdin.is_terminal(),
        "pipe the password in, so that it is not shown: read -rs p; echo \"$p\" | binrelay hash-password"
    );
    let mut line = String::new();
    stdin.read_line(&mut line)?;
    let password = line.trim_end_matches(['\r', '\n']);
    ensure!(!password.is_empty(), "the password on standard input is empty");
    writeln!(std::io::stdout(), "{}", PasswordHash::of(password.as_bytes()).to_text())?;
    Ok(ExitCode::SUCCESS)
}
