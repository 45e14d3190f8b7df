//! A source that cannot continue the hub's log halts the channel, which goes on serving.

use binrelay_sandbox::{Hub, Mysql, Version};

use crate::{BINRELAY, config, create_table, read_remotely, wait_for_state};

fn write(source: &Mysql, value: &str, count: usize) {
    source.exec(&format!("INSERT INTO d.t (v) VALUES ('{value}');").repeat(count));
}

/// Gives the hub a new log of six transactions, lets `accident` happen, and returns why it halts.
fn halt_after(hub: &Hub, source: &Mysql, reset: &str, accident: impl FnOnce()) -> String {
    hub.exec("STOP REPLICA");
    source.exec(reset);
    write(source, "first", 5);
    hub.exec("RESET REPLICA ALL FOR CHANNEL 'main'; START REPLICA");
    hub.wait_for(&source.gtid_executed());
    // A sound source passes the same check.
    hub.exec("STOP REPLICA; START REPLICA");
    write(source, "first", 1);
    let had = source.gtid_executed();
    hub.wait_for(&had);

    accident();

    let status = wait_for_state(hub, "Halted");
    assert_eq!(&status["Replica_IO_Running"], "No");
    let (served, error) = read_remotely(hub);
    assert_eq!((hub.gtid_executed(), served.len(), error), (had, 6, None));
    status["Last_IO_Error"].into()
}

fn another_history_halts_the_channel(version: Version, reset: &str) {
    let source = Mysql::start(version);
    create_table(&source);
    let (hub, uuid) = (Hub::with_config(BINRELAY, &config(source.port(), "")), source.uuid());
    let while_away = |sql: &str, writes| {
        halt_after(&hub, &source, reset, || {
            hub.exec("STOP REPLICA");
            source.exec(sql);
            write(&source, "second", writes);
            hub.exec("START REPLICA");
        })
    };

    let under_a_dump = halt_after(&hub, &source, reset, || source.exec(reset));
    assert!(under_a_dump.contains(&format!("no longer has its own transactions {uuid}:1-6")));

    let overtaken = halt_after(&hub, &source, reset, || {
        source.exec(reset);
        write(&source, "second", 20);
    });
    assert!(overtaken.contains("another history"), "{overtaken}");

    let differs = format!("another history: its transaction {uuid}:6 is not the one");
    let restore = format!("{reset}; SET GLOBAL gtid_purged = '{uuid}:1-3'");
    for (accident, writes) in [(reset, 6), (reset, 9), (&restore, 9)] {
        let reason = while_away(accident, writes);
        assert!(reason.contains(&differs), "{reason}");
    }

    let purged = while_away(&format!("{reset}; SET GLOBAL gtid_purged = '{uuid}:1-8'"), 1);
    assert!(purged.contains(&format!("it has purged {uuid}:7-8, which the hub needs")), "{purged}");
}

#[test]
fn a_reset_restored_or_purged_8_4_source_halts_the_channel() {
    another_history_halts_the_channel(Version::V8_4, "RESET BINARY LOGS AND GTIDS");
}

#[test]
fn a_reset_restored_or_purged_5_7_source_halts_the_channel() {
    another_history_halts_the_channel(Version::V5_7, "RESET MASTER");
}
