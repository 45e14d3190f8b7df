//! Pipelines into a real Redis.

use std::collections::BTreeMap;
use std::process::Command;

use binrelay_protocol::gtid::GtidSet;
use binrelay_sandbox::Version::{V8_4, V9_6};
use binrelay_sandbox::{Hub, Mysql, Redis, Row, free_port, scratch_dir, wait_until};
use redis::Commands;

use crate::{BINRELAY, Change, commit, config, quote_name, source};

type Hash = BTreeMap<String, Vec<u8>>;

pub fn check(hub: &Hub) -> String {
    let check =
        Command::new(BINRELAY).args(["check", "--config"]).arg(hub.config_path()).output().unwrap();
    String::from_utf8(check.stdout).unwrap()
}

pub fn pipeline(name: &str, keys: &str, url: &str, output_keys: &str) -> String {
    format!(
        "[[pipeline]]\nname = '{name}'\n{keys}\n[pipeline.output]\ntype = 'redis'\nurl = '{url}'\n{output_keys}\n"
    )
}

pub fn status(hub: &Hub, name: &str) -> Row {
    hub.query("SHOW PIPELINES").into_iter().find(|row| &row["Name"] == name).unwrap()
}

#[track_caller]
pub fn catch_up(source: &Mysql, hub: &Hub, name: &str) {
    let executed: GtidSet = source.gtid_executed().parse().unwrap();
    wait_until("the pipeline has caught up", || {
        let status = status(hub, name);
        assert_ne!(&status["State"], "error", "{status:?}");
        &status["State"] == "running"
            && executed.is_subset(&status["Applied_Gtid_Set"].parse().unwrap())
    });
}

#[track_caller]
pub fn wait_for_halt(hub: &Hub, name: &str, problem: &str) {
    wait_until("the pipeline has halted", || &status(hub, name)["State"] == "error");
    let status = status(hub, name);
    assert!(status["Last_Error"].contains(problem), "{status:?}");
}

pub fn connect(url: &str) -> redis::Connection {
    redis::Client::open(url).unwrap().get_connection().unwrap()
}

pub fn keys(redis: &Redis, pattern: &str) -> String {
    let mut keys: Vec<String> = connect(&redis.url()).keys(pattern).unwrap();
    keys.sort();
    keys.join(" ")
}

/// Each table of `database` but for `except` has one hash for each row, with what SELECT gives.
pub fn assert_mirrored(source: &Mysql, redis: &Redis, database: &str, except: &[&str]) {
    let (mut mysql, mut redis) = (source.session(), connect(&redis.url()));
    mysql.exec(&format!("SET NAMES utf8mb4; SET time_zone = '+00:00'; USE {database}"));
    let (mut selected, mut mirrored) = (Vec::new(), Vec::new());
    for table in mysql.column("SHOW TABLES").iter().filter(|table| !except.contains(&&table[..])) {
        for row in mysql.query(&format!("SELECT * FROM {}", quote_name(table))) {
            let field =
                |(at, name): (usize, &String)| Some((name.clone(), row.bytes(at)?.to_vec()));
            selected.push((
                table.clone(),
                row.columns().iter().enumerate().filter_map(field).collect::<Hash>(),
            ));
        }
    }
    for key in redis.keys::<_, Vec<Vec<u8>>>(format!("{database}:*")).unwrap() {
        let table =
            String::from_utf8_lossy(key.split(|&byte| byte == b':').nth(1).unwrap()).into_owned();
        if !except.contains(&&table[..]) {
            mirrored.push((table, redis.hgetall::<_, Hash>(&key).unwrap()));
        }
    }
    selected.sort();
    mirrored.sort();
    assert!(!selected.is_empty());
    assert_eq!(mirrored.len(), selected.len(), "rows of {database}");
    for (mirrored, selected) in mirrored.iter().zip(&selected) {
        assert_eq!(mirrored, selected);
    }
}

