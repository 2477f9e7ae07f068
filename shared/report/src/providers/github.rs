//! GitHub's REST API, through octocrab.

use std::sync::Arc;

use bytes::Bytes;
use coracle_protocol::{Merge, PullRequest, Revision, Secret, StatusState, api::Change};
use http::{Request, Response, StatusCode, uri::PathAndQuery};
use http_body_util::{BodyExt, Full};
use octocrab::{AuthState, OctoBody, Octocrab, OctocrabBuilder, models};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Numbered, is_comment_lost,
    session::{FULL_PAGES, Session, escape_segments},
};
use crate::{Comment, ProviderError};

/// GitHub sends tags as push events.
const EVENTS: &[&str] = &["push", "pull_request", "merge_group"];
/// GitHub documents `merge_group` only for Apps, and an older Enterprise Server lacks it. A hook can do without it,
/// because a merge queue also sends a push event.
const REQUIRED_EVENTS: &[&str] = &["push", "pull_request"];

// octocrab's own models require many fields that are not needed here, and that an Enterprise Server may lack.
#[derive(Deserialize)]
struct Pull {
    number: u64,
    state: String,
    title: String,
    user: Option<User>,
    head: PullBranch,
    base: PullBranch,
    labels: Vec<Label>,
    mergeable: Option<bool>,
    merge_commit_sha: Option<Revision>,
}

#[derive(Deserialize)]
struct PullBranch {
    #[serde(rename = "ref")]
    branch: String,
    sha: Revision,
    repo: Option<Repository>,
}

#[derive(Deserialize)]
struct Repository {
    id: u64,
    default_branch: String,
}

#[derive(Deserialize)]
struct Label {
    name: String,
}

#[derive(Deserialize)]
struct User {
    id: u64,
    login: String,
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Deserialize)]
struct IssueComment {
    id: u64,
    body: Option<String>,
    user: Option<User>,
    performed_via_github_app: Option<App>,
}

#[derive(Deserialize)]
struct App {
    id: u64,
    client_id: Option<String>,
}

#[derive(Deserialize)]
struct Hook {
    id: u64,
    active: bool,
    events: Vec<String>,
    config: HookConfig,
}

#[derive(Deserialize)]
struct HookConfig {
    url: Option<String>,
    content_type: Option<String>,
    /// Asterisks, if the hook has a secret.
    secret: Option<String>,
}

pub(super) struct GitHub {
    api: Octocrab,
    pub(super) session: Arc<Session>,
    /// The route of the repository.
    repository: String,
}

/// An error, with GitHub's HTTP status if there was a response.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
struct Failure {
    status: Option<StatusCode>,
    error: ProviderError,
}

/// Replaces octocrab's own HTTP client, which would connect to any address and retry a failed write.
async fn send(session: Arc<Session>, request: Request<OctoBody>) -> Result<Response<Full<Bytes>>, Failure> {
    let unanswered = |error| Failure { status: None, error };
    let (parts, body) = request.into_parts();
    let body = body
        .collect()
        .await
        .map_err(|_| unanswered(session.unexpected_answer()))?
        .to_bytes();
    let path = parts.uri.path_and_query().map_or("", PathAndQuery::as_str);
    let answer = session
        .send(parts.method, path, parts.headers, body)
        .await
        .map_err(unanswered)?;
    session.check(&answer).map_err(|error| Failure {
        status: Some(answer.status),
        error,
    })?;
    Ok(Response::new(Full::new(answer.body)))
}

impl GitHub {
    pub(super) fn new(session: Session) -> Self {
        let repository = format!("/repos/{}", escape_segments(&session.access.path));
        let session = Arc::new(session);
        let for_service = Arc::clone(&session);
        let service = tower::service_fn(move |request| send(Arc::clone(&for_service), request));
        let Ok(api) = OctocrabBuilder::new_empty()
            .with_service(service)
            .with_auth(AuthState::None)
            .build();
        Self {
            api,
            session,
            repository,
        }
    }

    fn failure(&self, error: octocrab::Error) -> Failure {
        if let octocrab::Error::Service { source, .. } = error
            && let Ok(failure) = source.downcast()
        {
            return *failure;
        }
        Failure {
            status: None,
            error: self.session.unexpected_answer(),
        }
    }

    fn checked<T>(&self, result: octocrab::Result<T>) -> Result<T, ProviderError> {
        result.map_err(|error| self.failure(error).error)
    }

    pub(super) async fn set_status(
        &self,
        commit: &Revision,
        context: &str,
        state: StatusState,
        description: &str,
    ) -> Result<(), ProviderError> {
        let state = match state {
            StatusState::Pending => models::StatusState::Pending,
            StatusState::Success => models::StatusState::Success,
            StatusState::Failure => models::StatusState::Failure,
            StatusState::Abandoned => models::StatusState::Error,
        };
        let body = json!({"state": state, "context": context, "description": description});
        let route = format!("{}/statuses/{commit}", self.repository);
        self.checked::<Numbered>(self.api.post(route, Some(&body)).await)
            .map(drop)
    }

    pub(super) async fn requests(&self) -> Result<Vec<PullRequest>, ProviderError> {
        let convert = |Pull {
                           number,
                           title,
                           user,
                           head,
                           base,
                           labels,
                           ..
                       }| {
            Some(PullRequest {
                number,
                title,
                author: user.map(|user| user.login).unwrap_or_default(),
                from_fork: head.repo.zip(base.repo).is_none_or(|(head, base)| head.id != base.id),
                branch: head.branch,
                target_branch: base.branch,
                head: head.sha,
                labels: labels.into_iter().map(|label| label.name).collect(),
            })
        };
        let query = format!("state=open&sort=created&direction=asc&{FULL_PAGES}");
        self.session
            .list(&format!("{}/pulls", self.repository), &query, convert)
            .await
    }

