//! The requests in a subject's inbox. A request is stored before the message that wakes the subject is sent.

use coracle_protocol::{
    AppName, ClusterKey, ObjectKey, Timestamp,
    api::SyncRequest,
    inspect::{AncestryRequest, DeleteResourceRequest, LogsRequest, RestartRequest},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Digest,
    spec::RepositoryDefinition,
    sync::Operation,
    util::{Blob, Sealed},
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// Something that the subject depends on has changed. No one waits for an answer.
    #[serde(rename = "look")]
    Recheck,
    Command(Command),
    /// The app's ApplicationSet has written its definition. The app reports other edits to the set.
    Generated,
    /// A drift check found objects in this cluster with the same names as objects that the app had pruned.
    Reappeared(ClusterKey, Vec<ObjectKey>),
}

impl Request {
    pub fn is_rollback(&self) -> bool {
        matches!(self, Self::Command(Command { kind: CommandKind::Sync(sync), .. }) if sync.rollback.is_some())
    }

    /// Whether the request is a command whose deadline has not passed.
    pub fn may_wait(&self, now: Timestamp) -> bool {
        matches!(self, Self::Command(command) if now < command.deadline)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Command {
    pub id: String,
    pub by: String,
    /// After this time the command fails without starting, so a forgotten command cannot deploy days later.
    pub deadline: Timestamp,
    #[serde(rename = "verb")]
    pub kind: CommandKind,
    /// Whether a step has seen the command, and left it to wait for the running operation or comparison.
    pub queued: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum CommandKind {
    Refresh {
        hard: bool,
    },
    Sync(SyncRequest),
    /// Compares another revision, or objects that the user rendered, and changes nothing.
    Diff {
        revision: Option<String>,
        objects: Option<Blob<Sealed<Vec<Value>>>>,
        #[serde(rename = "concealed", default)]
        mask_values: bool,
    },
    Manifests {
        revision: Option<String>,
    },
    /// Asks what this ApplicationSet manifest would generate. The ApplicationSet need not be stored.
    Generate {
        manifest: Value,
    },
    /// `held` is the digest of the exact objects that the user was shown.
    ConfirmDeletion {
        held: Digest,
    },
    Inspect(Box<QueryKind>),
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum QueryKind {
    Tree {
        app: AppName,
    },
    Logs {
        app: AppName,
        request: LogsRequest,
    },
    /// Every retry writes the same time, `at`.
    Restart {
        app: AppName,
        request: RestartRequest,
        at: Timestamp,
    },
    /// `key` and `uid` identify the object that `request` matched when it was made.
    DeleteResource {
        app: AppName,
        request: DeleteResourceRequest,
        key: ObjectKey,
        uid: String,
    },
    Ancestry {
        app: AppName,
        request: AncestryRequest,
    },
    Doctor,
    /// Asks whether an app that is not stored yet can be rendered.
    ValidateApp {
        manifest: Value,
    },
    /// Asks whether a repository that is not stored yet can be read.
    ValidateRepository {
        repository: Box<RepositoryDefinition>,
    },
}

/// How a command ended.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Answer {
    Done,
    Refused(String),
    /// A result with its secrets already masked.
    Data(Blob<Value>),
    Operation(Box<Operation>),
}

/// A command's minimum timeout. It outlasts a lost queue message and a dead worker's lease.
pub const COMMAND_TIMEOUT: std::time::Duration = std::time::Duration::from_mins(3);
pub const NEVER_STARTED: &str = "no worker could take the request before its deadline";
