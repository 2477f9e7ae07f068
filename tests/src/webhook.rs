//! The requests that GitHub and GitLab send after a push, and any other event of theirs.

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::Url;
use serde_json::{Value, json};
use sha2::Sha256;

use crate::{Push, http_client, http_event, unique};

/// A webhook request. The fields are public so that a test can corrupt them.
#[derive(Clone, Debug)]
pub struct Webhook {
    pub path: &'static str,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Webhook {
    pub fn github(push: &Push, secret: &str) -> Self {
        Self::github_raw("push", "application/json", github_payload(push).to_string(), secret)
    }

    /// Builds a GitHub push with the JSON inside a form, which is the default for a webhook made through GitHub's API.
    pub fn github_form(push: &Push, secret: &str) -> Self {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("payload", &github_payload(push).to_string());
        Self::github_raw("push", "application/x-www-form-urlencoded", form.finish(), secret)
    }

    /// Any event and body, validly signed.
    pub fn github_raw(event: &str, content_type: &str, body: String, secret: &str) -> Self {
        let signature = format!("sha256={}", hex::encode(sign(secret.as_bytes(), &body)));
        Self {
            path: "/webhooks/github",
            headers: Vec::new(),
            body,
        }
        .with_header("User-Agent", "GitHub-Hookshot/0000000")
        .with_header("Content-Type", content_type)
        .with_header("X-GitHub-Event", event)
        .with_header("X-GitHub-Delivery", &unique("delivery"))
        .with_header("X-Hub-Signature-256", &signature)
    }

    /// A push or a tag push, as the ref demands, with the secret token.
    pub fn gitlab(push: &Push, token: &str) -> Self {
        Self::gitlab_bare(push).with_header("X-Gitlab-Token", token)
    }

    /// A push from an instance's system hook, which has one event header for all events and lists no commits.
    pub fn gitlab_system(push: &Push, token: &str) -> Self {
        let mut payload: Value = serde_json::from_str(&Self::gitlab_bare(push).body).unwrap();
        payload["commits"] = json!([]);
        Self::gitlab_raw("System Hook", payload.to_string()).with_header("X-Gitlab-Token", token)
    }

    /// Sends the same request to Argo CD's path.
    pub fn at_argo_cd_path(mut self) -> Self {
        self.path = "/api/webhook";
        self
    }

    /// Like [`Self::gitlab`], but signed now with a signing token: `whsec_` and a key in base64.
    pub fn gitlab_signed(push: &Push, signing_token: &str) -> Self {
        Self::gitlab_signed_at(push, signing_token, jiff::Timestamp::now().as_second())
    }

    pub fn gitlab_signed_at(push: &Push, signing_token: &str, epoch_second: i64) -> Self {
        let key = signing_token
            .strip_prefix("whsec_")
            .and_then(|key| BASE64_STANDARD.decode(key).ok());
        let key = key.expect("a signing token is `whsec_` and base64");
        let hook = Self::gitlab_bare(push);
        let id = unique("delivery");
        let signature = sign(&key, &format!("{id}.{epoch_second}.{}", hook.body));
        hook.with_header("Idempotency-Key", &id)
            .with_header("webhook-id", &id)
            .with_header("webhook-timestamp", &epoch_second.to_string())
            .with_header(
                "webhook-signature",
                &format!("v1,{}", BASE64_STANDARD.encode(signature)),
            )
    }

    fn gitlab_bare(push: &Push) -> Self {
        let tag = push.reference.starts_with("refs/tags/");
        let (event, kind) = if tag {
            ("Tag Push Hook", "tag_push")
        } else {
            ("Push Hook", "push")
        };
        Self::gitlab_raw(event, gitlab_payload(push, kind).to_string())
    }

    /// Any event and body, with no token yet.
    pub fn gitlab_raw(event: &str, body: String) -> Self {
        Self {
            path: "/webhooks/gitlab",
            headers: Vec::new(),
            body,
        }
        .with_header("User-Agent", "GitLab/19.0.0")
        .with_header("Content-Type", "application/json")
        .with_header("X-Gitlab-Event", event)
        .with_header("Idempotency-Key", &unique("delivery"))
    }

    pub fn with_header(self, name: &str, value: &str) -> Self {
        let mut hook = self.without_header(name);
        hook.headers.push((name.to_owned(), value.to_owned()));
        hook
    }

    pub fn without_header(mut self, name: &str) -> Self {
        self.headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        self
    }

