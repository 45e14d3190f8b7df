//! Gives an `XA COMMIT` or `XA ROLLBACK` the fate of its prepare.
//!
//! From 8.0 on a replica stops at an XA transaction with no change in it (error 3898), so an
//! emptied prepare must become an ordinary empty transaction. Its decision, which comes later under
//! another GTID and names no table, would then fail, and has to be emptied too.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use binrelay_protocol::transaction::Transaction;

use super::{Filter, FilterError, Outcome, Problem, Reason};
use crate::log::{self, Log};
use crate::xa::{Role, Xid};

/// For each prepare that is not decided yet, why it is emptied if it is.
pub(super) type Undecided = BTreeMap<Xid, Option<Reason>>;

impl Filter {
    /// As [`Self::decide`], but in the light of the transactions before this one.
    pub(super) fn decide_in_turn(
        &mut self,
        transaction: &Transaction<'_>,
    ) -> Result<Outcome, FilterError> {
        let refuse = |problem: Problem| problem.with(transaction);
        match self.role_of(transaction).map_err(refuse)? {
            Role::Plain => self.decide(transaction).map_err(refuse),
            Role::Prepare(xid) => {
                let outcome = self.decide(transaction).map_err(refuse)?;
                self.undecided.insert(xid, self.emptied_by(outcome));
                Ok(outcome)
            }
            Role::Commit(xid) | Role::Rollback(xid) => {
                if let Some(log) = self.log.clone().filter(|_| !self.undecided.contains_key(&xid)) {
                    self.look_back(&log, transaction, &xid).map_err(|error| match error {
                        log::Error::Closed => io::Error::other(error).into(),
                        _ if error.is_out_of_descriptors() => io::Error::other(error).into(),
                        _ => refuse(error.into()),
                    })?;
                }
                // If the log no longer has the prepare, the replica knows best: it has it or stops.
                let reason = self.undecided.remove(&xid).flatten();
                self.plan.reset();
                Ok(reason.map_or(Outcome::Keep, Outcome::Emptied))
            }
        }
    }

    fn role_of(&mut self, transaction: &Transaction<'_>) -> Result<Role, Problem> {
        Ok(Role::of(transaction, &mut self.unpacker)?)
    }

    fn emptied_by(&self, outcome: Outcome) -> Option<Reason> {
        match outcome {
            Outcome::Emptied(reason) if !self.plan.keeps_a_change() => Some(reason),
            _ => None,
        }
    }

    /// Finds a prepare that went out on an earlier connection, newest segment first. It notes the
    /// other undecided ones on the way, since their decisions are about to come.
    fn look_back(
        &mut self,
        log: &Arc<Log>,
        decision: &Transaction<'_>,
        xid: &Xid,
    ) -> log::Result<()> {
        let Some(end) = log.find(decision.gtid())?.map(|cursor| cursor.position()) else {
            return Ok(());
        };
        let segments = log.segments().into_iter().rev().map(|segment| segment.number);
        for segment in segments.filter(|&number| number <= end.segment) {
            let mut cursor = match log.cursor_at_top(segment) {
                Err(log::Error::NoSuchSegment(_)) => break,
                cursor => cursor?,
            };
            let mut found = Undecided::new();
            while cursor.position() != end
                && let Some(transaction) = cursor.peek()?
            {
                self.recall(&transaction, &mut found);
                let length = transaction.bytes().len();
                cursor.advance(length);
            }
            // An XID can be used again, and its latest use is the one that counts.
            found.append(&mut self.undecided);
            self.undecided = found;
            if self.undecided.contains_key(xid) {
                break;
            }
        }
        Ok(())
    }

    /// A transaction that cannot be filtered never went out: a person dealt with it, their own way.
    fn recall(&mut self, transaction: &Transaction<'_>, found: &mut Undecided) {
        match self.role_of(transaction) {
            Ok(Role::Prepare(xid)) => {
                let outcome = self.decide(transaction).unwrap_or(Outcome::Keep);
                found.insert(xid, self.emptied_by(outcome));
            }
            Ok(Role::Commit(xid) | Role::Rollback(xid)) => drop(found.remove(&xid)),
            Ok(Role::Plain) | Err(_) => {}
        }
    }
}
