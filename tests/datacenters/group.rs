//! Sources that are members of a Group Replication group.

use binrelay_sandbox::{Hub, Mysql, Version, wait_until};

use crate::{create_table, hub_of_any, hub_with, insert, wait_for_lag, wait_until_following};

/// A primary, and servers that are ready to join it.
fn start_group<const N: usize>(version: Version) -> [Mysql; N] {
    // Unlike XCom, MySQL's own stack listens only on `bind_address`.
    let member = Mysql::builder(version).options([
        "--plugin-load-add=group_replication.so",
        "--report-host=127.0.0.1",
        "--group-replication-communication-stack=MYSQL",
        "--group-replication-group-name=aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa",
        "--group-replication-start-on-boot=OFF",
        "--group-replication-recovery-get-public-key=ON",
    ]);
    let members = Mysql::start_all([(); N].map(|()| member.clone()));
    for member in &members {
        member.exec(&format!(
            "SET GLOBAL group_replication_local_address = '127.0.0.1:{}', \
             GLOBAL group_replication_group_seeds = '127.0.0.1:{}'",
            member.port(),
            members[0].port()
        ));
    }
    members[0].exec("SET GLOBAL group_replication_bootstrap_group = ON");
    join(&members[0]);
    members[0].exec("SET GLOBAL group_replication_bootstrap_group = OFF");
    wait_until_writable(&members[0]);
    create_table(&members[0]);
    members
}

fn join(member: &Mysql) {
    member.exec("START GROUP_REPLICATION USER = 'admin', PASSWORD = 'secret'");
    wait_until("the member is online", || {
        member.try_exec("SELECT group_replication_get_write_concurrency()").is_ok()
    });
}

fn wait_until_writable(member: &Mysql) {
    wait_until("the member is the primary", || member.value("SELECT @@read_only") == "0");
}

#[track_caller]
fn wait_until_outside_the_group(hub: &Hub) {
    wait_until("the hub sees that its source has left the group", || {
        let lag = hub.row("SHOW REPLICA LAG");
        lag.get("Lag_Ms").is_none() && lag["Lag_Unknown_Because"].contains("Group Replication")
    });
}

/// Only versions before 8.3 log a View_change. The member that joins is sent a copy of its donor's,
/// so it takes three to have two that differ.
#[test]
fn a_hub_follows_a_group_through_a_change_of_primary() {
    let [first, second, third] = start_group(Version::V8_0);
    second.exec("SET GLOBAL group_replication_member_weight = 100");
    join(&second);
    let hub = hub_of_any(&[&first.repl_url(), &second.repl_url()]);
    let of_first = hub_with(&first.repl_url(), "");
    join(&third);
    hub.wait_for(&third.gtid_executed());
    let newest = hub.row("SHOW BINARY LOG STATUS");
    let events = hub.query(&format!("SHOW BINLOG EVENTS IN '{}'", &newest["File"]));
    assert_eq!(&events[events.len() - 2]["Event_type"], "View_change");
    wait_for_lag(&of_first, "Lag_Ms", "0");

    first.exec("STOP GROUP_REPLICATION");
    wait_until_writable(&second);
    insert(&second, 1, 10);

    hub.wait_for(&second.gtid_executed());
    wait_until_following(&hub, second.port());
    wait_for_lag(&hub, "Lag_Ms", "0");
    wait_until_outside_the_group(&of_first);
}

#[test]
fn lag_is_unknown_behind_a_member_that_has_left_its_group() {
    let [member] = start_group(Version::V8_4);
    let hub = hub_with(&member.repl_url(), "");
    wait_for_lag(&hub, "Lag_Ms", "0");

    member.exec("STOP GROUP_REPLICATION");
    wait_until_outside_the_group(&hub);
}
