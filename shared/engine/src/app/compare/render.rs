//! Renders an app's sources into a snapshot, unless the stored one is still current.

use std::{convert::Infallible, future::pending, sync::Arc};

use coracle_core::{
    Digest,
    app::{
        AppState,
        compare::Depth,
        render::{self, RenderKey},
    },
    diff::{Snapshot, SnapshotRef},
    k8s::{nondeterministic, object::Placement},
    revision::{Resolution, ResolvedRef, commit_log::CommitLogs},
    spec::ArgoCdResult,
    util::{Blob, Sealed},
};
use coracle_protocol::{Fault, Revision, Source};
use coracle_source::RenderRequest;
use futures_util::future::BoxFuture;

use super::{Answers, fetch, generated, last_change, pin, resolve};
use crate::{
    app::context::{AppContext, Workspace},
    connect::Session,
};

/// A snapshot that has been decrypted.
pub(in crate::app) struct Rendered {
    checksum: String,
    pub(in crate::app) snapshot: Arc<Snapshot>,
    pub(super) digest: Digest,
}

impl Rendered {
    pub(super) async fn open(
        cx: &AppContext<'_>,
        ws: &Workspace,
        blob: &Blob<Sealed<Snapshot>>,
    ) -> Result<Self, Fault> {
        let snapshot = ws.open_snapshot(cx, blob).await?;
        Ok(Self {
            checksum: blob.checksum.clone(),
            digest: snapshot.digest(cx.hasher()),
            snapshot,
        })
    }

    pub(in crate::app) fn is_stored_in(&self, blob: &Blob<Sealed<Snapshot>>) -> bool {
        self.checksum == blob.checksum
    }
}

pub(super) fn key<'a>(cx: &'a AppContext<'_>, session: &Session, placement: &'a Placement) -> RenderKey<'a> {
    RenderKey {
        app: &cx.app,
        project: &cx.control.project,
        settings: &cx.control.rendering,
        placement,
        capabilities: session.capabilities.clone(),
        hasher: cx.hasher(),
    }
}

/// Fetches a commit that is sure to be rendered, while the step connects to the cluster. It only fills caches, and it
/// never ends, so that nothing waits for it.
pub(super) fn prefetch<'a>(
    cx: &'a AppContext<'_>,
    state: &AppState,
    commit_logs: &CommitLogs,
    revision: &Revision,
) -> BoxFuture<'a, Infallible> {
    let references = cx.app.references();
    let last_read = state.snapshot.as_ref().and_then(|stored| stored.paths_read.as_ref());
    // After a failure, the host is probed first.
    let last_succeeded = state.attempt.as_ref().is_some_and(|attempt| attempt.failure.is_none());
    let will_render =
        last_succeeded && last_read.is_some_and(|read| !read.is_unchanged_at(&references, revision, commit_logs));
    let wanted = last_change::shown_commit(&cx.app, revision).filter(|_| will_render);
    let credentials = cx.credentials();
    Box::pin(async move {
        if let Some((_, source, commit)) = wanted {
            let fetch = cx.step.engine.sources.commit(&source.repo_url, &commit, credentials);
            drop(futures_util::join!(fetch, cx.step.subscribers(&cx.definition.value)));
        }
        pending().await
    })
}

