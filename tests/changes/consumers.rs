//! The consumers that the manual shows.

#[path = "../../examples/consumer.rs"]
#[expect(dead_code, reason = "its `main` only reads the URL")]
mod example;

use std::cell::RefCell;
use std::process::Command;

use binrelay_sandbox::{Hub, Process, Version, tool, wait_until};

use crate::{BINRELAY, Change, commit, source, tail};

#[test]
fn tail_and_the_manuals_consumers_get_the_changes() {
    let source = source(Version::V8_4);
    let hub = Hub::relay(BINRELAY, &source.repl_url());
    commit(
        &source,
        &hub,
        "CREATE DATABASE shop; CREATE TABLE shop.orders (id INT PRIMARY KEY); CREATE TABLE shop.cards (id INT);
         INSERT INTO shop.orders VALUES (1), (2); INSERT INTO shop.cards VALUES (9)",
    );
    tail::prints_changes_and_leaves_nothing_behind(&source, &hub);
    let wait_for_acks = || {
        wait_until("all is acknowledged", || {
            hub.query("SHOW SUBSCRIPTIONS").iter().any(|row| &row["Transactions_Behind"] == "0")
        });
        hub.exec("DROP SUBSCRIPTION shop");
    };

    let mut python = Command::new(tool::python());
    python.args([
        "-u",
        concat!(env!("CARGO_MANIFEST_DIR"), "/examples/consumer.py"),
        &hub.port().to_string(),
    ]);
    let python = Process::spawn("consumer.py", python);
    wait_for_acks();
    let log = python.log();
    assert!(log.contains("c orders {'id': 2}\nc cards {'id': 9}\nd orders None\n"), "{log}");
    drop(python);

    let (url, seen) = (hub.url(), RefCell::new(Vec::new()));
    std::thread::scope(|scope| {
        scope.spawn(wait_for_acks);
        let consumer =
            example::consume(&url, |json| seen.borrow_mut().push(Change::parse(json).summary()));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let ended = runtime.block_on(consumer).unwrap_err().to_string();
        assert!(ended.contains("subscription"), "{ended}");
    });
    assert_eq!(seen.into_inner(), ["ddl shop", "ddl orders", "ddl cards", "c1", "c2", "c9", "d2"]);
}

#[test]
fn the_manual_shows_the_consumers_as_they_are() {
    let manual = include_str!("../../docs/change-streams.md");
    for example in
        [include_str!("../../examples/consumer.py"), include_str!("../../examples/consumer.rs")]
    {
        let (_, from_function) =
            example.split_once("def consume").or(example.split_once("fn consume")).unwrap();
        assert!(manual.contains(from_function.split("\n\n").next().unwrap()));
    }
}
