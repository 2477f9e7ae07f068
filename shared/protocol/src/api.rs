//! Bodies of the HTTP API.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{AppName, Application, ObjectKey, OperationState, Revision, ScriptLibrary, SyncStatus, Timestamp};

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ApplyRequest {
    #[serde(default)]
    pub documents: Vec<Document>,
    /// Replaces the stored library of health scripts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scripts: Option<ScriptLibrary>,
    #[serde(default)]
    pub dry_run: bool,
    /// Keep the stored settings that a cluster or repository Secret does not set in its `stringData` or metadata.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep_stored_settings: bool,
    /// Ends an import. Apps and ApplicationSets that are still paused from an earlier import of the same Argo CD, and
    /// are not listed, are removed. Their objects stay in the cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub argo_cd: Option<ArgoCdListing>,
}

/// The Applications and ApplicationSets that one Argo CD has.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ArgoCdListing {
    /// The uid of its `argocd-cm`.
    pub installation: String,
    pub uids: std::collections::BTreeSet<String>,
}

/// An object to validate. The type has no `Debug`, because the object may be a Secret.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ValidationRequest {
    /// An Application, or a repository's Secret.
    pub object: Value,
    /// Keep the stored settings that the Secret does not set, as in an apply.
    #[serde(default)]
    pub keep_stored_settings: bool,
}

