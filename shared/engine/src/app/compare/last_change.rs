//! Finds the last commit that changed an app, whose author and message the app shows.

use std::time::Duration;

use coracle_core::{
    app::AppState,
    diff::Snapshot,
    revision::{PathSet, ResolvedRef, commit_log::CommitLogs},
    spec::App,
};
use coracle_protocol::{CommitNote, Fault, Revision, Source};

use crate::{app::context::AppContext, fleet::logged_change};

/// The sync waits for the search, and each commit is one more fetch.
const SEARCH_LIMIT: Duration = Duration::from_secs(2);
const MAX_COMMITS: usize = 20;

enum LastChange {
    Found(CommitNote),
    /// No commit since the last comparison has changed the app.
    AsBefore,
    NotFound,
}

/// Records the commit for display only. If the search fails, the app shows no author rather than a wrong one.
pub(super) async fn record(
    cx: &AppContext<'_>,
    state: &mut AppState,
    commit_logs: &CommitLogs,
    snapshot: &Snapshot,
    revision: &Revision,
    has_new_files: bool,
) {
    let Some((index, source, head)) = shown_commit(&cx.app, revision) else {
        return;
    };

    let before = state
        .moved_from
        .get(index)
        .filter(|before| before.reference == source.reference());
    let before = before.and_then(|before| before.commit.as_ref().ok());
    if before.is_some() && (!has_new_files || before == Some(&head)) {
        return;
    }
    let files = snapshot
        .paths_read(revision)
        .and_then(|paths_read| paths_read.paths.into_iter().nth(index)?);
    // With one source, no remote base and no edit to the app, only a commit can have changed the files.
    let is_changed_by_commit = snapshot.sources.len() == 1
        && snapshot.render.reads.remotes.is_empty()
        && state.has_attempted(&cx.definition.value);
    let commit_log = commit_logs.get(&source.repo_url.key()).map_or(&[][..], Vec::as_slice);
    let search = find(
        cx,
        source,
        commit_log,
        head,
        before,
        files.as_ref(),
        is_changed_by_commit,
    );
    match tokio::time::timeout(SEARCH_LIMIT, Box::pin(search)).await {
        Ok(Ok(LastChange::Found(note))) => state.note_commit(note),
        Ok(Ok(LastChange::AsBefore)) => {}
        Ok(Ok(LastChange::NotFound) | Err(_)) | Err(_) => state.commits.clear(),
    }
}

/// Follows first parents, so a merge counts as the change. With no `files`, every commit changes the app.
async fn find(
    cx: &AppContext<'_>,
    source: &Source,
    commit_log: &[ResolvedRef],
    mut commit: Revision,
    before: Option<&Revision>,
    files: Option<&PathSet>,
    is_changed_by_commit: bool,
) -> Result<LastChange, Fault> {
    let sources = &cx.step.engine.sources;
    let url = &source.repo_url;
    let credentials = cx.credentials();
    for _ in 0..MAX_COMMITS {
        if before == Some(&commit) {
            return Ok(LastChange::AsBefore);
        }
        let facts = sources.commit(url, &commit, credentials.clone()).await?;
        let parent = facts
            .parents
            .first()
            .filter(|parent| !is_changed_by_commit || before != Some(parent));
        let Some((parent, files)) = parent.zip(files) else {
            return Ok(LastChange::Found(CommitNote::new(commit, &facts)));
        };
        let changes_the_app = if let Some(change) = logged_change(commit_log, parent, &commit) {
            change.meets(files)
        } else {
            let (changed, _) = sources.changes(url, parent, &commit, credentials.clone()).await?;
            changed.meets(files)
        };
        if changes_the_app {
            return Ok(LastChange::Found(CommitNote::new(commit, &facts)));
        }
        commit = parent.clone();
    }
    Ok(LastChange::NotFound)
}

/// The first source that is rendered from Git, with its index and its part of the revision.
pub(super) fn shown_commit<'a>(app: &'a App, revision: &Revision) -> Option<(usize, &'a Source, Revision)> {
    let sources = app.sources();
    let (index, (source, commit)) = sources
        .iter()
        .zip(revision.parts())
        .enumerate()
        .find(|(_, (source, part))| {
            source.renders(sources.len()) && source.chart.is_empty() && Revision::commit(part.as_str()).is_some()
        })?;
    Some((index, source, commit))
}
