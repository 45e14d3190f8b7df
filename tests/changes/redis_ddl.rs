//! What DDL does to the keys in Redis.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, Redis};

use crate::redis_output::{assert_mirrored, catch_up, keys, pipeline, wait_for_halt};
use crate::{BINRELAY, Change, config, source};

const COLUMNS: &str = "id INT PRIMARY KEY, n INT, price DECIMAL(6, 3), name VARCHAR(9), code CHAR(3), \
    note TEXT CHARSET latin1, size ENUM('s', 'm'), tags SET('a', 'b'), raw BINARY(2), seen DATETIME, \
    stamp TIMESTAMP NULL, twice INT AS (2 * n), UNIQUE KEY named (name)";
const ROWS: &str = "(0, 300, 9.995, 'zoë  ', 'x', 'é', 'm', 'a,b', 'r', '2024-02-29', NULL, DEFAULT), \
    (2, -1, 0, 'b', NULL, NULL, 's', '', NULL, NULL, NULL, DEFAULT)";

/// Each is the end of an ALTER TABLE. A `!` runs it without strict mode.
const HARMLESS: &[&str] = &[
    "ADD KEY (n), DROP KEY named, COMMENT 'new', ENGINE InnoDB",
    "ADD extra INT, ADD other TEXT DEFAULT NULL FIRST",
    "ADD KEY ((n + 1)), ALTER n SET DEFAULT 5, ALTER code SET DEFAULT 'y'",
    "MODIFY id BIGINT, MODIFY n SMALLINT NOT NULL AFTER name",
    "!MODIFY n BIGINT, MODIFY price DECIMAL(9, 3)",
    "MODIFY name VARCHAR(200), MODIFY code TEXT, MODIFY note LONGTEXT",
    "MODIFY name VARCHAR(9) COLLATE utf8mb4_bin, CHANGE raw raw VARBINARY(9)",
    "CONVERT TO CHARACTER SET utf8mb4",
    "MODIFY size ENUM('xs', 'm', 's'), MODIFY tags SET('a', 'c', 'b')",
    "MODIFY id VARCHAR(9), MODIFY twice BIGINT AS (2 * n)",
    "DROP PRIMARY KEY, ADD PRIMARY KEY (id DESC)",
    "DROP KEY named PARTITION BY HASH (id) PARTITIONS 2",
];
const HARMFUL: &[&str] = &[
    "DROP code",
    "DROP code, ADD code CHAR(3)",
    "RENAME COLUMN code TO note, RENAME COLUMN note TO code",
    "MODIFY Code CHAR(3)",
    "ADD extra INT NOT NULL",
    "ADD extra INT DEFAULT 1",
    "ADD extra INT AS (n + 1)",
    "MODIFY price DECIMAL(6, 2)",
    "MODIFY name CHAR(9)",
    "!MODIFY name VARCHAR(3)",
    "MODIFY raw BINARY(3)",
    "MODIFY size ENUM('S', 'M')",
    "MODIFY tags SET('b', 'a')",
    "MODIFY seen DATETIME(3)",
    "MODIFY twice INT AS (3 * n)",
    "MODIFY id INT AUTO_INCREMENT",
    "!MODIFY n TINYINT",
    "!MODIFY n INT UNSIGNED",
    "!MODIFY code CHAR(3) NOT NULL",
    "!MODIFY note TEXT CHARSET ascii",
    "DROP PRIMARY KEY, ADD PRIMARY KEY (name, id)",
    "DROP code, RENAME TO moved",
];

fn cache(source: &Mysql, channel_keys: &str, pipelines: &str) -> Hub {
    let hub = Hub::with_config(BINRELAY, &config(source, channel_keys, pipelines));
    catch_up(source, &hub, "cache");
    hub
}

fn read_from(source: &Mysql) -> String {
    format!("read_from = '{}'", source.admin_url())
}

