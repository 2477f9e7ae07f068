//! Hooks: objects that are created once in an operation, at one of its phases.

use std::{collections::BTreeSet, time::Duration};

use coracle_protocol::{AppName, Health, HealthStatus, ObjectKey, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Directives, Manifest, Placement, is_built_in, origin::Origin, outgoing::pinned, stores_data, tracking};
use crate::{
    Json,
    k8s::{Propagation, SyncOptions, health},
    util::json::words,
};

const ARGO_HOOK: &str = "argocd.argoproj.io/hook";
const HELM_HOOK: &str = "helm.sh/hook";
/// The finalizer has Argo CD's name, so that either tool can clean up the other's hooks.
const FINALIZER: &str = "argocd.argoproj.io/hook-finalizer";
/// The annotation that records which operation and phase created a hook, so that a retried step does not create it
/// again.
pub(super) const MARK: &str = "coracle/operation";

/// The phases of an operation, in the order in which they run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    PreDelete,
    PreSync,
    #[default]
    Sync,
    PostSync,
    PostDelete,
    SyncFail,
}

impl Phase {
    /// Argo CD's name for the phase. It is part of the names and annotations of hooks in the cluster.
    pub fn name(self) -> &'static str {
        match self {
            Self::PreDelete => "PreDelete",
            Self::PreSync => "PreSync",
            Self::Sync => "Sync",
            Self::PostSync => "PostSync",
            Self::PostDelete => "PostDelete",
            Self::SyncFail => "SyncFail",
        }
    }
}

/// When a hook runs: a phase and, for Helm hooks, whether on the first install or on an upgrade.
pub type Event = (Phase, Option<Release>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    Install,
    Upgrade,
}

/// When a hook is deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    pub before_creation: bool,
    pub on_success: bool,
    pub on_failure: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Resource,
    Hook { events: BTreeSet<Event>, policy: Policy },
    Skipped,
}

impl Role {
    /// Argo CD's annotation overrides Helm's on the same object.
    pub(crate) fn of(object: &Value) -> Result<Self, String> {
        let name = if words(object.annotation(ARGO_HOOK)).next().is_some() {
            ARGO_HOOK
        } else {
            HELM_HOOK
        };
        let mut events = BTreeSet::new();
        let mut skipped = false;
        for word in words(object.annotation(name)) {
            events.insert(match (name, word) {
                (ARGO_HOOK, "PreSync") => (Phase::PreSync, None),
                (ARGO_HOOK, "Sync") => (Phase::Sync, None),
                (ARGO_HOOK, "PostSync") => (Phase::PostSync, None),
                (ARGO_HOOK, "SyncFail") => (Phase::SyncFail, None),
                (ARGO_HOOK, "PreDelete") | (HELM_HOOK, "pre-delete") => (Phase::PreDelete, None),
                (ARGO_HOOK, "PostDelete") | (HELM_HOOK, "post-delete") => (Phase::PostDelete, None),
                (HELM_HOOK, "pre-install") => (Phase::PreSync, Some(Release::Install)),
                (HELM_HOOK, "pre-upgrade") => (Phase::PreSync, Some(Release::Upgrade)),
                (HELM_HOOK, "post-install") => (Phase::PostSync, Some(Release::Install)),
                (HELM_HOOK, "post-upgrade") => (Phase::PostSync, Some(Release::Upgrade)),
                (HELM_HOOK, "crd-install") => return Ok(Self::Resource),
                (ARGO_HOOK, "Skip")
                | (HELM_HOOK, "test" | "test-success" | "test-failure" | "pre-rollback" | "post-rollback") => {
                    skipped = true;
                    continue;
                }
                _ => return Err(format!("`{name}: {word}` is not a hook")),
            });
        }
        Ok(match events.is_empty() {
            true if skipped => Self::Skipped,
            true => Self::Resource,
            false => Self::Hook {
                events,
                policy: policy(object)?,
            },
        })
    }
}

fn policy(object: &Value) -> Result<Policy, String> {
    let mut policy = Policy::default();
    for name in ["argocd.argoproj.io/hook-delete-policy", "helm.sh/hook-delete-policy"] {
        for word in words(object.annotation(name)) {
            match word {
                "BeforeHookCreation" | "before-hook-creation" => policy.before_creation = true,
                "HookSucceeded" | "hook-succeeded" => policy.on_success = true,
                "HookFailed" | "hook-failed" => policy.on_failure = true,
                _ => return Err(format!("`{name}: {word}` is not a delete policy")),
            }
        }
    }
    policy.before_creation |= policy == Policy::default();
    Ok(policy)
}

