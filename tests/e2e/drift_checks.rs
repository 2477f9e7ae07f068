//! Which apps a cluster's drift check wakes, and how many requests it makes.

use std::collections::BTreeSet;

use coracle_protocol::{ClusterKey, Subject};
use coracle_rig::{Measured, Usage, Workload};
use serde_json::{Value, json};

use crate::{
    assertions::assert_contains,
    counts::with_workload,
    manifests::{bare, config_map, config_map_with, defined, in_project, with_destination_namespace, with_spec},
    replies::time,
};

const AUTOSCALERS: &str = "horizontalpodautoscalers";

fn cluster() -> Subject {
    Subject::Cluster(ClusterKey::of_default())
}

/// Measures one drift check, and the steps of the apps that it wakes.
fn drift_check(work: &Workload<'_>) -> Measured {
    work.measure(|| work.cloud.wake(&[cluster()]))
}

/// Runs a drift check that must wake no app. Returns its number of requests to the cluster, and the verbs of those for
/// this resource.
#[track_caller]
fn quiet_check(work: &Workload<'_>, resource: &str) -> (usize, String) {
    let Measured { usage, cluster, .. } = drift_check(work);
    assert_eq!((usage.apps_written(), usage.queue_sends), (BTreeSet::new(), 0));
    let requests = cluster.iter().filter(|request| request.resource == resource);
    let verbs: Vec<_> = requests.map(|request| request.verb.as_str()).collect();
    (cluster.len(), verbs.join(" "))
}

fn autoscalers_path(work: &Workload<'_>) -> String {
    format!("/apis/autoscaling/v2/namespaces/{}/{AUTOSCALERS}", work.namespace)
}

/// The rig runs no autoscaler controller, so the tests write the status.
fn set_status(work: &Workload<'_>, name: &str, status: &Value) {
    let path = format!("{}/{name}/status", autoscalers_path(work));
    work.cluster.kube.patch(&path, &json!({"status": status}));
}

fn load(percent: u32) -> Value {
    let cpu = json!({"name": "cpu", "current": {"averageUtilization": percent}});
    json!({"currentMetrics": [{"type": "Resource", "resource": cpu}]})
}

fn able_to_scale(status: &str, reason: &str) -> Value {
    json!({"conditions": [{"type": "AbleToScale", "status": status, "reason": reason}]})
}

/// Deploys apps that each have a workload and a Healthy autoscaler.
fn deploy_autoscaled(work: &Workload<'_>, names: &[&str]) {
    for name in names {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
        let spec = json!({"scaleTargetRef": target, "maxReplicas": 9});
        let autoscaler = with_spec(bare("autoscaling/v2", "HorizontalPodAutoscaler", name), spec);
        // The autoscaler is Healthy before its app adopts it, so that the app does not keep polling it.
        work.cluster.kube.create(&autoscalers_path(work), &autoscaler);
        set_status(work, name, &able_to_scale("True", "ReadyForNewScale"));
        work.write(name, name, 0, 0);
        work.repo
            .write(&format!("apps/{name}/autoscaler.json"), autoscaler.to_string());
    }
    work.deploy(&names.iter().map(|name| work.app(name)).collect::<Vec<_>>());
}

fn health(work: &Workload<'_>, app: &str) -> Value {
    work.cloud.status(app)["health"]["status"].take()
}

#[test]
fn an_autoscalers_status_wakes_its_app_only_if_its_health_changes() {
    with_workload(|work| {
        let names = ["a", "b", "c"];
        deploy_autoscaled(work, &names);
        // Three requests are for discovery, one for the cluster's identity, two for the control namespace, and one for
        // each of the five kinds.
        assert_eq!(quiet_check(work, AUTOSCALERS), (11, "list".into()));

        // The first check finds new versions in the metadata. The later ones list whole objects at once.
        for (percent, requests, verbs) in [(10, 12, "list list"), (20, 11, "list"), (30, 11, "list")] {
            for name in names {
                set_status(work, name, &load(percent));
            }
            assert_eq!(quiet_check(work, AUTOSCALERS), (requests, verbs.into()));
        }

        // The check reads its inbox, five keys of subscriptions, its state, the cluster's circuit breaker, definition
        // and identity, five kinds of settings and the list of clusters. It takes its lease, saves, and releases it.
        let usage = drift_check(work).usage;
        assert!(usage.table_requests <= 19, "{:?}", usage.reads_by_key);

        set_status(work, "b", &able_to_scale("False", "FailedGetScale"));
        assert_eq!(drift_check(work).usage.apps_written(), ["b"].into());
        assert_eq!(names.map(|name| health(work, name)), ["Healthy", "Degraded", "Healthy"]);

        let path = format!("{}/c", autoscalers_path(work));
        work.cluster.kube.patch(&path, &json!({"spec": {"maxReplicas": 5}}));
        assert_eq!(drift_check(work).usage.apps_written(), ["c"].into());
        assert_eq!(work.cluster.kube.get(&path).unwrap()["spec"]["maxReplicas"], 9);
    });
}

