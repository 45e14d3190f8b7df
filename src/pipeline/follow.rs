//! Feeds the log to a connected output, and decides when to commit.
//!
//! A batch ends when the output is full or the log has run dry, never on a timer. While the output
//! stores one batch the next is built, so batches grow with the load and add no delay without it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use binrelay_protocol::gtid::GtidSet;
use binrelay_protocol::link::link_site;

use super::handle::Handle;
use super::output::{Origin, Output};
use super::reader::{Found, Reader};
use super::two_way::{Pairing, Peer};
use super::{Checkpoint, Failure};
use crate::log::{Log, Position, Stored};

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
    log: Arc<Log>,
    reader: Reader,
    pairing: Option<Pairing>,
    skip: GtidSet,
    barrier: Option<&'a Failure>,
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
        log: Arc<Log>,
        stored: Checkpoint,
        barrier: Option<&'a Failure>,
    ) -> Self {
        let skip = {
            let mut state = handle.state();
            (state.saved.applied, state.saved.conflicts) =
                (stored.applied.clone(), output.conflicts());
            state.saved.skip.clone()
        };
        Self {
            handle,
            output,
            log,
            reader: Reader::new(&handle.config.filter, handle.name_case()),
            pairing: stored.details.terms.clone().map(Pairing::new),
            skip,
            barrier,
            position: stored.clone(),
            stored,
            sent: None,
            open: Batch::default(),
            next_tick: Instant::now() + TICK,
        }
    }

    /// Runs until the pipeline is to stop.
    pub fn run(mut self) -> Result<(), Failure> {
        let blamed = self.barrier.and_then(|halt| match halt {
            Failure::Halt { blamed, .. } => Some((halt, (*blamed)?)),
            _ => None,
        });
        let mut cursor = self.log.cursor_after(&self.position.applied)?;
        cursor.set_holder(format!("pipeline {}", self.handle.config.name));
        self.release_logs();
        self.confirm_peer(cursor.position())?;
        while !self.handle.should_leave() {
            match (cursor.next()?, blamed) {
                (Some(stored), _) if self.position.applied.contains(&stored.transaction.gtid()) => {
                }
                (Some(stored), Some((halt, gtid))) if stored.transaction.gtid() == gtid => {
                    return self.flush().and(Err(halt.clone()));
                }
                (Some(stored), _) => {
                    let gtid = stored.transaction.gtid();
                    self.take(&stored).map_err(|failure| failure.blaming(gtid))?;
                    self.confirm_peer(stored.position)?;
                    if self.output.is_full() {
                        self.commit()?;
                    }
                }
                (None, _) if self.sent.is_some() => self.settle()?,
                (None, _) if self.open.written > 0 => self.commit()?,
                (None, _) => {
                    self.show(&self.position, None);
                    cursor.wait(POLL);
                }
            }
            if Instant::now() >= self.next_tick {
                self.tick()?;
            }
        }
        self.flush()
    }

    fn take(&mut self, stored: &Stored<'_>) -> Result<(), Failure> {
        let transaction = &stored.transaction;
        let gtid = transaction.gtid();
        let mut undecided = self.position.details.undecided.clone();
        let effect = undecided.observe(transaction);
        let (mut written, mut idle, mut peer) = (false, false, None);
        if !self.skip.contains(&gtid) {
            let origin = Origin {
                gtid,
                commit_time: transaction.commit_time(),
                format: &stored.segment.format,
                before: &self.position,
            };
            self.reader.read(&self.log, stored, effect?, &mut |found| match found {
                // A stop does not wait for the rest of a transaction, which may be huge.
                Found::Change(_) if written && self.handle.should_leave() => Err(Failure::Again),
                Found::Change(change) => {
                    written = true;
                    self.output.write(change, &origin)
                }
                Found::Checkpoint { after, .. } => {
                    idle = after.is_idle();
                    let known = self.position.details.peer.as_deref();
                    peer =
                        self.pairing.as_ref().and_then(|pairing| pairing.recognize(after, known));
                    Ok(())
                }
            })?;
        }
        self.position.applied.insert(gtid);
        self.position.details.undecided = undecided;
        self.open.written += u64::from(written);
        // Were one idle checkpoint to cause another, two sites would never fall silent.
        self.open.passed |= !idle;
        peer.into_iter().for_each(|peer| self.meet(peer));
        Ok(())
    }

    fn meet(&mut self, peer: Peer) {
        // The local log is kept from the stored `seen`, so real progress is worth a checkpoint.
        if let Some(known) = &self.position.details.peer {
            let news = peer.seen.difference(&known.seen);
            self.open.passed |= news.ranges().any(|(tsid, _)| link_site(tsid.uuid).is_none());
        }
        self.position.details.peer = Some(Arc::new(peer));
    }

    fn confirm_peer(&mut self, at: Position) -> Result<(), Failure> {
        let Some(pairing) = &mut self.pairing else { return Ok(()) };
        pairing.confirm(&self.log, &mut self.reader, &mut self.position, at)
    }

    fn release_logs(&self) {
        self.handle.release(&self.log, &self.stored.finished());
        if let Some(two_way) = self.handle.config.two_way()
            && let Some(local) = self.handle.log(&two_way.local_channel)
            && let Some(peer) = &self.stored.details.peer
        {
            self.handle.release(&local, &peer.seen);
        }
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
        state.saved.applied.clone_from(&position.applied);
        state.saved.conflicts = self.output.conflicts();
        if let Some(Batch { written: written @ 1.., .. }) = committed {
            state.work.transactions += written;
            state.work.commits += 1;
        }
        if state.error.take().is_some() {
            tracing::info!("it is running again");
        }
    }
}
