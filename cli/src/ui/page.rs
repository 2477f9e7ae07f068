//! What all pages share: the head, query parameters, paging and error pages.

use std::{collections::BTreeMap, convert::Infallible};

use askama::{Template, filters::HtmlSafe};
use axum::{
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
    response::{Html, IntoResponse, Response},
};

use crate::{client::status_of, hints::message_and_hint};

pub(super) type Page = Result<Response, PageError>;

pub(super) struct Head {
    pub(super) title: String,
    pub(super) section: &'static str,
    /// Seconds between updates. Zero is for a page that must not change while it is read.
    pub(super) poll: u32,
    /// Seconds between updates while nobody uses the page.
    pub(super) idle_poll: u32,
}

impl Head {
    pub(super) fn new(title: impl Into<String>, section: &'static str, poll: u32) -> Self {
        Self {
            title: title.into(),
            section,
            poll,
            idle_poll: poll,
        }
    }
}

pub(super) fn html(status: StatusCode, page: &impl Template) -> Response {
    match page.render() {
        Ok(text) => (status, Html(text)).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

pub(super) fn shown(page: &impl Template) -> Response {
    html(StatusCode::OK, page)
}

#[derive(Clone, Template)]
#[template(path = "trouble.html")]
pub(super) struct PageError {
    pub(super) status: StatusCode,
    pub(super) message: String,
    hint: String,
}

impl HtmlSafe for PageError {}

#[derive(Template)]
#[template(path = "error.html")]
struct Failed<'a> {
    head: Head,
    trouble: &'a PageError,
    back: &'a str,
}

impl From<anyhow::Error> for PageError {
    fn from(error: anyhow::Error) -> Self {
        let status = match status_of(&error) {
            // The script takes a 401 to mean that its own session has ended.
            Some(StatusCode::UNAUTHORIZED) => StatusCode::FORBIDDEN,
            Some(status) if status.is_client_error() => status,
            _ => StatusCode::BAD_GATEWAY,
        };
        let (message, hint) = message_and_hint(&error);
        Self {
            status,
            message,
            hint: hint.unwrap_or_default().to_owned(),
        }
    }
}

impl PageError {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
            hint: String::new(),
        }
    }

    fn title(&self) -> &'static str {
        match self.status {
            StatusCode::FORBIDDEN => "Not permitted",
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::BAD_GATEWAY => "No answer from Coracle",
            _ => "Not possible now",
        }
    }

    /// Renders an action's failure. The page does not poll, so the error stays until the user navigates away.
    pub(super) fn of_action(&self, back: &str) -> Response {
        self.page(back, 0)
    }

    fn page(&self, back: &str, poll: u32) -> Response {
        let page = Failed {
            head: Head::new(self.title(), "", poll),
            trouble: self,
            back,
        };
        html(self.status, &page)
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        const POLL_SECONDS: u32 = 5;
        self.page("/", POLL_SECONDS)
    }
}

/// A query string, or a form's fields.
#[derive(Clone)]
pub(super) struct Params(BTreeMap<String, String>);

impl<S: Sync> FromRequestParts<S> for Params {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::parse(parts.uri.query().unwrap_or_default()))
    }
}

#[derive(Template)]
#[template(path = "pager.html")]
pub(super) struct Pager {
    first: usize,
    last: usize,
    total: usize,
    previous: Option<String>,
    next: Option<String>,
}

impl HtmlSafe for Pager {}

impl Params {
    pub(super) fn parse(text: &str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    pub(super) fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// Returns a link to this page with one parameter changed and the paging reset.
    pub(super) fn with(&self, name: &str, value: &str) -> String {
        let others = self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let all = others
            .filter(|(other, _)| *other != name && *other != "page")
            .chain([(name, value)]);
        let mut query = form_urlencoded::Serializer::new(String::new());
        format!(
            "?{}",
            query.extend_pairs(all.filter(|(_, value)| !value.is_empty())).finish()
        )
    }

    /// Whether the text contains every word of the search query.
    pub(super) fn finds(&self, text: impl FnOnce() -> String) -> bool {
        let words = self.get("q").to_lowercase();
        let text = if words.is_empty() {
            String::new()
        } else {
            text().to_lowercase()
        };
        words.split_whitespace().all(|word| text.contains(word))
    }

    /// Returns the requested page of items, or by default the page with the item at index `focus`.
    pub(super) fn page<T>(&self, items: Vec<T>, size: usize, focus: usize) -> (Vec<T>, Pager) {
        let total = items.len();
        let pages = items.len().div_ceil(size).max(1);
        let page = self.get("page").parse().unwrap_or(focus / size + 1).clamp(1, pages);
        let link = |to: usize| (1..=pages).contains(&to).then(|| self.with("page", &to.to_string()));
        let skipped = (page - 1) * size;
        let last = total.min(skipped + size);
        let pager = Pager {
            first: skipped + 1,
            last,
            total,
            previous: link(page - 1),
            next: link(page + 1),
        };
        (items.into_iter().skip(skipped).take(size).collect(), pager)
    }
}
