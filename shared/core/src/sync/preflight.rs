//! The dry run before an operation's first write, so that a typo in the last wave changes nothing.

use std::collections::BTreeSet;

use coracle_protocol::{Discovery, ObjectKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Action, Progress, Task,
    fixes::{Changes, PossibleFixes},
};
use crate::{
    Json,
    k8s::{
        ApiRejection,
        object::{
            Desired,
            hook::{Phase, is_runnable},
            is_admission_rule, is_crd, is_namespace,
        },
    },
    util::digest::is_default,
};

/// What the operation does before a task runs that could fix an error in the task's dry run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct PreflightExemptions {
    /// The object's CRD is applied.
    crd: bool,
    /// The object's namespace is created, or a hook runs that could create it.
    namespace: bool,
    /// Any object is written, or any hook runs.
    write: bool,
    /// An earlier wave or hook could install the object's kind, or the user has said that the kind may be missing.
    kind: bool,
    /// A prune could free a name or a port.
    prune: bool,
    /// A prune in the object's namespace could make room in a quota.
    prune_in_namespace: bool,
    /// If the prunes follow every apply, the wave after the prunes. An object that needs a prune first moves there.
    #[serde(skip_serializing_if = "Option::is_none")]
    wave_after_prunes: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) fixes: PossibleFixes,
}

/// Works out the [`PreflightExemptions`] of any task of one plan.
pub(super) struct PlanFacts<'a> {
    crds: BTreeSet<(&'a str, &'a str)>,
    namespaces: BTreeSet<String>,
    first_write: Option<Task>,
    first_hook: Option<(Phase, i64)>,
    pruned_namespaces: BTreeSet<String>,
    changes: Changes,
    wave_after_prunes: Option<i64>,
}

impl<'a> PlanFacts<'a> {
    /// `tasks` must be sorted in the order in which they run.
    pub(super) fn new(tasks: &[Task], desired: &'a Desired, prunes_last: bool) -> Self {
        let written: BTreeSet<_> = tasks
            .iter()
            .filter(|task| task.writes())
            .map(|task| &task.key)
            .collect();
        let manifests = desired.manifests_and_hooks();
        let crds = manifests.filter(|one| is_crd(&one.key) && written.contains(&one.key));
        let prunes = tasks.iter().filter(|task| task.is_prune());
        Self {
            crds: crds
                .map(|crd| (crd.body.text("/spec/group"), crd.body.text("/spec/names/kind")))
                .collect(),
            namespaces: written
                .iter()
                .filter(|key| is_namespace(key))
                .map(|key| key.name.clone())
                .collect(),
            first_write: tasks
                .iter()
                .find(|task| matches!(task.action, Action::Apply { .. } | Action::Hook { .. }))
                .cloned(),
            first_hook: tasks
                .iter()
                .find(|task| task.is_hook() && is_runnable(&task.key))
                .map(Task::phase_and_wave),
            changes: Changes::new(tasks, desired),
            pruned_namespaces: prunes.clone().map(|task| task.key.namespace.clone()).collect(),
            wave_after_prunes: prunes.map(|task| task.wave + 1).max().filter(|_| prunes_last),
        }
    }

    pub(super) fn exemptions(
        &self,
        task: &Task,
        kind_may_be_missing: bool,
        discovery: &Discovery,
    ) -> PreflightExemptions {
        let first = self.first_write.as_ref();
        let earlier_wave = first.is_some_and(|first| first.phase_and_wave() < task.phase_and_wave());
        PreflightExemptions {
            crd: self.crds.contains(&(&*task.key.group, &*task.key.kind)),
            namespace: self.namespaces.contains(&task.key.namespace)
                || self.first_hook.is_some_and(|wave| wave < task.phase_and_wave()),
            write: earlier_wave || first.is_some_and(|first| first.tier < task.tier),
            kind: kind_may_be_missing || (earlier_wave && !looks_misspelt(&task.key, discovery)),
            prune: !self.pruned_namespaces.is_empty(),
            prune_in_namespace: self.pruned_namespaces.contains(&task.key.namespace),
            wave_after_prunes: self.wave_after_prunes,
            fixes: self.changes.possible_fixes(task),
        }
    }
}

/// Whether an unknown kind is probably a typo. No CRD adds kinds to a built-in group, and the Gateway API is not one.
fn looks_misspelt(key: &ObjectKey, discovery: &Discovery) -> bool {
    let served = discovery.resources.iter().any(|resource| resource.group == key.group);
    !key.group.contains('.') || (served && key.group.ends_with(".k8s.io") && !key.group.starts_with("gateway."))
}

impl PreflightExemptions {
    /// Records a dry run's result. An error that an earlier task may fix is deferred to the task's own wave.
    pub fn judge(self, task: &mut Task, rejection: Option<ApiRejection>) {
        task.progress = Progress::Pending;
        let Some(rejection) = rejection else { return };
        let (by_prune, is_fixable) = match &rejection {
            ApiRejection::Conflict(_) | ApiRejection::Unavailable(_) => (false, true),
            _ if rejection.lacks_namespace() => (false, self.namespace),
            _ if self.crd => (false, true),
            ApiRejection::NotServed(_) => (false, self.kind),
            ApiRejection::Blocked(refusal) => (refusal.by_quota && self.prune_in_namespace, self.write),
            ApiRejection::Invalid(_) | ApiRejection::InvalidFields { .. } | ApiRejection::SchemaMismatch(_) => {
                (rejection.is_already_taken(), rejection.is_by_policy() && self.write)
            }
        };
        // The API server takes a moment to serve a changed CRD's schema.
        let awaits_schema = self.crd && matches!(rejection, ApiRejection::Invalid(_));
        task.is_fixable = awaits_schema || self.fixes.may_fix(&rejection);
        match rejection.into_fault() {
            _ if by_prune && self.prune => task.wave = self.wave_after_prunes.unwrap_or(task.wave),
            fault if is_fixable || task.is_fixable => task.progress = Progress::PreflightDeferred(fault.message),
            fault => task.progress = Progress::Rejected(fault),
        }
    }
}

/// Delays the prunes until after every deferred apply, which may be a mistyped copy of an object to be pruned.
///
/// The prune of an admission rule is not delayed if it may be what fixes such an apply.
pub fn postpone_prunes(tasks: &mut [Task]) {
    let deferred = tasks
        .iter()
        .filter(|task| matches!(task.progress, Progress::PreflightDeferred(_)) && task.phase == Phase::Sync);
    let last_deferred = deferred.clone().map(|task| task.wave).max();
    let awaits_fix =
        deferred.clone().any(|task| task.is_fixable) && !deferred.clone().any(|task| is_admission_rule(&task.key));
    let is_prune = |task: &Task| task.is_prune() && !(awaits_fix && is_admission_rule(&task.key));
    let first_prune = tasks.iter().filter(|task| is_prune(task)).map(|task| task.wave).min();
    if let Some((deferred, prune)) = last_deferred.zip(first_prune)
        && prune <= deferred
    {
        for task in tasks.iter_mut().filter(|task| is_prune(task)) {
            task.wave += deferred + 1 - prune;
        }
    }
}
