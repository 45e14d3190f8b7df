//! Subscriptions that send rows first: `FROM SNAPSHOT` and `ALTER SUBSCRIPTION`.

mod fold;
mod random;

use std::process::Command;

use binrelay_sandbox::Version::{V5_7, V8_4, V9_6};
use binrelay_sandbox::{Hub, Mysql, Session, Version, run, wait_for_some, wait_until};

use crate::subscriptions::{expect, heap_kib, status};
use crate::{BINRELAY, Change, assert_refused, commit, config, fetch, quote_name, values};
use fold::Fold;

const READER: &str = "CREATE USER reader IDENTIFIED BY 'secret';
                      GRANT SELECT, LOCK TABLES ON `shop%`.* TO reader";
const SHOP: &str = "CREATE DATABASE shop; USE shop;
     CREATE TABLE orders (id INT PRIMARY KEY, note TEXT); INSERT INTO orders (id) VALUES (1), (2), (3);
     CREATE TABLE cards (id INT PRIMARY KEY); INSERT INTO cards VALUES (7)";

fn read_from(server: &Mysql) -> String {
    format!("read_from = 'mysql://reader:secret@127.0.0.1:{}'", server.port())
}

fn clerk(excluded: &str) -> String {
    format!("[[user]]\nname = 'clerk'\npassword = 'secret'\nexclude_tables = ['{excluded}']\n")
}

fn shop(version: Version) -> (Mysql, Hub) {
    let source = Mysql::start(version);
    source.exec(READER);
    let settings = config(&source, &read_from(&source), &clerk("shop.cards"));
    let hub = Hub::with_config(BINRELAY, &settings);
    commit(&source, &hub, SHOP);
    (source, hub)
}

/// Fetches and acknowledges one change at a time, each from the stored place.
#[track_caller]
fn expect_all(session: &mut Session, name: &str, changes: &str) {
    let mut all = Vec::new();
    loop {
        let batch = fetch(session, &format!("FETCH 1 FROM {name}"));
        if batch.changes.is_empty() {
            return assert_eq!(all.join(", "), changes);
        }
        all.push(batch.summary());
        session.exec(&format!("ACK {name} BATCH {}; ROLLBACK SUBSCRIPTION {name}", batch.number));
    }
}

fn spooled_files(hub: &Hub) -> usize {
    std::fs::read_dir(hub.data_dir().join("snapshots.d")).unwrap().count()
}

#[test]
fn rows_come_first_and_resume_after_the_last_ack() {
    let (source, mut hub) = shop(V8_4);
    source
        .exec("XA START 'x'; INSERT INTO shop.orders (id) VALUES (9); XA END 'x'; XA PREPARE 'x'");
    let mut session = hub.session();
    session.exec("CREATE SUBSCRIPTION s TABLES 'shop.orders' FROM SNAPSHOT");
    commit(&source, &hub, "XA COMMIT 'x'; DELETE FROM shop.orders WHERE id = 2");
    let batch = expect(&mut session, "FETCH 1 FROM s", "r1");
    session.exec(&format!("ACK s BATCH {batch}"));
    expect(&mut session, "FETCH 1 FROM s", "r2");
    assert_eq!(&status(&hub, "s")["State"], "copying");
    wait_until("nothing is held at the source", || {
        source.value("SELECT COUNT(*) FROM information_schema.innodb_trx") == "0"
    });

    hub.kill();
    hub.restart();
    expect_all(&mut hub.session(), "s", "r2, r3, c9, d2");
    wait_until("it has no consumer", || &status(&hub, "s")["State"] == "idle");
    assert_eq!(spooled_files(&hub), 0);

    let mut tail = Command::new(BINRELAY);
    let url = hub.url().replace("repl:", "clerk:");
    let lines = run(tail.args(["tail", &url, "--from", "snapshot", "--until-idle"]));
    let summaries: Vec<_> = lines.lines().map(|line| Change::parse(line).summary()).collect();
    assert_eq!(summaries, ["r1", "r3", "r9"]);
    wait_until("tail has left nothing", || spooled_files(&hub) == 0);

    a_lost_or_damaged_snapshot_is_taken_again(&mut hub);
    a_large_table_takes_little_memory(&source, &hub);
}

fn a_lost_or_damaged_snapshot_is_taken_again(hub: &mut Hub) {
    for extension in ["rows", "json"] {
        let mut session = hub.session();
        session
            .exec("DROP SUBSCRIPTION s; CREATE SUBSCRIPTION s TABLES 'shop.orders' FROM SNAPSHOT");
        let batch = expect(&mut session, "FETCH 1 FROM s", "r1");
        session.exec(&format!("ACK s BATCH {batch}"));
        hub.kill();
        for file in std::fs::read_dir(hub.data_dir().join("snapshots.d")).unwrap() {
            let path = file.unwrap().path().with_extension(extension);
            std::fs::write(path, "neither frames nor JSON").unwrap();
        }
        hub.restart();
        expect_all(&mut hub.session(), "s", "t orders, r1, r3, r9");
        assert_eq!(spooled_files(hub), 0);
    }
}

