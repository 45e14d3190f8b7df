//! Compressing an object's sections.

use std::cell::Cell;
use std::io;

use zstd::zstd_safe::{self, CParameter, ParamSwitch};

use super::mask;

/// On rows, it is both smaller and faster than zstd's default.
const LEVEL: i32 = 1;
const TUNING: [CParameter; 4] = [
    // Twice the level's own table and window, which find more rows' last images.
    CParameter::HashLog(15),
    CParameter::WindowLog(20),
    // Longer steps through what does not match are a seventh faster. They would switch Huffman coding off.
    CParameter::TargetLength(2),
    CParameter::LiteralCompressionMode(ParamSwitch::Enable),
];

/// Lends a buffer that is kept from one object to the next, to spare the page faults of fresh memory.
/// It goes when its thread has been idle for a while.
pub(super) fn with_buffer<T>(work: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    thread_local!(static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
    let mut buffer = BUFFER.take();
    let outcome = work(&mut buffer);
    BUFFER.set(buffer);
    outcome
}

/// Transactions' bytes, masked and compressed. By default there are none.
#[derive(Default)]
pub(super) struct Body(pub Vec<u8>);

impl Body {
    pub fn of(transactions: &[u8]) -> io::Result<Self> {
        with_buffer(|masked| {
            mask::mask(transactions, masked);
            compress(masked).map(Self)
        })
    }
}

pub(super) fn compress(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(LEVEL)?;
    TUNING.into_iter().try_for_each(|parameter| compressor.set_parameter(parameter))?;
    compressor.compress(bytes)
}

/// `None` unless `frame` is one that [`compress`] could give.
pub(super) fn decompress(frame: &[u8], content: &mut Vec<u8>) -> Option<()> {
    let len = u32::try_from(zstd_safe::get_frame_content_size(frame).ok()??).ok()?;
    content.clear();
    content.reserve_exact(len as usize);
    zstd_safe::decompress(content, frame).ok().map(drop)
}
