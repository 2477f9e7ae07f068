//! Confirmation pages for actions, and the handlers that send them. The API decides whether the user is authorized.

use std::sync::Arc;

use askama::Template;
use axum::{
    extract::Path,
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use coracle_core::Hasher;
use coracle_protocol::{
    AppName, ObjectKey,
    api::{Accepted, DiffReply, QueryRequest, RefreshRequest, SyncRequest},
};

use super::{
    app::{Frame, named},
    diff::Changes,
    feed::{Feed, FeedState},
    page::{Head, Page, PageError, Params, shown},
    parts::{Commit, count, link},
};
use crate::{
    app::{
        deletion_warning,
        fields::{prunable, running, whole_revision},
    },
    output::joined,
};

const MAX_DELETIONS: usize = 200;

#[derive(Default)]
struct Question {
    title: String,
    button: &'static str,
    destructive: bool,
    effects: Vec<String>,
    commit: Option<Commit>,
    /// What a prune would delete.
    deletions: Vec<ObjectKey>,
    diff: Option<Arc<DiffReply>>,
    /// A digest or id of what the user is shown. If it has changed when they confirm, they are asked again.
    seen: String,
}

#[derive(Template)]
#[template(path = "confirm.html")]
struct Confirm<'a> {
    head: Head,
    frame: &'a Frame,
    params: &'a Params,
    action: &'a str,
    question: &'a Question,
    deletions: &'a [ObjectKey],
    prune: String,
    changes: Option<Changes>,
}

fn digest(value: &impl serde::Serialize) -> String {
    Hasher::public().value(&serde_json::json!(value)).as_str().to_owned()
}

fn conflict(message: &str) -> PageError {
    PageError::new(StatusCode::CONFLICT, message)
}

async fn sync(feed: &Feed, frame: &Frame) -> Result<Question, PageError> {
    let app = &frame.app;
    let diff = feed.diff(&frame.app.name).await?;
    let deletions = prunable(&frame.app.status);
    let keys: Vec<_> = diff.items.iter().map(|item| &item.key).collect();
    let mut effects = vec![match diff
        .items
        .iter()
        .filter(|item| item.target.is_some() || item.live.is_none())
        .count()
    {
        0 => "No object has to be created or changed. The app's hooks run, if it has any.".to_owned(),
        writes => {
            format!(
                "It creates or changes {}, and runs the app's hooks, if it has any.",
                count(writes, "object")
            )
        }
    }];
    effects.extend(
        frame
            .is_running()
            .then(|| "An operation is running. This sync joins it, runs after it or replaces it.".into()),
    );
    Ok(Question {
        title: format!("Sync {}?", app.name),
        button: "Sync",
        effects,
        commit: diff.revision.as_ref().map(|revision| Commit::new(app, revision, &[])),
        seen: digest(&(&diff.revision, &app.spec, keys, &deletions)),
        deletions,
        diff: Some(diff),
        ..Question::default()
    })
}

async fn rollback(feed: &Feed, frame: &Frame, id: &str) -> Result<Question, PageError> {
    let app = &frame.app;
    let entry = app.status.history.iter().find(|entry| entry.id.to_string() == id);
    let entry = entry.ok_or_else(|| PageError::new(StatusCode::NOT_FOUND, "the app's history has no such sync"))?;
    let mut effects = vec![
        format!("It applies the revision and the source settings of sync {id} again."),
        "The app is then pinned there, until a commit changes its manifests or you sync it.".to_owned(),
    ];
    let revision = whole_revision(&entry.revision, &entry.revisions);
    let request = QueryRequest {
        revision: Some(revision.to_string()),
        ..QueryRequest::default()
    };
    // A rollback is needed most when things are broken, so a failed preview does not block it.
    let diff = match feed
        .client
        .query::<DiffReply>(&app.name, "/diff", &request)
        .await
        .map_err(PageError::from)
    {
        Ok(diff) => Some(Arc::new(diff)),
        Err(trouble) if trouble.status == StatusCode::FORBIDDEN => return Err(trouble),
        Err(trouble) => {
            effects.push(format!("The changes could not be previewed: {}", trouble.message));
            None
        }
    };
    let same_settings = deletion_warning::has_same_sources(app, entry);
    if !same_settings {
        effects.push("The source settings have changed. The diff uses the current ones, so it may be wrong.".into());
    }
    // Pruning is offered only when the objects that it would delete are known.
    let deletions = diff
        .as_deref()
        .filter(|_| same_settings)
        .and_then(deletion_warning::deletions)
        .unwrap_or_default();
    Ok(Question {
        title: format!("Roll back {}?", app.name),
        button: "Roll back",
        destructive: true,
        effects,
        commit: Some(Commit::new(app, &revision, &[])),
        seen: digest(&deletions),
        deletions,
        diff,
    })
}

fn terminate(frame: &Frame) -> Result<Question, PageError> {
    let operation = running(&frame.app.status).ok_or_else(|| conflict("the app has no operation running"))?;
    Ok(Question {
        title: format!("Terminate the operation of {}?", frame.app.name),
        button: "Terminate",
        destructive: true,
        effects: vec![
            format!("Now: {}", operation.message),
            "It ends at once, as failed. A hook that is running is killed, with its Pods.".into(),
            "What it has applied stays, and automated sync does not retry the same manifests.".into(),
        ],
        commit: Commit::of_operation(&frame.app, operation),
        seen: operation.id.clone(),
        ..Question::default()
    })
}

