//! What an archive is given of a segment that has many blocks.

use std::sync::Arc;

use binrelay_protocol::gtid::GtidSet;

use crate::disk::Disk;
use crate::disk::simulated::SimulatedDisk;
use crate::log::archived::Extent;
use crate::log::samples::{self, ORIGIN, gtid};
use crate::log::{Log, Options, Position};

/// Five make a block.
const ROW: usize = 30_000;
const LAST: u64 = 40;

/// With where each transaction begins.
fn log(disk: &SimulatedDisk) -> (Arc<Log>, Vec<Position>) {
    let log = samples::open(disk, Options { segment_size: 4 << 20, ..samples::options() }).unwrap();
    log.appender().start(samples::format(), GtidSet::new()).unwrap();
    (1..=LAST).for_each(|number| samples::append(&log, number, ROW).unwrap());
    let starts = samples::read_all(&log).0.into_iter().map(|(_, start, _)| start).collect();
    (log, starts)
}

fn gtids(first: u64, last: u64) -> GtidSet {
    GtidSet::from_ranges([(ORIGIN.into(), first..last + 1)])
}

#[test]
fn pieces_of_any_size_add_up_to_the_segment_and_have_a_true_index() {
    let (log, starts) = log(&SimulatedDisk::default());
    let number_at = |offset| 1 + starts.partition_point(|start| start.offset < offset) as u64;
    for count in 1..=LAST {
        let (mut before, size) = (None::<Extent>, count * ROW as u64);
        while let Some(piece) = log.piece_after(before.as_ref(), true, size).unwrap() {
            let Extent { from, to, .. } = piece.extent;
            let (first, last) = (number_at(from), number_at(to) - 1);
            assert_eq!(from, before.map_or(starts[0].offset, |before| before.to));
            assert_eq!(last, LAST.min(first + count - 1));
            assert_eq!(piece.extent.gtids(), gtids(first, last));
            let times = (piece.extent.first_commit, piece.extent.last_commit);
            assert_eq!(times, (Some(first * 1_000_000), Some(last * 1_000_000)));
            assert_eq!(piece.witness.as_ref().unwrap().gtid, gtid(last));
            let end = piece.blocks.iter().fold(from, |start, block| {
                let bytes = &piece.as_ref()[(start - from) as usize..(block.end - from) as usize];
                let last = number_at(block.end) - 1;
                assert_eq!(block.checksum, crc32fast::hash(bytes));
                assert_eq!(block.gtids, gtids(number_at(start), last));
                assert_eq!(block.latest_commit, last * 1_000_000);
                block.end
            });
            assert_eq!(end, to);
            before = Some(piece.extent);
        }
        assert_eq!(before.unwrap().through, gtids(1, LAST));
    }
}

#[test]
fn a_piece_stops_before_damage_and_before_what_the_archive_has() {
    for stop in 3..=LAST {
        let disk = SimulatedDisk::default();
        let (log, starts) = log(&disk);
        // The simulated disk's mappings are copies, and an open segment keeps its own.
        log.rotate().unwrap();
        let mut before = log.piece_after(None, false, 1).unwrap().unwrap().extent;
        let next = |before: &Extent| {
            let piece = log.piece_after(Some(before), true, 4 << 20).unwrap().unwrap();
            (piece.extent.to, piece.extent.gtids())
        };
        let start = starts[stop as usize - 1].offset;
        let (first, wanted) = (before.clone(), (start, gtids(2, stop - 1)));
        before.through.insert(gtid(stop));
        assert_eq!(next(&before), wanted);

        disk.open(&log.local_segments()[0].path).unwrap().write_at(&[0], start + 500).unwrap();
        assert_eq!(next(&first), wanted);
    }
}
