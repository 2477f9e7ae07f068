//! An API server's responses. Their bodies and warnings can contain secret values, so they are never logged.

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{ClusterError, Target};

pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) warnings: Vec<String>,
    pub(crate) body: Bytes,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    message: String,
    details: Option<Details>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    name: String,
    kind: String,
    causes: Vec<Cause>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cause {
    field: String,
    reason: String,
    message: String,
}

/// The refusals that the HTTP status does not tell apart.
enum Reason {
    /// Server-side apply could not fit the manifest to the schema, or the live object, whose CRD may have changed.
    Typing,
    /// Strict decoding found these unknown fields, or the object has an unexpected null.
    Decoding(Vec<String>),
    MissingPermission,
    Other,
}

impl Status {
    /// The server reports these reasons only as text.
    fn reason(&self) -> Reason {
        let message = &self.message;
        let (_, errors) = message.split_once("strict decoding error: ").unwrap_or_default();
        let fields = errors.split("unknown field \"").skip(1);
        let unknown_fields: Vec<_> = fields
            .filter_map(|rest| Some(rest.rsplit_once('"')?.0.to_owned()))
            .collect();
        // Server-side apply keeps a null in a custom object, and turns a map that lost its last key into one.
        let mut causes = self.details.iter().flat_map(|details| &details.causes);
        let has_null = causes.any(|cause| {
            cause.reason == "FieldValueTypeInvalid" && cause.message.starts_with("Invalid value: \"null\"")
        });
        if message.starts_with("failed to create typed patch object")
            || message.starts_with("failed to create typed live object")
        {
            Reason::Typing
        } else if has_null || !unknown_fields.is_empty() {
            Reason::Decoding(unknown_fields)
        } else if message.contains("forbidden: User \"") || message.contains("attempting to grant RBAC") {
            Reason::MissingPermission
        } else {
            Reason::Other
        }
    }
}

impl Answer {
    /// Returns the HTTP status, or 400 for a manifest that does not match its schema. The server reports that as a 500,
    /// but retrying cannot help.
    pub(crate) fn code(&self) -> u16 {
        let schema_mismatch =
            self.status == StatusCode::INTERNAL_SERVER_ERROR && matches!(self.status_body().reason(), Reason::Typing);
        if schema_mismatch { 400 } else { self.status.as_u16() }
    }

    /// Whether the response says that `target` does not exist. A bare 404 is not enough, because it can also come from
    /// a proxy or for a kind that is not served.
    pub(crate) fn says_absent(&self, target: Target<'_>) -> bool {
        let names_it = |details: Details| {
            let kinds = [&target.resource.plural, &target.resource.kind];
            details.name == target.name && kinds.iter().any(|kind| kind.eq_ignore_ascii_case(&details.kind))
        };
        self.status == StatusCode::NOT_FOUND && self.status_body().details.is_some_and(names_it)
    }

    /// Returns the message of a 403 caused by a missing RBAC permission. Quotas and admission rules also return 403,
    /// but granting a permission does not fix those.
    pub(crate) fn missing_permission(&self) -> Option<String> {
        let status = (self.status == StatusCode::FORBIDDEN).then(|| self.status_body())?;
        matches!(status.reason(), Reason::MissingPermission).then_some(status.message)
    }

    pub(crate) fn success(self) -> Result<Bytes, ClusterError> {
        if self.status.is_success() {
            return Ok(self.body);
        }
        let status = self.status_body();
        let reason = status.reason();
        // Do not truncate the message: a secret value that was cut in two could not be scrubbed.
        let Status { message, details } = status;
        let message = if message.is_empty() {
            format!("the server answered {}", self.status)
        } else {
            message
        };
        let causes = details.unwrap_or_default().causes;
        let fields: Vec<_> = causes.into_iter().map(|cause| cause.field).collect();
        let names_fields = !fields.is_empty() && fields.iter().all(|field| !field.is_empty());
        Err(match reason {
            Reason::Typing => ClusterError::SchemaMismatch {
                message,
                unknown_fields: Vec::new(),
            },
            Reason::Decoding(unknown_fields) => ClusterError::SchemaMismatch {
                message,
                unknown_fields,
            },
            _ if self.status == StatusCode::UNPROCESSABLE_ENTITY && names_fields => {
                ClusterError::Invalid { message, fields }
            }
            _ => ClusterError::refused(self.code(), message),
        })
    }

    pub(crate) fn json<T: DeserializeOwned>(self) -> Result<T, ClusterError> {
        // The parser's message is dropped because it could quote a value.
        serde_json::from_slice(&self.success()?).map_err(|_| unusable("it is not the JSON of a Kubernetes API server"))
    }

    /// Moves the response's warnings to `warnings`, whether or not the request succeeded.
    pub(crate) fn json_with_warnings(mut self, warnings: &mut Vec<String>) -> Result<Value, ClusterError> {
        warnings.append(&mut self.warnings);
        self.json()
    }

    fn status_body(&self) -> Status {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

/// The error for a response that cannot be used. It is not `Unreachable`, because the server did respond and only one
/// aggregated API may be broken.
pub(crate) fn unusable(why: &str) -> ClusterError {
    ClusterError::refused(502, format!("the server's answer cannot be used: {why}"))
}
