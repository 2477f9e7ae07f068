//! What counts as a difference: no false drift, and no missed drift.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use coracle_rig::{Output, find_canary, scratch_dir};
use serde_json::{Value, json};

use crate::{
    assertions::{assert_contains, assert_names},
    manifests::{
        RBAC, annotated, bare, config_map, config_map_with, deployment, secret_with, widget_crd_with, with_spec,
    },
    replies::{condition, container, elements},
    world::{CRDS, NO_SCHEDULE, World},
};

/// Pushes, and defines the manual app `shop`.
pub(crate) fn define(world: &World) {
    world.define(&world.manual_app("shop"));
}

/// Pushes, and syncs `shop`.
#[track_caller]
pub(crate) fn ship(world: &World) {
    world.repo.push("change");
    world.coracle("app sync shop");
}

/// Defines `shop`, and syncs it.
#[track_caller]
pub(crate) fn install(world: &World) {
    define(world);
    world.coracle("app sync shop");
}

/// Returns the status after a plain refresh, and asserts this sync status.
#[track_caller]
pub(crate) fn assert_reads(world: &World, verdict: &str) -> Value {
    with_verdict(world, world.refreshed("shop"), verdict)
}

#[track_caller]
fn with_verdict(world: &World, status: Value, verdict: &str) -> Value {
    assert_eq!(
        status["sync"]["status"],
        verdict,
        "{status:#}\n{}",
        world.cli("app diff shop").stdout
    );
    status
}

/// The status after a hard refresh, which dry-runs everything and must find no difference.
#[track_caller]
pub(crate) fn assert_no_drift(world: &World) -> Value {
    with_verdict(world, world.hard_refreshed("shop"), "Synced")
}

/// The diff of a command that must have found one.
#[track_caller]
fn differences(output: Output) -> String {
    assert_eq!(output.code, 1, "{output}");
    output.stdout
}

fn secret(data: Value) -> Value {
    secret_with("login", data)
}

pub(crate) fn live_deployment(world: &World, name: &str) -> Value {
    world.live("apps/v1/deployments", name)
}

fn replicated(image: &str, replicas: u32) -> Value {
    with_spec(deployment("web", image), json!({"replicas": replicas}))
}

fn autoscaler() -> Value {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"scaleTargetRef": target, "minReplicas": 4, "maxReplicas": 9});
    with_spec(bare("autoscaling/v2", "HorizontalPodAutoscaler", "web"), spec)
}

#[test]
fn a_key_dropped_from_string_data_is_named_in_the_diff_and_leaves_the_secret() {
    let world = World::new(NO_SCHEDULE);
    world.write_object(&secret(json!({"user": "CANARY-1", "password": "CANARY-2"})));
    install(&world);
    assert_no_drift(&world);

    world
        .write_object(&secret(json!({"user": "CANARY-1"})))
        .push("drop a key");
    let diff = differences(world.cli("app diff shop"));
    assert!(diff.contains("-  password:") && !diff.contains("-  user:"), "{diff}");
    assert_eq!(find_canary(&diff), None);
    world.coracle("app sync shop");
    assert_eq!(
        world.live("secrets", "login")["data"],
        json!({"user": BASE64_STANDARD.encode("CANARY-1")})
    );
}

