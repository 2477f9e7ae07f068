//! A fake of Coracle's API, for testing clients against more data, or worse failures, than a test could set up.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    http::{Method, Uri},
};
use serde_json::Value;

use crate::{
    http::reply,
    loopback::{Listener, Server},
};

/// A running fake API, which stops when dropped.
pub struct FakeApi {
    server: Server,
    calls: Arc<Mutex<Vec<String>>>,
}

impl FakeApi {
    /// `answer` gets each call as in `GET /applications?brief=true`.
    pub fn start(answer: impl Fn(&str) -> (u16, Value) + Clone + Send + Sync + 'static) -> Self {
        let calls = Arc::<Mutex<Vec<String>>>::default();
        let log = calls.clone();
        let handle = move |method: Method, uri: Uri| {
            let call = format!("{method} {}", uri.to_string().trim_start_matches("/api/v1"));
            let (status, body) = answer(&call);
            log.lock().unwrap().push(call);
            std::future::ready(reply(status, body))
        };
        let server = Listener::bind().serve_http(Router::new().fallback(handle));
        Self { server, calls }
    }

    pub fn url(&self) -> &str {
        &self.server.url
    }

    /// How many calls so far began with these words.
    pub fn calls(&self, start: &str) -> usize {
        self.calls
            .lock()
            .unwrap()
            .iter()
            .filter(|call| call.starts_with(start))
            .count()
    }
}
