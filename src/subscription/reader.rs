//! Turns the log into changes, and can say at any moment where it would start again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use binrelay_protocol::Malformed;
use binrelay_protocol::gtid::{Gtid, GtidSet};

use super::scope::Scope;
use super::stored::{Position, Within};
use crate::change::{
    self, Decoder, Effect, Envelope, Item, PerTable, PrepareError, TableFormat, Undecided,
};
use crate::filter::statement::{NameCase, classify};
use crate::filter::{Audience, Filter};
use crate::log::{self, Cursor, Log};

/// The most rows of one event that are written ahead of being fetched.
const ROWS_AT_A_TIME: usize = 128;
/// How many events one call may pass over, so that a long search can be interrupted.
const STEPS_AT_A_TIME: usize = 8192;
/// The GTID event's successor, which is a statement only if no `BEGIN` came first.
const FIRST_STATEMENT: u64 = 1;

pub(crate) struct Fetched {
    pub gtid: String,
    /// JSON, on one line.
    pub change: String,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error(transparent)]
    Log(#[from] log::Error),
    #[error("cannot deliver {0}: {1}")]
    Transaction(Gtid, String),
    #[error("its channel was reset, and the new log may use the same GTIDs for other changes")]
    Reset,
}

impl ReadError {
    fn blame<E: ToString>(gtid: Gtid) -> impl FnOnce(E) -> Self {
        move |cause| Self::Transaction(gtid, cause.to_string())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Ready,
    Searching,
    CaughtUp,
}

pub(super) struct Reader {
    log: Arc<Log>,
    cursor: Cursor,
    filter: Option<Filter>,
    done: GtidSet,
    undecided: Undecided,
    /// Where to go on in a transaction, until it has been opened.
    resume: Option<Within>,
    open: Option<Open>,
    decoder: Decoder,
    writer: Writer,
}

/// The transaction that the cursor stands before.
struct Open {
    /// The first change that has not been written.
    next: Within,
    commit_time: u64,
    len: usize,
    /// For an XA commit, a cursor before its prepare, and the length of that.
    prepare: Option<(Cursor, usize)>,
    /// Where `next.row` starts, if the decoder's current event has been begun.
    row_offset: Option<usize>,
}

struct Writer {
    scope: Scope,
    name_case: Box<dyn Fn() -> NameCase + Send>,
    /// `None` for a table that is not wanted.
    formats: PerTable<Option<TableFormat>>,
    envelope: Envelope,
    /// The transaction that `envelope` is set for.
    started: Option<Gtid>,
    /// The rows just before `Open::next`, or the one statement of its event.
    ready: VecDeque<String>,
    /// How long the last change was, as a guess at the next.
    usual_len: usize,
}

impl Reader {
    pub fn open(
        log: Arc<Log>,
        from: Position,
        scope: Scope,
        name: &str,
        name_case: Box<dyn Fn() -> NameCase + Send>,
    ) -> Result<Self, ReadError> {
        let cursor = log.cursor_after(&from.done)?;
        cursor.set_holder(format!("the consumer of subscription {name}"));
        Ok(Self {
            log,
            cursor,
            filter: Filter::new(&scope.user, Audience::Replica),
            done: from.done,
            undecided: from.undecided,
            resume: from.within,
            open: None,
            decoder: Decoder::default(),
            writer: Writer {
                scope,
                name_case,
                formats: PerTable::default(),
                envelope: Envelope::default(),
                started: None,
                ready: VecDeque::new(),
                usual_len: 0,
            },
        })
    }

    pub fn serves(&self, scope: &Scope) -> bool {
        self.writer.scope == *scope && !self.log.is_closed()
    }

    /// Just after the last change that [`Self::take`] gave, or as far beyond as there is nothing to give.
    pub fn position(&self) -> Position {
        let unread = self.writer.ready.len() as u64;
        let open =
            self.open.as_ref().map(|open| Within { row: open.next.row - unread, ..open.next });
        Position {
            done: self.done.clone(),
            undecided: self.undecided.clone(),
            within: open.or(self.resume),
        }
    }

    pub fn take(&mut self) -> Option<Fetched> {
        let change = self.writer.ready.pop_front()?;
        Some(Fetched { gtid: self.writer.envelope.gtid().into(), change })
    }

    pub fn wait(&self, timeout: Duration) {
        self.cursor.wait(timeout);
    }

    /// Looks for the next change. After an error, only [`Self::position`] means anything.
    pub fn search(&mut self) -> Result<Progress, ReadError> {
        for _ in 0..STEPS_AT_A_TIME {
            if !self.writer.ready.is_empty() {
                return Ok(Progress::Ready);
            }
            if self.open.is_some() {
                self.step()?;
            } else if !self.open_next()? {
                return Ok(Progress::CaughtUp);
            }
        }
        Ok(Progress::Searching)
    }