#[test]
fn the_status_of_a_deployment_whose_replicas_are_left_to_an_autoscaler_wakes_no_app() {
    with_workload(|work| {
        deploy_autoscaled(work, &["shop"]);
        let [_, _, mut deployment, _] = coracle_rig::unit("shop", 0, 0);
        deployment["spec"]["replicas"] = 2.into();
        work.repo
            .write("apps/shop/shop-Deployment.yaml", deployment.to_string());
        work.push();
        work.quieten();
        let conditions = work.cloud.status("shop")["conditions"].to_string();
        assert_contains(&conditions, "left to its autoscaler");

        let path = format!("/apis/apps/v1/namespaces/{}/deployments/shop/status", work.namespace);
        work.cluster
            .kube
            .patch(&path, &json!({"status": {"collisionCount": 1}}));
        quiet_check(work, "deployments");
        assert_eq!(quiet_check(work, "deployments"), (11, "list".into()));
    });
}

#[test]
fn a_health_script_decides_whether_a_status_change_matters() {
    with_workload(|work| {
        let script = "local metrics = obj.status.currentMetrics
            local is_busy = metrics ~= nil and metrics[1].resource.current.averageUtilization > 90
            return {status = is_busy and 'Degraded' or 'Healthy', message = 'scripted'}";
        let data = json!({"resource.customizations.health.autoscaling_HorizontalPodAutoscaler": script});
        work.cloud.apply(&[config_map_with("argocd-cm", data)]);
        deploy_autoscaled(work, &["shop"]);

        set_status(work, "shop", &load(50));
        assert_eq!(quiet_check(work, AUTOSCALERS), (12, "list get".into()));

        set_status(work, "shop", &load(95));
        assert_eq!(drift_check(work).usage.apps_written(), ["shop"].into());
        assert_eq!(health(work, "shop"), "Degraded");
    });
}

#[test]
fn editing_a_project_wakes_only_its_apps_and_those_that_inherit_from_it() {
    with_workload(|work| {
        let project = |name: &str, description: &str| {
            let anywhere = json!([{"server": "*", "namespace": "*"}]);
            let spec = json!({"description": description, "sourceRepos": ["*"], "destinations": anywhere});
            let mut project = defined("AppProject", name, spec);
            project["metadata"]["labels"] = json!({"team": name});
            project
        };
        let globals = "- {projectName: base, labelSelector: {matchLabels: {team: red}}}";
        work.cloud
            .apply(&[config_map_with("argocd-cm", json!({"globalProjects": globals}))]);
        work.cloud
            .apply(&["base", "blue", "red"].map(|name| project(name, "first")));
        work.deploy(&["blue", "red"].map(|name| {
            work.write(name, name, 0, 0);
            in_project(work.app(name), name)
        }));

        for (edited, woken) in [("blue", "blue"), ("base", "red")] {
            let usage = work.measure(|| work.cloud.apply(&[project(edited, "second")])).usage;
            assert_eq!(usage.apps_written(), [woken].into());
            assert_eq!(quiet_check(work, "deployments"), (10, "list".into()));
        }
    });
}

/// Returns the read units and the write units for the shards of the drift check's result.
fn shard_units(usage: &Usage) -> [usize; 2] {
    let key = format!("chunk#{}", cluster());
    [&usage.reads_by_key, &usage.writes_by_key].map(|units| units.get(&key).copied().unwrap_or_default())
}

#[test]
fn one_app_of_a_large_cluster_needs_only_its_own_shard_of_the_result() {
    with_workload(|work| {
        let names: Vec<_> = (0..260).map(|number| format!("web-{number}")).collect();
        for name in &names {
            work.repo.write(&format!("apps/{name}/map.yaml"), config_map(name, "1"));
        }
        work.write("web-0", "web-0", 0, 0);
        work.deploy(&names.iter().map(|name| work.app(name)).collect::<Vec<_>>());

        let idle = work.round();
        assert_eq!(shard_units(&idle.usage), [0, 0]);
        // Each of the two full shards has about 5 KB, which is two read units or six write units.
        for name in &names[..8] {
            let get = work.measure(|| {
                let status = work.cloud.status(name);
                assert!(
                    time(&status["reconciledAt"]).as_second() >= idle.start.as_second(),
                    "{status:#}"
                );
            });
            let [reads, _] = shard_units(&get.usage);
            assert!((1..=2).contains(&reads), "{reads} read units");
        }

        let account = format!("/api/v1/namespaces/{}/serviceaccounts/web-0", work.namespace);
        work.cluster.kube.delete(&account);
        let usage = drift_check(work).usage;
        assert_eq!(usage.apps_written(), ["web-0"].into());
        // One shard is written, and the one that it replaces gets a TTL.
        let [_, writes] = shard_units(&usage);
        assert!((1..=14).contains(&writes), "{writes} write units");
    });
}

#[test]
fn a_drift_check_reads_the_definitions_of_a_parents_children_and_no_others() {
    with_workload(|work| {
        for name in ["child", "other"] {
            work.write(name, name, 0, 0);
        }
        work.repo.write("apps/root/child.json", work.app("child").to_string());
        let root = with_destination_namespace(work.app("root"), "argocd");
        work.deploy(&[root, work.app("other")]);

        let usage = drift_check(work).usage;
        let by_key = usage.reads_by_key.iter();
        let of_definitions = by_key.filter(|(key, _)| key.starts_with("definition#app#"));
        let units: usize = of_definitions.map(|(_, units)| units).sum();
        assert_eq!((units, usage.saves.len()), (1, 0), "{:?}", usage.reads_by_key);
    });
}
