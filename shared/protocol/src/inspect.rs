//! Bodies of the routes that look into an app or into Coracle itself: logs, restarts, deletions of single objects,
//! ancestry and `doctor`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ObjectKey, Revision};

/// Selects some of an app's objects. An absent field matches any value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ObjectFilter {
    pub group: Option<String>,
    /// The kind, matched case-insensitively.
    pub kind: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl ObjectFilter {
    pub fn matches(&self, key: &ObjectKey) -> bool {
        let fits = |wanted: &Option<String>, own: &str| wanted.as_ref().is_none_or(|wanted| wanted == own);
        self.kind
            .as_ref()
            .is_none_or(|kind| kind.eq_ignore_ascii_case(&key.kind))
            && fits(&self.group, &key.group)
            && fits(&self.namespace, &key.namespace)
            && fits(&self.name, &key.name)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LogsRequest {
    /// An X25519 public key in base64, generated for this request. The response is encrypted to it.
    pub public_key: String,
    /// Selects these Pods, or the Pods beneath these objects. The default is the failing Pod, or else all Pods.
    #[serde(default)]
    pub objects: ObjectFilter,
    /// The container to read. The default is the failing container, or else the Pod's default container.
    pub container: Option<String>,
    /// How many lines to return from each Pod, from 1 to 10,000.
    pub tail: u32,
    /// Return the logs from before the container's last restart.
    #[serde(default)]
    pub previous: bool,
}

impl LogsRequest {
    pub const MAX_TAIL: u32 = 10_000;
}

/// A [`LogsReply`] that only the requester can decrypt.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SealedLogs {
    /// Base64 of HPKE's encapsulated key and ciphertext (RFC 9180: X25519, HKDF-SHA256, AES-256-GCM; `info` is
    /// `coracle sealed record 1`). The plain text is JSON, compressed with zstd.
    pub sealed: String,
}

/// Container logs. The type has no `Debug`, because a log may contain secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct LogsReply {
    pub logs: Vec<ContainerLog>,
    /// What was left out.
    pub notices: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ContainerLog {
    pub namespace: String,
    pub pod: String,
    pub container: String,
    pub text: String,
    /// Why there is no text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RestartRequest {
    pub objects: ObjectFilter,
    /// Restart every matching workload. If false, the filter must match exactly one.
    pub all: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RestartReply {
    pub results: Vec<Restarted>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Restarted {
    #[serde(flatten)]
    pub key: ObjectKey,
    /// Why the workload was not restarted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Names one of an app's objects. `group` and `namespace` are needed only if several objects match.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteResourceRequest {
    /// The kind, matched case-insensitively.
    pub kind: String,
    pub name: String,
    pub group: Option<String>,
    pub namespace: Option<String>,
    /// Keep the object's dependents.
    #[serde(default)]
    pub orphan: bool,
    /// Delete the object even if it is protected, or if that can lose data.
    #[serde(default)]
    pub confirmed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeleteResourceReply {
    #[serde(flatten)]
    pub key: ObjectKey,
    /// Why the deletion needs `confirmed`. If this is set, nothing was deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<String>,
}

/// Asks whether a revision of the app has a commit in its history.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AncestryRequest {
    /// 7 to 40 hex digits.
    pub commit: String,
    /// The revision to check, with one comma-separated part for each source. The default is the app's target revision.
    pub descendant: Option<Revision>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct AncestryReply {
    /// The commit's full id. Absent if none of the app's repositories has the commit.
    pub commit: Option<Revision>,
    /// Whether the descendant is that commit, or comes after it.
    pub contained: bool,
    /// The permanent error that stops the app from being compared. Set only if no descendant was named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct DoctorReply {
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub check: Topic,
    /// The secret, repository, cluster or renderer that was checked.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub subject: String,
    pub status: CheckStatus,
    pub message: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub remedy: String,
}

/// What a check covers, in display order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Topic {
    Credentials,
    Api,
    Table,
    Worker,
    Secret,
    Sweep,
    DeadLetters,
    Repository,
    Webhook,
    Cluster,
    Rights,
    Renderer,
    /// A check that a later release added.
    #[serde(untagged)]
    Other(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CheckStatus {
    Passed,
    /// Coracle works, but not as well as it could.
    Warning,
    Failed,
    /// The check was not run. The message says why.
    Skipped,
}

impl Topic {
    pub fn is(self, status: CheckStatus, message: impl std::fmt::Display) -> Check {
        let message = crate::shorten(&message.to_string());
        Check {
            check: self,
            subject: String::new(),
            status,
            message,
            remedy: String::new(),
        }
    }
}

impl Check {
    pub fn of(self, subject: impl std::fmt::Display) -> Self {
        Self {
            subject: subject.to_string(),
            ..self
        }
    }

    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self {
            remedy: remedy.into(),
            ..self
        }
    }
}
