//! GitHub's deliveries.

use axum::http::HeaderMap;
use coracle_protocol::{Secret, Timestamp};
use serde::Deserialize;
use subtle::ConstantTimeEq as _;

use crate::forge::{Forge, header, sign};

const SIGNATURE: &str = "x-hub-signature-256";

pub(crate) struct GitHub;

#[derive(Deserialize)]
struct Push {
    repository: Repository,
}

#[derive(Deserialize)]
struct Repository {
    #[serde(rename = "html_url")]
    web: Option<String>,
    #[serde(rename = "clone_url")]
    http: Option<String>,
    #[serde(rename = "ssh_url")]
    ssh: Option<String>,
}

impl Forge for GitHub {
    const NAME: &str = "github";
    const PROOF_HEADERS: &[&str] = &[SIGNATURE];
    const EVENT_HEADER: &str = "x-github-event";
    const PUSH_EVENTS: &[&str] = &["push"];

    fn is_authentic(headers: &HeaderMap, body: &[u8], secret: &Secret, _: Timestamp) -> bool {
        let given = header(headers, SIGNATURE).and_then(|value| hex::decode(value.strip_prefix("sha256=")?).ok());
        given.zip(sign(secret.expose().as_bytes(), &[body])).is_some_and(|(given, right)| given.ct_eq(&right).into())
    }

    fn repository_urls(body: &[u8]) -> Option<[Option<String>; 3]> {
        // The body tells a form from JSON, so a proxy that rewrites the content type does no harm.
        let Push { repository } = if body.trim_ascii_start().starts_with(b"{") {
            serde_json::from_slice(body).ok()?
        } else {
            let (_, payload) = form_urlencoded::parse(body).find(|(name, _)| name == "payload")?;
            serde_json::from_str(&payload).ok()?
        };
        Some([repository.web, repository.http, repository.ssh])
    }
}
