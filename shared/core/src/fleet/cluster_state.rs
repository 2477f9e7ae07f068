//! A cluster's stored state: its last drift check and its identity.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::{AppName, ClusterKey, Fault, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Digest, Hasher,
    diff::{ClusterSubscription, Unchanged, UnchangedApps},
    spec::Versioned,
    util::{Blob, BlobLocation, HoldsBlobs},
};

/// How many apps a new shard has. It may grow to twice as many.
const APPS_PER_SHARD: usize = 125;
/// Bounds the size of the state, which has a pointer to each shard.
const MAX_SHARDS: usize = 128;

pub type OtherShards = BTreeMap<AppName, Blob<UnchangedApps>>;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterState {
    pub checked_at: Timestamp,
    /// The first shard of the unchanged apps, or why the cluster could not be checked.
    #[serde(rename = "quiet")]
    pub unchanged: Result<Blob<UnchangedApps>, Fault>,
    /// The later shards, each by the name at which its range begins. A change to one app then rewrites only one shard,
    /// and a page of the list of apps needs only a few.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub other_shards: OtherShards,
    /// The kinds for which the next drift check skips the list of metadata, as `GROUP/KIND`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub kinds_to_list_whole: BTreeSet<String>,
    #[serde(default)]
    pub control: Control,
}

/// Returns the names at which the later shards begin. The `earlier` ones are kept while they fit the apps, so that
/// adding an app does not rewrite every shard after its own.
fn shard_starts(entries: &UnchangedApps, earlier: Vec<AppName>) -> Vec<AppName> {
    let apps: Vec<&AppName> = entries.keys().collect();
    let size = apps.len().div_ceil(MAX_SHARDS).max(APPS_PER_SHARD);
    let mut bounds = vec![0];
    bounds.extend(earlier.iter().map(|start| apps.partition_point(|app| *app < start)));
    bounds.push(apps.len());
    let mut ranges = bounds.iter().zip(bounds.iter().skip(1));
    let has_large_shard = ranges.any(|(from, to)| to - from > size * 2);
    let has_too_many = earlier.len() >= apps.len().div_ceil(size) * 2;
    if has_large_shard || has_too_many {
        apps.into_iter().step_by(size).skip(1).cloned().collect()
    } else {
        earlier
    }
}

impl ClusterState {
    /// Returns the shards that may have these apps. A drift check that failed has none.
    pub fn shards_with(&self, apps: &[&AppName]) -> Vec<&Blob<UnchangedApps>> {
        let Ok(first) = &self.unchanged else {
            return Vec::new();
        };
        let mut needed = BTreeMap::new();
        for &app in apps {
            match self.other_shards.range::<AppName, _>(..=app).next_back() {
                Some((start, shard)) => needed.insert(Some(start), shard),
                None => needed.insert(None, first),
            };
        }
        needed.into_values().collect()
    }

    /// Returns a drift check's result. `last_check` is the time of the check before it, with that check's entries for
    /// the `changed` apps.
    pub fn unchanged_apps(
        subscriptions: &[ClusterSubscription],
        changed: &BTreeSet<AppName>,
        last_check: Option<&(Timestamp, UnchangedApps)>,
    ) -> UnchangedApps {
        let entry = |ClusterSubscription { app, seen }: &ClusterSubscription| {
            if !changed.contains(app) {
                return Some(Unchanged {
                    checksum: seen.checksum.clone(),
                    until: None,
                });
            }
            let (checked_at, entries) = last_check?;
            let last = entries.get(app)?;
            Some(Unchanged {
                checksum: last.checksum.clone(),
                until: last.until.or(Some(*checked_at)),
            })
        };
        subscriptions
            .iter()
            .filter_map(|one| Some((one.app.clone(), entry(one)?)))
            .collect()
    }

    /// Splits a drift check's result into its first shard and the others. It keeps the ranges of `before` if it can.
    pub fn split(
        mut entries: UnchangedApps,
        before: Option<&Self>,
    ) -> (UnchangedApps, BTreeMap<AppName, UnchangedApps>) {
        let earlier = before.into_iter().flat_map(|before| before.other_shards.keys());
        let starts = shard_starts(&entries, earlier.cloned().collect());
        let mut others = BTreeMap::new();
        for start in starts.into_iter().rev() {
            let shard = entries.split_off(&start);
            others.insert(start, shard);
        }
        (entries, others)
    }
}

/// Which cluster answers at an address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterIdentity {
    pub server: ClusterKey,
    /// The uid of the cluster's `kube-system` namespace.
    pub uid: String,
    /// How many times a user has confirmed that the cluster was replaced.
    pub generation: u32,
    /// The uid of a different cluster that now answers at the address.
    pub replaced_by: Option<String>,
}

impl ClusterIdentity {
    /// The identity once a cluster with this `uid` has answered at the address.
    pub fn after_seeing(known: Option<&Self>, server: &ClusterKey, uid: &str) -> Self {
        match known {
            Some(known) => Self {
                replaced_by: (known.uid != uid).then(|| uid.to_owned()),
                ..known.clone()
            },
            None => Self {
                server: server.clone(),
                uid: uid.to_owned(),
                generation: 0,
                replaced_by: None,
            },
        }
    }

