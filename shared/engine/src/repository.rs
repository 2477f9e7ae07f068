//! A repository's step, called a poll: resolves its refs once, and wakes the apps and ApplicationSets that a change may
//! affect.

use std::{collections::BTreeMap, time::Duration};

use coracle_core::{
    revision,
    revision::{
        Change, Delivery, RepoSubscription, RepositoryState, Resolution, ResolvedRef, commit_log,
        commit_log::Need,
        poll::{KnownRevisions, known_revisions, unresolved},
    },
    util::schedule::check_due,
};
use coracle_protocol::{CommitNote, Fault, Priority, Reference, RepoKey, RepoUrl, Revision, Subject};
use coracle_source::Resolved;
use coracle_store::{StoreError, Write, keys};
use futures_util::future::{OptionFuture, join_all, try_join_all};
use tokio::time::{sleep, timeout};

use crate::{
    Engine, Invocation, StepError,
    connect::BreakerPolicy,
    step::{Requeue, Save, Step, lease},
};

const DELIVERIES_KEPT: Duration = Duration::from_hours(30 * 24);
/// This is short because every app of the repository waits for the fetch.
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// When to poll again after a webhook's poll found nothing new. The replica that answered may not have had the commit
/// yet.
const WEBHOOK_FOLLOW_UPS: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(20)];
const PAUSES_BEFORE_READING_AGAIN: [Duration; 2] = [Duration::from_millis(500), Duration::from_millis(1500)];

#[derive(Clone, Copy)]
pub(crate) enum Trigger {
    Push,
    WakeUp,
}

/// Handles a push webhook by polling each of the repository's `names` that has a subscriber. The delivery is recorded
/// even if no name has one.
pub(crate) async fn pushed(engine: &Engine, names: &[RepoKey], invocation: &Invocation) -> Result<(), StepError> {
    let store = &engine.store;
    let now = engine.clock.now();
    let mut followed = Vec::new();
    for name in names {
        if !store.page(&keys::subscriptions(name), None, 1).await?.is_empty() {
            followed.push(name);
        }
    }
    let delivered = if followed.is_empty() {
        names.first().into_iter().collect()
    } else {
        followed.clone()
    };
    let deliveries = delivered.into_iter().map(|name| async move {
        let write = Write::put(&keys::deliveries().item(name), &Delivery { at: now })?;
        store.write(vec![write.expires(now + DELIVERIES_KEPT)]).await
    });
    let steps = followed.into_iter().map(|name| async move {
        let subject = Subject::Repository(name.clone());
        let mut has_moved = false;
        let poll = async |step: &Step<'_>| {
            Box::pin(run(step, name, Trigger::Push))
                .await
                .map(|moved| has_moved = moved)
        };
        lease::run(engine, &subject, invocation, poll).await?;
        for delay in WEBHOOK_FOLLOW_UPS.into_iter().filter(|_| !has_moved) {
            engine
                .wake_after(delay, Priority::Scheduled, vec![subject.clone()])
                .await;
        }
        Ok::<_, StepError>(())
    });
    let (recorded, stepped) = futures_util::join!(try_join_all(deliveries), try_join_all(steps));
    recorded?;
    stepped.map(drop)
}

