//! Decides what an operation does next. Only the saved tasks matter, so any worker can resume from any save.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::{Fault, Reason};

use super::{Action, Cause, Outcome, Progress, Task, Tier, task::RECREATING};
use crate::{diff::dropped_fields_warning, k8s::object::hook::Phase, util::text::some_of};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NextAction {
    /// Send these tasks' writes concurrently.
    Write(Vec<usize>),
    /// Dry-run these tasks, or check whether their objects are healthy, gone or finished.
    Check(Vec<usize>),
    /// Nothing more can be done now. With `retrying`, the operation waits for a transient error to clear.
    Wait {
        on: String,
        retrying: bool,
    },
    End(Outcome),
}

/// Some of the tasks, by their index in the plan.
type Open<'a> = BTreeMap<usize, &'a Task>;

fn select(tasks: &[Task], wanted: impl Fn(&Task) -> bool) -> Open<'_> {
    tasks.iter().enumerate().filter(|(_, task)| wanted(task)).collect()
}

/// Returns the next action. `visited` holds the tasks that were written or checked since the last wait.
pub fn next_action(tasks: &[Task], visited: &BTreeSet<usize>) -> NextAction {
    let unchecked = select(tasks, |task| matches!(task.progress, Progress::Unchecked(_)));
    if !unchecked.is_empty() {
        return NextAction::Check(unchecked.into_keys().collect());
    }
    if tasks.iter().any(|task| matches!(task.progress, Progress::Rejected(_))) {
        return NextAction::End(failure(tasks));
    }
    let holds_wave = |task: &&Task| !task.is_done() && !matches!(task.action, Action::Prune { lingering: true, .. });
    let Some(wave) = tasks
        .iter()
        .filter(|task| task.phase != Phase::SyncFail)
        .filter(holds_wave)
        .map(Task::phase_and_wave)
        .min()
    else {
        return NextAction::End(success(tasks));
    };
    let open = select(tasks, |task| task.phase_and_wave() == wave && !task.is_done());
    if !open.values().any(|task| task.has_failed()) {
        return write(&open, visited).unwrap_or_else(|| watch(&open, visited));
    }
    // One failed apply does not stop the rest of its wave from being tried once. Then the SyncFail hooks run.
    let tried: BTreeSet<_> = select(tasks, |task| {
        !matches!(task.progress, Progress::Pending | Progress::PreflightDeferred(_))
    })
    .into_keys()
    .collect();
    let on_failure = select(tasks, |task| {
        task.progress == Progress::Recreating
            || (task.phase == Phase::SyncFail && !task.is_done() && !task.has_failed())
    });
    match write(&open, &tried).or_else(|| write(&on_failure, visited)) {
        Some(writes) => writes,
        None if on_failure.is_empty() => NextAction::End(failure(tasks)),
        None => watch(&on_failure, visited),
    }
}

/// Returns the next action of an operation that may start nothing more. It only waits for a running hook, and creates
/// again an object that it deleted for that purpose. Returns `None` if there is neither.
pub fn final_action(tasks: &[Task], visited: &BTreeSet<usize>) -> Option<NextAction> {
    let begun = select(tasks, |task| {
        task.progress == Progress::Recreating || (task.is_hook() && task.is_under_way())
    });
    let busy = begun
        .values()
        .any(|task| matches!(task.progress, Progress::Running { .. } | Progress::Recreating));
    Some(write(&begun, visited).unwrap_or_else(|| watch(&begun, visited)))
        .filter(|next| busy || !matches!(next, NextAction::Wait { .. }))
}

/// Returns the writes of the lowest tier that can be written. An unfinished task blocks the tiers that depend on it.
fn write(open: &Open<'_>, visited: &BTreeSet<usize>) -> Option<NextAction> {
    let first_open = open.values().map(|task| task.tier).min();
    let foundation_open = open.values().any(|task| task.tier == Tier::Foundation);
    // A hook must not run before the earlier tiers of its wave are written.
    let first_unwritten = open
        .values()
        .filter(|task| !task.is_under_way())
        .map(|task| task.tier)
        .min();
    let blocked = |task: &Task| {
        (foundation_open && task.tier > Tier::Foundation)
            || (task.tier >= Tier::PruneAfterCustom && first_open < Some(task.tier))
            || (task.is_hook() && first_unwritten < Some(task.tier))
    };
    let writable = open.iter().filter(|(index, task)| {
        !visited.contains(*index)
            && matches!(
                task.progress,
                Progress::Pending | Progress::PreflightDeferred(_) | Progress::Retrying(_) | Progress::Recreating
            )
            && !blocked(task)
    });
    let tier = writable.clone().map(|(_, task)| task.tier).min()?;
    Some(NextAction::Write(
        writable
            .filter(|(_, task)| task.tier == tier)
            .map(|(index, _)| *index)
            .collect(),
    ))
}

