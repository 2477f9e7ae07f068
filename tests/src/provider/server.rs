//! What both providers' APIs share: the request log, outages, rate limits, held replies and pagination.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    body::Bytes,
    extract::State,
    http::{HeaderValue, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use coracle_protocol::GitProvider;
use serde_json::{Value, json};
use tokio::{sync::watch, task::spawn_blocking};

use super::{ApiCall, github, gitlab, project::Project};
use crate::http::{header, reply};

const MAX_PAGE_SIZE: usize = 2;

pub(super) struct Shared {
    pub(super) project: Mutex<Project>,
    pub(super) hold: watch::Sender<Hold>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Hold {
    Nothing,
    /// Holds the reply to the next write whose path contains this text.
    Next(String),
    Holding,
}

/// A request to the API.
pub(super) struct Ask<'a> {
    pub(super) parts: &'a Parts,
    pub(super) method: &'a str,
    /// The path's segments after the API's prefix, still escaped.
    pub(super) path: Vec<&'a str>,
    pub(super) body: Value,
    query: BTreeMap<String, String>,
}

pub(super) async fn handle(State(shared): State<Arc<Shared>>, parts: Parts, body: Bytes) -> Response {
    let own = shared.clone();
    let answered = spawn_blocking(move || {
        let mut project = own.project.lock().unwrap();
        let response = answer(&mut project, &parts, &body);
        let status = response.status();
        let call = project.calls.push_mut(ApiCall {
            method: parts.method.to_string(),
            path: parts.uri.to_string(),
            status: status.as_u16(),
        });
        let held = own.hold.send_if_modified(|hold| {
            let wanted = matches!(hold, Hold::Next(part) if call.path.contains(part.as_str()));
            let held = wanted && call.is_write() && status.is_success() && !call.path.ends_with("access_tokens");
            if held {
                *hold = Hold::Holding;
            }
            held
        });
        (response, held)
    });
    let (response, held) = answered.await.unwrap();
    if held {
        shared
            .hold
            .subscribe()
            .wait_for(|hold| *hold != Hold::Holding)
            .await
            .unwrap();
    }
    response
}

fn answer(project: &mut Project, parts: &Parts, body: &[u8]) -> Response {
    let Some(path) = parts.uri.path().strip_prefix(project.prefix()) else {
        return refusal(404, "Not Found");
    };
    let is_json = header(&parts.headers, "content-type") == Some("application/json");
    let ask = Ask {
        parts,
        method: parts.method.as_str(),
        path: path.split('/').skip(1).collect(),
        body: serde_json::from_slice(body)
            .ok()
            .filter(|_| is_json)
            .unwrap_or_default(),
        query: form_urlencoded::parse(parts.uri.query().unwrap_or("").as_bytes())
            .into_owned()
            .collect(),
    };
    if project.down {
        return (StatusCode::SERVICE_UNAVAILABLE, "<html>Unavailable</html>").into_response();
    }
    if let Some(response) = project.app.as_ref().and_then(|app| app.answer(parts, &ask.body)) {
        return response;
    }
    let left = project
        .spent_until
        .and_then(|until| until.checked_duration_since(Instant::now()));
    let response = match project.provider {
        GitProvider::GitHub if left.is_some() => refusal(403, "API rate limit exceeded for user ID 1."),
        GitProvider::GitLab if left.is_some() => (StatusCode::TOO_MANY_REQUESTS, "Retry later\n").into_response(),
        _ if ask.is_write() && project.limited_writes.0 > 0 => {
            project.limited_writes.0 -= 1;
            with_header(
                refusal(429, "Too Many Requests"),
                "retry-after",
                &project.limited_writes.1.as_secs(),
            )
        }
        GitProvider::GitHub => github::answer(project, &ask).unwrap_or_else(|| refusal(404, "Not Found")),
        GitProvider::GitLab => gitlab::answer(project, &ask).unwrap_or_else(|| refusal(404, "404 Not found")),
    };
    with_allowance(response, project.provider, left)
}

/// Adds the rate limit headers, which every response has.
fn with_allowance(response: Response, provider: GitProvider, spent_for: Option<Duration>) -> Response {
    let [remaining, reset] = match provider {
        GitProvider::GitHub => ["x-ratelimit-remaining", "x-ratelimit-reset"],
        GitProvider::GitLab => ["ratelimit-remaining", "ratelimit-reset"],
    };

    let at = jiff::Timestamp::now() + spent_for.unwrap_or(Duration::from_hours(1));
    let response = with_header(response, remaining, &if spent_for.is_some() { 0 } else { 4999 });
    with_header(response, reset, &(at.as_second() + 1))
}

pub(super) fn is_web_url(text: &str) -> bool {
    reqwest::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

pub(super) fn refusal(status: u16, message: &str) -> Response {
    reply(status, json!({"message": message}))
}

pub(super) fn with_header(mut response: Response, name: &'static str, value: &dyn ToString) -> Response {
    response
        .headers_mut()
        .insert(name, HeaderValue::try_from(value.to_string()).unwrap());
    response
}

impl Ask<'_> {
    pub(super) fn is_write(&self) -> bool {
        !["GET", "HEAD"].contains(&self.method)
    }

    pub(super) fn query(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    /// Returns a field of the body, or an empty string.
    pub(super) fn text(&self, name: &str) -> &str {
        self.body[name].as_str().unwrap_or("")
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        header(&self.parts.headers, name)
    }

    pub(super) fn bearer(&self) -> Option<&str> {
        self.header("authorization")
            .map(|value| value.strip_prefix("Bearer ").unwrap_or(value))
    }

    pub(super) fn page(&self, project: &Project, items: impl IntoIterator<Item = Value>) -> Response {
        let number = |name: &str| {
            self.query(name)
                .and_then(|text| text.parse::<usize>().ok())
                .filter(|it| *it > 0)
        };
        let size = number("per_page").unwrap_or(20).min(MAX_PAGE_SIZE);
        let page = number("page").unwrap_or(1);
        let items: Vec<_> = items.into_iter().collect();
        let last = items.len().div_ceil(size).max(1);
        let link = |(relation, page): (&str, usize)| {
            let mut query = form_urlencoded::Serializer::new(String::new());
            query.extend_pairs(self.query.iter().filter(|(name, _)| *name != "page"));
            let query = query.append_pair("page", &page.to_string()).finish();
            format!(
                r#"<{}{}?{query}>; rel="{relation}""#,
                project.origin,
                self.parts.uri.path()
            )
        };
        let next = (page < last).then_some(page + 1);
        // GitHub links only to other pages. GitLab always links to the first and the last.
        let is_gitlab = project.provider == GitProvider::GitLab;
        let links = [
            (page > 1).then(|| ("prev", page - 1)),
            next.map(|next| ("next", next)),
            (is_gitlab || page < last).then_some(("last", last)),
            (is_gitlab || page > 1).then_some(("first", 1)),
        ];
        let links: Vec<_> = links.into_iter().flatten().map(link).collect();
        let response = reply(200, items.into_iter().skip((page - 1) * size).take(size).collect());
        if links.is_empty() {
            return response;
        }
        let response = with_header(response, "link", &links.join(", "));
        match project.provider {
            GitProvider::GitHub => response,
            GitProvider::GitLab => with_header(
                response,
                "x-next-page",
                &next.map(|it| it.to_string()).unwrap_or_default(),
            ),
        }
    }
}
