//! Both tools leave the same objects in the cluster after the same commits.

use std::collections::BTreeMap;

use coracle_rig::Kube;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    both::Both,
    inputs::{self, Input, Observation},
};

use crate::replies::name_of;

/// The kinds whose content is compared, with their API, their resource and the field that holds the content.
const KINDS: [(&str, &str, &str, &str); 3] = [
    ("ConfigMap", "/api/v1", "configmaps", "data"),
    ("Deployment", "/apis/apps/v1", "deployments", "spec"),
    ("Widget", "/apis/example.com/v1", "widgets", "spec"),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct History {
    #[serde(default)]
    options: Vec<String>,
    commits: Vec<Vec<Value>>,
}

/// How one sync by one tool ended.
struct Outcome {
    succeeded: bool,
    message: String,
    /// The content and the uid of each object, by kind and name.
    objects: BTreeMap<String, (Value, Value)>,
}

impl Outcome {
    fn read(kube: &Kube, namespace: &str, succeeded: bool, message: String) -> Self {
        let mut objects = BTreeMap::new();
        for (kind, api, resource, content) in KINDS {
            for mut live in list(kube, api, namespace, resource) {
                let key = format!("{kind}/{}", name_of(&live));
                objects.insert(key, (live[content].take(), live["metadata"]["uid"].take()));
            }
        }
        Self {
            succeeded,
            message,
            objects,
        }
    }
}

/// Leaves out the ConfigMap that every namespace has, and objects that are being deleted.
fn list(kube: &Kube, api: &str, namespace: &str, resource: &str) -> Vec<Value> {
    let mut objects = kube.list(&format!("{api}/namespaces/{namespace}/{resource}"));
    objects.retain(|live| name_of(live) != "kube-root-ca.crt" && live["metadata"]["deletionTimestamp"].is_null());
    objects
}

/// A Job's place is given by its Pod, since Argo CD writes to a hook again after the hook has ended.
fn order(kube: &Kube, namespace: &str) -> Vec<String> {
    let mut objects = list(kube, "/api/v1", namespace, "configmaps");
    objects.extend(list(kube, "/api/v1", namespace, "pods"));
    // With one etcd, resource versions rise with each write to any object.
    objects.sort_by_key(|live| {
        let version = live["metadata"]["resourceVersion"].as_str().unwrap();
        version.parse::<u64>().unwrap()
    });
    objects
        .iter()
        .map(|live| {
            let job = live["metadata"]["labels"]["job-name"].as_str();
            job.unwrap_or_else(|| name_of(live)).to_owned()
        })
        .collect()
}

/// `syncs` are one tool's syncs of the input, oldest first, and `status` is the app's status after them.
fn observe(input: &Input<History>, kube: &Kube, syncs: &[Outcome], status: &Value) -> Observation {
    let first = &syncs[0];
    let last = syncs.last().unwrap();
    let mut objects = Map::new();
    let mut recreated = Vec::new();
    for (key, (content, uid)) in &last.objects {
        objects.insert(key.clone(), content.clone());
        if first.objects.get(key).is_some_and(|(_, earlier)| earlier != uid) {
            recreated.push(key);
        }
    }
    let jobs = list(kube, "/apis/batch/v1", &input.name, "jobs");
    let job_names: Vec<_> = jobs.iter().map(name_of).collect();
    let mut result = json!({
        "succeeded": last.succeeded,
        "status": status["sync"]["status"],
        "objects": objects,
        "jobs": job_names,
        "order": order(kube, &input.name),
        "recreated": recreated,
    });
    let parts = result.as_object_mut().unwrap();
    parts.retain(|part, _| input.expected.get(part).is_some());
    Observation {
        result,
        message: last.message.clone(),
    }
}

/// Pushes one commit for every input that has one at `index`, and has both tools sync it. Returns each such app with
/// Argo CD's outcome and Coracle's.
fn sync_commit<'a>(both: &Both, inputs: &'a [Input<History>], index: usize) -> Vec<(&'a str, Outcome, Outcome)> {
    let changed: Vec<_> = inputs
        .iter()
        .filter(|input| index < input.given.commits.len())
        .collect();
    for input in &changed {
        let documents: Vec<_> = input.given.commits[index].iter().map(Value::to_string).collect();
        let path = format!("{}/all.yaml", input.name);
        both.world.repo.write(&path, documents.join("\n---\n"));
    }
    let commit = both.world.repo.push("change").commit;
    let mut outputs = Vec::new();
    for input in changed {
        if index == 0 {
            both.create_app(&input.name, json!({"syncPolicy": {"syncOptions": input.given.options}}));
        }
        outputs.push((input.name.as_str(), both.sync(&input.name, &commit)));
    }
    outputs
        .into_iter()
        .map(|(app, output)| {
            let state = both.argo_cd.wait_for_sync(app, &commit);
            let succeeded = state["phase"] == "Succeeded";
            let argo_cd = Outcome::read(both.argo_cd.kube(), app, succeeded, state["message"].to_string());
            let coracle = Outcome::read(both.world.kube, app, output.code == 0, output.stderr);
            (app, argo_cd, coracle)
        })
        .collect()
}

#[test]
#[ignore = "it starts Argo CD: run `make test-peers`"]
fn both_tools_sync_to_the_same_result() {
    let both = Both::new();
    let inputs = inputs::read::<History>("syncs", both.world.repo.url());
    let longest = inputs.iter().map(|input| input.given.commits.len()).max().unwrap();
    let mut syncs = BTreeMap::<&str, (Vec<Outcome>, Vec<Outcome>)>::new();
    for index in 0..longest {
        for (app, argo_cd, coracle) in sync_commit(&both, &inputs, index) {
            let (by_argo_cd, by_coracle) = syncs.entry(app).or_default();
            by_argo_cd.push(argo_cd);
            by_coracle.push(coracle);
        }
    }
    let faults: String = inputs
        .iter()
        .filter_map(|input| {
            let app = input.name.as_str();
            let (by_argo_cd, by_coracle) = &syncs[app];
            let argo_cd = observe(input, both.argo_cd.kube(), by_argo_cd, &both.argo_cd.refreshed(app));
            let coracle = observe(input, both.world.kube, by_coracle, &both.world.refreshed(app));
            input.fault(&argo_cd, &coracle)
        })
        .collect();
    assert!(faults.is_empty(), "{faults}");
}
