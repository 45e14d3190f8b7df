//! A target whose tables are not shaped like the source's.

use binrelay_sandbox::Version::{V5_7, V8_4};
use binrelay_sandbox::{Mysql, wait_until};

use crate::{catch_up, halt, hub_between, retrying, rows, skip, unlogged};

fn older_than_the_log(source: &Mysql, tables: &str) {
    unlogged(source, &format!("{tables}; GRANT REFERENCES ON *.* TO repl"));
}

#[test]
fn columns_go_by_name_and_values_are_converted_only_without_loss() {
    let [source, target] = Mysql::start_all([V8_4; 2]);
    older_than_the_log(&source,
        "CREATE DATABASE shop; USE shop;
         CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT UNSIGNED, s VARCHAR(5) CHARACTER SET latin1,
           c CHAR(3), d DECIMAL(5,2), at DATETIME(1), e ENUM('x', 'y'), j JSON);
         CREATE TABLE numbered (n INT);
         CREATE TABLE heap (a INT, b INT); CREATE TABLE pair (id INT PRIMARY KEY, a INT, b INT);
         CREATE TABLE sizes (id INT PRIMARY KEY, size ENUM('s', 'm'))",
    );
    target.exec(
        "CREATE DATABASE shop; USE shop;
         CREATE TABLE t (own CHAR(70) DEFAULT 'own', b BIGINT, a SMALLINT NOT NULL, ID BIGINT PRIMARY KEY,
           twice INT AS (a * 2) STORED, s TEXT, c VARCHAR(300), d DECIMAL(22,11), at DATETIME(6),
           e ENUM('x', 'y', 'z'), j JSON);
         CREATE TABLE pair (id INT PRIMARY KEY, a INT, b INT);
         CREATE TABLE sizes (id INT PRIMARY KEY, size ENUM('m', 'l'));
         CREATE TABLE heap (b INT, a INT);
         CREATE TABLE numbered (own INT AUTO_INCREMENT PRIMARY KEY, n INT)",
    );
    let hub = hub_between(&source, &target, "", "");

    source.exec(
        "USE shop; INSERT INTO pair VALUES (1, 10, 20);
         INSERT INTO t VALUES (1, -1, 4294967295, 'crème', '字', -123.45, '2024-02-29 01:02:03.4', 'y', '[1]'),
           (2, 2, NULL, NULL, NULL, 0.5, NULL, NULL, NULL), (3, 3, 3, '', '', 0, NULL, 'x', NULL);
         DELETE FROM t WHERE id = 3; SET binlog_row_image = MINIMAL; UPDATE t SET a = 4 WHERE id = 2;
         INSERT INTO heap VALUES (1, 2), (3, 4); UPDATE heap SET b = 5 WHERE a = 3",
    );
    catch_up(&hub, &source);
    assert_eq!(
        rows(&target, "SELECT * FROM shop.t"),
        [
            "own 4294967295 -1 1 -2 crème 字 -123.45000000000 2024-02-29 01:02:03.400000 y [1]",
            "own NULL 4 2 8 NULL NULL 0.50000000000 NULL NULL NULL"
        ]
    );
    assert_eq!(rows(&target, "SELECT a, b FROM shop.heap"), ["1 2", "3 5"]);

    // The same types in other places, while the pipeline holds the old order.
    target.exec("ALTER TABLE shop.pair MODIFY b INT AFTER id");
    source.exec("INSERT INTO shop.pair VALUES (2, 30, 40)");
    catch_up(&hub, &source);
    assert_eq!(rows(&target, "SELECT a, b FROM shop.pair"), ["10 20", "30 40"]);

    target.exec(
        "ALTER TABLE shop.pair DROP COLUMN b; ALTER TABLE shop.heap ADD c INT DEFAULT (a + 1)",
    );
    for (change, words) in [
        ("UPDATE shop.t SET a = 40000", "a value does not fit the column `a`"),
        ("UPDATE shop.t SET a = NULL", "a value does not fit the column `a`"),
        ("INSERT INTO shop.sizes VALUES (1, 's')", "a value does not fit the column `size`"),
        ("INSERT INTO shop.numbered VALUES (1)", "its AUTO_INCREMENT column `own`"),
        ("INSERT INTO shop.heap VALUES (7, 7)", "its own column `c` reads other columns"),
        ("INSERT INTO shop.pair VALUES (3, 0, 0)", "it has no column `b`"),
    ] {
        source.exec(change);
        skip(&hub, &halt(&hub, &[words]));
        catch_up(&hub, &source);
    }
    assert_eq!(rows(&target, "SELECT a FROM shop.t"), ["-1", "4"]);

    target.exec("SET GLOBAL max_allowed_packet = 65536; ALTER TABLE shop.t MODIFY a INT");
    hub.exec("STOP PIPELINE p");
    source.exec("UPDATE shop.t SET j = JSON_ARRAY(REPEAT('x', 60000)) WHERE id = 1");
    hub.exec("START PIPELINE p");
    halt(&hub, &["max_allowed_packet is 65536", "SKIP PIPELINE"]);
}

