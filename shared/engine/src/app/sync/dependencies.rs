//! `coracle/depends-on`: a sync writes nothing until other apps are Synced and Healthy.

use std::collections::{BTreeMap, btree_map};

use coracle_core::{
    app::{Failure, Readiness},
    fleet::hierarchy::{ParentState, check_dependencies},
    k8s::kind::Kind,
    revision::{Freshness, ResolvedRef},
    spec::{App, AppDefinition, dependencies},
    sync::OperationStatus,
};
use coracle_protocol::{AppName, Fault, Priority, Subject};
use coracle_store::{AppWithState, LatestChecks, StoreError, keys};

use crate::{
    StepError,
    app::{context::AppContext, save::AppRecord},
    step::Step,
};

/// Refuses dependencies that do not exist, or that make a cycle.
pub(in crate::app) async fn check(cx: &AppContext<'_>) -> Result<(), Failure> {
    let step = cx.step;
    let App { name, depends_on, .. } = &cx.app;
    let invalid = |cause| Err(Failure::InvalidSpec(Fault::permanent(cause)));
    let mut graph = BTreeMap::from([(name.clone(), Some(depends_on.clone()))]);
    let mut unvisited = depends_on.clone();
    while let Some(other) = unvisited.pop() {
        let btree_map::Entry::Vacant(node) = graph.entry(other) else {
            continue;
        };
        let definition = step.store.value(&keys::apps().item(node.key())).await?;
        if let Some(other) = &definition
            && (descends(step, other, name).await? || descends(step, &cx.definition.value, &other.name).await?)
        {
            return invalid(format!(
                "`coracle/depends-on` makes a cycle: of `{name}` and `{}`, one defines the other",
                other.name
            ));
        }
        let edges = definition.map(|other| dependencies(&other.manifest, step.settings).unwrap_or_default());
        unvisited.extend(node.insert(edges).iter().flatten().cloned());
    }
    let Err(cause) = check_dependencies(name, &graph) else {
        return Ok(());
    };
    for other in depends_on {
        step.await_change(&Subject::App(other.clone())).await;
    }
    invalid(cause)
}

async fn descends(step: &Step<'_>, app: &AppDefinition, from: &AppName) -> Result<bool, Fault> {
    let ancestors = step.store.owners(Kind::App, app).await?;
    Ok(ancestors
        .iter()
        .any(|(kind, ancestor)| *kind == Kind::App && ancestor.name == *from))
}

/// Returns whether the running operation may continue. An operation that had to wait gets its whole timeout again.
pub(super) async fn are_ready(cx: &AppContext<'_>, record: &mut AppRecord) -> Result<bool, StepError> {
    if !record
        .state
        .running()
        .is_some_and(|operation| operation.waits_for_dependencies)
    {
        return Ok(true);
    }
    let not_ready = first_not_ready(cx, &record.state.refs).await?;
    let now = cx.step.now();
    let Some(operation) = record.state.running_mut().filter(|operation| now < operation.deadline) else {
        return Ok(false);
    };
    if let Some((name, why)) = not_ready {
        operation.wait(&format!("the app `{name}` to be Synced and Healthy ({why})"), true, now);
        cx.step.await_change(&Subject::App(name.clone())).await;
        return Ok(false);
    }
    if operation.status != OperationStatus::Working {
        operation.status = OperationStatus::Working;
        operation.deadline = now + cx.app.sync_timeout;
    }
    operation.waits_for_dependencies = false;
    record.save_progress(cx.step).await?;
    Ok(true)
}

/// The first dependency that is not ready at the commits in `refs`, and why.
async fn first_not_ready<'a>(
    cx: &'a AppContext<'_>,
    refs: &[ResolvedRef],
) -> Result<Option<(&'a AppName, String)>, StoreError> {
    let Step { store, engine, .. } = cx.step;
    for name in &cx.app.depends_on {
        let definition = store
            .value(&keys::apps().item(name))
            .await?
            .filter(|other| other.deletion.is_none());
        let Some(definition) = definition else {
            return Ok(Some((name, "it is gone, or being deleted".into())));
        };
        // One commit often changes both apps through their parent, so the parent must have written the dependency.
        let is_pending = match Box::pin(cx.step.ancestors(Kind::App, &definition)).await {
            Ok(ancestors) => {
                let blocking = ancestors.blocking(Kind::App, &definition, refs, true);
                engine
                    .confirm(blocking.as_ref().map(|blocking| &blocking.freshness))
                    .await;
                blocking.is_some_and(|blocking| blocking.state == ParentState::Pending)
            }
            Err(StoreError::Conflict) => true,
            Err(error) => return Err(error),
        };
        if is_pending {
            return Ok(Some((name, "its latest definition is not registered yet".into())));
        }
        let mut other = AppWithState::new(store, definition).await?;
        let checks = LatestChecks::of(store, std::slice::from_mut(&mut other)).await?;
        let readiness = Readiness::of(&checks.status_inputs(&other), refs, &engine.settings, cx.step.now());
        engine.confirm([&readiness.freshness]).await;
        if readiness.freshness == Freshness::Behind {
            // The dependency's own message may be on the scheduled queue, behind those of a whole fleet.
            engine.wake(Priority::Urgent, [Subject::App(name.clone())]).await;
        }
        if let Some(why) = readiness.not_ready_reason() {
            return Ok(Some((name, why)));
        }
    }
    Ok(None)
}
