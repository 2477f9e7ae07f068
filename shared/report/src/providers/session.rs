//! What the GitHub and GitLab clients share: redirects, paging, rate limits and errors.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use coracle_net::{Clients, network_fault, within};
use coracle_protocol::{Clock, Fault, GitProvider, ProviderAccess, Secret};
use http::{
    HeaderMap, HeaderValue, Method, StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::{
    ProviderError, RemoteProviders,
    provider_error::{header, wait},
};

/// The version is pinned because a pull request's fields about its test merge depend on it.
const GITHUB_API_VERSION: &str = "2022-11-28";
const REQUEST_TIME: Duration = Duration::from_secs(15);
/// Enough for a page of the longest comments.
const MAX_ANSWER_BYTES: usize = 32 << 20;
const MAX_REDIRECTS: usize = 5;
const MAX_PAGES: usize = 200;
pub(super) const FULL_PAGES: &str = "per_page=100";
const MAX_REASON_CHARS: usize = 300;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The permission to suggest if a provider denies access.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    pub(super) github: &'static str,
    pub(super) gitlab: &'static str,
}

/// Sends the HTTP requests of one call. They go only to the API's host.
pub(super) struct Session {
    pub(super) access: ProviderAccess,
    clients: Arc<Clients>,
    clock: Arc<dyn Clock>,
    needs: Needs,
    /// Secrets to remove from any quoted error message of the host.
    withheld: Vec<Secret>,
    turned_a_page: AtomicBool,
}

pub(super) struct Answer {
    pub(super) status: StatusCode,
    /// The reason that the host gave for an error.
    pub(super) said: String,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
}

pub(super) fn escape(segment: &str) -> String {
    utf8_percent_encode(segment, ESCAPED).to_string()
}

pub(super) fn escape_segments(path: &str) -> String {
    path.split('/').map(escape).collect::<Vec<_>>().join("/")
}

/// An empty, `.` or `..` segment would send the token to another route of the API.
pub(super) fn is_plain_path(path: &str) -> bool {
    !path.split('/').any(|part| matches!(part, "" | "." | ".."))
}

impl Session {
    pub(super) fn new(providers: &RemoteProviders, access: &ProviderAccess, needs: Needs) -> Result<Self, Fault> {
        if !is_plain_path(&access.path)
            || (access.provider == GitProvider::GitHub && access.path.split('/').count() != 2)
        {
            return Err(Fault::permanent(format!(
                "`{}` is not the path of a repository",
                access.path
            )));
        }
        Self::for_owner(providers, access, needs)
    }

    /// Like [`Self::new`], where `access.path` may also be an organization or a group.
    pub(super) fn for_owner(providers: &RemoteProviders, access: &ProviderAccess, needs: Needs) -> Result<Self, Fault> {
        if !is_plain_path(&access.path) {
            return Err(Fault::permanent(format!(
                "`{}` is not the path of an organization or a group",
                access.path
            )));
        }
        Ok(Self {
            access: access.clone(),
            clients: Arc::clone(&providers.clients),
            clock: Arc::clone(&providers.clock),
            needs,
            withheld: access.token.iter().cloned().collect(),
            turned_a_page: AtomicBool::new(false),
        })
    }

    pub(super) fn withholding(mut self, secret: &Secret) -> Self {
        self.withheld.push(secret.clone());
        self
    }

    /// Calls `list` again if it read several pages, so the result can hold an item twice. If an item is removed between
    /// two pages, another moves onto a page that was already read, and would be mistaken for removed.
    pub(super) async fn twice_if_paged<T, F>(&self, list: impl Fn() -> F) -> Result<Vec<T>, ProviderError>
    where
        F: Future<Output = Result<Vec<T>, ProviderError>>,
    {
        let mut found = list().await?;
        if self.turned_a_page.load(Ordering::Relaxed) {
            found.extend(list().await?);
        }
        Ok(found)
    }