    async fn pull(&self, number: u64) -> Result<Pull, ProviderError> {
        let route = format!("{}/pulls/{number}", self.repository);
        self.checked(self.api.get(route, None::<&()>).await)
    }

    pub(super) async fn default_branch(&self, number: u64) -> Result<String, ProviderError> {
        let repository = self.pull(number).await?.base.repo;
        repository
            .map(|repository| repository.default_branch)
            .ok_or_else(|| self.session.unexpected_answer())
    }

    /// Returns the result of the pull request's test merge. Fetching the pull request makes GitHub start that merge.
    pub(super) async fn merge(&self, number: u64) -> Result<Merge, ProviderError> {
        let pull = self.pull(number).await?;
        Ok(match (pull.mergeable, pull.merge_commit_sha, pull.base.repo) {
            _ if pull.state != "open" => Merge::Closed,
            (Some(false), ..) => Merge::Conflict,
            (Some(true), Some(commit), Some(Repository { default_branch, .. })) => {
                Merge::Commit { commit, default_branch }
            }
            _ => Merge::NotYet,
        })
    }

    /// Edits Coracle's comment on a pull request, or adds one. Returns its id.
    pub(super) async fn comment(&self, comment: &Comment<'_>) -> Result<u64, ProviderError> {
        let body = &json!({"body": comment.body});
        let edit = |id| {
            self.api
                .patch::<Numbered, _, _>(format!("{}/issues/comments/{id}", self.repository), Some(body))
        };
        if let Some(id) = comment.known {
            match edit(id).await.map_err(|error| self.failure(error)) {
                Ok(edited) => return Ok(edited.id),
                Err(Failure {
                    status: Some(status), ..
                }) if is_comment_lost(status) => {}
                Err(failure) => return Err(failure.error),
            }
        }
        let route = format!("{}/issues/{}/comments", self.repository, comment.request);
        let written = match self.own_comment(&route, comment.marker).await? {
            Some(id) => edit(id).await,
            None => self.api.post(route, Some(body)).await,
        };
        Ok(self.checked(written)?.id)
    }

    async fn own_comment(&self, route: &str, marker: &str) -> Result<Option<u64>, ProviderError> {
        let marked = |IssueComment {
                          id,
                          body,
                          user,
                          performed_via_github_app,
                      }| {
            body?
                .starts_with(marker)
                .then_some((id, user?, performed_via_github_app))
        };
        let marked = self.session.list(route, FULL_PAGES, marked).await?;
        let own = match &self.session.access.app {
            _ if marked.is_empty() => None,
            // Require the App's bot, because a person who has authorised the App can also comment through it.
            Some(ours) => marked.iter().find(|(_, user, app)| {
                let is_ours = |app: &App| app.id.to_string() == *ours || app.client_id.as_ref() == Some(ours);
                user.kind == "Bot" && app.as_ref().is_some_and(is_ours)
            }),
            None => {
                let we: Numbered = self.checked(self.api.get("/user", None::<&()>).await)?;
                marked.iter().find(|(_, user, _)| user.id == we.id)
            }
        };
        Ok(own.map(|(id, ..)| *id))
    }

    /// Updates the webhook with this id, or creates one.
    async fn write_hook(&self, id: Option<u64>, events: &[&str], config: &Value) -> Result<(), Failure> {
        let route = format!("{}/hooks", self.repository);
        let written: octocrab::Result<Numbered> = if let Some(id) = id {
            let body = json!({"active": true, "add_events": events, "config": config});
            self.api.patch(format!("{route}/{id}"), Some(&body)).await
        } else {
            let body = json!({"name": "web", "active": true, "events": events, "config": config});
            self.api.post(route, Some(&body)).await
        };
        written.map(drop).map_err(|error| self.failure(error))
    }

    pub(super) async fn hook(&self, url: &str, secret: &Secret) -> Result<Change, ProviderError> {
        let route = format!("{}/hooks", self.repository);
        let config = json!({"url": url, "content_type": "json", "secret": secret.expose()});
        let ours = |hook: Hook| (hook.config.url.as_deref()?.trim_end_matches('/') == url).then_some(hook);
        let hook = self.session.list(&route, FULL_PAGES, ours).await?.into_iter().next();
        let id = hook.as_ref().map(|hook| hook.id);
        let events = match self.write_hook(id, EVENTS, &config).await {
            Err(failure) if failure.status == Some(StatusCode::UNPROCESSABLE_ENTITY) => self
                .write_hook(id, REQUIRED_EVENTS, &config)
                .await
                .map(|()| REQUIRED_EVENTS),
            written => written.map(|()| EVENTS),
        }
        .map_err(|failure| failure.error)?;
        let Some(hook) = hook else {
            return Ok(Change::Created);
        };
        let old = hook.config;
        let had_events = events
            .iter()
            .all(|event| hook.events.iter().any(|has| has == event || has == "*"));
        let had_config =
            old.url.as_deref() == Some(url) && old.content_type.as_deref() == Some("json") && old.secret.is_some();
        Ok(if hook.active && had_events && had_config {
            Change::Unchanged
        } else {
            Change::Configured
        })
    }
}
