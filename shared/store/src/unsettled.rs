//! The index of the apps that are not [settled](coracle_core::app::AppState::is_settled_at).
//!
//! An entry is put in the same transaction as each definition, and as the save that unsettles an app. Only the holder of
//! the app's lease removes it.

use std::collections::BTreeSet;

use coracle_core::app::AppState;
use coracle_protocol::AppName;
use futures_util::future::try_join_all;

use crate::{Lease, Store, StoreError, Write, keys};

impl Store {
    /// Returns at least the apps that are unsettled. The index is complete only once the table has been migrated.
    pub async fn unsettled_apps(&self) -> Result<BTreeSet<AppName>, StoreError> {
        let shards = keys::unsettled_shards();
        let entries = try_join_all(shards.iter().map(|shard| self.list(shard))).await?;
        let names = entries.iter().flatten().filter_map(|entry| entry.key.parse().ok());
        Ok(names.collect())
    }

    /// Removes the app from the index, if its `saved` state is settled. The step must not save the state afterwards.
    pub async fn remove_if_settled(&self, lease: &Lease, app: &AppName, saved: &AppState) -> Result<(), StoreError> {
        if !saved.is_settled() {
            return Ok(());
        }
        // The entry is read first, so a definition that is written after the next read fails the delete's condition.
        let item_key = keys::unsettled(app);
        let Some(entry) = self.get(&item_key).await? else {
            return Ok(());
        };
        let Some(definition) = self.value(&keys::apps().item(app)).await? else {
            return Ok(());
        };
        // Separate reads can see a transaction's entry without its definition.
        let is_latest = entry.value.as_ref().is_none_or(|digest| *digest == definition.digest());
        if is_latest && saved.is_settled_at(&definition) {
            let delete = Write::delete(&item_key).if_unchanged(Some(&entry));
            self.save(lease, vec![delete]).await?;
        }
        Ok(())
    }
}
