//! The API's routes, with a bearer token in the place of IAM.
//!
//! `sam local start-api` checks no signature and names no caller, so the `api` function refuses what comes through it.

use std::{net::Ipv4Addr, sync::Arc};

use axum::{
    Router,
    extract::{DefaultBodyLimit, State},
    http::{header::AUTHORIZATION, request::Parts},
    response::Response,
    routing::{any, get},
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime, task::spawn_blocking};

use super::lambda::Lambda;
use crate::{
    api_event,
    gateway::{MAX_PAYLOAD_BYTES, http_response},
    http::reply,
    http_event,
};

pub(super) struct Front {
    pub(super) lambda: Lambda,
    pub(super) token: String,
}

impl Front {
    /// Serves on loopback for as long as `runtime` lasts, and returns the URL.
    pub(super) fn serve(self, runtime: &Runtime) -> String {
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new()
            .route("/healthz", get(health))
            .route("/api/v1/{*proxy}", any(api));
        let routes = routes
            .layer(DefaultBodyLimit::max(MAX_PAYLOAD_BYTES))
            .with_state(Arc::new(self));
        runtime.spawn(axum::serve(listener, routes).into_future());
        url
    }

    async fn invoke(self: Arc<Self>, event: Value) -> Response {
        match spawn_blocking(move || self.lambda.invoke("ApiFunction", &event))
            .await
            .unwrap()
        {
            Ok(answer) => http_response(&answer),
            Err(failure) => refusal(502, &failure),
        }
    }
}

async fn health(State(front): State<Arc<Front>>) -> Response {
    front.invoke(http_event("GET", "/healthz", &[], "")).await
}

async fn api(State(front): State<Arc<Front>>, request: Parts, body: String) -> Response {
    if request
        .headers
        .get(AUTHORIZATION)
        .is_none_or(|given| *given != format!("Bearer {}", front.token))
    {
        return refusal(403, "the request must carry the token that `make local` printed");
    }
    let mut event = api_event(
        request.method.as_str(),
        request.uri.path_and_query().unwrap().as_str(),
        None,
    );
    for (name, value) in request.headers.iter().filter(|(name, _)| **name != AUTHORIZATION) {
        event["headers"][name.as_str()] = json!(String::from_utf8_lossy(value.as_bytes()));
    }
    if !body.is_empty() {
        event["body"] = json!(body);
    }
    front.invoke(event).await
}

fn refusal(status: u16, error: &str) -> Response {
    reply(status, json!({"error": error}))
}
