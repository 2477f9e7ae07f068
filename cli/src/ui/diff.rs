//! How the cluster differs from Git, line by line.

use std::time::{Duration, Instant};

use askama::{Template, filters::HtmlSafe};
use axum::{extract::Path, http::StatusCode};
use coracle_protocol::{
    ObjectKey, SyncStatus,
    api::{DiffReply, ObjectDiff},
};
use coracle_source::to_yaml;
use similar::{ChangeTag, TextDiff};

use super::{
    app::Frame,
    feed::FeedState,
    page::{Head, Page, PageError, Pager, Params, shown},
    parts::Commit,
};

const PAGE_OBJECTS: usize = 20;
/// The line limits for each object in a list, and for an object that is shown alone.
const MAX_LINES: usize = 200;
const MAX_LINES_ALONE: usize = 10_000;
const MAX_LINE_CHARS: usize = 2000;
/// After this time, diffs are still correct but may not be minimal.
const TIME_LIMIT: Duration = Duration::from_secs(1);

#[derive(Template)]
#[template(path = "changes.html")]
pub(super) struct Changes {
    objects: Vec<Object>,
    pager: Pager,
    incomplete: bool,
    /// A link back to all the objects, when one is shown alone.
    all: Option<String>,
}

impl HtmlSafe for Changes {}

struct Object {
    key: ObjectKey,
    change: &'static str,
    note: String,
    lines: Vec<Line>,
    added: usize,
    removed: usize,
    more: usize,
    alone: Option<String>,
}

struct Line {
    class: &'static str,
    sign: &'static str,
    text: String,
}

fn identity(key: &ObjectKey) -> String {
    format!("{}:{}:{}/{}", key.group, key.kind, key.namespace, key.name)
}

fn lines(item: &ObjectDiff, deadline: Instant) -> Vec<Line> {
    let yaml = |value| to_yaml(value).unwrap_or_else(|_| format!("{value:#}\n"));
    let [live, target] = [&item.live, &item.target].map(|side| side.as_ref().map(yaml).unwrap_or_default());
    let diff = TextDiff::configure().deadline(deadline).diff_lines(&live, &target);
    let mut lines = Vec::new();
    for hunk in diff.grouped_ops(3) {
        if hunk.first().is_some_and(|first| first.old_range().start > 0) {
            lines.push(Line {
                class: "gap",
                sign: "",
                text: "⋯".into(),
            });
        }
        lines.extend(hunk.iter().flat_map(|step| diff.iter_changes(step)).map(|change| {
            let (class, sign) = match change.tag() {
                ChangeTag::Equal => ("same", ""),
                ChangeTag::Delete => ("del", "−"),
                ChangeTag::Insert => ("ins", "+"),
            };
            let mut letters = change.value().trim_end_matches('\n').chars();
            let mut text: String = letters.by_ref().take(MAX_LINE_CHARS).collect();
            text.extend(letters.next().map(|_| '…'));
            Line { class, sign, text }
        }));
    }
    lines
}

impl Changes {
    pub(super) fn new(reply: &DiffReply, params: &Params) -> Self {
        let only = params.get("object");
        let deadline = Instant::now() + TIME_LIMIT;
        let alone = reply.items.iter().find(|item| identity(&item.key) == only);
        let mut items: Vec<_> = alone.map_or_else(|| reply.items.iter().collect(), |item| vec![item]);
        items.sort_by_key(|item| (item.target.is_some() || item.live.is_none(), item.live.is_none()));
        let (items, pager) = params.page(items, PAGE_OBJECTS, 0);
        let most = if alone.is_some() { MAX_LINES_ALONE } else { MAX_LINES };
        let object = |item: &ObjectDiff| {
            let mut lines = lines(item, deadline);
            let [added, removed] = ["ins", "del"].map(|class| lines.iter().filter(|line| line.class == class).count());
            let more = lines.len().saturating_sub(most);
            lines.truncate(most);
            let change = match (&item.live, &item.target) {
                (Some(_), None) => "Not in Git",
                (None, Some(_)) => "New",
                _ => "Changed",
            };
            let alone = alone.is_none().then(|| params.with("object", &identity(&item.key)));
            Object {
                key: item.key.clone(),
                change,
                note: item.note.clone(),
                lines,
                added,
                removed,
                more,
                alone,
            }
        };
        Self {
            objects: items.into_iter().map(object).collect(),
            pager,
            incomplete: reply.status == SyncStatus::Unknown,
            all: alone.map(|_| params.with("object", "")),
        }
    }
}

#[derive(Template)]
#[template(path = "diff.html")]
struct Diff<'a> {
    head: Head,
    frame: &'a Frame,
    commit: Option<Commit>,
    changes: Result<Changes, PageError>,
}

pub(super) async fn page(feed: FeedState, Path(segment): Path<String>, params: Params) -> Page {
    let frame = Frame::read(&feed, &segment, "Diff", &params).await?;
    let reply = match feed.diff(&frame.app.name).await {
        // A 409 means that the app could not be compared. The page shows that, instead of a connection error.
        Err(trouble) if trouble.status != StatusCode::CONFLICT => return Err(trouble),
        reply => reply,
    };
    let revision = reply.as_ref().ok().and_then(|reply| reply.revision.as_ref());
    let commit = revision.map(|revision| Commit::new(&frame.app, revision, &[]));
    let changes = reply.map(|reply| Changes::new(&reply, &params));
    Ok(shown(&Diff {
        head: frame.head(),
        frame: &frame,
        commit,
        changes,
    }))
}
