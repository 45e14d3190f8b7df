//! The target's tables, as its information_schema has them now.
//!
//! DDL is applied in its place in the stream, so "now" at the target is "then" at the source.

use std::collections::HashMap;
use std::sync::Arc;

use super::server::{Answer, Record, Server};
use crate::change::{Column, ColumnType, KeyPart};
use crate::pipeline::{Failure, computed, literal};

pub(super) const BINARY: u16 = 63;
/// utf8mb4_general_ci, which every version has.
pub(super) const UTF8MB4: u16 = 45;

#[derive(Debug, Default)]
pub(super) struct Schema {
    /// Quoted, with its database.
    pub name: String,
    /// The members of an ENUM or SET are in UTF-8.
    pub columns: Vec<Column>,
    /// For each CHAR and VARCHAR column, how many characters it holds.
    pub max_chars: Vec<u64>,
    /// See [`definition`].
    pub definition: Vec<u8>,
    /// Its first column is a key that the server made up.
    pub has_generated_key: bool,
    /// How many columns stand behind functional indexes. They come last, and no query shows them.
    pub hidden: usize,
    /// The best first. Those on expressions have no parts.
    pub unique_keys: Vec<Index>,
    pub auto_increment: Option<usize>,
    /// The columns whose default is an expression, and whether that reads another column.
    pub computed_defaults: Vec<(usize, bool)>,
    /// It has an expression that the server works out again for a rows event.
    pub computes: bool,
    /// Such an expression depends on the session's time zone.
    pub reads_time_zone: bool,
    /// An index holds the value of such an expression, and the row does not.
    pub indexes_expression: bool,
    pub is_transactional: bool,
    pub references: References,
}

#[derive(Debug, Default)]
pub(super) struct Index {
    pub name: String,
    pub parts: Vec<KeyPart>,
}

/// What foreign keys make of a table.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum References {
    #[default]
    None,
    /// It is a parent or a child.
    Checked,
    /// It is a parent whose changes reach its children.
    Cascading,
}

impl Schema {
    /// The index by which the server finds the row of an event: the primary key, or else a unique
    /// one that allows no NULL.
    pub fn key(&self) -> Option<&Index> {
        let is_required = |part: &KeyPart| !self.columns[part.column].nullable;
        self.unique_keys
            .iter()
            .find(|key| !key.parts.is_empty() && key.parts.iter().all(is_required))
    }

    /// Whether only the last change to each key matters, and keys can be changed in any order.
    /// Triggers are no obstacle, since rows events do not fire them.
    pub fn allows_merging(&self) -> bool {
        self.is_transactional
            && self.references == References::None
            && self.unique_keys.len() == 1
            && self.key().is_some()
    }
}

/// Reads schemas, and keeps them until the next DDL.
#[derive(Default)]
pub(super) struct Catalog {
    schemas: HashMap<(String, String), Arc<Schema>>,
    /// By database and table in lower case. A parent does not know its children, so all are read.
    references: Option<HashMap<(String, String), References>>,
    /// Ids, by name.
    collations: HashMap<String, u16>,
}

impl Catalog {
    pub fn clear(&mut self) {
        self.schemas.clear();
        self.references = None;
    }

    pub fn known(&self, database: &str, table: &str) -> Option<Arc<Schema>> {
        self.schemas.get(&(database.into(), table.into())).cloned()
    }

    pub fn collations(&mut self, server: &mut Server) -> Result<&HashMap<String, u16>, Failure> {
        if self.collations.is_empty() {
            let all = server.run("SELECT collation_name, id FROM information_schema.collations")?;
            let entry = |record: &Record| (record.text(0).to_owned(), record.number(1) as u16);
            self.collations = all.rows.iter().map(entry).collect();
        }
        Ok(&self.collations)
    }

