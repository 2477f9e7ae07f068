//! Comparing an app with its cluster, and keeping the result.

use coracle_core::{
    Digest,
    comparison::{Summary, bounded, seen},
    object::{Desired, Placement},
    records::{AppState, Command, Comparison, Failure, Request, Verb},
    schedule::THOROUGH_INTERVAL,
    sync::Automation,
};
use coracle_protocol::{ClusterKey, Fault, SyncStatus, Timestamp};
use coracle_store::Stored;

use super::{AppStep, Found, observe::Observer};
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
            Request::Look => Self::Usual,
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
        let Some(comparison) = self.record.state.comparison.as_ref().filter(|_| !depth.is_thorough()) else { return };
        let resources = self.step.store.blob(self.step.subject, &comparison.resources).await.unwrap_or_default();
        self.memory = resources.into_iter().map(|resource| (resource.key.clone(), resource)).collect();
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
    }

    async fn try_compare(&mut self, depth: Depth, at: Timestamp) -> Result<Found, Failure> {
        let (cluster, desired, render) = self.desire(depth).await?;
        let previous = self.record.state.comparison.take_if(|previous| previous.cluster != cluster);
        if previous.is_some() {
            self.memory.clear();
        }
        let observer = Observer { step: self.step, session: self.open_session()?, hasher: self.hasher, app: self.app };
        let (mut resources, mut diffs) = observer.observe(&desired, &self.record.inventory, &self.memory).await?;
        self.record.inventory.settle(&cluster, &self.app.name, &mut resources, at);
        self.memory = resources.iter().map(|resource| (resource.key.clone(), resource.clone())).collect();
        diffs.retain(|diff| self.memory.contains_key(&diff.key));

        let mut summary = Summary::new(&resources, &desired, &self.app.options, self.deleting());
        summary.conditions.extend(self.record.inventory.left_behind(&cluster));
        summary.note_skipped(self.rendered.as_ref().map_or(&[], |rendered| &rendered.snapshot.render.skipped));
        let intent = Automation::intent(self.app, &render);
        self.record.state.automation.moved_to(&intent);
        if summary.sync == SyncStatus::Synced {
            self.record.state.automation.matched(&intent);
        }

        let (store, owner, state) = (self.step.store, self.step.subject, &self.record.state);
        let previous = state.comparison.as_ref();
        let (diffs, seen) =
            (bounded(diffs), seen(&resources, state.snapshot.as_ref().and_then(|one| one.capabilities.clone())));
        let (kept, diffs, seen) = futures_util::try_join!(
            store.put_blob(owner, &resources, previous.map(|previous| &previous.resources)),
            store.put_blob(owner, &diffs, previous.map(|previous| &previous.diffs)),
            store.put_blob(owner, &seen, previous.map(|previous| &previous.seen)),
        )
        .map_err(table_fault)?;
        let thorough_at = previous.filter(|_| !depth.is_thorough()).map_or(at, |previous| previous.thorough_at);
        self.record.state.comparison =
            Some(Comparison { cluster: cluster.clone(), thorough_at, summary, resources: kept, diffs, seen });
        Ok(Found { cluster, desired, resources, render, intent })
    }

    /// What the app wants, and in which cluster. One that is being deleted wants nothing, so it needs no Git.
    async fn desire(&mut self, depth: Depth) -> Result<(ClusterKey, Desired, Digest), Failure> {
        let spec = &self.app.spec;
        let commit = if self.deleting() { None } else { Some(self.resolve(depth).await?) };
        let cluster = self.step.cluster_key(&spec.destination).await?;
        self.session(&cluster).await?;
        let Some(commit) = commit else {
            (self.record.state.lookup, self.record.state.snapshot) = (None, None);
            return Ok((cluster, Desired::default(), Digest::default()));
        };
        let placement = Placement {
            app: self.app.name.clone(),
            cluster: cluster.clone(),
            namespace: spec.destination.namespace.clone(),
        };
        self.render(&commit, placement, depth).await?;
        let (rendered, saved) =
            self.rendered.as_ref().zip(self.record.state.snapshot.as_ref()).ok_or_else(no_snapshot)?;
        let desired = rendered.snapshot.desired(&self.open_session()?.discovery);
        let desired = desired.and_then(|desired| desired.unless_empty(self.app, &rendered.snapshot.render));
        Ok((
            cluster,
            desired.map_err(|fault| fault.context(format!("commit {}", commit.short())))?,
            saved.render.clone(),
        ))
    }
}

fn no_snapshot() -> Fault {
    Fault::passing("the render left no snapshot")
}
