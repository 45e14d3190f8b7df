//! Feeds the log to a connected output, and decides when to commit.
//!
//! A batch ends when the output is full or the log has run dry, never on a timer. While the output
//! stores one batch the next is built, so batches grow with the load and add no delay without it.

use std::time::{Duration, Instant};

use binrelay_protocol::gtid::{Gtid, GtidSet};

use super::handle::Handle;
use crate::change::{Found, Reader, Selection};
use crate::config::MatchColumns;
use crate::output::{Checkpoint, Failure, LoggedRow, Origin, Output, Pairing};

/// How often work that applies nothing is written down, and how long a batch may stay open.
const TICK: Duration = Duration::from_secs(1);
/// How soon an idle pipeline notices that it is to stop.
const POLL: Duration = Duration::from_millis(100);

/// The source transactions of one commit.
#[derive(Default)]
struct Batch {
    /// Those of which something was applied.
    written: u64,
    /// Some were passed over that are worth a checkpoint of their own.
    passed: bool,
}

/// Three positions, each within the next: `stored`, that of `sent`, and `position`.
pub(super) struct Follower<'a> {
    handle: &'a Handle,
    output: &'a mut dyn Output,
    reader: Reader<Selection>,
    pairing: Option<Box<dyn Pairing>>,
    skip: GtidSet,
    /// What the output is known to hold.
    stored: Checkpoint,
    /// A commit that the output has not confirmed yet.
    sent: Option<(Checkpoint, Batch)>,
    /// After the last transaction that was read.
    position: Checkpoint,
    open: Batch,
    next_tick: Instant,
}

impl<'a> Follower<'a> {
    pub fn new(
        handle: &'a Handle,
        output: &'a mut dyn Output,
        pairing: Option<Box<dyn Pairing>>,
        stored: Checkpoint,
    ) -> Result<Self, Failure> {
        let skip = {
            let mut saved = handle.file.get();
            (saved.applied, saved.conflicts) = (stored.applied.clone(), output.conflicts());
            saved.skip.clone()
        };
        let (channel, mut selection) =
            (&handle.config.channel, Selection::new(&handle.config.filter).with_checkpoints());
        if handle.config.match_columns() == Some(MatchColumns::Position) {
            selection = selection.unnamed();
        }
        let reader = handle.output_context().reader(
            channel,
            &stored.applied,
            &stored.details.undecided,
            selection,
        )?;
        reader.cursor().set_holder(&handle.logs.holder);
        Ok(Self {
            handle,
            output,
            reader,
            pairing,
            skip,
            position: stored.clone(),
            stored,
            sent: None,
            open: Batch::default(),
            next_tick: Instant::now() + TICK,
        })
    }

    /// Runs until the pipeline is to stop, or comes to the transaction that `barrier` blames.
    pub fn run(mut self, barrier: Option<&Failure>) -> Result<(), Failure> {
        let blamed = barrier.and_then(Failure::blamed);
        self.release_logs();
        self.confirm_peer()?;
        while !self.handle.should_leave() {
            let next =
                self.reader.begin(|gtid| self.skip.contains(gtid) || blamed == Some(*gtid))?;
            match (next, barrier) {
                (Some(gtid), _) if self.position.applied.contains(&gtid) => {}
                (Some(_), Some(halt)) if next == blamed => {
                    return self.flush().and(Err(halt.clone()));
                }
                (Some(gtid), _) => {
                    self.take(gtid).map_err(|failure| failure.blaming(gtid))?;
                    self.confirm_peer()?;
                    if self.output.is_full() {
                        self.commit()?;
                    }
                }
                (None, _) if self.sent.is_some() => self.settle()?,
                (None, _) if self.open.written > 0 => self.commit()?,
                (None, _) => {
                    self.show(&self.position, None);
                    self.reader.cursor().wait(POLL);
                }
            }
            if Instant::now() >= self.next_tick {
                self.tick()?;
            }
        }
        self.flush()
    }

    /// Writes the transaction that the reader has begun.
    fn take(&mut self, gtid: Gtid) -> Result<(), Failure> {
        let (mut written, mut idle) = (false, false);
        self.reader.finish(|Found { change, commit_time, format, .. }| {
            if let Some(checkpoints) = LoggedRow::changed_by(change)? {
                for (_, after) in checkpoints {
                    idle = after.is_idle();
                    self.pairing
                        .iter_mut()
                        .for_each(|pairing| pairing.observe(after, &self.position));
                }
                return Ok(());
            }
            // A stop does not wait for the rest of a transaction, which may be huge.
            if written && self.handle.should_leave() {
                return Err(Failure::RetryNow);
            }
            written = true;
            self.output.write(change, &Origin { gtid, commit_time, format, before: &self.position })
        })?;
        self.position.applied.insert(gtid);
        self.position.details.undecided.clone_from(self.reader.undecided());
        self.open.written += u64::from(written);
        // Were one idle checkpoint to cause another, two sites would never fall silent.
        self.open.passed |= !idle;
        Ok(())
    }

    fn confirm_peer(&mut self) -> Result<(), Failure> {
        if let Some(pairing) = &mut self.pairing {
            self.open.passed |=
                pairing.confirm(&mut self.position, self.reader.cursor().position())?;
        }
        Ok(())
    }

    fn release_logs(&self) {
        self.handle.logs.release(&self.handle.config.channel, &self.stored.finished());
        self.pairing.iter().for_each(|pairing| pairing.release(&self.stored));
    }

    fn tick(&mut self) -> Result<(), Failure> {
        if self.open.written > 0 || self.open.passed {
            self.commit()?;
        } else {
            self.settle()?;
            self.output.keep_alive()?;
        }
        self.release_logs();
        self.next_tick = Instant::now() + TICK;
        Ok(())
    }

    fn commit(&mut self) -> Result<(), Failure> {
        self.output.commit(&self.position)?;
        self.confirm();
        self.sent = Some((self.position.clone(), std::mem::take(&mut self.open)));
        Ok(())
    }

    fn settle(&mut self) -> Result<(), Failure> {
        self.output.settle()?;
        self.confirm();
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Failure> {
        if self.open.written > 0 || self.open.passed {
            self.commit()?;
        }
        self.settle()?;
        self.release_logs();
        Ok(())
    }

    /// Takes note that the output has stored what was sent.
    fn confirm(&mut self) {
        if let Some((checkpoint, batch)) = self.sent.take() {
            self.show(&checkpoint, Some(batch));
            self.stored = checkpoint;
        }
    }

    fn show(&self, position: &Checkpoint, committed: Option<Batch>) {
        let mut state = self.handle.state();
        let mut saved = self.handle.file.get();
        saved.applied.clone_from(&position.applied);
        saved.conflicts = self.output.conflicts();
        if let Some(Batch { written: written @ 1.., .. }) = committed {
            state.work.transactions += written;
            state.work.commits += 1;
        }
        state.outlook = None;
        if state.error.take().is_some() {
            tracing::info!("it is running again");
        }
    }
}
