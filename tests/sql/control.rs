//! Roles, `KILL`, and the statements that steer a channel.

use std::thread;

use binrelay_sandbox::{
    Hub, Mysql, PASSWORD, Process, Proxy, Session, Version, wait_for_some, wait_until,
};

use crate::{BINRELAY, absent_source, assert_contains, hub_alone, refusal, start_hub};

const WAIT_FOR_EVER: &str =
    "SELECT WAIT_FOR_EXECUTED_GTID_SET('3e11fa47-71ca-11e1-9e33-c80aa9429562:1')";

fn is_busy(hub: &Hub, connection: u32) -> bool {
    let all = hub.query("SHOW PROCESSLIST");
    all.iter().any(|it| it.number("Id") == u64::from(connection) && &it["Command"] == "Query")
}

#[test]
fn each_role_may_do_only_what_it_is_for() {
    let hub = start_hub(&[("east", &absent_source()), ("west", &absent_source())]);
    let [mut watcher, mut repl, mut filtered] =
        ["watcher", "repl", "filtered"].map(|user| hub.session_as(user, PASSWORD));
    for sql in [
        "STOP REPLICA",
        "START SLAVE",
        "START REPLICA FORCE FOR CHANNEL 'east'",
        "RESET REPLICA ALL FOR CHANNEL 'east'",
        "CHANGE MASTER TO MASTER_USER = 'x' FOR CHANNEL 'east'",
        "FLUSH BINARY LOGS",
        "PURGE BINARY LOGS BEFORE NOW()",
        "STOP PIPELINE p",
        "SKIP PIPELINE p GTID ''",
        "SHOW CONFLICTS",
        "SHOW BINLOG EVENTS FOR CHANNEL 'west'",
    ] {
        assert_eq!(refusal(&mut repl, sql).code, 1227, "{sql}");
        assert_eq!(refusal(&mut watcher, sql).code, 1227, "{sql}");
    }
    for sql in ["SHOW BINLOG EVENTS", "CREATE SUBSCRIPTION s", "FETCH 1 FROM s"] {
        assert_contains(&refusal(&mut watcher, sql).message, "needs role = \"replica\"");
    }
    assert_contains(&refusal(&mut filtered, "SHOW BINLOG EVENTS").message, "the filter of user");

    let statuses = watcher.query("SHOW REPLICA STATUS");
    let states: Vec<_> =
        statuses.iter().map(|it| (&it["Channel_Name"], &it["Replica_IO_Running"])).collect();
    assert_eq!(states, [("east", "Connecting"), ("west", "Connecting")]);
    let lag = watcher.row("SHOW REPLICA LAG FOR CHANNEL west");
    assert_eq!(lag.get("Lag_Ms"), None);
    assert_ne!(&lag["Lag_Unknown_Because"], "");

    let users = "SELECT user FROM information_schema.processlist";
    assert_eq!(watcher.column(users), ["watcher"]);
    assert!(hub.column(users).contains(&"watcher".into()));
    assert_eq!(refusal(&mut repl, &format!("KILL {}", watcher.connection_id())).code, 1095);
    assert_eq!(refusal(&mut repl, "KILL 4000000").code, 1094);
    hub.session_as("repl", PASSWORD).exec(&format!("KILL {}", repl.connection_id()));
    assert_eq!(refusal(&mut repl, "SELECT 1").code, 0);
    wait_until("it is idle", || !is_busy(&hub, filtered.connection_id()));
    hub.exec(&format!("KILL QUERY {}", filtered.connection_id()));
    assert_eq!(filtered.value("SELECT 1"), "1");
}

#[test]
fn a_wait_ends_when_its_connection_is_killed_or_closed() {
    let hub = hub_alone();
    let proxy = Proxy::to(hub.port());
    for kill in [Some("KILL"), Some("KILL QUERY"), None] {
        let mut waiter = Session::connect(proxy.port(), "watcher", PASSWORD);
        let id = waiter.connection_id();
        let waiting = thread::spawn(move || waiter.try_query(WAIT_FOR_EVER));
        wait_until("it waits", || is_busy(&hub, id));
        match kill {
            Some(kill) => hub.exec(&format!("{kill} {id}")),
            None => proxy.cut(),
        }
        assert!(waiting.join().unwrap().is_err());
        wait_until("the hub lets go of it", || !is_busy(&hub, id));
    }
}

