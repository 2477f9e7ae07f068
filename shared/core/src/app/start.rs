//! Builds an operation, with the inventory entries and the pin that are saved before its first write.

use coracle_protocol::Initiator;

use super::{AppInputs, AppState, Command, Pin, PinCause, PlanOptions};
use crate::{
    diff::{AppDiff, Diff, StatedFields, is_installed},
    spec::App,
    sync::{Action, Entry, Inventory, Operation, OperationKind, OperationStatus, SyncFlags, Task},
};

#[derive(Debug)]
pub struct StartRequest<'a> {
    pub kind: OperationKind,
    pub flags: SyncFlags,
    pub retry_count: u32,
    pub command: Option<&'a Command>,
    /// The comparison with another revision, which is applied in place of the app's own.
    pub revision_override: Option<AppDiff>,
    /// If set, a revision override pins the app, with this cause and explanation.
    pub pin: Option<(PinCause, String)>,
}

impl StartRequest<'_> {
    pub fn automatic(kind: OperationKind, retry_count: u32) -> Self {
        Self {
            kind,
            flags: SyncFlags::default(),
            retry_count,
            command: None,
            revision_override: None,
            pin: None,
        }
    }

    /// The comparison that the operation is planned from. Only a heal may use the stored render.
    pub fn planned_from<'d>(&'d self, own: &'d Diff) -> Option<&'d AppDiff> {
        let is_heal = matches!(self.kind, OperationKind::Heal { .. });
        self.revision_override
            .as_ref()
            .or(if is_heal { own.observed() } else { own.complete() })
    }
}

/// Returns the operation and its tasks. The tasks are `None` if the app could not be compared.
pub fn build(inputs: &AppInputs<'_>, request: &StartRequest<'_>, id: String) -> (Operation, Option<Vec<Task>>) {
    let AppInputs { app, state, now, .. } = *inputs;
    let StartRequest {
        kind,
        ref flags,
        retry_count,
        command,
        ..
    } = *request;
    let diff = request.planned_from(inputs.diff);
    let options = PlanOptions {
        suffix: id.get(..7).unwrap_or(&id),
        retry_count,
        is_manual: command.is_some(),
    };
    let plan = diff.and_then(|diff| inputs.plan(diff, kind, flags, options));
    // If the app's own revision does not render, an override replaces the last render that succeeded.
    let own_render = inputs
        .diff
        .complete()
        .map(|own| &own.render)
        .or(state.snapshot.as_ref().map(|last| &last.render));
    let deploys_own_revision = kind.is_sync() && !flags.dry_run && !flags.revision_override;
    let has_hooks = !flags.dry_run && plan.as_ref().is_some_and(|plan| plan.tasks.iter().any(Task::is_hook));
    // A heal's install hooks may need the dependencies. While Git cannot be read, those may never be Synced.
    let installs_again = has_hooks && matches!(kind, OperationKind::Heal { .. }) && inputs.diff.complete().is_some();
    let operation = Operation {
        id,
        kind,
        flags: flags.clone(),
        initiator: initiator(inputs, request),
        commands: command.iter().map(|command| command.id.clone()).collect(),
        revision: diff.and_then(|diff| diff.revision.clone()),
        commit: state
            .commits
            .last()
            .filter(|_| !flags.revision_override && diff.is_some())
            .cloned(),
        cluster: diff.map(|diff| diff.cluster.clone()),
        render: own_render.cloned().unwrap_or_default(),
        intent: diff.map(|diff| diff.intent.clone()).unwrap_or_default(),
        complete: plan.as_ref().is_some_and(|plan| plan.complete),
        has_hooks,
        waits_for_dependencies: (deploys_own_revision || installs_again) && !app.depends_on.is_empty(),
        halted: false,
        in_doubt: None,
        retry_count,
        started_at: now,
        deadline: now + app.sync_timeout,
        snapshot: diff.and_then(|diff| diff.snapshot.clone()),
        tasks: None,
        status: OperationStatus::Working,
    };
    (operation, plan.map(|plan| plan.tasks))
}

fn initiator(inputs: &AppInputs<'_>, request: &StartRequest<'_>) -> Initiator {
    let requester = request.command.map(|command| &command.by);
    let deleter = inputs.definition.deletion.as_ref().map(|deletion| &deletion.by);
    let retries_manual_sync = request.retry_count > 0 && inputs.app.automated().is_none();
    let first_requester = inputs.state.automation.retrying_for().filter(|_| retries_manual_sync);
    let username = requester.or(deleter).or(first_requester).cloned();
    Initiator {
        automated: username.is_none(),
        username,
    }
}

