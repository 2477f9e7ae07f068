//! Subscribes an app or an ApplicationSet to its repositories, and to changes in the subjects that it waits for.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use coracle_core::revision::{
    Freshness, RepoSubscription, ResolvedRef, commit_log, commit_log::CommitLogs, usable_ref,
};
use coracle_protocol::{Fault, Priority, Reference, RepoKey, Subject};
use coracle_store::{StoreError, Write, keys};
use futures_util::future::{join_all, try_join_all};

use super::Step;
use crate::{Engine, connect::BreakerPolicy};

/// The TTL of a waiter's item. A waiter also rechecks on its own schedule, and writes the item again then.
const WAITERS_KEPT: Duration = Duration::from_hours(1);

impl Step<'_> {
    pub(crate) async fn commit_logs<'r>(
        &self,
        followed: impl IntoIterator<Item = &'r ResolvedRef>,
    ) -> Result<CommitLogs, Fault> {
        let keys: BTreeSet<_> = followed.into_iter().map(|own| own.resolution.repository()).collect();
        let commit_logs = keys.into_iter().map(|key| async move {
            let commit_log = self
                .cache
                .commit_logs
                .get(key.clone(), self.since(), || self.store.commit_log(&key))
                .await;
            commit_log.map(|commit_log| (key, commit_log))
        });
        Ok(try_join_all(commit_logs).await?.into_iter().collect())
    }

    /// Resolves `references`, in their order. If the `commit_logs` of the `followed` refs are given, a recent result is
    /// reused without calling the host.
    pub(crate) async fn look_up<'r>(
        &self,
        followed: impl IntoIterator<Item = &'r ResolvedRef>,
        references: &[Reference],
        commit_logs: Option<&CommitLogs>,
        breaker: BreakerPolicy,
    ) -> Vec<ResolvedRef> {
        let followed = Vec::from_iter(followed);
        let at = self.now();
        let mut found = BTreeMap::new();
        let mut open = BTreeMap::<_, BTreeMap<_, _>>::new();
        for reference in references {
            let own = followed
                .iter()
                .copied()
                .find(|own| own.resolution.reference == *reference);
            if let Some((own, commit_logs)) = own.zip(commit_logs) {
                let commit_log = commit_logs.get(&reference.url.key()).map_or(&[][..], Vec::as_slice);
                let poll = commit_log.iter().find(|one| one.resolution.reference == *reference);
                let usable = usable_ref(own, poll.cloned(), self.settings, self.now());
                if let Some(usable) =
                    usable.filter(|usable| commit_log::can_advance_without_fetch(commit_log, own, usable))
                {
                    found.insert(reference.clone(), usable);
                    continue;
                }
            }
            let known = own.and_then(|own| own.resolution.commit.as_ref().ok());
            open.entry(&reference.url).or_default().insert(reference, known);
        }
        let asked = join_all(
            open.into_values()
                .map(|of_url| self.resolve(of_url.into_iter().collect(), breaker)),
        )
        .await;
        for resolution in asked.into_iter().flatten() {
            found.insert(resolution.reference.clone(), ResolvedRef::own(at, resolution));
        }
        references
            .iter()
            .filter_map(|reference| found.get(reference).cloned())
            .collect()
    }

    /// Adds the writes that update the subject's repository subscriptions, and returns the repositories that it leaves a
    /// recheck for.
    ///
    /// A repository is polled again if it is in `again`, or if the subject follows a new ref in it, because a webhook
    /// may have arrived before the subscription existed.
    pub(crate) fn follow(
        &self,
        mut before: BTreeMap<RepoKey, RepoSubscription>,
        after: BTreeMap<RepoKey, RepoSubscription>,
        again: &BTreeSet<RepoKey>,
        writes: &mut Vec<Write>,
    ) -> Result<BTreeSet<RepoKey>, StoreError> {
        let own = keys::key_of(self.subject);
        let mut rechecked = BTreeSet::new();
        for (key, after) in after {
            let before = before.remove(&key).unwrap_or_default();
            if before != after {
                writes.push(Write::put(&keys::subscriptions(&key).item(&own), &after)?);
            }
            if again.contains(&key) || after.seen().any(|seen| before.find(&seen.reference).is_none()) {
                writes.push(self.store.recheck(&Subject::Repository(key.clone()))?);
                rechecked.insert(key);
            }
        }
        writes.extend(
            before
                .keys()
                .map(|key| Write::delete(&keys::subscriptions(key).item(&own))),
        );
        Ok(rechecked)
    }

    /// Wakes each of the `rechecked` repositories, unless its last poll found the `followed` commits. Its recheck is then
    /// left to the sweep, because a poll reads every subscription, and thousands of apps may be subscribing.
    ///
    /// Call it after the save. A poll that ends later with a new commit finds the recheck, and runs again.
    pub(crate) async fn wake_repositories(&self, rechecked: BTreeSet<RepoKey>, followed: Vec<&ResolvedRef>) {
        if rechecked.is_empty() {
            return;
        }
        let commit_logs = self.store.commit_logs(rechecked.clone()).await.unwrap_or_default();
        let unconfirmed = commit_log::unconfirmed_repositories(&followed, &commit_logs);
        let keys = &rechecked & &unconfirmed;
        let repositories: Vec<_> = keys.into_iter().map(Subject::Repository).collect();
        self.engine.wake(Priority::Scheduled, repositories).await;
    }

    /// Asks to be woken when the subject `of` changes. This only saves time, so a failure is ignored.
    pub(crate) async fn await_change(&self, of: &Subject) {
        if let Ok(write) = Write::put(&keys::waiters(of).item(self.subject), self.subject) {
            self.store
                .write(vec![write.expires(self.now() + WAITERS_KEPT)])
                .await
                .ok();
        }
    }

    pub(crate) async fn wake_waiters(&self) {
        let partition = keys::waiters(self.subject);
        for waiters in self.store.values(&partition).await.unwrap_or_default().chunks(50) {
            // Delete before waking, so that a waiter that registers again stays registered.
            let deletes = waiters.iter().map(|one| Write::delete(&partition.item(one))).collect();
            self.store.write(deletes).await.ok();
            self.engine.wake(Priority::Urgent, waiters.to_vec()).await;
        }
    }
}

impl Engine {
    /// Queues a poll of each repository whose last poll cannot tell whether a subscriber is up to date. Returns whether
    /// there was any.
    pub(crate) async fn confirm<'a>(&self, to_confirm: impl IntoIterator<Item = &'a Freshness>) -> bool {
        let unconfirmed = to_confirm.into_iter().filter_map(|freshness| match freshness {
            Freshness::Unconfirmed(key) => Some(Subject::Repository(key.clone())),
            Freshness::Current | Freshness::Behind => None,
        });
        let repositories: BTreeSet<_> = unconfirmed.collect();
        let any = !repositories.is_empty();
        self.wake(Priority::Urgent, repositories).await;
        any
    }
}
