//! From the log to changes.
//!
//! A [`Reader`] walks the log and hands on each [`Change`] that is wanted. Rows events split into
//! [`Row`]s, their [`Image`]s into [`Cell`]s, and a cell's bytes decode to a [`Value`]. Each step
//! borrows from the event and is taken only by those who need it. A value is written as text or
//! JSON by a [`ColumnFormat`], and as SQL by [`write_literal`].

pub(crate) mod cascade;
mod context;
mod decimal;
mod decoder;
mod envelope;
mod format;
mod hidden;
mod image;
mod json;
mod mapped;
mod reader;
mod scope;
mod selected;
mod selection;
mod sql;
mod statement;
mod stored;
mod temporal;
mod text;
mod undone;
mod value;
mod whole;

use binrelay_protocol::Malformed;
use binrelay_protocol::event::ColumnError;

use crate::log::unpack::UnpackError;

pub(crate) use decoder::TableRows;
#[cfg(any(test, fuzzing))]
pub(crate) use decoder::{Decoder, Item};
pub(crate) use envelope::Envelope;
pub(crate) use format::{ColumnFormat, TableFormat};
pub(crate) use hidden::{Hiding, HidingError, MASK_COMMENT, Mask, Visibilities};
pub(crate) use image::{Cell, Cells, Image, Row, RowChanges};
pub(crate) use json::{Edit, Json, JsonDiffs, Printer};
pub(crate) use mapped::{MappedTable, PerTable};
pub(crate) use reader::{Found, Position, ReadError, Reader, Wanted, Within};
pub(crate) use scope::Scope;
pub(crate) use selected::{Selected, float_in_point};
pub(crate) use selection::Selection;
pub(crate) use sql::{SET_COLLATION, write_literal};
pub(crate) use statement::{Ending, Statement};
pub(crate) use stored::stored_form;
pub(crate) use value::Value;
pub(crate) use whole::Walker;

/// Something that happened to a wanted table.
#[derive(Clone, Copy)]
pub(crate) enum Change<'a> {
    Rows(TableRows<'a>),
    /// It defines something, or looks after it.
    Ddl(Statement<'a>),
    /// A change in statement format, whose rows the log does not have.
    Statement(Statement<'a>),
}

/// Why a transaction cannot be decoded. Whoever reports it adds the GTID.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    Unpack(#[from] UnpackError),
    #[error(transparent)]
    Columns(#[from] ColumnError),
    #[error("it has text in collation {0}, which this binrelay does not know; upgrade it")]
    UnknownCollation(u16),
    #[error(
        "the source may not show the true members of {0}, as with '?' for an emoji, and the log has none; at \
         the source, redefine the column with ALTER TABLE ... MODIFY, or set binlog_row_metadata = FULL. Either \
         mends later transactions only"
    )]
    DoubtfulMembers(String),
    #[error(
        "it changes {0} with a statement in place of rows; at the source, keep binlog_format = ROW \
         in every session"
    )]
    StatementFormat(String),
    #[error(
        "it inserts rows into {0} that were logged with none of the columns that are shown; at the source, keep binlog_row_image = FULL"
    )]
    OnlyHiddenColumns(String),
    #[error("it has an event of type {0}, which this binrelay does not know; upgrade it")]
    UnknownEvent(u8),
    #[error("it has rows for table id {0}, and no Table_map for that id")]
    UnmappedTable(u64),
    #[error("the source logged an incident, so changes may be missing from its binlog: {0}")]
    Incident(String),
}
