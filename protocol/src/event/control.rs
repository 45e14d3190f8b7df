//! Events that frame files and keep a stream alive.

use bytes::BufMut;
use nom::combinator::rest;
use nom::number::complete::le_u64;

use super::{CHECKSUM_LEN, EventType, HEADER_LEN, Header};
use crate::gtid::GtidSet;
use crate::read::{self, Malformed};
use crate::write::PutMysql;

/// Says which file, and which offset in it, the next event comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rotate<'a> {
    pub offset: u64,
    pub file: &'a [u8],
}

impl<'a> Rotate<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Malformed> {
        let (offset, file) = read::parse("Rotate event", body, (le_u64, rest))?;
        Ok(Self { offset, file })
    }

    pub fn body(&self) -> Vec<u8> {
        [&self.offset.to_le_bytes(), self.file].concat()
    }

    /// The artificial Rotate that opens a file in a stream.
    ///
    /// A stream's first has a checksum only if the reader asked for checksums.
    pub fn artificial(&self, server_id: u32, with_checksum: bool) -> Vec<u8> {
        let mut header = Header::new(EventType::ROTATE, server_id);
        header.flags = Header::ARTIFICIAL;
        let body = self.body();
        let mut event = Vec::with_capacity(HEADER_LEN + body.len() + CHECKSUM_LEN);
        if with_checksum {
            super::append(&mut event, header, &body);
        } else {
            header.size = (HEADER_LEN + body.len()) as u32;
            event.put_slice(&header.encode());
            event.put_slice(&body);
        }
        event
    }
}

/// A heartbeat that puts the reader at `offset` in `file`.
///
/// Version 2 breaks a 5.7 replica, so it is used only for an offset that version 1 cannot hold.
pub fn heartbeat(server_id: u32, file: &[u8], offset: u64) -> Vec<u8> {
    let mut header = Header::new(EventType::HEARTBEAT, server_id);
    header.log_pos = offset as u32;
    let mut event = Vec::new();
    if u32::try_from(offset).is_ok() {
        super::append(&mut event, header, file);
        return event;
    }
    let (mut body, mut position) = (vec![1], Vec::new());
    position.put_lenenc(offset);
    body.put_lenenc_bytes(file);
    body.put_u8(2);
    body.put_lenenc_bytes(&position);
    body.put_u8(0);
    header.kind = EventType::HEARTBEAT_V2;
    super::append(&mut event, header, &body);
    event
}

/// Appends the Previous_gtids event that starts at `offset`.
pub fn previous_gtids(out: &mut Vec<u8>, offset: u64, like: Header, gtids: &GtidSet) {
    let mut body = Vec::new();
    gtids.encode(&mut body);
    let header = Header { kind: EventType::PREVIOUS_GTIDS, flags: Header::IGNORABLE, ..like };
    super::append_at(out, offset, header, &body);
}
