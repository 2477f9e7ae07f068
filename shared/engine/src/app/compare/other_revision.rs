//! Renders a revision other than the one that the app follows, to roll back to it, sync it, diff it or show it.

use std::sync::Arc;

use coracle_core::{
    app::{AppState, Failure, HistoryRender},
    diff::{AppDiff, Diff, Snapshot, Summary},
    revision::ResolvedRef,
    util::{Blob, Sealed, reply::bounded},
};
use coracle_protocol::{
    ClusterKey, Fault, Render, Revision,
    api::{DiffReply, SyncRequest},
};
use coracle_store::keys;
use serde_json::{Value, json};

use super::{connect, examine, generated, render, resolve};
use crate::app::{
    context::{AppContext, Workspace},
    save::AppRecord,
};

async fn snapshot_at(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &mut AppRecord,
    revision: &Revision,
) -> Result<Snapshot, Failure> {
    let cluster = connect(cx, ws, record).await?;
    Ok(render::from_sources(cx, ws.session()?, cx.app.sources(), revision, cx.placement(&cluster)).await?)
}

/// What a rollback, or a sync of another revision, is planned from.
pub(in crate::app) struct RevisionOverride {
    pub(in crate::app) diff: AppDiff,
    /// Whether a rollback had no stored render to use.
    pub(in crate::app) is_rendered_again: bool,
}

pub(in crate::app) async fn for_sync(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &mut AppRecord,
    own: &Diff,
    request: &SyncRequest,
) -> Result<RevisionOverride, Failure> {
    let (revision, mut snapshot, is_rendered_again) = if let Some(id) = request.rollback {
        Box::pin(history_entry(cx, ws, record, id)).await?
    } else {
        let revision = resolve::named(cx, &record.state, request.revision.as_deref()).await?;
        check_is_accepted(cx, &record.state, &revision).await?;
        let snapshot = snapshot_at(cx, ws, record, &revision).await?;
        (revision, snapshot, false)
    };
    Box::pin(generated::carry_over(cx, ws.session()?, &mut snapshot)).await?;
    record.state.mask_values |= snapshot.render.mask_values;
    let (diff, _) = examine(cx, ws, record, own, &snapshot).await?;
    let diff = AppDiff {
        revision: Some(revision),
        snapshot: Some(render::seal(cx, &snapshot).await?),
        ..diff
    };
    Ok(RevisionOverride {
        diff,
        is_rendered_again,
    })
}

/// Returns what a history entry deployed, and whether it was rendered again. That happens only if the stored render is
/// gone or cannot be used.
async fn history_entry(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &mut AppRecord,
    id: u64,
) -> Result<(Revision, Snapshot, bool), Failure> {
    let entry = cx.step.store.value(&keys::history_entry(&cx.app.name, id)).await?;
    let entry = entry.ok_or_else(|| Fault::permanent(format!("there is no entry {id} in `coracle app history`")))?;
    let (sources, revision) = if entry.sources.is_empty() {
        (vec![entry.source], entry.revision)
    } else {
        (entry.sources, Revision::join(&entry.revisions))
    };
    let cluster = connect(cx, ws, record).await?;
    if let Some(snapshot) = stored_render(cx, ws, &record.state, &cluster, id).await? {
        return Ok((revision, snapshot, false));
    }
    let snapshot = render::from_sources(cx, ws.session()?, &sources, &revision, cx.placement(&cluster))
        .await
        .map_err(|fault| {
            fault.context(format!(
                "entry {id} has no stored render to use, and could not be rendered again"
            ))
        })?;
    if !snapshot.render.reads.remotes.is_empty() {
        let cause = format!(
            "the render of entry {id} is not stored, and its remote bases or charts may have changed since; \
             `coracle app sync --revision {revision}` deploys that commit with them as they are now"
        );
        return Err(Fault::permanent(cause).into());
    }
    Ok((revision, snapshot, true))
}

