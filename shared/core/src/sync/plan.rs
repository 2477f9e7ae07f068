//! From a comparison to the tasks that would end its differences.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::{AppName, ObjectKey, SyncStatus};

use super::{Action, Progress, Purpose, SyncOptions, Task, Tier};
use crate::{
    comparison::{Live, Resource},
    json::Json,
    object::{Desired, Manifest, Removal, is_built_in, is_crd, is_namespace},
    records::Entry,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// In the order of wave, tier and key.
    pub tasks: Vec<Task>,
    /// Whether something is known to need a write. An object that could not be read is not enough.
    pub needed: bool,
    /// Whether every object could be read. If not, nothing is pruned.
    pub complete: bool,
}

/// Whether an object that is in the cluster, and no longer wanted there, may be deleted.
pub fn removal(resource: &Resource, options: &SyncOptions, deleting: bool) -> Option<Removal> {
    let own = &resource.present().filter(|_| resource.wanted.is_none())?.directives;
    let key = &resource.key;
    let said = if deleting {
        // Whoever protected an object from a prune did not mean it to go with its app.
        let kept = own.prune.filter(|removal| *removal != Removal::Allow);
        own.delete.or(kept).or(options.defaults.delete)
    } else {
        own.prune.or(options.defaults.prune)
    };
    let holds_data =
        is_namespace(key) || is_crd(key) || key.is("", "PersistentVolume") || key.is("", "PersistentVolumeClaim");
    Some(match said.unwrap_or(Removal::Allow) {
        Removal::Allow if holds_data => Removal::Confirm,
        removal => removal,
    })
}

/// `resources` holds only what is wanted or is in the inventory, so nothing else can be pruned.
pub fn plan(
    desired: &Desired,
    resources: &[Resource],
    namespace: &str,
    options: &SyncOptions,
    purpose: Purpose,
) -> Plan {
    let complete = !resources.iter().any(|resource| matches!(resource.live, Live::Unknown(_)));
    let mut tasks = if purpose.applies() { applies(desired, resources, purpose) } else { Vec::new() };
    let last_wave = desired.manifests.values().map(|manifest| i64::from(manifest.directives.wave)).max();
    tasks.extend(prunes(resources, options, purpose, complete, last_wave.unwrap_or(0)));

    let unread: BTreeSet<_> =
        resources.iter().filter(|one| matches!(one.live, Live::Unknown(_))).map(|one| &one.key).collect();
    let needed = tasks.iter().any(|task| task.writes() && !unread.contains(&task.key));

    let home = ObjectKey::new("", "Namespace", "", namespace);
    let first_apply =
        tasks.iter().filter(|task| matches!(task.action, Action::Apply { .. })).map(|task| task.wave).min();
    if let Some(wave) = first_apply
        && options.create_namespace
        && !namespace.is_empty()
        && !desired.manifests.contains_key(&home)
    {
        let (tier, action) = (Tier::Foundation, Action::CreateNamespace);
        tasks.push(Task { key: home, api_version: "v1".into(), wave, tier, action, progress: Progress::Pending });
    }
    ungate_last_wave(&mut tasks);
    tasks.sort_by(|a, b| (a.wave, a.tier, &a.key).cmp(&(b.wave, b.tier, &b.key)));
    Plan { tasks, needed, complete }
}

fn task(resource: &Resource, wave: i64, tier: Tier, action: Action) -> Task {
    Task {
        key: resource.key.clone(),
        api_version: resource.api_version.clone(),
        wave,
        tier,
        action,
        progress: Progress::Pending,
    }
}

fn applies(desired: &Desired, resources: &[Resource], purpose: Purpose) -> Vec<Task> {
    let tasks = resources.iter().filter_map(|resource| {
        let manifest = desired.manifests.get(&resource.key)?;
        let (wave, tier) = (wave_of(manifest, desired).into(), Tier::to_apply(&resource.key));
        if resource.sync_status() != SyncStatus::Synced {
            return Some(task(
                resource,
                wave,
                tier,
                Action::Apply { absent: resource.live == Live::Absent, gate: true },
            ));
        }
        let mut waiting = task(resource, wave, tier, Action::Await);
        if matches!(purpose, Purpose::Heal { .. }) || matches!(waiting.judge(resource.present()), Progress::Done(_)) {
            return None;
        }
        // It is judged again when its wave comes, since an earlier wave may cure it.
        waiting.progress = Progress::Settling("it is not healthy".into());
        Some(waiting)
    });
    tasks.collect()
}

