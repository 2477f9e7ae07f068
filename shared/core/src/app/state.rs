//! An app's stored state. Only the worker that holds the app's lease writes it.

use std::collections::BTreeMap;

use coracle_protocol::{AppName, CommitNote, Fault, Reason, RepoKey, Revision, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Attempt, Automation, Failure, NotifiedState, Reported, orphans::OrphanCheck};
use crate::{
    Digest, Hasher, Json,
    diff::{Checkpoint, Comparison, ReadProgress, Snapshot, SnapshotRef, StatedFields},
    revision::{PathSet, Resolution, ResolvedRef},
    spec::{
        AppDefinition,
        parameters::SecretParameters,
        project::{Project, SOPS_KEYS},
    },
    sync::{Inventory, Operation, OperationStatus, Outcome, PendingHookCleanup, Task},
    util::{Blob, BlobLocation, HoldsBlobs, Sealed, digest::is_default},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AppState {
    /// The resolved ref of each source.
    #[serde(rename = "lookups")]
    pub refs: Vec<ResolvedRef>,
    /// The other mutable refs that the last render fetched, such as remote Kustomize bases.
    pub remotes: Vec<ResolvedRef>,
    /// Whether all of the app's values are masked, because the cluster may hold decrypted ones.
    #[serde(rename = "concealed")]
    pub mask_values: bool,
    pub snapshot: Option<SnapshotRef>,
    /// The latest attempt at a comparison.
    pub attempt: Option<Attempt>,
    /// The latest comparison that succeeded.
    pub comparison: Option<Comparison>,
    /// Whether the latest attempt could not read the sources, and compared the stored render instead.
    #[serde(skip_serializing_if = "is_default")]
    pub compared_offline: bool,
    #[serde(rename = "survey")]
    pub checkpoint: Option<Checkpoint>,
    pub inventory: Option<Blob<Inventory>>,
    /// `None` until the app's first comparison by a release that keeps this record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stated: Option<Blob<StatedFields>>,
    /// The sources' previous commits, kept from when the refs are resolved again until the new commits are compared.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub moved_from: Vec<Resolution>,
    /// When comparisons of the current definition began to fail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failing_since: Option<Timestamp>,
    /// The generation of the cluster that this state is about.
    #[serde(skip_serializing_if = "is_default")]
    pub cluster_generation: u32,
    /// After a rotation of the sealing key, the public key that all of the app's snapshots are sealed for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sealed_for: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub parameters: SecretParameters,
    pub deployed: Option<Deployed>,
    pub operation: Option<Operation>,
    #[serde(rename = "leftovers")]
    pub pending_hooks: Option<Blob<Vec<PendingHookCleanup>>>,
    /// Why the pending hooks have not been cleaned up.
    #[serde(rename = "leftoverWarning")]
    pub hook_cleanup_warning: Option<String>,
    /// The user that the last operation impersonated. Its hooks are cleaned up as that user if the project names none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub impersonated_user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orphans: Option<OrphanCheck>,
    pub automation: Automation,
    pub next_history_id: u64,
    /// The renders of the latest history entries, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history_renders: Vec<HistoryRender>,
    /// Whether the render that was last compared has been synced to the cluster.
    pub caught_up: bool,
    pub healthy: Option<LastHealthy>,
    /// Until this time, a custom object that was just synced is Healthy only because it has no status yet.
    pub status_awaited: Option<Timestamp>,
    pub ancestor: Option<AncestorWait>,
    #[serde(rename = "kin")]
    pub hierarchy_role: HierarchyRole,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaited_child: Option<AwaitedChild>,
    /// For a parent, the paths that its descendants read in each of its own repositories. A repository is left out if
    /// any commit to it may affect them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub child_paths: BTreeMap<RepoKey, PathSet>,
    /// Why automatic sync does not start a sync that is needed.
    pub deferred: Option<String>,
    #[serde(rename = "told")]
    pub notified: NotifiedState,
    pub reported: Reported,
    /// The commit of the last operation, followed by the last commit that changed the app.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commits: Vec<CommitNote>,
}

/// An app's place in an app-of-apps hierarchy. There, a commit can matter even if it changes none of the app's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum HierarchyRole {
    #[default]
    None,
    /// A parent app or an ApplicationSet defines the app.
    Child,
    /// The app defines other apps. It may also be a child.
    Parent,
}

/// The render that an automatic rollback returns to.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LastHealthy {
    pub snapshot: Blob<Sealed<Snapshot>>,
    pub revision: Option<Revision>,
    pub render: Digest,
}

