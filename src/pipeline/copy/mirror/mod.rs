//! A copy into an output that keeps each row under its key, as Redis does.
//!
//! Each chunk is committed together with its last key, and a later pass goes on from there. Rows
//! may so come from several snapshots, and the log takes over after the oldest: a whole row that
//! is written again ends up the same. If the log between them has anything else, the copy begins
//! afresh.

mod events;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use binrelay_protocol::gtid::GtidSet;
use tokio::time::Instant;

use events::Events;

use super::defined::Defined;
use super::state::{Claim, Reached};
use super::{Catalog, Pass, Snapshot, Unfinished, snapshot};
use crate::pipeline::Failure;
use crate::pipeline::output::Mirror;
use crate::tables::column::Column;
use crate::tables::key::KeyRange;
use crate::tables::session::Row;

pub(super) async fn copy(
    pass: &Pass<'_>,
    catalog: &Catalog,
    snapshot: &mut Snapshot,
    mut unfinished: Unfinished,
) -> Result<GtidSet> {
    let claimed: BTreeSet<_> = unfinished.claims.iter().map(Claim::name).collect();
    let has_all = catalog.tables.iter().all(|each| claimed.contains(&each.table.name));
    let mut reached = match unfinished.reached.take() {
        Some(reached)
            if has_all && pass.history.is_repeatable(&reached.since, &snapshot.gtids).await? =>
        {
            reached
        }
        _ => begin(pass, catalog, &mut unfinished, &snapshot.gtids)?,
    };
    pass.history.release(&reached.since);
    pass.meter.kept(reached.rows);
    while let Some(name) = unfinished.claims.get(reached.tables).map(Claim::name) {
        if let Some(source) = catalog.tables.iter().find(|each| each.table.name == name) {
            snapshot.unlock_rows_before(Some(&source.table)).await?;
            let copied = copy_table(pass, snapshot, source, &mut unfinished, &mut reached).await;
            copied.with_context(|| format!("cannot copy {name}"))?;
            snapshot.finish(&source.table).await?;
        } else {
            (reached.tables, reached.after) = (reached.tables + 1, None);
        }
    }
    snapshot.unlock_rows_before(None).await?;
    pass.history.check_reads(snapshot).await?;
    Ok(reached.since)
}

/// Claims every table, and empties those that have rows.
fn begin(
    pass: &Pass<'_>,
    catalog: &Catalog,
    unfinished: &mut Unfinished,
    since: &GtidSet,
) -> Result<Reached> {
    let mut to_empty: BTreeSet<_> = unfinished.claims.iter().map(Claim::name).collect();
    for Defined { table, .. } in &catalog.tables {
        let name = &table.name;
        if !to_empty.contains(name)
            && with(pass, |output| output.has_rows(&name.database, &name.table))?
        {
            pass.may_empty(name)?;
            to_empty.insert(name.clone());
        }
    }
    for name in to_empty {
        with(pass, |output| output.empty(&name.database, &name.table))?;
        pass.save(unfinished)?;
    }
    unfinished.claims =
        catalog.tables.iter().map(|each| Claim::new(&each.table.name, None)).collect();
    Ok(Reached { since: since.clone(), ..Reached::default() })
}

async fn copy_table(
    pass: &Pass<'_>,
    snapshot: &mut Snapshot,
    source: &Defined,
    unfinished: &mut Unfinished,
    reached: &mut Reached,
) -> Result<()> {
    let table = &source.table;
    let mut events = Events::new(source)?;
    let by_label = |column: &Column| Column { by_number: false, ..column.clone() }.read();
    let values = snapshot::values(table.columns.iter().map(by_label));
    let mut chunker =
        pass.meter.chunker(table, KeyRange { after: reached.after.clone(), through: None });
    while let Some(chunk) = chunker.next(&mut snapshot.session).await? {
        let started = Instant::now();
        let condition = table.key.as_ref().map_or("TRUE".into(), |key| key.within(&chunk));
        let take = async |row: Row| {
            let (map, changes) = events.insert(&row)?;
            Ok(with(pass, |output| output.add(map, changes))?)
        };
        let rows = snapshot.read(table, &values, &condition, take).await?;
        reached.rows += rows;
        reached.tables += usize::from(chunk.through.is_none());
        reached.after = chunk.through;
        unfinished.reached = Some(reached.clone());
        pass.save(unfinished)?;
        chunker.record(rows, started.elapsed());
        pass.meter.wrote(rows, started).await;
    }
    Ok(())
}

fn with<T>(
    pass: &Pass<'_>,
    act: impl FnOnce(&mut dyn Mirror) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let mut output = pass.output.borrow_mut();
    act(output
        .mirror()
        .ok_or_else(|| Failure::halt("its output takes no copy; remove `copy_from`"))?)
}