/// Polls the repository. Returns whether a ref has moved since the last poll.
pub(crate) async fn run(step: &Step<'_>, key: &RepoKey, trigger: Trigger) -> Result<bool, StepError> {
    let item_key = keys::repository_states().item(key);
    let checked_at = step.now();
    let listing_key = keys::pull_requests_state(key);
    // Read the inbox first. A subscriber that the list below misses then leaves a request that stays for the next step.
    let (rechecks, before, listing) = futures_util::try_join!(
        Box::pin(step.rechecks()),
        step.store.value(&item_key),
        step.store.get(&listing_key)
    )?;
    // The commit log is only a cache, so a damaged one is started again.
    let (intact, previous_refs) = match OptionFuture::from(before.as_ref().map(|state| step.store.refs(state))).await {
        None | Some(Err(StoreError::Unreadable { .. })) => (None, Vec::new()),
        Some(refs) => (before.as_ref(), refs?),
    };
    let polled = known_revisions(previous_refs.iter().map(|one| &one.resolution));
    // Someone waits for a push, so the last poll's refs are resolved and fetched while the subscriptions are read.
    let expected = match trigger {
        Trigger::Push => polled.clone(),
        Trigger::WakeUp => KnownRevisions::new(),
    };
    let (mut found, subscriptions) = futures_util::join!(
        Box::pin(resolve_all(step, expected)),
        Box::pin(step.store.subscriptions(key))
    );
    let subscriptions = subscriptions?;
    if subscriptions.is_empty() {
        let save = Save::of(&item_key, before.as_ref(), None, Requeue::default())?;
        step.save_check(save, rechecks).await?;
        return Ok(false);
    }

    let all: Vec<_> = subscriptions.iter().map(|subscription| &subscription.value).collect();
    let others = unresolved(&mut found, &polled, &all);
    found.extend(Box::pin(resolve_all(step, others)).await);
    found.sort_by(|one, other| one.reference.cmp(&other.reference));

    let resolutions = step
        .store
        .put_blob(step.subject, &found, intact.map(|state| &state.resolutions))
        .await?;
    let has_moved = found.iter().any(|new| {
        let last = previous_refs
            .iter()
            .find(|old| old.resolution.reference == new.reference);
        last.is_some_and(|last| last.resolution.is_behind(new))
    });
    let mut kept_entries = commit_log::older_entries(&previous_refs, &found, &all);
    Box::pin(fetch_changed_paths(step, &mut kept_entries, &found, &all)).await;
    // The apps of a slow or hanging host must not occupy the workers that pushes to other hosts need.
    let priority = if step.now().since(checked_at) >= FETCH_TIMEOUT {
        Priority::Scheduled
    } else {
        Priority::Urgent
    };
    let older_entries = step
        .store
        .put_blob(step.subject, &kept_entries, intact.map(|state| &state.older_entries))
        .await?;
    let state = RepositoryState {
        key: key.clone(),
        checked_at,
        resolutions,
        older_entries,
    };
    // Only the first listing of pull requests starts here. Later ones have their own schedule.
    let starts_listing = listing.is_none() && step.previewed(found.iter().map(|one| &one.reference)).await?.is_some();

    // A lost message is harmless, because the next poll finds that the app is still behind.
    let commit_log: Vec<_> = found
        .iter()
        .map(|one| one.clone().by_poll(checked_at))
        .chain(kept_entries)
        .collect();
    let mut urgent = Vec::new();
    let mut later = Vec::from_iter(starts_listing.then(|| Subject::PullRequests(key.clone())));
    for subscription in &subscriptions {
        match subscription.value.need(&found, &commit_log) {
            Need::Nothing => {}
            Need::Notice => later.extend(keys::subject_of(&subscription.key)),
            Need::Render => urgent.extend(keys::subject_of(&subscription.key)),
        }
    }
    let requeue = Requeue::by_sweep(check_due(checked_at, step.settings.drift_interval));
    let requeue = requeue.waking(priority, urgent).waking(Priority::Scheduled, later);
    let save = Save::of(&item_key, before.as_ref(), Some(&state), requeue)?;
    step.save_check(save, rechecks).await?;
    // An app that subscribed during this poll sent no message if it had the previous poll's commit.
    if has_moved && !step.store.page(&keys::inbox(step.subject), None, 1).await?.is_empty() {
        step.engine.wake(Priority::Scheduled, [step.subject.clone()]).await;
    }
    Ok(has_moved)
}

/// Resolves the refs, with one call for each URL.
async fn resolve_all(step: &Step<'_>, references: KnownRevisions<'_>) -> Vec<Resolution> {
    let mut by_url = BTreeMap::<_, Vec<_>>::new();
    for (reference, known) in references {
        by_url.entry(&reference.url).or_default().push((reference, known));
    }
    let mut lookups = Vec::new();
    for of_url in by_url.into_values() {
        lookups.push(step.resolve(of_url, BreakerPolicy::Bypass));
    }
    join_all(lookups).await.concat()
}

/// Records which paths the new commits in the commit log changed. If that fails, their subscribers render.
async fn fetch_changed_paths(
    step: &Step<'_>,
    older_entries: &mut [ResolvedRef],
    found: &[Resolution],
    subscriptions: &[&RepoSubscription],
) {
    // Skip this after a crash: the fetch may have caused it, and apps on other branches need their polls. Skip it for a
    // single subscriber too, because rendering is then faster.
    if step.lease.crash_loop.is_some() || subscriptions.len() < 2 {
        return;
    }
    let sources = &step.engine.sources;
    let credentials = &step.any_credentials();
    let open = found.iter().filter_map(|latest| {
        let at = commit_log::entry_missing_paths(older_entries, latest, subscriptions)?;
        let from = older_entries.get(at)?.resolution.commit.clone().ok()?;
        let to = latest.commit.clone().ok()?;
        Some(async move {
            let changes = sources.changes(&latest.reference.url, &from, &to, credentials.clone());
            let (changed, facts) = timeout(step.time_left().min(FETCH_TIMEOUT), changes).await.ok()?.ok()?;
            Some((at, Change::new(CommitNote::new(to, &facts), &changed)))
        })
    });
    for (at, change) in join_all(open.collect::<Vec<_>>()).await.into_iter().flatten() {
        if let Some(last) = older_entries.get_mut(at) {
            last.change = Some(Box::new(change));
        }
    }
}

