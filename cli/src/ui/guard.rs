//! Authentication for the dashboard.
//!
//! It uses no cookie, since browsers send a cookie to every port of a host. The session token is kept in local storage,
//! which is private to one origin, port included. The script sends it in a header that no other site can add.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use askama::Template;
use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use coracle_cache::lock;
use coracle_host::random_hex;
use coracle_protocol::{Secret, ip_address};
use subtle::ConstantTimeEq;

use super::page::{Head, html};

const MAX_SESSIONS: usize = 64;
const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'none'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

pub(super) struct Gate {
    key: Key,
    sessions: Mutex<VecDeque<Secret>>,
}

enum Key {
    /// A single-use token, so that copies in the browser's history or the process list are useless.
    Launch {
        token: Mutex<Secret>,
        announce: Box<dyn Fn(&Secret) + Send + Sync>,
    },
    /// The API's own token, and the host names that are allowed.
    Standing { token: Secret, hosts: Vec<String> },
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn {
    head: Head,
    launched: bool,
}

fn fresh() -> Secret {
    Secret::new(random_hex(32))
}

fn is(token: &Secret, given: &str) -> bool {
    !given.is_empty() && bool::from(given.as_bytes().ct_eq(token.expose().as_bytes()))
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    text(headers, "authorization")?.strip_prefix("Bearer ")
}

impl Gate {
    /// Returns the gate and the first launch token. `announce` is called with each later token.
    pub(super) fn launched(announce: impl Fn(&Secret) + Send + Sync + 'static) -> (Self, Secret) {
        let first = fresh();
        let key = Key::Launch {
            token: Mutex::new(first.clone()),
            announce: Box::new(announce),
        };
        (
            Self {
                key,
                sessions: Mutex::default(),
            },
            first,
        )
    }

    pub(super) fn standing(token: Secret, hosts: Vec<String>) -> Self {
        Self {
            key: Key::Standing { token, hosts },
            sessions: Mutex::default(),
        }
    }

    /// Checks the `Host` header against DNS rebinding. Another site can point its own name at this address, but cannot
    /// have an IP address as its origin.
    fn allows_host(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else {
            return false;
        };
        let name = authority.host();
        let address = ip_address(name);
        name.eq_ignore_ascii_case("localhost")
            || match &self.key {
                Key::Launch { .. } => address.is_some_and(|address| address.is_loopback()),
                Key::Standing { hosts, .. } => {
                    address.is_some() || hosts.iter().any(|own| own.eq_ignore_ascii_case(name))
                }
            }
    }

    fn admits(&self, given: &str) -> bool {
        matches!(&self.key, Key::Standing { token, .. } if is(token, given))
            || lock(&self.sessions).iter().any(|session| is(session, given))
    }

    fn redeem(&self, given: &str) -> bool {
        match &self.key {
            Key::Standing { token, .. } => is(token, given),
            Key::Launch { token, announce } => {
                let mut token = lock(token);
                let right = is(&token, given);
                if right {
                    *token = fresh();
                    announce(&token);
                }
                right
            }
        }
    }

    fn refusal(&self, request: &Request) -> Option<&'static str> {
        let headers = request.headers();
        let Some(host) = text(headers, "host").filter(|host| self.allows_host(host)) else {
            return Some(match self.key {
                Key::Launch { .. } => "The dashboard answers only at 127.0.0.1 and localhost.",
                Key::Standing { .. } => {
                    "This host name is not allowed. To allow it, pass it to `coracle serve --dashboard-host`."
                }
            });
        };
        let reads = request.method() == Method::GET || request.method() == Method::HEAD;
        // Links from other sites are allowed: such a request carries no token, and so gets no data.
        if reads && bearer(headers).is_none() {
            return None;
        }
        let own_origin = text(headers, "origin").map_or(reads, |origin| {
            origin
                .split_once("://")
                .is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(host))
        });
        let own_site = matches!(text(headers, "sec-fetch-site"), None | Some("same-origin" | "none"));
        (!own_origin || !own_site).then_some("The request did not come from the dashboard's own pages.")
    }
}

/// Middleware for every route: rejects unknown hosts and cross-site requests, and adds the security headers.
pub(super) async fn shield(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let mut response = match gate.refusal(&request) {
        Some(why) => (StatusCode::FORBIDDEN, why).into_response(),
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Requires a session. A browser navigation has no token, so it gets the sign-in page, whose script repeats the request
/// with the session token.
pub(super) async fn signed_in(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let status = match bearer(request.headers()) {
        Some(given) if gate.admits(given) => return next.run(request).await,
        None if request.method() == Method::GET => StatusCode::OK,
        _ => StatusCode::UNAUTHORIZED,
    };
    let launched = matches!(gate.key, Key::Launch { .. });
    html(
        status,
        &SignIn {
            head: Head::new("Sign in", "sign-in", 0),
            launched,
        },
    )
}

/// Exchanges the launch token, or the token of `serve`, for a new session token.
pub(super) async fn sign_in(State(gate): State<Arc<Gate>>, given: String) -> Response {
    if !gate.redeem(given.trim()) {
        return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")]).into_response();
    }
    let session = fresh();
    let mut sessions = lock(&gate.sessions);
    sessions.push_front(session.clone());
    sessions.truncate(MAX_SESSIONS);
    session.expose().to_owned().into_response()
}

pub(super) async fn sign_out(State(gate): State<Arc<Gate>>, headers: HeaderMap) -> StatusCode {
    lock(&gate.sessions).retain(|session| !is(session, bearer(&headers).unwrap_or_default()));
    StatusCode::NO_CONTENT
}