    fn name(&self) -> &'static str {
        match self.access.provider {
            GitProvider::GitHub => "GitHub",
            GitProvider::GitLab => "GitLab",
        }
    }

    async fn exchange(&self, method: Method, url: &Url, headers: HeaderMap, body: Bytes) -> Result<Answer, Fault> {
        let mut request = self.clients.request(method, url, &self.access.trust)?.headers(headers);
        if let Some(token) = &self.access.token {
            let token = token.expose().trim();
            HeaderValue::try_from(token)
                .map_err(|_| Fault::permanent("the token holds characters that HTTP does not allow"))?;
            request = request.bearer_auth(token);
        }
        let mut response = coracle_net::send("Git provider", request.body(body))
            .await
            .map_err(network_fault)?;
        let headers = std::mem::take(response.headers_mut());
        let status = response.status();
        let body = coracle_net::body(response, MAX_ANSWER_BYTES).await?;
        let said = if status.is_success() {
            String::new()
        } else {
            self.reason(&body)
        };
        Ok(Answer {
            status,
            said,
            headers,
            body,
        })
    }

    pub(super) async fn ask(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Answer, ProviderError> {
        let headers = body
            .map(|_| (CONTENT_TYPE, HeaderValue::from_static("application/json")))
            .into_iter()
            .collect();
        self.send(
            method,
            path,
            headers,
            body.map(Value::to_string).unwrap_or_default().into(),
        )
        .await
    }

    /// Follows redirects, and fails on a rate limit. Any other answer is returned.
    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Answer, ProviderError> {
        if self.access.provider == GitProvider::GitHub {
            headers.insert(ACCEPT, HeaderValue::from_static("application/vnd.github+json"));
            headers.insert("x-github-api-version", HeaderValue::from_static(GITHUB_API_VERSION));
        }
        let api = &self.access.api;
        let path = path.trim_start_matches('/');
        let url = Url::parse(&format!("{}/{path}", api.as_str().trim_end_matches('/'))).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https") && url.username().is_empty());
        let mut url = url.ok_or_else(|| Fault::permanent(format!("`{api}` is not the HTTP(S) URL of an API")))?;
        for _ in 0..=MAX_REDIRECTS {
            let sent = within(
                REQUEST_TIME,
                Box::pin(self.exchange(method.clone(), &url, headers.clone(), body.clone())),
            )
            .await;
            let answer = sent.map_err(|fault| fault.context(format!("{} at `{api}`", self.name())))?;
            let status = answer.status;
            // A renamed repository responds with a redirect.
            if let Some(location) = header(&answer.headers, "location").filter(|_| status.is_redirection()) {
                let next = url.join(location).ok().filter(|next| next.origin() == url.origin());
                url = next.ok_or_else(|| {
                    Fault::permanent(format!("`{api}` redirects to another host, which is not followed"))
                })?;
                continue;
            }
            return match wait(status, &answer.headers, &answer.said, self.clock.now()) {
                Some(wait) => {
                    let message = format!("{}; Coracle waits {} s", self.quote(&answer), wait.as_secs());
                    Err(ProviderError::answered(status, message, Some(wait)))
                }
                None => Ok(answer),
            };
        }
        Err(Fault::permanent(format!("`{api}` redirects more than {MAX_REDIRECTS} times")).into())
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ProviderError> {
        self.read(&self.ask(Method::GET, path, None).await?)
    }

    pub(super) async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<T, ProviderError> {
        self.read(&self.ask(method, path, Some(body)).await?)
    }

    /// Reads every page, and filters and maps the items with `keep`. octocrab's `Page` is not used because it reads
    /// only the first `Link` header, and a missed page would look like closed pull requests.
    pub(super) async fn list<T: DeserializeOwned, U>(
        &self,
        path: &str,
        query: &str,
        keep: impl Fn(T) -> Option<U>,
    ) -> Result<Vec<U>, ProviderError> {
        let mut kept = Vec::new();
        let mut page = query.to_owned();
        for _ in 0..MAX_PAGES {
            let answer = self.ask(Method::GET, &format!("{path}?{page}"), None).await?;
            kept.extend(self.read::<Vec<T>>(&answer)?.into_iter().filter_map(&keep));
            let Some(next) = next_query(&answer.headers, query) else {
                return Ok(kept);
            };
            self.turned_a_page.store(true, Ordering::Relaxed);
            page = next;
        }
        Err(Fault::permanent(format!("{} lists more than {MAX_PAGES} pages", self.name())).into())
    }

    pub(super) fn check(&self, answer: &Answer) -> Result<(), ProviderError> {
        let path = &self.access.path;
        let needs = match self.access.provider {
            GitProvider::GitHub => self.needs.github,
            GitProvider::GitLab => self.needs.gitlab,
        };
        let hint = match answer.status.as_u16() {
            200..300 => return Ok(()),
            401 | 403 | 404 if self.access.token.is_none() => {
                format!("; register a token for `{path}` with `coracle repo add`. It needs {needs}")
            }
            401 => format!("; replace the token for `{path}` with `coracle repo add`. It needs {needs}"),
            // Both providers return 404 for what a token may not see.
            403 | 404 => format!("; for `{path}`, the token needs {needs}"),
            _ => String::new(),
        };
        Err(ProviderError::answered(answer.status, self.quote(answer) + &hint, None))
    }

    pub(super) fn read<T: DeserializeOwned>(&self, answer: &Answer) -> Result<T, ProviderError> {
        self.check(answer)?;
        serde_json::from_slice(&answer.body).map_err(|_| self.unexpected_answer())
    }

    /// The error for a response that does not parse. It omits the parser's message, which would quote the response.
    pub(super) fn unexpected_answer(&self) -> ProviderError {
        Fault::permanent(format!(
            "`{}` does not answer as {}'s API does",
            self.access.api,
            self.name()
        ))
        .into()
    }

    fn quote(&self, Answer { status, said, .. }: &Answer) -> String {
        let colon = if said.is_empty() { "" } else { ": " };
        format!("{} answered HTTP {}{colon}{said}", self.name(), status.as_u16())
    }

    fn reason(&self, body: &[u8]) -> String {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let details = body.get("errors").map_or(&[][..], |all| {
            all.as_array().map_or(std::slice::from_ref(all), |all| all)
        });
        let details = details.iter().map(|one| one.get("message").unwrap_or(one));
        let parts = ["message", "error", "error_description"]
            .into_iter()
            .filter_map(|key| body.get(key));
        let mut said = parts.chain(details).map(text).collect::<Vec<_>>().join(": ");
        for secret in self
            .withheld
            .iter()
            .map(|secret| secret.expose().trim())
            .filter(|secret| !secret.is_empty())
        {
            said = said.replace(secret, "…");
        }
        said.chars()
            .map(|c| if c.is_control() { ' ' } else { c })
            .take(MAX_REASON_CHARS)
            .collect()
    }
}

/// Only a link's query is used, so that no page can send the token elsewhere.
fn next_query(headers: &HeaderMap, first: &str) -> Option<String> {
    if let Some(page) = header(headers, "x-next-page").and_then(|page| page.parse::<u64>().ok()) {
        return Some(format!("{first}&page={page}"));
    }
    let links = headers.get_all("link").iter().filter_map(|links| links.to_str().ok());
    let mut links = links
        .flat_map(|links| links.split('<'))
        .filter_map(|link| link.split_once('>'));
    let (next, _) = links.find(|(_, relation)| relation.contains(r#"rel="next""#))?;
    Some(next.split_once('?').map_or("", |(_, query)| query).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_page_is_only_ever_a_query() {
        let next = |name: &'static str, value: &str| {
            next_query(
                &[(name.parse().unwrap(), value.parse().unwrap())].into_iter().collect(),
                "a=b",
            )
        };
        let links = r#"<https://h.test/x?page=1>; rel="prev", <https://other.test/y?page=3&c=d,e>; rel="next""#;
        assert_eq!(next("link", links).unwrap(), "page=3&c=d,e");
        assert_eq!(next("link", r#"<https://h.test/x?page=1>; rel="first""#), None);
        assert_eq!(next("x-next-page", "2").unwrap(), "a=b&page=2");
        assert_eq!(next("x-next-page", ""), None);
    }
}
