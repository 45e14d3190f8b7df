//! Fetching, acknowledging and rolling back.

use std::collections::BTreeSet;
use std::os::unix::fs::FileExt;

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, Row, Session, wait_for_some, wait_until};

use crate::{BINRELAY, Batch, assert_refused, commit, config, fetch, source};

const SHOP: &str = "CREATE DATABASE shop; CREATE TABLE shop.orders (id INT PRIMARY KEY, note TEXT);
                    CREATE TABLE shop.cards (id INT PRIMARY KEY)";
const CLERK: &str = "[[user]]\nname = 'clerk'\npassword = 'secret'\nexclude_tables = ['shop.cards*']\n\
                     skip_marker_tables = ['shop.marker']\n";

fn shop(channel_keys: &str) -> (Mysql, Hub) {
    let source = source(V8_4);
    let hub = Hub::with_config(BINRELAY, &config(&source, channel_keys, CLERK));
    commit(&source, &hub, SHOP);
    (source, hub)
}

fn order(ids: impl IntoIterator<Item = u32>) -> String {
    let rows: Vec<_> = ids.into_iter().map(|id| format!("({id})")).collect();
    format!("INSERT INTO shop.orders (id) VALUES {};", rows.join(", "))
}

pub fn status(hub: &Hub, name: &str) -> Row {
    hub.query("SHOW SUBSCRIPTIONS").into_iter().find(|row| &row["Name"] == name).unwrap()
}

pub fn heap_kib(hub: &Hub) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", hub.pid())).unwrap();
    status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

#[track_caller]
pub fn expect(session: &mut Session, statement: &str, changes: &str) -> u64 {
    let batch = fetch(session, statement);
    assert_eq!(batch.summary(), changes, "{statement}");
    batch.number
}

#[test]
fn a_consumer_gets_each_change_until_it_acknowledges_it() {
    let (source, mut hub) = shop("");
    let mut first = hub.session();
    first.exec("CREATE SUBSCRIPTION s TABLES 'shop.orders' FROM NOW");
    assert_refused(&mut first, "CREATE SUBSCRIPTION S", &["exists already"]);
    first.exec("CREATE SUBSCRIPTION IF NOT EXISTS s TABLES '`shop`.orders', 'shop.orders'");
    for (rest, problem) in [
        ("TABLES 'shop.*'", "other tables (shop.orders)"),
        ("", "other tables (shop.orders)"),
        ("TABLES 'shop.orders' FROM SNAPSHOT", "did not begin FROM SNAPSHOT"),
        ("TABLES 'shop.orders' FOR CHANNEL 'other'", "exists for channel main"),
    ] {
        assert_refused(
            &mut first,
            &format!("CREATE SUBSCRIPTION IF NOT EXISTS s {rest}"),
            &[problem],
        );
    }
    for statement in ["CREATE SUBSCRIPTION t FROM SNAPSHOT", "ALTER SUBSCRIPTION s TABLES 'shop.*'"]
    {
        assert_refused(&mut first, statement, &["no `read_from`"]);
    }
    expect(&mut first, "FETCH 10 FROM s", "");
    commit(&source, &hub, &(order(1..=5) + "INSERT INTO shop.cards VALUES (1);" + &order([6])));
    assert_eq!(status(&hub, "s").number("Transactions_Behind"), 3);

    // Several batches may be outstanding, and an ACK covers those before it.
    expect(&mut first, "FETCH 1 FROM s", "c1");
    let second_batch = expect(&mut first, "FETCH 2 FROM s", "c2, c3");
    let third_batch = expect(&mut first, "FETCH 9 FROM s", "c4, c5, c6");
    first.exec(&format!("ACK s BATCH {second_batch}; ACK s BATCH {second_batch}"));
    assert_eq!(status(&hub, "s").number("Batches_Outstanding"), 1);
    first.exec("ROLLBACK SUBSCRIPTION s");
    expect(&mut first, "FETCH 1 FROM s", "c4");
    assert_refused(
        &mut first,
        &format!("ACK s BATCH {third_batch}"),
        &["goes on from the last ACK"],
    );
    assert_refused(&mut first, "ACK s BATCH 999", &["has no batch 999"]);

    let mut second = hub.session();
    let holder = format!("in use by connection {}", first.connection_id());
    assert_refused(&mut second, "FETCH 1 FROM s", &[&holder]);
    assert_refused(&mut second, "ROLLBACK SUBSCRIPTION s", &[&holder]);
    drop(first);
    wait_until("the first consumer is gone", || &status(&hub, "s")["State"] == "idle");
    let before_the_crash = expect(&mut second, "FETCH 1 FROM s", "c4");

    hub.kill();
    hub.restart();
    let mut third = hub.session();
    let last = expect(&mut third, "FETCH 3 FROM s", "c4, c5, c6");
    assert_refused(&mut third, &format!("ACK s BATCH {before_the_crash}"), &["has ended it"]);
    third.exec(&format!("ACK s BATCH {last}"));
    let caught_up = status(&hub, "s");
    assert_eq!(&caught_up["Transactions_Behind"], "0");
    wait_until("it has no lag", || &status(&hub, "s")["Lag_Ms"] == "0");
    assert_eq!(caught_up["Acked_Gtid_Set"], source.gtid_executed());

    std::thread::scope(|scope| {
        scope.spawn(|| source.exec(&order([7])));
        expect(&mut third, "FETCH 10 FROM s WAIT 600", "c7");
    });
    third.exec("DROP SUBSCRIPTION s");
    hub.kill();
    hub.restart();
    assert_refused(&mut hub.session(), "FETCH 1 FROM s", &["no subscription named 's'"]);

    a_silent_consumer_loses_its_turn(&source, &hub);
    a_subscription_starts_where_it_is_told(&source, &hub);
    a_subscription_shows_only_what_its_user_may_see(&source, &hub);
    what_cannot_be_told_as_rows_stops_it(&source, &hub);
    a_large_transaction_is_fetched_in_little_memory(&source, &hub);
    outstanding_batches_do_not_each_keep_a_gtid_set(&source, &hub);
    an_ack_does_not_read_the_transaction_that_it_is_in(&source, &hub);

    // The source uses its GTIDs again, so a position in GTIDs would pass over new changes.
    hub.exec("STOP REPLICA");
    source.exec(&format!("RESET BINARY LOGS AND GTIDS; {}", order([50])));
    hub.exec("RESET REPLICA ALL FOR CHANNEL 'main'");
    hub.restart();
    assert_eq!(&status(&hub, "large")["State"], "error");
    assert_refused(&mut hub.session(), "FETCH 9 FROM large", &["its channel was reset"]);
}

