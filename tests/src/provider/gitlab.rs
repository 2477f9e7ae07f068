//! GitLab's routes.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::{
    FakeProvider, ProviderStatus,
    project::{Author, Comment, Project},
    repositories,
    requests::Request,
    server::{Ask, is_web_url, refusal, with_header},
};
use crate::http::reply;

const MOST_HOOKS: usize = 100;

/// Answers a request. `None` means 404.
pub(super) fn answer(project: &mut Project, ask: &Ask<'_>) -> Option<Response> {
    let token = ask.header("private-token").or(ask.bearer());
    let is_open_to_all = !ask.is_write() && !ask.path.iter().any(|part| ["user", "hooks", "notes"].contains(part));
    if token.map_or(!is_open_to_all, |token| token != project.token) {
        return Some(refusal(401, "401 Unauthorized"));
    }
    let (id, route) = match ask.path.as_slice() {
        ["user"] => return Some(reply(200, user(Author::Token))),
        ["groups", group, "projects"] => return Some(repositories::of_group(project, ask, group, token.is_some())),
        ["projects", id, route @ ..] => (percent_decode_str(id).decode_utf8_lossy(), route),
        _ => return None,
    };
    if project.old_path.as_deref() == Some(&id) {
        return Some(moved(project, ask, route));
    }
    let is_ours = project.path.eq_ignore_ascii_case(&id) || id.parse() == Ok(FakeProvider::PROJECT_ID);
    if !is_ours || (token.is_none() && !project.hosted.is_public()) {
        return Some(refusal(404, "404 Project Not Found"));
    } else if ask.is_write() && !project.writable {
        let why = "The request requires higher privileges than provided by the access token.";
        return Some(reply(
            403,
            json!({"error": "insufficient_scope", "error_description": why, "scope": "api"}),
        ));
    }
    serve(project, ask, route)
}

fn moved(project: &Project, ask: &Ask<'_>, route: &[&str]) -> Response {
    if ask.is_write() {
        return refusal(405, "Non GET methods are not allowed for moved projects");
    }
    let id = FakeProvider::PROJECT_ID.to_string();
    let query = ask.parts.uri.query().unwrap_or("");
    let path = [&["projects", &id], route].concat().join("/");
    let location = format!("{}{}/{path}?{query}", project.origin, project.prefix());
    with_header(
        refusal(301, "This resource has been moved permanently"),
        "location",
        &location,
    )
}

fn serve(project: &mut Project, ask: &Ask<'_>, route: &[&str]) -> Option<Response> {
    Some(match (ask.method, route) {
        ("GET", []) => reply(
            200,
            json!({"id": FakeProvider::PROJECT_ID, "default_branch": project.hosted.default_branch()}),
        ),
        ("POST", ["statuses", commit]) => set_status(project, ask, commit),
        ("GET", ["repository", "commits", commit, "statuses"]) => {
            let all = project
                .statuses
                .get(*commit)
                .into_iter()
                .flatten()
                .filter(|one| Some(&*one.context) == ask.query("name"));
            let latest: std::collections::BTreeMap<_, _> = all.map(|one| (one.pipeline, one)).collect();
            let shown =
                |one: &ProviderStatus| json!({"status": one.state, "ref": one.reference, "pipeline_id": one.pipeline});
            ask.page(project, latest.into_values().map(shown))
        }
        ("GET", ["repository", "commits", commit, "refs"]) if ask.query("type") == Some("tag") => {
            let tags = project
                .has_commit(commit)
                .then(|| project.refs_holding(commit, "refs/tags"))?;
            ask.page(
                project,
                tags.into_iter().map(|name| json!({"type": "tag", "name": name})),
            )
        }
        ("GET" | "HEAD", ["repository", route @ ..]) => repositories::on_gitlab(project, ask, route)?,
        ("GET", ["merge_requests"]) => {
            let listed = match ask.query("state").unwrap_or("all") {
                "merged" | "locked" => Vec::new(),
                state @ ("opened" | "closed" | "all") => project.list_requests(
                    (state != "all").then_some(state == "opened"),
                    ask.query("sort") == Some("asc"),
                ),
                _ => return Some(reply(400, json!({"error": "state does not have a valid value"}))),
            };
            ask.page(project, listed.iter().map(merge_request))
        }
        (_, ["merge_requests", number, route @ ..]) => {
            let number = project.request(number.parse().ok()?)?.number;
            serve_request(project, ask, number, route)?
        }
        ("GET", ["hooks"]) => ask.page(project, project.hooks.iter().map(hook)),
        ("POST" | "PUT", ["hooks", ..]) if ask.text("url").is_empty() => reply(400, json!({"error": "url is missing"})),
        ("POST" | "PUT", ["hooks", ..]) if !is_web_url(ask.text("url")) => {
            reply(422, json!({"error": "Invalid url given"}))
        }
        ("POST", ["hooks"]) if project.hooks.len() >= MOST_HOOKS => {
            refusal(422, "Maximum number of project hooks (100) exceeded")
        }
        ("POST", ["hooks"]) => {
            let mut made = json!({"push_events": true, "tag_push_events": false, "merge_requests_events": false});
            made["alert_status"] = json!("executable");
            change_hook(&mut made, &ask.body);
            reply(201, hook(project.add_hook(made)))
        }
        ("PUT", ["hooks", id]) => {
            let index = project.hook_position(id)?;
            change_hook(&mut project.hooks[index], &ask.body);
            reply(200, hook(&project.hooks[index]))
        }
        ("DELETE", ["hooks", id]) => {
            let index = project.hook_position(id)?;
            project.hooks.remove(index);
            StatusCode::NO_CONTENT.into_response()
        }
        _ => return None,
    })
}

