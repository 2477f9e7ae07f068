//! GitHub's routes.

use std::time::Duration;

use axum::response::Response;
use serde_json::{Value, json};

use super::{
    FakeProvider, ProviderStatus,
    project::{Author, Comment, Project},
    repositories,
    requests::Request,
    server::{Ask, is_web_url, refusal, with_header},
};
use crate::{GitHubApp, http::reply, webhook::Names};

const WRITE_LIMITS: [(usize, Duration); 2] = [(80, Duration::from_mins(1)), (500, Duration::from_hours(1))];
const API_VERSIONS: [&str; 2] = ["2022-11-28", "2026-03-10"];
/// The events that a repository's webhook may subscribe to, as far as tests name them.
pub(super) const HOOK_EVENTS: [&str; 7] = ["*", "create", "delete", "issues", "merge_group", "pull_request", "push"];
const MOST_HOOKS_FOR_AN_EVENT: usize = 20;

enum Caller {
    Nobody,
    Token,
    /// A GitHub App, with its token's permissions.
    App(Value),
}

/// Answers a request. `None` means 404.
pub(super) fn answer(project: &mut Project, ask: &Ask<'_>) -> Option<Response> {
    if ask.header("user-agent").is_none() {
        return Some(refusal(403, "Request forbidden by administrative rules."));
    }
    if ask
        .header("x-github-api-version")
        .is_some_and(|version| !API_VERSIONS.contains(&version))
    {
        return Some(refusal(400, "Bad Request"));
    }
    if ask.is_write() && !ask.body.is_object() {
        return Some(refusal(400, "Problems parsing JSON"));
    }
    let caller = match ask.bearer() {
        None => Caller::Nobody,
        Some(token) if token == project.token => Caller::Token,
        Some(token) => match project.app.as_ref().and_then(|app| app.permissions(token)) {
            Some(permissions) => Caller::App(permissions),
            None => return Some(refusal(401, "Bad credentials")),
        },
    };
    let route = match ask.path.as_slice() {
        ["user"] => {
            return Some(match caller {
                Caller::Nobody => refusal(401, "Requires authentication"),
                Caller::Token => reply(200, user(Author::Token)),
                Caller::App(_) => refusal(403, "Resource not accessible by integration"),
            });
        }
        ["orgs", organization, "repos"] => {
            return repositories::of_organization(project, ask, organization, !matches!(caller, Caller::Nobody));
        }
        ["repos", _, name, route @ ..] if project.empty_repositories.iter().any(|empty| empty == name) => {
            return repositories::empty_on_github(project, ask, route);
        }
        ["repos", owner, name, route @ ..] if project.path.eq_ignore_ascii_case(&format!("{owner}/{name}")) => route,
        ["repos", owner, name, route @ ..] if project.old_path == Some(format!("{owner}/{name}")) => {
            return Some(moved(project, ask, route));
        }
        ["repositories", id, route @ ..] if id.parse() == Ok(FakeProvider::PROJECT_ID) => route,
        _ => return None,
    };
    let author = if matches!(caller, Caller::App(_)) {
        Author::App
    } else {
        Author::Token
    };
    forbid(project, ask, &caller, route)
        .or_else(|| slow_down(project, ask))
        .or_else(|| serve(project, ask, author, route))
}

fn moved(project: &Project, ask: &Ask<'_>, route: &[&str]) -> Response {
    let origin = &project.origin;
    let prefix = project.prefix();
    let query = ask.parts.uri.query().unwrap_or("");
    let location = format!(
        "{origin}{prefix}/repositories/{}/{}?{query}",
        FakeProvider::PROJECT_ID,
        route.join("/")
    );
    with_header(
        refusal(if ask.is_write() { 307 } else { 301 }, "Moved Permanently"),
        "location",
        &location,
    )
}

fn forbid(project: &Project, ask: &Ask<'_>, caller: &Caller, route: &[&str]) -> Option<Response> {
    let permission = match route.first() {
        Some(&"statuses") => "statuses",
        Some(&("branches" | "contents")) => "contents",
        Some(&"hooks") => "repository_hooks",
        _ => "pull_requests",
    };
    match caller {
        Caller::Nobody if !project.hosted.is_public() => Some(refusal(404, "Not Found")),
        Caller::Nobody if ask.is_write() || permission == "repository_hooks" => {
            Some(refusal(401, "Requires authentication"))
        }
        Caller::Token if ask.is_write() && !project.writable => {
            Some(refusal(403, "Resource not accessible by personal access token"))
        }
        Caller::App(granted)
            if granted[permission].is_null()
                || (ask.is_write() && (granted[permission] != "write" || !project.writable)) =>
        {
            Some(refusal(403, "Resource not accessible by integration"))
        }
        _ => None,
    }
}

