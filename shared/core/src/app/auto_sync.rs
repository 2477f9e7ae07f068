//! Decides whether an app syncs automatically now, later or not at all.
//!
//! [`Automation::next`](super::Automation::next) decides whether a failed sync is retried, and when.

use super::{AppInputs, Next, PlanOptions};
use crate::{
    diff::{AppDiff, Resource},
    spec::project::{Attempted, Closed},
    sync::{Inventory, OperationKind, SyncFlags},
};

#[derive(Debug, PartialEq, Eq)]
pub struct AutoSync {
    pub next: Next,
    /// Why a sync that is needed does not start. The app's status shows it.
    pub deferred: Option<String>,
}

/// Follows the sync policy, unless an ApplicationSet's rollout or a sync window defers the sync.
pub fn decide(inputs: &AppInputs<'_>) -> AutoSync {
    let next = by_policy(inputs);
    if !matches!(next, Next::Start { kind, .. } if kind.applies()) {
        return AutoSync { next, deferred: None };
    }
    let render = inputs.diff.observed().map(|diff| &diff.render);
    if inputs
        .definition
        .provenance
        .rollout
        .as_ref()
        .is_some_and(|rollout| rollout.approved_render.as_ref() != render)
    {
        return AutoSync {
            next: Next::Nothing,
            deferred: Some("it waits for its turn in its set's rollout".into()),
        };
    }
    let Some(Closed { message, until }) = inputs.closed_window(Attempted {
        manual: false,
        running: false,
    }) else {
        return AutoSync { next, deferred: None };
    };
    let when = until.map(|until| format!(", until {until}")).unwrap_or_default();
    AutoSync {
        next: until.map_or(Next::Nothing, Next::At),
        deferred: Some(format!("automatic sync is put off by {message}{when}")),
    }
}

fn by_policy(inputs: &AppInputs<'_>) -> Next {
    let AppInputs {
        app,
        state,
        is_paused,
        now,
        ..
    } = *inputs;
    let Some(diff) = inputs.diff.observed().filter(|_| state.running().is_none()) else {
        return Next::Nothing;
    };
    let automation = &state.automation;
    if !is_paused
        && state
            .compared()
            .is_some_and(|comparison| automation.is_approved(app, comparison, now))
    {
        return Next::Start {
            kind: inputs.confirmation(),
            retry_count: 0,
        };
    }
    let is_unblocked =
        has_released_prunes(diff, inputs.inventory) || diff.resources.iter().any(Resource::lost_autoscaler);
    let kind = match automation.operation_to_start(app, &diff.intent, inputs.is_deleting(), is_paused, is_unblocked) {
        Some(kind) if inputs.diff.complete().is_some() => kind,
        // Git could not be read and may have newer commits, so only self-heal runs, and it prunes nothing.
        Some(OperationKind::Heal { .. }) => OperationKind::Heal { prune: false },
        _ => return Next::Nothing,
    };
    let flags = SyncFlags::default();
    let Some(plan) = inputs.plan(diff, kind, &flags, PlanOptions::default()) else {
        return Next::Nothing;
    };
    match automation.next(app, kind, plan.needed, now) {
        Next::Nothing if !plan.needed => inputs
            .heal_scope(diff, kind, &flags)
            .next_due
            .map_or(Next::Nothing, Next::At),
        next => next,
    }
}

/// Whether a held prune has been released. That must start a sync by itself, because no new commit will.
fn has_released_prunes(diff: &AppDiff, inventory: &Inventory) -> bool {
    diff.resources.iter().any(|resource| {
        let was_held = inventory.held_since(&diff.cluster, &resource.key).is_some();
        was_held && resource.present().is_some_and(|live| live.hold.is_none())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Digest,
        diff::{Diff, Live},
        fixtures::{START_SYNC, SYNC, TestApp, app_diff, at, commit, in_sync},
        spec::{ArgoCdResult, Handover, Rollout},
    };

    #[test]
    fn a_difference_starts_a_sync_unless_the_app_is_paused() {
        let mut test = TestApp::new();
        assert_eq!(
            decide(&test.inputs()),
            AutoSync {
                next: START_SYNC,
                deferred: None
            }
        );
        test.is_paused = true;
        assert_eq!(decide(&test.inputs()).next, Next::Nothing);
        test.is_paused = false;
        test.diff = Diff::Complete(app_diff(in_sync()));
        assert_eq!(decide(&test.inputs()).next, Next::Nothing);
    }

    #[test]
    fn a_rollout_and_a_window_defer_the_sync_and_say_so() {
        let mut test = TestApp::new();
        test.definition.provenance.rollout = Some(Rollout::default());
        assert!(decide(&test.inputs()).deferred.unwrap().contains("rollout"));
        test.definition.provenance.rollout = Some(Rollout {
            approved_render: Some(Digest::default()),
            ..Rollout::default()
        });
        assert_eq!(decide(&test.inputs()).next, START_SYNC);
        test.close_window();
        assert_eq!(decide(&test.inputs()).next, Next::At(at(3660)));
    }

    #[test]
    fn while_git_is_down_only_a_deployed_render_is_restored_and_nothing_is_pruned() {
        let mut test = TestApp::new();
        test.diff = Diff::Offline(app_diff(Live::Absent));
        assert_eq!(decide(&test.inputs()).next, Next::Nothing);
        test.state
            .automation
            .record_comparison(&Digest::default(), &Digest::default(), true, false);
        let heal = Next::Start {
            kind: OperationKind::Heal { prune: false },
            retry_count: 0,
        };
        assert_eq!(decide(&test.inputs()).next, heal);
    }

    /// Returns what automatic sync starts after an import, for an app that differs from Git at commit `1`.
    fn after_import(argo_cd_commit: char, result: ArgoCdResult, self_heal: bool) -> Option<OperationKind> {
        let mut test = TestApp::new();
        test.app.spec.sync_policy.automated.as_mut().unwrap().self_heal = self_heal;
        let handover = Handover {
            deployed: Some((vec![commit(argo_cd_commit).to_string()], result)),
            at: at(1),
            target: Handover::target_of(&test.app),
            ..Handover::default()
        };
        let diff = test.diff.complete().unwrap();
        test.state
            .automation
            .take_over(&handover, &test.app, diff, &diff.render);
        match decide(&test.inputs()).next {
            Next::Start { kind, .. } => Some(kind),
            Next::Nothing | Next::At(_) => None,
        }
    }

    #[test]
    fn an_imported_app_does_only_what_argo_cd_would_have_done_next() {
        use ArgoCdResult::{Drifted, SyncFailed, Synced};
        for result in [Synced, Drifted, SyncFailed] {
            assert_eq!(after_import('1', result, false), None);
            assert_eq!(after_import('0', result, false), Some(SYNC));
        }
        assert_eq!(
            after_import('1', Drifted, true),
            Some(OperationKind::Heal { prune: true })
        );
        assert_eq!(after_import('1', Synced, true), None);
        assert_eq!(after_import('1', SyncFailed, true), None);
    }
}
