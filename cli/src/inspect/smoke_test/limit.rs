//! Ends a smoke test's wait when its time is up, or when the user interrupts it.

use std::{io, time::Duration};

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::timeout,
};

use super::report::Failure;
use crate::output::note;

#[derive(Clone, Copy)]
pub(super) enum Phase {
    /// The first interruption ends the wait.
    Test,
    /// Only a second interruption ends the wait.
    Cleanup,
}

pub(super) enum Stop {
    TimedOut(Duration),
    Interrupted,
}

/// From its creation on, SIGINT and SIGTERM no longer end the process. One that arrives between two waits counts at the
/// start of the next.
pub(super) struct Limit {
    timeout: Duration,
    interrupt: Signal,
    terminate: Signal,
    interruptions: u32,
}

impl Stop {
    pub(super) fn into_failure(self, last_seen: &str) -> Failure {
        match self {
            Self::TimedOut(limit) => {
                Failure::new(format!("it did not finish within {}s: {last_seen}", limit.as_secs()))
            }
            Self::Interrupted => Failure::new("it was interrupted").remedy("run the smoke test again"),
        }
    }
}

impl Limit {
    pub(super) fn new(timeout: Duration) -> io::Result<Self> {
        Ok(Self {
            timeout,
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            interruptions: 0,
        })
    }

    pub(super) async fn bound<T>(&mut self, phase: Phase, work: impl Future<Output = T>) -> Result<T, Stop> {
        let tolerated = match phase {
            Phase::Test => 0,
            Phase::Cleanup => 1,
        };
        let limit = self.timeout;
        let mut work = Box::pin(timeout(limit, work));
        while self.interruptions <= tolerated {
            tokio::select! {
                biased;
                _ = self.interrupt.recv() => {}
                _ = self.terminate.recv() => {}
                ended = &mut work => return ended.map_err(|_| Stop::TimedOut(limit)),
            }
            self.interruptions += 1;
            if self.interruptions == 1 {
                note("interrupted: cleaning up first; interrupt again to stop at once");
            }
        }
        Err(Stop::Interrupted)
    }
}
