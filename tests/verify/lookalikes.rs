//! Differences that a careless checksum misses.

use binrelay_sandbox::Mysql;
use binrelay_sandbox::Version::{V5_7, V8_0, V8_4, V9_6};

use crate::{unlogged, verify};

/// A table's name and columns, then the source's rows and the target's.
const CASES: &[(&str, &str, &[&str], &[&str])] = &[
    ("null_or_empty", "a VARCHAR(9)", &["NULL"], &["''"]),
    ("null_or_n", "a VARCHAR(9), b TEXT", &["NULL, NULL"], &["'N', 'N'"]),
    ("null_or_zero", "a INT", &["NULL"], &["0"]),
    ("null_or_empty_blob", "a BLOB", &["NULL"], &["''"]),
    ("null_moves", "a INT, b INT", &["NULL, 1"], &["1, NULL"]),
    ("letter_case", "a VARCHAR(9) NOT NULL", &["'abc'"], &["'Abc'"]),
    ("accent", "a TEXT", &["'e'"], &["'é'"]),
    ("emoji", "a VARCHAR(9)", &["'😀'"], &["'😁'"]),
    ("trailing_space", "a VARCHAR(9)", &["'a'"], &["'a '"]),
    ("trailing_zero_byte", "a VARBINARY(9)", &["x'61'"], &["x'6100'"]),
    ("not_utf8", "a VARBINARY(9), b VARCHAR(9)", &["x'fe', 'é'"], &["x'ff', 'é'"]),
    (
        "charsets",
        "a VARCHAR(9) CHARSET latin1, b VARCHAR(9) CHARSET gbk, c CHAR(9) CHARSET utf16",
        &["'é', '数', '慢'", "'\\\\', '''', 'a'"],
        &["'É', '数', '慢'", "'\\\\', '''', 'A'"],
    ),
    ("text_moves", "a VARCHAR(9), b VARCHAR(9)", &["'ab', 'c'"], &["'a', 'bc'"]),
    ("comma_moves", "a VARCHAR(9), b VARCHAR(9)", &["'a1,', 'b'"], &["'a', '1,b'"]),
    ("digit_moves", "a INT, b INT", &["12, 3"], &["1, 23"]),
    ("two_like_changes", "a INT", &["1", "1"], &["2", "2"]),
    ("values_trade_rows", "a INT", &["1", "2"], &["2", "1"]),
    ("same_crc32", "a VARCHAR(9)", &["'plumless'"], &["'buckeroo'"]),
    ("float_last_bit", "a FLOAT", &["1", "3.4028234e38"], &["1.0000001", "3.4028232e38"]),
    ("double_last_bit", "a DOUBLE", &["-2.2250738585072014e-308"], &["-2.225073858507202e-308"]),
    (
        "decimal_last_digit",
        "a DECIMAL(65, 30)",
        &["1e0 + 0", "12345678901234567890.000000000000000000001"],
        &["2", "12345678901234567890"],
    ),
    (
        "bigint_last_digit",
        "a BIGINT UNSIGNED",
        &["18446744073709551615"],
        &["18446744073709551614"],
    ),
    ("bit", "a BIT(64)", &["x'8000000000000001'"], &["x'8000000000000000'"]),
    (
        "microsecond",
        "a DATETIME(6), b TIME(6)",
        &["'2024-01-01 00:00:00.000001', '-0:0:0.000001'"],
        &["'2024-01-01', 0"],
    ),
    (
        "zero_date",
        "a DATE, b TIMESTAMP NULL, c YEAR",
        &["'0000-00-00', 0, 0"],
        &["NULL, NULL, NULL"],
    ),
    // The target's time zone is three hours on, so there the same text is another moment.
    ("time_zone", "a TIMESTAMP NULL", &["'2024-01-01 12:00:00'"], &["'2024-01-01 12:00:00'"]),
    ("json_null", "a JSON", &["'null'", "'[1]'"], &["NULL", "'[\"1\"]'"]),
    (
        "json_lookalikes",
        "a JSON",
        &[
            "JSON_ARRAY(DATE '2024-02-29', '2024-02-29')",
            "JSON_OBJECT('', '2024-02-29', 'a.b', JSON_OBJECT('😀', TIME '-01:02:03', '\"', 'a:b:c'))",
            "CAST(TIMESTAMP '2024-02-29 01:02:03' AS JSON)",
            "JSON_ARRAY(_binary 'a', '0000-00-00')",
            "'[\"2024-02-29\"]'",
        ],
        &[
            "JSON_ARRAY('2024-02-29', DATE '2024-02-29')",
            "JSON_OBJECT('', '2024-02-29', 'a.b', JSON_OBJECT('😀', '-01:02:03.000000', '\"', 'a:b:c'))",
            "'\"2024-02-29 01:02:03.000000\"'",
            "JSON_ARRAY('base64:type15:YQ==', '0000-00-00')",
            "JSON_ARRAY(DATE '2024-02-29')",
        ],
    ),
    ("no_member_or_empty", "a ENUM('x', ''), b SET('', 'x')", &["0, 0", "2, 1"], &["2, 0", "2, 0"]),
    ("enum_and_set", "a ENUM('2', '1'), b SET('x', 'y')", &["'1', ''"], &["'2', NULL"]),
    ("geometry", "a GEOMETRY", &["POINT(1, 2)"], &["POINT(1, 2.0000000000000004)"]),
    (
        "end_of_long_blob",
        "a LONGBLOB",
        &["CONCAT(REPEAT('x', 999999), 'a')"],
        &["CONCAT(REPEAT('x', 999999), 'b')"],
    ),
];

