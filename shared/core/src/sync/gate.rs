//! Decides whether a running operation may go on, must wait, or must end.

use std::collections::BTreeSet;

use coracle_protocol::Timestamp;

use super::{
    Interruption, NextAction, Operation, OperationKind, PendingHookCleanup, Progress, Task, failure_so_far,
    final_action, next_action, postpone_prunes,
};
use crate::{k8s::object::Desired, spec::project::Closed};

/// What can stop an operation from outside.
#[derive(Clone, Copy, Default)]
pub struct Gate<'a> {
    pub interruption: Option<&'a Interruption>,
    pub is_paused: bool,
    pub closed_window: Option<&'a Closed>,
    /// What Git asks for now, if that is known. It may be newer than what the operation applies.
    pub latest: Option<&'a Desired>,
}

/// Whether an operation waits for the hooks of earlier operations in its cluster. Repairs do not wait.
pub fn waits_for_hooks(operation: &Operation, pending_hooks: &[PendingHookCleanup]) -> bool {
    let is_plain_heal = matches!(operation.kind, OperationKind::Heal { .. }) && !operation.has_hooks;
    let is_repair = operation.flags.is_auto_rollback || is_plain_heal;
    let shares_cluster = pending_hooks
        .iter()
        .any(|hook| operation.cluster.as_ref() == Some(&hook.cluster));
    shares_cluster && !is_repair && !operation.flags.dry_run
}

/// Returns the operation's next action. `visited` holds the tasks that were written or checked since the last wait.
pub fn next(
    operation: &mut Operation,
    tasks: &mut [Task],
    visited: &BTreeSet<usize>,
    gate: Gate<'_>,
    now: Timestamp,
) -> NextAction {
    if let Some(Interruption::Now(outcome)) = gate.interruption {
        return final_action(tasks, visited).unwrap_or_else(|| NextAction::End(outcome.clone()));
    }
    let halt = halt_reason(operation, gate);
    operation.halted = halt.is_some();
    if let Some(on) = halt {
        let failure = || failure_so_far(tasks).map(NextAction::End);
        return final_action(tasks, visited)
            .or_else(failure)
            .unwrap_or(NextAction::Wait { on, retrying: true });
    }
    let passed_preflight = !tasks
        .iter()
        .any(|task| matches!(task.progress, Progress::Unchecked(_) | Progress::Rejected(_)));
    if passed_preflight && operation.flags.dry_run {
        tasks.iter_mut().for_each(Task::mark_dry_run);
    }
    if gate.interruption.is_some() {
        keep_what_git_wants(tasks, gate.latest);
    }
    postpone_prunes(tasks);
    match (next_action(tasks, visited), gate.interruption) {
        (NextAction::Wait { .. }, Some(Interruption::IfStalled(outcome, limit)))
            if operation.is_stalled(tasks, *limit, now) =>
        {
            NextAction::End(outcome.clone())
        }
        (action, _) => action,
    }
}

/// Returns what the operation must wait for, if a pause or a sync window halts it.
fn halt_reason(operation: &Operation, gate: Gate<'_>) -> Option<String> {
    if gate.is_paused && operation.is_automatic() {
        return Some("`coracle app resume`, as the app is paused".into());
    }
    let obeys_windows = operation.kind.applies() && !operation.flags.dry_run && !operation.flags.repairs_late_write;
    gate.closed_window
        .filter(|_| obeys_windows)
        .map(|closed| format!("a sync window ({})", closed.message))
}

/// A sync that finishes after a newer commit must not delete what that commit brings back.
fn keep_what_git_wants(tasks: &mut [Task], latest: Option<&Desired>) {
    for task in tasks {
        let is_pending_prune = task.is_prune() && task.progress == Progress::Pending;
        if is_pending_prune && latest.is_none_or(|desired| desired.manifests.contains_key(&task.key)) {
            task.keep("kept: a newer commit may want it");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use coracle_protocol::Reason;

    use super::*;
    use crate::{
        fixtures::{at, config_map, desired, operation, prune_task, task},
        sync::Outcome,
    };

    fn action(mut operation: Operation, task: Task, gate: Gate<'_>) -> NextAction {
        next(&mut operation, &mut [task], &BTreeSet::new(), gate, at(100))
    }

    fn superseded() -> Outcome {
        Outcome::failure(Reason::Superseded, "a newer render took its place")
    }

    #[test]
    fn a_pause_halts_only_an_automatic_sync_and_a_window_halts_any() {
        let mut manual = operation();
        manual.initiator.automated = false;
        let writes = |operation, gate| action(operation, task(Progress::Pending), gate) == NextAction::Write(vec![0]);
        let paused = Gate {
            is_paused: true,
            ..Gate::default()
        };
        assert!(writes(operation(), Gate::default()));
        assert!(!writes(operation(), paused));
        assert!(writes(manual.clone(), paused));
        let closed = Closed {
            message: "a freeze".into(),
            until: None,
        };
        assert!(!writes(
            manual,
            Gate {
                closed_window: Some(&closed),
                ..Gate::default()
            }
        ));
    }

    #[test]
    fn a_superseded_operation_still_creates_an_object_that_it_deleted() {
        let interruption = Interruption::Now(superseded());
        let gate = Gate {
            interruption: Some(&interruption),
            ..Gate::default()
        };
        assert_eq!(
            action(operation(), task(Progress::Pending), gate),
            NextAction::End(superseded())
        );
        assert_eq!(
            action(operation(), task(Progress::Recreating), gate),
            NextAction::Write(vec![0])
        );
    }

    #[test]
    fn an_outdated_sync_does_not_prune_what_a_newer_commit_wants() {
        let interruption = Interruption::IfStalled(superseded(), Duration::from_mins(1));
        for (latest, prunes) in [(desired(&[config_map("a")]), false), (desired(&[]), true)] {
            let gate = Gate {
                interruption: Some(&interruption),
                latest: Some(&latest),
                ..Gate::default()
            };
            assert_eq!(
                action(operation(), prune_task(), gate) == NextAction::Write(vec![0]),
                prunes
            );
        }
    }
}
