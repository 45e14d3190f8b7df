//! Binlog events.
//!
//! Every [`Event`] ends in a CRC32: the hub adds one where the source wrote none. Events inside a
//! compressed payload have no checksum, so the parsers of bodies take a bare body.

mod column;
mod control;
mod format;
mod gtid;
mod load;
mod payload;
mod query;
mod relocate;
mod rows;
mod status;
mod table_map;

use bytes::BufMut;

pub use column::{ColumnError, ColumnType, DECIMAL_BYTES, Width, decimal_size, type_code};
pub use control::{Rotate, heartbeat, previous_gtids};
pub use format::FormatDescription;
pub use gtid::GtidEvent;
pub use load::Load;
pub use payload::Payload;
pub use query::Query;
pub use relocate::relocate;
pub use rows::{Rows, RowsKind};
pub use status::StatusVariables;
pub use table_map::{KeyPart, MappedColumn, MappedColumns, TableMap};

use crate::Malformed;

/// The first four bytes of a binlog file.
pub const MAGIC: [u8; 4] = *b"\xfebin";
pub const HEADER_LEN: usize = 19;
pub const CHECKSUM_LEN: usize = 4;
/// Where an event has [`Header::log_pos`].
pub const LOG_POS: std::ops::Range<usize> = 13..17;

/// An event's type code. Not an enum, because unknown types pass through.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct EventType(pub u8);

macro_rules! event_types {
    ($($constant:ident = $code:literal $name:literal,)*) => {
        impl EventType {
            $(pub const $constant: Self = Self($code);)*

            /// The name that `SHOW BINLOG EVENTS` gives.
            pub fn name(self) -> &'static str {
                match self.0 {
                    $($code => $name,)*
                    _ => "Unknown",
                }
            }
        }
    };
}

event_types! {
    QUERY = 2 "Query",
    STOP = 3 "Stop",
    ROTATE = 4 "Rotate",
    INTVAR = 5 "Intvar",
    APPEND_BLOCK = 9 "Append_block",
    DELETE_FILE = 11 "Delete_file",
    RAND = 13 "RAND",
    USER_VAR = 14 "User var",
    FORMAT_DESCRIPTION = 15 "Format_desc",
    XID = 16 "Xid",
    BEGIN_LOAD_QUERY = 17 "Begin_load_query",
    EXECUTE_LOAD_QUERY = 18 "Execute_load_query",
    TABLE_MAP = 19 "Table_map",
    WRITE_ROWS_V1 = 23 "Write_rows_v1",
    UPDATE_ROWS_V1 = 24 "Update_rows_v1",
    DELETE_ROWS_V1 = 25 "Delete_rows_v1",
    INCIDENT = 26 "Incident",
    HEARTBEAT = 27 "Heartbeat",
    IGNORABLE = 28 "Ignorable",
    ROWS_QUERY = 29 "Rows_query",
    WRITE_ROWS = 30 "Write_rows",
    UPDATE_ROWS = 31 "Update_rows",
    DELETE_ROWS = 32 "Delete_rows",
    GTID = 33 "Gtid",
    ANONYMOUS_GTID = 34 "Anonymous_Gtid",
    PREVIOUS_GTIDS = 35 "Previous_gtids",
    TRANSACTION_CONTEXT = 36 "Transaction_context",
    VIEW_CHANGE = 37 "View_change",
    XA_PREPARE = 38 "XA_prepare",
    PARTIAL_UPDATE_ROWS = 39 "Update_rows_partial",
    TRANSACTION_PAYLOAD = 40 "Transaction_payload",
    HEARTBEAT_V2 = 41 "Heartbeat_v2",
    GTID_TAGGED = 42 "Gtid_tagged",
}

impl EventType {
    pub fn is_gtid(self) -> bool {
        self == Self::GTID || self == Self::GTID_TAGGED
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    /// Unix seconds.
    pub timestamp: u32,
    pub kind: EventType,
    pub server_id: u32,
    /// Of the whole event, header and checksum included.
    pub size: u32,
    /// The low 32 bits of the offset after the event.
    pub log_pos: u32,
    pub flags: u16,
}

impl Header {
    /// On a Query event: it may have used a temporary table.
    pub const THREAD_SPECIFIC: u16 = 0x04;
    /// On a Query event: its database is not one to enter, as for CREATE DATABASE.
    pub const SUPPRESS_USE: u16 = 0x08;
    /// Made up for the stream; in no file.
    pub const ARTIFICIAL: u16 = 0x20;
    /// A reader that does not know the type may pass over the event.
    pub const IGNORABLE: u16 = 0x80;

