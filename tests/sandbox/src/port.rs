//! Ports that nobody else will take.
//!
//! A port found by binding port 0 can be handed to an outgoing connection while its server is
//! down. So ports come from below the ephemeral range, in blocks that a process locks for life.

use std::fs::File;
use std::net::TcpListener;
use std::ops::Range;

use parking_lot::Mutex;

use crate::OrFail;

const FIRST: u16 = 12_000;
const BLOCK: u16 = 50;
const BLOCKS: u16 = 400;

struct Claimed {
    unused: Range<u16>,
    locks: Vec<File>,
}

static CLAIMED: Mutex<Claimed> = Mutex::new(Claimed { unused: 0..0, locks: Vec::new() });

/// A loopback port that is this caller's until the process ends, whether or not it is bound.
pub fn free_port() -> u16 {
    let mut claimed = CLAIMED.lock();
    loop {
        match claimed.unused.next() {
            Some(port) if TcpListener::bind(("127.0.0.1", port)).is_ok() => return port,
            Some(_) => {}
            None => {
                let (ports, lock) = claim_block();
                claimed.unused = ports;
                claimed.locks.push(lock);
            }
        }
    }
}

fn claim_block() -> (Range<u16>, File) {
    let dir = crate::scratch::cache_dir().join("ports");
    std::fs::create_dir_all(&dir).or_fail(format!("create {}", dir.display()));
    let offset = (std::process::id() % u32::from(BLOCKS)) as u16;
    (0..BLOCKS)
        .map(|block| FIRST + (block + offset) % BLOCKS * BLOCK)
        .find_map(|first| {
            let lock = File::create(dir.join(first.to_string())).or_fail("create a port lock");
            lock.try_lock().is_ok().then(|| (first..first + BLOCK, lock))
        })
        .expect("every block of ports is taken")
}
