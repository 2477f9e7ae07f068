//! The stored result of a comparison, complete or partial.

use std::collections::BTreeSet;

use coracle_protocol::{ClusterKey, ObjectKey, Timestamp, api::ObjectDiff};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ObservedVersions, Resource, Summary};
use crate::util::{Blob, digest::is_default};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    pub cluster: ClusterKey,
    /// When every object was last dry-run, with no earlier result reused.
    #[serde(rename = "thoroughAt")]
    pub full_diff_at: Timestamp,
    pub summary: Summary,
    /// When the current set of held objects began to wait for confirmation.
    pub held_since: Timestamp,
    pub resources: Blob<Vec<Resource>>,
    pub diffs: Blob<Vec<ObjectDiff>>,
    pub seen: Blob<ObservedVersions>,
    /// Whether a workload has an autoscaler outside the render.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_external_autoscaler: bool,
    /// The app's scopes in the index of wanted objects. `None` if format 3 stored the
    /// comparison.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wanted_scopes: Option<BTreeSet<String>>,
}

/// The saved progress of a comparison that did not fit in one step.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Checkpoint {
    pub cluster: ClusterKey,
    /// Whether the comparison reuses no earlier results.
    #[serde(rename = "thorough")]
    pub full: bool,
    /// Whether the last step read any more objects.
    #[serde(rename = "gained")]
    pub made_progress: bool,
    /// The latest known state of each object.
    pub known: Blob<Vec<Resource>>,
    /// `None` once a write may have made the reads stale.
    #[serde(rename = "pass")]
    pub read_progress: Option<ReadProgress>,
}

/// The objects of a checkpoint that need not be read again.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReadProgress {
    pub began_at: Timestamp,
    pub read: Blob<Vec<ObjectKey>>,
    pub diffs: Blob<Vec<ObjectDiff>>,
}
