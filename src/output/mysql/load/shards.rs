//! Loads a table whose rows cannot be compared one by one with those of a single table at the source:
//! one that shards are merged into, or that has masks.

use std::time::Instant;

use anyhow::{Result, bail};
use binrelay_protocol::code;

use super::plan::{Plan, has_rows};
use super::resume::{KEYS_PER_STATEMENT, deletion, only_in};
use super::writers::{ANY_WARNINGS, Job};
use super::{Target, rows, shared};
use crate::client::{Interrupt, SqlError};
use crate::ddl::TableName;
use crate::output::Pass;
use crate::tables::{KeyRange, Projection, Queries, Snapshot, Total, open_session};

pub(super) fn load(
    pass: &Pass<'_>,
    target: &mut Target,
    snapshot: &mut Snapshot,
    plan: &Plan,
    interrupt: &Interrupt,
) -> Result<()> {
    let loaded = if plan.has_rows {
        sweep(pass, target, snapshot, plan)
    } else if let Some(stand_in) = &plan.stand_in {
        swap_tables(pass, target, snapshot, plan, stand_in)
    } else if plan.swaps_rows {
        swap(pass, target, snapshot, plan)
    } else {
        copy(pass, target, snapshot, plan)
    };
    if loaded.as_ref().is_err_and(|error| SqlError::code_of(error) == Some(code::DUP_ENTRY)) {
        // The snapshot's connection may be in the middle of a result.
        let mut source = open_session(&snapshot.session.server, interrupt)?;
        plan.source
            .unique()
            .try_for_each(|key| plan.source.check_shards_apart(&mut source, &key, "TRUE"))?;
        if let Some(other) = &plan.shared_with {
            let shards =
                Vec::from_iter(plan.source.parts().iter().map(|it| it.stored_name().to_string()));
            let context = format!(
                "{} of this pipeline and a table of pipeline {other} have one key",
                shards.join(" or ")
            );
            return loaded.map_err(|error| error.context(context));
        }
    }
    loaded
}

fn copy(pass: &Pass<'_>, target: &mut Target, snapshot: &mut Snapshot, plan: &Plan) -> Result<()> {
    for part in plan.parts() {
        if plan.fills_in {
            shared::fill_in(pass, target, snapshot, part)?;
        } else {
            rows::copy_range(pass, target, snapshot, part, KeyRange::default())?;
        }
    }
    target.writers.drain()
}

/// For rows that no key finds at both ends. Readers have the old ones until all the new are there.
fn swap(pass: &Pass<'_>, target: &mut Target, snapshot: &mut Snapshot, plan: &Plan) -> Result<()> {
    let (name, time_zone) = (&plan.source.name, plan.time_zone.clone());
    let sql = format!("DELETE FROM {}", name.quoted());
    target.writers.begin_transaction()?;
    let deleted =
        target.writers.start(name, Job::Rows { sql, most_warnings: ANY_WARNINGS, time_zone });
    let copied = deleted.and_then(|()| copy(pass, target, snapshot, plan));
    target.writers.end_transaction(copied)
}

/// The same for a table without transactions: another is filled, and takes its name.
fn swap_tables(
    pass: &Pass<'_>,
    target: &mut Target,
    snapshot: &mut Snapshot,
    plan: &Plan,
    stand_in: &TableName,
) -> Result<()> {
    let name = &plan.source.name;
    let [own, new, old] = [name, stand_in, &working_table(name, "old")].map(TableName::quoted);
    let run = |target: &mut Target, sql| {
        target.writers.start(name, Job::Ddl(sql))?;
        target.writers.drain()
    };
    target.writers.drain()?;
    run(target, format!("DROP TABLE IF EXISTS {new}, {old}"))?;
    run(target, format!("CREATE TABLE {new} LIKE {own}"))?;
    // That of a MERGE or FEDERATED table is another name for the same rows.
    if has_rows(&mut target.session, stand_in)? {
        run(target, format!("TRUNCATE TABLE {new}"))?;
    }
    copy(pass, target, snapshot, plan)?;
    run(target, format!("RENAME TABLE {own} TO {old}, {new} TO {own}"))?;
    run(target, format!("DROP TABLE {old}"))
}

/// The same in each pass, which so clears up after one that was cut short.
pub(super) fn working_table(name: &TableName, role: &str) -> TableName {
    let hash = crc32fast::hash(name.table.as_bytes());
    TableName::new(&name.database, format!("binrelay_{role}_{hash:08x}"))
}

/// In place, a range of keys at a time, so that no row that should stay is ever missing.
fn sweep(pass: &Pass<'_>, target: &mut Target, snapshot: &mut Snapshot, plan: &Plan) -> Result<()> {
    let table = &plan.source;
    let Some(key) = &table.key else { bail!("{} has no key", table.name) };
    let keys = Projection { columns: key.columns().cloned().collect(), ..table.clone() };
    let (keys_there, there) = (keys.at_output(), table.at_output());
    let is_alike =
        plan.parts().iter().all(|it| it.is_alike) && !table.has_masks() && !table.has_members();
    let (mut chunker, mut count) = (pass.meter.chunker(table, KeyRange::default()), 0);
    while let Some(range) = chunker.next(&mut snapshot.session)? {
        let (started, condition) = (Instant::now(), table.within(&range));
        let wanted =
            Total::read(&mut snapshot.session, if is_alike { table } else { &keys }, &condition)?;
        count += wanted.rows;
        if is_alike && Total::read(&mut target.session, &there, &condition)? == wanted {
            pass.meter.kept(wanted.rows);
        } else {
            table.check_shards_apart(&mut snapshot.session, key, &condition)?;
            // The target may have far more rows here than the shards.
            let mut pieces = pass.meter.chunker(&keys_there, range);
            while let Some(piece) = pieces.next(&mut target.session)? {
                let begun = Instant::now();
                let gone = only_in(
                    (&mut target.session, &keys_there),
                    (&mut snapshot.session, &keys),
                    &piece,
                )?;
                for some in gone.chunks(KEYS_PER_STATEMENT) {
                    target
                        .writers
                        .start(&table.name, deletion(table, &Queries(&keys_there).one_of(some)))?;
                }
                pieces.record(wanted.rows.max(gone.len() as u64), begun.elapsed());
            }
            // One statement at a time: two that replace rows may wait for each other's gaps.
            for part in plan.parts() {
                target.writers.drain()?;
                rows::insert(pass, target, snapshot, part, &condition)?;
            }
            target.writers.drain()?;
        }
        chunker.record(wanted.rows, started.elapsed());
        snapshot.unlock_definitions()?;
    }
    // REPLACE makes one row of two that share any unique value.
    let found: u64 =
        target.session.row(format!("SELECT COUNT(*) FROM {}", table.name.quoted()))?.number(0);
    if found != count {
        table
            .unique()
            .try_for_each(|key| table.check_shards_apart(&mut snapshot.session, &key, "TRUE"))?;
        bail!(
            "it has {found} rows at the target, and should have {count}; see that its unique keys are the source's"
        );
    }
    Ok(())
}
