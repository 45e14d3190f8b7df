//! The insides of CREATE TABLE and ALTER TABLE.

use binrelay_sandbox::{Mysql, Version};

use super::logged;
use crate::client::{Interrupt, Server};
use crate::config::ClientTls;
use crate::ddl::alter::Place;
use crate::ddl::{Clause, CreateTable, Element, TableName};
use crate::schema;
use crate::tables::open_session;

fn created(text: &str) -> CreateTable {
    logged(&[], text.as_bytes()).created_table().unwrap_or_else(|| panic!("{text}")).clone()
}

fn clauses(text: &str) -> Vec<Clause> {
    logged(&[], format!("ALTER TABLE t {text}").as_bytes()).clauses().into()
}

#[test]
fn each_clause_of_an_alter_is_told_apart() {
    let text = "ADD (a INT, b TEXT), CHANGE `drop` c ENUM('x,', 'ADD y') FIRST, DROP d, DROP PRIMARY KEY, \
                RENAME COLUMN e TO f, ALTER g DROP DEFAULT, COMMENT 'DROP PARTITION p', LOCK = NONE, RENAME u";
    let all = clauses(text);

    assert!(matches!(&all[..2], [Clause::Add(..), Clause::Add(..)]), "{all:?}");
    let Clause::Change { from, to, place: Some(Place::First) } = &all[2] else { panic!("{all:?}") };
    assert_eq!(
        (&from[..], &to.data_type.members[..]),
        ("drop", &[b"x,".to_vec(), b"ADD y".into()][..])
    );
    let rest = [
        Clause::DropColumn("d".into()),
        Clause::DropIndex("PRIMARY".into()),
        Clause::RenameColumn { from: "e".into(), to: "f".into() },
        Clause::SetDefault { column: "g".into(), default: None },
        Clause::Options(Default::default()),
        Clause::Physical,
        Clause::RenameTable(TableName::new("d", "u")),
    ];
    assert_eq!(all[3..], rest);
}

#[test]
fn only_some_work_on_partitions_moves_rows() {
    for text in [
        "DROP PARTITION a, b",
        "TRUNCATE PARTITION ALL",
        "EXCHANGE PARTITION p WITH TABLE u",
        "IMPORT TABLESPACE",
        "REORGANIZE PARTITION a, b INTO (PARTITION a VALUES IN (1))",
    ] {
        assert_eq!(clauses(text), [Clause::MoveRows], "{text}");
    }
    for text in [
        "COALESCE PARTITION 2",
        "REORGANIZE PARTITION a INTO (PARTITION b VALUES LESS THAN (9))",
        "/*!50100 PARTITION BY KEY (a, b) */",
        "ORDER BY a, b",
    ] {
        assert_eq!(clauses(text), [Clause::Physical], "{text}");
    }
}

#[test]
fn what_is_not_understood_is_marked_and_the_rest_is_read() {
    assert!(matches!(
        clauses("POLISH a (1, 2), DROP b")[..],
        [Clause::Unknown(_), Clause::DropColumn(_)]
    ));

    let text = "CREATE TABLE t (a INT SHINY, b TENSOR(3), c INT) GLOSSY";
    let table = created(text);
    assert_eq!(
        Vec::from_iter(table.unknown.iter().map(|span| &text[span.clone()])),
        ["SHINY", "b TENSOR(3)", "GLOSSY"]
    );
    assert!(matches!(table.elements[2].0, Element::Column(_)));
}

#[test]
fn only_a_query_fills_a_new_table() {
    assert!(created("CREATE TABLE t (a INT) IGNORE (SELECT 1)").has_query);
    assert!(created("CREATE TABLE t AS TABLE u").has_query);
    assert!(!created("CREATE TABLE e.table (a INT REFERENCES e.table (a))").has_query);
    assert!(!created("CREATE TABLE t (`select` INT COMMENT 'SELECT') PARTITION BY LIST (a) (PARTITION p VALUES IN (1))").has_query);
}

#[test]
fn an_expression_reads_the_time_zone_only_through_a_timestamp() {
    let reads = |more: &str| {
        created(&format!("CREATE TABLE t (at TIMESTAMP, day DATE, {more})")).reads_time_zone()
    };
    assert!(
        reads("d DATE AS (DATE(At))")
            && reads("KEY ((HOUR(`at`)))")
            && reads("CHECK (UNIX_TIMESTAMP(day) > 0)")
    );
    assert!(
        !reads("d INT AS (YEAR(day)) COMMENT '`at`'")
            && !reads("d TEXT AS ('unix_timestamp(`at`)')")
    );
}

#[test]
fn an_event_is_disabled_whatever_its_body_says() {
    let disabled = |text: &str| {
        let rewritten =
            logged(&[], text.as_bytes()).with_event_disabled(text.as_bytes(), "REPLICA");
        String::from_utf8_lossy(&rewritten).split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        disabled(
            "CREATE EVENT e ON SCHEDULE EVERY 1 DAY COMMENT 'ENABLE' DO ALTER TABLE t ENABLE KEYS"
        ),
        "CREATE EVENT e ON SCHEDULE EVERY 1 DAY DISABLE ON REPLICA COMMENT 'ENABLE' DO ALTER TABLE t ENABLE KEYS"
    );
    assert_eq!(disabled("ALTER EVENT e ENABLE"), "ALTER EVENT e DISABLE ON REPLICA");
    assert_eq!(disabled("ALTER EVENT e DO SELECT 1"), "ALTER EVENT e DO SELECT 1");
}

#[test]
fn every_table_of_the_workloads_reads_as_the_server_describes_it() {
    for server in Mysql::start_all([Version::V5_7, Version::V8_4, Version::V9_6]) {
        server.run_all_workloads();
        let source =
            Server::new("source", &server.admin_url().parse().unwrap(), &ClientTls::default());
        let mut session = open_session(&source, &Interrupt::default()).unwrap();
        let tables =
            schema::load_all(&mut session, |name| !name.database.ends_with("_schema")).unwrap();
        assert!(tables.len() > 50, "{}", tables.len());
        for table in tables {
            let (parsed, text) =
                (&table.definition.parsed, String::from_utf8_lossy(&table.definition.text));
            assert!(parsed.unknown.is_empty(), "{text}");
            let described = server.column(&format!(
                "SELECT CONCAT(column_name, ' ', REPLACE(data_type, 'geometrycoll', 'geomcoll'), ' ', is_nullable) \
                 FROM information_schema.columns WHERE table_schema = {} AND table_name = {} ORDER BY ordinal_position",
                binrelay_protocol::quote::text(&table.name.database),
                binrelay_protocol::quote::text(&table.name.table),
            ));
            let read = parsed.columns().map(|column| {
                let nullable = if column.nullable == Some(false) { "NO" } else { "YES" };
                format!("{} {} {nullable}", column.name, column.data_type.name)
            });
            assert_eq!(Vec::from_iter(read), described, "{text}");
        }
    }
}

#[test]
fn odd_spellings_that_mysql_takes_are_understood() {
    let all = clauses(
        "ADD FOREIGN KEY (a DESC) REFERENCES p (id), ADD c DECIMAL(10.2), AUTO_INCREMENT = 1.0 MAX_ROWS = 100.5",
    );
    assert!(matches!(all[..], [Clause::Add(..), Clause::Add(..), Clause::Options(_)]), "{all:?}");
}
