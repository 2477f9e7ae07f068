//! Lists what a sync or a rollback would delete, for its confirmation prompt.

use anyhow::{Context, Result};
use coracle_core::util::text::MAX_LISTED;
use coracle_protocol::{
    AppName, AppSpec, Application, ConditionType, HistoryEntry, ObjectKey, SyncStatus,
    api::{DiffReply, QueryRequest, SyncRequest},
};

use super::fields::{prunable, whole_revision};
use crate::{client::Client, output::listed};

/// Returns the text of the prompt, or `None` if the request needs no confirmation.
pub(super) async fn question(client: &Client, app: &Application, request: &SyncRequest) -> Result<Option<String>> {
    let name = &app.name;
    let mut revision = request.revision.clone();
    let mut lines = String::new();
    let mut question = format!("Sync `{name}`?");
    let mut is_comparable = true;
    if let Some(id) = request.rollback {
        let entry = app
            .status
            .history
            .iter()
            .find(|entry| entry.id == id)
            .with_context(|| no_entry(name, id))?;
        let target = whole_revision(&entry.revision, &entry.revisions);
        question = format!(
            "Roll `{name}` back to {}, as deployed at {}?",
            target.short(),
            entry.deployed_at
        );
        revision = Some(target.to_string());
        is_comparable = has_same_sources(app, entry);
    }
    if request.prune && !is_comparable {
        lines =
            "warning: it is not known what `--prune` would delete: the source settings have changed since that sync\n"
                .into();
    } else if request.prune {
        lines = match extraneous(client, name, revision).await {
            Ok(mut keys) => {
                keys.retain(|key| request.resources.is_empty() || request.resources.iter().any(|one| one.matches(key)));
                if keys.is_empty() {
                    String::new()
                } else {
                    format!(
                        "These will be deleted, unless they are protected or held:\n{}",
                        listed(keys)
                    )
                }
            }
            Err(error) => format!("warning: it is not known what `--prune` would delete: {error}\n"),
        };
    }
    if request.force {
        lines.push_str("An object that cannot be changed in place will be deleted and created again.\n");
    }
    Ok((request.rollback.is_some() || !lines.is_empty()).then(|| lines + &question))
}

fn no_entry(app: &AppName, id: u64) -> String {
    format!("the history of `{app}` has no entry {id}\n\nhint: `coracle app history {app}` lists them")
}

async fn extraneous(client: &Client, app: &AppName, revision: Option<String>) -> Result<Vec<ObjectKey>> {
    if revision.is_some() {
        let diff: DiffReply = client
            .query(
                app,
                "/diff",
                &QueryRequest {
                    revision,
                    ..QueryRequest::default()
                },
            )
            .await?;
        return deletions(&diff).context("not every object could be compared");
    }
    // The sync reads Git again, so a stale comparison could miss an object that the sync would delete.
    client.refresh(app, false).await?;
    let status = client.application(app).await?.status;
    anyhow::ensure!(
        status.sync.status != SyncStatus::Unknown,
        "the app could not be compared"
    );
    Ok(prunable(&status))
}

/// Returns the objects that a prune would delete, or `None` if the diff is incomplete. An object that is too large to
/// show has neither a live nor a target side, so it may or may not be pruned.
pub(crate) fn deletions(diff: &DiffReply) -> Option<Vec<ObjectKey>> {
    let whole = diff.status != SyncStatus::Unknown
        && diff
            .items
            .iter()
            .all(|item| item.live.is_some() || item.target.is_some());
    whole.then(|| {
        diff.items
            .iter()
            .filter(|item| item.target.is_none())
            .map(|item| item.key.clone())
            .collect()
    })
}

/// Whether the entry has the app's current source settings. A diff uses the current ones, and a rollback the entry's.
pub(crate) fn has_same_sources(app: &Application, entry: &HistoryEntry) -> bool {
    let then = if entry.sources.is_empty() {
        std::slice::from_ref(&entry.source)
    } else {
        &entry.sources
    };
    serde_json::from_value::<AppSpec>(app.spec.clone()).is_ok_and(|spec| spec.all_sources() == then)
}

/// Returns the message of the app's `DeletionHeldWarning`. The message names only a few objects, so if more may be
/// held, all the candidates are returned too.
pub(crate) fn held(app: &Application) -> Option<(&str, Vec<ObjectKey>)> {
    let message = app.status.condition(&ConditionType::DeletionHeldWarning)?;
    let out_of_sync = app
        .status
        .resources
        .iter()
        .filter(|resource| resource.status == SyncStatus::OutOfSync);
    let candidates = out_of_sync.filter(|resource| resource.requires_pruning || !resource.message.is_empty());
    let candidates: Vec<_> = candidates.map(|resource| resource.key.clone()).collect();
    Some((
        message,
        if candidates.len() > MAX_LISTED {
            candidates
        } else {
            Vec::new()
        },
    ))
}
