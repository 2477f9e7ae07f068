//! What differs between the webhooks of the Git providers.

use std::borrow::Cow;

use axum::http::HeaderMap;
use coracle_protocol::Timestamp;
use hmac::{Hmac, KeyInit as _, Mac as _};
use serde::de::DeserializeOwned;
use sha2::{Digest as _, Sha256};
use subtle::ConstantTimeEq as _;

use crate::{WebhookSecrets, body::Body, reply::Reply};

pub(crate) trait GitProvider {
    const NAME: &str;
    /// The header that tells this provider's deliveries from those of the others.
    const IDENTIFYING_HEADER: &str;
    /// An authentic delivery has at least one of these headers.
    const AUTH_HEADERS: &[&str];

    /// Checks the token or the signature, in constant time.
    fn is_authentic(delivery: &Delivery, secrets: &WebhookSecrets) -> bool;

    fn read(delivery: &Delivery) -> Result<Event, Reply>;
}

/// What Coracle reads from a delivery. The URLs are those of one repository, with its web URL first.
pub(crate) enum Event {
    Push(Vec<String>),
    PullRequest {
        urls: Vec<String>,
        /// The id of a GitLab project. A set may name the project by its id.
        project_id: Option<u64>,
    },
    /// The event is known to affect no app, preview or set.
    Ignored,
}

pub(crate) struct Delivery {
    pub(crate) headers: HeaderMap,
    pub(crate) body: Body,
    pub(crate) received_at: Timestamp,
}

impl Delivery {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Like [`is_signed`], for a header whose value begins with `sha256=`.
    pub(crate) fn has_hub_signature(&self, header: &str, secret: &str) -> bool {
        self.header(header)
            .and_then(|value| value.strip_prefix("sha256="))
            .is_some_and(|signature| is_signed(signature, &self.body.bytes, secret))
    }
}

/// Returns the JSON of a body that is either JSON or a form with the field `payload`.
pub(crate) fn payload(body: &[u8]) -> Cow<'_, [u8]> {
    // Tell a form from JSON by the body, because a proxy may have rewritten the content type.
    if body.trim_ascii_start().starts_with(b"{") {
        return Cow::Borrowed(body);
    }
    let field = form_urlencoded::parse(body).find(|(name, _)| name == "payload");
    field.map_or(Cow::Borrowed(body), |(_, json)| {
        Cow::Owned(json.into_owned().into_bytes())
    })
}

pub(crate) fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Reply> {
    serde_json::from_slice(json).map_err(|_| Reply::NoRepository)
}

/// Compares digests, which hides the secret's length too.
pub(crate) fn is_same(given: impl AsRef<[u8]>, secret: &str) -> bool {
    Sha256::digest(given).ct_eq(&Sha256::digest(secret)).into()
}

/// Whether `signature` is the HMAC-SHA256 of the body, in hexadecimal.
pub(crate) fn is_signed(signature: &str, body: &[u8], secret: &str) -> bool {
    hex::decode(signature)
        .ok()
        .zip(sign(secret.as_bytes(), &[body]))
        .is_some_and(|(given, right)| given.ct_eq(&right).into())
}

/// Returns the HMAC-SHA256 of the concatenated parts.
pub(crate) fn sign(key: &[u8], parts: &[&[u8]]) -> Option<Vec<u8>> {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).ok()?;
    for part in parts {
        mac.update(part);
    }
    Some(mac.finalize().into_bytes().to_vec())
}
