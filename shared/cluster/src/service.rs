//! Calling a Service through the API server's proxy.

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use kube::client::Body;
use serde_json::Value;

use crate::{
    ClusterError, ServiceCall, ServiceRefusal,
    answer::Answer,
    request::{MAX_URL_BYTES, segment},
    transport::Transport,
};

const LIMIT: Duration = Duration::from_secs(10);

fn request(call: &ServiceCall) -> Result<http::Request<Body>, ClusterError> {
    // Keep the colons, because the server splits the name at them. The request builder's error is dropped because it
    // could quote a secret.
    let service = call
        .service
        .split(':')
        .map(|part| Ok(segment("service", part)?.to_string()));
    let service = service.collect::<Result<Vec<_>, ClusterError>>()?.join(":");
    let namespace = segment("namespace", &call.namespace)?;
    let url = format!(
        "/api/v1/namespaces/{namespace}/services/{service}/proxy{}",
        call.path.expose()
    );
    let request = http::Request::builder().method(call.method.as_str()).uri(&url);
    let request = call
        .headers
        .iter()
        .fold(request, |request, (name, value)| request.header(name, value.expose()));
    request
        .body(Bytes::from(call.body.clone()).into())
        .ok()
        .filter(|_| url.len() <= MAX_URL_BYTES)
        .ok_or_else(|| ClusterError::refused(400, "its method, its URL or a header is not one that HTTP allows"))
}

/// Converts an error response. Only the API server's message is kept, because a Service's could echo the URL or a
/// header.
fn refusal(call: &ServiceCall, answer: &Answer) -> ClusterError {
    let status: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    let is_the_servers = status.get("kind").is_some_and(|kind| kind == "Status");
    let words = status.get("message").and_then(Value::as_str).filter(|_| is_the_servers);
    let message = match words.filter(|words| call.path.expose() == "/" || !words.contains(call.path.expose())) {
        Some(words) if answer.status == StatusCode::FORBIDDEN => {
            format!("{words}; grant Coracle `services/proxy` there")
        }
        Some(words) => words.to_owned(),
        None => format!("the service answered HTTP {}", answer.status),
    };
    ClusterError::refused(answer.status.as_u16(), message)
}

pub(crate) async fn call(transport: &Transport, call: &ServiceCall) -> Result<Vec<u8>, ServiceRefusal> {
    let request = request(call).map_err(|error| (error, None))?;
    let answer = transport.pass(request, LIMIT).await.map_err(|error| (error, None))?;
    if answer.status.is_success() {
        Ok(answer.body.into())
    } else {
        Err((refusal(call, &answer), answer.retry_after))
    }
}
