//! The data exchanged with GitHub and GitLab.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{RepoUrl, Revision, Secret, Timestamp, single_spaced};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GitProvider {
    GitHub,
    GitLab,
}

impl GitProvider {
    /// The maximum length of a commit status description, in characters.
    pub fn longest_description(self) -> usize {
        match self {
            Self::GitHub => 140,
            Self::GitLab => 255,
        }
    }

    /// The maximum length of a comment. Providers count characters, so this many bytes always fit.
    pub fn longest_comment(self) -> usize {
        match self {
            Self::GitHub => 65_536,
            Self::GitLab => 1_000_000,
        }
    }
}

/// One repository in a Git provider's API, and the credential for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderAccess {
    pub provider: GitProvider,
    /// The API's base URL, such as `https://HOST/api/v3`.
    pub api: RepoUrl,
    /// `OWNER/NAME`. On GitLab, a project's whole path or its number.
    pub path: String,
    pub token: Option<Secret>,
    /// The id or client id of the GitHub App, if `token` is an installation token.
    pub app: Option<String>,
    pub trust: Trust,
}

/// The certificates to trust in addition to the system's CAs, and the way to the host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Trust {
    /// Certificates in PEM: CAs, or the host's own.
    pub authorities: String,
    pub anyone: bool,
    /// The repository's own proxy. Without one, the proxy variables apply.
    pub proxy: Option<crate::Proxy>,
}

/// A permission to request for a GitHub App's token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Permission {
    ReadContents,
    WriteStatuses,
    ReadRequests,
    WriteRequests,
    WriteHooks,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CommitStatus {
    pub state: StatusState,
    pub description: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum StatusState {
    Pending,
    Success,
    Failure,
    /// The commit will get no result, because it was superseded.
    Abandoned,
}

impl StatusState {
    /// Builds a status whose description is on one line, cut to the longest length that any provider accepts.
    pub fn because(self, description: impl std::fmt::Display) -> CommitStatus {
        let description = single_spaced(&description.to_string());
        CommitStatus {
            state: self,
            description,
        }
        .cut(GitProvider::GitLab)
    }
}

impl CommitStatus {
    /// Shortens the description to the provider's limit. It cuts the middle, because the cause is usually at the end.
    pub fn cut(self, provider: GitProvider) -> Self {
        let (letters, longest): (Vec<_>, _) = (self.description.chars().collect(), provider.longest_description());
        if letters.len() <= longest {
            return self;
        }
        let tail = letters.iter().skip(letters.len() - (longest - longest / 3 - 1));
        Self {
            description: letters.iter().take(longest / 3).chain(&['…']).chain(tail).collect(),
            ..self
        }
    }
}

/// A pull request, or a merge request by its `iid`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PullRequest {
    pub number: u64,
    pub title: String,
    pub author: String,
    pub branch: String,
    pub target_branch: String,
    pub head: Revision,
    pub labels: Vec<String>,
    /// Whether the source branch is in another repository, or in a deleted one.
    pub from_fork: bool,
}

/// Which of a GitLab group's projects to list. GitHub has no such options.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupScope {
    pub subgroups: bool,
    /// Whether to list the projects that other groups share with this one.
    pub shared: bool,
    /// The topic that a project must have, unless it is empty.
    pub topic: String,
}

/// A repository of a GitHub organization or a GitLab group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostedRepository {
    pub id: u64,
    /// The organization, or the whole path of the group.
    pub owner: String,
    pub name: String,
    pub default_branch: Option<String>,
    pub ssh_url: Option<String>,
    pub https_url: Option<String>,
    pub topics: Vec<String>,
}

impl HostedRepository {
    pub fn path(&self) -> String {
        format!("{}/{}", self.owner, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostedBranch {
    pub name: String,
    pub head: Revision,
}

/// What the names of the branches of GitHub's merge queues begin with. The rest is `TARGET/pr-NUMBER-PARENT`.
pub const MERGE_QUEUE_BRANCHES: &str = "refs/heads/gh-readonly-queue/";

/// The result of a trial merge of a pull request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Merge {
    /// The provider's trial merge commit, which can be fetched from the target repository.
    Commit {
        commit: Revision,
        default_branch: String,
    },
    /// The provider is still computing the merge.
    NotYet,
    Conflict,
    Closed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitFacts {
    /// The author, as `NAME <ADDRESS>`.
    pub author: String,
    pub date: Timestamp,
    /// The committer date. A rebase updates it, unlike the author's `date`.
    pub committed_at: Timestamp,
    pub message: String,
    pub parents: Vec<Revision>,
}
