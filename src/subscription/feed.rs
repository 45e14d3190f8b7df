//! A reader's changes as JSON, written a few ahead of being fetched.

use std::collections::VecDeque;
use std::time::Duration;

use binrelay_protocol::Malformed;
use binrelay_protocol::gtid::Gtid;

use crate::change::{
    self, Change, Envelope, Found, PerTable, Position, ReadError, Reader, Scope, TableFormat,
};
use crate::log;

/// The most rows of one event that are written ahead.
const ROWS_AT_A_TIME: usize = 128;
/// How many events one call may pass over, so that a long search can be interrupted.
const STEPS_AT_A_TIME: usize = 8192;

pub(crate) struct Fetched {
    pub gtid: String,
    /// JSON, on one line.
    pub change: String,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum FeedError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("its channel was reset, and the new log may use the same GTIDs for other changes")]
    Reset,
}

impl From<log::Error> for FeedError {
    fn from(error: log::Error) -> Self {
        Self::Read(error.into())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Ready,
    Searching,
    CaughtUp,
}

pub(super) struct Feed {
    reader: Reader<Scope>,
    writer: Writer,
}

struct Writer {
    scope: Scope,
    formats: PerTable<TableFormat>,
    envelope: Envelope,
    /// The transaction that `envelope` is set for.
    started: Option<Gtid>,
    /// The last changes that the reader found, all of one event.
    ready: VecDeque<String>,
    /// How long the last change was, as a guess at the next.
    usual_len: usize,
}

impl Feed {
    pub fn new(reader: Reader<Scope>) -> Self {
        let (formats, envelope, started, ready, usual_len) = Default::default();
        let scope = reader.wanted.clone();
        Self { reader, writer: Writer { scope, formats, envelope, started, ready, usual_len } }
    }

    pub fn serves(&self, scope: &Scope) -> bool {
        self.writer.scope == *scope && !self.reader.is_closed()
    }

    /// Just after the last change that [`Self::take`] gave, or as far beyond as there is nothing to give.
    pub fn position(&self) -> Position {
        self.reader.position(self.writer.ready.len() as u64)
    }

    pub fn take(&mut self) -> Option<Fetched> {
        let change = self.writer.ready.pop_front()?;
        Some(Fetched { gtid: self.writer.envelope.gtid().into(), change })
    }

    pub fn wait(&self, timeout: Duration) {
        self.reader.cursor().wait(timeout);
    }

    /// Looks for the next change. After an error, only [`Self::position`] means anything.
    pub fn search(&mut self) -> Result<Progress, FeedError> {
        for _ in 0..STEPS_AT_A_TIME {
            if !self.writer.ready.is_empty() {
                return Ok(Progress::Ready);
            }
            if self.reader.is_within_transaction() {
                self.reader.step(|mut found| {
                    self.writer.write(&mut found).map_err(ReadError::blame(found.gtid))
                })?;
            } else if self.reader.begin(|_| false)?.is_none() {
                return Ok(Progress::CaughtUp);
            }
        }
        Ok(Progress::Searching)
    }
}

impl Writer {
    fn write(&mut self, found: &mut Found<'_>) -> Result<(), change::Error> {
        if self.started.replace(found.gtid) != Some(found.gtid) {
            self.envelope.start(found.gtid, found.commit_time, crate::status::now());
        }
        let as_text = |json| String::from_utf8(json).map_err(|_| Malformed("text"));
        match found.change {
            Change::Rows(rows) => {
                let format =
                    self.formats.get_or_try(rows.table, || TableFormat::new(rows.table))?;
                found.take_rows(ROWS_AT_A_TIME, |row| {
                    let mut json = Vec::with_capacity(self.usual_len);
                    self.envelope.write_row(&mut json, format, row)?;
                    self.usual_len = json.len().min(4096) + 64;
                    self.ready.push_back(as_text(json)?);
                    Ok(())
                })
            }
            Change::Ddl(statement) | Change::Statement(statement) => {
                let mut json = Vec::new();
                self.scope.write_statement(&mut json, &self.envelope, &statement)?;
                if !json.is_empty() {
                    self.ready.push_back(as_text(json)?);
                }
                Ok(())
            }
        }
    }
}
