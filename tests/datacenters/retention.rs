//! The hub keeps what the source has purged, for as long as it is told to.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, Proxy, wait_for_some, wait_until};

use crate::{assert_replicated, config, create_table, hub_with, insert, wait_for_error};

fn purge_everything(source: &Mysql) {
    source.exec("FLUSH BINARY LOGS");
    let newest = source.row("SHOW BINARY LOG STATUS")["File"].to_owned();
    // MySQL keeps a file while a dump thread is in it.
    wait_until("the source has purged", || {
        source.exec(&format!("PURGE BINARY LOGS TO '{newest}'"));
        source.query("SHOW BINARY LOGS").len() == 1
    });
}

fn purged(hub: &Hub) -> String {
    hub.value("SELECT @@gtid_purged")
}

fn wait_for_refusal(replica: &Mysql) -> String {
    let stopped =
        || Some(replica.replica_status()).filter(|status| status.number("Last_IO_Errno") == 13114);
    wait_for_some("the replica is refused", stopped)["Last_IO_Error"].to_owned()
}

#[test]
fn hub_serves_what_the_source_has_purged_and_starts_where_it_is_told() {
    let [source, replica, too_late] = Mysql::start_all([V8_4, V8_4, V8_4]);
    let uuid = source.uuid();
    create_table(&source);
    let hub = hub_with(&source.repl_url(), "");
    insert(&source, 2, 10);
    hub.wait_for(&source.gtid_executed());
    purge_everything(&source);
    insert(&source, 3, 10);

    replica.replicate_from(hub.port(), "repl", "secret", "");
    assert_replicated(&source, &replica);

    for (start, before) in [("earliest", "1-4"), ("now", "1-7"), (&format!("{uuid}:1-5"), "1-5")] {
        let late = hub_with(&source.repl_url(), &format!("start = '{start}'"));
        late.wait_for(&source.gtid_executed());
        assert_eq!(purged(&late), format!("{uuid}:{before}"));
    }
    wait_for_error(
        &hub_with(&source.repl_url(), &format!("start = '{uuid}:1-2'")),
        &format!("it has purged {uuid}:3-4"),
    );

    hub.exec("FLUSH BINARY LOGS");
    assert_eq!(&hub.row("SHOW BINARY LOG STATUS")["File"], hub.segment_name("main", 2));
    assert_eq!(hub.try_exec("PURGE BINARY LOGS TO 'binlog.000009'").unwrap_err().code, 1373);
    hub.exec(&format!("PURGE BINARY LOGS TO '{}'", hub.segment_name("main", 1)));
    assert_eq!((purged(&hub), hub.segments("main").len()), (format!("{uuid}:1-4"), 2));
    too_late.replicate_from(hub.port(), "repl", "secret", "");
    assert!(
        wait_for_refusal(&too_late).contains(&format!("The missing transactions are '{uuid}:1-4'"))
    );
    insert(&source, 1, 10);
    assert_replicated(&source, &replica);
}

#[test]
fn age_spares_a_connected_reader_and_the_size_cap_does_not() {
    let [source, replica] = Mysql::start_all([V8_4, V8_4]);
    create_table(&source);
    let keys = "segment_size = '1MiB'\n";
    let mut hub = hub_with(&source.repl_url(), keys);
    let link = Proxy::narrow_to(hub.port());
    replica.replicate_from(link.port(), "repl", "secret", "");
    insert(&source, 2, 1_100_000);
    assert_replicated(&source, &replica);

    // More than the sockets between them can hold.
    link.stall();
    insert(&source, 30, 1_100_000);
    hub.wait_for(&source.gtid_executed());
    hub.reload(&config(&source.repl_url(), &format!("{keys}retain_for = '1ms'")));
    wait_until("age has purged what has been sent", || !purged(&hub).is_empty());
    let refusal = hub.try_exec("PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 HOUR").unwrap_err();
    assert!(refusal.message.contains("is still needed by reader 'repl'"), "{refusal:?}");
    link.resume();
    assert_replicated(&source, &replica);
    wait_until("age has purged the rest", || hub.segments("main").len() == 1);

    hub.reload(&config(&source.repl_url(), &format!("{keys}retain_size = '6MiB'")));
    wait_until("the cap is set", || hub.log().matches("reloaded").count() == 2);
    link.stall();
    // A segment at a time: once its next one is purged, the reader may be gone at any moment.
    wait_until("the reader is near the purge", || {
        insert(&source, 1, 1_100_000);
        hub.wait_for(&source.gtid_executed());
        &hub.row("SHOW DOWNSTREAM STATUS")["Near_Purge"] == "Yes"
    });
    insert(&source, 20, 1_100_000);
    hub.wait_for(&source.gtid_executed());
    wait_until("the log is within its cap", || {
        hub.row("SHOW REPLICA STATUS").number("Relay_Log_Space") <= 6 << 20
    });
    let log = hub.log();
    assert!(
        log.find("will soon purge what reader").unwrap()
            < log.find("which is still needed by reader").unwrap()
    );
    link.resume();
    assert!(wait_for_refusal(&replica).contains("purged required binary logs"));
}
