//! Work that was interrupted, by a dead process or by a change in the cluster, is finished.

use std::net::TcpListener;

use coracle_rig::{Port, wait_for};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    diffs::install,
    manifests::bare,
    policy::edit_by_hand,
    replies::history_len,
    world::{NO_SCHEDULE, World},
};

const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

/// An admission webhook that never answers, and so keeps a ConfigMap's creation in flight.
struct Hold {
    listener: TcpListener,
    _port: Port,
}

impl Hold {
    fn new(world: &World, name: &str) -> Self {
        let port = Port::reserve();
        let mut hook = bare(
            "admissionregistration.k8s.io/v1",
            "ValidatingWebhookConfiguration",
            &world.namespace,
        );
        hook["webhooks"] = json!([{
            "name": "hold.example.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
            "clientConfig": {"url": format!("https://{}", port.address())},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": world.namespace}},
            "matchConditions": [{"name": "held", "expression":
                format!("object.metadata.name == 'probe' || (object.metadata.name == '{name}' && !request.dryRun)")}],
        }]);
        world.kube.create(WEBHOOKS, &hook);
        let probe = world.path("configmaps", "?dryRun=All");
        wait_for("the webhook to be called", || {
            world
                .kube
                .request(Method::POST, &probe, Some(&bare("v1", "ConfigMap", "probe")))
                .0
                == 500
        });
        let listener = TcpListener::bind(port.address()).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { listener, _port: port }
    }

    fn end(self, world: &World) {
        world.kube.delete(&format!("{WEBHOOKS}/{}", world.namespace));
        drop(self);
    }
}

#[test]
fn objects_that_change_between_the_comparison_and_their_wave_are_read_again() {
    let world = World::new(NO_SCHEDULE);
    for name in ["deleted", "edited"] {
        world.write_config_map(name, "git");
    }
    install(&world);
    for name in ["deleted", "edited"] {
        edit_by_hand(&world, name, "by-hand");
    }
    world.write_marker_in_wave("early", "-1");
    let push = world.repo.push("second");
    let hold = Hold::new(&world, "early");

    world.coracle("app sync shop --async");
    let held = wait_for("the first wave's write", || hold.listener.accept().ok());
    world.kubectl("delete configmap deleted");
    world.kubectl("label configmap edited again=hand");
    hold.end(&world);
    drop(held);
    assert_eq!(world.synced("shop", &push)["operationState"]["phase"], "Succeeded");
    for (name, labels) in [("deleted", Value::Null), ("edited", json!({"again": "hand"}))] {
        let live = world.live("configmaps", name);
        assert_eq!(live["data"]["value"], "git");
        assert_eq!(live["metadata"]["labels"], labels);
    }
}

#[test]
fn serve_killed_in_the_middle_of_a_write_finishes_the_same_sync_when_started_again() {
    let mut world = World::new(&[("CORACLE_LEASE", "10s"), NO_SCHEDULE[0]]);
    for (wave, name) in ["first", "second", "third"].into_iter().enumerate() {
        world.write_marker_in_wave(name, &wave.to_string());
    }
    let push = world.repo.push("first");

    let hold = Hold::new(&world, "second");
    world.apply(&world.app("shop"));
    let held = wait_for("the second wave's write", || hold.listener.accept().ok());
    let operation = world.status("shop")["operationState"].take();
    world.serve.kill();
    assert_eq!(operation["phase"], "Running");
    assert_eq!(
        world.config_maps_exist(["first", "second", "third"]),
        [true, false, false]
    );
    drop(held);
    hold.end(&world);

    world.serve.restart();
    let status = world.synced("shop", &push);
    assert_eq!(status["operationState"]["id"], operation["id"]);
    assert_eq!(status["operationState"]["phase"], "Succeeded");
    assert_eq!(history_len(&status), 1);
    assert!(world.value("third").is_some());
}
