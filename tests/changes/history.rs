//! Names for rows that were logged without, from the hub's schema history.

use std::process::Command;

use binrelay_sandbox::Version::{V5_7, V8_0, V8_4, V9_6};
use binrelay_sandbox::{Hub, Mysql, Proxy, Version, Workload, wait_until};
use serde_json::{Value, json};

use crate::{BINRELAY, commit, config};

const OLD_TABLE: &str =
    "CREATE DATABASE shop; CREATE TABLE shop.old (id INT PRIMARY KEY, debit INT, credit INT)";
const SWAP: &str = "ALTER TABLE shop.old CHANGE debit credit INT, CHANGE credit debit INT";
const GRANT: &str = "GRANT REFERENCES ON *.* TO 'repl'@'%'";

/// Every change of `tables` in the log, or else what `tail` says.
fn tail(hub: &Hub, tables: &str) -> Result<Vec<Value>, String> {
    let mut tail = Command::new(BINRELAY);
    tail.args(["tail", &hub.url(), "--from", "earliest", "--until-idle", "--tables", tables]);
    let output = tail.output().unwrap();
    let [lines, message] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    output
        .status
        .success()
        .then(|| lines.lines().map(|line| line.parse().unwrap()).collect())
        .ok_or(message)
}

#[track_caller]
fn assert_rows(hub: &Hub, tables: &str, expected: Value) {
    let changes = tail(hub, tables).unwrap().into_iter().filter(|change| change["op"] != "ddl");
    assert_eq!(Value::from_iter(changes.map(|change| change["after"].clone())), expected);
}