#[test]
fn nulls_and_empty_metadata_cause_no_diff_or_write_and_meaningful_empties_are_kept() {
    let world = World::new(NO_SCHEDULE);
    let mut settings = config_map_with("settings", json!({"value": "1"}));
    settings["metadata"] = json!({"name": "settings", "creationTimestamp": null, "annotations": null, "labels": {}});
    let mut web = deployment("web", "shop");
    web["spec"]["template"]["metadata"]["creationTimestamp"] = Value::Null;
    web["spec"]["template"]["spec"]["volumes"] = json!([{"name": "cache", "emptyDir": {}}]);
    web["status"] = json!({});
    let mut policy = bare("networking.k8s.io/v1", "NetworkPolicy", "open");
    policy["spec"] = json!({"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}]}]});
    world.write_object(&settings);
    world.write_object(&web);
    world.write_object(&policy);
    install(&world);
    let (before, writes) = (world.get("configmaps", "settings"), world.writes());

    crate::kinds::assert_no_drift_two_seconds_apart(&world);
    world.coracle("app sync shop");
    assert_eq!((world.get("configmaps", "settings"), world.writes()), (before, writes));
    assert_eq!(
        live_deployment(&world, "web")["spec"]["template"]["spec"]["volumes"][0]["emptyDir"],
        json!({})
    );
    let live = world.live("networking.k8s.io/v1/networkpolicies", "open");
    assert_eq!(live["spec"]["ingress"], policy["spec"]["ingress"]);
}

#[test]
fn an_aggregated_cluster_role_keeps_its_rules_and_its_labels_are_still_compared() {
    let world = World::new(NO_SCHEDULE);
    let name = &world.namespace;
    let role = |name: &str| bare(RBAC, "ClusterRole", name);
    let (mut whole, mut part) = (role(name), role(&format!("{name}-part")));
    whole["aggregationRule"] = json!({"clusterRoleSelectors": [{"matchLabels": {"part-of": name}}]});
    whole["rules"] = json!([]);
    part["metadata"]["labels"] = json!({"part-of": name});
    part["rules"] = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    world.write_object(&whole);
    world.write_object(&part);
    install(&world);
    let path = format!("/apis/{RBAC}/clusterroles/{name}");
    world.kube.wait_for_object(&path, |live| live["rules"] == part["rules"]);
    assert_no_drift(&world);

    whole["metadata"]["labels"] = json!({"team": "red"});
    world.write_object(&whole).push("label");
    let diff = differences(world.cli("app diff shop"));
    // The controller would refill emptied rules too quickly to observe, so check the diff instead.
    assert!(
        diff.contains("team: red") && !diff.lines().any(|line| line.starts_with('-') && line.contains("pods")),
        "{diff}"
    );
    world.coracle("app sync shop");
    let live = world.kube.get(&path).unwrap();
    assert_eq!(live["rules"], part["rules"]);
    assert_eq!(live["metadata"]["labels"]["team"], "red");
}

#[test]
fn an_injected_ca_outlives_a_placeholder_but_not_a_real_ca_in_git() {
    let world = World::new(NO_SCHEDULE);
    let group = world.group();
    let write = |fields: &[&str], bundle: &str| {
        // With one version there is nothing to convert, so the absent Service is never called.
        let client = json!({"service": {"namespace": world.namespace, "name": "absent"}, "caBundle": bundle});
        let mut definition = widget_crd_with(&group, fields);
        definition["spec"]["conversion"] =
            json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}});
        world.write_object(&definition);
    };
    let path = format!("{CRDS}/widgets.{group}");
    let bundle = || world.kube.get(&path).unwrap()["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"].take();
    write(&["count"], "Cg==");
    install(&world);

    let injected = BASE64_STANDARD.encode(world.kube.ca_pem());
    world.kube.patch(
        &path,
        &json!({"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": injected}}}}}),
    );
    assert_no_drift(&world);
    write(&["count", "size"], "Cg==");
    ship(&world);
    assert_eq!(bundle(), injected);

    let real = BASE64_STANDARD.encode(world.kube.ca_pem().repeat(2));
    write(&["count", "size"], &real);
    ship(&world);
    assert_eq!(bundle(), real);
}

#[test]
fn handing_replicas_to_an_autoscaler_never_lowers_the_count() {
    let world = World::new(NO_SCHEDULE);
    world.write_object(&replicated("shop", 4));
    install(&world);
    let before = live_deployment(&world, "web");

    world.write_object(&deployment("web", "shop"));
    world.repo.write("shop/hpa.json", autoscaler().to_string());
    ship(&world);
    assert_no_drift(&world);
    // Even a brief dip would have raised the generation.
    assert_eq!(
        live_deployment(&world, "web")["metadata"]["generation"],
        before["metadata"]["generation"]
    );

    world.write_object(&deployment("web", "shop:2"));
    ship(&world);
    assert_eq!(live_deployment(&world, "web")["spec"]["replicas"], 4);
}

