//! An operation: a small saved state machine over one frozen render.

use coracle_protocol::{
    ClusterKey, Commit, Initiator, OperationOrigin, OperationPhase, OperationState, Reason, SyncResult, Timestamp,
    shorten,
};
use serde::{Deserialize, Serialize};

use super::Task;
use crate::{
    Digest,
    records::{Blob, Sealed, Snapshot},
};

/// Bounds the record, and the transaction that answers them all.
const MAX_JOINED: usize = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    pub id: String,
    pub purpose: Purpose,
    pub initiator: Initiator,
    /// The commands that wait for its end.
    pub commands: Vec<String>,
    pub revision: Option<Commit>,
    pub cluster: Option<ClusterKey>,
    /// Stands for the render that it applies.
    pub render: Digest,
    /// Stands for the render and the policy, as automation knows them.
    pub intent: Digest,
    /// Whether its plan saw every object.
    pub complete: bool,
    pub retry_count: u32,
    pub started_at: Timestamp,
    pub deadline: Timestamp,
    pub snapshot: Option<Blob<Sealed<Snapshot>>>,
    pub tasks: Option<Blob<Vec<Task>>>,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Purpose {
    Sync {
        prune: bool,
    },
    /// Undoes drift. It waits for nothing that it did not write, and adds no history.
    Heal {
        prune: bool,
    },
    /// Prunes the objects that were held for confirmation.
    Confirm,
    /// Deletes the app's objects before the app.
    Delete {
        confirmed: bool,
    },
}

impl Purpose {
    pub fn applies(self) -> bool {
        matches!(self, Self::Sync { .. } | Self::Heal { .. })
    }

    pub fn prunes(self) -> bool {
        matches!(self, Self::Sync { prune: true } | Self::Heal { prune: true } | Self::Delete { .. })
    }

    pub fn deletes_app(self) -> bool {
        matches!(self, Self::Delete { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    Working,
    Waiting { on: String, retrying: bool, since: Timestamp },
    Ended { at: Timestamp, outcome: Outcome },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// `None` on success.
    pub reason: Option<Reason>,
    pub message: String,
    /// Whether the same render may succeed later, with no new commit.
    pub passing: bool,
}

impl Outcome {
    pub fn success(message: String) -> Self {
        Self { reason: None, message, passing: false }
    }

    pub fn failure(reason: Reason, message: &str) -> Self {
        Self { reason: Some(reason), message: shorten(message), passing: false }
    }
}

impl Operation {
    pub fn outcome(&self) -> Option<&Outcome> {
        match &self.stage {
            Stage::Ended { outcome, .. } => Some(outcome),
            Stage::Working | Stage::Waiting { .. } => None,
        }
    }

    /// How it ends if it is past its deadline. Workers save this, and readers see it whether or not one did.
    pub fn timed_out(&self, now: Timestamp) -> Option<Outcome> {
        let (message, passing) = match &self.stage {
            _ if now < self.deadline => return None,
            Stage::Ended { .. } => return None,
            Stage::Working => ("timed out before all of its work was done".to_owned(), true),
            Stage::Waiting { on, retrying, .. } => (format!("timed out waiting for {on}"), *retrying),
        };
        Some(Outcome { passing, ..Outcome::failure(Reason::TimedOut, &message) })
    }

    pub fn wait(&mut self, on: &str, retrying: bool, now: Timestamp) {
        let since = if let Stage::Waiting { since, .. } = self.stage { since } else { now };
        self.stage = Stage::Waiting { on: shorten(on), retrying, since };
    }

    /// Whether a command that asks to sync `render` makes this operation pointless.
    pub fn is_outdated_by(&self, render: &Digest) -> bool {
        self.render != *render && !self.purpose.deletes_app()
    }

    /// Lets a command share this operation, if it is doing just what the command asks.
    pub fn join(&mut self, command: &str, purpose: Purpose, render: &Digest) -> bool {
        let joins = self.purpose == purpose && self.render == *render && self.commands.len() < MAX_JOINED;
        if joins {
            self.commands.push(command.to_owned());
        }
        joins
    }

    pub fn state(&self, tasks: &[Task], now: Timestamp) -> OperationState {
        let stage =
            self.timed_out(now).map_or(self.stage.clone(), |outcome| Stage::Ended { at: self.deadline, outcome });
        let (phase, message, reason, finished_at) = match stage {
            Stage::Working => (OperationPhase::Running, "applying".to_owned(), None, None),
            Stage::Waiting { on, .. } => {
                (OperationPhase::Running, format!("waiting until {} for {on}", self.deadline), None, None)
            }
            Stage::Ended { at, outcome: Outcome { reason, message, .. } } => {
                let phase = match reason {
                    None => OperationPhase::Succeeded,
                    Some(Reason::ComparisonFailed) => OperationPhase::Error,
                    Some(_) => OperationPhase::Failed,
                };
                (phase, message, reason, Some(at))
            }
        };
        OperationState {
            id: self.id.clone(),
            phase,
            message,
            reason,
            operation: OperationOrigin { initiated_by: self.initiator.clone() },
            started_at: self.started_at,
            deadline: self.deadline,
            finished_at,
            retry_count: self.retry_count,
            sync_result: SyncResult {
                revision: self.revision.clone(),
                resources: tasks.iter().map(Task::result).collect(),
            },
        }
    }
}
