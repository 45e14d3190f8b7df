//! Shards that are merged into one table. Their union at the source is the oracle.

use std::process::{Command, Stdio};

use binrelay_sandbox::Version::{V5_7, V8_4};
use binrelay_sandbox::{Hub, Managed, Mysql, PASSWORD, run, tool, wait_until};
use fastrand::Rng;

use super::{column_names, route, rows, skip_last, verify};
use crate::refresh::from_log;
use crate::{
    BINRELAY, CRAWL, catch_up, config, config_from, copied, halt, mysql_output, numbers,
    restart_with, status_when,
};

fn merging() -> String {
    format!("include_tables = ['shop_*.orders']\n{}", route("shop_*.orders", "shop.orders"))
}

/// For `sql`, with an account like that of Cloud SQL.
fn config_with(method: &str, source: &Mysql, target: &Mysql, keys: &str) -> String {
    let url =
        if method == "sql" { target.managed_url(Managed::CloudSql) } else { target.admin_url() };
    let output = format!("{}\nmethod = '{method}'", mysql_output(&url));
    config_from(source, &source.admin_url(), keys, &output)
}

/// Shard `n` has the ids that leave `n` when divided by 4.
fn create_shards(source: &Mysql, shards: impl IntoIterator<Item = u32>, count: u32) {
    for shard in shards {
        source.exec(&format!(
            "CREATE DATABASE shop_{shard};
             CREATE TABLE shop_{shard}.orders (id INT PRIMARY KEY, n INT NOT NULL, note VARCHAR(20), old INT);
             INSERT INTO shop_{shard}.orders SELECT 4 * n + {shard}, 0, n, n FROM {}",
            numbers(count)
        ));
    }
}

fn union(source: &Mysql, shards: &[u32], columns: &str) -> Vec<String> {
    let each = shards.iter().map(|shard| format!("SELECT {columns} FROM shop_{shard}.orders"));
    rows(source, &Vec::from_iter(each).join(" UNION ALL "))
}

#[track_caller]
fn assert_merged(hub: &Hub, [source, target]: [&Mysql; 2], shards: &[u32], columns: &str) {
    catch_up(hub, source);
    let merged = rows(target, &format!("SELECT {columns} FROM shop.orders"));
    assert!(merged == union(source, shards, columns), "{} rows differ in {columns}", merged.len());
}

#[test]
fn four_shards_end_equal_under_load_with_an_online_schema_change_and_kills() {
    merge_four_shards("binlog");
}

#[test]
fn four_shards_end_equal_in_plain_sql() {
    merge_four_shards("sql");
}

