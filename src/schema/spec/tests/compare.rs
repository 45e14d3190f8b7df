//! What the parser says, against what the server says.

use std::fmt::Debug;

use binrelay_protocol::event::MappedColumns;
use binrelay_protocol::{Charset, Collation, quote};
use binrelay_sandbox::Version;

use super::rig::{Rig, SCRATCH};
use crate::client::{Row, Session};
use crate::ddl::{Action, IndexKind, TableName};
use crate::schema::spec::model::Spec;
use crate::schema::spec::{TableSpec, TableState};
use crate::schema::{self, Column, Index, Table};

/// The first difference.
type Compared<T = ()> = Result<T, String>;

fn same<T: PartialEq + Debug>(what: &str, ours: T, theirs: T) -> Compared {
    if ours == theirs {
        return Ok(());
    }
    Err(format!("{what}\n  parser: {ours:?}\n  server: {theirs:?}"))
}

fn same_each<T: PartialEq + Debug>(what: &str, ours: &[T], theirs: &[T]) -> Compared {
    (0..ours.len().max(theirs.len())).try_for_each(|at| same(what, ours.get(at), theirs.get(at)))
}

fn condition(name: &TableName) -> String {
    let [database, table] = [&name.database, &name.table].map(|name| quote::text(name));
    format!("table_schema = {database} AND table_name = {table}")
}

/// Each row as one text.
fn lines(session: &mut Session, values: &[&str], from: &str) -> Vec<String> {
    let rows = session.rows(format!("SELECT {} FROM information_schema.{from}", values.join(", ")));
    let value = |row: &Row, at| match row.at(at) {
        None if row.bytes(at).is_empty() => "NULL".into(),
        _ => String::from_utf8_lossy(row.bytes(at)).replace("utf8_", "utf8mb3_"),
    };
    let line = |row: &Row| Vec::from_iter((0..values.len()).map(|at| value(row, at))).join("|");
    rows.unwrap().iter().map(line).collect()
}

pub fn table_type(session: &mut Session, name: &TableName) -> Option<String> {
    lines(session, &["table_type"], &format!("tables WHERE {}", condition(name))).pop()
}

pub fn collations(rig: &mut Rig) {
    let values = ["id", "collation_name", "character_set_name", "maxlen", "is_default"];
    let all = lines(
        &mut rig.reader,
        &values,
        "collations JOIN information_schema.character_sets USING (character_set_name)",
    );
    assert!(all.len() > 200);
    for line in all {
        let [id, name, charset, longest, is_default] = line.split('|').collect::<Vec<_>>()[..]
        else {
            panic!("{line}")
        };
        let (collation, charset) =
            (Collation::named(name).expect(name), Charset::named(charset).unwrap());
        assert_eq!(Collation::with_id(id.parse().unwrap()), Some(collation));
        assert_eq!(
            (collation.charset(), charset.max_bytes().to_string()),
            (charset, longest.into())
        );
        if rig.version > Version::V5_7 || charset != Charset::utf8mb4() {
            assert_eq!(
                Collation::default_of(charset) == Some(collation),
                is_default == "Yes",
                "{name}"
            );
        }
        assert!(Collation::binary_of(charset).is_some(), "{charset}");
        let shortest =
            rig.reader.row(format!("SELECT LENGTH(CONVERT('a' USING {charset}))")).unwrap();
        assert_eq!(charset.min_bytes(), shortest.number::<u64>(0), "{charset}");
    }
}

pub fn database(rig: &mut Rig, name: &str) {
    let from = format!("schemata WHERE schema_name = {}", quote::text(name));
    let theirs = lines(&mut rig.reader, &["default_collation_name"], &from).pop();
    let ours = rig.schema.database(name);
    let ours = (ours.exists, ours.collation);
    if let Err(difference) = same("database", ours, (Some(theirs.is_some()), theirs)) {
        rig.fail(&TableName::new(name, ""), &difference);
    }
}

