//! The in-memory cache of every adapter, with an expiry, a size limit, and one shared fetch for concurrent callers.
//!
//! It runs no background task, because Lambda freezes the process between invocations.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::time::Instant;

/// A value to cache. By default it never expires, and has a weight of 1.
pub struct Entry<V> {
    value: V,
    expires_at: Option<Instant>,
    weight: usize,
    /// Which of its slot's fetches gave the value, counted from 1. It is 0 for an inserted value.
    fetch_number: u64,
}

impl<V> Entry<V> {
    pub fn new(value: V) -> Self {
        Self {
            value,
            expires_at: None,
            weight: 1,
            fetch_number: 0,
        }
    }

    pub fn expires_after(self, ttl: Duration) -> Self {
        Self {
            expires_at: Instant::now().checked_add(ttl),
            ..self
        }
    }

    pub fn with_weight(self, weight: usize) -> Self {
        Self { weight, ..self }
    }

    fn unexpired(&self) -> Option<&V> {
        self.expires_at
            .is_none_or(|at| Instant::now() < at)
            .then_some(&self.value)
    }
}

struct Slot<V> {
    entry: Mutex<Option<Entry<V>>>,
    /// Held during a fetch, so that other callers wait for its result.
    fetching: tokio::sync::Mutex<()>,
    fetches_started: AtomicU64,
}

/// The most recently used key comes first.
type Slots<K, V> = VecDeque<(K, Arc<Slot<V>>)>;

/// When the weights add up to more than the capacity, the least recently used entries are evicted.
pub struct Cache<K, V> {
    slots: Mutex<Slots<K, V>>,
    capacity: usize,
}

/// Locks a mutex, even if a thread panicked while it held it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<K: PartialEq, V: Clone> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self {
            slots: Mutex::default(),
            capacity,
        }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        let slot = touch(&mut lock(&self.slots), |(other, _)| other == key)?;
        lock(&slot.entry).as_ref()?.unexpired().cloned()
    }

    pub fn insert(&self, key: K, entry: Entry<V>) {
        *lock(&self.slot(key).entry) = Some(entry);
        self.evict(&mut lock(&self.slots));
    }

    /// Returns the value of a key, which starts as the default.
    pub fn get_or_default(&self, key: K) -> V
    where
        V: Default,
    {
        let value = lock(&self.slot(key).entry)
            .get_or_insert_with(|| Entry::new(V::default()))
            .value
            .clone();
        self.evict(&mut lock(&self.slots));
        value
    }

    /// Calls `fetch` unless there is an unexpired value that `is_usable`. `fetch` is given the earlier value, if there
    /// was one. An error is not cached, and it leaves the earlier value in place.
    pub async fn get_or_fetch<E, F: Future<Output = Result<Entry<V>, E>>>(
        &self,
        key: K,
        is_usable: impl FnOnce(&V) -> bool,
        fetch: impl FnOnce(Option<V>) -> F,
    ) -> Result<V, E> {
        let is_usable = |entry: &Entry<V>| entry.unexpired().is_some_and(is_usable);
        self.fetch_unless(self.slot(key), is_usable, fetch).await
    }

    /// Like [`Self::get_or_fetch`], but returns only the result of a fetch that started after this call. All the callers
    /// that arrive during one fetch share the next.
    pub async fn get_fresh<E, F: Future<Output = Result<Entry<V>, E>>>(
        &self,
        key: K,
        fetch: impl FnOnce(Option<V>) -> F,
    ) -> Result<V, E> {
        let slot = self.slot(key);
        let started_before = slot.fetches_started.load(Ordering::SeqCst);
        let is_fresh = |entry: &Entry<V>| entry.fetch_number > started_before;
        self.fetch_unless(slot, is_fresh, fetch).await
    }

    async fn fetch_unless<E, F: Future<Output = Result<Entry<V>, E>>>(
        &self,
        slot: Arc<Slot<V>>,
        is_usable: impl FnOnce(&Entry<V>) -> bool,
        fetch: impl FnOnce(Option<V>) -> F,
    ) -> Result<V, E> {
        let fetching = slot.fetching.lock().await;
        let (earlier, is_hit) = match &*lock(&slot.entry) {
            Some(entry) => (Some(entry.value.clone()), is_usable(entry)),
            None => (None, false),
        };
        let value = match earlier {
            Some(value) if is_hit => value,
            earlier => {
                let fetch_number = slot.fetches_started.fetch_add(1, Ordering::SeqCst) + 1;
                let entry = fetch(earlier).await?;
                let value = entry.value.clone();
                *lock(&slot.entry) = Some(Entry { fetch_number, ..entry });
                value
            }
        };
        drop(fetching);
        // A hit evicts too, because an entry that does not fit is kept until its last waiting caller has it.
        let mut slots = lock(&self.slots);
        touch(&mut slots, |(_, other)| Arc::ptr_eq(other, &slot));
        drop(slot);
        self.evict(&mut slots);
        Ok(value)
    }

    /// A fetch that is running for the key is not cached either, because it may have read what is now outdated.
    pub fn remove(&self, key: &K) {
        self.remove_if(|other| other == key);
    }

    pub fn remove_if(&self, is_outdated: impl Fn(&K) -> bool) {
        lock(&self.slots).retain(|(key, _)| !is_outdated(key));
    }

    fn slot(&self, key: K) -> Arc<Slot<V>> {
        let mut slots = lock(&self.slots);
        if let Some(slot) = touch(&mut slots, |(other, _)| *other == key) {
            return slot;
        }
        let slot = Arc::new(Slot {
            entry: Mutex::new(None),
            fetching: tokio::sync::Mutex::default(),
            fetches_started: AtomicU64::new(0),
        });
        slots.push_front((key, Arc::clone(&slot)));
        self.evict(&mut slots);
        slot
    }

    fn evict(&self, slots: &mut Slots<K, V>) {
        let mut total = 0;
        slots.retain(|(_, slot)| {
            let weight = lock(&slot.entry).as_ref().map(|entry| entry.weight);
            // An entry that could never fit must not push out the others.
            let weight = weight.filter(|weight| *weight <= self.capacity);
            total += weight.unwrap_or(0);
            // A slot that is being fetched stays, so that no second fetch starts beside the first.
            let is_in_use = Arc::strong_count(slot) > 1;
            is_in_use || (weight.is_some() && total <= self.capacity)
        });
    }
}

