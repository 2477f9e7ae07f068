//! Resolves branches, tags and version ranges, and tracks what each commit changed.

mod bloom_filter;
pub mod commit_log;
mod ecr;
mod freshness;
mod path_set;
pub mod poll;
mod repository;
mod resolve;
mod resolved;
pub mod versions;

pub use self::{
    bloom_filter::BloomFilter,
    ecr::EcrPush,
    freshness::{Freshness, freshness},
    path_set::{ChangedPaths, PathSet},
    repository::{Delivery, RepoSubscription, RepositoryState, SubscribedRef},
    resolve::{chart_version, expand, immutable, is_short_id, resolve, tag_in_range, unknown},
    resolved::{Change, PathsRead, Resolution, ResolvedRef, usable_ref},
};
