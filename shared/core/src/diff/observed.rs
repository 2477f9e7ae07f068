//! The object versions that an app last saw, against which the drift check compares the cluster.

use std::collections::BTreeMap;

use coracle_protocol::{AppName, ObjectKey, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Present, Resource, Verdict};
use crate::{
    Digest, Hasher,
    k8s::{kind::UID, object::is_crd},
    util::Blob,
};

/// Every drift check reads every object's digest from the table, so it is kept short.
const DIGEST_DIGITS: usize = 16;
/// Common kinds that have no status, by group and kind. Any new version of such an object is a real change.
const WITHOUT_STATUS: [(&str, &str); 8] = [
    ("", "ConfigMap"),
    ("", "Secret"),
    ("", "ServiceAccount"),
    ("networking.k8s.io", "NetworkPolicy"),
    ("rbac.authorization.k8s.io", "ClusterRole"),
    ("rbac.authorization.k8s.io", "ClusterRoleBinding"),
    ("rbac.authorization.k8s.io", "Role"),
    ("rbac.authorization.k8s.io", "RoleBinding"),
];

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClusterSubscription {
    pub app: AppName,
    pub seen: Blob<ObservedVersions>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ObservedVersions {
    pub objects: Vec<ObservedObject>,
    /// Objects that the app pruned recently, each with its API version. A restore of etcd may bring them back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pruned: Vec<(ObjectKey, String)>,
    /// The workloads whose `replicas` are left to an autoscaler that is not in the render.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub autoscaled: Vec<ObjectKey>,
    /// Set if the app's render depends on the cluster's version and APIs.
    pub capabilities: Option<Digest>,
    /// The version of the settings used in the comparison: `argocd-cm`, health scripts, plugins, the app's project, the
    /// global projects that it inherits from, and the cluster's scope.
    pub settings: String,
    /// The app's project. Format 3 did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
}

impl ObservedVersions {
    /// Returns `settings` for the versions of the table items that hold them. There may be many global projects, so
    /// the versions are hashed if there is any project.
    pub fn settings_version(item_versions: String, has_projects: bool) -> String {
        if has_projects {
            json!(Hasher::public().of(&item_versions)).to_string()
        } else {
            item_versions
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObservedObject {
    pub key: ObjectKey,
    pub api_version: String,
    #[serde(rename = "wanted")]
    pub desired: bool,
    /// Whether the object could not be read. Drift checks skip it, because its app retries by itself.
    pub unknown: bool,
    /// `None` if the object was absent.
    pub resource_version: Option<String>,
    /// While the live object has this digest, a new version of it changes nothing for the app. `None` if any new version
    /// must wake the app.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

impl ObservedObject {
    /// Returns the digest of all that a comparison takes from the live object, except its version. The digest is keyed,
    /// because the fingerprint in it is.
    pub(super) fn digest_of(present: &Present) -> String {
        // Every field is listed, so that a new one cannot be forgotten.
        let Present {
            uid,
            fingerprint,
            applied_at,
            health,
            terminating,
            no_status,
            lacks_generation,
            may_recover,
            resource_version: _,
            // The fingerprint covers these.
            owner: _,
            labelled: _,
            controlled: _,
            directives: _,
            has_finalizers: _,
            // These do not depend on the object's status.
            verdict: _,
            autoscaled: _,
            autoscaler_gone: _,
            added_fields: _,
            dropped_fields: _,
            warnings: _,
            hold: _,
        } = present;
        let flags = [terminating, no_status, lacks_generation, may_recover];
        let digest = Hasher::public().value(&json!([uid, fingerprint, applied_at, health, flags]));
        digest.as_str().chars().take(DIGEST_DIGITS).collect()
    }
}

/// Returns the versions that the drift check compares with the cluster. Other apps must not prune the desired objects.
///
/// While the app `is_syncing`, every new version counts as a change, because a wave may wait for any new status.
pub fn seen(
    resources: &[Resource],
    pruned: Vec<(ObjectKey, String)>,
    capabilities: Option<Digest>,
    settings: &str,
    project: &str,
    is_syncing: bool,
) -> ObservedVersions {
    let objects = resources.iter().map(|one| ObservedObject {
        key: one.key.clone(),
        api_version: one.api_version.clone(),
        desired: one.desired.is_some(),
        unknown: one.is_unknown(),
        resource_version: one.present().map(|live| live.resource_version.clone()),
        digest: one
            .present()
            .filter(|live| !is_syncing && may_ignore_status(one, live))
            .map(ObservedObject::digest_of),
    });
    ObservedVersions {
        objects: objects.collect(),
        pruned,
        autoscaled: Vec::new(),
        capabilities,
        settings: settings.to_owned(),
        project: Some(project.to_owned()),
    }
}

/// Whether a comparison would give the same result after a change of status that leaves the digest as it is.
///
/// Unlike [`Resource::remembered`], this holds for an autoscaled workload, because the drift check sees the deletion of
/// its autoscaler.
fn may_ignore_status(resource: &Resource, live: &Present) -> bool {
    let has_status = !WITHOUT_STATUS.iter().any(|(group, kind)| resource.key.is(group, kind));
    // The version of an app, a set or a project changes only when its parent must see the change.
    let is_virtual = live.uid.starts_with(UID);
    let is_synced = resource.desired.is_some() && live.verdict == Verdict::Same && live.dropped_fields.is_empty();
    // A CRD's status seldom changes, and a list of a cluster's whole CRDs can take hundreds of megabytes of memory.
    let is_too_large = is_crd(&resource.key);
    has_status && !is_virtual && is_synced && !is_too_large
}

pub type UnchangedApps = BTreeMap<AppName, Unchanged>;

/// Records that a drift check found an app's objects to match its [`ObservedVersions`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Unchanged {
    pub checksum: String,
    /// If the objects have changed since, the time of the last drift check that found them unchanged.
    pub until: Option<Timestamp>,
}
