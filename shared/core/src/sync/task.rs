//! One thing that an operation does to one object.

use std::time::Duration;

use coracle_protocol::{Fault, HealthStatus, ObjectKey, ResourceResult, ResultCode, Timestamp, shorten};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PreflightExemptions;
use crate::{
    diff::{Present, Recreate},
    k8s::{
        ApiRejection, Warnings,
        kind::Kind,
        object::{
            hook::{Phase, Policy, Run},
            is_built_in, is_crd, is_namespace,
        },
    },
    util::digest::is_default,
};

/// How long a custom object's operator is given to write a status, before the sync goes on without one.
pub(crate) const STATUS_TIMEOUT: Duration = Duration::from_secs(20);
pub(super) const RECREATING: &str = "it is being deleted, to be created again";
/// How long an operator that reports no generation gets to withdraw its status after a change.
const STALE_STATUS_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub key: ObjectKey,
    pub api_version: String,
    pub phase: Phase,
    pub wave: i64,
    pub tier: Tier,
    pub action: Action,
    pub progress: Progress,
    /// When the task began to wait for its object to get a status, or a fresh one.
    #[serde(rename = "silentSince")]
    pub awaiting_status_since: Option<Timestamp>,
    /// Whether the task was handled in a step that ran out of time. The next step begins with the other tasks.
    pub visited: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// Whether another task may fix a refusal of this one, which is then retried for a while.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_fixable: bool,
    /// When the write of such a task was first refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused_since: Option<Timestamp>,
    /// The paths of the unknown fields of a new object or a hook, which are not applied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped_fields: Vec<String>,
    /// The API server's warnings about the task's write, or until then about its dry run.
    #[serde(default, skip_serializing_if = "Warnings::is_empty")]
    pub warnings: Warnings,
}

/// Why a task failed or kept its object, for the cases that code must tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    Degraded,
    PruningIsOff,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    /// Creates the destination namespace. It is not tracked, so it is never pruned.
    CreateNamespace,
    /// `absent` skips the first read. With `gate`, the object must be healthy before the next wave starts.
    Apply {
        absent: bool,
        #[serde(rename = "gate")]
        wait_for_health: bool,
        recreate: Recreate,
    },
    /// The object is in sync, but a later wave needs it healthy.
    Await,
    /// `index` is the hook's position in the render's hooks.
    Hook {
        index: usize,
        policy: Policy,
    },
    /// A `lingering` object was already being deleted. It delays only the prunes that must follow it.
    Prune {
        uid: String,
        lingering: bool,
    },
    Keep,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Progress {
    /// The task is to be dry-run before the operation's first write.
    Unchecked(PreflightExemptions),
    /// The dry run failed, and nothing in the operation could fix the error.
    Rejected(Fault),
    Pending,
    /// The task is pending. Its dry run failed with an error that an earlier task may fix.
    #[serde(rename = "doubtful")]
    PreflightDeferred(String),
    /// The write met a transient error, and will be sent again.
    Retrying(String),
    /// The object was deleted in order to be created again. This is finished even if the operation is interrupted.
    Recreating,
    /// The object is written, but not yet healthy or gone.
    Settling(String),
    /// The hook is running, and must not be interrupted.
    Running {
        until: Option<Timestamp>,
    },
    Done(String),
    /// The task is done, with a warning that its result could not be confirmed.
    Passed(String),
    Failed(Fault),
}

/// The order within a wave. The tasks of one tier run concurrently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Tier {
    /// Custom objects are pruned first, while their operator is still there to remove its finalizers.
    PruneCustom,
    Prune,
    Foundation,
    Config,
    Binding,
    Workload,
    Custom,
    /// Applied last, because a webhook that is not up yet would reject the other objects.
    Admission,
    PruneAfterCustom,
    PruneFoundation,
}

impl Tier {
    pub(super) fn to_apply(key: &ObjectKey) -> Self {
        match key.kind.as_str() {
            _ if is_namespace(key) || is_crd(key) => Self::Foundation,
            "AppProject" if key.group == Kind::GROUP => Self::Config,
            _ if !is_built_in(key) => Self::Custom,
            "NetworkPolicy"
            | "ResourceQuota"
            | "LimitRange"
            | "PodDisruptionBudget"
            | "ServiceAccount"
            | "Secret"
            | "ConfigMap"
            | "PersistentVolume"
            | "ClusterRole"
            | "Role"
            | "Service" => Self::Config,
            kind if kind.ends_with("Class") => Self::Config,
            "ClusterRoleBinding" | "RoleBinding" | "PersistentVolumeClaim" => Self::Binding,
            _ if ["admissionregistration.k8s.io", "apiregistration.k8s.io"].contains(&&*key.group) => Self::Admission,
            _ => Self::Workload,
        }
    }
}

