//! Cluster calls that a comparison does not need, such as logs, resource trees, permission checks and restarts.

use std::time::Duration;

use async_trait::async_trait;
use coracle_protocol::ApiResource;
use serde_json::{Value, json};

use crate::{
    ClusterError, Target,
    connection::Connection,
    list,
    request::{Request, collection_path, object_path},
};

/// Fields that this manager owns do not count as drift, and a sync does not take them over.
const RESTART_MANAGER: &str = "coracle-restart";

/// Every call has a time limit.
#[async_trait]
pub trait Inspect: Send + Sync {
    /// Lists one page of full objects by a field selector, and returns them with the next page's token. An empty `from`
    /// means the first page, and an empty token means the last.
    async fn page(
        &self,
        resource: &ApiResource,
        namespace: &str,
        fields: &str,
        from: &str,
    ) -> Result<(Vec<Value>, String), ClusterError>;

    /// Like [`Inspect::page`], but lists every object, and only its metadata.
    async fn metadata_page(
        &self,
        resource: &ApiResource,
        namespace: &str,
        from: &str,
    ) -> Result<(Vec<Value>, String), ClusterError>;

    async fn log(&self, pod: Target<'_>, options: LogOptions<'_>) -> Result<Vec<u8>, ClusterError>;

    /// Whether RBAC allows Coracle this action. `resource` may be `pods/log`. An empty `namespace` means all
    /// namespaces.
    async fn allows(&self, verb: &str, group: &str, resource: &str, namespace: &str) -> Result<bool, ClusterError>;

    /// Sends a merge patch under a separate field manager.
    async fn restart(&self, target: Target<'_>, patch: &Value, limit: Duration) -> Result<(), ClusterError>;
}

#[derive(Clone, Copy, Debug)]
pub struct LogOptions<'a> {
    pub container: &'a str,
    pub lines: u32,
    pub bytes: usize,
    pub previous: bool,
}

#[async_trait]
impl Inspect for Connection {
    async fn page(
        &self,
        resource: &ApiResource,
        namespace: &str,
        fields: &str,
        from: &str,
    ) -> Result<(Vec<Value>, String), ClusterError> {
        let request = Request::get(collection_path(resource, namespace)?).with("fieldSelector", fields);
        let (objects, next) = list::read_page(&self.0, request, from).await?;
        Ok((list::typed(objects, resource), next))
    }

    async fn metadata_page(
        &self,
        resource: &ApiResource,
        namespace: &str,
        from: &str,
    ) -> Result<(Vec<Value>, String), ClusterError> {
        let request = Request::get(collection_path(resource, namespace)?).accepting(list::METADATA);
        list::read_page(&self.0, request, from).await
    }

    async fn log(&self, pod: Target<'_>, options: LogOptions<'_>) -> Result<Vec<u8>, ClusterError> {
        let request = Request::get(format!("{}/log", object_path(pod)?))
            .accepting("application/json, */*")
            .with("container", options.container)
            .with("tailLines", &options.lines.to_string())
            .with("limitBytes", &options.bytes.to_string())
            .with("previous", &options.previous.to_string());
        Ok(self.0.read(&request).await?.success()?.into())
    }

    async fn allows(&self, verb: &str, group: &str, resource: &str, namespace: &str) -> Result<bool, ClusterError> {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": {
                "verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace,
            }},
        });
        let request = Request::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review);
        let answer: Value = self.0.read(&request).await?.json()?;
        Ok(answer.pointer("/status/allowed") == Some(&Value::Bool(true)))
    }

    async fn restart(&self, target: Target<'_>, patch: &Value, limit: Duration) -> Result<(), ClusterError> {
        self.0
            .write(&Request::patch_as(RESTART_MANAGER, target, patch)?, limit)
            .await?
            .success()
            .map(drop)
    }
}
