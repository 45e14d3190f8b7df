//! The exact JSON of each kind of value.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use binrelay_sandbox::{Hub, Mysql, Session, Version};
use serde_json::{Value, json};

use crate::{BINRELAY, Change, commit, fetch, source};

struct Stream {
    source: Mysql,
    hub: Hub,
    consumer: Session,
}

impl Stream {
    fn start(version: Version) -> Self {
        let source = source(version);
        let hub = Hub::relay(BINRELAY, &source.repl_url());
        commit(&source, &hub, "CREATE DATABASE d");
        let mut consumer = hub.session();
        consumer.exec("CREATE SUBSCRIPTION s FROM NOW");
        Self { source, hub, consumer }
    }

    /// The row changes that `sql` makes.
    fn run(&mut self, sql: &str) -> Vec<Change> {
        commit(
            &self.source,
            &self.hub,
            &format!("SET NAMES utf8mb4; SET sql_mode = ''; USE d; {sql}"),
        );
        let changes = fetch(&mut self.consumer, "FETCH 100000 FROM s").changes;
        // An error only ends a batch.
        assert!(fetch(&mut self.consumer, "FETCH 1 FROM s").changes.is_empty());
        changes.into_iter().filter(|change| change.op != "ddl").collect()
    }
}

fn after<'a>(change: &'a Change, column: &str) -> &'a str {
    change.after.as_ref().unwrap()[column].get()
}

