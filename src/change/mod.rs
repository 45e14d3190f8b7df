//! Events decoded to typed row changes.
//!
//! A [`Decoder`] walks a transaction. Its rows events split into [`Row`]s, their [`Image`]s into
//! [`Cell`]s, and a cell's bytes decode to a [`Value`]. Each step borrows from the event and is
//! taken only by those who need it.

mod charset;
mod column;
mod decimal;
mod decoder;
mod envelope;
mod format;
mod image;
mod json;
mod session;
mod table;
mod temporal;
mod text;
mod undone;
mod value;
mod xa;

use binrelay_protocol::Malformed;

pub(crate) use charset::Charset;
pub(crate) use column::{Column, ColumnType};
pub(crate) use decoder::{Decoder, Item, Statement, TableRows};
pub(crate) use envelope::{Envelope, Place};
pub(crate) use format::{PerTable, TableFormat};
pub(crate) use image::{Cell, Image, Row, RowChanges};
pub(crate) use json::{Json, JsonDiffs};
pub(crate) use session::{Context, Session};
pub(crate) use table::{KeyPart, Table};
pub(crate) use value::Value;
pub(crate) use xa::{Effect, PrepareError, Undecided, find_prepare};

use crate::log::unpack::UnpackError;

/// Why a transaction cannot be decoded. Whoever reports it adds the GTID.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    Unpack(#[from] UnpackError),
    #[error("it has a column of type {0}, which this binrelay does not know; upgrade it")]
    UnknownColumnType(u8),
    #[error("it has text in collation {0}, which this binrelay does not know; upgrade it")]
    UnknownCollation(u16),
    #[error(
        "its rows of {0} were logged without column names; at the source, which must be MySQL 8.0 \
         or later, run SET PERSIST binlog_row_metadata = FULL, which mends later transactions only"
    )]
    NoColumnNames(String),
    #[error(
        "it changes {0} with a statement in place of rows; at the source, keep binlog_format = ROW \
         in every session"
    )]
    StatementFormat(String),
    #[error("it has an event of type {0}, which this binrelay does not know; upgrade it")]
    UnknownEvent(u8),
    #[error("it has rows for table id {0}, and no Table_map for that id")]
    UnmappedTable(u64),
    #[error("the source logged an incident, so changes may be missing from its binlog: {0}")]
    Incident(String),
}
