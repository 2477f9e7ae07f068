//! Paces the requests that wait for AWS, and limits the wait.

use std::time::Duration;

use coracle_protocol::Backoff;
use tokio::time::Instant;

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), 2, Duration::from_secs(3));

pub(super) struct Poll {
    deadline: Instant,
    tries: u32,
}

impl Poll {
    pub(super) fn within(limit: Duration) -> Self {
        Self {
            deadline: Instant::now() + limit,
            tries: 0,
        }
    }

    /// Pauses before the next request. Returns false if the time is up.
    pub(super) async fn again(&mut self) -> bool {
        if Instant::now() >= self.deadline {
            return false;
        }
        tokio::time::sleep(BACKOFF.delay(self.tries)).await;
        self.tries = self.tries.saturating_add(1);
        true
    }
}
