//! A repository's stored state, and the subscriptions of the apps that follow it.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::{Reference, RepoKey, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Change, PathSet, Resolution, ResolvedRef, path_set::may_match};
use crate::util::{Blob, BlobLocation, HoldsBlobs, digest::is_default};

/// An app's subscription to a repository: the commit that the app has seen for each ref.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RepoSubscription(pub Vec<SubscribedRef>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SubscribedRef {
    #[serde(flatten)]
    pub resolution: Resolution,
    /// Every path that the subscriber reads at this ref, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read: Option<PathSet>,
    /// For an ApplicationSet, the globs of all the files that it reads, if they are known. It also lists folders.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub globs: Option<BTreeSet<String>>,
    /// Whether a commit that changes nothing it reads can skip the subscriber. Readers of its status fast-forward it.
    #[serde(rename = "carried", default, skip_serializing_if = "is_default")]
    pub fast_forwards: bool,
}

impl SubscribedRef {
    /// Returns a ref whose every commit concerns the subscriber.
    pub fn new(resolution: Resolution) -> Self {
        Self {
            resolution,
            read: None,
            globs: None,
            fast_forwards: false,
        }
    }

    pub(super) fn knows_its_paths(&self) -> bool {
        self.read.is_some() || self.globs.is_some()
    }

    pub(crate) fn may_be_affected_by(&self, change: &Change) -> bool {
        match (&self.read, &self.globs) {
            (Some(read), _) => change.meets(read),
            (None, Some(globs)) if change.only_files => {
                let is_read = |path: &String| globs.iter().any(|glob| may_match(glob, path));
                change.paths.iter().any(is_read)
            }
            (None, _) => true,
        }
    }
}

impl RepoSubscription {
    /// Groups refs into one subscription for each repository.
    pub fn of<'a>(refs: impl IntoIterator<Item = &'a ResolvedRef>) -> BTreeMap<RepoKey, Self> {
        let mut following = BTreeMap::<_, Self>::new();
        for ResolvedRef { resolution, .. } in refs {
            let seen = SubscribedRef::new(resolution.clone());
            following.entry(resolution.repository()).or_default().0.push(seen);
        }
        following
    }

    pub fn seen(&self) -> impl Iterator<Item = &Resolution> {
        self.0.iter().map(|one| &one.resolution)
    }

    pub fn find(&self, reference: &Reference) -> Option<&Resolution> {
        self.seen().find(|seen| seen.reference == *reference)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepositoryState {
    pub key: RepoKey,
    /// When the last poll began. The poll saw everything that was pushed before then.
    pub checked_at: Timestamp,
    pub resolutions: Blob<Vec<Resolution>>,
    /// The older entries of the [commit log](super::commit_log). They also confirm the status of an app that is behind.
    #[serde(rename = "superseded")]
    pub older_entries: Blob<Vec<ResolvedRef>>,
}

impl HoldsBlobs for RepositoryState {
    fn locations(&self) -> Vec<&BlobLocation> {
        vec![&self.resolutions.location, &self.older_entries.location]
    }
}

/// The last webhook for a repository.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    pub at: Timestamp,
}