#[test]
fn new_column_is_not_written_into_one_of_the_targets_own() {
    let [source, target] = Mysql::start_all([V8_4; 2]);
    let tables = |own: &str| {
        format!(
            "CREATE DATABASE shop; USE shop; CREATE TABLE t (id INT PRIMARY KEY{own}); CREATE TABLE u LIKE t"
        )
    };
    older_than_the_log(&source, &tables(""));
    target.exec(&tables(", own INT DEFAULT 0"));
    let mut hub = hub_between(&source, &target, "", "");
    wait_until("it has the definitions", || hub.try_query("SHOW CREATE TABLE shop.u").is_ok());
    source.exec(
        "USE shop; ALTER TABLE u ADD placed INT AFTER id, ADD KEY own (id); INSERT INTO u VALUES (1, 2);
         ALTER TABLE u ADD gone INT, ADD moved INT; ALTER TABLE u DROP gone, MODIFY moved INT AFTER placed;
         ALTER TABLE u RENAME TO u_own; INSERT INTO u_own VALUES (2, 3, 4);
         ALTER TABLE t ADD quantity INT; ALTER TABLE t RENAME TO t2; CREATE TABLE t3 LIKE t2;
         RENAME TABLE t3 TO renamed",
    );
    catch_up(&hub, &source);
    assert_eq!(rows(&target, "SELECT * FROM shop.u_own"), ["1 2 NULL 0", "2 3 4 0"]);

    hub.kill();
    hub.restart();
    source.exec("INSERT INTO shop.renamed VALUES (1, 77)");
    catch_up(&hub, &source);
    assert_eq!(rows(&target, "SELECT quantity, own FROM shop.renamed"), ["77 0"]);
}

#[test]
fn a_5_7_target_takes_what_it_can_from_8_4_and_names_the_rest() {
    let [source, target] = Mysql::start_all([V8_4, V5_7]);
    let tables = "CREATE DATABASE shop CHARSET latin1; USE shop; CREATE TABLE t (id INT PRIMARY KEY, j JSON);
                  CREATE TABLE days (at TIMESTAMP PRIMARY KEY, day DATE AS (DATE(at)) STORED)";
    older_than_the_log(&source, tables);
    target.exec(&format!("{tables}; ALTER TABLE t ADD seen DATETIME DEFAULT NOW()"));
    let hub = hub_between(&source, &target, "", "");
    source.exec(
        "SET NAMES utf8mb4 COLLATE utf8mb4_0900_ai_ci; USE shop; INSERT INTO t (id) VALUES (9); TRUNCATE t;
         ANALYZE TABLE t; SET time_zone = '+09:00', sql_mode = 'TIME_TRUNCATE_FRACTIONAL';
         INSERT INTO days (at) VALUES ('2020-01-02 01:00:00');
         INSERT INTO t VALUES (1, JSON_ARRAY(1, REPEAT('x', 99)))",
    );
    catch_up(&hub, &source);
    assert_eq!(target.value("SELECT day FROM shop.days"), "2020-01-02");
    assert_eq!(rows(&target, "SELECT id, seen <= UTC_TIMESTAMP() FROM shop.t"), ["1 1"]);

    for (change, words) in [
        ("CREATE VIEW shop.v AS SELECT 'a'", "VIEW `shop`.`v`"),
        ("UPDATE shop.t SET j = JSON_SET(j, '$[0]', 2)", "which 5.7 cannot apply"),
    ] {
        source.exec(&format!(
            "SET NAMES utf8mb4 COLLATE utf8mb4_0900_ai_ci, binlog_row_value_options = PARTIAL_JSON; {change}"
        ));
        skip(&hub, &halt(&hub, &[words]));
        catch_up(&hub, &source);
    }
}

