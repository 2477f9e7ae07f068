//! Reading records. Reads are strongly consistent unless the store comes from [`Store::eventually_consistent`]. An item
//! past its TTL is treated as absent.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use aws_sdk_dynamodb::{operation::query::builders::QueryFluentBuilder, types::KeysAndAttributes};
use coracle_core::revision::{RepositoryState, ResolvedRef, commit_log::CommitLogs};
use coracle_protocol::{AppName, Backoff, RepoKey, Subject, Timestamp};
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use serde::de::DeserializeOwned;

use crate::{
    DUE_INDEX, FORMAT, Store, StoreError,
    codec::{Item, body_of, number, number_of, text, text_of, unpack},
    keys::{self, ItemKey, Partition, RawKey, key_attributes},
};

/// How many requests one read may have in flight.
pub(crate) const FAN_OUT: usize = 16;
/// DynamoDB's limit for `BatchGetItem`.
const KEYS_PER_BATCH: usize = 100;
/// DynamoDB leaves the keys that it throttles unprocessed, and the SDK does not ask for them again.
const UNPROCESSED_BACKOFF: Backoff = Backoff::new(Duration::from_millis(25), 2, Duration::from_secs(1));
const BATCH_TRIES: u32 = 8;
/// [`Store::due`] sees a held lease only if the lease expires within this time.
const LEASE_HORIZON: Duration = Duration::from_mins(2);

#[derive(Clone, Debug)]
pub struct Stored<T> {
    /// The item's sort key.
    pub key: String,
    pub value: T,
    /// Changes with every write.
    pub version: String,
    pub due: Option<Timestamp>,
}

pub(crate) fn too_new(item: &Item) -> Option<StoreError> {
    (number_of(item, "format") > Some(FORMAT)).then(|| StoreError::NewerFormat(label(item)))
}

fn label(item: &Item) -> String {
    format!("{} / {}", text_of(item, "pk"), text_of(item, "sk"))
}

/// Runs up to [`FAN_OUT`] of the `requests` at once, and returns their results in any order.
pub(crate) async fn concurrently<T>(
    requests: Vec<impl Future<Output = Result<T, StoreError>>>,
) -> Result<Vec<T>, StoreError> {
    stream::iter(requests).buffer_unordered(FAN_OUT).try_collect().await
}

pub(crate) fn decode<T: DeserializeOwned>(item: &Item) -> Result<Stored<T>, StoreError> {
    Ok(Stored {
        key: text_of(item, "sk").to_owned(),
        value: unpack(&format!("the item `{}`", label(item)), body_of(item))?,
        version: text_of(item, "version").to_owned(),
        due: number_of(item, "dueAt").map(Timestamp::from_millis),
    })
}

impl Store {
    pub async fn get<T: DeserializeOwned>(&self, item_key: &ItemKey<T>) -> Result<Option<Stored<T>>, StoreError> {
        self.get_item(&item_key.raw).await?.as_ref().map(decode).transpose()
    }

