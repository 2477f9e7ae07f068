//! Lets the steps of one invocation share reads that they all make at about the same time.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use coracle_core::{
    notify::NotificationConfig,
    revision::ResolvedRef,
    spec::{AppDefinition, RepositoryDefinition, repositories::Registered},
};
use coracle_protocol::{AppName, ClusterKey, RepoKey, RepoUrl};
use coracle_store::Stored;
use tokio::time::Instant;

use crate::{
    connect::{Items, Opened},
    lock,
};

/// How long a result may be reused. This is no longer than a step relies on a read of its own.
const SHARED_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct InvocationCache {
    pub(crate) sign_ins: Recent<ClusterKey, Arc<Opened>>,
    /// The hosts that were found to have no circuit breaker.
    pub(crate) closed_breakers: Recent<String, ()>,
    pub(crate) control: Recent<(), Items>,
    pub(crate) projects: Recent<AppName, Option<Stored<AppDefinition>>>,
    pub(crate) commit_logs: Recent<RepoKey, Vec<ResolvedRef>>,
    pub(crate) repositories: Recent<RepoUrl, Registered>,
    pub(crate) scoped_repositories: Recent<(), Vec<RepositoryDefinition>>,
    pub(crate) trusted: Recent<RepoUrl, String>,
    /// The notification settings and the project's definition, by project name.
    pub(crate) subscribers_of: Recent<String, (NotificationConfig, Option<AppDefinition>)>,
}

/// A position in the order of this process's events. A clock may be too coarse to order them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sequence(u64);

impl Sequence {
    pub(crate) fn now() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

struct Answer<V> {
    asked: Sequence,
    given: Instant,
    value: V,
}

/// The latest result for one key, or the point at which the last attempt failed.
type Latest<V> = Arc<tokio::sync::Mutex<Option<Result<Answer<V>, Sequence>>>>;

pub(crate) struct Recent<K, V>(Mutex<BTreeMap<K, Latest<V>>>);

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord, V: Clone> Recent<K, V> {
    /// Reuses a recent result if its read began after `since`, because the caller's own read could have returned the
    /// same. Otherwise calls `ask`. Errors are not shared.
    pub(crate) async fn get<E, F: Future<Output = Result<V, E>>>(
        &self,
        key: K,
        since: Sequence,
        ask: impl FnOnce() -> F,
    ) -> Result<V, E> {
        let latest = Arc::clone(lock(&self.0).entry(key).or_default());
        let arrived = Sequence::now();
        let now = Instant::now();
        let mut latest = latest.lock().await;
        match &*latest {
            Some(Ok(answer)) if answer.asked > since && now.duration_since(answer.given) < SHARED_FOR => {
                Ok(answer.value.clone())
            }
            // Callers that waited for a failed read retry concurrently. Otherwise their timeouts would add up.
            Some(Err(failed)) if *failed > arrived => {
                drop(latest);
                Box::pin(ask()).await
            }
            _ => {
                let asked = Sequence::now();
                let result = Box::pin(ask()).await;
                let answer = result.as_ref().map(|value| Answer {
                    asked,
                    given: Instant::now(),
                    value: value.clone(),
                });
                *latest = Some(answer.map_err(|_| Sequence::now()));
                result
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;

    #[tokio::test]
    async fn a_result_is_reused_only_if_its_read_began_after_since() {
        let recent = Recent::default();
        let early = Sequence::now();
        let get = async |key, since, fresh| recent.get(key, since, || ready(fresh)).await;
        assert_eq!(get('a', early, Err("down")).await, Err("down"));
        assert_eq!(get('a', early, Ok(1)).await, Ok(1));
        assert_eq!(get('a', early, Ok(2)).await, Ok(1));
        assert_eq!(get('b', early, Ok(3)).await, Ok(3));
        assert_eq!(get('a', Sequence::now(), Ok(4)).await, Ok(4));
    }

    #[tokio::test]
    async fn callers_that_waited_for_a_failed_read_retry_concurrently() {
        let recent = &Recent::default();
        let since = Sequence::now();
        let together = &tokio::sync::Barrier::new(2);
        let first = recent.get((), since, || async {
            tokio::task::yield_now().await;
            Err::<bool, _>(())
        });
        let next = || recent.get((), since, || async { Ok::<_, ()>(together.wait().await.is_leader()) });
        let all = async { futures_util::join!(first, next(), next()) };
        let (first, second, third) = tokio::time::timeout(Duration::from_mins(1), all).await.unwrap();
        assert!(first.is_err() && second.is_ok() && third.is_ok());
    }
}
