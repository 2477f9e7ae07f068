//! Comparing an app with its cluster, and keeping the result.

use std::collections::BTreeMap;

use coracle_core::{
    Digest,
    comparison::{Resource, Summary, bounded, seen},
    object::Desired,
    records::{AppState, Command, Comparison, Failure, Inventory, Request, Snapshot, Verb},
    schedule::THOROUGH_INTERVAL,
    sync::{Automation, Purpose},
};
use coracle_protocol::{ClusterKey, Commit, Fault, ObjectKey, Timestamp, api::ObjectDiff};
use coracle_store::Stored;

use super::{AppStep, Found, observe::Memory, render::Rendered};
use crate::access::table_fault;

/// How little a comparison takes on trust.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Depth {
    Usual,
    /// Dry-runs every object.
    Daily,
    /// Asks Git for the ref, since the user may have just pushed.
    Asked,
    /// Does both, and renders again.
    Hard,
}

impl Depth {
    pub(super) fn new(inbox: &[Stored<Request>], state: &AppState, now: Timestamp) -> Self {
        let asked = inbox.iter().map(|request| match &request.value {
            Request::Look | Request::Command(Command { queued: true, .. }) => Self::Usual,
            Request::Command(Command { verb: Verb::Refresh { hard: true }, .. }) => Self::Hard,
            Request::Command(_) => Self::Asked,
        });
        let daily = state.comparison.as_ref().is_some_and(|found| now.since(found.thorough_at) >= THOROUGH_INTERVAL);
        asked.fold(if daily { Self::Daily } else { Self::Usual }, Self::max)
    }

    pub(super) fn is_asked_for(self) -> bool {
        self >= Self::Asked
    }

    fn is_thorough(self) -> bool {
        matches!(self, Self::Daily | Self::Hard)
    }
}

