//! Decides how long a worker waits for a fetch, so that a host whose fetches hang occupies only one worker.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use coracle_protocol::{RepoKey, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How long any worker may wait for a repository that is not known to be slow.
const USUAL_WAIT: Duration = Duration::from_secs(6);
/// The wait while the whole host seems to hang. Most healthy fetches still end within it.
const SHORT_WAIT: Duration = Duration::from_secs(2);
/// The whole host seems to hang once the fetches of this many repositories have been deferred.
const HANGING_HOST: usize = 3;
/// A host often slows down before it hangs, so even a slow repository must not hold every worker for long.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// The longest that a fetch can take. A worker that crashes blocks the others for no longer.
const LOCK_DURATION: Duration = Duration::from_mins(1);
const MAX_REPOSITORIES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SlowFetches {
    lock: Option<FetchLock>,
    /// The last slow fetch of each repository that succeeded.
    repositories: BTreeMap<RepoKey, SlowFetch>,
}

/// Names the only worker that may wait for the host for longer than usual.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct FetchLock {
    worker: String,
    repository: RepoKey,
    until: Timestamp,
    /// The repositories that other workers have waited for too long. The holder's own slow fetch proves less, since
    /// it may be one bad connection.
    deferred: BTreeSet<RepoKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct SlowFetch {
    began_at: Timestamp,
    ended_at: Timestamp,
}

impl SlowFetches {
    /// How long a repository stays known as slow.
    pub const KEPT_FOR: Duration = Duration::from_hours(24);
    /// A faster fetch neither takes the lock nor lengthens the wait for its repository.
    pub const SLOW: Duration = Duration::from_secs(USUAL_WAIT.as_secs() / 2);

    /// How long `worker` may wait for a fetch before it needs the lock.
    pub fn wait_without_lock(&self, worker: &str, repository: &RepoKey, now: Timestamp) -> Duration {
        let lock = self
            .lock
            .as_ref()
            .filter(|lock| lock.worker != worker && now < lock.until);
        let least = match lock.map(|lock| &lock.deferred) {
            Some(deferred) if deferred.contains(repository) => return Duration::ZERO,
            Some(deferred) if deferred.len() >= HANGING_HOST => SHORT_WAIT,
            _ => USUAL_WAIT,
        };
        let last = self.repositories.get(repository);
        let last = last.filter(|last| now.since(last.ended_at) < Self::KEPT_FOR);
        let usual = last.map_or(Duration::ZERO, |last| last.ended_at.since(last.began_at));
        (usual * 2).clamp(least, MAX_WAIT)
    }

    /// Takes the lock, unless another worker has it. The steps of one worker share the lock.
    pub fn try_lock(&mut self, worker: &str, repository: &RepoKey, now: Timestamp) -> bool {
        if let Some(lock) = self.lock.as_mut().filter(|lock| now < lock.until) {
            let is_own = lock.worker == worker;
            if !is_own && lock.deferred.len() < MAX_REPOSITORIES {
                lock.deferred.insert(repository.clone());
            }
            return is_own;
        }
        self.lock = Some(FetchLock {
            worker: worker.to_owned(),
            repository: repository.clone(),
            until: now + LOCK_DURATION,
            deferred: BTreeSet::new(),
        });
        true
    }

    pub fn unlock(&mut self, worker: &str, repository: &RepoKey) {
        self.lock
            .take_if(|lock| lock.worker == worker && lock.repository == *repository);
    }

    /// Records that a slow fetch succeeded, so that every worker may wait for the repository's next one.
    pub fn record_success(&mut self, repository: &RepoKey, began_at: Timestamp, ended_at: Timestamp) {
        self.repositories
            .insert(repository.clone(), SlowFetch { began_at, ended_at });
        let oldest = self.repositories.iter().min_by_key(|(_, fetch)| fetch.ended_at);
        if let Some((oldest, _)) = oldest.filter(|_| self.repositories.len() > MAX_REPOSITORIES) {
            self.repositories.remove(&oldest.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use coracle_protocol::RepoUrl;

    use super::*;
    use crate::fixtures::at;

    fn repository(name: &str) -> RepoKey {
        format!("https://git.test/{name}").parse::<RepoUrl>().unwrap().key()
    }

    #[test]
    fn one_worker_has_the_lock_until_it_unlocks_or_the_lock_expires() {
        let mut host = SlowFetches::default();
        assert!(host.try_lock("first", &repository("a"), at(0)));
        assert!(host.try_lock("first", &repository("a"), at(0)));
        host.unlock("second", &repository("a"));
        host.unlock("first", &repository("b"));
        assert!(!host.try_lock("second", &repository("b"), at(59)));
        assert!(host.try_lock("second", &repository("b"), at(60)));
        host.unlock("second", &repository("b"));
        assert!(host.try_lock("first", &repository("a"), at(61)));
    }

    #[test]
    fn workers_wait_less_as_more_fetches_are_deferred() {
        let mut host = SlowFetches::default();
        let wait = |host: &SlowFetches, worker, name| host.wait_without_lock(worker, &repository(name), at(1));
        host.try_lock("first", &repository("a"), at(0));
        assert_eq!(wait(&host, "third", "a"), USUAL_WAIT);

        host.try_lock("second", &repository("a"), at(0));
        host.try_lock("second", &repository("b"), at(0));
        assert_eq!(wait(&host, "third", "a"), Duration::ZERO);
        assert_eq!(wait(&host, "third", "healthy"), USUAL_WAIT);
        assert_eq!(wait(&host, "first", "a"), USUAL_WAIT);

        host.try_lock("second", &repository("c"), at(0));
        assert_eq!(wait(&host, "third", "healthy"), SHORT_WAIT);
    }

    #[test]
    fn a_slow_repository_gets_twice_its_last_time_for_a_day() {
        let mut host = SlowFetches::default();
        host.record_success(&repository("large"), at(0), at(10));
        host.record_success(&repository("huge"), at(0), at(50));
        let wait = |name, now| host.wait_without_lock("any", &repository(name), now);
        assert_eq!(wait("large", at(100)), Duration::from_secs(20));
        assert_eq!(wait("huge", at(100)), MAX_WAIT);
        assert_eq!(wait("large", at(10) + SlowFetches::KEPT_FOR), USUAL_WAIT);
    }

    #[test]
    fn only_the_latest_slow_repositories_are_kept() {
        let mut host = SlowFetches::default();
        for number in 0..100 {
            host.record_success(&repository(&format!("r{number}")), at(0), at(10 + number));
        }
        assert_eq!(host.repositories.len(), MAX_REPOSITORIES);
        assert!(host.repositories.contains_key(&repository("r99")));
    }
}