impl Step<'_> {
    /// Resolves references to one URL, each given with its last known revision. It makes one call for all of them, and
    /// leaves out those that are immutable.
    pub(crate) async fn resolve(
        &self,
        references: Vec<(&Reference, Option<&Revision>)>,
        breaker: BreakerPolicy,
    ) -> Vec<Resolution> {
        let immutable: Vec<_> = references
            .iter()
            .map(|(reference, known)| revision::immutable(reference, *known))
            .collect();
        let open = references
            .iter()
            .zip(&immutable)
            .filter(|(_, immutable)| immutable.is_none());
        let (open, known): (Vec<_>, Vec<_>) = open
            .map(|((reference, known), _)| ((*reference).clone(), *known))
            .unzip();
        let mut answers = match open.first() {
            Some(first) => self
                .ask(&first.url, &open, breaker)
                .await
                .unwrap_or_else(|fault| vec![Err(fault); open.len()]),
            None => Vec::new(),
        };
        let checks = open
            .iter()
            .zip(known)
            .zip(&mut answers)
            .filter_map(|((reference, known), answer)| Some(self.confirm_move(reference, known?, answer)));
        Box::pin(join_all(checks.collect::<Vec<_>>())).await;
        let mut answers = answers.into_iter();
        let resolution = |((reference, _), immutable): ((&Reference, _), Option<Revision>)| {
            Some(Resolution {
                reference: reference.clone(),
                commit: immutable.map(Ok).or_else(|| answers.next())?,
            })
        };
        references.into_iter().zip(immutable).filter_map(resolution).collect()
    }

    /// Reads a branch again if it seems to have moved back, because the Git host may have answered from a stale
    /// replica.
    async fn confirm_move(&self, reference: &Reference, known: &Revision, answer: &mut Result<Revision, Fault>) {
        let is_in_git = Revision::commit(known.as_str()).is_some() && reference.is_git();
        let mut moved_back_to = None;
        for pause in PAUSES_BEFORE_READING_AGAIN {
            let Some(commit) = answer.as_ref().ok().filter(|commit| is_in_git && *commit != known) else {
                return;
            };
            if moved_back_to.as_ref() != Some(commit) && !self.may_have_moved_back(&reference.url, known, commit).await
            {
                return;
            }
            moved_back_to = Some(commit.clone());
            sleep(pause).await;
            let again = self
                .ask(&reference.url, std::slice::from_ref(reference), BreakerPolicy::Bypass)
                .await;
            *answer = again.and_then(|mut answers| answers.pop().unwrap_or_else(|| Ok(known.clone())));
        }
    }

    async fn may_have_moved_back(&self, url: &RepoUrl, known: &Revision, new: &Revision) -> bool {
        // Fetch nothing after a crash, because the fetch may have caused it.
        if self.lease.crash_loop.is_some() {
            return true;
        }
        let facts = async |commit: &Revision| {
            let facts = self.engine.sources.commit(url, commit, self.any_credentials());
            timeout(self.time_left().min(FETCH_TIMEOUT), facts).await.ok()?.ok()
        };
        let Some(new) = facts(new).await else { return true };
        !new.parents.contains(known)
            && facts(known)
                .await
                .is_none_or(|known| new.committed_at <= known.committed_at)
    }

    async fn ask(
        &self,
        url: &RepoUrl,
        references: &[Reference],
        breaker: BreakerPolicy,
    ) -> Result<Vec<Result<Revision, Fault>>, Fault> {
        let sources = &self.engine.sources;
        let credentials = self.any_credentials();
        let ask = async {
            let mut answers = sources.resolve(url, references, credentials.clone()).await;
            let is_refused = |answers: &Resolved| answers.as_ref().is_err_and(|fault| !fault.transient);
            // The credential may have been rotated since it was read.
            if is_refused(&answers) && credentials.forget() {
                answers = sources.resolve(url, references, credentials.clone()).await;
            }
            while is_refused(&answers) && credentials.try_another_project(url).await {
                answers = sources.resolve(url, references, credentials.clone()).await.or(answers);
            }
            answers.map(Ok)
        };
        self.with_deadline(
            "reading the repository's refs",
            Box::pin(self.with_circuit_breaker(&url.address(), breaker, Box::pin(ask))),
        )
        .await
    }
}
