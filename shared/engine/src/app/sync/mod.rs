//! The sync stage: advances the running operation until it ends, must wait, or the step's time is up.

mod apply;
mod cleanup;
mod dependencies;
mod drive;
mod history;
mod hooks;
mod prune;
mod prune_recheck;
mod send;
mod write;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use coracle_core::{
    app::AppState,
    diff::{Diff, Snapshot},
    k8s::object::{Desired, Placement},
    sync::{Action, Interruption, Operation, Outcome, Task, gate},
    util::Blob,
};
use coracle_protocol::{Fault, ObjectKey, Priority, Reason, Subject};
use coracle_store::StoreError;

use self::prune_recheck::SkippedPrune;
pub(super) use self::{
    cleanup::{clean_up, clean_up_hooks, clean_up_old_cluster},
    dependencies::check as check_dependencies,
};
use super::{
    context::{AppContext, Workspace},
    save::{AppRecord, CLUSTER_REPLACED},
};
use crate::{StepError, step::Step};

/// An operation, with the blobs that it points to.
struct OpenOperation {
    operation: Operation,
    placement: Placement,
    /// The user that the operation impersonates.
    user: Option<String>,
    /// `None` for the deletion of an app that was never rendered.
    snapshot: Option<Arc<Snapshot>>,
    desired: Arc<Desired>,
    tasks: Vec<Task>,
    /// The tasks that have been written or checked since the last wait.
    visited: BTreeSet<usize>,
    skipped_prunes: BTreeMap<ObjectKey, SkippedPrune>,
    /// Whether a prune waits for many apps to render. The step then ends without polling.
    waits_for_many_apps: bool,
}

/// Returns whether the operation may have changed the cluster, which makes `diff` stale.
pub(super) async fn run(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &mut AppRecord,
    diff: &Diff,
    interruption: Option<&Interruption>,
) -> Result<bool, StepError> {
    let Some(running) = record.state.running() else {
        return Ok(false);
    };
    cx.step.log_with("operation", running.id.as_str());
    let is_ending = matches!(interruption, Some(Interruption::Now(_)));
    if !is_ending && !Box::pin(dependencies::are_ready(cx, record)).await? {
        return Ok(false);
    }
    let Some(operation) = record.state.running().cloned() else {
        return Ok(false);
    };
    let mut open = match Box::pin(open(cx, ws, record, diff, operation, is_ending)).await {
        Ok(open) => open,
        Err(fault) if fault.transient => {
            if let Some(operation) = record.state.running_mut() {
                operation.halt(&fault.message, cx.step.now());
            }
            return Ok(false);
        }
        Err(fault) => {
            let outcome = Outcome {
                transient: true,
                ..Outcome::failure(Reason::ApplyFailed, &fault.message)
            };
            record.end_operation(cx.step, outcome).await?;
            return Ok(false);
        }
    };
    cx.step.keep_lease().await;
    // This is saved before any hook is created, because a step that cannot load the project may have to clean it up.
    if record.state.impersonated_user != open.user {
        record.state.impersonated_user.clone_from(&open.user);
        record.save_progress(cx.step).await?;
    }
    let before = open.tasks.clone();
    let outcome = Box::pin(drive::run(cx, ws, record, diff, interruption, &mut open)).await?;
    let wrote = open.tasks != before && !open.operation.flags.dry_run;
    if wrote {
        invalidate_reads(cx, ws, &mut record.state, diff, &open, outcome.as_ref());
        recheck_control_namespace(cx.step, &open, &before).await?;
    }
    for (index, task) in open.tasks.iter_mut().enumerate() {
        task.visited = open.visited.contains(&index);
    }
    open.put_back(cx.step, &mut record.state).await?;
    if let Some(outcome) = outcome {
        record.end_operation(cx.step, outcome).await?;
        history::add(cx, record, open)?;
        clean_up_hooks(cx, ws, record).await?;
    }
    Ok(wrote)
}

/// Ends the running operation at once, and saves that.
pub(super) async fn abort(
    cx: &AppContext<'_>,
    ws: &Workspace,
    record: &mut AppRecord,
    outcome: Outcome,
) -> Result<(), StepError> {
    record.end_operation(cx.step, outcome).await?;
    record.save_progress(cx.step).await?;
    Ok(clean_up_hooks(cx, ws, record).await?)
}

/// Ends the running operation, once it has finished what cannot be left half done, such as a migration hook.
/// Returns the interruption if the operation still runs.
pub(super) async fn supersede(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &mut AppRecord,
    diff: &Diff,
    outcome: Outcome,
) -> Result<Option<Interruption>, StepError> {
    let cluster = diff.target().map(|(cluster, _)| cluster);
    if record
        .state
        .running()
        .is_none_or(|operation| operation.cluster.as_ref() != cluster)
    {
        abort(cx, ws, record, outcome).await?;
        return Ok(None);
    }
    let interruption = Interruption::Now(outcome);
    Box::pin(run(cx, ws, record, diff, Some(&interruption))).await?;
    if record.state.running().is_some() {
        return Ok(Some(interruption));
    }
    record.save_progress(cx.step).await?;
    Ok(None)
}

