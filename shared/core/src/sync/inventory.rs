//! The objects that belong to an app. Coracle never deletes any other object.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use coracle_protocol::{AppName, ClusterKey, Condition, ConditionType, ObjectKey, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Action, Operation, Task, deletion::Removed};
use crate::{
    Digest,
    diff::{Live, Present, Recreate, Resource, Verdict},
    k8s::{Scope, kind::is_definition, object::tracking},
    spec::ImportedObjects,
    util::{digest::is_default, text::some_of},
};

/// How long a write that got no answer may still be applied.
pub const IN_DOUBT_WINDOW: Duration = Duration::from_hours(1);
/// How far behind ours the API server's clock may be.
const CLOCK_SKEW: Duration = Duration::from_secs(10);
/// Covers the usual retention of etcd backups.
const PRUNED_KEPT_FOR: Duration = Duration::from_hours(35 * 24);
const MAX_PRUNED: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(
    from = "Vec<(ClusterKey, ObjectKey, Entry)>",
    into = "Vec<(ClusterKey, ObjectKey, Entry)>"
)]
pub struct Inventory {
    entries: BTreeMap<(ClusterKey, ObjectKey), Entry>,
    /// Objects that are gone, kept in case a restore of etcd brings them back.
    pruned: BTreeMap<(ClusterKey, ObjectKey), Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub api_version: String,
    /// `None` from just before the object is written until it is seen in the cluster.
    pub uid: Option<String>,
    pub recorded_at: Timestamp,
    /// Whether the object is a hook. A hook is never pruned, but is deleted with its app.
    pub hook: bool,
    /// For a Job with a TTL, the digest of its manifest, so that the Job is not run again after it expires.
    pub ran: Option<Digest>,
    #[serde(rename = "late")]
    pub in_doubt: Option<InDoubtWrite>,
    /// Whether the entry was imported from Argo CD. If so, Argo CD's tracking label also proves ownership.
    #[serde(default, skip_serializing_if = "is_default")]
    pub seeded: bool,
    /// Set while the object is in the cluster and no longer in Git.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removed: Option<Removed>,
    /// When the object was seen to be gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pruned_at: Option<Timestamp>,
}

/// A write to the object that may still be in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct InDoubtWrite {
    /// When the write's operation began.
    since: Timestamp,
    until: Timestamp,
    deletes: bool,
    /// Whether a later write broke its preconditions. Only a create can still succeed, once the object is gone.
    overwritten: bool,
}

impl Entry {
    pub fn new(api_version: &str, uid: Option<String>, recorded_at: Timestamp) -> Self {
        Self {
            api_version: api_version.to_owned(),
            uid,
            recorded_at,
            hook: false,
            ran: None,
            in_doubt: None,
            seeded: false,
            removed: None,
            pruned_at: None,
        }
    }

    /// Returns the entry for an object that is found to belong to the app.
    pub fn of(resource: &Resource, now: Timestamp) -> Self {
        let live = resource.present();
        let ran = resource
            .job
            .clone()
            .filter(|_| live.is_some_and(|live| live.verdict == Verdict::Same));
        Self {
            ran,
            ..Self::new(&resource.api_version, live.map(|live| live.uid.clone()), now)
        }
    }

    /// Whether the live object is the one that was recorded, and is still this app's.
    pub fn covers(&self, key: &ObjectKey, live: &Present, app: &AppName) -> bool {
        let same_object = self.uid.as_ref().is_none_or(|uid| *uid == live.uid);
        let ours = match &live.owner {
            Some(owner) => owner == app,
            None if self.seeded && live.labelled.contains(&app.instance()) => true,
            None => !tracking::is_stamped(key) && self.uid.is_some(),
        };
        same_object && ours && !live.controlled
    }
}

impl Inventory {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get(&self, cluster: &ClusterKey, key: &ObjectKey) -> Option<&Entry> {
        self.entries.get(&(cluster.clone(), key.clone()))
    }

    pub fn get_mut(&mut self, cluster: &ClusterKey, key: &ObjectKey) -> Option<&mut Entry> {
        self.entries.get_mut(&(cluster.clone(), key.clone()))
    }

    pub fn clusters(&self) -> BTreeSet<ClusterKey> {
        self.entries.keys().map(|(cluster, _)| cluster.clone()).collect()
    }

