//! A copy destroys nothing that it was not told to.

use binrelay_sandbox::Version::{V5_7, V8_0, V8_4};
use binrelay_sandbox::{Hub, Mysql};

use crate::{BINRELAY, catch_up, config, config_from, halt, mysql_output, restart_with};

#[test]
fn target_with_rows_is_refused_until_the_user_says_what_to_do() {
    let [source, target] = Mysql::start_all([V8_0, V8_0]);
    source.exec(
        "CREATE DATABASE shop; USE shop; CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(9));
         CREATE TABLE other (n INT); CREATE TABLE secret (n INT); INSERT INTO t VALUES (1, 'too long')",
    );
    target.exec(
        "CREATE DATABASE shop; USE shop; CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(3));
         INSERT INTO t VALUES (7, 'own'); CREATE TRIGGER own AFTER INSERT ON t FOR EACH ROW DO 1;
         CREATE USER apply IDENTIFIED BY 'secret'; GRANT ALL ON shop.* TO apply;
         GRANT REPLICATION_APPLIER, SESSION_VARIABLES_ADMIN ON *.* TO apply;
         GRANT SELECT, INSERT, UPDATE, DELETE, CREATE ON binrelay.* TO apply",
    );
    let output = mysql_output(&target.admin_url().replace("admin", "apply"));
    let with = |copy_from: &Mysql, keys: &str| {
        let keys = format!("exclude_tables = ['shop.secret']\n{keys}");
        config_from(&source, &copy_from.admin_url(), &keys, &output)
    };
    let delete = "[pipeline.copy]\nexisting_rows = 'delete'";

    let mut hub = Hub::with_config(BINRELAY, &with(&target, delete));
    halt(&hub, "shares no transaction with channel main");
    restart_with(&mut hub, &with(&source, ""));
    halt(&hub, "has the trigger own at the target");
    target.exec("DROP TRIGGER shop.own");
    hub.exec("START PIPELINE p");
    halt(&hub, "shop.t already has rows at the target");
    assert_eq!(target.column("SHOW TABLES FROM shop"), ["t"]);
    assert_eq!(target.value("SELECT s FROM shop.t"), "own");

    restart_with(&mut hub, &with(&source, delete));
    halt(&hub, "a value does not fit");
    target.exec("ALTER TABLE shop.t MODIFY s VARCHAR(20)");
    hub.exec("START PIPELINE p");
    catch_up(&hub, &source);
    assert_eq!(target.column("SELECT s FROM shop.t"), ["too long"]);
    assert_eq!(target.column("SHOW TABLES FROM shop"), ["other", "t"]);

    // A copy is made once.
    target.exec("INSERT INTO shop.t VALUES (8, 'later')");
    restart_with(&mut hub, &with(&source, delete));
    assert_eq!(catch_up(&hub, &source).get("Rows_Copied"), None);
    assert_eq!(target.value("SELECT COUNT(*) FROM shop.t"), "2");

    let onto_itself = Hub::with_config(BINRELAY, &config(&source, &source, delete));
    halt(&onto_itself, "is the source itself");
    assert_eq!(source.value("SELECT COUNT(*) FROM shop.t"), "1");

    for (keys, output, problem) in [
        ("start = 'now'", &*output, "remove `start`"),
        ("[pipeline.copy]\nthreads = 0", &*output, "from 1 to 255"),
        ("", "type = 'redis'\nurl = 'redis://127.0.0.1:1'\nmode = 'invalidate'", "stores no rows"),
    ] {
        let config = config_from(&source, &source.admin_url(), keys, output);
        let refusal = Hub::builder(BINRELAY).config(config).try_start().expect_err(problem);
        assert!(refusal.log.contains(problem), "{}", refusal.log);
    }
}

