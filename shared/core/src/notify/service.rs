//! A `service.*` key: where messages go, and how to authenticate there.

use std::collections::BTreeMap;

use coracle_protocol::{Secret, SecretArn};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Json,
    util::{digest::is_default, json::is_zero},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServiceKind {
    Slack,
    Webhook,
    Sns,
    EventBridge,
}

impl ServiceKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Slack => "slack",
            Self::Webhook => "webhook",
            Self::Sns => "sns",
            Self::EventBridge => "eventbridge",
        }
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        [Self::Slack, Self::Webhook, Self::Sns, Self::EventBridge]
            .into_iter()
            .find(|kind| kind.name() == name)
    }

    fn options(self) -> &'static [&'static str] {
        match self {
            Self::Slack => &[
                "token",
                "apiURL",
                "username",
                "icon",
                "disableUnfurl",
                "insecureSkipVerify",
            ],
            Self::Webhook => &["url", "headers", "basicAuth", "signingSecret", "insecureSkipVerify"],
            Self::Sns => &["topicArn"],
            Self::EventBridge => &["bus"],
        }
    }
}

/// The options of all service kinds, under Argo CD's names. It has no `Debug`, because its secrets are filled in before
/// sending.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Service {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) token: String,
    #[serde(rename = "apiURL", skip_serializing_if = "String::is_empty")]
    pub(super) api_url: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) username: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) icon: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) disable_unfurl: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) url: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) headers: Vec<Header>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) basic_auth: Option<BasicAuth>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) signing_secret: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) insecure_skip_verify: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    topic_arn: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    bus: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Header {
    pub(super) name: String,
    pub(super) value: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct BasicAuth {
    pub(super) username: String,
    pub(super) password: String,
}

/// An option that may hold `$key` references or a secret's ARN.
pub struct Field<'a> {
    pub id: String,
    pub text: &'a mut String,
    is_harmless: bool,
}

/// Splits a `service.TYPE.NAME` key into its type and name. The name defaults to the type.
pub(super) fn split_key(key: &str) -> Option<(&str, &str)> {
    let rest = key.strip_prefix("service.")?;
    let (kind, name) = rest.split_once('.').unwrap_or((rest, rest));
    (!kind.is_empty() && !name.is_empty() && !name.contains(['.', ':'])).then_some((kind, name))
}

/// Looks up an option case-insensitively, as Go does.
pub(super) fn option<'a>(options: &'a Value, name: &str) -> &'a Value {
    options
        .entries("")
        .find(|(key, _)| key.eq_ignore_ascii_case(name))
        .map_or(&Value::Null, |(_, value)| value)
}

pub(super) fn text(options: &Value, name: &str) -> Result<String, String> {
    match option(options, name) {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        Value::Array(_) | Value::Object(_) => Err(format!("`{name}` must be a string: quote its value")),
        scalar => Ok(scalar.to_string()),
    }
}

fn flag(options: &Value, name: &str) -> Result<bool, String> {
    match text(options, name)?.as_str() {
        "" | "false" => Ok(false),
        "true" => Ok(true),
        _ => Err(format!("`{name}` must be `true` or `false`")),
    }
}

fn headers(listed: &Value) -> Result<Vec<Header>, String> {
    const SHAPE: &str = "`headers` must be a list, each with a `name` and a `value`";
    let header = |one: &Value| {
        let name = text(one, "name")?;
        let value = text(one, "value")?.trim().to_owned();
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        is_name
            .then_some(Header { name, value })
            .ok_or_else(|| SHAPE.to_owned())
    };
    if listed.is_null() || listed.is_array() {
        listed.list("").iter().map(header).collect()
    } else {
        Err(SHAPE.into())
    }
}

impl Service {
    pub(super) fn read(kind: ServiceKind, key: &str, all: &Value, unused: &mut Vec<String>) -> Result<Self, String> {
        if !all.is_null() && !all.is_object() {
            return Err("it must be a map".into());
        }
        let is_known = |name: &str| kind.options().iter().any(|known| known.eq_ignore_ascii_case(name));
        let (known, others): (Vec<_>, Vec<_>) = all.entries("").partition(|(name, _)| is_known(name));
        for (name, _) in others.into_iter().filter(|(_, value)| !is_zero(value)) {
            // Quote only a plain word. If the space after a colon is missing, the name includes the value, which may be
            // a secret.
            let is_word = name.chars().all(|c| c.is_ascii_alphabetic());
            unused.push(if is_word {
                format!("`{name}` of `{key}`")
            } else {
                format!("an option of `{key}`")
            });
        }
        let options: Value = known
            .into_iter()
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        let own = |name| text(&options, name).map(|text| text.trim().to_owned());
        let basic_auth = match option(&options, "basicAuth") {
            Value::Null => None,
            pair @ Value::Object(_) => Some(BasicAuth {
                username: text(pair, "username")?,
                password: text(pair, "password")?,
            }),
            _ => return Err("`basicAuth` must have a `username` and a `password`".into()),
        };
        Ok(Self {
            token: own("token")?,
            api_url: own("apiURL")?,
            username: own("username")?,
            icon: own("icon")?,
            disable_unfurl: flag(&options, "disableUnfurl")?,
            url: own("url")?,
            headers: headers(option(&options, "headers"))?,
            basic_auth,
            signing_secret: own("signingSecret")?,
            insecure_skip_verify: flag(&options, "insecureSkipVerify")?,
            topic_arn: own("topicArn")?,
            bus: own("bus")?,
        })
    }

