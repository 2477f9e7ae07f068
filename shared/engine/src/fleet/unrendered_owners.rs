//! Finds an app or an ApplicationSet that an object may have moved to, and that has not rendered the change yet.
//!
//! That takes a scan of the fleet. One commit can make every app prune, so the steps of a process share one scan
//! for each change. A shared scan allows a prune only after the table has shown that the scan is still complete.

use std::sync::Arc;

use coracle_cache::Cache;
use coracle_core::{
    fleet::possible_owners::{PossibleOwner, PrunerView},
    sync::deletion::CommitRange,
};
use coracle_store::StoreError;
use tokio::sync::Mutex;

use super::{ToDelete, scan::Scan};
use crate::step::{Sequence, Step};

const MAX_SCANS: usize = 16;

/// A change's commits, and whether its pruners wait for parents.
type ScanKey = (Vec<CommitRange>, bool);

/// The recent scans of the fleet. A step locks a scan while it uses it, so that no two steps read the same candidates.
pub struct FleetScans(Cache<ScanKey, Arc<Mutex<Option<Scan>>>>);

impl Default for FleetScans {
    fn default() -> Self {
        Self(Cache::new(MAX_SCANS))
    }
}

#[derive(Clone)]
pub(crate) struct Unrendered {
    pub(crate) owner: PossibleOwner,
    /// Whether many more may not have rendered the change either.
    pub(crate) is_one_of_many: bool,
}

impl Step<'_> {
    /// Returns a possible owner of the objects that has not rendered the change in `view`. One that is failing or
    /// waiting comes before one that is about to render.
    pub(crate) async fn unrendered_owner(
        &self,
        to_delete: &ToDelete<'_>,
        view: &PrunerView,
    ) -> Result<Option<Unrendered>, StoreError> {
        let found = Box::pin(self.search_shared_scan(to_delete, view)).await?;
        if let Some(Unrendered { owner, .. }) = &found {
            self.engine.confirm([&owner.freshness]).await;
        }
        Ok(found)
    }

    async fn search_shared_scan(
        &self,
        to_delete: &ToDelete<'_>,
        view: &PrunerView,
    ) -> Result<Option<Unrendered>, StoreError> {
        let asked = Sequence::now();
        let key = (view.removed.commits.clone(), view.awaits_parents);
        let shared = self.engine.fleet_scans.0.get_or_default(key);
        let mut latest = shared.lock().await;
        latest.take_if(|scan| scan.has_expired(self.now()));
        loop {
            if let Some(scan) = latest.as_mut() {
                let found = Box::pin(scan.first_unrendered(self, to_delete, view)).await?;
                // Completeness is checked second, because a parent or a set defines its apps before it finishes.
                if found.is_some() || Box::pin(scan.is_complete(self.store, view, asked)).await? {
                    return Ok(found);
                }
            }
            *latest = Some(Box::pin(Scan::read(self, view)).await?);
        }
    }
}
