//! HTTP requests to user-specified hosts.

mod auth;
mod download;
mod github_app;
mod http_cache;
mod rate_limit;

use coracle_cache::Entry;
pub(crate) use coracle_net::{body, network_fault, too_much};
use coracle_protocol::{Fault, RepoUrl, Trust};
use reqwest::{Method, RequestBuilder, Response, StatusCode, header::AUTHORIZATION};
use url::Url;

pub(crate) use self::{
    auth::{HostAuth, Identity},
    download::{file_reference, sha256},
    github_app::Tokens,
    http_cache::{Cacheable, Cached, HttpCache},
};
use crate::{
    fetcher::Fetcher,
    limits::{MAX_CACHE_ENTRIES, MAX_MEMORY_CACHE_BYTES},
};

impl Fetcher {
    /// Builds a request that carries the credential in `auth` and does not follow redirects.
    pub(crate) fn request(&self, method: Method, url: &Url, auth: &HostAuth) -> Result<RequestBuilder, Fault> {
        let trust = Trust {
            authorities: auth.access.trusted.clone(),
            anyone: auth.access.insecure,
            proxy: auth.access.proxy.clone(),
        };
        let request = self.shared.clients.request(method, url, &trust)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(Fault::permanent(
                "a URL may not hold a credential; register it with `coracle repo add`",
            ));
        }
        Ok(auth
            .authorization
            .iter()
            .fold(request, |request, value| request.header(AUTHORIZATION, value)))
    }
}

/// Sends a request, retrying once after a connection breaks. Every request in this crate is safe to repeat.
pub(crate) async fn send(request: RequestBuilder) -> Result<Response, Fault> {
    let again = request.try_clone();
    match (coracle_net::send("repository", request).await, again) {
        // A pooled connection may have died while the function was frozen.
        (Err(error), Some(again)) if !error.is_connect() => coracle_net::send("repository", again).await,
        (result, _) => result,
    }
    .map_err(network_fault)
}

pub(crate) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Converts an HTTP status into an error. `what` names the thing that was requested.
pub(crate) fn status_fault(what: &str, status: StatusCode, sent_credential: bool) -> Fault {
    let code = status.as_u16();
    match (code, sent_credential) {
        (401 | 403, false) => Fault::permanent(format!(
            "credentials are needed (HTTP {code}); register them with `coracle repo add`"
        )),
        (401 | 403, true) => Fault::permanent(format!(
            "the credentials were refused (HTTP {code}); replace them with `coracle repo add`"
        )),
        (404 | 410, false) => Fault::permanent(format!(
            "{what} not found; if it is private, register credentials with `coracle repo add`"
        )),
        (404 | 410, true) => Fault::permanent(format!("{what} not found, or its credentials may not see it")),
        (407, _) => coracle_net::proxy_password_fault(),
        (408 | 429 | 500.., _) => Fault::transient(format!("the host answered HTTP {status}")),
        _ => Fault::permanent(format!("the host answered HTTP {status}")),
    }
}

pub(crate) fn url_beneath(base: &RepoUrl, path: &str) -> Result<Url, Fault> {
    Url::parse(&format!("{}/{path}", base.as_str().trim_end_matches('/'))).map_err(Fault::permanent)
}

/// Strips the parts of a URL that can contain a token.
pub(crate) fn public_url(url: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    match (url.split_once("://"), url.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, rest))) => format!("{scheme}://{rest}"),
        _ => url.to_owned(),
    }
}

/// An entry for a cache whose capacity is in bytes. Small entries are limited in number too.
pub(crate) fn sized<V>(value: V, bytes: usize) -> Entry<V> {
    Entry::new(value).with_weight(bytes.max(MAX_MEMORY_CACHE_BYTES / MAX_CACHE_ENTRIES))
}
