//! A source that encrypts its binary log is not stored in the clear unannounced.

use std::process::Command;

use binrelay_sandbox::{Hub, Mysql, Version, scratch_dir, wait_until};
use tempfile::TempDir;

use crate::{BINRELAY, config, create_table, hub_with, insert, wait_for_error};

const CAUSE: &str = "binlog_encryption";

/// A server that can turn encryption on, and the folder of its keyring.
fn source_with_keyring() -> (Mysql, TempDir) {
    let keys = scratch_dir();
    let source = Mysql::builder(Version::V8_0)
        .option("--early-plugin-load=keyring_file.so")
        .option(format!("--keyring-file-data={}", keys.path().join("keyring").display()))
        .start();
    create_table(&source);
    (source, keys)
}

fn check(hub: &Hub) -> (bool, String) {
    let mut command = Command::new(BINRELAY);
    let output = command.args(["check", "--config"]).arg(hub.config_path()).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn a_new_channel_refuses_an_encrypted_source_until_told_that_its_disk_is_encrypted() {
    let (source, _keys) = source_with_keyring();
    source.exec("SET GLOBAL binlog_encryption = ON");
    let mut hub = hub_with(&source.repl_url(), "");
    assert!(wait_for_error(&hub, CAUSE)["Last_IO_Error"].contains("encrypted_disk = true"));
    assert!(hub.segments("main").is_empty());
    let (passes, findings) = check(&hub);
    assert!(!passes && findings.contains(CAUSE), "{findings}");

    hub.reload(&config(&source.repl_url(), "encrypted_disk = true"));
    hub.wait_for(&source.gtid_executed());

    // A hub below would store the same rows.
    wait_for_error(&Hub::relay(BINRELAY, &hub.url()), CAUSE);
    let far = Hub::builder(BINRELAY).flags(["--source", &hub.url(), "--encrypted-disk"]).start();
    far.wait_for(&source.gtid_executed());
}

#[test]
fn an_existing_channel_goes_on_and_reports_an_encrypted_source() {
    let (source, _keys) = source_with_keyring();
    let mut hub = hub_with(&source.repl_url(), "");
    hub.wait_for(&source.gtid_executed());
    let reports_it =
        |hub: &Hub| hub.row("SHOW REPLICA STATUS")["Replica_SQL_Running_State"].contains(CAUSE);
    assert!(!reports_it(&hub));

    source.exec("SET GLOBAL binlog_encryption = ON");
    wait_until("the status has the problem", || reports_it(&hub));
    hub.wait_for_log(CAUSE);
    hub.restart();
    insert(&source, 1, 10);
    hub.wait_for(&source.gtid_executed());
    assert!(reports_it(&hub));
    let (passes, findings) = check(&hub);
    assert!(passes && findings.contains(CAUSE), "{findings}");

    hub.reload(&config(&source.repl_url(), "encrypted_disk = true"));
    wait_until("the problem has gone", || !reports_it(&hub));
}