fn confirm_deletion(frame: &Frame) -> Result<Question, PageError> {
    let (names, among) =
        deletion_warning::held(&frame.app).ok_or_else(|| conflict("the app has no deletion to confirm"))?;
    let listed = if among.is_empty() {
        String::new()
    } else {
        format!(" They are among these: {}.", joined(&among, ", "))
    };
    Ok(Question {
        title: format!("Delete the held objects of {}?", frame.app.name),
        button: "Delete permanently",
        destructive: true,
        effects: vec![
            format!("It deletes what is {names}.{listed}"),
            "A volume's data, a namespace's contents and a CRD's objects go with them. No rollback brings those back."
                .into(),
        ],
        seen: digest(&(names, among, prunable(&frame.app.status))),
        ..Question::default()
    })
}

fn resume(frame: &Frame) -> Question {
    Question {
        title: format!("Resume {}?", frame.app.name),
        button: "Resume",
        effects: vec![
            format!("Its sync policy, which applies again at once, is: {}.", frame.policy()),
            format!("It has {} out of sync.", count(frame.differing, "object")),
            "Any operation or deletion that the pause blocked continues.".into(),
        ],
        ..Question::default()
    }
}

/// Builds the confirmation from uncached data, since the user is about to act on it.
async fn question(feed: &Feed, segment: &str, action: &str, params: &Params) -> Result<(Frame, Question), PageError> {
    feed.invalidate(&named(segment)?);
    let frame = Frame::read(feed, segment, "", params).await?;
    let question = match action {
        "sync" => sync(feed, &frame).await?,
        "rollback" => rollback(feed, &frame, params.get("id")).await?,
        "terminate" => terminate(&frame)?,
        "confirm-deletion" => confirm_deletion(&frame)?,
        "resume" => resume(&frame),
        _ => return Err(PageError::new(StatusCode::NOT_FOUND, "there is no such page")),
    };
    Ok((frame, question))
}

pub(super) async fn ask(feed: FeedState, Path((segment, action)): Path<(String, String)>, params: Params) -> Page {
    let name = named(&segment)?;
    let (frame, question) = match question(&feed, &segment, &action, &params).await {
        Ok(found) => found,
        Err(trouble) => return Ok(trouble.of_action(&link(&name))),
    };
    Ok(shown(&Confirm {
        head: Head::new(&question.title, "apps", 0),
        frame: &frame,
        params: &params,
        action: &action,
        question: &question,
        deletions: question.deletions.get(..MAX_DELETIONS).unwrap_or(&question.deletions),
        prune: count(question.deletions.len(), "object"),
        changes: question.diff.as_ref().map(|diff| Changes::new(diff, &params)),
    }))
}

/// Sends the action, and returns the path to redirect to, relative to the app's page.
async fn send(feed: &Feed, name: &AppName, action: &str, form: &Params) -> Result<String, PageError> {
    let client = &feed.client;
    if action == "sync" {
        // Refresh first, or the sync could deploy a newly pushed commit that the user has not seen.
        client.refresh(name, false).await?;
    }
    if (matches!(action, "sync" | "terminate" | "confirm-deletion")
        || (action == "rollback" && form.get("prune") == "on"))
        && question(feed, &name.instance(), action, form).await?.1.seen != form.get("seen")
    {
        let again = Params::parse("changed=1");
        return Ok(if action == "rollback" {
            format!("/rollback{}", again.with("id", form.get("id")))
        } else {
            format!("/{action}?changed=1")
        });
    }
    let post = |path| client.post_to(name, path);
    let sync = |rollback| SyncRequest {
        prune: form.get("prune") == "on",
        rollback,
        ..SyncRequest::default()
    };
    let (request, next) = match action {
        "refresh" => (post("/refresh").json(&RefreshRequest { hard: false }), ""),
        "sync" => (post("/sync").json(&sync(None)), "/operation"),
        "rollback" => {
            let id = form
                .get("id")
                .parse()
                .map_err(|_| PageError::new(StatusCode::BAD_REQUEST, "no sync was named"))?;
            (post("/sync").json(&sync(Some(id))), "/operation")
        }
        "terminate" => (post("/terminate-op"), "/operation"),
        "confirm-deletion" => (post("/confirm-deletion"), "/operation"),
        "pause" => (post("/pause"), ""),
        "resume" => (post("/resume"), ""),
        _ => return Err(PageError::new(StatusCode::NOT_FOUND, "there is no such action")),
    };
    let accepted: Option<Accepted> = client.send(request).await?;
    feed.acted_on(name);
    let query = accepted.map(|accepted| Params::parse("").with("request", &accepted.id));
    Ok(format!("{next}{}", query.unwrap_or_default()))
}

pub(super) async fn act(
    feed: FeedState,
    Path((segment, action)): Path<(String, String)>,
    form: String,
) -> Result<Response, PageError> {
    let name = named(&segment)?;
    // A separate task finishes the action even if the browser disconnects.
    let own = name.clone();
    let sent = tokio::spawn(async move { send(&feed, &own, &action, &Params::parse(&form)).await }).await;
    Ok(
        match sent.unwrap_or_else(|_| {
            Err(PageError::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "the action was interrupted",
            ))
        }) {
            Ok(next) => Redirect::to(&format!("{}{next}", link(&name))).into_response(),
            Err(trouble) => trouble.of_action(&link(&name)),
        },
    )
}
