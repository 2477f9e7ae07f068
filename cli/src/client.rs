//! Calling the API.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use coracle_protocol::{
    AppName, Application,
    api::{Accepted, ApplicationPage, ErrorReply, QueryRequest, RefreshRequest, RequestStatus},
};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;

/// A little over API Gateway's own limit.
const TIME_LIMIT: Duration = Duration::from_secs(35);
/// A read that fails for a moment, as while a server restarts, must not end a long wait.
const READ_TRIES: u32 = 5;

#[derive(Args)]
pub(crate) struct Connection {
    /// The API's address
    #[arg(long, global = true, env = "CORACLE_SERVER", default_value = "http://127.0.0.1:7480", value_name = "URL")]
    server: String,
}

pub(crate) struct Client {
    http: reqwest::Client,
    server: String,
    token: Option<String>,
}

/// The API's own refusal.
#[derive(Debug)]
pub(crate) struct Refused {
    pub(crate) status: StatusCode,
    reply: ErrorReply,
}

impl std::error::Error for Refused {}

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.reply.error)?;
        self.reply.details.iter().try_for_each(|detail| write!(f, "\n  {detail}"))?;
        if self.status == StatusCode::UNAUTHORIZED {
            f.write_str(
                "\n\nhint: set CORACLE_TOKEN; `coracle serve` keeps it in the file `token` of its data directory",
            )?;
        }
        Ok(())
    }
}

impl Connection {
    pub(crate) fn open(&self) -> Result<Client> {
        let server = self.server.trim_end_matches('/').to_owned();
        if !server.starts_with("http://") && !server.starts_with("https://") {
            return Err(anyhow!("the server's address must begin with `http://` or `https://`, and is `{server}`"));
        }
        let http =
            reqwest::Client::builder().timeout(TIME_LIMIT).redirect(reqwest::redirect::Policy::none()).build()?;
        Ok(Client { http, server, token: coracle_host::optional("CORACLE_TOKEN") })
    }
}

impl Client {
    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}/api/v1{path}", self.server));
        self.token.iter().fold(request, |request, token| request.bearer_auth(token.trim()))
    }

    pub(crate) fn about(&self, method: Method, app: &AppName, path: &str) -> RequestBuilder {
        let request = self.request(method, &format!("/applications/{}{path}", app.short()));
        app.namespace().into_iter().fold(request, |request, namespace| request.query(&[("appNamespace", namespace)]))
    }

    pub(crate) async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let unreachable = || format!("could not reach Coracle at {} (set CORACLE_SERVER to change it)", self.server);
        let response = request.send().await.map_err(reqwest::Error::without_url).with_context(unreachable)?;
        let (status, body) = (response.status(), response.bytes().await.with_context(unreachable)?);
        if !status.is_success() {
            let plain = |_| ErrorReply { error: format!("{} answered {status}", self.server), details: Vec::new() };
            return Err(Refused { status, reply: serde_json::from_slice(&body).unwrap_or_else(plain) }.into());
        }
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body })
            .with_context(|| format!("{} did not answer as Coracle does", self.server))
    }

    pub(crate) async fn read<T: DeserializeOwned>(&self, request: impl Fn() -> RequestBuilder) -> Result<T> {
        for tries in 1..READ_TRIES {
            match self.send(request()).await {
                Err(error) if passes(&error) => tokio::time::sleep(Duration::from_millis(50 << tries)).await,
                result => return result,
            }
        }
        self.send(request()).await
    }

    pub(crate) async fn application(&self, app: &AppName) -> Result<Application> {
        self.read(|| self.about(Method::GET, app, "")).await
    }

    /// Waits for a command's end, which the server reports by the command's deadline at the latest.
    pub(crate) async fn follow(
        &self,
        app: &AppName,
        command: &Accepted,
        mut progress: impl FnMut(&RequestStatus),
    ) -> Result<RequestStatus> {
        let (path, mut pace) = (format!("/requests/{}", command.id), Pace::default());
        loop {
            let status: RequestStatus = self.read(|| self.about(Method::GET, app, &path)).await?;
            match &status.error {
                Some(error) => return Err(anyhow!("`{app}`: {error}")),
                None if status.done => return Ok(status),
                None => progress(&status),
            }
            pace.pause().await;
        }
    }

    /// Asks what only a worker can answer, since it needs Git or the cluster.
    pub(crate) async fn query<T: DeserializeOwned>(
        &self,
        app: &AppName,
        path: &str,
        request: &QueryRequest,
    ) -> Result<T> {
        let command = self.send(self.about(Method::POST, app, path).json(request)).await?;
        let result = self.follow(app, &command, |_| {}).await?.result;
        serde_json::from_value(result.unwrap_or_default()).context("the answer is not in the expected form")
    }

    /// With `brief`, their objects and history are left out.
    pub(crate) async fn applications(&self, brief: bool) -> Result<Vec<Application>> {
        let (mut apps, mut next) = (Vec::new(), None::<String>);
        loop {
            let request =
                || self.request(Method::GET, "/applications").query(&[("brief", brief)]).query(&[("continue", &next)]);
            let page: ApplicationPage = self.read(request).await?;
            apps.extend(page.items);
            next = page.next;
            if next.is_none() {
                return Ok(apps);
            }
        }
    }

    /// Returns once a comparison begun after this call has ended.
    pub(crate) async fn refresh(&self, app: &AppName, hard: bool) -> Result<()> {
        let command = self.send(self.about(Method::POST, app, "/refresh").json(&RefreshRequest { hard })).await?;
        self.follow(app, &command, |_| {}).await.map(drop)
    }
}

fn passes(error: &anyhow::Error) -> bool {
    match (error.downcast_ref::<Refused>(), error.downcast_ref::<reqwest::Error>()) {
        (Some(refused), _) => refused.status.is_server_error() || refused.status == StatusCode::TOO_MANY_REQUESTS,
        (_, transport) => transport.is_some_and(|error| !error.is_timeout()),
    }
}

/// Polls quickly at first, since most things end at once, and then once a second.
#[derive(Default)]
pub(crate) struct Pace(Duration);

impl Pace {
    pub(crate) async fn pause(&mut self) {
        self.0 = (self.0 * 3 / 2).clamp(Duration::from_millis(25), Duration::from_secs(1));
        tokio::time::sleep(self.0).await;
    }
}
