//! A copied row looks in Redis exactly as a logged one does.

use std::collections::BTreeMap;

use binrelay_sandbox::Version::{V8_4, V9_6};
use binrelay_sandbox::{Hub, Mysql, Redis, wait_until};
use redis::Commands;
use serde_json::Value;

use crate::{BINRELAY, CRAWL, catch_up, config_from, copied, halt, numbers, restart_with};

pub type Hashes = BTreeMap<String, BTreeMap<String, String>>;

pub fn hashes(redis: &Redis, pattern: &str) -> Hashes {
    let mut redis = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    let keys: Vec<Vec<u8>> = redis.keys(pattern).unwrap();
    let shown = |bytes: &[u8]| bytes.escape_ascii().to_string();
    let hash = |key: &Vec<u8>| {
        let fields: Vec<(String, Vec<u8>)> = redis.hgetall(key).unwrap();
        (shown(key), fields.into_iter().map(|(name, value)| (name, shown(&value))).collect())
    };
    keys.iter().map(hash).collect()
}

fn into(source: &Mysql, redis: &Redis, keys: &str, mode: &str) -> String {
    let output = format!("type = 'redis'\nurl = '{}'\nmode = '{mode}'", redis.url());
    config_from(source, &source.admin_url(), keys, &output)
}

/// The number that follows `name` in INFO.
fn statistic(redis: &Redis, name: &str) -> u64 {
    let info = redis.cli(&["INFO", "all"]);
    let digits = info.split_once(name).unwrap().1.chars().take_while(char::is_ascii_digit);
    String::from_iter(digits).parse().unwrap()
}

