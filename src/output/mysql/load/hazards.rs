//! What a refresh would destroy at the target, besides the pipeline's own copy of the source's rows.

use anyhow::{Result, bail};

use super::existing::Existing;
use super::objects::{self, Objects};
use super::plan::has_rows;
use crate::change::Selection;
use crate::client::Session;
use crate::config::{self, ExistingRows};
use crate::ddl::TableName;
use crate::output::{Need, Writer};
use crate::schema::{self, Reference};
use crate::tables::{Catalog, Projection};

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
    let others = Writer::all_but(target, &pipeline.name)?;
    for table in catalog.tables.iter().filter(|it| existing.tables.contains_key(&it.name)) {
        if let Some(other) = sharer(&others, pipeline, table) {
            bail!(
                "{} cannot be copied again: pipeline {other} merges rows into it too, and the hub cannot tell whose each \
                 is. If that pipeline is retired, delete its row in binrelay.checkpoint",
                table.name
            );
        }
    }
    if pipeline.loading.existing_rows == ExistingRows::Delete {
        return Ok(());
    }
    let references = schema::references(target)?;
    let selection = Selection::new(&pipeline.routes().at_output());
    for source in &catalog.tables {
        let name = &source.name;
        let Some(there) = existing.tables.get(name) else { continue };
        let extra =
            there.columns.iter().find(|it| !it.generated && source.column(&it.name).is_none());
        let is_orphaned =
            |it: &&Reference| it.cascades && it.parent == *name && !selection.wants(&it.child);
        let other = others.iter().find(|it| it.writes(name));
        let loss = if let Some(Writer { name: other, .. }) = other {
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
        if (there.stores_rows || source.stores_rows) && has_rows(target, name)? {
            bail!(pipeline.would_lose(name, &loss));
        }
    }
    Ok(())
}

/// Another pipeline whose routes, or this one's, merge its rows into the table.
pub(super) fn sharer<'a>(
    others: &'a [Writer],
    pipeline: &config::Pipeline,
    table: &Projection,
) -> Option<&'a str> {
    let TableName { database, table: name } = &table.name;
    let is_routed = pipeline.routes.iter().any(|route| route.to.matches(database, name));
    others.iter().find(|it| it.merges_into(&table.name, is_routed)).map(|it| it.name.as_str())
}