#[test]
fn a_table_is_copied_again_exactly_if_its_hashes_change() {
    let (source, redis) = (source(V8_4), Redis::start());
    let hub = cache(&source, &read_from(&source), &pipeline("cache", "", &redis.url(), ""));
    let alters = || HARMLESS.iter().chain(HARMFUL).enumerate();
    let mut session = source.session();
    session.exec("SET NAMES utf8mb4; CREATE DATABASE w; USE w");
    for (n, _) in alters() {
        session.exec(&format!("CREATE TABLE t{n} ({COLUMNS}); INSERT INTO t{n} VALUES {ROWS}"));
    }
    for (n, alter) in alters() {
        let (mode, alter) =
            alter.strip_prefix('!').map_or(("DEFAULT", *alter), |rest| ("''", rest));
        session.exec(&format!("SET sql_mode = {mode}; ALTER TABLE t{n} {alter}"));
    }
    session.exec(
        "CREATE TABLE standin (a INT NOT NULL, b INT NOT NULL, UNIQUE KEY first (a), UNIQUE KEY (b));
         INSERT INTO standin VALUES (1, 2); DROP INDEX first ON standin;
         CREATE TABLE ranged (id INT PRIMARY KEY) PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (9));
         INSERT INTO ranged VALUES (1);
         ALTER TABLE ranged REORGANIZE PARTITION a INTO (PARTITION b VALUES LESS THAN (99));
         CREATE TABLE void (id INT PRIMARY KEY); INSERT INTO void VALUES (1); ALTER TABLE void ENGINE BLACKHOLE;
         CREATE TABLE parted LIKE ranged; INSERT INTO parted VALUES (1);
         CREATE TABLE swapped (id INT PRIMARY KEY); INSERT INTO swapped VALUES (2);
         ALTER TABLE parted EXCHANGE PARTITION b WITH TABLE swapped",
    );
    catch_up(&source, &hub, "cache");

    assert_mirrored(&source, &redis, "w", &[]);
    assert_eq!(keys(&redis, "w:s*"), "w:standin:2 w:swapped:1");
    let log = hub.log();
    let was_copied = |table: &str| log.contains(&format!("w.{table} will be copied again"));
    let copied = alters().filter(|(n, _)| was_copied(&format!("t{n}"))).map(|(_, alter)| alter);
    assert_eq!(
        Vec::from_iter(copied),
        Vec::from_iter(HARMFUL.iter().filter(|it| !it.ends_with("moved")))
    );
    assert!(!was_copied("ranged"));
}

#[test]
fn with_nothing_to_read_from_hashes_stop_and_a_cache_forgets() {
    let (source, redis) = (source(V8_4), Redis::start());
    let evict = pipeline("evict", "", &redis.url(), "mode = 'invalidate'\nkey = '{table}/{pk}'");
    let hub = cache(&source, "", &(pipeline("cache", "", &redis.url(), "") + &evict));
    source.exec(
        "CREATE DATABASE w; USE w; CREATE TABLE t (id INT PRIMARY KEY, a INT, ssn INT);
         ALTER TABLE t DROP a; INSERT INTO t VALUES (1, 1)",
    );
    catch_up(&source, &hub, "evict");
    redis.cli(&["MSET", "t/1", "cached", "t/online", "7"]);
    source.exec("ALTER TABLE w.t ADD KEY (ssn), ADD b INT");
    ["cache", "evict"].iter().for_each(|name| catch_up(&source, &hub, name));
    assert_eq!(keys(&redis, "t/*"), "t/1 t/online");

    source.exec("ALTER TABLE w.t DROP ssn; INSERT INTO w.t VALUES (2, 2)");
    wait_for_halt(&hub, "cache", "drops the column ssn");
    assert_eq!(keys(&redis, "w:*"), "w:t:1");
    catch_up(&source, &hub, "evict");
    assert_eq!(keys(&redis, "t/*"), "t/online");
}

#[test]
fn clearing_a_table_spares_the_keys_of_other_programs() {
    let (source, redis) = (source(V8_4), Redis::start());
    let of = |name: &str, table: &str| {
        let (tables, key) =
            (format!("include_tables = ['w.{table}']"), format!("key = '{table}:{{pk}}'"));
        pipeline(name, &tables, &redis.url(), &key)
    };
    let hub =
        cache(&source, "", &[of("cache", "user"), of("tags", "tag"), of("pairs", "pair")].concat());
    for table in ["user", "tag", "pair"] {
        redis.cli(&["SADD", &format!("{table}:online"), "1"]);
        redis.cli(&["HSET", &format!("{table}:settings"), "page", "settings"]);
        redis.cli(&["HSET", &format!("{table}:1:cart"), "id", "1"]);
    }
    let others = keys(&redis, "[^b]*");
    let catch_up =
        || ["cache", "tags", "pairs"].iter().for_each(|name| catch_up(&source, &hub, name));
    for clear in [
        "TRUNCATE user; TRUNCATE tag; TRUNCATE pair",
        "DROP TABLE user, tag, pair",
        "DROP DATABASE w",
    ] {
        source.exec(
            "CREATE DATABASE IF NOT EXISTS w; USE w; CREATE TABLE IF NOT EXISTS user (id INT PRIMARY KEY);
             CREATE TABLE IF NOT EXISTS tag (name VARCHAR(9) PRIMARY KEY);
             CREATE TABLE IF NOT EXISTS pair (id INT, name VARCHAR(9), PRIMARY KEY (id, name));
             INSERT INTO user VALUES (-1); INSERT INTO tag VALUES ('a:%3A'), (''); INSERT INTO pair VALUES (1, 'a:b')",
        );
        catch_up();
        assert_eq!(keys(&redis, "[^b]*").split(' ').count(), 9 + 4);
        source.exec(&format!("USE w; {clear}"));
        catch_up();
        assert_eq!(keys(&redis, "[^b]*"), others, "{clear}");
    }
}

