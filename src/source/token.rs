//! Telling a thread to end, whether it is asleep or blocked on its socket.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::net::Closer;

#[derive(Default)]
pub(super) struct Token {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    cancelled: bool,
    nudged: bool,
    socket: Option<Closer>,
}

impl Token {
    pub fn cancel(&self) {
        let mut state = self.state.lock();
        state.cancelled = true;
        state.socket.take().inspect(Closer::close);
        self.changed.notify_all();
    }

    pub fn is_cancelled(&self) -> bool {
        self.state.lock().cancelled
    }

    /// Has `socket` closed on cancellation, in place of any earlier one.
    pub fn guard(&self, socket: Closer) {
        let mut state = self.state.lock();
        if state.cancelled { socket.close() } else { state.socket = Some(socket) }
    }

    /// Says whether to go on.
    pub fn sleep(&self, duration: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| !state.cancelled, duration);
        !state.cancelled
    }

    /// As [`Self::sleep`], but [`Self::nudge`] cuts it short.
    pub fn doze(&self, duration: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(
            &mut state,
            |state| !state.cancelled && !state.nudged,
            duration,
        );
        state.nudged = false;
        !state.cancelled
    }

    pub fn nudge(&self) {
        self.state.lock().nudged = true;
        self.changed.notify_all();
    }
}
