//! The HTTP client for Coracle's API.

use std::{io::Read as _, time::Duration};

use anyhow::{Context, Result, anyhow};
use coracle_protocol::{
    AppName, Application, Backoff,
    api::{Accepted, ApplicationPage, ErrorReply, RefreshRequest, RequestStatus},
    is_loopback,
};
use flate2::read::GzDecoder;
use reqwest::{
    Method, RequestBuilder, Response, StatusCode, Url,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderValue},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{reply::Reply, signing::Signer};

/// Slightly longer than API Gateway's own timeout.
const TIME_LIMIT: Duration = Duration::from_secs(35);
/// Reads are retried so that a brief failure, such as a server restart, does not end a long wait.
const TRIES: u32 = 5;
const THROTTLE_BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), 2, Duration::from_secs(2));
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), 2, Duration::from_secs(1));
const PAGE_ROWS: usize = 500;

pub(crate) const APPS: &str = "/applications";
pub(crate) const SETS: &str = "/applicationsets";

pub(crate) enum ApiAuth {
    Token(Option<String>),
    Signature(Signer),
}

pub(crate) struct Client {
    http: reqwest::Client,
    server: String,
    auth: ApiAuth,
}

#[derive(Debug)]
pub(crate) struct Refused {
    status: StatusCode,
    reply: ErrorReply,
    pub(crate) hint: Option<&'static str>,
}

#[derive(Deserialize)]
struct Page<T> {
    items: Vec<T>,
    #[serde(rename = "continue")]
    next: Option<String>,
    cursor: Option<String>,
}

/// The body of an error from API Gateway itself.
#[derive(Deserialize)]
struct GatewayReply {
    message: String,
}

impl Refused {
    /// Builds a 404 locally, for an item that the CLI did not find in a list.
    pub(crate) fn missing(kind: &str, name: impl std::fmt::Display) -> Self {
        Self {
            status: StatusCode::NOT_FOUND,
            reply: ErrorReply::not_found(kind, name),
            hint: None,
        }
    }

    pub(crate) fn message(&self) -> String {
        let lines: Vec<_> = std::iter::once(&self.reply.error)
            .chain(&self.reply.details)
            .cloned()
            .collect();
        lines.join("\n  ")
    }

    pub(crate) fn not_found(&self) -> Option<&coracle_protocol::api::NotFound> {
        self.reply.not_found.as_ref()
    }
}

impl std::error::Error for Refused {}

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message())?;
        self.hint.iter().try_for_each(|hint| write!(f, "\n\nhint: {hint}"))
    }
}

fn needs_proxy(server: &str, auth: &ApiAuth) -> Result<bool> {
    // An address that is no URL is reported by the first request.
    let Ok(url) = Url::parse(server) else { return Ok(false) };
    // The token for a `serve` on this machine travels in plain text, so it must not leave the machine.
    if matches!(auth, ApiAuth::Token(_)) && url.scheme() == "http" && url.host_str().is_some_and(is_loopback) {
        return Ok(false);
    }
    Ok(coracle_net::proxy_for(&url, None)?.is_some())
}

/// reqwest's own `gzip` feature is not used, because it would also change what the clients for Git and charts download.
async fn decoded_body(response: Response) -> Result<Vec<u8>> {
    let encoding = response.headers().get(CONTENT_ENCODING);
    let is_compressed = encoding.is_some_and(|encoding| encoding == "gzip");
    let body = response.bytes().await?;
    if !is_compressed {
        return Ok(body.into());
    }
    let mut decoded = Vec::new();
    GzDecoder::new(&*body).read_to_end(&mut decoded)?;
    Ok(decoded)
}

impl Client {
    pub(crate) fn new(server: &str, auth: ApiAuth) -> Result<Self> {
        let builder = reqwest::Client::builder()
            .timeout(TIME_LIMIT)
            .redirect(reqwest::redirect::Policy::none());
        let http = if needs_proxy(server, &auth)? {
            coracle_net::with_proxy_variables(builder).build()?
        } else {
            builder.no_proxy().build()?
        };
        Ok(Self {
            http,
            server: server.trim_end_matches('/').to_owned(),
            auth,
        })
    }

