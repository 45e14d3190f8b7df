//! Two writable sites, each with a hub, as docs/two-way.md sets them up.

use binrelay_sandbox::{
    Hub, Mysql, PASSWORD, Proxy, Version::V8_4, free_port, wait_for_some, wait_until,
};

use crate::support::*;

struct Site {
    hub: Hub,
    /// Carries the other site's hub to this one.
    wan: Proxy,
}

/// `primaries` is the list that each site fails over through.
fn two_sites(primaries: [&[&Mysql]; 2]) -> [Site; 2] {
    let ports = [free_port(), free_port()];
    let wans = ports.map(Proxy::to);
    let [east, west] = [0, 1].map(|here| {
        let sources: Vec<_> = primaries[here].iter().map(|server| server.repl_url()).collect();
        let config = format!(
            "[[channel]]\nname = 'local'\nsource = {sources:?}
             [[channel]]\nname = 'remote'\nsource = '{}'\nskip_origins = ['channel:local']
             {}{}{}",
            url("peer", wans[1 - here].port()),
            user("repl", "role = 'admin'"),
            user("peer", "channel = 'local'"),
            user("primary", "channel = 'remote'"),
        );
        hub(&config).port(ports[here]).start()
    });
    let [east_wan, west_wan] = wans;
    [Site { hub: east, wan: east_wan }, Site { hub: west, wan: west_wan }]
}

impl Site {
    fn feed(&self, primary: &Mysql) {
        primary.replicate_from(self.hub.port(), "primary", PASSWORD, SHORT_HEARTBEAT);
    }
}

/// Writes at `writer` alone, and compares what crosses to the other site with all that comes back.
#[track_caller]
fn assert_no_echo(writer: &Mysql, here: &Site, other: &Mysql, there: &Site) {
    let out = || here.wan.bytes_to_client();
    let back = || there.wan.bytes_to_client() + here.wan.bytes_to_server();
    let (out_before, back_before) = (out(), back());
    // Enough to dwarf the heartbeats of the time that a slow machine takes over them.
    writer.exec(&(0..1500).map(|n| small_transaction(writer.port(), n)).collect::<String>());
    other.wait_for(&writer.gtid_executed());
    wait_for_channel(&there.hub, "local", &writer.gtid_executed());
    wait_until("the far hub has passed over the echo", || {
        reader(&there.hub, "peer").number("Bytes_Behind") == 0
    });
    let (out, back) = (out() - out_before, back() - back_before);
    println!("{out} bytes out, {back} back");
    assert!(back * 50 < out, "{out} bytes went out and {back} came back");
    let echoed = &channel_status(&here.hub, "remote")["Executed_Gtid_Set"];
    assert!(!echoed.contains(&writer.uuid()), "{echoed}");
}

#[test]
fn two_primaries_converge_without_echo_through_hub_crashes_and_a_failover() {
    let [mut east_db, standby, west_db] =
        Mysql::start_all([V8_4.into(), Mysql::builder(V8_4).option("--read-only"), V8_4.into()]);
    let [mut east, mut west] = two_sites([&[&east_db, &standby], &[&west_db]]);
    east.feed(&east_db);
    west.feed(&west_db);
    create_app(&[&east_db, &west_db]);

    // A server that holds nothing of east would get only west's half of the history.
    east.feed(&standby);
    let reason = refusal(&standby);
    assert!(reason.contains("skip_origins"), "{reason}");
    standby.follow(&east_db);
    east_db.exec(&format!("INSERT INTO app.counters VALUES ({}, 0)", standby.port()));

    let loads = [write_at(&east_db), write_at(&west_db)];
    for site in [&mut east, &mut west] {
        loads.iter().for_each(|load| load.wait_for_more(50));
        site.hub.kill();
        loads.iter().for_each(|load| load.wait_for_more(30));
        site.hub.restart();
    }
    let [east_load, west_load] = loads;
    east_load.stop();
    west_load.stop();
    assert_converged(&[&east_db, &west_db]);
    assert_no_echo(&east_db, &east, &west_db, &west);
    assert_no_echo(&west_db, &west, &east_db, &east);
    assert!(reader(&west.hub, "peer").number("Filtered_Origin") >= 1500);

    // East fails over while west goes on writing.
    let west_load = write_at(&west_db);
    west_load.wait_for_more(20);
    east_db.stop_replica();
    standby.wait_for(&east_db.gtid_executed());
    east_db.kill();
    standby.exec("SET GLOBAL read_only = OFF");
    east.feed(&standby);
    let standby_load = write_at(&standby);
    standby_load.wait_for_more(50);
    standby_load.stop();
    west_load.stop();
    assert_converged(&[&standby, &west_db]);
    wait_until("east has dialled again to skip its new primary", || {
        let link = east.hub.row("SHOW REPLICA LAG FOR CHANNEL 'remote'");
        link["Skipped_Origins"].contains(&standby.uuid()) && &link["State"] == "streaming"
    });
    assert_no_echo(&standby, &east, &west_db, &west);
    assert_no_echo(&west_db, &west, &standby, &east);

    // What was skipped cannot be had later, so the log does not pretend otherwise.
    let config = std::fs::read_to_string(east.hub.config_path()).unwrap();
    let channels = &config[config.find("[[channel]]").unwrap()..];
    east.hub.set_config(&channels.replace("skip_origins = ['channel:local']", ""));
    // It may listen for a moment before it reads its channels.
    let _ = east.hub.try_restart();
    let status = wait_for_some("the hub gives up", || east.hub.exit_status());
    assert_eq!(status.code(), Some(2));
    assert!(east.hub.log().contains("cannot be removed from skip_origins"));
}