    /// Opens or passes the next transaction, and says whether there was one.
    fn open_next(&mut self) -> Result<bool, ReadError> {
        let place = self.cursor.position();
        let Some(transaction) = self.cursor.peek()? else { return Ok(self.cursor.next_segment()?) };
        let (gtid, len) = (transaction.gtid(), transaction.bytes().len());
        if self.done.contains(&gtid) {
            self.cursor.advance(len);
            return Ok(true);
        }
        let mut next = self.resume.filter(|within| within.gtid == gtid);
        let effect = self.undecided.observe(&transaction).map_err(ReadError::blame(gtid))?;
        let mut is_removed = |transaction: &_| match &mut self.filter {
            Some(filter) => filter.removes(transaction).map(|reason| reason.is_some()),
            None => Ok(false),
        };
        let mut wanted = effect != Effect::Nothing
            && !is_removed(&transaction).map_err(ReadError::blame(gtid))?;

        let (mut holder, mut prepare) = (gtid, None);
        match effect {
            Effect::Commit { xid, prepare: known } if wanted => {
                let known = known.or(next.map(|within| within.holder));
                let mut cursor = match change::find_prepare(&self.log, &xid, known, place) {
                    Err(PrepareError::Log(error)) => return Err(error.into()),
                    found => found.map_err(ReadError::blame(gtid))?,
                };
                let gone = || ReadError::blame(gtid)(PrepareError::Gone(xid));
                let prepared = cursor.peek()?.ok_or_else(gone)?;
                wanted = !is_removed(&prepared).map_err(ReadError::blame(gtid))?;
                self.decoder.start(prepared.bytes());
                holder = prepared.gtid();
                let len = prepared.bytes().len();
                prepare = Some((cursor, len));
            }
            _ => self.decoder.start(transaction.bytes()),
        }
        if next.is_some() {
            self.resume = None;
        }
        let next = *next.get_or_insert(Within { gtid, holder, event: 0, row: 0 });
        let commit_time = transaction.commit_time();
        self.open = Some(Open { next, commit_time, len, prepare, row_offset: None });
        if !wanted {
            self.close();
        }
        Ok(true)
    }

    fn close(&mut self) {
        if let Some(open) = self.open.take() {
            self.done.insert(open.next.gtid);
            self.cursor.advance(open.len);
        }
    }

    /// Writes the next few changes of the open transaction, all from one event, or closes it.
    fn step(&mut self) -> Result<(), ReadError> {
        let Some(Open { next, commit_time, len, prepare, row_offset }) = &mut self.open else {
            return Ok(());
        };
        let bytes = match prepare {
            Some((cursor, len)) => &cursor.available()?[..*len],
            None => &self.cursor.available()?[..*len],
        };
        if row_offset.is_none() {
            self.decoder.advance(bytes).map_err(ReadError::blame(next.gtid))?;
        }
        let Some(item) = self.decoder.current(bytes).map_err(ReadError::blame(next.gtid))? else {
            self.close();
            return Ok(());
        };
        match self.decoder.event_number() {
            event if event < next.event => return Ok(()),
            event if event > next.event => (next.event, next.row) = (event, 0),
            _ => {}
        }
        let written = self.writer.write(item, next, *commit_time, row_offset);
        written.map_err(ReadError::blame(next.gtid))
    }
}

impl Writer {
    /// Goes on from `next.row`, and leaves `row_offset` set if rows remain.
    fn write(
        &mut self,
        item: Item<'_>,
        next: &mut Within,
        commit_time: u64,
        row_offset: &mut Option<usize>,
    ) -> Result<(), change::Error> {
        let mut start_envelope = |envelope: &mut Envelope| {
            if self.started.replace(next.gtid) != Some(next.gtid) {
                envelope.start(next.gtid, commit_time, crate::status::now());
            }
        };
        let as_text = |json| String::from_utf8(json).map_err(|_| Malformed("text"));
        match item {
            Item::Rows(rows) => {
                let table = rows.table;
                let format = self.formats.get_or_try(table, || {
                    let wanted = self.scope.wants(&table.database, &table.name);
                    wanted.then(|| TableFormat::new(table)).transpose()
                })?;
                let Some(format) = format else { return Ok(()) };
                start_envelope(&mut self.envelope);
                let mut changes = rows.changes()?;
                match row_offset.take() {
                    Some(offset) => changes.resume_at(offset),
                    None => {
                        changes.by_ref().take(next.row as usize).try_for_each(|r| r.map(drop))?
                    }
                }
                for row in changes.by_ref().take(ROWS_AT_A_TIME) {
                    let mut json = Vec::with_capacity(self.usual_len);
                    self.envelope.write_row(&mut json, format, &row?)?;
                    self.usual_len = json.len().min(4096) + 64;
                    self.ready.push_back(as_text(json)?);
                    next.row += 1;
                }
                *row_offset = (self.ready.len() == ROWS_AT_A_TIME).then(|| changes.offset());
            }
            Item::Statement(statement) | Item::LoadData(statement) if next.row == 0 => {
                start_envelope(&mut self.envelope);
                let (mut json, alone) = (Vec::new(), next.event == FIRST_STATEMENT);
                let (query, envelope) = (&statement.query, &self.envelope);
                let class = classify(query).in_case((self.name_case)());
                self.scope.write_statement(&mut json, envelope, query, &class, alone)?;
                if !json.is_empty() {
                    self.ready.push_back(as_text(json)?);
                    next.row = 1;
                }
            }
            _ => {}
        }
        Ok(())
    }
}
