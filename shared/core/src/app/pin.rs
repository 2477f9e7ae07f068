//! A pin keeps automatic sync from undoing a rollback, or from overwriting the cluster after a restore or an import.

use coracle_protocol::Revision;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Digest,
    diff::{Resource, anything_exists},
};

/// Suspends automatic sync after a rollback, until Git renders something different.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Pin {
    pub to: Revision,
    pub render: Digest,
    #[serde(rename = "basis")]
    pub files_digest: Digest,
    /// The render and its basis after the last manual edit of the app's definition. Such an edit does not end the pin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edited: Option<(Digest, Digest)>,
    #[serde(default)]
    pub cause: PinCause,
    /// The reason for an automatic rollback.
    #[serde(default)]
    pub why: String,
}

impl Pin {
    /// Whether the pin applies to a render. A different render of the same files (`files_digest`) is not a change in Git.
    pub fn covers(&self, render: &Digest, files_digest: &Digest) -> bool {
        let edited = self
            .edited
            .as_ref()
            .map(|(render, files_digest)| (render, files_digest));
        [(&self.render, &self.files_digest)]
            .into_iter()
            .chain(edited)
            .any(|own| own.0 == render || own.1 == files_digest)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum PinCause {
    #[default]
    Rollback,
    /// The app was pinned in the export that it was restored from. The cluster may have changed since.
    Export,
    /// The app was restored from an export, and its cluster differed from `to`.
    Caution,
    Automatic,
    /// Argo CD called the app Synced when it was imported, and Coracle found a difference.
    Import,
}

impl PinCause {
    /// Whether the pin only keeps automation from overwriting a difference, and so ends when there is none.
    pub(super) fn is_precaution(self) -> bool {
        matches!(self, Self::Caution | Self::Import)
    }
}

/// The state of the cluster when an app that was restored from an export is first compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restored {
    /// A sync would change nothing, or would only create objects.
    Harmless,
    Different,
    Unread,
}

impl Restored {
    pub fn of(resources: &[Resource], matches: bool) -> Self {
        if matches {
            Self::Harmless
        // A Job that is absent may have run, and been removed by its TTL.
        } else if anything_exists(resources) || resources.iter().any(|one| one.job.is_some()) {
            Self::Different
        } else if resources.iter().any(Resource::is_unknown) {
            Self::Unread
        } else {
            Self::Harmless
        }
    }
}
