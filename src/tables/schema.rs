//! The tables that a server has, from information_schema, which shows invisible columns too.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::Result;

use super::column::{Column, Kind, quote_name, text_literal};
use super::key::{Key, KeyPart};
use super::session::{Row, Session};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TableName {
    pub database: String,
    pub table: String,
}

#[derive(Debug, Clone)]
pub(crate) struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    /// The primary key, or else a unique index that allows no NULL.
    pub key: Option<Key>,
    /// Every unique index over plain columns, the primary key first.
    pub unique: Vec<Key>,
    /// The parts of each unique index that has an expression, in one spelling for all versions.
    pub unique_expressions: Vec<String>,
    /// The default for its columns.
    pub charset: String,
    /// Has row locks and can roll back.
    pub transactional: bool,
    /// A MERGE or FEDERATED table only shows the rows of others.
    pub stores_rows: bool,
    pub estimated_rows: u64,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

impl TableName {
    /// From the first two values of a row.
    pub fn of(row: &Row) -> Self {
        Self { database: row.text(0), table: row.text(1) }
    }

    pub fn quoted(&self) -> String {
        format!("{}.{}", quote_name(&self.database), quote_name(&self.table))
    }
}

impl Table {
    /// The base tables that the session's user can see and `wanted` accepts, by name.
    pub async fn load(
        session: &mut Session,
        wanted: impl Fn(&TableName) -> bool,
    ) -> Result<Vec<Self>> {
        let names = "SELECT table_schema, table_name FROM information_schema.tables \
                     WHERE table_type = 'BASE TABLE'";
        let names: BTreeSet<_> =
            session.rows(names).await?.iter().map(TableName::of).filter(wanted).collect();
        let mut tables = BTreeMap::new();
        for database in names.iter().map(|name| &name.database).collect::<BTreeSet<_>>() {
            let only = format!("table_schema = {}", text_literal(database));
            let sql = format!(
                "SELECT table_schema, table_name, table_rows, e.transactions, engine, table_collation \
                 FROM information_schema.tables LEFT JOIN information_schema.engines e USING (engine) \
                 WHERE {only}"
            );
            let mut found = BTreeMap::new();
            for row in session.rows(&sql).await? {
                let name = TableName::of(&row);
                if name.database == *database && names.contains(&name) {
                    found.insert(name.clone(), Self::new(name, &row));
                }
            }
            load_columns(session, &only, &mut found).await?;
            load_keys(session, &only, &mut found).await?;
            tables.append(&mut found);
        }
        // One without columns has just been dropped.
        Ok(tables.into_values().filter(|table| !table.columns.is_empty()).collect())
    }

    fn new(name: TableName, status: &Row) -> Self {
        Self {
            name,
            columns: Vec::new(),
            key: None,
            unique: Vec::new(),
            unique_expressions: Vec::new(),
            charset: utf8mb3_by_name(status.text(5).split('_').next().unwrap_or_default()),
            transactional: status.text(3) == "YES",
            stores_rows: !matches!(&*status.text(4).to_uppercase(), "MRG_MYISAM" | "FEDERATED"),
            estimated_rows: status.number(2),
        }
    }

    pub fn position(&self, column: &str) -> Option<usize> {
        let name = column.to_lowercase();
        self.columns.iter().position(|column| column.name.to_lowercase() == name)
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.get(self.position(name)?)
    }

    /// What follows FROM in a query that goes by the key.
    pub fn from(&self) -> String {
        match &self.key {
            Some(key) => format!("{} {}", self.name.quoted(), key.hint()),
            None => self.name.quoted(),
        }
    }
}

/// Of a database, or `None` if there is no such one.
pub(crate) async fn default_charset(
    session: &mut Session,
    database: &str,
) -> Result<Option<String>> {
    let sql = format!(
        "SELECT default_character_set_name FROM information_schema.schemata WHERE schema_name = {}",
        text_literal(database)
    );
    Ok(session.rows(&sql).await?.pop().map(|row| utf8mb3_by_name(&row.text(0))))
}

