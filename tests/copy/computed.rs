//! Columns and indexes whose values depend on the time zone.

use binrelay_sandbox::Version::{V8_0, V8_4};
use binrelay_sandbox::{Hub, Mysql, wait_until};

use crate::{BINRELAY, CRAWL, catch_up, config, halt, numbers, restart_with};

#[test]
fn they_are_worked_out_in_the_sources_zone_so_that_the_log_finds_them() {
    let [source, target] = Mysql::start_all([V8_0, V8_4]);
    let load_zone = "SET sql_log_bin = 0; USE mysql; INSERT INTO time_zone VALUES (9999, 'N');
        INSERT INTO time_zone_name VALUES ('Far/East', 9999);
        INSERT INTO time_zone_transition_type VALUES (9999, 0, 32400, 0, 'FE')";
    source.exec(&format!("{load_zone}; SET GLOBAL time_zone = 'Far/East'"));
    source.exec(&format!(
        "SET time_zone = DEFAULT; CREATE DATABASE shop; USE shop;
         CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, at TIMESTAMP, day DATE AS (DATE(at)),
           KEY by_day (day), KEY by_hour ((HOUR(at))));
         CREATE TABLE epochs (n BIGINT, day DATE AS (DATE(FROM_UNIXTIME(n))) STORED);
         INSERT INTO t (id, at) VALUES (1, '2020-01-02 01:00:00'), (2, '2020-01-02 01:00:00');
         CREATE TABLE checked (at TIMESTAMP CHECK (HOUR(at) = 1)); INSERT INTO checked SELECT at FROM t;
         INSERT INTO epochs (n) VALUES (1577894400);
         CREATE TABLE slow (n INT PRIMARY KEY) SELECT n FROM {}; ANALYZE TABLE slow",
        numbers(5000)
    ));
    let mut hub = Hub::with_config(BINRELAY, &config(&source, &target, CRAWL));
    halt(&hub, "time zone Far/East, which the target lacks");
    target.exec(load_zone);
    hub.exec("START PIPELINE p");
    wait_until("the first pass has written the table", || {
        target.session().try_query("SELECT 1 FROM shop.t").is_ok_and(|rows| rows.len() == 2)
    });
    restart_with(&mut hub, &config(&source, &target, ""));
    assert_eq!(catch_up(&hub, &source)["Not_Copied"].matches("global time_zone").count(), 2);

    source.exec("SET time_zone = DEFAULT; DELETE FROM shop.t WHERE id = 1");
    catch_up(&hub, &source);
    for (index, condition) in [("by_day", "day = '2020-01-02'"), ("by_hour", "HOUR(at) = 1")] {
        let query = format!(
            "SET time_zone = '+09:00'; SELECT id FROM shop.t FORCE INDEX ({index}) WHERE {condition}"
        );
        assert_eq!(target.column(&query), ["2"]);
    }
    let check = target.row("SET time_zone = '+09:00'; CHECK TABLE shop.t");
    assert_eq!(&check["Msg_text"], "OK");
    assert_eq!(target.value("SELECT day FROM shop.epochs"), "2020-01-02");
    assert_eq!(target.value("SELECT MIN(UNIX_TIMESTAMP(at)) FROM shop.t"), "1577894400");
}

#[test]
fn index_on_an_invalid_date_survives_the_log() {
    let [source, target] = Mysql::start_all([V8_0, V8_4]);
    source.exec(
        "SET sql_mode = ''; CREATE DATABASE shop; USE shop;
         CREATE TABLE t (id INT PRIMARY KEY, s CHAR(10), day DATE AS (CAST(s AS DATE)), KEY (day));
         INSERT INTO t (id, s) VALUES (1, '2020-02-31')",
    );
    let hub = Hub::with_config(BINRELAY, &config(&source, &target, ""));
    catch_up(&hub, &source);
    source.exec("SET sql_mode = ''; DELETE FROM shop.t");
    catch_up(&hub, &source);
    assert_eq!(&target.row("CHECK TABLE shop.t")["Msg_text"], "OK");
}

#[test]
fn system_zones_must_agree_and_the_hour_that_comes_twice_is_kept() {
    let in_new_york = || Mysql::builder(V8_4).system_zone("EST5EDT,M3.2.0,M11.1.0");
    let [source, target, elsewhere] =
        Mysql::start_all([in_new_york(), in_new_york(), Mysql::builder(V8_4).system_zone("UTC0")]);
    source.exec(
        "SET GLOBAL time_zone = SYSTEM, SESSION time_zone = SYSTEM; CREATE DATABASE shop; USE shop;
         CREATE TABLE t (at TIMESTAMP, hour INT AS (HOUR(at)) STORED, CHECK (HOUR(at) < 2));
         SET sql_mode = '';
         INSERT INTO t (at) VALUES ('2020-11-01 05:30:00+00:00'), ('2020-11-01 06:30:00+00:00'), (0)",
    );
    halt(&Hub::with_config(BINRELAY, &config(&source, &elsewhere, "")), "which is another");
    catch_up(&Hub::with_config(BINRELAY, &config(&source, &target, "")), &source);
    let query = "SELECT CONCAT(UNIX_TIMESTAMP(at), ' ', hour) FROM shop.t";
    assert_eq!(target.column(query), ["1604208600 1", "1604212200 1", "0 0"]);
}

#[test]
fn stored_value_from_a_writer_in_another_zone_stops_the_copy_until_its_column_is_plain() {
    let [source, target] = Mysql::start_all([V8_4; 2]);
    source.exec(
        "CREATE DATABASE shop; USE shop; SET time_zone = '-08:00';
         CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP, day DATE AS (DATE(at)) STORED);
         INSERT INTO t (id, at) VALUES (1, '2026-01-01 20:00:00')",
    );
    let hub = Hub::with_config(BINRELAY, &config(&source, &target, ""));
    halt(&hub, "other values for `day`");
    target.exec("ALTER TABLE shop.t MODIFY day DATE");
    hub.exec("START PIPELINE p");
    catch_up(&hub, &source);
    assert_eq!(target.value("SELECT day FROM shop.t"), "2026-01-01");
}
