//! What the kernel knows about a process or a file.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{Advice, fadvise};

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

fn number(text: &str) -> f64 {
    text.parse().expect("/proc should give a number")
}
