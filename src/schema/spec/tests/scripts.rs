//! What random statements do not reach. The rig compares every known table with the server's.

use binrelay_sandbox::{Mysql, Version};

use super::rig::Rig;
use crate::ddl::TableName;
use crate::schema::spec::{DatabaseState, TableSpec, TableState};

/// On one server, since starting it takes longer than they do.
pub fn run(rig: &mut Rig) {
    let scripts = [
        temporary_tables_leave_real_ones_alone,
        if_not_exists_creates_only_with_proof,
        an_unknown_default_leaves_a_table_incomplete,
        text_that_the_server_wrote_is_utf8,
        shown_members_are_doubted_until_redefined,
        convert_to_keeps_the_bytes_of_members,
        a_timestamp_in_the_primary_key_gets_no_default,
        foreign_keys_follow_an_unknown_parent,
        a_dump_makes_children_first,
        only_whole_stored_values_stand_in_for_a_primary_key,
        a_procedure_alters_real_tables,
        a_drop_that_fails_part_way_is_doubted,
    ];
    for script in scripts {
        run_all(rig, "SET NAMES utf8mb4; CREATE DATABASE d CHARSET latin1; USE d");
        script(rig);
        rig.must("DROP DATABASE d");
    }
}

fn run_all(rig: &mut Rig, script: &str) {
    script.split(';').for_each(|sql| rig.must(sql.trim()));
}

fn name(table: &str) -> TableName {
    TableName::new("d", table)
}

#[track_caller]
fn known(rig: &Rig, table: &str) -> TableSpec {
    match rig.schema.table(&name(table)) {
        TableState::Known(spec) => spec,
        other => panic!("{table} is {other:?}"),
    }
}

#[track_caller]
fn assert_unknown(rig: &Rig, table: &str, reason: &str) {
    let state = rig.schema.table(&name(table));
    assert!(
        matches!(&state, TableState::Unknown(why) if why.contains(reason)),
        "{table} is {state:?}"
    );
}

/// As if the database were older than the log.
fn forget(rig: &mut Rig) {
    rig.schema.forget_tables("d");
    rig.schema.set_database("d".into(), DatabaseState::default());
}

fn temporary_tables_leave_real_ones_alone(rig: &mut Rig) {
    run_all(rig, "CREATE TABLE t (a INT); CREATE TABLE u (a INT)");
    let real = known(rig, "t");
    run_all(
        rig,
        "CREATE TEMPORARY TABLE t (z CHAR(3)) CHARSET ucs2; ALTER TABLE t ADD y INT;
         CREATE TABLE like_t LIKE t; DROP TABLE t",
    );
    assert_eq!(known(rig, "t"), real);
    assert!(!known(rig, "like_t").is_complete(), "the log does not have its character set");

    run_all(
        rig,
        "SET binlog_format = STATEMENT; CREATE TEMPORARY TABLE t (z INT); DROP TABLE t;
         CREATE TEMPORARY TABLE only (z INT); ALTER TABLE only RENAME t",
    );
    assert_eq!((known(rig, "t"), rig.schema.table(&name("only"))), (real, TableState::Absent));
    run_all(
        rig,
        "CREATE TABLE like_again LIKE t; CREATE INDEX i ON t (z); CREATE TABLE filled SELECT a FROM u;
         DROP TEMPORARY TABLE t; SET binlog_format = ROW",
    );
    assert_unknown(rig, "t", "temporary");
    assert_unknown(rig, "like_again", "temporary");
    assert_unknown(rig, "filled", "logged as a statement");
}

const CONDITIONAL: &str = "CREATE DATABASE IF NOT EXISTS d CHARSET ucs2;
    CREATE TABLE IF NOT EXISTS d.old (b INT); CREATE TABLE IF NOT EXISTS d.v (b INT);
    CREATE TABLE IF NOT EXISTS d.new (b INT); CREATE TABLE IF NOT EXISTS d.plain (b INT) ENGINE MyISAM";

fn assert_only_proven_tables_are_known(rig: &Rig) {
    assert_eq!(rig.schema.database("d"), DatabaseState::default());
    let touched = Vec::from_iter(rig.schema.tables.keys().map(|name| &*name.table));
    assert_eq!(touched, if rig.version == Version::V5_7 { &[][..] } else { &["new"] });
}

