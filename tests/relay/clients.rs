//! Readers other than a healthy replica: mysqlbinlog, a CDC library, and those that misbehave.

use std::process::Command;

use binrelay_sandbox::Version::{self, V8_4};
use binrelay_sandbox::{
    Hub, Mysql, Process, Proxy, run, scratch_dir, tool, wait_for_some, wait_until,
};

use crate::{BINRELAY, assert_replicated, config, gtids_in, hub_with, verify_segments};

/// A source with the rows 1 to 4 in `d.t`, under its GTIDs 3 to 6, and a new file after row 2.
fn source_with_rows(version: Version) -> Mysql {
    let source = Mysql::builder(version).option("--loose-binlog-row-metadata=FULL").start();
    source.exec(
        "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, b LONGBLOB);
         INSERT INTO d.t (id) VALUES (1); INSERT INTO d.t (id) VALUES (2); FLUSH BINARY LOGS;
         INSERT INTO d.t (id) VALUES (3); INSERT INTO d.t (id) VALUES (4)",
    );
    source
}

pub fn mysqlbinlog(version: Version, port: u16, arguments: &[&str]) -> Command {
    let mut command = version.client("mysqlbinlog", port, "repl", "secret");
    command.args(["--read-from-remote-server", "--verify-binlog-checksum"]).args(arguments);
    if version == Version::V5_7 {
        command.arg("--ssl-mode=DISABLED");
    }
    command
}

#[test]
fn mysqlbinlog_of_every_version_reads_lists_copies_and_follows() {
    // Only a 5.7 source has a version that every mysqlbinlog accepts.
    let source = source_with_rows(Version::V5_7);
    let mut hub = hub_with(&source.repl_url(), "");
    hub.wait_for(&source.gtid_executed());
    let (all, uuid) = (verify_segments(&hub, V8_4), source.uuid());
    let first = &hub.segment_name("main", 0)[..];

    for version in [Version::V5_7, Version::V8_0, V8_4, Version::V9_6] {
        let list =
            |arguments: &[&str]| gtids_in(&run(&mut mysqlbinlog(version, hub.port(), arguments)));
        let by_gtid = format!(
            "--read-from-remote-{}=BINLOG-DUMP-GTIDS",
            if version < V8_4 { "master" } else { "source" }
        );
        // By the hub's name for it, and by the source's.
        for file in [first, "binlog.000001"] {
            assert_eq!(list(&[file]), all[..4]);
            assert_eq!(list(&["--to-last-log", file]), all);
            let mut command = version.client("mysqlbinlog", hub.port(), "repl", "secret");
            command.args([
                &by_gtid,
                &format!("--exclude-gtids={uuid}:1-3:5"),
                "--ssl-mode=DISABLED",
                "--to-last-log",
                file,
            ]);
            assert_eq!(gtids_in(&run(&mut command)), [&all[3][..], &all[5]]);
        }

        let copies = scratch_dir();
        run(mysqlbinlog(version, hub.port(), &["--raw", "--to-last-log", first])
            .current_dir(copies.path()));
        for segment in hub.segments("main") {
            let copy = copies.path().join(segment.file_name().unwrap());
            assert!(
                std::fs::read(copy).unwrap() == std::fs::read(&segment).unwrap(),
                "{version} changed {segment:?}"
            );
        }
    }

    // Both have the same server id, and neither takes the other's place.
    let mut followers = [(); 2].map(|()| {
        let (copies, mut command) =
            (scratch_dir(), mysqlbinlog(V8_4, hub.port(), &["--raw", "--stop-never", first]));
        command.current_dir(copies.path());
        (Process::spawn("mysqlbinlog", command), copies)
    });
    wait_until("both are reading", || hub.query("SHOW DOWNSTREAM STATUS").len() == 2);
    source.exec("FLUSH BINARY LOGS; INSERT INTO d.t (id) VALUES (5)");
    hub.wait_for(&source.gtid_executed());
    let newest = std::fs::read(hub.segments("main").pop().unwrap()).unwrap();
    for (_, copies) in &followers {
        wait_until("the new file is copied", || {
            std::fs::read(copies.path().join(hub.segment_name("main", 2)))
                .is_ok_and(|copy| copy == newest)
        });
    }
    hub.stop();
    for (follower, _) in &mut followers {
        assert!(follower.wait().success());
    }
}

#[test]
fn python_mysql_replication_reads_by_position_and_by_gtid() {
    let source = source_with_rows(V8_4);
    let hub = hub_with(&source.repl_url(), "");
    hub.wait_for(&source.gtid_executed());
    let read = |start: &[&str]| {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/relay/read_stream.py");
        run(Command::new(tool::python()).args([script, &hub.port().to_string()]).args(start))
            .replace('\n', " ")
    };

    let [first, second] = [0, 1].map(|nth| hub.segment_name("main", nth));
    assert_eq!(read(&[&first, "4"]), "1 2 3 4 ");
    assert_eq!(read(&[&format!("{}:1-3:5", source.uuid())]), "2 4 ");
    let events = hub.query(&format!("SHOW BINLOG EVENTS IN '{second}'"));
    let inside_last = events.iter().rfind(|event| &event["Event_type"] == "Table_map").unwrap();
    assert_eq!(read(&[&second, &inside_last["Pos"]]), "4 ");
}