async fn stored_render(
    cx: &AppContext<'_>,
    ws: &Workspace,
    state: &AppState,
    cluster: &ClusterKey,
    id: u64,
) -> Result<Option<Snapshot>, Fault> {
    let Some(stored) = state.history_renders.iter().find(|render| render.id == id) else {
        return Ok(None);
    };
    let snapshot = match ws.open_snapshot(cx, &stored.snapshot).await {
        Err(fault) if !fault.transient => return Ok(None),
        opened => Arc::unwrap_or_clone(opened?),
    };
    // An app must not deploy what it decrypted with a key that its project has lost.
    let may_decrypt =
        !snapshot.render.mask_values || stored.sops_grant == HistoryRender::sops_grant(&cx.control.project);
    let is_usable = may_decrypt && snapshot.placement == cx.placement(cluster);
    Ok(is_usable.then(|| Snapshot {
        options: cx.app.options.clone(),
        ..snapshot
    }))
}

/// Refuses a commit that is on no branch or tag. A Git host also serves the commits of pull requests and forks, which
/// nobody with write access has accepted.
async fn check_is_accepted(cx: &AppContext<'_>, state: &AppState, revision: &Revision) -> Result<(), Fault> {
    for (source, commit) in cx.app.sources().iter().zip(revision.parts()) {
        let reference = source.reference();
        let is_followed =
            |own: &ResolvedRef| own.resolution.reference == reference && own.resolution.commit.as_ref() == Ok(&commit);
        if !reference.is_git() || state.refs.iter().any(is_followed) {
            continue;
        }
        let check = cx
            .step
            .engine
            .sources
            .is_on_branch_or_tag(&source.repo_url, &commit, cx.credentials());
        if !cx.step.with_deadline("reading the repository's history", check).await? {
            return Err(Fault::permanent(format!(
                "no branch or tag of `{}` holds the commit {}, so it is not synced; push it to a branch first",
                source.repo_url,
                commit.short()
            )));
        }
    }
    Ok(())
}

/// The reply to `app diff --revision`.
pub(in crate::app) async fn diff(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &mut AppRecord,
    own: &Diff,
    revision: Option<&str>,
) -> Result<Value, Failure> {
    let revision = resolve::named(cx, &record.state, revision).await?;
    let snapshot = snapshot_at(cx, ws, record, &revision).await?;
    diff_reply(cx, ws, record, own, &snapshot, Some(revision)).await
}

/// The reply to `app diff --local`, for the `objects` that the user's CLI rendered.
pub(in crate::app) async fn diff_local(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &mut AppRecord,
    own: &Diff,
    objects: &Blob<Sealed<Vec<Value>>>,
    mask_values: bool,
) -> Result<Value, Failure> {
    let objects = cx.step.store.sealed(cx.step.subject, objects, cx.keys).await?;
    let snapshot = Snapshot {
        sources: cx.app.sources().to_vec(),
        placement: cx.placement(&connect(cx, ws, record).await?),
        options: cx.app.options.clone(),
        render: Render {
            objects,
            mask_values,
            ..Render::default()
        },
    };
    diff_reply(cx, ws, record, own, &snapshot, None).await
}

async fn diff_reply(
    cx: &AppContext<'_>,
    ws: &Workspace,
    record: &AppRecord,
    own: &Diff,
    snapshot: &Snapshot,
    revision: Option<Revision>,
) -> Result<Value, Failure> {
    let (diff, objects) = examine(cx, ws, record, own, snapshot).await?;
    let status = Summary::new(&diff.resources, &diff.desired, &cx.app.options, false).sync;
    Ok(json!(DiffReply {
        revision,
        status,
        items: bounded(objects)
    }))
}

/// The reply to `app manifests`.
pub(in crate::app) async fn manifests(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &mut AppRecord,
    own: &Diff,
    revision: Option<&str>,
) -> Result<Value, Failure> {
    let current = own
        .complete()
        .and_then(|diff| diff.snapshot.as_ref())
        .filter(|_| revision.is_none());
    let snapshot = if let Some(blob) = current {
        ws.open_snapshot(cx, blob).await?
    } else {
        let revision = resolve::named(cx, &record.state, revision).await?;
        snapshot_at(cx, ws, record, &revision).await?.into()
    };
    let session = ws.session()?;
    session.mask_values_if(snapshot.render.mask_values);
    let desired = snapshot.desired(&session.discovery, false)?;
    let all = desired.manifests_and_hooks();
    Ok(all.map(|manifest| session.secrecy().masked(&manifest.body)).collect())
}
