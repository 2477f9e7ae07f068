//! What a subject has been asked to do. A request is stored before its wake-up is sent.

use coracle_protocol::{Timestamp, api::SyncRequest};
use serde::{Deserialize, Serialize};

use crate::{Digest, sync::Operation};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// Something that the subject depends on has changed. No one waits for an answer.
    Look,
    Command(Command),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    pub id: String,
    pub by: String,
    /// Past this it has failed and is never started, so a forgotten command cannot deploy days later.
    pub deadline: Timestamp,
    pub verb: Verb,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verb {
    Refresh {
        hard: bool,
    },
    Sync(SyncRequest),
    /// `held` stands for the very objects that the user was shown.
    ConfirmDeletion {
        held: Digest,
    },
}

/// How a command ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer {
    Done,
    Refused(String),
    Operation(Box<Operation>),
}

pub const NEVER_STARTED: &str = "no worker took the request before its deadline";
