//! From an app's source to a snapshot, doing as little again as is safe.

use coracle_core::{
    discovery,
    object::Placement,
    records::{Blob, Lookup, Resolution, Sealed, Snapshot, SnapshotRef},
    revision,
    schedule::usable_lookup,
};
use coracle_protocol::{ClusterKey, Commit, Fault, Source};
use coracle_source::RenderRequest;

use super::{AppStep, compare::Depth};
use crate::access::table_fault;

/// A snapshot, opened.
pub(super) struct Rendered {
    pub(super) checksum: String,
    pub(super) snapshot: Snapshot,
}

impl AppStep<'_> {
    /// The commit that the app follows. Its repository's round has usually just looked.
    pub(super) async fn resolve(&mut self, depth: Depth) -> Result<Commit, Fault> {
        let (step, source) = (self.step, &self.app.spec.source);
        let Source { repo_url, target_revision, .. } = source;
        let mut known = None;
        // Whoever changes an app may have just pushed the commit that the change is for.
        let attempt = self.record.state.attempt.as_ref();
        if !depth.is_asked_for() && attempt.is_some_and(|attempt| attempt.definition == self.definition.value.digest())
        {
            let round = step.store.repository_round(&repo_url.key()).await.map_err(table_fault)?;
            let round = round.into_iter().find(|lookup| lookup.resolution.is_for(repo_url, target_revision));
            known = usable_lookup(source, self.record.state.lookup.as_ref(), round, &step.engine.settings, step.now());
        }
        let lookup = if let Some(known) = known {
            known
        } else {
            let at = step.now();
            let refs = step.refs(repo_url, &[target_revision], self.dial).await;
            Lookup { at, resolution: Resolution::new(repo_url, target_revision, refs.as_ref()), by_round: false }
        };
        self.record.state.lookup.insert(lookup).resolution.commit.clone()
    }

    /// Leaves the snapshot for this commit in `self.rendered`, and its pointer in the state.
    pub(super) async fn render(&mut self, commit: &Commit, placement: Placement, depth: Depth) -> Result<(), Fault> {
        let (step, app) = (self.step, self.app);
        let keys = step.keys.map_err(Fault::clone)?;
        let inputs = self.hasher.of(&(&app.spec.source, commit, &placement, &app.options));
        let capabilities = discovery::capabilities(&self.open_session()?.discovery);
        let saved = self.record.state.snapshot.clone();

        let same_cluster =
            |saved: &SnapshotRef| saved.capabilities.as_ref().is_none_or(|digest| *digest == capabilities);
        let still_true = |saved: &&SnapshotRef| saved.inputs == inputs && same_cluster(saved);
        let mut readable = true;
        if let Some(SnapshotRef { blob, .. }) = saved.as_ref().filter(still_true).filter(|_| depth != Depth::Hard) {
            if self.rendered.as_ref().is_some_and(|rendered| rendered.checksum == blob.checksum) {
                return Ok(());
            }
            // A snapshot is only a cache here, so one that cannot be read is rendered again.
            if let Ok(snapshot) = step.store.sealed(step.subject, blob, keys).await {
                self.rendered = Some(Rendered { checksum: blob.checksum.clone(), snapshot });
                return Ok(());
            }
            readable = false;
        }

        self.probe_before_fetching().await?;
        let mut snapshot = self.render_anew(&app.spec.source, commit, placement).await?;
        step.keep_lease().await;
        let basis = snapshot.basis(commit, self.hasher);
        // A commit that touches nothing of the app must disturb nothing, even if its chart makes up new values each time.
        let unmoved =
            |saved: &&SnapshotRef| readable && depth != Depth::Hard && saved.basis == basis && same_cluster(saved);
        if let Some(saved) = saved.as_ref().filter(unmoved).filter(|saved| saved.render != snapshot.digest(self.hasher))
            && let Ok(earlier) = self.open_snapshot(&saved.blob).await
        {
            snapshot.render.objects = earlier.render.objects;
        }
        let content = self.hasher.of(&snapshot);
        let blob = match saved.filter(|saved| readable && saved.content == content) {
            Some(saved) => saved.blob,
            None => step.store.put_sealed(step.subject, &snapshot, keys.public()).await.map_err(table_fault)?,
        };
        let render = snapshot.digest(self.hasher);
        let capabilities = snapshot.render.reads.capabilities.then_some(capabilities);
        self.rendered = Some(Rendered { checksum: blob.checksum.clone(), snapshot });
        self.record.state.snapshot = Some(SnapshotRef { inputs, capabilities, basis, content, render, blob });
        Ok(())
    }

    /// An app that names a commit reads no refs, so after a failure it would wait for a dead host again and again.
    async fn probe_before_fetching(&self) -> Result<(), Fault> {
        let Source { repo_url, target_revision, .. } = &self.app.spec.source;
        let failure = self.record.state.attempt.as_ref().and_then(|attempt| attempt.failure.as_ref());
        if revision::pinned(target_revision).is_none() || failure.is_none_or(|failure| !failure.fault().passing) {
            return Ok(());
        }
        self.step.refs(repo_url, &["HEAD"], self.dial).await.err().filter(|fault| fault.passing).map_or(Ok(()), Err)
    }

    pub(super) fn placement(&self, cluster: &ClusterKey) -> Placement {
        Placement {
            app: self.app.name.clone(),
            cluster: cluster.clone(),
            namespace: self.app.spec.destination.namespace.clone(),
        }
    }

    pub(super) async fn open_snapshot(&self, blob: &Blob<Sealed<Snapshot>>) -> Result<Snapshot, Fault> {
        match self.rendered.as_ref().filter(|rendered| rendered.checksum == blob.checksum) {
            Some(rendered) => Ok(rendered.snapshot.clone()),
            None => self
                .step
                .store
                .sealed(self.step.subject, blob, self.step.keys.map_err(Fault::clone)?)
                .await
                .map_err(table_fault),
        }
    }

    pub(super) async fn render_anew(
        &self,
        source: &Source,
        commit: &Commit,
        placement: Placement,
    ) -> Result<Snapshot, Fault> {
        let (step, app, cluster) = (self.step, self.app, &self.open_session()?.discovery);
        let credential = step.credential(&source.repo_url).await?;
        let request = RenderRequest {
            source,
            credential: credential.as_ref(),
            commit,
            app: &app.name,
            project: "default",
            namespace: &placement.namespace,
            kube_version: &cluster.server_version,
            api_versions: &discovery::api_versions(cluster),
        };
        let render = step.in_time("the render", step.engine.sources.render(&request)).await?;
        Ok(Snapshot { source: source.clone(), placement, options: app.options.clone(), render })
    }
}
