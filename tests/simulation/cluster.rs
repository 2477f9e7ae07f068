//! A fake cluster with one namespace and a few kinds. It has the API server's preconditions, finalizers and field
//! managers.
//!
//! The image decides what a workload does: `never-start` waits for ever, `fail` fails, and any other succeeds shortly.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use coracle_cluster::{
    Cluster, ClusterError, Clusters, Inspect, LogOptions, ServiceCall, ServiceRefusal, Target, Versions,
};
use coracle_protocol::{ApiResource, Clock, ClusterAccess, Discovery, Fault, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    environment::{Environment, Miss},
    fate::{Call, Port},
    git::{is_hook, name_of, value_of},
    managers::{self, Path},
    promises,
};

const A_MOMENT: Duration = Duration::from_millis(2500);
const KINDS: [(&str, &str); 5] = [
    ("", "ConfigMap"),
    ("", "Pod"),
    ("", "Secret"),
    ("apps", "Deployment"),
    ("batch", "Job"),
];

/// The cluster's objects, keyed by name alone.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Objects {
    pub(crate) live: BTreeMap<String, Value>,
    /// Each value that an object has had, with the time at which it was set.
    pub(crate) past: BTreeMap<String, Vec<(Timestamp, Option<String>)>>,
    /// The name and `coracle/operation` annotation of each hook whose create request was not delayed.
    pub(crate) hook_runs: Vec<(String, String)>,
    pub(crate) late_hook_runs: Vec<(String, String)>,
    /// Each field that a write by Coracle has removed, with its object's name.
    #[serde(skip)]
    pub(crate) removed_fields: Vec<(String, Path)>,
    settles_at: BTreeMap<String, Timestamp>,
    revision: u64,
    now: Timestamp,
}

fn refused(code: u16, message: &str) -> ClusterError {
    ClusterError::Refused {
        code,
        message: message.into(),
    }
}

fn not_found(name: &str) -> ClusterError {
    refused(404, &format!("`{name}` not found"))
}

/// As on a real server, `resourceVersion` is checked only if the object exists, and `uid` is always checked.
fn check(preconditions: &Value, live: Option<&Value>) -> Result<(), ClusterError> {
    let differs = |field: &str| {
        !preconditions[field].is_null() && live.map(|live| &live["metadata"][field]) != Some(&preconditions[field])
    };
    if differs("uid") || (live.is_some() && differs("resourceVersion")) {
        return Err(refused(409, "the object has been modified"));
    }
    Ok(())
}

