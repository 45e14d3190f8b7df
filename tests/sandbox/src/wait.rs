//! Waiting on conditions.

use std::time::{Duration, Instant};

/// How long any wait may last. It only ends a test that has failed, so it suits a busy machine.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// Polls until `condition` holds. `what` completes "timed out waiting until …".
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for_some(what, || condition().then_some(()));
}

/// Polls until `probe` gives a value, and returns it.
#[track_caller]
pub fn wait_for_some<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        let waited = start.elapsed();
        assert!(waited < DEADLINE, "timed out waiting until {what}");
        std::thread::sleep(
            (waited / 20).clamp(Duration::from_millis(2), Duration::from_millis(100)),
        );
    }
}
