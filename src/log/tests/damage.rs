//! Every byte of a small log is damaged in turn, and its disk is filled.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use binrelay_protocol::gtid::GtidSet;

use crate::disk::Disk;
use crate::disk::simulated::SimulatedDisk;
use crate::log::samples::{self, DIR, append};
use crate::log::{Error, Log, inspect};

fn open(disk: &SimulatedDisk) -> Arc<Log> {
    samples::open(disk, samples::options()).unwrap()
}

/// Three segments, of two transactions each.
fn small_log() -> SimulatedDisk {
    let disk = SimulatedDisk::default();
    let log = open(&disk);
    log.appender().start(samples::format(), GtidSet::new()).unwrap();
    for number in 1..=6 {
        append(&log, number, 10).unwrap();
        if number == 2 || number == 4 {
            log.rotate().unwrap();
        }
    }
    disk
}

fn path(name: &str) -> PathBuf {
    Path::new(DIR).join(name)
}

/// A fresh small log for each byte of the file, with one bit of that byte flipped.
fn with_each_byte_flipped(name: &str) -> impl Iterator<Item = (u64, SimulatedDisk)> {
    let path = path(name);
    small_log().read(&path).unwrap().into_iter().zip(0..).map(move |(byte, offset)| {
        let disk = small_log();
        disk.open(&path).unwrap().write_at(&[byte ^ 1 << (offset % 8)], offset).unwrap();
        (offset, disk)
    })
}

fn findings(disk: &SimulatedDisk) -> String {
    inspect::describe(disk, Path::new(DIR), true).unwrap().findings.join("\n")
}

#[test]
fn no_flipped_bit_in_an_old_segment_is_served_or_goes_unreported() {
    let (sound, _) = samples::read_all(&open(&small_log()));
    for (flipped, disk) in with_each_byte_flipped("binlog.000002") {
        let (read, end) = samples::read_all(&open(&disk));
        assert!(sound.starts_with(&read), "byte {flipped} was served");
        match end.unwrap_err() {
            Error::Damaged { path, offset, .. } => {
                assert!(path.ends_with("binlog.000002") && (offset..offset + 70).contains(&flipped))
            }
            error => assert!(matches!(error, Error::Missing { segment: 2, .. }), "{error}"),
        }
        assert!(findings(&disk).contains("binlog.000002 is damaged"), "byte {flipped}");
    }
}

#[test]
fn recovery_keeps_what_it_cuts_off_after_any_flipped_bit_in_the_last_segment() {
    let (sound, _) = samples::read_all(&open(&small_log()));
    for (flipped, disk) in with_each_byte_flipped("binlog.000003") {
        assert!(findings(&disk).contains("binlog.000003 is damaged"), "byte {flipped}");
        let damaged = disk.read(&path("binlog.000003")).unwrap();
        let log = open(&disk);
        let (read, end) = samples::read_all(&log);
        assert!(end.is_ok() && sound.starts_with(&read) && read.len() >= 4, "byte {flipped}");
        assert!(log.status().warnings[0].contains("was moved to"), "byte {flipped}");

        let names = disk.list(Path::new(DIR)).unwrap().into_iter();
        let parts =
            names.filter(|name| name.starts_with("binlog.000003") && !name.ends_with(".pos"));
        let kept: Vec<_> = parts.flat_map(|name| disk.read(&path(&name)).unwrap()).collect();
        assert_eq!(kept, damaged, "byte {flipped}");
    }
}

#[test]
fn an_index_with_any_flipped_bit_is_rebuilt() {
    let (name, sound) = ("binlog.000002.idx", small_log());
    for (flipped, disk) in with_each_byte_flipped(name) {
        assert_eq!(samples::read_all(&open(&disk)).0.len(), 6, "byte {flipped}");
        assert_eq!(disk.read(&path(name)).unwrap(), sound.read(&path(name)).unwrap());
    }
}

#[test]
fn a_flipped_bit_in_the_sources_positions_is_reported_and_stops_no_other_reader() {
    for (flipped, disk) in with_each_byte_flipped("binlog.000002.pos") {
        let log = open(&disk);
        assert!(log.status().warnings[0].contains("000002.pos is damaged"), "byte {flipped}");
        assert!(findings(&disk).contains("000002.pos is damaged"), "byte {flipped}");
        assert_eq!(samples::read_all(&log).0.len(), 6, "byte {flipped}");
    }
}

#[test]
fn an_old_segment_cut_short_anywhere_never_lets_a_reader_skip_a_transaction() {
    let (sound, _) = samples::read_all(&open(&small_log()));
    for len in 0..open(&small_log()).segments()[1].end() {
        let disk = small_log();
        disk.open(&path("binlog.000002")).unwrap().truncate(len).unwrap();
        let (read, end) = samples::read_all(&open(&disk));
        assert!(end.is_err() && sound.starts_with(&read), "cut at {len}");
        assert!(findings(&disk).contains("binlog.000002"), "cut at {len}");
    }
}

#[test]
fn retrying_on_a_full_disk_leaves_nothing_behind() {
    let disk = small_log();
    let log = open(&disk);
    disk.faults().capacity = Some(3000);
    for _ in 0..3 {
        assert!(append(&log, 7, 3000).unwrap_err().is_disk_full());
        log.appender().settle().unwrap();
        assert_eq!((log.segments().len(), samples::read_all(&log).0.len()), (3, 6));
    }
    disk.faults().capacity = None;
    append(&log, 7, 3000).unwrap();
    assert_eq!(samples::read_all(&log).0.len(), 7);
}

#[test]
fn a_start_that_failed_is_not_completed_by_a_flush() {
    let disk = SimulatedDisk::default();
    let log = open(&disk);
    disk.faults().capacity = Some(0);
    let start = GtidSet::from_iter([samples::gtid(1)]);
    assert!(log.appender().start(samples::format(), start).is_err());
    log.appender().settle().unwrap();
    disk.faults().capacity = None;
    assert!(matches!(log.rotate(), Err(Error::NotStarted)));
}
