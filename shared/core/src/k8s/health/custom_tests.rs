//! Each project's kinds, in the states that its API reference describes.

use coracle_protocol::HealthStatus::{Degraded, Healthy, Progressing, Suspended};
use serde_json::{Value, json};

use super::{
    assess, may_recover,
    tests::{
        BUCKET, GATEWAY, INFERENCE_SERVICE, PROMETHEUS, ROLLOUT, WIDGET, and, check, check_conditions, check_with_spec,
        object, phase, with,
    },
};

#[test]
#[expect(clippy::too_many_lines, reason = "one table of cases")]
fn kinds_that_report_by_conditions() {
    for (kind, healthy, progressing, degraded) in [
        (
            "cert-manager.io/Certificate",
            "Ready=True",
            "Ready=False:Expired Issuing=True",
            "Ready=True Issuing=False:Failed",
        ),
        (
            "cert-manager.io/ClusterIssuer",
            "Ready=True",
            "Ready=True@1",
            "Ready=False:ErrInitIssuer",
        ),
        (
            "external-secrets.io/ExternalSecret",
            "Ready=True",
            "",
            "Ready=False:SecretSyncedError",
        ),
        (
            "external-secrets.io/ClusterExternalSecret",
            "NotReady=True Ready=True",
            "",
            "Ready=True PartiallyReady=True",
        ),
        ("bitnami.com/SealedSecret", "Synced=True", "", "Synced=False"),
        (
            "keda.sh/ScaledObject",
            "Ready=True Active=False",
            "Ready=Unknown",
            "Ready=True Fallback=True",
        ),
        (
            "karpenter.sh/NodePool",
            "Ready=True",
            "Ready=Unknown ValidationSucceeded=False",
            "Ready=False",
        ),
        (
            GATEWAY,
            "Accepted=True Programmed=True",
            "Accepted=True Programmed=False:Pending",
            "Accepted=False:Invalid",
        ),
        (
            BUCKET,
            "Ready=True Synced=True",
            "Ready=False:Creating Synced=True",
            "Ready=True Synced=False",
        ),
        (
            "pkg.crossplane.io/Provider",
            "Installed=True Healthy=True",
            "Installed=True",
            "Installed=True Healthy=False",
        ),
        (
            "sqs.services.k8s.aws/Queue",
            "ACK.ResourceSynced=True",
            "ACK.ResourceSynced=True ACK.Recoverable=True",
            "ACK.Terminal=True",
        ),
        (
            PROMETHEUS,
            "Available=True",
            "Available=Degraded:SomePodsNotReady",
            "Available=True Reconciled=False",
        ),
        (
            "kafka.strimzi.io/Kafka",
            "Warning=True Ready=True",
            "NotReady=True:Creating",
            "NotReady=True:InvalidResourceException",
        ),
        (
            "rabbitmq.com/RabbitmqCluster",
            "AllReplicasReady=True NoWarnings=False",
            "AllReplicasReady=False",
            "ReconcileSuccess=False",
        ),
        (
            "serving.knative.dev/Service",
            "Ready=True",
            "Ready=Unknown",
            "Ready=False:RevisionMissing",
        ),
        ("kyverno.io/ClusterPolicy", "Ready=True", "", "Ready=False:Failed"),
        (
            "helm.toolkit.fluxcd.io/HelmRelease",
            "Ready=True",
            "Reconciling=True Ready=Unknown",
            "Reconciling=True Ready=False:UpgradeFailed",
        ),
        (
            WIDGET,
            "Ready=True Degraded=False Progressing=True",
            "Ready=False:Creating",
            "Ready=True Degraded=True",
        ),
        (
            WIDGET,
            "Available=True NoErrors=True",
            "DatabaseReady=False",
            "Ready=False:CreateFailed",
        ),
        (
            WIDGET,
            "Ready=True CacheReady=False",
            "Ready=False:Failed@1",
            "ReconcileError=True",
        ),
    ] {
        check(
            kind,
            &[
                (with(healthy), Healthy),
                (with(progressing), Progressing),
                (with(degraded), Degraded),
            ],
        );
    }
}

