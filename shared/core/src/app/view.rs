//! The status that users see. It is computed at each read, so it stays true even if no worker ever runs again.

use coracle_protocol::{
    AppStatus, Application, Condition, ConditionType, Fault, Health, HealthStatus, HistoryEntry, Settings, SyncState,
    SyncStatus, Timestamp,
};
use serde_json::json;

use super::{AncestorWait, AppState, Attempt, Failure, PinCause, Undelivered};
use crate::{
    Json,
    diff::{Comparison, Resource},
    revision::{Resolution, commit_log::CommitLogs},
    spec::{AppDefinition, Pause, parameters::SecretParameters},
    sync::{Operation, OperationStatus, Outcome, Task},
    util::{reply::bound_status, schedule::is_fresh},
};

pub(crate) const NOT_COMPARED: &str = "it has not been compared since it was defined or changed";

/// Everything that an app's status is made from.
#[derive(Clone, Copy, Debug)]
pub struct StatusInputs<'a> {
    pub definition: &'a AppDefinition,
    pub state: &'a AppState,
    pub pause: Option<&'a Pause>,
    /// Each repository's commit log: what its recent polls resolved each ref to, newest first.
    pub repositories: &'a CommitLogs,
    /// When the cluster's last drift check began, and when a drift check last found the app's objects unchanged.
    pub cluster: Option<(Timestamp, Result<Option<Timestamp>, &'a Fault>)>,
    pub resources: &'a [Resource],
    pub tasks: &'a [Task],
    pub history: &'a [HistoryEntry],
    pub undelivered: &'a [Undelivered],
}

/// Returns the comparison and when it was last confirmed, or why it cannot be trusted.
pub fn current_comparison<'a>(
    status_inputs: &StatusInputs<'a>,
    settings: &Settings,
    now: Timestamp,
) -> Result<(&'a Comparison, Timestamp), Option<Failure>> {
    let state = status_inputs.state;
    let attempt = state.current_attempt(status_inputs.definition).ok_or(None)?;
    let comparison = state.compared().ok_or_else(|| attempt.failure.clone())?;
    let failed = |fault: &Fault| Some(Failure::Comparison(fault.clone()));

    let mut checked = cluster_checked_at(status_inputs, attempt).map_err(failed)?;
    for own in state.followed().filter(|_| status_inputs.definition.deletion.is_none()) {
        let Resolution { reference, commit } = &own.resolution;
        let polls = status_inputs
            .repositories
            .get(&reference.url.key())
            .into_iter()
            .flatten();
        let mut polls = polls.filter(|poll| poll.at > own.at && poll.resolution.reference == *reference);
        if let Some(Err(fault)) = polls.clone().next().map(|latest| &latest.resolution.commit) {
            return Err(failed(fault));
        }
        checked = checked.min(
            polls
                .find(|poll| poll.resolution.commit == *commit)
                .map_or(own.at, |poll| poll.at),
        );
    }
    if is_fresh(checked, settings.drift_interval, now) {
        Ok((comparison, checked.max(attempt.at)))
    } else {
        Err(failed(&stale_check(checked)))
    }
}

pub(crate) fn stale_check(at: Timestamp) -> Fault {
    Fault::transient(format!(
        "it was last checked at {at}, more than three drift intervals ago"
    ))
}

/// Returns when the cluster was last known to be unchanged since `attempt`.
fn cluster_checked_at<'a>(status_inputs: &StatusInputs<'a>, attempt: &Attempt) -> Result<Timestamp, &'a Fault> {
    match status_inputs.cluster.filter(|(at, _)| *at > attempt.at) {
        Some((_, Err(fault))) => Err(fault),
        Some((_, Ok(Some(unchanged)))) => Ok(unchanged.max(attempt.at)),
        _ => Ok(attempt.at),
    }
}

/// Returns the app's health. Health needs only the cluster, so it can be known while the sources cannot be read.
fn current_health<'a>(status_inputs: &StatusInputs<'a>, settings: &Settings, now: Timestamp) -> Option<&'a Health> {
    let StatusInputs { definition, state, .. } = *status_inputs;
    let attempt = state.current_attempt(definition)?;
    let checked_at = cluster_checked_at(status_inputs, attempt).ok()?;
    let comparison = state
        .observed()
        .filter(|_| is_fresh(checked_at, settings.drift_interval, now))?;
    Some(&comparison.summary.health)
}

