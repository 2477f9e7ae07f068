//! Reading the last poll of every repository and the last drift check of every cluster.

use coracle_core::fleet::{list_cursor::SharedRecords, scan::FailingChecks};
use coracle_protocol::Settings;

use crate::{Store, StoreError, keys, read::concurrently};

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
}
