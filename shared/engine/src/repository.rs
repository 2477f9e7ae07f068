//! A repository's step: resolve its refs once, and wake the apps that follow what moved.

use std::collections::{BTreeMap, BTreeSet};

use coracle_core::records::{Delivery, RepositoryState, Resolution};
use coracle_protocol::{Lane, RepoKey, RepoUrl, Subject};
use coracle_store::{Write, slots};
use futures_util::future::{join_all, try_join_all};

use crate::{Engine, StepError, Turn, leased, outage::Dial, step::Step};

const DELIVERIES_KEPT: std::time::Duration = std::time::Duration::from_hours(30 * 24);

/// Steps each of a pushed repository's names that an app follows. A delivery that matches none is recorded too.
pub(crate) async fn pushed(engine: &Engine, names: &[RepoKey], turn: &Turn) -> Result<(), StepError> {
    let (store, now) = (&engine.store, engine.clock.now());
    let mut followed = Vec::new();
    for name in names {
        if !store.page(&slots::followers(name), None, 1).await?.is_empty() {
            followed.push(name);
        }
    }
    for name in if followed.is_empty() { names.first().into_iter().collect() } else { followed.clone() } {
        let write = Write::put(&slots::deliveries().slot(name), &Delivery { at: now })?;
        store.write(vec![write.expires(now + DELIVERIES_KEPT)]).await?;
    }
    let steps = followed.into_iter().map(|name| async move {
        leased::run(engine, &Subject::Repository(name.clone()), turn, async |step| run(step, name).await).await
    });
    try_join_all(steps).await.map(drop)
}

pub(crate) async fn run(step: &Step<'_>, key: &RepoKey) -> Result<(), StepError> {
    let (slot, checked_at) = (slots::repository_states().slot(key), step.now());
    // The inbox is read first: a follower that arrives after the list below leaves a request that this step keeps.
    let mut writes: Vec<_> = step.inbox().await?.iter().map(|request| step.consume(request)).collect();
    let followers = step.store.list(&slots::followers(key)).await?;
    let before = step.store.value(&slot).await?;
    if followers.is_empty() {
        writes.push(Write::delete(&slot));
        step.save(before.as_ref(), None, writes).await?;
        return Ok(());
    }

    let mut targets = BTreeMap::<&RepoUrl, BTreeSet<&str>>::new();
    for Resolution { url, target, .. } in followers.iter().map(|follower| &follower.value) {
        targets.entry(url).or_default().insert(target);
    }
    let lookups = targets.into_iter().map(|(url, targets)| async move {
        let targets: Vec<_> = targets.into_iter().collect();
        let refs = step.refs(url, &targets, Dial::Always).await;
        targets.into_iter().map(|target| Resolution::new(url, target, refs.as_ref())).collect::<Vec<_>>()
    });
    let found: Vec<_> = join_all(lookups).await.concat();

    let resolutions =
        step.store.put_blob(step.subject, &found, before.as_ref().map(|state| &state.resolutions)).await?;
    let mut earlier = match &before {
        Some(before) => step.store.lookups(before).await?,
        None => Vec::new(),
    };
    earlier.retain(|lookup| followers.iter().any(|one| one.value == lookup.resolution && one.value.is_behind(&found)));
    let superseded =
        step.store.put_blob(step.subject, &earlier, before.as_ref().map(|state| &state.superseded)).await?;
    let state = RepositoryState { key: key.clone(), checked_at, resolutions, superseded };
    writes.push(Write::put(&slot, &state)?.due(step.subject, checked_at + step.engine.settings.drift_interval));
    step.save(before.as_ref(), Some(&state), writes).await?;

    // An app that misses its wake-up still differs at the next round.
    let moved = followers.iter().filter(|follower| follower.value.is_behind(&found));
    step.engine
        .wake(
            Lane::Urgent,
            moved.filter_map(|follower| follower.key.parse().ok()).map(Subject::App).collect::<Vec<_>>(),
        )
        .await;
    Ok(())
}