#[test]
fn hashes_mirror_the_rows_through_ddl_and_crashes() {
    let (source, mut redis) = (source(V8_4), Redis::start());
    let hashes = pipeline("cache", "exclude_tables = ['*.no_key']", &redis.url(), "mode = 'hash'");
    let read_from = format!("read_from = '{}'", source.admin_url());
    let mut hub = Hub::with_config(BINRELAY, &config(&source, &read_from, &hashes));
    let workloads: [(_, &[_]); 6] = [
        // SELECT prints these in other forms.
        ("numbers_times", &["ints", "floats", "bits", "dates"]),
        ("strings_spatial", &[]),
        ("row_identity", &["no_key"]),
        ("transaction_kinds", &[]),
        ("compressed", &[]),
        ("ddl_and_names", &[]),
    ];
    workloads.iter().for_each(|(name, _)| source.run_workload(name));
    catch_up(&source, &hub, "cache");
    for (name, except) in workloads {
        assert_mirrored(&source, &redis, &format!("w_{name}"), except);
    }
    let field = |key, name| redis.cli(&["HGET", &format!("w_numbers_times:{key}"), name]);
    assert_eq!(field("ints:2", "bu"), "18446744073709551615");
    assert_eq!(field("bits:2", "b9"), "511");
    assert_eq!(field("dates:5", "ts"), "2024-02-28 19:00:00");

    redis.cli(&["SET", "shop:t", "another program's"]);
    source.exec(
        "CREATE DATABASE shop; USE shop; CREATE TABLE t (a VARCHAR(9), b VARCHAR(9), v INT, w INT, PRIMARY KEY (a, b));
         CREATE TABLE `t:x` LIKE t; INSERT INTO `t:x` VALUES ('y', 'z', 0, 0);
         INSERT INTO t VALUES ('x:y', 'z', 1, 1), ('x', 'y:z', 2, 2), ('x%3Ay', 'z', 3, 3);
         SET binlog_row_image = MINIMAL; UPDATE t SET a = 'moved', v = NULL WHERE v = 3",
    );
    catch_up(&source, &hub, "cache");
    assert_eq!(
        keys(&redis, "shop:*"),
        "shop:t shop:t%3Ax:y:z shop:t:moved:z shop:t:x%3Ay:z shop:t:x:y%3Az"
    );
    assert_eq!(redis.cli(&["HMGET", "shop:t:moved:z", "a", "v", "w"]), "moved\n\n3");
    for (ddl, left) in
        [("TRUNCATE shop.t", "shop:t shop:t%3Ax:y:z"), ("DROP DATABASE shop", "shop:t")]
    {
        source.exec(ddl);
        catch_up(&source, &hub, "cache");
        assert_eq!(keys(&redis, "shop:*"), left);
    }

    source.exec("CREATE DATABASE busy; CREATE TABLE busy.t (id INT PRIMARY KEY, n INT); CREATE TABLE busy.u LIKE busy.t");
    let load = source.load_with(|n| match n % 50 {
        49 => "RENAME TABLE busy.t TO busy.x, busy.u TO busy.t, busy.x TO busy.u".into(),
        _ => format!("REPLACE INTO busy.t VALUES ({}, {n})", n % 173),
    });
    for _ in 0..3 {
        load.wait_for_more(60);
        redis.kill();
        wait_until("the pipeline says why it waits", || {
            status(&hub, "cache")["Last_Error"].contains("Redis at")
        });
        redis.restart();
        load.wait_for_more(60);
        hub.kill();
        hub.restart();
    }
    load.stop();
    catch_up(&source, &hub, "cache");
    assert_mirrored(&source, &redis, "busy", &[]);

    redis.cli(&["FLUSHALL"]);
    wait_for_halt(&hub, "cache", "checkpoint");
    hub.exec("START PIPELINE cache");
    catch_up(&source, &hub, "cache");
    assert_mirrored(&source, &redis, "busy", &[]);

    commit(&source, &hub, "SET binlog_row_image = MINIMAL; INSERT INTO busy.t (id) VALUES (-1)");
    wait_for_halt(&hub, "cache", "binlog_row_image = FULL");
    assert_eq!(keys(&redis, "busy:t:-1"), "");
}