fn watch(open: &Open<'_>, visited: &BTreeSet<usize>) -> NextAction {
    let unseen = open
        .iter()
        .filter(|(index, task)| task.is_under_way() && !visited.contains(*index));
    let unseen: Vec<_> = unseen.map(|(index, _)| *index).collect();
    if !unseen.is_empty() {
        return NextAction::Check(unseen);
    }
    let waits = open.values().filter_map(|task| match &task.progress {
        Progress::Retrying(cause) | Progress::Settling(cause) => Some(format!("{} ({cause})", task.key)),
        Progress::Recreating => Some(format!("{} ({RECREATING})", task.key)),
        Progress::Running { .. } => Some(format!("{} (the hook is running)", task.key)),
        _ => None,
    });
    let retrying = open.values().any(|task| matches!(task.progress, Progress::Retrying(_)));
    NextAction::Wait {
        on: some_of(waits, ", "),
        retrying,
    }
}

/// Returns the tasks that a worker may have been writing after it saved `tasks`. It saves before it creates a hook.
pub fn maybe_in_flight(tasks: &[Task]) -> impl Iterator<Item = &Task> {
    let open = tasks.iter().filter(|task| task.writes() && !task.is_done());
    let wave = open.clone().map(Task::phase_and_wave).min();
    let failing = tasks.iter().any(Task::has_failed);
    let reached = move |task: &Task| {
        if task.phase == Phase::SyncFail {
            failing
        } else {
            Some(task.phase_and_wave()) == wave
        }
    };
    open.filter(move |task| !task.is_under_way() && !task.has_failed() && (!task.is_hook() || reached(task)))
}

/// Returns the failure if a task has failed, so that a halted operation reports it instead of timing out.
pub fn failure_so_far(tasks: &[Task]) -> Option<Outcome> {
    tasks.iter().any(Task::has_failed).then(|| failure(tasks))
}

fn failure(tasks: &[Task]) -> Outcome {
    let failed: Vec<(&Task, &Fault)> = tasks
        .iter()
        .filter_map(|task| match &task.progress {
            Progress::Failed(fault) | Progress::Rejected(fault) => Some((task, fault)),
            _ => None,
        })
        .collect();
    let causes = || failed.iter().filter(|(task, _)| task.phase != Phase::SyncFail);
    let reason = match causes().next() {
        _ if causes().any(|(task, fault)| task.is_hook() && !fault.transient && task.has_failed()) => {
            Reason::HookFailed
        }
        Some((task, _)) if task.is_prune() => Reason::PruneFailed,
        Some((task, _)) if task.cause == Some(Cause::Degraded) => Reason::Degraded,
        _ => Reason::ApplyFailed,
    };
    let message = some_of(
        failed.iter().map(|(task, fault)| format!("{}: {fault}", task.key)),
        "; ",
    );
    Outcome {
        transient: causes().all(|(_, fault)| fault.transient),
        ..Outcome::failure(reason, &message)
    }
}

fn success(tasks: &[Task]) -> Outcome {
    let count = |wanted: fn(&Task) -> bool| tasks.iter().filter(|task| wanted(task)).count();
    let counts = [
        ("applied", count(|task| matches!(task.action, Action::Apply { .. }))),
        ("pruned", count(|task| task.is_prune() && task.is_done())),
        ("run as hooks", count(|task| task.is_hook() && task.is_done())),
        ("kept", count(|task| task.action == Action::Keep)),
        ("still being deleted", count(|task| !task.is_hook() && !task.is_done())),
    ];
    let parts: Vec<_> = counts
        .iter()
        .filter(|(_, count)| *count > 0)
        .map(|(what, count)| format!("{count} {what}"))
        .collect();
    let passed = tasks.iter().filter_map(|task| match &task.progress {
        Progress::Passed(why) => Some(format!("{}: {why}", task.key)),
        // A hook is never compared, so no comparison warns about it.
        _ if task.is_hook() => {
            let dropped = dropped_fields_warning(&task.dropped_fields).unwrap_or_default();
            let warning = task.warnings.appended_to(&dropped);
            (!warning.is_empty()).then(|| format!("{}: {warning}", task.key))
        }
        _ => None,
    });
    let warning = Some(coracle_protocol::shorten(&some_of(passed, "; "))).filter(|text| !text.is_empty());
    Outcome {
        warning,
        ..Outcome::success(if parts.is_empty() {
            "nothing to change".into()
        } else {
            parts.join(", ")
        })
    }
}
