//! What an output may use of the hub.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use binrelay_protocol::gtid::GtidSet;
use parking_lot::Mutex;

use crate::change::{Position, Reader, Selection};
use crate::client::Interrupt;
use crate::ddl::NameCase;
use crate::log::{self, Log, Logs, Pin};
use crate::status::Sources;
use crate::xa::Undecided;

#[derive(Clone)]
pub(crate) struct OutputContext {
    pub logs: Arc<HeldLogs>,
    pub sources: Arc<dyn Sources>,
    pub notes: Arc<dyn Notes>,
    /// For temporary files.
    pub data_dir: PathBuf,
    /// Fires if the pipeline is to stop and has not.
    pub interrupt: Interrupt,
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
        let from = Position { done: applied.clone(), undecided: undecided.clone(), within: None };
        let (log, sources, channel) =
            (self.logs.get(channel)?, self.sources.clone(), channel.to_owned());
        Reader::open(&log, from, selection, move || {
            NameCase::of(|name| sources.variable(&channel, name))
        })
    }
}

/// By table: the columns that DDL has added since the table's last rows.
pub(crate) type AddedColumns = BTreeMap<String, BTreeSet<String>>;

/// What an output keeps on the hub's disk.
pub(crate) trait Notes: Send + Sync {
    fn added_columns(&self) -> AddedColumns;

    fn set_added_columns(&self, columns: AddedColumns) -> io::Result<()>;
}

/// The logs that a pipeline reads, each kept for it from retention. They are kept while the pipeline
/// is stopped, too.
pub(crate) struct HeldLogs {
    logs: Arc<Logs>,
    pub holder: String,
    /// By channel.
    pins: Mutex<BTreeMap<String, (Arc<Log>, Pin)>>,
}

impl HeldLogs {
    pub fn new(logs: Arc<Logs>, holder: String) -> Self {
        Self { logs, holder, pins: Mutex::default() }
    }

    /// All of it is kept until [`Self::release`] is called.
    pub fn get(&self, channel: &str) -> log::Result<Arc<Log>> {
        let log = self.logs.get(channel).ok_or(log::Error::Closed)?;
        let mut pins = self.pins.lock();
        if !pins.get(channel).is_some_and(|(held, _)| Arc::ptr_eq(held, &log)) {
            pins.insert(channel.into(), (log.clone(), log.pin(self.holder.clone())));
        }
        Ok(log)
    }

    /// Lets retention take the segments that hold nothing beyond `finished`.
    pub fn release(&self, channel: &str, finished: &GtidSet) {
        let Some((log, pin)) = self.pins.lock().get(channel).cloned() else { return };
        if let Ok(cursor) = log.cursor_after(finished) {
            pin.move_to(cursor.position());
        }
    }

    pub fn is_near_purge(&self) -> bool {
        let pins = self.pins.lock().clone();
        pins.values().any(|(log, pin)| log.is_near_purge(pin.position()))
    }
}
