//! The log is kept for a replica or hub that is away.

use binrelay_sandbox::Version::{V5_7, V8_4};
use binrelay_sandbox::{Hub, Mysql, Proxy, Row, wait_for_some, wait_until};

use crate::{assert_replicated, config, create_table, hub_with, insert};

/// Without a hold, each transaction of [`write`] is purged as soon as there is a next.
const SHORT_LIVED: &str = "segment_size = '4KiB'\nretain_for = '1ms'\n";

fn write(source: &Mysql, hub: &Hub, transactions: usize) {
    insert(source, transactions, 5000);
    hub.wait_for(&source.gtid_executed());
}

#[track_caller]
fn wait_for_state(hub: &Hub, state: &str) -> Row {
    wait_for_some(&format!("the replica is {state}"), || {
        hub.query("SHOW KNOWN REPLICAS").pop().filter(|known| &known["State"] == state)
    })
}

#[track_caller]
fn wait_for_purge(hub: &Hub) {
    wait_until("only the open segment is left", || hub.segments("main").len() == 1);
}

/// Age and `PURGE` take the same path, and only the second can be seen to have been tried.
#[track_caller]
fn assert_held_for(hub: &Hub, uuid: &str) {
    let refusal = hub.try_exec("PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 HOUR").unwrap_err();
    assert!(refusal.code == 1378 && refusal.message.contains(uuid), "{refusal:?}");
}

#[test]
fn a_replica_that_lost_its_relay_log_is_sent_it_again_after_restarts() {
    let [source, replica] = Mysql::start_all([V5_7, V5_7]);
    create_table(&source);
    let mut hub = hub_with(&source.repl_url(), "segment_size = '4KiB'");
    replica.replicate_from(hub.port(), "repl", "secret", "");
    assert_replicated(&source, &replica);
    replica.exec("STOP SLAVE SQL_THREAD");
    write(&source, &hub, 3);
    wait_until("all is sent", || &hub.row("SHOW DOWNSTREAM STATUS")["Bytes_Behind"] == "0");

    // The hub never sees it leave.
    hub.kill();
    replica.exec("STOP SLAVE; RESET SLAVE");
    hub.set_config(&config(&source.repl_url(), SHORT_LIVED));
    hub.restart();
    write(&source, &hub, 3);
    assert_held_for(&hub, &replica.uuid());
    let away = wait_for_state(&hub, "away");
    assert_eq!((&away["Replica_UUID"], &away["Kind"]), (&*replica.uuid(), "replica"));
    assert!(away.number("Hold_Left_Seconds") > 29 * 86400);

    let record = hub.data_dir().join("main/replicas.json");
    wait_until("it is stored as away", || {
        std::fs::read_to_string(&record).unwrap().contains("\"connected\": false")
    });
    hub.restart();
    assert_eq!(&wait_for_state(&hub, "away")["Left_At"], &away["Left_At"]);

    replica.start_replica();
    assert_replicated(&source, &replica);
    assert_eq!(wait_for_state(&hub, "connected").get("Left_At"), None);
    wait_for_purge(&hub);
}

#[test]
fn a_hub_holds_the_log_until_it_is_forgotten_or_hold_for_has_passed() {
    let source = Mysql::start(V8_4);
    let reader = "[[user]]\nname = 'reader'\npassword = 'secret'\n";
    let with = |keys: &str| config(&source.repl_url(), &format!("{SHORT_LIVED}{keys}\n{reader}"));
    let mut hub = Hub::with_config(crate::BINRELAY, &with(""));
    hub.wait_for("");
    let far = hub_with(&hub.url(), "");
    let uuid = far.value("SELECT @@server_uuid");
    assert_eq!(&wait_for_state(&hub, "connected")["Kind"], "hub");
    create_table(&source);
    write(&source, &hub, 3);
    wait_for_purge(&hub);

    let leave = |hub: &Hub| {
        far.exec("START REPLICA");
        wait_for_state(hub, "connected");
        far.wait_for(&source.gtid_executed());
        far.exec("STOP REPLICA");
        wait_for_state(hub, "away");
        hub.exec("FLUSH BINARY LOGS");
        assert_held_for(hub, &uuid);
    };
    leave(&hub);
    let forget = format!("FORGET REPLICA '{uuid}'");
    assert_eq!(hub.session_as("reader", "secret").try_exec(&forget).unwrap_err().code, 1227);
    hub.exec(&forget);
    hub.kill();
    hub.restart();
    wait_for_purge(&hub);
    for mistake in [&forget, "FORGET REPLICA 'db2'"] {
        assert!(hub.try_exec(mistake).unwrap_err().message.contains("SHOW KNOWN REPLICAS"));
    }

    for hold_for in ["1s", "0s"] {
        hub.set_config(&with(""));
        hub.restart();
        leave(&hub);
        hub.reload(&with(&format!("hold_for = '{hold_for}'")));
        wait_for_purge(&hub);
        assert!(hub.query("SHOW KNOWN REPLICAS").is_empty());
    }
}

#[test]
fn a_hold_lasts_while_the_replica_catches_up() {
    let [source, replica] = Mysql::start_all([V8_4, V8_4]);
    let hub = hub_with(&source.repl_url(), SHORT_LIVED);
    let link = Proxy::narrow_to(hub.port());
    replica.replicate_from(link.port(), "repl", "secret", "");
    wait_for_state(&hub, "connected");
    create_table(&source);
    assert_replicated(&source, &replica);
    replica.stop_replica();
    wait_for_state(&hub, "away");
    write(&source, &hub, 3);
    // More than the sockets between them can hold.
    insert(&source, 30, 1_000_000);
    hub.wait_for(&source.gtid_executed());

    link.set_rate(Some(100_000));
    replica.start_replica();
    wait_for_state(&hub, "catching_up");
    replica.wait_for(&format!("{}:1-5", source.uuid()));
    assert_held_for(&hub, &replica.uuid());
    link.set_rate(None);
    assert_replicated(&source, &replica);
    wait_for_purge(&hub);
}