async fn load_columns(
    session: &mut Session,
    only: &str,
    tables: &mut BTreeMap<TableName, Table>,
) -> Result<()> {
    let sql = format!(
        "SELECT table_schema, table_name, column_name, data_type, column_type, is_nullable, extra, \
           character_set_name, collation_name, COALESCE(numeric_scale, datetime_precision), \
           character_maximum_length \
         FROM information_schema.columns WHERE {only} ORDER BY ordinal_position"
    );
    for row in session.rows(&sql).await? {
        let Some(table) = tables.get_mut(&TableName::of(&row)) else { continue };
        let (data_type, extra) = (row.text(3), row.text(6).to_lowercase());
        let kind = Kind::of(&data_type, row.number(9));
        let fits_in_row = matches!(&*data_type, "char" | "varchar" | "binary" | "varbinary");
        // Only 5.7 says so of an ENUM or SET.
        let or_binary = |name: String| match name.is_empty() && kind.is_text() {
            true => "binary".into(),
            false => utf8mb3_by_name(&name),
        };
        let column = Column {
            name: row.text(2),
            sql_type: plain_type(&data_type, &row.text(4)),
            kind,
            charset: or_binary(row.text(7)),
            collation: or_binary(row.text(8)),
            max_length: row.number(10),
            nullable: row.text(5) == "YES",
            generated: extra.contains("virtual generated") || extra.contains("stored generated"),
            stamps_updates: extra.contains("on update"),
            large: matches!(kind, Kind::Text | Kind::Bytes | Kind::Json) && !fits_in_row,
            as_utf8mb4: false,
            by_number: false,
        };
        table.columns.push(Column { by_number: column.has_empty_member(), ..column });
    }
    Ok(())
}

async fn load_keys(
    session: &mut Session,
    only: &str,
    tables: &mut BTreeMap<TableName, Table>,
) -> Result<()> {
    let visible = if session.major_version() >= 8 { "is_visible" } else { "'YES'" };
    let sql = format!(
        "SELECT table_schema, table_name, index_name, column_name, sub_part, collation, {visible}, \
           index_type /*!80013 , expression */ \
         FROM information_schema.statistics WHERE {only} AND non_unique = 0 \
         ORDER BY table_name, index_name <> 'PRIMARY', index_name, seq_in_index"
    );
    let mut indexes = BTreeMap::<_, Vec<Row>>::new();
    for row in session.rows(&sql).await? {
        let index = row.text(2);
        indexes.entry((TableName::of(&row), index != "PRIMARY", index)).or_default().push(row);
    }
    for ((name, _, index), rows) in indexes {
        let Some(table) = tables.get_mut(&name) else { continue };
        let part = |row: &Row| {
            let column = table.column(&row.text(3))?.clone();
            Some(KeyPart {
                column,
                descending: row.text(5) == "D",
                prefix: row.text(4).parse().ok(),
            })
        };
        // A part that is an expression has no column.
        let Some(parts) = rows.iter().map(part).collect() else {
            let parts =
                rows.iter().map(|row| row.text(3).to_lowercase() + &plain_expression(&row.text(8)));
            table.unique_expressions.push(parts.collect::<Vec<_>>().join(", "));
            continue;
        };
        let in_order = |row: &&Row| row.text(4).is_empty() && row.text(7) == "BTREE";
        let key = Key { index, parts, ordered: rows.iter().take_while(in_order).count() };
        let usable = rows.iter().all(|row| row.text(6) == "YES")
            && key.columns().all(|column| !column.nullable);
        if usable && table.key.is_none() {
            table.key = Some(key.clone());
        }
        table.unique.push(key);
    }
    Ok(())
}

/// 8.0 dropped the display widths of integers, and renamed a type.
fn plain_type(data_type: &str, column_type: &str) -> String {
    match column_type.split_once(')') {
        Some((_, attributes)) if data_type.ends_with("int") || data_type == "year" => {
            format!("{data_type}{attributes}")
        }
        _ if data_type == "geometrycollection" => "geomcollection".into(),
        _ => column_type.into(),
    }
}

/// Without what depends on the server's version, or on the session that wrote it: the character
/// set before each string, as in `_utf8mb4\'a\'`, and the old name of utf8mb3.
fn plain_expression(expression: &str) -> String {
    let pieces = expression.split("\\'").enumerate().map(|(at, piece)| {
        let is_code = at % 2 == 0;
        let before_charset = piece.trim_end_matches(|c: char| c.is_ascii_alphanumeric());
        before_charset.strip_suffix('_').filter(|_| is_code).unwrap_or(piece)
    });
    pieces.collect::<Vec<_>>().join("'").replace("utf8mb3", "utf8")
}

/// Before 8.0.30, utf8mb3 and its collations went by the name utf8.
fn utf8mb3_by_name(name: &str) -> String {
    match name.strip_prefix("utf8") {
        Some(rest) if !rest.starts_with("mb") => format!("utf8mb3{rest}"),
        _ => name.into(),
    }
}
