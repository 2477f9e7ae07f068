//! The loop of the sync stage: asks what to do next, sends a batch of requests, and saves the progress.

use std::{collections::BTreeSet, time::Duration};

use coracle_core::{
    app::AppState,
    diff::Diff,
    k8s::object::{Manifest, is_crd},
    spec::project::Attempted,
    sync::{
        Action, Interruption, Inventory, NextAction, OperationStatus, Outcome, Progress, Task,
        gate::{self, Gate},
    },
};
use coracle_protocol::{Backoff, ClusterKey, Timestamp};
use coracle_store::StoreError;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};

use super::{
    OpenOperation,
    prune_recheck::{self, PruneDecision, SkippedPrune},
    write::{Effect, Writer},
};
use crate::{
    StepError,
    app::{
        context::{AppContext, Workspace},
        save::AppRecord,
    },
    step::FAN_OUT,
};

/// Before each batch of writes, the step checks whether the app has been changed or paused.
const WRITES_PER_BATCH: usize = 128;
/// A batch waits for its slowest request, so dry runs and reads, which change nothing, go in larger ones.
const CHECKS_PER_BATCH: usize = 512;
const SAVE_INTERVAL: Duration = Duration::from_secs(5);
/// Most waits are over in a moment, so a step that has just made progress polls a few times before it ends.
const POLL_BACKOFF: Backoff = Backoff::new(Duration::from_millis(25), 2, Duration::from_secs(1));
const POLLS: u32 = 6;

/// Returns the outcome if the operation has ended.
pub(super) async fn run(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &mut AppRecord,
    diff: &Diff,
    interruption: Option<&Interruption>,
    open: &mut OpenOperation,
) -> Result<Option<Outcome>, StepError> {
    let step = cx.step;
    let mut saved_at = step.now();
    let mut has_unsaved_progress = false;
    let mut poll_delays = POLL_BACKOFF.delays(if open.operation.status == OperationStatus::Working {
        POLLS
    } else {
        0
    });
    loop {
        let (mut batch, limit) = match next_action(cx, ws, record, diff, interruption, open).await? {
            _ if step.now() >= open.operation.deadline => return Ok(open.operation.timed_out(step.now())),
            NextAction::End(outcome) => return Ok(Some(outcome)),
            NextAction::Wait { on, retrying } => {
                tracing::debug!(on, "the operation waits");
                open.operation.wait(&on, retrying, step.now());
                open.visited.clear();
                let Some(delay) = poll_delays
                    .next()
                    .filter(|_| step.may_wait() && !open.waits_for_many_apps)
                else {
                    return Ok(None);
                };
                tokio::time::sleep(delay).await;
                if retrying {
                    rediscover(cx, ws, &record.state, &open.placement.cluster).await;
                }
                continue;
            }
            NextAction::Write(_) | NextAction::Check(_) if step.time_left().is_zero() => return Ok(None),
            NextAction::Write(_) if Box::pin(has_app_changed(cx, record)).await? => return Ok(None),
            NextAction::Write(batch) => (batch, WRITES_PER_BATCH),
            NextAction::Check(batch) => (batch, CHECKS_PER_BATCH),
        };
        batch.truncate(limit);
        // A worker that takes over must be able to tell which hooks may be in flight.
        if has_unsaved_progress && open.tasks_at(&batch).any(Task::is_hook) {
            open.put_back(step, &mut record.state).await?;
            record.save_progress(step).await?;
        }
        let advanced = send_batch(cx, ws, record, open, &batch).await?;
        if !advanced.is_empty() {
            open.operation.status = OperationStatus::Working;
            poll_delays = POLL_BACKOFF.delays(POLLS);
            has_unsaved_progress = true;
        }
        open.operation.extend_deadline_for_hooks(&open.tasks);
        // A hook's start and its result are saved at once, before anything can delete the hook.
        if open.tasks_at(&advanced).any(Task::is_hook) || step.now().since(saved_at) >= SAVE_INTERVAL {
            open.put_back(step, &mut record.state).await?;
            record.save_progress(step).await?;
            saved_at = step.now();
            has_unsaved_progress = false;
        }
    }
}

async fn next_action(
    cx: &AppContext<'_>,
    ws: &Workspace,
    record: &AppRecord,
    diff: &Diff,
    interruption: Option<&Interruption>,
    open: &mut OpenOperation,
) -> Result<NextAction, StoreError> {
    let attempted = Attempted {
        manual: !open.operation.is_automatic(),
        running: true,
    };
    let closed_window = cx.inputs(ws, record, diff).closed_window(attempted);
    let gate = Gate {
        interruption,
        is_paused: cx.pause.is_some(),
        closed_window: closed_window.as_ref(),
        latest: diff.complete().map(|diff| &*diff.desired),
    };
    let action = gate::next(&mut open.operation, &mut open.tasks, &open.visited, gate, cx.step.now());
    let NextAction::Write(batch) = &action else {
        return Ok(action);
    };
    let has_prunes = open.tasks_at(batch).any(Task::is_prune);
    let Some(session) = ws.session().ok().filter(|_| has_prunes) else {
        return Ok(action);
    };
    let on = match Box::pin(prune_recheck::check(cx, session, record, &open.operation, &open.tasks)).await {
        Ok(PruneDecision::Go(skipped)) => {
            open.skipped_prunes = skipped;
            return Ok(action);
        }
        Ok(PruneDecision::Wait(on)) => on,
        Ok(PruneDecision::WaitForMany(on)) => {
            open.waits_for_many_apps = true;
            on
        }
        Err(error @ StoreError::Unreadable { .. }) => format!("another app's list of objects to be readable ({error})"),
        Err(error) => return Err(error),
    };
    Ok(NextAction::Wait { on, retrying: true })
}

