//! Holds the prunes that look like a mistake, or like a move to an app that has not rendered the commit yet.

use std::collections::{BTreeMap, BTreeSet};

use coracle_core::{
    app::AppState,
    diff::{Diff, Hold, Resource},
    fleet::{possible_owners::PrunerView, virtual_resources::definition_name},
    k8s::{
        kind::{Kind, is_definition},
        object::tracking,
    },
    sync::{
        Inventory,
        deletion::{ObjectCount, Removed, mass_deletion, note_removals},
    },
};
use coracle_protocol::{ClusterKey, ObjectKey, Subject};
use coracle_store::StoreError;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::time::sleep;

use crate::{
    app::context::{AppContext, Workspace},
    connect::Session,
    fleet::{ToDelete, Unrendered},
    step::{FAN_OUT, Step},
};

type AppsOfSets = BTreeMap<ObjectKey, Vec<ObjectKey>>;

/// Records what has just left Git, and marks the objects whose deletion is held.
pub(super) async fn apply(
    cx: &AppContext<'_>,
    ws: &Workspace,
    state: &AppState,
    session: &Session,
    resources: &mut [Resource],
    inventory: &mut Inventory,
) -> Result<(), StoreError> {
    let cluster = &session.key;
    let heads = state
        .refs
        .iter()
        .chain(ws.commit_logs.values().flatten())
        .map(|resolved| &resolved.resolution);
    note_removals(
        inventory,
        cluster,
        resources,
        &Removed::between(&state.moved_from, heads, cx.step.now()),
    );
    let orphans = resources.iter().filter(|resource| resource.is_surplus());
    let orphans: BTreeSet<_> = orphans.map(|resource| resource.key.clone()).collect();

    // An app that its parent or its set dropped may only have been renamed, or merged into another.
    let was_dropped = cx
        .definition
        .value
        .deletion
        .as_ref()
        .is_some_and(|deletion| deletion.automatic);
    let was_held = orphans.iter().any(|key| inventory.held_since(cluster, key).is_some());
    let apps_of_sets = apps_of_sets(cx.step, resources, cluster).await?;
    let may_be_mass = find_mass_deletion(cx, resources, inventory, cluster, &apps_of_sets, &BTreeMap::new()).is_some();
    if orphans.is_empty() || !(was_dropped || may_be_mass || was_held) {
        return Ok(());
    }

    let to_delete = ToDelete {
        keys: orphans.iter().collect(),
        addresses: cx.step.addresses_of(session).await?,
    };
    let mut possible_owners = unrendered_owners(cx, state, inventory, cluster, &to_delete).await?;
    let mut moves = cx.step.new_owners(&to_delete).await?;
    possible_owners.retain(|key, _| !moves.contains_key(key));
    await_renders(cx.step, &possible_owners).await;
    let mut mass = find_mass_deletion(cx, resources, inventory, cluster, &apps_of_sets, &moves);
    // `new_owners` misses an app that has taken the objects over since they were read. Read them again before
    // holding a mass deletion, because that hold would stay until the next drift check.
    if let Some((leaving, _)) = mass.as_ref().filter(|_| possible_owners.is_empty()) {
        moves.extend(Box::pin(taken_over(cx, session, resources, leaving)).await);
        mass = find_mass_deletion(cx, resources, inventory, cluster, &apps_of_sets, &moves);
    }
    let (mass, size) = mass.unzip();
    for resource in resources.iter_mut().filter(|resource| resource.desired.is_none()) {
        let is_in_mass = mass.as_ref().is_some_and(|mass| mass.contains(&resource.key));
        let unrendered = possible_owners
            .get(&resource.key)
            .map(|unrendered| Hold::Unrendered(unrendered.owner.to_string()));
        let hold = unrendered.or(is_in_mass.then_some(Hold::MassDeletion));
        if let Some(removed) = inventory
            .get_mut(cluster, &resource.key)
            .and_then(|entry| entry.removed.as_mut())
        {
            removed.was_held |= hold.is_some();
            removed.mass_deletion_of = size.filter(|_| is_in_mass);
        }
        if let Some(live) = resource.present_mut() {
            live.hold = live.hold.take().or(hold);
        }
    }
    Ok(())
}

/// Returns the `leaving` objects that are now tracked as another app's, each with that app. An object that cannot be
/// read in time is left out, and so stays held.
async fn taken_over(
    cx: &AppContext<'_>,
    session: &Session,
    resources: &[Resource],
    leaving: &BTreeSet<ObjectKey>,
) -> Vec<(ObjectKey, Subject)> {
    let mut reads = Vec::new();
    for Resource { key, api_version, .. } in resources {
        // `new_owners` finds the owner of a definition even after a takeover.
        if leaving.contains(key) && !is_definition(key) {
            let read = async move {
                let live = session.get(key, api_version).await.ok()??;
                let owner = tracking::owner(&live, key).filter(|owner| *owner != cx.app.name)?;
                Some((key.clone(), Subject::App(owner)))
            };
            reads.push(read.boxed());
        }
    }
    let late = sleep(cx.step.time_left() / 4);
    let reads = stream::iter(reads).buffer_unordered(FAN_OUT).take_until(late);
    reads.collect::<Vec<_>>().await.into_iter().flatten().collect()
}

