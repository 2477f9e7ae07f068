//! Lists the repositories of a GitHub organization or a GitLab group, their branches, and the paths in them.

use std::collections::BTreeMap;

use coracle_protocol::{Fault, GitProvider, GroupScope, HostedBranch, HostedRepository, Revision};
use http::{Method, StatusCode};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::session::{FULL_PAGES, Session, escape, escape_segments, is_plain_path};
use crate::ProviderError;

#[derive(Deserialize)]
struct GitHubRepository {
    id: u64,
    name: String,
    owner: Owner,
    default_branch: Option<String>,
    ssh_url: Option<String>,
    clone_url: Option<String>,
    topics: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Owner {
    login: String,
}

#[derive(Deserialize)]
struct GitLabProject {
    id: u64,
    path: String,
    namespace: Namespace,
    default_branch: Option<String>,
    ssh_url_to_repo: Option<String>,
    http_url_to_repo: Option<String>,
    topics: Option<Vec<String>>,
    empty_repo: Option<bool>,
    repository_access_level: Option<String>,
}

#[derive(Deserialize)]
struct Namespace {
    full_path: String,
}

#[derive(Deserialize)]
struct Branch {
    name: String,
    commit: Commit,
}

#[derive(Deserialize)]
struct Commit {
    /// GitLab calls it `id`.
    #[serde(alias = "id")]
    sha: Revision,
}

impl From<GitHubRepository> for HostedRepository {
    fn from(listed: GitHubRepository) -> Self {
        Self {
            id: listed.id,
            owner: listed.owner.login,
            name: listed.name,
            default_branch: listed.default_branch,
            ssh_url: listed.ssh_url,
            https_url: listed.clone_url,
            topics: listed.topics.unwrap_or_default(),
        }
    }
}

impl From<GitLabProject> for HostedRepository {
    fn from(listed: GitLabProject) -> Self {
        Self {
            id: listed.id,
            owner: listed.namespace.full_path,
            name: listed.path,
            default_branch: listed.default_branch,
            ssh_url: listed.ssh_url_to_repo,
            https_url: listed.http_url_to_repo,
            topics: listed.topics.unwrap_or_default(),
        }
    }
}

impl GitLabProject {
    fn has_code(&self) -> bool {
        self.empty_repo != Some(true) && self.repository_access_level.as_deref() != Some("disabled")
    }
}

/// Returns the route under which the repository's branches and files are.
fn route(session: &Session) -> String {
    match session.access.provider {
        GitProvider::GitHub => format!("repos/{}", escape_segments(&session.access.path)),
        GitProvider::GitLab => format!("projects/{}/repository", escape(&session.access.path)),
    }
}

async fn list<T: DeserializeOwned>(session: &Session, path: &str, query: &str) -> Result<Vec<T>, ProviderError> {
    session.twice_if_paged(|| session.list(path, query, Some)).await
}

pub(super) async fn all(session: &Session, scope: &GroupScope) -> Result<Vec<HostedRepository>, ProviderError> {
    let owner = escape(&session.access.path);
    // The oldest come first, so that a new or renamed repository moves no other to a different page.
    let found: Vec<HostedRepository> = match session.access.provider {
        GitProvider::GitHub => {
            let query = format!("sort=created&direction=asc&{FULL_PAGES}");
            let listed: Vec<GitHubRepository> = list(session, &format!("orgs/{owner}/repos"), &query).await?;
            listed.into_iter().map(HostedRepository::from).collect()
        }
        GitProvider::GitLab => {
            let topic = if scope.topic.is_empty() {
                String::new()
            } else {
                format!("&topic={}", escape(&scope.topic))
            };
            let query = format!(
                "order_by=id&sort=asc&include_subgroups={}&with_shared={}{topic}&{FULL_PAGES}",
                scope.subgroups, scope.shared
            );
            let listed: Vec<GitLabProject> = list(session, &format!("groups/{owner}/projects"), &query).await?;
            listed
                .into_iter()
                .filter(GitLabProject::has_code)
                .map(HostedRepository::from)
                .collect()
        }
    };
    let by_id: BTreeMap<_, _> = found.into_iter().map(|one| (one.id, one)).collect();
    Ok(by_id.into_values().collect())
}

pub(super) async fn branches(session: &Session, only: Option<&str>) -> Result<Vec<HostedBranch>, ProviderError> {
    let path = format!("{}/branches", route(session));
    if let Some(name) = only {
        let answer = session
            .ask(Method::GET, &format!("{path}/{}", escape(name)), None)
            .await?;
        // A 404 means either that there is no such branch, or that the token may not see it. Only in the first case
        // does the list below succeed.
        if answer.status != StatusCode::NOT_FOUND {
            let Branch { name, commit } = session.read::<Branch>(&answer)?;
            return Ok(vec![HostedBranch { name, head: commit.sha }]);
        }
    }
    let listed: Vec<Branch> = list(session, &path, FULL_PAGES).await?;
    let heads: BTreeMap<_, _> = listed
        .into_iter()
        .filter(|branch| only.is_none_or(|name| name == branch.name))
        .map(|branch| (branch.name, branch.commit.sha))
        .collect();
    Ok(heads
        .into_iter()
        .map(|(name, head)| HostedBranch { name, head })
        .collect())
}

pub(super) async fn has_path(session: &Session, commit: &Revision, path: &str) -> Result<bool, ProviderError> {
    if !is_plain_path(path) {
        return Err(Fault::permanent(format!("`{path}` is not a path in a repository")).into());
    }
    let route = route(session);
    if session.access.provider == GitProvider::GitHub {
        let contents = format!("{route}/contents/{}?ref={commit}", escape_segments(path));
        return exists(session, Method::GET, &contents).await;
    }
    let path = escape(path);
    if exists(session, Method::HEAD, &format!("{route}/files/{path}?ref={commit}")).await? {
        return Ok(true);
    }
    let tree = format!("{route}/tree?path={path}&ref={commit}&per_page=1");
    let answer = session.ask(Method::GET, &tree, None).await?;
    // Older versions of GitLab answer with an empty list for a folder that does not exist.
    Ok(answer.status != StatusCode::NOT_FOUND && !session.read::<Vec<IgnoredAny>>(&answer)?.is_empty())
}

async fn exists(session: &Session, method: Method, path: &str) -> Result<bool, ProviderError> {
    let answer = session.ask(method, path, None).await?;
    if answer.status == StatusCode::NOT_FOUND {
        return Ok(false);
    }
    session.check(&answer)?;
    Ok(true)
}
