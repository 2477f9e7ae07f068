//! The compare stage: resolves the app's revision, renders it, and compares the render with the cluster.

mod assessor;
mod checkpoint;
mod destination;
mod differ;
mod fetch;
mod generated;
mod holds;
mod last_change;
mod left_behind;
mod lookup;
mod observe;
pub(super) mod other_revision;
mod pin;
mod prediction;
mod render;
mod resolve;
mod schema;
mod store;
mod termination;
mod update;
mod warnings;

use std::collections::BTreeSet;

use coracle_core::{
    Digest,
    app::{
        self, Automation, Failure,
        compare::{Conclusion, Depth},
    },
    diff::{AppDiff, Diff, PartialDiff, Snapshot, add_protected_children},
    k8s::object::Desired,
    sync::Inventory,
};
use coracle_protocol::{Fault, ObjectKey, Revision, Timestamp, api::ObjectDiff};

pub(crate) use self::{assessor::Assessor, checkpoint::KnownObjects, differ::Differ, lookup::Answers};
pub(super) use self::{
    destination::connect,
    holds::{await_renders, unrendered_owners},
    render::Rendered,
    termination::scrubbed,
    update::Update,
};
use super::{
    context::{AppContext, Workspace},
    save::AppRecord,
};
use crate::step::stage;

/// Why there is no complete comparison.
struct Incomplete {
    failure: Failure,
    /// The partial, offline or failed result to use instead.
    diff: Diff,
}

impl<F: Into<Failure>> From<F> for Incomplete {
    fn from(failure: F) -> Self {
        Self {
            failure: failure.into(),
            diff: Diff::Failed,
        }
    }
}

/// A render, and what was read of its objects.
struct Observation {
    diff: AppDiff,
    objects: Vec<ObjectDiff>,
    /// The step ran out of time before it read these, so `diff` has them as unknown.
    unread: BTreeSet<ObjectKey>,
}

/// Compares the app. A failure does not end the step: it becomes the app's status.
pub(super) async fn run(cx: &AppContext<'_>, ws: &mut Workspace, record: &mut AppRecord, depth: Depth) -> Diff {
    let resumed_from = record.state.read_progress().map(|progress| progress.began_at);
    let began_at = resumed_from
        .or(ws.known.read_since.take())
        .unwrap_or_else(|| cx.step.now());
    let result = match Box::pin(prepare(cx, ws, record, depth)).await {
        Ok(revision) => {
            left_behind::forget_deleted(cx, ws, &mut record.inventory, depth).await;
            let diff = Box::pin(compare_render(cx, ws, record, revision, began_at)).await;
            diff.inspect(|_| record.state.moved_from.clear())
        }
        Err(failure) => {
            let diff = Box::pin(compare_offline(cx, ws, record, &failure, began_at)).await;
            Err(Incomplete {
                failure,
                diff: diff.unwrap_or(Diff::Failed),
            })
        }
    };
    conclude(cx, ws, record, result, began_at)
}

/// Compares again after a sync's writes. With no time left, it saves what the writes returned for the next step.
pub(super) async fn after_writes(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &mut AppRecord,
    earlier: &Diff,
) -> Diff {
    let Some((cluster, render)) = earlier.target().filter(|_| cx.step.time_left().is_zero()) else {
        return run(cx, ws, record, Depth::Usual).await;
    };
    let partial = PartialDiff {
        cluster: cluster.clone(),
        render: render.clone(),
        made_progress: true,
    };
    let incomplete = match ws
        .known
        .save_checkpoint(cx.step, &mut record.state, &partial, None)
        .await
    {
        Ok(()) => Incomplete {
            failure: Fault::transient("the comparison is under way, after a sync's writes").into(),
            diff: Diff::Partial(partial),
        },
        Err(fault) if earlier.is_partial() => Incomplete {
            failure: fault.into(),
            diff: earlier.clone(),
        },
        Err(fault) => fault.into(),
    };
    conclude(cx, ws, record, Err(incomplete), cx.step.now())
}

