//! A segment's sparse index: one entry for each block of whole transactions.
//!
//! ```text
//! "brly-idx"  format u32  { end u64  checksum u32  latest_commit u64  length u32  GTID set }…  CRC32
//! ```

use std::ops::Range;

use binrelay_protocol::event::checksum_matches;
use binrelay_protocol::gtid::{Gtid, GtidSet};
use binrelay_protocol::read;
use bytes::BufMut;
use nom::Parser;
use nom::combinator::all_consuming;
use nom::multi::{length_data, many0};
use nom::number::complete::{le_u32, le_u64};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::skim;
use crate::disk::record::as_text;

/// A block ends with the first transaction that takes it to this size.
pub(super) const BLOCK_SIZE: u64 = 128 << 10;
const MAGIC: &[u8] = b"brly-idx";
/// In this format, each block repeats the GTIDs of those before it.
const CUMULATIVE_FORMAT: u32 = 1;
/// An index in a later format is rebuilt.
const FORMAT: u32 = 2;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Block {
    pub end: u64,
    /// The CRC32 of the block's bytes: far quicker to check than each event's.
    pub checksum: u32,
    /// Over the segment up to here.
    pub latest_commit: u64,
    /// In an index, the block's own. Where a block stands for all up to its end, all of those.
    #[serde(with = "as_text")]
    pub gtids: GtidSet,
}

pub(super) struct Index {
    /// Where the first block begins.
    start: u64,
    blocks: RwLock<Vec<Block>>,
    /// It was read from a file that [`Self::encode`] would improve on.
    pub is_outdated: bool,
}

impl Index {
    pub fn new(start: u64) -> Self {
        Self { start, blocks: RwLock::default(), is_outdated: false }
    }

    /// Of blocks that were indexed in several runs.
    pub fn of(start: u64, mut blocks: Vec<Block>) -> Self {
        let mut latest = 0;
        for block in &mut blocks {
            latest = block.latest_commit.max(latest);
            block.latest_commit = latest;
        }
        Self { start, blocks: RwLock::new(blocks), is_outdated: false }
    }

    /// Adds those of `all` that it lacks and that end by `end`, as [`Self::of`] would.
    pub fn catch_up(&self, all: &[Block], end: u64) {
        let mut blocks = self.blocks.write();
        for block in all.iter().skip(blocks.len()).take_while(|block| block.end <= end) {
            let latest = blocks.last().map_or(0, |last| last.latest_commit);
            blocks.push(Block { latest_commit: block.latest_commit.max(latest), ..block.clone() });
        }
    }

    pub fn into_blocks(self) -> Vec<Block> {
        self.blocks.into_inner()
    }

    /// The leading blocks that pass `test`, as one. If none does, it ends at the segment's start.
    pub fn last_where(&self, test: impl Fn(&Block) -> bool) -> Block {
        let blocks = self.blocks.read();
        let leading = &blocks[..blocks.iter().take_while(|block| test(block)).count()];
        let gtids = GtidSet::from_ranges(leading.iter().flat_map(|block| block.gtids.ranges()));
        match leading.last() {
            Some(last) => Block { gtids, ..*last },
            None => Block { end: self.start, ..Block::default() },
        }
    }

    pub fn last(&self) -> Block {
        self.last_where(|_| true)
    }

    /// The bytes and checksum of the block that holds `offset`, unless that one is still growing.
    pub fn block_at(&self, offset: u64) -> Option<(Range<u64>, u32)> {
        let (start, block) = self.find(offset);
        block.map(|(end, checksum)| (start..end, checksum))
    }

    /// Where the block that holds `offset` starts and, unless it is still growing, ends.
    pub fn bounds_at(&self, offset: u64) -> (u64, Option<u64>) {
        let (start, block) = self.find(offset);
        (start, block.map(|(end, _)| end))
    }

    /// The block that starts at `offset`, unless it is the first.
    pub fn block_after(&self, offset: u64) -> Option<Block> {
        let blocks = self.blocks.read();
        blocks.get(blocks.binary_search_by_key(&offset, |block| block.end).ok()? + 1).cloned()
    }

    fn find(&self, offset: u64) -> (u64, Option<(u64, u32)>) {
        let blocks = self.blocks.read();
        let at = blocks.partition_point(|block| block.end <= offset);
        let start = at.checked_sub(1).map_or(self.start, |before| blocks[before].end);
        (start, blocks.get(at).map(|block| (block.end, block.checksum)))
    }