/// A column's type, a value in SQL, and its JSON.
pub const TYPES: &[[&str; 3]] = &[
    ["YEAR", "2024", "2024"],
    ["INT", "-1", "-1"],
    ["BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615"],
    ["BIT(64)", "18446744073709551615", "18446744073709551615"],
    ["DECIMAL(20,4)", "-12.5", r#""-12.5000""#],
    ["FLOAT", "0.1", "0.1"],
    ["DOUBLE", "3", "3.0"],
    ["DOUBLE", "1e300", "1e300"],
    ["DATE", "'0000-00-00'", r#""0000-00-00""#],
    ["TIME(2)", "'-100:02:03.5'", r#""-100:02:03.50""#],
    ["DATETIME(3)", "'2024-02-29 03:00:00.25'", r#""2024-02-29 03:00:00.250""#],
    ["TIMESTAMP NULL", "'2024-02-29 03:00:00+08:00'", r#""2024-02-28T19:00:00Z""#],
    ["TIMESTAMP NULL", "0", r#""0000-00-00T00:00:00Z""#],
    [
        "POINT",
        "ST_SRID(POINT(0, 0), 3857)",
        r#"{"srid":3857,"wkb":"AQEAAAAAAAAAAAAAAAAAAAAAAAAA"}"#,
    ],
    ["JSON", r#"'{"b": [1.0, null], "a": "\\n"}'"#, r#""{\"a\": \"\\n\", \"b\": [1.0, null]}""#],
    ["CHAR(4) CHARSET latin1", "'é€ '", r#""é€""#],
    ["CHAR(4) CHARSET utf16", "'😀a '", r#""😀a""#],
    ["CHAR(4) CHARSET utf32", "'😀 '", r#""😀""#],
    ["VARCHAR(4) CHARSET cp1250", "x'4181'", r#"{"charset":"cp1250","base64":"QYE="}"#],
    ["BINARY(3)", "x'ff'", r#""/wAA""#],
    ["ENUM('x', 'é') CHARSET latin1", "'é'", r#""é""#],
    ["ENUM('x', 'é') CHARSET ucs2", "'é'", r#""é""#],
    ["ENUM('x')", "'other'", r#""""#],
    ["SET('r', 'w', '执')", "'执,r'", r#""r,执""#],
    ["TEXT", "NULL", "null"],
];

#[test]
fn each_value_has_its_documented_json() {
    let mut stream = Stream::start(Version::V8_4);
    the_envelope_is_debeziums(&mut stream);
    types_are_exact(&mut stream);
    images_hold_only_what_was_logged_and_can_be_selected(&mut stream);
    partial_json_updates_give_the_document_that_select_gives(&mut stream);
    rows_that_were_rolled_back_do_not_show(&mut stream);
}

fn the_envelope_is_debeziums(stream: &mut Stream) {
    stream.run("CREATE TABLE t (id INT PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'old')");
    let gtid = "3e11fa47-71ca-11e1-9e33-c80aa9429562:tag:7";
    let session =
        format!("SET gtid_next = '{gtid}'; SET original_commit_timestamp = 1700000000123456");
    commit(&stream.source, &stream.hub, &format!("{session}; UPDATE d.t SET v = 'new'"));
    let mut change: Value =
        serde_json::from_str(&stream.consumer.row("FETCH 9 FROM s")["Change"]).unwrap();
    assert!(change["ts_ms"].take().as_u64().unwrap() > 1_700_000_000_123);
    let expected = json!({
        "op": "u", "before": {"id": 1, "v": "old"}, "after": {"id": 1, "v": "new"}, "ts_ms": null,
        "source": {"db": "d", "table": "t", "gtid": gtid, "ts_ms": 1_700_000_000_123_u64},
    });
    assert_eq!(change, expected);

    let changes = stream.run("DELETE FROM t; TRUNCATE t");
    assert_eq!(changes.iter().map(Change::summary).collect::<Vec<_>>(), ["d1", "t t"]);
    assert!(changes[0].after.is_none());

    let latin1 = "SET NAMES latin1; USE d; SET @ddl = x'414c544552205441424c45207420414444206320494e5420434f4d4d454e542027e927'";
    commit(
        &stream.source,
        &stream.hub,
        &format!("{latin1}; SET @ddl = CONVERT(@ddl USING latin1); PREPARE p FROM @ddl; EXECUTE p"),
    );
    let ddl = fetch(&mut stream.consumer, "FETCH 9 FROM s").changes.remove(0).ddl;
    assert_eq!(ddl.unwrap(), "ALTER TABLE t ADD c INT COMMENT 'é'");
}

fn types_are_exact(stream: &mut Stream) {
    let columns: Vec<_> =
        TYPES.iter().enumerate().map(|(at, [kind, ..])| format!("c{at} {kind}")).collect();
    let values: Vec<_> = TYPES.iter().map(|[_, value, _]| *value).collect();
    let changes = stream.run(&format!(
        "CREATE TABLE types ({}); INSERT INTO types VALUES ({})",
        columns.join(", "),
        values.join(", ")
    ));
    for (at, [kind, _, json]) in TYPES.iter().enumerate() {
        assert_eq!(after(&changes[0], &format!("c{at}")), *json, "{kind}");
    }
}

fn images_hold_only_what_was_logged_and_can_be_selected(stream: &mut Stream) {
    let changes = stream.run(
        "CREATE TABLE indexed (id INT PRIMARY KEY DEFAULT 9, a INT, twice INT AS (a * 2), tags JSON,
           KEY ((a + 1)), KEY ((CAST(tags AS CHAR(9) ARRAY))), KEY ((CAST(a AS CHAR(9)))));
         INSERT INTO indexed (id, a, tags) VALUES (1, 2, '[\"x\"]');
         CREATE TABLE sparse (id INT PRIMARY KEY DEFAULT 9, a INT, b INT);
         SET binlog_row_image = MINIMAL;
         INSERT INTO sparse (id, a) VALUES (1, 1); UPDATE sparse SET b = 2, a = NULL; INSERT INTO sparse VALUES ()",
    );
    let images: Vec<_> =
        changes.iter().map(|change| json!([change.before, change.after])).collect();
    let expected = [
        json!([null, {"id": 1, "a": 2, "twice": 4, "tags": "[\"x\"]"}]),
        json!([null, {"id": 1, "a": 1}]),
        json!([{"id": 1}, {"a": null, "b": 2}]),
    ];
    assert_eq!(images[..3], expected);
    assert_eq!(changes[3].op, "c");
}

fn partial_json_updates_give_the_document_that_select_gives(stream: &mut Stream) {
    stream.run(
        r#"CREATE TABLE docs (id INT PRIMARY KEY, first JSON, j JSON);
           INSERT INTO docs VALUES (1, '1', JSON_OBJECT('a b', JSON_ARRAY(1, 2, 3), 'é\"', 'long text', 'k', JSON_OBJECT('n', 1.50),
             'doubles', CAST('[1e15, 123456789012345.6, 1234567890123456.5, 1e-15, 1e-16, 0.00001234, 1e21]' AS JSON), 'pad', REPEAT('p', 2000)))"#,
    );
    for edit in [
        r#"JSON_SET(j, '$."a b"[last]', 7, '$."é\\""', 'short')"#,
        r#"JSON_REMOVE(j, '$."a b"[last-2]', '$.k.n')"#,
        r#"JSON_SET(j, '$.k.zz', 1, '$.k.b', 2, '$."a b"[9]', 3)"#,
        "JSON_REPLACE(j, '$.k[0].b[0]', 5)",
    ] {
        let sql =
            format!("SET binlog_row_value_options = PARTIAL_JSON; UPDATE docs SET j = {edit}");
        let document: String = serde_json::from_str(after(&stream.run(&sql)[0], "j")).unwrap();
        assert_eq!(
            document,
            stream.source.value("SET NAMES utf8mb4; SELECT j FROM d.docs"),
            "{edit}"
        );
    }
    let changes = stream.run(
        "SET binlog_row_value_options = PARTIAL_JSON, binlog_row_image = MINIMAL;
         UPDATE docs SET j = JSON_REMOVE(JSON_SET(j, '$.k.b', 'x'), '$.k.zz')",
    );
    let edits = r#"{"json_diff":[{"op":"replace","path":"$.k.b","value":"\"x\""},{"op":"remove","path":"$.k.zz"}]}"#;
    assert_eq!(after(&changes[0], "j"), edits);
}

fn rows_that_were_rolled_back_do_not_show(stream: &mut Stream) {
    let changes = stream.run(
        "CREATE TABLE kept (id INT PRIMARY KEY); CREATE TABLE plain (id INT PRIMARY KEY) ENGINE = MyISAM;
         BEGIN; INSERT INTO plain VALUES (100); INSERT INTO kept VALUES (1); SAVEPOINT a; INSERT INTO kept VALUES (2);
         CREATE TEMPORARY TABLE scratch (id INT); SAVEPOINT b; INSERT INTO kept VALUES (3); ROLLBACK TO b;
         INSERT INTO kept VALUES (4); ROLLBACK TO A; INSERT INTO kept VALUES (5); COMMIT",
    );
    assert_eq!(changes.iter().map(Change::summary).collect::<Vec<_>>(), ["c100", "c1", "c5"]);
}

#[test]
fn text_of_every_character_set_is_what_mysql_converts_it_to() {
    let mut stream = Stream::start(Version::V9_6);
    every_collation_is_known(&mut stream);
    stream.source.exec(
        "SET sql_log_bin = 0; USE d; CREATE TABLE byte (n INT PRIMARY KEY);
         INSERT INTO byte WITH RECURSIVE s (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s WHERE n < 255) SELECT n FROM s",
    );
    let legacy = "SELECT character_set_name, maxlen FROM information_schema.character_sets
                  WHERE character_set_name NOT RLIKE '^(utf|ucs|binary)'";
    for charset in stream.source.query(legacy) {
        every_code_is_text_or_else_bytes(&mut stream, &charset[0], charset[1].parse().unwrap());
    }
}

fn every_collation_is_known(stream: &mut Stream) {
    let collations = stream
        .source
        .column("SELECT collation_name FROM information_schema.collations WHERE id != 63");
    let each =
        |form: fn(&String) -> String| collations.iter().map(form).collect::<Vec<_>>().join(", ");
    let changes = stream.run(&format!(
        "CREATE TABLE wide ({}); INSERT INTO wide VALUES ({})",
        each(|name| format!("{name} VARCHAR(5) COLLATE {name}")),
        each(|_| "'aéЖ中😀'".into()),
    ));
    let selected = stream.source.row("SET NAMES utf8mb4; SELECT * FROM d.wide");
    for name in &collations {
        assert_eq!(after(&changes[0], name), json!(selected[&name[..]]).to_string(), "{name}");
    }
}

/// One row holds all the codes that convert to Unicode and back. Each other code has its own.
fn every_code_is_text_or_else_bytes(stream: &mut Stream, charset: &str, max_bytes: u8) {
    let shapes = [
        "SELECT CHAR(n) code FROM byte",
        "SELECT CHAR(a.n, b.n) FROM byte a, byte b WHERE a.n > 128 AND b.n >= 64",
        "SELECT CHAR(143, a.n, b.n) FROM byte a, byte b WHERE a.n > 160 AND b.n > 160",
        "SELECT CHAR(a.n, b.n, c.n, d.n) FROM byte a, byte b, byte c, byte d
         WHERE a.n IN (129, 132, 149) AND b.n BETWEEN 48 AND 53 AND c.n BETWEEN 129 AND 254 AND d.n BETWEEN 48 AND 57",
    ];
    let codes = shapes[..max_bytes.into()].join(" UNION ALL ");
    let text = format!("CONVERT(code USING {charset})");
    // In sjis, two codes convert to a backslash, and the ASCII one is given as text.
    let is_exact = match charset {
        "sjis" => format!(
            "code = x'5c' OR code != x'815f' AND code = CAST(CONVERT(CONVERT({text} USING utf32) USING sjis) AS BINARY)"
        ),
        _ => format!(
            "code = CAST(CONVERT(CONVERT({text} USING utf32) USING {charset}) AS BINARY) AND CONVERT({text} USING utf32) != _utf32 x'fffd' COLLATE utf32_bin"
        ),
    };
    let changes = stream.run(&format!(
        "SET group_concat_max_len = 1000000; CREATE TABLE `in_{charset}` (id VARBINARY(4), text MEDIUMTEXT CHARSET {charset});
         INSERT IGNORE INTO `in_{charset}` SELECT IF({is_exact}, '', code) id, GROUP_CONCAT(code SEPARATOR '')
         FROM ({codes}) codes WHERE CHAR_LENGTH({text}) = 1 AND CAST({text} AS BINARY) = code GROUP BY id"
    ));
    let rows = stream.source.query(&format!(
        "SET NAMES utf8mb4; SELECT id, text, CAST(text AS BINARY) FROM d.in_{charset}"
    ));
    let mut logged: BTreeMap<_, _> =
        changes.iter().map(|change| (after(change, "id"), after(change, "text"))).collect();
    for row in rows {
        let [code, stored] = [0, 2].map(|at| BASE64_STANDARD.encode(row.bytes(at).unwrap()));
        let got: Value =
            serde_json::from_str(logged.remove(&format!("\"{code}\"")[..]).unwrap()).unwrap();
        if code.is_empty() {
            assert!(row[1].len() >= 127 && got == row[1], "the text of {charset}");
        } else if stored == code {
            assert_eq!(got, json!({"charset": charset, "base64": stored}));
        }
    }
}
