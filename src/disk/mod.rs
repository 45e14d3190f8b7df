//! The file system, behind a trait so that tests can cut its power.

pub(crate) mod data_dir;
mod os;
pub(crate) mod record;
#[cfg(any(test, fuzzing))]
pub(crate) mod simulated;

use std::io;
use std::io::ErrorKind::{InvalidInput, PermissionDenied};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

pub(crate) use os::{
    OsDisk, bytes_read_by_this_thread, explain_open, map_unnamed, prefetch_beyond,
};

/// Nothing is durable until it is synced: a file's bytes by [`File::sync`], and its name by
/// [`Disk::sync_dir`]. What is created is for the owner alone.
///
/// In tests a sync knows its caller, so that each can be removed in turn.
pub(crate) trait Disk: Send + Sync {
    /// Does nothing if the folder exists.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// The names in a folder, in no order.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    #[cfg_attr(test, track_caller)]
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Creates a file, or empties the one that is there.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    /// Opens a file for writing.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    /// Maps a file of at least `len` bytes, with room for it to grow to `reserve`.
    fn map(&self, path: &Path, len: u64, reserve: u64) -> io::Result<Arc<dyn Mapping>>;
    fn stat(&self, path: &Path) -> io::Result<Stat>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn space(&self, dir: &Path) -> io::Result<Space>;
}

pub(crate) trait File: Send + Sync {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn truncate(&self, len: u64) -> io::Result<()>;
    #[cfg_attr(test, track_caller)]
    fn sync(&self) -> io::Result<()>;
    /// Has the next reads come from the disk itself. After a failed sync, even another process's,
    /// the page cache goes on showing bytes that the disk does not have and never will.
    fn forget_cached(&self) -> io::Result<()>;
    /// A hint to begin writing these bytes to the disk. Only a sync says that they are there.
    fn start_writeback(&self, range: Range<u64>);
    /// A hint that these bytes are not worth caching. It does nothing while they are in a mapping.
    fn evict(&self, range: Range<u64>);
}

pub(crate) trait Mapping: Send + Sync {
    /// The file's first `len` bytes, or `None` if the mapping has no room for so many.
    ///
    /// The caller must know that those bytes are in the file and will never change.
    fn prefix(&self, len: u64) -> Option<&[u8]>;
    /// Lets go of these pages until they are read again, so that they can be [evicted](File::evict).
    fn release(&self, range: Range<u64>);
}

impl Mapping for Vec<u8> {
    fn prefix(&self, len: u64) -> Option<&[u8]> {
        self.get(..len as usize)
    }

    fn release(&self, _: Range<u64>) {}
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Stat {
    pub len: u64,
    pub modified: SystemTime,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Space {
    pub free: u64,
    pub total: u64,
}

/// The suffix of a file that is still being written, and means nothing after a crash.
pub(crate) const TEMPORARY: &str = ".tmp";

pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// A new name for what is moved out of the way, such as a channel's folder when it is `reset` or `removed`.
pub(crate) fn aside(path: &Path, why: &str) -> PathBuf {
    let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
    with_suffix(path, &format!(".{why}-{time}"))
}

/// The folder that holds `path`.
pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Gives `path` this content, durably. A crash leaves either the old content or the new.
pub(crate) fn replace(disk: &dyn Disk, path: &Path, content: &[u8]) -> io::Result<Arc<dyn File>> {
    let temporary = with_suffix(path, TEMPORARY);
    let file = disk.create(&temporary)?;
    file.write_at(content, 0)?;
    file.sync()?;
    disk.rename(&temporary, path)?;
    disk.sync_dir(parent(path))?;
    Ok(file)
}

/// Creates a folder and any that lead to it, durably.
pub(crate) fn ensure_dir(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    disk.create_dir(path)?;
    // All of them, since a killed process may have made some and synced none.
    for folder in path.ancestors().filter(|folder| folder.file_name().is_some()) {
        match disk.sync_dir(parent(folder)) {
            // The hub made nothing in a folder that it cannot read or that cannot be synced.
            Err(error) if matches!(error.kind(), PermissionDenied | InvalidInput) => break,
            result => result?,
        }
    }
    Ok(())
}

/// Whether no file descriptor was left, which says nothing about the disk and passes by itself.
pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    error.kind() == os::OUT_OF_DESCRIPTORS
}

pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge
    )
}