fn conclude(
    cx: &AppContext<'_>,
    ws: &Workspace,
    record: &mut AppRecord,
    result: Result<AppDiff, Incomplete>,
    began_at: Timestamp,
) -> Diff {
    let (diff, failure) = match result {
        Ok(diff) => (Diff::Complete(diff), None),
        Err(Incomplete { failure, diff }) => (diff, Some(failure)),
    };
    let matches_git = cx.inputs(ws, record, &diff).matches_git();
    tracing::debug!(is_complete = failure.is_none(), matches_git, "the app was compared");
    let conclusion = Conclusion {
        app: &cx.app,
        definition: &cx.definition.value,
        diff: &diff,
        failure,
        matches_git,
        began_at,
    };
    app::compare::conclude(&mut record.state, conclusion, cx.step.settings, cx.step.now());
    diff
}

/// Connects to the cluster, and leaves the render in the workspace. Returns its revision.
async fn prepare(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &mut AppRecord,
    depth: Depth,
) -> Result<Option<Revision>, Failure> {
    if cx.is_deleting() {
        return prepare_deletion(cx, ws, record).await.map(|()| None);
    }
    super::sync::check_dependencies(cx).await?;
    let revision = stage(
        "resolve",
        resolve::run(cx, &mut ws.commit_logs, &mut record.state, depth),
    )
    .await?;
    cx.step.log_with("revision", revision.as_str());
    let prefetch = render::prefetch(cx, &record.state, &ws.commit_logs, &revision);
    let render = async {
        let cluster = stage("connect", connect(cx, ws, record)).await?;
        stage(
            "render",
            render::run(cx, ws, &mut record.state, &revision, cx.placement(&cluster), depth),
        )
        .await?;
        Ok::<_, Failure>(())
    };
    tokio::select! {
        biased;
        rendered = Box::pin(render) => rendered?,
        never = prefetch => match never {},
    }
    let state = &mut record.state;
    if let (Some(rendered), Some(stored)) = (&ws.rendered, &state.snapshot) {
        let Snapshot { sources, render, .. } = &*rendered.snapshot;
        state
            .parameters
            .learn(&stored.content, || serde_json::json!(sources), &render.objects);
        state.mask_values |= render.mask_values;
    }
    Ok(Some(revision))
}

/// An app that is being deleted needs no Git, because its deletion hooks are in its last render.
async fn prepare_deletion(cx: &AppContext<'_>, ws: &mut Workspace, record: &mut AppRecord) -> Result<(), Failure> {
    connect(cx, ws, record).await?;
    let state = &mut record.state;
    // The commit logs hold the commit that dropped the app, which the app itself may not have seen.
    state.note_position();
    ws.commit_logs = cx.step.commit_logs(state.followed()).await?;
    state.refs.clear();
    state.remotes.clear();
    state.ancestor = None;
    if let Some(last) = &state.snapshot {
        ws.rendered = Some(Rendered::open(cx, ws, &last.blob).await?);
    }
    Ok(())
}

/// Compares the stored render while the sources cannot be read, so that health and self-heal keep working.
async fn compare_offline(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &mut AppRecord,
    failure: &Failure,
    began_at: Timestamp,
) -> Option<Diff> {
    if cx.is_deleting() || !app::render::may_compare_offline(&record.state, failure) {
        return None;
    }
    let blob = record.state.snapshot.as_ref()?.blob.clone();
    let placement = cx.placement(&connect(cx, ws, record).await.ok()?);
    let revision = app::render::stored_revision(&record.state, &render::key(cx, ws.session().ok()?, &placement))?;
    ws.rendered = Some(Rendered::open(cx, ws, &blob).await.ok()?);
    Some(match compare_render(cx, ws, record, Some(revision), began_at).await {
        Ok(diff) => Diff::Offline(diff),
        Err(incomplete) => incomplete.diff,
    })
}

/// Compares the workspace's render with the cluster, and records the result.
async fn compare_render(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &mut AppRecord,
    revision: Option<Revision>,
    began_at: Timestamp,
) -> Result<AppDiff, Incomplete> {
    cx.step.keep_lease().await;
    // A running operation gets most of the step's time. Otherwise a large app's operation could never go on.
    let share = if record.state.running().is_some() { 4 } else { 1 };
    let stop = cx.step.now() + cx.step.time_left() / share;
    let rendered = ws
        .rendered
        .as_ref()
        .map(|rendered| (&*rendered.snapshot, &rendered.digest));
    let observation = stage("observe", observe(cx, ws, record, rendered, stop)).await;
    let observation = observation.map_err(|fault| at_revision(fault, revision.as_ref()))?;
    if !observation.unread.is_empty() {
        let (partial, fault) = ws
            .known
            .suspend(cx.step, &mut record.state, observation, began_at)
            .await?;
        return Err(Incomplete {
            failure: fault.into(),
            diff: Diff::Partial(partial),
        });
    }

    let mut inventory = record.inventory.clone();
    let (mut diff, objects) = observation.settle(cx, &mut inventory);
    Box::pin(holds::apply(
        cx,
        ws,
        &record.state,
        ws.session()?,
        &mut diff.resources,
        &mut inventory,
    ))
    .await?;
    record.inventory = inventory;
    store::run(cx, ws, record, &diff, objects, began_at).await?;
    let snapshot = record.state.snapshot.as_ref().map(|snapshot| snapshot.blob.clone());
    Ok(AppDiff {
        revision,
        snapshot,
        ..diff
    })
}

