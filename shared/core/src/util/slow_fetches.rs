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
/// A host often slows down before it hangs, so even a slow repository must not hold every worker for long.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// The whole host seems to hang once this many of its repositories have stalled.
const HANGING_HOST: usize = 3;
/// The longest that a fetch can take. A lock lasts this long, and a stalled fetch is deferred for this long.
const FETCH_TIMEOUT: Duration = Duration::from_mins(1);
const STALLED_FOR: Duration = Duration::from_mins(3);
const MIN_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(15);
const MAX_REPOSITORIES: usize = 64;

/// What the workers know about one host's slow fetches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SlowFetches {
    lock: Option<FetchLock>,
    /// When a worker without the lock first gave up on each repository. The holder's own slow fetch is not listed,
    /// because it may be one bad connection.
    stalled: BTreeMap<RepoKey, Timestamp>,
    /// The longest recent fetch of each repository that succeeded.
    slowest: BTreeMap<RepoKey, SlowFetch>,
    /// When a fetch last succeeded under the lock. Until then, stalled fetches were only queueing for a busy host.
    progressed_at: Timestamp,
}

/// Names the only worker that may wait for the host for longer than usual, and what it is fetching.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
struct FetchLock {
    worker: String,
    repositories: BTreeSet<RepoKey>,
    until: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct SlowFetch {
    began_at: Timestamp,
    ended_at: Timestamp,
}

/// What a worker does with a fetch that has taken too long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlowFetchAction {
    /// The worker has the lock.
    Wait,
    /// The worker abandons the step, which runs again after this delay.
    Defer(Duration),
    /// The fetch has been deferred for so long that it would have timed out by now.
    Fail,
}

impl SlowFetch {
    fn duration(&self) -> Duration {
        self.ended_at.since(self.began_at)
    }
}

impl SlowFetches {
    /// How long a repository stays known as slow.
    pub const KEPT_FOR: Duration = Duration::from_hours(7 * 24);
    /// The wait while the whole host seems to hang. A repository whose fetch takes longer is recorded as slow.
    pub const SHORT_WAIT: Duration = Duration::from_secs(2);

    /// How long a worker may wait for a fetch before it needs the lock.
    pub fn wait_without_lock(&mut self, repository: &RepoKey, now: Timestamp) -> Duration {
        self.expire(now);
        if self.stalled.contains_key(repository) {
            return Duration::ZERO;
        }
        if self.hanging_since().is_some() {
            return Self::SHORT_WAIT;
        }
        let slowest = self.slowest.get(repository).map(SlowFetch::duration);
        (slowest.unwrap_or_default() * 2).clamp(USUAL_WAIT, MAX_WAIT)
    }

    /// Takes the lock, unless another worker has it. The steps of one worker share the lock.
    pub fn try_lock(&mut self, worker: &str, repository: &RepoKey, now: Timestamp) -> SlowFetchAction {
        self.expire(now);
        let lock = self.lock.get_or_insert_with(|| FetchLock {
            worker: worker.to_owned(),
            repositories: BTreeSet::new(),
            until: now,
        });
        if lock.worker != worker {
            return self.give_up(repository, now);
        }
        if lock.repositories.len() < MAX_REPOSITORIES && lock.repositories.insert(repository.clone()) {
            lock.until = now + FETCH_TIMEOUT;
        }
        SlowFetchAction::Wait
    }

    /// Records that a worker stops waiting for a fetch, and returns what becomes of its step.
    pub fn give_up(&mut self, repository: &RepoKey, now: Timestamp) -> SlowFetchAction {
        if self.stalled.len() < MAX_REPOSITORIES {
            self.stalled.entry(repository.clone()).or_insert(now);
        }
        let since = self
            .hanging_since()
            .into_iter()
            .chain(self.stalled.get(repository).copied());
        let stalled_for = now.since(since.min().unwrap_or(now).max(self.progressed_at));
        if stalled_for >= FETCH_TIMEOUT {
            return SlowFetchAction::Fail;
        }
        SlowFetchAction::Defer(stalled_for.clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY))
    }

    /// `succeeded_at` is `None` if the fetch failed.
    pub fn unlock(&mut self, worker: &str, repository: &RepoKey, succeeded_at: Option<Timestamp>) {
        let lock = self.lock.as_mut().filter(|lock| lock.worker == worker);
        if lock.is_some_and(|lock| lock.repositories.remove(repository)) {
            self.progressed_at = succeeded_at.unwrap_or(self.progressed_at);
        }
        self.lock.take_if(|lock| lock.repositories.is_empty());
    }

    /// Records that a slow fetch succeeded, so that every worker may wait for the repository's next one.
    pub fn record_success(&mut self, repository: &RepoKey, began_at: Timestamp, ended_at: Timestamp) {
        self.expire(ended_at);
        self.stalled.remove(repository);
        let fetch = SlowFetch { began_at, ended_at };
        // A cold worker fetches more than a warm one, so a shorter fetch does not replace a longer one.
        let slowest = self.slowest.entry(repository.clone()).or_insert(fetch);
        if fetch.duration() > slowest.duration() {
            *slowest = fetch;
        }
        let quickest = self.slowest.iter().min_by_key(|(_, fetch)| fetch.duration());
        if let Some((quickest, _)) = quickest.filter(|_| self.slowest.len() > MAX_REPOSITORIES) {
            self.slowest.remove(&quickest.clone());
        }
    }

    /// Since when the whole host has seemed to hang, if it does.
    fn hanging_since(&self) -> Option<Timestamp> {
        let stalls = self.stalled.values().filter(|since| **since >= self.progressed_at);
        let is_hanging = stalls.clone().count() >= HANGING_HOST;
        stalls.min().copied().filter(|_| is_hanging)
    }

    fn expire(&mut self, now: Timestamp) {
        self.lock.take_if(|lock| lock.until <= now);
        self.stalled.retain(|_, since| now.since(*since) < STALLED_FOR);
        self.slowest
            .retain(|_, fetch| now.since(fetch.ended_at) < Self::KEPT_FOR);
    }
}

