//! A table is copied into MySQL again, inside a running pipeline.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, Proxy, Redis, wait_until};

use crate::into_redis::hashes;
use crate::{BINRELAY, CRAWL, catch_up, config, config_from, copied, halt, numbers, restart_with};

const ONLY_A: &str = "include_tables = ['shop.a']";

/// `shop.a` with one row, and `shop.b` with 3,000.
pub fn shop() -> [Mysql; 2] {
    let [source, target] = Mysql::start_all([V8_4, V8_4]);
    source.exec(&format!(
        "CREATE DATABASE shop; USE shop; CREATE TABLE a (id INT PRIMARY KEY, n INT);
         CREATE TABLE b (id INT PRIMARY KEY, n INT);
         INSERT INTO a VALUES (1, 1); INSERT INTO b SELECT n, 0 FROM {}",
        numbers(3000)
    ));
    [source, target]
}

/// A pipeline with no `copy_from`. `channel` and `keys` go in their tables.
pub fn from_log(source: &Mysql, target: &Mysql, channel: &str, keys: &str) -> String {
    format!(
        "[[user]]\nname = 'repl'\npassword = 'secret'\nrole = 'admin'\n\
         [[channel]]\nname = 'main'\nsource = '{}'\n{channel}\n\
         [[pipeline]]\nname = 'p'\n{keys}\n[pipeline.output]\ntype = 'mysql'\nurl = '{}'\n",
        source.repl_url(),
        target.admin_url()
    )
}

#[test]
fn a_refresh_mends_a_table_under_load_and_sets_off_no_cascade() {
    let [source, target] = shop();
    source.exec(
        "CREATE TABLE shop.child (id INT PRIMARY KEY, b INT,
           FOREIGN KEY (b) REFERENCES shop.b (id) ON DELETE CASCADE);
         INSERT INTO shop.child VALUES (1, 1), (2, 2)",
    );
    let hub = Hub::with_config(BINRELAY, &config(&source, &target, ""));
    catch_up(&hub, &source);
    target.exec("UPDATE shop.b SET n = -1 WHERE id < 9; INSERT INTO shop.b VALUES (-1, 0)");
    let load = source.load_with(|n| {
        format!("UPDATE shop.b SET n = n + 1 WHERE id = 9 + {n} % 99; UPDATE shop.a SET n = n + 1")
    });
    load.wait_for_more(5);
    hub.exec("REFRESH PIPELINE p TABLES 'shop.b'");
    source.exec("DELETE FROM shop.b WHERE id = 2");
    catch_up(&hub, &source);
    load.wait_for_more(5);
    load.stop();
    catch_up(&hub, &source);
    target.assert_same_data(&source);

    let refusal = hub.session().try_exec("REFRESH PIPELINE p TABLES 'shop.c'").unwrap_err();
    assert!(refusal.to_string().contains("'shop.c' is none of"), "{refusal}");
}

#[test]
fn a_table_that_joins_by_an_edit_is_copied_through_read_from_across_a_kill() {
    let [source, target] = shop();
    let read_from = format!("read_from = '{}'", source.admin_url());
    let with = |keys: &str| from_log(&source, &target, &read_from, keys);
    let mut hub = Hub::with_config(BINRELAY, &with(ONLY_A));
    catch_up(&hub, &source);
    hub.reload_and_wait(&with(CRAWL));
    assert_eq!(&copied(&hub, 10)["State"], "copying");
    hub.kill();
    source.exec("USE shop; UPDATE b SET n = 1 WHERE id IN (1, 3000); UPDATE a SET n = 2");
    hub.set_config(&with(""));
    hub.restart();
    catch_up(&hub, &source);
    target.assert_same_data(&source);
}

#[test]
fn a_table_that_joins_again_obeys_existing_rows() {
    let [source, target] = shop();
    let with = |keys: &str| config(&source, &target, keys);
    let mut hub = Hub::with_config(BINRELAY, &with(""));
    catch_up(&hub, &source);
    restart_with(&mut hub, &with(ONLY_A));
    source.exec("DELETE FROM shop.b WHERE id > 1");
    catch_up(&hub, &source);
    restart_with(&mut hub, &with(""));
    halt(&hub, "existing_rows");
    assert_eq!(target.value("SELECT COUNT(*) FROM shop.b"), "3000");
    restart_with(&mut hub, &with("[pipeline.copy]\nexisting_rows = 'delete'"));
    catch_up(&hub, &source);
    target.assert_same_data(&source);
}

