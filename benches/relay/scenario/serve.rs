//! Serving a backlog from the page cache, beside mysqld's dump thread.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use binrelay_protocol::gtid::GtidSet;
use binrelay_sandbox::REPL;

use crate::backlog::Backlog;
use crate::machine::{cpu_during, timed};
use crate::reader::Reader;
use crate::report::{Report, Row, Target, alternate};
use crate::wire::Transport;
use crate::{FILTERED, Options};

pub const MYSQLD: &str = "mysqld";
const READERS: usize = 8;

pub fn plain(options: &Options, backlog: &Backlog, report: &mut Report) {
    let (hub, source) = (backlog.hub(options), &backlog.source);
    for port in [hub.port(), source.port()] {
        let mut reader = Reader::connect(port).verifying_checksums();
        reader.request(&GtidSet::new());
        assert_eq!(reader.read_through(backlog.transactions), backlog.bytes);
    }

    let files = backlog.files.iter().flat_map(fs::read).collect::<Vec<_>>().concat();
    let alone = |port| [backlog.rate(read_all(backlog, port, REPL, Transport::Plain))];
    // A round is over so soon that it takes more of them to settle.
    let [[ours], [theirs], [sent]] = alternate(
        options.rounds * 3,
        [&mut || alone(hub.port()), &mut || alone(source.port()), &mut || {
            [backlog.rate(send(&files))]
        }],
    );
    let row = Row::new("Serve a backlog to one reader", "MB/s", &ours);
    report.add(row.clone().against(MYSQLD, &theirs).target(Target::AtLeast(3.0)));
    report.add(row.against("a plain `send`", &sent).target(Target::AtLeast(0.85)));

    let together = |port, pid| {
        let read = || {
            thread::scope(|scope| {
                for _ in 0..READERS {
                    scope.spawn(|| read_all(backlog, port, REPL, Transport::Plain));
                }
            })
        };
        [cpu_during(pid, read) / READERS as f64 / backlog.gigabytes()]
    };
    let [[ours], [theirs]] = alternate(
        options.rounds,
        [&mut || together(hub.port(), hub.pid()), &mut || together(source.port(), source.pid())],
    );
    let row = Row::new(format!("Server CPU with {READERS} readers"), "s/GB", &ours);
    report.add(row.against(MYSQLD, &theirs).target(Target::AtMost(0.3)));
}

pub fn variants(options: &Options, backlog: &Backlog, report: &mut Report) {
    let (hub, source) = (backlog.hub(options), &backlog.source);
    for (name, user, transport, other) in [
        ("TLS", REPL, Transport::Tls, MYSQLD),
        ("zstd", REPL, Transport::Zstd, MYSQLD),
        ("one table of four filtered out", FILTERED, Transport::Plain, "mysqld, unfiltered"),
    ] {
        let rate = |port, user| [backlog.rate(read_all(backlog, port, user, transport))];
        let [[ours], [theirs]] = alternate(
            options.rounds,
            [&mut || rate(hub.port(), user), &mut || rate(source.port(), REPL)],
        );
        report.add(Row::new(format!("Serve with {name}"), "MB/s", &ours).against(other, &theirs));
    }
}

pub fn seek(options: &Options, backlog: &Backlog, report: &mut Report) {
    let hub = backlog.hub(options);
    let [[ours], [theirs]] = alternate(
        options.rounds * 3,
        [&mut || [read_last(backlog, hub.port())], &mut || {
            [read_last(backlog, backlog.source.port())]
        }],
    );
    let row = Row::new("From dump request to the last transaction", "ms", &ours);
    report.add(row.against(MYSQLD, &theirs).target(Target::AtMost(0.01)));
}

/// Seconds from the dump request to the end of the backlog.
pub fn read_all(backlog: &Backlog, port: u16, user: &str, transport: Transport) -> f64 {
    let mut reader = Reader::connect_as(port, user, transport);
    timed(|| {
        reader.request(&GtidSet::new());
        let bytes = reader.read_through(backlog.transactions);
        assert_eq!(bytes >= backlog.bytes, user != FILTERED, "{user} got {bytes} bytes");
    })
}

/// Milliseconds from the dump request to the only transaction that the reader lacks.
pub fn read_last(backlog: &Backlog, port: u16) -> f64 {
    let (mut reader, had) = (Reader::connect(port), backlog.sample.gtids(backlog.transactions - 1));
    1e3 * timed(|| {
        reader.request(&had);
        reader.read_through(backlog.transactions);
    })
}

/// Seconds to pass `bytes` over loopback, with no framing and nothing checked but their number.
fn send(bytes: &[u8]) -> f64 {
    let listener = TcpListener::bind("127.0.0.1:0").expect("loopback should have a free port");
    let connected = listener.local_addr().and_then(TcpStream::connect);
    let mut receiver = connected.expect("the listener should take a connection");
    let (mut sender, _) = listener.accept().expect("a connection should be waiting");
    let (mut buffer, mut received) = (vec![1; 512 << 10], 0);
    let seconds = timed(|| {
        thread::scope(|scope| {
            scope.spawn(move || sender.write_all(bytes));
            while let Ok(count @ 1..) = receiver.read(&mut buffer) {
                received += count;
            }
        })
    });
    assert_eq!(received, bytes.len());
    seconds
}