    pub fn read(
        &mut self,
        server: &mut Server,
        database: &str,
        table: &str,
    ) -> Result<Arc<Schema>, Failure> {
        let this = format!(
            "table_schema = {} AND table_name = {}",
            literal::text(database),
            literal::text(table)
        );
        let engine = server.look_up(format!(
            "SELECT transactions FROM information_schema.tables JOIN information_schema.engines \
             USING (engine) WHERE {this}"
        ))?;
        let Some(engine) = engine.rows.first() else {
            return Err(Failure::halt(format!(
                "the target has no table {database}.{table}, or does not let this user see it; \
                 create it, grant its privileges, or list it in `exclude_tables`"
            )));
        };
        let mut schema = Schema {
            name: format!("{}.{}", literal::name(database), literal::name(table)),
            is_transactional: engine.text(0) == "YES",
            references: self.references_of(server, database, table)?,
            ..Schema::default()
        };
        // First, so that a change after this moment cannot go unnoticed.
        schema.definition = definition(&server.run(format!("SHOW CREATE TABLE {}", schema.name))?);
        let columns = server.look_up(format!(
            "SELECT column_name, data_type, column_type, is_nullable, collation_name, extra, \
             character_octet_length, numeric_precision, numeric_scale, datetime_precision, \
             character_maximum_length, column_default FROM information_schema.columns \
             WHERE {this} ORDER BY ordinal_position"
        ))?;
        let collations = self.collations(server)?;
        for record in &columns.rows {
            let column = column(record, collations).ok_or_else(|| {
                Failure::halt(format!(
                    "{database}.{table} has a column of type {} at the target, which this binrelay \
                     does not know; upgrade it",
                    record.text(1)
                ))
            })?;
            schema.has_generated_key |= schema.columns.is_empty()
                && column.name == "my_row_id"
                && record.text(5).contains("INVISIBLE");
            if record.text(5).contains("auto_increment") {
                schema.auto_increment = Some(schema.columns.len());
            }
            // 5.7 does not mark its only expression.
            let is_now = matches!(column.kind, ColumnType::DateTime { .. })
                && record.text(11).starts_with("CURRENT_TIMESTAMP");
            if is_now || record.text(5).contains("DEFAULT_GENERATED") {
                schema
                    .computed_defaults
                    .push((schema.columns.len(), record.text(11).contains('`')));
            }
            schema.max_chars.push(record.number(10));
            schema.columns.push(column);
        }
        for expression in computed::expressions(&String::from_utf8_lossy(&schema.definition)) {
            schema.computes = true;
            schema.indexes_expression |= expression.is_only_in_index;
        }
        schema.reads_time_zone = computed::reads_time_zone(&schema.definition);
        read_indexes(server, &mut schema)?;
        let schema = Arc::new(schema);
        self.schemas.insert((database.into(), table.into()), schema.clone());
        Ok(schema)
    }

    fn references_of(
        &mut self,
        server: &mut Server,
        database: &str,
        table: &str,
    ) -> Result<References, Failure> {
        let key = |database: &str, table: &str| (database.to_lowercase(), table.to_lowercase());
        if self.references.is_none() {
            let mut all = HashMap::new();
            for record in server.look_up(FOREIGN_KEYS)?.rows {
                let parent =
                    if record.number(4) == 1 { References::Cascading } else { References::Checked };
                for (at, role) in [(0, References::Checked), (2, parent)] {
                    let known = all.entry(key(record.text(at), record.text(at + 1))).or_default();
                    *known = role.max(*known);
                }
            }
            self.references = Some(all);
        }
        let known = self.references.as_ref().and_then(|all| all.get(&key(database, table)));
        Ok(known.copied().unwrap_or_default())
    }
}

/// The columns and keys in an answer to SHOW CREATE TABLE. The options after them hold a counter.
pub(super) fn definition(shown: &Answer) -> Vec<u8> {
    let text = shown.rows.first().map_or(&[][..], |record| record.bytes(1));
    text[..text.windows(2).position(|pair| pair == b"\n)").unwrap_or(text.len())].into()
}

/// The child, the parent, and whether it cascades.
pub(super) const FOREIGN_KEYS: &str = "SELECT constraint_schema, table_name, \
    unique_constraint_schema, referenced_table_name, \
    delete_rule IN ('CASCADE', 'SET NULL') OR update_rule IN ('CASCADE', 'SET NULL') AS cascades \
    FROM information_schema.referential_constraints";