pub fn changes(redis: &Redis, stream: &str) -> Vec<Value> {
    let entries = redis.cli(&["XRANGE", stream, "-", "+"]);
    let json = entries.lines().filter(|line| line.starts_with('{'));
    json.map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn copy_into_redis_equals_the_log_and_survives_kills_and_ddl() {
    let source = Mysql::start(V9_6);
    let (redis, from_log) = (Redis::start(), Redis::start());
    for workload in ["numbers_times", "strings_spatial", "row_identity", "vectors"] {
        source.run_workload(workload);
    }
    source.exec(&format!(
        "CREATE DATABASE shop; USE shop; CREATE TABLE t (id INT PRIMARY KEY, n INT);
         INSERT INTO t SELECT n, 0 FROM {};
         CREATE TABLE w_vectors.documents (id INT PRIMARY KEY, j JSON, twice INT AS (2 * id));
         INSERT INTO w_vectors.documents (id, j) VALUES (1, JSON_OBJECT('é', 1.50, 'a', CURDATE()))",
        numbers(3000)
    ));
    let copying = |keys: &str, mode: &str| into(&source, &redis, keys, mode);
    let config = copying("exclude_tables = ['*.no_key']", "hash");
    let without_copy = config.replace("copy_from", "#").replace(&redis.url(), &from_log.url());
    let follower = Hub::with_config(BINRELAY, &without_copy);
    let assert_as_logged = |hub: &Hub, pattern| {
        catch_up(hub, &source);
        catch_up(&follower, &source);
        let (copied, logged) = (hashes(&redis, pattern), hashes(&from_log, pattern));
        assert!(!logged.is_empty());
        assert_eq!(copied.len(), logged.len());
        copied.iter().zip(&logged).for_each(|(copied, logged)| assert_eq!(copied, logged));
    };
    assert_as_logged(&Hub::with_config(BINRELAY, &config), "w_*");

    // Rows that are there are refused, then deleted. A kill loses none of the work.
    redis.cli(&["DEL", "binrelay:checkpoint:p"]);
    redis.cli(&["HSET", "shop:t:9999", "id", "9999"]);
    let shop = |keys: &str, mode| copying(&format!("include_tables = ['shop.*']\n{keys}"), mode);
    let mut hub = Hub::with_config(BINRELAY, &shop("", "hash"));
    halt(&hub, "shop.t already has rows");
    let load =
        source.load_with(|n| format!("UPDATE shop.t SET n = n + 1 WHERE id = 2 + {n} * 7 % 2999"));
    restart_with(&mut hub, &shop(&format!("{CRAWL}\nexisting_rows = 'delete'"), "hash"));
    copied(&hub, 20);
    hub.kill();
    redis.cli(&["HSET", "shop:t:1", "mark", "kept"]);
    source.exec("UPDATE shop.t SET id = 0 WHERE id = 2999; DELETE FROM shop.t WHERE id = 5");
    hub.set_config(&shop("", "hash"));
    hub.restart();
    copied(&hub, 2900);
    load.stop();
    assert_eq!(redis.cli(&["HDEL", "shop:t:1", "mark"]), "1");
    assert_as_logged(&hub, "shop:*");
    drop(hub);

    // A table that joins between two passes is copied too.
    redis.cli(&["FLUSHALL"]);
    let mut hub = Hub::with_config(BINRELAY, &shop(CRAWL, "hash"));
    copied(&hub, 20);
    hub.kill();
    hub.set_config(&copying("include_tables = ['shop.*', 'w_vectors.*']", "hash"));
    hub.restart();
    assert_as_logged(&hub, "w_vectors:*");
    drop(hub);

    // DDL between two passes starts a stream afresh.
    redis.cli(&["FLUSHALL"]);
    let mut hub = Hub::with_config(BINRELAY, &shop(CRAWL, "stream"));
    copied(&hub, 20);
    hub.kill();
    source.exec("ALTER TABLE shop.t ADD COLUMN price DECIMAL(4, 2) DEFAULT 1.5");
    hub.set_config(&shop("", "stream"));
    hub.restart();
    catch_up(&hub, &source);
    source.exec("INSERT INTO shop.t (id) VALUES (4000)");
    catch_up(&hub, &source);
    let changes = changes(&redis, redis.cli(&["KEYS", "shop*"]).as_str());
    let ops: String = changes.iter().filter_map(|change| change["op"].as_str()).collect();
    assert_eq!(ops.trim_start_matches('r'), format!("t{}c", "r".repeat(2999)));
    let last_copied = &changes[changes.len() - 2];
    assert_eq!(last_copied["after"]["price"], "1.50");
    assert_eq!(last_copied["source"]["gtid"], Value::Null);
}

/// `shop.t` with 3,000 rows, and `shop.u` with none.
fn shop() -> (Mysql, Redis) {
    let source = Mysql::start(V8_4);
    source.exec(&format!(
        "CREATE DATABASE shop; USE shop; CREATE TABLE t (id INT PRIMARY KEY, n INT, ssn INT);
         CREATE TABLE u (id INT PRIMARY KEY); INSERT INTO t SELECT n, 0, n FROM {}",
        numbers(3000)
    ));
    (source, Redis::start())
}

fn wait_for_journal(redis: &Redis) {
    wait_until("the refresh has stored some rows", || {
        let journal = redis.cli(&["GET", "binrelay:copy:p"]).parse::<Value>();
        journal.is_ok_and(|journal| journal["reached"]["rows"].as_u64() >= Some(20))
    });
}

#[test]
fn a_refresh_overwrites_hashes_in_place_beside_other_tables_and_resumes() {
    let (source, redis) = shop();
    let mut hub = Hub::with_config(BINRELAY, &into(&source, &redis, "", "hash"));
    catch_up(&hub, &source);
    restart_with(&mut hub, &into(&source, &redis, CRAWL, "hash"));
    redis.cli(&["HSET", "shop:t:9999", "id", "9999"]);
    redis.cli(&["HSET", "shop:t:settings", "theme", "dark"]);
    source.exec("ALTER TABLE shop.t DROP ssn");
    wait_for_journal(&redis);
    source.exec(
        "INSERT INTO shop.u VALUES (1); DELETE FROM shop.t WHERE id IN (2, 2999);
         UPDATE shop.t SET n = 7 WHERE id IN (3, 2998); INSERT INTO shop.t VALUES (0, 0)",
    );
    wait_until("the other table has its row", || redis.cli(&["EXISTS", "shop:u:1"]) == "1");
    assert_eq!(&hub.row("SHOW PIPELINES")["State"], "copying");
    hub.kill();
    assert_eq!(hashes(&redis, "shop:t:*").len(), 3002);
    assert_eq!(redis.cli(&["HMGET", "shop:t:1", "id", "ssn"]), "1");
    assert_eq!(redis.cli(&["HMGET", "shop:t:3000", "id", "ssn"]), "3000\n3000");

    redis.cli(&["HSET", "shop:t:1", "mark", "kept"]);
    hub.set_config(&into(&source, &redis, "", "hash"));
    hub.restart();
    catch_up(&hub, &source);
    assert_eq!(redis.cli(&["HDEL", "shop:t:1", "mark"]), "1");
    assert_eq!(redis.cli(&["DEL", "shop:t:settings"]), "1");
    let hash = |row: &binrelay_sandbox::Row| {
        let fields = ["id", "n"].map(|name| (name.into(), row[name].into()));
        (format!("shop:t:{}", &row["id"]), fields.into())
    };
    let rows = Hashes::from_iter(source.query("SELECT * FROM shop.t").iter().map(hash));
    assert_eq!(hashes(&redis, "shop:t:*"), rows);
    assert_eq!(redis.cli(&["KEYS", "binrelay:*"]), "binrelay:checkpoint:p");
}

#[test]
fn a_joining_table_obeys_existing_rows_and_leaves_nothing_if_it_is_dropped_half_copied() {
    let (source, redis) = shop();
    let only_u = into(&source, &redis, "include_tables = ['shop.u']", "hash");
    let mut hub = Hub::with_config(BINRELAY, &only_u);
    catch_up(&hub, &source);
    redis.cli(&["HSET", "shop:t:9999", "id", "9999"]);
    restart_with(&mut hub, &into(&source, &redis, CRAWL, "hash"));
    halt(&hub, "shop.t already has rows");
    redis.cli(&["DEL", "shop:t:9999"]);
    hub.exec("START PIPELINE p");
    wait_for_journal(&redis);
    hub.kill();
    source.exec("DROP TABLE shop.t");
    hub.restart();
    catch_up(&hub, &source);
    assert_eq!(redis.cli(&["KEYS", "*"]), "binrelay:checkpoint:p");
}

#[test]
fn a_refreshed_stream_gets_a_truncate_and_then_each_row_once() {
    let (source, redis) = shop();
    let mut hub = Hub::with_config(BINRELAY, &into(&source, &redis, "", "stream"));
    catch_up(&hub, &source);
    restart_with(&mut hub, &into(&source, &redis, CRAWL, "stream"));
    hub.exec("REFRESH PIPELINE p TABLES 'shop.t'");
    wait_for_journal(&redis);
    source.exec("DELETE FROM shop.t WHERE id = 1");
    hub.kill();
    hub.set_config(&into(&source, &redis, "", "stream"));
    hub.restart();
    catch_up(&hub, &source);
    let changes = changes(&redis, "shop:t");
    let ops: String = changes.iter().filter_map(|change| change["op"].as_str()).collect();
    assert_eq!(ops, format!("{0}t{0}d", "r".repeat(3000)));
}

#[test]
fn a_copy_that_an_older_version_began_goes_on() {
    let (source, redis) = shop();
    let checkpoint = format!(
        r#"{{"format":1,"applied":"","copy":{{"claims":[{0}"u"}},{0}"t"}}],"link":null,
            "reached":{{"since":"{1}","tables":1,"after":null,"rows":0}}}}}}"#,
        r#"{"database":"shop","created_as":null,"tentative":false,"table":"#,
        source.gtid_executed()
    );
    redis.cli(&["SET", "binrelay:checkpoint:p", &checkpoint]);
    // Only a copy that began afresh would delete it.
    redis.cli(&["HSET", "shop:u:1", "id", "1"]);
    catch_up(&Hub::with_config(BINRELAY, &into(&source, &redis, "", "hash")), &source);
    assert_eq!(hashes(&redis, "shop:*").len(), 3001);
}