fn a_silent_consumer_loses_its_turn(source: &Mysql, hub: &Hub) {
    let (mut silent, mut standby) = (hub.session(), hub.session());
    silent.exec("CREATE SUBSCRIPTION impatient FROM NOW TIMEOUT 1");
    commit(source, hub, &order([10]));
    let batch = expect(&mut silent, "FETCH 9 FROM impatient", "c10");
    let again = wait_for_some("the standby has its turn", || {
        standby.try_query("FETCH 9 FROM impatient").ok()
    });
    assert_eq!(again.len(), 1);
    assert_refused(&mut silent, &format!("ACK impatient BATCH {batch}"), &["timeout"]);
    wait_until("it is delivered a third time", || {
        fetch(&mut standby, "FETCH 9 FROM impatient").summary() == "c10"
    });
}

fn a_subscription_starts_where_it_is_told(source: &Mysql, hub: &Hub) {
    let had = source.gtid_executed();
    source.exec(&order([20]));
    let time = source.value("SELECT UTC_TIMESTAMP(6)");
    commit(source, hub, &order([21]));
    let mut session = hub.session();
    session.exec(&format!(
        "CREATE SUBSCRIPTION by_set FROM GTID_SET '{had}'; CREATE SUBSCRIPTION by_time FROM TIME '{time}';
         CREATE SUBSCRIPTION oldest FROM EARLIEST"
    ));
    expect(&mut session, "FETCH 9 FROM by_set", "c20, c21");
    expect(&mut session, "FETCH 9 FROM by_time", "c21");
    assert_refused(
        &mut session,
        "CREATE SUBSCRIPTION t FROM TIME '2999-01-01'",
        &["in the future"],
    );
    expect(&mut session, "FETCH 4 FROM oldest", "ddl shop, ddl orders, ddl cards, c1");
}

