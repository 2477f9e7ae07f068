//! Reading and writing which apps a drift check found unchanged.

use coracle_core::{diff::UnchangedApps, fleet::ClusterState, util::Blob};
use coracle_protocol::{AppName, Subject};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{
    Store, StoreError,
    read::{FAN_OUT, concurrently},
};

impl Store {
    /// Returns the entries of at least these apps, and reads only the shards that have them. The result is empty if the
    /// drift check failed.
    pub async fn unchanged_apps(
        &self,
        cluster: &Subject,
        state: &ClusterState,
        apps: &[&AppName],
    ) -> Result<UnchangedApps, StoreError> {
        let shards = state.shards_with(apps).into_iter();
        let reads = shards.map(|shard| self.blob(cluster, shard)).collect();
        Ok(concurrently(reads).await?.into_iter().flatten().collect())
    }

    /// Returns the pointers to shard 0 and to the other shards. It writes only the shards that differ from those in
    /// `before`.
    pub async fn put_unchanged_apps(
        &self,
        cluster: &Subject,
        (first, others): &(UnchangedApps, Vec<UnchangedApps>),
        before: Option<&ClusterState>,
    ) -> Result<(Blob<UnchangedApps>, Vec<Blob<UnchangedApps>>), StoreError> {
        let previous = before.map(ClusterState::shards).unwrap_or_default();
        let first = self.put_blob(cluster, first, previous.first().copied()).await?;
        let writes: Vec<_> = others
            .iter()
            .enumerate()
            .map(|(index, shard)| self.put_blob(cluster, shard, previous.get(index + 1).copied()))
            .collect();
        Ok((first, stream::iter(writes).buffered(FAN_OUT).try_collect().await?))
    }
}
