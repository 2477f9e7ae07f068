//! Reading and writing which apps a drift check found unchanged.

use coracle_core::{
    diff::UnchangedApps,
    fleet::{ClusterState, OtherShards},
    util::Blob,
};
use coracle_protocol::{AppName, Subject};

use crate::{Store, StoreError, read::concurrently};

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

    /// Returns the pointers to the first shard and to the others. It writes only the shards that differ from those in
    /// `before`.
    pub async fn put_unchanged_apps(
        &self,
        cluster: &Subject,
        entries: UnchangedApps,
        before: Option<&ClusterState>,
    ) -> Result<(Blob<UnchangedApps>, OtherShards), StoreError> {
        let (first, others) = ClusterState::split(entries, before);
        let previous = before.and_then(|before| before.unchanged.as_ref().ok());
        let first = self.put_blob(cluster, &first, previous).await?;
        let mut writes = Vec::new();
        for (start, shard) in others {
            let previous = before.and_then(|before| before.other_shards.get(&start));
            writes.push(async move {
                let pointer = self.put_blob(cluster, &shard, previous).await?;
                Ok::<_, StoreError>((start, pointer))
            });
        }
        let others = concurrently(writes).await?;
        Ok((first, others.into_iter().collect()))
    }
}
