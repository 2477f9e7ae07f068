//! Decides what happens to a task when the API server rejects its request.
//!
//! Whether a whole failed sync is retried is decided in `app/automation.rs`.

use std::time::Duration;

use coracle_protocol::{Timestamp, shorten};

use super::{Progress, Task};
use crate::k8s::ApiRejection;

/// How long the API server may take to obey a changed webhook, policy, quota or CRD.
const PROPAGATION_TIME: Duration = Duration::from_secs(15);

#[derive(Debug, PartialEq, Eq)]
pub struct Retry {
    /// The task's new progress, if the rejection changes it.
    pub progress: Option<Progress>,
    /// Whether to read the object and send the request again at once.
    pub at_once: bool,
    /// Whether the write got no clear answer, and so may still be applied.
    pub is_in_doubt: bool,
    /// The new value of [`Task::refused_since`].
    pub refused_since: Option<Timestamp>,
}

pub fn after_rejection(task: &Task, rejection: ApiRejection, now: Timestamp) -> Retry {
    let is_conflict = matches!(rejection, ApiRejection::Conflict(_));
    let is_unavailable = matches!(rejection, ApiRejection::Unavailable(_));
    let is_written = task.is_under_way();
    let may_be_fixed = task.is_fixable && !is_conflict && !is_unavailable;
    let refused_since = task.refused_since.or(may_be_fixed.then_some(now));
    let waits_for_fix = may_be_fixed && refused_since.is_some_and(|since| now.since(since) < PROPAGATION_TIME);
    let progress = match task.progress {
        Progress::Running { .. } => None,
        // The object is already deleted, so the task stays in `Recreating`, which no interruption abandons.
        // The server frees a Service's ports only after the Service is gone.
        Progress::Recreating if is_conflict || is_unavailable || rejection.is_already_taken() => None,
        // A failed read must not cause a second write.
        _ if is_written => Some(Progress::Settling(
            rejection.into_fault().context("it could not be read").message,
        )),
        _ if waits_for_fix => Some(Progress::Retrying(shorten(&rejection.into_fault().message))),
        _ => Some(rejection.into()),
    };
    Retry {
        at_once: is_conflict && !is_written && progress.is_some(),
        is_in_doubt: is_unavailable && !is_written,
        refused_since,
        progress,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, task};

    fn unchanged() -> Retry {
        Retry {
            progress: None,
            at_once: false,
            is_in_doubt: false,
            refused_since: None,
        }
    }

    #[test]
    fn a_conflict_is_retried_at_once_an_outage_later_and_an_invalid_object_never() {
        let retry = |rejection| after_rejection(&task(Progress::Pending), rejection, at(0));
        let retrying = || Some(Progress::Retrying("why".into()));
        let conflict = retry(ApiRejection::Conflict("why".into()));
        assert_eq!(
            conflict,
            Retry {
                progress: retrying(),
                at_once: true,
                ..unchanged()
            }
        );
        let outage = retry(ApiRejection::Unavailable("why".into()));
        assert_eq!(
            outage,
            Retry {
                progress: retrying(),
                is_in_doubt: true,
                ..unchanged()
            }
        );
        let invalid = retry(ApiRejection::Invalid("why".into()));
        assert!(matches!(
            invalid,
            Retry {
                progress: Some(Progress::Failed(_)),
                at_once: false,
                ..
            }
        ));
    }

    #[test]
    fn a_task_that_has_begun_is_never_started_again() {
        let retry = |progress| after_rejection(&task(progress), ApiRejection::Conflict("why".into()), at(0));
        for progress in [Progress::Running { until: None }, Progress::Recreating] {
            assert_eq!(retry(progress), unchanged());
        }
        let written = retry(Progress::Settling(String::new()));
        assert!(matches!(
            written,
            Retry {
                progress: Some(Progress::Settling(_)),
                at_once: false,
                ..
            }
        ));
    }

    #[test]
    fn a_refusal_that_another_task_may_fix_is_retried_for_a_while() {
        let mut task = Task {
            is_fixable: true,
            ..task(Progress::Pending)
        };
        let mut refuse = |seconds| {
            let retry = after_rejection(&task, ApiRejection::Blocked("exceeded quota".into()), at(seconds));
            task.refused_since = retry.refused_since;
            retry.progress
        };
        assert!(matches!(refuse(100), Some(Progress::Retrying(_))));
        assert!(matches!(refuse(114), Some(Progress::Retrying(_))));
        assert!(matches!(refuse(115), Some(Progress::Failed(_))));
    }
}
