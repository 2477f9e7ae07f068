//! One thing that an operation does to one object.

use coracle_protocol::{Fault, HealthStatus, ObjectKey, ResourceResult, ResultCode};
use serde::{Deserialize, Serialize};

use crate::{
    comparison::{Present, Refusal},
    object::{is_built_in, is_crd, is_namespace},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub key: ObjectKey,
    pub api_version: String,
    pub wave: i64,
    pub tier: Tier,
    pub action: Action,
    pub progress: Progress,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    /// The destination's namespace. It is not tracked, so it is never pruned.
    CreateNamespace,
    /// `absent` spares the first read. With `gate`, the object must be healthy before what follows it.
    Apply {
        absent: bool,
        gate: bool,
    },
    /// The object is in sync, but a later wave needs it healthy.
    Await,
    /// A `lingering` one was already being deleted. It holds up only the prunes that must follow it.
    Prune {
        uid: String,
        lingering: bool,
    },
    Keep,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Progress {
    Pending,
    /// The write met a fault that should pass, and will be sent again.
    Retrying(String),
    /// Written, and not yet healthy or gone.
    Settling(String),
    Done(String),
    Failed(Fault),
}

/// The order within a wave. The tasks of one tier run side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Tier {
    /// Custom objects go first, while their operator is still there to remove its finalizers.
    PruneCustom,
    Prune,
    Foundation,
    Config,
    Binding,
    Workload,
    Custom,
    /// Last, since a webhook that is not up yet would refuse the rest.
    Admission,
    PruneAfterCustom,
    PruneFoundation,
}

impl Tier {
    pub(super) fn to_apply(key: &ObjectKey) -> Self {
        match key.kind.as_str() {
            _ if is_namespace(key) || is_crd(key) => Self::Foundation,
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

impl From<Refusal> for Progress {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Conflict(cause) | Refusal::Unavailable(cause) => Self::Retrying(coracle_protocol::shorten(&cause)),
            Refusal::Invalid(_) | Refusal::Blocked(_) => Self::Failed(refusal.into_fault()),
        }
    }
}

impl Task {
    pub fn writes(&self) -> bool {
        matches!(self.action, Action::CreateNamespace | Action::Apply { .. } | Action::Prune { lingering: false, .. })
    }

    pub(super) fn is_done(&self) -> bool {
        matches!(self.progress, Progress::Done(_))
    }

    /// Where the task stands, now that it is written and the object is found like this.
    pub fn judge(&self, live: Option<&Present>) -> Progress {
        let health = live.filter(|live| !live.directives.ignore_health).and_then(|live| live.health.as_ref());
        let said = || health.map_or_else(|| "it is still there".into(), |health| health.message.clone());
        match (&self.action, live) {
            (Action::Prune { uid, .. }, Some(live)) if live.uid == *uid => Progress::Settling(said()),
            (Action::Prune { .. }, _) => Progress::Done("pruned".into()),
            (Action::Apply { gate: true, .. } | Action::Await, None) => {
                Progress::Failed(Fault::passing("it was deleted while the sync waited for it"))
            }
            (Action::Apply { gate: true, .. } | Action::Await, Some(_)) => match health.map(|health| health.status) {
                None | Some(HealthStatus::Healthy) => Progress::Done(self.success().into()),
                Some(HealthStatus::Degraded) => Progress::Failed(Fault::lasting(format!("{DEGRADED}{}", said()))),
                Some(_) => Progress::Settling(said()),
            },
            _ => Progress::Done(self.success().into()),
        }
    }

    fn success(&self) -> &'static str {
        match self.action {
            Action::CreateNamespace | Action::Apply { absent: true, .. } => "created",
            Action::Apply { .. } => "configured",
            _ => "unchanged",
        }
    }

    pub fn result(&self) -> ResourceResult {
        let (status, message) = match (&self.progress, &self.action) {
            (Progress::Pending, _) => (ResultCode::Pending, ""),
            (Progress::Retrying(message) | Progress::Settling(message), _) => (ResultCode::Pending, &**message),
            (Progress::Failed(fault), _) => (ResultCode::SyncFailed, &*fault.message),
            (Progress::Done(message), Action::Prune { .. }) => (ResultCode::Pruned, &**message),
            (Progress::Done(message), Action::Keep) => (ResultCode::PruneSkipped, &**message),
            (Progress::Done(message), _) => (ResultCode::Synced, &**message),
        };
        ResourceResult { key: self.key.clone(), status, message: message.to_owned() }
    }

    /// Turns a prune into a refusal to prune, when a last look finds a reason.
    pub fn keep(&mut self, reason: &str) {
        (self.action, self.progress) = (Action::Keep, Progress::Done(reason.to_owned()));
    }
}

pub(super) const DEGRADED: &str = "it is Degraded: ";