fn merge_four_shards(method: &str) {
    let [source, mut target] = Mysql::start_all([V8_4, V8_4]);
    create_shards(&source, 0..4, 1500);
    let mut random = Rng::with_seed(24);
    let load = source.load_with(move |n| {
        let shard = random.u32(..4);
        let (table, id) = (format!("shop_{shard}.orders"), 4 * random.u32(..2000) + shard);
        match random.u8(..4) {
            0 => format!("DELETE FROM {table} WHERE id = {id}"),
            1 => format!("UPDATE {table} SET n = n + 1 WHERE id BETWEEN {id} AND {id} + 40"),
            _ => format!("INSERT INTO {table} (id, n) VALUES ({id}, {n}) ON DUPLICATE KEY UPDATE n = (n * 3 + 1) % 99991"),
        }
    });
    let settings = |pace| {
        let keys = format!("{}[pipeline.copy]\nrows_per_second = {pace}", merging());
        config_with(method, &source, &target, &keys)
    };
    let mut hub = Hub::with_config(BINRELAY, &settings(1000));
    copied(&hub, 300);
    hub.kill();
    restart_with(&mut hub, &settings(1_000_000));
    catch_up(&hub, &source);

    let change = "ADD paid INT NOT NULL DEFAULT 7, MODIFY note VARCHAR(50), DROP COLUMN old, ADD INDEX by_n (n)";
    for shard in 0..4 {
        if shard % 2 == 0 {
            let mut command =
                Command::new(tool::debian("percona-toolkit", "pt-online-schema-change"));
            command.args([
                "--no-version-check",
                "--recursion-method=none",
                "--execute",
                "--alter",
                change,
            ]);
            command.arg(format!(
                "h=127.0.0.1,P={},u=admin,p={PASSWORD},D=shop_{shard},t=orders",
                source.port()
            ));
            run(command.stdin(Stdio::null()));
        } else {
            source.exec(&format!("ALTER TABLE shop_{shard}.orders {change}"));
        }
        source.exec(&format!(
            "UPDATE shop_{shard}.orders SET paid = id, note = REPEAT('x', 50) WHERE id < 99"
        ));
        if shard == 1 {
            target.kill();
            target.restart();
        } else {
            hub.kill();
            hub.restart();
        }
        catch_up(&hub, &source);
        let expected = if shard < 3 { "id n note paid old" } else { "id n note paid" };
        assert_eq!(column_names(&target, "shop.orders"), expected);
    }
    verify(&source, &target, &["--tables", "shop_*.orders"], 0);
    load.stop();
    assert_merged(&hub, [&source, &target], &[0, 1, 2, 3], "*");
    assert_eq!(rows(&target, "SHOW DATABASES LIKE 'shop%'"), ["shop"]);
    assert_eq!(rows(&target, "SHOW TABLES FROM shop"), ["orders"]);
    assert!(target.row("SHOW CREATE TABLE shop.orders")[1].contains("KEY `by_n`"));

    target.exec("SET sql_log_bin = 0; UPDATE shop.orders SET n = -1 LIMIT 1; INSERT INTO shop.orders (id, n) VALUES (-1, 0)");
    verify(&source, &target, &["--tables", "shop_1.orders"], 1);
    verify(&source, &target, &["--tables", "shop_*.orders", "--repair"], 0);
    assert_merged(&hub, [&source, &target], &[0, 1, 2, 3], "*");
}

#[test]
fn ddl_on_one_shard_never_harms_the_others() {
    alter_shards("binlog");
}

#[test]
fn ddl_on_one_shard_never_harms_the_others_in_plain_sql() {
    alter_shards("sql");
}

