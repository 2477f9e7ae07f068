//! What may be deleted, and in which order.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::{AppName, ObjectKey};

use super::{Action, Cause, Entry, OperationKind, Planner, Task, Tier};
use crate::{
    diff::{Live, Present, Resource, removal},
    k8s::{
        Refusal, SyncOptions,
        kind::Kind,
        object::{Removal, is_admission_rule, is_built_in},
    },
};

fn reason_to_keep(removal: Removal, kind: OperationKind, complete: bool) -> Option<&'static str> {
    match (removal, kind) {
        (Removal::Never, _) => Some("kept: it is marked not to be deleted"),
        _ if !complete => Some("kept: not all of the app could be read"),
        (Removal::Confirm, _) if kind.is_confirmed() => None,
        (Removal::Confirm, _) => Some("kept until `coracle app confirm-deletion`"),
        (Removal::Allow, _) => (!kind.prunes()).then_some("kept: pruning is off"),
    }
}

/// Returns why a planned prune must be skipped, after the object has been read again.
pub fn final_check(
    resource: &Resource,
    entry: Option<&Entry>,
    app: &AppName,
    options: &SyncOptions,
    kind: OperationKind,
) -> Option<&'static str> {
    let ours = resource
        .present()
        .zip(entry)
        .is_some_and(|(live, entry)| entry.covers(&resource.key, live, app));
    match removal(resource, options, kind.deletes_app(), false).filter(|_| ours) {
        // A confirmation plans only the prunes that were held, and the reason for a hold is not read again.
        Some(Removal::Allow) if kind.is_confirmed() => None,
        Some(removal) => reason_to_keep(removal, kind, true),
        None => Some("kept: it is no longer this app's"),
    }
}

/// Whether a controller, which may be one of the app's own workloads, has to clean up after the object.
fn needs_controller(key: &ObjectKey, live: &Present, deleting: bool) -> bool {
    let has_load_balancer = live.has_finalizers && (key.is("", "Service") || key.is("networking.k8s.io", "Ingress"));
    !is_built_in(key) || (deleting && has_load_balancer)
}

impl Planner<'_> {
    /// Whether an object that is to be pruned is desired in another namespace.
    pub(super) fn moves_namespace(&self) -> bool {
        let identity = |key: &ObjectKey| ObjectKey {
            namespace: String::new(),
            ..key.clone()
        };
        let surplus = self.resources.iter().filter(|one| one.is_surplus());
        let surplus: BTreeSet<_> = surplus.map(|one| identity(&one.key)).collect();
        !surplus.is_empty()
            && self
                .desired
                .manifests
                .keys()
                .any(|key| surplus.contains(&identity(key)))
    }

    pub(super) fn prunes(&self, resources: &[&Resource], complete: bool) -> Vec<Task> {
        let Self {
            options,
            kind,
            automatic,
            ..
        } = *self;
        let deleting = kind.deletes_app();
        // A confirmation covers everything that automatic sync held.
        let automatic = automatic || kind.is_confirmed();
        let surplus = resources
            .iter()
            .filter_map(|one| Some((one, one.present()?, removal(one, options, deleting, automatic)?)));
        let surplus: Vec<_> = surplus.collect();
        let last_wave = self
            .desired
            .manifests
            .values()
            .map(|manifest| i64::from(manifest.directives.wave))
            .max()
            .unwrap_or(0);
        // Waves are reversed, so that what was applied last is pruned first.
        let waves: BTreeSet<i64> = surplus.iter().map(|(_, live, _)| live.directives.wave.into()).collect();
        let mirrored: BTreeMap<i64, i64> = waves.iter().copied().zip(waves.iter().rev().copied()).collect();
        let lowest = waves.first().copied().unwrap_or(0);
        let highest = waves.last().copied().unwrap_or(0);
        // In a move to another namespace, the old objects keep running until the new ones do.
        let delay = if self.moves_namespace() {
            (last_wave + 1 - lowest).max(0)
        } else {
            0
        };
        let after_all = last_wave.max(highest + delay) + 1;
        let any_custom = surplus.iter().any(|(one, live, removal)| {
            needs_controller(&one.key, live, deleting) && reason_to_keep(*removal, kind, complete).is_none()
        });

        // An admission rule must be removable when it is the reason why other objects cannot be compared.
        let is_only_blocked_by_admission = self.resources.iter().all(|one| match &one.live {
            Live::Unknown(fault) => {
                let refusal = Refusal::classify(fault.message.clone());
                refusal.by_policy || refusal.webhook_is_down
            }
            _ => true,
        });
        let tasks = surplus.into_iter().map(|(resource, live, removal)| {
            let own = mirrored.get(&live.directives.wave.into()).copied().unwrap_or(0);
            let wave = if live.directives.prune_last || options.defaults.prune_last {
                after_all
            } else {
                own + delay
            };
            let (wave, tier) = match Tier::to_apply(&resource.key) {
                Tier::Foundation => (after_all, Tier::PruneFoundation),
                // Prune a child app last: its objects may be moving to an app that this sync has yet to create.
                _ if !deleting && let Some(kind) = Kind::of_key(&resource.key) => (
                    after_all + if kind == Kind::Project { highest + 1 } else { own } - lowest,
                    Tier::PruneCustom,
                ),
                _ if needs_controller(&resource.key, live, deleting) => (wave, Tier::PruneCustom),
                // A webhook that has left Git may be what blocks the other tasks.
                _ if is_admission_rule(&resource.key) => (wave, Tier::Prune),
                _ if any_custom => (wave, Tier::PruneAfterCustom),
                _ => (wave, Tier::Prune),
            };
            let action = Action::Prune {
                uid: live.uid.clone(),
                lingering: live.terminating && !deleting,
            };
            let mut task = Task::new(&resource.key, &resource.api_version, wave, tier, action);
            let complete = complete || (is_only_blocked_by_admission && is_admission_rule(&resource.key));
            match reason_to_keep(removal, kind, complete) {
                _ if live.terminating => task.progress = task.judge(Some(live)),
                Some(reason) => {
                    task.keep(reason);
                    task.cause = (removal == Removal::Allow && complete).then_some(Cause::PruningIsOff);
                }
                None => {}
            }
            task
        });
        let unread = resources
            .iter()
            .filter(|one| one.desired.is_none() && one.is_unknown())
            .map(|one| {
                let mut task = Task::new(&one.key, &one.api_version, after_all, Tier::Prune, Action::Keep);
                task.keep("kept: it could not be read");
                task
            });
        tasks.chain(unread).collect()
    }
}