fn if_not_exists_creates_only_with_proof(rig: &mut Rig) {
    run_all(rig, "CREATE TABLE old (a INT); CREATE VIEW v AS SELECT 1");
    forget(rig);
    run_all(rig, CONDITIONAL);
    run_all(rig, "ALTER TABLE old DISABLE KEYS; ALTER TABLE old PARTITION BY HASH (a)");
    assert_only_proven_tables_are_known(rig);
}

#[test]
fn a_replica_logs_the_same_proof() {
    let [source, replica] = Mysql::start_all([Version::V8_0, Version::V8_4]);
    replica.follow(&source);
    source.exec("CREATE DATABASE d; CREATE TABLE d.old (a INT); CREATE VIEW d.v AS SELECT 1");
    replica.wait_for(&source.gtid_executed());
    let mut rig = Rig::new(&replica);
    rig.schema.is_listed = false;

    source.exec(CONDITIONAL);
    source.exec(
        "CREATE DATABASE IF NOT EXISTS e; DROP TABLE IF EXISTS e.t; CREATE TABLE e.t (a TEXT)",
    );
    source.exec("ALTER TABLE e.t ADD b INT");
    replica.wait_for(&source.gtid_executed());
    assert!(rig.catch_up().known.contains(&TableName::new("e", "t")));
    assert!(matches!(rig.schema.table(&TableName::new("e", "t")), TableState::Known(_)));
    rig.finish();
    assert!(rig.schema.database("e").is_listed);
    rig.schema.forget_tables("e");
    assert_only_proven_tables_are_known(&rig);
}

fn an_unknown_default_leaves_a_table_incomplete(rig: &mut Rig) {
    forget(rig);
    run_all(
        rig,
        "CREATE TABLE t (a VARCHAR(5), b TEXT(10) CHARSET ascii, c BLOB); CREATE TABLE sized (a TEXT(100));
         CREATE TABLE own (a CHAR(2)) CHARSET utf8mb4",
    );
    let columns = known(rig, "t").table(&name("t")).columns;
    assert_eq!(Vec::from_iter(columns.iter().map(|it| it.collation)), [None, Some(11), Some(63)]);
    assert!(!known(rig, "t").is_complete() && known(rig, "own").is_complete());
    assert_unknown(rig, "sized", "depends on a character set");
    run_all(
        rig,
        "ALTER TABLE t CONVERT TO CHARSET utf8mb4; ALTER DATABASE d CHARSET ascii; CREATE TABLE later (a TEXT)",
    );
    assert_unknown(rig, "t", "converted from");
    assert!(known(rig, "later").is_complete());
}

fn text_that_the_server_wrote_is_utf8(rig: &mut Rig) {
    run_all(
        rig,
        "CREATE TABLE t (`é` INT); CREATE TABLE remarks (a INT COMMENT 'é'); SET NAMES latin1;
         CREATE TABLE `café` SELECT * FROM t; CREATE TABLE u SELECT * FROM remarks",
    );
    known(rig, "u");
    if rig.version == Version::V5_7 {
        assert_unknown(rig, "café", "if the server wrote it");
    } else {
        assert_eq!(known(rig, "café").table(&name("café")).columns[0].name, "é");
    }
    // The second byte of this character is that of a backslash.
    run_all(rig, "SET NAMES sjis; CREATE TABLE `表` (a ENUM('表') DEFAULT '表') CHARSET utf8mb4");
    known(rig, "表");
    // In UTF-8, it ends in a byte that begins a character of gbk, and then comes a quote.
    run_all(rig, "SET NAMES gbk; CREATE TABLE filled SELECT * FROM `表`");
    assert_ne!(rig.schema.table(&name("filled")), TableState::Absent);
}

fn shown_members_are_doubted_until_redefined(rig: &mut Rig) {
    rig.must("CREATE TABLE t (a ENUM('😀') CHARSET utf8mb4, b ENUM('?'))");
    assert_eq!(known(rig, "t").table(&name("t")).columns[0].members, ["😀".as_bytes()]);
    assert!(known(rig, "t").doubtful_columns().is_empty());
    rig.read_from_server(&name("t"));
    rig.must("ALTER TABLE t ADD c INT");
    assert_eq!(known(rig, "t").doubtful_columns(), ["a"]);
    rig.must("ALTER TABLE t MODIFY a ENUM('?') CHARSET utf8mb4");
    assert!(known(rig, "t").doubtful_columns().is_empty());
}

