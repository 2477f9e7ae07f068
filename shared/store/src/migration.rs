//! Migrates a format 3 table in place, while the functions run.
//!
//! Format 3 kept all apps' definitions under one partition key, and all their states under another. Each of those items
//! moves to its shard in one transaction, which leaves a format 4 marker at the old key. A worker of the old release
//! stops at the marker. If it found nothing there, it would conclude that the app had been deleted.
//!
//! An item moves when it is first read or written, or else when the self-check reaches it.

use std::sync::atomic::Ordering;

use aws_sdk_dynamodb::types::AttributeValue;
use coracle_protocol::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Store, StoreError, Write,
    codec::{Item, item, text_of},
    indexes,
    keys::{self, APP_DEFINITIONS, RawKey, SHARDED},
    read::concurrently,
    wanted,
};

const MARKER: &str = "moved";
/// How many items are moved between two saves of the progress.
const PAGE_ITEMS: usize = 100;
/// A move conflicts with another move of the same item, and with a save by the old release.
const MOVE_TRIES: usize = 4;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Progress {
    /// How many of the [`SHARDED`] partitions have been moved.
    finished_partitions: usize,
    /// The last sort key that has been moved in the next partition.
    after: Option<String>,
}

pub(crate) fn is_marker(item: &Item) -> bool {
    item.contains_key(MARKER)
}

impl Store {
    /// Whether no item is left at a format 3 key.
    pub(crate) async fn is_migrated(&self) -> Result<bool, StoreError> {
        if self.is_migrated.load(Ordering::Relaxed) {
            return Ok(true);
        }
        let never_had_format_3 = self.items_after(APP_DEFINITIONS, None, 1).await?.is_empty();
        let is_migrated = never_had_format_3 || self.migration_progress().await?.0.finished_partitions == SHARDED.len();
        self.is_migrated.fetch_or(is_migrated, Ordering::Relaxed);
        Ok(is_migrated)
    }

    /// Also returns the version of the progress item.
    async fn migration_progress(&self) -> Result<(Progress, Option<String>), StoreError> {
        let stored = Box::pin(self.get(&keys::migration())).await?;
        Ok(stored
            .map(|stored| (stored.value, Some(stored.version)))
            .unwrap_or_default())
    }

    /// Moves items until `stop`, and returns whether all have moved. It is safe to repeat, or to run concurrently.
    pub async fn migrate(&self, stop: Timestamp) -> Result<bool, StoreError> {
        while !self.is_migrated().await? {
            if self.clock.now() >= stop {
                return Ok(false);
            }
            match self.migrate_page().await {
                // A conflict means that another worker is migrating the same page.
                Err(StoreError::Conflict) => return Ok(false),
                moved => moved?,
            }
        }
        Ok(true)
    }

    async fn migrate_page(&self) -> Result<(), StoreError> {
        let (mut progress, version) = self.migration_progress().await?;
        let Some(partition) = SHARDED.get(progress.finished_partitions) else {
            return Ok(());
        };
        let items = self
            .items_after(partition, progress.after.as_deref(), PAGE_ITEMS)
            .await?;
        let unmoved = items.iter().filter(|item| !is_marker(item));
        let unmoved: Vec<_> = unmoved
            .map(|item| RawKey::new(partition, text_of(item, "sk")))
            .collect();
        self.migrate_items(&unmoved).await?;

        progress.after = items.last().map(|item| text_of(item, "sk").to_owned());
        if items.is_empty() {
            progress.finished_partitions += 1;
        }
        self.write(vec![
            Write::put(&keys::migration(), &progress)?.if_version(version.as_deref()),
        ])
        .await
    }

    /// Moves the items that are about to be written. Otherwise an item that is deleted could come back from its old key.
    pub(crate) async fn migrate_before(&self, writes: &[Write]) -> Result<(), StoreError> {
        let mut sharded: Vec<_> = writes
            .iter()
            .filter(|write| write.key.in_format_3().is_some())
            .collect();
        if !sharded.is_empty() && self.is_migrated().await? {
            // The old release can still create an item, at a key that never had one and so has no marker.
            sharded.retain(|write| write.body().is_none());
        }
        let keys: Vec<_> = sharded.into_iter().map(|write| write.key.clone()).collect();
        self.migrate_items(&keys).await
    }

    async fn migrate_items(&self, keys: &[RawKey]) -> Result<(), StoreError> {
        let moves = keys.iter().map(|key| self.migrate_item(key)).collect();
        concurrently(moves).await.map(drop)
    }

    /// Moves an item to `key`, unless it has moved already. Returns whether the item ever had a format 3 key.
    pub(crate) async fn migrate_item(&self, key: &RawKey) -> Result<bool, StoreError> {
        let Some(old_key) = key.in_format_3() else {
            return Ok(false);
        };
        for _ in 0..MOVE_TRIES {
            let Some(old) = self.get_item_at(&old_key, true).await? else {
                return Ok(false);
            };
            if is_marker(&old) {
                return Ok(true);
            }
            let marker = Write::put_item(old_key.clone(), item([(MARKER, AttributeValue::Bool(true))]));
            let mut writes = vec![marker.if_version(Some(text_of(&old, "version")))];
            if self.get_item_at(key, true).await?.is_none() {
                // The copy keeps the item's version and due time, so nothing looks changed.
                let copy = Write::put_item(key.clone(), old).if_version(None);
                writes.extend(indexes::entries_for(&copy));
                writes.extend(wanted::entries_for_migrated(&copy)?);
                writes.push(copy);
            }
            match self.send(None, writes).await {
                Err(StoreError::Conflict) => {}
                moved => return moved.map(|_| true),
            }
        }
        Err(StoreError::Conflict)
    }
}
