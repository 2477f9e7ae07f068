//! The interface through which the engine uses a cluster.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use coracle_protocol::{ApiResource, ClusterAccess, Discovery, Fault, Secret};
use serde_json::Value;

pub const FIELD_MANAGER: &str = "coracle";

#[async_trait]
pub trait Clusters: Send + Sync {
    /// Signs in for one step. The result holds a token, so it must not outlive the invocation.
    async fn connect(&self, access: &ClusterAccess) -> Result<Box<dyn Cluster>, Fault>;
}

/// Every call has a time limit. A write is sent once, and ends within `limit`, including the time spent queueing.
///
/// A call that takes `warnings` adds the text of each `Warning` header to it, even if the server refuses the request. A
/// warning can quote the object, so the engine scrubs it before storing it.
#[async_trait]
pub trait Cluster: Send + Sync {
    fn inspect(&self) -> &dyn crate::Inspect;

    /// Returns a client for the same API server that sends every request as `user`. This client does not change.
    fn impersonate(&self, user: &str) -> Arc<dyn Cluster>;

    async fn discover(&self) -> Result<Discovery, ClusterError>;

    /// Lists only metadata, and returns the `resourceVersion` of each object of a kind, by namespace and name. An empty
    /// `namespace` means all namespaces.
    async fn versions(&self, resource: &ApiResource, namespace: &str) -> Result<Versions, ClusterError>;

    /// Lists the full objects that match a label selector, which may be empty.
    async fn list(&self, resource: &ApiResource, namespace: &str, selector: &str) -> Result<Vec<Value>, ClusterError>;

    /// Returns `None` only if the server says that this exact object does not exist.
    async fn get(&self, target: Target<'_>) -> Result<Option<Value>, ClusterError>;

    /// Returns the object that [`Cluster::apply`] would produce.
    async fn dry_run(
        &self,
        target: Target<'_>,
        body: &Value,
        warnings: &mut Vec<String>,
    ) -> Result<Value, ClusterError>;

    /// Applies server-side, forcing conflicts. Preconditions are the `uid` and `resourceVersion` in `body`.
    async fn apply(
        &self,
        target: Target<'_>,
        body: &Value,
        limit: Duration,
        warnings: &mut Vec<String>,
    ) -> Result<Value, ClusterError>;

    /// Returns the object that [`Cluster::put`] would produce.
    async fn dry_run_put(
        &self,
        target: Target<'_>,
        body: &Value,
        warnings: &mut Vec<String>,
    ) -> Result<Value, ClusterError>;

    /// Writes a whole object: an update if `body` has a `resourceVersion`, and otherwise a create.
    async fn put(
        &self,
        target: Target<'_>,
        body: &Value,
        limit: Duration,
        warnings: &mut Vec<String>,
    ) -> Result<Value, ClusterError>;

    /// Sends a JSON merge patch. Preconditions are the `uid` and `resourceVersion` in `patch`.
    async fn patch(&self, target: Target<'_>, patch: &Value, limit: Duration) -> Result<Value, ClusterError>;

    /// `options` is a `DeleteOptions`, with its preconditions. An object that is already gone is no error.
    async fn delete(&self, target: Target<'_>, options: &Value, limit: Duration) -> Result<(), ClusterError>;

    /// Calls a Service once, through the API server's proxy. Returns the body of a 2xx response.
    async fn call_service(&self, call: &ServiceCall) -> Result<Vec<u8>, ServiceRefusal>;
}

/// An HTTP request to a Service. It does not implement `Debug`, because its body may contain a secret.
pub struct ServiceCall {
    pub namespace: String,
    /// `SCHEME:NAME:PORT`.
    pub service: String,
    /// The path from its leading `/`, including the query.
    pub path: Secret,
    pub method: String,
    /// These must not include `Authorization` or `Impersonate-*`, which the API server consumes itself.
    pub headers: Vec<(String, Secret)>,
    pub body: String,
}

/// The error of a Service call, and its `Retry-After` if there was one.
pub type ServiceRefusal = (ClusterError, Option<Duration>);

pub type Versions = BTreeMap<(String, String), String>;

/// One object. `namespace` is empty for a cluster-scoped kind.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    pub resource: &'a ApiResource,
    pub namespace: &'a str,
    pub name: &'a str,
}

/// The server's message can quote the object, so the engine scrubs it before storing or logging it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClusterError {
    #[error("{message}")]
    Refused { code: u16, message: String },
    /// A 422 whose causes name the fields that failed validation.
    #[error("{message}")]
    Invalid { message: String, fields: Vec<String> },
    /// The manifest does not match its kind's schema. Only a create or an update lists the `unknown_fields`, by paths
    /// such as `spec.ports[0].nme`.
    #[error("{message}")]
    SchemaMismatch {
        message: String,
        unknown_fields: Vec<String>,
    },
    /// No response arrived. A write may still have been applied.
    #[error("{0}")]
    Unreachable(String),
    /// The server's certificate failed verification, so the request was not sent.
    #[error("{0}")]
    InvalidCertificate(String),
}

impl ClusterError {
    pub(crate) fn refused(code: u16, message: impl Into<String>) -> Self {
        Self::Refused {
            code,
            message: message.into(),
        }
    }
}
