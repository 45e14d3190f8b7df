//! The encoding of a set in a dump request and in a Previous_gtids event.

use bytes::BufMut;
use nom::number::complete::{le_u8, le_u64};

use super::{GtidSet, MAX_NUMBER, Tag, Tsid, Uuid};
use crate::read::{self, Malformed, Parsed};

/// In the tagged form, the first and last of the eight header bytes, round the entry count.
const TAGGED: u64 = 1;

impl GtidSet {
    /// Uses the tagged form only if the set has a tag, since servers before 8.3 refuse it.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let count = self.entries().len() as u64;
        let tagged = self.has_tags();
        out.put_u64_le(if tagged { TAGGED << 56 | count << 8 | TAGGED } else { count });
        for (tsid, ranges) in self.entries() {
            out.put_slice(tsid.uuid.as_bytes());
            if tagged {
                let tag = tsid.tag.as_str();
                out.put_u8(tag.len() as u8 * 2);
                out.put_slice(tag.as_bytes());
            }
            out.put_u64_le(ranges.len() as u64);
            for range in ranges {
                out.put_u64_le(range.start);
                out.put_u64_le(range.end);
            }
        }
    }

    /// Reads the set at the front of `input`.
    pub fn decode(input: &[u8]) -> Result<Self, Malformed> {
        read::parse("GTID set", input, set)
    }
}

fn set(input: &[u8]) -> Parsed<'_, GtidSet> {
    let (mut input, header) = le_u64(input)?;
    let (tagged, entries) = match header >> 56 {
        0 => (false, header),
        TAGGED => (true, header << 8 >> 16),
        _ => return read::reject(input),
    };
    // Each turn of either loop consumes input, so a false count fails instead of spinning.
    let mut ranges = Vec::new();
    for _ in 0..entries {
        let (rest, tsid) = tsid(input, tagged)?;
        let (rest, intervals) = le_u64(rest)?;
        input = rest;
        for _ in 0..intervals {
            let (rest, start) = le_u64(input)?;
            let (rest, end) = le_u64(rest)?;
            if start == 0 || end <= start || end > MAX_NUMBER + 1 {
                return read::reject(input);
            }
            ranges.push((tsid, start..end));
            input = rest;
        }
    }
    Ok((input, GtidSet::from_ranges(ranges)))
}

fn tsid(input: &[u8], tagged: bool) -> Parsed<'_, Tsid> {
    let (input, uuid) = read::array(input)?;
    let uuid = Uuid::from_bytes(uuid);
    if !tagged {
        return Ok((input, uuid.into()));
    }
    let (input, doubled_length) = le_u8(input)?;
    let (input, name) = read::bytes(input, u64::from(doubled_length / 2))?;
    match Tag::new(name) {
        Some(tag) if doubled_length % 2 == 0 => Ok((input, Tsid { uuid, tag })),
        _ => read::reject(input),
    }
}