/// Applies the rate limits on creating content. GitHub does not say which writes count, so here they all do.
fn slow_down(project: &mut Project, ask: &Ask<'_>) -> Option<Response> {
    if !ask.is_write() {
        return None;
    }
    let full = |(most, span): (usize, Duration)| span.checked_sub(project.writes.iter().nth_back(most - 1)?.elapsed());
    let Some(wait) = WRITE_LIMITS.into_iter().filter_map(full).max() else {
        project.writes.push(std::time::Instant::now());
        return None;
    };
    let said = "You have exceeded a secondary rate limit and have been temporarily blocked from content creation.";
    Some(with_header(refusal(403, said), "retry-after", &(wait.as_secs() + 1)))
}

fn serve(project: &mut Project, ask: &Ask<'_>, author: Author, route: &[&str]) -> Option<Response> {
    Some(match (ask.method, route) {
        ("POST", ["statuses", commit]) => set_status(project, ask, commit),
        ("GET", ["branches" | "contents", ..]) => repositories::on_github(project, ask, route)?,
        ("GET", ["pulls"]) if !matches!(ask.query("state"), None | Some("open" | "closed" | "all")) => {
            invalid("state is not included in the list")
        }
        ("GET", ["pulls"]) => {
            let open = Some(ask.query("state").unwrap_or("open"))
                .filter(|state| *state != "all")
                .map(|it| it == "open");
            let listed = project.list_requests(open, ask.query("direction") == Some("asc"));
            let ours = repository(project);
            ask.page(project, listed.iter().map(|request| pull(request, &ours)))
        }
        ("GET", ["pulls", number]) => {
            project.follow_branches();
            let request = project.request(number.parse().ok()?)?;
            let mut shown = pull(request, &repository(project));
            shown["mergeable"] = json!(request.mergeable());
            // The first request only starts the trial merge, and does not get its result.
            project.try_merge(request.number);
            reply(200, shown)
        }
        ("GET", ["issues", number, "comments"]) => {
            let number = project.request(number.parse().ok()?)?.number;
            ask.page(
                project,
                project.comments.iter().filter(|it| it.request == number).map(comment),
            )
        }
        (_, ["issues", ..]) if ask.text("body").chars().count() > 65_536 => {
            invalid("Body is too long (maximum is 65536 characters)")
        }
        (_, ["issues", ..]) if ask.text("body").trim().is_empty() => invalid("Body cannot be blank"),
        ("POST", ["issues", number, "comments"]) => {
            let number = project.request(number.parse().ok()?)?.number;
            reply(201, comment(project.add_comment(number, author, ask.text("body"))))
        }
        // Anyone with write access can edit any comment.
        ("PATCH", ["issues", "comments", id]) => {
            let found = project.comments.iter_mut().find(|it| id.parse() == Ok(it.id))?;
            found.edit(ask.text("body"));
            reply(200, comment(found))
        }
        ("GET", ["hooks"]) => ask.page(project, project.hooks.iter().map(hook)),
        ("POST", ["hooks"]) => {
            let mut made = json!({"active": true, "events": ["push"]});
            change_hook(&mut made, &ask.body);
            match hook_problem(project, ask, &made) {
                Some(problem) => invalid(&problem),
                None => reply(201, hook(project.add_hook(made))),
            }
        }
        ("PATCH", ["hooks", id]) => {
            let index = project.hook_position(id)?;
            let mut changed = project.hooks[index].clone();
            change_hook(&mut changed, &ask.body);
            if let Some(problem) = hook_problem(project, ask, &changed) {
                return Some(invalid(&problem));
            }
            project.hooks[index] = changed;
            reply(200, hook(&project.hooks[index]))
        }
        _ => return None,
    })
}

fn invalid(message: &str) -> Response {
    reply(
        422,
        json!({"message": "Validation Failed", "errors": [{"code": "custom", "message": message}]}),
    )
}

