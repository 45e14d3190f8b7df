//! The one model of a table.
//!
//! A [`Table`] comes from a Table_map event or from a server. The log says only what it takes to
//! read rows, so the fields that only a server fills are then empty.

mod column;
mod conversion;
mod declared;
mod definition;
pub(crate) mod history;
mod load;
mod members;
mod show;
pub(crate) mod spec;

use std::fmt;

use binrelay_protocol::Charset;
use binrelay_protocol::event::MappedColumns;

pub(crate) use column::Column;
pub(crate) use conversion::{Conversion, FixedDigits};
pub(crate) use definition::Definition;
pub(crate) use load::{
    Reference, database_charset, keys_to, load_all, load_each, load_one, references,
};
pub(crate) use members::load_true_members;
pub(crate) use show::{prepare_to_show, show_tables};

pub(crate) use crate::ddl::TableName;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    /// As the log names it: the primary key, or the first unique index that could stand in for it.
    /// Empty if there is none, or unless `has_names`.
    pub primary_key: Vec<KeyPart>,
    /// False for a Table_map without `binlog_row_metadata = FULL`, until the history has named it.
    pub has_names: bool,
    /// The history has their members only from a server that showed '?' for some character.
    pub doubtful_columns: Vec<String>,

    /// Its name at the source, if routes may merge it with others under `name`.
    pub shard: Option<TableName>,

    // Only a server fills the rest.
    /// In the order in which the server tries them, the primary key first.
    pub unique_keys: Vec<Index>,
    pub definition: Definition,
    /// The default for its columns.
    pub charset: Option<Charset>,
    /// It has row locks and can roll back.
    pub is_transactional: bool,
    /// A MERGE or FEDERATED table only shows the rows of others.
    pub stores_rows: bool,
    pub estimated_rows: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Index {
    pub name: String,
    /// Empty if one of them is an expression.
    pub parts: Vec<KeyPart>,
    /// Its parts in lower case, in one spelling for all versions.
    pub described: String,
    /// It keeps its values in order, as a hash does not.
    pub is_ordered: bool,
    pub is_visible: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct KeyPart {
    pub column: usize,
    /// How many characters of the value are in the key, if not all.
    pub prefix: Option<u32>,
    pub descending: bool,
}

impl Table {
    pub fn mapped(name: TableName, mapped: MappedColumns) -> Self {
        let key = mapped.primary_key.iter().map(|part| KeyPart {
            column: part.column,
            prefix: Some(part.prefix).filter(|&length| length > 0),
            descending: false,
        });
        Self {
            name,
            primary_key: key.collect(),
            columns: mapped.columns.into_iter().map(Column::from).collect(),
            has_names: mapped.has_names,
            ..Self::default()
        }
    }

    /// Names of columns match in any letter case.
    pub fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|known| known.is_named(column))
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.get(self.position(name)?)
    }

    /// How many columns stand behind functional indexes. They come last, and no query shows them.
    pub fn hidden_columns(&self) -> usize {
        self.definition.parsed.indexes().flat_map(|index| index.expressions()).count()
    }

    /// The unique indexes that tell every row from the others, since they allow no NULL. The server
    /// finds the row of an event by the first.
    pub fn identifying_keys(&self) -> impl Iterator<Item = &Index> {
        let is_required = |part: &KeyPart| !self.columns[part.column].nullable;
        let keys = self.unique_keys.iter();
        keys.filter(move |key| !key.parts.is_empty() && key.parts.iter().all(is_required))
    }
}

impl Index {
    pub fn is_primary(&self) -> bool {
        self.name == "PRIMARY"
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
