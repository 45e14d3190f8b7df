//! Made-up events and logs, for tests and fuzz targets.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use binrelay_protocol::event::{self, Event, EventType, FormatDescription, GtidEvent, Header};
use binrelay_protocol::gtid::{Gtid, Uuid};

use super::{Appender, Log, Options, Position, Result};
use crate::config::SyncPolicy;
use crate::disk::simulated::SimulatedDisk;

pub(crate) const DIR: &str = "/data/main";
pub(crate) const ORIGIN: Uuid = Uuid::from_u128(0xaaaa);

/// Each event's type and body: what a log may never change.
pub(crate) type Content = Vec<(EventType, Vec<u8>)>;

pub(crate) fn options() -> Options {
    Options {
        server_id: 7,
        first_segment: 1,
        segment_size: 4096,
        sync: SyncPolicy::Commit,
        retain_for: Duration::MAX,
        retain_size: None,
        hold_for: Duration::MAX,
    }
}

pub(crate) fn open(disk: &SimulatedDisk, options: Options) -> Result<Arc<Log>> {
    Log::open(Arc::new(disk.clone()), Path::new(DIR), options)
}

pub(crate) fn header(kind: EventType) -> Header {
    Header::new(kind, 1)
}

pub(crate) fn format_body(checksums: bool) -> Vec<u8> {
    let mut body = b"\x04\x008.4.0".to_vec();
    body.resize(56, 0);
    body.push(19);
    body.resize(93, 0);
    body.push(checksums.into());
    body
}

pub(crate) fn format() -> FormatDescription {
    let mut bytes = Vec::new();
    event::append(&mut bytes, header(EventType::FORMAT_DESCRIPTION), &format_body(true));
    FormatDescription::parse(Event::first(&bytes).unwrap()).unwrap()
}

pub(crate) fn gtid(number: u64) -> Gtid {
    Gtid::new(ORIGIN, number)
}

/// As 5.7 writes it, with `number` for the logical clock too.
pub(crate) fn opening(number: u64) -> (EventType, Vec<u8>) {
    let number = &number.to_le_bytes()[..];
    (EventType::GTID, [&[0], &ORIGIN.as_bytes()[..], number, &[2], &[0; 8], number].concat())
}

/// As 8.0 writes it, stating that `following` bytes of other events belong to it.
pub(crate) fn measured_opening(number: u64, following: u64) -> (EventType, Vec<u8>) {
    let (kind, body) = opening(number);
    let body = [&body[..], &[1, 0, 0, 0, 0, 0, 0], &[1]].concat();
    (kind, GtidEvent::fixed_size_body_for(kind, &body, following).unwrap())
}

pub(crate) fn query(text: &str) -> (EventType, Vec<u8>) {
    (EventType::QUERY, [&[0; 14], text.as_bytes()].concat())
}

pub(crate) fn transaction(number: u64, row: Vec<u8>) -> Content {
    let xid = (EventType::XID, number.to_le_bytes().into());
    vec![opening(number), query("BEGIN"), (EventType::WRITE_ROWS, row), xid]
}

/// Begins a transaction with these events, and does not end it. Its number is its commit time too.
pub(crate) fn begin(appender: &mut Appender<'_>, events: &[(EventType, Vec<u8>)]) -> Result<()> {
    let (kind, body) = &events[0];
    let opening = GtidEvent::parse(*kind, body).unwrap();
    let header = |kind| Header { timestamp: opening.gtid.number as u32, ..header(kind) };
    appender.begin(&header(*kind), &opening)?;
    events.iter().try_for_each(|(kind, body)| appender.event(header(*kind), body))
}

/// Appends and serves a transaction of one row.
pub(crate) fn append(log: &Log, number: u64, row_len: usize) -> Result<()> {
    let mut appender = log.appender();
    begin(&mut appender, &transaction(number, vec![number as u8; row_len]))?;
    appender.end();
    appender.flush()?;
    log.commit()
}

/// What a reader gets from the oldest transaction on, and how its reading ends.
pub(crate) fn read_all(log: &Arc<Log>) -> (Vec<(Gtid, Position, Content)>, Result<()>) {
    let mut read = Vec::new();
    let end = log.cursor_at_oldest().and_then(|mut cursor| {
        while let Some(transaction) = cursor.next()? {
            let (gtid, len) = (transaction.gtid(), transaction.bytes().len() as u64);
            let events =
                transaction.events().map(|each| (each.kind(), each.body().into())).collect();
            let end = cursor.position();
            read.push((gtid, Position { offset: end.offset - len, ..end }, events));
        }
        Ok(())
    });
    (read, end)
}