fn set_status(project: &mut Project, ask: &Ask<'_>, commit: &str) -> Response {
    if !project.has_commit(commit) {
        return refusal(422, &format!("No commit found for SHA: {commit}"));
    }
    let [context, state, description] = ["context", "state", "description"].map(|name| ask.text(name).to_owned());
    let id = project.new_id();
    let earlier = project.statuses.entry(commit.to_owned()).or_default();
    if !["error", "failure", "pending", "success"].contains(&state.as_str()) {
        invalid("state is not included in the list")
    } else if description.chars().count() > 140 {
        invalid("description is too long (maximum is 140 characters)")
    } else if description.chars().any(|c| c.len_utf8() == 4) {
        invalid("description doesn't accept 4-byte Unicode")
    } else if context.chars().count() > 255 {
        invalid("context is too long (maximum is 255 characters)")
    } else if earlier
        .iter()
        .filter(|status| status.context.eq_ignore_ascii_case(&context))
        .count()
        >= 1000
    {
        invalid("This SHA and context has reached the maximum number of statuses.")
    } else {
        let shown = json!({"id": id, "state": state, "context": context, "description": description});
        earlier.push(ProviderStatus {
            context,
            state,
            description,
            reference: None,
            pipeline: 0,
        });
        reply(201, shown)
    }
}

/// Returns why GitHub would not store this webhook. Two hooks may share a URL only if they share no event.
fn hook_problem(project: &Project, ask: &Ask<'_>, hook: &Value) -> Option<String> {
    let url = &hook["config"]["url"];
    if ask.body.get("name").is_some_and(|name| name != "web") {
        return Some("name is not included in the list".into());
    } else if !url.as_str().is_some_and(is_web_url) {
        return Some("Config must contain URL for webhooks".into());
    }
    hook["events"].as_array().unwrap().iter().find_map(|event| {
        let is_rival =
            |other: &&Value| other["id"] != hook["id"] && other["events"].as_array().unwrap().contains(event);
        let rivals: Vec<_> = project.hooks.iter().filter(is_rival).collect();
        if !project.hook_events.iter().any(|known| event == known) {
            Some(format!("These events are not allowed for this hook: {event}"))
        } else if rivals.iter().any(|other| other["config"]["url"] == *url) {
            Some("Hook already exists on this repository".into())
        } else {
            (rivals.len() >= MOST_HOOKS_FOR_AN_EVENT)
                .then(|| format!("The {event} event cannot have more than 20 hooks"))
        }
    })
}

/// A `config` replaces the old one whole, with its secret.
fn change_hook(hook: &mut Value, body: &Value) {
    for key in ["active", "events", "config"]
        .into_iter()
        .filter(|key| body.get(key).is_some())
    {
        hook[key] = body[key].clone();
    }
    let events = hook["events"].as_array_mut().unwrap();
    for event in body["add_events"].as_array().into_iter().flatten() {
        if !events.contains(event) {
            events.push(event.clone());
        }
    }
    if hook["config"]["content_type"].is_null() {
        hook["config"]["content_type"] = json!("form");
    }
}

fn hook(hook: &Value) -> Value {
    let mut shown = hook.clone();
    if let Some(secret) = shown["config"].get_mut("secret") {
        *secret = json!("********");
    }
    shown
}

pub(super) fn user(author: Author) -> Value {
    json!({"id": author as u64, "login": author.login(), "type": if author == Author::App { "Bot" } else { "User" }})
}

fn comment(comment: &Comment) -> Value {
    let app = json!({"id": GitHubApp::ID.parse::<u64>().unwrap(), "client_id": "Iv1.42", "slug": "coracle"});
    let app = (comment.author != Author::Token).then_some(app);
    json!({"id": comment.id, "body": comment.body, "user": user(comment.author), "performed_via_github_app": app})
}

pub(super) fn repository(project: &Project) -> Value {
    let Names {
        path,
        owner,
        name,
        web_url,
        ssh_url,
    } = Names::of(&project.repo_url);
    json!({
        "id": FakeProvider::PROJECT_ID, "name": name, "full_name": path, "owner": {"login": owner}, "html_url": web_url,
        "clone_url": project.repo_url, "ssh_url": ssh_url, "default_branch": project.hosted.default_branch(),
    })
}

pub(super) fn pull(request: &Request, repository: &Value) -> Value {
    let fork =
        json!({"id": FakeProvider::PROJECT_ID + 1, "full_name": "dev/fork", "fork": true, "default_branch": "main"});
    json!({
        "id": 9000 + request.number, "number": request.number, "state": if request.open { "open" } else { "closed" },
        "title": request.title, "user": user(Author::Stranger), "draft": false,
        "labels": request.labels.iter().map(|name| json!({"name": name})).collect::<Value>(),
        "head": {"ref": request.branch, "sha": request.head, "repo": if request.from_fork { &fork } else { repository }},
        "base": {"ref": request.target, "sha": request.base, "repo": repository},
        "merge_commit_sha": request.merge_commit(),
    })
}
