//! What the tests of relaying share.

use binrelay_sandbox::{Hub, Mysql, Row, wait_for_some};

pub const BINRELAY: &str = env!("CARGO_BIN_EXE_binrelay");

/// A hub with one channel, `main`, and the admin `repl`. `keys` go in the channel's table.
pub fn hub_with(source_url: &str, keys: &str) -> Hub {
    Hub::with_config(BINRELAY, &config(source_url, keys))
}

pub fn config(source_url: &str, keys: &str) -> String {
    format!(
        "[[channel]]\nname = 'main'\nsource = '{source_url}'\n{keys}\n\
         [[user]]\nname = 'repl'\npassword = 'secret'\nrole = 'admin'\n"
    )
}

pub fn assert_replicated(source: &Mysql, replica: &Mysql) {
    replica.wait_for(&source.gtid_executed());
    assert_eq!(replica.gtid_executed(), source.gtid_executed());
    replica.assert_same_data(source);
}

/// Waits until `Last_IO_Error` holds `cause`, and returns the status.
#[track_caller]
pub fn wait_for_error(hub: &Hub, cause: &str) -> Row {
    wait_for_some(&format!("the hub says '{cause}'"), || {
        Some(hub.row("SHOW REPLICA STATUS"))
            .filter(|status| status["Last_IO_Error"].contains(cause))
    })
}