    pub fn fields(&mut self, key: &str) -> Vec<Field<'_>> {
        let mut all = vec![
            ("token".to_owned(), &mut self.token, false),
            ("apiURL".to_owned(), &mut self.api_url, false),
            ("username".to_owned(), &mut self.username, true),
            ("icon".to_owned(), &mut self.icon, true),
            ("url".to_owned(), &mut self.url, false),
            ("signingSecret".to_owned(), &mut self.signing_secret, false),
        ];
        for Header { name, value } in &mut self.headers {
            let is_harmless = ["content-type", "accept", "user-agent"].contains(&name.to_ascii_lowercase().as_str());
            all.push((format!("headers/{name}"), value, is_harmless));
        }
        if let Some(BasicAuth { username, password }) = &mut self.basic_auth {
            all.extend([
                ("basicAuth/username".to_owned(), username, false),
                ("basicAuth/password".to_owned(), password, false),
            ]);
        }
        all.retain(|(_, text, _)| !text.is_empty());
        all.into_iter()
            .map(|(name, text, is_harmless)| Field {
                id: format!("{key}/{name}"),
                text,
                is_harmless,
            })
            .collect()
    }

    /// Returns the recipient that a subscription names, or else the service's default.
    pub fn recipient<'a>(&'a self, kind: ServiceKind, named: &'a str) -> Result<&'a str, String> {
        let or = |own: &'a str| if named.is_empty() { own } else { named };
        match kind {
            ServiceKind::Slack if self.token.is_empty() => Err("the service has no `token`".into()),
            ServiceKind::Slack if named.is_empty() => Err("it names no channel".into()),
            ServiceKind::Webhook if self.url.is_empty() => Err("the service has no `url`".into()),
            ServiceKind::Slack | ServiceKind::Webhook => Ok(named),
            ServiceKind::Sns => Some(or(&self.topic_arn))
                .filter(|topic| topic.starts_with("arn:") && topic.split(':').nth(2) == Some("sns"))
                .ok_or_else(|| "its recipient must be a topic's ARN".into()),
            ServiceKind::EventBridge => Ok(Some(or(&self.bus)).filter(|bus| !bus.is_empty()).unwrap_or("default")),
        }
    }
}

impl Field<'_> {
    /// Whether the value must be sealed. A harmless field, a lone `$key` or ARN, and a scheme such as `Bearer` followed
    /// by a `$key` need not be.
    pub(super) fn is_literal_secret(&self) -> bool {
        let is_scheme = |word: &str| ["bearer", "basic", "token"].contains(&word.to_ascii_lowercase().as_str());
        let last = self
            .text
            .split_once(' ')
            .filter(|(word, _)| is_scheme(word))
            .map_or(&**self.text, |(_, rest)| rest);
        let is_reference = last
            .strip_prefix('$')
            .is_some_and(|key| !key.is_empty() && key.chars().all(is_in_key));
        !self.is_harmless && !is_reference && !matches!(SecretArn::find(self.text), Ok(Some(_)))
    }
}

fn is_in_key(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_".contains(c)
}

/// Returns the key after each `$`, with the text that follows the key.
fn after_dollars(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split('$')
        .skip(1)
        .map(|part| part.split_at(part.find(|c| !is_in_key(c)).unwrap_or(part.len())))
}

pub fn references(text: &str) -> impl Iterator<Item = &str> {
    after_dollars(text).map(|(key, _)| key).filter(|key| !key.is_empty())
}

/// Replaces each `$key` with its value. As in Argo CD, an unknown key is left unchanged.
pub fn substituted(text: &str, values: &BTreeMap<String, Secret>) -> String {
    let parts = after_dollars(text).flat_map(|(key, rest)| match values.get(key) {
        Some(value) => ["", value.expose(), rest],
        None => ["$", key, rest],
    });
    text.split('$').take(1).chain(parts).collect()
}
