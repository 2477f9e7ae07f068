//! The health of workloads, autoscalers and disruption budgets.

use coracle_protocol::{
    Health,
    HealthStatus::{Degraded, Healthy, Progressing, Suspended},
};
use serde_json::Value;

use super::conditions::{Condition, unobserved};
use crate::Json;

fn count(live: &Value, field: &str) -> i64 {
    live.at("/status").get(field).and_then(Value::as_i64).unwrap_or(0)
}

fn wanted(live: &Value) -> i64 {
    live.number("/spec/replicas").unwrap_or(1)
}

fn behind(live: &Value) -> Option<Health> {
    (count(live, "observedGeneration") < live.number("/metadata/generation").unwrap_or(0)).then(unobserved)
}

/// Returns Progressing while the status count in `field` is below `wanted`.
fn short_of(live: &Value, field: &str, wanted: i64, state: &str) -> Option<Health> {
    let have = count(live, field);
    (have < wanted).then(|| Progressing.because(format!("{have} of {wanted} Pods are {state}")))
}

fn updates_on_delete(live: &Value) -> Option<Health> {
    (live.text("/spec/updateStrategy/type") == "OnDelete").then(|| Healthy.into())
}

pub(super) fn deployment(live: &Value) -> Health {
    if live.at("/spec/paused") == true {
        return Suspended.because("it is paused");
    }
    let stalled = Condition::find(live, "Progressing").filter(|found| found.reason() == "ProgressDeadlineExceeded");
    let updated = count(live, "updatedReplicas");
    let old = count(live, "replicas").saturating_sub(updated);
    behind(live)
        .or_else(|| stalled.map(|condition| condition.means(Degraded)))
        .or_else(|| short_of(live, "updatedReplicas", wanted(live), "updated"))
        .or_else(|| (old > 0).then(|| Progressing.because(format!("{old} old Pods have yet to stop"))))
        .or_else(|| short_of(live, "availableReplicas", updated, "available"))
        .unwrap_or(Healthy.into())
}

pub(super) fn stateful_set(live: &Value) -> Health {
    let rolling = live.at("/spec/updateStrategy/rollingUpdate");
    let rolled = || {
        if rolling.is_object() {
            let partition = rolling.number("/partition").unwrap_or(0);
            return short_of(
                live,
                "updatedReplicas",
                wanted(live).saturating_sub(partition),
                "updated",
            );
        }
        (live.at("/status/updateRevision") != live.at("/status/currentRevision"))
            .then(|| Progressing.because("its Pods are not all at the latest revision"))
    };
    behind(live)
        .or_else(|| short_of(live, "readyReplicas", wanted(live), "ready"))
        .or_else(|| updates_on_delete(live))
        .or_else(rolled)
        .unwrap_or(Healthy.into())
}

pub(super) fn daemon_set(live: &Value) -> Health {
    let wanted = count(live, "desiredNumberScheduled");
    behind(live)
        .or_else(|| updates_on_delete(live))
        .or_else(|| short_of(live, "updatedNumberScheduled", wanted, "updated"))
        .or_else(|| short_of(live, "numberAvailable", wanted, "available"))
        .unwrap_or(Healthy.into())
}

pub(super) fn replica_set(live: &Value) -> Health {
    behind(live)
        .or_else(|| Condition::holding(live, "ReplicaFailure").map(|condition| condition.means(Degraded)))
        .or_else(|| short_of(live, "availableReplicas", wanted(live), "available"))
        .unwrap_or(Healthy.into())
}

pub(super) fn autoscaler(live: &Value) -> Health {
    // `autoscaling/v1` keeps its conditions in an annotation.
    let annotated = live
        .annotation("autoscaling.alpha.kubernetes.io/conditions")
        .map(serde_json::from_str::<Value>);
    let annotated = annotated.and_then(Result::ok).unwrap_or_default();
    let mut conditions = Condition::all(live).chain(annotated.list("").iter().map(Condition));
    let failed = conditions.clone().find(|condition| {
        matches!(condition.kind(), "AbleToScale" | "ScalingActive")
            && (condition.reason().starts_with("Failed") || condition.reason() == "InvalidSelector")
    });
    let working = conditions.any(|one| one.holds() && matches!(one.kind(), "AbleToScale" | "ScalingLimited"));
    match failed {
        Some(condition) => condition.means(Degraded),
        None if working => Healthy.into(),
        None => Progressing.because("it has not yet been able to scale"),
    }
}

/// A budget that allows no disruption is working as intended, so only a controller failure makes it Degraded.
pub(super) fn disruption_budget(live: &Value) -> Health {
    match Condition::find(live, "DisruptionAllowed") {
        Some(allowed) if allowed.reason() == "SyncFailed" => allowed.means(Degraded),
        _ => behind(live).unwrap_or(Healthy.into()),
    }
}
