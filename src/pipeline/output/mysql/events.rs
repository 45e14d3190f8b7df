//! Builds the events that a `BINLOG` statement carries.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use binrelay_protocol::event::{self, EventType, HEADER_LEN, Header, Rows, RowsKind};

use super::layout::Layout;
use super::schema::Schema;
use crate::change::{ColumnType, Table};

/// What rows must have in common to share an event.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Shape<'a> {
    pub kind: RowsKind,
    pub flags: u16,
    /// Bitmaps of the columns in the images. Empty where there is no image.
    pub before: &'a [u8],
    pub after: &'a [u8],
}

/// The event that rows are being added to.
struct Open {
    layout: Arc<Layout>,
    kind: RowsKind,
    flags: u16,
    start: usize,
    /// Where its bitmaps start, and its rows.
    bitmaps: usize,
    rows: usize,
    /// It takes no more rows.
    is_cut: bool,
}

/// Groups of a Table_map and rows events, each of which the server runs as one statement.
pub(super) struct Events {
    bytes: Vec<u8>,
    open: Option<Open>,
    /// The target's own, as its other sessions log.
    server_id: u32,
    /// What `NOW()` is for a column that the target fills in.
    pub timestamp: u32,
}

impl Events {
    pub fn new(server_id: u32) -> Self {
        Self { bytes: Vec::new(), open: None, server_id, timestamp: 0 }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Where to append one row.
    pub fn row(&mut self, layout: &Arc<Layout>, shape: Shape<'_>) -> &mut Vec<u8> {
        let flags = shape.flags & !Rows::STATEMENT_END;
        let group = self
            .open
            .as_ref()
            .filter(|open| Arc::ptr_eq(&open.layout, layout) && open.flags == flags);
        let fits = group.is_some_and(|open| {
            let bitmaps = self.bytes[open.bitmaps..open.rows].split_at_checked(shape.before.len());
            // A row of nothing but defaults has no bytes, so it needs an event to itself.
            let has_bytes = self.bytes.len() > open.rows;
            !open.is_cut
                && has_bytes
                && open.kind == shape.kind
                && bitmaps == Some((shape.before, shape.after))
        });
        if !fits {
            let starts_group = group.is_none();
            self.seal(starts_group);
            if starts_group {
                let header = self.header(EventType::TABLE_MAP);
                event::append(&mut self.bytes, header, &layout.table.body);
            }
            self.begin(layout, Shape { flags, ..shape });
        }
        &mut self.bytes
    }

    /// Makes the next row start an event.
    pub fn cut(&mut self) {
        self.open.iter_mut().for_each(|open| open.is_cut = true);
    }

    fn header(&self, kind: EventType) -> Header {
        Header { timestamp: self.timestamp, ..Header::new(kind, self.server_id) }
    }

    fn begin(&mut self, layout: &Arc<Layout>, shape: Shape<'_>) {
        let Shape { kind, flags, before, after } = shape;
        let header = self.header(match kind {
            RowsKind::Insert => EventType::WRITE_ROWS,
            RowsKind::Update => EventType::UPDATE_ROWS,
            RowsKind::PartialUpdate => EventType::PARTIAL_UPDATE_ROWS,
            RowsKind::Delete => EventType::DELETE_ROWS,
        });
        let (start, out) = (self.bytes.len(), &mut self.bytes);
        out.extend(header.encode());
        out.extend(&layout.table.id.to_le_bytes()[..6]);
        out.extend(flags.to_le_bytes());
        let no_extra_data = 2u16;
        out.extend(no_extra_data.to_le_bytes());
        put_lenenc(out, layout.table.columns.len());
        let bitmaps = out.len();
        out.extend(before.iter().chain(after));
        let (layout, rows) = (layout.clone(), out.len());
        self.open = Some(Open { layout, kind, flags, start, bitmaps, rows, is_cut: false });
    }

    fn seal(&mut self, ends_group: bool) {
        const SIZE_AT: usize = 9;
        let Some(Open { start, .. }) = self.open.take() else { return };
        let event = &mut self.bytes[start..];
        let size = (event.len() + event::CHECKSUM_LEN) as u32;
        event[SIZE_AT..SIZE_AT + 4].copy_from_slice(&size.to_le_bytes());
        event[HEADER_LEN + Rows::FLAGS_AT] |= u8::from(ends_group) * Rows::STATEMENT_END as u8;
        let checksum = crc32fast::hash(event);
        self.bytes.extend(checksum.to_le_bytes());
    }

    /// The statement for all that was added since the last one.
    pub fn take(&mut self) -> Option<String> {
        self.seal(true);
        let statement = (!self.bytes.is_empty()).then(|| binlog_statement(&self.bytes));
        self.bytes.clear();
        self.bytes.shrink_to(8 << 20);
        statement
    }
}

pub(super) fn binlog_statement(events: &[u8]) -> String {
    let mut statement = String::with_capacity(events.len() / 3 * 4 + 16);
    statement.push_str("BINLOG '");
    BASE64_STANDARD.encode_string(events, &mut statement);
    statement.push('\'');
    statement
}

pub(super) fn set_bit(bitmap: &mut [u8], index: usize) {
    bitmap[index / 8] |= 1 << (index % 8);
}

/// No table has enough columns to need more than two bytes.
pub(super) fn put_lenenc(out: &mut Vec<u8>, count: usize) {
    match u8::try_from(count) {
        Ok(small @ ..=250) => out.push(small),
        _ => out.extend([0xfc, count as u8, (count >> 8) as u8]),
    }
}

/// The body of a Table_map that gives `source` the target's columns.
pub(super) fn table_map(source: &Table, schema: &Schema) -> Vec<u8> {
    const EXACT_BIT_LENGTHS: u16 = 1;
    /// Without it, the server takes its generated key for a column that the event lacks.
    const HAS_GENERATED_KEY: u16 = 4;
    let mut body = source.id.to_le_bytes()[..6].to_vec();
    body.extend(
        (EXACT_BIT_LENGTHS | (u16::from(schema.has_generated_key) * HAS_GENERATED_KEY))
            .to_le_bytes(),
    );
    for name in [&source.database, &source.name] {
        put_lenenc(&mut body, name.len());
        body.extend(name.bytes().chain([0]));
    }
    let mut metadata = Vec::new();
    let mut nullable = vec![0; schema.columns.len().div_ceil(8)];
    put_lenenc(&mut body, schema.columns.len());
    for (at, column) in schema.columns.iter().enumerate() {
        body.push(type_code(column.kind, &mut metadata));
        nullable[at / 8] |= u8::from(column.nullable) << (at % 8);
    }
    put_lenenc(&mut body, metadata.len());
    body.extend(metadata.into_iter().chain(nullable));
    body
}

/// MySQL's code for a type. What goes with it is added to `metadata`.
fn type_code(kind: ColumnType, metadata: &mut Vec<u8>) -> u8 {
    const STRING: u8 = 254;
    let mut with = |code, bytes: &[u8]| {
        metadata.extend(bytes);
        code
    };
    match kind {
        ColumnType::Int { bytes: 1 } => 1,
        ColumnType::Int { bytes: 2 } => 2,
        ColumnType::Int { bytes: 3 } => 9,
        ColumnType::Int { bytes: 4 } => 3,
        ColumnType::Int { .. } => 8,
        ColumnType::Float => with(4, &[4]),
        ColumnType::Double => with(5, &[8]),
        ColumnType::Decimal { precision, scale } => with(246, &[precision, scale]),
        ColumnType::Bit { bits } => with(16, &[bits % 8, bits / 8]),
        ColumnType::Year => 13,
        ColumnType::Date => 10,
        ColumnType::Time { digits } => with(19, &[digits]),
        ColumnType::DateTime { digits } => with(18, &[digits]),
        ColumnType::Timestamp { digits } => with(17, &[digits]),
        ColumnType::OldTime => 11,
        ColumnType::OldDateTime => 12,
        ColumnType::OldTimestamp => 7,
        // Two high bits of the length are folded, inverted, into the type byte.
        ColumnType::Char { max_bytes } => {
            with(STRING, &[STRING ^ (max_bytes >> 4 & 0x30) as u8, max_bytes as u8])
        }
        ColumnType::VarChar { max_bytes } => with(15, &max_bytes.to_le_bytes()),
        ColumnType::Blob { length_bytes } => with(252, &[length_bytes]),
        ColumnType::Enum { bytes } => with(STRING, &[247, bytes]),
        ColumnType::Set { bytes } => with(STRING, &[248, bytes]),
        ColumnType::Json | ColumnType::TypedArray => with(245, &[4]),
        ColumnType::Geometry => with(255, &[4]),
        ColumnType::Vector => with(242, &[4]),
    }
}
