//! The part of a cluster that Coracle may manage: `namespaces` and `clusterResources` in its Secret.

use std::collections::BTreeSet;

use coracle_protocol::{Fault, ObjectKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::object::Desired;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Scope {
    /// An empty set means the whole cluster.
    pub namespaces: BTreeSet<String>,
    pub cluster_resources: bool,
}

impl Scope {
    pub fn is_whole(&self) -> bool {
        self.namespaces.is_empty()
    }

    /// Extends a settings version so that it also changes with the scope.
    pub fn with_settings(&self, version: &str) -> String {
        if self.is_whole() {
            version.to_owned()
        } else {
            format!("{version} {}", serde_json::json!(self))
        }
    }

    /// `namespace` is empty for a cluster-scoped object.
    pub fn covers(&self, namespace: &str) -> bool {
        self.is_whole() || self.namespaces.contains(namespace) || (namespace.is_empty() && self.cluster_resources)
    }

    pub fn check(&self, key: &ObjectKey) -> Result<(), Fault> {
        match key.namespace.as_str() {
            namespace if self.covers(namespace) => Ok(()),
            "" => Err(Fault::permanent(format!(
                "{key} is cluster-scoped, and the cluster's Secret lists `namespaces` without `clusterResources`"
            ))),
            _ => Err(Fault::permanent(format!(
                "{key} is outside the `namespaces` in the cluster's Secret"
            ))),
        }
    }

    /// Fails if any object is out of scope, because a partial render must never be applied.
    pub fn admit(&self, desired: &Desired) -> Result<(), Fault> {
        desired.keys().try_for_each(|key| self.check(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Json,
        fixtures::{config_map, desired, object},
    };

    #[test]
    fn a_namespace_list_excludes_other_namespaces_and_cluster_scoped_objects() {
        let mut hook = config_map("hook");
        hook["metadata"]["namespace"] = "other".into();
        hook.annotate("argocd.argoproj.io/hook", "PreSync");
        let admitted = |namespaces: &[&str], cluster_resources| {
            let scope = Scope {
                namespaces: namespaces.iter().map(|&name| name.into()).collect(),
                cluster_resources,
            };
            [config_map("a"), hook.clone(), object("v1", "Namespace", "prod")]
                .map(|object| scope.admit(&desired(&[object])).is_ok())
        };
        assert_eq!(admitted(&[], false), [true, true, true]);
        assert_eq!(admitted(&["prod"], false), [true, false, false]);
        assert_eq!(admitted(&["other"], true), [false, true, true]);
    }
}
