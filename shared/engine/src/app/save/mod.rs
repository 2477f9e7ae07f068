//! The last stage: saves the app's state, and asks for its next step.

mod commit_status;
mod log;
mod record;

use coracle_core::{
    app::{
        Answer, Failure, Request, admit, auto_sync,
        compare::Depth,
        requeue::{self, Unfinished},
    },
    diff::Diff,
    revision::commit_log::Until,
    spec::{AppDefinition, owner, project_of},
    sync::Outcome,
};
use coracle_protocol::{Priority, Reason};
use coracle_store::{StoreError, Stored, Write, keys};

pub(super) use self::record::{AppRecord, CLUSTER_REPLACED};
use super::{
    context::{AppContext, Workspace},
    sync::clean_up,
};
use crate::{StepError, step::Step};

const DELETES_PER_SAVE: usize = 50;

/// Ends a step that could run. `has_ended` says whether its sync stage ended an operation.
pub(super) async fn run(
    cx: &AppContext<'_>,
    ws: &Workspace,
    record: &mut AppRecord,
    diff: &Diff,
    mut unfinished: Unfinished,
    has_ended: bool,
) -> Result<(), StepError> {
    if cx.inputs(ws, record, diff).is_deletion_complete() {
        return forget(cx.step, record, Some(&cx.definition), &[]).await;
    }
    let virtual_resources = ws.session().ok().and_then(|session| session.virtual_resources.as_ref());
    unfinished.retry_soon |= virtual_resources.is_some_and(|resources| resources.has_unconfirmed_status());
    // A late write may have landed while the operation ran, on an object that it had no task for.
    unfinished.retry_soon |= has_ended && record.inventory.has_in_doubt_writes();

    let auto_sync = auto_sync::decide(&cx.inputs(ws, record, diff));
    record.state.deferred = auto_sync.deferred;
    let due = requeue::after_step(&cx.inputs(ws, record, diff), auto_sync.next, unfinished);
    record.finish(cx.step, due).await?;
    // An entry too many is harmless, so a failure is ignored. The daily comparison removes the entries that are left.
    if record.may_be_indexed || cx.depth == Depth::Daily {
        let store = cx.step.store;
        Box::pin(store.remove_if_settled(cx.step.lease, &record.name, &record.state))
            .await
            .ok();
    }
    if cx.depth == Depth::Daily {
        record.collect_garbage(cx.step).await?;
    }
    Ok(())
}

/// Ends a step that could compare and apply nothing. The status and the answer to each command say why.
pub(super) async fn blocked(
    step: &Step<'_>,
    record: &mut AppRecord,
    definition: &AppDefinition,
    inbox: &[Stored<Request>],
    failure: Failure,
) -> Result<(), StepError> {
    for request in inbox {
        if !admit::keeps_request(&failure, &request.value, step.now()) {
            refuse(step, record, request, &failure.fault().message)?;
        }
    }
    if let Some(outcome) = record
        .state
        .running()
        .and_then(|operation| operation.timed_out(step.now()))
    {
        record.end_operation(step, outcome).await?;
    }
    if step.crash_backoff.is_none() && record.inventory_error.is_none() {
        clean_up(step, record, None).await?;
    }
    // Fast-forward before the failure is recorded, because a failing app is not fast-forwarded. Otherwise the commits
    // that the app has already passed would get the commit status of its recovery. A child stays where it is, or it would
    // not wait for its ancestors when it recovers.
    if owner::owner(definition).is_none() {
        let commit_logs = step.commit_logs(record.state.followed()).await;
        record
            .state
            .fast_forward(&commit_logs.unwrap_or_default(), Until::Latest);
    }

    let now = step.now();
    admit::block(&mut record.state, definition, failure, now);
    let backoff_until = step.crash_backoff.as_ref().map(|backoff| backoff.until);
    let due = requeue::after_blocked(&record.state, backoff_until, step.settings, now);
    record.finish(step, due).await
}

/// Removes the app from the table. It deletes none of the app's objects.
pub(super) async fn forget(
    step: &Step<'_>,
    record: &mut AppRecord,
    definition: Option<&Stored<AppDefinition>>,
    inbox: &[Stored<Request>],
) -> Result<(), StepError> {
    const DELETED: &str = "the app was deleted";
    record
        .end_operation(step, Outcome::failure(Reason::Terminated, DELETED))
        .await?;
    // There is only one attempt, because an app must be deletable when its cluster is gone for good.
    clean_up(step, record, None).await?;
    let name = record.name.clone();
    record.pending.push(Write::delete(&keys::pauses().item(&name)));
    record.pending.push(Write::delete(&keys::imported_objects(&name)));
    record.pending.push(Write::delete(&keys::unsettled(&name)));
    let membership = definition.map(|definition| keys::members(project_of(&definition.value.manifest)).item(&name));
    record.pending.extend(membership.as_ref().map(Write::delete));
    for request in inbox {
        refuse(step, record, request, DELETED)?;
    }
    let may_leave_requests = !record.has_room_for_request();
    // If the app has been defined again meanwhile, this fails the save, and the app stays.
    record
        .pending
        .push(Write::delete(&keys::apps().item(&name)).if_unchanged(definition));
    record.delete(step).await?;
    if may_leave_requests {
        step.engine.wake(Priority::Urgent, [step.subject.clone()]).await;
    }

    let history = keys::history(&name);
    for entries in step.store.list(&history).await?.chunks(DELETES_PER_SAVE) {
        let deletes = entries.iter().map(|entry| Write::delete(&history.item(&entry.key)));
        step.store.save(step.lease, deletes.collect()).await?;
    }
    record.collect_garbage(step).await
}

/// A request that the save has no room for stays in the inbox.
fn refuse(step: &Step<'_>, record: &mut AppRecord, request: &Stored<Request>, why: &str) -> Result<(), StoreError> {
    if !record.has_room_for_request() {
        return Ok(());
    }
    record.pending.push(step.consume(request));
    if let Request::Command(command) = &request.value {
        record.pending.push(
            step.store
                .answer(step.subject, &command.id, &Answer::Refused(why.to_owned()))?,
        );
    }
    Ok(())
}