#[test]
fn a_primary_is_not_sent_its_own_writes_unless_it_has_lost_them() {
    let [primary, other] = Mysql::start_all([V8_4; 2]);
    // With one hub, the stock server at the other site does the skipping.
    let wan = Proxy::to(other.port());
    let hub = hub(&format!(
        "[[channel]]\nname = 'whole'\nsource = '{}'
         [[channel]]\nname = 'half'\nsource = '{}'\nskip_origins = ['{}']
         {}{}{}",
        other.repl_url(),
        url("repl", wan.port()),
        primary.uuid(),
        user("repl", "role = 'admin'"),
        user("whole", "channel = 'whole'"),
        user("half", "channel = 'half'"),
    ))
    .start();
    other.follow(&primary);
    // A replica that comes before the source is known is made to ask again, and is counted anew.
    wait_until("it is connected", || channel_status(&hub, "whole")["Replica_IO_Running"] == *"Yes");
    primary.replicate_from(hub.port(), "whole", PASSWORD, SHORT_HEARTBEAT);
    hub.wait_for_log("serving the reader");
    create_app(&[&primary, &other]);
    let backup = primary.gtid_executed();
    primary.exec("CREATE TABLE app.later (id INT PRIMARY KEY, filler LONGTEXT)");
    primary.exec("INSERT INTO app.later VALUES (1, REPEAT('x', 1000000))");
    // No request could have named this tag, so it does come back. It must not be kept.
    primary.exec("SET gtid_next = 'AUTOMATIC:batch'; INSERT INTO app.later VALUES (2, '')");
    other.wait_for(&primary.gtid_executed());
    other.exec("UPDATE app.counters SET n = 1");
    let everything = other.gtid_executed();
    primary.wait_for(&everything);
    let own = primary.uuid();
    assert!(!primary.replica_status()["Retrieved_Gtid_Set"].contains(&own));
    assert_eq!(reader(&hub, "whole").number("Filtered_Origin"), 7);
    wait_for_channel(&hub, "half", &format!("{}:1", other.uuid()));
    assert_eq!(channel_status(&hub, "half")["Executed_Gtid_Set"], format!("{}:1", other.uuid()));
    assert!(wan.bytes_to_client() < 100_000, "{} bytes came back", wan.bytes_to_client());

    // The primary is restored from a backup.
    other.stop_replica();
    primary.exec(&format!(
        "STOP REPLICA; RESET REPLICA; SET sql_log_bin = 0;
         DROP TABLE app.later; UPDATE app.counters SET n = 0;
         RESET BINARY LOGS AND GTIDS; SET GLOBAL gtid_purged = '{backup}'; START REPLICA"
    ));
    let reason = refusal(&primary);
    assert!(reason.contains("server_id"), "{reason}");
    primary.exec("SET GLOBAL server_id = 7");
    // On a new connection the hub learns afresh what its source has.
    hub.exec("STOP REPLICA FOR CHANNEL 'half'; START REPLICA FOR CHANNEL 'half'");
    wait_until("it is connected", || channel_status(&hub, "half")["Replica_IO_Running"] == *"Yes");
    primary.replicate_from(hub.port(), "half", PASSWORD, SHORT_HEARTBEAT);
    let reason = refusal(&primary);
    assert!(reason.contains("a channel that keeps its origin"), "{reason}");
    primary.replicate_from(hub.port(), "whole", PASSWORD, SHORT_HEARTBEAT);
    primary.wait_for(&everything);
    primary.assert_same_data(&other);
}