    /// Accepts the replacement as the cluster. Returns `None` if there is no replacement to confirm.
    pub fn confirmed(self) -> Option<Self> {
        let generation = self.generation.wrapping_add(1);
        Some(Self {
            server: self.server,
            uid: self.replaced_by?,
            generation,
            replaced_by: None,
        })
    }
}

/// What the default cluster's drift checks have imported from the control namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Control {
    /// The digest of the versions of the namespace's Secrets and ConfigMaps at the last import.
    pub seen: Option<Digest>,
    /// Whether every cluster Secret in the namespace is known to be in the table.
    pub clusters_known: bool,
    /// The digest of the table's clusters when the ApplicationSets were last told of a change.
    pub clusters: Digest,
    pub problem: Option<String>,
}

impl Control {
    pub fn objects_digest(secrets: &[Versioned], config_maps: &[Versioned]) -> Digest {
        Hasher::public().of(&(secrets, config_maps))
    }

    pub fn clusters_digest(&self, clusters: &[Versioned]) -> Digest {
        Hasher::public().of(&(clusters, self.clusters_known, &self.problem))
    }
}

impl HoldsBlobs for ClusterState {
    fn locations(&self) -> Vec<&BlobLocation> {
        let shards = self.unchanged.iter().chain(self.other_shards.values());
        shards.map(|blob| &blob.location).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    fn blob<T>(checksum: String) -> Blob<T> {
        Blob::new(checksum, BlobLocation::Inline(String::new()))
    }

    fn name(number: usize) -> AppName {
        format!("web-{number:05}").parse().unwrap()
    }

    fn subscriptions(numbers: impl Iterator<Item = usize>) -> Vec<ClusterSubscription> {
        let subscription = |number| ClusterSubscription {
            app: name(number),
            seen: blob("seen".into()),
        };
        numbers.map(subscription).collect()
    }

    /// Returns the state after a check of these apps. Each shard's checksum is its number of apps.
    fn checked(numbers: impl Iterator<Item = usize>, before: Option<&ClusterState>) -> ClusterState {
        let entries = ClusterState::unchanged_apps(&subscriptions(numbers), &BTreeSet::new(), None);
        let (first, others) = ClusterState::split(entries, before);
        let pointer = |shard: UnchangedApps| blob(shard.len().to_string());
        let others = others.into_iter().map(|(start, shard)| (start, pointer(shard)));
        ClusterState {
            checked_at: at(0),
            unchanged: Ok(pointer(first)),
            other_shards: others.collect(),
            kinds_to_list_whole: BTreeSet::new(),
            control: Control::default(),
        }
    }

    /// Returns the number of apps in each shard that is read for these apps.
    fn sizes(state: &ClusterState, numbers: impl Iterator<Item = usize>) -> Vec<usize> {
        let names: Vec<_> = numbers.map(name).collect();
        let apps: Vec<_> = names.iter().collect();
        let shards = state.shards_with(&apps).into_iter();
        shards.map(|shard| shard.checksum.parse().unwrap()).collect()
    }

    #[test]
    fn the_number_of_shards_follows_the_number_of_apps() {
        let count = |apps| checked(0..apps, None).locations().len();
        assert_eq!([0, 250, 251, 1000, 20_000].map(count), [1, 1, 3, 8, 128]);
    }

    #[test]
    fn a_page_of_apps_needs_no_more_shards_in_a_larger_cluster() {
        for apps in [1000, 10_000] {
            let state = checked(0..apps, None);
            assert_eq!(sizes(&state, 0..500), [125; 4]);
            assert_eq!(sizes(&state, 125..126), [125]);
            assert_eq!(sizes(&state, 124..126), [125; 2]);
        }
    }

    #[test]
    fn the_ranges_stay_until_a_shard_has_doubled_or_most_apps_have_gone() {
        let before = checked(500..1000, None);
        let after = |first: usize| sizes(&checked(first..1000, Some(&before)), 0..1000);
        assert_eq!(after(499), [126, 125, 125, 125]);
        assert_eq!(after(501), [124, 125, 125, 125]);
        assert_eq!(after(374), [125, 125, 125, 125, 125, 1]);
        assert_eq!(after(900), [100]);
    }

    #[test]
    fn a_changed_app_keeps_the_time_until_which_it_was_unchanged() {
        let subscriptions = subscriptions(0..3);
        let changed = BTreeSet::from([name(1)]);
        let before = ClusterState::unchanged_apps(&subscriptions, &BTreeSet::new(), None);

        let mut expected = before.clone();
        expected.get_mut(&name(1)).unwrap().until = Some(at(0));
        let after = ClusterState::unchanged_apps(&subscriptions, &changed, Some(&(at(0), before)));
        assert_eq!(after, expected);
        let later = ClusterState::unchanged_apps(&subscriptions, &changed, Some(&(at(180), after)));
        assert_eq!(later, expected);
    }
}
