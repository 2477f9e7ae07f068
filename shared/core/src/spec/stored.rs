//! Stored definitions. `api` writes them without a lease, as do parent apps, ApplicationSets and the default cluster's
//! drift check.

use std::collections::BTreeSet;

use coracle_protocol::{
    AppName, ClusterAccess, ClusterKey, GitProvider, ObjectKey, PublicAccess, RepoCredential, RepoSignIn, RepoUrl,
    Secret, SecretArn,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Handover, app::wants_lookup};
use crate::{
    Digest, Hasher, Json,
    k8s::Scope,
    util::{
        Sealed,
        digest::{digest_fields, is_default},
        labels::Labels,
    },
};

pub const CONFIG_NAME: &str = "argocd-cm";
/// This much text compresses to well within one table item.
pub const MAX_SETTINGS_BYTES: usize = 1024 * 1024;

/// A stored Application, ApplicationSet or project.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AppDefinition {
    pub name: AppName,
    /// Kept as the user's JSON, so that a later release can read more of it.
    pub manifest: Value,
    pub deletion: Option<Deletion>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<Restore>,
    #[serde(default)]
    pub provenance: Provenance,
}

/// What a parent app, an ApplicationSet or an import records on a definition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Provenance {
    /// The paths of the fields that were changed through the CLI, and that the parent app has not changed since.
    pub edits: BTreeSet<Vec<String>>,
    /// The parent app's operation that last wrote the definition.
    pub operation: Option<String>,
    /// The index of the ApplicationSet generator that produced the app. Exports and imports do not include it.
    pub generator: Option<usize>,
    /// The pull request that the app is for, and the digest of the generator that found it.
    pub request: Option<(u64, Digest)>,
    pub rollout: Option<Rollout>,
    pub imported: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handover: Option<Box<Handover>>,
}

/// The app is synced by its ApplicationSet's rollout.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub prune: bool,
    pub allow_empty: bool,
    /// The digest of the render that the app may deploy.
    #[serde(rename = "turn")]
    pub approved_render: Option<Digest>,
}

/// What Argo CD listed as an app's objects, with their API versions.
pub type ImportedObjects = Vec<(ObjectKey, String)>;

/// Where a cluster's or a repository's Secret came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    #[default]
    Applied,
    /// Imported from Argo CD. It is used until the Secret is discovered in the control namespace.
    Imported,
    /// A Secret in the control namespace.
    #[serde(rename = "found")]
    Discovered { name: String, version: String },
}

impl Origin {
    pub fn secret(&self) -> Option<&str> {
        if let Self::Discovered { name, .. } = self {
            Some(name)
        } else {
            None
        }
    }

    /// Whether a definition with this origin replaces one with the `other` origin.
    pub fn replaces(&self, other: &Self) -> bool {
        match self {
            Self::Applied => true,
            Self::Imported => *other == Self::Imported,
            Self::Discovered { .. } => *other != Self::Applied && other != self,
        }
    }
}

/// One of Argo CD's ConfigMaps, read from the control namespace. It is used unless a user has applied one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DiscoveredMap {
    pub data: ConfigData,
    /// Why part of the ConfigMap is not used.
    pub problem: Option<String>,
    /// The ConfigMap was imported from Argo CD, so this copy stays when uninstalling Argo CD deletes it.
    pub imported: bool,
    /// Whether the imported ConfigMap is gone from the cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_uninstalled: bool,
}

/// A cluster Secret's labels and annotations, which ApplicationSets use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterMetadata {
    pub labels: Labels,
    pub annotations: Labels,
}

/// The app was created from an export, so an earlier Coracle deployed it, and that installation's state is gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Restore {
    pub pinned: Option<coracle_protocol::Revision>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Deletion {
    /// The app's parent or ApplicationSet dropped it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub automatic: bool,
    pub cascade: bool,
    pub by: String,
    pub at: coracle_protocol::Timestamp,
}

digest_fields!(Deletion { cascade: "cascade", by: "by", at: "at" } unless_default { automatic: "automatic" });

impl AppDefinition {
    pub fn new(name: AppName, manifest: Value) -> Self {
        Self {
            name,
            manifest,
            deletion: None,
            restore: None,
            provenance: Provenance::default(),
        }
    }

    /// Returns a digest that changes with anything that would invalidate an earlier comparison.
    pub fn digest(&self) -> Digest {
        let parts = (self.manifest.at("/spec"), self.deletion.is_some());
        if wants_lookup(&self.manifest) {
            Hasher::public().of(&(parts, "lookup"))
        } else {
            Hasher::public().of(&parts)
        }
    }
}