pub fn application(status_inputs: &StatusInputs<'_>, settings: &Settings, now: Timestamp) -> Application {
    let StatusInputs { definition, state, .. } = status_inputs;
    let mut status = AppStatus {
        sync: SyncState {
            status: SyncStatus::Unknown,
            revision: None,
            revisions: Vec::new(),
        },
        health: HealthStatus::Unknown.because(NOT_COMPARED),
        operation_state: state
            .operation
            .as_ref()
            .map(|operation| operation.state(status_inputs.tasks, now)),
        conditions: Vec::new(),
        resources: status_inputs.resources.iter().filter_map(Resource::status).collect(),
        history: status_inputs
            .history
            .iter()
            .map(|entry| masked(entry, &state.parameters))
            .collect(),
        reconciled_at: state
            .attempt
            .as_ref()
            .map(|attempt| attempt.at)
            .filter(|at| *at > Timestamp::default()),
        commits: state.commits.clone(),
    };
    match current_comparison(status_inputs, settings, now) {
        Ok((Comparison { summary, .. }, at)) => {
            let revisions = state.revision().map(|revision| revision.parts()).unwrap_or_default();
            status.sync.status = summary.sync;
            status.sync.revision = revisions.first().cloned();
            if !definition.manifest.list("/spec/sources").is_empty() {
                status.sync.revisions = revisions;
            }
            status.health = summary.health.clone();
            status.conditions.clone_from(&summary.conditions);
            status.reconciled_at = Some(at);
            status.conditions.extend(operation_conditions(state, &status, now));
            if let Some(wait) = state
                .ancestor
                .as_ref()
                .filter(|wait| wait.holds && status.health.status < HealthStatus::Progressing)
            {
                status.health = HealthStatus::Progressing.because(&wait.message);
            }
        }
        Err(failure) => mark_unknown(&mut status, failure, current_health(status_inputs, settings, now)),
    }
    status.conditions.extend(state.automation.healed.warning(settings, now));
    status.conditions.extend(notices(status_inputs));
    status.conditions.extend(
        status_inputs
            .undelivered
            .iter()
            .flat_map(|one| one.conditions(&definition.name)),
    );
    let mut metadata = definition.manifest.at("/metadata").clone();
    if let Some(deletion) = &definition.deletion {
        metadata.put(&["deletionTimestamp"], deletion.at.to_string().into());
        recast_for_deletion(&mut status.conditions);
    }
    bound_status(&mut status);
    let field = |pointer| definition.manifest.text(pointer).to_owned();
    let mut spec = definition.manifest.at("/spec").clone();
    state.parameters.mask(&mut spec);
    Application {
        api_version: field("/apiVersion"),
        kind: field("/kind"),
        name: definition.name.clone(),
        metadata,
        spec,
        status,
    }
}

fn masked(entry: &HistoryEntry, parameters: &SecretParameters) -> HistoryEntry {
    let mut entry = entry.clone();
    for source in entry.sources.iter_mut().chain([&mut entry.source]) {
        let mut fields = json!(source);
        if !parameters.mask_source(&mut fields).is_empty() {
            source.tool = serde_json::from_value(fields).unwrap_or_default();
        }
    }
    entry
}

/// Returns the conditions that apply whether or not the app could be compared.
fn notices(StatusInputs { state, pause, .. }: &StatusInputs<'_>) -> impl Iterator<Item = Condition> {
    let sync_warning = state
        .operation
        .as_ref()
        .and_then(|operation| operation.outcome()?.warning.as_ref());
    let warnings = sync_warning
        .into_iter()
        .chain(&state.hook_cleanup_warning)
        .map(|warning| ConditionType::SyncWarning.because(warning));
    let orphans = state.orphans.as_ref().and_then(|check| check.warning.as_ref());
    let warnings = warnings.chain(orphans.map(|warning| ConditionType::OrphanedResourceWarning.because(warning)));
    let paused = pause.map(|Pause { by, at, .. }| {
        ConditionType::PausedNotice.because(format!("paused by {by} at {at}, until `coracle app resume`"))
    });
    let pinned = state.automation.pin.as_ref().map(|pin| {
        let what = match pin.cause {
            PinCause::Rollback | PinCause::Automatic => format!("pinned to {},", pin.to.short()),
            PinCause::Export => format!("its export had it pinned to {}, so automation waits", pin.to.short()),
            PinCause::Caution => "it came from an export and differs from Git, so automation waits".to_owned(),
            PinCause::Import => {
                "Argo CD called it Synced and Coracle finds a difference, so automation waits".to_owned()
            }
        };
        ConditionType::PinnedNotice.because(format!("{what} until a commit changes the render or the app is synced"))
    });
    let waiting = state
        .deferred
        .as_ref()
        .map(|why| ConditionType::WaitingNotice.because(why));
    warnings
        .chain(rollback(state))
        .chain(state.ancestor.as_ref().map(AncestorWait::condition))
        .chain(waiting)
        .chain(paused)
        .chain(pinned)
}

