//! A pipeline's file in the data directory.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use binrelay_protocol::gtid::GtidSet;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::ddl::TableName;
use crate::disk::Disk;
use crate::disk::record::{self, Record, as_text};
use crate::output::{Notes, Purpose};
use crate::status::Fault;

/// What outlives the process.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Saved {
    pub stopped: bool,
    /// Why it should not simply be started again, if the hub has stopped it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped_by: Option<Fault>,
    #[serde(with = "as_text")]
    pub skip: GtidSet,
    pub progress: Progress,
    /// Only to show until the output is reached.
    #[serde(default)]
    pub conflicts: u64,
    /// Only to show until the output is reached, unless `progress` says that it is the start.
    #[serde(with = "as_text")]
    pub applied: GtidSet,
    /// What the copy left out. It matters at the cut-over, which may be many restarts away.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_copied: Vec<String>,
    /// Only to show until the output is reached.
    #[serde(default)]
    pub notes: Notes,
    /// What it last ran with, which tells an edit from another pipeline of the same name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub purpose: Option<Purpose>,
    /// What an admin has allowed it to run with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted: Option<Purpose>,
    /// What `REFRESH PIPELINE` has asked for, until the checkpoint has it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub to_refresh: BTreeSet<TableName>,
    /// The serial number of the last of the history's misread tables that it has dealt with.
    #[serde(default)]
    pub misread: u64,
    /// That of the last which an admin has repaired, for a pipeline that cannot copy.
    #[serde(default)]
    pub misread_accepted: u64,
    /// Tables that an edit has left behind at the output, each with its name there.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub left_behind: BTreeSet<(TableName, TableName)>,
    /// Only to show until the output is reached.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_refreshing: bool,
}

impl Record for Saved {
    const FORMAT: u32 = 1;
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Progress {
    #[default]
    New,
    /// `applied` is what "now" meant when the pipeline first ran.
    StartResolved,
    /// The output has had a checkpoint, so one that is missing is lost.
    Checkpointed,
}

pub(super) fn path(data_dir: &Path, pipeline: &str) -> PathBuf {
    data_dir.join(format!("pipeline.{pipeline}.json"))
}

pub(super) struct SavedFile {
    disk: Arc<dyn Disk>,
    /// `None` once another handle has taken the file over.
    path: Mutex<Option<PathBuf>>,
    saved: Mutex<Saved>,
}

impl SavedFile {
    pub fn open(disk: Arc<dyn Disk>, data_dir: &Path, pipeline: &str) -> io::Result<Self> {
        let path = path(data_dir, pipeline);
        let saved = record::load::<Saved>(&*disk, &path)?.unwrap_or_default();
        Ok(Self { disk, path: Some(path).into(), saved: saved.into() })
    }

    /// A change through this reaches the disk only with the next [`Self::save`].
    pub fn get(&self) -> MutexGuard<'_, Saved> {
        self.saved.lock()
    }

    /// Changes what is saved, on disk first. No status waits for the disk meanwhile.
    pub fn save(&self, change: impl Fn(&mut Saved)) -> io::Result<()> {
        let path = self.path.lock();
        let path =
            path.as_ref().ok_or_else(|| io::Error::other("the pipeline has been replaced"))?;
        let mut saved = self.get().clone();
        change(&mut saved);
        record::save(&*self.disk, path, &saved)?;
        change(&mut self.get());
        Ok(())
    }

    /// Keeps a thread that is late in leaving from overwriting what its successor saves.
    pub fn close(&self, removes: bool) {
        if let Some(path) = self.path.lock().take().filter(|_| removes) {
            drop(self.disk.remove(&path));
        }
    }
}
