//! What a binlog holds, on the wire and on the disk. Any real segment is a good input to start from.

use std::path::Path;
use std::sync::Arc;

use binrelay_protocol::event::{
    self, EventType, Events, FormatDescription, GtidEvent, MAGIC, Payload, Query, Rotate, Rows,
    TableMap,
};
use binrelay_protocol::gtid::GtidSet;
use binrelay_protocol::transaction::Transaction;

use crate::change::{Decoder, Envelope, Item, TableFormat};
use crate::config::FilterRules;
use crate::disk::simulated::SimulatedDisk;
use crate::disk::{self, Disk};
use crate::filter::{Audience, Filter, Outcome};
use crate::log::samples::{self, DIR};
use crate::log::{Log, Position, inspect};
use crate::source::replay;

fn events_in(file: &[u8]) -> Events<'_> {
    Events(file.strip_prefix(&MAGIC).unwrap_or(file))
}

/// The file with right positions and checksums, which no mutation would get past otherwise.
fn mended(file: &[u8]) -> Vec<u8> {
    let (mut events, mut mended) = (events_in(file), MAGIC.to_vec());
    for event in &mut events {
        let offset = mended.len() as u64;
        event::append_at(&mut mended, offset, event.header(), event.body());
    }
    [&mended, events.0].concat()
}

/// The body of each event, as every type that has a parser.
pub fn events(input: &[u8]) {
    for event in events_in(input) {
        let (kind, body) = (event.kind(), event.body());
        let _ = (Rotate::parse(body), Payload::parse(body), TableMap::parse(body));
        let _ = Rows::parse(kind, body);
        let _ = Query::parse(body).map(|query| query.status().is_ok());
        if let Ok(format) = FormatDescription::parse(event) {
            let _ = (format.server_version(), format.created(), format.mid_file());
        }
        for kind in [EventType::GTID, EventType::GTID_TAGGED] {
            let Ok(before) = GtidEvent::parse(kind, body) else { continue };
            for resize in [GtidEvent::body_for, GtidEvent::fixed_size_body_for] {
                let following = u64::from(event.header().timestamp);
                let body = resize(kind, body, following).unwrap();
                let after = GtidEvent::parse(kind, &body).unwrap();
                assert_eq!(after.gtid, before.gtid);
                let length = event::size_with(&body) as u64 + following;
                assert!(after.transaction_length.is_none_or(|stated| stated == length));
            }
        }
    }
}

/// Each transaction, decoded to JSON and filtered by table.
pub fn rows(input: &[u8]) {
    let exclude_tables = vec!["*.*e*".parse().unwrap()];
    let rules = FilterRules { exclude_tables, ..FilterRules::default() };
    let mut filter = Filter::new(&rules, Audience::Replica).unwrap();
    let (mut events, mut decoder) = (events_in(input), Decoder::default());
    while let (rest, Some(event)) = (events.0, events.next()) {
        let Some(Ok(transaction)) = event.kind().is_gtid().then(|| Transaction::first(rest)) else {
            continue;
        };
        decode(&mut decoder, &transaction);
        let mut filtered = Vec::new();
        if filter.apply(&transaction, &mut filtered).is_ok_and(|outcome| outcome != Outcome::Keep) {
            assert_eq!(Transaction::first(&filtered).unwrap().gtid(), transaction.gtid());
        }
    }
}

fn decode(decoder: &mut Decoder, transaction: &Transaction<'_>) {
    let mut envelope = Envelope::default();
    envelope.start(transaction.gtid(), transaction.commit_time(), 0);
    decoder.start(transaction.bytes());
    while let Ok(Some(item)) = decoder.next(transaction.bytes()) {
        let Item::Rows(rows) = item else { continue };
        let (Ok(format), Ok(changes)) = (TableFormat::new(rows.table), rows.changes()) else {
            continue;
        };
        for row in changes.flatten() {
            let mut json = Vec::new();
            if envelope.write_row(&mut json, &format, &row).is_ok() {
                serde_json::from_str::<serde::de::IgnoredAny>(str::from_utf8(&json).unwrap())
                    .unwrap();
            }
        }
    }
}

/// A dump. All that is stored of it can be read, and is still there after a restart.
pub fn intake(input: &[u8]) {
    let (semi_sync, file) = (input.len() % 2 == 1, mended(input));
    let framed = replay::packets(events_in(&file).map(|event| event.bytes()), semi_sync);
    for stream in [&framed, input] {
        let disk = SimulatedDisk::default();
        let log = samples::open(&disk, samples::options()).unwrap();
        let _ = replay::dump(&log, stream.chunks(input.len() % 997 + 64), semi_sync);
        let (read, end) = samples::read_all(&log);
        assert!(end.is_ok() || !log.is_started(), "{end:?}");
        assert_eq!(read.len() as u64, log.served());
        disk.lose_power();
        assert_eq!(samples::read_all(&samples::open(&disk, samples::options()).unwrap()).0, read);
    }
}

/// A segment's file: as the last, which recovery leaves readable, and as an older one.
pub fn segment(input: &[u8]) {
    for file in [input, &mended(input)] {
        let log = open_with(&[("binlog.000001", file)]);
        assert!(samples::read_all(&log).1.is_ok() || !log.is_started());
        search(&open_with(&[("binlog.000001", file), ("binlog.000002", file)]));
    }
}

/// The index of a sound segment, given the checksum that it needs to be believed.
pub fn index(input: &[u8]) {
    let disk = SimulatedDisk::default();
    let log = samples::open(&disk, samples::options()).unwrap();
    let mut appender = log.appender();
    appender.start(samples::format(), GtidSet::new()).unwrap();
    for number in 1..=3 {
        samples::begin(&mut appender, &samples::transaction(number, Vec::new())).unwrap();
        appender.end();
    }
    drop(appender);
    log.rotate().unwrap();

    let path = Path::new(DIR).join("binlog.000001.idx");
    let sound = disk.read(&path).unwrap();
    let entries = &sound[..sound.len() - 4];
    // The input alone, as changes to the sound index, and as entries before the sound one.
    let changed = entries.iter().zip(input.iter().chain(&[0; 256])).map(|(byte, by)| byte ^ by);
    let (magic, entry) = entries.split_at(12);
    for mut index in [input.into(), changed.collect(), [magic, input, entry].concat()] {
        index.extend(crc32fast::hash(&index).to_le_bytes());
        disk::replace(&disk, &path, &index).unwrap();
        search(&samples::open(&disk, samples::options()).unwrap());
    }
}

fn open_with(files: &[(&str, &[u8])]) -> Arc<Log> {
    let disk = SimulatedDisk::default();
    for (name, content) in files {
        disk::replace(&disk, &Path::new(DIR).join(name), content).unwrap();
    }
    inspect::describe(&disk, Path::new(DIR), true).unwrap();
    samples::open(&disk, samples::options()).unwrap()
}

/// Looks for a place in the log in every way that there is.
fn search(log: &Arc<Log>) {
    let (read, _) = samples::read_all(log);
    let middle = read.get(read.len() / 2).map_or(samples::gtid(2), |(gtid, ..)| *gtid);
    let _ = (log.find(middle), log.head_before(None), log.gtids_at(1 << 50));
    let _ = log.locate(Position { segment: 1, offset: 400 });
}
