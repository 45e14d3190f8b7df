//! A channel's log: `SHOW BINARY LOG STATUS`, `SHOW BINARY LOGS` and `SHOW BINLOG EVENTS`.

use std::sync::Arc;

use binrelay_protocol::event::{Event, MAGIC};
use binrelay_protocol::gtid::GtidSet;
use binrelay_protocol::wire::reply::ServerError;
use binrelay_protocol::wire::result::{Kind, Value};

use super::event_info;
use crate::log::{self, Cursor, Log, Position, Segment};
use crate::sql::error::{Code, Result};
use crate::sql::rows::{Field, columns, gtids, number, text, yes_no};
use crate::sql::syntax::Limit;
use crate::sql::{Rows, Session};

const LOG_STATUS: &[Field<(Position, GtidSet)>] = &[
    text("File", |(end, _)| log::segment_name(end.segment).into()),
    number("Position", |(end, _)| end.offset.into()),
    text("Binlog_Do_DB", |_| "".into()),
    text("Binlog_Ignore_DB", |_| "".into()),
    text("Executed_Gtid_Set", |(_, executed)| gtids(executed)),
];

const SEGMENTS: &[Field<Arc<Segment>>] = &[
    text("Log_name", |segment| segment.name().into()),
    number("File_size", |segment| segment.size().into()),
    text("Encrypted", |_| yes_no(false)),
];

const EVENTS: [(&str, Kind); 6] = [
    ("Log_name", Kind::Text),
    ("Pos", Kind::Unsigned),
    ("Event_type", Kind::Text),
    ("Server_id", Kind::Unsigned),
    ("End_log_pos", Kind::Unsigned),
    ("Info", Kind::LongText),
];

impl Session {
    /// No row until the log has begun, as from a MySQL without a binary log.
    pub(super) fn log_status(&self, channel: &str) -> Result<Rows> {
        Ok(Rows::of(LOG_STATUS, self.log(channel)?.end()))
    }

    pub(super) fn segments(&self, channel: &str) -> Result<Rows> {
        Ok(Rows::of(SEGMENTS, self.log(channel)?.segments()))
    }

    pub(super) fn events(
        &self,
        channel: &str,
        file: Option<&str>,
        offset: Option<u64>,
        limit: Limit,
    ) -> Result<Rows> {
        let user = &self.client.user;
        if !user.filter.is_empty() {
            return Err(Code::DENIED.error(format!(
                "Access denied; SHOW BINLOG EVENTS would show what the filter of user '{}' \
                 removes, so log in as a user without one",
                user.name
            )));
        }
        if channel != user.channel && !self.is_admin() {
            let message = format!("Access denied; user '{}' reads only its own channel", user.name);
            return Err(Code::DENIED.error(message));
        }
        let mut walk = Walk::from(&self.log(channel)?, file, offset.unwrap_or(0))?;
        walk.cursor.set_holder(format!("SHOW BINLOG EVENTS by {}", user.name));
        for _ in 0..limit.skip {
            if walk.step(|_, _| ())?.is_none() {
                break;
            }
        }
        let file = walk.segment.name();
        let rows = std::iter::from_fn(move || walk.step(|at, it| row(&file, at, it)).transpose());
        Ok(Rows { columns: columns(&EVENTS), rows: Box::new(rows.take(limit.take)) })
    }
}

fn row(file: &str, offset: u64, event: Event<'_>) -> Vec<Value> {
    vec![
        file.into(),
        offset.into(),
        event.kind().name().into(),
        event.header().server_id.into(),
        // Not the header's own field, which wraps at 4 GiB.
        (offset + event.bytes().len() as u64).into(),
        event_info::describe(event).unwrap_or_else(|error| error.to_string()).into(),
    ]
}

/// Goes through one segment event by event: its head, its transactions, its closing Rotate.
struct Walk {
    cursor: Cursor,
    segment: Arc<Segment>,
    head: Vec<u8>,
    offset: u64,
    /// The segment's size at the start, so that a busy source cannot make the walk endless.
    size: u64,
}

impl Walk {
    fn from(log: &Arc<Log>, file: Option<&str>, offset: u64) -> Result<Self> {
        let segment = match file {
            Some(name) => log::segment_number(name).ok_or_else(no_such_file)?,
            None => log.segments().first().ok_or_else(|| failed(log::Error::NotStarted))?.number,
        };
        let wanted = Position { segment, offset: offset.max(MAGIC.len() as u64) };
        let (cursor, _) = log.locate(wanted).map_err(failed)?;
        let segment = cursor.segment().clone();
        let in_head = wanted.offset < segment.start;
        let offset = if in_head { MAGIC.len() as u64 } else { cursor.position().offset };
        let mut walk = Self { cursor, head: segment.head(), offset, size: segment.size(), segment };
        while walk.offset < wanted.offset && walk.step(|_, _| ())?.is_some() {}
        if walk.offset != wanted.offset {
            return Err(failed(log::Error::NotAnEvent(wanted)));
        }
        Ok(walk)
    }

    /// Shows the next event and its offset to `look`, and moves past it.
    fn step<T>(&mut self, look: impl FnOnce(u64, Event<'_>) -> T) -> Result<Option<T>> {
        let offset = self.offset;
        if offset >= self.size {
            return Ok(None);
        }
        let (bytes, start) = if offset < self.segment.start {
            (&self.head[..], 0)
        } else if offset >= self.segment.end() {
            (self.segment.closing().unwrap_or_default(), self.segment.end())
        } else {
            let passed = (offset - self.cursor.position().offset) as usize;
            if passed == self.cursor.available().map_err(failed)?.len() {
                self.cursor.advance(passed);
            }
            let start = self.cursor.position().offset;
            (self.cursor.available().map_err(failed)?, start)
        };
        let position = Position { segment: self.segment.number, offset };
        let event = Event::first(bytes.get((offset - start) as usize..).unwrap_or_default());
        let event = event.map_err(|_| failed(log::Error::NotAnEvent(position)))?;
        self.offset += event.bytes().len() as u64;
        Ok(Some(look(offset, event)))
    }
}

fn no_such_file() -> ServerError {
    Code::COMMAND_FAILED.error("Could not find target log; SHOW BINARY LOGS lists them")
}

fn failed(error: log::Error) -> ServerError {
    match error {
        log::Error::NoSuchSegment(_) => no_such_file(),
        error => Code::COMMAND_FAILED.error(format!("cannot show the events: {error}")),
    }
}
