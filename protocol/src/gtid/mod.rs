//! Global transaction identifiers, and sets of them.

mod binary;
mod set;
mod text;

use std::fmt;

pub use set::GtidSet;
pub use text::ParseGtidError;
pub use uuid::Uuid;

/// The highest transaction number that MySQL hands out.
pub const MAX_NUMBER: u64 = i64::MAX as u64 - 1;

/// The optional label of a GTID (MySQL 8.3 and later), in lower case. Empty means untagged.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag([u8; Tag::MAX_LEN]);

impl Tag {
    const MAX_LEN: usize = 32;
    pub const NONE: Self = Self([0; Self::MAX_LEN]);

    /// Returns `None` unless `name` is empty or an identifier of at most 32 characters.
    pub fn new(name: &[u8]) -> Option<Self> {
        let is_identifier = name.iter().all(|c| c.is_ascii_alphanumeric() || *c == b'_')
            && !name.first().is_some_and(u8::is_ascii_digit);
        let mut padded = [0; Self::MAX_LEN];
        padded.get_mut(..name.len())?.copy_from_slice(name);
        padded.make_ascii_lowercase();
        is_identifier.then_some(Self(padded))
    }

    pub fn is_empty(&self) -> bool {
        self.0[0] == 0
    }

    pub fn as_str(&self) -> &str {
        let length = self.0.iter().take_while(|&&byte| byte != 0).count();
        std::str::from_utf8(&self.0[..length]).unwrap_or_default()
    }
}

impl fmt::Debug for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// A UUID with a tag: what MySQL numbers transactions within.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tsid {
    pub uuid: Uuid,
    pub tag: Tag,
}

impl From<Uuid> for Tsid {
    fn from(uuid: Uuid) -> Self {
        let tag = Tag::NONE;
        Self { uuid, tag }
    }
}

/// One transaction's identifier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gtid {
    pub tsid: Tsid,
    /// From 1 to [`MAX_NUMBER`].
    pub number: u64,
}

impl Gtid {
    pub fn new(tsid: impl Into<Tsid>, number: u64) -> Self {
        let tsid = tsid.into();
        Self { tsid, number }
    }

    /// The server, or the link, that first committed the transaction.
    pub fn origin(&self) -> Uuid {
        self.tsid.uuid
    }
}
