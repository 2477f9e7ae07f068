//! Slack's `chat.postMessage`.

use coracle_protocol::{Fault, Secret};
use serde_json::{Value, json};

use super::{Commits, Notification, Service, webhook::Post, wording};
use crate::{Json, app::Trigger};

const API: &str = "https://slack.com/api/";
const TRANSIENT: [&str; 6] = [
    "ratelimited",
    "rate_limited",
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "request_timeout",
];
const MALFORMED: [&str; 6] = [
    "invalid_blocks",
    "invalid_attachments",
    "too_many_attachments",
    "msg_too_long",
    "msg_blocks_too_long",
    "no_text",
];

/// Escapes text so that it cannot form a labelled link or mention anyone. A zero-width space breaks up `@` words, which
/// Slack links automatically, and `\u`, which a template's JSON could turn into a bracket.
pub(super) fn escape(text: &str) -> String {
    let text = text
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace("\\u", "\\\u{200b}u");
    let mut escaped = String::new();
    for c in text.chars() {
        let begins_mention = c == '@' && !escaped.ends_with(char::is_alphanumeric);
        escaped.push(c);
        if begins_mention {
            escaped.push('\u{200b}');
        }
    }
    escaped
}

fn sign(trigger: Trigger) -> &'static str {
    match trigger {
        Trigger::Deployed | Trigger::Recovered | Trigger::SyncSucceeded => "white_check_mark",
        Trigger::SyncFailed | Trigger::Degraded => "x",
        Trigger::Drifted | Trigger::Unknown | Trigger::RolledBack | Trigger::DeletionHeld => "warning",
        Trigger::Created | Trigger::SyncRunning | Trigger::Deleted => "information_source",
    }
}

/// Builds the default message for one notification, or for several with the same trigger.
pub fn message(notifications: &[&Notification], commits: &Commits) -> Value {
    let text = escape(&if let [one] = notifications {
        wording::text(one, commits)
    } else {
        wording::digest(notifications, commits)
    });
    let (headline, rest) = text.split_once('\n').unwrap_or((&text, ""));
    let sign = notifications
        .first()
        .map_or("", |notification| sign(notification.event.trigger));
    json!({"text": format!(":{sign}: *{headline}*\n{rest}"), "unfurl_links": false})
}

/// Builds a message from the expansions of [`super::Template::plain`] and [`super::Template::json`].
pub fn templated(plain: &[String], lists: &[String]) -> Result<Value, String> {
    let mut message = json!({});
    for (name, text) in ["text", "username", "icon"]
        .into_iter()
        .zip(plain)
        .filter(|(_, text)| !text.trim().is_empty())
    {
        message.put(&[name], text.trim().into());
    }
    for (name, text) in ["attachments", "blocks"]
        .into_iter()
        .zip(lists)
        .filter(|(_, text)| !text.trim().is_empty())
    {
        let list: Vec<Value> =
            serde_json::from_str(text).map_err(|error| format!("`slack.{name}` gave no JSON list: {error}"))?;
        message.put(&[name], list.into());
    }
    Ok(message)
}

pub fn post(service: &Service, channel: &str, mut message: Value) -> Post {
    message.put(&["channel"], channel.into());
    if !service.username.is_empty() && message.get("username").is_none() {
        message.put(&["username"], service.username.as_str().into());
    }
    let own = message.cut("", "icon");
    match own.as_ref().map_or(service.icon.as_str(), |icon| icon.text("")) {
        "" => {}
        icon if icon.starts_with(':') => message.put(&["icon_emoji"], icon.into()),
        icon => message.put(&["icon_url"], icon.into()),
    }
    if service.disable_unfurl {
        message.put(&["unfurl_links"], false.into());
        message.put(&["unfurl_media"], false.into());
    }
    let api = if service.api_url.is_empty() {
        API
    } else {
        &service.api_url
    };
    let headers = [
        ("authorization", format!("Bearer {}", service.token)),
        ("content-type", "application/json; charset=utf-8".into()),
    ];
    Post {
        method: "POST".into(),
        url: Secret::new(format!("{}/chat.postMessage", api.trim_end_matches('/'))),
        headers: headers
            .map(|(name, value)| (name.to_owned(), Secret::new(value)))
            .into(),
        body: message.to_string(),
        insecure: service.insecure_skip_verify,
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Posted,
    /// Slack rejected the message's format.
    Malformed(Fault),
}

/// Checks Slack's response, which reports errors with HTTP 200. A success echoes the message, so `answer` may be
/// truncated.
pub fn judge(answer: &[u8]) -> Result<Reply, Fault> {
    let parsed: Value = serde_json::from_slice(answer).unwrap_or_default();
    if parsed.at("/ok") == true || answer.starts_with(br#"{"ok":true"#) {
        return Ok(Reply::Posted);
    }
    let code = parsed.text("/error");
    let is_code = (1..=60).contains(&code.len()) && code.chars().all(|c| c.is_ascii_lowercase() || c == '_');
    let message = format!("Slack answered `{code}`");
    match code {
        _ if !is_code => Err(Fault::permanent("the answer is not Slack's; check `apiURL`")),
        "not_in_channel" | "channel_not_found" => {
            Err(Fault::permanent(format!("{message}; invite its app to the channel")))
        }
        _ if MALFORMED.iter().any(|prefix| code.starts_with(prefix)) => Ok(Reply::Malformed(Fault::permanent(message))),
        _ if TRANSIENT.contains(&code) => Err(Fault::transient(message)),
        _ => Err(Fault::permanent(message)),
    }
}
