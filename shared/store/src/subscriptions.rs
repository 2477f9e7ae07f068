//! Listing a repository's subscriptions for its poll. A process keeps them decoded, because few change between polls.

use std::sync::Arc;

use coracle_cache::{Cache, Entry};
use coracle_core::revision::RepoSubscription;
use coracle_protocol::RepoKey;

use crate::{
    Store, StoreError, Stored,
    codec::{Item, text_of},
    keys,
    read::decode,
};

/// A subscription takes about a kilobyte of memory.
const MAX_CACHED: usize = 20_000;

/// In order of key.
type Subscriptions = Vec<Arc<Stored<RepoSubscription>>>;

pub(crate) struct SubscriptionCache(Cache<RepoKey, Subscriptions>);

impl Default for SubscriptionCache {
    fn default() -> Self {
        Self(Cache::new(MAX_CACHED))
    }
}

impl Store {
    /// Reads every item, so the list is never stale. It decodes only those with a version that it has not seen.
    pub async fn subscriptions(&self, repository: &RepoKey) -> Result<Subscriptions, StoreError> {
        let partition = keys::subscriptions(repository);
        let items = self.items_after(&partition.name, None, usize::MAX).await?;
        let SubscriptionCache(cache) = &*self.subscription_cache;
        let subscriptions = decode_changed(&items, &cache.get(repository).unwrap_or_default())?;
        let entry = Entry::new(subscriptions.clone()).with_weight(subscriptions.len().max(1));
        cache.insert(repository.clone(), entry);
        Ok(subscriptions)
    }
}

fn decode_changed(items: &[Item], cached: &[Arc<Stored<RepoSubscription>>]) -> Result<Subscriptions, StoreError> {
    let mut subscriptions = Vec::new();
    for item in items {
        let key = text_of(item, "sk");
        let index = cached.binary_search_by(|one| one.key.as_str().cmp(key)).ok();
        subscriptions.push(match index.and_then(|index| cached.get(index)) {
            Some(same) if same.version == text_of(item, "version") => Arc::clone(same),
            _ => Arc::new(decode(item)?),
        });
    }
    Ok(subscriptions)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::{binary, item, pack, text};

    fn stored(key: &str, version: &str) -> Item {
        let body = binary(pack(&RepoSubscription::default()).unwrap());
        item([("sk", text(key)), ("version", text(version)), ("body", body)])
    }

    #[test]
    fn only_a_new_or_rewritten_subscription_is_decoded() {
        let cached = decode_changed(&["a", "c", "d"].map(|key| stored(key, "1")), &[]).unwrap();
        let listed = decode_changed(&[stored("b", "1"), stored("c", "1"), stored("d", "2")], &cached).unwrap();
        let found: Vec<_> = listed
            .iter()
            .map(|one| (one.key.as_str(), cached.iter().any(|old| Arc::ptr_eq(old, one))))
            .collect();
        assert_eq!(found, [("b", false), ("c", true), ("d", false)]);
    }
}
