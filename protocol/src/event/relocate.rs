//! Giving an event another position without reading its body.
//!
//! A CRC is linear. So when the position changes, the checksum changes by an amount that depends
//! only on which bits have flipped and on the event's length.

use std::array;
use std::sync::OnceLock;

use super::{CHECKSUM_LEN, HEADER_LEN, LOG_POS};

/// From this length on, a whole new checksum costs little beside the copying.
const LONGEST: usize = 2048;

/// For each hex digit of the position, what each set of flipped bits does to the checksum.
type Changes = [[u32; 16]; 8];

/// By the event's length without its checksum. Each is made when first needed, 1 MiB at most in all.
static CHANGES: [OnceLock<Box<Changes>>; LONGEST] = [const { OnceLock::new() }; LONGEST];

#[cold]
fn changes_for(len: usize) -> Box<Changes> {
    let mut event = vec![0; len];
    let unchanged = crc32fast::hash(&event);
    let mut change = |flipped: usize| {
        event[LOG_POS].copy_from_slice(&(flipped as u32).to_le_bytes());
        crc32fast::hash(&event) ^ unchanged
    };
    Box::new(array::from_fn(|digit| array::from_fn(|bits| change(bits << (4 * digit)))))
}

/// Makes a whole event, whose checksum is right, end at the offset `end`.
#[inline]
pub fn relocate(event: &mut [u8], end: u64) {
    let parts = event.split_last_chunk_mut::<CHECKSUM_LEN>();
    let Some((covered, checksum)) = parts.filter(|(covered, _)| covered.len() >= HEADER_LEN) else {
        return;
    };
    let mut old = [0; 4];
    old.copy_from_slice(&covered[LOG_POS]);
    let flipped = (u32::from_le_bytes(old) ^ end as u32) as usize;
    if flipped == 0 {
        return;
    }
    covered[LOG_POS].copy_from_slice(&(end as u32).to_le_bytes());
    let sum = match CHANGES.get(covered.len()) {
        Some(changes) => {
            let digits = changes.get_or_init(|| changes_for(covered.len())).iter().enumerate();
            let each = digits.map(|(digit, changes)| changes[(flipped >> (4 * digit)) & 15]);
            each.fold(u32::from_le_bytes(*checksum), |sum, change| sum ^ change)
        }
        None => crc32fast::hash(covered),
    };
    *checksum = sum.to_le_bytes();
}

#[cfg(test)]
mod tests {
    use super::super::{EventType, Header, append_at};
    use super::*;

    #[test]
    fn an_event_of_any_size_becomes_the_one_that_would_have_been_written_there() {
        for len in 0..LONGEST as u64 + 9 {
            let body = Vec::from_iter((0..len).map(|n| (n * len) as u8));
            let at = |offset| {
                let mut event = Vec::new();
                append_at(&mut event, offset, Header::new(EventType::QUERY, 7), &body);
                event
            };
            for offset in [4, len.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 31, (1 << 32) - 1] {
                let (mut event, wanted) = (at(4), at(offset));
                relocate(&mut event, offset + wanted.len() as u64);
                assert_eq!(event, wanted, "{len} bytes at {offset}");
            }
        }
    }
}