async fn open(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &AppRecord,
    diff: &Diff,
    operation: Operation,
    is_ending: bool,
) -> Result<OpenOperation, Fault> {
    let state = &record.state;
    if let Some(warning) = &state.hook_cleanup_warning
        && !is_ending
        && gate::waits_for_hooks(&operation, &record.pending_hooks)
    {
        return Err(Fault::transient(format!("an earlier operation's hooks ({warning})")));
    }
    let cluster = operation
        .cluster
        .clone()
        .ok_or_else(|| Fault::permanent("the operation has no cluster"))?;
    if ws.connect(cx, state, &cluster).await?.generation() != state.cluster_generation {
        return Err(Fault::permanent(CLUSTER_REPLACED));
    }
    let snapshot = match &operation.snapshot {
        Some(blob) => Some(ws.open_snapshot(cx, blob).await?),
        None => None,
    };
    let deletes_app = operation.kind.deletes_app();
    let checksum = |blob: &Option<Blob<_>>| blob.as_ref().map(|blob| blob.checksum.clone());
    let compared = diff.complete().filter(|diff| {
        let is_same_render = diff.cluster == cluster && checksum(&diff.snapshot) == checksum(&operation.snapshot);
        is_same_render && !deletes_app && !cx.is_deleting() && diff.desired.excluded.is_empty()
    });
    let desired = match (&snapshot, compared) {
        (None, _) => Arc::default(),
        (Some(_), Some(diff)) => Arc::clone(&diff.desired),
        (Some(snapshot), None) => snapshot.desired(&ws.session()?.discovery, deletes_app)?.into(),
    };
    // The project may have changed since the operation began.
    if !is_ending {
        cx.differ(ws, record)?
            .admit(snapshot.as_deref().filter(|_| !deletes_app), &desired)
            .await?;
    }
    let mut tasks = cx
        .step
        .store
        .blob_or_default(cx.step.subject, operation.tasks.as_ref())
        .await?;
    let mut visited = BTreeSet::new();
    for (index, task) in tasks.iter_mut().enumerate() {
        if std::mem::take(&mut task.visited) && !is_ending {
            visited.insert(index);
        }
    }
    // An app that is being deleted may have moved to another cluster since its last render.
    let placement = match &snapshot {
        Some(snapshot) => Placement {
            cluster,
            ..snapshot.placement.clone()
        },
        None => cx.placement(&cluster),
    };
    Ok(OpenOperation {
        operation,
        user: cx.user_to_impersonate(ws.session()?, &placement.namespace)?,
        placement,
        snapshot,
        desired,
        tasks,
        visited,
        skipped_prunes: BTreeMap::new(),
        waits_for_many_apps: false,
    })
}

impl OpenOperation {
    /// Stores the tasks, and puts the operation back in the state for the next save.
    async fn put_back(&mut self, step: &Step<'_>, state: &mut AppState) -> Result<(), StoreError> {
        let tasks = step
            .store
            .put_blob(step.subject, &self.tasks, self.operation.tasks.as_ref())
            .await?;
        self.operation.tasks = Some(tasks);
        state.operation = Some(self.operation.clone());
        Ok(())
    }

    fn tasks_at<'a>(&'a self, indexes: impl IntoIterator<Item = &'a usize>) -> impl Iterator<Item = &'a Task> {
        indexes.into_iter().filter_map(|index| self.tasks.get(*index))
    }
}

/// Forgets the reads that the operation's writes may have made stale.
fn invalidate_reads(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    state: &mut AppState,
    diff: &Diff,
    open: &OpenOperation,
    outcome: Option<&Outcome>,
) {
    state.drop_read_progress();
    ws.known.read.clear();
    let only_applies = |task: &Task| {
        matches!(
            task.action,
            Action::Apply {
                wait_for_health: false,
                ..
            } | Action::CreateNamespace
        )
    };
    if outcome.is_some_and(|outcome| outcome.reason.is_none())
        && open.tasks.iter().all(only_applies)
        && let (Some(diff), Some(attempt)) = (diff.complete(), &state.attempt)
    {
        ws.known.trust_own_writes(&cx.placement(&diff.cluster), attempt.at);
    }
    if open.tasks.iter().any(|task| open.placement.registers(&task.key)) {
        cx.step.require_fresh_reads();
    }
}

/// The next wave's apps often need a Secret that this wave wrote to the control namespace, so it is imported at once.
async fn recheck_control_namespace(step: &Step<'_>, open: &OpenOperation, before: &[Task]) -> Result<(), StoreError> {
    let is_setting = |key: &ObjectKey| {
        key.namespace == step.settings.control_namespace && (key.is("", "Secret") || key.is("", "ConfigMap"))
    };
    let mut written = open
        .tasks
        .iter()
        .zip(before)
        .filter(|(task, earlier)| task.is_done() && !earlier.is_done());
    if open.placement.cluster.is_default() && written.any(|(task, _)| is_setting(&task.key)) {
        let cluster = Subject::Cluster(open.placement.cluster.clone());
        step.store.write(vec![step.store.recheck(&cluster)?]).await?;
        step.engine.wake(Priority::Urgent, [cluster]).await;
    }
    Ok(())
}