/// A Namespace or a CRD is pulled forward to the first object that needs it.
fn wave_of(manifest: &Manifest, desired: &Desired) -> i32 {
    let Manifest { key, body, directives } = manifest;
    if !is_namespace(key) && !is_crd(key) {
        return directives.wave;
    }
    let (group, kind) = (body.text("/spec/group"), body.text("/spec/names/kind"));
    let needs = |other: &ObjectKey| if is_crd(key) { other.is(group, kind) } else { other.namespace == key.name };
    let users = desired.manifests.values().filter(|other| needs(&other.key));
    users.map(|other| other.directives.wave).fold(directives.wave, i32::min)
}

/// As in Argo CD, a sync does not wait for the health of the last wave that it writes. A CRD is always waited for.
fn ungate_last_wave(tasks: &mut Vec<Task>) {
    let last = tasks.iter().filter(|task| task.writes()).map(|task| task.wave).max().unwrap_or(i64::MIN);
    tasks.retain(|task| task.action != Action::Await || task.wave < last);
    for task in tasks.iter_mut().filter(|task| task.wave == last && !is_crd(&task.key)) {
        if let Action::Apply { gate, .. } = &mut task.action {
            *gate = false;
        }
    }
}

fn reason_to_keep(removal: Removal, purpose: Purpose, complete: bool) -> Option<&'static str> {
    match (removal, purpose) {
        (Removal::Never, _) => Some("kept: it is marked not to be deleted"),
        _ if !complete => Some("kept: not all of the app could be read"),
        (Removal::Confirm, Purpose::Confirm | Purpose::Delete { confirmed: true }) => None,
        (Removal::Confirm, _) => Some("kept until `coracle app confirm-deletion`"),
        (Removal::Allow, _) => (!purpose.prunes()).then_some("kept: pruning is off"),
    }
}

/// Why an object that was planned to be pruned must stay after all, now that it has been read again.
pub fn last_look(
    resource: &Resource,
    entry: Option<&Entry>,
    app: &AppName,
    options: &SyncOptions,
    purpose: Purpose,
) -> Option<&'static str> {
    let ours = resource.present().zip(entry).is_some_and(|(live, entry)| entry.covers(&resource.key, live, app));
    match removal(resource, options, purpose.deletes_app()).filter(|_| ours) {
        Some(removal) => reason_to_keep(removal, purpose, true),
        None => Some("kept: it is no longer this app's"),
    }
}

fn prunes(
    resources: &[Resource],
    options: &SyncOptions,
    purpose: Purpose,
    complete: bool,
    last_wave: i64,
) -> Vec<Task> {
    let deleting = matches!(purpose, Purpose::Delete { .. });
    let surplus: Vec<_> =
        resources.iter().filter_map(|one| Some((one, one.present()?, removal(one, options, deleting)?))).collect();
    // Waves are mirrored, so that what was applied last goes first.
    let waves: BTreeSet<i64> = surplus.iter().map(|(_, live, _)| live.directives.wave.into()).collect();
    let mirrored: BTreeMap<i64, i64> = waves.iter().copied().zip(waves.iter().rev().copied()).collect();
    let after_all = last_wave.max(waves.last().copied().unwrap_or(0)) + 1;
    let any_custom = surplus
        .iter()
        .any(|(one, _, removal)| !is_built_in(&one.key) && reason_to_keep(*removal, purpose, complete).is_none());

    let tasks = surplus.into_iter().map(|(resource, live, removal)| {
        let own = mirrored.get(&live.directives.wave.into()).copied().unwrap_or(0);
        let wave = if live.directives.prune_last || options.defaults.prune_last { after_all } else { own };
        let (wave, tier) = match Tier::to_apply(&resource.key) {
            Tier::Foundation => (after_all, Tier::PruneFoundation),
            Tier::Custom => (wave, Tier::PruneCustom),
            _ => (wave, if any_custom { Tier::PruneAfterCustom } else { Tier::Prune }),
        };
        let lingering = live.terminating && !deleting;
        let mut task = task(resource, wave, tier, Action::Prune { uid: live.uid.clone(), lingering });
        match reason_to_keep(removal, purpose, complete) {
            _ if live.terminating => task.progress = task.judge(Some(live)),
            Some(reason) => task.keep(reason),
            None => {}
        }
        task
    });
    tasks.collect()
}
