//! The moment that a session sees.
//!
//! A CDC client locks a server so that the position and the definitions that it reads agree. The
//! hub locks nothing: it answers that session as of the position at which it took the lock.

use std::collections::BTreeMap;

use binrelay_protocol::gtid::GtidSet;

use super::Session;
use super::error::{Code, Result};
use super::syntax::SnapshotCommand;
use super::variables::Variable;
use crate::log::{self, Position};

/// More databases than any server has. A client can name any number that do not exist.
const MAX_LISTINGS: usize = 100_000;

/// Where the log ended once, and what it had then.
pub(super) type LogEnd = (Position, GtidSet);

#[derive(Default)]
pub(super) struct Snapshot {
    /// Until `UNLOCK TABLES`.
    locked: Option<LogEnd>,
    transaction: Transaction,
}

#[derive(Default)]
struct Transaction {
    has_begun: bool,
    consistent: Option<LogEnd>,
    /// The last position that a session with repeatable reads was told.
    told: Option<LogEnd>,
    listings: Listings,
}

/// The lists that a transaction was given before it had a position.
#[derive(Default)]
pub(super) struct Listings {
    /// A hash of the names of the databases (`None`), or of one database's tables.
    pub hashes: BTreeMap<Option<String>, u64>,
    pub has_failed: bool,
}

impl Listings {
    pub fn note(&mut self, database: Option<String>, hash: u64) {
        if self.hashes.len() < MAX_LISTINGS {
            self.hashes.insert(database, hash);
        } else {
            self.has_failed = true;
        }
    }
}

impl Snapshot {
    /// What the session takes for the end of the log.
    pub fn fixed(&self) -> Option<&LogEnd> {
        self.locked.as_ref().or(self.transaction.consistent.as_ref())
    }

    /// Where the session sees definitions, unless that is now.
    pub fn position(&self) -> Option<&LogEnd> {
        self.fixed().or(self.transaction.told.as_ref())
    }

    pub fn listings(&mut self) -> &mut Listings {
        &mut self.transaction.listings
    }

    pub fn end_transaction(&mut self) {
        self.transaction = Transaction::default();
    }
}

impl Session {
    pub(super) fn steer_snapshot(&mut self, command: SnapshotCommand) -> Result<()> {
        match command {
            SnapshotCommand::Lock => self.snapshot.get_mut().locked = Some(self.end_to_fix()?),
            SnapshotCommand::Unlock => self.snapshot.get_mut().locked = None,
            SnapshotCommand::Begin { with_snapshot } => {
                let transaction = &mut self.snapshot.get_mut().transaction;
                // Debezium lists the tables before it starts its snapshot's transaction.
                let listings = std::mem::take(&mut transaction.listings);
                *transaction = Transaction { has_begun: true, ..Transaction::default() };
                if with_snapshot {
                    let consistent = Some(self.end_to_fix()?);
                    let transaction = &mut self.snapshot.get_mut().transaction;
                    (transaction.consistent, transaction.listings) = (consistent, listings);
                }
            }
            SnapshotCommand::End => self.snapshot.get_mut().end_transaction(),
        }
        Ok(())
    }

    fn end_to_fix(&self) -> Result<LogEnd> {
        let fixed = self.snapshot.borrow().fixed().cloned();
        let end = fixed.or(self.log(&self.client.user.channel)?.end());
        end.ok_or_else(|| Code::COMMAND_FAILED.error(log::Error::NotStarted.to_string()))
    }

    /// The answer to `SHOW BINARY LOG STATUS`, when the log of the session's channel ends at `end`.
    pub(super) fn position_to_tell(&self, end: Option<LogEnd>) -> Option<LogEnd> {
        // Autocommit alone says nothing: PyMySQL turns it off, and its users often never commit.
        let level = self.settings.get("transaction_isolation").map(Variable::shown);
        let repeats_reads = self.is_in_transaction() && level == Some("REPEATABLE-READ".into());
        let mut snapshot = self.snapshot.borrow_mut();
        let end = snapshot.fixed().cloned().or(end);
        if repeats_reads {
            snapshot.transaction.told.clone_from(&end);
        }
        end
    }

    pub(super) fn has_autocommit(&self) -> bool {
        !matches!(self.settings.get("autocommit"), Some(Variable::Flag(false)))
    }

    pub(super) fn is_in_transaction(&self) -> bool {
        !self.has_autocommit() || self.snapshot.borrow().transaction.has_begun
    }
}
