//! Records a complete comparison in the app's state.

use coracle_core::{
    app::{AwaitedChild, HierarchyRole, compare},
    apply::notices,
    diff::{AppDiff, Comparison, Summary, seen},
    fleet::wanted,
    sync::Inventory,
    util::reply::bounded,
};
use coracle_protocol::{ConditionType, Fault, ObjectKey, Timestamp, api::ObjectDiff};

use super::KnownObjects;
use crate::{
    app::{
        context::{AppContext, Workspace},
        save::AppRecord,
    },
    connect::Session,
    step::Step,
};

pub(super) async fn run(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &mut AppRecord,
    diff: &AppDiff,
    objects: Vec<ObjectDiff>,
    began_at: Timestamp,
) -> Result<(), Fault> {
    let AppRecord {
        state,
        inventory,
        stated,
        ..
    } = record;
    let session = ws.session()?;
    let mut summary = summarize(cx, session, inventory, diff);
    if let Some(rendered) = &ws.rendered {
        compare::record_render(state, &mut summary, &rendered.snapshot.render, cx.is_deleting());
    }
    let may_be_written = |key: &ObjectKey| compare::may_be_written(state, inventory, &diff.cluster, key);
    stated
        .get_or_insert_default()
        .update(&diff.cluster, &diff.desired, &diff.resources, may_be_written);
    state.hierarchy_role = compare::hierarchy_role(&cx.definition.value, &cx.placement(&diff.cluster), diff);
    let is_parent = state.hierarchy_role == HierarchyRole::Parent;
    let children = session.virtual_resources.as_ref().filter(|_| is_parent);
    state.child_paths = children
        .map(|children| children.child_paths(state, &diff.resources))
        .unwrap_or_default();
    state.awaited_child = AwaitedChild::among(&diff.resources, cx.step.settings, cx.step.now()).filter(|_| is_parent);

    let capabilities = state
        .snapshot
        .as_ref()
        .filter(|_| !cx.is_deleting())
        .and_then(|stored| stored.capabilities.clone());
    let settings = session.scope.with_settings(&cx.control.version);
    let mut versions = seen(
        &diff.resources,
        inventory.pruned_from(&diff.cluster),
        capabilities,
        &settings,
        cx.control.project.name.as_str(),
        state.running().is_some(),
    );
    versions.autoscaled = compare::externally_autoscaled(diff);
    let was_full = ws.known.full;
    ws.known = KnownObjects::of(diff.resources.clone());

    let Step { store, subject, .. } = cx.step;
    let previous = state.comparison.as_ref();
    let objects = bounded(objects);
    let (resources, diffs, seen) = futures_util::try_join!(
        store.put_blob(subject, &diff.resources, previous.map(|previous| &previous.resources)),
        store.put_blob(subject, &objects, previous.map(|previous| &previous.diffs)),
        store.put_blob(subject, &versions, previous.map(|previous| &previous.seen)),
    )?;
    let previous_scopes = previous.and_then(|previous| previous.wanted_scopes.as_ref());
    let with_same_holds = previous.filter(|previous| previous.summary.held == summary.held);
    state.comparison = Some(Comparison {
        cluster: diff.cluster.clone(),
        full_diff_at: previous
            .filter(|_| !was_full)
            .map_or(began_at, |previous| previous.full_diff_at),
        held_since: with_same_holds.map_or(began_at, |previous| previous.held_since),
        summary,
        resources,
        diffs,
        seen,
        has_external_autoscaler: !versions.autoscaled.is_empty(),
        wanted_scopes: Some(wanted::scopes(&cx.app.name, &diff.resources, previous_scopes)),
    });
    state.checkpoint = None;
    Ok(())
}

fn summarize(cx: &AppContext<'_>, session: &Session, inventory: &Inventory, diff: &AppDiff) -> Summary {
    let mut summary = Summary::new(&diff.resources, &diff.desired, &cx.app.options, cx.is_deleting());
    let is_permitted = |key: &ObjectKey| cx.control.project.admit_object(&session.cluster_ref, key).is_ok();
    summary
        .conditions
        .extend(inventory.left_behind(&diff.cluster, &session.scope, is_permitted));
    if cx.app.automated().is_none() && !cx.is_deleting() {
        summary.conditions.extend(diff.desired.empty_warning());
    }
    if let Some(problem) = &cx.control.problem {
        let message = format!("part of the control namespace's `argocd-cm` is ignored: {problem}");
        summary.conditions.push(ConditionType::SyncWarning.because(message));
    }
    if let Some(warning) = cx.control.project.inheritance_warning() {
        summary.conditions.push(ConditionType::SyncWarning.because(warning));
    }
    if diff.cluster.is_default() {
        summary.conditions.extend(notices(&diff.desired, cx.step.settings));
    }
    summary
}
