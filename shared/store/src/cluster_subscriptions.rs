//! Reading the subscriptions to a cluster, which are spread over several partition keys.

use std::collections::{BTreeMap, BTreeSet};

use coracle_core::diff::ClusterSubscription;
use coracle_protocol::{AppName, ClusterKey};
use futures_util::future::try_join_all;

use crate::{
    Store, StoreError,
    codec::{Item, text_of},
    keys,
    migration::is_marker,
    read::decode,
};

fn decode_subscription(item: &Item) -> Result<ClusterSubscription, StoreError> {
    decode::<ClusterSubscription>(item).map(|stored| stored.value)
}

impl Store {
    /// Returns every subscription to the cluster, in order of name.
    pub async fn cluster_subscriptions(&self, cluster: &ClusterKey) -> Result<Vec<ClusterSubscription>, StoreError> {
        // The format 3 key is read even after the migration, because the old release can still save a new app.
        // It is read first, so that a subscription that moves meanwhile is found in its shard.
        let old = keys::cluster_subscriptions_in_format_3(cluster);
        let mut items = Box::pin(self.items_after(&old.name, None, usize::MAX)).await?;
        // An eventually consistent read could see a subscription's marker, and miss its copy.
        let store = &Self {
            consistent: self.consistent || !items.is_empty(),
            ..self.clone()
        };
        items.retain(|item| !is_marker(item));

        let queries: Vec<_> = keys::cluster_subscription_shards(cluster)
            .into_iter()
            .map(|shard| async move { store.items_after(&shard.name, None, usize::MAX).await })
            .collect();
        let shards = try_join_all(queries).await?;
        items.extend(shards.into_iter().flatten());

        let mut by_app = BTreeMap::new();
        for item in &items {
            by_app.insert(text_of(item, "sk"), item);
        }
        by_app.into_values().map(decode_subscription).collect()
    }

    /// Returns the subscriptions of these apps, whose states must have moved to their format 4 keys.
    pub(crate) async fn cluster_subscriptions_of(
        &self,
        cluster: &ClusterKey,
        apps: &BTreeSet<AppName>,
    ) -> Result<Vec<ClusterSubscription>, StoreError> {
        let item_keys: Vec<_> = apps
            .iter()
            .map(|app| keys::cluster_subscription(cluster, app).raw)
            .collect();
        let items = self.get_items(&item_keys).await?;
        items.values().map(decode_subscription).collect()
    }
}