    /// An index left by another file of the same name and length would send readers astray.
    pub fn belongs_to(&self, file: &[u8]) -> bool {
        let blocks = self.blocks.read();
        let Some((last, earlier)) = blocks.split_last() else { return true };
        let start = earlier.last().map_or(self.start, |before| before.end);
        if last.end - start > 2 * BLOCK_SIZE {
            // Its checksum would take a large transaction's time.
            return skim::opening_at(file, start).is_ok_and(|(gtid, commit_time)| {
                last.gtids.contains(&gtid) && commit_time <= last.latest_commit
            });
        }
        file.get(start as usize..last.end as usize).map(crc32fast::hash) == Some(last.checksum)
    }

    pub fn encode(&self) -> Vec<u8> {
        let (mut out, mut set) = (MAGIC.to_vec(), Vec::new());
        let blocks = self.blocks.read();
        out.put_u32_le(format_for(&blocks));
        for block in blocks.iter() {
            set.clear();
            block.gtids.encode(&mut set);
            out.put_u64_le(block.end);
            out.put_u32_le(block.checksum);
            out.put_u64_le(block.latest_commit);
            out.put_u32_le(set.len() as u32);
            out.put_slice(&set);
        }
        out.put_u32_le(crc32fast::hash(&out));
        out
    }

    /// Returns `None` unless `bytes` is a sound index that covers exactly `transactions`.
    pub fn decode(bytes: &[u8], transactions: Range<u64>) -> Option<Self> {
        let (entries, _) = bytes
            .strip_prefix(MAGIC)
            .filter(|_| checksum_matches(bytes))?
            .split_last_chunk::<4>()?;
        let block = (le_u64, le_u32, le_u64, length_data(le_u32).map_res(GtidSet::decode)).map(
            |(end, checksum, latest_commit, gtids)| Block { end, checksum, latest_commit, gtids },
        );
        let (format, mut blocks) =
            read::parse("index", entries, all_consuming((le_u32, many0(block)))).ok()?;
        if format == CUMULATIVE_FORMAT {
            for at in (1..blocks.len()).rev() {
                blocks[at].gtids = blocks[at].gtids.difference(&blocks[at - 1].gtids);
            }
        } else if format != FORMAT {
            return None;
        }
        let is_outdated = format < format_for(&blocks);
        let end = blocks.iter().try_fold(transactions.start, |start, block| {
            (start < block.end).then_some(block.end)
        })?;
        (end == transactions.end).then(|| Self {
            start: transactions.start,
            blocks: RwLock::new(blocks),
            is_outdated,
        })
    }
}

/// The lowest format that can hold `blocks`: the two differ only from the second block on.
fn format_for(blocks: &[Block]) -> u32 {
    if blocks.len() > 1 { FORMAT } else { CUMULATIVE_FORMAT }
}

/// Fills an index from transactions in order.
pub(super) struct Indexer {
    block_start: u64,
    block_gtids: GtidSet,
    growing: Block,
}

impl Indexer {
    pub fn new(start: u64) -> Self {
        Self {
            block_start: start,
            block_gtids: GtidSet::new(),
            growing: Block { end: start, ..Block::default() },
        }
    }

    /// Notes the transaction that ends at `end` in `file`.
    pub fn add(&mut self, index: &Index, file: &[u8], gtid: Gtid, commit_time: u64, end: u64) {
        self.block_gtids.insert(gtid);
        self.growing.gtids.insert(gtid);
        self.growing.latest_commit = self.growing.latest_commit.max(commit_time);
        self.growing.end = end;
        if end - self.block_start >= BLOCK_SIZE {
            self.end_block(index, file);
        }
    }

    /// Notes the transactions that come next, as another index has them.
    pub fn add_block(&mut self, index: &Index, file: &[u8], block: Block) {
        self.end_block(index, file);
        self.growing.gtids = self.growing.gtids.union(&block.gtids);
        self.growing.latest_commit = self.growing.latest_commit.max(block.latest_commit);
        (self.growing.end, self.block_start) = (block.end, block.end);
        index.blocks.write().push(Block { latest_commit: self.growing.latest_commit, ..block });
    }

    pub fn end_block(&mut self, index: &Index, file: &[u8]) {
        let bytes = self.block_start as usize..self.growing.end as usize;
        if !bytes.is_empty() {
            self.growing.checksum = crc32fast::hash(&file[bytes]);
            self.block_start = self.growing.end;
            let gtids = std::mem::take(&mut self.block_gtids);
            index.blocks.write().push(Block { gtids, ..self.growing });
        }
    }

    /// The segment so far, as one block.
    pub fn so_far(&self) -> &Block {
        &self.growing
    }
}
