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

/// A block ends with the first transaction that takes it to this size.
pub(super) const BLOCK_SIZE: u64 = 128 << 10;
/// With the format, 1. An index in any other is rebuilt.
const MAGIC: &[u8] = b"brly-idx\x01\0\0\0";

/// `latest_commit` and `gtids` cover the segment from its start, so both can be searched by halves.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Block {
    pub end: u64,
    /// The CRC32 of the block's bytes: far quicker to check than each event's.
    pub checksum: u32,
    pub latest_commit: u64,
    pub gtids: GtidSet,
}

pub(super) struct Index {
    /// Where the first block begins.
    start: u64,
    blocks: RwLock<Vec<Block>>,
}

impl Index {
    pub fn new(start: u64) -> Self {
        Self { start, blocks: RwLock::default() }
    }

    /// The last of the leading blocks that pass `test`, or an empty block at the segment's start.
    pub fn last_where(&self, test: impl Fn(&Block) -> bool) -> Block {
        let blocks = self.blocks.read();
        match blocks.partition_point(test).checked_sub(1) {
            Some(last) => blocks[last].clone(),
            None => Block { end: self.start, ..Block::default() },
        }
    }

    pub fn last(&self) -> Block {
        self.last_where(|_| true)
    }

    /// The bytes and checksum of the block that holds `offset`, unless that one is still growing.
    pub fn block_at(&self, offset: u64) -> Option<(Range<u64>, u32)> {
        let blocks = self.blocks.read();
        let at = blocks.partition_point(|block| block.end <= offset);
        let start = at.checked_sub(1).map_or(self.start, |before| blocks[before].end);
        blocks.get(at).map(|block| (start..block.end, block.checksum))
    }

    pub fn encode(&self) -> Vec<u8> {
        let (mut out, mut set) = (MAGIC.to_vec(), Vec::new());
        for block in self.blocks.read().iter() {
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
        let blocks = read::parse("index", entries, all_consuming(many0(block))).ok()?;
        let end = blocks.iter().try_fold(transactions.start, |start, block| {
            (start < block.end).then_some(block.end)
        })?;
        (end == transactions.end)
            .then(|| Self { start: transactions.start, blocks: RwLock::new(blocks) })
    }
}

/// Fills an index from transactions in order.
pub(super) struct Indexer {
    block_start: u64,
    growing: Block,
}

impl Indexer {
    pub fn new(start: u64) -> Self {
        Self { block_start: start, growing: Block { end: start, ..Block::default() } }
    }

    /// Notes the transaction that ends at `end` in `file`.
    pub fn add(&mut self, index: &Index, file: &[u8], gtid: Gtid, commit_time: u64, end: u64) {
        self.growing.gtids.insert(gtid);
        self.growing.latest_commit = self.growing.latest_commit.max(commit_time);
        self.growing.end = end;
        if end - self.block_start >= BLOCK_SIZE {
            self.end_block(index, file);
        }
    }

    pub fn end_block(&mut self, index: &Index, file: &[u8]) {
        let bytes = self.block_start as usize..self.growing.end as usize;
        if !bytes.is_empty() {
            self.growing.checksum = crc32fast::hash(&file[bytes]);
            self.block_start = self.growing.end;
            index.blocks.write().push(self.growing.clone());
        }
    }

    /// The segment so far, as one block.
    pub fn so_far(&self) -> &Block {
        &self.growing
    }
}
