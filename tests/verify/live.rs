//! Verifying and repairing while replication and writes go on.

use std::time::Duration;

use binrelay_sandbox::Version::{V5_7, V8_4};
use binrelay_sandbox::{Load, Mysql, PASSWORD, Proxy, REPL};

use crate::{NUMBERS, unlogged, verify};

/// Replicates over a slow link, so that the target is always behind a busy source.
fn follow_slowly(target: &Mysql, source: &Mysql) -> Proxy {
    let link = Proxy::to(source.port());
    target.replicate_from(link.port(), REPL, PASSWORD, "");
    link.set_delay(Duration::from_millis(30));
    link
}

/// A counter that never rests, and rows that keep coming back to how they were.
pub fn churn(source: &Mysql) -> Load {
    source.exec(
        "CREATE DATABASE hot; USE hot;
         CREATE TABLE counter (id INT PRIMARY KEY, n BIGINT, flag BOOL);
         CREATE TABLE queue (id INT PRIMARY KEY);
         CREATE TABLE no_key (flag BOOL);
         INSERT INTO counter VALUES (1, 0, 0), (2, 0, 0); INSERT INTO no_key VALUES (0)",
    );
    source.load_with(|n| {
        format!(
            "BEGIN; UPDATE hot.counter SET n = n + (id = 1), flag = NOT flag; UPDATE hot.no_key SET flag = NOT flag;
             DELETE FROM hot.queue; INSERT INTO hot.queue VALUES ({n} % 3); COMMIT"
        )
    })
}

/// Takes all the rows out of one workload's table after another, and puts them back.
pub fn churn_workloads(source: &Mysql) -> Load {
    let tables = source.query(
        "SELECT CONCAT('`', table_schema, '`.`', REPLACE(table_name, '`', '``'), '`'), \
           GROUP_CONCAT('`', REPLACE(column_name, '`', '``'), '`') \
         FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name) \
         WHERE table_schema LIKE 'w\\_%' AND table_schema <> 'w_large_changes' AND table_type = 'BASE TABLE' \
           AND extra NOT LIKE '%L GENERATED%' AND extra NOT LIKE '%D GENERATED%' GROUP BY 1",
    );
    source.load_with(move |n| {
        let row = &tables[n as usize / 2 % tables.len()];
        let (table, columns) = (&row[0], &row[1]);
        match n % 2 {
            0 => format!(
                "SET foreign_key_checks = 0, sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES';
                 CREATE TEMPORARY TABLE hot.kept ENGINE = InnoDB SELECT {columns} FROM {table}; DELETE FROM {table}"
            ),
            _ => format!("INSERT INTO {table} ({columns}) SELECT * FROM hot.kept; DROP TEMPORARY TABLE hot.kept"),
        }
    })
}

#[test]
fn a_busy_replica_raises_no_false_alarm_and_its_real_differences_are_repaired() {
    let [source, target] = Mysql::start_all([V8_4, V8_4]);
    let _link = follow_slowly(&target, &source);
    source.run_all_workloads();
    source.exec(NUMBERS);
    let loads = [source.load(), churn(&source), churn_workloads(&source)];
    target.wait_for(&source.gtid_executed());

    verify(&source, &target, "--tables *.* --lock-time 60s --wait 120s").exits(0);

    // The busy rows are suspects too, and a repair of any of them would stop the replica.
    unlogged(
        &target,
        "DELETE FROM d.n WHERE n % 1000 = 5; INSERT INTO hot.counter VALUES (3, 0, 0)",
    );
    let repaired = verify(
        &source,
        &target,
        "--tables d.* hot.* traffic.* --lock-time 60s --wait 120s --repair --json",
    )
    .exits(0);
    assert_eq!(repaired.counts("n"), [10, 0, 0]);
    assert_eq!(repaired.counts("counter"), [0, 1, 0]);
    for table in ["queue", "no_key", "entries", "totals"] {
        assert_eq!(repaired.table(table)["status"], "equal");
    }

    for load in loads {
        load.wait_for_more(2);
        load.stop();
    }
    target.wait_for(&source.gtid_executed());
    target.assert_same_data(&source);
    assert_eq!(target.gtid_executed(), source.gtid_executed());
}

