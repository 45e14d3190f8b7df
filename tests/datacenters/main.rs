//! Hubs in chains, across failovers and as semi-sync witnesses, against real servers.

mod chain;
#[path = "../common/mod.rs"]
mod common;
mod encryption;
mod failover;
mod group;
mod holds;
mod lag;
mod large;
mod promotion;
mod recovery;
mod reload;
mod retention;
mod semi_sync;
mod tls;

use binrelay_sandbox::{Hub, Mysql, wait_until};
use common::{BINRELAY, assert_replicated, config, hub_with, wait_for_error};

/// Makes `d.t`, under the source's GTIDs 1 and 2.
fn create_table(source: &Mysql) {
    source.exec(
        "CREATE DATABASE d; CREATE TABLE d.t (id INT AUTO_INCREMENT PRIMARY KEY, b LONGBLOB)",
    );
}

/// Commits `count` transactions of one row, each of `bytes`.
fn insert(source: &Mysql, count: usize, bytes: usize) {
    source.exec(&format!("INSERT INTO d.t (b) VALUES (REPEAT('x', {bytes}));").repeat(count));
}

/// Waits until a column of `SHOW REPLICA LAG` has this value.
#[track_caller]
fn wait_for_lag(hub: &Hub, column: &str, value: &str) {
    wait_until(&format!("{column} is {value}"), || &hub.row("SHOW REPLICA LAG")[column] == value);
}

/// As [`config`], with a list of sources.
fn config_of_any(urls: &[&str]) -> String {
    config("", "").replace("''", &format!("{urls:?}"))
}

fn hub_of_any(urls: &[&str]) -> Hub {
    Hub::with_config(BINRELAY, &config_of_any(urls))
}

#[track_caller]
fn wait_until_following(hub: &Hub, port: u16) {
    wait_until(&format!("the hub follows port {port}"), || {
        let status = hub.row("SHOW REPLICA STATUS");
        status.number("Source_Port") == u64::from(port) && &status["Replica_IO_Running"] == "Yes"
    });
}
