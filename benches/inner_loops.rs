//! What the relay does for each event or transaction: `cargo bench --bench inner_loops`.

use std::hint::black_box;

use binrelay_protocol::event::{self, EventType, Events, GtidEvent, Header};
use binrelay_protocol::gtid::{Gtid, GtidSet, Uuid};
use binrelay_protocol::transaction::Transaction;
use binrelay_protocol::wire::packet::{Deframer, put_event};
use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};

const TRANSACTIONS: u64 = 500;
const ORIGINS: u128 = 20;

/// Transactions with the events and sizes of sysbench's `oltp_write_only`.
fn binlog() -> Vec<u8> {
    // A Query's fixed part, no status variables and no database.
    let begin = [&[0; 14][..], b"BEGIN"].concat();
    let (map, row) = ([7; 42], [b'x'; 400]);
    let events: [(EventType, &[u8]); 10] = [
        (EventType::QUERY, &begin),
        (EventType::TABLE_MAP, &map),
        (EventType::UPDATE_ROWS, &row),
        (EventType::TABLE_MAP, &map),
        (EventType::UPDATE_ROWS, &row),
        (EventType::TABLE_MAP, &map),
        (EventType::DELETE_ROWS, &row[..200]),
        (EventType::TABLE_MAP, &map),
        (EventType::WRITE_ROWS, &row[..200]),
        (EventType::XID, &[1; 8]),
    ];
    let following = events.iter().map(|(_, body)| event::size_with(body) as u64).sum();
    let mut file = Vec::new();
    for number in 1..=TRANSACTIONS {
        // Flags and UUID, number, logical clock, commit time, length and server version.
        let body = [&[1; 17][..], &number.to_le_bytes(), &[2; 17], &[3; 7], &[0; 5]].concat();
        let opening = GtidEvent::body_for(EventType::GTID, &body, following).expect("a GTID event");
        for (kind, body) in [(EventType::GTID, &opening[..])].into_iter().chain(events) {
            let offset = file.len() as u64;
            event::append_at(&mut file, offset, Header::new(kind, 1), body);
        }
    }
    file
}

fn count_transactions(mut rest: &[u8]) -> u64 {
    let mut count = 0;
    while let Ok(transaction) = Transaction::first(rest) {
        (rest, count) = (&rest[transaction.bytes().len()..], count + 1);
    }
    count
}

fn event_scan(criterion: &mut Criterion) {
    let (file, mut copy) = (binlog(), Vec::new());
    assert_eq!(count_transactions(&file), TRANSACTIONS);
    let mut group = criterion.benchmark_group("event scan");
    group.throughput(Throughput::Bytes(file.len() as u64));
    group.bench_function("headers", |b| b.iter(|| Events(black_box(&file)).count()));
    group.bench_function("transactions", |b| b.iter(|| count_transactions(black_box(&file))));
    group.bench_function("checksums", |b| {
        b.iter(|| assert!(Events(black_box(&file)).all(|event| event.checksum_matches())))
    });
    group.bench_function("append", |b| {
        b.iter(|| {
            copy.clear();
            for event in Events(black_box(&file)) {
                let offset = copy.len() as u64;
                event::append_at(&mut copy, offset, event.header(), event.body());
            }
        })
    });
}

fn gtid_sets(criterion: &mut Criterion) {
    // A topology that has failed over many times, each time with a few holes.
    let ranges = |origin| {
        (0..5).map(move |at| (Uuid::from_u128(origin).into(), at * 100 + 1..at * 100 + 90))
    };
    let set = GtidSet::from_ranges((0..ORIGINS).flat_map(ranges));
    let fewer = GtidSet::from_ranges((1..ORIGINS).flat_map(ranges));
    let (text, origin) = (set.to_string(), Uuid::from_u128(ORIGINS / 2));

    let mut group = criterion.benchmark_group("GTID sets");
    group.bench_function("contains", |b| {
        b.iter(|| set.contains(&black_box(Gtid::new(origin, 250))))
    });
    group.bench_function("insert 1000", |b| {
        let extend =
            |set: &mut GtidSet| (490..1490).all(|number| set.insert(Gtid::new(origin, number)));
        b.iter_batched_ref(|| set.clone(), extend, BatchSize::SmallInput)
    });
    group.bench_function("is_subset", |b| b.iter(|| black_box(&fewer).is_subset(&set)));
    group.bench_function("union", |b| b.iter(|| black_box(&fewer).union(&set)));
    group.bench_function("difference", |b| b.iter(|| black_box(&set).difference(&fewer)));
    group.bench_function("parse", |b| b.iter(|| black_box(&text).parse::<GtidSet>()));
}

fn frame(file: &[u8], out: &mut Vec<u8>) {
    let mut sequence = 0;
    out.clear();
    for event in Events(file) {
        put_event(out, &mut sequence, event.bytes());
    }
}

fn packet_framing(criterion: &mut Criterion) {
    let (file, mut packets) = (binlog(), Vec::new());
    let mut group = criterion.benchmark_group("packet framing");
    group.throughput(Throughput::Bytes(file.len() as u64));
    group.bench_function("frame", |b| b.iter(|| frame(black_box(&file), &mut packets)));
    frame(&file, &mut packets);
    group.bench_function("deframe", |b| {
        b.iter(|| {
            let (mut deframer, mut rest) = (Deframer::default(), black_box(&packets[..]));
            let pieces = std::iter::from_fn(|| deframer.next(&mut rest));
            assert_eq!(pieces.map(|piece| piece.bytes.len() - 1).sum::<usize>(), file.len());
        })
    });
}

criterion_group!(benches, event_scan, gtid_sets, packet_framing);
criterion_main!(benches);
