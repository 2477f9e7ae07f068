//! What users define. `api` writes these, with no lease.

use coracle_protocol::{AppName, ClusterAccess, ClusterKey, RepoCredential, RepoUrl, Subject};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Sealed;
use crate::{Digest, Hasher, json::Json};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppDefinition {
    pub name: AppName,
    /// Kept as the user's JSON, so that a later release can read more of it.
    pub manifest: Value,
    pub deletion: Option<Deletion>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deletion {
    pub cascade: bool,
    pub by: String,
    pub at: coracle_protocol::Timestamp,
}

impl AppDefinition {
    /// Moves with anything that would make an earlier comparison untrue.
    pub fn digest(&self) -> Digest {
        Hasher::public().of(&(self.manifest.at("/spec"), self.deletion.is_some()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RepositoryDefinition {
    pub url: RepoUrl,
    pub credential: Option<Sealed<RepoCredential>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterDefinition {
    pub name: String,
    pub server: ClusterKey,
    pub access: Sealed<ClusterAccess>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AnyDefinition {
    App(AppDefinition),
    Repository(RepositoryDefinition),
    Cluster(ClusterDefinition),
}

impl AnyDefinition {
    /// Who must look when it changes.
    pub fn subject(&self) -> Subject {
        match self {
            Self::App(app) => Subject::App(app.name.clone()),
            Self::Repository(repository) => Subject::Repository(repository.url.key()),
            Self::Cluster(cluster) => Subject::Cluster(cluster.server.clone()),
        }
    }
}

/// An `apply` too large for one transaction. Writing this commits it; its definitions are then copied out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    pub at: coracle_protocol::Timestamp,
    pub definitions: super::Blob<Vec<AnyDefinition>>,
}
