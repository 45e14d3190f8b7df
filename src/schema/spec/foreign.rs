//! Foreign keys: their names, and how they follow renames.

use super::context::Context;
use super::keys::lacks;
use super::model::{ForeignKeySpec, Key, Origin, Reason, Spec};
use crate::ddl::{ForeignKey, IndexKind, TableName};

/// Between a table's name and a number, in the name that the server makes up for a foreign key.
const INFIX: &str = "_ibfk_";

impl ForeignKeySpec {
    /// Its name is empty if the server makes one up.
    pub fn declared(
        key: &ForeignKey,
        child: &TableName,
        default_database: &str,
        context: &Context<'_>,
    ) -> Self {
        let database = key.parent_database.as_deref().unwrap_or(default_database);
        let mut spec = Self {
            name: key.name.clone().unwrap_or_default(),
            columns: key.columns.clone(),
            parent_columns: key.parent_columns.clone(),
            on_delete: key.on_delete,
            on_update: key.on_update,
            ..Self::default()
        };
        spec.set_parent(
            TableName::new(database, &key.parent_table).in_case(context.name_case),
            child,
        );
        spec
    }
}

impl Key {
    /// The index that the server adds with a foreign key.
    pub fn behind(key: &ForeignKey) -> Self {
        let name = key.name.clone().or_else(|| key.index_name.clone()).unwrap_or_default();
        Self { name, origin: Origin::ForeignKey, ..Self::on(IndexKind::Plain, &key.columns) }
    }
}

impl Spec {
    pub fn has_foreign_key_support(&self) -> bool {
        self.is_innodb() || self.engine.as_deref() == Some("ndbcluster")
    }

    /// The highest number in a name such as the server makes up.
    pub fn last_foreign_key_number(&self, table: &str) -> u64 {
        let number = |key: &ForeignKeySpec| {
            let digits = key.name.strip_prefix(table)?.strip_prefix(INFIX)?;
            digits.parse::<u32>().ok().filter(|_| !digits.starts_with('0'))
        };
        self.foreign_keys.iter().filter_map(number).max().map_or(0, u64::from)
    }

    pub fn settle_foreign_keys(&mut self, table: &str, mut last_number: u64) -> Result<(), Reason> {
        let mut keys = std::mem::take(&mut self.foreign_keys);
        // Other engines make the index, and forget the key.
        if !self.has_foreign_key_support() {
            return Ok(());
        }
        for key in &mut keys {
            if key.name.is_empty() {
                last_number += 1;
                key.name = format!("{table}{INFIX}{last_number}");
            }
            for name in &mut key.columns {
                *name = self.column(name).ok_or_else(|| lacks("column", name))?.name.clone();
            }
        }
        keys.sort_by(|one, other| one.name.cmp(&other.name));
        self.foreign_keys = keys;
        Ok(())
    }

    /// The table itself gets another name.
    pub fn rename(&mut self, from: &TableName, to: &TableName) {
        for key in &mut self.foreign_keys {
            let parent = key.parent(from);
            key.set_parent(parent, to);
            if let Some(rest) =
                key.name.strip_prefix(&from.table).filter(|it| it.starts_with(INFIX))
            {
                key.name = format!("{}{rest}", to.table);
            }
        }
        self.foreign_keys.sort_by(|one, other| one.name.cmp(&other.name));
    }
}
