//! Turns a comparison into the tasks that make the cluster match Git.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::{Discovery, ObjectKey, Revision, SyncStatus};

use super::{Action, OperationKind, Progress, SyncFlags, Task, Tier, preflight::PlanFacts};
use crate::{
    Json,
    diff::{Live, Recreate, Resource, Verdict, awaits_confirmation, recreate},
    k8s::{
        ApiRejection, Refusal, SyncOptions,
        kind::is_definition,
        object::{
            Desired, Manifest, Reach,
            hook::{Event, Phase},
            is_crd, is_namespace, tracking,
        },
    },
};

/// The hooks that have succeeded, each as its phase and its index in the render.
pub type Ran = BTreeSet<(Phase, usize)>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Sorted by phase, wave, tier and key.
    pub tasks: Vec<Task>,
    /// Whether any object is known to need a write. A sync's hooks and unreadable objects do not count.
    pub needed: bool,
    /// Whether every object could be read. If not, nothing is pruned.
    pub complete: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Planner<'a> {
    pub desired: &'a Desired,
    /// Only objects that are desired or in the inventory, so that nothing else can be pruned.
    pub resources: &'a [Resource],
    pub discovery: &'a Discovery,
    pub namespace: &'a str,
    pub options: &'a SyncOptions,
    pub kind: OperationKind,
    pub flags: &'a SyncFlags,
    /// The operation leaves these objects alone.
    pub skipped: &'a BTreeSet<ObjectKey>,
    /// Whether the operation started automatically, and not by a user's command.
    pub automatic: bool,
    /// The hooks of these events run.
    pub events: &'a BTreeSet<Event>,
    /// These hooks have already succeeded, and are skipped.
    pub ran: &'a Ran,
    /// `revision` and `suffix` go into the names of generated hooks. `suffix` is unique to the operation.
    pub revision: Option<&'a Revision>,
    pub suffix: &'a str,
}

