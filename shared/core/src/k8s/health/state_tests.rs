//! The states in which a project's rules follow Argo CD's verdict, and those in which they differ on purpose.

use coracle_protocol::HealthStatus::{Degraded, Healthy, Progressing, Suspended, Unknown};
use serde_json::{Value, json};

use super::{
    may_recover,
    tests::{
        BUCKET, GATEWAY, INFERENCE_SERVICE, PROMETHEUS, ROLLOUT, and, check, check_conditions, check_with_spec, object,
        phase, with,
    },
};
use crate::Json;

fn stale(status: Value) -> Value {
    and(status, "observedGeneration", 1)
}

#[test]
fn conditions_of_platform_kinds() {
    check_conditions(&[
        ("cert-manager.io/Certificate", "Ready=False:DoesNotExist", Degraded),
        ("cert-manager.io/CertificateRequest", "Ready=False:Pending", Progressing),
        ("external-secrets.io/ClusterExternalSecret", "Ready=False", Progressing),
        ("kyverno.io/Policy", "Ready=False:Failed", Progressing),
        ("kyverno.io/Policy", "Ready=True", Healthy),
        (GATEWAY, "Accepted=False:Pending", Degraded),
        (GATEWAY, "Scheduled=True Ready=True", Healthy),
        (PROMETHEUS, "Available=Unknown", Degraded),
        (
            PROMETHEUS,
            "Available=Degraded:SomePodsNotReady Reconciled=False",
            Progressing,
        ),
    ]);
}

#[test]
fn conditions_of_delivery_kinds() {
    let knative = "operator.knative.dev/KnativeServing";
    let kustomization = "kustomize.toolkit.fluxcd.io/Kustomization";
    check_conditions(&[
        (
            "keda.sh/ScaledObject",
            "Ready=Unknown:PartialTriggerError Paused=True",
            Progressing,
        ),
        ("keda.sh/ScaledJob", "Ready=Unknown", Degraded),
        ("keda.sh/ScaledJob", "Ready=True Paused=True", Suspended),
        (knative, "Ready=True", Healthy),
        (knative, "Ready=False:NotReady", Progressing),
        (knative, "Ready=False:Error", Progressing),
        (INFERENCE_SERVICE, "Ready=True Stopped=False", Healthy),
        (INFERENCE_SERVICE, "Ready=Unknown", Progressing),
        (INFERENCE_SERVICE, "Ready=False", Progressing),
        (
            INFERENCE_SERVICE,
            "Ready=True LatestDeploymentReady=Unknown",
            Progressing,
        ),
        (kustomization, "Reconciling=True Ready=True", Healthy),
        (kustomization, "Ready=False:Progressing", Degraded),
        (kustomization, "Ready=Unknown", Degraded),
        (
            "image.toolkit.fluxcd.io/ImagePolicy",
            "Reconciling=True Ready=Unknown",
            Degraded,
        ),
    ]);
}

#[test]
fn conditions_of_infrastructure_kinds() {
    let revision = "apiextensions.crossplane.io/CompositionRevision";
    let control_plane = "controlplane.cluster.x-k8s.io/AWSManagedControlPlane";
    check_conditions(&[
        (
            "karpenter.sh/NodePool",
            "Ready=False NodeClassReady=False:NodeClassReadinessUnknown",
            Degraded,
        ),
        ("pkg.crossplane.io/Provider", "Installed=False Healthy=True", Degraded),
        ("pkg.crossplane.io/Provider", "Installed=True Healthy=Unknown", Degraded),
        (
            "pkg.crossplane.io/Function",
            "Installed=True Healthy=False",
            Progressing,
        ),
        (revision, "ValidPipeline=False", Progressing),
        (revision, "Synced=False", Degraded),
        (
            "iam.aws.crossplane.io/Role",
            "Ready=True Synced=False:ReconcilePaused",
            Suspended,
        ),
        (BUCKET, "Ready=True AsyncOperation=False:Ongoing", Healthy),
        ("addons.cluster.x-k8s.io/ClusterResourceSet", "", Progressing),
        (control_plane, "Ready=False:VpcReconciliationFailed", Progressing),
        (control_plane, "Ready=True EKSControlPlaneUpdating=True", Healthy),
    ]);
}