    /// Ignores `HTTP_PROXY`, for calls to this same process.
    pub(crate) fn without_proxy(self) -> Result<Self> {
        Ok(Self {
            http: reqwest::Client::builder().timeout(TIME_LIMIT).no_proxy().build()?,
            ..self
        })
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}/api/v1{path}", self.server));
        match &self.auth {
            ApiAuth::Token(Some(token)) => request.bearer_auth(token.trim()),
            _ => request,
        }
    }

    pub(crate) fn post(&self, path: &str) -> RequestBuilder {
        self.request(Method::POST, path)
    }

    pub(crate) fn post_to(&self, app: &AppName, path: &str) -> RequestBuilder {
        self.among(APPS, Method::POST, app, path)
    }

    pub(crate) fn among(&self, collection: &str, method: Method, name: &AppName, path: &str) -> RequestBuilder {
        let request = self.request(method, &format!("{collection}/{}{path}", name.short()));
        request.query(&[("appNamespace", name.namespace())])
    }

    /// Sends a request, and retries it if it is throttled. A throttled request had no effect, so any is safe to resend.
    pub(crate) async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        for (tries, copy) in (1..TRIES).map_while(|tries| Some((tries, request.try_clone()?))) {
            match self.send_once(copy).await {
                Err(error) if status_of(&error) == Some(StatusCode::TOO_MANY_REQUESTS) => {
                    tokio::time::sleep(THROTTLE_BACKOFF.jittered(tries, std::process::id())).await;
                }
                result => return result,
            }
        }
        self.send_once(request).await
    }

    fn refusal(&self, status: StatusCode, body: &[u8]) -> Refused {
        let reply = serde_json::from_slice(body).unwrap_or_else(|_| ErrorReply {
            error: format!("{} answered {status}", self.server),
            details: serde_json::from_slice(body)
                .into_iter()
                .filter_map(|GatewayReply { message }| Some(message.lines().next()?.to_owned()))
                .filter(|message| status.canonical_reason() != Some(message))
                .collect(),
            not_found: None,
        });
        let hint = match (status, &self.auth) {
            (StatusCode::UNAUTHORIZED, ApiAuth::Token(_)) => {
                Some("set CORACLE_TOKEN; `coracle serve` keeps it in the file `token` of its data directory")
            }
            (StatusCode::FORBIDDEN, ApiAuth::Signature(_)) => Some(
                "your AWS identity needs one of the stack's policies: the viewer's to read, the deployer's to sync, \
                 or the administrator's to change definitions",
            ),
            (StatusCode::FORBIDDEN, ApiAuth::Token(_)) if self.server.starts_with("https://") => {
                Some("if this is a stack's custom domain, set CORACLE_SERVER_REGION to the stack's region")
            }
            (StatusCode::PAYLOAD_TOO_LARGE, _) => {
                Some("split the documents across several `apply` calls, in any order")
            }
            (StatusCode::TOO_MANY_REQUESTS, _) => Some("the API is throttling its callers; try again in a moment"),
            _ if status.is_server_error() => {
                Some("try again; if the error persists, run `coracle doctor` to find the cause")
            }
            _ => None,
        };
        Refused { status, reply, hint }
    }

    async fn send_once<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let unreachable = || format!("could not reach Coracle at {}", self.server);
        let mut request = request
            .build()
            .map_err(reqwest::Error::without_url)
            .with_context(unreachable)?;
        if let ApiAuth::Signature(signer) = &self.auth {
            signer.sign(&mut request).await?;
        }
        // The header is not signed, because a proxy may change it.
        request
            .headers_mut()
            .insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        let response = self
            .http
            .execute(request)
            .await
            .map_err(reqwest::Error::without_url)
            .with_context(unreachable)?;
        let status = response.status();
        let body = decoded_body(response).await.with_context(unreachable)?;
        if !status.is_success() {
            return Err(self.refusal(status, &body).into());
        }
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body }).with_context(|| {
            format!(
                "{} did not return a valid Coracle response (check the address, and that the versions match)",
                self.server
            )
        })
    }

    pub(crate) async fn read<T: DeserializeOwned>(&self, request: impl Fn() -> RequestBuilder) -> Result<T> {
        for tries in 1..TRIES {
            match self.send(request()).await {
                Err(error) if is_transient(&error) => {
                    tokio::time::sleep(RETRY_BACKOFF.jittered(tries, std::process::id())).await;
                }
                result => return result,
            }
        }
        self.send(request()).await
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.read(|| self.request(Method::GET, path)).await
    }

    pub(crate) async fn get_named<T: DeserializeOwned>(
        &self,
        collection: &str,
        name: &AppName,
        path: &str,
    ) -> Result<T> {
        self.read(|| self.among(collection, Method::GET, name, path)).await
    }

    pub(crate) async fn application(&self, app: &AppName) -> Result<Application> {
        Ok(self.application_reply(app).await?.value)
    }

    pub(crate) async fn application_reply(&self, app: &AppName) -> Result<Reply<Application>> {
        self.get_named(APPS, app, "").await
    }

    /// Polls until a command ends. The server reports an end by the command's deadline at the latest.
    pub(crate) async fn follow(
        &self,
        collection: &str,
        app: &AppName,
        command: &Accepted,
        mut progress: impl FnMut(&RequestStatus),
    ) -> Result<Reply<RequestStatus>> {
        let path = format!("/requests/{}", command.id);
        let mut poll_interval = PollInterval::default();
        loop {
            let reply: Reply<RequestStatus> = self.get_named(collection, app, &path).await?;
            let status = &reply.value;
            match &status.error {
                Some(error) => return Err(anyhow!("`{app}`: {error}")),
                None if status.done => return Ok(reply),
                None => progress(status),
            }
            poll_interval.pause().await;
        }
    }

    /// Polls until a request that belongs to no app ends.
    pub(crate) async fn outcome(&self, collection: &str, request: &Accepted) -> Result<RequestStatus> {
        let path = format!("{collection}/requests/{}", request.id);
        let mut poll_interval = PollInterval::default();
        loop {
            let status: RequestStatus = self.get(&path).await?;
            if status.done {
                return Ok(status);
            }
            poll_interval.pause().await;
        }
    }

    /// Sends a query that a worker must answer because it needs Git or the cluster, and waits for the result.
    pub(crate) async fn query<T: DeserializeOwned>(
        &self,
        app: &AppName,
        path: &str,
        request: &impl Serialize,
    ) -> Result<T> {
        let command = self.send(self.post_to(app, path).json(request)).await?;
        let result = self.follow(APPS, app, &command, |_| {}).await?.value.result;
        parsed(result.unwrap_or_default())
    }

    /// Lists the apps of `projects` that match all of the label `selectors`. An empty list restricts nothing. With
    /// `brief`, the apps' objects and history are left out.
    pub(crate) async fn applications<T: DeserializeOwned>(
        &self,
        brief: bool,
        projects: &[String],
        selectors: &[&str],
    ) -> Result<Vec<T>> {
        let mut filters: Vec<_> = projects.iter().map(|project| ("projects", project.clone())).collect();
        if !selectors.is_empty() {
            filters.push(("selector", selectors.join(",")));
        }
        let request = || {
            self.request(Method::GET, APPS)
                .query(&[("brief", brief)])
                .query(&filters)
        };
        Ok(self.pages(request).await?.items)
    }

    /// Lists all apps briefly, and returns the cursor for [`Self::changed_applications`] if the server gives one. A
    /// server that gives none does not take `consistent_read` either.
    pub(crate) async fn applications_with_cursor(
        &self,
        consistent_read: Option<bool>,
    ) -> Result<(Vec<Application>, Option<String>)> {
        let query = [("brief", Some(true)), ("consistentRead", consistent_read)];
        let all = self.pages(|| self.request(Method::GET, APPS).query(&query)).await?;
        Ok((all.items, all.cursor))
    }

    /// Returns `None` if the cursor has expired, and the apps must be listed again.
    pub(crate) async fn changed_applications(&self, cursor: &str) -> Result<Option<ApplicationPage>> {
        let query = [("brief", "true"), ("consistentRead", "false"), ("since", cursor)];
        match self.read(|| self.request(Method::GET, APPS).query(&query)).await {
            Err(error) if status_of(&error) == Some(StatusCode::GONE) => Ok(None),
            changes => changes.map(Some),
        }
    }

    /// Returns the last page, with the items of all pages.
    async fn pages<T: DeserializeOwned>(&self, request: impl Fn() -> RequestBuilder) -> Result<Page<T>> {
        let mut items = Vec::new();
        let mut next = None::<String>;
        loop {
            let mut page: Page<T> = self.read(|| request().query(&[("continue", &next)])).await?;
            items.append(&mut page.items);
            if page.next.is_none() {
                return Ok(Page { items, ..page });
            }
            next = page.next;
        }
    }

    /// Lists all clusters or repositories. `key` is the field that they are paged by.
    pub(crate) async fn rows<T: DeserializeOwned>(&self, path: &str, key: &str) -> Result<Vec<T>> {
        let mut all = Vec::<Value>::new();
        loop {
            let after = all.last().and_then(|row| row.get(key)?.as_str());
            let request = || {
                self.request(Method::GET, path)
                    .query(&[("limit", PAGE_ROWS)])
                    .query(&[("continue", after)])
            };
            let page: Vec<Value> = self.read(request).await?;
            let is_last = page.len() != PAGE_ROWS;
            all.extend(page);
            if is_last {
                return parsed(all.into());
            }
        }
    }

    /// Lists all projects or ApplicationSets.
    pub(crate) async fn definitions(&self, collection: &str) -> Result<Vec<Value>> {
        Ok(self.pages(|| self.request(Method::GET, collection)).await?.items)
    }

    /// Waits for a comparison that starts after this call.
    pub(crate) async fn refresh(&self, app: &AppName, hard: bool) -> Result<()> {
        self.query::<Value>(app, "/refresh", &RefreshRequest { hard })
            .await
            .map(drop)
    }
}

pub(crate) fn parsed<T: DeserializeOwned>(reply: Value) -> Result<T> {
    serde_json::from_value(reply).context("the server's response has an unexpected format")
}

pub(crate) fn is_gone(error: &anyhow::Error) -> bool {
    status_of(error) == Some(StatusCode::NOT_FOUND)
}

pub(crate) fn status_of(error: &anyhow::Error) -> Option<StatusCode> {
    Some(error.downcast_ref::<Refused>()?.status)
}

fn is_transient(error: &anyhow::Error) -> bool {
    match status_of(error) {
        Some(status) => status.is_server_error(),
        None => error
            .downcast_ref::<reqwest::Error>()
            .is_some_and(|error| !error.is_timeout()),
    }
}

/// A poll delay that starts short, since most requests finish quickly, and grows to one second.
#[derive(Default)]
pub(crate) struct PollInterval(Duration);

impl PollInterval {
    pub(crate) async fn pause(&mut self) {
        self.0 = (self.0 * 3 / 2).clamp(Duration::from_millis(25), Duration::from_secs(1));
        tokio::time::sleep(self.0).await;
    }
}
