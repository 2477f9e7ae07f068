//! GitLab's REST API.

use coracle_protocol::{Fault, Merge, PullRequest, Revision, Secret, StatusState, api::Change};
use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    Numbered, is_comment_lost,
    session::{FULL_PAGES, Session, escape},
};
use crate::{Comment, ProviderError};

/// Pages of notes are small, because a note can be a megabyte long.
const PAGES_OF_NOTES: &str = "order_by=created_at&sort=asc&per_page=30";
const EVENTS: [&str; 3] = ["push_events", "tag_push_events", "merge_requests_events"];
/// Hook settings that must be empty, because they would filter out events or change their format.
const BLANK: [&str; 2] = ["push_events_branch_filter", "custom_webhook_template"];

#[derive(Deserialize)]
struct Request {
    iid: u64,
    state: String,
    title: String,
    author: Option<User>,
    source_branch: String,
    target_branch: String,
    source_project_id: Option<u64>,
    target_project_id: u64,
    /// The head commit. It is absent until GitLab has first processed the branch.
    sha: Option<Revision>,
    labels: Vec<String>,
    #[serde(default)]
    has_conflicts: bool,
}

#[derive(Deserialize)]
struct User {
    id: u64,
    username: String,
}

#[derive(Deserialize)]
struct Note {
    id: u64,
    body: String,
    author: Option<User>,
}

#[derive(Deserialize)]
struct MergeRef {
    commit_id: Revision,
}

#[derive(Deserialize)]
struct Project {
    default_branch: String,
}

#[derive(Deserialize)]
struct Job {
    status: String,
    pipeline_id: Option<u64>,
    #[serde(rename = "ref")]
    reference: Option<String>,
}

#[derive(Deserialize)]
struct Tag {
    name: String,
}

#[derive(Deserialize)]
struct Hook {
    id: u64,
    url: String,
    alert_status: Option<String>,
    #[serde(flatten)]
    settings: Map<String, Value>,
}

fn project(session: &Session) -> String {
    format!("projects/{}", escape(&session.access.path))
}

/// With no `ref`, the status joins the commit's newest pipeline, or starts one on a branch that holds the commit.
pub(super) async fn set_status(
    session: &Session,
    commit: &Revision,
    context: &str,
    state: StatusState,
    description: &str,
) -> Result<(), ProviderError> {
    let state = match state {
        StatusState::Pending => "running",
        StatusState::Success => "success",
        StatusState::Failure => "failed",
        StatusState::Abandoned => "canceled",
    };
    let path = format!("{}/statuses/{commit}", project(session));
    let body = json!({"state": state, "name": context, "description": description});
    let mut answer = session.ask(Method::POST, &path, Some(&body)).await?;
    if answer.status == StatusCode::NOT_FOUND && answer.said.contains("References for commit") {
        let reference = ref_without_branch(session, commit).await?;
        let body = json!({"state": state, "name": context, "description": description, "ref": reference});
        answer = session.ask(Method::POST, &path, Some(&body)).await?;
    }
    if answer.status == StatusCode::BAD_REQUEST && answer.said.contains("Cannot transition status") {
        return Ok(());
    }
    session.read::<Numbered>(&answer)?;
    if state == "running" {
        return Ok(());
    }
    // If a new pipeline started after the status was set to running, that pipeline got the result. End the status in
    // the earlier pipelines too, or they would run forever.
    let listed = format!("{}/repository/commits/{commit}/statuses", project(session));
    let all: Vec<Job> = session
        .list(&listed, &format!("name={}&{FULL_PAGES}", escape(context)), Some)
        .await?;
    for Job {
        pipeline_id, reference, ..
    } in all
        .into_iter()
        .filter(|job| job.status == "running" && job.pipeline_id.is_some())
    {
        let body = json!({"state": state, "name": context, "description": description, "pipeline_id": pipeline_id, "ref": reference});
        session.write::<Numbered>(Method::POST, &path, &body).await?;
    }
    Ok(())
}

/// Returns a ref for a commit that is on no branch. It never uses a fork's branch name, because a pipeline for the
/// fork's `main` would look like a pipeline for the project's `main`.
async fn ref_without_branch(session: &Session, commit: &Revision) -> Result<String, ProviderError> {
    if let Some(request) = requests(session, None)
        .await?
        .iter()
        .find(|request| request.head == *commit)
    {
        return Ok(format!("refs/merge-requests/{}/head", request.number));
    }
    let tags: Vec<Tag> = session
        .get(&format!(
            "{}/repository/commits/{commit}/refs?type=tag",
            project(session)
        ))
        .await?;
    let orphan = || Fault::permanent(format!("no branch, tag or open merge request holds {}", commit.short())).into();
    tags.into_iter().next().map(|tag| tag.name).ok_or_else(orphan)
}

