//! Chunks over every kind of key.

use std::time::{Duration, Instant};

use binrelay_sandbox::Mysql;
use binrelay_sandbox::Version::{V5_7, V8_4};

use crate::{NUMBERS, unlogged, verify};

const ROWS: u64 = 1500;

/// A table's name, its key, and the key of row `n`.
const KEYS: &[(&str, &str, &str)] = &[
    ("sparse", "k BIGINT PRIMARY KEY", "(n - 700) * (n - 700) * (n - 700) * 9999999999"),
    ("huge", "k BIGINT UNSIGNED PRIMARY KEY", "18446744073709551615 - n"),
    ("padded", "k INT(8) ZEROFILL PRIMARY KEY", "n"),
    (
        "composite",
        "a INT, b VARCHAR(9), c DATE, PRIMARY KEY (b, a, c)",
        "n % 7, n % 3, '2000-01-01' + INTERVAL n DAY",
    ),
    ("descending", "a INT, b INT, PRIMARY KEY (a DESC, b)", "n % 7, n"),
    (
        "any_case",
        "k VARCHAR(9) PRIMARY KEY",
        "CONCAT(ELT(n % 6 + 1, 'a', 'B', 'é', '''', '\\\\', '😀'), n)",
    ),
    (
        "by_bytes",
        "k VARCHAR(9) COLLATE utf8mb4_bin PRIMARY KEY",
        "CONCAT(ELT(n % 3 + 1, 'a', 'A', '\\t'), n DIV 3)",
    ),
    (
        "swedish",
        "k CHAR(9) CHARSET latin1 PRIMARY KEY",
        "CONCAT(ELT(n % 4 + 1, 'å', 'z', 'Ü', 'A'), n)",
    ),
    ("gbk", "k VARCHAR(9) CHARSET gbk PRIMARY KEY", "CONCAT(ELT(n % 3 + 1, '数', '阿', 'x'), n)"),
    ("utf16", "k VARCHAR(9) CHARSET utf16 PRIMARY KEY", "CONCAT(ELT(n % 2 + 1, '慢', 'x'), n)"),
    ("bytes", "k BINARY(40) PRIMARY KEY", "UNHEX(SHA2(n, 256))"),
    ("bits", "k BIT(64) PRIMARY KEY", "n << 53 | n"),
    ("enums", "a ENUM('z', '3', 'a', '1', 'm'), b INT, PRIMARY KEY (a, b)", "n % 5 + 1, n"),
    ("sets", "a SET('z', 'a', 'm'), b INT, PRIMARY KEY (a, b)", "n % 8, n"),
    (
        "decimals",
        "k DECIMAL(50, 30) PRIMARY KEY",
        "12345678901234567890 + n * 0.000000000000000000000001",
    ),
    ("floats", "k FLOAT PRIMARY KEY", "1 + n * 1.2e-7"),
    ("doubles", "k DOUBLE PRIMARY KEY", "-1e-300 / (n + 1)"),
    (
        "times",
        "a YEAR, b TIME(3), PRIMARY KEY (a, b)",
        "n % 2 * 2000, SEC_TO_TIME((n - 700) * 1000.001)",
    ),
    (
        "moments",
        "k TIMESTAMP(6) NOT NULL DEFAULT 0 PRIMARY KEY",
        "IF(n = 7, 0, FROM_UNIXTIME(1000 + n / 1000))",
    ),
    ("unique_only", "k INT NOT NULL UNIQUE", "n"),
    ("prefix_second", "a INT, b TEXT, PRIMARY KEY (a, b(5))", "n DIV 2, CONCAT(n, ' and so on')"),
];

/// These have no order to cut by.
const WHOLE: &[(&str, &str, &str)] = &[
    ("prefix", "k TEXT, PRIMARY KEY (k(5))", "CONCAT(n, ' and so on')"),
    ("nullable_unique", "k INT UNIQUE", "NULLIF(n, 3)"),
    ("no_key", "k INT", "n % 10"),
];

fn every_key_is_chunked_and_repaired(source: &Mysql, target: &Mysql) {
    for (server, rows) in [(source, "n NOT IN (0, 700)"), (target, "n NOT IN (1, 7, 1499)")] {
        let mut sql =
            format!("{NUMBERS}; SET sql_mode = ''; CREATE DATABASE k CHARSET utf8mb4; USE k;");
        for (name, columns, key) in KEYS.iter().chain(WHOLE) {
            sql += &format!(
                "CREATE TABLE {name} ({columns}, n INT, v INT);
                 INSERT INTO {name} SELECT {key}, n, 0 FROM d.n WHERE n < {ROWS} AND {rows};"
            );
            if server.port() == target.port() {
                sql += &format!("UPDATE {name} SET v = 1 WHERE n % 100 = 99;");
            }
        }
        server.exec(&sql);
    }

    let found = verify(source, target, "--tables k.* --chunk-time 1us --jobs 1 --json").exits(1);
    for (name, ..) in KEYS {
        let table = found.table(name);
        assert_eq!(found.counts(name), [3, 2, 14], "{table:#}");
        // No row is in two chunks, or in none.
        assert_eq!(table["rows"], ROWS - 2, "{name}");
        assert!(table["chunks"].as_u64().unwrap() >= 5, "{name}");
    }
    assert_eq!(found.counts("prefix"), [3, 2, 14]);
    assert_eq!(found.counts("nullable_unique"), [17, 16, 0]);
    assert_eq!(found.counts("no_key"), [17, 16, 0]);

    verify(source, target, "--tables k.* --chunk-time 1us --repair").exits(0);
    target.assert_same_data(source);
}

#[test]
fn every_key_works_on_5_7() {
    let [source, target] = Mysql::start_all([V5_7, V5_7]);
    every_key_is_chunked_and_repaired(&source, &target);
}

#[test]
fn every_key_works_on_8_4_and_so_do_tables_of_awkward_sizes() {
    let [source, target] = Mysql::start_all([V8_4, V8_4]);
    every_key_is_chunked_and_repaired(&source, &target);

    let started = Instant::now();
    verify(&source, &target, "--tables d.n --max-rate 20000").exits(0);
    assert!(started.elapsed() >= Duration::from_millis(500));

    // Four bytes a character overflow the text that a chunk's checksum is made of.
    for server in [&source, &target] {
        server.exec(
            "CREATE TABLE d.wide (id INT PRIMARY KEY, a VARCHAR(16000));
             INSERT INTO d.wide SELECT n, REPEAT('😀', 16000) FROM d.n WHERE n < 600;
             CREATE TABLE d.heap SELECT n FROM d.n;
             CREATE TABLE d.lopsided (id INT PRIMARY KEY)",
        );
    }
    unlogged(
        &target,
        "UPDATE d.wide SET a = REPEAT('😁', 16000) WHERE id = 599;
         UPDATE d.heap SET n = 1 WHERE n = 2;
         INSERT INTO d.lopsided SELECT a.n * 3 + b.n FROM d.n a, d.n b WHERE b.n < 3",
    );
    let found = verify(&source, &target, "--tables d.* --json --show 2").exits(1);
    assert_eq!(found.counts("wide"), [0, 0, 1]);
    assert_eq!(found.counts("heap"), [1, 1, 0]);
    assert_eq!(found.counts("lopsided"), [0, 30_000, 0]);
    assert_eq!(found.table("lopsided")["differences_not_listed"], 29_998);
}