#[test]
fn what_cannot_be_served_gets_mysqls_error() {
    let source = source_with_rows(V8_4);
    let monitor = "[[user]]\nname = 'watcher'\npassword = 'secret'\nrole = 'monitor'\n";
    let hub = Hub::with_config(BINRELAY, &(config(&source.repl_url(), "") + monitor));
    hub.wait_for(&source.gtid_executed());

    let first = &hub.segment_name("main", 0)[..];
    for (arguments, error) in [
        (&["binlog.999999"][..], "Could not find first log file name"),
        (&["other.000001"], "Could not find first log file name"),
        (&["--start-position=999999", first], "position > file size"),
        (&["--start-position=10", first], "in the middle of an event"),
        (&["--start-position=200", first], "in the middle of an event"),
        (&["../hub.json"], "Could not find first log file name"),
        (&["--start-position=999999", "binlog.000001"], "position > file size"),
        (&["--start-position=10", "binlog.000001"], "in the middle of an event"),
        (&["--start-position=200", "binlog.000001"], "in the middle of an event"),
        (&["--user=watcher", "binlog.000001"], "needs role = \"replica\""),
    ] {
        let output = mysqlbinlog(V8_4, hub.port(), arguments).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(error), "{arguments:?}: {said}");
    }

    let follow = || {
        Process::spawn(
            "mysqlbinlog",
            mysqlbinlog(
                V8_4,
                hub.port(),
                &["--stop-never", "--connection-server-id=77", "binlog.000002"],
            ),
        )
    };
    let mut old = follow();
    wait_until("it is reading", || !hub.query("SHOW DOWNSTREAM STATUS").is_empty());
    let mut new = follow();
    assert!(!old.wait().success());
    assert!(old.log().contains("A replica with the same server_uuid/server_id"));
    assert_eq!(new.exit_status(), None);
}

#[test]
fn stalled_replica_delays_nobody_and_its_dead_link_is_evicted() {
    let source = source_with_rows(V8_4);
    let [stalled, prompt] = Mysql::start_all([V8_4, V8_4]);
    let hub = hub_with(&source.repl_url(), "");
    let link = Proxy::narrow_to(hub.port());
    stalled.replicate_from(link.port(), "repl", "secret", "SOURCE_HEARTBEAT_PERIOD=0.05");
    prompt.replicate_from(hub.port(), "repl", "secret", "");
    assert_replicated(&source, &stalled);
    let idle = link.bytes_to_client();
    wait_until("heartbeats come", || link.bytes_to_client() > idle + 200);
    let connections_of_stalled = || {
        let readers = hub.query("SHOW DOWNSTREAM STATUS");
        readers
            .into_iter()
            .filter(|reader| reader["Server_UUID"] == stalled.uuid())
            .collect::<Vec<_>>()
    };

    link.stall_open();
    // More than the sockets between them can hold.
    for id in 10..34 {
        source.exec(&format!("INSERT INTO d.t VALUES ({id}, REPEAT('x', 1000000))"));
    }
    assert_replicated(&source, &prompt);
    let stuck = connections_of_stalled().remove(0);
    assert!(
        stuck.number("Transactions_Behind") > 0
            && stuck.number("Bytes_Behind") > 0
            && stuck.number("Lag_Ms") > 0,
        "{stuck:?}"
    );

    stalled.stop_replica();
    stalled.start_replica();
    assert_replicated(&source, &stalled);
    let back = wait_for_some("the old link is gone", || {
        connections_of_stalled().into_iter().next().filter(|first| first["Id"] != stuck["Id"])
    });
    assert_eq!([&back["Transactions_Behind"], &back["Bytes_Behind"]], ["0", "0"]);
}

#[test]
fn replica_that_would_drop_events_for_their_server_id_is_refused() {
    let source = source_with_rows(V8_4);
    let twin = Mysql::builder(V8_4)
        .option(format!("--server-id={}", source.value("SELECT @@server_id")))
        .start();
    let hub = hub_with(&source.repl_url(), "");

    for start in ["", "SOURCE_LOG_FILE='binlog.000001', SOURCE_LOG_POS=4"] {
        twin.replicate_from(hub.port(), "repl", "secret", start);
        wait_until("the replica is refused", || {
            twin.replica_status()["Last_IO_Error"].contains("bears its own server_id")
        });
        twin.exec("STOP REPLICA; RESET REPLICA ALL");
    }
}