fn a_subscription_shows_only_what_its_user_may_see(source: &Mysql, hub: &Hub) {
    commit(source, hub, "CREATE TABLE shop.marker (id INT); CREATE TABLE shop.spare (id INT)");
    let mut clerk = hub.session_as("clerk", "secret");
    clerk.exec("CREATE SUBSCRIPTION clerks TABLES 'shop.*' FROM NOW");
    for statement in ["FETCH 1 FROM oldest", "ACK oldest BATCH 1", "DROP SUBSCRIPTION oldest"] {
        assert_refused(&mut clerk, statement, &["belongs to user repl"]);
    }
    assert_refused(&mut hub.session(), "FETCH 1 FROM clerks", &["belongs to user clerk"]);
    commit(source, hub, &format!(
        "USE shop; BEGIN; INSERT INTO cards VALUES (30); {} COMMIT;
         BEGIN; INSERT INTO marker VALUES (1); {} COMMIT;
         XA START 'm'; INSERT INTO marker VALUES (2); {} XA END 'm'; XA PREPARE 'm'; XA COMMIT 'm';
         CREATE USER someone; CREATE TABLE cards_old LIKE cards; CREATE TABLE twin LIKE cards; DROP TABLE cards_old, spare;
         CREATE VIEW peek AS SELECT * FROM cards",
        order([31]), order([32]), order([33])
    ));
    let rows = clerk.query("FETCH 99 FROM clerks");
    assert!(rows.iter().all(|row| !row["Change"].contains("cards")), "{rows:?}");
    clerk.exec("ROLLBACK SUBSCRIPTION clerks");
    expect(&mut clerk, "FETCH 99 FROM clerks", "c31, ddl twin, ddl spare, ddl peek");
}

fn what_cannot_be_told_as_rows_stops_it(source: &Mysql, hub: &Hub) {
    let mut session = hub.session();
    session.exec("CREATE SUBSCRIPTION strict TABLES 'shop.orders' FROM NOW");
    let statements = "SET binlog_format = STATEMENT; INSERT INTO shop.cards VALUES (40);";
    commit(source, hub, &format!("{} {statements} {}", order([40]), order([41])));
    let unseen = "SET sql_log_bin = 0; ALTER TABLE shop.orders ADD unseen INT; SET sql_log_bin = 1";
    commit(source, hub, &format!("{unseen}; INSERT INTO shop.cards VALUES (41); {}", order([42])));
    // Names in the log win, whatever the history says.
    source.exec("SET GLOBAL binlog_row_metadata = FULL");
    commit(source, hub, &order([43]));

    let batch = expect(&mut session, "FETCH 9 FROM strict", "c40");
    session.exec(&format!("ACK strict BATCH {batch}"));
    for fix in ["binlog_format = ROW", "GRANT REFERENCES"] {
        assert_refused(&mut session, "FETCH 9 FROM strict", &[fix]);
        let message = assert_refused(&mut session, "FETCH 9 FROM strict", &["shop.orders", fix]);
        let stopped = status(hub, "strict");
        assert_eq!((&stopped["State"], &stopped["Last_Error"]), ("error", &message[..]));
        let past = message.rsplit('\'').nth(1).unwrap();
        session.exec(&format!(
            "DROP SUBSCRIPTION strict; CREATE SUBSCRIPTION strict TABLES 'shop.orders' FROM GTID_SET '{past}'"
        ));
    }
    expect(&mut session, "FETCH 9 FROM strict", "c43");
    source.exec("ALTER TABLE shop.orders DROP unseen");

    session.exec("CREATE SUBSCRIPTION copies TABLES 'shop.copy*' FROM NOW");
    let copy = |name| format!("CREATE TABLE shop.{name} SELECT 7 id;");
    commit(
        source,
        hub,
        &format!("{} SET binlog_format = STATEMENT; {}", copy("copy1"), copy("copy2")),
    );
    expect(&mut session, "FETCH 9 FROM copies", "ddl copy1, c7");
    assert_refused(&mut session, "FETCH 9 FROM copies", &["shop.copy2", "binlog_format = ROW"]);
}

