//! The Transaction_payload event, which holds all of a transaction but its GTID event.

use nom::Parser;

use crate::read::{self, Malformed, Parsed};

const END_OF_FIELDS: u64 = 0;
const STORED_SIZE: u64 = 1;
const ALGORITHM: u64 = 2;
const UNPACKED_SIZE: u64 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Payload<'a> {
    /// [`Self::ZSTD`] or [`Self::UNCOMPRESSED`], from every MySQL so far.
    pub algorithm: u64,
    /// What the event claims. Never allocate by it.
    pub unpacked_size: u64,
    /// Once decompressed, events without checksums.
    pub data: &'a [u8],
}

impl<'a> Payload<'a> {
    pub const ZSTD: u64 = 0;
    pub const UNCOMPRESSED: u64 = 255;

    pub fn parse(body: &'a [u8]) -> Result<Self, Malformed> {
        read::parse("Transaction_payload event", body, payload)
    }
}

fn payload(mut input: &[u8]) -> Parsed<'_, Payload<'_>> {
    let (mut stored_size, mut algorithm, mut unpacked_size) = (None, None, None);
    loop {
        let (rest, field) = read::lenenc(input)?;
        if field == END_OF_FIELDS {
            input = rest;
            break;
        }
        let (rest, value) = read::lenenc_bytes.parse(rest)?;
        input = rest;
        let known = match field {
            STORED_SIZE => &mut stored_size,
            ALGORITHM => &mut algorithm,
            UNPACKED_SIZE => &mut unpacked_size,
            _ => continue,
        };
        *known = Some(read::lenenc(value)?.1);
    }
    match (stored_size, algorithm) {
        (Some(size), Some(algorithm)) if size == input.len() as u64 => {
            let unpacked_size = unpacked_size.unwrap_or(size);
            Ok((&[], Payload { algorithm, unpacked_size, data: input }))
        }
        _ => read::reject(input),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BODY: &[u8] = b"\x02\x01\x00\x03\x03\xfc\x00\x01\x09\x02??\x01\x01\x04\x00data";

    #[test]
    fn fields_are_read_and_unknown_ones_passed_over() {
        let expected = Payload { algorithm: Payload::ZSTD, unpacked_size: 256, data: b"data" };
        assert_eq!(Payload::parse(BODY), Ok(expected));
    }

    #[test]
    fn a_body_cut_anywhere_is_malformed() {
        for end in 0..BODY.len() {
            assert!(Payload::parse(&BODY[..end]).is_err(), "cut at {end}");
        }
    }
}
