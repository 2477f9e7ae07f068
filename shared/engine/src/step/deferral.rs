//! Lets work deep inside a step ask that the step be abandoned and run again later, which frees its worker.

use std::{future::pending, time::Duration};

use tokio::sync::watch;

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Allowed,
    Forbidden,
    Requested(Duration),
}

#[derive(Clone, Default)]
pub(crate) struct Deferral(watch::Sender<State>);

impl Deferral {
    /// Returns whether the step is about to be abandoned. It then runs again after `delay`.
    pub(crate) fn request(&self, delay: Duration) -> bool {
        self.0.send_if_modified(|state| {
            let is_allowed = !matches!(state, State::Forbidden);
            if is_allowed {
                *state = State::Requested(delay);
            }
            is_allowed
        })
    }

    /// A step must call this before it writes to a cluster, because a deferral is not recorded as a crash is.
    pub(crate) fn forbid(&self) {
        self.0.send_replace(State::Forbidden);
    }

    /// Waits for a request, and returns its delay.
    pub(super) async fn requested(&self) -> Duration {
        let mut states = self.0.subscribe();
        let requested = states.wait_for(|state| matches!(state, State::Requested(_)));
        match requested.await.map(|state| *state) {
            Ok(State::Requested(delay)) => delay,
            _ => pending().await,
        }
    }
}