#[test]
fn conditions_of_data_kinds() {
    check_conditions(&[
        ("kafka.strimzi.io/Kafka", "ReconciliationPaused=True", Progressing),
        ("kafka.strimzi.io/KafkaUser", "NotReady=True:Creating", Degraded),
        ("kafka.strimzi.io/KafkaTopic", "Ready=False:KafkaError", Progressing),
        ("kafka.strimzi.io/KafkaTopic", "Unmanaged=True", Progressing),
        ("rabbitmq.com/Queue", "", Unknown),
        ("rabbitmq.com/Queue", "Ready=True", Healthy),
        ("rabbitmq.com/Queue", "Ready=False", Degraded),
        ("beat.k8s.elastic.co/Beat", "", Unknown),
    ]);
}

#[test]
fn phases() {
    for (kind, name, expected) in [
        ("flagger.app/Canary", "Initializing", Unknown),
        ("flagger.app/Canary", "WaitingPromotion", Unknown),
        ("cluster.x-k8s.io/Cluster", "Provisioned", Healthy),
        ("cluster.x-k8s.io/MachineDeployment", "Unknown", Progressing),
        ("cluster.x-k8s.io/MachinePool", "Unknown", Degraded),
        ("cluster.x-k8s.io/MachinePool", "Scaling", Healthy),
        (
            "postgresql.cnpg.io/Cluster",
            "Unable to create required cluster objects",
            Suspended,
        ),
        (
            "postgresql.cnpg.io/Cluster",
            "Cluster is in an unrecoverable state, needs manual intervention",
            Unknown,
        ),
    ] {
        check(kind, &[(phase(name), expected)]);
    }
    check(
        "install.istio.io/IstioOperator",
        &[(json!({"status": "ACTION_REQUIRED"}), Progressing)],
    );
}

#[test]
fn a_pause_does_not_hide_the_status_of_these_kinds() {
    check_with_spec(
        "flagger.app/Canary",
        &json!({"suspend": true}),
        &[(phase("Failed"), Degraded)],
    );
    check_with_spec(
        PROMETHEUS,
        &json!({"paused": true}),
        &[(with("Available=True"), Healthy)],
    );
    let connector = and(
        with("Ready=True"),
        "connectorStatus",
        json!({"connector": {"state": "PAUSED"}}),
    );
    check("kafka.strimzi.io/KafkaConnector", &[(connector, Healthy)]);
    let mut broker = object("rabbitmq.com/RabbitmqCluster", &with("ReconcileSuccess=False"));
    broker.put(
        &["metadata", "labels", "rabbitmq.com/pauseReconciliation"],
        json!("true"),
    );
    assert_eq!(super::assess(&broker).unwrap().status, Degraded);
}

#[test]
fn a_failure_for_an_earlier_generation_is_degraded_and_waited_for() {
    for (kind, failed, ready) in [
        ("cert-manager.io/Issuer", with("Ready=False@1"), with("Ready=True@1")),
        (BUCKET, with("Ready=True Synced=False@1"), with("Ready=True@1")),
        (
            "bitnami.com/SealedSecret",
            stale(with("Synced=False")),
            stale(with("Synced=True")),
        ),
        (
            "kafka.strimzi.io/Kafka",
            stale(with("NotReady=True")),
            stale(with("Ready=True")),
        ),
        (
            "serving.knative.dev/Service",
            stale(with("Ready=False")),
            stale(with("Ready=True")),
        ),
        (
            "helm.toolkit.fluxcd.io/HelmRelease",
            stale(with("Stalled=True")),
            stale(with("Ready=True")),
        ),
        (
            "cluster.x-k8s.io/Machine",
            stale(phase("Failed")),
            stale(phase("Running")),
        ),
        (
            "beat.k8s.elastic.co/Beat",
            stale(json!({"health": "red"})),
            stale(json!({"health": "green"})),
        ),
        (GATEWAY, with("Accepted=False@1"), with("Accepted=True@1")),
    ] {
        assert!(may_recover(&object(kind, &failed)), "{kind}");
        check(kind, &[(failed, Degraded), (ready, Progressing)]);
    }
}

#[test]
fn a_sync_waits_through_a_normal_start_but_not_for_a_final_failure() {
    for (kind, starting, failed) in [
        (
            "cert-manager.io/Certificate",
            "Ready=False:DoesNotExist",
            "Ready=False:DoesNotExist Issuing=False:Failed",
        ),
        ("keda.sh/ScaledJob", "Ready=Unknown", "Ready=False"),
        (
            "karpenter.sh/NodePool",
            "NodeClassReady=False:NodeClassReadinessUnknown",
            "ValidationSucceeded=False",
        ),
        (
            "kafka.strimzi.io/KafkaConnect",
            "NotReady=True:Creating",
            "NotReady=True:InvalidResourceException",
        ),
        (GATEWAY, "Accepted=False:Pending", "Stalled=True"),
    ] {
        let may = |conditions| may_recover(&object(kind, &with(conditions)));
        assert!(may(starting) && !may(failed), "{kind}");
    }
}

