//! Requests to the API server.

use reqwest::{
    Certificate, Method,
    blocking::{Client, ClientBuilder, Response},
};
use serde_json::Value;

use crate::http::trusting;

pub(super) struct Api {
    pub(super) server: String,
    token: String,
    client: Client,
}

pub(super) fn client(ca_pem: &str) -> ClientBuilder {
    trusting(Some(Certificate::from_pem(ca_pem.as_bytes()).unwrap()))
}

impl Api {
    pub(super) fn new(server: String, ca_pem: &str, token: String) -> Self {
        // The API server names the field manager after the user agent.
        Self {
            server,
            token,
            client: client(ca_pem).user_agent("rig").build().unwrap(),
        }
    }

    /// A body that is not JSON comes back as a string.
    pub(super) fn request(&self, method: Method, path: &str, body: Option<&Value>) -> reqwest::Result<(u16, Value)> {
        let response = self.send(method, path, body)?;
        let status = response.status().as_u16();
        let text = response.text()?;
        Ok((status, serde_json::from_str(&text).unwrap_or(Value::String(text))))
    }

    pub(super) fn send(&self, method: Method, path: &str, body: Option<&Value>) -> reqwest::Result<Response> {
        let media = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let mut request = self
            .client
            .request(method, format!("{}{path}", self.server))
            .bearer_auth(&self.token);
        if let Some(body) = body {
            request = request.header("content-type", media).body(body.to_string());
        }
        request.send()
    }
}
