//! CREATE TABLE, and the steps that ALTER TABLE shares with it.

use binrelay_protocol::Collation;

use super::context::Context;
use super::model::{ColumnDefault, ColumnSpec, ForeignKeySpec, Key, Reason, Spec, is_same_name};
use crate::client::Feature;
use crate::ddl::{
    ColumnDefinition, CreateTable, Element, ForeignKey, IndexKind, Options, TableName,
};

/// A statement at work on one table.
pub(super) struct Edit<'a> {
    pub context: &'a Context<'a>,
    pub name: &'a TableName,
    /// The one that the table is in afterwards.
    pub database: &'a str,
    pub database_collation: Option<Collation>,
}

impl Edit<'_> {
    pub fn create(&self, table: &CreateTable) -> Result<Spec, Reason> {
        if let Some(span) = table.unknown.first() {
            return Err(self.context.not_understood(span));
        }
        if table.has_query {
            return Err(
                "CREATE TABLE … SELECT was logged as a statement, without its columns".into()
            );
        }
        let mut spec = Spec {
            collation: self.context.collation(&table.options, self.database_collation)?,
            engine: engine(&table.options),
            ..Spec::default()
        };
        for (element, span) in &table.elements {
            if let Element::Column(column) = element {
                spec.columns.push(ColumnSpec::declared(
                    column,
                    spec.collation,
                    None,
                    self.context,
                )?);
            } else if *element == Element::Unknown {
                return Err(self.context.not_understood(span));
            }
            self.add_keys(&mut spec, element)?;
        }
        // InnoDB reads them from the text by itself, and passes over every comment.
        if self.context.is_5_7()
            && self.context.dialect.has_in_code_comment(self.context.text, "FOREIGN")
        {
            return Err("5.7 may have ignored a foreign key in a version comment".into());
        }
        self.settle(spec, table.columns(), 0)
    }

    pub fn add_keys(&self, spec: &mut Spec, element: &Element) -> Result<(), Reason> {
        match element {
            Element::Column(column) => self.add_column_keys(spec, column),
            Element::Index(index) => spec.keys.push(Key::declared(index, self.context)?),
            Element::ForeignKey(key) => self.add_foreign_key(spec, key),
            Element::Check(_) | Element::Unknown => {}
        }
        Ok(())
    }

    pub fn add_column_keys(&self, spec: &mut Spec, column: &ColumnDefinition) {
        for kind in [IndexKind::Primary, IndexKind::Unique] {
            if column.keys.contains(&kind) {
                spec.keys.push(Key::on(kind, std::slice::from_ref(&column.name)));
            }
        }
        if let Some(key) = &column.references
            && self.context.server.has(Feature::InlineReferences)
        {
            self.add_foreign_key(spec, key);
        }
    }

    fn add_foreign_key(&self, spec: &mut Spec, key: &ForeignKey) {
        spec.foreign_keys.push(ForeignKeySpec::declared(
            key,
            self.name,
            self.database,
            self.context,
        ));
        if !self.context.is_shown {
            spec.keys.push(Key::behind(key));
        }
    }

    pub fn settle<'a>(
        &self,
        mut spec: Spec,
        defined: impl Iterator<Item = &'a ColumnDefinition>,
        last_foreign_key_number: u64,
    ) -> Result<Spec, Reason> {
        if spec.columns.is_empty() {
            return Err("its DDL leaves it no columns".into());
        }
        for (at, column) in spec.columns.iter().enumerate() {
            if spec.columns[..at].iter().any(|earlier| is_same_name(&earlier.name, &column.name)) {
                return Err(format!(
                    "its DDL adds the column {}, which it was known to have",
                    column.name
                ));
            }
        }
        if self.context.explicit_timestamps == Some(false) {
            add_timestamp_defaults(&mut spec, defined);
        }
        spec.settle_keys(self.context)?;
        spec.settle_foreign_keys(&self.name.table, last_foreign_key_number)?;
        Ok(spec)
    }
}

/// Its first TIMESTAMP, if that becomes automatic without `explicit_defaults_for_timestamp`.
pub(super) fn bare_timestamp(spec: &Spec) -> Option<usize> {
    let at = spec.columns.iter().position(|column| column.type_name == "timestamp")?;
    Some(at).filter(|_| lacks_default(&spec.columns[at]) && !spec.columns[at].on_update_now)
}

fn lacks_default(column: &ColumnSpec) -> bool {
    column.not_null && column.default.is_none() && column.generated.is_none()
}

/// What a TIMESTAMP NOT NULL gets without `explicit_defaults_for_timestamp`.
fn add_timestamp_defaults<'a>(
    spec: &mut Spec,
    defined: impl Iterator<Item = &'a ColumnDefinition>,
) {
    if let Some(at) = bare_timestamp(spec) {
        spec.columns[at].default = Some(ColumnDefault::Now);
        spec.columns[at].on_update_now = true;
    }
    let primary = spec.keys.iter().filter(|key| key.kind == IndexKind::Primary);
    let primary = Vec::from_iter(primary.flat_map(|key| &key.parts));
    let is_in_key = |name: &str| primary.iter().any(|part| is_same_name(&part.column, name));
    for new in defined.filter(|it| it.data_type.name == "timestamp" && !is_in_key(&it.name)) {
        if let Some(column) =
            spec.columns.iter_mut().find(|it| it.name == new.name && lacks_default(it))
        {
            column.default = Some(ColumnDefault::Text("0000-00-00 00:00:00".into()));
        }
    }
}

pub(super) fn engine(options: &Options) -> Option<String> {
    let name = match options.engine.as_deref()? {
        "innobase" => "innodb",
        "heap" => "memory",
        "merge" => "mrg_myisam",
        "ndb" => "ndbcluster",
        name => name,
    };
    Some(name.into())
}