    pub fn change_address(&mut self, old: &ClusterKey, new: &ClusterKey) {
        let moved: Vec<_> = self
            .entries
            .extract_if(.., |(home, key), _| home == old && !is_definition(key))
            .collect();
        for ((_, key), entry) in moved {
            self.entries.entry((new.clone(), key)).or_insert(entry);
        }
    }

    /// Drops the entries of a cluster that was replaced. Definitions stay, because they are stored in the table.
    pub fn forget_cluster(&mut self, cluster: &ClusterKey) {
        self.entries
            .retain(|(home, key), _| home != cluster || is_definition(key));
        self.pruned.retain(|(home, _), _| home != cluster);
    }

    pub fn within<'a>(&'a self, cluster: &'a ClusterKey) -> impl Iterator<Item = (&'a ObjectKey, &'a Entry)> {
        self.entries
            .iter()
            .filter(move |((home, _), _)| home == cluster)
            .map(|((_, key), entry)| (key, entry))
    }

    pub fn record(&mut self, cluster: &ClusterKey, key: &ObjectKey, entry: Entry) {
        let in_doubt = self.get(cluster, key).and_then(|earlier| earlier.in_doubt);
        self.entries
            .insert((cluster.clone(), key.clone()), Entry { in_doubt, ..entry });
    }

    /// Adds objects that Argo CD listed. Each belongs to the app only while its tracking annotation or label agrees.
    pub fn add_imported(&mut self, cluster: &ClusterKey, imported_objects: ImportedObjects, now: Timestamp) {
        for (key, api_version) in imported_objects {
            self.entries.entry((cluster.clone(), key)).or_insert(Entry {
                seeded: true,
                ..Entry::new(&api_version, None, now)
            });
        }
    }

    /// Records that a task's write may have been sent, and got no answer.
    pub fn mark_in_doubt(&mut self, operation: &Operation, task: &Task, now: Timestamp) {
        let entry = operation
            .cluster
            .as_ref()
            .and_then(|cluster| self.get_mut(cluster, &task.key));
        let Some(entry) = entry.filter(|entry| !entry.hook) else {
            return;
        };
        let earlier = entry.in_doubt.filter(|in_doubt| !in_doubt.overwritten);
        let deletes = matches!(
            task.action,
            Action::Prune { .. }
                | Action::Apply {
                    recreate: Recreate::Allowed,
                    ..
                }
        );
        entry.in_doubt = Some(InDoubtWrite {
            since: earlier.map_or(operation.started_at, |in_doubt| in_doubt.since),
            until: now + IN_DOUBT_WINDOW,
            deletes: deletes || earlier.is_some_and(|in_doubt| in_doubt.deletes),
            overwritten: false,
        });
    }

    /// Records a successful write. Unless it `changed` the object, an in-doubt write's preconditions still hold.
    pub fn written(&mut self, cluster: &ClusterKey, resource: &Resource, changed: bool, now: Timestamp) {
        let in_doubt = self.get(cluster, &resource.key).and_then(|entry| entry.in_doubt);
        let in_doubt = in_doubt.map(|in_doubt| InDoubtWrite {
            overwritten: in_doubt.overwritten || changed,
            ..in_doubt
        });
        self.entries.insert(
            (cluster.clone(), resource.key.clone()),
            Entry {
                in_doubt,
                ..Entry::of(resource, now)
            },
        );
    }

    pub fn has_in_doubt_writes(&self) -> bool {
        self.entries.values().any(|entry| entry.in_doubt.is_some())
    }

    pub fn expire_in_doubt_writes(&mut self, now: Timestamp) {
        for entry in self.entries.values_mut() {
            entry.in_doubt.take_if(|in_doubt| in_doubt.until <= now);
        }
    }

    /// Whether a late write could explain the object's difference from Git. A user's change is not undone.
    pub fn suspects(&self, cluster: &ClusterKey, resource: &Resource) -> bool {
        let Some(in_doubt) = self.get(cluster, &resource.key).and_then(|entry| entry.in_doubt) else {
            return false;
        };
        match &resource.live {
            _ if resource.desired.is_none() => true,
            _ if in_doubt.overwritten => false,
            Live::Present(live) if !live.terminating => {
                live.applied_at.is_none_or(|at| at + CLOCK_SKEW >= in_doubt.since)
            }
            _ => in_doubt.deletes,
        }
    }

    /// Records that a sync skipped the object's prune because of a hold that can end by itself.
    pub fn note_hold(&mut self, cluster: &ClusterKey, key: &ObjectKey) {
        if let Some(removed) = self.get_mut(cluster, key).and_then(|entry| entry.removed.as_mut()) {
            removed.was_held = true;
        }
    }

    /// When the object left Git, if its prune has been held since.
    pub fn held_since(&self, cluster: &ClusterKey, key: &ObjectKey) -> Option<Timestamp> {
        self.get(cluster, key)?
            .removed
            .as_ref()
            .filter(|removed| removed.was_held)
            .map(|removed| removed.at)
    }

    pub fn forget(&mut self, cluster: &ClusterKey, key: &ObjectKey) {
        self.entries.remove(&(cluster.clone(), key.clone()));
    }

    /// Adds the desired objects that have this app's tracking annotation, and drops objects that are gone or have
    /// another owner. A dropped object is also removed from `resources`.
    pub fn settle(&mut self, cluster: &ClusterKey, app: &AppName, resources: &mut Vec<Resource>, now: Timestamp) {
        resources.retain(|resource| {
            let Resource { key, desired, live, .. } = resource;
            let entry = self.get(cluster, key);
            let keep = match (live, entry) {
                (Live::Present(live), _) if desired.is_some() => {
                    if live.owner.as_ref() == Some(app) {
                        let found = Entry::of(resource, entry.map_or(now, |entry| entry.recorded_at));
                        self.record(cluster, key, found);
                    } else if let Some(imported) =
                        entry.filter(|entry| entry.seeded && live.labelled.contains(&app.instance()))
                    {
                        let found = Entry {
                            seeded: true,
                            ..Entry::of(resource, imported.recorded_at)
                        };
                        self.record(cluster, key, found);
                    }
                    true
                }
                _ if desired.is_some() => true,
                (_, None) => false,
                (Live::Unknown(_), Some(_)) => true,
                // A late create gives the object a uid that was never seen.
                (Live::Present(live), Some(entry)) if entry.in_doubt.is_some() && live.owner.as_ref() == Some(app) => {
                    self.record(
                        cluster,
                        key,
                        Entry {
                            uid: Some(live.uid.clone()),
                            ..entry.clone()
                        },
                    );
                    !live.controlled
                }
                (Live::Present(live), Some(entry)) => entry.covers(key, live, app),
                (Live::Absent | Live::Expired(_), Some(entry)) => {
                    entry.in_doubt.is_some() || (entry.uid.is_none() && now.since(entry.recorded_at) < IN_DOUBT_WINDOW)
                }
            };
            if !keep {
                let entry = self.entries.remove(&(cluster.clone(), key.clone()));
                let pruned = entry.filter(|entry| *live == Live::Absent && entry.uid.is_some() && !is_definition(key));
                if let Some(entry) = pruned {
                    let entry = Entry {
                        pruned_at: Some(now),
                        ..Entry::new(&entry.api_version, entry.uid, entry.recorded_at)
                    };
                    self.pruned.insert((cluster.clone(), key.clone()), entry);
                }
            }
            keep
        });
        self.expire_pruned(now);
    }

    fn expire_pruned(&mut self, now: Timestamp) {
        let is_recent = |entry: &Entry| entry.pruned_at.is_some_and(|at| now.since(at) < PRUNED_KEPT_FOR);
        let mut recent: Vec<_> = std::mem::take(&mut self.pruned).into_iter().collect();
        recent.retain(|(place, entry)| is_recent(entry) && !self.entries.contains_key(place));
        recent.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.pruned_at));
        self.pruned.extend(recent.into_iter().take(MAX_PRUNED));
    }

    /// Returns the objects that were recently pruned from a cluster, each with its API version.
    pub fn pruned_from(&self, cluster: &ClusterKey) -> Vec<(ObjectKey, String)> {
        let there = self.pruned.iter().filter(|((home, _), _)| home == cluster);
        there
            .map(|((_, key), entry)| (key.clone(), entry.api_version.clone()))
            .collect()
    }

    /// Tracks pruned objects again. The next comparison drops any that are still gone or have another uid.
    pub fn recheck_pruned(&mut self, cluster: &ClusterKey, keys: &[ObjectKey]) {
        for place in keys.iter().map(|key| (cluster.clone(), key.clone())) {
            if let Some(entry) = self.pruned.remove(&place) {
                self.entries.entry(place).or_insert(Entry {
                    pruned_at: None,
                    ..entry
                });
            }
        }
    }

    /// Returns the app's objects that it no longer compares: those in other clusters, and those `permits` refuses.
    pub fn uncompared(
        &self,
        cluster: &ClusterKey,
        permits: impl Fn(&ObjectKey) -> bool,
    ) -> Vec<(ClusterKey, ObjectKey, Entry)> {
        let made = self.entries.iter().filter(|(_, entry)| entry.uid.is_some());
        let uncompared = made.filter(|((home, key), _)| home != cluster || !permits(key));
        uncompared
            .map(|((home, key), entry)| (home.clone(), key.clone(), entry.clone()))
            .collect()
    }

    /// Returns warnings about objects left in other clusters, or excluded by the cluster's scope or the project.
    pub fn left_behind(
        &self,
        cluster: &ClusterKey,
        scope: &Scope,
        permits: impl Fn(&ObjectKey) -> bool,
    ) -> Vec<Condition> {
        let made = self.entries.iter().filter(|(_, entry)| entry.uid.is_some());
        let moved = made
            .filter(|((home, _), _)| home != cluster)
            .map(|((home, key), _)| format!("{key} in {home}"));
        let here = || {
            self.within(cluster)
                .filter(|(_, entry)| entry.uid.is_some())
                .map(|(key, _)| key)
        };
        let outside = here().filter(|key| !scope.covers(&key.namespace));
        let forbidden = here().filter(|key| !permits(key));
        [
            (
                "the project no longer permits these objects, so they are not pruned:",
                some_of(forbidden, ", "),
            ),
            ("the app has moved, and left behind", some_of(moved, ", ")),
            ("the cluster's Secret no longer covers", some_of(outside, ", ")),
        ]
        .into_iter()
        .filter(|(_, objects)| !objects.is_empty())
        .map(|(cause, objects)| ConditionType::OrphanedResourceWarning.because(format!("{cause} {objects}")))
        .collect()
    }
}