#[track_caller]
fn assert_stops(hub: &Hub, tables: &str, parts: &[&str]) {
    let message = tail(hub, tables).unwrap_err();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

fn wait_for_definitions(hub: &Hub) {
    wait_until("it has read the definitions", || {
        hub.try_query("SHOW CREATE TABLE shop.old").is_ok()
    });
}

/// A hub whose log begins after [`OLD_TABLE`], with more `keys` for its channel.
fn late_hub(source: &Mysql, keys: &str, more: &str) -> Hub {
    let hub = Hub::with_config(BINRELAY, &config(source, &format!("start = 'now'\n{keys}"), more));
    hub.wait_for(&source.gtid_executed());
    hub
}

fn granted(version: Version) -> Mysql {
    let source = Mysql::start(version);
    source.exec(&format!("{OLD_TABLE}; {GRANT}"));
    source
}

fn hub_below(url: &str, keys: &str) -> Hub {
    let admin = "[[user]]\nname = 'repl'\npassword = 'secret'\nrole = 'admin'";
    Hub::with_config(
        BINRELAY,
        &format!("{admin}\n[[channel]]\nname = 'main'\nsource = '{url}'\n{keys}"),
    )
}

fn entry(id: u32, debit: u32, credit: u32) -> Value {
    json!({"id": id, "debit": debit, "credit": credit})
}

#[test]
fn the_workloads_give_the_same_json_whatever_the_metadata() {
    let changes_of = |source: &Mysql, workloads: &[Workload]| {
        let hub = Hub::relay(BINRELAY, &source.repl_url());
        workloads.iter().for_each(|workload| source.run_script(&workload.path));
        hub.wait_for(&source.gtid_executed());
        let mut changes = tail(&hub, "w_*.*").unwrap();
        // Each server makes these up.
        for change in changes.iter_mut().filter(|it| it["source"]["db"] == "w_derived_columns") {
            for path in ["/before/token", "/after/token", "/before/r", "/after/r"] {
                change.pointer_mut(path).map(Value::take);
            }
        }
        let rows = changes.into_iter().filter(|change| change["op"] != "ddl");
        Vec::from_iter(rows.map(|it| {
            json!([it["op"], it["source"]["db"], it["source"]["table"], it["before"], it["after"]])
        }))
    };
    for version in [V8_0, V9_6] {
        let full = Mysql::builder(version).option("--binlog-row-metadata=FULL");
        let [minimal, full] = Mysql::start_all([Mysql::builder(version), full]);
        let mut workloads = Workload::for_version(version);
        // The one has no rows to compare, and the other is slow.
        workloads.retain(|it| {
            it.name != "statement_format" && (it.name != "large_changes" || version == V9_6)
        });
        let (got, expected) = (changes_of(&minimal, &workloads), changes_of(&full, &workloads));
        assert_eq!(got.iter().zip(&expected).find(|(got, expected)| got != expected), None);
        assert!(
            got.len() == expected.len() && got.len() > 1000,
            "{} of {}",
            got.len(),
            expected.len()
        );
    }
}

#[test]
fn a_table_older_than_the_log_stops_only_its_own_readers_until_the_grant() {
    for source in Mysql::start_all([V5_7, V8_4]) {
        source.exec(OLD_TABLE);
        let hub = late_hub(&source, "", "");
        commit(&source, &hub, "INSERT INTO shop.old VALUES (1, 10, 20);
            CREATE TABLE shop.fresh (n INT UNSIGNED); INSERT INTO shop.fresh VALUES (3000000000);
            CREATE TABLE shop.twin LIKE shop.old; INSERT INTO shop.twin VALUES (2, 30, 40); DROP TABLE shop.twin;
            CREATE TABLE IF NOT EXISTS shop.old (id INT, credit INT, debit INT)");
        assert_rows(&hub, "shop.fresh", json!([{"n": 3_000_000_000_u32}]));
        assert_stops(&hub, "shop.*", &["shop.old", GRANT]);
        let check = Command::new(BINRELAY)
            .arg("check")
            .arg("--config")
            .arg(hub.config_path())
            .output()
            .unwrap();
        assert!(
            check.status.success() && String::from_utf8_lossy(&check.stdout).contains(GRANT),
            "{check:?}"
        );

        source.exec(GRANT);
        assert_rows(&hub, "shop.old", json!([entry(1, 10, 20)]));
        assert_rows(&hub, "shop.twin", json!([entry(2, 30, 40)]));
    }
}

#[test]
fn a_definition_that_was_altered_before_anybody_read_it_is_not_guessed() {
    let source = Mysql::start(V8_4);
    source.exec(OLD_TABLE);
    let hub = late_hub(&source, "", "");
    commit(&source, &hub, &format!("INSERT INTO shop.old VALUES (1, 10, 20); {SWAP}; {GRANT}"));
    assert_stops(&hub, "shop.old", &["shop.old is not known", "cannot tell what it was then"]);
    assert!(
        hub.row("SHOW CREATE TABLE shop.old")["Create Table"]
            .contains("`id` int NOT NULL,\n  `credit`")
    );
}

#[test]
fn names_outlive_kills_purges_and_the_source() {
    let mut source = granted(V8_4);
    let mut hub = late_hub(&source, "segment_size = '4KiB'", "");
    wait_for_definitions(&hub);
    let mut random = fastrand::Rng::with_seed(17);
    let (mut expected, mut is_swapped) = (Vec::new(), false);
    for id in 0..120 {
        if random.bool() {
            source.exec(SWAP);
            is_swapped = !is_swapped;
        }
        source.exec(&format!("INSERT INTO shop.old VALUES ({id}, 1, 2)"));
        expected.push(if is_swapped { entry(id, 2, 1) } else { entry(id, 1, 2) });
        if id % 20 == 7 {
            hub.kill();
            hub.restart();
        }
        if id == 60 {
            hub.wait_for(&source.gtid_executed());
            hub.exec("FLUSH BINARY LOGS");
            hub.exec("PURGE BINARY LOGS BEFORE '2100-01-01'");
            expected.clear();
        }
    }
    commit(&source, &hub, "DROP DATABASE shop");
    source.kill();
    hub.kill();
    hub.restart();
    assert_rows(&hub, "shop.*", expected.into());
}

#[test]
fn a_history_that_is_lost_or_cut_is_built_again_from_the_log() {
    let source = Mysql::start(V8_4);
    let mut hub = late_hub(&source, "", "");
    commit(&source, &hub, &format!("{OLD_TABLE}; INSERT INTO shop.old VALUES (1, 10, 20)"));
    assert_rows(&hub, "shop.*", json!([entry(1, 10, 20)]));
    commit(&source, &hub, &format!("{SWAP}; INSERT INTO shop.old VALUES (2, 10, 20)"));
    let (journal, expected) =
        (hub.data_dir().join("main/schema.jsonl"), json!([entry(1, 10, 20), entry(2, 20, 10)]));
    assert_rows(&hub, "shop.*", expected.clone());
    hub.stop();

    let whole = std::fs::read(&journal).unwrap();
    for length in [0, whole.len() / 2, whole.len() - 1] {
        std::fs::write(&journal, &whole[..length]).unwrap();
        hub.restart();
        assert_rows(&hub, "shop.*", expected.clone());
        hub.stop();
    }

    // As after a loss of power: the history has the ALTER and the log does not, so it comes twice.
    std::fs::write(&journal, &whole).unwrap();
    let segment = hub.segments("main").remove(0);
    let text = std::fs::read(&segment).unwrap();
    let alter = text.windows(11).position(|window| window == b"ALTER TABLE").unwrap();
    std::fs::write(&segment, &text[..alter]).unwrap();
    hub.restart();
    hub.wait_for(&source.gtid_executed());
    assert_rows(&hub, "shop.*", expected);
}

#[test]
fn ddl_that_was_not_logged_is_found_by_its_rows_or_by_comparing() {
    let source = granted(V8_4);
    source.exec("CREATE TABLE shop.wide (id INT)");
    let mut hub = late_hub(&source, "", "");
    wait_for_definitions(&hub);
    let unlogged = |sql: &str| source.exec(&format!("SET sql_log_bin = 0; {sql}"));

    source.exec("INSERT INTO shop.wide VALUES (1)");
    unlogged("ALTER TABLE shop.wide ADD note TEXT FIRST");
    commit(&source, &hub, "INSERT INTO shop.wide VALUES ('new', 2)");
    assert_rows(&hub, "shop.wide", json!([{"id": 1}, {"note": "new", "id": 2}]));

    // No Table_map shows this one, so nobody can say on which side of it the row lies.
    hub.stop();
    source.exec("INSERT INTO shop.old VALUES (1, 10, 20)");
    unlogged(SWAP);
    hub.restart();
    hub.wait_for(&source.gtid_executed());
    let refusal = tail(&hub, "shop.old").unwrap_err();
    assert!(
        refusal.contains("shop.old is not known") && refusal.contains("not logged"),
        "{refusal}"
    );
    let mut consumer = hub.session();
    consumer.exec("CREATE SUBSCRIPTION s FROM NOW");
    commit(&source, &hub, "INSERT INTO shop.old VALUES (2, 10, 20)");
    assert_eq!(
        consumer.row("FETCH 1 FROM s")["Change"].parse::<Value>().unwrap()["after"],
        entry(2, 20, 10)
    );
}

#[test]
fn a_member_that_was_added_unlogged_is_read_once_the_hub_has_compared() {
    let source = granted(V8_4);
    source.exec("CREATE TABLE shop.e (state ENUM('new'))");
    let mut hub = late_hub(&source, "", "");
    wait_for_definitions(&hub);
    source.exec("SET sql_log_bin = 0; ALTER TABLE shop.e MODIFY state ENUM('new', 'lost')");
    commit(&source, &hub, "INSERT INTO shop.e VALUES ('lost')");
    hub.stop();
    hub.restart();
    wait_until("it has compared", || tail(&hub, "shop.e").is_ok());
    assert_rows(&hub, "shop.e", json!([{"state": "lost"}]));
}

#[test]
fn read_from_may_be_a_replica_that_lags_and_the_source_may_fail_over() {
    let [mut source, replica] = Mysql::start_all([V8_4, V8_4]);
    replica.follow(&source);
    source.exec(&format!("{OLD_TABLE}; CREATE USER reader IDENTIFIED BY 'secret'; GRANT REFERENCES ON shop.* TO reader"));
    replica.wait_for(&source.gtid_executed());
    replica.stop_replica();
    let door = Proxy::to(replica.port());
    door.refuse();
    let hub = late_hub(
        &source,
        &format!("read_from = 'mysql://reader:secret@127.0.0.1:{}'", door.port()),
        "",
    );
    commit(
        &source,
        &hub,
        &format!(
            "INSERT INTO shop.old VALUES (1, 10, 20); {SWAP}; INSERT INTO shop.old VALUES (2, 10, 20)"
        ),
    );
    assert_stops(&hub, "shop.*", &["`read_from`"]);
    door.resume();
    assert_rows(&hub, "shop.*", json!([entry(1, 10, 20), entry(2, 20, 10)]));

    replica.start_replica();
    replica.wait_for(&source.gtid_executed());
    source.kill();
    replica.exec("STOP REPLICA; RESET REPLICA ALL");
    hub.exec(&format!("CHANGE REPLICATION SOURCE TO SOURCE_PORT = {}", replica.port()));
    commit(&replica, &hub, &format!("{SWAP}; INSERT INTO shop.old VALUES (3, 10, 20)"));
    assert_rows(&hub, "shop.*", json!([entry(1, 10, 20), entry(2, 20, 10), entry(3, 10, 20)]));
}

#[test]
fn a_hub_below_gets_what_its_user_may_see_and_what_emptied_ddl_did() {
    let source = granted(V8_4);
    source.exec("CREATE TABLE shop.cards (pan CHAR(16))");
    let far_user = "[[user]]\nname = 'far'\npassword = 'secret'\nexclude_tables = ['shop.cards']\nskip_loop_tags = true";
    let near = late_hub(&source, "", far_user);
    wait_for_definitions(&near);
    // As a pipeline of another site would commit it.
    let link = binrelay_protocol::link::link_uuid(binrelay_protocol::link::SiteId::of("east"), 1);
    commit(&source, &near, &format!(
        "INSERT INTO shop.old VALUES (1, 10, 20); SET gtid_next = '{link}:1'; {SWAP}; SET gtid_next = AUTOMATIC;
         INSERT INTO shop.old VALUES (2, 10, 20); ALTER TABLE shop.cards ADD cvv INT"
    ));
    let far = hub_below(&near.url().replace("repl:", "far:"), "");
    let farther = hub_below(&far.url(), "");
    commit(
        &source,
        &near,
        &format!(
            "SET gtid_next = '{link}:2'; {SWAP}; SET gtid_next = AUTOMATIC; INSERT INTO shop.old VALUES (3, 10, 20)"
        ),
    );
    for hub in [&farther, &far] {
        hub.wait_for(&source.gtid_executed());
        assert_rows(hub, "shop.*", json!([entry(1, 10, 20), entry(2, 20, 10), entry(3, 10, 20)]));
        assert_eq!(hub.column("SHOW TABLES FROM shop"), ["old"]);
        let journal = std::fs::read_to_string(hub.data_dir().join("main/schema.jsonl")).unwrap();
        assert!(journal.contains("debit") && !journal.contains("cards"));
    }
}

#[test]
fn a_log_that_skips_an_origin_names_nothing() {
    let source = Mysql::start(V8_4);
    let origin = "00000000-0000-0000-0000-00000000aaaa";
    let hub = late_hub(&source, &format!("skip_origins = ['{origin}']"), "");
    source.exec(&format!(
        "{OLD_TABLE}; SET gtid_next = '{origin}:1'; {SWAP}; SET gtid_next = AUTOMATIC; INSERT INTO shop.old VALUES (1, 10, 20)"
    ));
    hub.wait_for(&format!("{}:1-3", source.uuid()));
    assert_stops(&hub, "shop.*", &["skip_origins", "binlog_row_metadata = FULL"]);
}

#[test]
fn a_member_that_the_source_cannot_show_is_not_guessed() {
    let source = granted(V8_4);
    source.exec("SET NAMES utf8mb4; CREATE TABLE shop.mood (m ENUM('😀', 'flat'))");
    let hub = late_hub(&source, "", "");
    commit(
        &source,
        &hub,
        "SET NAMES utf8mb4; INSERT INTO shop.mood VALUES (1);
        CREATE TABLE shop.logged (m ENUM('😀', '?')); INSERT INTO shop.logged VALUES (1), (2)",
    );
    assert_stops(&hub, "shop.mood", &["shop.mood.m", "MODIFY"]);
    assert_rows(&hub, "shop.logged", json!([{"m": "😀"}, {"m": "?"}]));
}

#[test]
fn members_that_convert_to_has_garbled_read_as_with_names_in_the_log() {
    let source = granted(V8_4);
    let mut hub = late_hub(&source, "", "");
    commit(
        &source,
        &hub,
        "SET NAMES utf8mb4; USE shop;
         CREATE TABLE t (e ENUM('a', 'é', 'zé'), s SET('a', 'é')) CHARSET latin1;
         CREATE TABLE wide (e ENUM('a', '中')) CHARSET gbk;
         ALTER TABLE t CONVERT TO CHARSET utf8mb4; ALTER TABLE wide CONVERT TO CHARSET utf8mb4",
    );
    // The source shows them cut short, which a comparison must not take for unlogged DDL.
    hub.stop();
    hub.restart();
    let rows = "INSERT INTO shop.t VALUES (1, 1), (2, 2), (3, 3)";
    commit(&source, &hub, &format!("{rows}; INSERT INTO shop.wide VALUES (2)"));
    source.exec("SET GLOBAL binlog_row_metadata = FULL");
    commit(&source, &hub, rows);
    let changes = tail(&hub, "shop.t").unwrap().into_iter().filter(|it| it["op"] != "ddl");
    let rows = Vec::from_iter(changes.map(|change| change["after"].clone()));
    assert_eq!(rows[..3], rows[3..]);
    assert_eq!(rows[1]["e"], json!({"base64": "6Q==", "charset": "utf8mb4"}));
    assert_stops(&hub, "shop.wide", &["shop.wide.e", "MODIFY"]);
}
