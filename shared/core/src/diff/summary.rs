//! The overall result of a comparison. Its size does not grow with the app.

use std::collections::BTreeMap;

use coracle_protocol::{Condition, ConditionType, Health, HealthStatus, ObjectKey, SyncStatus};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Live, Resource, Verdict, awaits_confirmation, dropped_fields_warning};
use crate::{
    Digest, Hasher,
    k8s::{SyncOptions, Warnings, object::Desired},
    util::text::some_of,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub sync: SyncStatus,
    pub health: Health,
    pub conditions: Vec<Condition>,
    /// The digest of the objects that wait for `confirm-deletion`, if any do.
    pub held: Option<Digest>,
}

/// Names the held objects, in groups that have the same reason.
fn describe_held<'a>(held: impl Iterator<Item = &'a Resource>) -> String {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (resource, live) in held.filter_map(|resource| Some((resource, resource.present()?))) {
        let content = live
            .added_fields
            .iter()
            .filter(|field| !field.is_metadata() && resource.desired.is_some());
        let lost = Some(some_of(content.map(|field| &field.path), ", ")).filter(|lost| !lost.is_empty());
        let lost = lost.map(|lost| format!("creating it again loses what others have added: {lost}"));
        groups
            .entry(lost.or(live.hold.as_ref().map(ToString::to_string)))
            .or_default()
            .push(&resource.key);
    }
    let groups = groups.into_iter().map(|(reason, keys)| match reason {
        Some(reason) => format!("{} ({reason})", some_of(keys, ", ")),
        None => some_of(keys, ", "),
    });
    some_of(groups, "; ")
}

fn describe_warnings(resources: &[Resource]) -> String {
    let warned = resources
        .iter()
        .filter_map(|one| Some((&one.key, &one.present()?.warnings)));
    some_of(Warnings::grouped(warned), "; ")
}

impl Summary {
    pub fn new(resources: &[Resource], desired: &Desired, options: &SyncOptions, deleting: bool) -> Self {
        let extraneous = |resource: &Resource| {
            resource.desired.is_none() && resource.present().is_some_and(|live| live.directives.ignore_extraneous)
        };
        let held = resources
            .iter()
            .filter(|resource| awaits_confirmation(resource, desired, options, deleting));
        let held_with_reasons = describe_held(held.clone());
        let held: Vec<_> = held
            .filter_map(|resource| Some((&resource.key, &resource.present()?.uid)))
            .collect();
        let repeats = desired
            .manifests
            .values()
            .flat_map(|one| one.repeats.iter().map(|repeat| format!("{}: {repeat}", one.key)));
        let autoscaled = resources
            .iter()
            .filter(|one| one.present().is_some_and(|live| live.autoscaled));
        let autoscaled = autoscaled.map(|one| format!("{}: its `replicas` are left to its autoscaler", one.key));
        let dropped = resources.iter().filter_map(|one| {
            let warning = dropped_fields_warning(&one.present()?.dropped_fields)?;
            Some(format!("{}: {warning}", one.key))
        });
        let noted = |wanted: fn(&Resource) -> bool| {
            some_of(
                resources
                    .iter()
                    .filter(|one| wanted(one))
                    .map(|one| format!("{}: {}", one.key, one.note())),
                "; ",
            )
        };
        let conditions = [
            (ConditionType::ComparisonError, "", noted(Resource::is_unknown)),
            (
                ConditionType::ManifestWarning,
                "",
                some_of(dropped.chain(repeats).chain(autoscaled), "; "),
            ),
            (
                ConditionType::ExcludedResourceWarning,
                "excluded by `argocd-cm`, so not applied: ",
                some_of(&desired.excluded, ", "),
            ),
            (ConditionType::SharedResourceWarning, "", noted(is_claimed)),
            (
                ConditionType::RepeatedResourceWarning,
                "rendered more than once: ",
                some_of(&desired.repeated, ", "),
            ),
            (
                ConditionType::DeletionHeldWarning,
                "kept until `coracle app confirm-deletion`: ",
                held_with_reasons,
            ),
            (ConditionType::KubernetesWarning, "", describe_warnings(resources)),
        ];
        let statuses = resources
            .iter()
            .filter(|one| !extraneous(one))
            .map(Resource::sync_status);
        Self {
            sync: statuses.max().unwrap_or(SyncStatus::Synced),
            health: app_health(resources),
            conditions: conditions
                .into_iter()
                .filter(|(_, _, list)| !list.is_empty())
                .map(|(kind, lead, list)| kind.because(format!("{lead}{list}")))
                .collect(),
            held: (!held.is_empty()).then(|| Hasher::public().of(&held)),
        }
    }
}

