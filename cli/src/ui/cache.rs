//! Shares one read of the API among tabs and polls.

use std::{sync::Arc, time::Duration};

use coracle_cache::{Cache, Entry};

use super::page::PageError;

pub(super) const MAX_KEYS: usize = 32;
const FAILURE_TTL: Duration = Duration::from_secs(2);

/// Returns a cache TTL that grows with the number of items, since more items cost more to read.
pub(super) fn ttl(seconds: u64, items: usize, millis_each: u64) -> Duration {
    Duration::from_secs(seconds) + Duration::from_millis((items as u64).saturating_mul(millis_each).min(30_000))
}

pub(super) struct ApiCache<K, V>(Arc<Cache<K, Result<Arc<V>, PageError>>>);

impl<K: PartialEq + Send + 'static, V: Send + Sync + 'static> ApiCache<K, V> {
    pub(super) fn new() -> Self {
        Self(Arc::new(Cache::new(MAX_KEYS)))
    }

    /// A failure is cached in place of the value, so that stale data is never served as fresh.
    pub(super) async fn get(
        &self,
        key: K,
        ttl: fn(&V) -> Duration,
        read: impl Future<Output = anyhow::Result<V>> + Send + 'static,
    ) -> Result<Arc<V>, PageError> {
        let fetch = move |_| async move {
            let value = read.await.map(Arc::new).map_err(PageError::from);
            let ttl = value.as_deref().map_or(FAILURE_TTL, ttl);
            Ok::<_, PageError>(Entry::new(value).expires_after(ttl))
        };
        // The read runs in its own task, so that it still serves the next request if this one is cancelled.
        let cache = Arc::clone(&self.0);
        let task = tokio::spawn(async move { cache.get_or_fetch(key, |_| true, fetch).await });
        task.await.map_err(anyhow::Error::from)??
    }

    pub(super) fn remove(&self, key: &K) {
        self.0.remove(key);
    }
}
