//! Queue messages. A message only names what to reconcile, and carries no other data.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AppName, ClusterKey, RepoKey, Revision};

/// A unit of reconciliation. Each subject has its own lease, due time and wake-ups.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Subject {
    Repository(RepoKey),
    Cluster(ClusterKey),
    App(AppName),
    Set(AppName),
    /// The commit statuses and comments waiting to be sent to a repository's Git provider.
    Outbox(RepoKey),
    /// The listing of a repository's open pull requests.
    #[serde(rename = "requests")]
    PullRequests(RepoKey),
    /// The preview of one pull request, by its number.
    Preview(RepoKey, u64),
    /// The preview of the commit that a merge queue has made for a pull request.
    MergeGroup(RepoKey, u64, Revision),
    /// An `apply` too large for one transaction, by id.
    Batch(String),
    /// App events that have not yet been copied to their subscribers.
    #[serde(rename = "bulletins")]
    EventBatches,
    /// One recipient of notifications, as `SERVICE:RECIPIENT`.
    Channel(String),
    /// A user's query that needs no render, by id.
    Query(String),
    /// `reconcile`'s check of itself, which `/healthz` reads.
    SelfCheck,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Repository(key) => write!(f, "repository#{key}"),
            Self::Cluster(key) => write!(f, "cluster#{key}"),
            Self::App(name) => write!(f, "app#{name}"),
            Self::Set(name) => write!(f, "set#{name}"),
            Self::Outbox(key) => write!(f, "outbox#{key}"),
            Self::PullRequests(key) => write!(f, "requests#{key}"),
            Self::Preview(key, number) => write!(f, "preview#{key}#{number}"),
            Self::MergeGroup(key, number, commit) => write!(f, "preview#{key}#{number}#{commit}"),
            Self::Batch(id) => write!(f, "batch#{id}"),
            Self::EventBatches => f.write_str("bulletins"),
            Self::Channel(address) => write!(f, "channel#{address}"),
            Self::Query(id) => write!(f, "query#{id}"),
            Self::SelfCheck => f.write_str("self-check"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Message {
    Wake(Subject),
    /// A webhook reported a push. Holds every key that the repository may be known by, its own first.
    Pushed(Vec<RepoKey>),
    /// A webhook reported a change to a pull request. Holds the same keys as `Pushed`.
    #[serde(rename = "requested")]
    PullRequestChanged(Vec<RepoKey>),
    /// EventBridge reported a push to ECR. The stack's `EcrPushRule` writes this message.
    EcrPushed(EcrRepository),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct EcrRepository {
    pub account: String,
    pub region: String,
    pub name: String,
}

/// Scheduled work has a queue of its own, so that it never delays a push or a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    Urgent,
    Scheduled,
}