fn rollback(state: &AppState) -> Option<Condition> {
    let automation = &state.automation;
    let Some(pin) = automation.pin.as_ref().filter(|pin| pin.cause == PinCause::Automatic) else {
        return Some(ConditionType::SyncWarning.because(automation.not_rolled_back.as_ref()?));
    };
    let outcome = state
        .operation
        .as_ref()
        .filter(|operation| operation.flags.is_auto_rollback)
        .map(Operation::outcome);
    let what = match outcome {
        Some(None) => "it is being rolled back",
        Some(Some(Outcome { reason: Some(_), .. })) => "it could not be rolled back",
        _ => "it was rolled back",
    };
    Some(ConditionType::RolledBackWarning.because(format!("{what} to {}, as {}", pin.to.short(), pin.why)))
}

impl AncestorWait {
    fn condition(&self) -> Condition {
        if self.holds {
            ConditionType::WaitingNotice
        } else {
            ConditionType::AncestorWarning
        }
        .because(&self.message)
    }
}

/// Marks a status that has no current comparison. Objects stay listed as Unknown, and keep their health if it is known.
fn mark_unknown(status: &mut AppStatus, failure: Option<Failure>, known_health: Option<&Health>) {
    for resource in &mut status.resources {
        resource.status = SyncStatus::Unknown;
        resource.message.clear();
        resource.health.take_if(|_| known_health.is_none());
    }
    let Some(failure) = failure else { return };
    status.health = known_health
        .cloned()
        .unwrap_or_else(|| HealthStatus::Unknown.because(failure.fault()));
    status.conditions.push(match &failure {
        Failure::InvalidSpec(fault) => ConditionType::InvalidSpecError.because(fault),
        Failure::Comparison(fault) => ConditionType::ComparisonError.because(fault),
    });
}

fn operation_conditions(state: &AppState, status: &AppStatus, now: Timestamp) -> Option<Condition> {
    let timed_out = state.operation.as_ref().and_then(|operation| operation.timed_out(now));
    if let Some(outcome) = timed_out.as_ref().or_else(|| state.automation.failure()) {
        return Some(ConditionType::SyncError.because(&outcome.message));
    }
    let operation = state.operation.as_ref()?;
    let late = matches!(operation.status, OperationStatus::Ended { .. }) && now >= operation.deadline;
    (late && status.health.status == HealthStatus::Progressing).then(|| {
        ConditionType::ProgressDeadlineWarning.because(format!(
            "still Progressing after the sync's deadline: {}",
            status.health.message
        ))
    })
}

/// Shows every error that blocks a deletion as a `DeletionError`.
fn recast_for_deletion(conditions: &mut [Condition]) {
    use ConditionType::{ComparisonError, DeletionError, InvalidSpecError, SyncError};
    for condition in conditions
        .iter_mut()
        .filter(|one| matches!(one.kind, ComparisonError | InvalidSpecError | SyncError))
    {
        condition.kind = DeletionError;
    }
}

#[cfg(test)]
mod tests {
    use coracle_protocol::{OperationPhase, Reason};

    use super::*;
    use crate::{
        fixtures::{at, compared, definition, resolved, waiting},
        revision::ResolvedRef,
    };

