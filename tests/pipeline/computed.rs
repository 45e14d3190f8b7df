//! Generated columns, functional indexes and checks, which the target works out again.

use binrelay_sandbox::Version::{V8_0, V8_4};
use binrelay_sandbox::{Mysql, run};

use crate::{catch_up, halt, hub_between, rows, unlogged};

#[test]
fn generated_columns_are_worked_out_in_their_writers_time_zone() {
    let [source, stopping, overwriting] = Mysql::start_all([V8_4; 3]);
    source.exec(
        "CREATE DATABASE shop; USE shop;
         CREATE TABLE visits (at TIMESTAMP PRIMARY KEY, n INT, day DATE AS (DATE(at)) STORED);
         CREATE TABLE hours (at TIMESTAMP, KEY by_hour ((HOUR(at))))",
    );
    for (zone, hour) in [("+09:00", 1), ("-08:00", 23), ("+09:00", 2)] {
        source.exec(&format!(
            "USE shop; SET time_zone = '{zone}'; SET @at = '2020-01-02 {hour}:00:00';
             INSERT INTO visits (at) VALUES (@at); UPDATE visits SET n = 1 WHERE at = @at;
             XA START 'x'; INSERT INTO hours VALUES (@at); XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'"
        ));
    }
    source.exec("SET time_zone = '+09:00'; CREATE TABLE shop.made LIKE shop.visits; INSERT INTO shop.made (at) VALUES ('2020-01-02')");

    for (target, keys) in [(stopping, ""), (overwriting, "on_conflict = 'overwrite'")] {
        let hub = hub_between(&source, &target, "", keys);
        assert_eq!(catch_up(&hub, &source).number("Conflicts"), 0);
        assert_eq!(target.column("SELECT day FROM shop.visits"), ["2020-01-02"; 3]);
        let indexed =
            "SELECT COUNT(*) FROM shop.hours FORCE INDEX (by_hour) WHERE HOUR(at) IN (1, 2, 23)";
        assert_eq!(target.value(indexed), source.value(indexed));
        target.assert_same_data(&source);
    }
}

#[test]
fn any_expression_has_its_writers_time_zone_and_modes() {
    let [source, older, same] = Mysql::start_all([V8_4, V8_0, V8_4]);
    let cases = [
        ("time_zone = '+09:00'", "BIGINT", "DATE AS (DATE(FROM_UNIXTIME(a)))", "1577894400"),
        ("time_zone = '-08:00'", "DATETIME", "TIMESTAMP AS (a)", "'2020-01-02 01:00:00'"),
        ("sql_mode = DEFAULT", "CHAR(10)", "DATE AS (CAST(a AS DATE))", "'2020-02-31'"),
        ("sql_mode = TIME_TRUNCATE_FRACTIONAL", "TIME(1)", "TIME AS (a)", "'01:02:03.9'"),
    ];
    source.exec("CREATE DATABASE shop");
    for (at, (setting, from, computed, value)) in cases.iter().enumerate() {
        source.exec(&format!(
            "SET {setting}; CREATE TABLE shop.t{at} (a {from} PRIMARY KEY, b {computed} STORED);
             INSERT IGNORE INTO shop.t{at} (a) VALUES ({value})"
        ));
    }
    // The last two log no zone, so that of the transaction before them stands in.
    source.exec(
        "USE shop; SET time_zone = '+09:00'; CREATE TABLE plain (at TIMESTAMP); CREATE TABLE first (n INT);
         CREATE TABLE checked (at TIMESTAMP, CHECK (HOUR(at) = 1));
         INSERT INTO plain VALUES ('2020-01-02 01:00:00');
         BEGIN; INSERT INTO first VALUES (1); INSERT INTO checked SELECT * FROM plain; COMMIT;
         CREATE TABLE made (PRIMARY KEY (at), day DATE AS (DATE(at)) STORED) SELECT * FROM plain",
    );
    let each = (0..cases.len()).map(|at| format!("SELECT CONCAT(b) FROM shop.t{at}"));
    let values = each.collect::<Vec<_>>().join(" UNION ALL ");
    for target in [older, same] {
        catch_up(&hub_between(&source, &target, "", ""), &source);
        assert_eq!(
            rows(&target, &format!("SET time_zone = '+00:00'; {values}")),
            ["2020-01-02", "2020-01-02 09:00:00", "NULL", "01:02:03"]
        );
        assert_eq!(target.value("SELECT day FROM shop.made"), "2020-01-02");
    }
}

