//! Ending, from another thread, whatever a piece of work is waiting for.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::net::Closer;

/// Once it fires, the connections that were opened under it close and its sleeps end.
#[derive(Clone, Default)]
pub(crate) struct Interrupt(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    has_fired: bool,
    connections: Vec<Weak<Closer>>,
}

#[derive(Debug, thiserror::Error)]
#[error("it was interrupted")]
pub(crate) struct Interrupted;

impl Interrupt {
    pub fn fire(&self) {
        let (state, fired) = &*self.0;
        let mut state = state.lock();
        state.has_fired = true;
        state.connections.iter().filter_map(Weak::upgrade).for_each(|closer| closer.close());
        fired.notify_all();
    }

    pub fn check(&self) -> Result<(), Interrupted> {
        if self.0.0.lock().has_fired { Err(Interrupted) } else { Ok(()) }
    }

    pub fn sleep(&self, duration: Duration) -> Result<(), Interrupted> {
        let (state, fired) = &*self.0;
        fired.wait_while_for(&mut state.lock(), |state| !state.has_fired, duration);
        self.check()
    }

    /// Watches a connection for as long as the result is kept.
    pub(super) fn watch(&self, closer: Closer) -> Arc<Closer> {
        let (mut state, closer) = (self.0.0.lock(), Arc::new(closer));
        state.connections.retain(|known| known.strong_count() > 0);
        state.connections.push(Arc::downgrade(&closer));
        if state.has_fired {
            closer.close();
        }
        closer
    }
}