#[test]
fn with_nothing_to_read_from_it_stops_before_a_table_joins() {
    let [source, target] = shop();
    let with = |channel: &str, keys: &str| from_log(&source, &target, channel, keys);
    let mut hub = Hub::with_config(BINRELAY, &with("", ONLY_A));
    catch_up(&hub, &source);
    let refusal = hub.session().try_exec("REFRESH PIPELINE p TABLES 'shop.a'").unwrap_err();
    assert!(refusal.to_string().contains("read_from"), "{refusal}");

    restart_with(&mut hub, &with("", ""));
    halt(&hub, "read_from");
    restart_with(&mut hub, &with("", ONLY_A));
    source.exec("USE shop; RENAME TABLE a TO old, b TO a; UPDATE a SET n = 5 WHERE id = 1");
    halt(&hub, "read_from");
    assert_eq!(target.value("SELECT GROUP_CONCAT(n) FROM shop.a"), "1");

    restart_with(&mut hub, &with(&format!("read_from = '{}'", source.admin_url()), ONLY_A));
    catch_up(&hub, &source);
    assert_eq!(target.value("SELECT CONCAT(COUNT(*), ' ', SUM(n)) FROM shop.a"), "3000 5");
}

#[test]
fn an_edit_that_is_taken_back_leaves_no_table_behind() {
    let [source, target] = shop();
    let with = |keys: &str| from_log(&source, &target, "", keys);
    let mut hub = Hub::with_config(BINRELAY, &with(ONLY_A));
    catch_up(&hub, &source);
    restart_with(&mut hub, &with("include_tables = ['shop.b']"));
    halt(&hub, "read_from");
    restart_with(&mut hub, &with(ONLY_A));
    source.exec("USE shop; CREATE TABLE IF NOT EXISTS a (id INT); UPDATE a SET n = 5");
    catch_up(&hub, &source);
    assert_eq!(target.value("SELECT n FROM shop.a"), "5");
}

#[test]
fn a_partition_that_is_exchanged_with_another_table_is_copied() {
    let [source, target] = shop();
    source.exec("ALTER TABLE shop.a PARTITION BY HASH (id) PARTITIONS 1");
    let hub = Hub::with_config(BINRELAY, &config(&source, &target, ONLY_A));
    catch_up(&hub, &source);
    source
        .exec("USE shop; ALTER TABLE a EXCHANGE PARTITION p0 WITH TABLE b; DELETE FROM a LIMIT 1");
    catch_up(&hub, &source);
    assert_eq!(target.value("SELECT COUNT(*) FROM shop.a"), "2999");
    assert_eq!(target.query("SHOW TABLES IN shop").len(), 1);
}

#[test]
fn rows_that_unlogged_ddl_gave_wrong_names_are_copied_again() {
    let [source, target] = shop();
    source.exec("GRANT REFERENCES ON *.* TO repl; ALTER TABLE shop.a ADD m INT");
    let keys = format!("{ONLY_A}\ncopy_from = '{}'", source.admin_url());
    let mut hub = Hub::with_config(BINRELAY, &from_log(&source, &target, "", &keys));
    catch_up(&hub, &source);
    source.exec("UPDATE shop.a SET m = 1");
    catch_up(&hub, &source);
    source.exec(
        "SET sql_log_bin = 0; ALTER TABLE shop.a MODIFY m INT AFTER id; SET sql_log_bin = 1;
         INSERT INTO shop.a (id, n, m) VALUES (2, 10, 20)",
    );
    catch_up(&hub, &source);

    hub.exec("STOP PIPELINE p");
    // Another address brings the comparison forward.
    let door = Proxy::to(source.port());
    hub.exec(&format!("CHANGE REPLICATION SOURCE TO SOURCE_PORT = {}", door.port()));
    hub.wait_for_log("shop.a was altered by DDL that was not logged");
    // The finding outlasts the hub, and an edit of the pipeline.
    wait_until("it is stored", || {
        let journal = std::fs::read_to_string(hub.data_dir().join("main/schema.jsonl"));
        journal.unwrap().contains("not logged")
    });
    hub.kill();
    hub.restart();
    hub.reload_and_wait(&from_log(&source, &target, "", ONLY_A));
    hub.exec("START PIPELINE p");
    halt(&hub, "shop.a must be copied again, since DDL that was not logged");
    hub.reload_and_wait(&from_log(&source, &target, "", &keys));
    let row = |id| target.column(&format!("SELECT CONCAT(n, ' ', m) FROM shop.a WHERE id = {id}"));
    wait_until("the row is right", || row(2) == ["10 20"]);
    catch_up(&hub, &source);

    // With nothing to copy from, an admin repairs the rows. Each finding counts once.
    restart_with(&mut hub, &from_log(&source, &target, "", ONLY_A));
    source.exec("INSERT INTO shop.a (id, n, m) VALUES (3, 10, 20)");
    catch_up(&hub, &source);
    source.exec(
        "SET sql_log_bin = 0; ALTER TABLE shop.a MODIFY n INT AFTER id; SET sql_log_bin = 1;
         INSERT INTO shop.a (id, n, m) VALUES (4, 10, 20)",
    );
    catch_up(&hub, &source);
    assert_eq!(row(4), ["20 10"]);
    hub.kill();
    hub.restart();
    halt(&hub, "Or repair those rows at the output yourself");
    target.exec("UPDATE shop.a SET n = 10, m = 20 WHERE id = 4");
    hub.exec("START PIPELINE p");
    source.exec("INSERT INTO shop.a (id, n, m) VALUES (5, 10, 20)");
    catch_up(&hub, &source);
    hub.kill();
    hub.restart();
    source.exec("INSERT INTO shop.a (id, n, m) VALUES (6, 10, 20)");
    catch_up(&hub, &source);
    assert_eq!([row(5), row(6)].concat(), ["10 20", "10 20"]);
}

