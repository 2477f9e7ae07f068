//! A cluster that is signed in to for one step, and what it serves.

use coracle_cluster::{Cluster, ClusterError, Target};
use coracle_core::{comparison::Refusal, discovery, object::scrub};
use coracle_protocol::{ApiResource, ClusterKey, Discovery, Fault, ObjectKey};
use serde_json::Value;

pub(crate) struct Session {
    pub(crate) key: ClusterKey,
    pub(crate) cluster: Box<dyn Cluster>,
    pub(crate) discovery: Discovery,
}

pub(crate) fn target<'a>(resource: &'a ApiResource, key: &'a ObjectKey) -> Target<'a> {
    Target { resource, namespace: &key.namespace, name: &key.name }
}

/// The only way that a server's words get out. `about` holds the objects that they could quote.
pub(crate) fn refusal<'a>(error: ClusterError, about: impl IntoIterator<Item = &'a Value>) -> Refusal {
    match error {
        ClusterError::Refused { code, message } => Refusal::new(Some(code), scrub(&message, about)),
        ClusterError::Unreachable(message) => Refusal::new(None, message),
    }
}

pub(crate) fn read_fault(error: ClusterError) -> Fault {
    refusal(error, None).into_fault()
}

impl Session {
    pub(crate) async fn open(key: ClusterKey, cluster: Box<dyn Cluster>) -> Result<Self, Fault> {
        let discovery = cluster.discover().await.map_err(read_fault)?;
        Ok(Self { key, cluster, discovery })
    }

    pub(crate) async fn get(&self, key: &ObjectKey, api_version: &str) -> Result<Option<Value>, Refusal> {
        let resource = discovery::readable(&self.discovery, key, api_version);
        match resource.map_err(|fault| Refusal::Unavailable(fault.message))? {
            // A key of the wrong scope was recorded before its kind existed, and nothing was ever made under it.
            Some(resource) if resource.namespaced != key.namespace.is_empty() => {
                self.cluster.get(target(resource, key)).await.map_err(|error| refusal(error, None))
            }
            _ => Ok(None),
        }
    }
}
