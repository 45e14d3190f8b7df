//! A pipeline's conflicts, as last read from its output.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::output::Failure;
use crate::status::pipeline::{Conflict, Freshness};

const KEEP_LISTING: Duration = Duration::from_secs(60);
const KEEP_FAILURE: Duration = Duration::from_secs(3);
/// A healthy output answers within this, so that even a single request for status is up to date.
const MOMENT: Duration = Duration::from_millis(200);

type Outcome = Result<Vec<Conflict>, Failure>;

#[derive(Default)]
pub(super) struct Conflicts {
    state: Mutex<State>,
    read: Condvar,
}

#[derive(Default)]
struct State {
    is_reading: bool,
    listing: Option<Listing>,
}

struct Listing {
    /// How many there had ever been.
    count: u64,
    good_until: Instant,
    outcome: Outcome,
}

impl Conflicts {
    /// The status page asks every second, so `read` runs only when there may be news. `count` is how
    /// many conflicts there have ever been.
    pub fn list(
        self: &Arc<Self>,
        count: u64,
        freshness: Freshness,
        read: impl FnOnce() -> Outcome + Send + 'static,
    ) -> Outcome {
        if count == 0 {
            return Ok(Vec::new());
        }
        let mut state = self.state.lock();
        let is_reading = |state: &mut State| state.is_reading;
        if freshness == Freshness::Current {
            self.read.wait_while(&mut state, is_reading);
        }
        let is_good = |it: &Listing| {
            Instant::now() < it.good_until && (it.count == count || it.outcome.is_err())
        };
        if !state.is_reading && !state.listing.as_ref().is_some_and(is_good) {
            let shared = self.clone();
            let reader = thread::Builder::new().name("conflicts".into());
            let started = reader.spawn(move || shared.store(count, read()));
            started.map_err(|error| Failure::transient(error.to_string()))?;
            state.is_reading = true;
            match freshness {
                Freshness::Current => self.read.wait_while(&mut state, is_reading),
                Freshness::LastKnown => {
                    self.read.wait_while_for(&mut state, is_reading, MOMENT);
                }
            }
        }
        let unread = || Err(Failure::transient("its output has not answered yet"));
        state.listing.as_ref().map_or_else(unread, |listing| listing.outcome.clone())
    }

    fn store(&self, count: u64, outcome: Outcome) {
        let good_until = Instant::now() + if outcome.is_ok() { KEEP_LISTING } else { KEEP_FAILURE };
        *self.state.lock() =
            State { is_reading: false, listing: Some(Listing { count, good_until, outcome }) };
        self.read.notify_all();
    }
}