#[test]
fn zone_that_the_target_lacks_stops_only_the_transaction_that_needs_it() {
    let [source, target] = Mysql::start_all([V8_4; 2]);
    let load = "USE mysql; INSERT INTO time_zone VALUES (9999, 'N');
        INSERT INTO time_zone_name VALUES ('Far/East', 9999);
        INSERT INTO time_zone_transition_type VALUES (9999, 0, 32400, 0, 'FE')";
    unlogged(&source, load);
    source.exec(
        "CREATE DATABASE shop; USE shop; CREATE TABLE plain (at TIMESTAMP, n INT CHECK (n > 0));
         CREATE TABLE days (at TIMESTAMP, day DATE AS (DATE(at)) STORED); SET time_zone = 'Far/East';
         INSERT INTO plain VALUES ('2020-01-02', 1); INSERT INTO days (at) VALUES ('2020-01-02')",
    );
    let hub = hub_between(&source, &target, "", "");
    halt(&hub, &[&format!("cannot apply {}:", source.uuid()), "load the time zone tables"]);
    assert_eq!(target.value("SELECT n FROM shop.plain"), "1");
    unlogged(&target, load);
    hub.exec("START PIPELINE p");
    catch_up(&hub, &source);
    assert_eq!(target.value("SELECT day FROM shop.days"), "2020-01-02");
}

#[test]
fn value_that_the_target_works_out_differently_is_never_committed() {
    let [source, target] = Mysql::start_all([V8_4; 2]);
    source.exec(
        "CREATE DATABASE shop; USE shop; CREATE TABLE first (n INT);
         CREATE TABLE keyed (id CHAR(1) PRIMARY KEY, at TIMESTAMP, day DATE AS (DATE(at)) STORED);
         CREATE TABLE heap (id CHAR(1), at TIMESTAMP, day DATE AS (DATE(at)) STORED)",
    );
    let hub = hub_between(&source, &target, "", "");
    // The first statement does not use the zone, so none is logged.
    let write = |sql: &str| {
        source.exec(&format!(
            "USE shop; SET time_zone = '-08:00'; BEGIN; INSERT INTO first VALUES (1); {sql}; COMMIT"
        ));
    };
    write(
        "INSERT INTO keyed (id, at) VALUES ('a', '2026-01-01 01:00:00'), ('b', NULL); UPDATE keyed SET at = '2026-01-05' WHERE id = 'a'",
    );
    catch_up(&hub, &source);
    for (table, words) in [("keyed", "another value for `day`"), ("heap", "which was not logged")] {
        write(&format!("INSERT INTO {table} (id, at) VALUES ('c', '2026-01-01 20:00:00')"));
        halt(&hub, &[words, "make it a plain column", "SKIP PIPELINE"]);
        let query = format!("SELECT day FROM shop.{table} WHERE id = 'c'");
        assert!(target.query(&query).is_empty());
        target.exec(&format!("ALTER TABLE shop.{table} MODIFY day DATE"));
        hub.exec("START PIPELINE p");
        catch_up(&hub, &source);
        assert_eq!(target.value(&query), "2026-01-01");
    }
}

#[test]
fn the_zone_system_is_the_sources_under_any_name_that_the_target_has() {
    let in_zone = |zone| Mysql::builder(V8_4).system_zone(zone);
    // All three call their zone CST.
    let [fixed, changing, target] =
        Mysql::start_all([in_zone("CST-8"), in_zone("Asia/Shanghai"), in_zone("CST6")]);
    let write = |source: &Mysql, database: &str| {
        source.exec(&format!(
            "CREATE DATABASE {database}; USE {database};
             CREATE TABLE t (id INT PRIMARY KEY, at DATETIME, seen TIMESTAMP DEFAULT NOW());
             INSERT INTO t (id, at) VALUES (1, '1988-07-01 09:00:00');
             ALTER TABLE t ADD changed TIMESTAMP DEFAULT NOW() ON UPDATE NOW(), ALGORITHM = COPY;
             ALTER TABLE t MODIFY at TIMESTAMP;
             CREATE TABLE days (at TIMESTAMP PRIMARY KEY, day DATE AS (DATE(at)) STORED);
             INSERT INTO days (at) VALUES ('2026-01-01 03:00:00')"
        ));
        format!("SELECT UNIX_TIMESTAMP(t.at), day FROM {database}.t, {database}.days")
    };
    let query = write(&fixed, "fixed");
    catch_up(&hub_between(&fixed, &target, "", ""), &fixed);
    assert_eq!(rows(&target, &query), rows(&fixed, &query));

    // Shanghai had summer time in 1988, so no offset can stand for it.
    target.exec("DROP DATABASE binrelay");
    let query = write(&changing, "changing");
    let hub = hub_between(&changing, &target, "", "");
    halt(&hub, &["source's system time zone", "mysql_tzinfo_to_sql"]);
    assert_eq!(rows(&target, "SELECT at, changed > 0 FROM changing.t"), ["1988-07-01 09:00:00 1"]);
    let mut convert = std::process::Command::new(V8_4.prefix().join("bin/mysql_tzinfo_to_sql"));
    let zone = run(convert.args(["/usr/share/zoneinfo/Asia/Shanghai", "Asia/Shanghai"]));
    target.exec(&format!("USE mysql; {zone}"));
    hub.exec("START PIPELINE p");
    catch_up(&hub, &changing);
    assert_eq!(rows(&target, &query), rows(&changing, &query));
}