fn a_large_table_takes_little_memory(source: &Mysql, hub: &Hub) {
    commit(source, hub, "CREATE TABLE shop.keyless WITH RECURSIVE s (id) AS
         (SELECT 1 UNION ALL SELECT id + 1 FROM s WHERE id < 800) SELECT id, REPEAT('x', 60000) v FROM s");
    let (mut session, before) = (hub.session(), heap_kib(hub));
    session.exec("CREATE SUBSCRIPTION large TABLES 'shop.keyless' FROM SNAPSHOT");
    for _ in 0..2 {
        assert_eq!(session.query("FETCH 400 FROM large").len(), 400);
        assert!(heap_kib(hub) < before + 12_000, "of a table of 48,000 kB");
    }
    session.exec("DROP SUBSCRIPTION large");
    wait_until("its rows are gone", || spooled_files(hub) == 0);
}

#[test]
fn a_table_is_sent_again_where_the_log_does_not_have_its_rows() {
    let (source, hub) = shop(V8_4);
    commit(&source, &hub, "CREATE DATABASE shop2; CREATE TABLE shop2.outside (id INT PRIMARY KEY);
         INSERT INTO shop2.outside VALUES (20); CREATE TABLE shop.parts (id INT PRIMARY KEY)
           PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (10), PARTITION high VALUES LESS THAN (99));
         INSERT INTO shop.parts VALUES (5), (15)");
    let mut session = hub.session();
    session.exec("CREATE SUBSCRIPTION s TABLES 'shop.*' FROM SNAPSHOT");
    session.exec("CREATE SUBSCRIPTION plain TABLES 'shop.*' FROM NOW");
    let mut first: Vec<_> =
        fetch(&mut session, "FETCH 99 FROM s").changes.iter().map(Change::summary).collect();
    first.sort();
    assert_eq!(first, ["r1", "r15", "r2", "r3", "r5", "r7"]);
    for (sql, changes) in [
        ("ALTER TABLE orders ADD INDEX (note(3)), COMMENT 'same rows'", "ddl orders"),
        (
            "ALTER TABLE cards ADD v INT DEFAULT 3; INSERT INTO cards (id) VALUES (8); DELETE FROM orders WHERE id = 1",
            "ddl cards, d1, t cards, r7, r8",
        ),
        (
            "ALTER TABLE parts EXCHANGE PARTITION high WITH TABLE shop2.outside",
            "ddl parts, t parts, r5, r20",
        ),
        ("ALTER TABLE parts DROP PARTITION low", "ddl parts, t parts, r20"),
        ("RENAME TABLE shop2.outside TO inside", "ddl inside, t inside, r15"),
        ("RENAME TABLE inside TO shop2.outside", "t inside, ddl inside"),
        (
            "RENAME TABLE cards TO old; DROP TABLE old, parts",
            "t cards, ddl cards, t old, t parts, ddl old",
        ),
        ("CREATE TABLE fresh (id INT); INSERT INTO fresh VALUES (4)", "ddl fresh, c4"),
        ("DROP DATABASE shop", "t fresh, t orders, ddl shop"),
    ] {
        commit(&source, &hub, &format!("USE shop; {sql}"));
        expect_all(&mut session, "s", changes);
    }

    let rows = session.query("FETCH 99 FROM plain");
    let changes = rows.iter().map(|row| row["Change"].parse::<serde_json::Value>().unwrap());
    let changes: Vec<_> = changes.collect();
    assert!(changes.iter().all(|change| change["op"] != "r" && change["op"] != "t"));
    let flagged = changes.iter().filter(|change| change["rows_unlogged"] == true);
    let flagged: Vec<_> = flagged.map(|change| change["source"]["table"].clone()).collect();
    assert_eq!(flagged, ["parts", "parts", "inside"]);
}

#[test]
fn a_table_that_joins_by_an_edit_is_sent_whole() {
    let (source, mut hub) = shop(V5_7);
    hub.exec("CREATE SUBSCRIPTION s TABLES 'shop.orders' FROM NOW");
    commit(
        &source,
        &hub,
        "INSERT INTO shop.cards VALUES (8); DELETE FROM shop.orders WHERE id = 1",
    );
    hub.exec("ALTER SUBSCRIPTION s TABLES 'shop.orders', 'shop.cards'");
    hub.kill();
    hub.restart();
    let (mut session, mut other) = (hub.session(), hub.session());
    expect_all(&mut session, "s", "d1, t cards, r7, r8");

    other.exec("ALTER SUBSCRIPTION s TABLES 'shop.cards'");
    commit(
        &source,
        &hub,
        "DELETE FROM shop.orders WHERE id = 2; INSERT INTO shop.cards VALUES (9)",
    );
    expect_all(&mut session, "s", "c9");
    std::thread::scope(|scope| {
        scope.spawn(|| expect(&mut session, "FETCH 9 FROM s WAIT 600", "t orders, r3"));
        wait_until("it waits", || status(&hub, "s").get("Connection_Id").is_some());
        other.exec("ALTER SUBSCRIPTION s TABLES 'shop.*'");
    });
    assert_eq!(&status(&hub, "s")["Tables"], "shop.*");

    let mut session = hub.session_as("clerk", "secret");
    assert_refused(&mut session, "ALTER SUBSCRIPTION s TABLES 'a.b'", &["belongs to user repl"]);
    session.exec("CREATE SUBSCRIPTION clerks FROM SNAPSHOT");
    expect_all(&mut session, "clerks", "r3");
    exclude_for_clerk(&source, &mut hub, "shop.orders");
    let mut session = hub.session_as("clerk", "secret");
    let batch = expect(&mut session, "FETCH 2 FROM clerks", "t cards, r7");
    session.exec(&format!("ACK clerks BATCH {batch}"));
    exclude_for_clerk(&source, &mut hub, "shop.*");
    expect_all(&mut hub.session_as("clerk", "secret"), "clerks", "");

    a_table_that_the_account_cannot_read_stops_it(&source, &hub);
    an_online_schema_change_sends_its_table_once(&source, &hub);
}

/// The account may read `vault.gold` alone.
fn an_online_schema_change_sends_its_table_once(source: &Mysql, hub: &Hub) {
    let mut session = hub.session();
    commit(
        source,
        hub,
        "CREATE TABLE vault._gold_gho (id INT, v INT); INSERT INTO vault._gold_gho VALUES (1, 0), (2, 0)",
    );
    expect_all(&mut session, "v", "ddl _gold_gho");
    commit(
        source,
        hub,
        "USE vault; RENAME TABLE gold TO _gold_del, _gold_gho TO gold; DROP TABLE _gold_del",
    );
    expect_all(&mut session, "v", "t gold, ddl gold, ddl _gold_del, t gold, r1, r2");
}

fn exclude_for_clerk(source: &Mysql, hub: &mut Hub, excluded: &str) {
    hub.reload_and_wait(&config(source, &read_from(source), &clerk(excluded)));
}

fn a_table_that_the_account_cannot_read_stops_it(source: &Mysql, hub: &Hub) {
    commit(
        source,
        hub,
        "CREATE DATABASE vault; CREATE TABLE vault.gold (id INT);
         INSERT INTO vault.gold VALUES (1)",
    );
    let mut session = hub.session();
    for (tables, problem) in [
        ("vault.*", "SELECT on vault.*"),
        ("vault.gold", "grant that to reader"),
        ("mysql.user", "server's own tables"),
    ] {
        let create = format!("CREATE SUBSCRIPTION v TABLES '{tables}' FROM SNAPSHOT");
        assert_refused(&mut session, &create, &[problem]);
    }
    assert_refused(&mut session, "ALTER SUBSCRIPTION s TABLES 'vault.*'", &["SELECT on vault.*"]);
    assert_eq!(&status(hub, "s")["Tables"], "shop.*");

    session.exec("CREATE SUBSCRIPTION v TABLES '*.gold' FROM SNAPSHOT");
    expect_all(&mut session, "v", "");
    commit(source, hub, "INSERT INTO vault.gold VALUES (2)");
    assert_refused(&mut session, "FETCH 9 FROM v", &["gold", "grant that to reader"]);
    commit(source, hub, "GRANT SELECT ON vault.gold TO reader");
    expect_all(&mut session, "v", "t gold, r1, r2");
}

#[test]
fn ddl_between_the_snapshot_and_a_tables_turn_loses_nothing() {
    let (source, hub) = shop(V8_4);
    let (mut session, mut locker) = (hub.session(), source.session());
    locker.exec("USE shop; CREATE TABLE spare (id INT PRIMARY KEY); INSERT INTO spare VALUES (30)");
    for ddl in [
        "ALTER TABLE orders ADD v INT DEFAULT 4",
        "ALTER TABLE orders DROP v, FORCE",
        "RENAME TABLE cards TO swap, spare TO cards, swap TO spare",
        "TRUNCATE orders",
        "DROP TABLE orders, cards, spare; CREATE TABLE orders SELECT 5 id",
    ] {
        locker.exec("LOCK TABLES orders WRITE, cards WRITE, spare WRITE");
        session.exec("DROP SUBSCRIPTION IF EXISTS s; CREATE SUBSCRIPTION s FROM SNAPSHOT");
        locker.exec(&format!("{ddl}; UNLOCK TABLES"));
        hub.wait_for(&source.gtid_executed());
        let mut fold = Fold::default();
        fold.drain(&mut session, "s");
        fold.assert_has(&source, |_| true);
    }
}

#[test]
fn a_reading_that_is_cut_short_begins_again_unseen() {
    let (source, mut hub) = shop(V8_4);
    let mut locker = source.session();
    for kills_hub in [false, true] {
        locker.exec("LOCK TABLES shop.orders WRITE");
        hub.exec("DROP SUBSCRIPTION IF EXISTS s; CREATE SUBSCRIPTION s TABLES 'shop.orders' FROM SNAPSHOT");
        let waiting = "SELECT id FROM information_schema.processlist WHERE user = 'reader' AND state LIKE '%lock'";
        let reader = wait_for_some("it waits for the table", || source.column(waiting).pop());
        if kills_hub {
            hub.kill();
            hub.restart();
        } else {
            source.exec(&format!("KILL {reader}"));
        }
        locker.exec("UNLOCK TABLES");
        expect_all(&mut hub.session(), "s", "r1, r2, r3");
        assert_eq!(spooled_files(&hub), 0);
    }
}

#[test]
fn a_replica_that_lags_or_commits_in_another_order_leaves_no_gap_and_no_repeat() {
    let [source, replica] = Mysql::start_all([V8_4, V8_4]);
    replica.follow(&source);
    source.exec(&format!("{READER}; {SHOP}"));
    replica.wait_for(&source.gtid_executed());
    replica.stop_replica();
    let hub = Hub::with_config(BINRELAY, &config(&source, &read_from(&replica), ""));
    commit(&source, &hub, "DELETE FROM shop.orders WHERE id = 1");
    let mut session = hub.session();
    std::thread::scope(|scope| {
        scope.spawn(|| session.exec("CREATE SUBSCRIPTION s TABLES 'shop.orders' FROM SNAPSHOT"));
        wait_until("it exists", || !hub.query("SHOW SUBSCRIPTIONS").is_empty());
        replica.start_replica();
    });
    expect_all(&mut session, "s", "r2, r3");

    replica.stop_replica();
    let second = format!(
        "SET gtid_next = '{}:1000'; INSERT INTO shop.cards VALUES (8); SET gtid_next = AUTOMATIC",
        source.uuid()
    );
    source.exec(&format!("INSERT INTO shop.cards VALUES (9); {second}"));
    commit(&source, &hub, "INSERT INTO shop.cards VALUES (10)");
    replica.exec(&second);
    session.exec("ALTER SUBSCRIPTION s TABLES 'shop.*'");
    expect_all(&mut session, "s", "t cards, r7, r8, c9, c10");
}

/// Deleting a row logs it whole, and the fold fails unless it has that very JSON.
#[test]
fn a_row_has_the_json_that_the_log_gives_it() {
    for source in Mysql::start_all([V5_7, V9_6]) {
        source.exec(
            "CREATE USER reader IDENTIFIED BY 'secret'; GRANT SELECT, LOCK TABLES ON *.* TO reader",
        );
        let hub = Hub::with_config(BINRELAY, &config(&source, &read_from(&source), ""));
        source.run_all_workloads();
        if source.version() == V9_6 {
            let each = values::TYPES.iter().enumerate().map(|(at, [kind, value, _])| {
                format!("CREATE TABLE t{at} (v {kind}); INSERT INTO t{at} VALUES ({value});")
            });
            let start = "SET NAMES utf8mb4; SET sql_mode = ''; CREATE DATABASE w_; USE w_;";
            source.exec(&(start.to_owned() + &each.collect::<String>()));
        }
        let (mut session, mut fold) = (hub.session(), Fold::default());
        session.exec("CREATE SUBSCRIPTION s FROM SNAPSHOT");
        fold.drain(&mut session, "s");
        assert!(fold.tables().count() > 10);
        let deletes = fold.tables().map(|(database, table)| {
            format!("DELETE FROM {}.{};", quote_name(database), quote_name(table))
        });
        let settings = "SET NAMES utf8mb4; SET foreign_key_checks = 0, sql_mode = '';";
        commit(&source, &hub, &(settings.to_owned() + &deletes.collect::<String>()));
        fold.drain(&mut session, "s");
    }
}