impl Planner<'_> {
    pub fn plan(&self) -> Plan {
        let Self {
            desired, options, kind, ..
        } = *self;
        let unread: BTreeSet<_> = self
            .resources
            .iter()
            .filter(|one| one.is_unknown())
            .map(|one| &one.key)
            .collect();
        let complete = unread.is_empty();
        let chosen: Vec<_> = self
            .resources
            .iter()
            .filter(|one| self.flags.covers(&one.key) && !self.skipped.contains(&one.key))
            .collect();
        let prunes = self.prunes(&chosen, complete);
        let mut tasks: Vec<_> = chosen
            .iter()
            .filter_map(|resource| self.apply(resource, &prunes))
            .collect();
        tasks.extend(prunes);

        // PostDelete hooks must wait until none of the app's objects is held.
        let held = !kind.is_confirmed()
            && chosen
                .iter()
                .any(|one| awaits_confirmation(one, desired, options, true));
        tasks.extend(
            self.hooks()
                .filter(|task| task.phase != Phase::PostDelete || (complete && !held)),
        );
        let counts = |task: &Task| match task.action {
            _ if !task.writes() || unread.contains(&task.key) => false,
            Action::Hook { .. } => kind.deletes_app(),
            Action::Apply { .. } => self
                .resource(&task.key)
                .is_some_and(|one| one.sync_status() != SyncStatus::Synced),
            _ => true,
        };
        let needed = tasks.iter().any(counts);

        tasks.extend(self.create_namespace(&tasks));
        prune_namespaces_after_their_hooks(&mut tasks);
        self.pull_forward(&mut tasks);
        self.put_tokens_after_accounts(&mut tasks);
        ungate_last_wave(&mut tasks);
        tasks.sort_by(|a, b| (a.phase_and_wave(), a.tier, &a.key).cmp(&(b.phase_and_wave(), b.tier, &b.key)));
        self.preflight(&mut tasks);
        Plan {
            tasks,
            needed,
            complete,
        }
    }

    fn resource(&self, key: &ObjectKey) -> Option<&Resource> {
        self.resources
            .get(self.resources.binary_search_by_key(&key, |one| &one.key).ok()?)
    }

    fn apply(&self, resource: &Resource, prunes: &[Task]) -> Option<Task> {
        let manifest = self.desired.manifests.get(&resource.key)?;
        let kind = self.kind;
        let held = awaits_confirmation(resource, self.desired, self.options, false);
        if !(kind.applies() || (kind == OperationKind::Confirm && held)) {
            return None;
        }
        let key = &resource.key;
        let wave = manifest.directives.wave.into();
        let task = |action| Task::new(key, &resource.api_version, wave, Tier::to_apply(key), action);
        let is_sync = kind.is_sync();
        // Fields that a controller added are not drift. As in Argo CD, `Replace=true` removes them at any sync.
        let replaces = manifest.takeover.reach == Reach::Replace
            && is_sync
            && resource.present().is_some_and(|live| !live.added_fields.is_empty());
        // An object that Argo CD tracked by label gets the tracking annotation at the first sync.
        let stamps = is_sync
            && tracking::owner(&manifest.body, key).is_some()
            && resource.present().is_some_and(|live| live.owner.is_none());
        // The write looks for an autoscaler again, and restores `replicas` only if there is none.
        let may_lose_autoscaler = !manifest.autoscaled
            && resource.present().is_some_and(|live| live.autoscaled)
            && prunes.iter().any(|prune| prunes_autoscaler(prune, &key.namespace));
        if resource.sync_status() != SyncStatus::Synced || replaces || stamps || may_lose_autoscaler {
            let recreate = match recreate(manifest, resource.present(), self.options, self.flags.force) {
                Recreate::Held if kind.is_confirmed() => Recreate::Allowed,
                other => other,
            };
            return Some(task(Action::Apply {
                absent: resource.live == Live::Absent,
                wait_for_health: true,
                recreate,
            }));
        }
        let waiting = task(Action::Await);
        let settled = resource
            .present()
            .is_none_or(|live| matches!(waiting.judge(Some(live)), Progress::Done(_)));
        // The object is checked again in its own wave, because an earlier wave may make it healthy.
        let progress = Progress::Settling("it is not healthy".into());
        (!settled && !matches!(kind, OperationKind::Heal { .. })).then_some(Task { progress, ..waiting })
    }

    fn hooks(&self) -> impl Iterator<Item = Task> {
        let hooks = self.desired.hooks.iter().enumerate();
        hooks
            .filter(|(_, hook)| !self.desired.excluded.contains(&hook.manifest.key))
            .flat_map(move |(index, hook)| {
                hook.events
                    .intersection(self.events)
                    .filter(move |(phase, _)| !self.ran.contains(&(*phase, index)))
                    .map(move |(phase, _)| {
                        // A name is short, and cannot hold every character of a chart version.
                        let revision = self
                            .revision
                            .map(|revision| revision.short().replace(['.', '+', ','], "-"));
                        let revision = revision.map(|revision| format!("{revision:.7}-")).unwrap_or_default();
                        let key =
                            hook.key(&format!("{revision}{}-{}{index}", phase.name(), self.suffix).to_lowercase());
                        // SyncFail hooks all start together.
                        let wave = if *phase == Phase::SyncFail {
                            0
                        } else {
                            hook.manifest.directives.wave.into()
                        };
                        let action = Action::Hook {
                            index,
                            policy: hook.policy,
                        };
                        Task {
                            phase: *phase,
                            ..Task::new(&key, hook.manifest.api_version(), wave, Tier::to_apply(&key), action)
                        }
                    })
            })
    }

    fn create_namespace(&self, tasks: &[Task]) -> Option<Task> {
        let key = ObjectKey::new("", "Namespace", "", self.namespace);
        let asked = self.options.create_namespace && !self.namespace.is_empty() && self.kind.applies();
        let (phase, wave) = tasks
            .iter()
            .filter(|task| creates(task))
            .map(Task::phase_and_wave)
            .min()?;
        (asked && !self.desired.manifests.contains_key(&key)).then(|| Task {
            phase,
            ..Task::new(&key, "v1", wave, Tier::Foundation, Action::CreateNamespace)
        })
    }

    /// Moves each Namespace and CRD forward to the phase and wave of the first object that needs it.
    fn pull_forward(&self, tasks: &mut [Task]) {
        let users: Vec<_> = tasks
            .iter()
            .filter(|task| creates(task))
            .map(|task| (task.key.clone(), task.phase_and_wave()))
            .collect();
        for task in tasks
            .iter_mut()
            .filter(|task| task.tier == Tier::Foundation && !task.is_hook())
        {
            let Some(Manifest { key, body, .. }) = self.desired.manifests.get(&task.key) else {
                continue;
            };
            let group = body.text("/spec/group");
            let kind = body.text("/spec/names/kind");
            let needs = |other: &ObjectKey| {
                if is_namespace(key) {
                    other.namespace == key.name
                } else {
                    other.is(group, kind)
                }
            };
            let waves = users.iter().filter(|(other, _)| needs(other)).map(|(_, wave)| *wave);
            (task.phase, task.wave) = waves.fold(task.phase_and_wave(), Ord::min);
        }
    }

    /// Orders each token Secret after its ServiceAccount. Otherwise the token controller would delete the Secret.
    fn put_tokens_after_accounts(&self, tasks: &mut [Task]) {
        let accounts = tasks
            .iter()
            .filter(|task| creates(task) && task.key.is("", "ServiceAccount"));
        let accounts: BTreeMap<_, _> = accounts
            .rev()
            .map(|task| (task.key.clone(), task.phase_and_wave()))
            .collect();
        for task in tasks.iter_mut().filter(|task| task.key.is("", "Secret")) {
            let manifest = self.manifest_of(task).filter(|_| creates(task));
            let Some(name) = manifest.and_then(|one| one.body.annotation("kubernetes.io/service-account.name")) else {
                continue;
            };
            if let Some(&(phase, wave)) = accounts.get(&ObjectKey::new("", "ServiceAccount", &task.key.namespace, name))
            {
                task.tier = Tier::Binding;
                if phase == task.phase {
                    task.wave = task.wave.max(wave);
                }
            }
        }
    }

    fn manifest_of(&self, task: &Task) -> Option<&Manifest> {
        match task.action {
            Action::Hook { index, .. } => self.desired.hooks.get(index).map(|hook| &hook.manifest),
            _ => self.desired.manifests.get(&task.key),
        }
    }

    /// Marks new objects and hooks for a dry run. An existing object was already dry-run when it was compared.
    fn preflight(&self, tasks: &mut [Task]) {
        let facts = PlanFacts::new(tasks, self.desired, self.moves_namespace());
        for task in tasks.iter_mut().filter(|task| creates(task)) {
            let manifest = self.manifest_of(task);
            let optional = self.options.defaults.kind_may_be_missing
                || manifest.is_some_and(|one| one.directives.kind_may_be_missing);
            let exemptions = facts.exemptions(task, optional, self.discovery);
            let found = self.resource(&task.key);
            match (
                &task.action,
                found.and_then(Resource::present).map(|live| &live.verdict),
            ) {
                (
                    Action::Apply {
                        recreate: Recreate::Allowed,
                        ..
                    },
                    Some(Verdict::Immutable(_)),
                )
                | (Action::Apply { absent: true, .. } | Action::Hook { .. }, _) => {
                    task.progress = Progress::Unchecked(exemptions);
                }
                (Action::Apply { recreate, .. }, Some(Verdict::Immutable(cause))) => {
                    let mut refusal = Refusal::classify(cause.clone());
                    refusal.message = recreate.explain(cause).message;
                    exemptions.judge(task, Some(ApiRejection::Invalid(refusal)));
                }
                (_, Some(Verdict::Refused(cause))) => {
                    exemptions.judge(task, Some(ApiRejection::Invalid(Refusal::classify(cause.clone()))));
                }
                _ => {
                    task.progress = Progress::Pending;
                    // A dry run that was forbidden leaves the object unknown.
                    if let Some(Live::Unknown(fault)) = found.map(|resource| &resource.live) {
                        let refusal = Refusal::classify(fault.message.clone());
                        task.is_fixable = exemptions.fixes.may_fix(&ApiRejection::Blocked(refusal));
                    }
                }
            }
        }
    }
}