/// Fills each case's table twice: with a primary key, and with no key.
fn fill(server: &Mysql, is_source: bool) {
    let mut sql = String::from(
        "SET sql_mode = ''; CREATE DATABASE l CHARSET utf8mb4 COLLATE utf8mb4_general_ci; USE l;",
    );
    for (name, columns, source_rows, target_rows) in CASES {
        let rows = if is_source { source_rows } else { target_rows };
        let rows: Vec<_> = rows.iter().zip(1..).map(|(row, id)| format!("({id}, {row})")).collect();
        for (table, id) in
            [(name.to_string(), "INT PRIMARY KEY"), (format!("{name}_keyless"), "INT")]
        {
            sql += &format!(
                "CREATE TABLE {table} (id {id}, {columns}); INSERT INTO {table} VALUES {};",
                rows.join(", ")
            );
        }
    }
    sql += "CREATE TABLE twins (a INT); CREATE TABLE same_moment (a TIMESTAMP NULL);
            SET time_zone = '+00:00'; INSERT INTO same_moment VALUES ('2024-01-01 12:00:00');";
    sql += if is_source {
        "INSERT INTO twins VALUES (1), (1), (3)"
    } else {
        "INSERT INTO twins VALUES (2), (2), (3), (3), (3)"
    };
    server.exec(&sql);
}

