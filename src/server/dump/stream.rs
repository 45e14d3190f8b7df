//! The loop that turns a cursor into a dump.

use std::convert::Infallible;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use binrelay_protocol::Malformed;
use binrelay_protocol::event::{self, Event, Events, GtidEvent, MAGIC, Rotate};
use binrelay_protocol::gtid::GtidSet;
use binrelay_protocol::transaction::Transaction;

use super::origin::{self, Sieve, Verdict};
use super::start::{self, Start};
use super::{End, LOOK_UP_EVERY, check_wanted};
use crate::disk::prefetch_beyond;
use crate::filter::statement::NameCase;
use crate::filter::{Audience, EventSink, Filter, Outcome};
use crate::log::{Cursor, Position, Segment};
use crate::net::Connection;
use crate::server::Server;
use crate::server::reader::{Reader, Sent};
use crate::server::sessions::Entry;

/// Up to this many readers are each sent every commit the moment that it is served.
const PROMPT_READERS: usize = 8;
/// Beyond that, a reader that has caught up rests this long for each reader there is, so that
/// one wake-up and one write carry several commits.
const REST_PER_READER: Duration = Duration::from_micros(50);
const LONGEST_REST: Duration = Duration::from_millis(15);
/// A run of this size is a block of a backlog. Checking the next block's checksum would mostly wait
/// for memory, so that block is fetched while this one is being copied.
const BACKLOG_RUN: Range<usize> = 64 << 10..256 << 10;

pub(super) fn run(
    server: &Server,
    connection: &mut Connection,
    session: &Entry,
    reader: &Reader,
) -> Result<Infallible, End> {
    start::check_request(reader)?;
    let link = server.links.get(&reader.user.channel).ok_or(End::Closed)?;
    let log = &link.log;
    let sieve = Sieve::new(reader, &server.doubts, &link);
    while !log.wait_for(&GtidSet::new(), LOOK_UP_EVERY) {
        check_wanted(connection, reader)?;
        if log.is_closed() {
            return Err(End::Closed);
        }
    }
    origin::check_skipped(server, &link, reader)?;
    let Start { mut cursor, offset } = start::find(log, reader, &link.skipped_origins())?;
    reader.sent.lock().position = Some(cursor.position());
    cursor.set_holder(format!("reader '{}' at {}", reader.user.name, session.address));
    let _attendance = reader.attend(session, log, &cursor);

    let audience = if reader.is_hub() { Audience::Hub } else { Audience::Replica };
    let mut stream = Stream {
        server,
        reader,
        sieve,
        filter: Filter::new(&reader.user.filter, audience).map(|filter| {
            filter.with_name_case(NameCase::of(|name| link.source_variable(name))).with_log(log)
        }),
        out: Out { connection, offset, bytes: 0 },
        segment: cursor.segment().clone(),
        has_skipped: false,
        sent: Sent::default(),
    };
    let first_has_checksum =
        reader.checksum.as_ref().is_some_and(|name| name.eq_ignore_ascii_case("CRC32"));
    stream.open_segment(&mut cursor, offset, first_has_checksum)?;
    stream.finish_transaction(&mut cursor)?;
    // Even a hub is told at once where it stands.
    stream.mend_position(cursor.position().offset)?;
    let (channel, user) = (&link.name, &reader.user.name);
    tracing::info!(
        channel,
        user,
        "serving the reader at {} from {}",
        session.address,
        cursor.position()
    );
    stream.follow(&mut cursor)
}

/// The connection, and the position that the reader works out from it: the last Rotate's or
/// heartbeat's, plus the size of each event since.
struct Out<'a> {
    connection: &'a mut Connection,
    offset: u64,
    bytes: u64,
}

impl Out<'_> {
    /// Sends events as they are, and returns their size.
    #[inline]
    fn stored<'e>(&mut self, events: impl Iterator<Item = &'e [u8]>) -> io::Result<usize> {
        let mut len = 0;
        for event in events {
            self.connection.write_event(event)?;
            len += event.len();
        }
        self.offset += len as u64;
        self.bytes += len as u64;
        Ok(len)
    }

    fn stored_events(&mut self, events: &[u8]) -> io::Result<()> {
        self.stored(Events(events).map(|event| event.bytes())).map(drop)
    }
}

