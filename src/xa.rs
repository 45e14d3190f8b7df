//! XA transactions, whose changes are logged at the prepare and count only at the commit.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use binrelay_protocol::Malformed;
use binrelay_protocol::event::{EventType, Query};
use binrelay_protocol::gtid::Gtid;
use binrelay_protocol::transaction::Transaction;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::disk::record::as_text;
use crate::log::unpack::{UnpackError, Unpacker};
use crate::log::{self, Cursor, Log, Position};

/// As the source writes it into every XA statement: `X'7061',X'',1`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Xid(String);

impl Xid {
    fn parse(text: &[u8]) -> Result<Self, Malformed> {
        if !text.iter().all(|c| c.is_ascii_hexdigit() || b"X',-".contains(c)) {
            return Err(Malformed("XA statement"));
        }
        Ok(Self(String::from_utf8_lossy(text).into_owned()))
    }
}

impl fmt::Display for Xid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A transaction's part in XA.
pub(crate) enum Role {
    /// Also an XA transaction that commits in one phase.
    Plain,
    Prepare(Xid),
    Commit(Xid),
    Rollback(Xid),
}

impl Role {
    /// The server writes these statements itself, and spells each one way.
    pub fn of(transaction: &Transaction<'_>, unpacker: &mut Unpacker) -> Result<Self, UnpackError> {
        let bytes = transaction.bytes();
        unpacker.rewind();
        unpacker.next(bytes)?;
        let statement = match unpacker.next(bytes)? {
            Some(event) if event.header.kind == EventType::QUERY => Query::parse(event.body)?.text,
            _ => return Ok(Self::Plain),
        };
        let Some(statement) = statement.strip_prefix(b"XA ") else { return Ok(Self::Plain) };
        if let Some(xid) = statement.strip_prefix(b"COMMIT ") {
            return Ok(Self::Commit(Xid::parse(xid)?));
        }
        if let Some(xid) = statement.strip_prefix(b"ROLLBACK ") {
            return Ok(Self::Rollback(Xid::parse(xid)?));
        }
        let xid = Xid::parse(statement.strip_prefix(b"START ").ok_or(Malformed("XA statement"))?)?;
        while let Some(event) = unpacker.next(bytes)? {
            // The first byte is set for XA COMMIT ... ONE PHASE.
            if event.header.kind == EventType::XA_PREPARE && event.body.first() == Some(&0) {
                return Ok(Self::Prepare(xid));
            }
        }
        Ok(Self::Plain)
    }
}

/// Whose changes take effect with a transaction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Effect {
    Own,
    /// It is an XA prepare or rollback.
    Nothing,
    /// Those of an earlier prepare, which is `None` if it came before reading began.
    Commit {
        xid: Xid,
        prepare: Option<Gtid>,
    },
}

/// The prepares that a reader has passed and whose outcome it has not. They are part of its
/// position, and it must keep them in the log.
#[derive(Default)]
pub(crate) struct Undecided {
    prepares: BTreeMap<Xid, Gtid>,
    unpacker: Unpacker,
}

impl Undecided {
    /// To be called for each transaction in order, filtered or not.
    pub fn observe(&mut self, transaction: &Transaction<'_>) -> Result<Effect, UnpackError> {
        Ok(match Role::of(transaction, &mut self.unpacker)? {
            Role::Plain => Effect::Own,
            Role::Prepare(xid) => {
                self.prepares.insert(xid, transaction.gtid());
                Effect::Nothing
            }
            Role::Commit(xid) => Effect::Commit { prepare: self.prepares.remove(&xid), xid },
            Role::Rollback(xid) => {
                self.prepares.remove(&xid);
                Effect::Nothing
            }
        })
    }

    pub fn prepares(&self) -> impl Iterator<Item = Gtid> {
        self.prepares.values().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.prepares.is_empty()
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum PrepareError {
    #[error(transparent)]
    Log(#[from] log::Error),
    #[error(transparent)]
    Decode(#[from] UnpackError),
    #[error(
        "it commits XA transaction {0}, whose changes were prepared before the log's start or have been purged"
    )]
    Gone(Xid),
}

/// A cursor before the prepare that an [`Effect::Commit`] at `commit` puts into effect.
pub(crate) fn find_prepare(
    log: &Arc<Log>,
    xid: &Xid,
    mut prepare: Option<Gtid>,
    commit: Position,
) -> Result<Cursor, PrepareError> {
    let mut segments =
        log.segments().into_iter().rev().filter(|kept| kept.number <= commit.segment);
    while prepare.is_none()
        && let Some(segment) = segments.next()
    {
        let end = commit.min(segment.end_position());
        let mut cursor = log.cursor_at_top(segment.number)?;
        let mut passed = Undecided::default();
        while cursor.position() < end
            && let Some(transaction) = cursor.next()?
        {
            passed.observe(&transaction)?;
        }
        prepare = passed.prepares.remove(xid);
    }
    let cursor = prepare.map(|gtid| log.find(gtid)).transpose()?.flatten();
    cursor.ok_or_else(|| PrepareError::Gone(xid.clone()))
}

impl Clone for Undecided {
    fn clone(&self) -> Self {
        Self { prepares: self.prepares.clone(), unpacker: Unpacker::default() }
    }
}

impl PartialEq for Undecided {
    fn eq(&self, other: &Self) -> bool {
        self.prepares == other.prepares
    }
}

impl Eq for Undecided {}

impl fmt::Debug for Undecided {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.prepares.fmt(f)
    }
}

/// `xid=gtid` for each, with spaces between.
impl fmt::Display for Undecided {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each: Vec<_> =
            self.prepares.iter().map(|(xid, gtid)| format!("{xid}={gtid}")).collect();
        f.write_str(&each.join(" "))
    }
}

impl FromStr for Undecided {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let prepare = |entry: &str| {
            let (xid, gtid) = entry.split_once('=')?;
            Some((Xid::parse(xid.as_bytes()).ok()?, gtid.parse().ok()?))
        };
        let prepares = text.split_whitespace().map(prepare).collect::<Option<_>>();
        Ok(Self { prepares: prepares.ok_or(Malformed("list of XA prepares"))?, ..Self::default() })
    }
}

impl Serialize for Undecided {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        as_text::serialize(self, to)
    }
}

impl<'de> Deserialize<'de> for Undecided {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        as_text::deserialize(from)
    }
}