pub(crate) fn runs_on_deletion(object: &Value) -> bool {
    let deleting = |(phase, _): &Event| matches!(phase, Phase::PreDelete | Phase::PostDelete);
    matches!(Role::of(object), Ok(Role::Hook { events, .. }) if events.iter().any(deleting))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hook {
    /// If the hook has a `generateName`, the manifest's key uses it as the name.
    pub manifest: Manifest,
    pub events: BTreeSet<Event>,
    pub policy: Policy,
}

pub fn mark(operation: &str, phase: Phase) -> String {
    format!("{operation}/{}", phase.name())
}

/// Whether objects of this kind run to completion, and so must be recreated to run again.
pub fn is_runnable(key: &ObjectKey) -> bool {
    key.is("batch", "Job") || key.is("", "Pod") || key.is("argoproj.io", "Workflow")
}

impl Hook {
    pub fn runs_at_install(&self) -> bool {
        self.events
            .iter()
            .any(|(_, release)| *release == Some(Release::Install))
    }

    pub fn is_generated(&self) -> bool {
        self.manifest.body.text("/metadata/name").is_empty()
    }

    /// Returns the hook's key. Coracle computes generated names itself, so that a retried step gets the same name.
    pub fn key(&self, suffix: &str) -> ObjectKey {
        let mut key = self.manifest.key.clone();
        if self.is_generated() {
            key.name = key
                .name
                .chars()
                .take(63_usize.saturating_sub(suffix.len()))
                .chain(suffix.chars())
                .collect();
        }
        key
    }

    /// Returns the manifest to create. The finalizer stops a Job's TTL from deleting the Job before its result is
    /// saved.
    pub fn instance(&self, key: &ObjectKey, placement: &Placement, mark: &str) -> Manifest {
        let mut manifest = self.manifest.named(key);
        let body = &mut manifest.body;
        body.cut("/metadata", "generateName");
        body.annotate(MARK, mark);
        tracking::stamp(body, key, &placement.app, &placement.namespace);
        if is_runnable(key) || !is_built_in(key) {
            let finalizers = body
                .list("/metadata/finalizers")
                .iter()
                .cloned()
                .chain([FINALIZER.into()])
                .collect();
            body.put(&["metadata", "finalizers"], finalizers);
        }
        manifest
    }
}

/// What to do about an object that already has a hook's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Predecessor {
    /// The object is this hook, created by an earlier attempt at this step.
    Itself,
    Replace,
    Update,
    /// The object is one of the app's regular resources. The hook would only create it, so the hook is skipped.
    OwnObject,
    Foreign(String),
}

impl Predecessor {
    /// `is_resource` is true if the app also has a regular resource of this name.
    pub fn of(live: &Value, key: &ObjectKey, app: &AppName, mark: &str, policy: Policy, is_resource: bool) -> Self {
        let was_hook = !matches!(Role::of(live), Ok(Role::Resource));
        let is_no_hook = || Self::Foreign("an object of this name exists, and is not a hook".into());
        match tracking::owner(live, key) {
            _ if is_marked(live, mark) => Self::Itself,
            Some(owner) if owner != *app => {
                Self::Foreign(format!("an object of this name belongs to the app `{owner}`"))
            }
            _ if is_resource && !was_hook && is_runnable(key) => is_no_hook(),
            _ if is_resource && !was_hook => Self::OwnObject,
            _ if !may_delete(live, key) => Self::Update,
            // A commit may turn an object into a hook only if the app created it, not if the app adopted it.
            _ if !was_hook && Origin::of(live, key) == Origin::Adopted => is_no_hook(),
            _ if policy.before_creation || is_runnable(key) => Self::Replace,
            _ => Self::Update,
        }
    }
}

pub fn is_marked(live: &Value, mark: &str) -> bool {
    live.annotation(MARK) == Some(mark)
}

pub fn may_delete(live: &Value, key: &ObjectKey) -> bool {
    !stores_data(key) && (is_runnable(key) || !Directives::of_live(live).protects())
}

/// Returns a merge patch that removes the hook finalizer, if the object has it.
pub fn release(live: &Value) -> Option<Value> {
    let finalizers = live.list("/metadata/finalizers");
    let others: Vec<_> = finalizers.iter().filter(|name| *name != FINALIZER).collect();
    (others.len() < finalizers.len()).then(|| pinned(json!({"metadata": {"finalizers": others}}), live))
}