#[test]
fn a_table_that_an_edit_left_behind_does_not_pass_for_the_next_of_its_name() {
    let [source, target] = shop();
    source.exec(
        "USE shop; DELETE FROM b WHERE id > 2; CREATE TABLE c LIKE b; INSERT INTO c VALUES (1, 0)",
    );
    let redis = Redis::start();
    let with = |keys: &str| {
        let output = format!("type = 'redis'\nurl = '{}'", redis.url());
        let into_redis = config_from(&source, &source.admin_url(), keys, &output);
        let into_mysql = config(&source, &target, keys);
        [into_redis, into_mysql]
    };
    let mut hubs = with("").map(|it| Hub::with_config(BINRELAY, &it));
    let edit = |hubs: &mut [Hub; 2], keys: &str| {
        for (hub, config) in hubs.iter_mut().zip(with(keys)) {
            restart_with(hub, &config);
        }
    };
    let all_catch_up = |hubs: &[Hub; 2]| {
        source.exec("UPDATE shop.a SET n = n + 1");
        hubs.iter().for_each(|hub| drop(catch_up(hub, &source)));
    };
    all_catch_up(&hubs);
    edit(&mut hubs, ONLY_A);
    source.exec("DROP TABLE shop.b, shop.c");
    all_catch_up(&hubs);
    edit(&mut hubs, "");
    all_catch_up(&hubs);

    source.exec(
        "USE shop; CREATE TABLE IF NOT EXISTS b (id INT PRIMARY KEY, n INT); INSERT INTO b VALUES (7, 0)",
    );
    hubs.iter().for_each(|hub| halt(hub, "shop.b already has rows"));
    edit(&mut hubs, "[pipeline.copy]\nexisting_rows = 'delete'");
    all_catch_up(&hubs);
    source
        .exec("USE shop; CREATE TABLE d LIKE b; INSERT INTO d VALUES (8, 0); RENAME TABLE d TO c");
    all_catch_up(&hubs);
    target.assert_same_data(&source);
    assert_eq!(
        Vec::from_iter(hashes(&redis, "shop:*").keys()),
        ["shop:a:1", "shop:b:7", "shop:c:8"]
    );

    // From then on they are tables like any other.
    edit(&mut hubs, "");
    source.exec("CREATE TABLE IF NOT EXISTS shop.b (id INT PRIMARY KEY)");
    all_catch_up(&hubs);
}

#[test]
fn a_table_that_the_reading_account_cannot_see_does_not_count_as_copied() {
    let [source, target] = shop();
    source.exec("CREATE USER reader IDENTIFIED BY 'secret'; GRANT SELECT ON shop.a TO reader");
    let read_from = format!("read_from = 'mysql://reader:secret@127.0.0.1:{}'", source.port());
    let mut hub = Hub::with_config(BINRELAY, &from_log(&source, &target, &read_from, ONLY_A));
    catch_up(&hub, &source);
    hub.reload_and_wait(&from_log(&source, &target, &read_from, ""));
    halt(&hub, "SELECT ON `shop`.`b`");
    source.exec("GRANT SELECT ON shop.b TO reader");
    hub.exec("START PIPELINE p");
    catch_up(&hub, &source);
    assert_eq!(target.value("SELECT COUNT(*) FROM shop.b"), "3000");
}

