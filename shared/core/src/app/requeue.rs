//! Decides when an app's next step runs.

use std::time::Duration;

use coracle_protocol::{Backoff, HealthStatus, Priority, Settings, Timestamp};

use super::{
    AncestorWait, AppInputs, AppState, Attempt, Next,
    auto_rollback::{self, AutoRollback},
};
use crate::{
    diff::{Hold, Resource},
    sync::OperationStatus,
    util::schedule::{FIRST_POLL_DELAY, FULL_DIFF_INTERVAL, MAX_POLL_DELAY, long_wait_due, next_poll},
};

/// The minimum time between two automatic operations, so that an app can never run in a tight loop.
const MIN_DELAY: Duration = Duration::from_secs(1);
const ROLLBACK_RETRY_DELAY: Duration = Duration::from_secs(15);
const HOOK_CLEANUP_RETRY_DELAY: Duration = Duration::from_secs(15);

/// What a step leaves for a later step to do.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unfinished {
    pub has_queued_commands: bool,
    /// A transient failure stopped something that is worth trying again at once.
    pub retry_soon: bool,
    /// A transient failure kept an automatic rollback from starting.
    pub rollback_failed: bool,
    pub late_write_check: Option<Timestamp>,
}

/// When the app is next due, after a step that could compare it. `auto_sync` is what automatic sync wants next.
pub fn after_step(inputs: &AppInputs<'_>, auto_sync: Next, unfinished: Unfinished) -> Timestamp {
    let AppInputs { state, now, .. } = *inputs;
    let is_idle = state.running().is_none() && !inputs.diff.is_partial() && !state.waits_for_ancestor();
    let commands = (unfinished.has_queued_commands && is_idle).then_some(now);
    let sync = match auto_sync {
        Next::Start { .. } => Some(now + MIN_DELAY),
        Next::At(due) => Some(due),
        Next::Nothing => None,
    };
    let rollback = match auto_rollback::decide(inputs) {
        AutoRollback::No => None,
        AutoRollback::At(due) => Some(due),
        AutoRollback::Now { .. } if unfinished.rollback_failed => Some(now + ROLLBACK_RETRY_DELAY),
        AutoRollback::Now { .. } => Some(now + MIN_DELAY),
    };
    let retry = unfinished.retry_soon.then_some(now + MIN_DELAY);
    let all = [
        commands,
        sync,
        rollback,
        retry,
        unfinished.late_write_check,
        held_prune_due(inputs),
    ];
    app_due(state, all.into_iter().flatten().min(), inputs.settings, now)
}

/// When the app is next due, after a step that was blocked. `backoff_until` is set during a crash loop.
pub fn after_blocked(
    state: &AppState,
    backoff_until: Option<Timestamp>,
    settings: &Settings,
    now: Timestamp,
) -> Timestamp {
    let due = match backoff_until {
        Some(until) => state.running().map_or(until, |operation| operation.deadline.min(until)),
        None => app_due(state, None, settings, now),
    };
    due.max(now + MIN_DELAY)
}

/// When to check the hooks of ended operations again. Without `is_urgent`, they are only watched for a late write.
pub fn hook_cleanup_due(is_urgent: bool, settings: &Settings, now: Timestamp) -> Timestamp {
    now + if is_urgent {
        HOOK_CLEANUP_RETRY_DELAY
    } else {
        settings.drift_interval
    }
}

/// Apps that keep failing use the scheduled queue, so that they cannot delay pushes and commands.
pub fn priority(state: &AppState) -> Priority {
    let keeps_failing = state
        .attempt
        .as_ref()
        .is_some_and(|attempt| attempt.consecutive_failures > 1);
    if keeps_failing {
        Priority::Scheduled
    } else {
        Priority::Urgent
    }
}

/// When to recheck a prune that waits for other apps to render. Those apps wake this one, but a message can be lost.
fn held_prune_due(inputs: &AppInputs<'_>) -> Option<Timestamp> {
    let diff = inputs.diff.complete()?;
    let waits_for_render = |resource: &&Resource| {
        resource
            .present()
            .is_some_and(|live| matches!(live.hold, Some(Hold::Unrendered(_))))
    };
    let waiting = diff.resources.iter().filter(waits_for_render);
    let since = waiting
        .filter_map(|resource| inputs.inventory.held_since(&diff.cluster, &resource.key))
        .max()?;
    Some(long_wait_due(since, inputs.settings, inputs.now))
}

pub(crate) fn ancestor_due(wait: &AncestorWait, settings: &Settings, now: Timestamp) -> Timestamp {
    if wait.holds {
        next_poll(wait.since, now)
    } else {
        long_wait_due(wait.since, settings, now)
    }
}

