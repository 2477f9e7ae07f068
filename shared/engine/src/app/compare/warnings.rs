//! Finds out whether the API server's earlier warnings about an object still hold.

use std::time::Duration;

use coracle_core::{
    diff::Present,
    k8s::{ApiRejection, Warnings, object::Manifest},
};
use serde_json::Value;
use tokio::time::timeout;

use super::differ::Differ;

/// A warning is not worth delaying a comparison for a webhook that hangs.
const RECHECK_LIMIT: Duration = Duration::from_secs(5);

impl Differ<'_> {
    /// Returns the `latest` warnings, from the dry run of an update, and those of the `earlier` object that still hold.
    ///
    /// The server checks a Pod or a Pod template only if the request changes it, and a webhook may match only creates.
    /// So a warning is dropped only if the dry run of a create does not repeat it either.
    pub(super) async fn current_warnings(
        &self,
        manifest: &Manifest,
        live: &Value,
        latest: Warnings,
        earlier: Option<&Present>,
    ) -> Warnings {
        let earlier = earlier.map(|object| &object.warnings);
        let Some(earlier) = earlier.filter(|earlier| !latest.includes(earlier)) else {
            return latest;
        };
        let create = Box::pin(self.session.dry_run_create(manifest, Some(live)));
        match timeout(RECHECK_LIMIT, create).await {
            Ok(create) if !matches!(create.result, Err(ApiRejection::Unavailable(_))) => {
                latest.union(&earlier.intersection(&create.warnings))
            }
            _ => latest.union(earlier),
        }
    }
}
