//! Large transactions and large GTID sets, neither of which may slow a search or swell an index.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use binrelay_protocol::gtid::GtidSet;
use bytes::BufMut;

use crate::disk::simulated::SimulatedDisk;
use crate::disk::{self, Disk};
use crate::log::samples::{self, gtid};
use crate::log::{Error, Log, Options, Position};

fn open(disk: &SimulatedDisk) -> Arc<Log> {
    samples::open(disk, Options { segment_size: 1 << 30, ..samples::options() }).unwrap()
}

/// One closed segment, of transactions with these numbers and sizes. Each commits at its number.
fn log_of(transactions: impl IntoIterator<Item = (u64, usize)>) -> (SimulatedDisk, Arc<Log>) {
    let disk = SimulatedDisk::default();
    let log = open(&disk);
    log.appender().start(samples::format(), GtidSet::new()).unwrap();
    for (number, size) in transactions {
        samples::append(&log, number, size).unwrap();
    }
    log.rotate().unwrap();
    (disk, log)
}

fn first_segment(log: &Log) -> (PathBuf, PathBuf) {
    let segment = &log.segments()[0];
    (segment.path.clone(), segment.index_path())
}

fn up_to(last: u64) -> GtidSet {
    (1..=last).map(gtid).collect()
}

fn overwrite(disk: &SimulatedDisk, path: &Path, offset: u64) {
    disk.open(path).unwrap().write_at(b"damage", offset).unwrap();
}

/// Checks each search for the place before each transaction, which are numbered from 1.
fn assert_found(log: &Arc<Log>, positions: &[Position]) {
    for (before, &position) in (0..).zip(positions) {
        let had = up_to(before);
        assert_eq!(log.gtids_before(position).unwrap(), had);
        assert_eq!(log.first_commit_after(&had).unwrap(), Some((before + 1) * 1_000_000));
        assert_eq!(log.cursor_after(&had).unwrap().position(), position);
    }
}

fn positions(log: &Arc<Log>) -> Vec<Position> {
    samples::read_all(log).0.into_iter().map(|(_, position, _)| position).collect()
}

#[test]
fn a_search_reads_only_the_start_of_a_large_transaction() {
    let sizes = [10, 60_000, 900_000, 900_000, 10, 100_000, 40_000, 10, 900_000];
    let (disk, log) = log_of((1..).zip(sizes));
    let (positions, (path, _)) = (positions(&log), first_segment(&log));
    // Whatever read these bytes would report them.
    for large in [2, 3, 8] {
        overwrite(&disk, &path, positions[large].offset + 500_000);
    }
    let log = open(&disk);
    assert_found(&log, &positions);
    assert_eq!(log.first_commit_after(&up_to(9)).unwrap(), None);
    assert!(log.status().warnings.is_empty());
    assert_eq!(samples::read_all(&log).0.len(), 2, "a reader still checks every byte");
}

#[test]
fn a_damaged_small_transaction_is_not_taken_for_a_large_one() {
    let (disk, log) = log_of((1..).zip([1000, 1000, 900_000, 10]));
    let (start, (path, _)) = (positions(&log)[0].offset, first_segment(&log));
    for offset in (start..start + 1100).step_by(5) {
        let sound = disk.read(&path).unwrap()[offset as usize..][..6].to_vec();
        overwrite(&disk, &path, offset);
        assert!(matches!(log.cursor_after(&up_to(1)), Err(Error::Damaged { .. })), "{offset}");
        disk.open(&path).unwrap().write_at(&sound, offset).unwrap();
    }
}

#[test]
fn status_builds_no_index() {
    let (disk, log) = log_of((1..).zip([10, 900_000, 10]));
    let (_, index) = first_segment(&log);
    disk.remove(&index).unwrap();
    assert_eq!(log.first_commit_after(&up_to(2)).unwrap(), Some(1_000_000));
    assert!(disk.stat(&index).is_err());
}

#[test]
fn an_index_in_format_1_is_read_and_made_smaller() {
    let (disk, log) = log_of((1..=6).map(|number| (number, 140_000)));
    let (positions, (path, index)) = (positions(&log), first_segment(&log));
    let (file, current) = (disk.read(&path).unwrap(), disk.read(&index).unwrap());
    let ends = positions[1..].iter().map(|next| next.offset).chain([log.segments()[0].end()]);
    let mut old = b"brly-idx\x01\0\0\0".to_vec();
    for ((number, start), end) in (1..).zip(&positions).zip(ends) {
        let mut set = Vec::new();
        up_to(number).encode(&mut set);
        old.put_u64_le(end);
        old.put_u32_le(crc32fast::hash(&file[start.offset as usize..end as usize]));
        old.put_u64_le(number * 1_000_000);
        old.put_u32_le(set.len() as u32);
        old.put_slice(&set);
    }
    old.put_u32_le(crc32fast::hash(&old));
    disk::replace(&disk, &index, &old).unwrap();
    // An index that was rebuilt, and not read, would end here.
    overwrite(&disk, &path, positions[0].offset + 135_000);

    assert_found(&open(&disk), &positions);
    assert_eq!(disk.read(&index).unwrap(), current);
}
