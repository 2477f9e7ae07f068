//! Bodies of the HTTP API.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Application, Commit, ObjectKey, OperationState, SyncStatus, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ApplyRequest {
    pub documents: Vec<Document>,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Document {
    /// Where it was read from, for messages.
    #[serde(default)]
    pub origin: String,
    pub object: Value,
}

/// The object may be a Secret.
impl std::fmt::Debug for Document {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Document").field("origin", &self.origin).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApplyReply {
    pub results: Vec<Applied>,
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Applied {
    pub kind: String,
    pub name: String,
    pub change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    Created,
    Configured,
    Unchanged,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApplicationPage {
    pub items: Vec<Application>,
    /// Pass it as `continue` to get the next page.
    #[serde(rename = "continue", skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RefreshRequest {
    /// Render again and dry-run every object, trusting nothing remembered.
    pub hard: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct SyncRequest {
    pub prune: bool,
}

/// A request is stored, and will be answered or have failed by its deadline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Accepted {
    pub id: String,
    pub deadline: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestStatus {
    pub done: bool,
    /// Why it ended without being carried out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation_state: Option<OperationState>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DiffReply {
    pub revision: Option<Commit>,
    /// `Unknown` if some object could not be compared, so that the items are not the whole difference.
    pub status: SyncStatus,
    pub items: Vec<ObjectDiff>,
}

/// One object that differs, with Secret values masked. A side is absent where the object is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectDiff {
    #[serde(flatten)]
    pub key: ObjectKey,
    pub live: Option<Value>,
    pub target: Option<Value>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RepositoryStatus {
    pub repo: String,
    pub has_credential: bool,
    /// Whether any app follows it.
    pub in_use: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checked_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_webhook_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ErrorReply {
    pub error: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
}
