//! A batch of commands that commits with its checkpoint.
//!
//! A batch is `WATCH checkpoint`, `GET checkpoint`, `MULTI`, its commands, `SET checkpoint`, `EXEC`.
//! So it takes effect whole, and only on top of the batch that this process stored last.

use std::time::Duration;

use super::connection::{Commands, Connection, Executed};
use crate::output::Failure;

/// An `EXEC` may take so much longer for each command.
const TIME_PER_COMMAND: Duration = Duration::from_micros(100);
/// The commands of a batch are sent once they fill this much.
const SEND_SIZE: usize = 256 << 10;

pub(crate) struct Batch {
    server: Connection,
    checkpoint_key: Vec<u8>,
    /// What that key holds, or will once the last commit is stored.
    checkpoint: Option<String>,
    /// The part of the open batch that has not been sent.
    pub commands: Commands,
    /// How many commands of the open batch have been sent, if its `MULTI` has.
    sent: Option<usize>,
    /// `QUEUED` answers that have not been read.
    unanswered: usize,
    /// How many commands the `EXEC` has whose answer has not been read.
    executing: Option<usize>,
    /// Its commands may run twice and in any order, so a checkpoint that has gone is only set again.
    pub may_be_evicted: bool,
    /// Nothing keeps its connection alive between batches.
    pub may_idle: bool,
}

impl Batch {
    pub fn open(mut server: Connection, checkpoint_key: &str) -> Result<Self, Failure> {
        let checkpoint = server.query(&[b"GET", checkpoint_key.as_bytes()])?;
        Ok(Self {
            server,
            checkpoint_key: checkpoint_key.into(),
            checkpoint,
            commands: Commands::default(),
            sent: None,
            unanswered: 0,
            executing: None,
            may_be_evicted: false,
            may_idle: false,
        })
    }

    pub fn checkpoint(&self) -> Option<&str> {
        self.checkpoint.as_deref()
    }

    pub fn is_empty(&self) -> bool {
        self.commands.count == 0 && self.sent.is_none()
    }

    pub fn should_send(&self) -> bool {
        self.commands.bytes.len() >= SEND_SIZE
    }

    pub fn is_full(&self) -> bool {
        self.sent.is_some() || self.commands.bytes.len() >= SEND_SIZE / 2
    }

    /// Hands what there is of the open batch to Redis, which queues it.
    pub fn send(&mut self) -> Result<(), Failure> {
        self.settle()?;
        if self.sent.is_none() {
            if self.may_idle {
                self.server.revive()?;
            }
            let mut opening = Commands::default();
            if !self.may_be_evicted {
                opening.push(&[b"WATCH", &self.checkpoint_key]);
            }
            opening.push(&[b"GET", &self.checkpoint_key]);
            opening.push(&[b"MULTI"]);
            let stored = self.server.exchange(opening)?.into_iter().nth_back(1);
            self.expect(self.server.convert(stored.unwrap_or(redis::Value::Nil))?)?;
        }
        self.unanswered = self.server.send(&mut self.commands)?;
        self.commands.bytes.shrink_to(2 * SEND_SIZE);
        *self.sent.get_or_insert(0) += self.unanswered;
        Ok(())
    }

    /// Does not wait for the outcome. `None` deletes the checkpoint.
    pub fn commit(&mut self, checkpoint: Option<String>) -> Result<(), Failure> {
        match &checkpoint {
            Some(text) => self.commands.push(&[b"SET", &self.checkpoint_key, text.as_bytes()]),
            None => self.commands.push(&[b"DEL", &self.checkpoint_key]),
        }
        self.commands.push(&[b"EXEC"]);
        self.send()?;
        self.unanswered -= 1;
        (self.executing, self.checkpoint) = (self.sent.take(), checkpoint);
        Ok(())
    }

    /// Reads every answer that is due.
    pub fn settle(&mut self) -> Result<(), Failure> {
        let (queued, executing) = (std::mem::take(&mut self.unanswered), self.executing.take());
        if queued == 0 && executing.is_none() {
            return Ok(());
        }
        let time = executing.map(|commands| TIME_PER_COMMAND.mul_f64(commands as f64));
        // Renaming a key that has expired or was never written leaves nothing to do.
        match self.server.finish_batch(queued, time, |error| error != "ERR no such key")? {
            Executed::Done(None) => Ok(()),
            Executed::Aborted => Err(self.overtaken()),
            Executed::Done(Some(error)) => Err(Failure::fatal(format!(
                "Redis at {} stored a batch without one of its commands ({}), so a key of \
                 this pipeline lacks a change; keep other writers away from its keys, and have \
                 REFRESH PIPELINE copy their tables again",
                self.server.address(),
                crate::status::sensitive::mark_literals(&error)
            ))),
        }
    }

    /// Notices a Redis that was emptied or restored. No batch may be open.
    pub fn check_checkpoint(&mut self) -> Result<(), Failure> {
        self.settle()?;
        match self.server.query(&[b"GET", &self.checkpoint_key])? {
            None if self.may_be_evicted => self.commit(self.checkpoint.clone()),
            stored => self.expect(stored),
        }
    }

    fn expect(&self, stored: Option<String>) -> Result<(), Failure> {
        let is_expected = stored == self.checkpoint || stored.is_none() && self.may_be_evicted;
        if is_expected { Ok(()) } else { Err(self.overtaken()) }
    }

    fn overtaken(&self) -> Failure {
        Failure::transient(format!(
            "the checkpoint in Redis at {} was changed by somebody else, such as a second hub with \
             this pipeline",
            self.server.address()
        ))
    }
}