/// Compressed, so that it cannot be read where it lies.
fn a_large_transaction_is_fetched_in_little_memory(source: &Mysql, hub: &Hub) {
    let mut session = hub.session();
    session.exec("CREATE SUBSCRIPTION large FROM NOW");
    commit(source, hub, "SET binlog_transaction_compression = ON; INSERT INTO shop.orders
         WITH RECURSIVE s (n) AS (SELECT 1000 UNION ALL SELECT n + 1 FROM s WHERE n < 1799) SELECT n, REPEAT('x', 60000) FROM s");
    let before = heap_kib(hub);
    for _ in 0..2 {
        let rows = session.query("FETCH 400 FROM large");
        assert_eq!(rows.len(), 400);
        assert!(heap_kib(hub) < before + 12_000, "of a transaction of 48,000 kB");
        session.exec(&format!("ACK large BATCH {}", &rows[0]["Batch"]));
    }
    assert_eq!(&status(hub, "large")["Transactions_Behind"], "0");
}

/// Whoever read to its end would report the damage there.
fn an_ack_does_not_read_the_transaction_that_it_is_in(source: &Mysql, hub: &Hub) {
    let mut session = hub.session();
    session.exec("CREATE SUBSCRIPTION inside FROM NOW");
    let rows: Vec<_> = (3000..3040).map(|id| format!("({id}, REPEAT('x', 60000))")).collect();
    commit(source, hub, &format!("INSERT INTO shop.orders VALUES {}", rows.join(", ")));
    let batch = expect(&mut session, "FETCH 1 FROM inside", "c3000");
    let segment = hub.segments("main").pop().unwrap();
    let at = std::fs::read(&segment).unwrap().windows(8).rposition(|it| it == b"xxxxxxxx").unwrap();
    let file = std::fs::File::options().write(true).open(segment).unwrap();
    file.write_all_at(b"y", at as u64).unwrap();
    session.exec(&format!("ACK inside BATCH {batch}"));
    file.write_all_at(b"x", at as u64).unwrap();
    assert!(!hub.log().contains("damaged"), "{}", hub.log());
}

fn outstanding_batches_do_not_each_keep_a_gtid_set(source: &Mysql, hub: &Hub) {
    let gaps: String = (1..=5000).map(|n| format!(":{}", 2 * n)).collect();
    let had = format!("{},3e11fa47-71ca-11e1-9e33-c80aa9429562{gaps}", source.gtid_executed());
    let mut session = hub.session();
    session.exec(&format!("CREATE SUBSCRIPTION many FROM GTID_SET '{had}'"));
    commit(source, hub, &(2000..2500).map(|id| order([id])).collect::<String>());
    let before = heap_kib(hub);
    let each = |id| expect(&mut session, "FETCH 1 FROM many", &format!("c{id}"));
    let batches: Vec<_> = (2000..2500).map(each).collect();
    assert!(heap_kib(hub) < before + 8000, "500 sets take 40,000 kB");
    session.exec(&format!("ACK many BATCH {}; ACK many BATCH {}", batches[9], batches[299]));
    assert_eq!(&status(hub, "many")["Transactions_Behind"], "200");
    session.exec("ROLLBACK SUBSCRIPTION many");
    expect(&mut session, "FETCH 1 FROM many", "c2300");
}

#[test]
fn nothing_is_lost_and_nothing_acknowledged_returns_when_the_hub_is_killed() {
    const ROWS: u32 = 6000;
    let (source, mut hub) = shop("segment_size = '64KiB'");
    hub.exec("CREATE SUBSCRIPTION s FROM NOW");
    let mut random = fastrand::Rng::with_seed(10);
    let (mut script, mut next) = (String::new(), 0);
    while next < ROWS {
        let end = ROWS.min(next + [1, 3, 900][random.usize(..3)]);
        script += &format!("SET binlog_transaction_compression = {};", u8::from(random.bool()));
        script += &match random.u8(..3) {
            0 => format!(
                "XA START 'x'; {} XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x';",
                order(next..end)
            ),
            _ => order(next..end),
        };
        next = end;
    }
    source.exec(&script);

    let ids = |batch: &Batch| -> Vec<u32> {
        batch.changes.iter().map(|c| c.summary()[1..].parse().unwrap()).collect()
    };
    let mut acked = 0;
    while acked < ROWS {
        let (mut session, mut fetched) = (hub.session(), acked);
        for _ in 0..4 {
            if fetched == ROWS {
                break;
            }
            let batch =
                fetch(&mut session, &format!("FETCH {} FROM s WAIT 600", random.u32(1..400)));
            let from = fetched;
            fetched += batch.changes.len() as u32;
            assert_eq!(ids(&batch), Vec::from_iter(from..fetched));
            if random.bool() {
                session.exec(&format!("ACK s BATCH {}", batch.number));
                acked = fetched;
            }
        }
        hub.kill();
        hub.restart();
    }
    expect(&mut hub.session(), "FETCH 9 FROM s", "");
}

#[test]
fn retention_keeps_what_is_unacknowledged_or_undecided_and_the_size_cap_is_reported() {
    let (source, mut hub) = shop("");
    let segments = |hub: &Hub| BTreeSet::from_iter(hub.column("SHOW BINARY LOGS"));
    let purge_all = |hub: &Hub| {
        hub.exec("FLUSH BINARY LOGS");
        hub.try_exec(&format!("PURGE BINARY LOGS TO '{}'", segments(hub).last().unwrap()))
    };
    let prepare = |xid: &str, ids| {
        format!("XA START '{xid}'; {} XA END '{xid}'; XA PREPARE '{xid}'", order(ids))
    };
    let mut session = hub.session();
    session.exec("CREATE SUBSCRIPTION s FROM NOW");
    commit(&source, &hub, &prepare("kept", 1..=2));
    commit(&source, &hub, &prepare("undone", 3..=3));
    hub.exec("FLUSH BINARY LOGS");
    commit(&source, &hub, &order([4]));
    let batch = expect(&mut session, "FETCH 9 FROM s", "c4");
    session.exec(&format!("ACK s BATCH {batch}; CREATE SUBSCRIPTION late FROM NOW"));

    let oldest = segments(&hub).pop_first().unwrap();
    let is_needed = format!("{oldest} is still needed by subscription s");
    hub.kill();
    hub.set_config(&config(&source, "retain_for = '1ms'", CLERK));
    hub.restart();
    assert!(purge_all(&hub).unwrap_err().message.contains(&is_needed));
    commit(&source, &hub, "XA ROLLBACK 'undone'; XA COMMIT 'kept'");
    let mut session = hub.session();
    expect(&mut session, "FETCH 9 FROM late", "c1, c2");
    let batch = expect(&mut session, "FETCH 1 FROM s", "c1");
    session.exec(&format!("DROP SUBSCRIPTION late; ACK s BATCH {batch}; ROLLBACK SUBSCRIPTION s"));
    assert!(purge_all(&hub).unwrap_err().message.contains(&format!("{oldest} is still needed")));
    let batch = expect(&mut session, "FETCH 9 FROM s", "c2");
    session.exec(&format!("ACK s BATCH {batch}; ROLLBACK SUBSCRIPTION s"));
    wait_until("age purges what is acknowledged", || !segments(&hub).contains(&oldest));

    hub.set_config(&config(&source, "segment_size = '16KiB'\nretain_size = '64KiB'", CLERK));
    hub.restart();
    let large = |id| format!("INSERT INTO shop.orders VALUES ({id}, REPEAT('x', 20000));");
    commit(&source, &hub, &(10..20).map(large).collect::<String>());
    wait_until("the cap has taken what it needs", || &status(&hub, "s")["State"] == "error");
    let mut session = hub.session();
    assert_refused(&mut session, "FETCH 9 FROM s", &["purged", "create the subscription anew"]);
    assert_refused(&mut session, "CREATE SUBSCRIPTION t FROM GTID_SET ''", &["purged"]);
}

#[test]
fn a_fetch_waits_for_a_fraction_of_a_second_and_learns_that_the_hub_stops() {
    let (_source, mut hub) = shop("");
    let mut consumer = hub.session();
    consumer.exec("CREATE SUBSCRIPTION s FROM NOW");
    let started = std::time::Instant::now();
    expect(&mut consumer, "FETCH 1 FROM s WAIT 0.5", "");
    assert!(started.elapsed().as_millis() >= 500, "{:?}", started.elapsed());

    let waiting = std::thread::spawn(move || consumer.try_query("FETCH 1 FROM s WAIT 600"));
    wait_until("it waits", || {
        hub.query("SHOW PROCESSLIST").iter().filter(|row| &row["Command"] == "Query").count() == 2
    });
    hub.stop();
    let error = waiting.join().unwrap().unwrap_err();
    assert!(!error.message.contains("reset"), "{}", error.message);
    assert_eq!(error.code, 1053, "{}", error.message);
}
