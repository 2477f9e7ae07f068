//! A cluster's step, called a drift check: lists each kind in use once, and wakes the apps whose objects changed.

mod control;
mod drift;
mod reader;

use std::collections::BTreeSet;

use coracle_core::{
    app::Request,
    diff::{ClusterSubscription, UnchangedApps},
    fleet::{ClusterState, OtherShards},
    util::{Blob, schedule::check_due},
};
use coracle_protocol::{AppName, ClusterKey, Priority, Subject};
use coracle_store::{StoreError, keys};

use self::drift::Drift;
use crate::{
    StepError,
    connect::BreakerPolicy,
    step::{Requeue, Save, Step},
};

pub(crate) async fn run(step: &Step<'_>, key: &ClusterKey) -> Result<(), StepError> {
    let item_key = keys::cluster_states().item(key);
    let checked_at = step.now();
    // Read the inbox first. An app that the list below misses then leaves a request that stays for the next step.
    let rechecks = step.rechecks().await?;
    let asked = !rechecks.is_empty();
    let (subscriptions, before) = futures_util::try_join!(
        Box::pin(read_subscriptions(step, key, asked)),
        Box::pin(step.store.value(&item_key))
    )?;
    let before = before.as_ref();
    if subscriptions.is_empty() && !key.is_default() {
        let save = Save::of(&item_key, before, None, Requeue::default())?;
        return Ok(step.save_check(save, rechecks).await?);
    }

    let mut control = before.map(|state| state.control.clone()).unwrap_or_default();
    let mut drift = Drift::default();
    let mut other_shards = OtherShards::new();
    let unchanged = match step.connect(key, BreakerPolicy::Bypass).await {
        Err(fault) => Err(fault),
        Ok(session) => {
            if key.is_default() {
                control = Box::pin(control::import(step, &session, &control, asked)).await?;
            }
            let whole = before
                .map(|state| state.kinds_to_list_whole.clone())
                .unwrap_or_default();
            drift = Box::pin(drift::find(step, &session, &subscriptions, &whole)).await?;
            let (first, others) = Box::pin(put_unchanged(step, &subscriptions, &drift.changed, before)).await?;
            other_shards = others;
            Ok(first)
        }
    };
    for (app, objects) in drift.reappeared {
        let request = Request::Reappeared(key.clone(), objects);
        let write = step.store.request(&Subject::App(app), &request)?;
        step.store.write(vec![write]).await?;
    }
    let mut to_wake: Vec<_> = drift.changed.into_iter().map(Subject::App).collect();
    if key.is_default() {
        to_wake.extend(control::tell_sets(step, &mut control).await?);
    }
    let state = ClusterState {
        checked_at,
        unchanged,
        other_shards,
        kinds_to_list_whole: drift.kinds_to_list_whole,
        control,
    };
    let requeue = Requeue::by_sweep(check_due(checked_at, step.settings.drift_interval));
    let requeue = requeue.waking(Priority::Scheduled, to_wake);
    let save = Save::of(&item_key, before, Some(&state), requeue)?;
    step.save_check(save, rechecks).await?;
    Ok(())
}

/// This is a drift check's largest read, so a scheduled check makes it eventually consistent, at half the price. A stale
/// subscription at worst wakes its app, or leaves it to the next check.
async fn read_subscriptions(
    step: &Step<'_>,
    key: &ClusterKey,
    asked: bool,
) -> Result<Vec<ClusterSubscription>, StoreError> {
    if !asked {
        let subscriptions = step.store.eventually_consistent().cluster_subscriptions(key).await?;
        // An empty list ends the drift checks of any cluster but the default one, so it must not be stale.
        if !subscriptions.is_empty() || key.is_default() {
            return Ok(subscriptions);
        }
    }
    step.store.cluster_subscriptions(key).await
}

/// Stores which apps are unchanged, and until when each of the others was. Returns the first shard and the others.
async fn put_unchanged(
    step: &Step<'_>,
    subscriptions: &[ClusterSubscription],
    changed: &BTreeSet<AppName>,
    before: Option<&ClusterState>,
) -> Result<(Blob<UnchangedApps>, OtherShards), StoreError> {
    let mut last_check = None;
    if let Some(before) = before {
        let changed: Vec<_> = changed.iter().collect();
        let entries = step.store.unchanged_apps(step.subject, before, &changed).await?;
        last_check = Some((before.checked_at, entries));
    }
    let entries = ClusterState::unchanged_apps(subscriptions, changed, last_check.as_ref());
    step.store.put_unchanged_apps(step.subject, entries, before).await
}
