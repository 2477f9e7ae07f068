//! Counts the apps whose status is Unknown. A status is computed when it is read, so an app's own step cannot report
//! this.

use std::{collections::BTreeSet, time::Duration};

use coracle_core::{
    Json as _,
    app::view,
    fleet::scan::{FleetScan, next_affected},
    spec::AppDefinition,
};
use coracle_protocol::{AppName, Application, METRICS, Priority, Subject, SyncStatus, Timestamp};
use coracle_store::{AppWithState, LatestChecks, Store, StoreError, Write, keys};

use crate::{Engine, notify::unknown};

/// How many Unknown apps are logged by name. One outage can make every app Unknown.
const MAX_LOGGED: usize = 10;
/// Each self-check examines this many apps in turn. A smaller fleet is always examined whole.
const PAGE_APPS: usize = 300;
/// How much of the change log is read when the last count is older, or there is none. A failing app is in it, because
/// it saves each attempt. An app that was written earlier is examined when its page comes.
const RECENT: Duration = Duration::from_mins(25);

pub(crate) async fn count(engine: &Engine) -> Result<(), StoreError> {
    // These are most of an idle fleet's reads, so use the cheaper kind. A stale read is harmless, because an app is
    // reported only after several counts.
    let store = &engine.store.eventually_consistent();
    let began_at = engine.clock.now();
    let item_key = keys::fleet_scan();
    let last_scan = match store.value(&item_key).await {
        Err(StoreError::Unreadable { .. }) => None,
        last_scan => last_scan?,
    };
    let start = last_scan.as_ref().and_then(|scan| scan.after.as_deref());
    let page = store.page(&keys::apps(), start, PAGE_APPS).await?;
    let end = page
        .last()
        .filter(|_| page.len() == PAGE_APPS)
        .map(|app| app.key.clone());
    let page = page.into_iter().map(|app| app.value).collect();

    let is_whole_fleet = start.is_none() && end.is_none();
    if is_whole_fleet {
        let mut apps = AppWithState::consecutive(store, page).await?;
        Box::pin(examine(engine, &mut apps)).await?;
        if last_scan.is_some() {
            store.write(vec![Write::delete(&item_key)]).await?;
        }
        return Ok(());
    }

    // This read is consistent, because a poll's blob may have only just been written.
    let failing_checks = Box::pin(engine.store.failing_checks(&engine.settings)).await?;
    let mut names = Box::pin(watched_or_written(store, last_scan.as_ref(), began_at)).await?;
    let is_covered = last_scan.as_ref().is_some_and(|scan| scan.covers(&failing_checks));
    let affected = if is_covered {
        BTreeSet::new()
    } else {
        Box::pin(store.apps_affected_by(&failing_checks)).await?
    };
    let affected_after = last_scan.as_ref().and_then(|scan| scan.affected_after.as_ref());
    let (affected, affected_after) = next_affected(affected, affected_after);
    names.extend(affected);
    let mut apps = Box::pin(page_and_named(store, page, names)).await?;
    let views = Box::pin(examine(engine, &mut apps)).await?;
    let examined = apps.iter().zip(&views);
    let examined = examined.map(|(app, view)| (&view.name, &app.state, view.status.sync.status));
    let scan = FleetScan::new(began_at, end, affected_after, &failing_checks, examined);
    store.write(vec![Write::put(&item_key, &scan)?]).await
}

/// Returns the apps that may have recovered, and those that a write may have made Unknown.
async fn watched_or_written(
    store: &Store,
    last_scan: Option<&FleetScan>,
    now: Timestamp,
) -> Result<BTreeSet<AppName>, StoreError> {
    let earliest = now - RECENT;
    let since = last_scan.map_or(earliest, |scan| scan.began_at.max(earliest));
    let mut names = store.apps_changed_since(since).await?.unwrap_or_default();
    let tracker = store.value(&keys::unknown_tracker()).await?.unwrap_or_default();
    names.extend(tracker.apps().cloned());
    if let Some(last_scan) = last_scan {
        names.extend(last_scan.watched.iter().cloned());
    }
    Ok(names)
}

async fn page_and_named(
    store: &Store,
    page: Vec<AppDefinition>,
    mut names: BTreeSet<AppName>,
) -> Result<Vec<AppWithState>, StoreError> {
    for app in &page {
        names.remove(&app.name);
    }
    let mut apps = AppWithState::consecutive(store, page).await?;
    apps.extend(AppWithState::named(store, &names).await?);
    Ok(apps)
}

/// Emits the metric and records the events. `apps` must include every app that the tracker has. Returns a view of
/// each app.
async fn examine(engine: &Engine, apps: &mut [AppWithState]) -> Result<Vec<Application>, StoreError> {
    let checks = LatestChecks::of(&engine.store, apps).await?;
    let now = engine.clock.now();
    let views: Vec<_> = apps
        .iter()
        .map(|app| view::application(&checks.status_inputs(app), &engine.settings, now))
        .collect();
    let unknown: Vec<_> = views
        .iter()
        .filter(|app| app.status.sync.status == SyncStatus::Unknown)
        .collect();
    for app in unknown.iter().take(MAX_LOGGED) {
        tracing::info!(app = %app.name, cause = app.status.health.message, "the app is Unknown");
    }
    tracing::info!(target: METRICS, UnknownApps = unknown.len());
    compare_apps_with_unmasked_parameters(engine, apps).await;
    // A conflict means that a concurrent self-check has already recorded the events.
    Box::pin(unknown::review(engine, apps, &views))
        .await
        .or_else(StoreError::ignore_conflict)?;
    Ok(views)
}

/// Wakes the apps that an earlier release compared last. Otherwise they would show their secret parameters until their
/// daily comparison.
async fn compare_apps_with_unmasked_parameters(engine: &Engine, apps: &[AppWithState]) {
    let compared = apps.iter().filter(|app| app.state.compared().is_some());
    let unmasked = compared.filter(|app| app.state.parameters.awaits_render(app.definition.manifest.at("/spec")));
    engine
        .wake(
            Priority::Scheduled,
            unmasked.map(|app| Subject::App(app.definition.name.clone())),
        )
        .await;
}
