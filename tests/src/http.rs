//! HTTP clients for loopback, and what the fake servers share.

use std::sync::LazyLock;

use axum::{
    Json,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use reqwest::{
    Certificate,
    blocking::{Client, ClientBuilder},
    redirect::Policy,
};
use serde_json::Value;

use crate::TIMEOUT;

/// A client for plain HTTP that uses no proxy and follows no redirect.
pub fn http_client() -> &'static Client {
    // No idle connections: a server may have been killed and started again since the last request.
    static CLIENT: LazyLock<Client> = LazyLock::new(|| trusting(None).pool_max_idle_per_host(0).build().unwrap());
    &CLIENT
}

pub(crate) fn trusting(authority: Option<Certificate>) -> ClientBuilder {
    Client::builder()
        .no_proxy()
        .redirect(Policy::none())
        .timeout(TIMEOUT)
        .tls_certs_only(authority)
}

pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(crate) fn reply(status: u16, body: Value) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(body)).into_response()
}
