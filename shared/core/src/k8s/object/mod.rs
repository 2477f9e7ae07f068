//! Single Kubernetes objects: what to send, which app owns them, and how two of them differ.

pub mod argo_cd;
mod desired;
mod difference;
mod directives;
mod fields;
pub mod hook;
mod ignore;
mod managers;
mod manifest;
mod merge;
mod normalise;
mod origin;
mod outgoing;
mod pairing;
mod secret;
mod stated;
mod takeover;
mod termination;
pub mod tracking;
mod unknown_fields;

use coracle_protocol::ObjectKey;

pub use self::{
    desired::{Desired, Placement},
    difference::{differs, differs_by_intent, fingerprint},
    directives::{Directives, Removal},
    fields::FieldPath,
    ignore::{Ignored, autoscales},
    manifest::Manifest,
    outgoing::{Outgoing, Ownership, Use, replicas_differ},
    secret::{MASK, Secrecy},
    stated::{History, Stated},
    takeover::{Reach, Takeover},
    termination::{secrets_used_by, termination_messages},
};
pub(crate) use self::{
    ignore::{in_live, scale_target},
    managers::applied_at,
    normalise::SERVER_OWNED,
    origin::ORIGIN,
    secret::{decode, fold_secret, is_secret, leaves},
    stated::{Evidence, MAX_SHAPES, shape_of},
};

/// kubectl stores a whole manifest in this annotation, so on a Secret it contains the data.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub fn is_crd(key: &ObjectKey) -> bool {
    key.is("apiextensions.k8s.io", "CustomResourceDefinition")
}

pub fn is_namespace(key: &ObjectKey) -> bool {
    key.is("", "Namespace")
}

/// The API groups that the API server serves itself, without `.k8s.io`. Other groups with that suffix, such as the
/// Gateway API's, are installed as CRDs.
const BUILT_IN_GROUPS: [&str; 17] = [
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "authentication",
    "authorization",
    "certificates",
    "coordination",
    "discovery",
    "events",
    "flowcontrol.apiserver",
    "internal.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
];

pub(crate) fn is_built_in(key: &ObjectKey) -> bool {
    let is_listed = |name| BUILT_IN_GROUPS.contains(&name);
    !key.group.contains('.') || key.group.strip_suffix(".k8s.io").is_some_and(is_listed)
}

/// Whether the object configures admission control: a webhook, a policy, or a policy engine's rule.
pub(crate) fn is_admission_rule(key: &ObjectKey) -> bool {
    let engines = ["kyverno.io", "gatekeeper.sh", "kubewarden.io"];
    key.group == "admissionregistration.k8s.io" || engines.iter().any(|group| key.group.ends_with(group))
}

/// Whether deleting the object can lose data. Such a deletion always needs a user's confirmation.
pub(crate) fn stores_data(key: &ObjectKey) -> bool {
    is_namespace(key) || is_crd(key) || key.is("", "PersistentVolume") || key.is("", "PersistentVolumeClaim")
}
