//! A cluster that a stack can have as its default.

use std::fs;

use axum::{Json, Router, routing::post};
use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::serve;
use crate::{AuditEntry, Distance, Kube, Remote, User, kube::authentication_webhook, loopback, scratch_dir};

/// A cluster that accepts any EKS-shaped token as [`User::Coracle`]. Unlike [`crate::Eks`], it spends no time on
/// checks.
pub struct ManagedCluster {
    pub kube: Kube,
    pub remote: Remote,
    _authenticator: Runtime,
    _files: TempDir,
}

async fn review(Json(mut review): Json<Value>) -> Json<Value> {
    let is_eks = review["spec"]["token"]
        .as_str()
        .is_some_and(|token| token.starts_with("k8s-aws-v1."));
    let user = json!({"username": User::Coracle.name(), "groups": ["system:masters"]});
    review["status"] = json!({"authenticated": is_eks, "user": user});
    Json(review)
}

impl ManagedCluster {
    pub fn start(distance: &Distance) -> Self {
        Self::launch(distance, true)
    }

    /// See [`Kube::without_controllers`].
    pub fn without_controllers(distance: &Distance) -> Self {
        Self::launch(distance, false)
    }

    fn launch(distance: &Distance, has_controllers: bool) -> Self {
        let authenticator = loopback::runtime();
        let address = serve(authenticator.handle(), Router::new().route("/", post(review)));
        let files = scratch_dir("authenticator");
        let file = files.path().join("config");
        fs::write(&file, authentication_webhook(&format!("http://{address}"))).unwrap();
        let flag = format!("--authentication-token-webhook-config-file={}", file.display());
        let kube = Kube::launch(&[flag], has_controllers);
        Self {
            remote: distance.to(kube.server()),
            kube,
            _authenticator: authenticator,
            _files: files,
        }
    }

    /// The requests that were answered from `start` on.
    pub fn requests_since(&self, start: Timestamp) -> Vec<AuditEntry> {
        let mut requests = self.kube.audit();
        requests.retain(|request| request.answered_at >= start);
        requests
    }

    /// Waits until no controller has anything left to do to the namespace's Deployments and Ingresses.
    pub fn settle(&self, namespace: &str) {
        let has_rolled_out = |live: &Value| {
            let status = &live["status"];
            status["observedGeneration"] == live["metadata"]["generation"]
                && ["replicas", "updatedReplicas", "availableReplicas"]
                    .iter()
                    .all(|count| status[count] == 1)
        };
        let has_address = |live: &Value| live["status"]["loadBalancer"]["ingress"].is_array();
        let list = |group: &str, plural: &str| {
            self.kube
                .list(&format!("/apis/{group}/v1/namespaces/{namespace}/{plural}"))
        };
        crate::wait_within(super::SETTLING, "the workloads to settle", || {
            list("apps", "deployments").iter().all(has_rolled_out)
                && list("networking.k8s.io", "ingresses").iter().all(has_address)
        });
    }
}