#[test]
fn table_under_ddl_at_the_target_is_waited_for() {
    let [source, target] = Mysql::start_all([V5_7; 2]);
    let tables =
        "CREATE DATABASE shop; USE shop; CREATE TABLE big (id INT PRIMARY KEY, v LONGTEXT);
         CREATE TABLE busy (id INT PRIMARY KEY); CREATE TABLE held (id INT PRIMARY KEY)";
    older_than_the_log(&source, tables);
    target.exec(tables);
    let hub = hub_between(&source, &target, "", "");
    source.exec("INSERT INTO shop.big VALUES (0, '')");
    catch_up(&hub, &source);

    // The RENAME has `busy` to itself for as long as it waits for `held`.
    let (mut holder, mut renamer) = (target.session(), target.session());
    holder.exec("BEGIN; SELECT * FROM shop.held");
    let renaming = std::thread::spawn(move || {
        renamer.exec("USE shop; RENAME TABLE busy TO t, t TO busy, held TO t, t TO held");
    });
    let waiting = "SELECT 1 FROM information_schema.processlist WHERE state LIKE '%metadata lock'";
    wait_until("the RENAME waits", || !target.query(waiting).is_empty());

    // Big enough that some is sent, and holds locks, before `busy` is looked up.
    let big: String =
        (1..40).map(|id| format!("INSERT INTO big VALUES ({id}, REPEAT('x', 500000));")).collect();
    source.exec(&format!("USE shop; BEGIN; {big} INSERT INTO busy VALUES (1); COMMIT"));
    retrying(&hub, "concurrent DDL");
    holder.exec("COMMIT");
    renaming.join().unwrap();
    catch_up(&hub, &source);
    source.assert_same_data(&target);
}

#[test]
fn without_names_it_stops_with_the_grant_and_then_goes_on_by_itself_or_by_position() {
    let [source, by_name, by_position] = Mysql::start_all([V8_4, V8_4, V8_4]);
    let table =
        |columns| format!("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, {columns})");
    source.exec(&table("debit INT, credit INT"));
    by_name.exec(&table("credit INT, debit INT"));
    by_position.exec(&table("owed INT, paid INT"));
    let hub = |target: &Mysql, keys| {
        let pipeline = crate::pipeline(&target.admin_url(), "start = 'earliest'", keys);
        let hub = binrelay_sandbox::Hub::with_config(
            crate::BINRELAY,
            &crate::config(&source, &format!("start = 'now'\n{pipeline}")),
        );
        catch_up(&hub, &source);
        hub
    };
    let (named, placed) = (hub(&by_name, ""), hub(&by_position, "match_columns = 'position'"));
    source.exec("CREATE TABLE d.first (n INT); INSERT INTO d.first VALUES (1); INSERT INTO d.t VALUES (1, 100, 0)");

    catch_up(&placed, &source);
    assert_eq!(by_position.value("SELECT owed FROM d.t"), "100");
    let grant = "GRANT REFERENCES ON *.* TO 'repl'@'%'";
    halt(&named, &["d.t is not known", grant, "match_columns"]);
    assert_eq!(
        by_name.value("SELECT CONCAT((SELECT COUNT(*) FROM d.first), COUNT(*)) FROM d.t"),
        "10"
    );

    source.exec(&format!("SET sql_log_bin = 0; {grant}"));
    crate::status_when(&named, "it goes on", |status| &status["State"] == "running");
    catch_up(&named, &source);
    assert_eq!(by_name.value("SELECT debit FROM d.t"), "100");
}
