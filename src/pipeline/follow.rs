//! Feeds the log to a connected output, and decides when to commit.
//!
//! A batch ends when the output is full or the log has run dry, never on a timer. While the output
//! stores one batch the next is built, so batches grow with the load and add no delay without it.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use binrelay_protocol::gtid::{Gtid, GtidSet};

use super::cascades::Delivery;
use super::handle::{Finishing, Handle};
use super::stale::{self, Fate, Stale};
use crate::cascade::Lease;
use crate::change::{Change, Found, Reader, Selection};
use crate::config::MatchColumns;
use crate::ddl::TableName;
use crate::log;
use crate::output::{
    Checkpoint, Failure, LoggedRow, Need, Origin, Output, Pairing, Refreshing, Surroundings,
};
use crate::schema::Table;
use crate::schema::history::HistoryError;
use crate::schema::spec::TableState;

/// How often work that applies nothing is written down, and how long a batch may stay open.
const TICK: Duration = Duration::from_secs(1);
/// How soon an idle pipeline notices that it is to stop.
const POLL: Duration = Duration::from_millis(100);

/// The source transactions of one commit.
#[derive(Default)]
pub(super) struct Batch {
    /// Those of which something was applied.
    written: u64,
    /// Some were passed over that are worth a checkpoint of their own.
    pub passed: bool,
}

/// Three positions, each within the next: `stored`, that of `sent`, and `position`.
pub(super) struct Follower<'a> {
    pub handle: &'a Handle,
    pub output: &'a mut dyn Output,
    reader: Reader<Selection>,
    pairing: Option<Box<dyn Pairing>>,
    pub skip: GtidSet,
    /// A halt that takes effect at the transaction which it blames.
    barrier: Option<&'a Failure>,
    pub stale: Stale,
    /// Of the index, for an output that lacks some of the source's foreign keys.
    _lease: Option<Lease>,
    /// What the output is known to hold.
    stored: Checkpoint,
    /// A commit that the output has not confirmed yet.
    sent: Option<(Checkpoint, Batch)>,
    /// After the last transaction that was read.
    pub position: Checkpoint,
    pub open: Batch,
    next_tick: Instant,
}

impl<'a> Follower<'a> {
    pub fn new(
        handle: &'a Handle,
        output: &'a mut dyn Output,
        pairing: Option<Box<dyn Pairing>>,
        refreshing: Refreshing,
        barrier: Option<&'a Failure>,
        stored: Checkpoint,
    ) -> Result<Self, Failure> {
        let skip = {
            let mut saved = handle.file.get();
            (saved.applied, saved.conflicts) = (stored.applied.clone(), output.conflicts());
            saved.is_refreshing = stored.details.refresh.is_some();
            saved.skip.clone()
        };
        let (channel, mut selection) = (
            &handle.config.channel,
            Selection::new(&handle.config.filter).with_checkpoints().with_crossings(),
        );
        if handle.config.match_columns() == Some(MatchColumns::Position) {
            selection = selection.unnamed();
        }
        let reader = handle
            .output_context()
            .reader(channel, &stored.applied, &stored.details.undecided, selection)?
            .with_cascades(handle.cascades()?);
        reader.cursor().set_holder(&handle.logs.holder);
        Ok(Self {
            handle,
            _lease: handle.cover_missing_keys(output)?,
            output,
            reader,
            pairing,
            skip,
            barrier,
            stale: Stale::new(handle, refreshing, &stored)?,
            position: stored.clone(),
            stored,
            sent: None,
            open: Batch::default(),
            next_tick: Instant::now() + TICK,
        })
    }

    /// Runs until the pipeline is to stop.
    pub fn run(mut self) -> Result<(), Failure> {
        self.release_logs();
        self.confirm_peer()?;
        self.replay()?;
        self.repair_misread()?;
        self.take_requests()?;
        // What the log had when a table went stale. The pass comes once that is applied.
        let mut goal = None;
        while !self.handle.should_leave() {
            if !self.step()? {
                self.finish_if_asked()?;
                self.reader.cursor().wait(POLL);
                self.take_requests()?;
            }
            if self.tick_if_due()? {
                self.repair_misread()?;
                self.take_requests()?;
            }
            if self.stale.state.has_stale() {
                let log = self.handle.logs.get(&self.handle.config.channel)?;
                if goal.get_or_insert_with(|| log.executed()).is_subset(&self.position.applied) {
                    goal = None;
                    self.refresh()?;
                }
            }
        }
        self.flush()
    }

    pub fn reader_position(&self) -> log::Position {
        self.reader.cursor().position()
    }

    /// For a pipeline that has nothing to apply.
    fn finish_if_asked(&mut self) -> Result<(), Failure> {
        if self.handle.state().finishing != Finishing::Asked {
            return Ok(());
        }
        self.repair_misread()?;
        if self.stale.state.has_stale() {
            return Ok(());
        }
        if !self.position.details.undecided.is_empty() {
            self.handle.state().finishing = Finishing::Undecided;
            return Ok(());
        }
        self.flush()?;
        self.output.finish()?;
        self.open.passed = true;
        self.flush()?;
        self.handle.stop_finished()
    }

    pub fn peek(&mut self) -> Result<Option<Gtid>, Failure> {
        Ok(self.reader.peek()?)
    }

