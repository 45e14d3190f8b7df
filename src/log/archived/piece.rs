//! Reading the log for its archive.

use std::sync::Arc;

use binrelay_protocol::gtid::{Gtid, GtidSet};
use binrelay_protocol::transaction::Transaction;
use serde::{Deserialize, Serialize};

use super::Extent;
use crate::disk::Mapping;
use crate::disk::record::as_text;
use crate::log::index::{Block, Index, Indexer};
use crate::log::positions::{Closing, Trail};
use crate::log::{Log, Result, Segment};

/// What comes next for an archive. Its checksums have been checked.
pub(crate) struct Piece {
    pub extent: Extent,
    pub blocks: Vec<Block>,
    /// Its last transaction, or an earlier one if it stops short.
    pub witness: Option<Witness>,
    mapping: Arc<dyn Mapping>,
}

/// Its transactions.
impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        let file = self.mapping.prefix(self.extent.to).unwrap_or_default();
        file.get(self.extent.from as usize..).unwrap_or_default()
    }
}

/// What tells a transaction from another one that has been given the same GTID.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Witness {
    #[serde(with = "as_text")]
    pub gtid: Gtid,
    server_id: u32,
    commit_time: u64,
    /// The server whose file it is from, unless every server gives it that time. 5.7 does not.
    timed_by: Option<u32>,
}

impl Witness {
    fn of(transaction: &Transaction<'_>, upstream: u32) -> Self {
        Self {
            gtid: transaction.gtid(),
            server_id: transaction.header.server_id,
            commit_time: transaction.commit_time(),
            timed_by: transaction.opening.original_commit_time.is_none().then_some(upstream),
        }
    }
}

impl Log {
    /// The transactions on disk that come next, up to the first that takes them past `size`.
    ///
    /// `before` is the archive's last extent, and `is_own` says that this log wrote it. `None` means that nothing is new.
    pub fn piece_after(
        self: &Arc<Self>,
        before: Option<&Extent>,
        is_own: bool,
        size: u64,
    ) -> Result<Option<Piece>> {
        let (local, last) = (self.local_segments(), before.filter(|_| is_own));
        let had = &before.map(|before| before.through.clone()).unwrap_or_default();
        let first = match last {
            Some(last) => {
                let wanted = last.segment + u32::from(last.closing.is_some());
                local.partition_point(|segment| segment.number < wanted)
            }
            None => before.map_or(0, |before| first_after(&local, before)),
        };
        for segment in &local[first..] {
            match self.piece_in(segment.number, last, had, size) {
                // It leaves a gap, but must not keep all that follows out of the archive.
                Err(error) if error.is_loss() && segment.closing().is_some() => {}
                piece => return piece,
            }
        }
        Ok(None)
    }

    fn piece_in(
        self: &Arc<Self>,
        segment: u32,
        last: Option<&Extent>,
        had: &GtidSet,
        size: u64,
    ) -> Result<Option<Piece>> {
        let mut cursor = self.cursor_at_top(segment)?;
        cursor.set_holder("the archive");
        cursor.jump(match last.filter(|last| last.segment == segment) {
            Some(last) => last.to,
            None => cursor.index().last_where(|block| block.gtids.is_subset(had)).end,
        });
        cursor.pass_over(had)?;
        let (segment, from) = (cursor.segment().clone(), cursor.position().offset);
        // In this order: once it is closed, its end and its spans are final.
        let (closing, end, spans) = (segment.closing(), segment.end(), segment.spans.all());
        let mapping = self.map(&segment, end)?;
        let file = mapping.prefix(end).unwrap_or_default();
        let here = (from > segment.start).then(|| Trail::at(self, &cursor)).transpose()?;

        let (index, mut indexer) = (Index::new(from), Indexer::new(from));
        let (mut to, mut first_commit, mut witness) = (from, None, None);
        let goal = end.min(from + size);
        while to < goal {
            // Between the first transaction and the last, a sound block need not be taken apart.
            if let Some(block) = cursor.index().block_after(to)
                && from < to
                && block.end < goal
                && block.gtids.intersection(had).is_empty()
                && cursor.available().is_ok_and(|run| to + run.len() as u64 == block.end)
            {
                to = block.end;
                cursor.jump(to);
                indexer.add_block(&index, file, block);
                continue;
            }
            let next = match cursor.peek() {
                Ok(Some(next)) if !had.contains(&next.gtid()) => next,
                Err(error) if to == from => return Err(error),
                _ => break,
            };
            let len = next.bytes().len();
            to += len as u64;
            indexer.add(&index, file, next.gtid(), next.commit_time(), to);
            first_commit.get_or_insert(next.commit_time());
            witness = Some(Witness::of(&next, segment.format.header().server_id));
            cursor.advance(len);
        }
        indexer.end_block(&index, file);

        let here = here.map(|trail| Arc::new(trail.here().moved_to(from)));
        let own = Vec::from_iter(spans.into_iter().filter(|span| (from..=to).contains(&span.at())));
        let closing = closing.filter(|_| to == end).map(|rotate| Closing(rotate.into()));
        let is_known = |last: &Extent| {
            let known = last.spans.iter().filter(|span| span.at() == from).count();
            let says_where = last.from == from && here.is_some();
            last.end() == cursor.position() && own.len() + usize::from(says_where) <= known
        };
        if from == to && closing.is_none() && last.is_some_and(is_known) {
            return Ok(None);
        }
        let previous = had.union(&segment.previous);
        let extent = Extent {
            segment: segment.number,
            from,
            to,
            format: segment.format.clone(),
            through: previous.union(&indexer.so_far().gtids),
            previous,
            first_commit,
            last_commit: first_commit.map(|_| indexer.so_far().latest_commit),
            spans: here.into_iter().chain(own).collect(),
            closing,
        };
        Ok(Some(Piece { extent, blocks: index.into_blocks(), witness, mapping }))
    }

    /// Whether the segment that `extent` was read from still ends as it did then, or is gone.
    ///
    /// A crash can cut a log short that serves before it syncs, and a copy of a log can go another way.
    pub fn still_has(self: &Arc<Self>, extent: &Extent) -> Result<bool> {
        let local = self.local_segments();
        let Some(segment) = local.iter().find(|it| it.number == extent.segment) else {
            return Ok(local.first().is_some_and(|oldest| oldest.number > extent.segment));
        };
        if extent.to > segment.end() || (extent.closing.is_some() && extent.to < segment.end()) {
            return Ok(false);
        }
        let (cursor, before) = self.locate(extent.end())?;
        Ok(cursor.position() == extent.end()
            && before.is_subset(&extent.through)
            && extent.gtids().is_subset(&before))
    }

    /// Whether the disk has another transaction than that under its GTID.
    pub fn contradicts(self: &Arc<Self>, theirs: &Witness) -> Result<bool> {
        if self.before_local().contains(&theirs.gtid) {
            return Ok(false);
        }
        let Some(mut cursor) = self.find(theirs.gtid)? else { return Ok(false) };
        let upstream = cursor.segment().format.header().server_id;
        Ok(cursor.peek()?.map(|ours| Witness::of(&ours, upstream)).is_some_and(|ours| {
            ours.server_id != theirs.server_id
                || (ours.timed_by == theirs.timed_by && ours.commit_time != theirs.commit_time)
        }))
    }
}

/// Which of `local` goes on from another log's extent.
fn first_after(local: &[Arc<Segment>], before: &Extent) -> usize {
    let mut at =
        local.partition_point(|it| it.previous.is_subset(&before.through)).saturating_sub(1);
    while at > 0 && before.lacks_way_to(&local[at]) {
        at -= 1;
    }
    at
}