fn alter_shards(method: &str) {
    let [source, target] = Mysql::start_all([V5_7, V8_4]);
    let both = [&source, &target];
    create_shards(&source, 0..3, 30);
    source.exec("INSERT INTO shop_2.orders VALUES (4, 0, NULL, NULL)");
    let hub = Hub::with_config(BINRELAY, &config_with(method, &source, &target, &merging()));
    halt(&hub, "shop_0.orders and shop_2.orders both have a row with id = 4");
    source.exec("DELETE FROM shop_2.orders WHERE id = 4");
    hub.exec("START PIPELINE p");
    assert_merged(&hub, both, &[0, 1, 2], "*");

    source.exec("INSERT INTO shop_1.orders VALUES (6, 0, NULL, NULL)");
    halt(&hub, "shop_1.orders and shop_2.orders have rows with one key");
    skip_last(&hub, &source, "p");
    source.exec("SET sql_log_bin = 0; DELETE FROM shop_1.orders WHERE id = 6");

    // The others' rows go into the renamed column, and wait with the narrower type.
    for shard in 0..3 {
        source.exec(&format!(
            "ALTER TABLE shop_{shard}.orders CHANGE note remark VARCHAR(10), ADD price DECIMAL(5, 2) DEFAULT 1.5;
             INSERT INTO shop_{shard}.orders (id, n, remark) VALUES (400 + {shard}, 1, 'new')"
        ));
        if shard == 0 {
            source
                .exec("INSERT INTO shop_2.orders (id, n, note) VALUES (802, 1, 'longer than ten')");
            catch_up(&hub, &source);
            assert_eq!(
                target.value("SELECT remark FROM shop.orders WHERE id = 802"),
                "longer than ten"
            );
            source.exec("DELETE FROM shop_2.orders WHERE id = 802");
        }
    }
    assert_merged(&hub, both, &[0, 1, 2], "id, n, remark, old, price");
    assert!(target.row("SHOW CREATE TABLE shop.orders")[1].contains("`remark` varchar(10)"));

    source.exec("CREATE DATABASE shop_3; CREATE TABLE shop_3.orders LIKE shop_0.orders; INSERT INTO shop_3.orders (id, n) VALUES (3, 3)");
    source.exec("TRUNCATE shop_1.orders; INSERT INTO shop_0.orders (id, n) VALUES (5, 5)");
    assert_merged(&hub, both, &[0, 1, 2, 3], "*");
    // As a dump is loaded.
    hub.exec("STOP PIPELINE p");
    source.exec("DROP TABLE shop_3.orders; CREATE TABLE shop_3.orders LIKE shop_0.orders; INSERT INTO shop_3.orders (id, n) VALUES (3, 4)");
    hub.exec("START PIPELINE p");
    assert_merged(&hub, both, &[0, 1, 2, 3], "*");
    target.exec("CREATE TABLE shop.own (id INT)");
    source.exec(
        "CREATE DATABASE shop; CREATE TABLE shop.own (id INT); DROP TABLE shop_2.orders, shop.own",
    );
    assert_merged(&hub, both, &[0, 1, 3], "*");
    source.exec("DROP DATABASE shop_3");
    assert_merged(&hub, both, &[0, 1], "*");
    assert_eq!(rows(&target, "SHOW TABLES FROM shop"), ["orders", "own"]);
    assert_never_emptied(&target);

    // A name passes to another column, whose values the merged table must then have.
    for (change, columns) in [
        ("ADD a INT, ADD b INT, ADD c INT", "a, b, c"),
        ("CHANGE a b INT, CHANGE b a INT", "a, b"),
        ("DROP c, ADD c INT", "c"),
        ("DROP a, CHANGE b a INT", "a"),
        ("CHANGE a d INT, ADD a INT", "a, d"),
    ] {
        for shard in 0..2 {
            source.exec(&format!("ALTER TABLE shop_{shard}.orders {change}"));
            if change.starts_with("ADD") {
                source.exec(&format!("UPDATE shop_{shard}.orders SET a = id, b = -id, c = 1"));
            }
            catch_up(&hub, &source);
        }
        assert_merged(&hub, both, &[0, 1], &format!("id, {columns}"));
    }
    assert!(!column_names(&target, "shop.orders").contains(" b"));

    source.exec("ALTER TABLE shop_0.orders ADD flag INT DEFAULT 1; ALTER TABLE shop_1.orders ADD flag INT DEFAULT 2");
    halt(&hub, "its new column flag has another default");
    skip_last(&hub, &source, "p");
    source.exec("ALTER TABLE shop_0.orders MODIFY n DOUBLE");
    halt(&hub, "the column n changes from int NOT NULL to double");
}

#[track_caller]
fn assert_never_emptied(target: &Mysql) {
    let events = target.query("SHOW BINLOG EVENTS");
    let empties = |info: &str| info.contains("TRUNCATE") || info.contains("DROP TABLE");
    assert!(!events.iter().any(|it| empties(&it["Info"])));
}

