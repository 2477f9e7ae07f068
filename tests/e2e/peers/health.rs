//! Both tools give the same object the same health.

use coracle_rig::poll_server;
use serde_json::{Value, json};

use super::{
    both::Both,
    inputs::{self, Input, Observation},
};
use crate::manifests::patched;

const APP: &str = "health";

fn health_in(status: &Value, name: &str) -> Observation {
    let mut resources = status["resources"].as_array().into_iter().flatten();
    let Some(resource) = resources.find(|resource| resource["name"] == name) else {
        return Observation::error("the app does not list the object".to_owned());
    };
    let health = &resource["health"];
    Observation {
        result: health["status"].as_str().unwrap_or("none").into(),
        message: health["message"].as_str().unwrap_or_default().to_owned(),
    }
}

/// Writes a custom resource's status in both clusters, as its controller would.
fn write_status(both: &Both, input: &Input<Value>) {
    let [api, kind] = ["apiVersion", "kind"].map(|field| input.given[field].as_str().unwrap().to_lowercase());
    let path = format!("/apis/{api}/namespaces/{APP}/{kind}s/{}", input.name);
    for kube in both.clusters() {
        kube.patch(&path, &json!({"status": input.given["status"]}));
    }
}

#[test]
#[ignore = "it starts Argo CD: run `make test-peers`"]
fn both_tools_report_the_same_health() {
    let both = Both::new();
    let repo = &both.world.repo;
    let inputs = inputs::read::<Value>("health", repo.url());
    for input in &inputs {
        let named = json!({"metadata": {"name": input.name}, "status": null});
        both.world.write_json_in(APP, &patched(input.given.clone(), named));
    }
    let commit = repo.push("first").commit;
    both.create_app(APP, json!({}));
    both.sync(APP, &commit).success();
    both.argo_cd.wait_for_sync(APP, &commit);
    for input in inputs.iter().filter(|input| input.given["status"].is_object()) {
        write_status(&both, input);
    }

    // The clusters' controllers take a moment to bring each object to its last state.
    poll_server("both tools to report the expected health", || {
        let argo_cd = both.argo_cd.refreshed(APP);
        let coracle = both.world.refreshed(APP);
        let faults: String = inputs
            .iter()
            .filter_map(|input| input.fault(&health_in(&argo_cd, &input.name), &health_in(&coracle, &input.name)))
            .collect();
        if faults.is_empty() { Ok(()) } else { Err(faults) }
    });
}
