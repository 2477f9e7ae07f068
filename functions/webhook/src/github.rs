//! GitHub's deliveries.

use coracle_protocol::MERGE_QUEUE_BRANCHES;
use serde::Deserialize;

use crate::{
    WebhookSecrets,
    provider::{Delivery, Event, GitProvider, parse, payload},
    reply::Reply,
};

const SIGNATURE: &str = "x-hub-signature-256";
const IDLE_ACTIONS: [&str; 10] = [
    "assigned",
    "unassigned",
    "review_requested",
    "review_request_removed",
    "milestoned",
    "demilestoned",
    "locked",
    "unlocked",
    "auto_merge_enabled",
    "auto_merge_disabled",
];

pub(crate) struct GitHub;

#[derive(Deserialize)]
struct Payload {
    #[serde(rename = "ref")]
    reference: Option<String>,
    action: Option<String>,
    repository: Repository,
}

#[derive(Deserialize)]
struct Repository {
    #[serde(rename = "html_url")]
    web: Option<String>,
    #[serde(rename = "clone_url")]
    http: Option<String>,
    #[serde(rename = "ssh_url")]
    ssh: Option<String>,
}

impl GitProvider for GitHub {
    const NAME: &str = "github";
    const IDENTIFYING_HEADER: &str = "x-github-event";
    const AUTH_HEADERS: &[&str] = &[SIGNATURE];

    fn is_authentic(delivery: &Delivery, secrets: &WebhookSecrets) -> bool {
        secrets.any("webhook.github.secret", |secret| {
            delivery.has_hub_signature(SIGNATURE, secret)
        })
    }

    fn read(delivery: &Delivery) -> Result<Event, Reply> {
        read_event(delivery, Self::IDENTIFYING_HEADER)
    }
}

/// Reads a body in GitHub's format, for the event that `header` names.
pub(crate) fn read_event(delivery: &Delivery, header: &str) -> Result<Event, Reply> {
    let name = delivery.header(header).ok_or(Reply::NoEvent)?;
    if !["push", "pull_request", "merge_group"].contains(&name) {
        return Ok(Event::Ignored);
    }
    let Payload {
        reference,
        action,
        repository: Repository { web, http, ssh },
    } = parse(&payload(&delivery.body.bytes))?;
    let urls = [web, http, ssh].into_iter().flatten().collect();
    // A push to a merge queue's branch stands in for `merge_group`, to which a hook may not be subscribed.
    let is_queued = reference.is_some_and(|reference| reference.starts_with(MERGE_QUEUE_BRANCHES));
    Ok(if name == "push" && !is_queued {
        Event::Push(urls)
    } else if action.is_some_and(|action| IDLE_ACTIONS.contains(&action.as_str())) {
        Event::Ignored
    } else {
        Event::PullRequest { urls, project_id: None }
    })
}
