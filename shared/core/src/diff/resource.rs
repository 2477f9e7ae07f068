//! One object, as the last comparison found it.

use std::{fmt, time::Duration};

use coracle_protocol::{
    AddedField, AppName, Fault, Health, HealthStatus, ObjectKey, ResourceStatus, SyncStatus, Timestamp,
    split_api_version,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Digest, Hasher, Json,
    k8s::{
        Warnings, health,
        kind::UID,
        object::{Directives, Removal, applied_at, fingerprint, is_built_in, tracking},
    },
    util::{digest::is_default, text::some_of},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    pub key: ObjectKey,
    pub api_version: String,
    /// The digest of the object's manifest. `None` once the object has left Git.
    #[serde(rename = "wanted")]
    pub desired: Option<Digest>,
    /// For a Job with a TTL, the digest of its manifest alone, without the rules that it is compared under.
    pub job: Option<Digest>,
    pub live: Live,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::large_enum_variant, reason = "nearly every object is present")]
pub enum Live {
    Absent,
    Present(Present),
    /// A Job that ran and was removed by its own TTL, with its result if that was seen. It is not run again.
    Expired(Option<Health>),
    Unknown(Fault),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Present {
    pub uid: String,
    pub resource_version: String,
    pub fingerprint: Digest,
    /// When Coracle last changed the object, by the API server's clock.
    pub applied_at: Option<Timestamp>,
    pub verdict: Verdict,
    pub health: Option<Health>,
    /// The app that the object's tracking annotation names.
    pub owner: Option<AppName>,
    /// The values of the labels that Argo CD can track by, if the object has no tracking annotation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labelled: Vec<String>,
    /// Whether an owner reference names another object as the controller.
    pub controlled: bool,
    pub terminating: bool,
    /// Whether this is a custom object with no status and no health script.
    #[serde(rename = "silent")]
    pub no_status: bool,
    /// Whether the status does not say which generation it describes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lacks_generation: bool,
    /// Whether the object is Degraded in a way that may recover by itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub may_recover: bool,
    /// Whether `replicas` differs from Git and is left to an autoscaler.
    #[serde(rename = "overruled")]
    pub autoscaled: bool,
    /// Whether `replicas` still has the value from an autoscaler that has been deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub autoscaler_gone: bool,
    pub directives: Directives,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub added_fields: Vec<AddedField>,
    /// The paths of the manifest's unknown fields, which are not applied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped_fields: Vec<String>,
    /// The API server's warnings about the manifest, as of its last dry run or write.
    #[serde(default, skip_serializing_if = "Warnings::is_empty")]
    pub warnings: Warnings,
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_finalizers: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
}

/// Why an object that has left Git waits for `confirm-deletion`, although its kind and annotations allow a prune.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Hold {
    /// The object existed before the app, and this field manager owns some of its content.
    OtherWriter(String),
    /// The garbage collector would delete persistent volume claims along with the object.
    Claims,
    /// Most of the app left Git in the same change. A manual sync still prunes the object.
    MassDeletion,
    /// The object may have moved to this app or ApplicationSet, which has not rendered the same commit yet.
    Unrendered(String),
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherWriter(manager) => write!(f, "Git stated only a part of it, and `{manager}` holds the rest"),
            Self::Claims => write!(f, "deleting it would delete its persistent volume claims"),
            Self::MassDeletion => write!(f, "more than half of the app would be deleted"),
            Self::Unrendered(other) => write!(
                f,
                "it may have moved to {other}, which has not rendered the same change"
            ),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Same,
    Differs,
    /// The API server rejected the manifest.
    Refused(String),
    /// The manifest changes an immutable field, so the API server would accept it only for a new object.
    Immutable(String),
    /// The manifest was rejected because of a field that Git did not state. Only stored comparisons have this verdict.
    Obstructed(String),
    /// Another app owns the object, and still has it in Git.
    Claimed(AppName),
}

