//! Slack's `chat.postMessage` at `/api`, and a receiver of webhooks at every other path.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use axum::{
    extract::State,
    http::{HeaderMap, Method, request::Parts},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    canary,
    http::reply,
    loopback::{Listener, Server},
    wait_for,
    webhook::sign,
};

const SIGNING_KEY: &str = "CANARY signing key";
const SLACK_GAP: Duration = Duration::from_secs(1);
const MAX_ATTACHMENTS: usize = 100;
const MAX_BLOCKS: usize = 50;
const MAX_SECTION_CHARS: usize = 3000;
/// How far from the present the Standard Webhooks libraries let a signature's time be.
const TOLERANCE_SECONDS: u64 = 300;

/// A running receiver. When dropped it stops, and every body is searched for the canary.
pub struct Receiver {
    server: Server,
    state: Arc<Mutex<Log>>,
}

/// One request, and how it was answered.
#[derive(Clone, Debug)]
pub struct Received {
    /// A Slack channel, or a path with no leading slash.
    pub to: String,
    pub at: Instant,
    pub status: u16,
    pub method: String,
    pub headers: HeaderMap,
    /// Whether the request has a valid Standard Webhooks signature.
    pub is_signed: bool,
    /// The body as JSON, or as a string if it is not JSON.
    pub body: Value,
}

#[derive(Default)]
struct Log {
    requests: Vec<Received>,
    refusals: HashMap<String, (u16, Option<u64>)>,
}

impl Receiver {
    pub const SLACK_TOKEN: &str = "xoxb-CANARY";

    pub fn start() -> Self {
        let state = Arc::<Mutex<Log>>::default();
        let server = Listener::bind().serve_with(handle, state.clone());
        Self { server, state }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.server.url)
    }

    pub fn signing_secret() -> String {
        format!("whsec_{}", BASE64_STANDARD.encode(SIGNING_KEY))
    }

    pub fn refuse(&self, to: &str, status: u16, retry_after: Option<u64>) {
        self.state
            .lock()
            .unwrap()
            .refusals
            .insert(to.to_owned(), (status, retry_after));
    }

    pub fn accept(&self, to: &str) {
        self.state.lock().unwrap().refusals.remove(to);
    }

    pub fn tries(&self, to: &str) -> Vec<Received> {
        self.state
            .lock()
            .unwrap()
            .requests
            .iter()
            .filter(|one| one.to == to)
            .cloned()
            .collect()
    }

    pub fn taken(&self, to: &str) -> Vec<Received> {
        self.tries(to).into_iter().filter(|one| one.status == 200).collect()
    }

    /// Waits for the first accepted request whose body contains `words`.
    #[track_caller]
    pub fn wait(&self, to: &str, words: &str) -> Received {
        wait_for(&format!("{words:?} at `{to}`"), || {
            let found = self
                .taken(to)
                .into_iter()
                .find(|one| one.body.to_string().contains(words));
            found.ok_or_else(|| {
                self.tries(to)
                    .iter()
                    .map(|one| json!([one.status, one.body]))
                    .collect::<Value>()
            })
        })
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        if !thread::panicking() {
            for request in &self.state.lock().unwrap().requests {
                canary::search("a notification", &request.body.to_string());
            }
        }
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).map_or("", |value| value.to_str().unwrap())
}

fn is_signed(headers: &HeaderMap, body: &str) -> bool {
    let id = header(headers, "webhook-id");
    let timestamp = header(headers, "webhook-timestamp");
    let signature = BASE64_STANDARD.encode(sign(SIGNING_KEY.as_bytes(), &format!("{id}.{timestamp}.{body}")));
    let is_recent = timestamp
        .parse::<i64>()
        .is_ok_and(|sent| sent.abs_diff(Timestamp::now().as_second()) <= TOLERANCE_SECONDS);
    // A dot separates the signed parts, so the id may hold none.
    is_recent
        && !id.is_empty()
        && !id.contains('.')
        && header(headers, "webhook-signature") == format!("v1,{signature}")
}

fn is_valid_block(block: &Value) -> bool {
    match (block["type"].as_str(), block["text"]["text"].as_str()) {
        (None, _) => false,
        (Some("section"), Some(text)) => (1..=MAX_SECTION_CHARS).contains(&text.chars().count()),
        (Some("section"), None) => block["fields"].is_array(),
        _ => true,
    }
}

/// Why Slack would answer `ok: false`.
fn slack_error(method: &Method, headers: &HeaderMap, message: &Value) -> Option<&'static str> {
    let [attachments, blocks] =
        ["attachments", "blocks"].map(|name| message[name].as_array().map_or(&[][..], Vec::as_slice));
    // Slack reads a body as JSON only if it is posted as JSON. Otherwise it sees no channel.
    let is_json = *method == Method::POST && header(headers, "content-type").starts_with("application/json");
    let channel = message["channel"].as_str().unwrap_or_default();
    let text = message["text"].as_str().unwrap_or_default();
    if header(headers, "authorization").strip_prefix("Bearer ") != Some(Receiver::SLACK_TOKEN) {
        Some("invalid_auth")
    } else if !is_json || matches!(channel, "" | "nowhere") {
        Some("channel_not_found")
    } else if attachments.len() > MAX_ATTACHMENTS {
        Some("too_many_attachments")
    } else if blocks.len() > MAX_BLOCKS || !blocks.iter().all(is_valid_block) {
        Some("invalid_blocks")
    } else {
        (text.is_empty() && attachments.is_empty() && blocks.is_empty()).then_some("no_text")
    }
}

async fn handle(
    State(state): State<Arc<Mutex<Log>>>,
    Parts {
        method, uri, headers, ..
    }: Parts,
    text: String,
) -> Response {
    let mut log = state.lock().unwrap();
    let body = serde_json::from_str(&text).unwrap_or_else(|_| json!(text));
    let is_slack = uri.path() == "/api/chat.postMessage";
    let at = Instant::now();
    if let Some(error) = slack_error(&method, &headers, &body).filter(|_| is_slack) {
        return reply(200, json!({"ok": false, "error": error}));
    }
    let to = if is_slack {
        body["channel"].as_str().unwrap()
    } else {
        uri.path().strip_prefix('/').unwrap()
    }
    .to_owned();
    let is_hasty = is_slack
        && log
            .requests
            .iter()
            .any(|one| one.to == to && one.status == 200 && at - one.at < SLACK_GAP);
    let (status, retry_after) = log
        .refusals
        .get(&to)
        .copied()
        .or(is_hasty.then_some((429, Some(1))))
        .unwrap_or((200, None));
    let is_signed = is_signed(&headers, &text);
    log.requests.push(Received {
        to,
        at,
        status,
        method: method.to_string(),
        headers,
        is_signed,
        body,
    });
    let retry_after = retry_after.map(|seconds| [("retry-after", seconds.to_string())]);
    (retry_after, reply(status, json!({"ok": status == 200}))).into_response()
}
