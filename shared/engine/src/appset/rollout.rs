//! Approves the next apps of a `RollingSync`.
//!
//! Each app that becomes ready wakes the set. Within one step of the rollout, the set then reads only the apps that
//! have been written since, and those that it approves. It reads every app before it moves on to another step.

use std::collections::{BTreeMap, BTreeSet};

use coracle_core::{
    Digest,
    appset::{AppSet, Approvals, Baseline, Member, MemberStatus, RolloutCache},
    revision::Freshness,
    spec::AppDefinition,
};
use coracle_protocol::{AppName, Timestamp};
use coracle_store::{AppWithState, LatestChecks, StoreError, Write, keys};

use super::{Inputs, SetStep, apps::Apps};
use crate::step::Step;

const DELETES_PER_WRITE: usize = 100;

/// What a step reads before it reads any app, so that a change in between is not missed.
pub(super) struct RolloutInputs {
    digest: Digest,
    changed_apps: BTreeSet<AppName>,
    /// The deletes of the items that name `changed_apps`.
    deletes: Vec<Write>,
}

/// What a step has just read of some of the set's apps.
struct Reading {
    statuses: BTreeMap<AppName, MemberStatus>,
    renders: BTreeMap<AppName, Digest>,
    to_confirm: Vec<Freshness>,
    /// `None` if the statuses must not be cached.
    baseline: Option<Baseline>,
}

impl RolloutInputs {
    /// Returns `None` if an input cannot be read. The step then reads all of the set's apps, and caches nothing.
    async fn read(step: &Step<'_>, set: &AppSet) -> Result<Option<Self>, StoreError> {
        let Ok(generators) = Inputs::of(step, set).await else {
            return Ok(None);
        };
        let store = step.store;
        let mut changed_apps = BTreeSet::new();
        let mut deletes = Vec::new();
        for shard in keys::rollout_change_shards(&set.name) {
            for change in store.list(&shard).await? {
                deletes.push(Write::delete(&shard.item(&change.key)));
                changed_apps.insert(change.value);
            }
        }
        let cluster_states = keys::cluster_states();
        let all_pauses = keys::pauses();
        // These lists also hold the records of other sets' apps, and a damaged one must not stop this set.
        let Ok((drift_checks, pauses)) = futures_util::try_join!(store.list(&cluster_states), store.list(&all_pauses))
        else {
            return Ok(None);
        };

        let failed = drift_checks.into_iter().filter(|one| one.value.unchanged.is_err());
        let failed: Vec<_> = failed.map(|one| (one.key, one.value.checked_at)).collect();
        let paused: Vec<_> = pauses.into_iter().map(|one| one.key).collect();
        Ok(Some(Self {
            digest: RolloutCache::inputs_digest(&generators.digest, &failed, &paused),
            changed_apps,
            deletes,
        }))
    }

    /// Deletes the changes, once the set's state has been saved. One that stays only has its app read again.
    pub(super) async fn consume(self, step: &Step<'_>) {
        for deletes in self.deletes.chunks(DELETES_PER_WRITE) {
            step.store.write(deletes.to_vec()).await.ok();
        }
    }
}

impl Reading {
    async fn of(
        step: &Step<'_>,
        set: &AppSet,
        definitions: Vec<AppDefinition>,
        expires_at: Timestamp,
    ) -> Result<Self, StoreError> {
        let mut apps = AppWithState::many(step.store, definitions).await?;
        let checks = LatestChecks::for_owner(step.store, &mut apps).await?;
        let now = step.now();
        let status_inputs: Vec<_> = apps.iter().map(|app| checks.status_inputs(app)).collect();
        let members = Member::all(&status_inputs, step.settings, now);
        let statuses = members.iter().map(|one| (one.name().clone(), set.status_of(one)));
        let renders = members
            .iter()
            .filter_map(|one| Some((one.name().clone(), one.render()?.clone())));
        Ok(Self {
            statuses: statuses.collect(),
            renders: renders.collect(),
            to_confirm: members.iter().map(|one| one.readiness.freshness.clone()).collect(),
            baseline: Baseline::of(&members, step.settings, now, expires_at),
        })
    }
}

