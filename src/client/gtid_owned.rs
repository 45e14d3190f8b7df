//! Reads `@@global.gtid_owned`, which is not written as a GTID set is.

use binrelay_protocol::gtid::{GtidSet, ParseGtidError};
use uuid::fmt::Hyphenated;

/// Each number is followed by `#` and the id of the thread that owns it. MySQL puts nothing between
/// that id and the next UUID, so only a UUID's length tells where the digits of one end.
pub(crate) fn parse_gtid_owned(text: &str) -> Result<GtidSet, ParseGtidError> {
    let mut pieces = text.split('#');
    let mut set = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (thread_and_uuid, numbers) = piece.split_at(piece.find(':').unwrap_or(piece.len()));
        let uuid_start = thread_and_uuid.len().checked_sub(Hyphenated::LENGTH);
        if let Some(uuid) = uuid_start.and_then(|start| thread_and_uuid.get(start..)) {
            set.extend([",", uuid]);
        }
        set.push_str(numbers);
    }
    set.parse()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thread_ids_are_told_from_the_uuids_that_follow_them() {
        let (a, b) =
            ("a5771d32-010a-11f2-9db0-02fc00000001", "98912000-010a-11f2-8595-02fc00000001");
        for (owned, set) in [
            (String::new(), String::new()),
            (format!("{a}:7#12:5#4294967295"), format!("{a}:5:7")),
            (format!("{b}:8#3{a}:7#12"), format!("{a}:7,{b}:8")),
            (format!("{a}:7#12{b}:8#3{b}:tag:9#41:2#5"), format!("{a}:7,{b}:8:tag:2:9")),
            (format!("{a}:7#12,\n{b}:8#3"), format!("{a}:7,{b}:8")),
        ] {
            assert_eq!(parse_gtid_owned(&owned).unwrap(), set.parse().unwrap(), "{owned}");
        }
    }
}