#[test]
fn a_gateway_is_judged_before_its_listeners() {
    let gateway = |own| and(with(own), "listeners", json!([with("ResolvedRefs=False")]));
    check(
        GATEWAY,
        &[
            (gateway("Programmed=False"), Progressing),
            (gateway("Programmed=True"), Degraded),
        ],
    );
    let parents = json!({"parents": [with("Accepted=True@2"), with("Accepted=False@1")]});
    check("gateway.networking.k8s.io/GRPCRoute", &[(parents, Degraded)]);
}

#[test]
fn counts_of_nodes_and_machines() {
    let nodes = |available: i64, health: &str| json!({"availableNodes": available, "health": health});
    check_with_spec(
        "elasticsearch.k8s.elastic.co/Elasticsearch",
        &json!({"nodeSets": [{"count": 2}]}),
        &[
            (phase("ApplyingChanges"), Unknown),
            (nodes(1, "red"), Progressing),
            (nodes(2, "red"), Degraded),
            (nodes(2, "yellow"), Progressing),
            (nodes(2, "unknown"), Unknown),
            (nodes(3, "green"), Unknown),
            (and(nodes(2, "green"), "phase", "Stalled"), Unknown),
        ],
    );
    let machines = |healthy: i64| json!({"expectedMachines": 2, "currentHealthy": healthy});
    check(
        "cluster.x-k8s.io/MachineHealthCheck",
        &[
            (json!({"expectedMachines": 2}), Progressing),
            (machines(1), Degraded),
            (machines(2), Healthy),
            (stale(machines(2)), Progressing),
        ],
    );
}

#[test]
fn a_running_spark_application_needs_its_executors() {
    let kind = "sparkoperator.k8s.io/SparkApplication";
    let running = |count: usize| {
        let executors: serde_json::Map<_, _> = (0..count).map(|id| (id.to_string(), json!("RUNNING"))).collect();
        json!({"applicationState": {"state": "RUNNING"}, "executorState": executors})
    };
    let settings = json!({"spark.dynamicAllocation.enabled": "true", "spark.dynamicAllocation.minExecutors": "2", "spark.dynamicAllocation.maxExecutors": "3"});
    for spec in [
        json!({"executor": {"instances": 2}}),
        json!({"dynamicAllocation": {"enabled": true, "minExecutors": 2, "maxExecutors": 3}}),
        json!({"sparkConf": settings}),
    ] {
        check_with_spec(
            kind,
            &spec,
            &[
                (running(1), Progressing),
                (running(2), Healthy),
                (running(4), Progressing),
            ],
        );
    }
    check(
        kind,
        &[
            (running(0), Progressing),
            (json!({"applicationState": {"state": "SUSPENDED"}}), Progressing),
        ],
    );
}

#[test]
fn a_flink_deployment_is_progressing_until_its_spec_is_deployed() {
    let failing = |state: &str| json!({"reconciliationStatus": {"state": state}, "error": "no such jar"});
    check(
        "flink.apache.org/FlinkDeployment",
        &[
            (failing("UPGRADING"), Progressing),
            (failing("DEPLOYED"), Degraded),
            (json!({"lifecycleState": "SUSPENDED"}), Healthy),
        ],
    );
}

#[test]
fn a_rollout_whose_workload_has_no_recorded_generation_is_judged_by_its_phase() {
    let status = and(phase("Healthy"), "workloadObservedGeneration", "1");
    check_with_spec(ROLLOUT, &json!({"workloadRef": {}}), &[(status, Healthy)]);
}

#[test]
fn verdicts_that_differ_from_argo_cd_on_purpose() {
    check(BUCKET, &[(Value::Null, Progressing)]);
    check(
        "helm.toolkit.fluxcd.io/HelmRelease",
        &[(with("Ready=True Released=True TestSuccess=True"), Healthy)],
    );
    let running = |conditions| and(with(conditions), "phase", "Running");
    check(
        "cluster.x-k8s.io/Machine",
        &[(running("Ready=True NodeHealthy=False"), Progressing)],
    );
}