impl AppStep<'_> {
    /// Loads what the last comparison found. Without it the next is only slower.
    pub(super) async fn recall(&mut self, depth: Depth) {
        let Some(comparison) = &self.record.state.comparison else { return };
        let resources = self.step.store.blob(self.step.subject, &comparison.resources).await.unwrap_or_default();
        self.memory = Memory { resources: by_key(resources), distrusted: depth.is_thorough() };
    }

    /// Whatever goes wrong outside is kept as the app's status.
    pub(super) async fn compare(&mut self, depth: Depth) {
        let at = self.step.now();
        let (found, failure) = match self.try_compare(depth, at).await {
            Ok(found) => (Some(found), None),
            Err(failure) => (None, Some(failure)),
        };
        self.found = found;
        self.record.attempted(&self.definition.value, at, failure);
        // With pruning off, what only waits to be pruned is as deployed as it will get.
        let purpose = Purpose::Sync { prune: self.app.automated().is_none_or(|policy| policy.prune) };
        let matches = !self.deleting() && self.is_done_with(purpose);
        if let Some(found) = &self.found {
            let deleting = self.deleting();
            let AppState { automation, snapshot, .. } = &mut self.record.state;
            automation.compared(&found.render, &found.intent, matches, deleting);
            if let Some(snapshot) = snapshot {
                automation.rendered(snapshot);
            }
        }
    }

    /// Signs in to the app's cluster.
    pub(super) async fn dial(&mut self) -> Result<ClusterKey, Failure> {
        let cluster = self.step.cluster_key(&self.app.spec.destination).await?;
        self.session(&cluster).await?;
        if self.record.state.comparison.take_if(|previous| previous.cluster != cluster).is_some() {
            self.memory = Memory::default();
        }
        Ok(cluster)
    }

    /// Holds a snapshot against the cluster that was dialled, and changes nothing but `inventory`.
    pub(super) async fn examine(
        &self,
        snapshot: Option<&Snapshot>,
        inventory: &mut Inventory,
    ) -> Result<(Found, Vec<ObjectDiff>), Fault> {
        let (judge, deletion) = (self.judge()?, self.definition.value.deletion.as_ref());
        let cluster = judge.session.key.clone();
        let (desired, render) = match snapshot {
            None => (Desired::default(), Digest::default()),
            Some(snapshot) if self.deleting() => (snapshot.desired(&judge.session.discovery, true)?, Digest::default()),
            Some(snapshot) => {
                let has_objects = inventory.within(&cluster).any(|(_, entry)| !entry.hook);
                let desired = snapshot.desired(&judge.session.discovery, false)?.unless_empty(
                    self.app,
                    &snapshot.render,
                    has_objects,
                )?;
                (desired.without(|key| self.customs.config.excludes(&cluster, key))?, snapshot.digest(self.hasher))
            }
        };
        let (mut resources, mut diffs) = judge.observe(&desired, inventory, &self.memory, self.deleting()).await?;
        inventory.settle(&cluster, &self.app.name, &mut resources, self.step.now());
        diffs.retain(|diff| resources.binary_search_by_key(&&diff.key, |resource| &resource.key).is_ok());
        let intent = Automation::intent(self.app, &render, deletion);
        Ok((Found { cluster, desired, resources, render, intent, revision: None, snapshot: None }, diffs))
    }

    async fn try_compare(&mut self, depth: Depth, at: Timestamp) -> Result<Found, Failure> {
        let revision = self.prepare(depth).await?;
        let (snapshot, mut inventory) =
            (self.rendered.as_ref().map(|rendered| &rendered.snapshot), self.record.inventory.clone());
        let (found, diffs) = self.examine(snapshot, &mut inventory).await.map_err(|fault| match &revision {
            Some(commit) => fault.context(format!("commit {}", commit.short())),
            None => fault,
        })?;
        let mut summary = Summary::new(&found.resources, &found.desired, &self.app.options, self.deleting());
        summary.conditions.extend(inventory.left_behind(&found.cluster));
        summary.note_skipped(snapshot.map_or(&[], |snapshot| &snapshot.render.skipped));
        self.record.inventory = inventory;
        self.memory = Memory { resources: by_key(found.resources.clone()), distrusted: false };

        let (store, owner, state) = (self.step.store, self.step.subject, &self.record.state);
        let previous = state.comparison.as_ref();
        let capabilities =
            state.snapshot.as_ref().filter(|_| !self.deleting()).and_then(|one| one.capabilities.clone());
        let (diffs, seen) = (bounded(diffs), seen(&found.resources, capabilities, &self.customs.version));
        let (resources, diffs, seen) = futures_util::try_join!(
            store.put_blob(owner, &found.resources, previous.map(|previous| &previous.resources)),
            store.put_blob(owner, &diffs, previous.map(|previous| &previous.diffs)),
            store.put_blob(owner, &seen, previous.map(|previous| &previous.seen)),
        )
        .map_err(table_fault)?;
        let thorough_at = previous.filter(|_| !depth.is_thorough()).map_or(at, |previous| previous.thorough_at);
        let held_since = previous
            .filter(|previous| previous.summary.held == summary.held)
            .map_or(at, |previous| previous.held_since);
        let snapshot = state.snapshot.as_ref().map(|snapshot| snapshot.blob.clone());
        self.record.state.comparison = Some(Comparison {
            cluster: found.cluster.clone(),
            thorough_at,
            summary,
            held_since,
            resources,
            diffs,
            seen,
        });
        Ok(Found { revision, snapshot, ..found })
    }

    /// Dials the cluster and opens the snapshot. An app that is being deleted needs no Git: its hooks are in its last one.
    async fn prepare(&mut self, depth: Depth) -> Result<Option<Commit>, Failure> {
        if !self.deleting() {
            let commit = self.resolve(depth).await?;
            let cluster = self.dial().await?;
            self.render(&commit, self.placement(&cluster), depth).await?;
            return Ok(Some(commit));
        }
        self.dial().await?;
        self.record.state.lookup = None;
        if let Some(last) = &self.record.state.snapshot {
            self.rendered = Some(Rendered {
                checksum: last.blob.checksum.clone(),
                snapshot: self.open_snapshot(&last.blob).await?,
            });
        }
        Ok(None)
    }
}

fn by_key(resources: Vec<Resource>) -> BTreeMap<ObjectKey, Resource> {
    resources.into_iter().map(|resource| (resource.key.clone(), resource)).collect()
}
