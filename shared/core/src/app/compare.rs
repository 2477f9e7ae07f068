//! Decides how deep a comparison goes, and what its result changes in the app's state.

use coracle_protocol::{ClusterKey, ConditionType, ObjectKey, Render, Settings, SyncStatus, Timestamp};

use super::{AppState, Attempt, Command, CommandKind, Failure, HierarchyRole, Request, Restored};
use crate::{
    diff::{AppDiff, Diff, Resource, Summary},
    k8s::{nondeterministic, object::Placement},
    spec::{App, AppDefinition, owner},
    sync::Inventory,
    util::{schedule::FULL_DIFF_INTERVAL, text::some_of},
};

/// How much a comparison checks again, instead of trusting earlier results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Usual,
    /// Dry-runs every object.
    Daily,
    /// Resolves the refs again, because the user who sent a command may have just pushed.
    Requested,
    /// Resolves the refs again, renders again and dry-runs every object.
    Hard,
}

impl Depth {
    pub fn new<'a>(inbox: impl Iterator<Item = &'a Request>, state: &AppState, now: Timestamp) -> Self {
        // A comparison that an earlier step began is finished first.
        if state.read_progress().is_some() {
            return Self::Usual;
        }
        let requested = inbox.map(|request| match request {
            Request::Recheck
            | Request::Generated
            | Request::Reappeared(..)
            | Request::Command(Command { queued: true, .. }) => Self::Usual,
            Request::Command(Command {
                kind: CommandKind::Refresh { hard: true },
                ..
            }) => Self::Hard,
            Request::Command(_) => Self::Requested,
        });
        let is_daily_due = state
            .comparison
            .as_ref()
            .is_some_and(|last| now.since(last.full_diff_at) >= FULL_DIFF_INTERVAL);
        let is_daily_running = state.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.full);
        let scheduled = if is_daily_due && !is_daily_running {
            Self::Daily
        } else {
            Self::Usual
        };
        requested.fold(scheduled, Self::max)
    }

    pub fn is_requested(self) -> bool {
        self >= Self::Requested
    }

    pub fn is_full(self) -> bool {
        matches!(self, Self::Daily | Self::Hard)
    }
}

/// Counts an attempt to compare the app. An object that could not be read counts as a failure for the backoff.
pub fn record_attempt(state: &mut AppState, definition: &AppDefinition, at: Timestamp, failure: Option<Failure>) {
    let has_unknown_object = state
        .comparison
        .as_ref()
        .is_some_and(|last| last.summary.sync == SyncStatus::Unknown);
    let earlier_failures = state.attempt.as_ref().map_or(0, |attempt| attempt.consecutive_failures);
    let consecutive_failures = if failure.is_some() || has_unknown_object {
        earlier_failures.saturating_add(1)
    } else {
        0
    };
    let definition = definition.digest();
    let failing_since = Attempt::failing_since(state.attempt.as_ref(), state.failing_since, &definition, at);
    state.failing_since = failure.is_some().then_some(failing_since);
    state.caught_up &= failure.is_none();
    state.compared_offline = false;
    state.attempt = Some(Attempt {
        definition,
        at,
        failure,
        consecutive_failures,
    });
}

pub struct Conclusion<'a> {
    pub app: &'a App,
    pub definition: &'a AppDefinition,
    pub diff: &'a Diff,
    /// Why `diff` is not complete.
    pub failure: Option<Failure>,
    pub matches_git: bool,
    pub began_at: Timestamp,
}

/// Updates the status, and what automatic sync knows, from the result of a comparison.
pub fn conclude(state: &mut AppState, conclusion: Conclusion<'_>, settings: &Settings, now: Timestamp) {
    let Conclusion {
        app,
        definition,
        diff,
        failure,
        matches_git,
        began_at,
    } = conclusion;
    record_attempt(state, definition, began_at, failure);
    if !diff.is_partial() {
        // The next attempt may come much later, when the objects read so far would be stale.
        state.drop_read_progress();
    }
    if let Some(attempt) = state.attempt.as_mut().filter(|_| diff.is_progressing()) {
        attempt.consecutive_failures = attempt.consecutive_failures.saturating_sub(1);
    }
    state.compared_offline = matches!(diff, Diff::Offline(_));

    let is_deleting = definition.deletion.is_some();
    let Some(observed) = diff.observed() else { return };
    if let (Some(handover), Some(diff), Some(snapshot)) =
        (&definition.provenance.handover, diff.complete(), &state.snapshot)
    {
        state.automation.take_over(handover, app, diff, &snapshot.files_digest);
    }
    state
        .automation
        .record_comparison(&observed.render, &observed.intent, matches_git, is_deleting);
    state.automation.healed.observe(&observed.resources, settings, now);

    let Some(diff) = diff.complete() else { return };
    if let Some(snapshot) = &state.snapshot {
        state.automation.rendered(snapshot);
        if let (Some(restore), Some(revision)) = (&definition.restore, &diff.revision) {
            state.automation.restore(
                app,
                restore,
                revision,
                snapshot,
                Restored::of(&diff.resources, matches_git),
            );
        }
    }
    state.caught_up = !is_deleting && state.automation.has_synced(&diff.intent);
    let has_no_status = diff
        .resources
        .iter()
        .filter_map(Resource::present)
        .any(|live| live.no_status);
    state.note_health(has_no_status, now);
}