    /// Takes one transaction, or else finishes what is open. Returns false if there was nothing to do.
    pub fn step(&mut self) -> Result<bool, Failure> {
        let blamed = self.barrier.and_then(Failure::blamed);
        let next = self.reader.begin(|gtid| self.skip.contains(gtid) || blamed == Some(*gtid))?;
        match (next, self.barrier) {
            (Some(gtid), _) if self.position.applied.contains(&gtid) => {}
            (Some(_), Some(halt)) if next == blamed => return self.flush().and(Err(halt.clone())),
            (Some(gtid), _) => {
                self.take(gtid).map_err(|failure| failure.blaming(gtid))?;
                self.confirm_peer()?;
                if self.output.is_full() {
                    self.commit()?;
                }
            }
            (None, _) if self.sent.is_some() => self.settle()?,
            (None, _) if self.open.written > 0 => {
                self.note_source_position()?;
                self.commit()?;
            }
            (None, _) => {
                self.show(&self.position, None);
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Writes the transaction that the reader has begun.
    fn take(&mut self, gtid: Gtid) -> Result<(), Failure> {
        let (mut written, mut idle) = (false, false);
        let around = Around {
            handle: self.handle,
            at: self.reader.cursor().position(),
            stale: RefCell::new(&mut self.stale),
        };
        let output = RefCell::new(&mut *self.output);
        let mut delivery = Delivery {
            handle: self.handle,
            output: &output,
            stale: &around.stale,
            forgotten: Vec::new(),
        };
        delivery.finish(&mut self.reader, |Found { change, commit_time, format, .. }| {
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
            let origin = Origin {
                gtid,
                commit_time,
                format,
                before: &self.position,
                surroundings: Some(&around),
            };
            let mut write = |change: Change<'_>| {
                written = true;
                output.borrow_mut().write(change, &origin)
            };
            let fate = around.stale.borrow_mut().fate(change, gtid)?;
            match (fate, change) {
                (Fate::Written, _) => write(change),
                (Fate::Dropped(tables), Change::Ddl(it) | Change::Statement(it))
                    if !tables.is_empty() =>
                {
                    stale::as_drop(Some(&it), &tables, write)
                }
                _ => Ok(()),
            }
        })?;
        if !delivery.forgotten.is_empty() {
            let origin =
                Origin::plain(gtid, 0, &self.reader.cursor().segment().format, &self.position);
            let origin = Origin { surroundings: Some(&around), ..origin };
            stale::as_drop(None, &delivery.forgotten, |change| {
                output.borrow_mut().write(change, &origin)
            })?;
            written = true;
        }
        self.position.applied.insert(gtid);
        self.position.details.undecided.clone_from(self.reader.undecided());
        self.open.written += u64::from(written);
        // Were one idle checkpoint to cause another, two sites would never fall silent.
        self.open.passed |= !idle;
        if self.stale.is_dirty || !self.stale.is_empty() {
            self.store_stale()?;
        }
        Ok(())
    }

    /// Without GTIDs at the source, only this lets the target be compared with it.
    fn note_source_position(&mut self) -> Result<(), Failure> {
        let log = self.handle.logs.get(&self.handle.config.channel)?;
        if log.anonymous().is_some_and(|it| !it.has_gtids()) {
            let place = log.source_place(self.reader.cursor().position())?;
            let position = place.map(|place| (place.file.server, (&place).into()));
            // Unless nothing but idle checkpoints has moved it.
            let last = self.sent.as_ref().map_or(&self.stored, |(sent, _)| sent);
            self.open.passed |= position != self.position.details.source_position
                && last.applied == self.position.applied;
            self.position.details.source_position = position;
        }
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

    /// Says whether it was.
    pub fn tick_if_due(&mut self) -> Result<bool, Failure> {
        if Instant::now() < self.next_tick {
            return Ok(false);
        }
        self.note_source_position()?;
        if self.open.written > 0 || self.open.passed {
            self.commit()?;
        } else {
            self.settle()?;
            self.output.keep_alive()?;
            self.show_passed()?;
        }
        self.release_logs();
        self.next_tick = Instant::now() + TICK;
        Ok(true)
    }

    fn show_passed(&mut self) -> Result<(), Failure> {
        let idle = self.position.applied.difference(&self.stored.applied);
        let passed = Checkpoint::passed(&idle, self.position.details.source_position.as_ref());
        if idle.is_empty() || passed.is_empty() { Ok(()) } else { self.output.show_passed(&passed) }
    }

    pub fn commit(&mut self) -> Result<(), Failure> {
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

    pub fn flush(&mut self) -> Result<(), Failure> {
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
        (saved.conflicts, saved.notes) = (self.output.conflicts(), self.output.notes());
        saved.is_refreshing = position.details.refresh.is_some();
        if let Some(Batch { written: written @ 1.., .. }) = committed {
            state.work.transactions += written;
            state.work.commits += 1;
        }
        state.outlook = None;
        if self.stale.state.has_stale() {
            // What went wrong in its last pass stays until the next has begun.
            return;
        }
        if state.error.take().is_some() {
            tracing::info!("it is running again");
        }
    }
}

/// The transaction that is being written.
struct Around<'a> {
    handle: &'a Handle,
    at: log::Position,
    stale: RefCell<&'a mut Stale>,
}

impl Surroundings for Around<'_> {
    fn refresh(&self, table: &TableName, reason: &str) -> Result<(), Failure> {
        self.stale.borrow_mut().mark(table, Need::Again, reason)
    }

    fn is_absent(&self, table: &TableName) -> bool {
        let history = self.handle.logs.history(&self.handle.config.channel).ok();
        let states = history.and_then(|history| history.around(self.at, table).ok());
        states == Some([TableState::Absent, TableState::Absent])
    }

    fn definitions(&self, table: &TableName) -> Result<[Option<Table>; 2], Failure> {
        let known = |state| {
            if let TableState::Known(spec) = state { Some(spec.table(table)) } else { None }
        };
        match self.handle.logs.history(&self.handle.config.channel)?.around(self.at, table) {
            Ok(states) => Ok(states.map(known)),
            Err(HistoryError::Unknown(_)) => Ok([None, None]),
            Err(error) => Err(Failure::transient(error.to_string())),
        }
    }
}