#[test]
fn shards_without_a_key_keep_their_rows_while_another_is_truncated() {
    let [source, target] = Mysql::start_all([V8_4, V8_4]);
    create_shards(&source, 0..3, 40);
    for shard in 0..3 {
        source.exec(&format!("ALTER TABLE shop_{shard}.orders DROP PRIMARY KEY"));
    }
    let mut hub = Hub::with_config(BINRELAY, &config_with("binlog", &source, &target, &merging()));
    catch_up(&hub, &source);
    for (method, change, left) in [
        ("binlog", "TRUNCATE shop_2.orders", &[0, 1][..]),
        ("sql", "DROP TABLE shop_2.orders, shop_1.orders", &[0]),
    ] {
        restart_with(&mut hub, &config_with(method, &source, &target, &(merging() + CRAWL)));
        source.exec(change);
        wait_until("the shard's rows are gone", || {
            let count: usize = target.value("SELECT COUNT(*) FROM shop.orders").parse().unwrap();
            assert!(count >= 40 * left.len(), "only {count} rows are left");
            status_when(&hub, "any", |it| &it["State"] != "error");
            count == 40 * left.len()
        });
        assert_merged(&hub, [&source, &target], left, "*");
    }
    assert_never_emptied(&target);

    // Nor do they go if the merged table has no transactions.
    hub.stop();
    target.exec("ALTER TABLE shop.orders ENGINE = MyISAM");
    hub.restart();
    target.exec("INSERT INTO shop.orders (id, n) VALUES (-1, 0)");
    hub.exec("REFRESH PIPELINE p TABLES 'shop_0.orders'");
    wait_until("the stray row is gone", || {
        let count: usize = target.value("SELECT COUNT(*) FROM shop.orders").parse().unwrap();
        assert!(count >= 40, "only {count} rows are left");
        status_when(&hub, "any", |it| &it["State"] != "error");
        count == 40
    });
    assert_merged(&hub, [&source, &target], &[0], "*");
    assert!(!target.query("SHOW BINLOG EVENTS").iter().any(|it| it["Info"].contains("TRUNCATE")));
    assert_eq!(rows(&target, "SHOW TABLES FROM shop"), ["orders"]);

    // Nor are they doubled in a table that only passes them on.
    hub.stop();
    target.exec(
        "USE shop; RENAME TABLE orders TO part; CREATE TABLE orders LIKE part;
         ALTER TABLE orders ENGINE = MERGE UNION = (part) INSERT_METHOD = LAST",
    );
    hub.restart();
    let copies = || hub.log().matches("copying 1 tables").count();
    let before = copies();
    hub.exec("REFRESH PIPELINE p TABLES 'shop_0.orders'");
    status_when(&hub, "it is copied again", |_| copies() > before);
    source.exec("INSERT INTO shop_0.orders (id, n) VALUES (-1, 1)");
    assert_merged(&hub, [&source, &target], &[0], "*");
}

#[test]
fn shards_that_differ_for_a_while_keep_their_own_values() {
    let [source, target] = Mysql::start_all([V8_4, V8_4]);
    let both = [&source, &target];
    for method in ["binlog", "sql"] {
        for shard in 0..2 {
            source.exec(&format!(
                "DROP DATABASE IF EXISTS shop_{shard}; CREATE DATABASE shop_{shard};
                 CREATE TABLE shop_{shard}.orders (id INT, price DECIMAL(6, 3), paid DATETIME(3), note VARCHAR(9));
                 INSERT INTO shop_{shard}.orders VALUES ({shard}, 1.255, '2024-01-01 00:00:00.6', 'a '),
                   (7, 1, NULL, NULL), (8, 1, NULL, NULL)"
            ));
        }
        target.exec("DROP DATABASE IF EXISTS shop; DROP DATABASE IF EXISTS binrelay");
        let hub = Hub::with_config(BINRELAY, &config_with(method, &source, &target, &merging()));
        catch_up(&hub, &source);
        for (change, values) in [
            ("price DECIMAL(5, 2)", "id, CAST(price AS DECIMAL(9, 4))"),
            ("paid DATETIME", "id, CAST(paid AS DATETIME(6))"),
            ("note CHAR(9)", "id, LENGTH(note)"),
        ] {
            source.exec(&format!("ALTER TABLE shop_0.orders MODIFY {change}"));
            assert_merged(&hub, both, &[0, 1], values);
        }

        // Either shard has the rows 7 and 8. Whichever comes first at the target, one delete would miss.
        source.exec(
            "ALTER TABLE shop_0.orders ADD flag INT DEFAULT 0; UPDATE shop_0.orders SET flag = 1",
        );
        for change in [
            "DELETE FROM shop_1.orders WHERE id = 7",
            "UPDATE shop_1.orders SET id = 9 WHERE id = 8",
        ] {
            source.exec(change);
            catch_up(&hub, &source);
            let expected =
                "SELECT id, flag FROM shop_0.orders UNION ALL SELECT id, 0 FROM shop_1.orders";
            assert_eq!(rows(&target, "SELECT id, flag FROM shop.orders"), rows(&source, expected));
        }

        // What changes no value, and a row that has no lookalike, cost no copy.
        let copies = || hub.log().matches("copying 1 tables").count();
        let before = copies();
        source.exec(
            "DELETE FROM shop_1.orders WHERE id = 1; ALTER TABLE shop_1.orders MODIFY price DECIMAL(5, 2);
             ALTER TABLE shop_1.orders MODIFY note VARCHAR(5)",
        );
        assert_merged(&hub, both, &[0, 1], "id, price");
        assert_eq!((before, copies()), (6, 6));
    }
}

