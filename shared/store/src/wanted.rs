//! Writes and reads the [index of wanted objects](coracle_core::fleet::wanted).

use std::collections::BTreeSet;

use coracle_core::{app::AppState, diff::ClusterSubscription, fleet::wanted};
use coracle_protocol::{AppName, ClusterKey, ObjectKey};
use futures_util::future::try_join_all;

use crate::{Store, StoreError, Write, keys};

/// Returns the writes that update an app's entries. They must be in the transaction that replaces the state `before`
/// with the state `after`.
pub fn wanted_index_writes(
    app: &AppName,
    before: Option<&AppState>,
    after: &AppState,
) -> Result<Vec<Write>, StoreError> {
    let old = before.map(wanted::entries).unwrap_or_default();
    let new = wanted::entries(after);
    let item_key =
        |cluster: &ClusterKey, scope: &str| keys::wanted_shard_of(cluster, scope).item(&format!("{scope}{app}"));
    let mut writes = Vec::new();
    for (cluster, scope) in old.difference(&new) {
        writes.push(Write::delete(&item_key(cluster, scope)));
    }
    for (cluster, scope) in new.difference(&old) {
        writes.push(Write::put(&item_key(cluster, scope), app)?);
    }
    Ok(writes)
}

impl Store {
    /// Returns the subscriptions of at least the apps that want one of these objects and do not own it. If one of the
    /// objects is a definition, the result includes every parent.
    pub async fn subscriptions_wanting(
        &self,
        cluster: &ClusterKey,
        objects: &BTreeSet<&ObjectKey>,
    ) -> Result<Vec<ClusterSubscription>, StoreError> {
        // An app enters the index when its state moves to its format 4 key.
        if !self.is_migrated().await? {
            return self.cluster_subscriptions(cluster).await;
        }
        let scopes: BTreeSet<_> = objects.iter().copied().flat_map(wanted::scopes_of).collect();
        let mut apps = BTreeSet::new();
        for prefixes in wanted::prefixes(&scopes) {
            let mut queries = Vec::new();
            for prefix in prefixes {
                // Any other prefix is that of a whole level, whose scopes are in every shard.
                let shards = if scopes.contains(prefix) {
                    vec![keys::wanted_shard_of(cluster, prefix)]
                } else {
                    keys::wanted_shards(cluster)
                };
                for shard in shards {
                    queries.push(async move { self.list_from(&shard, prefix).await });
                }
            }
            for entry in try_join_all(queries).await?.into_iter().flatten() {
                let scope = entry.key.strip_suffix(entry.value.as_str());
                if scope.is_some_and(|scope| scopes.contains(scope)) {
                    apps.insert(entry.value);
                }
            }
        }
        self.cluster_subscriptions_of(cluster, &apps).await
    }
}
