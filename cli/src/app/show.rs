//! Formats apps as human-readable text.

use coracle_core::Json;
use coracle_protocol::{Application, HistoryEntry, OperationState, ResourceStatus, Revision, SyncState};

use super::fields::{sources, sync_policy, who, whole_revision};
use crate::output::{facts, joined, or_blank, titled};

fn cluster(app: &Application) -> String {
    format!(
        "{}{}",
        app.spec.text("/destination/server"),
        app.spec.text("/destination/name")
    )
}

fn with_message(word: impl std::fmt::Display, message: &str) -> String {
    if message.is_empty() {
        word.to_string()
    } else {
        format!("{word}: {message}")
    }
}

fn revision(sync: &SyncState) -> Option<Revision> {
    Some(whole_revision(sync.revision.as_ref()?, &sync.revisions))
}

pub(super) fn list<'a>(apps: impl Iterator<Item = &'a Application>) -> String {
    let rows = apps.map(|app| {
        let status = &app.status;
        [
            app.name.to_string(),
            status.sync.status.to_string(),
            status.health.status.to_string(),
            or_blank(revision(&status.sync).as_ref().map(Revision::short)),
            or_blank(status.operation_state.as_ref().map(|operation| operation.phase)),
            cluster(app),
            app.spec.text("/destination/namespace").to_owned(),
            joined(status.conditions.iter().map(|condition| &condition.kind), ", "),
        ]
    });
    titled(
        [
            "NAME",
            "STATUS",
            "HEALTH",
            "REVISION",
            "OPERATION",
            "CLUSTER",
            "NAMESPACE",
            "CONDITIONS",
        ],
        rows,
    )
}

pub(super) fn application(app: &Application) -> String {
    let status = &app.status;
    let field = |pointer| app.spec.text(pointer).to_owned();
    let revision = or_blank(revision(&status.sync).map(|revision| format!(" at {}", revision.short())));
    let of_sources = |pointer| {
        let all: Vec<_> = sources(app).iter().map(|source| source.text(pointer)).collect();
        let dashed = all.iter().map(|text| if text.is_empty() { "-" } else { text });
        if all.concat().is_empty() {
            String::new()
        } else {
            joined(dashed, ", ")
        }
    };
    let rows = [
        ("Name", app.name.to_string()),
        ("Project", field("/project")),
        ("Repository", of_sources("/repoURL")),
        ("Target", of_sources("/targetRevision")),
        ("Path", of_sources("/path")),
        ("Chart", of_sources("/chart")),
        ("Cluster", cluster(app)),
        ("Namespace", field("/destination/namespace")),
        ("Sync policy", sync_policy(app).into()),
        ("Deleting since", app.metadata.text("/deletionTimestamp").to_owned()),
        ("Sync status", format!("{}{revision}", status.sync.status)),
        ("Health", with_message(status.health.status, &status.health.message)),
        ("Compared", or_blank(status.reconciled_at)),
        ("Operation", or_blank(status.operation_state.as_ref().map(outcome))),
    ];
    let mut sections = vec![facts(rows)];
    if !status.conditions.is_empty() {
        let rows = status
            .conditions
            .iter()
            .map(|condition| [condition.kind.to_string(), condition.message.clone()]);
        sections.push(titled(["CONDITION", "MESSAGE"], rows));
    }
    if !status.resources.is_empty() {
        sections.push(resources(&status.resources));
    }
    let added = status
        .resources
        .iter()
        .flat_map(|one| one.added_fields.iter().map(|field| (&one.key, field)));
    let added: Vec<_> = added
        .map(|(key, field)| [key.to_string(), field.path.clone(), field.manager.clone()])
        .collect();
    if !added.is_empty() {
        sections.push(titled(["OBJECT", "FIELD NOT IN GIT", "SET BY"], added));
    }
    let warnings: Vec<_> = status
        .resources
        .iter()
        .flat_map(|one| one.warnings.iter().map(|text| [one.key.to_string(), text.clone()]))
        .collect();
    if !warnings.is_empty() {
        sections.push(titled(["OBJECT", "WARNING"], warnings));
    }
    sections.join("\n")
}

pub(super) fn resources(resources: &[ResourceStatus]) -> String {
    let rows = resources.iter().map(
        |ResourceStatus {
             key,
             status,
             health,
             requires_pruning,
             message,
             ..
         }| {
            let left_git = if *requires_pruning { "no longer in Git" } else { "" };
            let messages = [
                message.as_str(),
                health.as_ref().map_or("", |health| &health.message),
                left_git,
            ];
            let message = or_blank(messages.into_iter().find(|message| !message.is_empty()));
            let health = or_blank(health.as_ref().map(|health| health.status));
            [
                key.kind.clone(),
                key.namespace.clone(),
                key.name.clone(),
                status.to_string(),
                health,
                message,
            ]
        },
    );
    titled(["KIND", "NAMESPACE", "NAME", "STATUS", "HEALTH", "MESSAGE"], rows)
}

pub(super) fn outcome(operation: &OperationState) -> String {
    let reason = or_blank(operation.reason.as_ref().map(|reason| format!(" ({reason})")));
    with_message(format!("{}{reason}", operation.phase), &operation.message)
}

pub(super) fn results(operation: &OperationState) -> String {
    let rows = operation.sync_result.resources.iter().map(|result| {
        let key = &result.key;
        [
            key.kind.clone(),
            key.namespace.clone(),
            key.name.clone(),
            result.status.to_string(),
            result.message.clone(),
        ]
    });
    match operation.sync_result.resources.as_slice() {
        [] => String::new(),
        _ => titled(["KIND", "NAMESPACE", "NAME", "RESULT", "MESSAGE"], rows),
    }
}

pub(super) fn history(history: &[HistoryEntry]) -> String {
    let rows = history.iter().map(|entry| {
        [
            entry.id.to_string(),
            entry.deployed_at.to_string(),
            whole_revision(&entry.revision, &entry.revisions).to_string(),
            who(&entry.initiated_by).to_owned(),
        ]
    });
    titled(["ID", "DEPLOYED", "REVISION", "BY"], rows)
}