#[test]
fn streams_and_invalidation_work_over_tls_with_a_password() {
    let dir = scratch_dir();
    let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let [cert, key, password] = [
        ("cert", pair.cert.pem()),
        ("key", pair.signing_key.serialize_pem()),
        ("password", "hunter2".into()),
    ]
    .map(|(name, content)| {
        let path = dir.path().join(name);
        std::fs::write(&path, content).unwrap();
        path.to_str().unwrap().to_owned()
    });
    let tls_port = free_port().to_string();
    let mut redis = Redis::start_with(&[
        "--appendonly",
        "no",
        "--tls-port",
        &tls_port,
        "--tls-cert-file",
        &cert,
        "--tls-key-file",
        &key,
        "--tls-auth-clients",
        "no",
        "--user",
        "hub",
        "on",
        ">hunter2",
        "~*",
        "+@all",
    ]);
    let (url, tls) = (format!("rediss://hub@localhost:{tls_port}"), format!("ssl_ca = '{cert}'"));
    let login = format!("{tls}\npassword_file = '{password}'");
    let orders = "include_tables = ['shop.orders']";
    let pipelines = [
        pipeline("feed", orders, &url, &format!("{login}\nmode = 'stream'\nmax_length = 3000")),
        pipeline(
            "evict",
            orders,
            &url,
            &format!("{login}\nmode = 'invalidate'\nkey = 'order/{{pk}}/v1'"),
        ),
        pipeline("intruder", orders, &url.replace('@', ":wrong@"), &tls),
    ];
    let source = source(V8_4);
    source.exec(
        "CREATE DATABASE shop; CREATE TABLE shop.users (id INT PRIMARY KEY);
         CREATE TABLE shop.orders (id INT PRIMARY KEY, user INT, FOREIGN KEY (user) REFERENCES users (id) ON DELETE CASCADE);
         INSERT INTO shop.orders (id) VALUES (1), (2), (3); GRANT REFERENCES ON shop.* TO repl",
    );
    redis.cli(&["SET", "shop:orders", "in the way"]);
    let mut hub = Hub::with_config(BINRELAY, &config(&source, "", &pipelines.concat()));
    wait_for_halt(&hub, "intruder", "password");
    wait_for_halt(&hub, "feed", "holds a string, not a stream");
    redis.cli(&["DEL", "shop:orders"]);
    hub.exec("START PIPELINE feed");

    let findings = check(&hub);
    assert!(findings.contains("cascades into shop.orders"), "{findings}");
    assert!(!findings.contains("hunter2") && !hub.log().contains("hunter2"));

    catch_up(&source, &hub, "evict");
    for key in ["order/1/v1", "order/2/v1", "order/3/v1", "order/9/v1", "order/3/v2"] {
        redis.cli(&["SET", key, "cached"]);
    }
    source.exec("UPDATE shop.orders SET id = 9 WHERE id = 1; DELETE FROM shop.orders WHERE id = 2");
    catch_up(&source, &hub, "evict");
    assert_eq!(keys(&redis, "order/*"), "order/3/v1 order/3/v2");
    source.exec("TRUNCATE shop.orders");
    catch_up(&source, &hub, "evict");
    assert_eq!(keys(&redis, "order/*"), "order/3/v2");

    let entries = |redis: &Redis| -> Vec<String> {
        let lines = redis.cli(&["XRANGE", "shop:orders", "-", "+"]);
        lines
            .lines()
            .filter(|line| line.starts_with('{'))
            .map(|line| Change::parse(line).summary())
            .collect()
    };
    catch_up(&source, &hub, "feed");
    assert_eq!(entries(&redis), ["ddl orders", "c1", "c2", "c3", "u9", "d2", "t orders"]);

    // Each transaction is sent to Redis in several pieces, by two hubs at once, and none of it may
    // be appended twice.
    redis.cli(&["SAVE"]);
    let second_hub = Hub::with_config(BINRELAY, &config(&source, "", &pipelines[0]));
    for round in 0..3 {
        source.exec(&format!(
            "SET cte_max_recursion_depth = 9999; INSERT INTO shop.orders (id)
             WITH RECURSIVE s (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s WHERE n < 3999) SELECT n + {round} * 4000 FROM s"
        ));
        hub.wait_for(&source.gtid_executed());
        hub.kill();
        hub.restart();
    }
    let has_each_once = |redis: &Redis| {
        wait_until("the stream has the last row", || entries(redis).last().unwrap() == "c11999");
        assert_eq!(entries(redis), (9000..12000).map(|id| format!("c{id}")).collect::<Vec<_>>());
        assert!(redis.cli(&["XINFO", "STREAM", "shop:orders"]).contains("entries-added\n12007\n"));
    };
    catch_up(&source, &hub, "feed");
    catch_up(&source, &second_hub, "feed");
    has_each_once(&redis);

    // Redis comes back as it was saved, before those transactions.
    redis.kill();
    redis.restart();
    has_each_once(&redis);
}

#[test]
fn check_warns_of_cascades_on_9_6_only_while_they_go_unlogged() {
    let redis = Redis::start();
    let sources = Mysql::start_all(["OFF", "ON"].map(|native| {
        Mysql::builder(V9_6).option(format!("--innodb-native-foreign-keys={native}"))
    }));
    let warned = sources.map(|source| {
        source.exec(
            "SET GLOBAL binlog_row_metadata = FULL; CREATE DATABASE shop; USE shop;
             CREATE TABLE users (id INT PRIMARY KEY); GRANT REFERENCES ON shop.* TO repl;
             CREATE TABLE orders (user INT PRIMARY KEY REFERENCES users (id) ON DELETE CASCADE)",
        );
        let cache = pipeline("cache", "", &redis.url(), "");
        let hub = Hub::with_config(BINRELAY, &config(&source, "", &cache));
        check(&hub).contains("cascades into shop.orders")
    });
    assert_eq!(warned, [false, true]);
}