/// The events of the first of some whole transactions. The log has already found where it ends,
/// so this need only look for the next GTID event, and can do so while the events are being copied.
#[inline]
fn events_of_first(run: &[u8]) -> impl Iterator<Item = &[u8]> {
    let events = Events(run).enumerate();
    events
        .take_while(|(at, event)| *at == 0 || !event.kind().is_gtid())
        .map(|(_, event)| event.bytes())
}

impl EventSink for Out<'_> {
    fn begin_event(&mut self, size: usize) -> io::Result<()> {
        self.offset += size as u64;
        self.bytes += size as u64;
        self.connection.begin_packet(1 + size);
        self.connection.put(&[0])
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.connection.put(bytes)
    }
}

#[cold]
fn unreadable(segment: &Segment, error: Malformed, offset: u64) -> End {
    End::Refused(format!("{} has a {error} at offset {offset}", segment.name()))
}

struct Stream<'a> {
    server: &'a Server,
    reader: &'a Reader,
    sieve: Sieve<'a>,
    filter: Option<Filter>,
    out: Out<'a>,
    segment: Arc<Segment>,
    /// A transaction has been left out since the reader was last told its position.
    has_skipped: bool,
    sent: Sent,
}

impl Stream<'_> {
    fn follow(&mut self, cursor: &mut Cursor) -> Result<Infallible, End> {
        loop {
            let from = cursor.position().offset;
            let run = cursor.available()?;
            if !run.is_empty() {
                let len = run.len();
                self.send_run(run, from)?;
                cursor.advance(len);
                self.keep_alive(cursor.position())?;
            } else if cursor.next_segment()? {
                self.close_segment()?;
                self.open_segment(cursor, MAGIC.len() as u64, true)?;
            } else {
                self.idle(cursor)?;
            }
        }
    }

    /// Sends whole transactions that lie end to end from `offset` on.
    fn send_run(&mut self, mut run: &[u8], mut offset: u64) -> Result<(), End> {
        let next_block = Some(run.len()).filter(|len| BACKLOG_RUN.contains(len));
        while !run.is_empty() {
            let opening =
                Event::first(run).map_err(|error| unreadable(&self.segment, error, offset))?;
            let gtid = GtidEvent::parse(opening.kind(), opening.body())
                .map_err(|error| unreadable(&self.segment, error, offset))?
                .gtid;
            let len = match self.sieve.judge(gtid, opening.header().server_id)? {
                Verdict::Send => self.send_first(run, offset)?,
                verdict => {
                    self.has_skipped = true;
                    self.sent.filtered.origin += u64::from(matches!(verdict, Verdict::Echo));
                    events_of_first(run).map(<[u8]>::len).sum()
                }
            };
            if let Some(distance) = next_block {
                prefetch_beyond(&run[..len], distance);
            }
            (run, offset) = (&run[len..], offset + len as u64);
        }
        // A heartbeat may only move a replica forwards, so after longer rewrites it takes a Rotate.
        // That drains the replica's parallel workers, so it is sent once for the whole run.
        if self.out.offset > offset {
            self.announce(offset, true)?;
            self.out.connection.write_event(&self.segment.format.mid_file())?;
        }
        Ok(())
    }

    /// Sends the first transaction of `run`, and returns its stored length.
    #[inline]
    fn send_first(&mut self, run: &[u8], offset: u64) -> Result<usize, End> {
        // A hub reads its position off the events, and the WAN is spared a heartbeat for each gap.
        if self.has_skipped && !self.reader.is_hub() {
            self.mend_position(offset)?;
        }
        let Some(filter) = &mut self.filter else {
            return Ok(self.out.stored(events_of_first(run))?);
        };
        let transaction =
            Transaction::first(run).map_err(|error| unreadable(&self.segment, error, offset))?;
        let outcome = filter.apply(&transaction, &mut self.out)?;
        outcome.count(&mut self.sent.filtered);
        if outcome == Outcome::Keep {
            self.out.stored_events(transaction.bytes())?;
        }
        Ok(transaction.bytes().len())
    }

    /// Sends the rest of the transaction that the reader's position is inside, if it is inside one.
    fn finish_transaction(&mut self, cursor: &mut Cursor) -> Result<(), End> {
        let Some(had @ 1..) = self.out.offset.checked_sub(cursor.position().offset) else {
            return Ok(());
        };
        let Some(transaction) = cursor.peek()? else { return Ok(()) };
        if self.filter.is_some() {
            return Err(End::Refused(
                "A filtered stream cannot start inside a transaction; use auto-position alone"
                    .into(),
            ));
        }
        let len = transaction.bytes().len();
        self.out.stored_events(transaction.bytes().get(had as usize..).unwrap_or_default())?;
        cursor.advance(len);
        Ok(())
    }

    fn announce(&mut self, offset: u64, with_checksum: bool) -> io::Result<()> {
        let name = self.segment.name();
        self.out.offset = offset;
        let rotate = Rotate { offset, file: name.as_bytes() };
        self.out.connection.write_event(&rotate.artificial(self.server.server_id, with_checksum))
    }

    fn open_segment(
        &mut self,
        cursor: &mut Cursor,
        offset: u64,
        with_checksum: bool,
    ) -> Result<(), End> {
        self.segment = cursor.segment().clone();
        self.announce(offset, with_checksum)?;
        let (format, top) = (self.segment.format.clone(), MAGIC.len() as u64);
        if offset > top {
            self.out.connection.write_event(&format.mid_file())?;
        } else {
            // `created` has a replica drop its temporary tables, which must happen only once.
            let had = self.reader.request.gtids.as_ref();
            let has_been_here = format.created() != 0
                && (cursor.position().offset > self.segment.start
                    || cursor
                        .peek()?
                        .zip(had)
                        .is_some_and(|(first, had)| had.contains(&first.gtid())));
            self.out.stored_events(
                &if has_been_here { format.with_created(0) } else { format }.at_top(),
            )?;
        }
        let head = self.segment.head();
        self.out.stored_events(head.get(self.out.offset as usize..).unwrap_or_default())?;
        self.has_skipped = false;
        Ok(())
    }

    fn close_segment(&mut self) -> io::Result<()> {
        // A reader that began after the Rotate has had it.
        let segment = self.segment.clone();
        match segment.closing().filter(|_| self.out.offset <= segment.end()) {
            Some(rotate) => self.out.stored_events(rotate),
            None => Ok(()),
        }
    }

    /// Moves the reader's position up to `offset`, if anything was left out before it.
    fn mend_position(&mut self, offset: u64) -> io::Result<()> {
        if self.out.offset < offset { self.heartbeat(offset) } else { Ok(()) }
    }

    fn heartbeat(&mut self, offset: u64) -> io::Result<()> {
        self.out.offset = self.out.offset.max(offset);
        self.has_skipped = false;
        self.out.connection.write_event(&event::heartbeat(
            self.server.server_id,
            self.segment.name().as_bytes(),
            self.out.offset,
        ))
    }

    fn until_heartbeat(&self) -> Option<Duration> {
        self.reader
            .heartbeat_period
            .map(|period| period.saturating_sub(self.out.connection.written().elapsed()))
    }

    /// Publishes progress, and beats if nothing has gone out for a period, as in a long skip.
    fn keep_alive(&mut self, position: Position) -> Result<(), End> {
        if self.out.bytes > self.sent.bytes {
            self.server.sessions.bytes_sent.fetch_add(self.out.bytes - self.sent.bytes, Relaxed);
        }
        (self.sent.position, self.sent.bytes) = (Some(position), self.out.bytes);
        *self.reader.sent.lock() = self.sent;
        if self.until_heartbeat() == Some(Duration::ZERO) {
            self.heartbeat(position.offset)?;
            self.out.connection.flush()?;
        }
        if self.reader.evicted().is_some() {
            check_wanted(self.out.connection, self.reader)?;
        }
        Ok(())
    }

    /// Flushes, and waits until there is more to send.
    fn idle(&mut self, cursor: &Cursor) -> Result<(), End> {
        let position = cursor.position();
        if !self.reader.is_hub() {
            self.mend_position(position.offset)?;
        }
        if self.reader.request.non_blocking {
            self.keep_alive(position)?;
            return Err(End::Finished);
        }
        self.out.connection.flush()?;
        let readers = self.server.sessions.reader_count();
        if readers > PROMPT_READERS {
            std::thread::sleep((REST_PER_READER * readers as u32).min(LONGEST_REST));
        }
        loop {
            self.keep_alive(position)?;
            if cursor.wait(
                self.until_heartbeat().map_or(LOOK_UP_EVERY, |until| until.min(LOOK_UP_EVERY)),
            ) {
                return Ok(());
            }
            check_wanted(self.out.connection, self.reader)?;
        }
    }
}
