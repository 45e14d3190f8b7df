//! Protocol compression: packets travel inside zlib or zstd frames.

use std::io;

use binrelay_protocol::wire::packet::FrameHeader;
use flate2::{Compress, Decompress, FlushCompress, FlushDecompress, Status};

use super::stream::Stream;
use crate::config::Compression;

/// MySQL's own threshold: anything shorter would grow.
const MIN_WORTH_COMPRESSING: usize = 50;
const MAX_PLAIN_FRAME: usize = 1 << 20;
const READ_SIZE: usize = 64 << 10;

enum Codec {
    Zlib(Box<Compress>, Box<Decompress>),
    Zstd(zstd::bulk::Compressor<'static>, zstd::bulk::Decompressor<'static>),
}

pub(super) struct Frames {
    codec: Codec,
    /// Of the next frame. The packets inside have numbers too, but only these are checked.
    pub sequence: u8,
    stored: Vec<u8>,
    stored_from: usize,
    plain: Vec<u8>,
    plain_from: usize,
    output: Vec<u8>,
}

impl Frames {
    /// Returns `None` for no compression.
    pub fn new(compression: Compression, zstd_level: u8) -> io::Result<Option<Self>> {
        let codec = match compression {
            Compression::None => return Ok(None),
            Compression::Zlib => Codec::Zlib(
                Compress::new(flate2::Compression::new(3), true).into(),
                Decompress::new(true).into(),
            ),
            Compression::Zstd => Codec::Zstd(
                zstd::bulk::Compressor::new(zstd_level.into())?,
                zstd::bulk::Decompressor::new()?,
            ),
        };
        let empty = Vec::new;
        Ok(Some(Self {
            codec,
            sequence: 0,
            stored: empty(),
            stored_from: 0,
            plain: empty(),
            plain_from: 0,
            output: empty(),
        }))
    }

    pub fn compression(&self) -> Compression {
        match self.codec {
            Codec::Zlib(..) => Compression::Zlib,
            Codec::Zstd(..) => Compression::Zstd,
        }
    }

    fn whole_frame(&self) -> Option<FrameHeader> {
        let (header, rest) = self.stored[self.stored_from..].split_first_chunk()?;
        Some(FrameHeader::decode(*header)).filter(|header| rest.len() >= header.stored_len)
    }

    /// Blocks only until there is something to return. Returns 0 at the end.
    pub fn read(&mut self, stream: &mut Stream, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            let plain = &self.plain[self.plain_from..];
            if !plain.is_empty() {
                let count = plain.len().min(buffer.len() - filled);
                buffer[filled..][..count].copy_from_slice(&plain[..count]);
                self.plain_from += count;
                filled += count;
            } else if let Some(header) = self.whole_frame() {
                self.unpack(header)?;
            } else if filled > 0 || self.read_stored(stream)? == 0 {
                break;
            }
        }
        Ok(filled)
    }

    fn read_stored(&mut self, stream: &mut Stream) -> io::Result<usize> {
        self.stored.drain(..std::mem::take(&mut self.stored_from));
        let kept = self.stored.len();
        self.stored.resize(kept + READ_SIZE, 0);
        let result = stream.read(&mut self.stored[kept..]);
        self.stored.truncate(kept + result.as_ref().unwrap_or(&0));
        result
    }

    /// The header's three bytes limit a frame to 16 MiB either way.
    fn unpack(&mut self, header: FrameHeader) -> io::Result<()> {
        let stored = &self.stored[self.stored_from + FrameHeader::LEN..][..header.stored_len];
        self.stored_from += FrameHeader::LEN + header.stored_len;
        self.sequence = header.sequence.wrapping_add(1);
        self.plain_from = 0;
        self.plain.clear();
        if header.plain_len == 0 {
            self.plain.extend_from_slice(stored);
            return Ok(());
        }
        self.plain.reserve(header.plain_len);
        let finished = match &mut self.codec {
            Codec::Zlib(_, zlib) => {
                zlib.reset(true);
                matches!(
                    zlib.decompress_vec(stored, &mut self.plain, FlushDecompress::Finish),
                    Ok(Status::StreamEnd)
                )
            }
            Codec::Zstd(_, zstd) => zstd.decompress_to_buffer(stored, &mut self.plain).is_ok(),
        };
        if !finished || self.plain.len() != header.plain_len {
            self.plain.clear();
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "a compressed frame is damaged",
            ));
        }
        Ok(())
    }

    pub fn write(&mut self, stream: &mut Stream, bytes: &[u8]) -> io::Result<()> {
        for plain in bytes.chunks(MAX_PLAIN_FRAME) {
            // Room for no more than the plain bytes, so that a frame which would grow fails instead.
            self.output.resize(self.output.len().max(FrameHeader::LEN + plain.len()), 0);
            let (head, room) =
                self.output[..FrameHeader::LEN + plain.len()].split_at_mut(FrameHeader::LEN);
            let compressed_len = match &mut self.codec {
                _ if plain.len() < MIN_WORTH_COMPRESSING => None,
                Codec::Zlib(zlib, _) => {
                    zlib.reset();
                    let status = zlib.compress(plain, room, FlushCompress::Finish);
                    matches!(status, Ok(Status::StreamEnd)).then(|| zlib.total_out() as usize)
                }
                Codec::Zstd(zstd, _) => zstd.compress_to_buffer(plain, room).ok(),
            };
            let (stored_len, plain_len) =
                compressed_len.map_or((plain.len(), 0), |len| (len, plain.len()));
            if compressed_len.is_none() {
                room.copy_from_slice(plain);
            }
            head.copy_from_slice(
                &FrameHeader { stored_len, sequence: self.sequence, plain_len }.encode(),
            );
            self.sequence = self.sequence.wrapping_add(1);
            stream.write_all(&self.output[..FrameHeader::LEN + stored_len])?;
        }
        Ok(())
    }
}
