//! The console: its API, and its page in a real browser.

mod api;
mod audit;
mod contract;
mod definitions;
mod logins;
mod managing;
mod observe;
mod restarts;
mod routes;
mod secrets;
mod tls;
#[allow(dead_code)]
#[path = "../common/http.rs"]
mod web;

mod browser;
mod page;

use binrelay_sandbox::{Hub, HubBuilder, free_port};

const BINRELAY: &str = env!("CARGO_BIN_EXE_binrelay");

/// The channel `east`, the admin `repl`, and then `more`.
fn config(source_url: &str, more: &str) -> String {
    format!(
        "site = 'west'
         [[channel]]
         name = 'east'
         source = '{source_url}'
         [[user]]
         name = 'repl'
         password = 'secret'
         role = 'admin'
         {more}"
    )
}

fn hub(source_url: &str, more: &str) -> HubBuilder {
    Hub::builder(BINRELAY).config(config(source_url, more)).http()
}

/// A user for each lower role, named after it.
const LOWER_ROLES: &str = "
    [[user]]
    name = 'monitor'
    password = 'secret'
    role = 'monitor'
    [[user]]
    name = 'replica'
    password = 'secret'
";

/// The URL of a source that is down.
fn no_source() -> String {
    format!("mysql://repl:secret@127.0.0.1:{}", free_port())
}