#[test]
fn every_stream_hears_that_its_rows_are_gone() {
    let (source, redis) = (source(V8_4), Redis::start());
    let per_row = pipeline("rows", "", &redis.url(), "mode = 'stream'\nkey = '{table}/{pk}'");
    let hub =
        cache(&source, "", &(pipeline("cache", "", &redis.url(), "mode = 'stream'") + &per_row));
    source.exec(
        "CREATE DATABASE w; USE w; CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1);
         ALTER TABLE t COMMENT 'new'; TRUNCATE t; DROP DATABASE w",
    );
    ["cache", "rows"].iter().for_each(|name| catch_up(&source, &hub, name));
    let entries = |stream| {
        let lines = redis.cli(&["XRANGE", stream, "-", "+"]);
        let json = lines.lines().filter(|line| line.starts_with('{'));
        Vec::from_iter(json.map(|line| Change::parse(line).summary()))
    };
    assert_eq!(entries("w:t"), ["ddl t", "c1", "ddl t", "t t", "ddl w"]);
    assert_eq!(entries("t/1"), ["c1", "t t", "ddl w"]);
}

#[test]
fn json_that_is_not_utf8_keeps_its_bytes() {
    let (source, redis) = (source(V8_4), Redis::start());
    let feed = pipeline("feed", "", &redis.url(), "mode = 'stream'\nkey = 'feed'");
    let hub =
        cache(&source, &read_from(&source), &(pipeline("cache", "", &redis.url(), "") + &feed));
    let mut session = source.session();
    session.exec("SET NAMES utf8mb4; CREATE DATABASE w; USE w; CREATE TABLE t (id INT PRIMARY KEY, doc JSON)");
    // A prepared statement's text is the one way to send such bytes from a string.
    let insert = hex::encode(b"INSERT INTO t VALUES (1, '{\"k\xc3\": \"caf\xc3\", \"n\": 1}')");
    session.exec(&format!("SET @sql = x'{insert}'; PREPARE s FROM @sql; EXECUTE s"));
    session.exec(
        "SET binlog_row_value_options = PARTIAL_JSON; UPDATE t SET doc = JSON_SET(doc, '$.n', 2)",
    );
    for step in
        ["SELECT 1", "REFRESH PIPELINE cache TABLES 'w.t'", "REFRESH PIPELINE feed TABLES 'w.t'"]
    {
        hub.exec(step);
        ["cache", "feed"].iter().for_each(|name| catch_up(&source, &hub, name));
        assert_mirrored(&source, &redis, "w", &[]);
        let last = redis.cli(&["XREVRANGE", "feed", "+", "-", "COUNT", "1"]);
        let bytes = source.value("SELECT TO_BASE64(CAST(doc AS BINARY)) FROM w.t");
        assert!(
            last.contains(&format!(
                r#""doc":{{"charset":"utf8mb4","base64":"{bytes}"}}}},"ts_ms""#
            )),
            "{last}"
        );
    }
}

#[test]
fn an_online_swap_needs_no_copy_and_touches_only_the_keys_of_rows() {
    let (source, redis) = (source(V8_4), Redis::start());
    source.exec("GRANT REFERENCES ON *.* TO repl");
    let user = "include_tables = ['w.user']";
    let evict = pipeline("evict", user, &redis.url(), "mode = 'invalidate'\nkey = 'page:{pk}'");
    let hub =
        cache(&source, "", &(pipeline("cache", user, &redis.url(), "key = 'user:{pk}'") + &evict));
    let after = |sql: &str| {
        source.exec(sql);
        ["cache", "evict"].iter().for_each(|name| catch_up(&source, &hub, name));
        keys(&redis, "[^b]*")
    };
    redis.cli(&["SET", "page:home", "another program's"]);
    after(
        "CREATE DATABASE w; USE w; DROP TABLE IF EXISTS user;
         CREATE TABLE user (id INT PRIMARY KEY, ssn INT); INSERT INTO user VALUES (1, 1)",
    );
    redis.cli(&["SET", "page:1", "cached"]);
    let filled = after(
        "USE w; DROP TABLE IF EXISTS _user_gho; CREATE TABLE _user_gho LIKE user;
         ALTER TABLE _user_gho DROP ssn; INSERT INTO _user_gho SELECT id FROM user",
    );
    assert_eq!(filled, "page:1 page:home user:1");
    assert_eq!(redis.cli(&["HKEYS", "user:1"]), "id\nssn");
    let swapped =
        after("USE w; RENAME TABLE user TO _user_del, _user_gho TO user; DROP TABLE _user_del");
    assert_eq!(swapped, "page:home user:1");
    assert_eq!(redis.cli(&["HKEYS", "user:1"]), "id");
    assert_eq!(keys(&redis, "binrelay:working:*"), "");
}
