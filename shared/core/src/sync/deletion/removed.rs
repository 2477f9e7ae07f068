//! What is recorded when an object, or an ApplicationSet's app, is first found to have left Git.

use std::collections::BTreeMap;

use coracle_protocol::{ClusterKey, ObjectKey, Reference, Revision, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ObjectCount;
use crate::{
    diff::{Live, Resource},
    k8s::kind::Kind,
    revision::Resolution,
    sync::Inventory,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Removed {
    pub at: Timestamp,
    /// The commits that removed the object. Empty if a change to the definition removed it.
    pub commits: Vec<CommitRange>,
    /// Whether the same change added an object with a similar name.
    pub is_renamed: bool,
    /// The size of the app at the time, if that change was a mass deletion.
    pub mass_deletion_of: Option<ObjectCount>,
    /// Whether a sync has skipped the prune because of a hold that can end by itself.
    pub was_held: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CommitRange {
    pub reference: Reference,
    pub from: Revision,
    pub to: Revision,
}

impl Removed {
    /// `before` holds the refs at which the object was last desired. In `after`, the first entry for each ref is used.
    pub fn between<'a>(before: &[Resolution], after: impl IntoIterator<Item = &'a Resolution>, at: Timestamp) -> Self {
        let after: Vec<_> = after.into_iter().collect();
        let range = |old: &Resolution| {
            let new = after.iter().find(|new| new.reference == old.reference)?;
            let from = old.commit.clone().ok()?;
            let to = new.commit.clone().ok()?;
            (from != to && old.reference.is_git()).then(|| CommitRange {
                reference: old.reference.clone(),
                from,
                to,
            })
        };
        Self {
            at,
            commits: before.iter().filter_map(range).collect(),
            ..Self::default()
        }
    }
}

/// Records `removed` for each object that has just left Git, and clears it for each object that has returned.
pub fn note_removals(inventory: &mut Inventory, cluster: &ClusterKey, resources: &[Resource], removed: &Removed) {
    let mut arrivals = BTreeMap::<_, Vec<&str>>::new();
    for Resource { key, .. } in resources
        .iter()
        .filter(|one| one.desired.is_some() && one.live == Live::Absent)
    {
        arrivals.entry((&key.group, &key.kind)).or_default().push(&key.name);
    }
    for Resource { key, desired, .. } in resources {
        let Some(entry) = inventory.get_mut(cluster, key) else {
            continue;
        };
        if desired.is_some() {
            entry.removed = None;
        } else if entry.removed.is_none() {
            let is_renamed = arrivals
                .get_mut(&(&key.group, &key.kind))
                .is_some_and(|names| take_similar(names, key));
            entry.removed = Some(Removed {
                is_renamed,
                ..removed.clone()
            });
        }
    }
}

/// Removes from `names` one that shares its first or last part with the object's name. Returns whether there was one.
fn take_similar(names: &mut Vec<&str>, key: &ObjectKey) -> bool {
    // A renamed ApplicationSet may generate different apps, so its apps are counted one by one.
    if Kind::of_key(key) == Some(Kind::Set) {
        return false;
    }
    let parts = || key.name.split('-');
    let is_similar =
        |name: &&str| name.split('-').next() == parts().next() || name.rsplit('-').next() == parts().next_back();
    let place = names
        .iter()
        .position(|name| *name == key.name)
        .or_else(|| names.iter().position(is_similar));
    place.map(|place| names.remove(place)).is_some()
}
