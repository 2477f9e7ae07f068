//! Reading the last poll of every repository and the last drift check of every cluster.

use std::collections::BTreeSet;

use coracle_core::{
    fleet::{list_cursor::SharedRecords, scan::FailingChecks},
    revision::RepoSubscription,
};
use coracle_protocol::{AppName, Settings, Subject};

use crate::{
    Store, StoreError,
    codec::text_of,
    keys,
    read::{concurrently, decode},
};

impl Store {
    /// Returns `None` if a record is permanently unreadable, so that it does not fail a list of the other apps.
    pub async fn shared_records(&self) -> Result<Option<SharedRecords>, StoreError> {
        let (polls, drift_checks, undelivered) =
            (keys::repository_states(), keys::cluster_states(), keys::undelivered());
        match futures_util::try_join!(self.values(&polls), self.list(&drift_checks), self.values(&undelivered)) {
            Ok((polls, drift_checks, undelivered)) => Ok(Some(SharedRecords {
                polls,
                drift_checks: drift_checks.into_iter().map(|one| (one.key, one.value)).collect(),
                undelivered,
            })),
            Err(error) if error.is_permanently_unreadable() => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn failing_checks(&self, settings: &Settings) -> Result<FailingChecks, StoreError> {
        let polls = self.values(&keys::repository_states()).await?;
        let reads = polls.iter().map(|poll| self.latest_refs(poll)).collect();
        let refs = concurrently(reads).await?.concat();
        let drift_checks = self.list(&keys::cluster_states()).await?;
        let drift_checks = drift_checks.into_iter().map(|one| (one.key, one.value)).collect();
        Ok(FailingChecks::new(refs, drift_checks, settings, self.clock.now()))
    }

    /// Returns the apps that subscribe to a failing ref or cluster. It reads no app's definition or state.
    pub async fn apps_affected_by(&self, failing_checks: &FailingChecks) -> Result<BTreeSet<AppName>, StoreError> {
        let repositories = failing_checks.repositories();
        let of_repositories: Vec<_> = repositories.iter().map(|key| keys::subscriptions(key).name).collect();
        let mut of_clusters = Vec::new();
        for cluster in failing_checks.clusters() {
            of_clusters.push(keys::cluster_subscriptions_in_format_3(&cluster).name);
            for shard in keys::cluster_subscription_shards(&cluster) {
                of_clusters.push(shard.name);
            }
        }
        let reads = of_repositories
            .iter()
            .map(|pk| self.items_after(pk, None, usize::MAX))
            .collect();
        let mut subscriptions = concurrently(reads).await?.concat();
        // A damaged subscription may be why the poll fails, so it must not stop the count.
        subscriptions.retain(|item| match decode::<RepoSubscription>(item) {
            Ok(subscription) => failing_checks.affect_subscriber(&subscription.value),
            Err(_) => true,
        });
        let reads = of_clusters
            .iter()
            .map(|pk| self.items_after(pk, None, usize::MAX))
            .collect();
        subscriptions.extend(concurrently(reads).await?.into_iter().flatten());

        let mut apps = BTreeSet::new();
        for item in &subscriptions {
            if let Some(Subject::App(name)) = keys::subject_of(text_of(item, "sk")) {
                apps.insert(name);
            }
        }
        Ok(apps)
    }
}
