//! A source's table with its definition, and where that definition cannot be trusted.

use anyhow::{Context, Result, bail};

use crate::pipeline::computed;
use crate::tables::column::Column;
use crate::tables::schema::{Table, TableName};
use crate::tables::session::Session;

pub(super) struct Defined {
    pub table: Table,
    /// What SHOW CREATE TABLE gives. In 5.7 a binary default makes that something other than UTF-8.
    pub definition: Vec<u8>,
    /// Later versions show a default that has an emoji in hexadecimal.
    garbles_defaults: bool,
}

impl Defined {
    pub async fn read(session: &mut Session, table: Table) -> Result<Self> {
        let definition = definition(session, &table.name).await?;
        Ok(Self { table, definition, garbles_defaults: session.version() < (8, 0, 33) })
    }

    /// What a MySQL target may get differently, each with the reason and the fix.
    pub fn doubts(&self, creates_it: bool) -> Vec<String> {
        let (text, table) = (String::from_utf8_lossy(&self.definition), &self.table);
        let defaults = table.columns.iter().filter(|column| {
            let start = format!("  {} ", column.quoted());
            let line = text.lines().find_map(|line| line.strip_prefix(&start)).unwrap_or_default();
            let default =
                line.split(" COMMENT '").next().and_then(|it| it.split_once(" DEFAULT '"));
            creates_it
                && self.garbles_defaults
                && !column.generated
                && default.is_some_and(|(_, default)| column.may_be_garbled(default))
        });
        let defaults = defaults.map(|Column { name, .. }| {
            let table = &table.name;
            format!("any emoji in the default of {table}.{name}, where the source shows '?'; set it again")
        });
        let zoned = computed::kept_by_time_zone(&text).map(|name| {
            format!(
                "the stored values of {}.{name}, which the target works out again in the \
                 source's global time_zone (before 8.0.33, in UTC); see that the writers use no other",
                table.name
            )
        });
        defaults.chain(zoned).collect()
    }

    /// Fails unless `definition` is sure to have the true members of each ENUM and SET.
    pub fn check_members(&self) -> Result<()> {
        match self.table.columns.iter().find(|column| column.may_be_garbled(&column.sql_type)) {
            None => Ok(()),
            Some(Column { name, sql_type, .. }) => bail!(
                "{}.{name} is shown as {sql_type}, and MySQL shows '?' for an emoji too; create \
                 that table at the target yourself, with the true members in their order",
                self.table.name
            ),
        }
    }
}

pub(super) async fn definition(session: &mut Session, name: &TableName) -> Result<Vec<u8>> {
    let row = session.row(&format!("SHOW CREATE TABLE {}", name.quoted())).await?;
    row.0.into_iter().nth(1).flatten().with_context(|| format!("{name} has no definition"))
}
