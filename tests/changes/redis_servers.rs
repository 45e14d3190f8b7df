//! A Redis that evicts, is busy, or is given a large transaction.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, Redis, wait_until};

use crate::redis_output::{catch_up, check, connect, keys, pipeline, status, wait_for_halt};
use crate::{BINRELAY, config, source};

fn users() -> Mysql {
    let source = source(V8_4);
    source.exec(
        "CREATE DATABASE w; CREATE TABLE w.user (id INT PRIMARY KEY, n INT);
         INSERT INTO w.user VALUES (1, 0), (2, 0), (3, 0); GRANT REFERENCES ON *.* TO repl",
    );
    source
}

#[test]
fn hashes_and_streams_refuse_a_redis_that_evicts() {
    let blind = ["--user", "blind", "on", ">pw", "~*", "+@all", "-info"];
    let (source, redis) = (
        users(),
        Redis::start_with(&[&["--maxmemory-policy", "allkeys-lru"][..], &blind].concat()),
    );
    let pipelines = [
        pipeline("hash", "", &redis.url(), ""),
        pipeline("stream", "", &redis.url(), "mode = 'stream'"),
        pipeline("blind", "", &redis.url().replace("//", "//blind:pw@"), ""),
    ];
    let hub = Hub::with_config(BINRELAY, &config(&source, "", &pipelines.concat()));
    ["hash", "stream"].iter().for_each(|name| wait_for_halt(&hub, name, "allkeys-lru"));
    wait_for_halt(&hub, "blind", "refused INFO");
    assert!(check(&hub).contains("may evict any key"));
    assert_eq!(keys(&redis, "*"), "");

    redis.cli(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    hub.exec("START PIPELINE hash");
    catch_up(&source, &hub, "hash");
    redis.cli(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lfu"]);
    wait_for_halt(&hub, "hash", "allkeys-lfu");
}

#[test]
fn invalidation_goes_on_without_its_checkpoint_and_leaves_no_stale_value() {
    let (source, mut redis) =
        (users(), Redis::start_with(&["--maxmemory-policy", "allkeys-lru", "--appendonly", "no"]));
    let evict = pipeline("evict", "", &redis.url(), "mode = 'invalidate'\nkey = '{table}:{pk}'");
    let hub = Hub::with_config(BINRELAY, &config(&source, "", &evict));
    catch_up(&source, &hub, "evict");
    redis.cli(&[
        "MSET",
        "user:1",
        "0",
        "user:2",
        "0",
        "user:3",
        "0",
        "user:online",
        "7",
        "session:1",
        "x",
    ]);
    redis.cli(&["DEL", "binrelay:checkpoint:evict"]);
    source.exec("UPDATE w.user SET n = 1 WHERE id = 1");
    catch_up(&source, &hub, "evict");
    assert_eq!(keys(&redis, "user:*"), "user:2 user:3 user:online");

    // A snapshot from a moment without the checkpoint brings back a value that was deleted since.
    redis::pipe()
        .del("binrelay:checkpoint:evict")
        .cmd("SAVE")
        .exec(&mut connect(&redis.url()))
        .unwrap();
    wait_until("it has set the checkpoint again", || !keys(&redis, "binrelay:*").is_empty());
    source.exec("UPDATE w.user SET n = 1 WHERE id = 2");
    catch_up(&source, &hub, "evict");
    redis.kill();
    redis.restart();
    wait_until("it has a checkpoint again", || !keys(&redis, "binrelay:*").is_empty());
    catch_up(&source, &hub, "evict");
    assert_eq!(keys(&redis, "[^b]*"), "session:1 user:online");
}

#[test]
fn a_busy_redis_is_waited_for_on_any_database() {
    let (source, redis) = (users(), Redis::start_with(&["--busy-reply-threshold", "10"]));
    let mut busy = connect(&redis.url());
    busy.send_packed_command(
        &redis::cmd("EVAL").arg("while true do end").arg(0).get_packed_command(),
    )
    .unwrap();
    wait_until("Redis is busy", || redis.cli(&["PING"]).contains("BUSY"));
    let cache = pipeline("cache", "", &format!("{}/3", redis.url()), "");
    let hub = Hub::with_config(BINRELAY, &config(&source, "", &cache));
    wait_until("the pipeline says why it waits", || {
        status(&hub, "cache")["Last_Error"].contains("BUSY")
    });
    redis.cli(&["SCRIPT", "KILL"]);
    catch_up(&source, &hub, "cache");
    assert_eq!(redis.cli(&["-n", "3", "HGET", "w:user:2", "n"]), "0");
}

#[test]
fn a_large_transaction_takes_little_memory_in_the_hub() {
    let (source, redis) = (users(), Redis::start_with(&["--appendonly", "no"]));
    let hub =
        Hub::with_config(BINRELAY, &config(&source, "", &pipeline("cache", "", &redis.url(), "")));
    catch_up(&source, &hub, "cache");
    let peak_kib = || -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", hub.pid())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    let before = peak_kib();
    source.exec(
        "SET cte_max_recursion_depth = 999999; INSERT INTO w.user (id)
         WITH RECURSIVE s (n) AS (SELECT 4 UNION ALL SELECT n + 1 FROM s WHERE n < 400000) SELECT n FROM s",
    );
    catch_up(&source, &hub, "cache");
    assert_eq!(redis.cli(&["DBSIZE"]), "400001");
    // The answers to its commands would take over 40 MiB.
    assert!(peak_kib() - before < 20 << 10, "{} KiB, from {before}", peak_kib());
}
