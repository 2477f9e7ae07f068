//! An app's pages: the frame that they share, the overview and the history.

use std::sync::Arc;

use askama::Template;
use axum::{extract::Path, http::StatusCode};
use coracle_core::{
    Json,
    inspect::why::{Why, explain},
};
use coracle_protocol::{AppName, Application, ConditionType, HealthStatus, SyncStatus};

use super::{
    apps::concern,
    feed::{Feed, FeedState},
    page::{Head, Page, PageError, Params, shown},
    parts::{Badge, Commit, Tone, When, cluster, link, project, span},
    tree::Objects,
};
use crate::app::fields::{is_paused, running, sources, sync_policy, who};

/// The header of an app's pages: its name, status, actions and tabs.
pub(super) struct Frame {
    pub(super) app: Arc<Application>,
    pub(super) link: String,
    pub(super) tab: &'static str,
    pub(super) badges: Vec<Badge>,
    pub(super) differing: usize,
    /// The outcome of the user's last request, unless the page itself shows it.
    pub(super) request: Option<(Badge, String)>,
}

pub(super) fn named(segment: &str) -> Result<AppName, PageError> {
    let name = segment.replace('_', "/").parse::<AppName>();
    name.map_err(|error| PageError::new(StatusCode::NOT_FOUND, error.to_string()))
}

async fn request(feed: &Feed, name: &AppName, id: &str) -> Option<(Badge, String)> {
    if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    match feed.request(name, id).await {
        Ok(status) => match &status.error {
            Some(error) => Some((Tone::Bad.says("Not carried out"), error.clone())),
            None if status.done || status.operation_state.is_some() => None,
            None => Some((Tone::Busy.says("Requested"), "The request is queued.".into())),
        },
        // Request results are kept for an hour, and a tab can stay open longer.
        Err(trouble) if trouble.status == StatusCode::NOT_FOUND => None,
        Err(trouble) => Some((Tone::Unknown.says("Outcome unknown"), trouble.message)),
    }
}

impl Frame {
    pub(super) async fn read(
        feed: &Feed,
        segment: &str,
        tab: &'static str,
        params: &Params,
    ) -> Result<Self, PageError> {
        let name = named(segment)?;
        let request = request(feed, &name, params.get("request")).await;
        let app = feed.app(&name).await?;
        let status = &app.status;
        let states = [
            (running(status).is_some(), Tone::Busy.says("Operation running")),
            (is_paused(&app), Tone::Paused.says("Paused")),
            (
                !app.metadata.text("/deletionTimestamp").is_empty(),
                Tone::Warn.says("Being deleted"),
            ),
        ];
        let mut badges = vec![Badge::sync(status.sync.status), Badge::health(status.health.status)];
        // Here, no column title says whether "Unknown" is the sync status or the health.
        for (badge, word) in badges.iter_mut().zip(["Sync unknown", "Health unknown"]) {
            if badge.tone == Tone::Unknown {
                *badge = Tone::Unknown.says(word);
            }
        }
        badges.extend(states.into_iter().filter_map(|(holds, badge)| holds.then_some(badge)));
        let differing = status
            .resources
            .iter()
            .filter(|one| one.status == SyncStatus::OutOfSync)
            .count();
        Ok(Self {
            link: link(&name),
            app,
            tab,
            badges,
            differing,
            request,
        })
    }

    pub(super) fn head(&self) -> Head {
        let waiting = self.request.as_ref().is_some_and(|(badge, _)| badge.tone == Tone::Busy);
        let moving = self.is_running() || self.app.status.health.status == HealthStatus::Progressing;
        Head::new(
            format!("{} · {}", self.app.name, self.tab),
            "apps",
            if waiting || moving { 2 } else { 4 },
        )
    }

    pub(super) fn is_running(&self) -> bool {
        running(&self.app.status).is_some()
    }

    pub(super) fn is_paused(&self) -> bool {
        is_paused(&self.app)
    }