/// Adds the render's own warnings to a summary, and stops masking values once that is safe.
pub fn record_render(state: &mut AppState, summary: &mut Summary, render: &Render, is_deleting: bool) {
    let conditions = &mut summary.conditions;
    if !render.skipped.is_empty() {
        let message = format!("not manifests, so skipped: {}", some_of(&render.skipped, ", "));
        conditions.push(ConditionType::SkippedFilesNotice.because(message));
    }
    if is_deleting {
        return;
    }
    if !render.warnings.is_empty() {
        conditions.push(ConditionType::ManifestWarning.because(some_of(&render.warnings, "; ")));
    }
    conditions.extend(nondeterministic::warning(&render.nondeterministic));
    // Keep masking until a render with no decrypted values has been fully synced.
    if !render.mask_values && summary.sync == SyncStatus::Synced && state.running().is_none() {
        state.mask_values = false;
    }
}

pub fn hierarchy_role(definition: &AppDefinition, placement: &Placement, diff: &AppDiff) -> HierarchyRole {
    if diff.resources.iter().any(|resource| placement.registers(&resource.key)) {
        HierarchyRole::Parent
    } else if owner::owner(definition).is_some() {
        HierarchyRole::Child
    } else {
        HierarchyRole::None
    }
}

/// Returns the workloads that are scaled by an autoscaler that is not in the render.
pub fn externally_autoscaled(diff: &AppDiff) -> Vec<ObjectKey> {
    let workloads = diff.resources.iter().filter(|resource| {
        let is_in_render = diff
            .desired
            .manifests
            .get(&resource.key)
            .is_some_and(|manifest| manifest.autoscaled);
        !is_in_render && resource.present().is_some_and(|live| live.autoscaled)
    });
    workloads.map(|resource| resource.key.clone()).collect()
}

/// Whether an object in the inventory may still be changed by a write of an older manifest.
pub fn may_be_written(state: &AppState, inventory: &Inventory, cluster: &ClusterKey, key: &ObjectKey) -> bool {
    state.running().is_some()
        || inventory
            .get(cluster, key)
            .is_some_and(|entry| entry.in_doubt.is_some())
}

#[cfg(test)]
mod tests {
    use coracle_protocol::Fault;

    use super::*;
    use crate::{
        diff::Live,
        fixtures::{TestApp, app_diff, at, compared, in_sync, operation, partial_diff},
    };

    #[test]
    fn a_new_command_deepens_the_comparison_and_a_queued_one_does_not() {
        let refresh = |hard, queued| {
            let kind = CommandKind::Refresh { hard };
            Request::Command(Command {
                id: "id".into(),
                by: "dev".into(),
                deadline: at(900),
                kind,
                queued,
            })
        };
        let depth = |request: Request, now| Depth::new([&request].into_iter(), &compared(), now);
        assert_eq!(depth(Request::Recheck, at(1)), Depth::Usual);
        assert_eq!(depth(Request::Recheck, at(0) + FULL_DIFF_INTERVAL), Depth::Daily);
        assert_eq!(depth(refresh(false, false), at(1)), Depth::Requested);
        assert_eq!(depth(refresh(true, false), at(1)), Depth::Hard);
        assert_eq!(depth(refresh(true, true), at(1)), Depth::Usual);
    }

    fn concluded(diff: Diff) -> AppState {
        let mut test = TestApp::new();
        test.diff = diff;
        let conclusion = Conclusion {
            app: &test.app,
            definition: &test.definition,
            diff: &test.diff,
            failure: test.diff.complete().is_none().then(|| Fault::transient("503").into()),
            matches_git: test.inputs().matches_git(),
            began_at: at(1),
        };
        conclude(&mut test.state, conclusion, &Settings::default(), at(2));
        test.state
    }

    #[test]
    fn only_a_complete_comparison_shows_that_the_app_has_caught_up() {
        assert!(concluded(Diff::Complete(app_diff(in_sync()))).caught_up);
        assert!(!concluded(Diff::Complete(app_diff(Live::Absent))).caught_up);
        let offline = concluded(Diff::Offline(app_diff(in_sync())));
        assert!(!offline.caught_up && offline.compared_offline);
    }

    #[test]
    fn a_comparison_that_makes_progress_does_not_back_off() {
        let failures = |diff| concluded(diff).attempt.unwrap().consecutive_failures;
        assert_eq!(failures(partial_diff()), 0);
        assert_eq!(failures(Diff::Failed), 1);
    }

    #[test]
    fn values_stay_masked_while_an_operation_runs() {
        for (operation, is_masked) in [(Some(operation()), true), (None, false)] {
            let mut state = AppState {
                mask_values: true,
                operation,
                ..compared()
            };
            let mut summary = compared().comparison.unwrap().summary;
            record_render(&mut state, &mut summary, &Render::default(), false);
            assert_eq!(state.mask_values, is_masked);
        }
    }
}
