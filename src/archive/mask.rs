//! Hiding from the compressor what a reader can work out: each event's position and checksum.
//!
//! They are noise to zstd, and break every match. Each is XORed with the value that it ought to have,
//! which leaves zeros and loses nothing, whatever the bytes are.
//!
//! ```text
//! bytes   where the masked events begin in them u32   the position there u32
//! ```

use binrelay_protocol::event::{CHECKSUM_LEN, Event, Events, LOG_POS};

const TRAILER_LEN: usize = 8;
/// A part can begin in the middle of an event. If that is larger than this, there is little to gain.
const LONGEST_SEARCH: usize = 32 << 10;

/// Gives `masked` the masked form of `bytes`, which are a piece of a segment.
pub(super) fn mask(bytes: &[u8], masked: &mut Vec<u8>) {
    let found = (0..LONGEST_SEARCH.min(bytes.len()))
        .find_map(|start| Some((start, position_of(&bytes[start..])?)));
    let (start, position) = found.unwrap_or((bytes.len(), 0));
    masked.clear();
    masked.reserve(bytes.len() + TRAILER_LEN);
    masked.extend_from_slice(bytes);
    for_each_event(&mut masked[start..], position, |event, end| {
        toggle_checksum(event);
        toggle(&mut event[LOG_POS], end);
    });
    masked.extend([start as u32, position].map(u32::to_le_bytes).as_flattened());
}

/// Turns what [`mask`] gave into what it was given. `None` means that it gives no such thing.
pub(super) fn unmask(bytes: &mut Vec<u8>) -> Option<()> {
    let (rest, position) = bytes.split_last_chunk_mut()?;
    let (rest, start) = rest.split_last_chunk_mut()?;
    let events = rest.get_mut(u32::from_le_bytes(*start) as usize..)?;
    for_each_event(events, u32::from_le_bytes(*position), |event, end| {
        toggle(&mut event[LOG_POS], end);
        toggle_checksum(event);
    });
    bytes.truncate(bytes.len() - TRAILER_LEN);
    Some(())
}

/// Where `bytes` are in their segment, if they look like two events in a row.
fn position_of(bytes: &[u8]) -> Option<u32> {
    let mut headers = Events(bytes).map(|event| event.header());
    let (first, second) = (headers.next()?, headers.next()?);
    (first.log_pos.wrapping_add(second.size) == second.log_pos)
        .then(|| first.log_pos.wrapping_sub(first.size))
}

/// Gives `change` each whole event, and the position at which it ought to end.
fn for_each_event(mut events: &mut [u8], mut position: u32, change: impl Fn(&mut [u8], u32)) {
    while let Ok(len) = Event::first(events).map(|event| event.bytes().len()) {
        let event;
        (event, events) = events.split_at_mut(len);
        position = position.wrapping_add(len as u32);
        change(event, position);
    }
}

fn toggle_checksum(event: &mut [u8]) {
    let (covered, checksum) = event.split_at_mut(event.len() - CHECKSUM_LEN);
    toggle(checksum, crc32fast::hash(covered));
}

fn toggle(field: &mut [u8], value: u32) {
    field.iter_mut().zip(value.to_le_bytes()).for_each(|(byte, flipped)| *byte ^= flipped);
}

#[cfg(test)]
mod tests {
    use binrelay_protocol::event::{EventType, Header, append_at};
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    fn events(top: u64, bodies: &[Vec<u8>]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for body in bodies {
            let offset = top + bytes.len() as u64;
            append_at(&mut bytes, offset, Header::new(EventType::QUERY, 7), body);
        }
        bytes
    }

    fn masked(bytes: &[u8]) -> Vec<u8> {
        let mut masked = vec![1];
        mask(bytes, &mut masked);
        masked
    }

    #[test]
    fn equal_events_become_equal_from_the_first_whole_one_and_across_4_gib() {
        let bytes = events((1 << 32) - 100, &vec![b"BEGIN".to_vec(); 10]);
        let (len, masked) = (bytes.len() / 10, masked(&bytes[3..]));
        let header = Header { size: len as u32, ..Header::new(EventType::QUERY, 7) };
        let event = [&header.encode()[..], b"BEGIN", &[0; CHECKSUM_LEN]].concat();
        assert_eq!(masked[len - 3..masked.len() - TRAILER_LEN], event.repeat(9));
    }

    #[test]
    fn what_was_never_masked_is_refused() {
        assert_eq!(unmask(&mut vec![0; 7]), None);
        assert_eq!(unmask(&mut vec![9; 20]), None);
    }

    proptest! {
        #[test]
        fn any_piece_comes_back_as_it_was_even_if_it_is_damaged(
            top: u32,
            bodies in vec(vec(any::<u8>(), 0..200), 1..20),
            damage in vec((any::<Index>(), any::<u8>()), 0..4),
            ends: [Index; 2],
        ) {
            let mut bytes = events(top.into(), &bodies);
            damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
            let [a, b] = ends.map(|end| end.index(bytes.len() + 1));
            let piece = &bytes[a.min(b)..a.max(b)];
            let mut back = masked(piece);
            prop_assert_eq!(unmask(&mut back), Some(()));
            prop_assert_eq!(back, piece);
        }
    }
}