#[test]
fn a_refresh_that_would_lose_what_is_not_the_pipelines_own_is_refused() {
    let [source, target] = shop();
    let mut hub = Hub::with_config(BINRELAY, &config(&source, &target, ONLY_A));
    catch_up(&hub, &source);
    let refused = |hub: &Hub, words: &str| {
        let refusal = hub.session().try_exec("REFRESH PIPELINE p TABLES 'shop.a'").unwrap_err();
        assert!(refusal.to_string().contains(words), "{refusal}");
    };
    for (change, words, undo) in [
        ("ALTER TABLE a ADD note TEXT", "the values of note", "ALTER TABLE a DROP note"),
        (
            "RENAME TABLE a TO kept; CREATE TABLE part LIKE kept; INSERT INTO part SELECT * FROM kept;
             ALTER TABLE part ADD note INT, ENGINE = MyISAM; CREATE TABLE a LIKE part;
             ALTER TABLE a ENGINE = MERGE UNION = (part) INSERT_METHOD = LAST",
            "the values of note",
            "DROP TABLE a, part; RENAME TABLE kept TO a",
        ),
        (
            "CREATE TRIGGER own AFTER INSERT ON a FOR EACH ROW DO 1",
            "GRANT TRIGGER",
            "DROP TRIGGER own",
        ),
        (
            "CREATE TABLE c (a INT, FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE)",
            "the cascades to shop.c",
            "DROP TABLE c",
        ),
    ] {
        target.exec(&format!("USE shop; {change}"));
        refused(&hub, words);
        target.exec(&format!("USE shop; {undo}"));
    }
    let archive = format!("{ONLY_A}\nskip_marker_tables = ['shop.mark']");
    hub.reload_and_wait(&config(&source, &target, &archive));
    refused(&hub, "skip_marker_tables");
    hub.reload_and_wait(&config(&source, &target, ONLY_A));

    let shard = Mysql::start(V8_4);
    shard.exec("CREATE DATABASE shop; CREATE TABLE shop.a (id INT PRIMARY KEY, n INT)");
    let keys = format!("start = '{}'", shard.gtid_executed());
    let second = from_log(&shard, &target, "", &keys).replace("name = 'p'", "name = 'q'");
    let second = Hub::with_config(BINRELAY, &second);
    shard.exec("INSERT INTO shop.a VALUES (-1, 0)");
    catch_up(&second, &shard);
    refused(&hub, "the rows of pipeline q");
    source.exec("USE shop; RENAME TABLE a TO old, b TO a");
    halt(&hub, "the rows of pipeline q");
    assert_eq!(target.column("SELECT id FROM shop.a ORDER BY id"), ["-1", "1"]);
}

#[test]
fn a_table_that_gets_a_partition_of_a_stale_one_is_copied_too() {
    let [source, target] = shop();
    source.exec("ALTER TABLE shop.a PARTITION BY HASH (id) PARTITIONS 1");
    let hub = Hub::with_config(BINRELAY, &config(&source, &target, ""));
    catch_up(&hub, &source);
    hub.exec("STOP PIPELINE p; REFRESH PIPELINE p TABLES 'shop.a'");
    source.exec(
        "USE shop; INSERT INTO a VALUES (2, 2); ALTER TABLE a EXCHANGE PARTITION p0 WITH TABLE b",
    );
    hub.wait_for(&source.gtid_executed());
    hub.exec("START PIPELINE p");
    catch_up(&hub, &source);
    target.assert_same_data(&source);
}

#[test]
fn a_table_can_be_named_before_the_pipeline_has_come_to_its_create() {
    let [source, target] = shop();
    let mut hub =
        Hub::with_config(BINRELAY, &config(&source, &target, "exclude_tables = ['shop.b']"));
    catch_up(&hub, &source);
    hub.exec("STOP PIPELINE p");
    source.exec(
        "USE shop; CREATE TABLE c LIKE b; ALTER TABLE c ADD m INT; INSERT INTO c (id) VALUES (1)",
    );
    hub.wait_for(&source.gtid_executed());
    hub.reload_and_wait(&config(&source, &target, ""));
    hub.exec("REFRESH PIPELINE p TABLES 'shop.c'; START PIPELINE p");
    catch_up(&hub, &source);
    target.assert_same_data(&source);
}