fn at_revision(fault: Fault, revision: Option<&Revision>) -> Fault {
    let Some(revision) = revision else { return fault };
    let noun = if Revision::commit(revision.as_str()).is_some() {
        "commit"
    } else {
        "revision"
    };
    fault.context(format!("{noun} {}", revision.short()))
}

/// Compares another render with the connected cluster, and records nothing. `own` is the app's own comparison.
pub(super) async fn examine(
    cx: &AppContext<'_>,
    ws: &Workspace,
    record: &AppRecord,
    own: &Diff,
    snapshot: &Snapshot,
) -> Result<(AppDiff, Vec<ObjectDiff>), Fault> {
    let digest = snapshot.digest(cx.hasher());
    let observation = observe(cx, ws, record, Some((snapshot, &digest)), cx.step.stop).await?;
    let (mut diff, objects) = observation.settle(cx, &mut record.inventory.clone());
    holds::carry_over(own, &mut diff.resources);
    Ok((diff, objects))
}

/// `rendered` is a snapshot and its digest. An app that is being deleted may have none.
async fn observe(
    cx: &AppContext<'_>,
    ws: &Workspace,
    record: &AppRecord,
    rendered: Option<(&Snapshot, &Digest)>,
    stop: Timestamp,
) -> Result<Observation, Fault> {
    let differ = cx.differ(ws, record)?;
    let session = differ.session;
    let snapshot = rendered.map(|(snapshot, _)| snapshot);
    session.mask_values_if(snapshot.is_some_and(|snapshot| snapshot.render.mask_values));
    let (desired, render) = match rendered {
        None => (Desired::default(), Digest::default()),
        Some((snapshot, _)) if cx.is_deleting() => {
            let hooks = snapshot.desired(&session.discovery, true)?;
            (
                hooks.excluding(|key| cx.control.config.excludes(&session.key, key)),
                Digest::default(),
            )
        }
        Some((snapshot, digest)) => (differ.desired(snapshot, &record.inventory)?, digest.clone()),
    };
    match session.scope.admit(&desired) {
        Err(fault) if cx.is_deleting() => {
            return Err(Fault::permanent(format!(
                "{fault}; widen the Secret, or delete the app with `--cascade=false`"
            )));
        }
        admitted => admitted?,
    }
    differ.admit(snapshot.filter(|_| !cx.is_deleting()), &desired).await?;
    cx.step.keep_lease().await;
    let (resources, objects, unread) = differ
        .observe(&desired, &record.inventory, &ws.known, cx.is_deleting(), stop)
        .await?;
    cx.step.keep_lease().await;
    let intent = add_protected_children(
        Automation::intent(&cx.app, &render, cx.definition.value.deletion.as_ref()),
        &resources,
    );
    let diff = AppDiff {
        cluster: session.key.clone(),
        desired: desired.into(),
        resources,
        render,
        intent,
        revision: None,
        snapshot: None,
    };
    Ok(Observation { diff, objects, unread })
}

impl Observation {
    /// Updates the inventory, and drops the objects that are gone or are no longer the app's.
    fn settle(self, cx: &AppContext<'_>, inventory: &mut Inventory) -> (AppDiff, Vec<ObjectDiff>) {
        let Self {
            mut diff, mut objects, ..
        } = self;
        inventory.settle(&diff.cluster, &cx.app.name, &mut diff.resources, cx.step.now());
        objects.retain(|object| {
            diff.resources
                .binary_search_by_key(&&object.key, |resource| &resource.key)
                .is_ok()
        });
        (diff, objects)
    }
}