#[test]
fn scaling_is_drift_until_an_autoscaler_targets_the_workload_and_then_a_warning() {
    let world = World::new(NO_SCHEDULE);
    world.write_object(&replicated("shop", 4));
    install(&world);
    world.kubectl("scale deployment web --replicas 2");
    assert_reads(&world, "OutOfSync");
    world.coracle("app sync shop");
    assert_eq!(live_deployment(&world, "web")["spec"]["replicas"], 4);

    world.repo.write("shop/hpa.json", autoscaler().to_string());
    ship(&world);
    world.kubectl("scale deployment web --replicas 7");
    assert_names(
        condition(&assert_reads(&world, "Synced"), "ManifestWarning"),
        &["web", "replicas"],
    );
    world.write_object(&replicated("shop:2", 4));
    ship(&world);
    let live = live_deployment(&world, "web");
    assert_eq!(live["spec"]["replicas"], 7);
    assert_eq!(container(&live)["image"], "shop:2");
}

#[test]
fn a_repeated_env_name_or_port_syncs_as_kubectl_would_with_a_warning() {
    let world = World::new(NO_SCHEDULE);
    let write = |name: &str, image: &str, field: &str, list: Value| {
        let mut workload = deployment(name, image);
        workload["spec"]["template"]["spec"]["containers"][0][field] = list;
        world.write_object(&workload);
    };
    let port =
        |name: &str, number: u16, protocol: &str| json!({"name": name, "containerPort": number, "protocol": protocol});
    let twice = json!([port("http", 8080, "TCP"), port("metrics", 8080, "TCP")]);
    let both = json!([port("tcp", 53, "TCP"), port("udp", 53, "UDP")]);
    world.apply(&world.manual_app("shop"));

    // Creating and updating take different paths.
    for (image, mode) in [("shop:1", "fast"), ("shop:2", "faster")] {
        write(
            "worker",
            image,
            "env",
            json!([{"name": "MODE", "value": "slow"}, {"name": "MODE", "value": mode}]),
        );
        write("gateway", image, "ports", twice.clone());
        write("resolver", image, "ports", both.clone());
        ship(&world);
        let live = |name| container(&live_deployment(&world, name)).clone();
        assert_eq!(live("worker")["env"].as_array().unwrap().last().unwrap()["value"], mode);
        assert_eq!(live("gateway")["ports"], twice);
        assert_eq!(live("gateway")["image"], image);
        assert_eq!(live("resolver")["ports"], both);

        let status = assert_no_drift(&world);
        let conditions = elements(&status["conditions"]);
        let warnings: String = conditions
            .filter(|it| it["type"] == "ManifestWarning")
            .map(Value::to_string)
            .collect();
        assert_names(&warnings, &["worker", "main", "MODE", "gateway", "8080"]);
        assert!(!warnings.contains("resolver"), "{warnings}");
    }
}

#[test]
fn a_defaulted_rolling_update_does_not_block_a_switch_to_recreate() {
    let world = World::new(NO_SCHEDULE);
    let mut web = deployment("web", "shop");
    world.write_object(&web);
    world.write_config_map("a", "old");
    install(&world);
    let before = live_deployment(&world, "web");

    web["spec"]["strategy"] = json!({"type": "Recreate"});
    world.write_object(&web);
    world.write_config_map("a", "new").push("recreate");
    assert_names(&differences(world.cli("app diff shop")), &["+  value: new", "web"]);
    world.coracle("app sync shop");
    let live = live_deployment(&world, "web");
    assert_eq!(live["spec"]["strategy"], json!({"type": "Recreate"}));
    assert_eq!(live["metadata"]["uid"], before["metadata"]["uid"]);
    assert_no_drift(&world);
}

