//! Admission control that is slow, or that refuses a commit which also changes the rule.

use std::net::TcpListener;

use coracle_rig::{Port, wait_for};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    diffs::{install, ship},
    manifests::{bare, config_map_with, patched, with_spec},
    world::{NO_SCHEDULE, World},
};

const API: &str = "admissionregistration.k8s.io/v1";

fn config_maps_of(world: &World, rules_field: &str) -> Value {
    json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": world.namespace}},
        rules_field: [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE", "UPDATE"]}],
    })
}

fn webhook(world: &World, name: &str, port: &Port) -> Value {
    let client = json!({"url": format!("https://{}", port.address())});
    let settings = json!({"name": format!("{name}.example.test"), "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": client});
    patched(config_maps_of(world, "rules"), settings)
}

/// Writes a policy or a binding that is named after the world's namespace.
fn write_admission(world: &World, kind: &str, spec: Value) {
    let object = with_spec(bare(API, kind, &world.namespace), spec);
    world.repo.write(&format!("shop/{kind}.json"), object.to_string());
}

fn wait_until_refused(world: &World, value: &str) {
    let path = format!("/api/v1/namespaces/{}/configmaps?dryRun=All", world.namespace);
    let map = config_map_with("probe", json!({"value": value}));
    wait_for("the rule to be in force", || {
        world.kube.request(Method::POST, &path, Some(&map)).0 >= 400
    });
}

#[test]
fn one_sync_removes_a_dead_webhook_and_changes_what_it_blocks() {
    let world = World::new(NO_SCHEDULE);
    let closed = Port::reserve();
    let mut configuration = bare(API, "ValidatingWebhookConfiguration", &world.namespace);
    configuration["webhooks"] = json!([webhook(&world, "dead", &closed)]);
    world.repo.write("shop/webhook.json", configuration.to_string());
    world.write_config_map("a", "1");
    install(&world);
    wait_until_refused(&world, "2");
    world.repo.remove("shop/webhook.json");
    world.write_config_map("a", "2").push("change");
    world.coracle("app sync shop --prune");
    world.assert_value("a", "2");
}

#[test]
fn one_sync_loosens_a_policy_and_makes_use_of_it() {
    let world = World::new(NO_SCHEDULE);
    let allow = |limit: &str, reason: &str| {
        let validation =
            json!({"expression": format!("int(object.data.?value.orValue('0')) <= {limit}"), "reason": reason});
        let spec = json!({"matchConstraints": config_maps_of(&world, "resourceRules"), "validations": [validation]});
        write_admission(&world, "ValidatingAdmissionPolicy", spec);
        world.write_config_map("a", limit);
    };
    let spec = json!({"policyName": world.namespace, "validationActions": ["Deny"]});
    write_admission(&world, "ValidatingAdmissionPolicyBinding", spec);
    allow("1", "Invalid");
    install(&world);
    // The first refusal is a 422, and the second a 403.
    for limit in ["2", "3"] {
        wait_until_refused(&world, limit);
        allow(limit, "Forbidden");
        ship(&world);
        world.assert_value("a", limit);
    }
}

#[test]
fn one_sync_raises_a_policys_parameter_and_makes_use_of_it() {
    let world = World::new(NO_SCHEDULE);
    let rule = "object.metadata.name == 'limit' || int(object.data.?value.orValue('0')) <= int(params.data.value)";
    let policy = json!({
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "matchConstraints": config_maps_of(&world, "resourceRules"),
        "validations": [{"expression": rule}],
    });
    let parameter = json!({"name": "limit", "namespace": world.namespace, "parameterNotFoundAction": "Allow"});
    let binding = json!({"policyName": world.namespace, "paramRef": parameter, "validationActions": ["Deny"]});
    write_admission(&world, "ValidatingAdmissionPolicy", policy);
    write_admission(&world, "ValidatingAdmissionPolicyBinding", binding);
    let write = |value: &str| {
        world.write_config_map("limit", value);
        world.write_config_map("a", value);
    };
    write("1");
    install(&world);
    wait_until_refused(&world, "2");
    write("2");
    ship(&world);
    world.assert_value("a", "2");
}

#[test]
fn one_sync_raises_a_quota_and_makes_use_of_it() {
    let world = World::new(NO_SCHEDULE);
    let write_quota = |most: &str| {
        let spec = json!({"hard": {"secrets": most}});
        world.write_object(&with_spec(bare("v1", "ResourceQuota", "counts"), spec));
    };
    write_quota("0");
    install(&world);
    world.wait_for_object("resourcequotas", "counts", |live| live["status"]["used"].is_object());
    write_quota("1");
    world.write_object(&bare("v1", "Secret", "a"));
    ship(&world);
    assert!(world.get("secrets", "a").is_some());
}

#[test]
fn one_sync_hands_a_node_port_from_one_service_to_another() {
    let world = World::new(NO_SCHEDULE);
    // The server assigns ports below 30086 only when it has run out of others.
    let write = |name: &str, port: u16| {
        let spec = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]});
        world.write_object(&with_spec(bare("v1", "Service", name), spec));
    };
    write("old", 30071);
    install(&world);
    write("old", 30072);
    write("new", 30071);
    ship(&world);
    assert_eq!(world.live("services", "new")["spec"]["ports"][0]["nodePort"], 30071);
}

#[test]
fn a_slow_webhook_that_fails_open_is_waited_for() {
    let world = World::new(NO_SCHEDULE);
    let port = Port::reserve();
    let silent = TcpListener::bind(port.address()).unwrap();
    silent.set_nonblocking(true).unwrap();
    // Mutating webhooks are called in turn, so each request takes 16 seconds.
    let slow = |name| {
        let only_ours = json!([{"name": "ours", "expression": "object.metadata.name != 'kube-root-ca.crt'"}]);
        patched(
            webhook(&world, name, &port),
            json!({"failurePolicy": "Ignore", "timeoutSeconds": 8, "matchConditions": only_ours}),
        )
    };
    let mut configuration = bare(API, "MutatingWebhookConfiguration", &world.namespace);
    configuration["webhooks"] = json!([slow("first"), slow("second")]);
    world.kubectl_apply("", &configuration);
    let path = format!("/api/v1/namespaces/{}/configmaps?dryRun=All", world.namespace);
    let probe = ["create", "--raw", &path, "--request-timeout=1s", "-f", "-"];
    wait_for("the webhook to be called", || {
        // The probe's own result does not matter. At its timeout, the server may answer or reset the stream.
        world
            .kube
            .kubectl_with_stdin(&probe, &bare("v1", "ConfigMap", "probe").to_string());
        silent.accept().is_ok()
    });
    world.write_config_map("a", "1");
    world.deploy_app("shop");
    world.assert_value("a", "1");
}