/// GitHub and GitLab accept any user name with a token.
pub const DEFAULT_USERNAME: &str = "x-access-token";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RepositoryDefinition {
    pub url: RepoUrl,
    pub credential: Option<Sealed<RepoCredential>>,
    /// Overrides the user name in the sealed credential.
    #[serde(default)]
    pub username: Option<String>,
    /// An earlier credential whose user name still applies. `api` cannot decrypt it to copy the name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub username_from: Option<Sealed<RepoCredential>>,
    #[serde(default)]
    pub password: Password,
    #[serde(default)]
    pub settings: RepoSettings,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy: Option<ProxySettings>,
    #[serde(default)]
    pub origin: Origin,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RepoSettings {
    /// Set for a `repo-creds` Secret, which applies to every URL under its own.
    pub template: bool,
    pub kind: RepoKind,
    /// A name that a chart's dependency can use for the repository.
    pub name: Option<String>,
    /// Only this project's apps may use the Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    pub sign_in: RepoSignIn,
    pub insecure: bool,
    pub plain_http: bool,
    /// The region of an ECR registry whose host name does not identify it as ECR.
    pub ecr_region: Option<String>,
    #[serde(rename = "forge")]
    pub provider: ProviderSettings,
}

impl RepoSettings {
    /// Returns a Secret's storage key. Each project can have its own Secret for the same URL.
    pub fn identity(&self, url: &RepoUrl) -> String {
        self.project
            .as_ref()
            .map_or_else(|| url.address(), |project| format!("{} {project}", url.address()))
    }
}

/// A repository's or a cluster's own proxy.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProxySettings {
    /// The URL, with no user name or password.
    pub url: String,
    pub no_proxy: String,
    pub credential: ProxyCredential,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ProxyCredential {
    Unneeded,
    /// The whole URL, which binds the password to its proxy.
    Sealed(Sealed<Secret>),
    /// A password is needed, but an export left it out.
    Omitted,
}

/// A repository Secret's annotations about GitHub or GitLab.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ProviderSettings {
    #[serde(rename = "forge")]
    pub provider: Option<GitProvider>,
    /// Nothing is reported, even to a public host.
    pub off: bool,
    pub api: Option<RepoUrl>,
    pub context: Option<String>,
    pub previews: bool,
    pub fork_previews: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum RepoKind {
    #[default]
    Git,
    Helm,
    Oci,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Password {
    /// The password, if any, is in `credential`.
    #[default]
    Given,
    Managed(SecretArn),
    /// A password is needed, but an export left it out.
    Omitted,
}

impl RepositoryDefinition {
    pub const NO_CREDENTIAL: &str =
        "its credential was left out of an export; add it with `coracle repo add`, or apply its Secret with it";

    pub fn has_credential(&self) -> bool {
        self.credential.is_some() || matches!(self.password, Password::Managed(_))
    }

    pub fn needs_sealing_key(&self) -> bool {
        self.credential.is_some()
            || self.username_from.is_some()
            || self.proxy.as_ref().is_some_and(ProxySettings::is_sealed)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClusterDefinition {
    pub name: String,
    pub server: ClusterKey,
    /// If set, authentication uses only this sealed copy, which binds the credential to its server and CA.
    pub access: Option<Sealed<ClusterAccess>>,
    pub public: PublicAccess,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy: Option<ProxySettings>,
    #[serde(default)]
    pub scope: Scope,
    #[serde(rename = "marks", default)]
    pub metadata: ClusterMetadata,
    /// This project may deploy to the cluster, whatever its `destinations` list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    #[serde(default)]
    pub origin: Origin,
}

impl ClusterDefinition {
    pub const NO_CREDENTIAL: &str =
        "its credential was left out of an export; add it with `coracle cluster add`, or apply its Secret with it";

    pub fn secret_arn(&self) -> Option<&SecretArn> {
        self.public.credential()?.as_ref()
    }

    pub fn lacks_credential(&self) -> bool {
        self.access.is_none() && self.public.credential() == Some(&None)
    }

    pub fn needs_sealing_key(&self) -> bool {
        self.access.is_some() || self.proxy.as_ref().is_some_and(ProxySettings::is_sealed)
    }
}

/// The keys of `argocd-cm` that Coracle acts on.
pub type ConfigData = std::collections::BTreeMap<String, String>;

/// A pause is stored separately from the definition, so that applying the definition again cannot undo it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Pause {
    pub by: String,
    pub at: coracle_protocol::Timestamp,
    /// The pause came from an import, so the apps that this app defines are created paused too.
    #[serde(default)]
    pub imported: bool,
}

/// An object's name or an item's key, and its version.
pub type Versioned = (String, String);
