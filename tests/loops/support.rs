//! What the stories share.

use binrelay_sandbox::{
    Hub, HubBuilder, Load, Mysql, PASSWORD, Row, Version, run, wait_for_some, wait_until,
};

/// Short enough that a heartbeat follows every change to the stream, where a wrong one stops a replica.
pub const SHORT_HEARTBEAT: &str = "SOURCE_HEARTBEAT_PERIOD=0.01";

/// A hub whose `repl` user is an admin.
pub fn hub(config: &str) -> HubBuilder {
    Hub::builder(env!("CARGO_BIN_EXE_binrelay")).config(config)
}

pub fn url(user: &str, port: u16) -> String {
    format!("mysql://{user}:{PASSWORD}@127.0.0.1:{port}")
}

pub fn user(name: &str, keys: &str) -> String {
    format!("[[user]]\nname = '{name}'\npassword = '{PASSWORD}'\n{keys}\n")
}

/// The configuration of a hub with one channel, its admin, and a user `filtered` with `rules`.
pub fn filtering(source_url: &str, rules: &str) -> String {
    let users = user("repl", "role = 'admin'") + &user("filtered", rules);
    format!("[[channel]]\nname = 'main'\nsource = '{source_url}'\n{users}")
}

/// The row of `SHOW DOWNSTREAM STATUS` for the one reader that logs in as `user`.
pub fn reader(hub: &Hub, user: &str) -> Row {
    wait_for_some("the reader is listed", || {
        hub.query("SHOW DOWNSTREAM STATUS").into_iter().find(|row| row["User"] == *user)
    })
}

pub fn channel_status(hub: &Hub, channel: &str) -> Row {
    hub.row(&format!("SHOW REPLICA STATUS FOR CHANNEL '{channel}'"))
}

/// Waits until the hub has ended the replica's dump for good, and gives the reason.
#[track_caller]
pub fn refusal(replica: &Mysql) -> String {
    let status = wait_for_some("the replica is refused", || {
        Some(replica.replica_status()).filter(|status| status["Replica_IO_Running"] == *"No")
    });
    assert!(["1236", "13114"].contains(&&status["Last_IO_Errno"]), "{status:#?}");
    status["Last_IO_Error"].to_owned()
}

/// Everything that `user` can dump, with rows decoded and checksums verified.
pub fn decoded_stream(hub: &Hub, user: &str) -> String {
    run(Version::V8_4.client("mysqlbinlog", hub.port(), user, PASSWORD).args([
        "--read-from-remote-source=BINLOG-DUMP-GTIDS",
        "--verify-binlog-checksum",
        "--to-last-log",
        "-vv",
        "",
    ]))
}

/// Waits until each server has what any has, and checks that they then agree and stay quiet.
#[track_caller]
pub fn assert_converged(servers: &[&Mysql]) {
    let written: Vec<_> = servers.iter().map(|server| server.gtid_executed()).collect();
    for server in servers {
        server.wait_for(&written.join(","));
    }
    let all = servers[0].gtid_executed();
    for server in &servers[1..] {
        server.assert_same_data(servers[0]);
        assert_eq!(server.gtid_executed(), all);
    }
    // Whatever still circles is ahead of one more transaction from each site, so it would show.
    let mut expected = all;
    for server in servers {
        let own = server.value(&format!(
            "SET @before = @@global.gtid_executed;
             UPDATE app.counters SET n = n + 1 WHERE site = {};
             SELECT GTID_SUBTRACT(@@global.gtid_executed, @before)",
            server.port()
        ));
        let is_one_gtid = own.strip_prefix(&format!("{}:", server.uuid()));
        assert!(is_one_gtid.is_some_and(|number| number.parse::<u64>().is_ok()), "{own}");
        servers.iter().for_each(|server| server.wait_for(&own));
        expected = format!("{expected},{own}");
    }
    for server in servers {
        let extra = format!("SELECT GTID_SUBTRACT(@@global.gtid_executed, '{expected}')");
        assert_eq!(server.value(&extra), "");
    }
}

/// Creates the tables that [`write_at`] uses, at the first server, and waits until all have them.
pub fn create_app(servers: &[&Mysql]) {
    let sites: Vec<_> = servers.iter().map(|server| format!("({}, 0)", server.port())).collect();
    servers[0].exec(&format!(
        "CREATE DATABASE app;
         CREATE TABLE app.counters (site INT PRIMARY KEY, n BIGINT);
         CREATE TABLE app.entries (id BIGINT AUTO_INCREMENT, site INT, note TEXT, PRIMARY KEY (site, id), KEY (id));
         INSERT INTO app.counters VALUES {}",
        sites.join(", ")
    ));
    servers.iter().for_each(|server| server.wait_for(&servers[0].gtid_executed()));
}

/// Small transactions on the server's own keys, and DDL now and then.
pub fn write_at(server: &Mysql) -> Load {
    let site = server.port();
    server.load_with(move |n| match n % 40 {
        20 => format!("CREATE TABLE IF NOT EXISTS app.t{site}_{n} (id INT PRIMARY KEY)"),
        _ => small_transaction(site, n),
    })
}

pub fn small_transaction(site: u16, n: u64) -> String {
    format!(
        "BEGIN;
         INSERT INTO app.entries (site, note) VALUES ({site}, 'entry {n}');
         UPDATE app.counters SET n = (n * 31 + {n}) % 1000000007 WHERE site = {site};
         COMMIT;"
    )
}

/// Waits until the hub's channel has `gtids`.
pub fn wait_for_channel(hub: &Hub, channel: &str, gtids: &str) {
    wait_until("the channel has caught up", || {
        let has = channel_status(hub, channel)["Executed_Gtid_Set"].to_owned();
        hub.value(&format!("SELECT GTID_SUBSET('{gtids}', '{has}')")) == "1"
    });
}