/// What the sync of a history entry applied.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HistoryRender {
    pub id: u64,
    pub snapshot: Blob<Sealed<Snapshot>>,
    /// The digest of the [SOPS keys](Self::sops_grant) that the app's project had at the time.
    pub sops_grant: Digest,
}

impl HistoryRender {
    /// How many history entries keep their render.
    pub const KEPT: usize = 5;

    pub fn sops_grant(project: &Project) -> Digest {
        Hasher::public().of(&(&project.name, project.manifest.annotation(SOPS_KEYS)))
    }
}

/// A wait for a parent app or an ApplicationSet to apply a new commit's version of this definition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AncestorWait {
    pub message: String,
    pub since: Timestamp,
    /// Whether the wait blocks that commit. If not, it is only a warning.
    pub holds: bool,
    /// The refs that the wait blocks, each dated from when its commit was first seen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refs: Vec<ResolvedRef>,
}

/// A child app that a parent's last comparison found Progressing.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AwaitedChild {
    pub name: AppName,
    /// Until this time, changes to the other children can wait for the parent's next comparison.
    pub until: Timestamp,
}

/// What was last synced to the cluster. It is kept for as long as a late write may arrive.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Deployed {
    pub snapshot: Blob<Sealed<Snapshot>>,
    pub revision: Option<Revision>,
    pub prune: bool,
    /// Whether `revision` overrides the app's `targetRevision`.
    #[serde(rename = "detour")]
    pub revision_override: bool,
    pub restored_at: Timestamp,
}

impl AppState {
    /// Returns the revision that the sources last resolved to, if all of them resolved.
    pub fn revision(&self) -> Option<Revision> {
        joined_commits(self.refs.iter().map(|own| &own.resolution))
    }

    /// Records the last commit that changed the app, and keeps the commit of the last operation.
    pub fn note_commit(&mut self, note: CommitNote) {
        let synced = self.operation.as_ref().and_then(|operation| operation.commit.as_ref());
        self.commits.retain(|old| *old != note && synced == Some(old));
        self.commits.truncate(1);
        self.commits.push(note);
    }

    /// Returns the value of [`SnapshotRef::remotes`].
    pub fn remotes_digest(&self, hasher: &Hasher) -> Digest {
        hasher.of(&self
            .remotes
            .iter()
            .map(|resolved| &resolved.resolution)
            .collect::<Vec<_>>())
    }

    pub fn followed(&self) -> impl Iterator<Item = &ResolvedRef> {
        self.refs.iter().chain(&self.remotes)
    }

    pub fn read_progress(&self) -> Option<&ReadProgress> {
        self.checkpoint.as_ref()?.read_progress.as_ref()
    }

    pub fn drop_read_progress(&mut self) {
        if let Some(checkpoint) = &mut self.checkpoint {
            checkpoint.read_progress = None;
            checkpoint.made_progress = false;
        }
    }

    pub fn running(&self) -> Option<&Operation> {
        self.operation
            .as_ref()
            .filter(|operation| operation.outcome().is_none())
    }

    pub fn running_mut(&mut self) -> Option<&mut Operation> {
        self.operation
            .as_mut()
            .filter(|operation| operation.outcome().is_none())
    }

    /// Why the latest attempt to compare the app failed.
    pub fn failure(&self) -> Option<&Failure> {
        self.attempt.as_ref()?.failure.as_ref()
    }

    pub fn fault(&self) -> Option<&Fault> {
        self.failure().map(Failure::fault)
    }

    pub fn permanent_fault(&self) -> Option<&Fault> {
        self.fault().filter(|fault| !fault.transient)
    }

    /// Returns the latest attempt, if it was for this version of the definition.
    pub(crate) fn current_attempt(&self, definition: &AppDefinition) -> Option<&Attempt> {
        self.attempt
            .as_ref()
            .filter(|attempt| attempt.definition == definition.digest())
    }

    pub fn has_attempted(&self, definition: &AppDefinition) -> bool {
        self.current_attempt(definition).is_some()
    }