    pub(super) fn is_held(&self) -> bool {
        self.app.status.condition(&ConditionType::DeletionHeldWarning).is_some()
    }

    pub(super) fn policy(&self) -> &'static str {
        sync_policy(&self.app)
    }
}

/// Why the app is not Synced and Healthy.
struct Explanation {
    tone: Tone,
    why: Why,
    /// The suggested next step, split at its backticks, so that every second part is a command.
    next: Vec<String>,
}

impl Explanation {
    fn new(frame: &Frame, why: Why) -> Self {
        Self {
            tone: concern(&frame.app).0,
            next: why.next.split('`').map(str::to_owned).collect(),
            why,
        }
    }
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    head: Head,
    frame: &'a Frame,
    params: &'a Params,
    why: Option<Explanation>,
    notes: Vec<(Badge, String)>,
    commit: Option<Commit>,
    compared: Option<When>,
    operation: Option<(Badge, When, &'a str)>,
    /// Each source's URL, path or chart, and target revision.
    sources: Vec<[&'a str; 3]>,
    project: &'a str,
    cluster: &'a str,
    namespace: &'a str,
    objects: Objects,
}

pub(super) async fn overview(feed: FeedState, Path(segment): Path<String>, params: Params) -> Page {
    let frame = Frame::read(&feed, &segment, "Overview", &params).await?;
    let app = &*frame.app;
    let status = &frame.app.status;
    let tree = feed.tree(&frame.app);
    let nodes = tree
        .answer
        .as_ref()
        .and_then(|(_, reply)| reply.as_ref().ok())
        .map_or(&[][..], |reply| &reply.nodes);
    let why = explain(app, nodes).map(|why| Explanation::new(&frame, why));
    let told = |message: &str| why.as_ref().is_some_and(|one| one.why.summary.contains(message));
    let untold = status.conditions.iter().filter(|one| !told(&one.message));
    let mut notes: Vec<_> = untold.map(|one| (Badge::condition(one), one.message.clone())).collect();
    notes.sort_by_key(|(badge, _)| badge.tone);
    let sources = sources(app).iter().map(|source| {
        let or = |at, other| source.non_empty(at).unwrap_or(other);
        [
            source.text("/repoURL"),
            or("/chart", source.text("/path")),
            or("/targetRevision", "HEAD"),
        ]
    });
    Ok(shown(&Overview {
        head: if tree.pending {
            Head {
                poll: 1,
                ..frame.head()
            }
        } else {
            frame.head()
        },
        frame: &frame,
        params: &params,
        why,
        notes,
        commit: Commit::compared(app),
        compared: status.reconciled_at.map(When::new),
        operation: status.operation_state.as_ref().map(|one| {
            let at = When::new(one.finished_at.unwrap_or(one.started_at));
            (Badge::operation(one), at, who(&one.operation.initiated_by))
        }),
        sources: sources.collect(),
        project: project(app),
        cluster: cluster(app),
        namespace: app.spec.text("/destination/namespace"),
        objects: Objects::new(&status.resources, &tree, &params),
    }))
}

#[derive(Template)]
#[template(path = "history.html")]
struct History<'a> {
    head: Head,
    frame: &'a Frame,
    syncs: Vec<Deployment<'a>>,
}

struct Deployment<'a> {
    id: u64,
    commit: Commit,
    at: When,
    took: String,
    by: &'a str,
}

pub(super) async fn history(feed: FeedState, Path(segment): Path<String>, params: Params) -> Page {
    let frame = Frame::read(&feed, &segment, "History", &params).await?;
    let syncs = frame.app.status.history.iter().rev().map(|entry| Deployment {
        id: entry.id,
        commit: Commit::new(&frame.app, &entry.revision, &entry.revisions),
        at: When::new(entry.deployed_at),
        took: span(entry.deploy_started_at, entry.deployed_at),
        by: who(&entry.initiated_by),
    });
    Ok(shown(&History {
        head: frame.head(),
        frame: &frame,
        syncs: syncs.collect(),
    }))
}
