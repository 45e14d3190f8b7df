//! What follows from a definition, whether a server showed it or logged DDL made it.

use binrelay_protocol::Charset;
use binrelay_protocol::event::ColumnType;

use super::{Column, Definition, Index, KeyPart, Table};
use crate::ddl::{DataType, IndexDefinition, IndexKind, IndexPart};

impl Column {
    /// With what its type decides. `shown` is information_schema's `COLUMN_TYPE`.
    pub(super) fn declared(name: &str, data_type: DataType, shown: &str, max_bytes: u16) -> Self {
        Self {
            name: name.into(),
            kind: kind_of(&data_type, max_bytes),
            nullable: true,
            unsigned: Some(data_type.unsigned),
            collation: None,
            charset: None,
            members_charset: Some(Charset::utf8mb4()),
            members_as_shown: !data_type.members.is_empty(),
            sql_type: sql_type(&data_type, shown),
            collation_name: String::new(),
            max_chars: 0,
            zerofill: data_type.zerofill,
            generated: false,
            stamps_updates: false,
            members: data_type.members,
        }
    }
}

impl Table {
    /// Fills its keys from its `definition` and its columns.
    pub fn with_declared_keys(mut self) -> Self {
        let indexes = self.definition.parsed.indexes();
        let unique = indexes.filter(|it| matches!(it.kind, IndexKind::Primary | IndexKind::Unique));
        self.unique_keys = unique.map(|index| unique_key(&self, index)).collect();
        let is_virtual = |at: usize| {
            let column = self.definition.parsed.columns().nth(at);
            column.and_then(|it| it.generated.as_ref()).is_some_and(|it| !it.is_stored)
        };
        let is_whole = |part: &KeyPart| {
            let Column { kind, charset, .. } = self.columns[part.column];
            // A prefix can cover all of a TINYTEXT.
            let covers_all = |prefix| {
                kind == ColumnType::Blob { length_bytes: 1 }
                    && charset.is_some_and(|it| u64::from(prefix) * it.max_bytes() == 0xff)
            };
            part.prefix.is_none_or(covers_all) && !is_virtual(part.column)
        };
        let is_logged = |key: &&Index| key.is_primary() || key.parts.iter().all(is_whole);
        let logged = self.identifying_keys().find(is_logged).map(|key| key.parts.clone());
        Self { primary_key: logged.unwrap_or_default(), ..self }
    }
}

pub(super) fn stores_rows(engine: &str) -> bool {
    !matches!(&*engine.to_uppercase(), "MRG_MYISAM" | "FEDERATED")
}

/// The type that a Table_map gives such a column.
fn kind_of(data_type: &DataType, max_bytes: u16) -> ColumnType {
    use ColumnType as T;
    let argument = |at: usize| data_type.arguments.get(at).map_or(0, |&number| number as u8);
    let members = data_type.members.len();
    match data_type.name {
        "tinyint" => T::Int { bytes: 1 },
        "smallint" => T::Int { bytes: 2 },
        "mediumint" => T::Int { bytes: 3 },
        "int" => T::Int { bytes: 4 },
        "bigint" => T::Int { bytes: 8 },
        "float" => T::Float,
        "double" => T::Double,
        "decimal" => T::Decimal { precision: argument(0), scale: argument(1) },
        "bit" => T::Bit { bits: argument(0) },
        "year" => T::Year,
        "date" => T::Date,
        "time" => T::Time { digits: argument(0) },
        "datetime" => T::DateTime { digits: argument(0) },
        "timestamp" => T::Timestamp { digits: argument(0) },
        "char" | "binary" => T::Char { max_bytes },
        "varchar" | "varbinary" => T::VarChar { max_bytes },
        "tinytext" | "tinyblob" => T::Blob { length_bytes: 1 },
        "text" | "blob" => T::Blob { length_bytes: 2 },
        "mediumtext" | "mediumblob" => T::Blob { length_bytes: 3 },
        "longtext" | "longblob" => T::Blob { length_bytes: 4 },
        "enum" => T::Enum { bytes: if members < 256 { 1 } else { 2 } },
        "set" => T::Set { bytes: if members > 32 { 8 } else { members.div_ceil(8) as u8 } },
        "json" => T::Json,
        "vector" => T::Vector,
        _ => T::Geometry,
    }
}

/// 8.0 dropped the display widths of integers, and renamed a type.
fn sql_type(data_type: &DataType, shown: &str) -> String {
    let DataType { name, unsigned, zerofill, .. } = *data_type;
    if !name.ends_with("int") && !matches!(name, "year" | "geomcollection") {
        return shown.into();
    }
    let words = [(name, true), ("unsigned", unsigned), ("zerofill", zerofill)];
    Vec::from_iter(words.into_iter().filter_map(|(word, is_said)| is_said.then_some(word)))
        .join(" ")
}

fn unique_key(table: &Table, index: &IndexDefinition) -> Index {
    let Definition { text, parsed } = &table.definition;
    let (parts, described): (Vec<_>, Vec<_>) = (index.parts.iter())
        .map(|part| match part {
            &IndexPart::Column { ref name, prefix, descending } => {
                let length = prefix.map(|length| format!("({length})")).unwrap_or_default();
                let part =
                    table.position(name).map(|column| KeyPart { column, prefix, descending });
                (part, name.to_lowercase() + &length)
            }
            IndexPart::Expression { expression, .. } => (None, expression.normalized(text)),
        })
        .unzip();
    // The other engines make a B-tree whatever they are asked for.
    let is_in_memory = parsed.options.engine.as_deref() == Some("memory");
    Index {
        name: index.name.clone().unwrap_or_default(),
        parts: parts.into_iter().collect::<Option<_>>().unwrap_or_default(),
        described: described.join(", "),
        is_ordered: !is_in_memory || index.algorithm.as_deref() == Some("btree"),
        is_visible: !index.invisible,
    }
}
