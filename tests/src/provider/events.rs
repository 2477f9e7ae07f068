//! The webhooks about a pull or merge request.

use coracle_protocol::GitProvider;
use serde_json::{Value, json};

use super::{
    FakeProvider, github, gitlab,
    project::{Author, Project},
    requests::Request,
};
use crate::{Push, Webhook, webhook::Names};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestAction {
    Opened,
    Pushed,
    Labelled,
    Closed,
    Assigned,
}

pub(super) fn webhook(project: &Project, request: &Request, action: RequestAction, secret: &str) -> Webhook {
    match project.provider {
        GitProvider::GitHub => {
            let body = pull_request(project, request, action).to_string();
            Webhook::github_raw("pull_request", "application/json", body, secret)
        }
        GitProvider::GitLab => Webhook::gitlab_raw(
            "Merge Request Hook",
            merge_request(project, request, action).to_string(),
        )
        .with_header("X-Gitlab-Token", secret),
    }
}

fn pull_request(project: &Project, request: &Request, action: RequestAction) -> Value {
    let action = match action {
        RequestAction::Opened => "opened",
        RequestAction::Pushed => "synchronize",
        RequestAction::Labelled => "labeled",
        RequestAction::Closed => "closed",
        RequestAction::Assigned => "assigned",
    };
    let repository = github::repository(project);
    json!({
        "action": action, "number": request.number, "pull_request": github::pull(request, &repository),
        "repository": repository, "sender": github::user(Author::Stranger),
    })
}

fn merge_request(project: &Project, request: &Request, action: RequestAction) -> Value {
    let changed = |field: &str| json!({field: {"previous": [], "current": [{"id": 1}]}, "updated_at": {}});
    let (word, changes) = match action {
        RequestAction::Opened => ("open", json!({})),
        RequestAction::Pushed => ("update", json!({"updated_at": {}})),
        RequestAction::Labelled => ("update", changed("labels")),
        RequestAction::Closed => ("close", json!({})),
        RequestAction::Assigned => ("update", changed("assignees")),
    };
    let mut attributes = gitlab::merge_request(request);
    attributes["action"] = json!(word);
    attributes["last_commit"] = json!({"id": request.head});
    if action == RequestAction::Pushed {
        attributes["oldrev"] = json!(Push::NOTHING);
    }
    let names = Names::of(&project.repo_url);
    json!({
        "object_kind": "merge_request", "event_type": "merge_request", "user": gitlab::user(Author::Stranger),
        "project": names.gitlab_project(FakeProvider::PROJECT_ID, &project.repo_url, &project.hosted.default_branch()),
        "repository": {"name": names.name, "url": names.ssh_url, "homepage": names.web_url},
        "object_attributes": attributes, "changes": changes,
    })
}
