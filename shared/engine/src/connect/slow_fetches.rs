//! Lets only one worker wait for a host whose fetches are unusually slow. The other workers defer the steps that need
//! it, and so stay free for the apps of other hosts.

use std::{future::pending, sync::Arc, time::Duration};

use coracle_core::util::{SlowFetchAction, SlowFetches};
use coracle_protocol::{Clock, Fault, RepoUrl, Timestamp};
use coracle_source::{Fetch, FetchKind};
use coracle_store::{
    Store, StoreError, Write,
    keys::{self, ItemKey},
};
use tokio::time::sleep;

use crate::step::{Deferral, Step};

/// A fetch that ends within this time costs no call to the table.
const READ_AFTER: Duration = Duration::from_millis(500);
const WRITE_ATTEMPTS: usize = 3;

pub(super) struct FetchLimiter {
    store: Store,
    clock: Arc<dyn Clock>,
    worker: String,
    deferral: Deferral,
}

impl FetchLimiter {
    pub(super) fn new(step: &Step<'_>) -> Self {
        Self {
            store: step.store.clone(),
            clock: Arc::clone(&step.engine.clock),
            worker: step.engine.worker_id.clone(),
            deferral: step.deferral.clone(),
        }
    }

    /// The limit only saves other apps' time, so a failure of the table lets the fetch go on.
    pub(super) async fn run(&self, url: &RepoUrl, kind: FetchKind, fetch: Fetch<'_>) -> Result<(), Fault> {
        let item_key = match kind {
            FetchKind::Refs => keys::slow_listings(url),
            FetchKind::Content => keys::slow_fetches(url),
        };
        let began_at = self.clock.now();
        let mut may_have_lock = false;
        let result = tokio::select! {
            biased;
            result = fetch => result,
            fault = self.watch(url, &item_key, began_at, &mut may_have_lock) => return Err(fault),
        };
        let ended_at = self.clock.now();
        if may_have_lock || ended_at.since(began_at) >= SlowFetches::SHORT_WAIT {
            let finish = |host: &mut SlowFetches| {
                if may_have_lock {
                    host.unlock(&self.worker, &url.key(), result.is_ok().then_some(ended_at));
                }
                if result.is_ok() {
                    host.record_success(&url.key(), began_at, ended_at);
                }
            };
            self.update(&item_key, finish).await.inspect_err(log_failure).ok();
        }
        result
    }

    /// Runs beside a fetch, and returns only if the fetch must fail.
    async fn watch(
        &self,
        url: &RepoUrl,
        item_key: &ItemKey<SlowFetches>,
        began_at: Timestamp,
        may_have_lock: &mut bool,
    ) -> Fault {
        sleep(READ_AFTER).await;
        let host = self.store.value(item_key).await;
        let mut host = host.inspect_err(log_failure).ok().flatten().unwrap_or_default();
        let now = self.clock.now();
        let wait = host.wait_without_lock(&url.key(), now);
        sleep((began_at + wait).since(now)).await;

        *may_have_lock = true;
        let lock = |host: &mut SlowFetches| host.try_lock(&self.worker, &url.key(), self.clock.now());
        let action = match self.update(item_key, lock).await {
            // Other workers kept changing the item, so they are waiting for this host too.
            Err(StoreError::Conflict) => host.give_up(&url.key(), self.clock.now()),
            action => action.inspect_err(log_failure).unwrap_or(SlowFetchAction::Wait),
        };
        match action {
            SlowFetchAction::Wait => pending().await,
            SlowFetchAction::Defer(delay) if self.deferral.request(delay) => pending().await,
            SlowFetchAction::Defer(_) | SlowFetchAction::Fail => Fault::transient(format!(
                "fetches from `{}` have stalled, and another worker is already waiting for one",
                url.host()
            )),
        }
    }

    /// Stores what `change` does to the host's item, and returns what `change` returned.
    async fn update<T>(
        &self,
        item_key: &ItemKey<SlowFetches>,
        change: impl Fn(&mut SlowFetches) -> T,
    ) -> Result<T, StoreError> {
        for _ in 0..WRITE_ATTEMPTS {
            let stored = self.store.get(item_key).await?;
            let version = stored.as_ref().map(|stored| &*stored.version);
            let before = stored.as_ref().map(|stored| stored.value.clone()).unwrap_or_default();
            let mut after = before.clone();
            let outcome = change(&mut after);
            if after == before {
                return Ok(outcome);
            }
            let write = Write::put(item_key, &after)?.if_version(version);
            let write = write.expires(self.clock.now() + SlowFetches::KEPT_FOR);
            match self.store.write(vec![write]).await {
                Err(StoreError::Conflict) => {}
                written => return written.map(|()| outcome),
            }
        }
        Err(StoreError::Conflict)
    }
}

fn log_failure(error: &StoreError) {
    tracing::warn!(%error, "could not read or write the record of a host's slow fetches");
}
