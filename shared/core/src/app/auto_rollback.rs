//! Decides when `coracle/auto-rollback` returns an app to the last render that was Healthy.

use coracle_protocol::{Fault, Health, HealthStatus, Reason, Revision, Timestamp, shorten};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AppInputs, AppState, LastHealthy, PinCause, start::StartRequest};
use crate::{
    Digest,
    diff::AppDiff,
    spec::{App, project::Attempted},
    sync::{Operation, OperationKind, Outcome, STATUS_TIMEOUT, SyncFlags},
};

/// Watches a sync that has ended, until its render is seen to be Healthy or is rolled back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RollbackWatch {
    render: Digest,
    revision: Option<Revision>,
    ended_at: Timestamp,
    deadline: Timestamp,
    retries: u32,
    pub prune: bool,
    failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AutoRollback {
    No,
    /// Roll back at this time, unless the app is Healthy by then.
    At(Timestamp),
    Now {
        why: String,
    },
}

impl RollbackWatch {
    /// Starts watching a sync that has ended. Returns `None` if the sync was stopped or blocked from outside, or was a
    /// revision override. A rollback is a revision override, so one rollback never leads to another.
    pub(super) fn after(operation: &Operation, outcome: &Outcome, ended_at: Timestamp) -> Option<Self> {
        let stopped = matches!(
            outcome.reason,
            Some(Reason::Terminated | Reason::Superseded | Reason::ComparisonFailed)
        );
        let was_blocked =
            outcome.reason == Some(Reason::TimedOut) && (operation.waits_for_dependencies || operation.halted);
        (!stopped && !was_blocked && !operation.flags.revision_override).then(|| Self {
            render: operation.render.clone(),
            revision: operation.revision.clone(),
            ended_at,
            deadline: operation.deadline,
            retries: operation.retry_count,
            prune: operation.kind.prunes(),
            failure: outcome.reason.is_some().then(|| outcome.message.clone()),
        })
    }
}

impl AppState {
    /// Records the render as the last Healthy one, if the latest comparison shows that it is. Suspended counts as
    /// Healthy. `has_no_status` delays this, because the operator of a custom object may be about to report a failure.
    pub fn note_health(&mut self, has_no_status: bool, now: Timestamp) {
        let until = self
            .automation
            .rollback_watch
            .as_ref()
            .map(|rollback_watch| rollback_watch.ended_at + STATUS_TIMEOUT);
        self.status_awaited = until.filter(|until| has_no_status && now < *until);
        if self.status_awaited.is_some() {
            return;
        }
        let is_healthy = self
            .compared()
            .is_some_and(|found| found.summary.health.status <= HealthStatus::Suspended);
        let is_idle = self.caught_up && self.running().is_none() && self.automation.failure().is_none();
        if let Some(snapshot) = self
            .snapshot
            .as_ref()
            .filter(|_| is_healthy && is_idle && self.automation.pin.is_none())
        {
            self.healthy = Some(LastHealthy {
                snapshot: snapshot.blob.clone(),
                revision: self.revision(),
                render: snapshot.render.clone(),
            });
            self.automation.rollback_watch = None;
            self.automation.not_rolled_back = None;
        }
    }

    /// Returns when the app should be rolled back. The retries in `syncPolicy.retry` come first, unless unlimited.
    pub fn auto_rollback(&self, app: &App, now: Timestamp) -> AutoRollback {
        let (Some(rollback_watch), Some(found), Some(snapshot)) =
            (&self.automation.rollback_watch, self.observed(), &self.snapshot)
        else {
            return AutoRollback::No;
        };
        let retried = self.automation.failure().is_some()
            && app
                .retry
                .is_some_and(|retry| rollback_watch.retries < retry.limit && retry.limit < u32::MAX);
        let was_healthy = self
            .healthy
            .as_ref()
            .is_some_and(|healthy| healthy.render == rollback_watch.render);
        if !app.rolls_back()
            || self.running().is_some()
            || snapshot.render != rollback_watch.render
            || retried
            || was_healthy
        {
            return AutoRollback::No;
        }
        let commit = rollback_watch
            .revision
            .as_ref()
            .map(Revision::short)
            .unwrap_or_default();
        let Health { status, message } = &found.summary.health;
        let why = match &rollback_watch.failure {
            Some(failure) => format!("the sync of {commit} failed: {failure}"),
            // An object that could not be read does not show that the render is bad.
            None if *status == HealthStatus::Unknown => return AutoRollback::No,
            None if *status <= HealthStatus::Suspended => {
                let due = rollback_watch.ended_at + STATUS_TIMEOUT;
                return if now < due {
                    AutoRollback::At(due)
                } else {
                    AutoRollback::No
                };
            }
            None if now < rollback_watch.deadline => return AutoRollback::At(rollback_watch.deadline),
            None => format!("{commit} was still {status} at its deadline: {message}"),
        };
        AutoRollback::Now { why: shorten(&why) }
    }
}

/// Decides whether to roll back now. A sync window defers a rollback as it defers any automatic sync.
pub fn decide(inputs: &AppInputs<'_>) -> AutoRollback {
    if inputs.diff.observed().is_none() || inputs.is_paused || inputs.is_deleting() {
        return AutoRollback::No;
    }
    let decision = inputs.state.auto_rollback(inputs.app, inputs.now);
    if matches!(decision, AutoRollback::Now { .. })
        && let Some(closed) = inputs.closed_window(Attempted {
            manual: false,
            running: false,
        })
    {
        return closed.until.map_or(AutoRollback::No, AutoRollback::At);
    }
    decision
}

/// Ends the watch on the failed render. Returns the rollback, or records why `last_healthy` cannot be deployed.
pub fn begin(state: &mut AppState, why: String, last_healthy: Result<AppDiff, Fault>) -> Option<StartRequest<'static>> {
    let prune = state.automation.rollback_watch.take().is_some_and(|watch| watch.prune);
    match last_healthy {
        Ok(diff) => Some(StartRequest {
            flags: SyncFlags {
                revision_override: true,
                is_auto_rollback: true,
                ..SyncFlags::default()
            },
            revision_override: Some(diff),
            pin: Some((PinCause::Automatic, why)),
            ..StartRequest::automatic(OperationKind::Sync { prune }, 0)
        }),
        Err(fault) => {
            state.automation.not_rolled_back =
                Some(shorten(&format!("it was not rolled back ({fault}), though {why}")));
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, compared, operation, snapshot};

    #[test]
    fn a_custom_object_with_no_status_yet_proves_no_render_healthy() {
        let mut state = AppState {
            caught_up: true,
            snapshot: Some(snapshot(Digest::default())),
            ..compared()
        };
        state.automation.rollback_watch = RollbackWatch::after(&operation(), &Outcome::success(String::new()), at(0));
        state.note_health(true, at(19));
        assert!(state.healthy.is_none() && state.automation.rollback_watch.is_some());
        state.note_health(true, at(20));
        assert!(state.healthy.is_some() && state.automation.rollback_watch.is_none());
    }
}
