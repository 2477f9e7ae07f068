//! Counts the apps whose status is Unknown. A status is computed when it is read, so an app's own step cannot report
//! this.

use std::collections::BTreeSet;

use coracle_core::{
    Json as _,
    app::view,
    fleet::scan::{FailingChecks, FleetScan},
    spec::AppDefinition,
};
use coracle_protocol::{AppName, Application, METRICS, Priority, Subject, SyncStatus};
use coracle_store::{AppWithState, LatestChecks, Store, StoreError, Write, keys};

use crate::{Engine, notify::unknown};

/// How many Unknown apps are logged by name. One outage can make every app Unknown.
const MAX_LOGGED: usize = 10;
/// Each self-check examines this many apps in turn. A smaller fleet is always examined whole.
const PAGE_APPS: usize = 300;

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
    let mut apps = match Box::pin(possibly_unknown(store, last_scan.as_ref(), &failing_checks)).await? {
        Some(names) => Box::pin(page_and_named(store, page, names)).await?,
        None => Box::pin(AppWithState::all(store)).await?,
    };
    let views = Box::pin(examine(engine, &mut apps)).await?;
    let examined = apps.iter().zip(&views);
    let examined = examined.map(|(app, view)| (&view.name, &app.state, view.status.sync.status));
    let scan = FleetScan::new(began_at, end, &failing_checks, examined);
    store.write(vec![Write::put(&item_key, &scan)?]).await
}

/// Returns the apps that may be Unknown or may have recovered, or `None` if any app may.
async fn possibly_unknown(
    store: &Store,
    last_scan: Option<&FleetScan>,
    failing_checks: &FailingChecks,
) -> Result<Option<BTreeSet<AppName>>, StoreError> {
    let Some(last_scan) = last_scan else { return Ok(None) };
    let Some(watched) = last_scan.watched(failing_checks) else {
        return Ok(None);
    };
    let Some(mut names) = store.apps_changed_since(last_scan.began_at).await? else {
        return Ok(None);
    };
    let tracker = store.value(&keys::unknown_tracker()).await?.unwrap_or_default();
    names.extend(watched.iter().chain(tracker.apps()).cloned());
    Ok(Some(names))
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

/// Emits the metric and records the events. `apps` must include every Unknown app. Returns a view of each app.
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
