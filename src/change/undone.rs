//! Rows that are in the binlog although they were rolled back.
//!
//! A source cuts them out if it can. If they share its cache with a statement that cannot be undone,
//! it keeps them and logs the `ROLLBACK` or `ROLLBACK TO` too, which a replica then runs.

use std::ops::Range;

use binrelay_protocol::event::{CHECKSUM_LEN, EventType, Query};

use super::Error;
use crate::log::unpack::Unpacker;

pub(super) const SAVEPOINT: &[u8] = b"SAVEPOINT ";
pub(super) const ROLLBACK_TO: &[u8] = b"ROLLBACK TO ";
pub(super) const ROLLBACK: &[u8] = b"ROLLBACK";

/// Whether the transaction may end in `ROLLBACK`. One that does is never compressed.
pub(super) fn may_end_in_rollback(bytes: &[u8]) -> bool {
    bytes[..bytes.len().saturating_sub(CHECKSUM_LEN)].ends_with(ROLLBACK)
}

/// The events that were undone, counted from 0, as ranges that are sorted and apart.
pub(super) fn find(unpacker: &mut Unpacker, bytes: &[u8]) -> Result<Vec<Range<u64>>, Error> {
    let mut savepoints: Vec<(String, u64)> = Vec::new();
    let mut undone: Vec<Range<u64>> = Vec::new();
    unpacker.rewind();
    for at in 0.. {
        let Some(event) = unpacker.next(bytes)? else { break };
        if event.header.kind != EventType::QUERY {
            continue;
        }
        let text = Query::parse(event.body)?.text;
        let from = if let Some(name) = text.strip_prefix(SAVEPOINT) {
            savepoints.push((fold(name), at));
            continue;
        } else if let Some(name) = text.strip_prefix(ROLLBACK_TO).map(fold) {
            // A savepoint that was set before the first change is not logged.
            let kept = savepoints.iter().rposition(|(other, _)| *other == name);
            savepoints.truncate(kept.map_or(0, |kept| kept + 1));
            savepoints.last().map_or(0, |(_, set_at)| *set_at)
        } else if text == ROLLBACK {
            0
        } else {
            continue;
        };
        undone.truncate(undone.partition_point(|range| range.start < from));
        undone.push(from..at);
    }
    Ok(undone)
}

/// Names match in any letter case, and are quoted as the session's settings have it.
fn fold(name: &[u8]) -> String {
    String::from_utf8_lossy(name).trim_matches(['`', '"']).to_lowercase()
}
