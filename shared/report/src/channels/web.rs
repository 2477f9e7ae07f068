//! HTTP calls to Slack, any other webhook, and the services of plugin generators.

use coracle_net::network_fault;
use coracle_protocol::Fault;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use reqwest::Response;
use url::Url;

use crate::{HttpCall, ProviderError, RemoteChannels, provider_error::wait};

const MAX_ANSWER_BYTES: usize = 256 << 10;
const MAX_FETCHED_BYTES: usize = 8 << 20;
const MAX_REASON_BYTES: usize = 48;

pub(super) async fn call(channels: &RemoteChannels, call: &HttpCall) -> Result<Vec<u8>, ProviderError> {
    let mut response = send("notification", channels, call).await?;
    Ok(start_of_body(&mut response).await)
}

pub(super) async fn fetch(channels: &RemoteChannels, call: &HttpCall) -> Result<Vec<u8>, ProviderError> {
    let response = send("plugin generator", channels, call).await?;
    Ok(coracle_net::body(response, MAX_FETCHED_BYTES).await?.to_vec())
}

/// Returns a 2xx response, whose body has not been read. `kind` names the kind of host in the log.
async fn send(kind: &'static str, channels: &RemoteChannels, call: &HttpCall) -> Result<Response, ProviderError> {
    let url = Url::parse(call.url.expose())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| Fault::permanent("the address is not an HTTP(S) URL"))?;
    let method = Method::from_bytes(call.method.to_uppercase().as_bytes());
    let method = method.map_err(|_| Fault::permanent("the method is not one that HTTP allows"))?;
    let request = channels
        .clients
        .request(method, &url, &call.trust)?
        .headers(headers(call)?)
        .body(call.body.clone());
    let mut response = coracle_net::send(kind, request).await.map_err(network_fault)?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body = start_of_body(&mut response).await;
    let detail = match reason(call, &body) {
        _ if status.is_redirection() => "; redirects are not followed, so use the address that it leads to".into(),
        Some(reason) => format!(": {reason}"),
        None => String::new(),
    };
    let message = format!("the service answered HTTP {status}{detail}");
    Err(ProviderError::answered(
        status,
        message,
        wait(status, response.headers(), "", channels.clock.now()),
    ))
}

fn headers(call: &HttpCall) -> Result<HeaderMap, Fault> {
    let mut headers = HeaderMap::new();
    for (name, value) in &call.headers {
        let invalid = |part: &str| Fault::permanent(format!("{part} holds characters that HTTP does not allow"));
        let name = HeaderName::try_from(name).map_err(|_| invalid("a header's name"))?;
        let mut value = HeaderValue::try_from(value.expose()).map_err(|_| invalid(&format!("the header `{name}`")))?;
        value.set_sensitive(true);
        headers
            .try_append(name, value)
            .map_err(|_| Fault::permanent("there are too many headers"))?;
    }
    Ok(headers)
}

/// Reads the start of the body. Read errors are ignored, because the status already shows whether the message arrived.
async fn start_of_body(response: &mut Response) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < MAX_ANSWER_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    body.truncate(MAX_ANSWER_BYTES);
    body
}

/// Returns the body if it is one word, such as Slack's `channel_not_found`. Longer text could echo the URL or a header.
fn reason<'a>(call: &HttpCall, body: &'a [u8]) -> Option<&'a str> {
    let word = str::from_utf8(body).ok()?.trim();
    let mut secrets = call.headers.iter().map(|(_, value)| value).chain([&call.url]);
    let plain = word.len() <= MAX_REASON_BYTES && word.chars().all(|c| c.is_ascii_lowercase() || c == '_');
    (plain && !secrets.any(|secret| secret.expose().contains(word))).then_some(word)
}
