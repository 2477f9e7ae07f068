//! Decides whether the stored render can be used again.

use coracle_protocol::{Fault, RenderSettings, Revision};

use super::{AppState, Failure, compare::Depth};
use crate::{
    Digest, Hasher, Json,
    diff::SnapshotRef,
    k8s::object::Placement,
    revision::{ResolvedRef, commit_log::CommitLogs},
    spec::{
        App,
        project::{Project, SOPS_KEYS},
    },
};

/// Everything except the revision that a render depends on.
pub struct RenderKey<'a> {
    pub app: &'a App,
    pub project: &'a Project,
    pub settings: &'a RenderSettings,
    pub placement: &'a Placement,
    /// The digest of the cluster's version and APIs.
    pub capabilities: Digest,
    pub hasher: &'a Hasher,
}

impl RenderKey<'_> {
    /// The value of [`SnapshotRef::inputs`] for a render of this revision.
    pub fn digest(&self, revision: &Revision) -> Digest {
        let Self {
            app, project, hasher, ..
        } = *self;
        let permitted_repositories = project.manifest.pointer("/spec/sourceRepos");
        let settings = (
            &app.options,
            self.settings,
            app.helm_lookup(),
            &project.name,
            permitted_repositories,
        );
        let inputs = hasher.of(&(app.sources(), revision, self.placement, settings));
        // An app must not keep what it decrypted with a key that its project has lost.
        match project.manifest.annotation(SOPS_KEYS) {
            Some(keys) => hasher.of(&(inputs, keys)),
            None => inputs,
        }
    }

    pub fn has_same_capabilities(&self, stored: &SnapshotRef) -> bool {
        stored
            .capabilities
            .as_ref()
            .is_none_or(|digest| *digest == self.capabilities)
    }

    /// Whether the commits since the stored render changed none of the files that it read.
    fn has_same_files(&self, stored: &SnapshotRef, revision: &Revision, commit_logs: &CommitLogs) -> bool {
        let Some(read) = &stored.paths_read else {
            return false;
        };
        let references = self.app.references();
        stored.inputs == self.digest(&read.revision) && read.is_unchanged_at(&references, revision, commit_logs)
    }
}

/// Returns the stored render if rendering `revision` would give the same result.
/// Fails if that depends on a remote base whose host cannot be reached.
pub fn reusable<'a>(
    state: &'a AppState,
    key: &RenderKey<'_>,
    revision: &Revision,
    commit_logs: &CommitLogs,
    depth: Depth,
) -> Result<Option<&'a SnapshotRef>, Fault> {
    let Some(stored) = &state.snapshot else { return Ok(None) };
    if stored.inputs != key.digest(revision) && !key.has_same_files(stored, revision, commit_logs) {
        return Ok(None);
    }
    if let Some(fault) = transient_fault(&state.remotes) {
        return Err(fault);
    }
    let is_current = stored.remotes == state.remotes_digest(key.hasher) && key.has_same_capabilities(stored);
    Ok((is_current && depth != Depth::Hard).then_some(stored))
}

/// Records that the stored render is also the render of `revision`.
pub fn reuse(state: &mut AppState, inputs: Digest, revision: &Revision) {
    let Some(stored) = state.snapshot.as_mut().filter(|stored| stored.inputs != inputs) else {
        return;
    };
    stored.inputs = inputs;
    if let Some(read) = &mut stored.paths_read {
        read.revision = revision.clone();
    }
}

/// Whether health and self-heal may use the stored render while Git is unreachable. A broken commit does not qualify.
pub fn may_compare_offline(state: &AppState, failure: &Failure) -> bool {
    let Failure::Comparison(fault) = failure else {
        return false;
    };
    let is_unreachable = fault.transient || state.followed().any(|own| own.resolution.commit.is_err());
    is_unreachable && !fault.from_table && !state.waits_for_ancestor()
}

/// The revision of the stored render, unless the app has changed since it was made.
pub fn stored_revision(state: &AppState, key: &RenderKey<'_>) -> Option<Revision> {
    let stored = state.snapshot.as_ref()?;
    let rendered = stored.paths_read.as_ref().map(|read| read.revision.clone());
    let mut candidates = rendered.into_iter().chain(state.compared_revision());
    candidates.find(|revision| stored.inputs == key.digest(revision))
}

pub fn transient_fault(refs: &[ResolvedRef]) -> Option<Fault> {
    let mut faults = refs
        .iter()
        .filter_map(|resolved| resolved.resolution.commit.as_ref().err());
    faults.find(|fault| fault.transient).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{TestApp, commit, digest, placement, resolved, snapshot};

    #[test]
    fn a_render_is_reused_until_something_that_it_read_changes() {
        let TestApp {
            app,
            project,
            mut state,
            ..
        } = TestApp::new();
        let key = RenderKey {
            app: &app,
            project: &project,
            settings: &RenderSettings::default(),
            placement: &placement(),
            capabilities: digest("1.33"),
            hasher: &Hasher::public(),
        };
        state.snapshot = Some(SnapshotRef {
            inputs: key.digest(&commit('1')),
            remotes: state.remotes_digest(key.hasher),
            capabilities: Some(digest("1.33")),
            ..snapshot(Digest::default())
        });
        let is_reused = |state: &AppState, key: &RenderKey<'_>, digit, depth| {
            reusable(state, key, &commit(digit), &CommitLogs::new(), depth).map(|stored| stored.is_some())
        };
        assert_eq!(is_reused(&state, &key, '1', Depth::Usual), Ok(true));
        assert_eq!(is_reused(&state, &key, '2', Depth::Usual), Ok(false));
        assert_eq!(is_reused(&state, &key, '1', Depth::Hard), Ok(false));
        let upgraded = RenderKey {
            capabilities: digest("1.34"),
            ..key
        };
        assert_eq!(is_reused(&state, &upgraded, '1', Depth::Usual), Ok(false));

        let mut remote = resolved(0, '3');
        remote.resolution.commit = Err(Fault::transient("503"));
        state.remotes.push(remote);
        assert_eq!(is_reused(&state, &key, '1', Depth::Usual), Err(Fault::transient("503")));
    }

    #[test]
    fn the_stored_render_stands_in_for_an_unreachable_host_and_not_for_a_broken_commit() {
        let state = TestApp::new().state;
        assert!(may_compare_offline(&state, &Fault::transient("503").into()));
        assert!(!may_compare_offline(&state, &Fault::permanent("invalid YAML").into()));
    }
}
