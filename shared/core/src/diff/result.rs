//! What one step's comparison found. None of this is stored.

use std::sync::Arc;

use coracle_protocol::{ClusterKey, Revision};

use super::{Resource, Snapshot};
use crate::{
    Digest,
    k8s::object::Desired,
    util::{Blob, Sealed},
};

/// One render, compared with the cluster.
#[derive(Clone, Debug)]
pub struct AppDiff {
    pub cluster: ClusterKey,
    pub desired: Arc<Desired>,
    /// Sorted by key.
    pub resources: Vec<Resource>,
    pub render: Digest,
    /// The digest of the render together with the sync policy. Automatic sync starts when it changes.
    pub intent: Digest,
    pub revision: Option<Revision>,
    pub snapshot: Option<Blob<Sealed<Snapshot>>>,
}

/// A comparison that has rendered the app, and ran out of time before it had read every object.
#[derive(Clone, Debug)]
pub struct PartialDiff {
    pub cluster: ClusterKey,
    pub render: Digest,
    /// Whether this step read anything that earlier steps had not.
    pub made_progress: bool,
}

#[derive(Clone, Debug)]
pub enum Diff {
    Complete(AppDiff),
    /// The sources could not be read, so the stored render was compared instead.
    Offline(AppDiff),
    Partial(PartialDiff),
    /// The app's latest attempt holds the cause.
    Failed,
}

impl Diff {
    pub fn complete(&self) -> Option<&AppDiff> {
        if let Self::Complete(diff) = self {
            Some(diff)
        } else {
            None
        }
    }

    /// The comparison with Git, or else the one with the stored render.
    pub fn observed(&self) -> Option<&AppDiff> {
        if let Self::Complete(diff) | Self::Offline(diff) = self {
            Some(diff)
        } else {
            None
        }
    }

    pub fn is_partial(&self) -> bool {
        matches!(self, Self::Partial(_))
    }

    pub fn is_progressing(&self) -> bool {
        matches!(self, Self::Partial(partial) if partial.made_progress)
    }

    /// The cluster and the render that Git asks for now, if they are known.
    pub fn target(&self) -> Option<(&ClusterKey, &Digest)> {
        match self {
            Self::Complete(AppDiff { cluster, render, .. }) | Self::Partial(PartialDiff { cluster, render, .. }) => {
                Some((cluster, render))
            }
            Self::Offline(_) | Self::Failed => None,
        }
    }
}