    fn status_after(
        state: &AppState,
        polls: Vec<ResolvedRef>,
        cluster: Option<(Timestamp, Result<Option<Timestamp>, &Fault>)>,
        now: i64,
    ) -> AppStatus {
        let status_inputs = StatusInputs {
            definition: &definition(),
            state,
            pause: None,
            repositories: &[(resolved(0, '1').resolution.repository(), polls)].into(),
            cluster,
            resources: &[],
            tasks: &[],
            history: &[],
            undelivered: &[],
        };
        application(&status_inputs, &Settings::default(), at(now)).status
    }

    fn status(
        state: &AppState,
        repository: Option<&ResolvedRef>,
        cluster: Option<(i64, Result<bool, &Fault>)>,
        now: i64,
    ) -> AppStatus {
        let cluster =
            cluster.map(|(time, unchanged)| (at(time), unchanged.map(|unchanged| unchanged.then(|| at(time)))));
        status_after(state, repository.into_iter().cloned().collect(), cluster, now)
    }

    #[test]
    fn an_idle_app_stays_fresh_only_with_both_a_poll_and_a_drift_check() {
        let state = compared();
        let same = resolved(1000, '1');
        let moved = resolved(1000, '2');
        let fresh = status(&state, Some(&same), Some((990, Ok(true))), 1001);
        assert_eq!(
            (fresh.sync.status, fresh.reconciled_at),
            (SyncStatus::Synced, Some(at(990)))
        );
        for (repository, cluster) in [(None, Ok(true)), (Some(&same), Ok(false)), (Some(&moved), Ok(true))] {
            let stale = status(&state, repository, Some((990, cluster)), 1001);
            assert_eq!(stale.sync.status, SyncStatus::Unknown);
            assert!(stale.conditions[0].message.contains("three drift intervals"));
        }
    }

    #[test]
    fn an_app_that_has_just_been_woken_relies_on_the_previous_poll() {
        let polls = vec![resolved(1000, '2'), resolved(820, '1')];
        let cluster = Some((at(1000), Ok(Some(at(830)))));
        let status = status_after(&compared(), polls, cluster, 1001);
        assert_eq!(
            (status.sync.status, status.reconciled_at),
            (SyncStatus::Synced, Some(at(820)))
        );
    }

    #[test]
    fn a_failed_poll_or_drift_check_shows_at_once_unless_the_app_was_compared_since() {
        let state = compared();
        let fault = Fault::transient("connection refused");
        let down = status(&state, None, Some((5, Err(&fault))), 6);
        assert_eq!(down.conditions, [ConditionType::ComparisonError.because(&fault)]);
        assert_eq!(
            (down.sync.status, down.health.status),
            (SyncStatus::Unknown, HealthStatus::Unknown)
        );
        assert_eq!(
            status(&state, None, Some((0, Err(&fault))), 6).sync.status,
            SyncStatus::Synced
        );

        let mut gone = resolved(5, '1');
        gone.resolution.commit = Err(fault);
        assert_eq!(status(&state, Some(&gone), None, 6).sync.status, SyncStatus::Unknown);
    }

    #[test]
    fn a_remote_base_that_no_poll_confirms_makes_the_app_unknown() {
        let mut remote = resolved(0, '2');
        remote.resolution.reference.target = "base".into();
        let state = AppState {
            remotes: vec![remote],
            ..compared()
        };
        let stale = status(&state, Some(&resolved(1000, '1')), Some((990, Ok(true))), 1001);
        assert_eq!(stale.sync.status, SyncStatus::Unknown);
    }

    #[test]
    fn a_comparison_of_an_earlier_spec_is_not_trusted() {
        let mut state = compared();
        state.attempt.as_mut().unwrap().definition = crate::Digest::default();
        let sync = status(&state, None, None, 1).sync;
        assert_eq!((sync.status, sync.revision), (SyncStatus::Unknown, None));
    }

    #[test]
    fn an_operation_reads_as_failed_past_its_deadline_with_no_worker() {
        let state = AppState {
            operation: Some(waiting("Deployment prod/web", at(1))),
            ..compared()
        };
        let before = status(&state, None, None, 899).operation_state.unwrap();
        assert_eq!(
            before.message,
            "waiting until 1970-01-01T00:15:00Z for Deployment prod/web"
        );
        let after = status(&state, None, None, 900).operation_state.unwrap();
        assert_eq!(
            (after.phase, after.reason),
            (OperationPhase::Failed, Some(Reason::TimedOut))
        );
        assert_eq!(after.message, "timed out waiting for Deployment prod/web");
    }
}
