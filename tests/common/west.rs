//! The hub at the site `west`, which the tests of the console and of monitoring start from.

use binrelay_sandbox::{Hub, HubBuilder, free_port};

pub const BINRELAY: &str = env!("CARGO_BIN_EXE_binrelay");

/// The channel `east`, the admin `repl`, and then `more`.
pub fn config(source_url: &str, more: &str) -> String {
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

pub fn hub(source_url: &str, more: &str) -> HubBuilder {
    Hub::builder(BINRELAY).config(config(source_url, more)).http()
}

/// The URL of a source that is down.
pub fn no_source() -> String {
    format!("mysql://repl:secret@127.0.0.1:{}", free_port())
}
