//! The SQL that a hub answers, and `binrelay check` and `inspect`, against real servers and clients.

mod catalog;
mod cdc;
mod clients;
mod commands;
mod control;
mod freshness;
mod like_mysql;
mod percona;
mod prepared;
mod tools;

use binrelay_sandbox::{Hub, Mysql, PASSWORD, Session, SqlError, free_port};

const BINRELAY: &str = env!("CARGO_BIN_EXE_binrelay");
/// For the account of [`hub_with_least_rights`].
const GRANT: &str = "GRANT REFERENCES ON *.* TO 'hub'@'%'";

/// A channel for each name and URL, and a user of each role, who all read the first channel.
fn config(channels: &[(&str, &str)]) -> String {
    let mut text = String::new();
    for (name, url) in channels {
        text += &format!("[[channel]]\nname = '{name}'\nsource = '{url}'\n");
    }
    for (name, keys) in [
        ("admin", "role = 'admin'"),
        ("repl", "role = 'replica'"),
        ("watcher", "role = 'monitor'"),
        ("filtered", "exclude_tables = ['shop.cards', 'Vault.*']"),
        ("narrow", "include_tables = ['shop.*']"),
    ] {
        text += &format!("[[user]]\nname = '{name}'\npassword = '{PASSWORD}'\n{keys}\n");
    }
    text
}

/// A hub whose own statements run as its admin.
fn start_hub(channels: &[(&str, &str)]) -> Hub {
    Hub::builder(BINRELAY).config(config(channels)).login("admin", PASSWORD).start()
}

/// A hub that has all that `source` has so far, as channel `east`.
fn hub_of(source: &Mysql) -> Hub {
    let hub = start_hub(&[("east", &source.repl_url())]);
    hub.wait_for(&source.gtid_executed());
    hub
}

/// A hub whose account has only replication rights. `unlogged` runs first, so its tables are older than the log.
fn hub_with_least_rights(source: &Mysql, unlogged: &str) -> Hub {
    source.exec(&format!(
        "CREATE USER hub IDENTIFIED BY '{PASSWORD}';
         GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO hub;
         SET sql_log_bin = 0; {unlogged}"
    ));
    let hub =
        start_hub(&[("east", &format!("mysql://hub:{PASSWORD}@127.0.0.1:{}", source.port()))]);
    hub.wait_for(&source.gtid_executed());
    hub
}

/// The URL of a loopback port that is ours and on which nothing listens.
fn absent_source() -> String {
    format!("mysql://repl:{PASSWORD}@127.0.0.1:{}", free_port())
}

/// For what a hub must answer with no source and no log.
fn hub_alone() -> Hub {
    start_hub(&[("east", &absent_source())])
}

#[track_caller]
fn refusal(session: &mut Session, sql: &str) -> SqlError {
    match session.try_query(sql) {
        Ok(rows) => panic!("`{sql:.200}` should fail, but gave {rows:?}"),
        Err(error) => error,
    }
}

#[track_caller]
fn assert_contains(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "{wanted:?} is not in:\n{text}");
}

/// Runs code that uses the asynchronous driver.
fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// A connection with the driver's defaults, so that it asks the server what it always asks.
async fn connect(url: &str) -> mysql_async::Conn {
    let options = mysql_async::OptsBuilder::from_opts(url).prefer_socket(false);
    mysql_async::Conn::new(options).await.unwrap()
}