/// Unlike information_schema, SHOW INDEX lists them in the order in which the server tries them.
fn read_indexes(server: &mut Server, schema: &mut Schema) -> Result<(), Failure> {
    let mut on_expressions = Vec::new();
    for record in server.look_up(format!("SHOW INDEX FROM {}", schema.name))?.rows {
        let (is_unique, name) = (record.number(1) == 0, record.text(2));
        if is_unique && schema.unique_keys.last().is_none_or(|last| last.name != name) {
            schema.unique_keys.push(Index { name: name.into(), parts: Vec::new() });
        }
        let column = schema.columns.iter().position(|column| column.name == record.text(4));
        match (column, schema.unique_keys.last_mut()) {
            (None, _) => on_expressions.push(name.to_owned()),
            (Some(column), Some(key)) if is_unique => {
                key.parts.push(KeyPart { column, prefix: record.number(7) as u32 });
            }
            _ => {}
        }
    }
    schema.hidden = on_expressions.len();
    let unusable = schema.unique_keys.iter_mut().filter(|key| on_expressions.contains(&key.name));
    unusable.for_each(|key| key.parts.clear());
    Ok(())
}

/// The column as a Table_map with full metadata would have it.
fn column(record: &Record, collations: &HashMap<String, u16>) -> Option<Column> {
    let (data_type, column_type) = (record.text(1), record.text(2));
    let members =
        if matches!(data_type, "enum" | "set") { members(column_type) } else { Vec::new() };
    let max_bytes = record.number(6) as u16;
    let [precision, scale, digits] = [7, 8, 9].map(|at| record.number(at) as u8);
    let kind = match data_type {
        "tinyint" => ColumnType::Int { bytes: 1 },
        "smallint" => ColumnType::Int { bytes: 2 },
        "mediumint" => ColumnType::Int { bytes: 3 },
        "int" => ColumnType::Int { bytes: 4 },
        "bigint" => ColumnType::Int { bytes: 8 },
        "float" => ColumnType::Float,
        "double" => ColumnType::Double,
        "decimal" => ColumnType::Decimal { precision, scale },
        "bit" => ColumnType::Bit { bits: precision },
        "year" => ColumnType::Year,
        "date" => ColumnType::Date,
        "time" => ColumnType::Time { digits },
        "datetime" => ColumnType::DateTime { digits },
        "timestamp" => ColumnType::Timestamp { digits },
        "char" | "binary" => ColumnType::Char { max_bytes },
        "varchar" | "varbinary" => ColumnType::VarChar { max_bytes },
        "tinytext" | "tinyblob" => ColumnType::Blob { length_bytes: 1 },
        "text" | "blob" => ColumnType::Blob { length_bytes: 2 },
        "mediumtext" | "mediumblob" => ColumnType::Blob { length_bytes: 3 },
        "longtext" | "longblob" => ColumnType::Blob { length_bytes: 4 },
        "enum" => ColumnType::Enum { bytes: if members.len() < 256 { 1 } else { 2 } },
        "set" if members.len() > 32 => ColumnType::Set { bytes: 8 },
        "set" => ColumnType::Set { bytes: members.len().div_ceil(8) as u8 },
        "json" => ColumnType::Json,
        "vector" => ColumnType::Vector,
        "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring"
        | "multipolygon" | "geomcollection" | "geometrycollection" => ColumnType::Geometry,
        _ => return None,
    };
    let collation = collations.get(record.text(4)).copied().unwrap_or(BINARY);
    Some(Column {
        kind,
        nullable: record.text(3) == "YES",
        name: record.text(0).into(),
        unsigned: Some(members.is_empty() && column_type.contains("unsigned")),
        collation: Some(if members.is_empty() { collation } else { UTF8MB4 }),
        members,
    })
}

/// The strings in `enum('a','it''s')`.
fn members(column_type: &str) -> Vec<Vec<u8>> {
    let mut members = Vec::new();
    let mut rest = column_type.bytes().peekable();
    while rest.any(|byte| byte == b'\'') {
        let mut member = Vec::new();
        while let Some(byte) = rest.next() {
            member.push(match byte {
                b'\'' if rest.next_if_eq(&b'\'').is_none() => break,
                b'\\' => match rest.next() {
                    Some(b'0') => 0,
                    Some(b'n') => b'\n',
                    Some(b'r') => b'\r',
                    other => other.unwrap_or(byte),
                },
                _ => byte,
            });
        }
        members.push(member);
    }
    members
}

#[cfg(test)]
mod tests {
    #[test]
    fn members_may_hold_quotes_commas_and_escapes() {
        let members = super::members(r"enum('','it''s','a,b','back\\slash\n')");
        assert_eq!(members, [&b""[..], b"it's", b"a,b", b"back\\slash\n"]);
    }
}
