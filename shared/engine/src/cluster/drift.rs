//! Compares what a cluster's apps last saw with the cluster.

use std::collections::{BTreeMap, BTreeSet};

use coracle_core::diff::{ClusterSubscription, DriftCheck, ObservedVersions};
use coracle_protocol::{AppName, ObjectKey, Subject};
use coracle_store::{Store, StoreError};
use futures_util::{FutureExt, StreamExt, stream};
use tokio::time::{Instant, sleep};

use super::reader::{Content, KindReader};
use crate::{
    app::compare::Assessor,
    connect::{DriftCheckConfig, Session},
    step::{FAN_OUT, Step},
};

#[derive(Default)]
pub(super) struct Drift {
    /// The apps that must compare themselves.
    pub(super) changed: BTreeSet<AppName>,
    /// Each app's pruned objects that exist again.
    pub(super) reappeared: Vec<(AppName, Vec<ObjectKey>)>,
    pub(super) kinds_to_list_whole: BTreeSet<String>,
}

/// `kinds_to_list_whole` comes from the last drift check.
pub(super) async fn find(
    step: &Step<'_>,
    session: &Session,
    subscriptions: &[ClusterSubscription],
    kinds_to_list_whole: &BTreeSet<String>,
) -> Result<Drift, StoreError> {
    if subscriptions.is_empty() {
        return Ok(Drift::default());
    }
    let config = DriftCheckConfig::load(step).await?;
    // A blob never changes, so an eventually consistent read can only miss a new one. Its app is then woken.
    let observed = observed_versions(&step.store.eventually_consistent(), subscriptions).await;
    let mut check = DriftCheck::new(observed.iter().flatten(), &session.discovery, &session.scope);
    read_cluster(step, session, &config, &mut check, kinds_to_list_whole).await;

    let mut settings_by_project = BTreeMap::new();
    let mut drift = Drift {
        kinds_to_list_whole: check.kinds_to_list_whole(),
        ..Drift::default()
    };
    for (ClusterSubscription { app, .. }, seen) in subscriptions.iter().zip(&observed) {
        let Some(seen) = seen else {
            drift.changed.insert(app.clone());
            continue;
        };
        // An app that has not recorded its project is woken, and records it then.
        let is_unchanged = seen.project.as_deref().is_some_and(|project| {
            let version = || session.scope.with_settings(&config.version(project));
            check.is_unchanged(seen, settings_by_project.entry(project).or_insert_with(version))
        });
        let reappeared = check.reappeared(seen);
        if !is_unchanged || !reappeared.is_empty() {
            drift.changed.insert(app.clone());
        }
        if !reappeared.is_empty() {
            drift.reappeared.push((app.clone(), reappeared));
        }
    }
    Ok(drift)
}

/// Returns what each app last saw, or `None` if that cannot be read.
async fn observed_versions(store: &Store, subscriptions: &[ClusterSubscription]) -> Vec<Option<ObservedVersions>> {
    let reads: Vec<_> = subscriptions
        .iter()
        .map(|one| async move { store.blob(&Subject::App(one.app.clone()), &one.seen).await.ok() }.boxed())
        .collect();
    stream::iter(reads).buffered(FAN_OUT).collect().await
}

async fn read_cluster(
    step: &Step<'_>,
    session: &Session,
    config: &DriftCheckConfig,
    check: &mut DriftCheck<'_>,
    kinds_to_list_whole: &BTreeSet<String>,
) {
    let assess_until = Instant::now() + step.time_left() / 4;
    let mut reads = Vec::new();
    for kind in check.kinds_mut() {
        let assessor = step.keys.ok().and_then(|keys| {
            Some(Assessor {
                step,
                session,
                hasher: keys.hasher(),
                script: config.health_script(kind.resource).ok()?,
            })
        });
        let needs_digests = assessor.is_some() && kinds_to_list_whole.contains(&kind.name());
        let content = if needs_digests || kind.needs_scale_targets() {
            Content::Whole
        } else {
            Content::Metadata
        };
        let reader = KindReader {
            session,
            assessor,
            assess_until,
        };
        reads.push(async move { reader.read(kind, content).await }.boxed());
    }
    let late = sleep(step.time_left());
    let reads = stream::iter(reads).buffer_unordered(FAN_OUT).take_until(late);
    reads.collect::<()>().await;
}