impl Objects {
    /// Advances to `now`, and updates the statuses that controllers would have written by then.
    pub(crate) fn at(&mut self, now: Timestamp) -> &mut Self {
        self.now = now;
        for (name, _) in self.settles_at.extract_if(.., |_, at| *at <= now).collect::<Vec<_>>() {
            let Some(mut live) = self.live.get(&name).cloned() else {
                continue;
            };
            live["status"] = match (is_hook(&live), value_of(&live)) {
                (_, "never-start") => continue,
                (true, image) => {
                    json!({"conditions": [{"type": if image == "fail" { "Failed" } else { "Complete" }, "status": "True"}]})
                }
                (false, _) => json!({"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1}),
            };
            self.set(live);
        }
        self
    }

    pub(crate) fn set(&mut self, mut object: Value) -> Value {
        let name = name_of(&object).to_owned();
        let metadata = &mut object["metadata"];
        self.revision += 1;
        metadata["resourceVersion"] = (self.revision + 1).to_string().into();
        let gone = metadata["deletionTimestamp"].is_string() && metadata["finalizers"][0].is_null();
        self.past
            .entry(name.clone())
            .or_default()
            .push((self.now, (!gone).then(|| value_of(&object).to_owned())));
        if gone {
            self.live.remove(&name)
        } else {
            self.live.insert(name, object.clone())
        };
        object
    }

    /// An edit by someone other than Coracle. It does nothing if the object is absent.
    pub(crate) fn edit(&mut self, name: &str, change: impl FnOnce(&mut Value)) {
        let Some(live) = self.live.get(name) else { return };
        let mut body = live.clone();
        change(&mut body);
        self.set(managers::update(live, &body, "kubectl-edit", self.now));
    }

    /// Changes an object's value. Unlike [`Self::edit`], it leaves the field's managers as they are.
    pub(crate) fn overwrite(&mut self, name: &str, value: &str) {
        let mut live = self.live[name].clone();
        live["data"]["value"] = value.into();
        self.set(live);
    }

    fn apply(&mut self, body: &Value, for_real: bool, late: bool) -> Result<Value, ClusterError> {
        let result = managers::apply(self.live.get(name_of(body)), body, self.now);
        self.write(body, result, for_real, late)
    }

    fn put(&mut self, body: &Value, for_real: bool, late: bool) -> Result<Value, ClusterError> {
        let name = name_of(body);
        let result = match (self.live.get(name), body["metadata"]["resourceVersion"].is_string()) {
            (Some(live), true) => managers::update(live, body, "coracle", self.now),
            (None, false) => managers::update(&Value::Null, body, "coracle", self.now),
            (Some(_), false) => return Err(refused(409, "it already exists")),
            (None, true) => return Err(not_found(name)),
        };
        self.write(body, result, for_real, late)
    }

    fn write(&mut self, body: &Value, mut result: Value, for_real: bool, late: bool) -> Result<Value, ClusterError> {
        let name = name_of(body);
        let live = self.live.get(name);
        check(&body["metadata"], live)?;
        result["metadata"]["uid"] = format!("uid-{}", self.revision).into();
        for field in ["uid", "resourceVersion", "deletionTimestamp"] {
            if let Some(value) = live.and_then(|live| live["metadata"].get(field)) {
                result["metadata"][field] = value.clone();
            }
        }
        result.as_object_mut().unwrap().remove("status");
        let rolls_out = result["spec"].is_object() && live.is_none_or(|live| live["spec"] != result["spec"]);
        if let Some(status) = live.and_then(|live| live.get("status")).filter(|_| !rolls_out) {
            result["status"] = status.clone();
        }
        if !for_real || live == Some(&result) {
            return Ok(result);
        }
        let before = live.map(managers::fields).unwrap_or_default();
        let after = managers::fields(&result);
        let removed = before.into_keys().filter(|path| !after.contains_key(path));
        self.removed_fields.extend(removed.map(|path| (name.to_owned(), path)));
        if rolls_out {
            self.settles_at.insert(name.to_owned(), self.now + A_MOMENT);
        }
        if let Some(mark) = body["metadata"]["annotations"]["coracle/operation"].as_str() {
            if late {
                &mut self.late_hook_runs
            } else {
                &mut self.hook_runs
            }
            .push((name.to_owned(), mark.to_owned()));
        }
        Ok(self.set(result))
    }

    fn change(&mut self, name: &str, preconditions: &Value, field: &str, to: Value) -> Result<Value, ClusterError> {
        let mut live = self.live.get(name).cloned().ok_or_else(|| not_found(name))?;
        check(preconditions, Some(&live))?;
        live["metadata"][field] = to;
        Ok(self.set(live))
    }

    /// Returns each object except the hooks, as `name=value`.
    pub(crate) fn contents(&self) -> Vec<String> {
        let objects = self.live.iter().filter(|(_, live)| !is_hook(live));
        objects
            .map(|(name, live)| format!("{name}={}", value_of(live)))
            .collect()
    }
}

impl Environment {
    /// Makes one call to the cluster. An injected rejection quotes the `body`, as admission webhooks do.
    async fn ask<T: Send + 'static>(
        &self,
        verb: &str,
        name: &str,
        body: &Value,
        effect: impl FnOnce(&mut Objects, bool) -> Result<T, ClusterError> + Send + 'static,
    ) -> Result<T, ClusterError> {
        let outside = self.outside.clone();
        let writes = ["apply", "put", "patch", "delete"].contains(&verb);
        let call = Call {
            port: Port::Cluster,
            writes,
            what: format!("cluster {verb} {name}"),
        };
        let effect = move |late| effect(outside.cluster().at(outside.fate.now()), late);
        self.call(call, effect).await.unwrap_or_else(|miss| {
            let code = if self.outside.fate.random().bool() { 429 } else { 500 };
            Err(match miss {
                Miss::Refused => refused(code, &format!("not now: {}", body["data"])),
                Miss::NoAnswer => ClusterError::Unreachable("no answer".into()),
            })
        })
    }
}

#[async_trait]
impl Clusters for Environment {
    async fn connect(&self, _: &ClusterAccess) -> Result<Box<dyn Cluster>, Fault> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Cluster for Environment {
    async fn call_service(&self, _: &ServiceCall) -> Result<Vec<u8>, ServiceRefusal> {
        Err((refused(404, "this cluster has no Service"), None))
    }

    fn inspect(&self) -> &dyn Inspect {
        self
    }

    fn impersonate(&self, _: &str) -> Arc<dyn Cluster> {
        unreachable!("no story turns impersonation on")
    }

    async fn discover(&self) -> Result<Discovery, ClusterError> {
        let resources = KINDS.map(|(group, kind)| ApiResource {
            group: group.into(),
            version: "v1".into(),
            kind: kind.into(),
            plural: format!("{}s", kind.to_lowercase()),
            namespaced: true,
        });
        self.ask("discover", "", &Value::Null, |_, _| {
            Ok(Discovery {
                resources: resources.into(),
                ..Discovery::default()
            })
        })
        .await
    }

    async fn versions(&self, resource: &ApiResource, namespace: &str) -> Result<Versions, ClusterError> {
        let kind = resource.kind.clone();
        let is_ours = ["", "prod"].contains(&namespace);
        self.ask("list", &resource.kind, &Value::Null, move |objects, _| {
            let version = |live: &Value| live["metadata"]["resourceVersion"].as_str().unwrap().to_owned();
            let of_kind = objects.live.iter().filter(|(_, live)| is_ours && live["kind"] == *kind);
            Ok(of_kind
                .map(|(name, live)| (("prod".into(), name.clone()), version(live)))
                .collect())
        })
        .await
    }

    /// Lists only the Pods of a Job.
    async fn list(&self, _: &ApiResource, _: &str, selector: &str) -> Result<Vec<Value>, ClusterError> {
        let name = selector.trim_start_matches("name=").to_owned();
        self.ask("pods", selector, &Value::Null, move |objects, _| {
            let phase = |job| {
                if value_of(job) == "never-start" {
                    "Pending"
                } else {
                    "Running"
                }
            };
            let pod = |job| json!({"apiVersion": "v1", "kind": "Pod", "status": {"phase": phase(job)}});
            Ok(objects.live.get(&name).into_iter().map(pod).collect())
        })
        .await
    }

    async fn get(&self, target: Target<'_>) -> Result<Option<Value>, ClusterError> {
        let name = target.name.to_owned();
        self.ask("get", target.name, &Value::Null, move |objects, _| {
            Ok(objects.live.get(&name).cloned())
        })
        .await
    }

    async fn dry_run(&self, target: Target<'_>, body: &Value, _: &mut Vec<String>) -> Result<Value, ClusterError> {
        let own = body.clone();
        self.ask("dry-run", target.name, body, move |objects, _| {
            objects.apply(&own, false, false)
        })
        .await
    }

    async fn dry_run_put(&self, target: Target<'_>, body: &Value, _: &mut Vec<String>) -> Result<Value, ClusterError> {
        let own = body.clone();
        self.ask("dry-run", target.name, body, move |objects, _| {
            objects.put(&own, false, false)
        })
        .await
    }

    async fn apply(
        &self,
        target: Target<'_>,
        body: &Value,
        limit: Duration,
        _: &mut Vec<String>,
    ) -> Result<Value, ClusterError> {
        promises::may_apply(self, body, limit);
        let own = body.clone();
        self.ask("apply", target.name, body, move |objects, late| {
            objects.apply(&own, true, late)
        })
        .await
    }

    async fn put(
        &self,
        target: Target<'_>,
        body: &Value,
        limit: Duration,
        _: &mut Vec<String>,
    ) -> Result<Value, ClusterError> {
        promises::may_apply(self, body, limit);
        let own = body.clone();
        self.ask("put", target.name, body, move |objects, late| {
            objects.put(&own, true, late)
        })
        .await
    }

    /// Patches only finalizers.
    async fn patch(&self, target: Target<'_>, patch: &Value, _: Duration) -> Result<Value, ClusterError> {
        let name = target.name.to_owned();
        let metadata = patch["metadata"].clone();
        self.ask("patch", target.name, patch, move |objects, _| {
            objects.change(&name, &metadata, "finalizers", metadata["finalizers"].clone())
        })
        .await
    }

    async fn delete(&self, target: Target<'_>, options: &Value, limit: Duration) -> Result<(), ClusterError> {
        promises::may_delete(self, target.name, &options["preconditions"], limit);
        let name = target.name.to_owned();
        let preconditions = options["preconditions"].clone();
        self.ask("delete", target.name, options, move |objects, _| {
            match objects.change(
                &name,
                &preconditions,
                "deletionTimestamp",
                objects.now.to_string().into(),
            ) {
                Ok(_) | Err(ClusterError::Refused { code: 404, .. }) => Ok(()),
                Err(error) => Err(error),
            }
        })
        .await
    }
}

#[async_trait]
impl Inspect for Environment {
    /// Each page has two objects, so that a drift check must follow the continue token.
    async fn page(
        &self,
        resource: &ApiResource,
        namespace: &str,
        _: &str,
        from: &str,
    ) -> Result<(Vec<Value>, String), ClusterError> {
        let kind = resource.kind.clone();
        let from = from.to_owned();
        let is_ours = ["", "prod"].contains(&namespace);
        self.ask("list", &resource.kind, &Value::Null, move |objects, _| {
            let rest = objects.live.range(from..).map(|(_, live)| live);
            let mut of_kind = rest.filter(|live| is_ours && live["kind"] == *kind);
            let mut page: Vec<_> = of_kind.by_ref().take(2).cloned().collect();
            for live in &mut page {
                live["metadata"]["namespace"] = "prod".into();
            }
            Ok((page, of_kind.next().map_or("", name_of).to_owned()))
        })
        .await
    }

    async fn metadata_page(&self, _: &ApiResource, _: &str, _: &str) -> Result<(Vec<Value>, String), ClusterError> {
        unreachable!("no story looks for orphaned resources")
    }

    async fn log(&self, _: Target<'_>, _: LogOptions<'_>) -> Result<Vec<u8>, ClusterError> {
        unreachable!("no story asks a query")
    }

    async fn allows(&self, _: &str, _: &str, _: &str, _: &str) -> Result<bool, ClusterError> {
        unreachable!("no story asks a query")
    }

    async fn restart(&self, _: Target<'_>, _: &Value, _: Duration) -> Result<(), ClusterError> {
        unreachable!("no story asks a query")
    }
}