impl From<Vec<(ClusterKey, ObjectKey, Entry)>> for Inventory {
    fn from(rows: Vec<(ClusterKey, ObjectKey, Entry)>) -> Self {
        let rows = rows.into_iter().map(|(cluster, key, entry)| ((cluster, key), entry));
        let (pruned, entries) = rows.partition(|(_, entry)| entry.pruned_at.is_some());
        Self { entries, pruned }
    }
}

impl From<Inventory> for Vec<(ClusterKey, ObjectKey, Entry)> {
    fn from(inventory: Inventory) -> Self {
        inventory
            .entries
            .into_iter()
            .chain(inventory.pruned)
            .map(|((cluster, key), entry)| (cluster, key, entry))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, in_sync, key, live_with, placement, surplus};

    fn kept(uid: Option<&str>, live: Live, now: Timestamp) -> bool {
        let place = placement();
        let key = key("ConfigMap", "a");
        let mut inventory = Inventory::default();
        let entry = Entry::new("v1", uid.map(Into::into), at(0));
        inventory.record(&place.cluster, &key, entry);
        let mut resources = vec![surplus(&key, live)];
        inventory.settle(&place.cluster, &place.app, &mut resources, now);
        assert_eq!(inventory.is_empty(), resources.is_empty());
        !inventory.is_empty()
    }

    #[test]
    fn only_the_recorded_object_with_our_tracking_annotation_stays_prunable() {
        assert!(kept(Some("uid"), in_sync(), at(1)));
        assert!(
            kept(None, in_sync(), at(1)),
            "a crash left no uid, and the stamp is ours"
        );
        assert!(!kept(Some("earlier"), in_sync(), at(1)));
        for live in [
            live_with(|live| live.owner = "other".parse().ok()),
            live_with(|live| live.owner = None),
            live_with(|live| live.controlled = true),
        ] {
            assert!(!kept(Some("uid"), live, at(1)));
        }
    }

    #[test]
    fn what_cannot_be_read_or_may_yet_appear_is_not_forgotten() {
        assert!(kept(
            Some("uid"),
            Live::Unknown(coracle_protocol::Fault::transient("down")),
            at(9999)
        ));
        assert!(kept(None, Live::Absent, at(3599)));
        assert!(!kept(None, Live::Absent, at(3600)));
        assert!(!kept(Some("uid"), Live::Absent, at(1)));
    }
}
