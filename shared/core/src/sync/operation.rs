//! An operation: a small stored state machine that applies one fixed render.

use std::{collections::BTreeSet, time::Duration};

use coracle_protocol::{
    ClusterKey, CommitNote, Initiator, ObjectKey, OperationOrigin, OperationPhase, OperationState, Reason, Revision,
    SyncResult, Timestamp, api::Selector, shorten,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Action, IN_DOUBT_WINDOW, Progress, Task};
use crate::{
    Digest,
    diff::Snapshot,
    k8s::object::hook::{Phase, mark},
    util::{Blob, Sealed, digest::is_default, reply::bound_results},
};

/// The most commands that can join an operation. This bounds the record, and the transaction that answers them.
pub(crate) const MAX_JOINED: usize = 16;
/// Extra time to read the result of a hook that was stopped by its own deadline.
const HOOK_GRACE: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Operation {
    pub id: String,
    #[serde(rename = "purpose")]
    pub kind: OperationKind,
    #[serde(rename = "scope")]
    pub flags: SyncFlags,
    pub initiator: Initiator,
    /// The ids of the commands that wait for the operation to end.
    pub commands: Vec<String>,
    pub revision: Option<Revision>,
    /// The last commit up to `revision` that changed the app.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitNote>,
    pub cluster: Option<ClusterKey>,
    /// The digest of Git's render when the operation began. The operation applies it, unless it is a revision override.
    pub render: Digest,
    /// The digest of the render and the sync policy, by which automatic sync recognises the same work.
    pub intent: Digest,
    /// Whether the plan could read every object.
    pub complete: bool,
    pub has_hooks: bool,
    /// Whether the operation is waiting for the app's dependencies, and so has written nothing.
    #[serde(rename = "gated", default)]
    pub waits_for_dependencies: bool,
    /// Whether the last wait was unrelated to the render: a pause, a sync window, earlier hooks or an outage.
    #[serde(default)]
    pub halted: bool,
    /// Until this time, an in-doubt write may still create a hook of these phases.
    #[serde(rename = "unsure")]
    pub in_doubt: Option<(Timestamp, BTreeSet<Phase>)>,
    pub retry_count: u32,
    pub started_at: Timestamp,
    pub deadline: Timestamp,
    pub snapshot: Option<Blob<Sealed<Snapshot>>>,
    pub tasks: Option<Blob<Vec<Task>>>,
    #[serde(rename = "stage")]
    pub status: OperationStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OperationKind {
    Sync {
        prune: bool,
    },
    /// Undoes drift. A heal waits only for objects that it wrote, and adds no history entry.
    Heal {
        prune: bool,
    },
    /// Prunes the objects that were held for confirmation.
    Confirm,
    /// Deletes the app's objects, before the app itself is removed.
    Delete {
        confirmed: bool,
    },
}

/// How an operation differs from an ordinary sync.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct SyncFlags {
    pub force: bool,
    pub dry_run: bool,
    /// If not empty, only these objects are synced, and no hooks run.
    pub only: Vec<Selector>,
    /// Whether the operation applies a revision other than the app's `targetRevision`.
    #[serde(rename = "detour")]
    pub revision_override: bool,
    /// Whether the operation only undoes late writes.
    #[serde(rename = "late")]
    pub repairs_late_write: bool,
    /// Whether this is an automatic rollback to the last Healthy render. It runs no hooks.
    #[serde(rename = "rollback")]
    pub is_auto_rollback: bool,
    /// Whether this is a rollback that rendered the old revision again, because it had no stored render to use.
    #[serde(skip_serializing_if = "is_default")]
    pub is_rendered_again: bool,
}

impl SyncFlags {
    pub fn covers(&self, key: &ObjectKey) -> bool {
        self.only.is_empty() || self.only.iter().any(|selector| selector.matches(key))
    }

    /// Whether a success means that the whole app is deployed.
    pub fn is_whole(&self) -> bool {
        !self.dry_run && self.only.is_empty() && !self.repairs_late_write
    }

    /// Adds what a user must know about these flags to the message of an operation that has ended.
    fn qualify(&self, mut message: String) -> String {
        if self.dry_run {
            message.insert_str(0, "dry run: ");
        }
        if self.is_rendered_again {
            message.push_str("; the revision was rendered again, because no stored render could be used");
        }
        message
    }
}

/// A hook of an ended operation, kept until Coracle's finalizer is removed and the hook's delete policy is applied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PendingHookCleanup {
    pub cluster: ClusterKey,
    pub key: ObjectKey,
    pub api_version: String,
    pub mark: String,
    pub delete: bool,
    /// Whether to delete the hook even if it is running. Only `terminate-op` sets this.
    #[serde(default)]
    pub kill: bool,
    /// Until this time a late write may create the hook, so it is watched for, and is kept once it has run.
    pub until: Option<Timestamp>,
}