    /// Reads the records with these names, and leaves out those that do not exist.
    pub async fn get_many<'a, T: DeserializeOwned>(
        &self,
        partition: &Partition<AppName, T>,
        names: impl IntoIterator<Item = &'a AppName>,
    ) -> Result<BTreeMap<AppName, Stored<T>>, StoreError> {
        let names: BTreeSet<_> = names.into_iter().collect();
        let keys: Vec<_> = names.iter().map(|name| partition.item(name).raw).collect();
        let items = self.get_items(&keys).await?;
        names
            .into_iter()
            .filter_map(|name| Some((name, items.get(name.as_str())?)))
            .map(|(name, item)| Ok((name.clone(), decode(item)?)))
            .collect()
    }

    /// Reads the states of those of these repositories that have one.
    pub async fn repository_states(&self, names: &BTreeSet<RepoKey>) -> Result<Vec<RepositoryState>, StoreError> {
        let partition = keys::repository_states();
        let keys: Vec<_> = names.iter().map(|name| partition.item(name).raw).collect();
        let items = self.get_items(&keys).await?;
        items.values().map(|item| Ok(decode(item)?.value)).collect()
    }

    pub async fn value<T: DeserializeOwned>(&self, item_key: &ItemKey<T>) -> Result<Option<T>, StoreError> {
        Ok(self.get(item_key).await?.map(|stored| stored.value))
    }

    pub async fn list<K: ?Sized, T: DeserializeOwned>(
        &self,
        partition: &Partition<K, T>,
    ) -> Result<Vec<Stored<T>>, StoreError> {
        self.page(partition, None, usize::MAX).await
    }

    /// Like [`Self::list`], without the keys and the versions.
    pub async fn values<K: ?Sized, T: DeserializeOwned>(
        &self,
        partition: &Partition<K, T>,
    ) -> Result<Vec<T>, StoreError> {
        let all = self.list(partition).await?;
        Ok(all.into_iter().map(|stored| stored.value).collect())
    }

    /// Lists the records whose keys begin with `prefix`.
    pub async fn list_from<T: DeserializeOwned>(
        &self,
        partition: &Partition<str, T>,
        prefix: &str,
    ) -> Result<Vec<Stored<T>>, StoreError> {
        let query = self
            .partition(&partition.name)
            .key_condition_expression("pk = :pk AND begins_with(sk, :prefix)")
            .expression_attribute_values(":prefix", text(prefix));
        self.query(query, None, usize::MAX).await?.iter().map(decode).collect()
    }

    /// Lists up to `limit` records whose keys follow `after`.
    pub async fn page<K: ?Sized, T: DeserializeOwned>(
        &self,
        partition: &Partition<K, T>,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Stored<T>>, StoreError> {
        let items = if partition.is_sharded() {
            Box::pin(self.page_of_shards(&partition.name, after, limit)).await?
        } else {
            self.items_after(&partition.name, after, limit).await?
        };
        items.iter().map(decode).collect()
    }

    pub(crate) async fn items_after(
        &self,
        pk: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Item>, StoreError> {
        let start = after.map(|sk| key_attributes(pk, sk));
        self.query(self.partition(pk), start, limit).await
    }

    pub async fn commit_logs(&self, keys: BTreeSet<RepoKey>) -> Result<CommitLogs, StoreError> {
        let commit_logs = keys
            .into_iter()
            .map(|key| async move { self.commit_log(&key).await.map(|one| (key, one)) });
        Ok(try_join_all(commit_logs).await?.into_iter().collect())
    }

    /// Returns the commit of each subscribed revision at the repository's last poll, followed by its earlier commits.
    pub async fn commit_log(&self, key: &RepoKey) -> Result<Vec<ResolvedRef>, StoreError> {
        let Some(poll) = self.value(&keys::repository_states().item(key)).await? else {
            return Ok(Vec::new());
        };
        self.refs(&poll).await
    }

    pub async fn refs(&self, poll: &RepositoryState) -> Result<Vec<ResolvedRef>, StoreError> {
        let mut refs = self.latest_refs(poll).await?;
        let owner = Subject::Repository(poll.key.clone());
        refs.extend(self.blob(&owner, &poll.older_entries).await?);
        Ok(refs)
    }

    pub(crate) async fn latest_refs(&self, poll: &RepositoryState) -> Result<Vec<ResolvedRef>, StoreError> {
        let owner = Subject::Repository(poll.key.clone());
        let found = self.blob(&owner, &poll.resolutions).await?;
        Ok(found.into_iter().map(|one| one.by_poll(poll.checked_at)).collect())
    }

    /// Returns the subjects that have work due and whose lease is not held, reading only the index. Waking a subject
    /// during a long step would make it start over, endlessly.
    pub async fn due(&self) -> Result<BTreeSet<Subject>, StoreError> {
        let now = self.clock.now();
        let shards = keys::shards().map(|shard| {
            let query = self
                .client
                .query()
                .table_name(&self.table)
                .index_name(DUE_INDEX)
                .key_condition_expression("dueShard = :shard AND dueAt <= :horizon")
                .expression_attribute_values(":shard", text(shard.to_string()))
                .expression_attribute_values(":horizon", number((now + LEASE_HORIZON).millis()));
            self.query(query, None, usize::MAX)
        });
        let mut due = BTreeSet::new();
        let mut held = BTreeSet::new();
        // The shards are merged first, because format 3 put all of a subject's items in shard 0.
        for item in try_join_all(shards).await?.into_iter().flatten() {
            // Skip a subject that only a newer release knows, so that it does not block the others.
            let Ok(subject) = serde_json::from_str(text_of(&item, "subject")) else {
                continue;
            };
            if number_of(&item, "dueAt") <= Some(now.millis()) {
                due.insert(subject);
            } else if text_of(&item, "pk") == keys::lease(&subject).raw.pk {
                held.insert(subject);
            }
        }
        Ok(&due - &held)
    }

    /// Reads an item, and moves it first if it is still at its format 3 key.
    pub(crate) async fn get_item(&self, key: &RawKey) -> Result<Option<Item>, StoreError> {
        match self.get_item_at(key, self.consistent).await? {
            None if Box::pin(self.migrate_item(key)).await? => self.get_item_at(key, true).await,
            item => Ok(item),
        }
    }

    pub(crate) async fn get_item_at(&self, key: &RawKey, consistent: bool) -> Result<Option<Item>, StoreError> {
        let reply = self
            .client
            .get_item()
            .table_name(&self.table)
            .set_key(Some(key.attributes()))
            .consistent_read(consistent)
            .send()
            .await
            .map_err(|error| StoreError::failed("read from the table", &error))?;
        reply.item.map_or(Ok(None), |item| self.admit(item))
    }

    /// Reads items whose sort keys differ, and returns them by sort key.
    pub(crate) async fn get_items(&self, keys: &[RawKey]) -> Result<BTreeMap<String, Item>, StoreError> {
        let is_migrated = self.is_migrated().await?;
        let reads = keys.chunks(KEYS_PER_BATCH).map(|keys| self.get_batch(keys)).collect();
        let batches = concurrently(reads).await?;
        let by_key = |item: Item| (text_of(&item, "sk").to_owned(), item);
        let mut items: BTreeMap<_, _> = batches.into_iter().flatten().map(by_key).collect();
        if !is_migrated {
            let missing = keys.iter().filter(|key| !items.contains_key(&key.sk));
            let reads = missing.map(|key| self.get_item(key)).collect();
            let moved = concurrently(reads).await?;
            items.extend(moved.into_iter().flatten().map(by_key));
        }
        Ok(items)
    }

    pub(crate) async fn get_batch(&self, keys: &[RawKey]) -> Result<Vec<Item>, StoreError> {
        const STEP: &str = "read from the table";
        let mut unread = KeysAndAttributes::builder()
            .set_keys(Some(keys.iter().map(RawKey::attributes).collect()))
            .consistent_read(self.consistent)
            .build()
            .map_err(|error| StoreError::failed(STEP, &error))?;
        let mut items = Vec::new();
        for tries in 0..BATCH_TRIES {
            let request = self.client.batch_get_item().request_items(&self.table, unread.clone());
            let reply = request.send().await.map_err(|error| StoreError::failed(STEP, &error))?;
            for item in reply.responses.unwrap_or_default().into_values().flatten() {
                items.extend(self.admit(item)?);
            }
            let unprocessed = reply.unprocessed_keys.unwrap_or_default().into_values();
            unread.keys = unprocessed.flat_map(|table| table.keys).collect();
            if unread.keys.is_empty() {
                return Ok(items);
            }
            tokio::time::sleep(UNPROCESSED_BACKOFF.jittered(tries, self.clock.now())).await;
        }
        Err(StoreError::Failed {
            step: STEP,
            cause: "it kept throttling the request".into(),
        })
    }

    pub(crate) fn partition(&self, pk: &str) -> QueryFluentBuilder {
        self.client
            .query()
            .table_name(&self.table)
            .consistent_read(self.consistent)
            .key_condition_expression("pk = :pk")
            .expression_attribute_values(":pk", text(pk))
    }

    pub(crate) async fn query(
        &self,
        query: QueryFluentBuilder,
        mut start: Option<Item>,
        limit: usize,
    ) -> Result<Vec<Item>, StoreError> {
        let mut items = Vec::new();
        while items.len() < limit {
            let request = query
                .clone()
                .set_exclusive_start_key(start)
                .set_limit(i32::try_from(limit - items.len()).ok());
            let page = request
                .send()
                .await
                .map_err(|error| StoreError::failed("query the table", &error))?;
            for item in page.items.unwrap_or_default() {
                items.extend(self.admit(item)?);
            }
            start = page.last_evaluated_key;
            if start.is_none() {
                break;
            }
        }
        Ok(items)
    }

    /// Drops an item that is past its TTL, because DynamoDB can take days to delete it.
    fn admit(&self, item: Item) -> Result<Option<Item>, StoreError> {
        if number_of(&item, "ttl").is_some_and(|ttl| ttl <= self.clock.now().seconds()) {
            Ok(None)
        } else {
            too_new(&item).map_or(Ok(Some(item)), Err)
        }
    }
}