#[test]
fn each_lookalike_is_found_and_repaired_from_5_7_into_8_4() {
    let [source, target] = Mysql::start_all([
        Mysql::builder(V5_7).option("--default-time-zone=+00:00"),
        Mysql::builder(V8_4).option("--default-time-zone=+03:00"),
    ]);
    fill(&source, true);
    fill(&target, false);

    let found = verify(&source, &target, "--tables l.* --json").exits(1);
    for (name, _, rows, _) in CASES {
        let rows = rows.len() as u64;
        assert_eq!(found.counts(name), [0, 0, rows], "{:#}", found.table(name));
        assert_eq!(found.counts(&format!("{name}_keyless")), [rows, rows, 0], "{name}");
    }
    assert_eq!(found.counts("twins"), [2, 4, 0]);
    assert_eq!(found.table("same_moment")["status"], "equal");
    verify(&source, &target, "--tables l.trailing_space l.float_last_bit")
        .exits(1)
        .says("changed    id = 1")
        .says("a: 'a' on the source, 'a ' on the target")
        .says("a: 1.0 on the source, 1.0000001192092896 on the target");

    verify(&source, &target, "--tables l.json_lookalikes")
        .exits(1)
        .says(r#"'["2024-02-29"]' on the source, '[date"2024-02-29"]' on the target"#);
    // 5.7 spells the paths of these names in another way, which only a key lets verify see past.
    for server in [&source, &target] {
        server.exec("DELETE FROM l.json_lookalikes_keyless WHERE id = 2");
    }

    let gtids = target.gtid_executed();
    verify(&source, &target, "--tables l.* --repair").exits(0).says("its GTID set is unchanged");
    target.assert_same_data(&source);
    assert_eq!(target.gtid_executed(), gtids);
    verify(&source, &target, "--tables l.*").exits(0);
    for query in [
        "SELECT CONCAT_WS(' ', JSON_TYPE(a->'$[0]'), JSON_TYPE(a->'$[1]'), JSON_TYPE(a->'$.\"a.b\".\"\\\\\"\"')) \
         FROM l.json_lookalikes ORDER BY id",
        "SELECT CONCAT(a + 0, b + 0) FROM l.no_member_or_empty_keyless ORDER BY id",
    ] {
        assert_eq!(target.column(query), source.column(query), "{query}");
    }

    // The two versions print this document differently.
    for server in [&source, &target] {
        server.exec("UPDATE l.json_null SET a = '[1.0]'");
    }
    verify(&source, &target, "--tables l.json_null").exits(0);
}

#[test]
fn every_workloads_rows_are_restored_exactly_into_empty_tables() {
    let [source, target] = Mysql::start_all([V9_6, V9_6]);
    target.follow(&source);
    source.run_all_workloads();
    target.wait_for(&source.gtid_executed());
    let tables = "SELECT CONCAT('TRUNCATE `', table_schema, '`.`', REPLACE(table_name, '`', '``'), '`;') \
                  FROM information_schema.tables WHERE table_schema LIKE 'w\\_%' AND table_type = 'BASE TABLE'";
    unlogged(&target, &format!("SET foreign_key_checks = 0; {}", target.column(tables).concat()));
    for trigger in ["ai", "bu", "ad"] {
        unlogged(&target, &format!("DROP TRIGGER w_cascades_triggers.accounts_{trigger}"));
    }

    verify(&source, &target, "--tables *.* --repair").exits(0);
    target.assert_same_data(&source);
    let types = "SELECT CONCAT_WS(' ', JSON_TYPE(j->'$[0]'), JSON_TYPE(j->'$.amount'), JSON_TYPE(j->'$.raw')) \
                 FROM w_json_values.docs WHERE id BETWEEN 10 AND 12";
    assert_eq!(target.column(types), ["OBJECT DECIMAL", "DATE", "OBJECT BLOB"]);
}

#[test]
fn schema_differences_that_matter_are_reported_and_invisible_columns_are_compared() {
    let [source, target] = Mysql::start_all([V8_0, V8_4]);
    source.exec(
        "CREATE DATABASE s; USE s;
         CREATE TABLE gone (a INT);
         CREATE TABLE harmless (id INT(5) PRIMARY KEY, a INT DEFAULT 1, u INT, KEY (a), UNIQUE one (u)) COMMENT 'x';
         CREATE TABLE hidden (id INT PRIMARY KEY, a INT INVISIBLE DEFAULT 1);
         CREATE TABLE columns (id INT PRIMARY KEY, a INT, b INT, c INT NOT NULL, d DATE, e INT UNIQUE);
         CREATE TABLE recoded (id VARCHAR(9) COLLATE utf8mb4_bin PRIMARY KEY, a VARCHAR(9) CHARSET latin1);
         CREATE TABLE narrow (id INT PRIMARY KEY, a VARCHAR(9));
         INSERT INTO hidden VALUES (1);
         INSERT INTO columns VALUES (1, 1, 1, 1, NULL, 1);
         INSERT INTO recoded VALUES ('a', 'é'), ('B', 'ü');
         INSERT INTO narrow VALUES (1, 'too long'), (2, 'ok')",
    );
    target.exec(
        "CREATE DATABASE s; USE s;
         CREATE TABLE stray (a INT);
         CREATE TABLE harmless (id INT PRIMARY KEY, a INT DEFAULT 2, u INT, UNIQUE two (u)) AUTO_INCREMENT = 9;
         CREATE TABLE hidden (id INT PRIMARY KEY, a INT INVISIBLE DEFAULT 2);
         CREATE TABLE columns (id INT PRIMARY KEY, c INT, b BIGINT, d INT, e INT, f INT);
         CREATE TABLE recoded (id VARCHAR(9) PRIMARY KEY, a VARCHAR(9));
         CREATE TABLE narrow (id INT PRIMARY KEY, a VARCHAR(2));
         INSERT INTO hidden VALUES (1);
         INSERT INTO columns VALUES (1, 1, 2, 1, 1, 1);
         INSERT INTO recoded VALUES ('a', 'é'), ('B', 'u')",
    );

    let found = verify(&source, &target, "--tables s.* --json")
        .exits(1)
        .says("the table is missing from the target")
        .says("the table is only on the target")
        .says("column a is missing from the target")
        .says("column b is int on the source and bigint on the target")
        .says("column c is int NOT NULL on the source and int on the target")
        .says(
            "column d is date on the source and int on the target, so its values were not compared",
        )
        .says("column f is only on the target")
        .says("the columns are in another order")
        .says("unique key (e) is missing from the target")
        .says("column a is varchar(9) latin1_swedish_ci on the source");
    assert_eq!(found.table("harmless")["status"], "equal");
    for table in ["hidden", "columns", "recoded"] {
        assert_eq!(found.counts(table), [0, 0, 1], "{table}");
    }

    verify(&source, &target, "--tables s.* --repair")
        .exits(1)
        .says("Not repaired: make the tables' columns and unique keys the same first")
        .says("Not repaired: the target stores it differently");
    assert_eq!(target.value("SELECT a FROM s.hidden"), "1");
    assert_eq!(target.column("SELECT a FROM s.recoded ORDER BY id"), ["é", "ü"]);
    assert_eq!(target.column("SELECT a FROM s.narrow"), ["ok"]);
    assert_eq!(target.value("SELECT b FROM s.columns"), "2");
}