    /// A header for [`append`], which fills in the size.
    pub fn new(kind: EventType, server_id: u32) -> Self {
        Self { timestamp: 0, kind, server_id, size: 0, log_pos: 0, flags: 0 }
    }

    #[inline]
    pub fn decode(bytes: &[u8; HEADER_LEN]) -> Self {
        let word = |at: usize| {
            u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
        };
        Self {
            timestamp: word(0),
            kind: EventType(bytes[4]),
            server_id: word(5),
            size: word(9),
            log_pos: word(13),
            flags: u16::from_le_bytes([bytes[17], bytes[18]]),
        }
    }

    #[inline]
    pub fn encode(&self) -> [u8; HEADER_LEN] {
        let mut bytes = [0; HEADER_LEN];
        bytes[..4].copy_from_slice(&self.timestamp.to_le_bytes());
        bytes[4] = self.kind.0;
        bytes[5..9].copy_from_slice(&self.server_id.to_le_bytes());
        bytes[9..13].copy_from_slice(&self.size.to_le_bytes());
        bytes[13..17].copy_from_slice(&self.log_pos.to_le_bytes());
        bytes[17..].copy_from_slice(&self.flags.to_le_bytes());
        bytes
    }
}

/// One whole event, with its checksum.
#[derive(Debug, Clone, Copy)]
pub struct Event<'a> {
    header: &'a [u8; HEADER_LEN],
    bytes: &'a [u8],
}

impl<'a> Event<'a> {
    /// The event at the front of `input`. Its checksum is not verified.
    #[inline]
    pub fn first(input: &'a [u8]) -> Result<Self, Malformed> {
        let header = input.first_chunk().ok_or(Malformed("event header"))?;
        match input.get(..Header::decode(header).size as usize) {
            Some(bytes) if bytes.len() >= HEADER_LEN + CHECKSUM_LEN => Ok(Self { header, bytes }),
            _ => Err(Malformed("event size")),
        }
    }

    #[inline]
    pub fn header(&self) -> Header {
        Header::decode(self.header)
    }

    #[inline]
    pub fn kind(&self) -> EventType {
        self.header().kind
    }

    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// What lies between header and checksum.
    #[inline]
    pub fn body(&self) -> &'a [u8] {
        &self.bytes[HEADER_LEN..self.bytes.len() - CHECKSUM_LEN]
    }

    pub fn checksum_matches(&self) -> bool {
        checksum_matches(self.bytes)
    }
}

/// Whether `bytes` ends in the CRC32 of what comes before.
#[inline]
pub fn checksum_matches(bytes: &[u8]) -> bool {
    bytes
        .split_last_chunk()
        .is_some_and(|(covered, sum)| crc32fast::hash(covered) == u32::from_le_bytes(*sum))
}

/// The events laid end to end in a slice. Ends at the first that is not whole.
#[derive(Debug, Clone)]
pub struct Events<'a>(pub &'a [u8]);

impl<'a> Iterator for Events<'a> {
    type Item = Event<'a>;

    #[inline]
    fn next(&mut self) -> Option<Event<'a>> {
        let event = Event::first(self.0).ok()?;
        self.0 = &self.0[event.bytes.len()..];
        Some(event)
    }
}

/// The size of an event with this body.
pub fn size_with(body: &[u8]) -> usize {
    HEADER_LEN + body.len() + CHECKSUM_LEN
}

/// Appends an event with the size and checksum that `body` calls for.
#[inline]
pub fn append(out: &mut Vec<u8>, mut header: Header, body: &[u8]) {
    let start = out.len();
    header.size = size_with(body) as u32;
    out.put_slice(&header.encode());
    out.put_slice(body);
    let checksum = crc32fast::hash(&out[start..]);
    out.put_u32_le(checksum);
}

/// As [`append`], for an event that starts at `offset` in its file.
#[inline]
pub fn append_at(out: &mut Vec<u8>, offset: u64, mut header: Header, body: &[u8]) {
    header.log_pos = (offset + size_with(body) as u64) as u32;
    append(out, header, body);
}
