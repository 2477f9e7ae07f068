//! Creates the events for apps that stay Unknown, as part of the self-check. It writes to no app's state.

use std::{collections::BTreeMap, mem};

use coracle_core::{
    app::Trigger,
    notify::{EventBatch, UnknownTracker},
};
use coracle_protocol::{Application, Priority, Subject, SyncStatus};
use coracle_store::{AppWithState, StoreError, Write, keys};

use super::{fan_out, fan_out::WRITES_AT_ONCE};
use crate::Engine;

/// `apps` must include every app that the tracker has, because the others are taken to be deleted. `views` holds one
/// view for each of `apps`, in the same order. The self-check takes no lease, so if two run at once, the later write
/// fails.
pub(crate) async fn review(engine: &Engine, apps: &[AppWithState], views: &[Application]) -> Result<(), StoreError> {
    let store = &engine.store;
    let item_key = keys::unknown_tracker();
    let now = engine.clock.now();
    // A stale read is harmless, because the write is conditional on this version.
    let (mut saved, mut version) = store
        .eventually_consistent()
        .get(&item_key)
        .await?
        .map(|one| (one.value, Some(one.version)))
        .unwrap_or_default();
    let concerned = apps.iter().zip(views).filter(|(app, view)| {
        (view.status.sync.status == SyncStatus::Unknown || saved.has(&view.name))
            && app.pause.as_ref().is_none_or(|pause| !pause.imported)
    });
    let concerned: Vec<_> = concerned.collect();
    let subscribers_of = store
        .subscribers_of(concerned.iter().map(|(app, _)| &app.definition).collect())
        .await?;
    let watched = concerned.into_iter().zip(subscribers_of);
    let watched =
        watched.filter(|(_, subscribers)| subscribers.wants(Trigger::Unknown) || subscribers.wants(Trigger::Recovered));
    let watched: BTreeMap<_, _> = watched
        .map(|((app, view), subscribers)| (&view.name, (app, view, subscribers)))
        .collect();

    let mut unknown_tracker = saved.clone();
    let mut writes = Vec::new();
    let mut has_news = false;
    unknown_tracker.retain(|app| watched.contains_key(app));
    for (name, (app, view, subscribers)) in watched {
        let event = unknown_tracker.see(name, &app.state, &view.status, now);
        if let Some(event_batch) = event.and_then(|event| EventBatch::new(view.clone(), vec![event], &subscribers)) {
            writes.push(fan_out::post(&event_batch, now)?);
            has_news = true;
        }
        if writes.len() == WRITES_AT_ONCE {
            save(engine, &unknown_tracker, version.as_deref(), mem::take(&mut writes)).await?;
            (saved, version) = store
                .get(&item_key)
                .await?
                .map(|one| (one.value, Some(one.version)))
                .unwrap_or_default();
            if saved != unknown_tracker {
                return Err(StoreError::Conflict);
            }
        }
    }
    if unknown_tracker != saved {
        save(engine, &unknown_tracker, version.as_deref(), writes).await?;
    }
    engine
        .wake(Priority::Scheduled, has_news.then_some(Subject::EventBatches))
        .await;
    Ok(())
}

async fn save(
    engine: &Engine,
    unknown_tracker: &UnknownTracker,
    version: Option<&str>,
    mut writes: Vec<Write>,
) -> Result<(), StoreError> {
    let kept = (!unknown_tracker.is_empty()).then_some(unknown_tracker);
    writes.push(Write::put_or_delete(&keys::unknown_tracker(), kept)?.if_version(version));
    engine.store.write(writes).await
}
