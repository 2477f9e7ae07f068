//! An app's step: load, compare, start what is asked for, sync, save.
//!
//! Each stage calls Git, the cluster or the table, and asks `coracle_core::app` or `coracle_core::sync` what to do.
//! Three rules make a crash at any point safe:
//!
//! - The inbox is read before the definition. A command leaves the inbox in the save that starts or answers it.
//! - An operation and its inventory entries are saved before its first write. Its tasks are saved before and after
//!   each hook starts.
//! - An operation's end is saved together with the comparison that follows it.

mod commands;
pub(crate) mod compare;
mod context;
mod load;
mod orphans;
mod postpone;
mod save;
mod sync;

use coracle_protocol::AppName;

use self::{
    context::{AppContext, Workspace},
    load::Admission,
    save::AppRecord,
};
use crate::{
    StepError,
    step::{Step, stage},
};

pub(crate) async fn run(step: &Step<'_>, name: &AppName) -> Result<(), StepError> {
    let (admission, mut record) = stage("load", load::run(step, name)).await?;
    match admission {
        Admission::Ready(cx) => Box::pin(reconcile(&cx, &mut record)).await,
        Admission::Blocked {
            definition,
            inbox,
            failure,
        } => stage("save", save::blocked(step, &mut record, &definition, &inbox, failure)).await,
        Admission::Deleted { definition, inbox } => {
            stage("save", save::forget(step, &mut record, definition.as_ref(), &inbox)).await
        }
    }
}

async fn reconcile(cx: &AppContext<'_>, record: &mut AppRecord) -> Result<(), StepError> {
    if let Some(until) = Box::pin(postpone::until(cx, record)).await {
        return Box::pin(record.postpone(cx.step, until)).await;
    }
    let ws = &mut Workspace::load(cx, &record.state).await;
    // A rollback needs no Git, so it must not wait for a slow host.
    if cx.inbox.iter().any(|request| request.value.is_rollback()) {
        cx.step.deferral.forbid();
    }
    let mut diff = stage("compare", compare::run(cx, ws, record, cx.depth)).await;
    cx.step.deferral.forbid();
    let handled = stage("commands", commands::run(cx, ws, record, &diff)).await?;

    let was_running = record.state.running().is_some();
    let wrote = stage("sync", sync::run(cx, ws, record, &diff, handled.interruption.as_ref())).await?;
    if wrote {
        diff = stage("compare", compare::after_writes(cx, ws, record, &diff)).await;
    }
    sync::clean_up_old_cluster(cx, ws, record).await?;

    let has_ended = was_running && record.state.running().is_none();
    let mut unfinished = handled.unfinished;
    unfinished.retry_soon |= Box::pin(orphans::check(cx, ws, record, &diff, has_ended)).await;
    stage("save", save::run(cx, ws, record, &diff, unfinished, has_ended)).await
}
