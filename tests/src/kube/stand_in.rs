//! Writes the statuses that kubelets and load balancer controllers would.
//!
//! Pods are never bound to a node, so the API server deletes them at once, with no kubelet to wait for.

use std::{error::Error, sync::Arc, time::Duration};

use reqwest::Method;
use serde_json::{Value, json};

use super::{POD_ANNOTATION, Watch, api::Api, pod};

#[derive(Clone, Copy)]
struct Kind {
    group: &'static str,
    resource: &'static str,
    status: fn(&Value) -> Option<Value>,
}

const KINDS: [Kind; 3] = [
    Kind {
        group: "/api/v1",
        resource: "pods",
        status: pod::status,
    },
    Kind {
        group: "/api/v1",
        resource: "services",
        status: service_status,
    },
    Kind {
        group: "/apis/networking.k8s.io/v1",
        resource: "ingresses",
        status: address,
    },
];

pub(super) fn start(api: &Arc<Api>) -> [Watch; 3] {
    KINDS.map(|kind| watch(api.clone(), kind))
}

fn watch(api: Arc<Api>, kind: Kind) -> Watch {
    // The server ends the watch before the client would time out. With no `resourceVersion`, it would wait for its cache
    // to reach etcd's latest revision, and the cache of a kind that nobody writes never does.
    let path = format!(
        "{}/{}?watch=true&resourceVersion=0&timeoutSeconds=100",
        kind.group, kind.resource
    );
    let writer = api.clone();
    let open = move || api.send(Method::GET, &path, None);
    Watch::start(
        kind.resource,
        Duration::from_millis(500),
        open,
        move |event| match event["type"].as_str() {
            Some("ADDED" | "MODIFIED") => update(&writer, kind, &event["object"]),
            _ => Ok(()),
        },
    )
}

fn update(api: &Api, kind: Kind, object: &Value) -> Result<(), Box<dyn Error>> {
    let Some(status) = (kind.status)(object) else {
        return Ok(());
    };
    if status
        .as_object()
        .unwrap()
        .iter()
        .all(|(field, value)| object["status"][field] == *value)
    {
        return Ok(());
    }
    let [namespace, name, version] =
        ["namespace", "name", "resourceVersion"].map(|field| object["metadata"][field].as_str().unwrap());
    let path = format!("{}/namespaces/{namespace}/{}/{name}/status", kind.group, kind.resource);
    let change = json!({"metadata": {"resourceVersion": version}, "status": status});
    match api.request(Method::PATCH, &path, Some(&change))? {
        // If the object has changed or gone, its next event is on the way.
        (200 | 404 | 409, _) => Ok(()),
        (code, answer) => Err(format!("{path} answered {code}: {answer}").into()),
    }
}

fn service_status(service: &Value) -> Option<Value> {
    address(service).filter(|_| service["spec"]["type"] == "LoadBalancer")
}

fn address(object: &Value) -> Option<Value> {
    (object["metadata"]["annotations"][POD_ANNOTATION] != "never-start")
        .then(|| json!({"loadBalancer": {"ingress": [{"hostname": "load-balancer.invalid"}]}}))
}
