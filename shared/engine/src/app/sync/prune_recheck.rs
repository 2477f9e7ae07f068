//! Asks the other apps just before each batch of prunes, because an earlier wave may have defined the app that an
//! object moves to.

use std::{collections::BTreeMap, time::Duration};

use coracle_core::{
    diff::Hold,
    fleet::possible_owners::Progress,
    sync::{Action, Operation, OperationStatus, Task},
};
use coracle_protocol::{ObjectKey, Subject};
use coracle_store::StoreError;

use crate::{
    app::{
        compare::{await_renders, unrendered_owners},
        context::AppContext,
        save::AppRecord,
    },
    connect::Session,
    fleet::{ToDelete, Unrendered},
};

/// Apps that follow the same branch usually render a commit within this time of each other. A sync that waits this
/// long for them needs no second operation for its prunes.
const SHORT_WAIT: Duration = Duration::from_secs(5);

pub(super) enum SkippedPrune {
    /// This app or set wants the object.
    MovedTo(Subject),
    Held(Hold),
}

pub(super) enum PruneDecision {
    Wait(String),
    /// Many apps have yet to render. The step must end, because they may be queued for its worker.
    WaitForMany(String),
    Go(BTreeMap<ObjectKey, SkippedPrune>),
}

pub(super) async fn check(
    cx: &AppContext<'_>,
    session: &Session,
    record: &AppRecord,
    operation: &Operation,
    tasks: &[Task],
) -> Result<PruneDecision, StoreError> {
    let leaving = tasks
        .iter()
        .filter(|task| matches!(task.action, Action::Prune { .. } | Action::Keep));
    let to_delete = ToDelete {
        keys: leaving.map(|task| &task.key).collect(),
        addresses: cx.step.addresses_of(session).await?,
    };
    // An app that is being deleted was held, if at all, before its operation began.
    let is_decided = operation.kind.is_confirmed() || operation.kind.deletes_app() || operation.flags.revision_override;
    // Read the possible owners first. If one renders between the two reads, the second read shows that it wants the
    // object.
    let mut unrendered = BTreeMap::new();
    if !is_decided {
        unrendered = unrendered_owners(cx, &record.state, &record.inventory, &session.key, &to_delete).await?;
    }
    let has_waited =
        matches!(operation.status, OperationStatus::Waiting { since, .. } if cx.step.now().since(since) >= SHORT_WAIT);
    let is_worth_waiting_for = |one: &&Unrendered| !has_waited && one.owner.progress == Progress::Coming;
    let waiting_for = |one: &Unrendered| format!("{} to render this commit, before pruning", one.owner);
    // The render of one app among many ends no wait, so it need not wake this app. The operation is polled anyway.
    if let Some(one) = unrendered
        .values()
        .filter(is_worth_waiting_for)
        .find(|one| one.is_one_of_many)
    {
        return Ok(PruneDecision::WaitForMany(waiting_for(one)));
    }

    let moves = cx.step.new_owners(&to_delete).await?;
    unrendered.retain(|key, _| !moves.contains_key(key));
    await_renders(cx.step, &unrendered).await;
    if let Some(one) = unrendered.values().find(is_worth_waiting_for) {
        return Ok(PruneDecision::Wait(waiting_for(one)));
    }
    let held = unrendered
        .into_iter()
        .map(|(key, one)| (key, SkippedPrune::Held(Hold::Unrendered(one.owner.to_string()))));
    let moved = moves
        .into_iter()
        .map(|(key, owner)| (key, SkippedPrune::MovedTo(owner)));
    Ok(PruneDecision::Go(held.chain(moved).collect()))
}
