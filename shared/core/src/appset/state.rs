//! An ApplicationSet's stored state. Only the holder of the set's lease writes it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use coracle_protocol::{AppName, Fault, RepoKey, Settings, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::RolloutCache;
use crate::{
    Digest, Hasher,
    app::{
        AncestorWait, Attempt,
        requeue::{ancestor_due, retry_due},
    },
    revision::{
        RepoSubscription, ResolvedRef,
        commit_log::{self, CommitLogs, Until},
    },
    spec::{AppDefinition, Versioned},
    sync::deletion::Removed,
    util::{Blob, BlobLocation, HoldsBlobs, digest::is_default},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SetState {
    /// The refs that the set's Git generators follow.
    #[serde(rename = "lookups")]
    pub refs: Vec<ResolvedRef>,
    /// The globs of the files that the Git generators read. `None` if every commit has to wake the set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub globs: Option<BTreeSet<String>>,
    pub attempt: Option<Attempt>,
    /// The digest of the last generation's inputs, and the apps that it produced.
    pub generated: Option<(Digest, Blob<Vec<Generated>>)>,
    pub removals: Option<Blob<Removals>>,
    /// The digest of the apps whose deletion waits for confirmation, and a short list of their names.
    pub held: Option<(Digest, String)>,
    /// What the set still has to do, or is waiting for.
    pub busy: Option<String>,
    /// Whether the last step ran out of time before it had written all the apps that it generated.
    #[serde(skip_serializing_if = "is_default")]
    pub has_unwritten_apps: bool,
    /// Why the rollout is stuck until a user acts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout_error: Option<String>,
    /// It exists only during a rollout, while the set has nothing else to do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout_cache: Option<RolloutCache>,
    /// Why the set's list of clusters may be incomplete.
    #[serde(rename = "doubt")]
    pub inputs_uncertain: Option<String>,
    pub ancestor: Option<AncestorWait>,
    /// One of the set's apps has been seen unpaused, so the import is over and new apps are not created paused.
    pub resumed: bool,
    /// The last app that an imported set has examined, while it looks for an imported app that was resumed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub examined_until: Option<String>,
    pub polling: Polling,
    /// When the current definition began to fail to generate valid apps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failing_since: Option<Timestamp>,
}

/// The state of a set's pull request, SCM provider and plugin generators.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Polling {
    /// A webhook event for any of these repositories wakes the set.
    pub repositories: BTreeSet<RepoKey>,
    /// The pull requests that matched the generators' labels and filters.
    pub taken: BTreeSet<u64>,
    /// When the last generation expires.
    pub stale_at: Option<Timestamp>,
    /// A Git provider or a plugin has rate-limited the set until this time.
    pub limited: Option<(Timestamp, Fault)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Generated {
    pub generator: usize,
    /// The number of the pull request that the app was generated for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<u64>,
    pub manifest: Value,
}

/// Apps that are no longer generated. An app is removed from these lists once it is deleted or generated again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Removals {
    pub held: BTreeSet<AppName>,
    /// The apps in `held` that are held only while the set's inputs are uncertain.
    #[serde(rename = "doubted")]
    pub uncertain: BTreeSet<AppName>,
    pub approved: BTreeSet<AppName>,
    /// The apps in `approved` whose deletion a user has confirmed.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub confirmed: BTreeSet<AppName>,
    /// The latest change that dropped an app.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removed: Option<Removed>,
}

impl SetState {
    pub fn has_attempted(&self, definition: &AppDefinition) -> bool {
        self.attempt
            .as_ref()
            .is_some_and(|attempt| attempt.definition == definition.digest())
    }

    pub fn following(&self) -> BTreeMap<RepoKey, RepoSubscription> {
        let mut following = RepoSubscription::of(&self.refs);
        let has_generated = self.attempt.as_ref().is_some_and(|attempt| attempt.failure.is_none());
        for RepoSubscription(seen) in following
            .values_mut()
            .filter(|_| has_generated && self.ancestor.is_none())
        {
            // With two refs in one repository, the set would be fast-forwarded on one and not on the other.
            if let [seen] = seen.as_mut_slice() {
                seen.globs.clone_from(&self.globs);
                seen.fast_forwards = self.globs.is_some();
            }
        }
        following
    }

    /// Advances the set's refs over the commits that cannot have changed what it generates.
    pub fn fast_forward(&mut self, commit_logs: &CommitLogs, until: Until<'_>) {
        let subscriptions = self.following();
        commit_log::fast_forward(&mut self.refs, &subscriptions, commit_logs, until);
    }

    /// Returns the digest of a set's inputs other than Git. `project` is null if no project restricts the set.
    pub fn inputs_digest(set: &Value, clusters: &[Versioned], project: &Value) -> Digest {
        let inputs = Hasher::public().of(&(set.get("spec"), clusters, project));
        if super::takes_forks(set) {
            Hasher::public().of(&(inputs, "forks"))
        } else {
            inputs
        }
    }

    /// Returns the digest that is stored in `generated`.
    pub fn generation_digest(inputs: &Digest, refs: &[ResolvedRef]) -> Digest {
        let resolutions: Vec<_> = refs.iter().map(|resolved| &resolved.resolution).collect();
        Hasher::public().of(&(inputs, resolutions))
    }

    /// Returns a digest that changes with anything that the set's parent or its apps could be waiting for. It is never
    /// stored.
    pub fn signal(&self) -> Digest {
        let attempt = self
            .attempt
            .as_ref()
            .map(|attempt| (&attempt.definition, &attempt.failure));
        let seen: Vec<_> = self.refs.iter().map(|own| &own.resolution).collect();
        let is_held = self.ancestor.as_ref().map(|wait| wait.holds);
        Hasher::public().value(&json!([
            attempt,
            seen,
            self.held,
            self.busy,
            self.has_unwritten_apps,
            self.rollout_error,
            is_held
        ]))
    }
}

impl HoldsBlobs for SetState {
    fn locations(&self) -> Vec<&BlobLocation> {
        let cache = self.rollout_cache.iter();
        self.generated
            .iter()
            .map(|(_, blob)| &blob.location)
            .chain(cache.flat_map(|cache| [&cache.baseline.location, &cache.statuses.location]))
            .chain(self.removals.iter().map(|blob| &blob.location))
            .collect()
    }
}

const QUIET_SET: Duration = Duration::from_hours(1);

/// Returns when a set is next due. Its repositories, the clusters and its apps normally wake it, so the hourly fallback
/// only covers a lost wake-up.
pub fn set_due(state: &SetState, settings: &Settings, now: Timestamp) -> Timestamp {
    let retry = retry_due(state.attempt.as_ref(), settings, now);
    let ancestor = state.ancestor.as_ref().map(|wait| ancestor_due(wait, settings, now));
    let busy = state
        .busy
        .as_ref()
        .or(state.inputs_uncertain.as_ref())
        .map(|_| now + settings.drift_interval);
    let retry = match &state.polling.limited {
        Some((until, _)) => retry.map(|retry| retry.max(*until)),
        None => retry,
    };
    let poll = state.polling.stale_at.filter(|at| *at > now);
    [retry, ancestor, busy, poll]
        .into_iter()
        .flatten()
        .fold(now + QUIET_SET, Timestamp::min)
}
