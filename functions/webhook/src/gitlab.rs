//! GitLab's deliveries, which carry the secret itself, a Standard Webhooks signature, or both.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde::Deserialize;
use serde_json::{Map, Value};
use subtle::ConstantTimeEq as _;

use crate::{
    WebhookSecrets,
    provider::{Delivery, Event, GitProvider, is_same, parse, sign},
    reply::Reply,
};

const TOKEN: &str = "x-gitlab-token";
const SIGNATURE: &str = "webhook-signature";
/// How far a signature's timestamp may be from our clock, in either direction.
const WINDOW_SECONDS: u64 = 300;
const IDLE_ACTIONS: [&str; 4] = ["approval", "approved", "unapproval", "unapproved"];
const IDLE_CHANGES: [&str; 4] = ["assignees", "reviewers", "milestone_id", "description"];
/// These fields change with every update, so they do not show what was changed.
const STAMPS: [&str; 4] = ["updated_at", "updated_by_id", "last_edited_at", "last_edited_by_id"];

pub(crate) struct GitLab;

/// A system hook names its event in the body: most events in `event_name`, and a merge request's in `object_kind`.
#[derive(Deserialize)]
struct SystemEvent {
    event_name: Option<String>,
    object_kind: Option<String>,
}

#[derive(Deserialize)]
struct PushEvent {
    project: Project,
}

#[derive(Deserialize)]
struct MergeRequestEvent {
    /// The target project.
    project: Project,
    object_attributes: Option<Request>,
    changes: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
struct Request {
    action: Option<String>,
    /// Present when commits were pushed.
    oldrev: Option<String>,
}

#[derive(Deserialize)]
struct Project {
    id: Option<u64>,
    #[serde(rename = "web_url")]
    web: Option<String>,
    #[serde(rename = "git_http_url")]
    http: Option<String>,
    #[serde(rename = "git_ssh_url")]
    ssh: Option<String>,
}

impl GitProvider for GitLab {
    const NAME: &str = "gitlab";
    const IDENTIFYING_HEADER: &str = "x-gitlab-event";
    const AUTH_HEADERS: &[&str] = &[TOKEN, SIGNATURE];

    /// Accepts a valid token or a valid signature, since either shows that the sender knows the secret. A hook that is
    /// migrating between the two sends both, made from different secrets, so only one can match.
    fn is_authentic(delivery: &Delivery, secrets: &WebhookSecrets) -> bool {
        secrets.any("webhook.gitlab.secret", |secret| {
            delivery.headers.get(TOKEN).is_some_and(|token| is_same(token, secret))
                || has_signature(delivery, secret).unwrap_or(false)
        })
    }

    fn read(delivery: &Delivery) -> Result<Event, Reply> {
        let body = &delivery.body.bytes;
        match delivery.header(Self::IDENTIFYING_HEADER).ok_or(Reply::NoEvent)? {
            "Push Hook" | "Tag Push Hook" => read_push(body),
            "Merge Request Hook" => read_merge_request(body),
            "System Hook" => {
                let event: SystemEvent = parse(body)?;
                match event.object_kind.or(event.event_name).as_deref() {
                    Some("push" | "tag_push" | "repository_update") => read_push(body),
                    Some("merge_request") => read_merge_request(body),
                    _ => Ok(Event::Ignored),
                }
            }
            _ => Ok(Event::Ignored),
        }
    }
}

fn read_push(body: &[u8]) -> Result<Event, Reply> {
    Ok(Event::Push(parse::<PushEvent>(body)?.project.into_urls()))
}

fn read_merge_request(body: &[u8]) -> Result<Event, Reply> {
    let MergeRequestEvent {
        project,
        object_attributes,
        changes,
    } = parse(body)?;
    if object_attributes.is_some_and(|request| request.is_idle(&changes.unwrap_or_default())) {
        return Ok(Event::Ignored);
    }
    Ok(Event::PullRequest {
        project_id: project.id,
        urls: project.into_urls(),
    })
}

impl Project {
    fn into_urls(self) -> Vec<String> {
        [self.web, self.http, self.ssh].into_iter().flatten().collect()
    }
}

impl Request {
    fn is_idle(&self, changes: &Map<String, Value>) -> bool {
        let mut changed = changes
            .keys()
            .map(String::as_str)
            .filter(|field| !STAMPS.contains(field))
            .peekable();
        match self.action.as_deref() {
            Some("update") => {
                self.oldrev.is_none() && changed.peek().is_some() && changed.all(|field| IDLE_CHANGES.contains(&field))
            }
            action => action.is_some_and(|action| IDLE_ACTIONS.contains(&action)),
        }
    }
}

fn has_signature(delivery: &Delivery, secret: &str) -> Option<bool> {
    let id = delivery.header("webhook-id")?;
    let time = delivery.header("webhook-timestamp")?;
    if time.parse::<i64>().ok()?.abs_diff(delivery.received_at.seconds()) > WINDOW_SECONDS {
        return Some(false);
    }
    let right = sign(
        &signing_key(secret)?,
        &[id.as_bytes(), b".", time.as_bytes(), b".", &delivery.body.bytes],
    )?;
    let given = delivery.header(SIGNATURE)?.split_whitespace();
    let mut given = given.filter_map(|signature| STANDARD.decode(signature.strip_prefix("v1,")?).ok());
    Some(given.any(|signature| signature.ct_eq(&right).into()))
}

/// Returns the HMAC key. A `whsec_` secret holds the key in base64. Any other secret is itself the key, and its signing
/// token is `whsec_` followed by its base64. So a generated secret works for signing too, and hooks that already use it
/// need no change.
fn signing_key(secret: &str) -> Option<Vec<u8>> {
    match secret.strip_prefix("whsec_") {
        Some(encoded) => STANDARD.decode(encoded).ok().filter(|key| !key.is_empty()),
        None => Some(secret.into()),
    }
}