#[test]
fn many_tables_take_one_scan_and_one_list_of_tables() {
    let (source, redis) = (Mysql::start(V8_4), Redis::start());
    let create = |n| format!("CREATE TABLE t{n} (id INT PRIMARY KEY) SELECT 1 id;");
    source.exec(&format!(
        "CREATE DATABASE shop; USE shop; {} DO 0",
        String::from_iter((0..200).map(create))
    ));
    catch_up(&Hub::with_config(BINRELAY, &into(&source, &redis, "", "hash")), &source);
    assert_eq!(statistic(&redis, "cmdstat_scan:calls="), 1);
    // The list is 14 kB.
    assert!(statistic(&redis, "total_net_input_bytes:") < 200 * 1000);
    assert_eq!(hashes(&redis, "shop:*").len(), 200);
}

#[test]
fn a_stalled_redis_does_not_keep_the_source_locked() {
    let (source, redis) = (Mysql::start(V9_6), Redis::start());
    source.exec(&format!(
        "CREATE DATABASE shop; CREATE TABLE shop.t (id INT PRIMARY KEY) ENGINE = MyISAM;
         INSERT INTO shop.t SELECT n FROM {}",
        numbers(20_000)
    ));
    let link = binrelay_sandbox::Proxy::to(redis.port());
    let output = format!("type = 'redis'\nurl = 'redis://127.0.0.1:{}'", link.port());
    let hub =
        Hub::with_config(BINRELAY, &config_from(&source, &source.admin_url(), CRAWL, &output));
    copied(&hub, 10);

    link.stall();
    // Redis itself is given up only after twice as long.
    source.exec("SET lock_wait_timeout = 10; INSERT INTO shop.t VALUES (0)");
}

#[test]
fn a_refresh_does_not_delete_the_keys_of_another_pipeline() {
    let (source, redis) = shop();
    let output = format!("type = 'redis'\nurl = '{}'\nkey = 'user:{{pk}}'", redis.url());
    let first = config_from(&source, &source.admin_url(), "include_tables = ['shop.t']", &output);
    let second = format!(
        "[[pipeline]]\nname = 'q'\ninclude_tables = ['shop.u']\n[pipeline.output]\n{output}"
    );
    let mut hub = Hub::with_config(BINRELAY, &first);
    catch_up(&hub, &source);
    hub.reload_and_wait(&(first + &second));
    source.exec("INSERT INTO shop.u VALUES (9999); ALTER TABLE shop.t DROP ssn");
    wait_until("it has stopped", || {
        hub.query("SHOW PIPELINES")[0]["Last_Error"].contains("the rows of pipeline q")
    });
    wait_until("the other's row is there", || redis.cli(&["EXISTS", "user:9999"]) == "1");
}
