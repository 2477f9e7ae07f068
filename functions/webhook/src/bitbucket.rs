//! The deliveries of Bitbucket Cloud and Bitbucket Data Center.

use serde::Deserialize;

use crate::{
    WebhookSecrets,
    provider::{Delivery, Event, GitProvider, is_same, parse},
    reply::Reply,
};

const EVENT: &str = "x-event-key";
const SIGNATURE: &str = "x-hub-signature";
const HOOK_UUID: &str = "x-hook-uuid";

pub(crate) struct BitbucketCloud;

pub(crate) struct BitbucketDataCenter;

#[derive(Deserialize)]
struct Payload {
    repository: Repository,
}

#[derive(Deserialize)]
struct Repository {
    links: Links,
}

/// Cloud gives the repository's web page. Data Center gives its clone URLs, whose paths differ for HTTPS and SSH.
#[derive(Deserialize)]
struct Links {
    html: Option<Link>,
    #[serde(default, rename = "clone")]
    clones: Vec<Link>,
}

#[derive(Deserialize)]
struct Link {
    href: String,
}

impl GitProvider for BitbucketCloud {
    const NAME: &str = "bitbucket";
    const IDENTIFYING_HEADER: &str = HOOK_UUID;
    const AUTH_HEADERS: &[&str] = &[SIGNATURE, HOOK_UUID];

    /// Accepts a signature, or the hook's UUID. Argo CD checks only the UUID, so a hook made for it may have no secret.
    fn is_authentic(delivery: &Delivery, secrets: &WebhookSecrets) -> bool {
        // Bitbucket's API shows a UUID in braces.
        let uuid = delivery.header(HOOK_UUID).map(|uuid| uuid.trim_matches(['{', '}']));
        let has_uuid =
            |secret: &str| uuid.is_some_and(|uuid| !uuid.is_empty() && is_same(uuid, secret.trim_matches(['{', '}'])));
        secrets.any("webhook.bitbucket.uuid", has_uuid)
            || secrets
                .shared()
                .is_some_and(|secret| delivery.has_hub_signature(SIGNATURE, secret))
    }

    fn read(delivery: &Delivery) -> Result<Event, Reply> {
        read_push(delivery, &["repo:push"])
    }
}

impl GitProvider for BitbucketDataCenter {
    const NAME: &str = "bitbucket-data-center";
    const IDENTIFYING_HEADER: &str = EVENT;
    const AUTH_HEADERS: &[&str] = &[SIGNATURE];

    fn is_authentic(delivery: &Delivery, secrets: &WebhookSecrets) -> bool {
        secrets.any("webhook.bitbucketserver.secret", |secret| {
            delivery.has_hub_signature(SIGNATURE, secret)
        })
    }

    fn read(delivery: &Delivery) -> Result<Event, Reply> {
        read_push(delivery, &["repo:refs_changed", "mirror:repo_synchronized"])
    }
}

fn read_push(delivery: &Delivery, push_events: &[&str]) -> Result<Event, Reply> {
    if !push_events.contains(&delivery.header(EVENT).ok_or(Reply::NoEvent)?) {
        return Ok(Event::Ignored);
    }
    let Links { html, clones } = parse::<Payload>(&delivery.body.bytes)?.repository.links;
    let urls = html.into_iter().chain(clones).map(|link| link.href);
    Ok(Event::Push(urls.collect()))
}
