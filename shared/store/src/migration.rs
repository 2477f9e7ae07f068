//! Migrates a format 3 table in place, while the functions run.
//!
//! Format 3 kept all apps' definitions under one partition key, and all their states under another. Each of those items
//! moves to its shard in one transaction, which leaves a format 4 marker at the old key. A worker of the old release
//! stops at the marker. If it found nothing there, it would conclude that the app had been deleted.
//!
//! An item moves when it is first read or written, or else when the self-check reaches it. An app's subscription to
//! its cluster moves in the same transaction as its state, because both releases only write the two together.

use std::{sync::atomic::Ordering, time::Duration};

use aws_sdk_dynamodb::types::AttributeValue;
use coracle_core::{app::AppState, diff::ClusterSubscription};
use coracle_protocol::{AppName, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    Store, StoreError, Write,
    codec::{Item, body_of, item, text_of, unpack},
    indexes,
    keys::{self, APP_DEFINITIONS, APP_STATES, RawKey, SHARDED},
    read::concurrently,
    wanted_index_writes,
};

const MARKER: &str = "moved";
/// How many items are moved between two saves of the progress.
const PAGE_ITEMS: usize = 100;
/// A move conflicts with another move of the same item, and with a save by the old release.
const MOVE_TRIES: usize = 4;
/// Every drift check reads the markers of subscriptions, so they stay only until the old release has surely stopped.
const SUBSCRIPTION_MARKER_TTL: Duration = Duration::from_hours(24);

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

fn marker(old_key: RawKey) -> Write {
    Write::put_item(old_key, item([(MARKER, AttributeValue::Bool(true))]))
}

/// Returns the app and its state, if `old` is a state that can be read.
fn app_state(key: &RawKey, old: &Item) -> Option<(AppName, AppState)> {
    if key.partition != APP_STATES {
        return None;
    }
    let app = key.sk.parse().ok()?;
    let state = unpack("a state", body_of(old)).ok()?;
    Some((app, state))
}

/// Returns the format 4 items that follow from an app's state: its cluster subscription and its wanted objects.
fn derived_from_state(app: &AppName, state: &AppState) -> Result<Vec<Write>, StoreError> {
    let mut writes = wanted_index_writes(app, None, state)?;
    if let Some(comparison) = &state.comparison {
        let subscription = ClusterSubscription {
            app: app.clone(),
            seen: comparison.seen.clone(),
        };
        let item_key = keys::cluster_subscription(&comparison.cluster, app);
        writes.push(Write::put(&item_key, &subscription)?);
    }
    Ok(writes)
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
            let mut writes = vec![marker(old_key.clone()).if_version(Some(text_of(&old, "version")))];
            let is_absent = self.get_item_at(key, true).await?.is_none();
            if let Some((app, state)) = app_state(key, &old) {
                writes.extend(self.subscription_marker(&app, &state));
                if is_absent {
                    writes.extend(derived_from_state(&app, &state)?);
                }
            }
            if is_absent {
                // The copy keeps the item's version and due time, so nothing looks changed.
                let copy = Write::put_item(key.clone(), old).if_version(None);
                writes.extend(indexes::entries_for(&copy)?);
                writes.push(copy);
            }
            match self.send(None, writes).await {
                Err(StoreError::Conflict) => {}
                moved => return moved.map(|_| true),
            }
        }
        Err(StoreError::Conflict)
    }

    /// Leaves the marker for an app that is about to subscribe to a cluster, while the old release may still be running.
    pub async fn mark_new_subscription(&self, app: &AppName, state: &AppState) -> Result<(), StoreError> {
        if self.is_migrated().await? {
            return Ok(());
        }
        let marker = self.subscription_marker(app, state);
        self.send(None, marker.into_iter().collect()).await.map(drop)
    }

    /// Without this marker, the old release would overlook the app, and could prune an object that it wants.
    fn subscription_marker(&self, app: &AppName, state: &AppState) -> Option<Write> {
        let cluster = &state.comparison.as_ref()?.cluster;
        let old_key = keys::cluster_subscriptions_in_format_3(cluster).item(app).raw;
        Some(marker(old_key).expires(self.clock.now() + SUBSCRIPTION_MARKER_TTL))
    }
}
