//! Numbers and strings as text, appended to a buffer with no allocation of their own.

use std::fmt::{Display, LowerExp};
use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

#[inline]
pub(crate) fn write_int(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// With zeros in front, up to `width` digits.
#[inline]
pub(super) fn write_padded(out: &mut Vec<u8>, number: u32, width: u8) {
    if width == 2 && number < 100 {
        return out.extend_from_slice(&[b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]);
    }
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(number).as_bytes();
    out.resize(out.len() + usize::from(width).saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits);
}

/// The fewest digits that read back as the same number, laid out as MySQL does.
pub(crate) fn write_double(out: &mut Vec<u8>, number: impl Into<f64> + Display + LowerExp + Copy) {
    // Writing to a vector cannot fail.
    let _ = match number.into().abs() {
        size if size == 0.0 || (1e-15..1e15).contains(&size) => write!(out, "{number}"),
        size if size >= 1e15 && size.fract() > 0.0 => write!(out, "{number}"),
        _ => write!(out, "{number:e}"),
    };
}

/// As [`write_double`], but never in a form that a JSON parser would take for an integer.
pub(super) fn write_json_double(
    out: &mut Vec<u8>,
    number: impl Into<f64> + Display + LowerExp + Copy,
) {
    let start = out.len();
    write_double(out, number);
    if !out[start..].iter().any(|byte| matches!(byte, b'.' | b'e')) {
        out.extend_from_slice(b".0");
    }
}

pub(super) fn write_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    // It fails only for want of room.
    let _ = BASE64_STANDARD.encode_slice(bytes, &mut out[start..]);
}

/// A JSON string, if `text` is UTF-8. Other bytes are kept as they are.
#[inline]
pub(super) fn write_quoted(out: &mut Vec<u8>, text: &[u8]) {
    let needs_escape = |byte: &u8| (*byte < 0x20) | (*byte == b'"') | (*byte == b'\\');
    out.reserve(text.len() + 2);
    out.push(b'"');
    for chunk in text.chunks(256) {
        // With no early exit, this loop is vectorized.
        if !chunk.iter().fold(false, |found, byte| found | needs_escape(byte)) {
            out.extend_from_slice(chunk);
            continue;
        }
        for byte in chunk {
            if needs_escape(byte) { write_escape(out, *byte) } else { out.push(*byte) }
        }
    }
    out.push(b'"');
}

fn write_escape(out: &mut Vec<u8>, byte: u8) {
    let letter = match byte {
        b'"' | b'\\' => byte,
        0x08 => b'b',
        0x0c => b'f',
        b'\n' => b'n',
        b'\r' => b'r',
        b'\t' => b't',
        _ => {
            let low = b"0123456789abcdef"[usize::from(byte & 15)];
            return out.extend_from_slice(&[b'\\', b'u', b'0', b'0', b'0' + (byte >> 4), low]);
        }
    };
    out.extend_from_slice(&[b'\\', letter]);
}
