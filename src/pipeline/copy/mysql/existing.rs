//! What the target already has, and whether the source's rows can go into it unchanged.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use super::definition::cascades;
use crate::pipeline::copy::catalog::{Catalog, Database};
use crate::pipeline::copy::defined::Defined;
use crate::tables::column::{Column, Kind, quote_name};
use crate::tables::schema::{Table, TableName, default_charset};
use crate::tables::session::Session;

/// By the names that the source has for them.
pub(super) struct Existing {
    pub tables: BTreeMap<TableName, Table>,
    /// Each with its table.
    pub triggers: Vec<(TableName, String)>,
}

impl Existing {
    pub async fn read(
        session: &mut Session,
        names: impl Iterator<Item = TableName>,
    ) -> Result<Self> {
        let folds = session.row("SELECT @@lower_case_table_names").await?.text(0) != "0";
        let fold = |name: &str| if folds { name.to_lowercase() } else { name.to_owned() };
        let as_there = |name: &TableName| TableName {
            database: fold(&name.database),
            table: fold(&name.table),
        };
        let mut known = BTreeMap::new();
        for name in names {
            let first = known.entry(as_there(&name)).or_insert(name.clone());
            ensure!(
                *first == name,
                "{first} and {name} are one table at the target, which ignores the case of names; \
                 rename one, or put it in `exclude_tables`"
            );
        }
        let source_name = |name: &TableName| known.get(&as_there(name)).cloned();
        let tables = Table::load(session, |name| source_name(name).is_some()).await?;
        let sql = "SELECT event_object_schema, event_object_table, trigger_name \
                   FROM information_schema.triggers";
        let triggers = session.rows(sql).await?.into_iter();
        Ok(Self {
            tables: tables
                .into_iter()
                .filter_map(|it| Some((source_name(&it.name)?, it)))
                .collect(),
            triggers: triggers
                .filter_map(|row| Some((source_name(&TableName::of(&row))?, row.text(2))))
                .collect(),
        })
    }
}

/// The databases that the target lacks. Fails if one that it has would garble text: a table that
/// the log creates later takes its database's character set, and the source's bytes.
pub(super) async fn missing_databases<'a>(
    session: &mut Session,
    catalog: &'a Catalog,
) -> Result<Vec<&'a Database>> {
    let mut missing = Vec::new();
    for database in &catalog.databases {
        let (name, charset) = (&database.name, &database.charset);
        match default_charset(session, name).await? {
            None => missing.push(database),
            Some(there) => ensure!(
                reads_the_same(charset, &there),
                "the database {name} is {there} at the target and {charset} at the source, which \
                 would garble the text of tables that are created later; at the target, run ALTER \
                 DATABASE {} CHARACTER SET {charset}",
                quote_name(name)
            ),
        }
    }
    Ok(missing)
}

/// Fails unless the copy, and the log after it, fill `there` with the source's values.
pub(super) fn check_columns(table: &Table, there: &Table, metadata: Option<&str>) -> Result<()> {
    let name = &table.name;
    for (at, column) in table.columns.iter().enumerate() {
        let Some(place) = there.position(&column.name) else {
            bail!("{name} has no column {} at the target; add it, or drop that table", column.name);
        };
        let twin = &there.columns[place];
        ensure!(
            metadata == Some("FULL") || place == at,
            "{name} has its column {} in another place at the target, and the log has no names; \
             move it, or set binlog_row_metadata = FULL at the source",
            column.name
        );
        ensure!(
            column.generated || !twin.generated,
            "{name}.{} is generated at the target alone; make it a plain column",
            column.name
        );
        ensure!(
            keeps_or_warns(column, twin),
            "{name}.{} is {} at the target, which would change or refuse the values of {}; alter \
             it, or drop that table",
            column.name,
            twin.sql_type,
            column.sql_type
        );
        let (from, to) = (&*column.charset, &*twin.charset);
        let converts = to.starts_with("utf8") && (metadata.is_some() || from == "utf8mb3");
        ensure!(
            from == to || converts,
            "{name}.{} is {to} at the target, and the log's text cannot be converted to that; make \
             it {from}",
            column.name
        );
        let is_unsigned = |column: &Column| column.sql_type.contains("int unsigned");
        ensure!(
            metadata.is_some() || is_unsigned(column) == is_unsigned(twin),
            "{name}.{} is {} at the target, and 5.7 does not log whether a number has a sign; give \
             it the source's, {}",
            column.name,
            twin.sql_type,
            column.sql_type
        );
    }
    ensure!(
        metadata.is_some() || reads_the_same(&table.charset, &there.charset),
        "{name} has the default character set {} at the target, which would garble the text of \
         columns that are added later; there, run ALTER TABLE {} CHARACTER SET {}",
        there.charset,
        name.quoted(),
        table.charset
    );
    Ok(())
}

/// Whether the bytes of one character set mean the same in another.
fn reads_the_same(from: &str, to: &str) -> bool {
    from == to || (from, to) == ("utf8mb3", "utf8mb4")
}

/// Says which of the source's cascades the target's definition of the table lacks.
pub(super) fn lost_cascades(source: &Defined, there: &[u8]) -> impl Iterator<Item = String> {
    let kept = cascades(there);
    let lost = cascades(&source.definition).into_iter().filter(move |it| !kept.contains(it));
    lost.map(|cascade| {
        format!(
            "the foreign key of {} on {cascade}: before 9.6 the log lacks the rows that it changes; \
             add it at the target, and run `binrelay verify --repair`",
            source.table.name
        )
    })
}

/// Only what the pipeline goes on to convert. MySQL warns of a value that is out of range or too
/// long, but not of one that it rounds or pads.
fn keeps_or_warns(from: &Column, to: &Column) -> bool {
    let name = |column: &Column| column.sql_type.split(['(', ' ']).next().unwrap_or("").to_owned();
    let is = |column, wanted| name(column) == wanted;
    let is_string = |column| name(column).ends_with("binary") || name(column).ends_with("blob");
    match (from.kind, to.kind) {
        _ if from.sql_type == to.sql_type => true,
        (Kind::Number { .. }, Kind::Number { .. }) if name(from).ends_with("int") => {
            name(to).ends_with("int")
        }
        (Kind::Number { scale: had }, Kind::Number { scale: has })
        | (Kind::DateTime { precision: had }, Kind::DateTime { precision: has }) => {
            name(from) == name(to) && had <= has
        }
        (Kind::Float, Kind::Float) => to.sql_type == name(from),
        (Kind::Text, Kind::Text) => is(from, "char") || !is(to, "char"),
        (Kind::Bytes, Kind::Bytes) if is_string(from) => is_string(to) && !is(to, "binary"),
        (Kind::Bytes, Kind::Bytes) => is(to, "geometry"),
        // The log has their numbers.
        (Kind::Enum, Kind::Enum) | (Kind::Set, Kind::Set) => {
            let members = from.sql_type.trim_end_matches(')');
            to.sql_type.strip_prefix(members).is_some_and(|more| more.starts_with(','))
        }
        _ => false,
    }
}
