//! Lag counts from the first server, and from what the source has now.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Mysql, Proxy, wait_for_some, wait_until};

use crate::{create_table, hub_with, insert, wait_for_lag};

#[test]
fn lag_sees_through_a_stock_replica() {
    let [mut primary, middle] = Mysql::start_all([V8_4, V8_4]);
    create_table(&primary);
    middle.follow(&primary);
    let hub = hub_with(&middle.repl_url(), "");
    hub.wait_for(&primary.gtid_executed());
    wait_for_lag(&hub, "Lag_Ms", "0");
    wait_for_lag(&hub, "Source_Kind", "replica");

    // The hub has all that its source has, and is behind all the same.
    let mut blocker = middle.session();
    blocker.exec("LOCK TABLES d.t READ");
    insert(&primary, 1, 10);
    let lag = wait_for_some("the replica's lag shows", || {
        Some(hub.row("SHOW REPLICA LAG"))
            .filter(|lag| lag.get("Lag_Ms").is_some() && lag.number("Lag_Ms") >= 2000)
    });
    assert_eq!(lag.number("Transactions_Behind"), 0);
    drop(blocker);
    wait_for_lag(&hub, "Lag_Ms", "0");
    assert!(hub.row("SHOW REPLICA LAG").number("Lag_Max_Ms") >= 1000);

    primary.kill();
    wait_for_lag(&hub, "Lag_Ms", "NULL");
    assert!(hub.row("SHOW REPLICA LAG")["Lag_Unknown_Because"].contains("is not following it"));
}

#[test]
fn transactions_behind_counts_what_has_not_been_received() {
    let source = Mysql::start(V8_4);
    create_table(&source);
    let link = Proxy::to(source.port());
    let near = hub_with(&link.url_for(&source.repl_url()), "");
    let far = hub_with(&near.url(), "");
    far.wait_for(&source.gtid_executed());

    link.set_rate(Some(200_000));
    insert(&source, 1, 15_000_000);
    insert(&source, 4, 10);
    wait_for_lag(&near, "Missing_Gtid_Set", &format!("{}:3-7", source.uuid()));
    wait_for_lag(&near, "Transactions_Behind", "5");
    wait_until("the far hub is as far behind", || {
        far.row("SHOW REPLICA LAG").get("Lag_Ms").is_some_and(|lag| lag.len() > 3)
    });

    link.set_rate(None);
    far.wait_for(&source.gtid_executed());
    wait_for_lag(&near, "Transactions_Behind", "0");
    wait_for_lag(&far, "Lag_Ms", "0");

    near.exec("STOP REPLICA");
    insert(&source, 3, 10);
    wait_for_lag(&near, "Transactions_Behind", "3");
    assert_eq!(&near.row("SHOW REPLICA LAG")["Lag_Ms"], "NULL");
}
