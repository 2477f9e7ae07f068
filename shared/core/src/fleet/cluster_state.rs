//! A cluster's stored state: its last drift check and its identity.

use std::collections::BTreeSet;

use coracle_protocol::{AppName, ClusterKey, Fault, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::{
    Digest, Hasher,
    diff::{ClusterSubscription, Unchanged, UnchangedApps},
    spec::Versioned,
    util::{Blob, BlobLocation, HoldsBlobs},
};

/// The number of shards doubles when they would have more apps than this on average.
const APPS_PER_SHARD: usize = 250;
/// Bounds the size of the state, which has a pointer to each shard.
const MAX_SHARDS: usize = 128;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterState {
    pub checked_at: Timestamp,
    /// Shard 0 of the unchanged apps, or why the cluster could not be checked.
    #[serde(rename = "quiet")]
    pub unchanged: Result<Blob<UnchangedApps>, Fault>,
    /// The shards from 1 on. A change to one app then rewrites only one shard, and its status needs only that one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_shards: Vec<Blob<UnchangedApps>>,
    /// The kinds for which the next drift check skips the list of metadata, as `GROUP/KIND`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub kinds_to_list_whole: BTreeSet<String>,
    #[serde(default)]
    pub control: Control,
}

/// Returns which of `count` shards has an app. It must never change, because stored shards depend on it.
fn shard_of(app: &AppName, count: usize) -> usize {
    if count <= 1 {
        return 0;
    }
    let [high, low, ..]: [u8; 32] = Sha256::digest(app.as_str()).into();
    usize::from(u16::from_be_bytes([high, low])) % count
}

impl ClusterState {
    /// Returns the shards in order. A drift check that failed has none.
    pub fn shards(&self) -> Vec<&Blob<UnchangedApps>> {
        self.unchanged.iter().chain(&self.other_shards).collect()
    }

    pub fn shards_with(&self, apps: &[&AppName]) -> Vec<&Blob<UnchangedApps>> {
        let shards = self.shards();
        let needed: BTreeSet<_> = apps.iter().map(|app| shard_of(app, shards.len())).collect();
        needed
            .into_iter()
            .filter_map(|index| shards.get(index).copied())
            .collect()
    }

    /// Returns shard 0 and the other shards of a drift check's result. `last_check` is the time of the check before it,
    /// with that check's entries for the `changed` apps.
    pub fn unchanged_shards(
        subscriptions: &[ClusterSubscription],
        changed: &BTreeSet<AppName>,
        last_check: Option<&(Timestamp, UnchangedApps)>,
    ) -> (UnchangedApps, Vec<UnchangedApps>) {
        let count = subscriptions
            .len()
            .div_ceil(APPS_PER_SHARD)
            .next_power_of_two()
            .min(MAX_SHARDS);
        let mut shards = vec![UnchangedApps::new(); count];
        for ClusterSubscription { app, seen } in subscriptions {
            let entry = if changed.contains(app) {
                last_check.and_then(|(checked_at, entries)| {
                    let last = entries.get(app)?;
                    Some(Unchanged {
                        checksum: last.checksum.clone(),
                        until: last.until.or(Some(*checked_at)),
                    })
                })
            } else {
                Some(Unchanged {
                    checksum: seen.checksum.clone(),
                    until: None,
                })
            };
            if let Some((shard, entry)) = shards.get_mut(shard_of(app, count)).zip(entry) {
                shard.insert(app.clone(), entry);
            }
        }
        let mut shards = shards.into_iter();
        (shards.next().unwrap_or_default(), shards.collect())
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
        self.shards().into_iter().map(|blob| &blob.location).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    fn blob<T>(checksum: String) -> Blob<T> {
        Blob::new(checksum, BlobLocation::Inline(String::new()))
    }

    fn subscriptions(count: usize) -> Vec<ClusterSubscription> {
        let subscription = |number| ClusterSubscription {
            app: format!("web-{number}").parse().unwrap(),
            seen: blob("seen".into()),
        };
        (0..count).map(subscription).collect()
    }

    fn shards(
        subscriptions: &[ClusterSubscription],
        changed: &BTreeSet<AppName>,
        last_check: Option<&(Timestamp, UnchangedApps)>,
    ) -> Vec<UnchangedApps> {
        let (first, others) = ClusterState::unchanged_shards(subscriptions, changed, last_check);
        [vec![first], others].concat()
    }

    #[test]
    fn the_shard_of_an_app_never_changes() {
        let shards = ["shop", "team/shop", "web-0"].map(|name| shard_of(&name.parse().unwrap(), 64));
        assert_eq!(shards, [16, 11, 38]);
    }

    #[test]
    fn the_number_of_shards_follows_the_number_of_apps() {
        let count = |apps| shards(&subscriptions(apps), &BTreeSet::new(), None).len();
        assert_eq!([0, 250, 251, 1000, 10_000].map(count), [1, 1, 2, 4, 64]);
    }

    #[test]
    fn a_changed_app_alters_one_shard_and_keeps_the_time_until_which_it_was_unchanged() {
        let subscriptions = subscriptions(1000);
        let app = &subscriptions[7].app;
        let changed = [app.clone()].into();
        let before = shards(&subscriptions, &BTreeSet::new(), None);
        let mut pointers = (0..before.len()).map(|index| blob(index.to_string()));
        let state = ClusterState {
            checked_at: at(0),
            unchanged: Ok(pointers.next().unwrap()),
            other_shards: pointers.collect(),
            kinds_to_list_whole: BTreeSet::new(),
            control: Control::default(),
        };
        let needed = state.shards_with(&[app]);
        assert_eq!(needed.len(), 1);
        let index: usize = needed[0].checksum.parse().unwrap();

        let mut expected = before.clone();
        expected[index].get_mut(app).unwrap().until = Some(at(0));
        let after = shards(&subscriptions, &changed, Some(&(at(0), before[index].clone())));
        assert_eq!(after, expected);
        let later = shards(&subscriptions, &changed, Some(&(at(180), after[index].clone())));
        assert_eq!(later, expected);
    }
}
