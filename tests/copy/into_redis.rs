//! A copied row looks in Redis exactly as a logged one does.

use std::collections::BTreeMap;

use binrelay_sandbox::Version::V9_6;
use binrelay_sandbox::{Hub, Mysql, Redis};
use redis::Commands;
use serde_json::Value;

use crate::{BINRELAY, CRAWL, catch_up, config_from, copied, halt, numbers, restart_with};

type Hashes = BTreeMap<String, BTreeMap<String, String>>;

fn hashes(redis: &Redis, pattern: &str) -> Hashes {
    let mut redis = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    let keys: Vec<Vec<u8>> = redis.keys(pattern).unwrap();
    let shown = |bytes: &[u8]| bytes.escape_ascii().to_string();
    let hash = |key: &Vec<u8>| {
        let fields: Vec<(String, Vec<u8>)> = redis.hgetall(key).unwrap();
        (shown(key), fields.into_iter().map(|(name, value)| (name, shown(&value))).collect())
    };
    keys.iter().map(hash).collect()
}

fn changes(redis: &Redis, stream: &str) -> Vec<Value> {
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
    let copying = |keys: &str, mode: &str| {
        let output = format!("type = 'redis'\nurl = '{}'\nmode = '{mode}'", redis.url());
        config_from(&source, &source.admin_url(), keys, &output)
    };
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
