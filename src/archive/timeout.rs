//! How long to wait for the bucket.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// How long a store may be silent.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
/// The upload rates that are waited for at first and at worst, in bytes a second.
const FIRST_RATE: u64 = 512 << 10;
const SLOWEST_RATE: u64 = 32 << 10;

/// A put shows no progress, so a stalled connection looks like a slow one. It is given up early
/// at first, and later each time.
pub(super) struct PutTimeout {
    rate: AtomicU64,
}

impl PutTimeout {
    pub fn new() -> Self {
        Self { rate: FIRST_RATE.into() }
    }

    pub fn for_size(&self, size: u64) -> Duration {
        timeout_at(self.rate.load(Relaxed), size)
    }

    /// A put has run out of `timeout`. Those that were sent together with it count as one.
    pub fn note_expired(&self, size: u64, timeout: Duration) {
        // A small one says nothing of the rate, and no small one would set it back.
        if size < FIRST_RATE {
            return;
        }
        let slower =
            |rate| (timeout_at(rate, size) == timeout).then_some(SLOWEST_RATE.max(rate / 4));
        let _unchanged = self.rate.try_update(Relaxed, Relaxed, slower);
    }

    pub fn note_stored(&self, size: u64, took: Duration) {
        if took.as_secs() < size / FIRST_RATE {
            self.rate.store(FIRST_RATE, Relaxed);
        }
    }
}

fn timeout_at(rate: u64, size: u64) -> Duration {
    TIMEOUT + Duration::from_secs_f64(size as f64 / rate as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_put_is_given_up_soon_and_a_slow_one_gets_its_time() {
        let (timeout, part) = (PutTimeout::new(), 8 << 20);
        timeout.note_expired(200, timeout.for_size(200));
        for seconds in [26, 74, 266, 266] {
            let given = timeout.for_size(part);
            assert_eq!(given.as_secs(), seconds);
            (0..3).for_each(|_| timeout.note_expired(part, given));
        }
        // Neither a slow part nor a quick end mark shows that the link is fast.
        timeout.note_stored(part, Duration::from_secs(100));
        timeout.note_stored(200, Duration::from_millis(5));
        assert_eq!(timeout.for_size(part).as_secs(), 266);
        timeout.note_stored(part, Duration::from_secs(1));
        assert_eq!(timeout.for_size(part).as_secs(), 26);
    }
}