#[test]
fn kinds_that_report_by_a_field() {
    for (kind, field, [healthy, progressing, degraded]) in [
        (ROLLOUT, "phase", ["Healthy", "Progressing", "Degraded"]),
        ("argoproj.io/AnalysisRun", "phase", ["Successful", "Running", "Error"]),
        ("acme.cert-manager.io/Order", "state", ["valid", "ready", "errored"]),
        (
            "install.istio.io/IstioOperator",
            "status",
            ["HEALTHY", "RECONCILING", "ERROR"],
        ),
        (
            "postgresql.cnpg.io/Cluster",
            "phase",
            ["Cluster in healthy state", "Setting up primary", "Failing over"],
        ),
        ("kibana.k8s.elastic.co/Kibana", "health", ["green", "yellow", "red"]),
        ("flagger.app/Canary", "phase", ["Succeeded", "Promoting", "Failed"]),
        (
            "cluster.x-k8s.io/Machine",
            "phase",
            ["Running", "Provisioned", "Failed"],
        ),
        (
            "sparkoperator.k8s.io/SparkApplication",
            "applicationState/state",
            ["COMPLETED", "SUBMITTED", "SUBMISSION_FAILED"],
        ),
        (
            "spark.apache.org/SparkApplication",
            "currentState/currentStateSummary",
            ["Succeeded", "DriverReady", "DriverStartTimedOut"],
        ),
        (
            "flink.apache.org/FlinkSessionJob",
            "jobStatus/state",
            ["RUNNING", "RESTARTING", "FAILED"],
        ),
        (WIDGET, "phase", ["Ready", "Waiting for a volume", "CreateFailed"]),
        (
            "minio.min.io/Tenant",
            "currentState",
            [
                "Initialized",
                "Restarting MinIO",
                "Tenant credentials are not set properly",
            ],
        ),
        (
            "pxc.percona.com/PerconaXtraDBCluster",
            "state",
            ["ready", "initializing", "error"],
        ),
        (WIDGET, "PostgresClusterStatus", ["Running", "Creating", "SyncFailed"]),
        (WIDGET, "state", ["ACTIVE", "IN_PROGRESS", "UPDATE_ERROR"]),
    ] {
        let status = |value: &str| field.rsplit('/').fold(json!(value), |inner, name| json!({name: inner}));
        check(
            kind,
            &[
                (status(healthy), Healthy),
                (status(progressing), Progressing),
                (status(degraded), Degraded),
            ],
        );
    }
}

#[test]
fn conditions_distinguish_failure_from_progress() {
    check_conditions(&[
        ("cert-manager.io/Issuer", "Ready=False:Pending", Degraded),
        (GATEWAY, "Accepted=True Programmed=False:NoResources", Progressing),
        (PROMETHEUS, "Available=False:StatefulSetNotFound", Degraded),
        (INFERENCE_SERVICE, "Ready=True LatestDeploymentReady=False", Progressing),
        ("cluster.x-k8s.io/Cluster", "Ready=False:LoadBalancerFailed", Degraded),
        ("cluster.x-k8s.io/Cluster", "Ready=False:ScalingUp", Degraded),
        (
            "addons.cluster.x-k8s.io/ClusterResourceSet",
            "ResourcesApplied=False:WrongSecretType",
            Degraded,
        ),
        (WIDGET, "ErrorOccurred=True", Degraded),
        (WIDGET, "Complete=True:JobFailed", Degraded),
        (WIDGET, "Ready=False Running=False:Error", Degraded),
        (WIDGET, "Deployed=True PodsHealthy=False:ImagePullBackOff", Degraded),
        (WIDGET, "Ready=True MonitorReady=False:KindNotFound", Healthy),
        (WIDGET, "Ready=True LastBackupSucceeded=False:Failed", Healthy),
    ]);
}

#[test]
fn fields_that_outweigh_a_good_summary() {
    let tasks = json!({"tasks": [{"id": 0, "state": "FAILED"}]});
    let connector = and(with("Ready=True"), "connectorStatus", tasks);
    check("kafka.strimzi.io/KafkaConnector", &[(connector, Degraded)]);
    let model = and(
        with("Ready=True"),
        "modelStatus",
        json!({"transitionStatus": "InProgress"}),
    );
    check(INFERENCE_SERVICE, &[(model, Progressing)]);
    check(
        "sparkoperator.k8s.io/SparkApplication",
        &[(json!({"applicationState": {"state": "FAILING"}}), Degraded)],
    );
    let oci = json!({"type": "oci"});
    check_with_spec(
        "source.toolkit.fluxcd.io/HelmRepository",
        &oci,
        &[(with("Ready=False"), Degraded)],
    );
    let nodes = |available: i64| json!({"health": "green", "availableNodes": available});
    let rows = [(nodes(2), Progressing), (nodes(3), Healthy)];
    check_with_spec(
        "elasticsearch.k8s.elastic.co/Elasticsearch",
        &json!({"nodeSets": [{"count": 3}]}),
        &rows,
    );
}

