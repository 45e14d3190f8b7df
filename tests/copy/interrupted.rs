//! Kills and DDL in the middle of a copy.

use binrelay_sandbox::Version::{V5_7, V8_4};
use binrelay_sandbox::{Hub, Mysql, Row, run, wait_until};

use crate::{BINRELAY, CRAWL, catch_up, config, copied, numbers, purge, restart_with, status_when};

#[test]
fn copy_under_load_resumes_after_a_kill_and_ends_equal() {
    let [source, target] = Mysql::start_all([V5_7, V8_4]);
    source.exec(&format!(
        "CREATE DATABASE shop; USE shop;
         CREATE TABLE big (id INT PRIMARY KEY, code INT UNIQUE, n INT, KEY by_n (n));
         CREATE TABLE parents (name VARCHAR(9) PRIMARY KEY);
         CREATE TABLE children (id INT PRIMARY KEY, parent VARCHAR(9),
           FOREIGN KEY (parent) REFERENCES parents (name) ON DELETE CASCADE);
         CREATE TABLE no_key (n INT);
         INSERT INTO big SELECT n, n, 0 FROM {}; ANALYZE TABLE big;
         INSERT INTO parents SELECT id FROM big WHERE id <= 20;
         INSERT INTO children SELECT id, id FROM big WHERE id <= 20",
        numbers(30_000)
    ));
    purge(&source);
    let traffic = source.load();
    let load = source.load_with(|n| {
        format!(
            "SET binlog_row_image = MINIMAL; BEGIN; UPDATE shop.big SET n = n + 1 WHERE id = {n} * 7919 % 30000;
             INSERT INTO shop.no_key VALUES ({n} % 3); DELETE FROM shop.no_key WHERE {n} > 50 LIMIT 1; COMMIT"
        )
    });
    let brisk = "[pipeline.copy]\nrows_per_second = 5000";
    let mut hub = Hub::with_config(BINRELAY, &config(&source, &target, brisk));
    wait_until("a part of the large table is copied", || {
        let rows = target.session().try_query("SELECT 1 FROM shop.big LIMIT 4000, 1");
        rows.is_ok_and(|rows| !rows.is_empty())
    });
    hub.kill();

    let kept: u64 = target.value("SELECT COUNT(*) FROM shop.big").parse().unwrap();
    assert!((1500..30_000).contains(&kept), "{kept} rows were copied before the kill");
    target.exec("FLUSH BINARY LOGS");
    // A unique value and a key move between the copied rows and the others, and a cascade is not logged.
    source.exec(
        "USE shop; UPDATE big SET code = -1 WHERE id = 1500; UPDATE big SET code = 1500 WHERE id = 1;
         UPDATE big SET id = 0 WHERE id = 29999; UPDATE big SET id = 40000 WHERE id = 2;
         DELETE FROM parents WHERE name = '7'",
    );
    hub.set_config(&config(&source, &target, ""));
    hub.restart();
    status_when(&hub, "the copy is done", |status| &status["State"] == "running");
    load.wait_for_more(20);
    load.stop();
    traffic.stop();
    catch_up(&hub, &source);

    target.assert_same_data(&source);
    assert!(target.row("SHOW CREATE TABLE shop.big")[1].contains("KEY `by_n`"));
    let log = target.data_dir().join(&target.query("SHOW BINARY LOGS").pop().unwrap()["Log_name"]);
    let events = run(V8_4.command("mysqlbinlog").arg("--verbose").arg(log));
    let written = events.matches("### INSERT INTO `shop`.`big`").count() as u64;
    assert!((1..30_000 - kept / 2).contains(&written), "{written} after {kept}");
    let has_gap = |set: &str| set.matches(':').count() > 1;
    assert!(!target.gtid_executed().split(',').any(has_gap), "{}", target.gtid_executed());

    // The cut-over and the way back, as the manual has them.
    source.exec("SET GLOBAL read_only = ON");
    hub.exec("STOP PIPELINE p");
    target.exec("GRANT REFERENCES ON *.* TO repl");
    let back = config(&target, &source, "start = 'now'").replace("copy_from", "# copy_from");
    let hub =
        Hub::with_config(BINRELAY, &back.replace("[[pipeline]]", "start = 'now'\n[[pipeline]]"));
    catch_up(&hub, &target);
    target
        .exec("UPDATE shop.big SET n = -1 WHERE id < 9; DELETE FROM shop.parents WHERE name = '8'");
    catch_up(&hub, &target);
    source.assert_same_data(&target);
}