    /// Posts it to the server at `base_url`, and returns the status.
    #[track_caller]
    pub fn send(&self, base_url: &str) -> u16 {
        let request = http_client()
            .post(format!("{base_url}{}", self.path))
            .body(self.body.clone());
        let request = self
            .headers
            .iter()
            .fold(request, |request, (name, value)| request.header(name, value));
        request.send().expect("the webhook got no answer").status().as_u16()
    }

    /// Returns the event that API Gateway would pass to the function.
    pub fn event(&self) -> Value {
        http_event("POST", self.path, &self.headers, &self.body)
    }
}

pub(crate) fn sign(key: &[u8], message: &str) -> Vec<u8> {
    Hmac::<Sha256>::new_from_slice(key)
        .unwrap()
        .chain_update(message)
        .finalize()
        .into_bytes()
        .to_vec()
}

/// The ways in which a Git provider names a repository.
pub(crate) struct Names {
    pub(crate) path: String,
    pub(crate) owner: String,
    pub(crate) name: String,
    pub(crate) web_url: String,
    pub(crate) ssh_url: String,
}

impl Names {
    pub(crate) fn of(repo_url: &str) -> Self {
        let web_url = repo_url.trim_end_matches(".git").to_owned();
        let url = Url::parse(&web_url).unwrap();
        let path = url.path().trim_matches('/');
        let (owner, name) = path.rsplit_once('/').unwrap_or(("", path));
        let ssh_url = format!("git@{}:{path}.git", url.host_str().unwrap());
        Self {
            path: path.into(),
            owner: owner.into(),
            name: name.into(),
            web_url,
            ssh_url,
        }
    }

    /// Returns the `project` of GitLab's webhooks.
    pub(crate) fn gitlab_project(&self, id: u64, repo_url: &str, default_branch: &str) -> Value {
        json!({
            "id": id, "name": self.name, "namespace": self.owner, "path_with_namespace": self.path,
            "web_url": self.web_url, "git_http_url": repo_url, "git_ssh_url": self.ssh_url,
            "default_branch": default_branch,
        })
    }
}

/// Returns the head commit. Its lists of files are empty, as real ones can be: a receiver must not trust them.
fn head_commit(push: &Push, names: &Names) -> Option<Value> {
    (push.commit != Push::NOTHING).then(|| {
        json!({
            "id": push.commit, "message": "A change", "timestamp": "2026-01-01T00:00:00+00:00",
            "url": format!("{}/commit/{}", names.web_url, push.commit),
            "author": {"name": "Dev", "email": "dev@example.com"},
            "added": [], "modified": [], "removed": [],
        })
    })
}

fn github_payload(push: &Push) -> Value {
    let names = Names::of(&push.repo_url);
    let head = head_commit(push, &names);
    json!({
        "ref": push.reference, "before": push.before, "after": push.after, "base_ref": null,
        "created": push.before == Push::NOTHING, "deleted": push.after == Push::NOTHING, "forced": false,
        "compare": format!("{}/compare/{}...{}", names.web_url, push.before, push.after),
        "commits": head.as_slice(), "head_commit": head,
        "repository": {
            "id": 1, "name": names.name, "full_name": names.path, "owner": {"login": names.owner},
            "html_url": names.web_url, "url": names.web_url, "clone_url": push.repo_url, "ssh_url": names.ssh_url,
            "default_branch": push.default_branch, "master_branch": push.default_branch,
            "created_at": 1_767_225_600, "pushed_at": 1_767_225_600,
        },
        "pusher": {"name": "dev", "email": "dev@example.com"},
        "sender": {"login": "dev", "id": 1, "type": "User"},
    })
}

fn gitlab_payload(push: &Push, kind: &str) -> Value {
    let names = Names::of(&push.repo_url);
    let head = head_commit(push, &names);
    json!({
        "object_kind": kind, "event_name": kind,
        "ref": push.reference, "before": push.before, "after": push.after,
        "checkout_sha": head.as_ref().map(|commit| &commit["id"]),
        "user_id": 1, "user_name": "Dev", "user_username": "dev", "project_id": 1,
        "project": names.gitlab_project(1, &push.repo_url, &push.default_branch),
        "commits": head.as_slice(), "total_commits_count": head.as_slice().len(),
        "repository": {
            "name": names.name, "url": names.ssh_url, "homepage": names.web_url,
            "git_http_url": push.repo_url, "git_ssh_url": names.ssh_url,
        },
    })
}
