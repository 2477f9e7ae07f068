//! The list of apps, with those that need attention first.

use std::collections::BTreeSet;

use askama::Template;
use coracle_core::Json;
use coracle_protocol::{Application, HealthStatus, SyncStatus};

use super::{
    feed::FeedState,
    page::{Head, Page, Pager, Params, shown},
    parts::{Badge, Commit, Tone, When, cluster, link, project},
};
use crate::{
    app::fields::{is_paused, running, sources},
    output::joined,
};

const PAGE_APPS: usize = 50;

type Test = fn(&Application) -> bool;

const VIEWS: [(&str, &str, Tone, Test); 6] = [
    ("attention", "Need attention", Tone::Warn, |app| {
        concern(app).0 <= Tone::Drift
    }),
    ("failing", "Failing", Tone::Bad, |app| concern(app).0 == Tone::Bad),
    ("out-of-sync", "Out of sync", Tone::Drift, |app| {
        app.status.sync.status == SyncStatus::OutOfSync
    }),
    ("unknown", "Unknown", Tone::Unknown, |app| {
        app.status.sync.status == SyncStatus::Unknown || app.status.health.status == HealthStatus::Unknown
    }),
    ("in-progress", "In progress", Tone::Busy, |app| {
        running(&app.status).is_some() || app.status.health.status == HealthStatus::Progressing
    }),
    ("paused", "Paused", Tone::Paused, is_paused),
];

#[derive(Template)]
#[template(path = "apps.html")]
struct Apps<'a> {
    head: Head,
    params: &'a Params,
    none_defined: bool,
    matching: usize,
    views: Vec<View>,
    /// Each filter's query parameter, its label for "all", and its choices.
    filters: [(&'static str, &'static str, Vec<Choice<'a>>); 2],
    rows: Vec<Row<'a>>,
    pager: Pager,
    read: When,
}

struct View {
    link: String,
    badge: Badge,
    apps: usize,
    chosen: bool,
}

struct Choice<'a> {
    name: &'a str,
    chosen: bool,
}

struct Row<'a> {
    app: &'a Application,
    link: String,
    why: &'a str,
    sync: Badge,
    health: Badge,
    paused: Option<Badge>,
    operation: Option<(Badge, When)>,
    commit: Option<Commit>,
    project: &'a str,
    cluster: &'a str,
    namespace: &'a str,
}

/// Returns the app's most severe state, and its message.
pub(super) fn concern(app: &Application) -> (Tone, &str) {
    let status = &app.status;
    let conditions = status
        .conditions
        .iter()
        .map(|one| (Badge::condition(one).tone, one.message.as_str()));
    let operation = running(status).map(|operation| (Tone::Busy, operation.message.as_str()));
    let health = (Badge::health(status.health.status).tone, status.health.message.as_str());
    // While a sync runs, objects that it has not applied yet are expected to be OutOfSync or Missing.
    let expected = |tone| operation.is_some() && matches!(tone, Tone::Drift | Tone::Warn);
    let states = [health, (Badge::sync(status.sync.status).tone, "")]
        .into_iter()
        .filter(|(tone, _)| !expected(*tone));
    let all = conditions
        .filter(|(tone, _)| *tone < Tone::Paused)
        .chain(operation)
        .chain(states);
    all.min_by_key(|(tone, _)| *tone).unwrap_or((Tone::Good, ""))
}

fn searchable(app: &Application) -> String {
    let labels = app
        .metadata
        .entries("/labels")
        .map(|(name, value)| format!("{name}={}", value.text("")));
    let sources = sources(app)
        .iter()
        .flat_map(|source| ["/repoURL", "/path", "/chart"].map(|at| source.text(at)));
    let own = [
        app.name.as_str(),
        project(app),
        cluster(app),
        app.spec.text("/destination/namespace"),
    ];
    joined(own.into_iter().chain(sources).map(str::to_owned).chain(labels), " ")
}

fn row(app: &Application) -> Row<'_> {
    let operation = app.status.operation_state.as_ref();
    Row {
        app,
        link: link(&app.name),
        why: concern(app).1,
        sync: Badge::sync(app.status.sync.status),
        health: Badge::health(app.status.health.status),
        paused: is_paused(app).then(|| Tone::Paused.says("Paused")),
        operation: operation.map(|one| {
            (
                Badge::operation(one),
                When::new(one.finished_at.unwrap_or(one.started_at)),
            )
        }),
        commit: Commit::compared(app),
        project: project(app),
        cluster: cluster(app),
        namespace: app.spec.text("/destination/namespace"),
    }
}

fn choices<'a>(names: impl Iterator<Item = &'a str>, chosen: &'a str) -> Vec<Choice<'a>> {
    let names: BTreeSet<_> = names.chain([chosen]).filter(|name| !name.is_empty()).collect();
    names
        .into_iter()
        .map(|name| Choice {
            name,
            chosen: name == chosen,
        })
        .collect()
}

pub(super) async fn page(feed: FeedState, params: Params) -> Page {
    let listing = feed.all().await?;
    let passes = |name, own| ["", own].contains(&params.get(name));
    let mut apps: Vec<_> = listing
        .apps()
        .filter(|app| passes("project", project(app)) && passes("cluster", cluster(app)))
        .filter(|app| params.finds(|| searchable(app)))
        .collect();
    let views = VIEWS.map(|(name, title, tone, test)| View {
        link: params.with("show", name),
        badge: tone.says(title),
        apps: apps.iter().filter(|app| test(app)).count(),
        chosen: params.get("show") == name,
    });
    let matching = apps.len();
    if let Some((.., test)) = VIEWS.iter().find(|(name, ..)| *name == params.get("show")) {
        apps.retain(|app| test(app));
    }
    apps.sort_by_cached_key(|app| (concern(app).0, !is_paused(app), app.name.clone()));
    let (apps, pager) = params.page(apps, PAGE_APPS, 0);
    Ok(shown(&Apps {
        head: Head {
            idle_poll: 30,
            ..Head::new("Apps", "apps", 4)
        },
        params: &params,
        none_defined: listing.apps().next().is_none(),
        matching,
        views: views.into(),
        filters: [
            (
                "project",
                "All projects",
                choices(listing.apps().map(project), params.get("project")),
            ),
            (
                "cluster",
                "All clusters",
                choices(listing.apps().map(cluster), params.get("cluster")),
            ),
        ],
        rows: apps.into_iter().map(row).collect(),
        pager,
        read: When::new(listing.at),
    }))
}