impl From<ApiRejection> for Progress {
    fn from(rejection: ApiRejection) -> Self {
        match rejection {
            ApiRejection::Conflict(cause) | ApiRejection::Unavailable(cause) | ApiRejection::NotServed(cause) => {
                Self::Retrying(shorten(&cause))
            }
            ApiRejection::Invalid(_)
            | ApiRejection::InvalidFields { .. }
            | ApiRejection::SchemaMismatch(_)
            | ApiRejection::Blocked(_) => Self::Failed(rejection.into_fault()),
        }
    }
}

impl From<Option<Run>> for Progress {
    fn from(run: Option<Run>) -> Self {
        match run {
            None => Self::Failed(Fault::permanent(
                "it vanished before it ended, so its outcome is unknown",
            )),
            Some(Run::NotStarted(why)) => Self::Settling(shorten(&why)),
            Some(Run::Running { until }) => Self::Running { until },
            Some(Run::Succeeded) => Self::Done("the hook succeeded".into()),
            Some(Run::Failed(why)) => Self::Failed(Fault::permanent(why)),
        }
    }
}

impl Task {
    pub(super) fn new(key: &ObjectKey, api_version: &str, wave: i64, tier: Tier, action: Action) -> Self {
        Self {
            key: key.clone(),
            api_version: api_version.to_owned(),
            phase: Phase::Sync,
            wave,
            tier,
            action,
            progress: Progress::Pending,
            awaiting_status_since: None,
            visited: false,
            cause: None,
            is_fixable: false,
            refused_since: None,
            dropped_fields: Vec::new(),
            warnings: Warnings::default(),
        }
    }

    pub fn writes(&self) -> bool {
        !matches!(
            self.action,
            Action::Await | Action::Keep | Action::Prune { lingering: true, .. }
        )
    }

    pub fn is_hook(&self) -> bool {
        matches!(self.action, Action::Hook { .. })
    }

    pub fn is_prune(&self) -> bool {
        matches!(self.action, Action::Prune { .. })
    }

    pub(super) fn has_failed(&self) -> bool {
        matches!(self.progress, Progress::Failed(_))
    }

    pub fn is_done(&self) -> bool {
        matches!(self.progress, Progress::Done(_) | Progress::Passed(_))
    }

    /// Whether the task has been written, and is being watched.
    pub fn is_under_way(&self) -> bool {
        matches!(self.progress, Progress::Settling(_) | Progress::Running { .. })
    }

    pub(super) fn phase_and_wave(&self) -> (Phase, i64) {
        (self.phase, self.wave)
    }

    /// Returns the progress of a written task, given its `live` object.
    pub fn judge(&self, live: Option<&Present>) -> Progress {
        let health = live
            .filter(|live| !live.directives.ignore_health)
            .and_then(|live| live.health.as_ref());
        let health_message = || health.map_or_else(|| "it is still there".into(), |health| health.message.clone());
        let is_awaited = matches!(
            self.action,
            Action::Apply {
                wait_for_health: true,
                ..
            } | Action::Await
        );
        match (&self.action, live) {
            // The hooks in this Namespace keep their finalizers until the operation ends, so it cannot go before then.
            (Action::Prune { .. }, Some(live)) if self.phase == Phase::PostDelete && live.terminating => {
                Progress::Done("it is being deleted".into())
            }
            (Action::Prune { uid, .. }, Some(live)) if live.uid == *uid => Progress::Settling(health_message()),
            (Action::Prune { .. }, _) => Progress::Done("pruned".into()),
            (_, None) if is_awaited => {
                Progress::Failed(Fault::transient("it was deleted while the sync waited for it"))
            }
            // A CronJob's status is about its earlier runs, and it may be suspended on purpose.
            (_, Some(live)) if is_awaited && !self.key.is("batch", "CronJob") => {
                match health.map(|health| health.status) {
                    None | Some(HealthStatus::Healthy) => Progress::Done(self.success().into()),
                    Some(HealthStatus::Degraded) if !live.may_recover => {
                        Progress::Failed(Fault::permanent(format!("it is Degraded: {}", health_message())))
                    }
                    Some(_) => Progress::Settling(health_message()),
                }
            }
            _ => Progress::Done(self.success().into()),
        }
    }