/// Whether a first sync would adopt an existing installation. A Namespace or a CRD alone does not count.
pub fn anything_exists(resources: &[Resource]) -> bool {
    resources.iter().any(|one| {
        one.present()
            .is_some_and(|live| !one.key.namespace.is_empty() || live.owner.is_some())
    })
}

/// Whether a sync is a Helm upgrade. It is an install if none of the app's objects exists in the app's namespace.
/// A terminating object does not count, because a claim can outlast the rest of a deleted namespace by minutes.
pub fn is_installed(resources: &[Resource], namespace: &str) -> bool {
    let mut there = resources
        .iter()
        .filter(|one| one.key.namespace == namespace && !namespace.is_empty())
        .peekable();
    if there.peek().is_none() {
        anything_exists(resources)
    } else {
        there.any(|one| one.live != Live::Absent && one.present().is_none_or(|live| !live.terminating))
    }
}

fn is_claimed(resource: &Resource) -> bool {
    resource
        .present()
        .is_some_and(|live| matches!(live.verdict, Verdict::Claimed(_)))
}

/// The health of an app whose worst object is this one.
pub(crate) fn health_because_of(key: &ObjectKey, health: &Health) -> Health {
    health
        .status
        .because(format!("{key}: {}", health.message).trim_end_matches([':', ' ']))
}

/// The worst health among the objects that exist. As in Argo CD, an app is Missing only when all of it is.
fn app_health(resources: &[Resource]) -> Health {
    let mut wanted = resources
        .iter()
        .filter(|resource| resource.desired.is_some())
        .peekable();
    if wanted.peek().is_some() && wanted.all(|resource| resource.live == Live::Absent) {
        return HealthStatus::Missing.because("none of its objects exists");
    }
    let counted = resources.iter().rev().filter(|resource| match &resource.live {
        Live::Absent => false,
        Live::Present(live) => !live.directives.ignore_health,
        Live::Expired(_) | Live::Unknown(_) => true,
    });
    match counted
        .filter_map(|one| Some((&one.key, one.health()?)))
        .max_by_key(|(_, health)| health.status)
    {
        Some((key, health)) if health.status != HealthStatus::Healthy => health_because_of(key, &health),
        _ => HealthStatus::Healthy.into(),
    }
}

#[cfg(test)]
mod tests {
    use coracle_protocol::Fault;

    use super::*;
    use crate::fixtures::{in_sync, key, live_with, surplus, wanted};

    fn summary(resources: &[Resource]) -> Summary {
        Summary::new(resources, &Desired::default(), &SyncOptions::default(), false)
    }

    #[test]
    fn a_namespace_with_only_terminating_objects_has_no_installation() {
        let with_claim = |live| {
            let gone = wanted(&key("ConfigMap", "a"), Live::Absent);
            is_installed(&[gone, wanted(&key("PersistentVolumeClaim", "data"), live)], "prod")
        };
        assert!(!with_claim(live_with(|live| live.terminating = true)));
        assert!(with_claim(in_sync()));
        assert!(with_claim(Live::Expired(None)));
        assert!(with_claim(Live::Unknown(Fault::transient("forbidden"))));
    }

    #[test]
    fn one_object_that_cannot_be_read_makes_the_app_unknown_and_says_why() {
        let unknown = wanted(&key("Secret", "b"), Live::Unknown(Fault::transient("forbidden")));
        let summary = summary(&[wanted(&key("ConfigMap", "a"), in_sync()), unknown]);
        assert_eq!(
            (summary.sync, summary.health.status),
            (SyncStatus::Unknown, HealthStatus::Unknown)
        );
        assert_eq!(
            summary.conditions,
            [ConditionType::ComparisonError.because("Secret prod/b: forbidden")]
        );
    }

    #[test]
    fn what_is_absent_surplus_or_terminating_is_never_synced() {
        let a = key("ConfigMap", "a");
        let terminating = live_with(|live| live.terminating = true);
        for resource in [
            wanted(&a, Live::Absent),
            surplus(&a, in_sync()),
            wanted(&a, terminating),
        ] {
            assert_eq!(summary(&[resource]).sync, SyncStatus::OutOfSync);
        }
        assert_eq!(
            summary(&[wanted(&a, Live::Absent)]).health.status,
            HealthStatus::Missing
        );
    }

    #[test]
    fn a_claim_that_left_git_is_held_by_name() {
        let summary = summary(&[surplus(&key("PersistentVolumeClaim", "data"), in_sync())]);
        assert!(summary.held.is_some());
        assert!(
            summary.conditions[0]
                .message
                .ends_with("PersistentVolumeClaim prod/data")
        );
    }
}