    /// Ends the running operation, whose `tasks` are given, and adds its hooks to `pending_hooks`.
    pub fn end_operation(
        &mut self,
        tasks: &[Task],
        outcome: Outcome,
        pending_hooks: &mut Vec<PendingHookCleanup>,
        now: Timestamp,
    ) -> Option<&Operation> {
        let operation = self
            .operation
            .as_mut()
            .filter(|operation| operation.outcome().is_none())?;
        // The status has shown a timeout since the deadline, so no other outcome may be saved after it.
        let (at, outcome) = operation
            .timed_out(now)
            .map_or((now, outcome), |late| (operation.deadline, late));
        pending_hooks.extend(operation.pending_hooks(tasks, &outcome));
        self.automation.ended(operation, tasks, &outcome, at);
        let synced = outcome.reason.is_none() && operation.kind.applies() && operation.flags.is_whole();
        if let Some(snapshot) = operation.snapshot.clone().filter(|_| synced) {
            self.deployed = Some(Deployed {
                snapshot,
                revision: operation.revision.clone(),
                // An object that the sync did not prune, because its read was incomplete, is not a late write.
                prune: operation.kind.prunes() && operation.complete,
                revision_override: operation.flags.revision_override,
                restored_at: Timestamp::default(),
            });
        }
        self.deployed.take_if(|_| outcome.reason == Some(Reason::Terminated));
        operation.status = OperationStatus::Ended { at, outcome };
        operation.snapshot = None;
        Some(operation)
    }

    pub fn snapshots_mut(&mut self) -> impl Iterator<Item = &mut Blob<Sealed<Snapshot>>> {
        let rendered = self.snapshot.as_mut().map(|snapshot| &mut snapshot.blob);
        let applying = self
            .operation
            .as_mut()
            .and_then(|operation| operation.snapshot.as_mut());
        let deployed = self.deployed.as_mut().map(|deployed| &mut deployed.snapshot);
        let healthy = self.healthy.as_mut().map(|healthy| &mut healthy.snapshot);
        let history = self.history_renders.iter_mut().map(|entry| &mut entry.snapshot);
        [rendered, applying, deployed, healthy]
            .into_iter()
            .flatten()
            .chain(history)
    }

    pub fn keep_history_render(&mut self, render: HistoryRender) {
        self.history_renders.push(render);
        self.history_renders
            .drain(..self.history_renders.len().saturating_sub(HistoryRender::KEPT));
    }

    /// The revision of the last comparison, even if the sources have moved or failed since.
    pub fn compared_revision(&self) -> Option<Revision> {
        if self.moved_from.is_empty() {
            return self.revision();
        }
        joined_commits(&self.moved_from)
    }

    /// The comparison, if the latest attempt read the cluster. Only its health is known to be current.
    pub fn observed(&self) -> Option<&Comparison> {
        self.compared()
            .or(self.comparison.as_ref().filter(|_| self.compared_offline))
    }

    /// Saves the sources' current commits in `moved_from`, before the refs are resolved again.
    pub fn note_position(&mut self) {
        if self.moved_from.is_empty() && self.comparison.is_some() {
            self.moved_from = self.refs.iter().map(|own| own.resolution.clone()).collect();
        }
    }

    pub fn waits_for_ancestor(&self) -> bool {
        self.ancestor.as_ref().is_some_and(|wait| wait.holds)
    }

    /// The comparison, if the latest attempt succeeded.
    pub fn compared(&self) -> Option<&Comparison> {
        self.attempt
            .as_ref()
            .filter(|attempt| attempt.failure.is_none())
            .and(self.comparison.as_ref())
    }
}

fn joined_commits<'a>(sources: impl IntoIterator<Item = &'a Resolution>) -> Option<Revision> {
    let parts: Option<Vec<_>> = sources.into_iter().map(|source| source.commit.as_ref().ok()).collect();
    parts.filter(|parts| !parts.is_empty()).map(Revision::join)
}

impl HoldsBlobs for AppState {
    fn locations(&self) -> Vec<&BlobLocation> {
        let mut locations = Vec::new();
        locations.extend(self.snapshot.iter().map(|snapshot| &snapshot.blob.location));
        locations.extend(self.inventory.iter().map(|blob| &blob.location));
        locations.extend(self.stated.iter().map(|blob| &blob.location));
        locations.extend(self.pending_hooks.iter().map(|blob| &blob.location));
        if let Some(Comparison {
            resources, diffs, seen, ..
        }) = &self.comparison
        {
            locations.extend([&resources.location, &diffs.location, &seen.location]);
        }
        locations.extend(self.deployed.iter().map(|deployed| &deployed.snapshot.location));
        locations.extend(self.healthy.iter().map(|healthy| &healthy.snapshot.location));
        locations.extend(self.history_renders.iter().map(|entry| &entry.snapshot.location));
        locations.extend(self.checkpoint.iter().map(|checkpoint| &checkpoint.known.location));
        if let Some(ReadProgress { read, diffs, .. }) = self.read_progress() {
            locations.extend([&read.location, &diffs.location]);
        }
        if let Some(Operation { snapshot, tasks, .. }) = &self.operation {
            locations.extend(
                snapshot
                    .iter()
                    .map(|blob| &blob.location)
                    .chain(tasks.iter().map(|blob| &blob.location)),
            );
        }
        locations
    }
}
