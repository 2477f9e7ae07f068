//! Remembers an app's objects between steps, so that a comparison reads only what changed and can span several steps.

use std::collections::BTreeMap;

use coracle_core::{
    app::{AppState, compare::Depth},
    diff::{Checkpoint, PartialDiff, ReadProgress, Resource},
    k8s::object::Placement,
    util::reply::bounded,
};
use coracle_protocol::{Fault, ObjectKey, SyncStatus, Timestamp, api::ObjectDiff};
use coracle_store::StoreError;

use super::Observation;
use crate::step::Step;

#[derive(Default)]
pub(crate) struct KnownObjects {
    /// The latest known state of each object, from earlier comparisons and from this step's writes.
    pub(in crate::app) resources: BTreeMap<ObjectKey, Resource>,
    /// The objects that the current comparison need not read again, and how they differ.
    pub(in crate::app) read: BTreeMap<ObjectKey, Option<ObjectDiff>>,
    /// When this step began to read those objects. `None` if an earlier step did.
    pub(super) read_since: Option<Timestamp>,
    /// Whether the current comparison dry-runs every object.
    pub(super) full: bool,
}

impl KnownObjects {
    pub(super) fn of(resources: Vec<Resource>) -> Self {
        let resources = resources
            .into_iter()
            .map(|resource| (resource.key.clone(), resource))
            .collect();
        Self {
            resources,
            ..Self::default()
        }
    }

    /// Loads what earlier steps saved. If the blobs cannot be read, the comparison is only slower.
    pub(in crate::app) async fn load(step: &Step<'_>, state: &AppState, depth: Depth) -> Self {
        let mut known = Self::read_blobs(step, state).await.unwrap_or_default();
        known.full = depth.is_full() || state.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.full);
        if depth.is_full() {
            known.resources.values_mut().for_each(Resource::distrust);
        }
        known
    }

    async fn read_blobs(step: &Step<'_>, state: &AppState) -> Result<Self, StoreError> {
        let Step { store, subject, .. } = step;
        let compared = state.comparison.as_ref().map(|comparison| &comparison.resources);
        let latest = state
            .checkpoint
            .as_ref()
            .map(|checkpoint| &checkpoint.known)
            .or(compared);
        let mut known = Self::of(store.blob_or_default(subject, latest).await?);
        if let Some(ReadProgress { read, diffs, .. }) = state.read_progress() {
            for key in store.blob(subject, read).await? {
                known.read.insert(key, None);
            }
            for diff in store.blob(subject, diffs).await? {
                known.read.insert(diff.key.clone(), Some(diff));
            }
        }
        Ok(known)
    }

    /// After a sync that only applied objects, the server's answers to the writes serve as the next comparison.
    /// Objects that are not in sync are read again, and so are child apps.
    pub(in crate::app) fn trust_own_writes(&mut self, placement: &Placement, compared_at: Timestamp) {
        let in_sync = self.resources.values().filter(|resource| {
            resource.present().is_some()
                && resource.sync_status() == SyncStatus::Synced
                && !placement.registers(&resource.key)
        });
        self.read = in_sync.map(|resource| (resource.key.clone(), None)).collect();
        self.read_since = Some(compared_at);
    }

    /// Saves what was read as a checkpoint for the next step. Also returns the fault that the app's status shows
    /// meanwhile.
    pub(super) async fn suspend(
        &mut self,
        step: &Step<'_>,
        state: &mut AppState,
        observation: Observation,
        began_at: Timestamp,
    ) -> Result<(PartialDiff, Fault), Fault> {
        let Observation {
            diff,
            mut objects,
            unread,
        } = observation;
        let total = diff.resources.len();
        let mut partial = PartialDiff {
            cluster: diff.cluster,
            render: diff.render,
            made_progress: false,
        };
        let mut read = Vec::new();
        for resource in diff
            .resources
            .into_iter()
            .filter(|resource| !unread.contains(&resource.key))
        {
            let key = resource.key.clone();
            partial.made_progress |= !self.read.contains_key(&key) || self.resources.get(&key) != Some(&resource);
            self.resources.insert(key.clone(), resource);
            read.push(key);
        }
        let status = Fault::transient(format!(
            "the comparison is under way: {} of {total} objects have been read",
            read.len()
        ));
        objects.retain(|object| !unread.contains(&object.key));
        let objects = bounded(objects);
        let (read, diffs) = futures_util::try_join!(
            step.store.put_blob(step.subject, &read, None),
            step.store.put_blob(step.subject, &objects, None)
        )?;
        self.save_checkpoint(step, state, &partial, Some(ReadProgress { began_at, read, diffs }))
            .await?;
        Ok((partial, status))
    }

    pub(super) async fn save_checkpoint(
        &self,
        step: &Step<'_>,
        state: &mut AppState,
        partial: &PartialDiff,
        read_progress: Option<ReadProgress>,
    ) -> Result<(), Fault> {
        let resources = self.resources.values().cloned().collect();
        let previous = state.checkpoint.as_ref().map(|checkpoint| &checkpoint.known);
        let known = step.store.put_blob(step.subject, &resources, previous).await?;
        state.checkpoint = Some(Checkpoint {
            cluster: partial.cluster.clone(),
            full: self.full,
            made_progress: partial.made_progress,
            known,
            read_progress,
        });
        Ok(())
    }
}
