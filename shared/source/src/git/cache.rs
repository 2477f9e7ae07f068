//! The commits that this process has fetched, or is fetching.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::{Arc, Mutex},
};

use coracle_cache::lock;
use coracle_protocol::{Fault, Revision};
use futures_util::future::{BoxFuture, FutureExt, WeakShared};

use super::snapshot::Snapshot;
use crate::{limits::MAX_CACHED_COMMITS, net::Identity};

type Key = (Identity, Revision);
type Fetched = Result<Arc<Snapshot>, Fault>;

pub(crate) struct CommitCache {
    max_bytes: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The most recently used first.
    ready: VecDeque<(Key, Arc<Snapshot>)>,
    /// Weak references, so that a fetch is cancelled when the last render waiting for it is dropped.
    fetching: HashMap<Key, WeakShared<BoxFuture<'static, Fetched>>>,
}

impl CommitCache {
    pub(crate) fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            state: Mutex::default(),
        }
    }

    /// `fetch` receives a cached commit of the same repository, if there is one, as the base for an incremental fetch.
    pub(super) async fn get_or_fetch<F>(
        self: &Arc<Self>,
        key: Key,
        fetch: impl FnOnce(Option<Arc<Snapshot>>) -> F,
    ) -> Fetched
    where
        F: Future<Output = Result<Snapshot, Fault>> + Send + 'static,
    {
        let shared = {
            let mut state = lock(&self.state);
            if let Some(snapshot) = state.touch(&key) {
                return Ok(snapshot);
            }
            state.fetching.retain(|_, fetch| fetch.upgrade().is_some());
            state
                .fetching
                .get(&key)
                .and_then(WeakShared::upgrade)
                .unwrap_or_else(|| {
                    let base = state.ready.iter().find(|((identity, _), _)| *identity == key.0);
                    let fetch = fetch(base.map(|(_, snapshot)| Arc::clone(snapshot)));
                    let shared = Arc::clone(self).keep(key.clone(), fetch).boxed().shared();
                    state.fetching.extend(shared.downgrade().map(|weak| (key, weak)));
                    shared
                })
        };
        shared.await
    }

    async fn keep(self: Arc<Self>, key: Key, fetch: impl Future<Output = Result<Snapshot, Fault>>) -> Fetched {
        let fetched = fetch.await.map(Arc::new);
        let mut state = lock(&self.state);
        state.fetching.remove(&key);
        state.ready.push_front((key, fetched.clone()?));
        state.evict(self.max_bytes);
        fetched
    }
}

impl State {
    fn touch(&mut self, key: &Key) -> Option<Arc<Snapshot>> {
        let entry = self
            .ready
            .remove(self.ready.iter().position(|(cached, _)| cached == key)?)?;
        let snapshot = Arc::clone(&entry.1);
        self.ready.push_front(entry);
        Some(snapshot)
    }

    /// A render that still holds an evicted commit keeps it alive until it ends.
    fn evict(&mut self, max_bytes: usize) {
        let mut counted = HashSet::new();
        let mut bytes = 0;
        let fitting = self.ready.iter().take(MAX_CACHED_COMMITS).take_while(|(_, snapshot)| {
            let packs = snapshot.packs().iter().filter(|pack| counted.insert(Arc::as_ptr(pack)));
            bytes += packs.map(|pack| pack.bytes()).sum::<usize>();
            bytes <= max_bytes
        });
        self.ready.truncate(fitting.count().max(1));
    }
}