fn convert_to_keeps_the_bytes_of_members(rig: &mut Rig) {
    run_all(rig, "CREATE TABLE t (a ENUM('a', 'zé')); ALTER TABLE t CONVERT TO CHARSET utf8mb4");
    assert_eq!(known(rig, "t").table(&name("t")).columns[0].members, [&b"a"[..], b"z\xE9"]);
    run_all(
        rig,
        "CREATE TABLE u (a ENUM('m', '1') DEFAULT 1); ALTER TABLE u CONVERT TO CHARSET utf8",
    );
    assert_unknown(rig, "u", "which member is the default");
    run_all(
        rig,
        "CREATE TABLE v (a INT); ALTER TABLE v ADD b TEXT BINARY ASCII, CONVERT TO CHARSET cp1251",
    );
    assert_unknown(rig, "v", "both redefined and converted");
}

fn a_timestamp_in_the_primary_key_gets_no_default(rig: &mut Rig) {
    run_all(
        rig,
        "SET @was = @@explicit_defaults_for_timestamp, explicit_defaults_for_timestamp = 0;
         CREATE TABLE t (a TIMESTAMP, b TIMESTAMP, PRIMARY KEY (b));
         SET explicit_defaults_for_timestamp = @was",
    );
    assert!(known(rig, "t").create_statement("t").contains("`b` timestamp NOT NULL,"));
}

fn foreign_keys_follow_an_unknown_parent(rig: &mut Rig) {
    rig.must("CREATE TABLE p (id INT PRIMARY KEY)");
    forget(rig);
    run_all(
        rig,
        "CREATE TABLE c (p INT, FOREIGN KEY (p) REFERENCES p (id)) CHARSET ascii;
         ALTER TABLE p CHANGE id k INT; RENAME TABLE p TO q, c TO e; CREATE TABLE twin LIKE q",
    );
    let sql = known(rig, "e").create_statement("e");
    assert!(sql.contains("CONSTRAINT `e_ibfk_1` FOREIGN KEY (`p`) REFERENCES `q` (`k`)"), "{sql}");
    assert_unknown(rig, "q", "older than the log");
    assert_unknown(rig, "twin", "like d.q");
}

fn only_whole_stored_values_stand_in_for_a_primary_key(rig: &mut Rig) {
    // It logs no keys, and 5.7.20 crashes on the first table.
    if rig.version == Version::V5_7 {
        return;
    }
    rig.must("CREATE TABLE t (a TINYTEXT NOT NULL, b INT AS (1) NOT NULL, UNIQUE (a(9)), UNIQUE (b), UNIQUE (a(255)))");
    rig.must("CREATE TABLE u (a INT, b INT AS (1) NOT NULL UNIQUE)");
    for (table, key) in [("t", &[0][..]), ("u", &[])] {
        rig.compare_table_map(&name(table));
        let parts = known(rig, table).table(&name(table)).primary_key;
        assert_eq!(Vec::from_iter(parts.iter().map(|part| part.column)), key);
    }
}

fn a_dump_makes_children_first(rig: &mut Rig) {
    run_all(rig, "SET foreign_key_checks = 0; CREATE TABLE c (a INT, b INT, FOREIGN KEY (a) REFERENCES p (id));
         CREATE TABLE p (id INT PRIMARY KEY); ALTER TABLE c ADD FOREIGN KEY (b) REFERENCES p (id);
         SET foreign_key_checks = 1; RENAME TABLE p TO q");
    let sql = known(rig, "c").create_statement("c");
    assert!(sql.contains("CONSTRAINT `c_ibfk_2` FOREIGN KEY (`b`) REFERENCES `q` (`id`)"), "{sql}");
}

/// From 8.0 on, these are flagged as if they used a temporary table.
fn a_procedure_alters_real_tables(rig: &mut Rig) {
    rig.must("CREATE PROCEDURE p() BEGIN DROP TABLE IF EXISTS t; CREATE TABLE t (a TEXT); ALTER TABLE t ADD b INT; END");
    rig.must("CALL p()");
    assert!(known(rig, "t").is_complete());
}

fn a_drop_that_fails_part_way_is_doubted(rig: &mut Rig) {
    rig.must("CREATE TABLE t (a INT)");
    assert!(!rig.run("DROP TABLE t, missing").is_accepted);
    if rig.version == Version::V5_7 {
        assert_unknown(rig, "t", "error 1051");
    } else {
        known(rig, "t");
    }
}
