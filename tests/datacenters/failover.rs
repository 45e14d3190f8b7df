//! The hub changes source, and the replicas below it are never touched.

use binrelay_sandbox::Mysql;
use binrelay_sandbox::Version::V8_4;

use crate::{
    assert_replicated, config, create_table, hub_of_any, hub_with, insert, wait_for_error,
    wait_for_lag, wait_until_following,
};

#[test]
fn hub_hands_a_lagging_replica_what_it_lacks_and_then_follows_it() {
    let [mut primary, standby, below] = Mysql::start_all([V8_4, V8_4, V8_4]);
    create_table(&primary);
    standby.exec("SET GLOBAL super_read_only = ON");
    standby.follow(&primary);
    let hub = hub_of_any(&[&primary.repl_url(), &standby.repl_url()]);
    below.replicate_from(hub.port(), "repl", "secret", "");
    standby.wait_for(&primary.gtid_executed());

    // While the primary is away the hub follows the standby, and goes back when it returns.
    wait_until_following(&hub, primary.port());
    primary.stop();
    wait_until_following(&hub, standby.port());
    assert!(hub.row("SHOW REPLICA STATUS")["Replica_IO_State"].contains("following a replica"));
    assert_eq!(&hub.row("SHOW REPLICA LAG")["Lag_Ms"], "NULL");
    primary.restart();
    wait_until_following(&hub, primary.port());

    standby.stop_replica();
    insert(&primary, 5, 10);
    let (all, uuid) = (primary.gtid_executed(), primary.uuid());
    hub.wait_for(&all);
    primary.kill();
    let waiting = wait_for_error(&hub, &format!("it lacks {uuid}:3-7"));
    assert_eq!(&waiting["Replica_IO_Running"], "Connecting");

    standby.replicate_from(hub.port(), "repl", "secret", "");
    standby.wait_for(&all);
    wait_until_following(&hub, standby.port());
    standby.exec("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF");
    insert(&standby, 3, 10);
    assert_replicated(&standby, &below);
    wait_for_lag(&hub, "Source_Kind", "primary");
    wait_for_lag(&hub, "Lag_Ms", "0");
    assert_eq!(hub.log().matches("serving the reader").count(), 2, "neither replica's link broke");
}

#[test]
fn admin_repoints_overrides_and_resets() {
    let [old, new] = Mysql::start_all([V8_4, V8_4]);
    create_table(&old);
    new.follow(&old);
    new.wait_for(&old.gtid_executed());
    new.exec("STOP REPLICA; RESET REPLICA ALL");
    new.exec("SET sql_log_bin = 0; ALTER USER repl IDENTIFIED BY 'other'; SET sql_log_bin = 1");
    insert(&old, 1, 10);
    insert(&new, 2, 10);
    let mut hub = hub_with(&old.repl_url(), "");
    hub.wait_for(&old.gtid_executed());

    hub.exec(&format!(
        "CHANGE REPLICATION SOURCE TO SOURCE_PORT={}, SOURCE_PASSWORD='other'",
        new.port()
    ));
    wait_for_error(&hub, &format!("it lacks {}:3", old.uuid()));
    assert_eq!(hub.gtid_executed(), old.gtid_executed());
    hub.exec("STOP REPLICA; START REPLICA FORCE");
    hub.wait_for(&new.gtid_executed());

    hub.restart();
    wait_until_following(&hub, new.port());
    hub.reload(&config(&old.admin_url(), ""));
    wait_for_error(&hub, &format!("it lacks {}:1-2", new.uuid()));

    assert_eq!(hub.try_exec("RESET REPLICA ALL FOR CHANNEL 'main'").unwrap_err().code, 3081);
    let kept = hub.segments("main").len();
    hub.exec("STOP REPLICA; RESET REPLICA ALL FOR CHANNEL 'main'; START REPLICA");
    hub.wait_for(&old.gtid_executed());
    assert_eq!(hub.gtid_executed(), old.gtid_executed());
    let folders = std::fs::read_dir(hub.data_dir())
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let aside: Vec<_> = folders.filter(|name| name.starts_with("main.reset-")).collect();
    assert_eq!(hub.segments(&aside[0]).len(), kept);
}

#[test]
fn hub_does_not_settle_for_its_own_replica_and_can_pass_an_errant_gtid() {
    let [mut primary, below] = Mysql::start_all([V8_4, V8_4]);
    create_table(&primary);
    let hub = hub_of_any(&[&primary.repl_url(), &below.repl_url()]);
    below.replicate_from(hub.port(), "repl", "secret", "");
    assert_replicated(&primary, &below);

    primary.stop();
    wait_until_following(&hub, below.port());
    assert!(
        hub.row("SHOW REPLICA LAG")["Lag_Unknown_Because"].contains("a replica of this channel")
    );
    primary.restart();
    insert(&primary, 1, 10);
    assert_replicated(&primary, &below);

    // The dump never carries this GTID, so only the second connection can notice it.
    let errant = "3e11fa47-71ca-11e1-9e33-c80aa9429562:1";
    hub.exec(&format!("CHANGE REPLICATION SOURCE TO SOURCE_PORT={}", primary.port()));
    wait_until_following(&hub, primary.port());
    primary.exec(&format!("SET GLOBAL gtid_purged = '+{errant}'"));
    wait_for_error(&hub, &format!("it has purged {errant}"));
    hub.exec("START REPLICA FORCE");
    insert(&primary, 1, 10);
    hub.wait_for(&format!("{}:4", primary.uuid()));
    wait_for_lag(&hub, "Lag_Ms", "0");
}