/// Records the objects and fields that a task will write. Without that, a crash after the write would leave an object
/// that no later sync knows to prune. `exists` says whether the object was last seen in the cluster.
pub fn record_task(
    inventory: &mut Inventory,
    stated: &mut Option<StatedFields>,
    operation: &Operation,
    task: &Task,
    diff: &AppDiff,
    exists: bool,
) {
    let Task {
        key,
        api_version,
        action,
        ..
    } = task;
    let now = operation.started_at;
    match (action, diff.desired.manifests.get(key)) {
        _ if operation.flags.dry_run => {}
        (Action::Apply { .. }, Some(manifest)) => {
            stated.get_or_insert_default().add(&diff.cluster, manifest);
            if manifest.is_tracked() {
                let uid = inventory
                    .get(&diff.cluster, key)
                    .and_then(|entry| entry.uid.clone())
                    .filter(|_| exists);
                inventory.record(&diff.cluster, key, Entry::new(api_version, uid, now));
            }
        }
        (Action::Hook { index, .. }, None) => {
            let has_fixed_name = diff.desired.hooks.get(*index).is_some_and(|hook| !hook.is_generated());
            if has_fixed_name && !operation.kind.deletes_app() {
                inventory.record(
                    &diff.cluster,
                    key,
                    Entry {
                        hook: true,
                        ..Entry::new(api_version, None, now)
                    },
                );
            }
        }
        _ => {}
    }
}

/// Makes `operation` the app's running operation.
pub fn begin(
    state: &mut AppState,
    app: &App,
    operation: Operation,
    tasks: &[Task],
    diff: &AppDiff,
    pin: Option<(PinCause, String)>,
) {
    let flags = &operation.flags;
    if !flags.dry_run && !flags.repairs_late_write {
        state.deployed = None;
    }
    state.automation.started(
        &operation,
        tasks,
        is_installed(&diff.resources, &app.spec.destination.namespace),
    );
    if operation.kind.is_confirmed() {
        state.automation.approval = app.deletion_approved;
    }
    let leaves_git = diff.render != operation.render && !flags.dry_run;
    if leaves_git && let (Some(to), Some((cause, why))) = (diff.revision.clone(), pin) {
        let files_digest = state
            .snapshot
            .as_ref()
            .map(|last| last.files_digest.clone())
            .unwrap_or_default();
        state.automation.pin = Some(Pin {
            to,
            render: operation.render.clone(),
            files_digest,
            edited: None,
            cause,
            why,
        });
    }
    if operation.kind.is_sync() && flags.is_whole() {
        state.caught_up = false;
    }
    state.operation = Some(operation);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Digest,
        diff::Live,
        fixtures::{SYNC, TestApp, app_diff, commit, digest},
    };

    #[test]
    fn an_object_enters_the_inventory_before_it_is_written_but_not_in_a_dry_run() {
        for dry_run in [true, false] {
            let mut test = TestApp::new();
            let mut request = StartRequest::automatic(SYNC, 0);
            request.flags.dry_run = dry_run;
            let (operation, tasks) = build(&test.inputs(), &request, "id".into());
            record_task(
                &mut test.inventory,
                &mut None,
                &operation,
                &tasks.unwrap()[0],
                &app_diff(Live::Absent),
                false,
            );
            assert_eq!(test.inventory.is_empty(), dry_run);
        }
    }

    #[test]
    fn only_a_heal_is_planned_from_the_stored_render() {
        let mut test = TestApp::new();
        test.diff = Diff::Offline(app_diff(Live::Absent));
        let has_tasks = |kind| {
            build(&test.inputs(), &StartRequest::automatic(kind, 0), "id".into())
                .1
                .is_some()
        };
        assert!(has_tasks(OperationKind::Heal { prune: false }));
        assert!(!has_tasks(SYNC));
    }

    #[test]
    fn a_rollback_pins_the_app_only_if_it_deploys_another_render() {
        for (render, pinned_to) in [(digest("older"), Some(commit('0'))), (Digest::default(), None)] {
            let mut test = TestApp::new();
            let diff = AppDiff {
                render,
                revision: Some(commit('0')),
                ..app_diff(Live::Absent)
            };
            let request = StartRequest {
                revision_override: Some(diff.clone()),
                ..StartRequest::automatic(SYNC, 0)
            };
            let (operation, _) = build(&test.inputs(), &request, "id".into());
            begin(
                &mut test.state,
                &test.app,
                operation,
                &[],
                &diff,
                Some((PinCause::Rollback, String::new())),
            );
            assert_eq!(test.state.automation.pin.map(|pin| pin.to), pinned_to);
        }
    }
}