#[test]
fn an_admin_repoints_stops_purges_and_resets_a_channel() {
    let source = Mysql::start(Version::V8_4);
    source.exec("CREATE DATABASE first");
    let hub = start_hub(&[("east", &absent_source()), ("west", &absent_source())]);
    let mut admin = hub.session();
    let east = || hub.row("SHOW REPLICA STATUS FOR CHANNEL 'east'");

    admin.exec("STOP REPLICA");
    assert!(hub.query("SHOW SLAVE STATUS").iter().all(|it| &it["Slave_IO_Running"] == "No"));
    for (sql, fix) in [
        ("CHANGE MASTER TO MASTER_USER = 'repl'", "add FOR CHANNEL with one of 'east', 'west'"),
        ("START REPLICA FORCE", "add FOR CHANNEL"),
        ("RESET SLAVE ALL", "RESET REPLICA ALL FOR CHANNEL 'east'"),
        ("CHANGE MASTER TO MASTER_LOG_POS = 4 FOR CHANNEL 'east'", "by GTID"),
        ("CHANGE MASTER TO MASTER_AUTO_POSITION = 0 FOR CHANNEL 'east'", "by GTID"),
        ("CHANGE MASTER TO MASTER_PORT = 70000 FOR CHANNEL 'east'", "from 1 to 65535"),
        ("CHANGE MASTER TO MASTER_HOST = '127.0.0.1:1' FOR CHANNEL 'east'", "a host name"),
        ("CHANGE MASTER TO MASTER_PASWORD = 'hunter2' FOR CHANNEL 'east'", "no such option"),
    ] {
        let message = refusal(&mut admin, sql).message;
        assert_contains(&message, fix);
        assert!(!message.contains("hunter2"), "{message}");
    }
    admin.exec(&format!(
        "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}, \
         SOURCE_USER = 'admin', SOURCE_PASSWORD = '{PASSWORD}', SOURCE_AUTO_POSITION = 1, \
         GET_SOURCE_PUBLIC_KEY = 1, SOURCE_SSL = 0 FOR CHANNEL 'east'; \
         START REPLICA FOR CHANNEL 'east'",
        source.port()
    ));
    hub.wait_for(&source.gtid_executed());
    assert_eq!([&east()["Source_User"], &east()["Source_SSL_Allowed"]], ["admin", "No"]);
    assert_eq!(&hub.row("SHOW SLAVE STATUS FOR CHANNEL 'west'")["Slave_IO_Running"], "No");
    assert!(!hub.log().contains(PASSWORD));

    let purged = source.gtid_executed();
    admin.exec("FLUSH BINARY LOGS");
    let newest = admin.column("SHOW BINARY LOGS").pop().unwrap();
    admin.exec("PURGE BINARY LOGS BEFORE NOW() - INTERVAL 1 DAY");
    assert_eq!(admin.value("SELECT @@gtid_purged"), "");
    admin.exec(&format!("PURGE MASTER LOGS TO '{newest}'"));
    assert_eq!(admin.column("SHOW BINARY LOGS"), [&*newest]);
    assert_eq!(admin.value("SELECT @@gtid_purged"), purged);

    let mut follow = source.version().client("mysqlbinlog", hub.port(), "repl", PASSWORD);
    follow.args(["--read-from-remote-server", "--stop-never", &newest]);
    let mut follower = Process::spawn("mysqlbinlog", follow);
    let reader = wait_for_some("mysqlbinlog reads", || {
        admin.query("SHOW DOWNSTREAM STATUS").pop().filter(|reader| !reader["File"].is_empty())
    });
    let told = ["User", "Channel_Name", "Kind", "File", "Transactions_Behind"];
    assert_eq!(told.map(|column| &reader[column]), ["repl", "east", "client", &newest, "0"]);
    assert_eq!(admin.query("SHOW DOWNSTREAM STATUS FOR CHANNEL 'west'"), []);
    admin.exec(&format!("KILL {}", &reader["Id"]));
    wait_until("mysqlbinlog ends", || follower.exit_status().is_some());

    let far = Hub::relay(BINRELAY, &hub.url());
    let listed = wait_for_some("it is listed", || admin.query("SHOW SLAVE HOSTS").pop());
    let identity = far.session_as("admin", PASSWORD).row("SELECT @@server_id, @@server_uuid");
    assert_eq!([&listed["Server_id"], &listed["Slave_UUID"]], [&identity[0], &identity[1]]);
    assert_eq!(listed["Master_id"], admin.value("SELECT @@server_id"));

    admin.exec("STOP REPLICA; RESET REPLICA ALL FOR CHANNEL 'east'; START REPLICA");
    hub.wait_for(&source.gtid_executed());
    assert_eq!(admin.value("SELECT @@gtid_purged"), "");
}
