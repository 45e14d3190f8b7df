//! Reading a segment's bytes without trusting them.

use binrelay_protocol::event::{Event, EventType, Events, HEADER_LEN, Header};
use binrelay_protocol::transaction::Transaction;

/// Why there is no sound transaction at some offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Flaw {
    /// Of the first event that is wrong.
    pub offset: u64,
    pub problem: &'static str,
}

/// The event at `offset`, if it is whole, belongs there and matches its checksum.
pub(super) fn event_at(file: &[u8], offset: u64) -> Result<Event<'_>, Flaw> {
    let flaw = |problem| Flaw { offset, problem };
    let rest = file.get(offset as usize..).unwrap_or_default();
    let event = Event::first(rest).map_err(|_| flaw("an event is cut short"))?;
    if !is_in_place(&event.header(), offset) {
        return Err(flaw("an event's size and position disagree"));
    }
    if !event.checksum_matches() {
        return Err(flaw("an event does not match its checksum"));
    }
    Ok(event)
}

pub(super) fn is_in_place(header: &Header, offset: u64) -> bool {
    header.log_pos == (offset + u64::from(header.size)) as u32
}

/// The transaction at `offset`, if it is whole and all its events are sound.
pub(super) fn transaction_at(file: &[u8], offset: u64) -> Result<Transaction<'_>, Flaw> {
    let rest = file.get(offset as usize..).unwrap_or_default();
    let parsed = Transaction::first(rest);
    let mut next = offset;
    // If the parse failed, an unsound event is the likely cause and the better thing to report.
    for _ in Events(parsed.map_or(rest, |transaction| transaction.bytes())) {
        let event = event_at(file, next)?;
        if parsed.is_err() && event.kind().is_gtid() != (next == offset) {
            break;
        }
        next += event.bytes().len() as u64;
    }
    match parsed {
        // The writer had yet to fill it in, and that write was lost while later ones were not.
        Ok(whole) if whole.opening.transaction_length == Some(whole.header.size.into()) => {
            Err(Flaw { offset, problem: "a transaction's length is blank" })
        }
        Ok(whole) => Ok(whole),
        Err(_) => Err(Flaw { offset: next, problem: "a transaction is cut short" }),
    }
}

/// Visits each sound transaction from `offset` on, with its end. Returns where they stop, and why
/// if that is not the end of `file`.
pub(super) fn transactions(
    file: &[u8],
    mut offset: u64,
    mut visit: impl FnMut(&Transaction<'_>, u64),
) -> (u64, Option<Flaw>) {
    while offset < file.len() as u64 {
        match transaction_at(file, offset) {
            Ok(transaction) => {
                offset += transaction.bytes().len() as u64;
                visit(&transaction, offset);
            }
            Err(flaw) => return (offset, Some(flaw)),
        }
    }
    (offset, None)
}

/// Whether a sound Rotate starts at `offset` and ends the file.
pub(super) fn closes_at(file: &[u8], offset: u64) -> bool {
    event_at(file, offset).is_ok_and(|event| {
        event.kind() == EventType::ROTATE
            && offset + event.bytes().len() as u64 == file.len() as u64
    })
}

/// Whether what follows `flaw` may have been whole once, unlike the stump of an interrupted write.
pub(super) fn may_hide_transactions(file: &[u8], flaw: Flaw) -> bool {
    let header_in_place = |offset: u64| {
        let header = Header::decode(file.get(offset as usize..)?.first_chunk()?);
        (header.size as usize > HEADER_LEN && is_in_place(&header, offset)).then_some(header)
    };
    let rest = file.len() as u64 - flaw.offset;
    match header_in_place(flaw.offset) {
        // The event runs past the end of the file, so nothing can follow it.
        Some(header) if u64::from(header.size) > rest => false,
        Some(_) => true,
        None => {
            let claimed =
                file.get(flaw.offset as usize..).and_then(<[u8]>::first_chunk).map(Header::decode);
            // Of a last event's size and position, one flipped bit leaves the other right.
            claimed.is_some_and(|header| {
                u64::from(header.size) == rest || header.log_pos == file.len() as u32
            }) || (flaw.offset + 1..file.len() as u64)
                .any(|offset| header_in_place(offset).is_some())
        }
    }
}
