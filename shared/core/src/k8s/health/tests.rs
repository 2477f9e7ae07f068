use coracle_protocol::{
    HealthStatus,
    HealthStatus::{Degraded, Healthy, Progressing, Suspended},
};
use serde_json::{Value, json};

use super::assess;
use crate::Json;

pub(super) const WIDGET: &str = "example.test/Widget";
pub(super) const GATEWAY: &str = "gateway.networking.k8s.io/Gateway";
pub(super) const PROMETHEUS: &str = "monitoring.coreos.com/Prometheus";
pub(super) const BUCKET: &str = "s3.aws.upbound.io/Bucket";
pub(super) const INFERENCE_SERVICE: &str = "serving.kserve.io/InferenceService";
pub(super) const ROLLOUT: &str = "argoproj.io/Rollout";

/// Builds a status from conditions such as `Ready=False:Reason`. `Ready=True@1` sets `observedGeneration` to 1.
pub(super) fn with(conditions: &str) -> Value {
    let condition = |text: &str| {
        let (text, generation) = text.split_once('@').unwrap_or((text, ""));
        let (kind, rest) = text.split_once('=').unwrap();
        let (status, reason) = rest.split_once(':').unwrap_or((rest, ""));
        let mut condition = json!({"type": kind, "status": status, "reason": reason});
        if let Ok(generation) = generation.parse::<i64>() {
            condition["observedGeneration"] = generation.into();
        }
        condition
    };
    json!({"conditions": conditions.split_whitespace().map(condition).collect::<Vec<_>>()})
}

pub(super) fn phase(phase: &str) -> Value {
    json!({"phase": phase})
}

pub(super) fn and(mut status: Value, field: &str, value: impl Into<Value>) -> Value {
    status.put(&[field], value.into());
    status
}

/// Like [`with`], for a controller that has seen the latest spec.
fn observed(conditions: &str) -> Value {
    and(with(conditions), "observedGeneration", 2)
}

/// `kind` is `GROUP/KIND`, or `KIND` for the core group.
pub(super) fn object(kind: &str, status: &Value) -> Value {
    let (group, kind) = kind.split_once('/').unwrap_or(("", kind));
    let api_version = format!("{group}/v1");
    json!({"apiVersion": api_version.trim_start_matches('/'), "kind": kind, "metadata": {"generation": 2}, "spec": {}, "status": status})
}

#[track_caller]
pub(super) fn check_with_spec(kind: &str, spec: &Value, rows: &[(Value, HealthStatus)]) {
    for (status, expected) in rows {
        let live = and(object(kind, status), "spec", spec.clone());
        assert_eq!(assess(&live).map(|health| health.status), Some(*expected), "{live}");
    }
}

#[track_caller]
pub(super) fn check(kind: &str, rows: &[(Value, HealthStatus)]) {
    check_with_spec(kind, &json!({}), rows);
}

/// Each row has a kind, its conditions as [`with`] reads them, and the health that they mean.
#[track_caller]
pub(super) fn check_conditions(rows: &[(&str, &str, HealthStatus)]) {
    for (kind, conditions, expected) in rows {
        check(kind, &[(with(conditions), *expected)]);
    }
}

#[test]
fn a_deployment_is_healthy_only_when_its_rollout_is_complete() {
    let pods = |generation: i32, all: i32, updated: i32, available: i32| json!({"observedGeneration": generation, "replicas": all, "updatedReplicas": updated, "availableReplicas": available});
    let kind = "apps/Deployment";
    check_with_spec(
        kind,
        &json!({"replicas": 2}),
        &[
            (pods(2, 2, 2, 2), Healthy),
            (pods(1, 2, 2, 2), Progressing),
            (pods(2, 2, 1, 2), Progressing),
            (pods(2, 3, 2, 3), Progressing),
            (pods(2, 2, 2, 1), Progressing),
            (observed("Progressing=False:ProgressDeadlineExceeded"), Degraded),
        ],
    );
    check_with_spec(kind, &json!({"paused": true}), &[(pods(1, 0, 0, 0), Suspended)]);
}