#[test]
fn a_row_that_is_being_written_is_repaired_without_losing_a_write() {
    // With minimal images, replication never mends the column that it does not touch.
    let [source, target] = Mysql::start_all(
        [V5_7, V5_7].map(|version| Mysql::builder(version).option("--binlog-row-image=MINIMAL")),
    );
    let link = follow_slowly(&target, &source);
    source.exec("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, n INT, note TEXT); INSERT INTO d.t VALUES (1, 0, 'right')");
    target.wait_for(&source.gtid_executed());
    unlogged(&target, "UPDATE d.t SET note = 'wrong'");
    let load = source.load_with(|_| "UPDATE d.t SET n = n + 1".into());
    load.wait_for_more(1);

    let unlocked =
        verify(&source, &target, "--tables d.t --wait 120s --lock-time 0s --json").exits(1);
    assert_eq!(unlocked.json()["status"], "unsettled");
    unlocked.says("it kept changing");

    let repaired =
        verify(&source, &target, "--tables d.t --wait 120s --lock-time 60s --repair --json")
            .exits(0);
    let columns = &repaired.table("t")["differences"][0]["columns"];
    assert_eq!(
        columns,
        &serde_json::json!([{"name": "note", "source": "'right'", "target": "'wrong'"}])
    );
    let writes = load.stop();
    target.wait_for(&source.gtid_executed());
    assert_eq!(target.value("SELECT CONCAT(n, note) FROM d.t"), format!("{writes}right"));

    // A repair ahead of the stream would make this insert fail when it arrives.
    link.stall();
    source.exec("INSERT INTO d.t VALUES (2, 0, 'late')");
    let lacking = format!("it lacks {}:", source.uuid());
    verify(&source, &target, "--tables d.t --wait 100ms --repair")
        .exits(1)
        .says("unsettled  id = 2")
        .says(&lacking);
    target.stop_replica();
    verify(&source, &target, "--tables d.t --wait 1h --repair").exits(1).says("1 unsettled");
    verify(&source, &target, "--tables d.t --no-wait").exits(1).says("missing    id = 2");
    link.resume();
    target.start_replica();
    verify(&source, &target, "--tables d.t --wait 120s").exits(0);
}

#[test]
fn between_two_primaries_a_repair_neither_undoes_the_targets_write_nor_echoes() {
    let [east, west] = Mysql::start_all([V8_4, V8_4]);
    west.follow(&east);
    let way_back = follow_slowly(&east, &west);
    east.exec("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, v INT); INSERT INTO d.t VALUES (1, 0), (2, 0)");
    west.wait_for(&east.gtid_executed());

    // The first write that west ever makes, so east has none of its GTIDs yet.
    way_back.stall();
    west.exec("UPDATE d.t SET v = 1 WHERE id = 1");
    verify(&east, &west, "--tables d.t --wait 100ms --repair")
        .exits(1)
        .says("the source follows as a replica");
    assert_eq!(west.value("SELECT v FROM d.t WHERE id = 1"), "1");
    way_back.resume();
    east.wait_for(&west.gtid_executed());

    unlogged(&west, "DELETE FROM d.t WHERE id = 2");
    verify(&east, &west, "--tables d.t --repair --binlog")
        .exits(2)
        .says("would then get a logged repair back");
    verify(&east, &west, "--tables d.t --repair").exits(0);
    west.assert_same_data(&east);
    assert_eq!(west.gtid_executed(), east.gtid_executed());
}

#[test]
fn a_source_in_the_middle_of_transactions_from_several_servers_is_verified() {
    let [source, target] = Mysql::start_all([V5_7; 2]);
    target.follow(&source);
    source.exec(NUMBERS);
    target.wait_for(&source.gtid_executed());
    unlogged(&target, "DELETE FROM d.n WHERE n = 5");
    let _appliers = ["1", "2"].map(|digit| {
        let uuid = "00000000-0000-0000-0000-000000000000".replace('0', digit);
        let mut applier = source.session();
        applier.exec(&format!("SET gtid_next = '{uuid}:7'; BEGIN"));
        applier
    });
    assert_eq!(verify(&source, &target, "--tables d.n --json").exits(1).counts("n"), [1, 0, 0]);
}
