//! Where files go: a cache that is kept, and folders that last as long as their owner.

use std::path::{Path, PathBuf};
use std::{env, fs};

use rustix::io::Errno;
use rustix::process::{Pid, getuid, test_kill_process};
use tempfile::TempDir;

use crate::OrFail;

/// Enough for a few servers and their logs. Docker's default of 64 MiB is not.
const ROOM_IN_MEMORY: u64 = 4 << 30;

pub(crate) fn cache_dir() -> PathBuf {
    env::var_os("XDG_CACHE_HOME")
        .filter(|dir| !dir.is_empty())
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .expect("set HOME or XDG_CACHE_HOME, so that there is a folder to install servers in")
        .join("binrelay-sandbox")
}

/// A temporary folder, in memory if there is room, where syncing costs nothing.
pub fn scratch_dir() -> TempDir {
    let has_room = rustix::fs::statvfs("/dev/shm")
        .is_ok_and(|stat| stat.f_bavail.saturating_mul(stat.f_frsize) >= ROOM_IN_MEMORY);
    let parent = if has_room { PathBuf::from("/dev/shm") } else { env::temp_dir() };
    temp_dir_in(&parent.join(format!("binrelay-sandbox-{}", getuid().as_raw())))
}

/// A temporary folder on a real disk, which `/tmp` often is not.
pub fn disk_dir() -> TempDir {
    temp_dir_in(&cache_dir().join("tmp"))
}

fn temp_dir_in(parent: &Path) -> TempDir {
    fs::create_dir_all(parent).or_fail(format!("create {}", parent.display()));
    remove_orphans(parent);
    TempDir::with_prefix_in(format!("{}-", std::process::id()), parent)
        .or_fail(format!("create a folder in {}", parent.display()))
}

/// A killed test leaves its folders behind, and they may be holding memory.
fn remove_orphans(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner =
            name.to_str().and_then(|name| Pid::from_raw(name.split('-').next()?.parse().ok()?));
        if owner.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH)) {
            // Another process may be removing it too.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

pub(crate) fn copy_dir(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_dir(&entry.path(), &target)?;
        } else {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}
