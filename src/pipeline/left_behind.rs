//! Tables whose rows an edit leaves at the output.
//!
//! If the source drops one, no copy clears those rows when its name is wanted again, and they would
//! pass for the rows of the next table of that name. So the pipeline's file remembers them.

use std::collections::BTreeSet;
use std::sync::Arc;

use binrelay_protocol::gtid::GtidSet;

use super::handle::Handle;
use crate::change::Selection;
use crate::config;
use crate::ddl::TableName;
use crate::log::Position;
use crate::output::{Failure, Routing};

/// A table's name at the source, and at the output.
type Names = (TableName, TableName);

/// For an edit from `earlier`, made when the output had `applied`. `is_vouched_for` says that an admin
/// has seen to the tables that are wanted now.
pub(super) fn note(
    handle: &Handle,
    earlier: &Arc<config::Pipeline>,
    applied: &GtidSet,
    is_vouched_for: bool,
) -> Result<(), Failure> {
    let history = handle.logs.history(&handle.config.channel)?;
    let (new, old) = (handle.routing()?, Routing::new(earlier, Some(history)));
    let (at, is_wanted) = (place_of(handle, applied)?, wanted_by(handle, &new));
    let mut left = handle.file.get().left_behind.clone();
    left.extend(old.present(at)?.into_iter().filter(|it| !is_wanted(it)));
    if is_vouched_for {
        left.retain(|it| !is_wanted(it));
    } else if !new.knows_all_tables() {
        // The history may have first heard of such a table at its DROP.
        let earlier = BTreeSet::from_iter(old.absent(at)?);
        left.extend(new.absent(at)?.into_iter().filter(|it| !earlier.contains(it)));
    }
    handle.save(|saved| saved.left_behind.clone_from(&left))
}

/// Those whose names are wanted again.
///
/// It forgets any that exists and is not stale, since the output then has the true table: the edit was
/// taken back before it took effect, or a first copy or another hub has copied the table since.
pub(super) fn wanted_again(
    handle: &Handle,
    applied: &GtidSet,
    is_stale: impl Fn(&TableName) -> bool,
) -> Result<BTreeSet<TableName>, Failure> {
    let routing = handle.routing()?;
    let mut left = handle.file.get().left_behind.clone();
    left.retain(wanted_by(handle, &routing));
    if left.is_empty() {
        return Ok(BTreeSet::new());
    }
    let present = routing.present(place_of(handle, applied)?)?.into_iter();
    let followed = BTreeSet::from_iter(present.filter(|it| !is_stale(&it.0) && left.remove(it)));
    forget(handle, &followed)?;
    Ok(left.into_iter().map(|(name, _)| name).collect())
}

pub(super) fn forget(handle: &Handle, tables: &BTreeSet<Names>) -> Result<(), Failure> {
    if tables.is_empty() {
        return Ok(());
    }
    handle.save(|saved| saved.left_behind.retain(|it| !tables.contains(it)))
}

fn wanted_by(handle: &Handle, routing: &Routing) -> impl Fn(&Names) -> bool {
    let selection = Selection::new(&handle.config.filter);
    move |(name, there)| selection.wants(name) && routing.destination(name) == *there
}

fn place_of(handle: &Handle, applied: &GtidSet) -> Result<Position, Failure> {
    Ok(handle.logs.get(&handle.config.channel)?.cursor_after(applied)?.position().before())
}
