//! Resolves an app's sources, and the remote bases of its last render, to revisions.

use coracle_core::{
    app::{AncestorWait, AppState, compare::Depth, render::transient_fault},
    fleet::ancestors::Ancestors,
    k8s::kind::Kind,
    revision,
    revision::{
        ResolvedRef,
        commit_log::{CommitLogs, Until},
    },
    spec::owner,
};
use coracle_protocol::{Content, Fault, Reference, Revision};
use coracle_store::StoreError;

use crate::{app::context::AppContext, connect::BreakerPolicy};

/// Returns the revision that the app follows. Usually a poll of its repositories has just resolved it.
pub(super) async fn run(
    cx: &AppContext<'_>,
    commit_logs: &mut CommitLogs,
    state: &mut AppState,
    depth: Depth,
) -> Result<Revision, Fault> {
    // Do not rely on a poll after an edit, because the user may have just pushed the commit that the edit needs.
    let is_unchanged = state.has_attempted(&cx.definition.value);
    let trusts_polls = is_unchanged && !depth.is_requested();
    *commit_logs = match cx.step.commit_logs(state.followed()).await {
        Err(fault) if trusts_polls => return Err(fault),
        read => read.unwrap_or_default(),
    };
    // The state itself is fast-forwarded below, once it is known how far its ancestors allow.
    let mut latest = state.clone();
    latest.fast_forward(commit_logs, Until::Latest);

    let mut references = cx.app.references();
    references.extend(state.remotes.iter().map(|own| own.resolution.reference.clone()));
    let mut refs = cx
        .step
        .look_up(
            latest.followed(),
            &references,
            trusts_polls.then_some(&*commit_logs),
            cx.breaker(),
        )
        .await;
    let has_same_sources = refs
        .iter()
        .map(|new| &new.resolution.reference)
        .eq(state.followed().map(|old| &old.resolution.reference));
    let remotes = refs.split_off(cx.app.sources().len().min(refs.len()));

    let (wait, ancestors) = wait_for_ancestors(cx, state, &refs).await?;
    state.ancestor = wait;
    // A child's ancestors are not read for a ref that failed to resolve.
    let has_read_ancestors = joined(&refs).is_ok() || owner::owner(&cx.definition.value).is_none();
    if has_read_ancestors && !state.waits_for_ancestor() {
        // The commit behind a new definition must not be skipped. It gets the commit status, and may have moved objects.
        let causes = if is_unchanged {
            Vec::new()
        } else {
            ancestors.possible_causes(&state.refs, commit_logs, cx.app.sync_timeout, cx.step.now())
        };
        state.fast_forward(commit_logs, Until::Before(&causes));
    }
    state.note_position();
    if let Some(wait) = state.ancestor.as_ref().filter(|wait| wait.holds) {
        // The app stays at its old commit, unless its definition is new and so may not be meant for that commit.
        let earlier = state.revision().filter(|_| is_unchanged && state.compared().is_some());
        return earlier.ok_or_else(|| Fault::transient(&wait.message));
    }
    // The old remotes together with new sources could be more repositories than an app may follow.
    state.remotes = if has_same_sources { remotes } else { Vec::new() };
    state.refs = refs;
    joined(&state.refs)
}

async fn wait_for_ancestors(
    cx: &AppContext<'_>,
    state: &AppState,
    refs: &[ResolvedRef],
) -> Result<(Option<AncestorWait>, Ancestors), Fault> {
    let wait = cx
        .step
        .wait_for_ancestors(
            Kind::App,
            &cx.definition.value,
            refs,
            &state.refs,
            state.ancestor.as_ref(),
            cx.app.sync_timeout,
        )
        .await;
    match wait {
        Err(StoreError::Conflict) => Err(Fault::transient("its definition has just been changed")),
        wait => Ok(wait?),
    }
}

/// Resolves a revision that a user names. It has one part for each source, and an empty part is the app's own.
pub(super) async fn named(cx: &AppContext<'_>, state: &AppState, name: Option<&str>) -> Result<Revision, Fault> {
    let mut references = cx.app.references();
    let count = references.len();
    let targets: Vec<_> = name.iter().flat_map(|name| name.splitn(count, ',')).collect();
    if !targets.is_empty() && targets.len() != count {
        return Err(Fault::permanent(format!(
            "the app has {count} sources: give a revision for each, with commas between; an empty one stays as it is"
        )));
    }
    for (reference, target) in references
        .iter_mut()
        .zip(targets)
        .filter(|(_, target)| !target.is_empty())
    {
        target.clone_into(&mut reference.target);
    }
    let refs = cx
        .step
        .look_up(state.followed(), &references, None, BreakerPolicy::Bypass)
        .await;
    joined(&refs)
}

/// After a transient failure, goes through the circuit breakers, so that the apps of a hanging host do not all wait
/// for it again.
pub(super) async fn probe_before_fetching(cx: &AppContext<'_>, state: &AppState) -> Result<(), Fault> {
    if state.fault().is_none_or(|fault| !fault.transient) {
        return Ok(());
    }
    // An app that names a commit resolves no ref, so nothing else has probed its host.
    let references = cx.app.references().into_iter();
    let pinned = references.filter(|reference| revision::immutable(reference, None).is_some());
    let probe = |reference: Reference| {
        let target = if matches!(reference.content, Content::Chart(_)) {
            "*"
        } else {
            "HEAD"
        };
        Reference {
            target: target.into(),
            ..reference
        }
    };
    let probes: Vec<_> = pinned.map(probe).collect();
    transient_fault(&cx.step.look_up(state.followed(), &probes, None, cx.breaker()).await).map_or(Ok(()), Err)
}

fn joined(refs: &[ResolvedRef]) -> Result<Revision, Fault> {
    let parts: Result<Vec<_>, _> = refs
        .iter()
        .map(|resolved| resolved.resolution.commit.as_ref())
        .collect();
    parts.map(Revision::join).map_err(Fault::clone)
}