pub(crate) fn retry_due(attempt: Option<&Attempt>, settings: &Settings, now: Timestamp) -> Option<Timestamp> {
    let attempt = attempt?;
    let permanent = attempt
        .failure
        .as_ref()
        .is_some_and(|failure| !failure.fault().transient);
    let first = if permanent { MAX_POLL_DELAY } else { FIRST_POLL_DELAY };
    let retries = attempt.consecutive_failures.checked_sub(1)?;
    Some(now + Backoff::new(first, 2, settings.drift_interval).jittered(retries, attempt.definition.as_str()))
}

/// When the app is next due. An idle app is due once a day, because polls and drift checks wake it for any change.
pub fn app_due(state: &AppState, automation: Option<Timestamp>, settings: &Settings, now: Timestamp) -> Timestamp {
    let operation = state.operation.as_ref().and_then(|operation| match operation.status {
        OperationStatus::Working => Some(now),
        OperationStatus::Waiting { since, .. } => Some(next_poll(since, now).min(operation.deadline)),
        OperationStatus::Ended { at, .. } => {
            let progressing = state.compared()?.summary.health.status == HealthStatus::Progressing;
            (progressing && now < operation.deadline).then(|| next_poll(at, now))
        }
    });
    let retry = retry_due(state.attempt.as_ref(), settings, now);
    let ancestor = state.ancestor.as_ref().map(|wait| ancestor_due(wait, settings, now));
    let checkpoint = state
        .checkpoint
        .as_ref()
        .filter(|checkpoint| checkpoint.made_progress)
        .map(|_| now);
    // An autoscaler that an operator owns is deleted shortly after the sync prunes the operator's object. A drift check
    // finds one that is deleted later.
    let ended_at = state.operation.as_ref().and_then(|operation| match operation.status {
        OperationStatus::Ended { at, .. } if operation.kind.prunes() => Some(at),
        _ => None,
    });
    let autoscaler = state
        .compared()
        .filter(|comparison| comparison.has_external_autoscaler)
        .and(ended_at)
        .filter(|at| now.since(*at) < MAX_POLL_DELAY)
        .map(|at| next_poll(at, now));
    let daily = state.compared().map_or(now, |comparison| comparison.full_diff_at) + FULL_DIFF_INTERVAL;
    let looked_up = state
        .snapshot
        .as_ref()
        .filter(|one| one.looked_up)
        .map(|_| now + settings.drift_interval);
    let status = state.status_awaited.filter(|until| *until > now);
    [
        operation, retry, ancestor, checkpoint, looked_up, status, autoscaler, automation,
    ]
    .into_iter()
    .flatten()
    .fold(daily, Timestamp::min)
}

#[cfg(test)]
mod tests {
    use coracle_protocol::Reason;

    use super::*;
    use crate::{
        fixtures::{TestApp, at, compared, operation, waiting},
        sync::Outcome,
    };

    #[test]
    fn a_queued_command_is_due_at_once_only_if_nothing_is_in_its_way() {
        let mut test = TestApp::new();
        let queued = Unfinished {
            has_queued_commands: true,
            ..Unfinished::default()
        };
        assert_eq!(
            after_step(&test.inputs(), Next::Nothing, Unfinished::default()),
            at(0) + FULL_DIFF_INTERVAL
        );
        assert_eq!(after_step(&test.inputs(), Next::Nothing, queued), at(100));
        test.state.operation = Some(waiting("a Deployment", at(100)));
        assert_eq!(
            after_step(&test.inputs(), Next::Nothing, queued),
            at(100) + FIRST_POLL_DELAY
        );
    }

    #[test]
    fn an_app_with_an_external_autoscaler_is_polled_only_just_after_a_sync() {
        let mut state = compared();
        state.comparison.as_mut().unwrap().has_external_autoscaler = true;
        let due = |state: &AppState, now| app_due(state, None, &Settings::default(), at(now));
        let daily = at(0) + FULL_DIFF_INTERVAL;
        assert_eq!(due(&state, 100), daily);

        state.operation = Some(operation());
        state.end_operation(
            &[],
            Outcome::failure(Reason::ApplyFailed, "no"),
            &mut Vec::new(),
            at(100),
        );
        assert_eq!([100, 120, 130].map(|now| due(&state, now)), [at(102), at(130), daily]);
    }

    #[test]
    fn a_crash_loop_does_not_delay_the_timeout_of_an_operation() {
        let mut state = TestApp::new().state;
        let due = |state: &AppState| after_blocked(state, Some(at(2000)), &Settings::default(), at(100));
        assert_eq!(due(&state), at(2000));
        state.operation = Some(operation());
        assert_eq!(due(&state), operation().deadline);
    }
}
