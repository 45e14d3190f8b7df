//! ENUM and SET members that MySQL does not show, in another order at the target.

use binrelay_sandbox::Version::{V5_7, V8_4};
use binrelay_sandbox::{Hub, Mariadb, Mysql};

use crate::refresh::from_log;
use crate::{BINRELAY, catch_up, config, halt, purge};

/// An account with no global privilege, as on a managed server.
const APPLY: &str = "CREATE USER apply IDENTIFIED BY 'secret'; GRANT ALL ON shop.* TO apply;
    GRANT SELECT, INSERT, UPDATE, DELETE, CREATE ON binrelay.* TO apply";

fn as_apply(source: &Mysql, port: u16, keys: &str) -> String {
    let target = format!("mysql://apply:secret@127.0.0.1:{port}");
    from_log(source, source, "", keys).replace(&source.admin_url(), &target)
}

fn create(table: &str, emoji: &str, bytes: &str) -> String {
    format!(
        "SET NAMES utf8mb4; CREATE DATABASE IF NOT EXISTS shop CHARSET utf8mb4;
         CREATE TABLE shop.{table} (id INT PRIMARY KEY, e ENUM({emoji}), s SET({emoji}),
           b ENUM({bytes}) CHARSET binary) COLLATE utf8mb4_bin"
    )
}

#[track_caller]
fn assert_same([source, target]: [&Mysql; 2], table: &str) {
    let sql =
        format!("SELECT CONCAT_WS(' ', id, HEX(e), HEX(s), HEX(b)) FROM shop.{table} ORDER BY id");
    assert_eq!(target.column(&sql), source.column(&sql));
}

#[test]
fn members_that_are_shown_alike_are_told_apart() {
    let [source, target] = Mysql::start_all([V8_4, V5_7]);
    let (both, emoji, bytes) = ([&source, &target], "'ok', '😀', '😁', '?'", "0xFF, 0xFE, 'x'");
    let rows = |table: &str| {
        format!("INSERT INTO shop.{table} VALUES (1, 2, 2, 1), (2, 3, 5, 2), (3, 4, 8, 3)")
    };
    for method in ["binlog", "sql"] {
        let table = format!("in_{method}");
        source.exec(&create(&table, emoji, bytes));
        target.exec(&create(&table, "'ok', '?', '😀', '😁'", "0xFE, 0xFF, 'x'"));
        let keys = format!("start = '{}'", source.gtid_executed());
        let settings = from_log(&source, &target, "", &keys) + &format!("method = '{method}'");
        let hub = Hub::with_config(BINRELAY, &settings.replace("'p'", &format!("'{method}'")));
        source.exec(&format!("{}; UPDATE shop.{table} SET e = 3 WHERE id = 1", rows(&table)));
        catch_up(&hub, &source);
        assert_same(both, &table);
    }

    // Of a table that is older than the log, the hub has only what the source shows.
    source.exec(&format!("{}; {}", create("old", emoji, bytes), rows("old")));
    purge(&source);
    target.exec(&create("old", "'ok', '😁', '😀', '?'", bytes));
    let hub =
        Hub::with_config(BINRELAY, &config(&source, &target, "include_tables = ['shop.old']"));
    halt(&hub, "shop.old.e has its members in another order at the target");
    target.exec(&format!("DROP TABLE shop.old; {}", create("old", emoji, bytes)));
    hub.exec("START PIPELINE p");
    catch_up(&hub, &source);
    source.exec("INSERT INTO shop.old VALUES (4, 3, 6, 2)");
    catch_up(&hub, &source);
    assert_same(both, "old");
}

#[test]
fn only_members_that_are_shown_alike_need_a_temporary_table() {
    let [source, target] = Mysql::start_all([V5_7, V5_7]);
    let both = [&source, &target];
    for server in both {
        server.exec(&create("asks", "'why?', 'how?'", "'x'"));
        server.exec(&create("alike", "'😀', '😁'", "'x'"));
        server.exec(&create("bytes", "'a', 'b'", "'x', 0xFF, 0xFE"));
    }
    purge(&source);
    target.exec(APPLY);
    let hub = Hub::with_config(BINRELAY, &as_apply(&source, target.port(), "start = 'earliest'"));
    source.exec("INSERT INTO shop.bytes VALUES (1, 1, 1, 3), (2, 1, 1, 2)");
    catch_up(&hub, &source);
    assert_same(both, "bytes");
    let logged = target.query("SHOW BINLOG EVENTS");
    let mut own = logged.iter().filter(|it| it["Info"].contains("binrelay_members"));
    assert!(own.all(|it| it["Info"].contains("DROP TEMPORARY TABLE")));

    // This engine takes no key, so the server refuses the temporary table.
    target.exec("SET GLOBAL default_tmp_storage_engine = CSV");
    source.exec("INSERT INTO shop.asks VALUES (1, 2, 2, 1)");
    catch_up(&hub, &source);
    assert_same(both, "asks");
    source.exec("INSERT INTO shop.alike VALUES (1, 2, 2, 1)");
    halt(&hub, "it takes a temporary table to tell them apart");

    target.exec(
        "SET GLOBAL default_tmp_storage_engine = DEFAULT; REVOKE CREATE TEMPORARY TABLES ON shop.* FROM apply",
    );
    hub.exec("START PIPELINE p");
    halt(&hub, "it takes CREATE TEMPORARY TABLES ON `shop`.*");
    assert_eq!(target.value("SELECT COUNT(*) FROM shop.alike"), "0");
    target.exec("GRANT CREATE TEMPORARY TABLES ON shop.* TO apply");
    hub.exec("START PIPELINE p");
    catch_up(&hub, &source);
    assert_same(both, "alike");
}

#[test]
fn mariadb_gets_the_true_members_too() {
    let (source, target) = (Mysql::start(V8_4), Mariadb::start());
    source.exec(&create("t", "'😀', '😁'", "0xFF, 0xFE"));
    target.exec(&format!("{}; {APPLY}", create("t", "'😁', '😀'", "0xFE, 0xFF")));
    let keys = format!("start = '{}'", source.gtid_executed());
    let hub = Hub::with_config(BINRELAY, &as_apply(&source, target.port(), &keys));
    source.exec("INSERT INTO shop.t VALUES (1, 1, 1, 1)");
    catch_up(&hub, &source);
    let sql = "SELECT CONCAT_WS(' ', HEX(e), HEX(s), HEX(b)) FROM shop.t";
    assert_eq!(target.column(sql), source.column(sql));
}
