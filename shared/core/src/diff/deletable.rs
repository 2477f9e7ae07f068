//! Whether an object may be deleted, either to prune it or to create it again.

use coracle_protocol::Fault;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Hold, Present, Resource, Verdict};
use crate::k8s::{
    SyncOptions,
    object::{Desired, Directives, Manifest, Reach, Removal, is_crd, is_namespace, stores_data},
};

/// Whether an object may be deleted and created again when one of its immutable fields has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Recreate {
    NotAsked,
    Allowed,
    Held,
    Protected,
}

impl Recreate {
    /// Returns the API server's error, with what the user can do about it.
    pub fn explain(self, cause: &str) -> Fault {
        let remedy = match self {
            Self::NotAsked => "the sync option `Force=true`, or `--force`, would delete it and create it again",
            Self::Allowed => "it is not deleted and created again, since it is not this app's yet",
            Self::Held => "with the sync option `Force=true` on it, `coracle app confirm-deletion` creates it again",
            Self::Protected => "it is protected from deletion, so it is not created again",
        };
        Fault::permanent(format!("{cause}; {remedy}"))
    }
}

/// Whether an object that is in the cluster, and no longer desired, may be deleted.
pub(crate) fn removal(resource: &Resource, options: &SyncOptions, deleting: bool, automatic: bool) -> Option<Removal> {
    let Present {
        directives: own, hold, ..
    } = resource.present().filter(|_| resource.desired.is_none())?;
    let is_held = hold
        .as_ref()
        .is_some_and(|hold| automatic || *hold != Hold::MassDeletion);
    let policy = if deleting {
        // An object that is protected from pruning is also protected when its app is deleted.
        let kept = own.prune.filter(|removal| *removal != Removal::Allow);
        own.delete.or(kept).or(options.defaults.delete)
    } else {
        own.prune.or(options.defaults.prune)
    };
    Some(match policy.unwrap_or(Removal::Allow) {
        Removal::Allow if is_held || stores_data(&resource.key) => Removal::Confirm,
        removal => removal,
    })
}

/// Whether an object may be deleted and created again in order to change an immutable field.
pub(crate) fn recreate(manifest: &Manifest, live: Option<&Present>, options: &SyncOptions, force: bool) -> Recreate {
    let Manifest {
        key,
        directives: wanted,
        takeover,
        ..
    } = manifest;
    // A new object would have only Git's fields. `Replace=true` asks for that, but never for a Secret's data.
    let loses_content = (takeover.reach != Reach::Replace || key.is("", "Secret"))
        && live.is_some_and(|live| live.added_fields.iter().any(|field| !field.is_metadata()));
    let directives = || {
        [wanted, &options.defaults]
            .into_iter()
            .chain(live.map(|live| &live.directives))
    };
    // Argo CD replaces a binding whose `roleRef` has changed without being asked, and manifests rely on that.
    let binding = key.group == "rbac.authorization.k8s.io" && key.kind.ends_with("RoleBinding");
    if !(force || binding || directives().any(|one| one.force)) {
        Recreate::NotAsked
    } else if is_namespace(key) || is_crd(key) || directives().any(Directives::protects) {
        Recreate::Protected
    } else if stores_data(key)
        || loses_content
        || directives().any(|one| [one.prune, one.delete].contains(&Some(Removal::Confirm)))
    {
        Recreate::Held
    } else {
        Recreate::Allowed
    }
}

/// Whether an object waits for `confirm-deletion`, to be pruned or to be created again.
pub fn awaits_confirmation(resource: &Resource, desired: &Desired, options: &SyncOptions, deleting: bool) -> bool {
    let Some(live) = resource.present().filter(|live| !live.terminating) else {
        return false;
    };
    match desired.manifests.get(&resource.key) {
        Some(manifest) => {
            matches!(live.verdict, Verdict::Immutable(_))
                && recreate(manifest, Some(live), options, false) == Recreate::Held
        }
        None => removal(resource, options, deleting, true) == Some(Removal::Confirm),
    }
}