impl OperationKind {
    pub fn is_confirmed(self) -> bool {
        matches!(self, Self::Confirm | Self::Delete { confirmed: true })
    }

    pub(crate) fn is_sync(self) -> bool {
        matches!(self, Self::Sync { .. })
    }

    pub fn applies(self) -> bool {
        matches!(self, Self::Sync { .. } | Self::Heal { .. })
    }

    pub fn prunes(self) -> bool {
        matches!(
            self,
            Self::Sync { prune: true } | Self::Heal { prune: true } | Self::Delete { .. }
        )
    }

    pub fn deletes_app(self) -> bool {
        matches!(self, Self::Delete { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OperationStatus {
    Working,
    Waiting {
        on: String,
        retrying: bool,
        since: Timestamp,
    },
    Ended {
        at: Timestamp,
        outcome: Outcome,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    /// `None` on success.
    pub reason: Option<Reason>,
    pub message: String,
    /// Whether the same render may succeed later, with no new commit.
    #[serde(rename = "passing")]
    pub transient: bool,
    pub warning: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandConflict {
    /// The operation is already doing what the command asks.
    Join,
    Supersede,
    Queue,
    Refuse(&'static str),
}

impl Outcome {
    pub fn success(message: String) -> Self {
        Self {
            reason: None,
            message,
            transient: false,
            warning: None,
        }
    }

    pub fn failure(reason: Reason, message: &str) -> Self {
        Self {
            reason: Some(reason),
            message: shorten(message),
            transient: false,
            warning: None,
        }
    }

    /// An interrupted sync is not a failure. A sync that a user terminated is, so it does not start again.
    pub(crate) fn is_interruption(&self) -> bool {
        self.reason == Some(Reason::Superseded) || (self.reason == Some(Reason::Terminated) && self.transient)
    }
}

impl Operation {
    pub fn outcome(&self) -> Option<&Outcome> {
        match &self.status {
            OperationStatus::Ended { outcome, .. } => Some(outcome),
            OperationStatus::Working | OperationStatus::Waiting { .. } => None,
        }
    }

    /// Returns the outcome if the operation is past its deadline. The status shows it even before a worker saves it.
    pub fn timed_out(&self, now: Timestamp) -> Option<Outcome> {
        let (message, transient) = match &self.status {
            _ if now < self.deadline => return None,
            OperationStatus::Ended { .. } => return None,
            OperationStatus::Working => ("timed out before all of its work was done".to_owned(), true),
            OperationStatus::Waiting { on, retrying, .. } => (format!("timed out waiting for {on}"), *retrying),
        };
        Some(Outcome {
            transient,
            ..Outcome::failure(Reason::TimedOut, &message)
        })
    }

    pub fn wait(&mut self, on: &str, retrying: bool, now: Timestamp) {
        let since = if let OperationStatus::Waiting { since, .. } = self.status {
            since
        } else {
            now
        };
        self.status = OperationStatus::Waiting {
            on: shorten(on),
            retrying,
            since,
        };
    }

    /// Whether the operation has waited for at least `limit` with no progress. A running hook counts as progress.
    pub fn is_stalled(&self, tasks: &[Task], limit: Duration, now: Timestamp) -> bool {
        let has_waited = matches!(self.status, OperationStatus::Waiting { since, .. } if now.since(since) >= limit);
        has_waited
            && !tasks
                .iter()
                .any(|task| matches!(task.progress, Progress::Running { .. } | Progress::Recreating))
    }

    pub fn halt(&mut self, on: &str, now: Timestamp) {
        self.wait(on, true, now);
        self.halted = true;
    }

    /// Whether a worker may still be writing. `terminate-op` ends an operation without the worker knowing.
    pub fn may_be_writing(&self, now: Timestamp) -> bool {
        !self.flags.dry_run
            && match &self.status {
                OperationStatus::Ended { at, outcome } => {
                    matches!(outcome.reason, Some(Reason::Terminated | Reason::TimedOut))
                        && now.since(*at) < IN_DOUBT_WINDOW
                }
                OperationStatus::Working | OperationStatus::Waiting { .. } => true,
            }
    }

    pub fn mark_in_doubt(&mut self, task: &Task, now: Timestamp) {
        if task.is_hook() {
            let mut phases = self.in_doubt.take().map(|(_, phases)| phases).unwrap_or_default();
            phases.insert(task.phase);
            self.in_doubt = Some((now + IN_DOUBT_WINDOW, phases));
        }
    }

    /// Whether the operation started automatically. An automatic retry of a manual sync counts.
    pub fn is_automatic(&self) -> bool {
        self.initiator.automated || (self.retry_count > 0 && !self.kind.deletes_app())
    }

    /// Extends the deadline to cover the `activeDeadlineSeconds` of each running hook.
    pub fn extend_deadline_for_hooks(&mut self, tasks: &[Task]) {
        for task in tasks {
            if let Progress::Running { until: Some(until) } = task.progress {
                self.deadline = self.deadline.max(until + HOOK_GRACE);
            }
        }
    }

    /// Returns the hooks to clean up. All are listed, because a step may have created one and crashed before saving.
    pub fn pending_hooks(&self, tasks: &[Task], outcome: &Outcome) -> Vec<PendingHookCleanup> {
        let pending_hook = |task: &Task| {
            let Action::Hook { policy, .. } = task.action else {
                return None;
            };
            let succeeded = if task.phase == Phase::SyncFail {
                task.is_done()
            } else {
                outcome.reason.is_none()
            };
            Some(PendingHookCleanup {
                cluster: self.cluster.clone()?,
                key: task.key.clone(),
                api_version: task.api_version.clone(),
                mark: mark(&self.id, task.phase),
                delete: if succeeded {
                    policy.on_success
                } else {
                    policy.on_failure
                },
                kill: false,
                until: self
                    .in_doubt
                    .as_ref()
                    .filter(|(_, phases)| phases.contains(&task.phase))
                    .map(|(until, _)| *until),
            })
        };
        tasks.iter().filter_map(pending_hook).collect()
    }

    /// Decides what to do with a command that arrives during this operation. `render` is Git's render, if it is known.
    pub fn conflict_with(
        &self,
        kind: OperationKind,
        flags: &SyncFlags,
        render: Option<&Digest>,
        paused: bool,
    ) -> CommandConflict {
        let frozen = paused && self.is_automatic();
        let deploys = kind.applies() && !flags.dry_run;
        let same =
            self.kind == kind && self.flags == *flags && !flags.revision_override && render == Some(&self.render);
        let outdated = flags.revision_override || render.is_some_and(|render| *render != self.render);
        match self.status {
            _ if frozen && !deploys => {
                CommandConflict::Refuse("a paused operation is in the way: resume the app, or sync it, first")
            }
            _ if frozen => CommandConflict::Supersede,
            _ if same && self.commands.len() < MAX_JOINED => CommandConflict::Join,
            OperationStatus::Waiting { .. } if outdated && deploys => CommandConflict::Supersede,
            _ => CommandConflict::Queue,
        }
    }

    pub fn state(&self, tasks: &[Task], now: Timestamp) -> OperationState {
        let status = self
            .timed_out(now)
            .map_or(self.status.clone(), |outcome| OperationStatus::Ended {
                at: self.deadline,
                outcome,
            });
        let (phase, message, reason, finished_at) = match status {
            OperationStatus::Working => (OperationPhase::Running, "working".to_owned(), None, None),
            OperationStatus::Waiting { on, .. } => (
                OperationPhase::Running,
                format!("waiting until {} for {on}", self.deadline),
                None,
                None,
            ),
            OperationStatus::Ended {
                at,
                outcome: Outcome { reason, message, .. },
            } => {
                let phase = match reason {
                    None => OperationPhase::Succeeded,
                    Some(Reason::ComparisonFailed) => OperationPhase::Error,
                    Some(_) => OperationPhase::Failed,
                };
                (phase, self.flags.qualify(message), reason, Some(at))
            }
        };
        let mut resources = tasks.iter().filter_map(Task::result).collect();
        let omitted = Some(bound_results(&mut resources)).filter(|omitted| *omitted > 0);
        let (revision, revisions) = self.revision.as_ref().map(Revision::shown).unzip();
        OperationState {
            id: self.id.clone(),
            phase,
            message,
            reason,
            operation: OperationOrigin {
                initiated_by: self.initiator.clone(),
            },
            started_at: self.started_at,
            deadline: self.deadline,
            finished_at,
            retry_count: self.retry_count,
            dry_run: self.flags.dry_run,
            sync_result: SyncResult {
                revision,
                revisions: revisions.unwrap_or_default(),
                resources,
                omitted,
            },
        }
    }
}

/// When a running operation must end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Interruption {
    Now(Outcome),
    /// End only after this long with no progress. Otherwise a stream of commits would let no sync finish.
    IfStalled(Outcome, Duration),
}