pub(super) async fn requests(session: &Session, state: Option<&str>) -> Result<Vec<PullRequest>, ProviderError> {
    let convert = |request: Request| {
        Some(PullRequest {
            number: request.iid,
            title: request.title,
            author: request.author.map(|user| user.username).unwrap_or_default(),
            branch: request.source_branch,
            target_branch: request.target_branch,
            head: request.sha?,
            labels: request.labels,
            from_fork: request.source_project_id != Some(request.target_project_id),
        })
    };
    let state = escape(state.filter(|state| !state.is_empty()).unwrap_or("opened"));
    let query = format!("state={state}&order_by=created_at&sort=asc&{FULL_PAGES}");
    session
        .list(&format!("{}/merge_requests", project(session)), &query, convert)
        .await
}

pub(super) async fn default_branch(session: &Session) -> Result<String, ProviderError> {
    Ok(session.get::<Project>(&project(session)).await?.default_branch)
}

pub(super) async fn merge(session: &Session, number: u64) -> Result<Merge, ProviderError> {
    let path = format!("{}/merge_requests/{number}", project(session));
    // `merge_ref` returns 400 both for a conflict and for a check in progress. The merge request shows which it was.
    let answer = session.ask(Method::GET, &format!("{path}/merge_ref"), None).await?;
    let merged = (answer.status != StatusCode::BAD_REQUEST)
        .then(|| session.read(&answer))
        .transpose()?;
    let request: Request = session.get(&path).await?;
    Ok(match merged {
        _ if request.state != "opened" => Merge::Closed,
        Some(MergeRef { commit_id: commit }) => {
            let default_branch = default_branch(session).await?;
            Merge::Commit { commit, default_branch }
        }
        None if request.has_conflicts => Merge::Conflict,
        None => Merge::NotYet,
    })
}

/// Edits Coracle's note on a merge request, or adds one. Returns its id.
pub(super) async fn comment(session: &Session, comment: &Comment<'_>) -> Result<u64, ProviderError> {
    let notes = format!("{}/merge_requests/{}/notes", project(session), comment.request);
    let body = json!({"body": comment.body});
    if let Some(id) = comment.known {
        let answer = session.ask(Method::PUT, &format!("{notes}/{id}"), Some(&body)).await?;
        if !is_comment_lost(answer.status) {
            return Ok(session.read::<Numbered>(&answer)?.id);
        }
    }
    let written: Numbered = match own_comment(session, &notes, comment.marker).await? {
        Some(id) => session.write(Method::PUT, &format!("{notes}/{id}"), &body).await?,
        None => session.write(Method::POST, &notes, &body).await?,
    };
    Ok(written.id)
}

async fn own_comment(session: &Session, list: &str, marker: &str) -> Result<Option<u64>, ProviderError> {
    let marked = |Note { id, body, author }| body.starts_with(marker).then_some((id, author?.id));
    let marked = session.list(list, PAGES_OF_NOTES, marked).await?;
    if marked.is_empty() {
        return Ok(None);
    }
    let we: Numbered = session.get("user").await?;
    Ok(marked
        .into_iter()
        .find(|(_, author)| *author == we.id)
        .map(|(id, _)| id))
}

pub(super) async fn hook(session: &Session, url: &str, secret: &Secret) -> Result<Change, ProviderError> {
    let hooks = format!("{}/hooks", project(session));
    let body = [("url", json!(url)), ("token", json!(secret.expose()))].into_iter();
    let body: Value = body
        .chain(EVENTS.map(|key| (key, json!(true))))
        .chain(BLANK.map(|key| (key, json!(""))))
        .collect();
    let ours = |hook: Hook| (hook.url.trim_end_matches('/') == url).then_some(hook);
    let Some(hook) = session.list(&hooks, FULL_PAGES, ours).await?.into_iter().next() else {
        return session
            .write::<Numbered>(Method::POST, &hooks, &body)
            .await
            .map(|_| Change::Created);
    };
    let own = format!("{hooks}/{}", hook.id);
    // No setting re-enables a hook that GitLab disabled after failures, so replace the hook.
    if hook.alert_status.is_some_and(|status| status != "executable") {
        session.write::<Numbered>(Method::POST, &hooks, &body).await?;
        return session
            .check(&session.ask(Method::DELETE, &own, None).await?)
            .map(|()| Change::Configured);
    }
    session.write::<Numbered>(Method::PUT, &own, &body).await?;
    let was_right = hook.url == url
        && EVENTS
            .iter()
            .all(|key| hook.settings.get(*key) == Some(&Value::Bool(true)))
        && BLANK.iter().all(|key| {
            hook.settings
                .get(*key)
                .and_then(Value::as_str)
                .is_none_or(str::is_empty)
        });
    Ok(if was_right {
        Change::Unchanged
    } else {
        Change::Configured
    })
}
