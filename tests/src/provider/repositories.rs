//! The routes that list an organization's or a group's repositories, their branches, and the paths in them.

use axum::response::Response;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::{
    FakeProvider, github,
    project::Project,
    server::{Ask, refusal},
};
use crate::{http::reply, webhook::Names};

fn branch(project: &Project, escaped: &str) -> Option<(String, String)> {
    let wanted = percent_decode_str(escaped).decode_utf8_lossy();
    project.hosted.branches().into_iter().find(|(name, _)| *name == wanted)
}

/// Returns `blob` or `tree`, if the request's `ref` has anything at the path.
fn object_type(project: &Project, ask: &Ask<'_>, path: &str) -> Option<String> {
    let object = format!("{}:{path}", ask.query("ref")?);
    let found = project.hosted.git(&["cat-file", "-t", &object]);
    (found.code == 0).then(|| found.success().trim().to_owned())
}

/// Lists the empty repositories first, so that the real one is on the last page.
pub(super) fn of_organization(
    project: &Project,
    ask: &Ask<'_>,
    organization: &str,
    has_token: bool,
) -> Option<Response> {
    if Names::of(&project.repo_url).owner != organization {
        return None;
    }
    let empty = project.empty_repositories.iter().zip(1_u64..).map(|(name, id)| {
        json!({"id": id, "name": name, "owner": {"login": organization}, "default_branch": "main", "topics": []})
    });
    let own = (has_token || project.hosted.is_public()).then(|| github::repository(project));
    Some(ask.page(project, empty.chain(own)))
}

/// Answers for a GitHub repository that has no commit.
pub(super) fn empty_on_github(project: &Project, ask: &Ask<'_>, route: &[&str]) -> Option<Response> {
    matches!(route, ["branches"]).then(|| ask.page(project, Vec::new()))
}

pub(super) fn on_github(project: &Project, ask: &Ask<'_>, route: &[&str]) -> Option<Response> {
    let shown = |(name, head): (String, String)| json!({"name": name, "commit": {"sha": head}});
    Some(match route {
        ["branches"] => ask.page(project, project.hosted.branches().into_iter().map(shown)),
        ["branches", name] => reply(200, shown(branch(project, name)?)),
        ["contents", path @ ..] => {
            let path = percent_decode_str(&path.join("/")).decode_utf8_lossy().into_owned();
            if object_type(project, ask, &path)? == "blob" {
                reply(200, json!({"type": "file", "path": path}))
            } else {
                reply(200, Value::from(entries(project, ask, &path)))
            }
        }
        _ => return None,
    })
}

/// Lists the empty projects first, so that the real one is on the last page.
pub(super) fn of_group(project: &Project, ask: &Ask<'_>, group: &str, has_token: bool) -> Response {
    let names = Names::of(&project.repo_url);
    if percent_decode_str(group).decode_utf8_lossy() != names.owner {
        return refusal(404, "404 Group Not Found");
    }
    let namespace = json!({"full_path": names.owner});
    let empty = project.empty_repositories.iter().zip(1_u64..).map(|(name, id)| {
        json!({"id": id, "path": name, "namespace": namespace, "default_branch": "main", "empty_repo": true})
    });
    let own = json!({
        "id": FakeProvider::PROJECT_ID, "path": names.name, "namespace": namespace, "empty_repo": false, "topics": [],
        "default_branch": project.hosted.default_branch(), "http_url_to_repo": project.repo_url, "ssh_url_to_repo": names.ssh_url,
    });
    let own = (has_token || project.hosted.is_public()).then_some(own);
    ask.page(project, empty.chain(own))
}

/// `route` is the part after `repository`.
pub(super) fn on_gitlab(project: &Project, ask: &Ask<'_>, route: &[&str]) -> Option<Response> {
    let shown = |(name, head): (String, String)| json!({"name": name, "commit": {"id": head}});
    Some(match route {
        ["branches"] => ask.page(project, project.hosted.branches().into_iter().map(shown)),
        ["branches", name] => reply(200, shown(branch(project, name)?)),
        ["files", path] => {
            let path = percent_decode_str(path).decode_utf8_lossy();
            (object_type(project, ask, &path)? == "blob").then(|| reply(200, json!({"file_path": path})))?
        }
        ["tree"] => {
            let path = ask.query("path")?;
            (object_type(project, ask, path)? == "tree").then(|| ask.page(project, entries(project, ask, path)))?
        }
        _ => return None,
    })
}

fn entries(project: &Project, ask: &Ask<'_>, folder: &str) -> Vec<Value> {
    let tree = format!("{}:{folder}", ask.query("ref").unwrap_or("HEAD"));
    let listed = project.hosted.git(&["ls-tree", "--name-only", &tree]).success();
    let shown = |name: &str| json!({"name": name, "path": format!("{folder}/{name}")});
    listed.lines().map(shown).collect()
}
