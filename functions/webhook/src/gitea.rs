//! The deliveries of Gitea, Forgejo and Gogs. All three send Gogs's headers, and bodies in GitHub's format.

use crate::{
    WebhookSecrets, github,
    provider::{Delivery, Event, GitProvider, is_signed, payload},
    reply::Reply,
};

const SIGNATURE: &str = "x-gogs-signature";

pub(crate) struct Gitea;

impl GitProvider for Gitea {
    const NAME: &str = "gitea";
    const IDENTIFYING_HEADER: &str = "x-gogs-event";
    const AUTH_HEADERS: &[&str] = &[SIGNATURE];

    /// Unlike GitHub, Gitea signs the JSON inside a form, and not the form itself.
    fn is_authentic(delivery: &Delivery, secrets: &WebhookSecrets) -> bool {
        let json = payload(&delivery.body.bytes);
        delivery
            .header(SIGNATURE)
            .is_some_and(|signature| secrets.any("webhook.gogs.secret", |secret| is_signed(signature, &json, secret)))
    }

    fn read(delivery: &Delivery) -> Result<Event, Reply> {
        github::read_event(delivery, Self::IDENTIFYING_HEADER)
    }
}
