//! What a refresh would destroy at the target, besides the pipeline's own copy of the source's rows.

use anyhow::{Result, bail};
use binrelay_protocol::quote;

use super::existing::Existing;
use super::objects::{self, Objects};
use super::plan::has_rows;
use crate::change::Selection;
use crate::client::Session;
use crate::config::{self, ExistingRows};
use crate::ddl::TableName;
use crate::output::{Need, Purpose};
use crate::schema::{self, Reference};
use crate::tables::Catalog;

/// Fails before anything is changed.
pub(super) fn check(
    target: &mut Session,
    pipeline: &config::Pipeline,
    catalog: &Catalog,
    objects: &Objects,
    need: impl Fn(&TableName) -> Need,
) -> Result<()> {
    let names = catalog.tables.iter().map(|table| table.name.clone());
    let existing = Existing::read(target, names.filter(|name| need(name) != Need::Joining))?;
    let triggers = existing.triggers.iter().filter(|(table, _)| need(table) == Need::Again);
    for (table, trigger) in triggers {
        let cause = format!("to copy {table} again, its trigger {trigger} must be dropped");
        let Some(object) =
            objects.objects.iter().find(|it| it.is_trigger(&table.database, trigger))
        else {
            bail!(
                "{cause}, and the source does not show it. If it has it, GRANT TRIGGER there to the \
                 account that reads rows; if not, drop it at the target for now"
            );
        };
        let user = target.server.endpoint.user.clone();
        if let Some((_, fix)) =
            objects::obstacles(target, &user, std::slice::from_ref(object))?.pop()
        {
            bail!("{cause}, and could not be created again; {fix}");
        }
    }
    if pipeline.loading.existing_rows == ExistingRows::Delete {
        return Ok(());
    }
    let (others, references) =
        (other_writers(target, &pipeline.name)?, schema::references(target)?);
    let selection = Selection::new(&pipeline.filter);
    for source in &catalog.tables {
        let name = &source.name;
        let Some(there) = existing.tables.get(name) else { continue };
        let extra =
            there.columns.iter().find(|it| !it.generated && source.column(&it.name).is_none());
        let is_orphaned =
            |it: &&Reference| it.cascades && it.parent == *name && !selection.wants(&it.child);
        let other = others.iter().find(|(_, it)| it.wants_table(&name.database, &name.table));
        let loss = if let Some((other, _)) = other {
            format!("the rows of pipeline {other}, whose checkpoint at the target also covers it")
        } else if let Some(column) = extra.filter(|_| need(name) == Need::Again) {
            format!("the values of {}, which the source's table does not have now", column.name)
        } else if !pipeline.filter.skip_marker_tables.is_empty() {
            "the rows that `skip_marker_tables` has kept".into()
        } else if let Some(Reference { child, .. }) = references.iter().find(is_orphaned) {
            format!("the cascades to {child}, which is not one of the pipeline's tables")
        } else {
            continue;
        };
        if there.stores_rows && has_rows(target, name)? {
            bail!(pipeline.would_lose(name, &loss));
        }
    }
    Ok(())
}

/// The other pipelines that have a checkpoint there, each with its tables.
fn other_writers(target: &mut Session, own: &str) -> Result<Vec<(String, config::FilterRules)>> {
    let rows = target.rows(format!(
        "SELECT pipeline, details FROM binrelay.checkpoint WHERE pipeline <> {}",
        quote::text(own)
    ))?;
    let writer =
        |row: &crate::client::Row| Ok((row.text(0).into(), Purpose::tables_in(row.text(1))?));
    rows.iter().map(writer).collect()
}