#[test]
fn shards_on_two_servers_share_a_table() {
    let [east, west, target] = Mysql::start_all([V8_4; 3]);
    create_shards(&east, [0], 40);
    create_shards(&west, [1], 400);
    let second = |more: &str| {
        config(&west, &target, &(merging() + more)).replace("name = 'p'", "name = 'q'")
    };
    let mut hubs = [config(&east, &target, &merging()), second(CRAWL)]
        .map(|it| Hub::with_config(BINRELAY, &it));
    // The next pass must tell its own rows that have gone from the other's.
    copied(&hubs[1], 30);
    hubs[1].kill();
    west.exec("DELETE FROM shop_1.orders WHERE id < 20; UPDATE shop_1.orders SET id = id + 4000 * (id % 3), n = 1 WHERE id < 60");
    restart_with(&mut hubs[1], &second(""));
    let check = |columns: &str| {
        catch_up(&hubs[0], &east);
        catch_up(&hubs[1], &west);
        let mut expected = [union(&east, &[0], columns), union(&west, &[1], columns)].concat();
        expected.sort();
        assert_eq!(rows(&target, &format!("SELECT {columns} FROM shop.orders")), expected);
    };
    check("*");
    for (shard, source) in [&east, &west].into_iter().enumerate() {
        source.exec(&format!(
            "USE shop_{shard}; ALTER TABLE orders ADD paid INT DEFAULT 7; UPDATE orders SET paid = 1 LIMIT 3;
             CREATE TABLE _orders_gho LIKE orders; ALTER TABLE _orders_gho ADD tax INT;
             INSERT INTO _orders_gho SELECT *, NULL FROM orders;
             RENAME TABLE orders TO _orders_del, _orders_gho TO orders; DROP TABLE _orders_del"
        ));
    }
    check("*");
    assert!(
        hubs[0]
            .try_exec("REFRESH PIPELINE p TABLES 'shop_0.orders'")
            .unwrap_err()
            .message
            .contains("pipeline q")
    );
    west.exec("INSERT INTO shop_1.orders (id, n) VALUES (4, 0)");
    halt(&hubs[1], "shop_1.orders and shop_*.orders of pipeline p have rows with one key");
    east.exec("TRUNCATE shop_0.orders");
    halt(&hubs[0], "pipeline q also writes shop.orders");
    assert_eq!(target.value("SELECT COUNT(*) FROM shop.orders"), "436");
}

#[test]
fn without_a_source_of_rows_the_log_names_both_shards_and_a_truncate_stops() {
    let [source, target] = Mysql::start_all([V8_4, V8_4]);
    let hub = Hub::with_config(BINRELAY, &from_log(&source, &target, "", &merging()));
    create_shards(&source, 0..3, 5);
    assert_merged(&hub, [&source, &target], &[0, 1, 2], "*");
    source.exec("UPDATE shop_0.orders SET id = 6 WHERE id = 4");
    halt(&hub, "shop_0.orders and shop_2.orders have rows with one key");
    skip_last(&hub, &source, "p");
    source.exec("TRUNCATE shop_1.orders");
    wait_until("it stops again", || {
        status_when(&hub, "any", |_| true)["Last_Error"].contains("rows of its shard shop_1.orders")
    });
    assert_eq!(target.value("SELECT COUNT(*) FROM shop.orders"), "15");
}