/// Returns whether the app was redefined, paused or resumed. That may stop the operation, and only the next step can
/// act on it.
async fn has_app_changed(cx: &AppContext<'_>, record: &AppRecord) -> Result<bool, StoreError> {
    let latest = cx.step.store.app_versions(&cx.app.name).await?;
    if latest.state.as_deref() != record.saved_version() {
        return Err(StoreError::Conflict);
    }
    let is_redefined = latest.definition.as_ref() != Some(&cx.definition.version);
    Ok(is_redefined || latest.is_paused != cx.pause.is_some())
}

/// Writes or checks the tasks of a batch, for as long as there is time. Returns those whose progress changed.
async fn send_batch(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &mut AppRecord,
    open: &mut OpenOperation,
    batch: &[usize],
) -> Result<BTreeSet<usize>, StoreError> {
    let Ok(mut differ) = cx.differ(ws, record) else {
        open.visited.extend(batch);
        return Ok(BTreeSet::new());
    };
    let impersonating = open.user.as_ref().map(|user| differ.session.impersonating(user));
    differ.session = impersonating.as_ref().unwrap_or(differ.session);
    let snapshot = open.snapshot.as_ref().filter(|_| !cx.is_deleting());
    let writer = Writer {
        differ,
        inventory: &record.inventory,
        desired: &open.desired,
        placement: &open.placement,
        options: snapshot.map_or(&cx.app.options, |snapshot| &snapshot.options),
        operation: &open.operation,
        skipped_prunes: &open.skipped_prunes,
    };
    let jobs: Vec<_> = batch
        .iter()
        .zip(open.tasks_at(batch))
        .map(|(&index, task)| {
            writer
                .work(task)
                .map(move |done| done.map(|effect| (index, effect)))
                .boxed()
        })
        .collect();
    let jobs = stream::iter(jobs)
        .take_until(tokio::time::sleep(cx.step.time_left()))
        .boxed();
    let effects: Vec<_> = jobs.buffer_unordered(FAN_OUT).try_collect().await?;

    let mut advanced = BTreeSet::new();
    let mut has_new_kinds = false;
    for (index, effect) in effects {
        let task = record_effect(ws, &mut record.inventory, open, effect, cx.step.now());
        let Some(stored) = open.tasks.get_mut(index) else {
            continue;
        };
        let has_advanced = std::mem::discriminant(&stored.progress) != std::mem::discriminant(&task.progress);
        if has_advanced {
            advanced.insert(index);
        }
        // A task that has advanced may advance further without a wait.
        if !has_advanced || matches!(task.progress, Progress::Retrying(_) | Progress::Recreating) {
            open.visited.insert(index);
        }
        has_new_kinds |= is_crd(&task.key) && task.is_done();
        *stored = task;
    }
    if has_new_kinds {
        rediscover(cx, ws, &record.state, &open.placement.cluster).await;
    }
    Ok(advanced)
}

/// Updates the inventory and the known objects from one task's result, and returns the task.
fn record_effect(
    ws: &mut Workspace,
    inventory: &mut Inventory,
    open: &mut OpenOperation,
    effect: Effect,
    now: Timestamp,
) -> Task {
    let Effect {
        task,
        written,
        in_doubt,
    } = effect;
    let cluster = &open.placement.cluster;
    if in_doubt {
        inventory.mark_in_doubt(&open.operation, &task, now);
        open.operation.mark_in_doubt(&task, now);
    }
    if let Some((mut resource, has_changed)) = written {
        if open
            .desired
            .manifests
            .get(&resource.key)
            .is_some_and(Manifest::is_tracked)
        {
            inventory.written(cluster, &resource, has_changed, now);
        }
        if let Some(before) = ws.known.resources.get(&resource.key) {
            resource.keep_warnings_from(before);
        }
        ws.known.resources.insert(resource.key.clone(), resource);
    }
    match open
        .skipped_prunes
        .get(&task.key)
        .filter(|_| task.action == Action::Keep)
    {
        Some(SkippedPrune::MovedTo(_)) => inventory.forget(cluster, &task.key),
        Some(SkippedPrune::Held(_)) => inventory.note_hold(cluster, &task.key),
        None => {}
    }
    task
}

/// If discovery fails, a task that needs a new kind reports that the kind is not served, and is retried.
async fn rediscover(cx: &AppContext<'_>, ws: &mut Workspace, state: &AppState, cluster: &ClusterKey) {
    if let Ok(session) = ws.connect(cx, state, cluster).await
        && let Ok(discovery) = session.cluster.discover().await
    {
        session.set_discovery(discovery);
    }
}
