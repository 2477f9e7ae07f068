//! A proxy that injects faults into requests according to a test's rule.

use std::{
    collections::BTreeSet,
    mem, panic,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    body::Bytes,
    extract::State,
    http::{HeaderMap, Method, Uri, header},
    response::{IntoResponse, Response},
};
use reqwest::{Certificate, Client};
use serde_json::Value;
use tokio::sync::{Semaphore, oneshot};

use crate::{
    Eks, Kube, Moto, Need, TlsFront, http,
    loopback::{Listener, Server},
};

/// A request, read whole.
pub struct Call {
    pub method: Method,
    pub uri: Uri,
    headers: HeaderMap,
    body: Bytes,
}

pub enum Treatment {
    Pass,
    Delay(Duration),
    /// The server never sees the request.
    Answer(u16, Value),
    /// The server handles the request, but the client gets this reply.
    ReplaceReply(u16, Value),
    /// The server handles the request, but the client's connection breaks.
    LoseReply,
    /// The request waits for [`Proxy::release`], even if its client gives up.
    Keep,
}

/// A running proxy. It forwards everything until it is given a rule, and stops when dropped.
pub struct Proxy {
    server: Server,
    tls: Option<TlsFront>,
    relay: Arc<Relay>,
}

type Rule = Box<dyn FnMut(&Call) -> Treatment + Send>;

struct Relay {
    upstream: String,
    client: Client,
    turns: Semaphore,
    rule: Mutex<Rule>,
    kept: Mutex<Vec<(Call, oneshot::Sender<Response>)>>,
    needs: Mutex<BTreeSet<(String, Need)>>,
}

impl Call {
    /// Returns a header's value, or an empty string.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    /// The action of a call to AWS, such as `PutItem`.
    pub fn action(&self) -> &str {
        self.header("x-amz-target").rsplit('.').next().unwrap()
    }

    /// The last part of the path, which to the API server is an object's name or a kind's plural.
    pub fn name(&self) -> &str {
        self.uri.path().rsplit('/').next().unwrap()
    }

    pub fn is_dry_run(&self) -> bool {
        self.uri.query().is_some_and(|query| query.contains("dryRun=All"))
    }

    /// Whether a call to the API server could change the cluster.
    pub fn is_write(&self) -> bool {
        self.method != Method::GET && !self.is_dry_run()
    }
}

impl Proxy {
    /// Starts a proxy to the API server, which uses the API server's own certificate.
    pub fn to_kube(kube: &Kube) -> Self {
        let authority = Certificate::from_pem(kube.ca_pem().as_bytes()).unwrap();
        let mut proxy = Self::start(kube.server(), Some(authority), Semaphore::MAX_PERMITS);
        proxy.tls = Some(TlsFront::start(kube, &proxy.server.url));
        proxy
    }

    /// Starts a proxy to moto. It forwards one request at a time: moto has no locks, and undoes a failed transaction by
    /// restoring a copy of the table, which loses whatever was written meanwhile.
    pub fn to_moto(moto: &Moto) -> Self {
        Self::start(&moto.url(), None, 1)
    }

    /// As [`Self::to_moto`], with EKS and STS too.
    pub fn to_eks(eks: &Eks) -> Self {
        Self::start(&eks.url(), None, 1)
    }

    fn start(upstream: &str, authority: Option<Certificate>, at_once: usize) -> Self {
        let relay = Arc::new(Relay {
            upstream: upstream.to_owned(),
            client: Client::builder().no_proxy().tls_certs_only(authority).build().unwrap(),
            turns: Semaphore::new(at_once),
            rule: Mutex::new(Box::new(|_| Treatment::Pass)),
            kept: Mutex::default(),
            needs: Mutex::default(),
        });
        let server = Listener::bind().serve_with(handle, relay.clone());
        Self {
            server,
            tls: None,
            relay,
        }
    }

    pub fn url(&self) -> &str {
        self.tls
            .as_ref()
            .map_or(&self.server.url, |tls| tls.url().trim_end_matches('/'))
    }

    /// Replaces the current rule.
    pub fn rule(&self, rule: impl FnMut(&Call) -> Treatment + Send + 'static) {
        *self.relay.rule.lock().unwrap() = Box::new(rule);
    }

    pub fn pass_all(&self) {
        self.rule(|_| Treatment::Pass);
    }

    /// What the functions' calls to AWS have needed so far, each with the name of its function's binary.
    pub fn needs(&self) -> BTreeSet<(String, Need)> {
        self.relay.needs.lock().unwrap().clone()
    }

    /// How many requests wait for [`Self::release`].
    pub fn kept(&self) -> usize {
        self.relay.kept.lock().unwrap().len()
    }

    /// Forwards the kept requests, and returns the server's status codes.
    pub fn release(&self) -> Vec<u16> {
        let kept = mem::take(&mut *self.relay.kept.lock().unwrap());
        let statuses = kept.into_iter().map(|(call, client)| {
            let reply = self.server.runtime.block_on(self.relay.clone().forward(call));
            let status = reply.status().as_u16();
            let _ = client.send(reply);
            status
        });
        statuses.collect()
    }
}

async fn handle(
    State(relay): State<Arc<Relay>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let call = Call {
        method,
        uri,
        headers,
        body,
    };
    // Go's SDK, which `sops` uses, sends the second header.
    let mut agent = ["x-amz-user-agent", "user-agent"]
        .into_iter()
        .flat_map(|name| call.header(name).split(' '));
    if let Some(function) = agent.find_map(|part| part.strip_prefix("app/")) {
        let needs = Need::of(&call).into_iter().map(|need| (function.to_owned(), need));
        relay.needs.lock().unwrap().extend(needs);
    }
    let treatment = relay.rule.lock().unwrap()(&call);
    match treatment {
        Treatment::Pass => relay.forward(call).await,
        Treatment::Delay(delay) => {
            tokio::time::sleep(delay).await;
            relay.forward(call).await
        }
        Treatment::Answer(status, body) => http::reply(status, body),
        Treatment::ReplaceReply(status, body) => {
            relay.forward(call).await;
            http::reply(status, body)
        }
        Treatment::LoseReply => {
            relay.forward(call).await;
            hang_up()
        }
        Treatment::Keep => {
            let (client, reply) = oneshot::channel();
            relay.kept.lock().unwrap().push((call, client));
            reply.await.unwrap_or_else(|_| hang_up())
        }
    }
}

/// axum lets a handler drop its connection only by unwinding. Unlike a panic, this prints nothing.
fn hang_up() -> ! {
    panic::resume_unwind(Box::new(()))
}

impl Relay {
    /// Forwards in a separate task, so that a client that hangs up does not release the permit while the server is
    /// busy.
    async fn forward(self: Arc<Self>, call: Call) -> Response {
        let exchange = tokio::spawn(async move {
            let _turn = self.turns.acquire().await;
            let request = self
                .client
                .request(call.method, format!("{}{}", self.upstream, call.uri));
            let reply = request.headers(end_to_end(call.headers)).body(call.body).send().await?;
            reqwest::Result::Ok((
                reply.status(),
                end_to_end(reply.headers().clone()),
                reply.bytes().await?,
            ))
        });
        exchange
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_else(|| hang_up())
            .into_response()
    }
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    for name in [header::CONNECTION, header::HOST, header::TRANSFER_ENCODING] {
        headers.remove(name);
    }
    headers
}
