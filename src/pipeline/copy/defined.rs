//! A source's table with its definition, and where that definition cannot be trusted.

use anyhow::{Context, Result, bail};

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
    pub fn doubts(&self, creates_it: bool) -> impl Iterator<Item = String> {
        let (text, table) = (String::from_utf8_lossy(&self.definition), &self.table);
        table.columns.iter().filter_map(move |column| {
            let start = format!("  {} ", column.quoted());
            let line = text.lines().find_map(|line| line.strip_prefix(&start))?;
            let line = line.split(" COMMENT '").next()?;
            let name = format!("{}.{}", table.name, column.name);
            let mut stamps = table.columns.iter().filter(|it| it.sql_type.starts_with("timestamp"));
            if column.generated {
                (line.contains(") STORED") && stamps.any(|stamp| line.contains(&stamp.quoted())))
                    .then(|| format!(
                        "the stored values of {name}, which the target works out again in UTC; \
                         compare them with `binrelay verify`"
                    ))
            } else {
                let (_, default) = line.split_once(" DEFAULT '")?;
                (creates_it && self.garbles_defaults && column.may_be_garbled(default)).then(|| {
                    format!("any emoji in the default of {name}, where the source shows '?'; set it again")
                })
            }
        })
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