/// Returns what the server shows.
pub fn table(rig: &mut Rig, name: &TableName) -> Compared<String> {
    let (state, session) = (rig.schema.table(name), &mut rig.reader);
    let TableState::Known(packed) = &state else {
        let theirs = match table_type(session, name).as_deref() {
            None => "Absent",
            Some("VIEW") => "View",
            Some(_) => "Known",
        };
        return same("state", &*format!("{state:?}"), theirs).map(|()| String::new());
    };
    let theirs = schema::load_one(session, name).unwrap().ok_or("the server has no such table")?;
    let shown = String::from_utf8_lossy(&theirs.definition.text).into_owned();
    if !packed.is_complete() {
        return Ok(shown);
    }
    let (ours, spec) = (packed.table(name), packed.unpack());
    let stored = serde_json::to_string(&state).unwrap();
    same("JSON", &serde_json::from_str::<TableState>(&stored).unwrap(), &state)?;
    same("parts not understood", ours.definition.parsed.unknown.len(), 0)?;
    same_each("column", &columns(&ours), &columns(&theirs))?;
    same_each("unique key", &unique_keys(&ours), &unique_keys(&theirs))?;
    same("primary key", &ours.primary_key, &theirs.primary_key)?;
    let rest = |it: &Table| (it.charset, it.is_transactional, it.stores_rows, it.has_names);
    same("table", rest(&ours), rest(&theirs))?;
    let names = |table: &Table| {
        let indexes = table.definition.parsed.indexes();
        let others =
            indexes.filter(|it| !matches!(it.kind, IndexKind::Primary | IndexKind::Unique));
        Vec::from_iter(others.map(|it| it.name.clone()))
    };
    same("order of keys", names(&ours), names(&theirs))?;
    options(session, name, &spec)?;
    if rig.version == Version::V5_7 {
        // 5.7.20 can crash in information_schema.statistics after it has added an index in place.
        let keys = |table: &Table| {
            let indexes = table.definition.parsed.indexes();
            let mut keys =
                Vec::from_iter(indexes.map(|it| (it.name.clone(), it.kind, it.parts.clone())));
            keys.sort_by(|one, other| one.0.cmp(&other.0));
            keys
        };
        same_each("key", &keys(&ours), &keys(&theirs))?;
    } else {
        keys(session, name, &spec)?;
    }
    if !spec.foreign_keys.is_empty() || theirs.definition.parsed.foreign_keys().next().is_some() {
        foreign_keys(session, name, &spec)?;
        rig.foreign_keys += 1;
    }
    // It is the slowest check, and most statements leave most lines as they were.
    let sql = packed.create_statement("");
    let ours = sql.lines().filter(|line| line.starts_with("  `"));
    let columns = ours
        .zip(shown.lines().skip(1))
        .map(|(ours, theirs)| [ours, theirs].map(after_name).concat());
    if columns.filter(|both| rig.columns_seen.insert(both.clone())).count() > 0 {
        defaults(&mut rig.reader, name, packed, rig.version)?;
    }
    Ok(shown)
}

fn after_name(line: &str) -> &str {
    line.split_once("` ").map_or(line, |(_, rest)| rest).trim_end_matches(',')
}

/// The server shows members in utf8mb3, so with '?' for other characters and for mere bytes.
fn columns(table: &Table) -> Vec<Column> {
    let narrow = |text: &str| text.replace(|it: char| it.len_utf8() > 3, "?");
    let as_shown = |column: &Column| {
        let mut column = column.clone();
        if column.is_binary()
            && !column.members.iter().all(|member| member.is_ascii() && !member.contains(&b'?'))
        {
            column.members.fill(Vec::new());
            column.members_charset = None;
            column.sql_type.clear();
            column.max_chars = 0;
        }
        for member in &mut column.members {
            *member = narrow(&String::from_utf8_lossy(member)).into();
        }
        Column { sql_type: narrow(&column.sql_type), members_as_shown: true, ..column }
    };
    table.columns.iter().map(as_shown).collect()
}

/// The server has its own spelling of expressions, and ranks a key by whether they can be NULL.
/// Behind a primary key, it may sort the others anew at any rebuild.
fn unique_keys(table: &Table) -> Vec<Index> {
    let mut keys = table.unique_keys.clone();
    keys.iter_mut().filter(|key| key.parts.is_empty()).for_each(|key| key.described.clear());
    let has_primary = keys.first().is_some_and(Index::is_primary);
    keys.sort_by_key(|key| (has_primary || key.parts.is_empty()).then(|| key.name.clone()));
    keys
}

fn options(session: &mut Session, name: &TableName, spec: &Spec) -> Compared {
    let from = format!("tables WHERE {}", condition(name));
    let ours =
        format!("{}|{}", spec.engine.as_deref().unwrap_or("innodb"), spec.collation.unwrap());
    same("options", vec![ours], lines(session, &["LOWER(engine)", "table_collation"], &from))
}

fn keys(session: &mut Session, name: &TableName, spec: &Spec) -> Compared {
    let mut ours = Vec::new();
    for key in &spec.keys {
        let kind = match key.kind {
            IndexKind::Fulltext => "FULLTEXT",
            IndexKind::Spatial => "SPATIAL",
            _ => "",
        };
        for (at, part) in key.parts.iter().enumerate() {
            let [unique, descending, invisible] =
                [key.is_unique(), part.descending, key.invisible].map(u8::from);
            let (name, column, prefix) = (&key.name, &part.column, part.prefix.unwrap_or(0));
            ours.push(format!(
                "{name}|{}|{column}|{prefix}|{kind}|{unique}|{descending}|{invisible}",
                at + 1
            ));
        }
    }
    let values = [
        "index_name",
        "seq_in_index",
        "IFNULL(column_name, '')",
        "IF(index_type = 'SPATIAL', 0, IFNULL(sub_part, 0))",
        "IF(index_type IN ('FULLTEXT', 'SPATIAL'), index_type, '')",
        "NOT non_unique",
        "collation <=> 'D'",
        "is_visible = 'NO'",
    ];
    let mut theirs = lines(session, &values, &format!("statistics WHERE {}", condition(name)));
    ours.sort();
    theirs.sort();
    same_each("key", &ours, &theirs)
}

