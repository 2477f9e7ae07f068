//! Fetches an app's Git sources before they are rendered.
//!
//! A host can list its refs and still never finish a fetch, so a repository's fetches have a circuit breaker of their
//! own.

use std::time::Duration;

use coracle_core::app::AppState;
use coracle_protocol::{Fault, RepoUrl, Revision};
use futures_util::future::join_all;
use tokio::time::timeout;

use crate::app::context::AppContext;

/// A fetch that ends within this time does not read the breaker, so a healthy host costs no call to the table.
const QUICK_FETCH: Duration = Duration::from_secs(2);

pub(super) async fn run(cx: &AppContext<'_>, state: &AppState, revision: &Revision) -> Result<(), Fault> {
    let is_retry = state.fault().is_some_and(|fault| fault.transient);
    // Sources often share a commit. An open breaker admits one probe, and would refuse the app's second fetch of it.
    let mut commits = Vec::new();
    for (source, commit) in cx.app.sources().iter().zip(revision.parts()) {
        let wanted = (&source.repo_url, commit);
        if source.reference().is_git() && !commits.contains(&wanted) {
            commits.push(wanted);
        }
    }
    let mut fetches = Vec::new();
    for (url, commit) in &commits {
        fetches.push(fetch_commit(cx, url, commit, is_retry));
    }
    // One failure does not cancel the other fetches, because one of them may be the probe that closes a breaker.
    join_all(fetches).await.into_iter().collect()
}

async fn fetch_commit(cx: &AppContext<'_>, url: &RepoUrl, commit: &Revision, is_retry: bool) -> Result<(), Fault> {
    let step = cx.step;
    let what = format!("the fetch from `{url}`");
    // The deadline is inside the breaker, so that a fetch which outlasts the step opens the breaker too.
    let call = step.engine.sources.fetch(url, commit, cx.credentials());
    let mut fetch = Box::pin(step.with_deadline(&what, call));
    if !is_retry && let Ok(fetched) = timeout(QUICK_FETCH, &mut fetch).await {
        return fetched;
    }
    let name = format!("fetch#{}", url.key());
    let rest = async move { fetch.await.map(Ok) };
    Box::pin(step.with_circuit_breaker(&name, cx.breaker(), rest)).await
}
