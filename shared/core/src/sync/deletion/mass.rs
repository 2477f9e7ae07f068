//! Mass deletions: an automatic sync does not prune most of an app unless a person confirms it.

use std::{collections::BTreeSet, iter::Sum};

use coracle_protocol::{ClusterKey, ObjectKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    diff::{Resource, removal},
    k8s::{SyncOptions, kind::Kind, object::Removal},
    sync::Inventory,
};

/// Up to this many objects or apps can be pruned without confirmation, however small their app is.
const ALWAYS_ALLOWED: usize = 5;

/// A number of objects, and how many of them are apps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ObjectCount {
    objects: usize,
    apps: usize,
}

impl ObjectCount {
    /// Returns the count for one object. An ApplicationSet counts as its `apps_of_set` apps.
    pub fn of(key: &ObjectKey, apps_of_set: usize) -> Self {
        match Kind::of_key(key) {
            Some(Kind::App) => Self { objects: 1, apps: 1 },
            Some(Kind::Set) => Self {
                objects: apps_of_set,
                apps: apps_of_set,
            },
            Some(Kind::Project) | None => Self { objects: 1, apps: 0 },
        }
    }

    fn is_most_of(self, whole: Self) -> bool {
        let is_most = |part: usize, whole: usize| part > ALWAYS_ALLOWED && part * 2 > whole;
        is_most(self.objects, whole.objects) || is_most(self.apps, whole.apps)
    }
}

impl Sum for ObjectCount {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |sum, one| Self {
            objects: sum.objects + one.objects,
            apps: sum.apps + one.apps,
        })
    }
}

/// If pruning would be a mass deletion, returns the objects to hold and the size of the whole app. `lost_with` counts
/// what deleting an object would lose, and `size_of` counts what the object adds to the app's size.
pub fn mass_deletion(
    resources: &[Resource],
    inventory: &Inventory,
    cluster: &ClusterKey,
    options: &SyncOptions,
    size_of: impl Fn(&ObjectKey) -> ObjectCount,
    lost_with: impl Fn(&ObjectKey) -> ObjectCount,
) -> Option<(BTreeSet<ObjectKey>, ObjectCount)> {
    let removed = |resource: &Resource| inventory.get(cluster, &resource.key)?.removed.as_ref();
    let existing = resources
        .iter()
        .filter(|one| one.present().is_some_and(|live| !live.terminating));
    let leaving = existing.clone().filter(|one| {
        removal(one, options, false, false).is_some_and(|removal| removal != Removal::Never)
            && removed(one).is_some_and(|removed| !removed.is_renamed)
            && lost_with(&one.key) != ObjectCount::default()
    });
    let lost: ObjectCount = leaving.clone().map(|one| lost_with(&one.key)).sum();
    // Objects that are added while the deletion is held do not make it look smaller.
    let earlier_size = leaving.clone().find_map(|one| removed(one)?.mass_deletion_of);
    let size_now = existing.map(|one| size_of(&one.key)).sum();
    let size = earlier_size
        .into_iter()
        .chain([size_now])
        .find(|size| lost.is_most_of(*size))?;
    Some((leaving.map(|one| one.key.clone()).collect(), size))
}