#[test]
fn another_revision_or_a_local_folder_is_compared_without_a_write_or_a_secret_shown() {
    let world = World::new(NO_SCHEDULE);
    let files = |value: &str, password: &str| {
        [
            ("a.yaml", config_map("a", value)),
            ("login.json", secret(json!({"password": password})).to_string()),
        ]
    };
    let commit = |value, password| {
        for (name, text) in files(value, password) {
            world.repo.write(&format!("shop/{name}"), text);
        }
    };
    commit("old", "CANARY-1");
    install(&world);
    let (before, writes) = (world.status("shop"), world.writes());
    world.repo.switch("next");
    commit("new", "CANARY-2");
    let next = world.repo.push("next");

    let dir = scratch_dir("local");
    let local = |files: &[(&str, String)]| {
        for (name, text) in files {
            std::fs::write(dir.path().join(name), text).unwrap();
        }
        world
            .serve
            .cli(&["app", "diff", "shop", "--local", dir.path().to_str().unwrap()])
    };
    let revision = |name: &str| world.cli(&format!("app diff shop --revision {name}"));
    assert_eq!(
        [revision("main").success(), local(&files("old", "CANARY-1")).success()],
        ["", ""]
    );
    for output in [
        revision("next"),
        revision(&next.commit),
        local(&files("new", "CANARY-2")),
    ] {
        let diff = differences(output);
        assert_names(&diff, &["-  value: old", "+  value: new", "+  password:"]);
        assert_eq!(find_canary(&diff), None);
    }
    let broken = [(
        "broken.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata: [\n".to_owned(),
    )];
    for (output, name) in [
        (revision("no-such-branch"), "no-such-branch"),
        (local(&broken), "broken.yaml"),
    ] {
        assert!(output.code == 2 && output.stderr.contains(name), "{output}");
    }

    assert_eq!(world.status("shop")["sync"], before["sync"]);
    assert_eq!(world.writes(), writes);
    let stored = crate::store::readable(world.serve.data_dir()) + &world.serve.log();
    assert_eq!(find_canary(&stored), None);
}

#[test]
fn a_restart_is_no_drift_and_a_port_that_was_changed_by_hand_is() {
    let world = World::new(NO_SCHEDULE);
    let mut service = bare("v1", "Service", "web");
    service["spec"] = json!({"selector": {"app": "web"}, "ports": [{"name": "http", "port": 80}]});
    world.write_object(&deployment("web", "shop"));
    world.repo.write("shop/service.json", service.to_string());
    install(&world);

    world.kubectl("rollout restart deployment web");
    let restarted = live_deployment(&world, "web")["spec"]["template"].take();
    assert_no_drift(&world);

    world.kubectl(r#"patch service web --type json -p [{"op":"replace","path":"/spec/ports/0/port","value":8081}]"#);
    assert_contains(&differences(world.cli("app diff shop")), "web");
    world.coracle("app sync shop");
    assert_reads(&world, "Synced");
    assert_eq!(live_deployment(&world, "web")["spec"]["template"], restarted);
    let ports = world.live("services", "web")["spec"]["ports"].take();
    assert_eq!(
        ports,
        json!([{"name": "http", "port": 80, "targetPort": 80, "protocol": "TCP"}])
    );
}

#[test]
fn replicas_return_to_what_git_says_when_the_autoscaler_goes() {
    let world = World::new(NO_SCHEDULE);
    world.write_object(&replicated("shop", 2));
    world.repo.write("shop/scaler.json", autoscaler().to_string());
    let mut app = world.app("shop");
    app["spec"]["syncPolicy"]["automated"]["selfHeal"] = false.into();
    world.deploy(&app);
    world.kubectl("scale deployment web --replicas 3");
    assert_reads(&world, "Synced");
    world.repo.remove("shop/scaler.json");
    world.push();
    world.wait_for_object("apps/v1/deployments", "web", |web| web["spec"]["replicas"] == 2);
}

#[test]
fn the_manual_sync_that_prunes_an_autoscaler_restores_replicas_or_leaves_the_app_out_of_sync() {
    let world = World::new(NO_SCHEDULE);
    let replicas = || live_deployment(&world, "web")["spec"]["replicas"].take();
    let scale_and_prune = |scaler: String| {
        world.repo.write("shop/hpa.json", scaler);
        ship(&world);
        world.kubectl("scale deployment web --replicas 5");
        assert_reads(&world, "Synced");
        world.repo.remove("shop/hpa.json");
        world.push();
        world.coracle("app sync shop --prune");
    };
    world.write_object(&replicated("shop", 2));
    install(&world);
    scale_and_prune(autoscaler().to_string());
    assert_eq!(replicas(), 2);
    assert_reads(&world, "Synced");

    // This autoscaler still exists when the workload is applied.
    scale_and_prune(annotated(autoscaler(), &[("sync-options", "PruneLast=true")]));
    assert_eq!(replicas(), 5);
    assert_reads(&world, "OutOfSync");
}
