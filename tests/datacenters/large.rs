//! A large transaction does not slow the status, and a large GTID set does not swell the index.

use std::fs::File;
use std::os::unix::fs::FileExt;

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Mysql, Proxy, wait_until};

use crate::{assert_replicated, create_table, hub_with, insert};

#[test]
fn status_does_not_read_the_transaction_that_a_reader_is_inside() {
    let [source, replica] = Mysql::start_all([V8_4, V8_4]);
    create_table(&source);
    let hub = hub_with(&source.repl_url(), "");
    let link = Proxy::narrow_to(hub.port());
    replica.replicate_from(link.port(), "repl", "secret", "");
    assert_replicated(&source, &replica);

    // Slowly, so that the reader is seen to have checked the transaction and begun to send it.
    link.set_rate(Some(200_000));
    let before = link.bytes_to_client();
    insert(&source, 1, 30_000_000);
    wait_until("it is being sent", || link.bytes_to_client() > before + 50_000);
    link.stall();
    insert(&source, 1, 10);
    hub.wait_for(&source.gtid_executed());

    // Whatever read this byte would report the damage.
    let segment = File::options().write(true).open(hub.segments("main").pop().unwrap()).unwrap();
    segment.write_all_at(b"y", 29_000_000).unwrap();
    let reader = hub.row("SHOW DOWNSTREAM STATUS");
    assert!(!hub.log().contains("damaged"));
    assert_eq!(&reader["Missing_Gtid_Set"], format!("{}:3-4", source.uuid()));
    assert!(reader.get("Lag_Ms").is_some());
}

#[test]
fn status_does_not_read_the_transaction_that_a_pipeline_or_a_subscription_is_before() {
    let [source, target] = Mysql::start_all([V8_4, V8_4]);
    create_table(&source);
    let output = format!("type = 'mysql'\nurl = '{}'", target.admin_url());
    let hub = hub_with(
        &source.repl_url(),
        &format!("[[pipeline]]\nname = 'p'\n[pipeline.output]\n{output}"),
    );
    hub.wait_for(&source.gtid_executed());
    wait_until("it is applied", || hub.row("SHOW PIPELINES").number("Transactions_Behind") == 0);
    hub.exec("STOP PIPELINE p");
    hub.exec("CREATE SUBSCRIPTION s FROM NOW");
    insert(&source, 1, 30_000_000);
    hub.wait_for(&source.gtid_executed());
    // Once this is served, the large one is in the index.
    insert(&source, 1, 10);
    hub.wait_for(&source.gtid_executed());

    let segment = File::options().write(true).open(hub.segments("main").pop().unwrap()).unwrap();
    segment.write_all_at(b"y", 29_000_000).unwrap();
    for statement in ["SHOW PIPELINES", "SHOW SUBSCRIPTIONS"] {
        assert!(hub.row(statement).get("Lag_Ms").is_some(), "{statement}");
    }
    assert!(!hub.log().contains("damaged"));
}

#[test]
fn an_index_stays_small_with_ten_thousand_gaps() {
    let [source, replica] = Mysql::start_all([V8_4, V8_4]);
    let hub = hub_with(&source.repl_url(), "");
    create_table(&source);
    let empty = |number: u64| {
        format!("SET gtid_next = '00000000-0000-0000-0000-00000000aaaa:{number}'; BEGIN; COMMIT;")
    };
    source.exec(
        &(String::from_iter((1..20_000).step_by(2).map(empty)) + "SET gtid_next = AUTOMATIC"),
    );
    insert(&source, 40, 140_000);
    hub.wait_for(&source.gtid_executed());
    hub.exec("FLUSH BINARY LOGS");

    let segment = hub.segments("main").remove(0);
    let index = segment.with_added_extension("idx").metadata().unwrap().len();
    let size = segment.metadata().unwrap().len();
    assert!(index < size / 20, "{index} bytes of index for {size} of log");
    replica.replicate_from(hub.port(), "repl", "secret", "");
    assert_replicated(&source, &replica);
}