impl SetStep<'_> {
    /// Advances the rollout from the last step's `cache`. Returns `false`, and has then written nothing, if the step
    /// must read all of the set's apps.
    pub(super) async fn continue_rollout(
        &mut self,
        set: &AppSet,
        cache: Option<&RolloutCache>,
    ) -> Result<bool, StoreError> {
        let step = self.step;
        self.rollout_inputs = Box::pin(RolloutInputs::read(step, set)).await?;
        let (Some(cache), Some(inputs)) = (cache, &self.rollout_inputs) else {
            return Ok(false);
        };
        // A step that did not end well may have approved apps without saving that.
        if cache.inputs != inputs.digest || step.now() >= cache.expires_at || step.lease.crash_loop.is_some() {
            return Ok(false);
        }
        let mut unread = inputs.changed_apps.clone();
        let Some((baseline, statuses)) = Box::pin(self.open(cache)).await? else {
            return Ok(false);
        };
        let mut statuses = baseline.with_names(statuses);

        let mut apps = Apps {
            step,
            set,
            all: BTreeMap::new(),
        };
        let mut renders = BTreeMap::new();
        let approvals = loop {
            if !unread.is_empty() {
                let Some(reading) = Box::pin(apps.read_again(&unread, &baseline, cache.expires_at)).await? else {
                    return Ok(false);
                };
                statuses.extend(reading.statuses);
                renders.extend(reading.renders);
            }
            let approvals = set.next_approvals(&statuses);
            if approvals.step != Some(cache.step) {
                return Ok(false);
            }
            // An app is approved only from this step's own read of it.
            unread = approvals.granted.iter().cloned().collect();
            unread.retain(|app| !apps.all.contains_key(app));
            if unread.is_empty() {
                break approvals;
            }
        };

        Box::pin(apps.approve(approvals, &renders, &mut statuses, self)).await?;
        if !self.requeue_soon {
            let statuses: Vec<_> = statuses.into_values().collect();
            let statuses = step
                .store
                .put_blob(step.subject, &statuses, Some(&cache.statuses))
                .await?;
            self.state.rollout_cache = Some(RolloutCache {
                statuses,
                ..cache.clone()
            });
        }
        Ok(true)
    }

    /// Returns what the cache holds, unless it is damaged or a poll has found something new.
    async fn open(&self, cache: &RolloutCache) -> Result<Option<(Baseline, Vec<MemberStatus>)>, StoreError> {
        let store = self.step.store;
        let subject = self.step.subject;
        let blobs = futures_util::try_join!(
            store.blob(subject, &cache.baseline),
            store.blob(subject, &cache.statuses)
        );
        let (baseline, statuses) = match blobs {
            Err(StoreError::Unreadable { .. }) => return Ok(None),
            blobs => blobs?,
        };
        let commit_logs = store.commit_logs(baseline.repositories(&self.state.refs)).await?;
        let is_current = baseline.is_current(&self.state.refs, &commit_logs);
        Ok(is_current.then_some((baseline, statuses)))
    }

    /// Whether the set has work besides its rollout. A step that uses the cache would skip that work.
    fn has_other_work(&self) -> bool {
        let state = &self.state;
        self.deletion_due.is_some()
            || state.busy.is_some()
            || state.inputs_uncertain.is_some()
            || state.ancestor.is_some()
    }
}

impl Apps<'_> {
    /// Advances the rollout from a read of all its apps, which must be all that `self` holds. `is_valid` means that the
    /// set has generated and defined its apps without an error.
    pub(super) async fn roll_out(&mut self, is_valid: bool, progress: &mut SetStep<'_>) -> Result<(), StoreError> {
        let step = self.step;
        let may_cache = is_valid && !progress.has_other_work();
        let expires_at = RolloutCache::expiry(progress.state.polling.stale_at, step.settings, step.now());
        let definitions: Vec<_> = self.all.values().map(|one| one.value.clone()).collect();
        let Reading {
            mut statuses,
            renders,
            to_confirm,
            baseline,
        } = Box::pin(Reading::of(step, self.set, definitions, expires_at)).await?;
        let approvals = self.set.next_approvals(&statuses);
        let reached = approvals.step;
        Box::pin(self.approve(approvals, &renders, &mut statuses, progress)).await?;
        progress.requeue_soon |= step.engine.confirm(&to_confirm).await;

        if may_cache
            && !progress.requeue_soon
            && let (Some(reached), Some(baseline), Some(inputs)) = (reached, baseline, &progress.rollout_inputs)
        {
            let statuses: Vec<_> = statuses.into_values().collect();
            let earlier = progress.saved.as_ref().and_then(|saved| saved.rollout_cache.as_ref());
            let cache = RolloutCache {
                inputs: inputs.digest.clone(),
                expires_at,
                step: reached,
                baseline: step
                    .store
                    .put_blob(step.subject, &baseline, earlier.map(|one| &one.baseline))
                    .await?,
                statuses: step
                    .store
                    .put_blob(step.subject, &statuses, earlier.map(|one| &one.statuses))
                    .await?,
            };
            progress.state.rollout_cache = Some(cache);
        }
        Ok(())
    }

    /// Reads these apps. Returns `None` if one of them is gone, or differs from the `baseline`.
    async fn read_again(
        &mut self,
        names: &BTreeSet<AppName>,
        baseline: &Baseline,
        expires_at: Timestamp,
    ) -> Result<Option<Reading>, StoreError> {
        let stored = self.step.store.get_many(&keys::apps(), names).await?;
        if stored.len() != names.len() {
            return Ok(None);
        }
        let definitions: Vec<_> = stored.values().map(|one| one.value.clone()).collect();
        self.all.extend(stored);
        let reading = Box::pin(Reading::of(self.step, self.set, definitions, expires_at)).await?;
        let is_same = reading.baseline.as_ref().is_some_and(|later| baseline.includes(later));
        Ok(is_same.then_some(reading))
    }

    /// Writes each granted app's render on its definition, and records how far the rollout is.
    async fn approve(
        &mut self,
        approvals: Approvals,
        renders: &BTreeMap<AppName, Digest>,
        statuses: &mut BTreeMap<AppName, MemberStatus>,
        progress: &mut SetStep<'_>,
    ) -> Result<(), StoreError> {
        let mut approved = Vec::new();
        for app in &approvals.granted {
            let (Some(stored), Some(status)) = (self.all.get(app), statuses.get_mut(app)) else {
                continue;
            };
            let mut definition = stored.value.clone();
            if let Some(rollout) = &mut definition.provenance.rollout {
                rollout.approved_render = renders.get(app).cloned();
            }
            approved.push(definition);
            status.give_turn();
        }
        // A rollout step may look empty only because its apps have not been written yet.
        progress.state.rollout_error = approvals.error.filter(|_| !progress.requeue_soon);
        progress.state.busy = approvals.waiting.or(progress.state.busy.take());
        progress.requeue_soon |= !self.write(approved).await?;
        Ok(())
    }
}
