//! Clusters: how they are named, how to sign in, and what they serve.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use crate::Secret;

pub const DEFAULT_CLUSTER_SERVER: &str = "https://kubernetes.default.svc";
pub const DEFAULT_CLUSTER_NAME: &str = "in-cluster";

/// A cluster's identity: its server's URL, in lower case and with no trailing slash.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClusterKey(String);

impl ClusterKey {
    pub fn new(server: &str) -> Self {
        Self(server.trim().trim_end_matches('/').to_lowercase())
    }

    pub fn is_default(&self) -> bool {
        self.0 == DEFAULT_CLUSTER_SERVER
    }
}

impl fmt::Display for ClusterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// How to reach a cluster and sign in. It is stored sealed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ClusterAccess {
    /// The host's own: the stack's EKS cluster, or the kubeconfig given to `serve`.
    Default,
    /// An EKS cluster in the function's account and region. `DescribeCluster` gives its address and CAs.
    Eks {
        name: String,
    },
    Token {
        server: String,
        token: Secret,
        tls: Tls,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// One or more PEM blocks. Without them, the system's roots are trusted.
    pub ca: Option<String>,
    pub server_name: Option<String>,
    pub insecure: bool,
}

/// One kind, at one version, as the API server serves it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ApiResource {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

impl ApiResource {
    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }
}

/// What a cluster serves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Discovery {
    /// As the server gives it, such as `v1.34.1-eks-113cf36`.
    pub server_version: String,
    /// Within a group, the preferred version comes first.
    pub resources: Vec<ApiResource>,
    /// Groups that could not be listed. Their kinds are unknown, not gone.
    pub stale_groups: BTreeSet<String>,
}