    /// Updates the progress, giving a custom object some time to get a status. `expires` is set for a Job with a TTL.
    pub fn update(&mut self, live: Option<&Present>, expires: bool, now: Timestamp) {
        let gated = matches!(
            self.action,
            Action::Apply {
                wait_for_health: true,
                ..
            }
        );
        let is_change = matches!(self.action, Action::Apply { absent: false, .. });
        let gated_live = live.filter(|live| gated && !live.directives.ignore_health);
        let may_be_stale = is_change && gated_live.is_some_and(|live| live.lacks_generation && live.health.is_some());
        if may_be_stale && now.since(*self.awaiting_status_since.get_or_insert(now)) < STALE_STATUS_WAIT {
            self.progress = Progress::Settling("its status may be from before this change".into());
            return;
        }
        self.progress = match live {
            _ if gated_live.is_some_and(|live| live.no_status) => {
                if now.since(*self.awaiting_status_since.get_or_insert(now)) < STATUS_TIMEOUT {
                    Progress::Settling("its operator has written no status yet".into())
                } else {
                    Progress::Passed(format!("no status was written within {} s", STATUS_TIMEOUT.as_secs()))
                }
            }
            None if expires => Progress::Passed("its TTL removed it before its result was read".into()),
            _ => self.judge(live),
        };
        // An object that exists fails its task only by being Degraded.
        self.cause = (live.is_some() && self.has_failed()).then_some(Cause::Degraded);
    }

    fn success(&self) -> &'static str {
        match self.action {
            Action::CreateNamespace | Action::Apply { absent: true, .. } => "created",
            Action::Apply { .. } => "configured",
            _ => "unchanged",
        }
    }

    /// Finishes the task of a dry run, with a message that says what it would have done.
    pub fn mark_dry_run(&mut self) {
        let what = match self.action {
            Action::Prune { .. } => "pruned",
            Action::Hook { .. } => "run",
            Action::CreateNamespace => "created if it is absent",
            _ => self.success(),
        };
        match &self.progress {
            _ if self.is_done() || self.phase == Phase::SyncFail => {}
            Progress::PreflightDeferred(cause) => {
                self.progress = Progress::Done(shorten(&format!(
                    "would be {what}, if an earlier part of the sync fixes this: {cause}"
                )));
            }
            _ => self.progress = Progress::Done(format!("would be {what}")),
        }
    }

    /// Returns the task's result for the status, or `None` for a SyncFail hook that was not needed.
    pub fn result(&self) -> Option<ResourceResult> {
        let (status, message) = match (&self.progress, &self.action) {
            (Progress::Unchecked(_) | Progress::Pending, _) if self.phase == Phase::SyncFail => return None,
            (Progress::Unchecked(_) | Progress::Pending | Progress::PreflightDeferred(_), _) => {
                (ResultCode::Pending, "")
            }
            (Progress::Recreating, _) => (ResultCode::Pending, RECREATING),
            (Progress::Running { .. }, _) => (ResultCode::Pending, "the hook is running"),
            (Progress::Retrying(message) | Progress::Settling(message), _) => (ResultCode::Pending, &**message),
            (Progress::Failed(fault) | Progress::Rejected(fault), _) => (ResultCode::SyncFailed, &*fault.message),
            (Progress::Done(message), Action::Prune { .. }) => (ResultCode::Pruned, &**message),
            (Progress::Done(message), Action::Keep) => (ResultCode::PruneSkipped, &**message),
            (Progress::Done(message) | Progress::Passed(message), _) => (ResultCode::Synced, &**message),
        };
        let sync_phase = self.phase.name().to_owned();
        let hook_type = self.is_hook().then(|| sync_phase.clone());
        Some(ResourceResult {
            key: self.key.clone(),
            status,
            message: self.warnings.appended_to(message),
            hook_type,
            sync_phase,
            sync_wave: self.wave,
            requires_pruning: self.cause == Some(Cause::PruningIsOff),
        })
    }

    /// Cancels a prune, and records why the object is kept.
    pub fn keep(&mut self, reason: &str) {
        self.action = Action::Keep;
        self.progress = Progress::Done(reason.to_owned());
    }
}
