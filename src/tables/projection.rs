//! What to read of a table: which columns, and along which key.

use std::ops::Deref;
use std::sync::Arc;

use super::field::Field;
use super::key::{Key, KeyRange};
use crate::schema::Table;

#[derive(Debug, Clone)]
pub(crate) struct Projection {
    pub table: Arc<Table>,
    pub columns: Vec<Field>,
    /// The primary key, or else a unique index that allows no NULL.
    pub key: Option<Key>,
}

impl From<Table> for Projection {
    fn from(table: Table) -> Self {
        // By name, so that a copy that is resumed goes on along the same key.
        let usable = table.identifying_keys().filter(|index| index.is_visible);
        let key = usable.min_by_key(|index| (!index.is_primary(), &index.name));
        Self {
            columns: table.columns.iter().map(Field::of).collect(),
            key: key.map(|index| Key::of(&table, index)),
            table: table.into(),
        }
    }
}

impl Deref for Projection {
    type Target = Table;

    fn deref(&self) -> &Table {
        &self.table
    }
}

impl Projection {
    pub fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|field| field.is_named(column))
    }

    pub fn column(&self, name: &str) -> Option<&Field> {
        self.columns.get(self.position(name)?)
    }

    /// The same rows with only these columns, whose text reads alike in any character set.
    pub fn only<'a>(&self, columns: impl Iterator<Item = &'a Field>) -> Self {
        let in_utf8 = |field: &Field| Field { as_utf8mb4: field.form.is_text(), ..field.clone() };
        Self { columns: columns.map(in_utf8).collect(), ..self.clone() }
    }

    /// Every unique index over plain columns.
    pub fn unique(&self) -> impl Iterator<Item = Key> {
        let plain = self.unique_keys.iter().filter(|index| !index.parts.is_empty());
        plain.map(|index| Key::of(&self.table, index))
    }

    /// What follows FROM in a query that goes by the key.
    pub fn by_key(&self) -> String {
        match &self.key {
            Some(key) => format!("{} {}", self.name.quoted(), key.hint()),
            None => self.name.quoted(),
        }
    }

    /// The condition for the rows in `range`.
    pub fn within(&self, range: &KeyRange) -> String {
        self.key.as_ref().map_or("TRUE".into(), |key| key.within(range))
    }
}