fn creates(task: &Task) -> bool {
    matches!(task.action, Action::Apply { .. } | Action::Hook { .. }) && task.phase != Phase::SyncFail
}

fn prunes_autoscaler(task: &Task, namespace: &str) -> bool {
    task.is_prune() && task.key.is("autoscaling", "HorizontalPodAutoscaler") && task.key.namespace == namespace
}

/// A PostDelete hook cannot be created in a Namespace that has been deleted.
fn prune_namespaces_after_their_hooks(tasks: &mut [Task]) {
    let hooks = tasks.iter().filter(|task| task.phase == Phase::PostDelete);
    let namespaces: BTreeSet<_> = hooks.clone().map(|hook| hook.key.namespace.clone()).collect();
    let Some(last_wave) = hooks.map(|hook| hook.wave).max() else {
        return;
    };
    for task in tasks {
        if task.is_prune() && is_namespace(&task.key) && namespaces.contains(&task.key.name) {
            task.phase = Phase::PostDelete;
            task.wave = last_wave + 1;
        }
    }
}

/// As in Argo CD, a sync does not wait for the health of the last wave that it writes. A CRD is always waited for.
/// A child app is waited for only between waves that the user numbered, not for a later phase or a prune.
fn ungate_last_wave(tasks: &mut Vec<Task>) {
    let last = tasks
        .iter()
        .filter(|task| task.writes() && task.phase != Phase::SyncFail)
        .map(Task::phase_and_wave)
        .max();
    let last_numbered = tasks
        .iter()
        .filter(|task| creates(task) && task.phase == Phase::Sync)
        .map(Task::phase_and_wave)
        .max();
    let is_last = |task: &Task| {
        let limit = if is_definition(&task.key) { last_numbered } else { last };
        Some(task.phase_and_wave()) >= limit
    };
    tasks.retain(|task| task.action != Action::Await || !is_last(task));
    for task in tasks.iter_mut().filter(|task| is_last(task) && !is_crd(&task.key)) {
        if let Action::Apply { wait_for_health, .. } = &mut task.action {
            *wait_for_health = false;
        }
    }
}
