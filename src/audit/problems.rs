//! What is wrong with the audit log's files. None of it stops the hub, so the status shows it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Unwritable,
    Unreadable,
    SetAside,
    Damaged,
    NewerFormat,
    Cut,
}

/// Under a lock of its own, so that a status never waits for the disk.
#[derive(Default)]
pub(super) struct Problems(Mutex<BTreeMap<(Kind, PathBuf), String>>);

impl Problems {
    /// Logs it too, unless it is known.
    pub fn report(&self, kind: Kind, path: &Path, message: String) {
        let known = self.0.lock().insert((kind, path.into()), message.clone());
        if known.as_ref() != Some(&message) {
            tracing::warn!("audit log: {message}");
        }
    }

    pub fn clear(&self, kind: Kind, path: &Path) {
        self.0.lock().remove(&(kind, path.into()));
    }

    pub fn all(&self) -> Vec<String> {
        self.0.lock().values().cloned().collect()
    }
}
