//! Requests to an API server, as data.

use std::time::Duration;

use bytes::Bytes;
use coracle_protocol::ApiResource;
use http::{Method, header};
use kube::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde_json::Value;

use crate::{ClusterError, FIELD_MANAGER, Target};

const JSON: &str = "application/json";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// kube panics if a URL reaches 64 KiB.
pub(crate) const MAX_URL_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub(crate) struct Request {
    method: Method,
    path: String,
    /// Each parameter is followed by `&`.
    query: String,
    accept: &'static str,
    accepts_gzip: bool,
    body: Option<(&'static str, Bytes)>,
}

impl Request {
    pub(crate) fn get(path: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            path: path.into(),
            query: String::new(),
            accept: JSON,
            accepts_gzip: false,
            body: None,
        }
    }

    pub(crate) fn apply(target: Target<'_>, body: &Value) -> Result<Self, ClusterError> {
        Ok(Self::write(
            Method::PATCH,
            target,
            "application/apply-patch+yaml",
            yaml_safe_json(body),
        )?
        .with("fieldManager", FIELD_MANAGER)
        .with("force", "true")
        .with("fieldValidation", "Strict"))
    }

    pub(crate) fn put(target: Target<'_>, body: &Value) -> Result<Self, ClusterError> {
        let mut request = Self::write(Method::PUT, target, JSON, body.to_string())?;
        if body.pointer("/metadata/resourceVersion").is_none() {
            request.method = Method::POST;
            request.path = collection_path(target.resource, target.namespace)?;
        }
        Ok(request
            .with("fieldManager", FIELD_MANAGER)
            .with("fieldValidation", "Strict"))
    }

    pub(crate) fn patch(target: Target<'_>, patch: &Value) -> Result<Self, ClusterError> {
        Self::patch_as(FIELD_MANAGER, target, patch)
    }

    pub(crate) fn patch_as(manager: &str, target: Target<'_>, patch: &Value) -> Result<Self, ClusterError> {
        let request = Self::write(Method::PATCH, target, "application/merge-patch+json", patch.to_string())?;
        Ok(request.with("fieldManager", manager))
    }

    pub(crate) fn post(path: &str, body: &Value) -> Self {
        Self {
            method: Method::POST,
            body: Some((JSON, body.to_string().into())),
            ..Self::get(path)
        }
    }

    pub(crate) fn delete(target: Target<'_>, options: &Value) -> Result<Self, ClusterError> {
        Self::write(Method::DELETE, target, JSON, options.to_string())
    }

    fn write(method: Method, target: Target<'_>, format: &'static str, body: String) -> Result<Self, ClusterError> {
        Ok(Self {
            method,
            body: Some((format, body.into())),
            ..Self::get(object_path(target)?)
        })
    }

    pub(crate) fn with(self, name: &str, value: &str) -> Self {
        Self {
            query: format!("{}{name}={}&", self.query, utf8_percent_encode(value, RESERVED)),
            ..self
        }
    }

    pub(crate) fn accepting(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    /// The API server compresses only a large response.
    pub(crate) fn accepting_gzip(self) -> Self {
        Self {
            accepts_gzip: true,
            ..self
        }
    }

    /// `server_limit` is how long the server may work on the request.
    pub(crate) fn to_http(&self, server_limit: Duration) -> Result<http::Request<Body>, ClusterError> {
        // Zero would mean no limit.
        let url = format!(
            "{}?{}timeout={}ms",
            self.path,
            self.query,
            server_limit.as_millis().max(1)
        );
        if url.len() > MAX_URL_BYTES {
            return Err(invalid("the object's name is too long".into()));
        }
        let mut request = http::Request::builder()
            .method(&self.method)
            .uri(url)
            .header(header::ACCEPT, self.accept);
        if self.accepts_gzip {
            request = request.header(header::ACCEPT_ENCODING, "gzip");
        }
        match &self.body {
            Some((format, body)) => request.header(header::CONTENT_TYPE, *format).body(body.clone().into()),
            None => request.body(Body::empty()),
        }
        .map_err(|error| invalid(error.to_string()))
    }
}

/// An empty `namespace` means all namespaces.
pub(crate) fn collection_path(resource: &ApiResource, namespace: &str) -> Result<String, ClusterError> {
    let root = match resource.group.as_str() {
        "" => "/api".into(),
        group => format!("/apis/{}", segment("group", group)?),
    };
    let scope = if resource.namespaced && !namespace.is_empty() {
        format!("/namespaces/{}", segment("namespace", namespace)?)
    } else {
        String::new()
    };
    Ok(format!(
        "{root}/{}{scope}/{}",
        segment("version", &resource.version)?,
        segment("resource", &resource.plural)?
    ))
}

pub(crate) fn object_path(target: Target<'_>) -> Result<String, ClusterError> {
    if target.resource.namespaced && target.namespace.is_empty() {
        return Err(invalid(format!("a {} needs a namespace", target.resource.kind)));
    }
    Ok(format!(
        "{}/{}",
        collection_path(target.resource, target.namespace)?,
        segment("name", target.name)?
    ))
}

/// Validates and encodes a path segment. The server decodes a path before routing it, so even an encoded `/` would
/// reach another object.
pub(crate) fn segment<'a>(what: &str, text: &'a str) -> Result<PercentEncode<'a>, ClusterError> {
    if matches!(text, "" | "." | "..") || text.contains(['/', '%']) {
        return Err(invalid(format!(
            "`{text}` is not a {what}: it may not be empty, `.` or `..`, or hold `/` or `%`"
        )));
    }
    Ok(utf8_percent_encode(text, RESERVED))
}

/// Returns the 400 that the server would have sent.
fn invalid(message: String) -> ClusterError {
    ClusterError::refused(400, message)
}

/// Escapes the characters that JSON allows unescaped but YAML rejects or folds. The server parses an apply as YAML.
fn yaml_safe_json(value: &Value) -> String {
    let json = value.to_string();
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        ) {
            safe.extend(["\\u", &format!("{:04x}", u32::from(c))]);
        } else {
            safe.push(c);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::target;

    #[test]
    fn no_name_changes_the_path() {
        let path = |namespace, name| {
            object_path(Target {
                namespace,
                name,
                ..target()
            })
        };
        assert_eq!(
            path("a", "b:c?d#e é").unwrap(),
            "/api/v1/namespaces/a/configmaps/b%3Ac%3Fd%23e%20%C3%A9"
        );
        for bad in ["", ".", "..", "a/status", "../secrets/a", "a%2Fb"] {
            assert!(
                matches!(path("a", bad), Err(ClusterError::Refused { code: 400, .. })),
                "{bad}"
            );
            assert!(
                matches!(path(bad, "a"), Err(ClusterError::Refused { code: 400, .. })),
                "{bad}"
            );
        }
        let long = "a".repeat(65_000);
        assert!(Request::get(path("a", &long).unwrap()).to_http(Duration::ZERO).is_err());
    }
}
