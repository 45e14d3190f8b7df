//! Transactions come out whole and unchanged, however their bytes are split, cut or damaged.

use binrelay_protocol::event::{self, CHECKSUM_LEN, EventType, HEADER_LEN, Header};
use binrelay_protocol::wire::packet::{Deframer, MAX_LEN};
use fastrand::Rng;

use super::replay;
use crate::disk::simulated::SimulatedDisk;
use crate::log::samples::{self, Content, query};

/// Each way in which a transaction can end, round a row of `row_len` bytes.
fn transaction(number: u64, shape: u8, row_len: usize, measured: bool) -> Content {
    let (row, xid) = ((EventType::WRITE_ROWS, vec![7; row_len]), (EventType::XID, vec![0; 8]));
    let events = match shape % 8 {
        0 => vec![query("BEGIN"), row, xid],
        1 => vec![query("BEGIN"), row, query("COMMIT")],
        2 => vec![
            query("BEGIN"),
            query("SAVEPOINT a"),
            row,
            query("ROLLBACK TO a"),
            query("ROLLBACK"),
        ],
        3 => vec![
            (EventType::INTVAR, vec![0; 9]),
            query(&format!("DROP TABLE t{:row_len$}", "", row_len = row_len.min(999))),
        ],
        4 => vec![
            query("XA START X'01'"),
            row,
            query("XA END X'01'"),
            (EventType::XA_PREPARE, vec![0]),
        ],
        5 => vec![(EventType::TRANSACTION_PAYLOAD, row.1)],
        6 if measured => vec![query("BEGIN"), (EventType(200), row.1)],
        _ => vec![query("BEGIN"), (EventType(200), row.1), xid],
    };
    let opening =
        if measured { opening_for(number, &events, true) } else { samples::opening(number) };
    [vec![opening], events].concat()
}

fn opening_for(
    number: u64,
    events: &[(EventType, Vec<u8>)],
    checksums: bool,
) -> (EventType, Vec<u8>) {
    let absent = if checksums { 0 } else { CHECKSUM_LEN as u64 };
    let following: u64 =
        events.iter().map(|(_, body)| event::size_with(body) as u64 - absent).sum();
    samples::measured_opening(number, following - absent)
}

/// The bytes of a dump, and the offset in them at which each transaction is complete.
fn dump_of(transactions: &[Content], checksums: bool, semi_sync: bool) -> (Vec<u8>, Vec<usize>) {
    let packet = |(kind, body): &(EventType, Vec<u8>), checksum: bool| {
        let size = (HEADER_LEN + body.len()) as u32;
        let mut event = [&Header { size, ..samples::header(*kind) }.encode()[..], body].concat();
        if checksum {
            event.clear();
            event::append(&mut event, samples::header(*kind), body);
        }
        replay::packets([&event[..]], semi_sync)
    };
    let format = (EventType::FORMAT_DESCRIPTION, samples::format_body(checksums));
    let (mut stream, mut ends) = (packet(&format, true), Vec::new());
    for (events, number) in transactions.iter().zip(1..) {
        let opening = match events[0] == samples::opening(number) {
            true => events[0].clone(),
            false => opening_for(number, &events[1..], checksums),
        };
        stream.extend(packet(&opening, checksums));
        stream.extend(packet(&(EventType::HEARTBEAT, b"binlog.000001".into()), checksums));
        events[1..].iter().for_each(|event| stream.extend(packet(event, checksums)));
        ends.push(stream.len());
    }
    (stream, ends)
}

/// What a new log holds after these reads, and how the dump ended.
fn stored<'a>(
    reads: impl IntoIterator<Item = &'a [u8]>,
    semi_sync: bool,
) -> (Vec<Content>, Result<(), String>) {
    let log = samples::open(&SimulatedDisk::default(), samples::options()).unwrap();
    let end = replay::dump(&log, reads, semi_sync);
    let (read, readable) = samples::read_all(&log);
    assert!(readable.is_ok() || !log.is_started(), "{readable:?}");
    (read.into_iter().map(|(.., content)| content).collect(), end)
}

fn every_shape() -> Vec<Content> {
    (0..8).map(|shape| transaction(u64::from(shape) + 1, shape, 3, shape % 2 == 0)).collect()
}

#[test]
fn any_split_of_a_dump_stores_the_same_transactions() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let (checksums, semi_sync, measured) = (rng.bool(), rng.bool(), rng.bool());
        // Round the size at which an event starts to come in pieces.
        let large = Deframer::WHOLE_UP_TO - 30..Deframer::WHOLE_UP_TO + 10;
        let sent: Vec<_> = (1..=rng.u64(1..6))
            .map(|number| {
                let lengths = if rng.u8(..8) == 0 { large.clone() } else { 0..200 };
                let row_len = rng.usize(lengths);
                transaction(number, rng.u8(..), row_len, measured)
            })
            .collect();
        let (stream, ends) = dump_of(&sent, checksums, semi_sync);
        // Byte by byte where transactions end, and in reads of any length elsewhere.
        let mut splits: Vec<_> = ends.iter().flat_map(|&end| end - 70..=end).collect();
        splits.extend((0..rng.usize(..200)).map(|_| rng.usize(..stream.len())));
        splits.retain(|_| rng.u8(..4) != 0);
        splits.extend([0, stream.len()]);
        splits.sort_unstable();
        let reads = splits.windows(2).map(|pair| &stream[pair[0]..pair[1]]);
        assert!(stored(reads, semi_sync) == (sent, Ok(())), "seed {seed}");
    }
}

#[test]
fn an_event_that_exactly_fills_a_packet_is_stored_whole() {
    let sent = vec![transaction(1, 5, MAX_LEN - 1 - event::size_with(&[]), true)];
    let (stream, _) = dump_of(&sent, true, false);
    assert!(stored(stream.chunks(1 << 20), false) == (sent, Ok(())));
}

#[test]
fn a_dump_cut_at_any_byte_leaves_exactly_the_transactions_that_were_complete() {
    let sent = every_shape();
    let (stream, ends) = dump_of(&sent, true, false);
    for cut in 0..=stream.len() {
        let complete = ends.partition_point(|&end| end <= cut);
        assert_eq!(
            stored([&stream[..cut]], false),
            (sent[..complete].into(), Ok(())),
            "cut at {cut}"
        );
    }
}

#[test]
fn no_flipped_bit_in_a_dump_reaches_the_log_or_goes_unnoticed() {
    let sent = every_shape();
    let (sound, _) = dump_of(&sent, true, false);
    for flipped in 0..sound.len() {
        let mut stream = sound.clone();
        stream[flipped] ^= 1 << (flipped % 8);
        let (stored, end) = stored([&stream[..]], false);
        assert!(sent.starts_with(&stored), "byte {flipped} was stored");
        // Only a packet's sequence number means nothing.
        assert!(end.is_err() || stored == sent, "after byte {flipped} the link would hang");
    }
}

#[test]
fn a_transaction_that_claims_to_end_with_its_gtid_event_is_refused() {
    let mut stream = dump_of(&[], true, false).0;
    let (kind, body) = samples::measured_opening(1, 0);
    let mut opening = Vec::new();
    event::append(&mut opening, samples::header(kind), &body);
    stream.extend(replay::packets([&opening[..]], false));
    assert!(stored([&stream[..]], false).1.unwrap_err().contains("malformed transaction length"));
}
