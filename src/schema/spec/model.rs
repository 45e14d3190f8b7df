//! A definition taken apart. Its JSON is a stored format: add fields with defaults, and rename none.

use binrelay_protocol::Collation;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::ddl::{Action, DataType, IndexKind, TableName};

/// Why a definition cannot be known, as a clause.
pub(super) type Reason = String;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Spec {
    pub columns: Vec<ColumnSpec>,
    /// In the server's order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<Key>,
    /// By name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign_keys: Vec<ForeignKeySpec>,
    /// `None` if it is a default that is not known.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "by_name")]
    pub collation: Option<Collation>,
    /// In lower case. `None` is the session's default, which is not logged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ColumnSpec {
    pub name: String,
    #[serde(rename = "type", deserialize_with = "type_name")]
    pub type_name: TypeName,
    /// Those that 8.0 shows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<Member>,
    /// A server showed its members, and a '?' in them may stand for another character.
    #[serde(default, skip_serializing_if = "is_default")]
    pub doubtful_members: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub unsigned: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub zerofill: bool,
    /// `None` if its type has none, or it is a default that is not known.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "by_name")]
    pub collation: Option<Collation>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub not_null: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<ColumnDefault>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_update_now: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub auto_increment: bool,
    /// The expression.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stored: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub invisible: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub srid: Option<u32>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub comment: String,
}

/// As [`DataType::name`]. The alias keeps serde from borrowing it from the input.
type TypeName = &'static str;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Member {
    Text(String),
    /// Of a binary column, if they are not UTF-8, or of one that CONVERT TO has left with no text.
    Bytes(Vec<u8>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ColumnDefault {
    Now,
    Text(String),
    /// A constant as SQL, where quotes would change its meaning.
    Literal(String),
    Expression(String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Key {
    /// Empty until the server's choice is worked out.
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: IndexKind,
    pub parts: Vec<Part>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub algorithm: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub invisible: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub origin: Origin,
}

/// The server drops an index that it made for a foreign key once another can serve.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Origin {
    #[default]
    Declared,
    ForeignKey,
    /// SHOW CREATE TABLE does not say.
    Either,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Part {
    /// Empty for an expression.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub column: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expression: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub descending: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ForeignKeySpec {
    pub name: String,
    pub columns: Vec<String>,
    /// `None` is the child's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_database: Option<String>,
    pub parent_table: String,
    pub parent_columns: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_delete: Action,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_update: Action,
}

impl Spec {
    pub fn column(&self, name: &str) -> Option<&ColumnSpec> {
        self.columns.iter().find(|column| is_same_name(&column.name, name))
    }

    /// The default engine is taken to be InnoDB.
    pub fn is_innodb(&self) -> bool {
        self.engine.as_deref().is_none_or(|engine| engine == "innodb")
    }
}

impl Member {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl Key {
    pub fn is_unique(&self) -> bool {
        matches!(self.kind, IndexKind::Primary | IndexKind::Unique)
    }
}

impl ForeignKeySpec {
    pub fn parent(&self, child: &TableName) -> TableName {
        TableName::new(self.parent_database.as_ref().unwrap_or(&child.database), &self.parent_table)
    }

    pub fn set_parent(&mut self, parent: TableName, child: &TableName) {
        self.parent_database = Some(parent.database).filter(|it| *it != child.database);
        self.parent_table = parent.table;
    }
}

/// The names of columns, keys and constraints match in any letter case.
pub(super) fn is_same_name(one: &str, other: &str) -> bool {
    if one.is_ascii() && other.is_ascii() {
        return one.eq_ignore_ascii_case(other);
    }
    one.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn type_name<'de, D: Deserializer<'de>>(from: D) -> Result<TypeName, D::Error> {
    let name = String::deserialize(from)?;
    DataType::known_name(&name).ok_or_else(|| D::Error::custom(format!("unknown type {name}")))
}

mod by_name {
    use super::*;

    pub fn serialize<S: Serializer>(it: &Option<Collation>, to: S) -> Result<S::Ok, S::Error> {
        it.map(Collation::name).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Collation>, D::Error> {
        let name = String::deserialize(from)?;
        let unknown = || D::Error::custom(format!("unknown collation {name}"));
        Collation::named(&name).map(Some).ok_or_else(unknown)
    }
}
