//! Hubs in chains, across failovers and as semi-sync witnesses, against real servers.

mod chain;
#[path = "../common/mod.rs"]
mod common;
mod failover;
mod lag;
mod large;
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
