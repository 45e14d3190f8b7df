//! Debezium and python-mysql-replication, on a hub whose source logs no column names.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use binrelay_sandbox::{Hub, Mysql, PASSWORD, Process, Version, debezium, run, tool, wait_until};
use serde_json::{Value, json};

use crate::{GRANT, assert_contains, hub_with_least_rights, refusal};

const OLDER_THAN_THE_LOG: &str = "CREATE DATABASE shop CHARACTER SET latin1;
    CREATE TABLE shop.ledger (id INT PRIMARY KEY, debit INT, credit INT)";
const SWAP: &str = "ALTER TABLE shop.ledger MODIFY credit INT AFTER id";

/// It starts sooner without the optimising compiler.
fn connector(hub: &Hub, user: &str, properties: &[&str]) -> Process {
    let mut command = debezium(hub.port(), user, &["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]);
    command.args(properties);
    Process::spawn("Debezium", command)
}

/// The table and the new row of each change, once there are `count`.
fn rows(connector: &mut Process, count: usize) -> Vec<Value> {
    let mut rows = Vec::new();
    wait_until("Debezium has printed the rows", || {
        assert_eq!(connector.exit_status(), None);
        let log = connector.log();
        let changes = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        rows = changes.map(|change| json!([change["source"]["table"], change["after"]])).collect();
        rows.len() >= count
    });
    rows
}

#[test]
fn a_new_debezium_connector_starts_from_a_hub_once_references_is_granted() {
    let source = Mysql::start(Version::V8_4);
    let cards = "CREATE TABLE shop.cards (id INT PRIMARY KEY, n INT UNSIGNED, state ENUM('new', 'paid'), note TEXT)";
    let hub = hub_with_least_rights(&source, &format!("{OLDER_THAN_THE_LOG}; {cards}"));

    let mut refused = connector(&hub, "repl", &[]);
    assert!(!refused.wait().success());
    assert_contains(&refused.log(), GRANT);

    source.exec(GRANT);
    wait_until("the hub knows the tables", || hub.column("SHOW TABLES IN shop").len() == 2);
    let mut default = connector(&hub, "repl", &[]);
    let mut filtered = connector(&hub, "filtered", &["snapshot.locking.mode=none"]);
    wait_until("both connectors read the log", || {
        assert_eq!([default.exit_status(), filtered.exit_status()], [None, None]);
        hub.query("SHOW DOWNSTREAM STATUS").len() == 2
    });
    source.exec(&format!(
        "INSERT INTO shop.ledger VALUES (1, 10, 20);
         INSERT INTO shop.cards VALUES (1, 3000000000, 'paid', _utf8mb4'café');
         {SWAP};
         INSERT INTO shop.ledger (id, debit, credit) VALUES (2, 30, 40)"
    ));
    let [first, card, second] = [
        json!(["ledger", {"id": 1, "debit": 10, "credit": 20}]),
        json!(["cards", {"id": 1, "n": 3_000_000_000_u32, "state": "paid", "note": "café"}]),
        json!(["ledger", {"id": 2, "debit": 30, "credit": 40}]),
    ];
    assert_eq!(rows(&mut filtered, 2), [first.clone(), second.clone()]);
    assert_eq!(rows(&mut default, 3), [first, card, second]);
}

fn python(hub: &Hub, after: &str, rows: usize, behaviour: &str) -> Command {
    let mut command = Command::new(tool::python());
    command.args(["-c", include_str!("read_names.py"), &hub.port().to_string(), after]);
    command.args([&rows.to_string(), behaviour]);
    command
}

const FIRST: &str = "{'id': 1, 'debit': 10, 'credit': 20}";
const SECOND: &str = "{'id': 2, 'credit': 40, 'debit': 30}";
const STOP: &str = "the columns of shop.ledger have changed";

#[test]
fn python_mysql_replication_gets_the_names_that_its_rows_had_or_none() {
    for source in Mysql::start_all([Version::V5_7, Version::V8_4]) {
        let hub = hub_with_least_rights(&source, &format!("{OLDER_THAN_THE_LOG}; {GRANT}"));
        wait_until("the hub knows the table", || hub.column("SHOW TABLES IN shop") == ["ledger"]);
        let start = source.gtid_executed();
        source.exec("INSERT INTO shop.ledger VALUES (1, 10, 20)");
        let before_swap = source.gtid_executed();
        source.exec(&format!(
            "{SWAP}; INSERT INTO shop.ledger (id, debit, credit) VALUES (2, 30, 40)"
        ));
        hub.wait_for(&source.gtid_executed());

        assert_eq!(run(&mut python(&hub, &before_swap, 1, "plain")).trim(), SECOND);
        it_is_stopped_at_a_change_and_goes_on_once_it_has_cleared_its_cache(&hub, &start);
        if source.version() == Version::V8_4 {
            it_is_stopped_again_if_it_keeps_its_cache(&hub, &start);
            it_gets_no_names_once_it_has_rows_from_both_sides_of_a_change(&hub, &start);
            its_user_gets_no_definition_that_its_dump_has_not_reached(&source, &hub);
        }
    }
}

fn it_is_stopped_at_a_change_and_goes_on_once_it_has_cleared_its_cache(hub: &Hub, start: &str) {
    let printed = run(&mut python(hub, start, 2, "clear"));
    let [first, error, second] = printed.lines().collect::<Vec<_>>()[..] else {
        panic!("{printed}")
    };
    assert_eq!([first, second], [FIRST, SECOND]);
    assert_contains(error, STOP);
}

fn it_is_stopped_again_if_it_keeps_its_cache(hub: &Hub, start: &str) {
    let printed = run(&mut python(hub, start, 2, "retry"));
    let [first, error, again] = printed.lines().collect::<Vec<_>>()[..] else {
        panic!("{printed}")
    };
    assert_eq!(first, FIRST);
    assert_contains(error, STOP);
    assert_contains(again, STOP);
}

fn it_gets_no_names_once_it_has_rows_from_both_sides_of_a_change(hub: &Hub, start: &str) {
    let mut command = python(hub, start, 2, "late");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut late = command.spawn().unwrap();
    let mut lines = BufReader::new(late.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "connected");
    wait_until("its dump has ended", || hub.query("SHOW DOWNSTREAM STATUS").is_empty());
    late.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(
        lines.next().unwrap(),
        "{'UNKNOWN_COL0': 1, 'UNKNOWN_COL1': 10, 'UNKNOWN_COL2': 20}"
    );
    let logged = late.wait_with_output().unwrap().stderr;
    assert_contains(&String::from_utf8_lossy(&logged), "from before and after its columns changed");
}

/// This guards the clients that the hub cannot recognise, such as those that send `SHOW COLUMNS`.
fn its_user_gets_no_definition_that_its_dump_has_not_reached(source: &Mysql, hub: &Hub) {
    let start = source.gtid_executed();
    // More than the sockets hold, so the dump stays before the ALTER.
    source.exec(
        "CREATE TABLE shop.padding (bytes LONGBLOB);
         INSERT INTO shop.padding VALUES (REPEAT('x', 48 << 20));
         ALTER TABLE shop.ledger ADD memo TEXT",
    );
    hub.wait_for(&source.gtid_executed());
    let mut command = python(hub, &start, 1, "late");
    let mut stalled =
        command.stdin(Stdio::piped()).stderr(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(stalled.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();

    let (mut same_user, show) = (hub.session_as("repl", PASSWORD), "SHOW COLUMNS FROM shop.ledger");
    assert_eq!(refusal(&mut same_user, show).code, 1412);
    assert_eq!(hub.query(show).len(), 4);
    same_user.exec("START TRANSACTION WITH CONSISTENT SNAPSHOT");
    assert_eq!(same_user.query(show).len(), 4);
    stalled.kill().unwrap();
    stalled.wait().unwrap();
}