// The type has no `Debug`, because the object may be a Secret.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Document {
    /// Where the document was read from, for use in messages.
    #[serde(default)]
    pub origin: String,
    pub object: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ApplyReply {
    pub results: Vec<Applied>,
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Applied {
    pub kind: String,
    pub name: String,
    pub change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    Created,
    Configured,
    Unchanged,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ApplicationPage {
    /// With `since`, only the apps that have changed.
    pub items: Vec<Application>,
    /// With `since`, the changed apps that no longer exist or do not match the filters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<AppName>,
    /// Pass it as `continue` to get the next page.
    #[serde(rename = "continue", skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// On the last page. Pass it as `since` to get only what has changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

/// A page of projects or ApplicationSets, in Argo CD's format.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DefinitionPage {
    pub items: Vec<Value>,
    /// Pass it as `continue` to get the next page.
    #[serde(rename = "continue", skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

/// A page of exported documents.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ExportPage {
    pub items: Vec<Value>,
    pub notices: Vec<String>,
    /// Pass it as `continue` to get the next page.
    #[serde(rename = "continue", skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RefreshRequest {
    /// Render again and dry-run every object, ignoring cached results.
    pub hard: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct SyncRequest {
    pub prune: bool,
    pub dry_run: bool,
    /// Delete and recreate objects whose immutable fields have changed.
    pub force: bool,
    /// If not empty, sync only these objects and run no hooks.
    pub resources: Vec<Selector>,
    pub revision: Option<String>,
    /// The id of the history entry to roll back to.
    pub rollback: Option<u64>,
}

/// `GROUP:KIND:NAME` or `GROUP:KIND:NAMESPACE/NAME`, where `*` matches any value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Selector(String);

impl Selector {
    fn parts(text: &str) -> Option<[&str; 4]> {
        let (group, rest) = text.split_once(':')?;
        let (kind, place) = rest.split_once(':')?;
        let (namespace, name) = place.split_once('/').unwrap_or(("*", place));
        (!kind.is_empty() && !name.is_empty() && text.len() <= 1024).then_some([group, kind, namespace, name])
    }

    pub fn matches(&self, key: &ObjectKey) -> bool {
        let own = [&key.group, &key.kind, &key.namespace, &key.name];
        Self::parts(&self.0).is_some_and(|parts| parts.iter().zip(own).all(|(part, own)| *part == "*" || part == own))
    }
}

impl TryFrom<String> for Selector {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if Self::parts(&text).is_none() || text.starts_with('!') {
            return Err(format!(
                "`{text}` is not `GROUP:KIND:NAME` or `GROUP:KIND:NAMESPACE/NAME`; the core group is empty"
            ));
        }
        Ok(Self(text))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Selects a revision other than the app's target revision, or supplies objects that were rendered elsewhere.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct QueryRequest {
    pub revision: Option<String>,
    pub objects: Option<Vec<Value>>,
    /// Mask every value in the diff, because the objects contain decrypted data.
    #[serde(rename = "concealed", skip_serializing_if = "std::ops::Not::not")]
    pub mask_values: bool,
}

/// The sync policy changes made by `app set`. Unset fields are left unchanged.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct PolicyChange {
    pub automated: Option<bool>,
    pub prune: Option<bool>,
    pub self_heal: Option<bool>,
    pub allow_empty: Option<bool>,
}

/// The request was stored. It will complete or fail by its deadline.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Accepted {
    pub id: String,
    pub deadline: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequestStatus {
    pub done: bool,
    /// Why the request was not carried out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation_state: Option<OperationState>,
    /// A query's answer: a [`DiffReply`], or an array of manifests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DiffReply {
    pub revision: Option<Revision>,
    /// `Unknown` if some object could not be compared, in which case `items` is incomplete.
    pub status: SyncStatus,
    pub items: Vec<ObjectDiff>,
}

/// One object that differs, with Secret values masked. A side is absent if the object does not exist on that side.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ObjectDiff {
    #[serde(flatten)]
    pub key: ObjectKey,
    pub live: Option<Value>,
    pub target: Option<Value>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepositoryStatus {
    pub repo: String,
    pub has_credential: bool,
    /// The projects that have their own Secret for the repository.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub projects: Vec<String>,
    /// Whether any app uses the repository.
    pub in_use: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checked_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_webhook_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RepositoryId {
    /// The repository's URL, or its name in the list. A trailing `*` selects the credential for all URLs with that
    /// prefix.
    pub id: String,
    /// The project that the Secret is scoped to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
}

/// An app's objects and the objects that their controllers created, down to Pods.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct TreeReply {
    /// Each node comes after its parent. The app's own objects have no parent.
    pub nodes: Vec<TreeNode>,
    /// The objects in the app's namespace that belong to no app. Absent unless the project has `orphanedResources`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orphaned: Option<Vec<ObjectKey>>,
    /// What could not be read, or did not fit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TreeNode {
    #[serde(flatten)]
    pub key: ObjectKey,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<ObjectKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<crate::Health>,
    /// The object's latest warning event, if it is not Healthy.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub warning: String,
    /// Why a Pod is not Healthy, if the cause is a common one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_problem: Option<PodProblem>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PodProblem {
    /// A container's image cannot be pulled.
    ImagePull,
    /// A container's configuration cannot be built, usually because a Secret or a ConfigMap is missing.
    ContainerConfig,
    /// No node can take the Pod.
    Unschedulable,
    /// A container has exited with an error, or keeps restarting.
    Crashed,
    /// The Pod is running, and is not ready.
    NotReady,
    /// A problem that a later release added.
    #[serde(untagged)]
    Other(String),
}

/// What merging a pull or merge request would do.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PreviewReply {
    /// The head commit of the pull request that was previewed.
    pub head: Revision,
    pub status: crate::CommitStatus,
    pub markdown: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ErrorReply {
    pub error: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
    /// Set if the request names something that does not exist.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_found: Option<NotFound>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NotFound {
    /// `app`, `set`, `project`, `cluster` or `registered repository`.
    pub kind: String,
    pub name: String,
}

impl ErrorReply {
    pub fn new(error: impl fmt::Display) -> Self {
        Self {
            error: crate::shorten(&error.to_string()),
            details: Vec::new(),
            not_found: None,
        }
    }

    pub fn not_found(kind: &str, name: impl fmt::Display) -> Self {
        let not_found = NotFound {
            kind: kind.to_owned(),
            name: crate::shorten(&name.to_string()),
        };
        Self {
            not_found: Some(not_found),
            ..Self::new(format!("there is no {kind} `{name}`"))
        }
    }
}
