//! The default text of a notification: what happened, where, the commit and its author, and what to do next.

use std::collections::BTreeMap;

use coracle_protocol::Revision;
use serde_json::{Value, json};

use super::{Commits, Notification};
use crate::{Json, app::Trigger};

const MAX_LINE_CHARS: usize = 500;
const MOST_GROUPS: usize = 8;
const MOST_NAMES: usize = 15;

/// Returns the singular and plural phrases for a trigger.
fn verbs(trigger: Trigger) -> [&'static str; 2] {
    match trigger {
        Trigger::Created => ["was created", "were created"],
        Trigger::SyncRunning => ["is syncing", "are syncing"],
        Trigger::SyncSucceeded => ["has synced", "have synced"],
        Trigger::SyncFailed => ["failed to sync"; 2],
        Trigger::Deployed => ["is deployed", "are deployed"],
        Trigger::Degraded => ["is Degraded", "are Degraded"],
        Trigger::Drifted => ["has drifted from Git", "have drifted from Git"],
        Trigger::Unknown => ["cannot be checked"; 2],
        Trigger::RolledBack => ["was rolled back", "were rolled back"],
        Trigger::DeletionHeld => [
            "waits for a deletion to be confirmed",
            "wait for deletions to be confirmed",
        ],
        Trigger::Recovered => ["has recovered", "have recovered"],
        Trigger::Deleted => ["was deleted", "were deleted"],
    }
}

fn next_step(trigger: Trigger, app: &str) -> Option<String> {
    Some(match trigger {
        Trigger::Created | Trigger::SyncRunning | Trigger::SyncSucceeded => {
            format!("`coracle app wait {app}` follows it.")
        }
        Trigger::SyncFailed => format!("Push a fix, or try again with `coracle app sync {app}`."),
        Trigger::Degraded => {
            format!("`coracle app get {app}` shows each object; `coracle app rollback {app}` goes back.")
        }
        Trigger::Drifted => {
            format!("Unless self-heal undoes it, see `coracle app diff {app}`, then sync it or commit the change.")
        }
        Trigger::Unknown => format!("Fix the cause, then check with `coracle app get {app} --refresh`."),
        Trigger::RolledBack => "It stays there until a commit changes what it renders, so push a fix.".to_owned(),
        Trigger::DeletionHeld => format!("Put them back in Git, or run `coracle app confirm-deletion {app}`."),
        Trigger::Deployed | Trigger::Recovered | Trigger::Deleted => return None,
    })
}

/// Collapses text to one short line, so that quoted text cannot pass for lines that Coracle wrote.
fn line(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let head: String = line.chars().take(MAX_LINE_CHARS).collect();
    if head.len() < line.len() { head + "…" } else { head }
}

fn cluster(notification: &Notification) -> String {
    let destination = notification.view.at("/spec/destination");
    match destination.text("/name") {
        "" => line(destination.text("/server")),
        name => line(name),
    }
}

fn commit(notification: &Notification, commits: &Commits) -> Option<String> {
    let short = notification.event.revision.as_ref()?.short();
    let Some(facts) = notification.commit(commits) else {
        return Some(format!("Revision {short}"));
    };
    let author = facts.author.split(" <").next().unwrap_or_default();
    let subject = facts.message.lines().next().unwrap_or_default();
    Some(line(&format!("Commit {short} by {author}: {subject}")))
}

pub fn headline(notification: &Notification) -> String {
    let [verb, _] = verbs(notification.event.trigger);
    format!("{} {verb}", notification.app)
}

/// Plain text, with the headline on its first line.
pub fn text(notification: &Notification, commits: &Commits) -> String {
    let Notification { app, view, event, .. } = notification;
    let place = match view.text("/spec/destination/namespace") {
        "" => format!("On {}", cluster(notification)),
        namespace => format!("In {} on {}", line(namespace), cluster(notification)),
    };
    let detail = match event.trigger {
        Trigger::Deployed | Trigger::Recovered => {
            format!(
                "It is {} and {}.",
                view.text("/status/sync/status"),
                view.text("/status/health/status")
            )
        }
        _ => line(&event.detail),
    };
    let lines = [
        Some(headline(notification)),
        Some(place),
        commit(notification, commits),
        Some(detail),
        next_step(event.trigger, app.as_str()),
    ];
    lines
        .into_iter()
        .flatten()
        .filter(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

/// Summarizes several notifications with the same trigger. Apps with the same cluster and cause are grouped.
pub fn digest(notifications: &[&Notification], commits: &Commits) -> String {
    let Some(trigger) = notifications.first().map(|notification| notification.event.trigger) else {
        return String::new();
    };
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for notification in notifications {
        let commit =
            commit(notification, commits).filter(|_| !matches!(trigger, Trigger::Unknown | Trigger::Recovered));
        groups
            .entry((cluster(notification), commit, line(&notification.event.detail)))
            .or_default()
            .push(notification.app.as_str());
    }
    let [_, verb] = verbs(trigger);
    let mut unnamed = notifications.len();
    let mut lines = vec![format!("{} apps {verb}", notifications.len())];
    for ((cluster, commit, detail), mut apps) in groups.into_iter().take(MOST_GROUPS) {
        apps.sort_unstable();
        apps.truncate(MOST_NAMES);
        unnamed -= apps.len();
        lines.push(format!("• {} on {cluster}", apps.join(", ")));
        lines.extend(
            commit
                .into_iter()
                .chain([detail])
                .filter(|line| !line.is_empty())
                .map(|line| format!("    {line}")),
        );
    }
    lines.extend((unnamed > 0).then(|| format!("• and {unnamed} more, which `coracle app list` shows")));
    lines.extend(next_step(trigger, "APP"));
    lines.join("\n")
}

/// Returns the JSON for programs: a webhook's body, an SNS message or an EventBridge event's detail.
pub fn body(notification: &Notification, commits: &Commits) -> Value {
    let Notification { app, view, event, .. } = notification;
    let parts = event.revision.as_ref().map(Revision::parts).unwrap_or_default();
    let source = |(index, source): (usize, &Value)| json!({"repoURL": source.at("/repoURL"), "path": source.at("/path"), "chart": source.at("/chart"), "revision": parts.get(index)});
    let commit = notification.commit(commits).map(|facts| {
        json!({"author": line(&facts.author), "date": facts.date, "message": coracle_protocol::shorten(facts.message.trim_end())})
    });
    json!({
        "id": notification.id(),
        "trigger": event.trigger.name(),
        "time": event.at,
        "app": app,
        "project": crate::spec::project_of(view),
        "labels": crate::util::labels::strings_at(view, "/metadata/labels"),
        "destination": view.at("/spec/destination"),
        "revision": parts.first(),
        "sources": notification.sources().iter().enumerate().map(source).collect::<Value>(),
        "commit": commit,
        "sync": view.at("/status/sync/status"),
        "health": view.at("/status/health/status"),
        "detail": event.detail,
        "text": text(notification, commits),
    })
}