#[test]
fn target_that_would_change_values_or_lose_rows_is_refused_with_the_fix() {
    let [source, target] = Mysql::start_all([V8_0, V8_4]);
    let columns = "id INT AUTO_INCREMENT PRIMARY KEY, a DATETIME(6), b DECIMAL(5, 2), c DOUBLE, \
                   d VARCHAR(9), e VARBINARY(9), f ENUM('x', 'y'), g INT, h INT";
    source.exec(&format!(
        "CREATE DATABASE shop CHARSET latin1; USE shop; CREATE TABLE t ({columns});
         INSERT INTO t VALUES (1, '2020-12-31 23:59:59.6', 9.99, 1e-50, '007 ', 'a', 'y', 1, 2);
         INSERT INTO t (id) VALUES (500); DELETE FROM t WHERE id = 500;
         CREATE TABLE moods (mood ENUM('ok', '😀') CHARSET utf8mb4); INSERT INTO moods VALUES ('😀');
         CREATE TABLE parents (n INT, KEY (n))"
    ));
    target.exec("CREATE DATABASE shop");
    let hub =
        Hub::with_config(BINRELAY, &(config(&source, &target, "") + "match_columns = 'position'"));
    halt(&hub, "run ALTER DATABASE `shop` CHARACTER SET latin1");
    let halts_after = |sql: &str, words: &str| {
        target.exec(sql);
        hub.exec("START PIPELINE p");
        halt(&hub, words);
    };
    halts_after("ALTER DATABASE shop CHARSET latin1", "shop.moods.mood is shown as enum('ok','?')");
    target.exec("CREATE TABLE shop.moods (mood ENUM('ok', '😀') CHARSET utf8mb4)");

    for (right, wrong, words) in [
        ("DATETIME(6)", "DATETIME", "t.a is datetime at the target, which would change"),
        ("DECIMAL(5, 2)", "INT", "t.b is int at the target"),
        ("DATETIME(6)", "TIMESTAMP(6)", "t.a is timestamp(6) at the target"),
        ("g INT", "g DECIMAL(20)", "t.g is decimal(20,0) at the target"),
        ("d VARCHAR(9)", "d VARCHAR(9) CHARSET gbk", "t.d is gbk at the target"),
        ("DOUBLE", "FLOAT", "t.c is float at the target"),
        ("d VARCHAR(9)", "d INT", "t.d is int at the target"),
        ("d VARCHAR(9)", "d CHAR(9)", "t.d is char(9) at the target"),
        ("VARBINARY(9)", "BINARY(9)", "t.e is binary(9) at the target"),
        ("h INT", "h INT AS (g + 3) STORED", "t.h is generated at the target alone"),
        ("g INT, h INT", "h INT, g INT", "its column g in another place"),
    ] {
        let columns = columns.replace(right, wrong);
        halts_after(
            &format!("DROP TABLE IF EXISTS shop.t; CREATE TABLE shop.t ({columns})"),
            words,
        );
    }

    // A table that the copy failed to create is not the copy's to empty.
    source.exec("CREATE TABLE shop.children (n INT, FOREIGN KEY (n) REFERENCES shop.parents (n))");
    let wider = columns.replace("(5, 2)", "(9, 3)").replace("'y'", "'y', 'z'");
    halts_after(
        &format!(
            "DROP TABLE shop.t; CREATE TABLE shop.t ({wider}); CREATE TABLE shop.parents (n INT, KEY (n))"
        ),
        "needs restrict_fk_on_non_standard_key = OFF",
    );
    let own_row = "CREATE TABLE shop.children (n INT); INSERT INTO shop.children VALUES (77)";
    halts_after(own_row, "shop.children already has rows");
    // Nor is one that it had only got ready.
    halts_after(
        "DELETE FROM shop.children; INSERT INTO shop.parents VALUES (77)",
        "shop.parents already has rows",
    );

    target.exec("DELETE FROM shop.parents");
    hub.exec("START PIPELINE p");
    catch_up(&hub, &source);
    assert_eq!(target.value("SELECT mood FROM shop.moods"), "😀");
    target.exec("INSERT INTO shop.t (g) VALUES (0)");
    assert_eq!(target.column("SELECT id FROM shop.t ORDER BY id"), ["1", "501"]);
}

#[test]
fn what_would_arrive_differently_stops_the_copy() {
    let [source, target] = Mysql::start_all([V5_7, V8_4]);
    let table = "CREATE TABLE t (j JSON, s VARCHAR(9) DEFAULT '😀', plain CHAR(1) DEFAULT 'x' COMMENT 'why?')";
    source.exec(&format!(
        "CREATE DATABASE shop CHARSET utf8mb4; USE shop; {table};
         INSERT INTO t (j) VALUES (JSON_ARRAY(UNHEX('01'))), (JSON_ARRAY(UNHEX('02')));
         CREATE TABLE prices (v DOUBLE(10, 4)); INSERT INTO prices VALUES (1.2345);
         ALTER TABLE prices MODIFY v DOUBLE(10, 2)"
    ));
    let hub = Hub::with_config(BINRELAY, &config(&source, &target, ""));
    halt(&hub, "the default of shop.t.s is shown with '?'");
    target.exec(&format!("CREATE DATABASE shop CHARSET utf8mb4; USE shop; {table}"));
    hub.exec("START PIPELINE p");
    halt(&hub, "a value of `v` has more digits than its type");
    target.exec("ALTER TABLE shop.prices MODIFY v DOUBLE");
    hub.exec("START PIPELINE p");
    halt(&hub, "`j` has a \"base64:type253:\" value");
    source.exec("UPDATE shop.t SET `j` = CAST(`j` AS CHAR)");
    hub.exec("START PIPELINE p");
    assert_eq!(&catch_up(&hub, &source)["Not_Copied"], "");
    assert_eq!(target.column("SELECT j FROM shop.t"), source.column("SELECT j FROM shop.t"));
    assert_eq!(target.value("SELECT v FROM shop.prices"), "1.2345");
}

