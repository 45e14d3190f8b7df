//! Which of its sources a hub settles for, and whose history it takes for its own.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Mysql, Proxy, wait_until};

use crate::{
    assert_replicated, config_of_any, create_table, hub_of_any, hub_with, insert, wait_for_error,
    wait_until_following,
};

#[test]
fn a_far_hub_returns_from_its_own_writable_replica() {
    let [primary, below] = Mysql::start_all([V8_4, V8_4]);
    create_table(&primary);
    let near = hub_with(&primary.repl_url(), "");
    near.wait_for(&primary.gtid_executed());
    let link = Proxy::to(near.port());
    let mut far = hub_with(&link.url_for(&near.url()), "");
    below.replicate_from(far.port(), "repl", "secret", "");
    assert_replicated(&primary, &below);
    far.reload(&config_of_any(&[&link.url_for(&near.url()), &below.repl_url()]));
    far.wait_for_log("reloaded");

    link.refuse();
    link.cut();
    wait_until_following(&far, below.port());
    link.resume();
    wait_until_following(&far, link.port());
    insert(&primary, 1, 10);
    assert_replicated(&primary, &below);

    // With the replica's errant transaction in its log, the hub could never return.
    below.exec("CREATE DATABASE errant");
    link.refuse();
    link.cut();
    wait_for_error(&far, &format!("has errant transactions, {}:1", below.uuid()));
    link.resume();
    insert(&primary, 1, 10);
    far.wait_for(&primary.gtid_executed());
    assert_eq!(far.gtid_executed(), primary.gtid_executed());
}

#[test]
fn a_far_hub_leaves_a_source_that_is_below_it_at_one_remove() {
    let [primary, below] = Mysql::start_all([V8_4, V8_4]);
    create_table(&primary);
    let near = hub_with(&primary.repl_url(), "");
    near.wait_for(&primary.gtid_executed());
    let mut far = hub_with(&near.url(), "");
    let lowest = hub_with(&far.url(), "");
    lowest.wait_for(&primary.gtid_executed());
    below.replicate_from(lowest.port(), "repl", "secret", "");
    assert_replicated(&primary, &below);

    // Nothing shows that this writable server gets its transactions from the far hub.
    far.reload(&config_of_any(&[&near.url(), &below.repl_url()]));
    wait_until_following(&far, below.port());
    insert(&primary, 1, 10);
    assert_replicated(&primary, &below);

    // It would look for a nearer source at least twice in this many heartbeats.
    let mut session = far.session();
    let mut ages = Vec::new();
    wait_until("three heartbeats have come", || {
        ages.push(session.row("SHOW REPLICA LAG").number("Heartbeat_Age_Ms"));
        ages.windows(2).filter(|pair| pair[1] < pair[0]).count() >= 3
    });
    assert!(!far.log().contains("nearer to the writes"), "{}", far.log());
}

#[test]
fn a_hub_that_falls_back_on_the_hub_below_it_says_so_and_returns() {
    let primary = Mysql::start(V8_4);
    create_table(&primary);
    let link = Proxy::to(primary.port());
    let mut upper = hub_with(&link.url_for(&primary.repl_url()), "");
    let lower = hub_with(&upper.url(), "");
    lower.wait_for(&primary.gtid_executed());

    link.refuse();
    upper.reload(&config_of_any(&[&link.url_for(&primary.repl_url()), &lower.url()]));
    wait_until_following(&upper, lower.port());
    wait_until("the hub knows that its source is below it", || {
        upper.row("SHOW REPLICA LAG")["Lag_Unknown_Because"].contains("a replica of this channel")
    });

    link.resume();
    insert(&primary, 1, 10);
    lower.wait_for(&primary.gtid_executed());
}

#[test]
fn a_replica_whose_errant_gtid_was_filled_in_can_be_promoted() {
    let [mut primary, standby] = Mysql::start_all([V8_4, V8_4]);
    create_table(&primary);
    standby.follow(&primary);
    standby.exec("CREATE DATABASE errant; SET GLOBAL read_only = ON");
    fill_in(&primary, &format!("{}:1", standby.uuid()));
    standby.wait_for(&primary.gtid_executed());
    let hub = hub_of_any(&[&primary.repl_url(), &standby.repl_url()]);
    hub.wait_for(&primary.gtid_executed());

    hub.exec("STOP REPLICA");
    primary.kill();
    standby.exec("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF");
    insert(&standby, 1, 10);
    hub.exec("START REPLICA");

    hub.wait_for(&standby.gtid_executed());
}

#[test]
fn a_hub_that_has_an_errant_transaction_follows_the_primary_that_filled_it_in() {
    let [primary, standby] = Mysql::start_all([V8_4, V8_4]);
    create_table(&primary);
    standby.follow(&primary);
    standby.wait_for(&primary.gtid_executed());
    standby.exec("CREATE DATABASE errant");
    let hub = hub_with(&standby.repl_url(), "");
    hub.wait_for(&standby.gtid_executed());

    hub.exec("STOP REPLICA");
    fill_in(&primary, &format!("{}:1", standby.uuid()));
    insert(&primary, 1, 10);
    hub.exec(&format!("CHANGE REPLICATION SOURCE TO SOURCE_PORT = {}", primary.port()));
    hub.exec("START REPLICA");

    hub.wait_for(&primary.gtid_executed());
}

fn fill_in(server: &Mysql, gtid: &str) {
    server.exec(&format!("SET gtid_next = '{gtid}'; BEGIN; COMMIT; SET gtid_next = AUTOMATIC"));
}