#[cfg(test)]
mod tests {
    use coracle_protocol::RepoUrl;

    use super::{
        SlowFetchAction::{Defer, Fail, Wait},
        *,
    };

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_millis(seconds * 1000)
    }

    fn repository(name: &str) -> RepoKey {
        format!("https://git.test/{name}").parse::<RepoUrl>().unwrap().key()
    }

    #[test]
    fn a_worker_has_the_lock_until_all_its_fetches_end_or_the_last_one_times_out() {
        let [a, b] = ["a", "b"].map(repository);
        let mut host = SlowFetches::default();
        assert_eq!(host.try_lock("first", &a, at(0)), Wait);
        assert_eq!(host.try_lock("first", &b, at(10)), Wait);
        host.unlock("first", &a, None);
        host.unlock("second", &b, None);
        assert_ne!(host.try_lock("second", &a, at(69)), Wait);
        assert_eq!(host.try_lock("second", &a, at(70)), Wait);
        host.unlock("second", &a, None);
        assert_eq!(host.try_lock("first", &a, at(71)), Wait);
    }

    #[test]
    fn workers_wait_less_as_more_repositories_stall() {
        let mut host = SlowFetches::default();
        let wait = |host: &mut SlowFetches, name| host.wait_without_lock(&repository(name), at(1));
        host.try_lock("first", &repository("a"), at(0));
        assert_eq!(wait(&mut host, "a"), USUAL_WAIT);

        host.try_lock("second", &repository("a"), at(0));
        host.try_lock("second", &repository("b"), at(0));
        assert_eq!(wait(&mut host, "a"), Duration::ZERO);
        assert_eq!(wait(&mut host, "healthy"), USUAL_WAIT);

        host.try_lock("second", &repository("c"), at(0));
        assert_eq!(wait(&mut host, "healthy"), SlowFetches::SHORT_WAIT);
        assert_eq!(
            host.wait_without_lock(&repository("a"), at(0) + STALLED_FOR),
            USUAL_WAIT
        );
    }

    #[test]
    fn a_stalled_fetch_is_deferred_for_a_minute_and_then_fails() {
        let mut host = SlowFetches::default();
        let actions = [0, 5, 59, 60].map(|now| host.give_up(&repository("a"), at(now)));
        let delays = [MIN_RETRY_DELAY, Duration::from_secs(5), MAX_RETRY_DELAY];
        assert_eq!(actions[..3], delays.map(Defer));
        assert_eq!(actions[3], Fail);
        assert_eq!(host.give_up(&repository("b"), at(60)), Defer(MIN_RETRY_DELAY));
        assert_eq!(host.give_up(&repository("c"), at(60)), Fail, "the whole host hangs");
    }

    #[test]
    fn fetches_that_queue_for_a_busy_host_do_not_fail() {
        let mut host = SlowFetches::default();
        host.try_lock("first", &repository("large"), at(0));
        for name in ["a", "b", "c"] {
            host.try_lock("second", &repository(name), at(0));
        }
        host.unlock("first", &repository("large"), Some(at(50)));
        assert_eq!(host.give_up(&repository("a"), at(60)), Defer(Duration::from_secs(10)));
        assert_eq!(host.wait_without_lock(&repository("d"), at(60)), USUAL_WAIT);
    }

    #[test]
    fn a_slow_repository_gets_twice_its_longest_time_for_a_week() {
        let mut host = SlowFetches::default();
        host.give_up(&repository("large"), at(0));
        host.record_success(&repository("large"), at(0), at(10));
        host.record_success(&repository("large"), at(20), at(23));
        host.record_success(&repository("huge"), at(0), at(50));
        let mut wait = |name, now| host.wait_without_lock(&repository(name), now);
        assert_eq!(wait("large", at(100)), Duration::from_secs(20));
        assert_eq!(wait("huge", at(100)), MAX_WAIT);
        assert_eq!(wait("large", at(10) + SlowFetches::KEPT_FOR), USUAL_WAIT);
    }

    #[test]
    fn the_record_is_bounded() {
        let mut host = SlowFetches::default();
        for number in 0..100 {
            let name = |prefix| repository(&format!("{prefix}{number}"));
            host.record_success(&name("slow"), at(0), at(number));
            host.give_up(&name("stalled"), at(number));
        }
        assert_eq!([host.slowest.len(), host.stalled.len()], [MAX_REPOSITORIES; 2]);
        assert!(host.slowest.contains_key(&repository("slow99")));
    }
}
