//! What a link carries, upstream or downstream.

use std::ops::AddAssign;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// What several connections have sent between them. Clones share the count.
#[derive(Debug, Clone, Default)]
pub(crate) struct BytesSent(Arc<AtomicU64>);

impl BytesSent {
    pub fn add(&self, bytes: &[u8]) {
        self.0.fetch_add(bytes.len() as u64, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Bytes of packets, and of the frames that carried them. Without compression the two are equal.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Traffic {
    pub before_compression: u64,
    pub after_compression: u64,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, more: Self) {
        self.before_compression += more.before_compression;
        self.after_compression += more.after_compression;
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encoding {
    Mysql,
    /// The hubs' own.
    Compact,
}

impl Encoding {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mysql => "mysql",
            Self::Compact => "compact",
        }
    }
}
