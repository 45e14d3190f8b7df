//! Purging old segments, and holding them back.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::{Error, Log, Position, Result, Segment, State};

/// Keeps a segment, and all later ones, from being purged by age or by hand. `retain_size` overrides it.
#[derive(Clone)]
pub(crate) struct Pin(Arc<Hold>);

pub(super) struct Hold {
    segment: AtomicU32,
    holder: Mutex<String>,
    warned: AtomicBool,
}

impl Pin {
    pub fn move_to(&self, position: Position) {
        self.0.segment.store(position.segment, Relaxed);
    }

    /// The top of the oldest segment that it keeps.
    pub fn position(&self) -> Position {
        Position { segment: self.0.segment.load(Relaxed), offset: 0 }
    }

    pub(super) fn set_holder(&self, holder: String) {
        *self.0.holder.lock() = holder;
    }
}

impl State {
    pub(super) fn pin(&mut self, holder: String, segment: u32) -> Pin {
        let hold =
            Arc::new(Hold { segment: segment.into(), holder: holder.into(), warned: false.into() });
        self.pins.retain(|pin| pin.strong_count() > 0);
        self.pins.push(Arc::downgrade(&hold));
        Pin(hold)
    }

    fn holds(&self) -> impl Iterator<Item = Arc<Hold>> {
        self.pins.iter().filter_map(std::sync::Weak::upgrade)
    }

    fn holders_of(&self, segment: &Segment) -> Vec<String> {
        let needing = self.holds().filter(|hold| hold.segment.load(Relaxed) <= segment.number);
        needing.map(|hold| hold.holder.lock().clone()).collect()
    }
}

impl Log {
    /// A pin that holds the whole log until it is moved. `holder` reads like "subscription orders".
    pub fn pin(&self, holder: impl Into<String>) -> Pin {
        self.state.lock().pin(holder.into(), 0)
    }

    /// Whether a reader at `position` has used three quarters of the room that `retain_size` gives it.
    pub fn is_near_purge(&self, position: Position) -> bool {
        let options = self.options();
        let Some(cap) = options.retain_size else { return false };
        let from_its_top = self.bytes_after(Position { offset: 0, ..position });
        let is_in_newest = position.segment >= self.newest.load(Relaxed);
        !is_in_newest && from_its_top > cap.saturating_sub(options.segment_size) / 4 * 3
    }

    /// Applies `retain_for` and `retain_size`. To be called every second or so.
    pub fn enforce_retention(&self, now: SystemTime) {
        if let Some(oldest_kept) = now.checked_sub(self.options().retain_for)
            && let Err(error) = self.purge_before(oldest_kept)
        {
            self.warn(error.to_string());
        }
        self.enforce_size_cap(0);
    }

    /// Purges until the log, with `room` more bytes, is within `retain_size`.
    pub(super) fn enforce_size_cap(&self, room: u64) {
        let Some(cap) = self.options().retain_size else { return };
        let holds: Vec<_> = self.state.lock().holds().collect();
        for hold in holds {
            let near =
                self.is_near_purge(Position { segment: hold.segment.load(Relaxed), offset: 0 });
            if near && !hold.warned.load(Relaxed) {
                let holder = hold.holder.lock().clone();
                tracing::warn!(
                    "retain_size will soon purge what {holder} still needs; let it catch up, or raise the cap"
                );
            }
            hold.warned.store(near, Relaxed);
        }
        match self.purge(true, |_| self.state.lock().bytes() + room > cap) {
            Ok(_) => {}
            Err(error) => self.warn(error.to_string()),
        }
    }

    /// Purges the segments before `number`. If a pin stops it, returns who holds which.
    pub fn purge_to(&self, number: u32) -> Result<Option<String>> {
        self.state.lock().find(number).ok_or(Error::NoSuchSegment(number))?;
        self.purge(false, |oldest| oldest.number < number)
    }

    /// Purges the segments last written before `time`. If a pin stops it, returns who holds which.
    pub fn purge_before(&self, time: SystemTime) -> Result<Option<String>> {
        self.purge(false, |oldest| match self.disk.stat(&oldest.path) {
            Ok(stat) => stat.modified < time,
            // Deleted by hand: it must not keep its successors for ever.
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        })
    }

    fn purge(&self, past_pins: bool, is_due: impl Fn(&Segment) -> bool) -> Result<Option<String>> {
        let _one_at_a_time = self.purging.lock();
        while !self.is_closed() {
            let oldest = {
                let state = self.state.lock();
                state.segments.front().filter(|_| state.segments.len() > 1).cloned()
            };
            let Some(oldest) = oldest.filter(|oldest| is_due(oldest)) else { break };
            let mut state = self.state.lock();
            let holders = state.holders_of(&oldest).join(", ");
            if !holders.is_empty() && !past_pins {
                return Ok(Some(format!("{} is still needed by {holders}", oldest.name())));
            }
            state.segments.pop_front();
            drop(state);
            if !holders.is_empty() {
                tracing::warn!(
                    "retain_size is purging {}, which is still needed by {holders}",
                    oldest.path.display()
                );
            }
            if let Err(error) = self.delete(&oldest) {
                self.state.lock().segments.push_front(oldest);
                return Err(error);
            }
            tracing::info!("purged {}", oldest.path.display());
        }
        Ok(None)
    }

    /// After an error the segment is still there.
    fn delete(&self, segment: &Segment) -> Result<()> {
        // The one before must be gone for good, or a crash could leave a gap.
        self.disk.sync_dir(&self.dir).map_err(Error::io("sync", &self.dir))?;
        for path in [&segment.index_path(), &segment.path] {
            match self.disk.remove(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(Error::io("delete", path)(error));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
