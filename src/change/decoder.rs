//! A walk over a transaction that yields what it changed.

use std::ops::Range;
use std::sync::Arc;

use binrelay_protocol::Malformed;
use binrelay_protocol::event::{EventType, Header, Query, Rows};
use binrelay_protocol::read;

use super::table::Tables;
use super::undone::{self, ROLLBACK, ROLLBACK_TO, SAVEPOINT};
use super::{Context, Error, RowChanges, Table};
use crate::log::unpack::{Unpacked, Unpacker};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Item<'a> {
    Rows(TableRows<'a>),
    /// DDL, or a change in statement format.
    Statement(Statement<'a>),
    /// Something that the next statement reads.
    Context(Context<'a>),
    /// `SAVEPOINT`, `ROLLBACK TO` or a closing `ROLLBACK`. The rows that they undid are left out
    /// already, so they matter only to changes in statement format.
    Savepoint(Statement<'a>),
    /// `LOAD DATA` in statement format.
    LoadData(Statement<'a>),
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct TableRows<'a> {
    /// The same allocation for as long as the source maps the table with the same bytes.
    pub table: &'a Arc<Table>,
    pub rows: Rows<'a>,
    pub event: Unpacked<'a>,
}

impl<'a> TableRows<'a> {
    pub fn changes(&self) -> Result<RowChanges<'a>, Error> {
        RowChanges::new(self.table, &self.rows)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Statement<'a> {
    pub query: Query<'a>,
    pub header: Header,
}

/// A position in a transaction. Like an [`Unpacker`] it borrows nothing, and is meant to be kept.
#[derive(Default)]
pub(crate) struct Decoder {
    unpacker: Unpacker,
    tables: Tables,
    events_read: u64,
    /// `None` until there is a reason to look ahead for a rollback.
    undone: Option<Vec<Range<u64>>>,
    lookahead: Unpacker,
    look_ahead_now: bool,
}

impl Decoder {
    /// Every call up to the next `start` must be given the same transaction's bytes.
    pub fn start(&mut self, bytes: &[u8]) {
        self.unpacker.rewind();
        (self.events_read, self.undone) = (0, None);
        self.look_ahead_now = undone::may_end_in_rollback(bytes);
    }

    #[inline]
    pub fn next<'a>(&'a mut self, bytes: &'a [u8]) -> Result<Option<Item<'a>>, Error> {
        self.advance(bytes)?;
        self.current(bytes)
    }

    /// Moves to the next event that makes an item.
    #[inline]
    pub fn advance(&mut self, bytes: &[u8]) -> Result<(), Error> {
        if std::mem::take(&mut self.look_ahead_now) && self.undone.is_none() {
            self.undone = Some(undone::find(&mut self.lookahead, bytes)?);
            self.lookahead.rewind();
        }
        while let Some(Unpacked { header, body, .. }) = self.unpacker.next(bytes)? {
            let at = self.events_read;
            self.events_read += 1;
            let is_item = match header.kind {
                EventType::TABLE_MAP => self.tables.map(body).map(|()| false)?,
                kind if kind.rows_kind().is_some() => self.undone.as_ref().is_none_or(|undone| {
                    let next = undone.partition_point(|range| range.end <= at);
                    undone.get(next).is_none_or(|range| at < range.start)
                }),
                EventType::QUERY => {
                    let text = Query::parse(body)?.text;
                    self.look_ahead_now = text.starts_with(SAVEPOINT);
                    !(text == b"BEGIN" || text == b"COMMIT" || text.starts_with(b"XA "))
                }
                EventType::INTVAR
                | EventType::RAND
                | EventType::USER_VAR
                | EventType::EXECUTE_LOAD_QUERY => true,
                EventType::GTID
                | EventType::GTID_TAGGED
                | EventType::XID
                | EventType::XA_PREPARE
                | EventType::ROWS_QUERY
                | EventType::BEGIN_LOAD_QUERY
                | EventType::APPEND_BLOCK
                | EventType::DELETE_FILE
                | EventType::TRANSACTION_CONTEXT
                | EventType::VIEW_CHANGE => false,
                EventType::INCIDENT => return Err(incident(body)),
                _ if header.flags & Header::IGNORABLE != 0 => false,
                unknown => return Err(Error::UnknownEvent(unknown.0)),
            };
            if is_item {
                break;
            }
        }
        Ok(())
    }

    /// Of the current item's event, where the GTID event is 0.
    pub fn event_number(&self) -> u64 {
        self.events_read.saturating_sub(1)
    }

    /// The item that [`Self::advance`] moved to, or `None` at the end.
    #[inline]
    pub fn current<'a>(&'a self, bytes: &'a [u8]) -> Result<Option<Item<'a>>, Error> {
        let Some(event @ Unpacked { header, body, .. }) = self.unpacker.current(bytes) else {
            return Ok(None);
        };
        Ok(match header.kind {
            kind if kind.rows_kind().is_some() => {
                let rows = Rows::parse(kind, body)?;
                Some(Item::Rows(TableRows { table: self.tables.get(rows.table_id)?, rows, event }))
            }
            EventType::QUERY => {
                let query = Query::parse(body)?;
                let is_savepoint = query.text.starts_with(SAVEPOINT)
                    || query.text.starts_with(ROLLBACK_TO)
                    || query.text == ROLLBACK;
                let item = if is_savepoint { Item::Savepoint } else { Item::Statement };
                Some(item(Statement { query, header }))
            }
            EventType::EXECUTE_LOAD_QUERY => {
                Some(Item::LoadData(Statement { query: load_query(body)?, header }))
            }
            kind => Context::parse(kind, body)?.map(Item::Context),
        })
    }
}

/// An Execute_load_query is a Query with 13 more bytes before the status variables.
fn load_query(body: &[u8]) -> Result<Query<'_>, Malformed> {
    use nom::combinator::rest;
    const WHAT: &str = "Execute_load_query event";
    let Query { thread_id, error_code, status_variables, database, .. } = Query::parse(body)?;
    let take = |bytes: &[u8]| nom::bytes::complete::take(bytes.len());
    let layout =
        (read::array::<26>, take(status_variables), take(database), read::array::<1>, rest);
    let (_, status_variables, database, _, text) = read::parse(WHAT, body, layout)?;
    Ok(Query { thread_id, error_code, status_variables, database, text })
}

fn incident(body: &[u8]) -> Error {
    let message = read::parse("Incident event", body, (read::array::<2>, read::short_bytes));
    Error::Incident(String::from_utf8_lossy(message.unwrap_or_default().1).into_owned())
}