/// Finds a slot, and makes it the most recently used.
fn touch<K, V>(slots: &mut Slots<K, V>, is_wanted: impl Fn(&(K, Arc<Slot<V>>)) -> bool) -> Option<Arc<Slot<V>>> {
    let index = slots.iter().position(is_wanted)?;
    let (key, slot) = slots.remove(index)?;
    slots.push_front((key, Arc::clone(&slot)));
    Some(slot)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TTL: Duration = Duration::from_mins(1);

    /// A fetch that takes a second.
    async fn get(cache: &Cache<(), u8>, fetched: Result<u8, ()>) -> Result<u8, ()> {
        let fetch = async |_| {
            tokio::time::sleep(Duration::from_secs(1)).await;
            fetched.map(|value| Entry::new(value).expires_after(TTL))
        };
        cache.get_or_fetch((), |_| true, fetch).await
    }

    #[tokio::test(start_paused = true)]
    async fn concurrent_callers_share_a_value_until_it_expires_and_never_an_error() {
        let cache = Cache::new(1);
        assert_eq!(
            tokio::join!(biased; get(&cache, Err(())), get(&cache, Ok(1)), get(&cache, Ok(2))),
            (Err(()), Ok(1), Ok(1))
        );
        tokio::time::advance(TTL).await;
        assert_eq!(cache.get(&()), None);
        assert_eq!(get(&cache, Ok(3)).await, Ok(3));
    }

    #[tokio::test(start_paused = true)]
    async fn callers_that_need_a_fresh_value_share_only_a_fetch_that_starts_after_them() {
        let cache = Cache::new(1);
        let fetch = |earlier: Option<u8>| async move {
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok::<_, ()>(Entry::new(earlier.unwrap_or(0) + 1))
        };
        let fresh = || cache.get_fresh((), fetch);
        assert_eq!(
            tokio::join!(biased; fresh(), fresh(), fresh(), fresh()),
            (Ok(1), Ok(2), Ok(2), Ok(2))
        );
        assert_eq!(fresh().await, Ok(3));
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_that_is_removed_during_its_fetch_is_fetched_again() {
        let cache = Cache::new(1);
        let (fetched, ()) = tokio::join!(biased; get(&cache, Ok(1)), async { cache.remove(&()) });
        assert_eq!(fetched, Ok(1));
        assert_eq!(get(&cache, Ok(2)).await, Ok(2));
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_is_not_evicted_during_its_fetch_and_a_failed_fetch_takes_no_room() {
        let cache = Cache::new(1);
        let fetch = async |_| {
            cache.insert('b', Entry::new(2));
            Ok::<_, ()>(Entry::new(1))
        };
        cache.get_or_fetch('a', |_| true, fetch).await.unwrap();
        assert_eq!(cache.get(&'a'), Some(1));
        for key in 'c'..='z' {
            cache.get_or_fetch(key, |_| true, async |_| Err(())).await.unwrap_err();
        }
        assert_eq!(lock(&cache.slots).len(), 2);
    }

    #[test]
    fn the_least_recently_used_entries_are_evicted() {
        let cache = Cache::new(10);
        cache.insert('a', Entry::new(1).with_weight(4));
        cache.insert('b', Entry::new(2).with_weight(4));
        cache.get(&'a');
        cache.insert('c', Entry::new(3).with_weight(4));
        assert_eq!(['a', 'b', 'c'].map(|key| cache.get(&key)), [Some(1), None, Some(3)]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_entry_that_does_not_fit_serves_the_waiting_callers_and_is_then_evicted() {
        let cache = Cache::new(0);
        assert_eq!(
            tokio::join!(biased; get(&cache, Ok(1)), get(&cache, Ok(2))),
            (Ok(1), Ok(1))
        );
        assert_eq!(cache.get(&()), None);
    }

    #[test]
    fn an_entry_that_is_larger_than_the_cache_evicts_only_itself() {
        let cache = Cache::new(10);
        cache.insert('a', Entry::new(1));
        cache.insert('b', Entry::new(2).with_weight(11));
        assert_eq!(['a', 'b'].map(|key| cache.get(&key)), [Some(1), None]);
    }
}
