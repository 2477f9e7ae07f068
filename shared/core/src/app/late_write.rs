//! Decides whether to repair a late write.
//!
//! A worker can be frozen with a write in flight, and send it after its lease has expired and a newer sync has ended.
//! Such a write is undone whatever the app's sync policy says.

use std::time::Duration;

use super::{AppInputs, AppState, Deployed, PlanOptions, start::StartRequest};
use crate::{
    diff::{AppDiff, Resource},
    sync::{Inventory, OperationKind, SyncFlags},
};

pub const RETRY_DELAY: Duration = Duration::from_secs(30);

pub fn is_possible(state: &AppState, inventory: &Inventory) -> bool {
    inventory.has_in_doubt_writes() && state.running().is_none()
}

/// Returns what a repair would restore. A cluster that matches Git is treated as if it had just been synced.
pub fn deployed(inputs: &AppInputs<'_>) -> Option<Deployed> {
    let last = inputs.state.deployed.as_ref();
    let is_at_other_revision = inputs.state.automation.pin.is_some() || last.is_some_and(|last| last.revision_override);
    match inputs.diff.complete() {
        Some(AppDiff {
            snapshot: Some(snapshot),
            revision,
            ..
        }) if !is_at_other_revision && inputs.matches_git() => {
            let was_pruned = last.is_some_and(|last| last.prune);
            Some(Deployed {
                snapshot: snapshot.clone(),
                revision: revision.clone(),
                prune: inputs.app.automated().map_or(was_pruned, |policy| policy.prune),
                revision_override: false,
                restored_at: last.map(|last| last.restored_at).unwrap_or_default(),
            })
        }
        _ => last.cloned(),
    }
}

pub fn may_repair(inputs: &AppInputs<'_>) -> bool {
    !inputs.diff.is_partial() && !inputs.is_paused && !inputs.is_deleting()
}

#[derive(Debug)]
pub enum Repair {
    NotNeeded,
    /// Check again after [`RETRY_DELAY`].
    Later,
    Start(Box<StartRequest<'static>>),
}

/// Decides whether a repair is needed. `diff` compares the `deployed` render with the cluster.
pub fn decide(inputs: &AppInputs<'_>, deployed: &Deployed, mut diff: AppDiff) -> Repair {
    let is_complete = !diff.resources.iter().any(Resource::is_unknown);
    diff.resources
        .retain(|resource| inputs.inventory.suspects(&diff.cluster, resource));
    let kind = OperationKind::Heal {
        prune: is_complete && deployed.prune && inputs.prunes(),
    };
    let flags = SyncFlags {
        revision_override: true,
        repairs_late_write: true,
        ..SyncFlags::default()
    };
    if !inputs
        .plan(&diff, kind, &flags, PlanOptions::default())
        .is_some_and(|plan| plan.needed)
    {
        return if is_complete { Repair::NotNeeded } else { Repair::Later };
    }
    if inputs.now.since(deployed.restored_at) < RETRY_DELAY {
        return Repair::Later;
    }
    diff.revision.clone_from(&deployed.revision);
    diff.snapshot = Some(deployed.snapshot.clone());
    Repair::Start(Box::new(StartRequest {
        flags,
        revision_override: Some(diff),
        ..StartRequest::automatic(kind, 0)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        diff::{Diff, Live},
        fixtures::{TestApp, app_diff, at, in_sync, operation, prune_task},
        sync::Entry,
    };

    #[test]
    fn only_an_object_with_a_write_in_doubt_is_repaired_and_not_twice_in_a_row() {
        let mut test = TestApp::new();
        assert!(deployed(&test.inputs()).is_none());
        test.diff = Diff::Complete(app_diff(in_sync()));
        let deployed = deployed(&test.inputs()).unwrap();
        let repair = |test: &TestApp, deployed: &Deployed| decide(&test.inputs(), deployed, app_diff(Live::Absent));
        assert!(matches!(repair(&test, &deployed), Repair::NotNeeded));

        let task = prune_task();
        test.inventory.record(
            &app_diff(Live::Absent).cluster,
            &task.key,
            Entry::new("v1", None, at(0)),
        );
        test.inventory.mark_in_doubt(&operation(), &task, at(0));
        assert!(is_possible(&test.state, &test.inventory));
        assert!(matches!(repair(&test, &deployed), Repair::Start(_)));
        let just_repaired = Deployed {
            restored_at: at(99),
            ..deployed
        };
        assert!(matches!(repair(&test, &just_repaired), Repair::Later));
    }
}
