//! Lets only one worker wait for a host whose fetches are unusually slow. The other workers defer their fetches, and
//! so stay free for the apps of other hosts.

use std::{future::pending, sync::Arc, time::Duration};

use coracle_core::util::SlowFetches;
use coracle_protocol::{Clock, Fault, RepoUrl, Timestamp};
use coracle_source::Fetch;
use coracle_store::{Store, StoreError, Write, keys};
use tokio::time::sleep;

use crate::Engine;

/// A fetch that ends within this time costs no call to the table.
const READ_AFTER: Duration = Duration::from_millis(500);
const WRITE_ATTEMPTS: usize = 3;

pub(super) struct FetchLimiter {
    store: Store,
    clock: Arc<dyn Clock>,
    worker: String,
}

impl FetchLimiter {
    pub(super) fn new(engine: &Engine) -> Self {
        Self {
            store: engine.store.clone(),
            clock: Arc::clone(&engine.clock),
            worker: engine.worker_id.clone(),
        }
    }

    /// The limit only saves other apps' time, so a failure of the table lets the fetch go on.
    pub(super) async fn run(&self, url: &RepoUrl, fetch: Fetch<'_>) -> Result<(), Fault> {
        let began_at = self.clock.now();
        let result = tokio::select! {
            biased;
            result = fetch => result,
            deferred = self.until_deferred(url, began_at) => return Err(deferred),
        };
        let ended_at = self.clock.now();
        if ended_at.since(began_at) >= SlowFetches::SLOW {
            let finish = |host: &mut SlowFetches| {
                host.unlock(&self.worker, &url.key());
                if result.is_ok() {
                    host.record_success(&url.key(), began_at, ended_at);
                }
                true
            };
            self.update(url, finish).await.ok();
        }
        result
    }

    /// Returns when the fetch has to be abandoned. If this worker gets the host's lock, it never returns.
    async fn until_deferred(&self, url: &RepoUrl, began_at: Timestamp) -> Fault {
        sleep(READ_AFTER).await;
        let host = self.store.value(&keys::slow_fetches(url)).await;
        let host = host.ok().flatten().unwrap_or_default();
        let now = self.clock.now();
        let wait = host.wait_without_lock(&self.worker, &url.key(), now);
        sleep((began_at + wait).since(now)).await;

        let lock = |host: &mut SlowFetches| host.try_lock(&self.worker, &url.key(), self.clock.now());
        if wait.is_zero() || matches!(self.update(url, lock).await, Ok(false)) {
            let host = url.host();
            return Fault::deferred(format!(
                "`{host}` is slow, and another worker is already waiting for it; the fetch will be retried"
            ));
        }
        pending().await
    }

    /// Stores what `change` does to the host's item, and returns what `change` returned. Returns `false` if other
    /// workers kept changing the item.
    async fn update(&self, url: &RepoUrl, change: impl Fn(&mut SlowFetches) -> bool) -> Result<bool, StoreError> {
        let item_key = keys::slow_fetches(url);
        for _ in 0..WRITE_ATTEMPTS {
            let stored = self.store.get(&item_key).await?;
            let before = stored.as_ref().map(|stored| stored.value.clone()).unwrap_or_default();
            let mut after = before.clone();
            let outcome = change(&mut after);
            if after == before {
                return Ok(outcome);
            }
            let write = Write::put(&item_key, &after)?.if_unchanged(stored.as_ref());
            let write = write.expires(self.clock.now() + SlowFetches::KEPT_FOR);
            match self.store.write(vec![write]).await {
                Err(StoreError::Conflict) => {}
                written => return written.map(|()| outcome),
            }
        }
        Ok(false)
    }
}
