//! What an operation does next. It depends on the saved tasks alone, so any worker can go on from any save.

use std::collections::BTreeSet;

use coracle_protocol::Reason;

use super::{Action, Outcome, Progress, Task, Tier, task::DEGRADED};
use crate::text::some_of;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Move {
    /// Send these tasks' writes, side by side.
    Write(Vec<usize>),
    /// Look whether these tasks' objects are healthy or gone.
    Check(Vec<usize>),
    /// Nothing more can be done now. With `retrying`, it waits for a fault to pass.
    Wait {
        on: String,
        retrying: bool,
    },
    End(Outcome),
}

fn holds_wave(task: &Task) -> bool {
    !task.is_done() && !matches!(task.action, Action::Prune { lingering: true, .. })
}

/// `visited` holds the tasks that were written or checked since the last wait.
pub fn next_move(tasks: &[Task], visited: &BTreeSet<usize>) -> Move {
    let Some(wave) = tasks.iter().filter(|task| holds_wave(task)).map(|task| task.wave).min() else {
        return Move::End(Outcome::success(tally(tasks)));
    };
    let open: Vec<_> = tasks.iter().enumerate().filter(|(_, task)| task.wave == wave && !task.is_done()).collect();
    let fresh = || open.iter().copied().filter(|(index, _)| !visited.contains(index));

    // One failed apply does not stop the rest of its wave, but nothing is built on, or pruned after, an open task.
    let first_open = open.iter().map(|(_, task)| task.tier).min();
    let foundation_open = open.iter().any(|(_, task)| task.tier == Tier::Foundation);
    let blocked = |task: &Task| {
        (foundation_open && task.tier > Tier::Foundation)
            || (task.tier >= Tier::PruneAfterCustom && first_open < Some(task.tier))
    };
    let writable = || {
        fresh().filter(|(_, task)| matches!(task.progress, Progress::Pending | Progress::Retrying(_)) && !blocked(task))
    };
    if let Some(tier) = writable().map(|(_, task)| task.tier).min() {
        return Move::Write(writable().filter(|(_, task)| task.tier == tier).map(|(index, _)| index).collect());
    }
    if let Some(outcome) = failure(tasks) {
        return Move::End(outcome);
    }
    let settling: Vec<_> =
        fresh().filter(|(_, task)| matches!(task.progress, Progress::Settling(_))).map(|(index, _)| index).collect();
    if !settling.is_empty() {
        return Move::Check(settling);
    }
    let waits = open.iter().filter_map(|(_, task)| match &task.progress {
        Progress::Retrying(cause) | Progress::Settling(cause) => Some(format!("{} ({cause})", task.key)),
        _ => None,
    });
    let retrying = open.iter().any(|(_, task)| matches!(task.progress, Progress::Retrying(_)));
    Move::Wait { on: some_of(waits, ", "), retrying }
}

fn failure(tasks: &[Task]) -> Option<Outcome> {
    let failed = tasks.iter().filter_map(|task| match &task.progress {
        Progress::Failed(fault) => Some((task, fault)),
        _ => None,
    });
    let reason = match failed.clone().next()? {
        (Task { action: Action::Prune { .. }, .. }, _) => Reason::PruneFailed,
        (_, fault) if fault.message.starts_with(DEGRADED) => Reason::Degraded,
        _ => Reason::ApplyFailed,
    };
    let message = some_of(failed.clone().map(|(task, fault)| format!("{}: {fault}", task.key)), "; ");
    Some(Outcome { passing: failed.into_iter().all(|(_, fault)| fault.passing), ..Outcome::failure(reason, &message) })
}

fn tally(tasks: &[Task]) -> String {
    let count = |wanted: fn(&Task) -> bool| tasks.iter().filter(|task| wanted(task)).count();
    let counts = [
        ("applied", count(|task| matches!(task.action, Action::Apply { .. }))),
        ("pruned", count(|task| matches!(task.action, Action::Prune { .. }) && task.is_done())),
        ("kept", count(|task| task.action == Action::Keep)),
        ("still being deleted", count(|task| !task.is_done())),
    ];
    let parts: Vec<_> =
        counts.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!("{count} {what}")).collect();
    if parts.is_empty() { "nothing to change".into() } else { parts.join(", ") }
}