fn serve_request(project: &mut Project, ask: &Ask<'_>, number: u64, route: &[&str]) -> Option<Response> {
    Some(match (ask.method, route) {
        ("GET", []) => {
            project.follow_branches();
            reply(200, merge_request(project.request(number)?))
        }
        ("GET", ["merge_ref"]) => {
            project.follow_branches();
            project.try_merge(number);
            let request = project.request(number)?;
            match request.merge_commit().filter(|_| request.open) {
                Some(commit) => reply(200, json!({"commit_id": commit})),
                None => refusal(400, "Merge request is not mergeable"),
            }
        }
        ("GET", ["notes"]) => {
            let mut notes: Vec<_> = project
                .comments
                .iter()
                .filter(|it| it.request == number)
                .map(note)
                .collect();
            if ask.query("sort") != Some("asc") {
                notes.reverse();
            }
            ask.page(project, notes)
        }
        (_, ["notes", ..]) if ask.text("body").chars().count() > 1_000_000 => refusal(
            400,
            r#"400 Bad request - Note {:note=>["is too long (maximum is 1000000 characters)"]}"#,
        ),
        (_, ["notes", ..]) if ask.text("body").trim().is_empty() => reply(400, json!({"error": "body is missing"})),
        ("POST", ["notes"]) => reply(201, note(project.add_comment(number, Author::Token, ask.text("body")))),
        // A Maintainer can edit anyone's note.
        ("PUT", ["notes", id]) => {
            let found = project
                .comments
                .iter_mut()
                .find(|it| it.request == number && id.parse() == Ok(it.id))?;
            found.edit(ask.text("body"));
            reply(200, note(found))
        }
        _ => return None,
    })
}

/// Sets a commit status. A finished status is followed by a new one, and an unfinished status can only move forwards.
fn set_status(project: &mut Project, ask: &Ask<'_>, commit: &str) -> Response {
    let context = ["name", "context"]
        .into_iter()
        .find_map(|key| ask.body[key].as_str())
        .unwrap_or("default")
        .to_owned();
    let [state, description] = ["state", "description"].map(|name| ask.text(name).to_owned());
    if !["pending", "running", "success", "failed", "canceled", "skipped"].contains(&state.as_str()) {
        return reply(400, json!({"error": "state does not have a valid value"}));
    } else if !project.has_commit(commit) {
        return refusal(404, "404 Commit Not Found");
    }
    let of_pipeline = || project.statuses.get(commit)?.last()?.reference.clone();
    let reference = ask.body["ref"].as_str().map(str::to_owned).or_else(of_pipeline);
    let reference = reference.or_else(|| project.refs_holding(commit, "refs/heads").into_iter().next());
    if reference.is_none() {
        return refusal(404, "404 References for commit Not Found");
    }
    if let Some(field) = ["description", "name", "ref"]
        .into_iter()
        .find(|field| ask.text(field).chars().count() > 255)
    {
        return reply(
            400,
            json!({"message": {field: ["is too long (maximum is 255 characters)"]}}),
        );
    }
    let pipeline = ask.body["pipeline_id"].as_u64().unwrap_or(project.newest_pipeline);
    if pipeline > project.newest_pipeline {
        return refusal(404, "404 Pipeline for pipeline_id, sha and ref Not Found");
    }
    let id = project.new_id();
    let earlier = project.statuses.entry(commit.to_owned()).or_default();
    let last = earlier
        .iter()
        .rfind(|status| status.context == context && status.reference == reference && status.pipeline == pipeline);
    match (last.map(|status| status.state.as_str()), state.as_str()) {
        (Some(from @ ("pending" | "running")), "pending") => {
            refusal(400, &format!("Cannot transition status via :enqueue from :{from}"))
        }
        (Some("running"), "running") => refusal(400, "Cannot transition status via :run from :running"),
        _ => {
            let shown = json!({"id": id, "sha": commit, "ref": reference, "status": state, "name": context});
            earlier.push(ProviderStatus {
                context,
                state,
                description,
                reference,
                pipeline,
            });
            reply(201, shown)
        }
    }
}

/// Updates a webhook. A new URL clears the token, unless the request has a token too.
fn change_hook(hook: &mut Value, body: &Value) {
    let hook = hook.as_object_mut().unwrap();
    let body = body.as_object().unwrap();
    if hook.get("url") != body.get("url") {
        hook.remove("token");
    }
    hook.extend(
        body.clone()
            .into_iter()
            .filter(|(key, _)| key != "id" && key != "alert_status"),
    );
}

fn hook(hook: &Value) -> Value {
    let mut shown = hook.clone();
    shown.as_object_mut().unwrap().remove("token");
    shown
}

pub(super) fn user(author: Author) -> Value {
    json!({"id": author as u64, "username": author.login()})
}

fn note(comment: &Comment) -> Value {
    json!({"id": comment.id, "body": comment.body, "author": user(comment.author), "system": false})
}

pub(super) fn merge_request(request: &Request) -> Value {
    let status = request.mergeable().map_or(
        "unchecked",
        |can| if can { "can_be_merged" } else { "cannot_be_merged" },
    );
    json!({
        "id": 9000 + request.number, "iid": request.number, "state": if request.open { "opened" } else { "closed" },
        "title": request.title, "author": user(Author::Stranger), "labels": request.labels, "sha": request.head,
        "source_branch": request.branch, "target_branch": request.target,
        "source_project_id": FakeProvider::PROJECT_ID + u64::from(request.from_fork),
        "target_project_id": FakeProvider::PROJECT_ID,
        "merge_status": status, "has_conflicts": request.mergeable() == Some(false),
    })
}
