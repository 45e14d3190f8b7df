//! Reads tables from a server: columns from information_schema, which shows their real collations,
//! and keys from SHOW CREATE TABLE, which alone has their order and their expressions.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use binrelay_protocol::{Charset, code, quote};

use super::declared::stores_rows;
use super::{Column, Definition, Table, TableName};
use crate::client::{Row, Session, SqlError};
use crate::ddl::{DataType, Element};

/// So that many tables take few round trips.
const DEFINITIONS_AT_A_TIME: usize = 100;

type Tables = BTreeMap<TableName, Table>;

/// A foreign key, from the whole server's list.
pub(crate) struct Reference {
    pub child: TableName,
    pub parent: TableName,
    /// A change to the parent changes the child.
    pub cascades: bool,
}

impl TableName {
    /// From the first two values of a row.
    pub fn of(row: &Row) -> Self {
        Self::new(row.text(0), row.text(1))
    }
}

/// The base tables that the session's user can see and `wanted` accepts, by name.
pub(crate) fn load_all(
    session: &mut Session,
    wanted: impl Fn(&TableName) -> bool,
) -> Result<Vec<Table>> {
    let sql = "SELECT table_schema, table_name FROM information_schema.tables \
               WHERE table_type = 'BASE TABLE'";
    let names: BTreeSet<_> =
        session.look_up(sql)?.iter().map(TableName::of).filter(wanted).collect();
    let mut tables = Vec::new();
    for database in names.iter().map(|name| &name.database).collect::<BTreeSet<_>>() {
        let condition = format!("table_schema = {}", quote::text(database));
        let is_wanted = |name: &TableName| name.database == *database && names.contains(name);
        tables.extend(load(session, &condition, is_wanted)?);
    }
    Ok(tables)
}

/// `None` if there is no such table, or the session's user cannot see it.
pub(crate) fn load_one(session: &mut Session, name: &TableName) -> Result<Option<Table>> {
    let [database, table] = [&name.database, &name.table].map(|name| quote::text(name));
    let condition = format!("table_schema = {database} AND table_name = {table}");
    Ok(load(session, &condition, |_| true)?.pop())
}

/// `None` if there is no such database.
pub(crate) fn database_charset(
    session: &mut Session,
    name: &str,
) -> Result<Option<Charset>, SqlError> {
    let sql = format!(
        "SELECT default_character_set_name FROM information_schema.schemata WHERE schema_name = {}",
        quote::text(name)
    );
    Ok(session.rows(sql)?.pop().and_then(|row| Charset::named(row.text(0))))
}

/// A parent does not know its children, so all that the session's user can see are read.
pub(crate) fn references(session: &mut Session) -> Result<Vec<Reference>, SqlError> {
    let rows = session.look_up(
        "SELECT constraint_schema, table_name, unique_constraint_schema, referenced_table_name, \
         delete_rule IN ('CASCADE', 'SET NULL') OR update_rule IN ('CASCADE', 'SET NULL') \
         FROM information_schema.referential_constraints",
    )?;
    let reference = |row: &Row| Reference {
        child: TableName::of(row),
        parent: TableName::new(row.text(2), row.text(3)),
        cascades: row.text(4) == "1",
    };
    Ok(rows.iter().map(reference).collect())
}

fn load(
    session: &mut Session,
    condition: &str,
    wanted: impl Fn(&TableName) -> bool,
) -> Result<Vec<Table>> {
    let rows = session.look_up(format!(
        "SELECT table_schema, table_name, table_rows, e.transactions, engine, table_collation \
         FROM information_schema.tables LEFT JOIN information_schema.engines e USING (engine) \
         WHERE {condition} AND table_type = 'BASE TABLE'"
    ))?;
    let mut tables = Tables::new();
    for row in rows.iter().filter(|row| wanted(&TableName::of(row))) {
        let table = Table {
            name: TableName::of(row),
            has_names: true,
            charset: charset_of(row.text(5)),
            is_transactional: row.text(3) == "YES",
            stores_rows: stores_rows(row.text(4)),
            estimated_rows: row.number(2),
            ..Table::default()
        };
        tables.insert(table.name.clone(), table);
    }
    // First, so that whoever compares a definition later notices any change after this moment.
    load_definitions(session, &mut tables)?;
    load_columns(session, condition, &mut tables)?;
    // One without columns has just been dropped.
    let tables = tables.into_values().filter(|table| !table.columns.is_empty());
    tables.map(with_keys).collect()
}

fn load_definitions(session: &mut Session, tables: &mut Tables) -> Result<()> {
    let mut waiting: Vec<_> = tables.values_mut().collect();
    while !waiting.is_empty() {
        let next = waiting.iter().rev().take(DEFINITIONS_AT_A_TIME);
        let shows: Vec<_> =
            next.map(|it| format!("SHOW CREATE TABLE {}", it.name.quoted())).collect();
        session.send(shows.join(";"))?;
        for _ in &shows {
            let (Some(table), shown) = (waiting.pop(), session.receive()) else { break };
            let is_hidden = |code| code::is_denial(code) || code::is_missing_table(code);
            // The rest were not run. Whoever reads this table's rows meets the same error.
            if shown.as_ref().is_err_and(|error| error.code().is_some_and(is_hidden)) {
                break;
            }
            let text = shown?.pop().map(|row| row.bytes(1).to_vec()).unwrap_or_default();
            table.definition = Definition::parse(text).with_context(|| not_understood(table))?;
        }
    }
    Ok(())
}

fn not_understood(table: &Table) -> String {
    format!("this binrelay does not understand the definition of {table}; upgrade it")
}

fn load_columns(session: &mut Session, condition: &str, tables: &mut Tables) -> Result<()> {
    let collations = session.collations()?;
    let ids: BTreeMap<_, _> = collations.iter().map(|(id, name)| (name.as_str(), *id)).collect();
    let rows = session.look_up(format!(
        "SELECT table_schema, table_name, column_name, column_type, is_nullable, extra, \
         collation_name, character_maximum_length, character_octet_length \
         FROM information_schema.columns WHERE {condition} ORDER BY ordinal_position"
    ))?;
    for row in rows {
        let Some(table) = tables.get_mut(&TableName::of(&row)) else { continue };
        let data_type = DataType::of(row.bytes(3)).with_context(|| not_understood(table))?;
        let extra = row.text(5).to_lowercase();
        // Only 5.7 gives no collation for a binary ENUM or SET.
        let collation = row.at(6).or((!data_type.members.is_empty()).then_some("binary"));
        let id = collation.and_then(|name| ids.get(name).copied());
        let shown = String::from_utf8_lossy(row.bytes(3));
        table.columns.push(Column {
            nullable: row.text(4) == "YES",
            collation: Some(id.unwrap_or(Charset::BINARY_COLLATION)),
            charset: charset_of(collation.unwrap_or("binary")),
            collation_name: collation.unwrap_or_default().replace("utf8_", "utf8mb3_"),
            max_chars: row.number(7),
            generated: extra.contains("virtual generated") || extra.contains("stored generated"),
            stamps_updates: extra.contains("on update"),
            ..Column::declared(row.text(2), data_type, &shown, row.number(8))
        });
    }
    Ok(())
}

fn charset_of(collation: &str) -> Option<Charset> {
    Charset::named(collation.split('_').next()?)
}

fn with_keys(table: Table) -> Result<Table> {
    let elements = &table.definition.parsed.elements;
    // It could be a key that decides which row a change is to.
    let has_unknown = elements.iter().any(|(element, _)| *element == Element::Unknown);
    ensure!(!has_unknown, not_understood(&table));
    Ok(table.with_declared_keys())
}
