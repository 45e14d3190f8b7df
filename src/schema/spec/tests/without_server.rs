//! The stored format, the size, and statements that no server logs yet.

use binrelay_protocol::event::{EventType, Header, Query};

use crate::client::Features;
use crate::ddl::{NameCase, TableName};
use crate::schema::spec::{LoggedDdl, Schema, TableState, Touched};

fn apply(schema: &mut Schema, text: &str) -> Touched {
    let query = Query {
        thread_id: 0,
        error_code: 0,
        status_variables: &[],
        database: b"d",
        text: text.as_bytes(),
    };
    let (header, server) = (Header::new(EventType::QUERY, 1), Features::of("8.4.2"));
    schema.apply(&LoggedDdl { query, header, name_case: NameCase::AsWritten, server })
}

fn state(schema: &Schema, table: &str) -> TableState {
    schema.table(&TableName::new("d", table))
}

#[test]
fn the_stored_format_is_plain_json() {
    let mut schema = Schema::default();
    apply(
        &mut schema,
        "CREATE TABLE t (id SERIAL, state ENUM('new', 'paid') DEFAULT 'new', p INT,
         FOREIGN KEY (p) REFERENCES e.p (id) ON DELETE CASCADE) CHARSET latin1",
    );
    let stored = serde_json::json!({"known": {
        "columns": [
            {"name": "id", "type": "bigint", "unsigned": true, "not_null": true, "auto_increment": true},
            {"name": "state", "type": "enum", "members": ["new", "paid"], "collation": "latin1_swedish_ci", "default": {"text": "new"}},
            {"name": "p", "type": "int"},
        ],
        "keys": [
            {"name": "id", "kind": "unique", "parts": [{"column": "id"}]},
            {"name": "p", "parts": [{"column": "p"}], "origin": "foreign_key"},
        ],
        "foreign_keys": [
            {"name": "t_ibfk_1", "columns": ["p"], "parent_database": "e", "parent_table": "p", "parent_columns": ["id"], "on_delete": "cascade"},
        ],
        "collation": "latin1_swedish_ci",
    }});
    assert_eq!(serde_json::to_value(state(&schema, "t")).unwrap(), stored);
    assert_eq!(serde_json::from_value::<TableState>(stored).unwrap(), state(&schema, "t"));
}

#[test]
fn many_tables_take_little_memory_and_add_no_work() {
    let columns = Vec::from_iter(
        (0..20).map(|at| format!("column_number_{at} VARCHAR(255) NOT NULL DEFAULT ''")),
    );
    let create = |number| {
        let key =
            format!("FOREIGN KEY (column_number_1) REFERENCES t{} (column_number_0)", number + 1);
        format!("CREATE TABLE t{number} ({}, {key}) CHARSET utf8mb4", columns.join(", "))
    };
    let rename = |schema: &mut Schema| {
        let there_and_back = || drop(apply(schema, "RENAME TABLE t1 TO u, u TO t1"));
        allocation_counter::measure(there_and_back).count_total
    };
    let mut schema = Schema::default();
    (0..3).for_each(|number| drop(apply(&mut schema, &create(number))));
    let among_few = rename(&mut schema);

    let fill = || (3..203).for_each(|number| drop(apply(&mut schema, &create(number))));
    let bytes_each = allocation_counter::measure(fill).bytes_current / 200;
    assert!(bytes_each < 3800, "{bytes_each}");
    assert!(rename(&mut schema) < among_few + 20);
}

#[test]
fn what_is_not_understood_costs_only_its_own_table() {
    let mut schema = Schema::default();
    for table in ["a", "b", "c"] {
        apply(&mut schema, &format!("CREATE TABLE {table} (id INT)"));
    }
    for (text, table, reason) in [
        ("ALTER TABLE a POLISH id", "a", "POLISH id"),
        ("ALTER TABLE b DROP missing", "b", "column missing"),
        ("CREATE TABLE e (id TENSOR)", "e", "id TENSOR"),
        ("CREATE TABLE f (id CHAR COLLATE klingon_ci)", "f", "klingon_ci"),
    ] {
        let touched = apply(&mut schema, text);
        assert_eq!(
            (touched.tables, touched.is_unreadable),
            (vec![TableName::new("d", table)], false)
        );
        assert!(
            matches!(state(&schema, table), TableState::Unknown(why) if why.contains(reason)),
            "{text}"
        );
    }
    assert!(matches!(state(&schema, "c"), TableState::Known(_)));
}

#[test]
fn only_ddl_on_tables_without_names_is_unreadable() {
    let is_unreadable = |text| apply(&mut Schema::default(), text).is_unreadable;
    assert!(is_unreadable("RENAME TABLE a INTO b") && is_unreadable("DROP DATABASE ?"));
    assert!(!is_unreadable("SELECT `d`.`f`(1)") && !is_unreadable("CREATE GADGET g"));
}
