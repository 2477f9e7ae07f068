//! Which cluster each app names. The dashboard polls the list of clusters, which counts their apps, so a process keeps
//! a copy and updates it from the change log.

use std::{sync::Arc, time::Duration};

use coracle_core::fleet::clusters::{DestinationCluster, Destinations};
use coracle_protocol::Timestamp;
use coracle_store::{Store, StoreError, keys};
use tokio::sync::Mutex;

/// The longest that a copy can lack a write which a frozen worker logged late.
const LIFETIME: Duration = Duration::from_mins(30);

/// Reads every app's definition. Use it, and not the cache, to decide a change.
pub(crate) async fn read_all(store: &Store) -> Result<Destinations, StoreError> {
    let mut apps = Destinations::new();
    for app in store.values(&keys::apps()).await? {
        apps.insert(app.name, DestinationCluster::of(&app.manifest));
    }
    Ok(apps)
}

#[derive(Clone, Default)]
pub(crate) struct DestinationCache(Arc<Mutex<Option<Cached>>>);

struct Cached {
    apps: Arc<Destinations>,
    /// When the last read began.
    read_at: Timestamp,
    expires_at: Timestamp,
}

impl DestinationCache {
    pub(crate) async fn read(&self, store: &Store, now: Timestamp) -> Result<Arc<Destinations>, StoreError> {
        let mut slot = self.0.lock().await;
        if let Some(cached) = slot.as_mut().filter(|cached| now < cached.expires_at)
            && Box::pin(cached.update(store, now)).await?
        {
            return Ok(cached.apps.clone());
        }
        let apps = Arc::new(Box::pin(read_all(store)).await?);
        *slot = Some(Cached {
            apps: apps.clone(),
            read_at: now,
            expires_at: now + LIFETIME,
        });
        Ok(apps)
    }
}

impl Cached {
    /// Returns `false` if the change log does not reach back to the last read.
    async fn update(&mut self, store: &Store, now: Timestamp) -> Result<bool, StoreError> {
        let Some(changed) = store.apps_changed_since(self.read_at).await? else {
            return Ok(false);
        };
        let definitions = store.get_many(&keys::apps(), &changed).await?;
        let apps = Arc::make_mut(&mut self.apps);
        for name in changed {
            match definitions.get(&name) {
                Some(app) => apps.insert(name, DestinationCluster::of(&app.value.manifest)),
                None => apps.remove(&name),
            };
        }
        self.read_at = now;
        Ok(true)
    }
}
