//! Work that a dead process left behind is finished.

use std::net::TcpListener;

use coracle_rig::{Port, wait_for};
use reqwest::Method;
use serde_json::json;

use crate::world::{World, annotated, bare};

#[test]
fn serve_killed_in_the_middle_of_a_write_finishes_the_same_sync_when_started_again() {
    let mut world = World::new(&[("CORACLE_LEASE", "10s"), ("CORACLE_DRIFT_INTERVAL", "1h")]);
    for (wave, name) in ["first", "second", "third"].into_iter().enumerate() {
        let object = annotated(bare("v1", "ConfigMap", name), &[("sync-wave", &wave.to_string())]);
        world.repo.write(&format!("shop/{name}.json"), object);
    }
    let push = world.repo.push("first");

    // An admission webhook that never answers holds the second wave's write in the air.
    let (port, hooks) = (Port::reserve(), "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations");
    let mut hook = bare("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", &world.namespace);
    hook["webhooks"] = json!([{
        "name": "hold.example.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
        "clientConfig": {"url": format!("https://{}", port.address())},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": world.namespace}},
        "matchConditions": [{"name": "held", "expression":
            "object.metadata.name == 'probe' || (object.metadata.name == 'second' && !request.dryRun)"}],
    }]);
    world.kube.create(hooks, &hook);
    let probe = format!("/api/v1/namespaces/{}/configmaps?dryRun=All", world.namespace);
    wait_for("the webhook to be called", || {
        world.kube.request(Method::POST, &probe, Some(&bare("v1", "ConfigMap", "probe"))).0 == 500
    });
    let listener = TcpListener::bind(port.address()).unwrap();
    listener.set_nonblocking(true).unwrap();

    world.apply(&world.app("shop"));
    let held = wait_for("the second wave's write", || listener.accept().ok());
    let operation = world.status("shop")["operationState"].take();
    world.serve.kill();
    assert_eq!(operation["phase"], "Running");
    assert_eq!(["first", "second", "third"].map(|name| world.value(name).is_some()), [true, false, false]);
    drop((held, listener));
    world.kube.delete(&format!("{hooks}/{}", world.namespace));

    world.serve.restart();
    let status = world.synced("shop", &push);
    assert_eq!(
        (&status["operationState"]["id"], &status["operationState"]["phase"]),
        (&operation["id"], &json!("Succeeded"))
    );
    assert_eq!(status["history"].as_array().unwrap().len(), 1);
    assert!(world.value("third").is_some());
}