/// Uses foreground deletion, so that waiting for the hook to be gone also waits for its Pods.
pub fn delete_options(live: &Value) -> Value {
    let options = SyncOptions {
        propagation: Propagation::Foreground,
        ..SyncOptions::default()
    };
    options.delete_options(live.text("/metadata/uid"), live.text("/metadata/resourceVersion"))
}

pub fn pod_selector(live: &Value, key: &ObjectKey) -> Option<String> {
    let labels = live
        .entries("/spec/selector/matchLabels")
        .map(|(name, value)| format!("{name}={}", value.text("")));
    Some(labels.collect::<Vec<_>>().join(",")).filter(|selector| key.is("batch", "Job") && !selector.is_empty())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Run {
    NotStarted(String),
    /// `until` is when the hook's `activeDeadlineSeconds` will stop it.
    Running {
        until: Option<Timestamp>,
    },
    Succeeded,
    Failed(String),
}

impl Run {
    /// `health` must ignore a deletion that the hook finalizer is blocking. `pods` are the Pods of a Job hook.
    pub fn of(live: &Value, key: &ObjectKey, health: Option<&Health>, pods: &[Value]) -> Self {
        let pods = if key.is("", "Pod") {
            std::slice::from_ref(live)
        } else {
            pods
        };
        let said = |status| {
            let of_pods = pods
                .iter()
                .rev()
                .filter_map(health::assess_alive)
                .find(|pod| pod.status == status);
            of_pods.map(|pod| pod.message)
        };
        let Some(health) = health else { return Self::Succeeded };
        let started = |pod: &Value| {
            let begun = |container: &Value| container.pointer("/state/waiting").is_none();
            !matches!(pod.text("/status/phase"), "Pending" | "")
                || pod.list("/status/initContainerStatuses").iter().any(begun)
        };
        // A long-running Pod is Healthy as soon as it is ready, but as a hook it has not succeeded until it ends.
        let is_running_pod = key.is("", "Pod") && live.text("/status/phase") == "Running";
        match health.status {
            HealthStatus::Healthy if !is_running_pod => Self::Succeeded,
            // Some kinds are Unknown until their controller first writes a status.
            HealthStatus::Unknown if live.entries("/status").next().is_none() && !health::is_terminating(live) => {
                Self::NotStarted(health.message.clone())
            }
            HealthStatus::Degraded | HealthStatus::Unknown => Self::Failed(match said(HealthStatus::Degraded) {
                Some(cause) if cause != health.message => format!("{}: {cause}", health.message),
                _ => health.message.clone(),
            }),
            _ if health::is_terminating(live) => {
                Self::Failed("it was deleted before it ended, so its outcome is unknown".into())
            }
            _ if pods.iter().any(started)
                || (key.is("argoproj.io", "Workflow") && live.text("/status/phase") == "Running") =>
            {
                let start = Timestamp::parse(live.text("/metadata/creationTimestamp"));
                let limit = live.at("/spec/activeDeadlineSeconds").as_u64().map(Duration::from_secs);
                Self::Running {
                    until: start.zip(limit).map(|(start, limit)| start + limit),
                }
            }
            _ => Self::NotStarted(said(HealthStatus::Progressing).unwrap_or_else(|| health.message.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn role(annotations: &Value) -> Result<Role, String> {
        Role::of(&json!({"metadata": {"annotations": annotations}}))
    }

    #[test]
    fn a_hooks_pod_has_not_succeeded_while_it_runs() {
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        let metadata = json!({"annotations": {"argocd.argoproj.io/ignore-restart-policy": "true"}});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"restartPolicy": "Never"}, "status": status});
        let run = Run::of(
            &pod,
            &ObjectKey::new("", "Pod", "prod", "migrate"),
            health::assess(&pod).as_ref(),
            &[],
        );
        assert_eq!(run, Run::Running { until: None });
    }

    #[test]
    fn argo_cds_annotation_overrides_helms_and_a_misspelt_one_is_an_error() {
        let policy = Policy {
            before_creation: true,
            ..Policy::default()
        };
        let both = role(&json!({ARGO_HOOK: "PostSync", HELM_HOOK: "pre-install"}));
        assert_eq!(
            both,
            Ok(Role::Hook {
                events: [(Phase::PostSync, None)].into(),
                policy
            })
        );
        assert_eq!(role(&json!({HELM_HOOK: "test"})), Ok(Role::Skipped));
        assert_eq!(role(&json!({HELM_HOOK: "crd-install"})), Ok(Role::Resource));
        assert!(role(&json!({ARGO_HOOK: "Presync"})).unwrap_err().contains("Presync"));
    }
}
