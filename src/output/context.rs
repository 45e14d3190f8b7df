//! What an output may use of the hub.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use binrelay_protocol::gtid::GtidSet;
use parking_lot::Mutex;

use crate::change::{Position, Reader, Selection};
use crate::client::Interrupt;
use crate::log::{self, Log, Pin};
use crate::schema::history::{Histories, History};
use crate::status::{BytesSent, Sources};
use crate::xa::Undecided;

#[derive(Clone)]
pub(crate) struct OutputContext {
    pub logs: Arc<HeldLogs>,
    pub sources: Arc<dyn Sources>,
    /// For temporary files.
    pub data_dir: PathBuf,
    /// Fires if the pipeline is to stop and has not.
    pub interrupt: Interrupt,
    /// Where the output and its loaders count what they send.
    pub sent: BytesSent,
}

impl OutputContext {
    /// A reader of `channel`'s changes after `applied`.
    pub fn reader(
        &self,
        channel: &str,
        applied: &GtidSet,
        undecided: &Undecided,
        selection: Selection,
    ) -> log::Result<Reader<Selection>> {
        let from =
            Position { done: applied.clone(), undecided: undecided.clone(), ..Position::default() };
        Reader::open(self.logs.history(channel)?, from, selection)
    }
}

/// The logs that a pipeline reads, each kept for it from retention. They are kept while the pipeline
/// is stopped, too.
pub(crate) struct HeldLogs {
    histories: Arc<Histories>,
    pub holder: String,
    /// By channel.
    pins: Mutex<BTreeMap<String, (Arc<Log>, Pin)>>,
}

impl HeldLogs {
    pub fn new(histories: Arc<Histories>, holder: String) -> Self {
        Self { histories, holder, pins: Mutex::default() }
    }

    /// All of it is kept until [`Self::release`] is called.
    pub fn get(&self, channel: &str) -> log::Result<Arc<Log>> {
        Ok(self.history(channel)?.log.clone())
    }

    /// Its log is kept as by [`Self::get`].
    pub fn history(&self, channel: &str) -> log::Result<Arc<History>> {
        let history = self.histories.get(channel).ok_or(log::Error::Closed)?;
        let log = &history.log;
        let mut pins = self.pins.lock();
        if !pins.get(channel).is_some_and(|(held, _)| Arc::ptr_eq(held, log)) {
            pins.insert(channel.into(), (log.clone(), log.pin(self.holder.clone())));
        }
        Ok(history)
    }

    /// Lets retention take the segments that hold nothing beyond `finished`.
    pub fn release(&self, channel: &str, finished: &GtidSet) {
        let Some((log, pin)) = self.pins.lock().get(channel).cloned() else { return };
        if let Ok(position) = log.segment_after(finished) {
            pin.move_to(position);
        }
    }

    pub fn is_near_purge(&self) -> bool {
        let pins = self.pins.lock().clone();
        pins.values().any(|(log, pin)| log.is_near_purge(pin.position()))
    }
}