#[test]
fn ddl_during_the_copy_neither_waits_for_it_nor_spoils_it() {
    let [source, target] = Mysql::start_all([V8_4, V8_4]);
    source.exec(&format!(
        "CREATE DATABASE shop; USE shop;
         CREATE TABLE early (id INT PRIMARY KEY); INSERT INTO early VALUES (1);
         CREATE TABLE slow (id INT PRIMARY KEY); INSERT INTO slow SELECT n FROM {};
         CREATE TABLE a (id INT PRIMARY KEY, side CHAR(1)); CREATE TABLE b LIKE a;
         INSERT INTO a SELECT n, 'a' FROM {1}; INSERT INTO b SELECT n, 'b' FROM {1};
         ANALYZE TABLE early, slow, a, b",
        numbers(500),
        numbers(700),
    ));
    let mut hub = Hub::builder(BINRELAY).config(config(&source, &target, CRAWL)).http().start();
    let status = copied(&hub, 20);
    assert_eq!(&status["State"], "copying");
    assert_eq!(status.number("Rows_Estimated"), 1901);
    assert!(status.number("Copy_Left_Ms") > 1000, "{status:?}");
    let get = |path| {
        let url = format!("http://127.0.0.1:{}{path}", hub.http_port());
        ureq::get(url).call().unwrap().body_mut().read_to_string().unwrap()
    };
    let metric = r#"binrelay_pipeline_copy_estimated_rows{channel="main",pipeline="p"} 1901"#;
    assert!(get("/metrics").contains(metric));
    assert!(get("/api/status").contains(r#""estimated_rows":1901"#));

    // This gives the snapshot an error.
    source.exec(
        "USE shop; SET lock_wait_timeout = 5; ALTER TABLE slow ADD COLUMN n INT DEFAULT 3, ALGORITHM = COPY;
         RENAME TABLE early TO renamed; CREATE TABLE late (n INT); INSERT INTO late VALUES (1)",
    );
    hub.wait_for_log("error 1412");
    hub.exec("STOP PIPELINE p");
    assert_eq!(&hub.row("SHOW PIPELINES")["State"], "stopped");

    // The next pass has its snapshot, and is held up at the target before it reads the large tables.
    source.exec("CREATE TABLE shop.gate (n INT); INSERT INTO shop.gate VALUES (1)");
    let mut gate = target.session();
    gate.exec("SET sql_log_bin = 0; CREATE TABLE shop.gate (n INT); LOCK TABLES shop.gate READ");
    restart_with(&mut hub, &config(&source, &target, "[pipeline.copy]\nthreads = 1"));
    hub.exec("START PIPELINE p");
    wait_until("the copy waits", || {
        let is_held =
            |row: &Row| row.get("Info").is_some_and(|sql| sql.contains("INTO `shop`.`gate`"));
        target.query("SHOW PROCESSLIST").iter().any(is_held)
    });
    // This gives none: the snapshot just finds the other table's rows under each name.
    source.exec("USE shop; RENAME TABLE a TO c, b TO a, c TO b");
    gate.exec("UNLOCK TABLES");
    catch_up(&hub, &source);

    hub.wait_for_log("altered a table before it was copied");
    target.assert_same_data(&source);
}

#[test]
fn a_stalled_target_does_not_keep_the_source_locked_and_one_that_folds_names_resumes() {
    let target = Mysql::builder(V5_7).option("--lower-case-table-names=1");
    let [source, target] = Mysql::start_all([V5_7.into(), target]);
    let table = "CREATE DATABASE Shop; CREATE TABLE Shop.Big (id INT PRIMARY KEY) ENGINE = MyISAM";
    source.exec(&format!("{table}; INSERT INTO Shop.Big SELECT n FROM {}", numbers(20_000)));
    target.exec(table);
    let keys = "[pipeline.copy]\nthreads = 1\nrows_per_second = 500";
    let mut hub = Hub::with_config(BINRELAY, &config(&source, &target, keys));
    copied(&hub, 100);

    let mut gate = target.session();
    gate.exec("LOCK TABLES shop.big READ");
    source.exec("INSERT INTO Shop.Big VALUES (0)");
    hub.wait_for_log("the target has stalled");
    gate.exec("UNLOCK TABLES");
    restart_with(&mut hub, &config(&source, &target, ""));
    catch_up(&hub, &source);
    assert_eq!(target.value("SELECT COUNT(*) FROM shop.big"), "20001");
}