/// Copies the holds of the app's `own` comparison, so that they also apply to a rollback or a sync of another revision.
pub(super) fn carry_over(own: &Diff, resources: &mut [Resource]) {
    let compared = own.observed().into_iter().flat_map(|diff| &diff.resources);
    let holds: BTreeMap<_, _> = compared
        .filter_map(|resource| Some((&resource.key, resource.present()?.hold.as_ref()?)))
        .collect();
    for resource in resources.iter_mut().filter(|resource| resource.desired.is_none()) {
        if let Some((hold, live)) = holds.get(&resource.key).zip(resource.present_mut()) {
            live.hold.get_or_insert_with(|| (*hold).clone());
        }
    }
}

/// Returns the apps of each ApplicationSet among the `resources`. Reads them only if a definition has left Git.
async fn apps_of_sets(step: &Step<'_>, resources: &[Resource], cluster: &ClusterKey) -> Result<AppsOfSets, StoreError> {
    let settings = step.settings;
    let mut sets = AppsOfSets::new();
    if !cluster.is_default() || !resources.iter().any(|one| one.is_surplus() && is_definition(&one.key)) {
        return Ok(sets);
    }
    for set in resources.iter().filter(|one| Kind::of_key(&one.key) == Some(Kind::Set)) {
        let Some(name) = definition_name(&set.key.namespace, &set.key.name, settings) else {
            continue;
        };
        let apps = step.store.apps_of_set(&name).await?;
        let keys: Vec<_> = apps
            .iter()
            .map(|app| Kind::App.key(&app.value.name, settings))
            .collect();
        if !keys.is_empty() {
            sets.insert(set.key.clone(), keys);
        }
    }
    Ok(sets)
}

/// A set counts as its apps. An object that `moves` to another owner does not count as lost.
fn find_mass_deletion(
    cx: &AppContext<'_>,
    resources: &[Resource],
    inventory: &Inventory,
    cluster: &ClusterKey,
    apps_of_sets: &AppsOfSets,
    moves: &BTreeMap<ObjectKey, Subject>,
) -> Option<(BTreeSet<ObjectKey>, ObjectCount)> {
    if cx.is_deleting() || !cx.app.automated()?.prune {
        return None;
    }
    let size_of = |key: &ObjectKey| ObjectCount::of(key, apps_of_sets.get(key).map_or(1, Vec::len));
    let lost_with = |key: &ObjectKey| match apps_of_sets.get(key) {
        _ if moves.contains_key(key) => ObjectCount::default(),
        Some(apps) => ObjectCount::of(key, apps.iter().filter(|app| !moves.contains_key(app)).count()),
        None => ObjectCount::of(key, 1),
    };
    mass_deletion(resources, inventory, cluster, &cx.app.options, size_of, lost_with)
}

/// Maps each object to delete to an app or a set that it may have moved to, and that has not rendered the change yet.
pub(in crate::app) async fn unrendered_owners(
    cx: &AppContext<'_>,
    state: &AppState,
    inventory: &Inventory,
    cluster: &ClusterKey,
    to_delete: &ToDelete<'_>,
) -> Result<BTreeMap<ObjectKey, Unrendered>, StoreError> {
    let mut by_change = BTreeMap::<_, (&Removed, Vec<&ObjectKey>)>::new();
    for key in &to_delete.keys {
        if let Some(removed) = inventory.get(cluster, key).and_then(|entry| entry.removed.as_ref()) {
            let (_, objects) = by_change.entry(removed.at).or_insert((removed, Vec::new()));
            objects.push(key);
        }
    }
    let mut found = BTreeMap::new();
    for (removed, objects) in by_change.into_values() {
        let view = PrunerView {
            removed: removed.clone(),
            seen: state.refs.clone(),
            // A parent that is deleting this app waits for it, so this app must not wait for the parent.
            awaits_parents: !cx.is_deleting(),
        };
        if let Some(unrendered) = cx.step.unrendered_owner(to_delete, &view).await? {
            found.extend(objects.into_iter().map(|key| (key.clone(), unrendered.clone())));
        }
    }
    Ok(found)
}

/// Asks to be woken when any of these possible owners next changes.
pub(in crate::app) async fn await_renders(step: &Step<'_>, unrendered: &BTreeMap<ObjectKey, Unrendered>) {
    let subjects: BTreeSet<_> = unrendered.values().map(|one| &one.owner.subject).collect();
    for subject in subjects {
        step.await_change(subject).await;
    }
}
