//! The stored state of a repository's outbox and of its open pull requests.

use coracle_protocol::{Fault, RepoUrl, Revision, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Ledger;
use crate::{
    Digest, Hasher,
    util::{Blob, BlobLocation, HoldsBlobs},
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OutboxState {
    pub ledger: Blob<Ledger>,
}

impl HoldsBlobs for OutboxState {
    fn locations(&self) -> Vec<&BlobLocation> {
        vec![&self.ledger.location]
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PullRequestsState {
    /// The digest of the pull requests' Git refs and of the settings, when they were last listed.
    pub seen: Option<Digest>,
    /// The refs moved but the provider's list showed no change, so it is fetched once more.
    #[serde(rename = "doubted")]
    pub needs_second_list: bool,
    pub listed_at: Timestamp,
    /// The last listing error, the retry count, and the time of the next attempt.
    #[serde(rename = "setback")]
    pub retry_state: Option<(Fault, u32, Timestamp)>,
}

impl PullRequestsState {
    /// Returns the digest that is stored in `seen`.
    pub fn digest(heads: &Revision, fork_previews: bool) -> Digest {
        Hasher::public().of(&(heads, fork_previews))
    }
}

/// An open pull request that needs a preview.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpenPullRequest {
    pub url: RepoUrl,
    /// The commit that gets the status: the pull request's head, or its merge group's.
    pub head: Revision,
    pub target_branch: String,
    pub from_fork: bool,
}
