//! Health from scripts and standard conditions, and the waves that wait for it.

use std::time::{Duration, Instant};

use coracle_rig::wait_for;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    assertions::{assert_condition, assert_contains, assert_names},
    hooks::{ended, waits_for},
    manifests::{bare, deployment, folder_with, schemaless_crd, with_annotation},
    replies::{condition, element_named, message},
    world::{CRDS, NO_SCHEDULE, QUICK_SCHEDULE, World},
};

const PROMETHEUS_SCRIPT: &str = r#"
local annotations = obj.metadata.annotations or {}
if annotations["example.test/skip-health-check"] == "true" then
  return {status = "Healthy", message = "told to skip"}
end
return {status = "Progressing", message = "no replica has reported"}
"#;

fn install(world: &World, group: &str, kind: &str, plural: &str) {
    let (code, answer) = world
        .kube
        .request(Method::POST, CRDS, Some(&schemaless_crd(group, kind, plural)));
    assert!([201, 409].contains(&code), "{answer}");
    wait_for("the kind to be served", || {
        world.kube.get(&world.path(&format!("{group}/v1/{plural}"), ""))
    });
}

/// The Widget `gadget`, in a group of its own.
fn widget_world() -> World {
    let world = World::new(NO_SCHEDULE);
    let group = world.group();
    install(&world, &group, "Widget", "widgets");
    world.write_object(&bare(&format!("{group}/v1"), "Widget", "gadget"));
    world
}

fn configure(world: &World, kind: &str, script: &str) {
    let key = format!("resource.customizations.health.{kind}");
    world.apply_settings("argocd-cm", json!({key: script}));
}

fn health_of<'a>(status: &'a Value, name: &str) -> &'a Value {
    &element_named(&status["resources"], name)["health"]
}

#[test]
fn a_users_script_passes_a_prometheus_told_to_skip_and_holds_another_until_the_deadline() {
    let world = World::new(NO_SCHEDULE);
    install(&world, "monitoring.coreos.com", "Prometheus", "prometheuses");
    configure(&world, "monitoring.coreos.com_Prometheus", PROMETHEUS_SCRIPT);
    let prometheus = bare("monitoring.coreos.com/v1", "Prometheus", "metrics");
    world.write_annotated(prometheus.clone(), &[("example.test/skip-health-check", "true")]);
    world.write_marker_in_wave("later", "1");
    let status = world.deploy(&with_annotation(world.app("shop"), "coracle/sync-timeout", "8s"));
    assert_eq!(
        health_of(&status, "metrics"),
        &json!({"status": "Healthy", "message": "told to skip"})
    );
    assert_eq!(status["health"]["status"], "Healthy");

    world.write_object(&prometheus);
    world.write_marker_in_wave("never", "1");
    world.push();
    let status = world.wait_for_reason("shop", "TimedOut");
    assert_names(message(&status), &["metrics", "no replica has reported"]);
    assert_eq!(health_of(&status, "metrics")["status"], "Progressing");
    assert_eq!(world.value("never"), None);
}

#[test]
fn a_deployment_that_loses_its_pods_after_its_sync_stops_being_healthy_at_a_drift_check() {
    let world = World::new(QUICK_SCHEDULE);
    world.write_object(&deployment("web", "shop"));
    world.deploy_app("shop");
    let healthy = world.wait("shop", "Healthy", |status| status["health"]["status"] == "Healthy");
    world.wait("shop", "a quiet round", |status| {
        status["reconciledAt"] != healthy["reconciledAt"]
    });

    // The quota keeps the Pod from being replaced.
    world.kubectl("create quota none --hard=pods=0");
    world.wait_for_object("resourcequotas", "none", |quota| quota["status"]["hard"]["pods"] == "0");
    world.kubectl("delete pods --all");
    let status = world.wait("shop", "the loss to show", |status| {
        ["Progressing", "Degraded"]
            .iter()
            .any(|word| status["health"]["status"] == *word)
    });
    assert_contains(status["health"]["message"].as_str().unwrap(), "web");
    assert_eq!(status["operationState"]["id"], healthy["operationState"]["id"]);
}

#[test]
fn a_folder_of_scripts_is_stored_and_a_configured_script_that_fails_gives_its_line() {
    let world = widget_world();
    let group = world.group();
    world.write_object(&deployment("web", "shop"));
    world.deploy_app("shop");
    let script = r#"return {status = "Suspended", message = string.upper(obj.kind)}"#;
    let scripts = folder_with(&[(&format!("{group}/Widget/health.lua"), script)]);
    world
        .serve
        .cli(&["apply", "--scripts", scripts.path().to_str().unwrap()])
        .success();
    assert_eq!(
        health_of(&world.refreshed("shop"), "gadget"),
        &json!({"status": "Suspended", "message": "WIDGET"})
    );

    // The blank lines give the error a line number that appears nowhere else in the message.
    configure(
        &world,
        &format!("{group}_Widget"),
        &format!("{}return obj.status.absent.field", "\n".repeat(736)),
    );
    world.refreshed("shop");
    let status = world.wait("shop", "the rest to be judged", |status| {
        health_of(status, "web")["status"] == "Healthy"
    });
    let health = health_of(&status, "gadget");
    assert!(
        health["status"] == "Unknown" && health["message"].as_str().unwrap().contains("737"),
        "{status:#}"
    );
    assert_eq!(
        [&status["health"]["status"], &status["sync"]["status"]],
        ["Unknown", "Synced"]
    );
}

#[test]
fn a_custom_object_with_standard_conditions_holds_its_wave_until_it_is_ready() {
    let world = widget_world();
    world.write_marker_in_wave("later", "1");
    let push = world.repo.push("first");
    world.apply(&world.app("shop"));
    let path = world.widget_path("v1", "gadget");
    let report = |ready: &str, message: &str| {
        let conditions = json!([{"type": "Ready", "status": ready, "reason": "Working", "message": message}]);
        world.kube.patch(
            &format!("{path}/status"),
            &json!({"status": {"conditions": conditions}}),
        );
    };
    world.kube.wait_for_object(&path, |_| true);
    report("False", "warming up");
    assert!(message(&waits_for(&world, "warming up")).contains("gadget"));
    assert_eq!(world.value("later"), None);

    report("True", "warm");
    let status = world.synced("shop", &push);
    assert_eq!(health_of(&status, "gadget")["status"], "Healthy");
    assert_eq!(condition(&status, "SyncWarning"), "");
    assert!(world.value("later").is_some());
}

#[test]
fn a_custom_object_that_never_gets_a_status_passes_after_twenty_seconds_with_a_warning() {
    let world = widget_world();
    world.write_marker_in_wave("later", "1");
    let start = Instant::now();
    let status = world.deploy_app("shop");
    // Kubernetes keeps whole seconds.
    assert!(start.elapsed() >= Duration::from_secs(19), "{:?}", start.elapsed());
    assert_condition(&status, "SyncWarning", "gadget");
    assert!(world.value("later").is_some());
}

#[test]
fn an_object_whose_health_is_ignored_holds_neither_its_wave_nor_the_apps_health() {
    let world = World::new(NO_SCHEDULE);
    world.write_annotated(deployment("web", "never-start"), &[("ignore-healthcheck", "true")]);
    world.write_marker_in_wave("later", "1");
    world.deploy_app("shop");
    let status = ended(&world);
    assert_eq!(
        [&status["operationState"]["phase"], &status["health"]["status"]],
        ["Succeeded", "Healthy"]
    );
    assert!(world.value("later").is_some());
    assert!(world.live("apps/v1/deployments", "web")["status"]["availableReplicas"].is_null());
}
