//! Reading the apps a page at a time, at a cost that does not depend on the rest of the fleet.

use std::collections::{BTreeMap, BTreeSet};

use coracle_core::spec::AppDefinition;
use coracle_protocol::AppName;
use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;

use crate::{
    AppWithState, Store, StoreError, Stored,
    codec::{text, text_of},
    keys::{self, Partition},
    read::{concurrently, decode},
};

impl AppWithState {
    /// Like [`Self::many`], for definitions that follow each other in order of name. It costs up to half as much,
    /// because DynamoDB rounds a query's total size up to 4 KB, and a batch's items one by one.
    pub async fn consecutive(store: &Store, definitions: Vec<AppDefinition>) -> Result<Vec<Self>, StoreError> {
        let names = definitions.iter().map(|definition| &definition.name).collect();
        let states = store.get_range(&keys::app_states(), names).await;
        Self::with_states(store, definitions, states).await
    }
}

impl Store {
    /// Like [`Self::get_many`], but queries the range from the first name to the last.
    pub(crate) async fn get_range<T: DeserializeOwned>(
        &self,
        partition: &Partition<AppName, T>,
        names: BTreeSet<&AppName>,
    ) -> Result<BTreeMap<AppName, Stored<T>>, StoreError> {
        let (Some(first), Some(last)) = (names.first(), names.last()) else {
            return Ok(BTreeMap::new());
        };
        if partition.is_sharded() && !self.is_migrated().await? {
            return self.get_many(partition, names).await;
        }
        let shards: BTreeSet<_> = names.iter().map(|name| partition.item(name).raw.pk).collect();
        let queries = shards.into_iter().map(|pk| {
            let query = self
                .partition(&pk)
                .key_condition_expression("pk = :pk AND sk BETWEEN :first AND :last")
                .expression_attribute_values(":first", text(first.as_str()))
                .expression_attribute_values(":last", text(last.as_str()));
            self.query(query, None, usize::MAX)
        });
        let items = try_join_all(queries).await?;
        let mut found = BTreeMap::new();
        for item in items.iter().flatten() {
            let name = text_of(item, "sk").parse::<AppName>().ok();
            if let Some(name) = name.filter(|name| names.contains(name)) {
                found.insert(name, decode(item)?);
            }
        }
        Ok(found)
    }

    /// Returns up to `limit` names from the projects' indexes that follow `after`, in order. An app may have left its
    /// project since. Returns `None` until the migration has filled the indexes.
    pub async fn page_of_members(
        &self,
        projects: &BTreeSet<AppName>,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Option<Vec<AppName>>, StoreError> {
        if !self.is_migrated().await? {
            return Ok(None);
        }
        let indexes = projects.iter().map(|project| keys::members(project.as_str()));
        let queries = indexes
            .map(|index| async move { self.items_after(&index.name, after, limit).await })
            .collect();
        let pages = concurrently(queries).await?;
        let entries = pages.iter().flatten();
        let names: BTreeSet<_> = entries.filter_map(|entry| text_of(entry, "sk").parse().ok()).collect();
        Ok(Some(names.into_iter().take(limit).collect()))
    }
}
