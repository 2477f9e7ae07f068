//! Single Kubernetes objects: what to send, whose they are, and how two of them differ.

mod difference;
mod directives;
mod managers;
mod manifest;
mod normalise;
mod secret;
pub mod tracking;

pub use difference::{differs, fingerprint, shown};
pub use directives::{Directives, Removal};
pub use managers::{absorb, without_hand_edits};
pub use manifest::{Desired, Manifest, Placement};
pub(crate) use secret::fold_secret;
pub use secret::scrub;

use coracle_protocol::ObjectKey;

/// kubectl keeps a whole manifest here, so on a Secret it holds the data.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub fn is_crd(key: &ObjectKey) -> bool {
    key.is("apiextensions.k8s.io", "CustomResourceDefinition")
}

pub fn is_namespace(key: &ObjectKey) -> bool {
    key.is("", "Namespace")
}

/// Whether the kind is one of Kubernetes' own.
pub(crate) fn is_built_in(key: &ObjectKey) -> bool {
    !key.group.contains('.') || key.group.ends_with(".k8s.io")
}