/// Leaves the snapshot of `revision` in the workspace, and a reference to it in the state.
pub(super) async fn run(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    state: &mut AppState,
    revision: &Revision,
    placement: Placement,
    depth: Depth,
) -> Result<(), Fault> {
    let key = key(cx, ws.session()?, &placement);
    let mut usable = state.snapshot.clone();
    if let Some(SnapshotRef { blob, .. }) = render::reusable(state, &key, revision, &ws.commit_logs, depth)? {
        if !ws.rendered.as_ref().is_some_and(|rendered| rendered.is_stored_in(blob)) {
            ws.rendered = Rendered::open(cx, ws, blob).await.ok();
        }
        // The snapshot is only a cache here, so one that cannot be read is rendered again.
        if ws.rendered.is_none() {
            usable = None;
        } else if are_lookups_current(cx, ws, state).await? {
            tracing::debug!("the stored render is still current");
            render::reuse(state, key.digest(revision), revision);
            return Ok(());
        }
    }

    resolve::probe_before_fetching(cx, state).await?;
    Box::pin(fetch::run(cx, state, revision)).await?;
    let rendered_at = cx.step.now();
    let mut snapshot = from_sources(cx, ws.session()?, cx.app.sources(), revision, placement.clone()).await?;
    Box::pin(generated::carry_over(cx, ws.session()?, &mut snapshot)).await?;
    let argo_cd_result = cx
        .handover()
        .and_then(|handover| state.automation.pending_handover(handover, &cx.app, revision));
    if matches!(argo_cd_result, Some(ArgoCdResult::Synced | ArgoCdResult::Drifted)) {
        Box::pin(generated::adopt(cx, ws.session()?, &mut snapshot)).await?;
    }
    cx.step.keep_lease().await;
    let files_digest = snapshot.files_digest(revision, cx.hasher());
    let is_only_edited = Box::pin(pin::is_only_edited(cx, ws, state, &snapshot, revision)).await?;
    let has_new_files = state
        .snapshot
        .as_ref()
        .is_none_or(|stored| stored.files_digest != files_digest);
    Box::pin(last_change::record(
        cx,
        state,
        &ws.commit_logs,
        &snapshot,
        revision,
        has_new_files,
    ))
    .await;

    let mut digest = snapshot.digest(cx.hasher());
    if let Some(stored) = usable
        .as_ref()
        .filter(|stored| !has_new_files && depth != Depth::Hard && stored.render != digest)
        && keep_earlier_objects(cx, ws, stored, &key, &mut snapshot).await
    {
        digest = snapshot.digest(cx.hasher());
    }
    let content = snapshot.content_digest(&digest, cx.hasher());
    let blob = match usable.filter(|stored| stored.content == content) {
        Some(stored) => stored.blob,
        None => seal(cx, &snapshot).await?,
    };

    let reads = &snapshot.render.reads;
    let resolved = |(reference, commit)| {
        ResolvedRef::own(
            rendered_at,
            Resolution {
                reference,
                commit: Ok(commit),
            },
        )
    };
    state.remotes = reads.remotes.iter().cloned().map(resolved).collect();
    if let Some(pin) = state.automation.pin.as_mut().filter(|_| is_only_edited) {
        pin.edited = Some((digest.clone(), files_digest.clone()));
    }
    let checksum = blob.checksum.clone();
    state.snapshot = Some(SnapshotRef {
        inputs: key.digest(revision),
        remotes: state.remotes_digest(cx.hasher()),
        looked_up: !reads.lookups.is_empty(),
        capabilities: reads.capabilities.then_some(key.capabilities),
        paths_read: snapshot.paths_read(revision),
        files_digest,
        content,
        render: digest.clone(),
        blob,
    });
    ws.rendered = Some(Rendered {
        checksum,
        snapshot: snapshot.into(),
        digest,
    });
    Ok(())
}

/// A commit that changes none of the app's files must change nothing, even if its chart generates random values.
/// Returns whether the snapshot now has the objects of the stored render.
async fn keep_earlier_objects(
    cx: &AppContext<'_>,
    ws: &Workspace,
    stored: &SnapshotRef,
    key: &RenderKey<'_>,
    snapshot: &mut Snapshot,
) -> bool {
    let Ok(earlier) = ws.open_snapshot(cx, &stored.blob).await else {
        return false;
    };
    let earlier = Arc::unwrap_or_clone(earlier).render;
    let has_same_inputs = key.has_same_capabilities(stored) && earlier.reads.lookups == snapshot.render.reads.lookups;
    if !has_same_inputs && !nondeterministic::is_same_but_for_chance(&snapshot.render, &earlier.objects) {
        return false;
    }
    snapshot.render.objects = earlier.objects;
    snapshot.render.nondeterministic = earlier.nondeterministic;
    true
}

/// Whether a chart's `lookup` calls would get the same answers. The objects that a running operation creates do not
/// count, or it would supersede itself.
async fn are_lookups_current(cx: &AppContext<'_>, ws: &Workspace, state: &AppState) -> Result<bool, Fault> {
    let Some(rendered) = ws.rendered.as_ref().filter(|_| state.running().is_none()) else {
        return Ok(true);
    };
    let answers = Answers::new(ws.session()?);
    cx.step
        .with_deadline(
            "a chart's `lookup`",
            answers.are_unchanged(&rendered.snapshot.render.reads.lookups),
        )
        .await
}

pub(super) async fn seal(cx: &AppContext<'_>, snapshot: &Snapshot) -> Result<Blob<Sealed<Snapshot>>, Fault> {
    let step = cx.step;
    Ok(step.store.put_sealed(step.subject, snapshot, cx.keys.public()).await?)
}

pub(super) async fn from_sources(
    cx: &AppContext<'_>,
    session: &Session,
    sources: &[Source],
    revision: &Revision,
    placement: Placement,
) -> Result<Snapshot, Fault> {
    let AppContext { step, app, control, .. } = cx;
    control.project.admit_sources(sources)?;
    let request = RenderRequest {
        sources: sources.iter().cloned().zip(revision.parts()).collect(),
        app: app.name.clone(),
        project: control.project.name.to_string(),
        namespace: placement.namespace.clone(),
        cluster: session.discovery.clone(),
        live: app.helm_lookup().then(|| Arc::new(Answers::new(session)) as _),
        settings: control.rendering.clone(),
        credentials: step.credentials_for_render(&control.project),
        memory: step.render_memory.clone(),
    };
    let render = step
        .with_deadline("the render", step.engine.sources.render(request))
        .await?;
    tracing::info!(app = %app.name, revision = revision.as_str(), "the app was rendered");
    session.mask_values_if(render.mask_values);
    Ok(Snapshot {
        sources: sources.to_vec(),
        placement,
        options: app.options.clone(),
        render,
    })
}
