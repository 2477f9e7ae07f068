//! What a branch, a tag or a version range resolved to, and when.

use coracle_protocol::{CommitNote, Fault, Reference, RepoKey, Revision, Settings, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{BloomFilter, ChangedPaths, PathSet};
use crate::{
    DigestInput, Json,
    util::{digest::is_default, schedule::CLOCK_SKEW},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ResolvedRef {
    pub at: Timestamp,
    pub resolution: Resolution,
    /// Whether a poll of the repository resolved the ref, and not a subscriber.
    #[serde(rename = "by_round")]
    pub by_poll: bool,
    /// In a [commit log](super::commit_log), what the next commit changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Box<Change>>,
}

impl ResolvedRef {
    /// Returns a ref that a subscriber resolved itself.
    pub fn own(at: Timestamp, resolution: Resolution) -> Self {
        Self {
            at,
            resolution,
            by_poll: false,
            change: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub to: CommitNote,
    pub paths: PathSet,
    /// Whether `paths` names only files. If not, a folder may have been added or removed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub only_files: bool,
    /// It is stored if the changed paths did not fit, so that `paths` names their folders.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bloom_filter: Option<BloomFilter>,
}

impl Change {
    pub fn new(to: CommitNote, changed: &ChangedPaths) -> Self {
        let paths = PathSet::of_commit(changed.paths.clone());
        let is_exact = paths.iter().eq(&changed.paths);
        Self {
            to,
            paths,
            only_files: is_exact && !changed.has_folders,
            bloom_filter: (!is_exact).then(|| BloomFilter::of(&changed.paths)),
        }
    }

    /// Whether the commit may have changed anything that was `read`.
    pub fn meets(&self, read: &PathSet) -> bool {
        let filter = self.bloom_filter.as_ref();
        read.iter()
            .any(|path| self.paths.overlaps(path) && filter.is_none_or(|filter| filter.may_overlap(path)))
    }

    pub(super) fn bytes(&self) -> usize {
        self.paths.bytes() + self.bloom_filter.as_ref().map_or(0, BloomFilter::bytes)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PathsRead {
    pub revision: Revision,
    /// The paths of each source. `None` for a source that is not in Git.
    pub paths: Vec<Option<PathSet>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Resolution {
    #[serde(flatten)]
    pub reference: Reference,
    pub commit: Result<Revision, Fault>,
}

impl DigestInput for Resolution {
    fn digest_input(&self) -> Value {
        let Self { reference, commit } = self;
        let mut fields = reference.digest_input();
        fields.put(&["commit"], commit.digest_input());
        fields
    }
}

impl Resolution {
    /// Whether a poll found a different revision. A failed poll wakes nobody: the status reads the error from the poll.
    pub fn is_behind(&self, found: &Self) -> bool {
        found.reference == self.reference && found.commit.is_ok() && found.commit != self.commit
    }

    pub fn by_poll(self, at: Timestamp) -> ResolvedRef {
        ResolvedRef {
            by_poll: true,
            ..ResolvedRef::own(at, self)
        }
    }

    pub fn repository(&self) -> RepoKey {
        self.reference.url.key()
    }
}

/// Returns the later of the app's `own` ref and the `poll`'s, or `None` if Git must be asked again.
pub fn usable_ref(
    own: &ResolvedRef,
    poll: Option<ResolvedRef>,
    settings: &Settings,
    now: Timestamp,
) -> Option<ResolvedRef> {
    let close = |poll: &ResolvedRef| poll.at.since(own.at).max(own.at.since(poll.at)) < CLOCK_SKEW;
    let latest = match poll {
        // Polls run one at a time under a lease, so the stored poll is the latest whatever the clocks say.
        Some(poll) if own.by_poll => poll,
        Some(poll) if close(&poll) && poll.resolution.commit != own.resolution.commit => return None,
        Some(poll) if poll.at > own.at => poll,
        _ => own.resolution.commit.is_ok().then(|| own.clone())?,
    };
    (now.since(latest.at) <= settings.drift_interval * 2).then_some(latest)
}