impl Live {
    /// Decides whether a missing Job with this `ttl` has expired or was deleted. `age` is the time since its creation.
    pub fn of_missing_job(before: Option<&Resource>, ttl: Duration, age: Duration) -> Self {
        let result = before
            .and_then(Resource::health)
            .filter(|health| matches!(health.status, HealthStatus::Healthy | HealthStatus::Degraded));
        let deleted = result.is_none() && age < ttl;
        if deleted || before.is_some_and(|before| before.live == Self::Absent) {
            Self::Absent
        } else {
            Self::Expired(result)
        }
    }
}

impl Present {
    pub fn new(key: &ObjectKey, live: &Value, verdict: Verdict, hasher: &Hasher) -> Self {
        let health = health::assess(live);
        let is_degraded = health
            .as_ref()
            .is_some_and(|health| health.status == HealthStatus::Degraded);
        Self {
            uid: live.text("/metadata/uid").to_owned(),
            resource_version: live.text("/metadata/resourceVersion").to_owned(),
            fingerprint: fingerprint(live, hasher),
            applied_at: applied_at(live),
            verdict,
            no_status: health.is_none()
                && !is_built_in(key)
                && !crate::k8s::kind::is_live(live)
                && live.entries("/status").next().is_none(),
            lacks_generation: health::lacks_generation(live),
            may_recover: is_degraded && health::may_recover(live),
            health,
            owner: tracking::owner(live, key),
            labelled: tracking::labelled(live),
            controlled: live
                .list("/metadata/ownerReferences")
                .iter()
                .any(|owner| owner.at("/controller") == true),
            terminating: health::is_terminating(live),
            autoscaled: false,
            autoscaler_gone: false,
            directives: crate::k8s::kind::directives(live),
            added_fields: Vec::new(),
            dropped_fields: Vec::new(),
            warnings: Warnings::default(),
            has_finalizers: !live.list("/metadata/finalizers").is_empty(),
            hold: None,
        }
    }
}

impl Resource {
    pub fn present(&self) -> Option<&Present> {
        match &self.live {
            Live::Present(present) => Some(present),
            Live::Absent | Live::Expired(_) | Live::Unknown(_) => None,
        }
    }

    pub fn present_mut(&mut self) -> Option<&mut Present> {
        match &mut self.live {
            Live::Present(present) => Some(present),
            Live::Absent | Live::Expired(_) | Live::Unknown(_) => None,
        }
    }

    /// Whether the object has left Git, and is still in the cluster.
    pub fn is_surplus(&self) -> bool {
        self.desired.is_none() && self.present().is_some()
    }

    /// Whether the object could not be read.
    pub fn is_unknown(&self) -> bool {
        matches!(self.live, Live::Unknown(_))
    }

    /// Returns the last result, if it found no difference from this same manifest. The result needs no new read while
    /// `resourceVersion` is unchanged, and no new dry run while the fingerprint is unchanged. The result for an
    /// autoscaled workload is never reused, because its autoscaler may have been deleted. Nor is a result with
    /// dropped fields, because the schema may have gained them.
    pub fn remembered(&self, wanted: &Digest) -> Option<&Present> {
        self.present().filter(|present| {
            let may_change = present.autoscaled || !present.dropped_fields.is_empty();
            present.verdict == Verdict::Same && !may_change && self.desired.as_ref() == Some(wanted)
        })
    }

    /// Keeps the warnings from `before` a write that the write did not repeat, and has the next comparison check them.
    /// They may still hold, because the API server checks some fields only when they change.
    pub fn keep_warnings_from(&mut self, before: &Self) {
        if let (Some(written), Some(before)) = (self.present_mut(), before.present())
            && !written.warnings.includes(&before.warnings)
        {
            written.warnings = written.warnings.union(&before.warnings);
            self.distrust();
        }
    }

    pub fn lost_autoscaler(&self) -> bool {
        self.present().is_some_and(|live| live.autoscaler_gone)
    }

    /// Makes the next comparison dry-run the object instead of reusing this result.
    pub fn distrust(&mut self) {
        self.desired = self.desired.as_ref().map(|_| Digest::default());
    }