#[test]
fn object_created_in_latin1_arrives_unchanged_or_is_listed() {
    let [old, new, old_target, new_target] = Mysql::start_all([V5_7, V8_4, V8_4, V8_4]);
    for (source, target) in [(old, old_target), (new, new_target)] {
        source.exec(
            "CREATE DATABASE shop; USE shop; CREATE TABLE t (n INT);
             CREATE PROCEDURE in_utf8() COMMENT 'é' DO 'é'; SET NAMES latin1;
             CREATE PROCEDURE in_body() DO 'é'; CREATE PROCEDURE `pé`() DO 1;
             CREATE PROCEDURE remarked() COMMENT 'é' DO 1;
             CREATE FUNCTION f() RETURNS ENUM('é') DETERMINISTIC RETURN 1;
             CREATE DEFINER = `é`@localhost TRIGGER g BEFORE INSERT ON t FOR EACH ROW DO 1;
             CREATE EVENT e ON SCHEDULE EVERY 1 DAY DISABLE COMMENT 'é' DO DO 1; SET NAMES utf8mb4",
        );
        let hub = Hub::with_config(BINRELAY, &config(&source, &target, ""));
        let status = catch_up(&hub, &source);
        let listed = &status["Not_Copied"];
        for (object, part) in [
            ("pÃ©", "name"),
            ("remarked", "comment"),
            ("f", "return type"),
            ("g", "definer"),
            ("e", "comment"),
        ] {
            let line =
                format!("shop.{object}: it was created in latin1, which would garble its {part}");
            assert!(listed.contains(&line), "{listed}");
        }
        assert_eq!(listed.lines().count(), 5, "{listed}");
        let query = "SELECT CONCAT_WS(' ', routine_name, routine_comment, routine_definition) \
                     FROM information_schema.routines WHERE routine_schema = 'shop' ORDER BY 1";
        assert_eq!(target.column(query), ["in_body  DO 'Ã©'", "in_utf8 é DO 'é'"]);
    }
}

#[test]
fn what_5_7_leaves_unsaid_does_not_change_a_value() {
    let source = Mysql::builder(V5_7).option("--max-allowed-packet=4M");
    let [source, target] = Mysql::start_all([source, V8_4.into()]);
    let columns = "n INT UNSIGNED, s VARCHAR(9), e ENUM('', 'a'), f SET('', 'x'), j JSON";
    source.exec(&format!(
        "CREATE DATABASE shop CHARSET latin1; USE shop; SET sql_mode = ''; CREATE TABLE t ({columns});
         SET @odd = CONCAT('a', CHAR(31 USING utf8mb4));
         INSERT INTO t VALUES (1, '', 2, 1, JSON_OBJECT(@odd, JSON_ARRAY(@odd, '2026-01-31', DATE '2026-01-31'))),
           (2, '', 1, 3, CONCAT('{{\"', REPEAT('k', 5000), '\": [', REPEAT('\"2026-01-31\",', 1000), '1]}}'))"
    ));
    let create =
        |columns: String| format!("DROP TABLE IF EXISTS shop.t; CREATE TABLE shop.t ({columns})");
    target.exec("CREATE DATABASE shop CHARSET latin1");
    target.exec(&create(columns.replace("INT UNSIGNED", "BIGINT")));
    let hub =
        Hub::with_config(BINRELAY, &(config(&source, &target, "") + "match_columns = 'position'"));
    halt(&hub, "5.7 does not log whether a number has a sign");
    for (wrong, words) in [
        ("VARCHAR(9) CHARSET utf8mb4", "t.s is utf8mb4 at the target"),
        // The paths of the second document's strings take more than 4 MiB.
        ("VARCHAR(20)", "raise max_allowed_packet there"),
    ] {
        target.exec(&create(columns.replace("VARCHAR(9)", wrong)));
        hub.exec("START PIPELINE p");
        halt(&hub, words);
    }
    source.exec("SET GLOBAL max_allowed_packet = 1 << 26");
    hub.exec("START PIPELINE p");
    catch_up(&hub, &source);
    let query = "SELECT CONCAT_WS(' ', e + 0, f + 0, JSON_TYPE(JSON_EXTRACT(JSON_EXTRACT(j, '$.*[2]'), '$[0]'))) \
                 FROM shop.t ORDER BY n";
    assert_eq!(target.column(query), ["2 1 DATE", "1 3 STRING"]);
}
