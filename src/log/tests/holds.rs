//! The holds of replicas that are away, on a disk whose size can be set.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use binrelay_protocol::gtid::{GtidSet, Uuid};

use crate::disk::simulated::SimulatedDisk;
use crate::log::samples;
use crate::log::{Attendance, Cursor, Log, Options};
use crate::status::{HoldThreat, KnownReplica, ReplicaIdentity};

/// Ten closed segments of 100 kB, all past `retain_for`, and an empty one.
fn old_log() -> (SimulatedDisk, Arc<Log>) {
    let disk = SimulatedDisk::default();
    let options = Options { retain_for: Duration::from_secs(1), ..samples::options() };
    let log = samples::open(&disk, options).unwrap();
    log.appender().start(samples::format(), GtidSet::new()).unwrap();
    (1..=10).for_each(|number| samples::append(&log, number, 100_000).unwrap());
    log.rotate().unwrap();
    (disk, log)
}

fn connect(log: &Arc<Log>, user: &str) -> (Attendance, Cursor) {
    let identity = ReplicaIdentity {
        server_uuid: Uuid::from_u128(1),
        server_id: 1,
        user: user.into(),
        host: "db2".into(),
        port: 3306,
        is_hub: false,
    };
    let cursor = log.cursor_after(&log.executed()).unwrap();
    (log.attend(identity, &cursor), cursor)
}

fn segments_kept(log: &Log) -> usize {
    log.enforce_retention(SystemTime::now());
    log.segments().len()
}

fn known(log: &Log) -> KnownReplica {
    log.status().known_replicas.remove(0)
}

#[test]
fn a_filling_disk_warns_first_and_then_takes_no_more_than_it_needs() {
    let (disk, log) = old_log();
    drop(connect(&log, "repl"));
    let with_capacity = |bytes| {
        disk.faults().capacity = Some(bytes);
        (segments_kept(&log), known(&log).threat, known(&log).hold_broken)
    };
    assert_eq!(with_capacity(2_000_000), (11, None, false));
    assert_eq!(with_capacity(1_090_000), (11, Some(HoldThreat::Disk), false));
    assert_eq!(with_capacity(1_020_000), (10, None, true));
}

#[test]
fn a_full_disk_takes_nothing_that_is_pinned_or_within_retain_for() {
    let (disk, log) = old_log();
    drop(connect(&log, "repl"));
    disk.faults().capacity = Some(1_020_000);
    let pin = log.pin("a subscription");
    log.give_way_to_full_disk(SystemTime::now());
    assert_eq!(segments_kept(&log), 11);

    drop(pin);
    log.set_options(samples::options());
    log.give_way_to_full_disk(SystemTime::now());
    assert_eq!(segments_kept(&log), 11);
}

#[test]
fn a_hold_ends_when_its_own_user_has_caught_up() {
    let (_, log) = old_log();
    drop(connect(&log, "repl"));
    let (_other, cursor) = connect(&log, "another");
    cursor.wait(Duration::ZERO);
    let (_back, cursor) = connect(&log, "repl");
    assert_eq!((segments_kept(&log), known(&log).state()), (11, "catching_up"));
    cursor.wait(Duration::ZERO);
    assert_eq!((segments_kept(&log), known(&log).state()), (1, "connected"));
}

#[test]
fn an_evicted_connection_starts_no_hold() {
    let (_, log) = old_log();
    let evicted = connect(&log, "repl");
    let _new = connect(&log, "repl");
    drop(evicted);
    assert_eq!((segments_kept(&log), known(&log).state()), (1, "connected"));
}