    pub fn sync_status(&self) -> SyncStatus {
        match (&self.live, &self.desired) {
            (Live::Unknown(_), _) => SyncStatus::Unknown,
            (Live::Absent, None) | (Live::Expired(_), _) => SyncStatus::Synced,
            (Live::Present(live), Some(_)) if live.verdict == Verdict::Same && !live.terminating => SyncStatus::Synced,
            _ => SyncStatus::OutOfSync,
        }
    }

    pub fn health(&self) -> Option<Health> {
        match &self.live {
            Live::Absent => self.desired.as_ref().map(|_| HealthStatus::Missing.into()),
            Live::Present(Present { health, .. }) | Live::Expired(health) => health.clone(),
            Live::Unknown(fault) => Some(HealthStatus::Unknown.because(fault)),
        }
    }

    /// Returns why the object is not Synced, if a diff would not show the reason.
    pub fn note(&self) -> String {
        match &self.live {
            Live::Unknown(fault) => fault.to_string(),
            Live::Absent => String::new(),
            Live::Expired(Some(_)) => "it has run, and its TTL has removed it".into(),
            Live::Expired(None) => "it was created and is gone, as its TTL allows; its result was not seen".into(),
            Live::Present(live) => match (&live.verdict, &live.hold, &live.health) {
                (Verdict::Refused(cause) | Verdict::Immutable(cause) | Verdict::Obstructed(cause), ..) => cause.clone(),
                (Verdict::Claimed(app), ..) => format!("it belongs to the app `{app}`"),
                (_, Some(hold), _) if !live.terminating => format!("it is kept because {hold}"),
                (.., Some(health)) if live.terminating => health.message.clone(),
                _ => String::new(),
            },
        }
    }

    /// Returns `None` for an object that is in neither Git nor the cluster.
    pub fn status(&self) -> Option<ResourceStatus> {
        (self.desired.is_some() || self.live != Live::Absent).then(|| ResourceStatus {
            key: self.key.clone(),
            version: split_api_version(&self.api_version).1.to_owned(),
            status: self.sync_status(),
            health: self.health(),
            requires_pruning: self.desired.is_none(),
            message: self.note(),
            added_fields: self.present().map(|live| live.added_fields.clone()).unwrap_or_default(),
            warnings: self
                .present()
                .map(|live| live.warnings.texts().cloned().collect())
                .unwrap_or_default(),
        })
    }
}

/// Adds to a parent's `intent` the protected child apps, such as paused ones, that have left Git. Resuming such a child
/// then changes the intent, so that its prune counts as a sync and not as self-heal.
pub fn add_protected_children(intent: Digest, resources: &[Resource]) -> Digest {
    let is_kept = |one: &&Resource| {
        one.desired.is_none()
            && one
                .present()
                .is_some_and(|live| live.uid.starts_with(UID) && live.directives.prune == Some(Removal::Never))
    };
    let kept: Vec<_> = resources.iter().filter(is_kept).map(|one| &one.key).collect();
    if kept.is_empty() {
        intent
    } else {
        Hasher::public().of(&(intent, kept))
    }
}

pub fn dropped_fields_warning(paths: &[String]) -> Option<String> {
    let paths = some_of(paths.iter().map(|path| format!("`{path}`")), ", ");
    (!paths.is_empty()).then(|| format!("unknown fields are dropped: {paths}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{digest, key, live_with, wanted, warnings};

    fn warned(texts: &[&str]) -> Resource {
        let live = live_with(|live| live.warnings = warnings(texts));
        Resource {
            desired: Some(digest("manifest")),
            ..wanted(&key("Pod", "a"), live)
        }
    }

    #[test]
    fn only_a_warning_that_a_write_did_not_repeat_causes_another_dry_run() {
        for (repeated, is_reused) in [(&["new", "old"][..], true), (&["new"], false)] {
            let mut written = warned(repeated);
            written.keep_warnings_from(&warned(&["old"]));
            assert_eq!(written.status().unwrap().warnings, ["new", "old"]);
            assert_eq!(written.remembered(&digest("manifest")).is_some(), is_reused);
        }
    }
}