#[test]
fn any_other_kind_is_read_where_its_operator_reports() {
    check(
        WIDGET,
        &[
            (json!({"ingress": [with("Admitted=True")]}), Healthy),
            (
                json!({"ancestors": [with("Accepted=True"), with("Accepted=False:Conflicted")]}),
                Degraded,
            ),
            (json!({"statuses": {"gloo-system": {"state": "Rejected"}}}), Degraded),
            (json!({"compliant": "NonCompliant"}), Degraded),
            (json!({"phase": "Ready", "ceph": {"health": "HEALTH_WARN"}}), Degraded),
            (json!({"state": "PolicyNotAllowed"}), Degraded),
            (json!({"state": "RolesMaxLimitReached"}), Degraded),
            (json!({"state": "Warning"}), Degraded),
            (json!({"status": "ERROR, no such key"}), Degraded),
            (json!({"state": "ClusterReconciling"}), Progressing),
            (
                json!({"phase": "Ready", "scalingState": "NotScaling", "syncState": "NoError"}),
                Healthy,
            ),
            (with("Deployed=True PodsHealthy=False"), Progressing),
            (json!({"state": "Completed", "pass": false}), Degraded),
            (json!({"errMsg": "the query failed"}), Degraded),
            (json!({"scale": {"statusReplicas": "1/2"}}), Progressing),
        ],
    );
}

#[test]
fn a_paused_object_is_suspended() {
    check(ROLLOUT, &[(phase("Paused"), Suspended)]);
    check("keda.sh/ScaledObject", &[(with("Ready=True Paused=True"), Suspended)]);
    check(BUCKET, &[(with("Synced=False:ReconcilePaused"), Degraded)]);
    check_with_spec(
        "source.toolkit.fluxcd.io/GitRepository",
        &json!({"suspend": true}),
        &[(with("Ready=False"), Suspended)],
    );
}

#[test]
fn a_kind_that_never_gets_a_status_is_not_waited_for() {
    for kind in [
        "apiextensions.crossplane.io/Composition",
        "aws.upbound.io/ProviderConfig",
        "networking.istio.io/Gateway",
    ] {
        check(kind, &[(Value::Null, Healthy)]);
    }
    check_with_spec(
        "source.toolkit.fluxcd.io/HelmRepository",
        &json!({"type": "oci"}),
        &[(Value::Null, Healthy)],
    );
    for kind in [
        "monitoring.coreos.com/ServiceMonitor",
        "gateway.networking.k8s.io/ReferenceGrant",
        WIDGET,
    ] {
        assert_eq!(assess(&object(kind, &Value::Null)), None);
    }
}

#[test]
fn a_rollout_is_judged_only_by_a_status_for_its_current_spec() {
    let pods = |stable: &str| json!({"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1, "currentPodHash": "new", "stableRS": stable});
    check(
        ROLLOUT,
        &[
            (json!({"phase": "Healthy", "observedGeneration": "1"}), Progressing),
            (json!({"phase": "Degraded", "observedGeneration": "2"}), Degraded),
            (with("Available=True Progressing=False:RolloutAborted"), Degraded),
            (pods("old"), Progressing),
            (pods("new"), Healthy),
        ],
    );
}

#[test]
fn a_route_is_as_healthy_as_its_worst_current_parent() {
    let parents = |first: &str, second: &str| json!({"parents": [with(first), with(second)]});
    check(
        "gateway.networking.k8s.io/HTTPRoute",
        &[
            (parents("Accepted=True@2", "Accepted=False:NoMatchingParent@1"), Healthy),
            (
                parents(
                    "Accepted=True@2",
                    "Accepted=True@2 ResolvedRefs=False:BackendNotFound@2",
                ),
                Degraded,
            ),
            (parents("Accepted=True@1", "Accepted=True@1"), Progressing),
        ],
    );
}

#[test]
fn a_released_spark_application_keeps_its_outcome() {
    let state = |summary: &str| json!({"currentStateSummary": summary});
    let history = json!({"9": state("RunningHealthy"), "10": state("Failed"), "11": state("ResourceReleased")});
    let status = json!({"currentState": state("ResourceReleased"), "stateTransitionHistory": history});
    check("spark.apache.org/SparkApplication", &[(status, Degraded)]);
}

#[test]
fn past_errors_are_ignored() {
    let snapshot = json!({"readyToUse": true, "error": {"message": "timed out"}});
    let last_run = json!({"phase": "Ready", "lastRunStatus": "Failed"});
    check(
        WIDGET,
        &[
            (with("Ready=True Error=True Ready=True"), Healthy),
            (snapshot, Healthy),
            (last_run, Healthy),
        ],
    );
}

#[test]
fn an_error_outweighs_a_good_phase_and_is_named() {
    let status = json!({"phase": "Running", "error": "the quota is used up"});
    assert_eq!(
        assess(&object(WIDGET, &status)),
        Some(Degraded.because("the quota is used up"))
    );
}

#[test]
fn only_a_failure_that_is_known_to_be_final_ends_a_wait() {
    let may = |kind, conditions| may_recover(&object(kind, &with(conditions)));
    assert!(may("autoscaling/HorizontalPodAutoscaler", "") && may("kibana.k8s.elastic.co/Kibana", ""));
    assert!(may(WIDGET, "Ready=False:SecretNotFound") && !may(WIDGET, "Stalled=True"));
    assert!(!may("apps/Deployment", "") && !may(ROLLOUT, ""));
}
