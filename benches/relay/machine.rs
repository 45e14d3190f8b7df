//! What the kernel knows about a process or a file.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use binrelay_sandbox::disk_dir;
use rustix::fs::{Advice, fadvise, statvfs};

/// The unit of the times in /proc.
const TICKS_PER_SECOND: f64 = 100.0;

/// Seconds that `work` takes.
pub fn timed(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// User and system seconds so far, over all of a process's threads.
pub fn cpu(pid: u32) -> f64 {
    let stat =
        fs::read_to_string(format!("/proc/{pid}/stat")).expect("the server should be running");
    let (_, fields) = stat.rsplit_once(')').expect("the fields should follow a name");
    fields.split_whitespace().skip(11).take(2).map(number).sum::<f64>() / TICKS_PER_SECOND
}

/// The seconds that this thread has spent on a core.
pub fn thread_cpu() -> f64 {
    let stat =
        fs::read_to_string("/proc/thread-self/schedstat").expect("the kernel should keep it");
    stat.split_whitespace().next().map_or(0.0, number) / 1e9
}

/// The CPU seconds that a process uses during `work`.
pub fn cpu_during(pid: u32, work: impl FnOnce()) -> f64 {
    let before = cpu(pid);
    work();
    cpu(pid) - before
}

/// The most anonymous memory, in MiB, that a process holds during `work`: its heap and stacks, but
/// not the page cache that it maps.
pub fn peak_heap_during(pid: u32, work: impl FnOnce()) -> f64 {
    let heap = move || {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let kib = status.split_whitespace().skip_while(|&word| word != "RssAnon:").nth(1);
        number(kib.expect("the server should be running")) / 1024.0
    };
    let (working, ended) = mpsc::channel::<()>();
    let sampler = thread::spawn(move || {
        let mut peak = heap();
        while ended.recv_timeout(Duration::from_millis(5)) == Err(RecvTimeoutError::Timeout) {
            peak = peak.max(heap());
        }
        peak.max(heap())
    });
    work();
    drop(working);
    sampler.join().expect("the heap should be sampled")
}

/// A virtual machine may hand its free memory back to the host, and whoever next fills the page
/// cache then pays for the host's page faults. This pays for `bytes` of them in advance.
pub fn claim_memory(bytes: u64) {
    std::hint::black_box(vec![1_u8; bytes as usize]);
}

/// Drops synced files that nobody has mapped from the page cache.
pub fn evict(files: &[PathBuf]) {
    for path in files {
        let file = File::open(path).expect("the file should exist");
        fadvise(&file, 0, None, Advice::DontNeed).expect("the kernel should take advice");
    }
}

/// Eviction does nothing in a file system that lives in memory, and neither does a sync.
pub fn assert_has_read_from_disk(pid: u32) {
    let io = fs::read_to_string(format!("/proc/{pid}/io")).expect("the server should be running");
    let bytes = io.lines().find_map(|line| line.strip_prefix("read_bytes: ")).map(number);
    assert!(
        bytes > Some(0.0),
        "nothing was read from a disk; set XDG_CACHE_HOME to a folder on one"
    );
}

/// So that a run does not fail at its end.
pub fn assert_has_room(bytes: u64) {
    let dir = disk_dir();
    let space = statvfs(dir.path()).expect("the folder should exist");
    assert!(
        space.f_bavail * space.f_frsize >= bytes,
        "it takes {} MB in {}; make room, set XDG_CACHE_HOME, or lower --transactions",
        bytes / 1_000_000,
        dir.path().display()
    );
}

fn number(text: &str) -> f64 {
    text.parse().expect("/proc should give a number")
}
