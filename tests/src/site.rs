//! A web server for files: a chart repository, a raw manifest, or a redirect.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use axum::{
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    http::header,
    loopback::{Listener, Server},
    unique,
};

/// A running web server, which stops when dropped.
pub struct Site {
    server: Server,
    state: Arc<Mutex<Pages>>,
}

/// One request, and how it was answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Visit {
    pub path: String,
    pub showed_credential: bool,
    /// The user and the password, if the credential was HTTP Basic.
    pub basic: Option<(String, String)>,
    pub status: u16,
}

enum Page {
    File { tag: String, bytes: Bytes },
    Redirect(String),
    Status(u16),
}

#[derive(Default)]
struct Pages {
    by_path: HashMap<String, Page>,
    password: Option<String>,
    visits: Vec<Visit>,
}

/// The user and password of HTTP Basic.
pub(crate) fn basic(headers: &HeaderMap) -> Option<(String, String)> {
    let encoded = header(headers, "authorization")?.strip_prefix("Basic ")?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    pair.split_once(':')
        .map(|(user, password)| (user.to_owned(), password.to_owned()))
}

impl Site {
    pub fn start() -> Self {
        let state = Arc::<Mutex<Pages>>::default();
        let server = Listener::bind().serve_with(handle, state.clone());
        Self { server, state }
    }

    /// `path` has no leading slash, here and below.
    pub fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.server.url).trim_end_matches('/').to_owned()
    }

    fn set(&self, path: &str, page: Page) -> &Self {
        self.state.lock().unwrap().by_path.insert(path.to_owned(), page);
        self
    }

    pub fn put(&self, path: &str, bytes: impl Into<Vec<u8>>) -> &Self {
        self.set(
            path,
            Page::File {
                tag: format!("\"{}\"", unique("tag")),
                bytes: bytes.into().into(),
            },
        )
    }

    pub fn redirect(&self, path: &str, to: &str) -> &Self {
        self.set(path, Page::Redirect(to.to_owned()))
    }

    pub fn fail(&self, path: &str, status: u16) -> &Self {
        self.set(path, Page::Status(status))
    }

    /// Requires this password, with any user name.
    pub fn require_password(&self, password: &str) {
        self.state.lock().unwrap().password = Some(password.to_owned());
    }

    pub fn visits(&self) -> Vec<Visit> {
        self.state.lock().unwrap().visits.clone()
    }
}

async fn handle(State(state): State<Arc<Mutex<Pages>>>, Parts { uri, headers, .. }: Parts) -> Response {
    // As on S3, a doubled slash names another file.
    let mut pages = state.lock().unwrap();
    let path = uri.path().strip_prefix('/').unwrap_or_default();
    let response = match pages.by_path.get(path) {
        _ if pages.password.is_some() && pages.password != basic(&headers).map(|(_, password)| password) => {
            StatusCode::UNAUTHORIZED.into_response()
        }
        Some(Page::File { tag, .. }) if headers.get("if-none-match").is_some_and(|known| known == tag) => {
            StatusCode::NOT_MODIFIED.into_response()
        }
        Some(Page::File { tag, bytes }) => ([("etag", tag.clone())], bytes.clone()).into_response(),
        Some(Page::Redirect(to)) => (StatusCode::FOUND, [("location", to.clone())]).into_response(),
        Some(Page::Status(status)) => StatusCode::from_u16(*status).unwrap().into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    };
    pages.visits.push(Visit {
        basic: basic(&headers),
        path: path.to_owned(),
        showed_credential: headers.contains_key("authorization"),
        status: response.status().as_u16(),
    });
    response
}