#[test]
fn stateful_sets_and_daemon_sets_follow_their_update_strategy() {
    let status = json!({"observedGeneration": 2, "readyReplicas": 3, "updatedReplicas": 1, "updateRevision": "b"});
    for (strategy, expected) in [
        (json!({"rollingUpdate": {"partition": 2}}), Healthy),
        (json!({"rollingUpdate": {"partition": 0}}), Progressing),
        (json!({"type": "OnDelete"}), Healthy),
        (json!({}), Progressing),
    ] {
        let spec = json!({"replicas": 3, "updateStrategy": strategy});
        check_with_spec("apps/StatefulSet", &spec, &[(status.clone(), expected)]);
    }
    let nodes = |available: i32| json!({"observedGeneration": 2, "desiredNumberScheduled": 2, "updatedNumberScheduled": 2, "numberAvailable": available});
    check("apps/DaemonSet", &[(nodes(2), Healthy), (nodes(1), Progressing)]);
    check(
        "apps/ReplicaSet",
        &[(observed("ReplicaFailure=True:FailedCreate"), Degraded)],
    );
}

#[test]
fn pods_and_jobs_say_why_they_failed() {
    let ended = json!({"terminated": {"exitCode": 3, "reason": "Error", "message": "no such table\n"}});
    let status = json!({"phase": "Failed", "containerStatuses": [{"name": "migrate", "state": ended}]});
    let health = assess(&object("Pod", &status)).unwrap();
    assert_eq!(
        health,
        Degraded.because("container `migrate`: Error: exit code 3: no such table")
    );

    let pulling =
        || json!({"phase": "Pending", "containerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull"}}}]});
    check("Pod", &[(pulling(), Degraded)]);
    check_with_spec("Pod", &json!({"restartPolicy": "Never"}), &[(pulling(), Progressing)]);
    check(
        "batch/Job",
        &[
            (observed("Complete=True"), Healthy),
            (observed("Failed=True:BackoffLimitExceeded"), Degraded),
            (observed("Suspended=False:JobResumed"), Progressing),
        ],
    );
    let ran = |succeeded: &str| json!({"lastScheduleTime": "2026-01-02T00:00:00Z", "lastSuccessfulTime": succeeded});
    check(
        "batch/CronJob",
        &[
            (json!({}), Healthy),
            (ran("2026-01-02T00:01:00Z"), Healthy),
            (ran("2026-01-01T00:01:00Z"), Degraded),
        ],
    );
}

#[test]
fn addresses_volumes_and_apis_are_waited_for() {
    check_with_spec("Service", &json!({"type": "LoadBalancer"}), &[(json!({}), Progressing)]);
    let autoscaler = "autoscaling/HorizontalPodAutoscaler";
    let crd = "apiextensions.k8s.io/CustomResourceDefinition";
    for (kind, status, expected) in [
        ("Service", json!({}), Healthy),
        (
            "networking.k8s.io/Ingress",
            json!({"loadBalancer": {"ingress": [{}]}}),
            Healthy,
        ),
        ("PersistentVolumeClaim", phase("Lost"), Degraded),
        (autoscaler, observed("AbleToScale=True:ReadyForNewScale"), Healthy),
        (
            autoscaler,
            observed("ScalingActive=False:FailedGetResourceMetric"),
            Degraded,
        ),
        (
            "policy/PodDisruptionBudget",
            observed("DisruptionAllowed=False:InsufficientPods"),
            Healthy,
        ),
        (crd, observed("Established=True"), Healthy),
        (crd, observed("NamesAccepted=False:KindConflict"), Degraded),
        (crd, json!({}), Progressing),
    ] {
        check(kind, &[(status, expected)]);
    }
}

#[test]
fn any_other_kind_is_read_by_its_conditions() {
    assert_eq!(assess(&object(WIDGET, &json!({}))), None);
    check(
        WIDGET,
        &[
            (observed("Ready=True"), Healthy),
            (observed("Ready=False:Creating"), Progressing),
            (observed("Stalled=True:BadSpec"), Degraded),
            (json!({"observedGeneration": 1}), Progressing),
            (with("Ready=True@0"), Healthy),
            (with("Ready=True@1"), Progressing),
        ],
    );
}

#[test]
fn an_object_that_is_being_deleted_names_its_finalizer() {
    let live =
        json!({"kind": "ConfigMap", "metadata": {"deletionTimestamp": "now", "finalizers": ["example.test/hold"]}});
    assert!(
        assess(&live)
            .unwrap()
            .message
            .ends_with("the finalizer `example.test/hold`")
    );
}
