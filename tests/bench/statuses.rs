//! Writes the statuses that controllers would, in a cluster that has none. Real controllers would also create Pods,
//! which take more processor time than the work that is measured.

use std::{
    sync::{Arc, Mutex, mpsc},
    thread,
};

use coracle_rig::Watch;
use serde_json::{Value, json};

use crate::api_server::ApiServer;

pub(crate) const DEPLOYMENTS: &str = "/apis/apps/v1/deployments";
pub(crate) const INGRESSES: &str = "/apis/networking.k8s.io/v1/ingresses";
const AUTOSCALERS: &str = "/apis/autoscaling/v2/horizontalpodautoscalers";
const WRITERS: usize = 8;

/// An object's path, and its new status.
pub(crate) type StatusWrite = (String, Value);

pub(crate) fn autoscaler_path(namespace: &str, name: &str) -> String {
    format!("/apis/autoscaling/v2/namespaces/{namespace}/horizontalpodautoscalers/{name}")
}

/// Returns the status of a working autoscaler. Each `reading` gives it other metrics, and the same health.
pub(crate) fn autoscaler_status(reading: usize) -> Value {
    let conditions = [
        ("AbleToScale", "True", "ReadyForNewScale"),
        ("ScalingActive", "True", "ValidMetricFound"),
        ("ScalingLimited", "False", "DesiredWithinRange"),
    ];
    let conditions = conditions.map(|(kind, status, reason)| {
        json!({"type": kind, "status": status, "reason": reason, "lastTransitionTime": "2026-01-01T00:00:00Z"})
    });
    let percent = 40 + reading;
    let current = json!({"averageUtilization": percent, "averageValue": format!("{percent}m")});
    json!({
        "currentReplicas": 1, "desiredReplicas": 1, "conditions": conditions,
        "currentMetrics": [{"type": "Resource", "resource": {"name": "cpu", "current": current}}],
    })
}

/// Returns the write that makes a live object Healthy, unless it already is.
pub(crate) fn to_healthy(live: &Value) -> Option<StatusWrite> {
    let metadata = &live["metadata"];
    let status = &live["status"];
    let namespace = metadata["namespace"].as_str()?;
    let name = metadata["name"].as_str()?;
    match live["kind"].as_str()? {
        "Deployment" if status["observedGeneration"] != metadata["generation"] => Some((
            format!("/apis/apps/v1/namespaces/{namespace}/deployments/{name}"),
            json!({
                "observedGeneration": metadata["generation"],
                "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
            }),
        )),
        "Ingress" if status["loadBalancer"]["ingress"].is_null() => Some((
            format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/ingresses/{name}"),
            json!({"loadBalancer": {"ingress": [{"hostname": "load-balancer.invalid"}]}}),
        )),
        "HorizontalPodAutoscaler" if status["conditions"].is_null() => {
            Some((autoscaler_path(namespace, name), autoscaler_status(0)))
        }
        _ => None,
    }
}

/// Sends the writes, several at a time, and waits for them.
pub(crate) fn write_all(server: &ApiServer, writes: &[StatusWrite]) {
    thread::scope(|scope| {
        for first in 0..WRITERS {
            scope.spawn(move || {
                for (path, status) in writes.iter().skip(first).step_by(WRITERS) {
                    server.patch_status(path, status).unwrap();
                }
            });
        }
    });
}

/// Makes every Deployment, Ingress and autoscaler Healthy as soon as it is written, until the watches are dropped.
pub(crate) fn keep_healthy(server: &ApiServer) -> [Watch; 3] {
    // The watches only queue the writes, so that they never fall behind.
    let (sender, queue) = mpsc::channel::<StatusWrite>();
    let queue = Arc::new(Mutex::new(queue));
    for _ in 0..WRITERS {
        let server = server.clone();
        let queue = Arc::clone(&queue);
        let next = move || queue.lock().unwrap().recv().ok();
        thread::spawn(move || {
            for (path, status) in std::iter::from_fn(next) {
                if let Err(error) = server.patch_status(&path, &status) {
                    eprintln!("the status of {path} was not written: {error}");
                }
            }
        });
    }
    [DEPLOYMENTS, INGRESSES, AUTOSCALERS].map(|collection| {
        let sender = sender.clone();
        server.watch(collection, move |live| {
            if let Some(write) = to_healthy(&live) {
                sender.send(write).unwrap();
            }
        })
    })
}