fn foreign_keys(session: &mut Session, name: &TableName, spec: &Spec) -> Compared {
    let rule = |action| match action {
        Action::Restrict => "RESTRICT",
        Action::Cascade => "CASCADE",
        Action::SetNull => "SET NULL",
    };
    let (mut parts, mut rules) = (Vec::new(), Vec::new());
    for key in &spec.foreign_keys {
        let TableName { database, table } = key.parent(name);
        for (at, (own, theirs)) in key.columns.iter().zip(&key.parent_columns).enumerate() {
            let (own, theirs) = (own.to_lowercase(), theirs.to_lowercase());
            parts.push(format!("{}|{}|{own}|{database}|{table}|{theirs}", key.name, at + 1));
        }
        rules.push(format!("{}|{}|{}", key.name, rule(key.on_delete), rule(key.on_update)));
    }
    let values = [
        "constraint_name",
        "ordinal_position",
        "LOWER(column_name)",
        "referenced_table_schema",
        "referenced_table_name",
        "LOWER(referenced_column_name)",
    ];
    let from =
        format!("key_column_usage WHERE {} AND referenced_table_name IS NOT NULL", condition(name));
    let mut their_parts = lines(session, &values, &from);
    let from = format!(
        "referential_constraints WHERE {}",
        condition(name).replacen("table_", "constraint_", 1)
    );
    let their_rules = lines(session, &["constraint_name", "delete_rule", "update_rule"], &from);
    let mut their_rules =
        Vec::from_iter(their_rules.iter().map(|it| it.replace("NO ACTION", "RESTRICT")));
    [&mut parts, &mut rules, &mut their_parts, &mut their_rules]
        .into_iter()
        .for_each(|it| it.sort());
    same_each("foreign key", &parts, &their_parts)?;
    same_each("foreign key's rules", &rules, &their_rules)
}

/// Has the server run our CREATE TABLE, so that both tables' values are in its own spelling.
fn defaults(
    session: &mut Session,
    name: &TableName,
    spec: &TableSpec,
    version: Version,
) -> Compared {
    // With the checks off, a foreign key may have ceased to fit a parent that the copy would find.
    let mut spec = spec.unpack();
    spec.foreign_keys.retain(|key| key.parent_database.is_none() && key.parent_table != name.table);
    let (copy, sql) = (TableName::new(SCRATCH, &name.table), spec.create_statement(&name.table));
    session.run(format!("USE {SCRATCH}; {sql}")).map_err(|error| format!("{error}: {sql}"))?;
    let srid = if version > Version::V5_7 { "srs_id" } else { "0" };
    let values = [
        "column_name",
        // After CREATE … SELECT, it lacks a BLOB's expression, which the table has.
        "IF(data_type REGEXP 'blob|text', NULL, column_default)",
        "extra",
        "LOWER(generation_expression)",
        "column_comment",
        "is_nullable",
        "collation_name",
        srid,
    ];
    let [ours, theirs] = [&copy, name].map(|name| {
        let from = format!("columns WHERE {} ORDER BY ordinal_position", condition(name));
        // In an expression, the server writes the session's character set before each string.
        let introducers = [
            "DEFAULT_GENERATED ",
            "DEFAULT_GENERATED",
            "_utf8mb4",
            "_latin1",
            "_gb18030",
            "_utf8mb3",
            "_binary",
            "_utf8",
        ];
        let bare =
            |line: &String| introducers.iter().fold(line.clone(), |line, it| line.replace(it, ""));
        Vec::from_iter(lines(session, &values, &from).iter().map(bare))
    });
    session.run(format!("DROP TABLE {}", copy.quoted())).unwrap();
    same_each("default", &ours, &theirs)
}

pub fn table_map(spec: &TableSpec, name: &TableName, mapped: MappedColumns) -> Compared {
    let (ours, theirs) = (spec.table(name), Table::mapped(name.clone(), mapped));
    let parts = spec.unpack().keys.into_iter().flat_map(|key| key.parts);
    let hidden = parts.filter(|part| part.expression.is_some()).count();
    // Some versions log the hidden columns.
    if ours.columns.len() != theirs.columns.len() {
        same("logged columns", ours.columns.len() + hidden, theirs.columns.len())?;
    }
    for (ours, logged) in ours.columns.iter().zip(&theirs.columns) {
        same("logged type", (ours.kind, ours.nullable), (logged.kind, logged.nullable))?;
        if !theirs.has_names {
            continue;
        }
        same("logged name", &ours.name, &logged.name)?;
        same("logged collation", logged.collation.and(ours.collation), logged.collation)?;
        let members = |it: &Column| {
            let text =
                |raw: &Vec<u8>| it.member_text(raw).map_or(raw.clone(), |it| it.as_bytes().into());
            Vec::from_iter(it.members.iter().map(text))
        };
        if !spec.doubtful_columns().contains(&ours.name) {
            same("logged members", members(ours), members(logged))?;
        }
    }
    let key =
        |it: &Table| Vec::from_iter(it.primary_key.iter().map(|part| (part.column, part.prefix)));
    if theirs.has_names { same("logged key", key(&ours), key(&theirs)) } else { Ok(()) }
}
