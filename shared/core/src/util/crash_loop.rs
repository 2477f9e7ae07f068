//! Backs off a subject whose steps keep crashing, so that it cannot take other work down with it.

use std::time::Duration;

use coracle_protocol::{Backoff, Fault, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The crash that starts the record is not counted.
const TRIES_BEFORE_BACKOFF: u32 = 2;
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(10), 3, CrashLoop::MAX_BACKOFF);

/// A subject's crash record. It is stored with the lease from the first failed step until a step succeeds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CrashLoop {
    /// Incremented before each attempt, because a step that crashes cannot write anything.
    tries: u32,
    /// The definition version and commits that the last attempt worked on.
    inputs: String,
    /// The error of the last attempt. `None` if the worker died without reporting one.
    cause: Option<String>,
    #[serde(rename = "restingUntil")]
    backoff_until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CrashLoopAction {
    /// Run the step. If it runs `alone`, it cannot crash other steps or be blamed for their crashes.
    Try {
        alone: bool,
    },
    BackOff(CrashLoopBackoff),
}

/// A backoff, during which a step only reports the fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CrashLoopBackoff {
    pub until: Timestamp,
    pub fault: Fault,
}

impl CrashLoop {
    pub const MAX_BACKOFF: Duration = Duration::from_mins(15);

    /// Returns the next action and the updated record. New `inputs`, or a user's request (`asked`), end a backoff
    /// early.
    pub fn next(&self, inputs: String, asked: bool, now: Timestamp) -> (CrashLoopAction, Self) {
        let changed = inputs != self.inputs;
        let retries = self.tries.checked_sub(TRIES_BEFORE_BACKOFF);
        let until = retries.and_then(|retries| match self.backoff_until {
            // Report each failed attempt before starting the next.
            None if changed => Some(now),
            None => Some(now + BACKOFF.jittered(retries, &inputs)),
            Some(until) => (now < until && !changed && !asked).then_some(until),
        });
        let Some(until) = until else {
            let tried = Self {
                tries: self.tries.saturating_add(1),
                inputs,
                cause: None,
                backoff_until: None,
            };
            return (CrashLoopAction::Try { alone: self.tries > 0 }, tried);
        };
        let cause = self
            .cause
            .as_deref()
            .unwrap_or("the worker crashed, ran out of memory or froze");
        let count = self.tries.saturating_add(1);
        let fault = Fault::transient(format!(
            "its steps keep crashing, {count} in a row ({cause}); next try at {until}"
        ));
        (
            CrashLoopAction::BackOff(CrashLoopBackoff { until, fault }),
            Self {
                backoff_until: Some(until),
                ..self.clone()
            },
        )
    }

    pub fn because(self, cause: &str) -> Self {
        Self {
            cause: Some(coracle_protocol::shorten(cause)),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures::at, util::CircuitBreaker};

    #[test]
    fn a_subject_is_retried_in_a_batch_then_alone_then_with_growing_backoff() {
        let mut crash_loop = CrashLoop::default();
        let mut next = |inputs: &str, asked, now| {
            let action;
            (action, crash_loop) = crash_loop.next(inputs.into(), asked, at(now));
            match action {
                CrashLoopAction::Try { alone } => Ok(alone),
                CrashLoopAction::BackOff(backoff) => Err(backoff.until),
            }
        };
        let backoff = |from, retries| Err(at(from) + BACKOFF.jittered(retries, "a"));
        assert_eq!(
            [0, 1, 2, 9, 12, 13].map(|now| next("a", false, now)),
            [
                Ok(false),
                Ok(true),
                backoff(2, 0),
                backoff(2, 0),
                Ok(true),
                backoff(13, 1)
            ]
        );
        assert_eq!(
            [14, 15].map(|now| next("a", true, now)),
            [Ok(true), backoff(15, 2)],
            "a command that crashes its step is rejected"
        );
        assert_eq!(
            [next("b", false, 16), next("c", false, 17), next("c", false, 17)],
            [Ok(true), Err(at(17)), Ok(true)]
        );
    }

    #[test]
    fn only_a_slow_transient_failure_opens_the_breaker() {
        let shown = |fault, took| CircuitBreaker::shown_by(&fault, at(0), at(took)).is_some();
        assert!(shown(Fault::transient("no answer"), 10));
        assert!(!shown(Fault::transient("refused"), 0) && !shown(Fault::permanent("too large"), 10));
    }
}
