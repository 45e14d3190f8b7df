//! GTIDs as MySQL prints them: `uuid:1-5:7:tag:1,` a newline, then the next UUID.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use nom::Parser;
use nom::character::complete::{char, space0, u64 as number};
use nom::combinator::{all_consuming, opt};
use nom::sequence::preceded;

use super::{Gtid, GtidSet, MAX_NUMBER, Tag, Tsid, Uuid};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("'{piece}' is not {expected}")]
pub struct ParseGtidError {
    piece: String,
    expected: &'static str,
}

fn bad(piece: &str, expected: &'static str) -> ParseGtidError {
    let piece = piece.chars().take(80).collect();
    ParseGtidError { piece, expected }
}

fn interval(text: &str) -> Option<Range<u64>> {
    let last = opt(preceded((space0, char('-'), space0), number));
    let parsed: nom::IResult<_, _, ()> = all_consuming((number, last)).parse(text);
    let (_, (first, last)) = parsed.ok()?;
    let last = last.unwrap_or(first);
    (1 <= first && first <= last && last <= MAX_NUMBER).then(|| first..last + 1)
}

impl FromStr for GtidSet {
    type Err = ParseGtidError;

    /// Takes any letter case and white space, and the literal `\n` that `mysql --batch` prints.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.replace("\\n", "\n");
        let mut ranges = Vec::new();
        for group in text.split(',').filter(|group| !group.trim().is_empty()) {
            let mut pieces = group.split(':').map(str::trim);
            let uuid = pieces.next().unwrap_or_default();
            let uuid = Uuid::try_parse(uuid).map_err(|_| bad(uuid, "a server UUID"))?;
            let mut tsid = Tsid::from(uuid);
            let mut ends_in_numbers = false;
            for piece in pieces {
                let tag = Tag::new(piece.as_bytes()).filter(|tag| !tag.is_empty());
                ends_in_numbers = tag.is_none();
                match (tag, interval(piece)) {
                    (Some(tag), _) => tsid.tag = tag,
                    (None, Some(range)) => ranges.push((tsid, range)),
                    (None, None) => return Err(bad(piece, "a tag, or an interval such as 1-5")),
                }
            }
            if !ends_in_numbers {
                return Err(bad(group.trim(), "complete: add an interval, as in UUID:1-5"));
            }
        }
        Ok(Self::from_ranges(ranges))
    }
}

impl FromStr for Gtid {
    type Err = ParseGtidError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let set: GtidSet = text.parse()?;
        match set.ranges().next() {
            Some((tsid, range)) if set.count() == 1 => Ok(Self::new(tsid, range.start)),
            _ => Err(bad(text, "a single GTID")),
        }
    }
}

/// One line, for logs and messages; `{:#}` breaks the line after each comma, as MySQL does.
impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if f.alternate() { ",\n" } else { "," };
        let mut previous = None;
        for (tsid, ranges) in self.entries() {
            match previous.replace(tsid.uuid) {
                None => write!(f, "{}", tsid.uuid)?,
                Some(uuid) if uuid != tsid.uuid => write!(f, "{separator}{}", tsid.uuid)?,
                Some(_) => {}
            }
            if !tsid.tag.is_empty() {
                write!(f, ":{}", tsid.tag.as_str())?;
            }
            for range in ranges {
                write!(f, ":{}", range.start)?;
                if range.end - range.start > 1 {
                    write!(f, "-{}", range.end - 1)?;
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tsid.tag.as_str() {
            "" => write!(f, "{}:{}", self.tsid.uuid, self.number),
            tag => write!(f, "{}:{tag}:{}", self.tsid.uuid, self.number),
        }
    }
}

impl fmt::Debug for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}

impl fmt::Debug for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
