//! A cluster with one kind, ConfigMap, that enforces the API server's preconditions.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use coracle_cluster::{Cluster, ClusterError, Clusters, Target, Versions};
use coracle_protocol::{ApiResource, ClusterAccess, Discovery, Fault};
use serde_json::Value;

use super::Fate;

#[derive(Clone)]
pub(super) struct FakeCluster {
    fate: Arc<Fate>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    objects: BTreeMap<(String, String), Value>,
    revision: u64,
}

fn key(target: Target<'_>) -> (String, String) {
    (target.namespace.to_owned(), target.name.to_owned())
}

/// As on a real server, a `resourceVersion` binds only an object that exists, and a `uid` binds always.
fn check(preconditions: &Value, live: Option<&Value>) -> Result<(), ClusterError> {
    let differs = |field: &str| {
        !preconditions[field].is_null() && live.map(|live| &live["metadata"][field]) != Some(&preconditions[field])
    };
    if differs("uid") || (live.is_some() && differs("resourceVersion")) {
        return Err(ClusterError::Refused { code: 409, message: "the object has been modified".into() });
    }
    Ok(())
}

fn unsupported() -> ClusterError {
    ClusterError::Refused { code: 405, message: "a plain ConfigMap needs no such request".into() }
}

impl FakeCluster {
    pub(super) fn new(fate: Arc<Fate>) -> Self {
        Self { fate, state: Arc::default() }
    }

    /// Each object as `name=value`.
    pub(super) fn contents(&self) -> Vec<String> {
        let state = self.state.lock().unwrap();
        state
            .objects
            .iter()
            .map(|((_, name), live)| format!("{name}={}", live["data"]["value"].as_str().unwrap()))
            .collect()
    }

    fn store(&self, target: Target<'_>, body: &Value, for_real: bool) -> Result<Value, ClusterError> {
        let state = &mut *self.state.lock().unwrap();
        let (live, mut result) = (state.objects.get(&key(target)), body.clone());
        check(&body["metadata"], live)?;
        for field in ["uid", "resourceVersion"] {
            result["metadata"][field] =
                live.map_or_else(|| format!("new-{}", state.revision).into(), |live| live["metadata"][field].clone());
        }
        if for_real && live != Some(&result) {
            state.revision += 1;
            result["metadata"]["resourceVersion"] = (state.revision + 1).to_string().into();
            state.objects.insert(key(target), result.clone());
        }
        Ok(result)
    }
}

#[async_trait]
impl Clusters for FakeCluster {
    async fn connect(&self, _: &ClusterAccess) -> Result<Box<dyn Cluster>, Fault> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Cluster for FakeCluster {
    async fn discover(&self) -> Result<Discovery, ClusterError> {
        self.fate.call("cluster discover").await;
        let (kind, plural) = ("ConfigMap".into(), "configmaps".into());
        let config_maps = ApiResource { group: String::new(), version: "v1".into(), kind, plural, namespaced: true };
        Ok(Discovery { resources: vec![config_maps], ..Discovery::default() })
    }

    async fn versions(&self, _: &ApiResource, namespace: &str) -> Result<Versions, ClusterError> {
        self.fate.call("cluster list").await;
        let state = self.state.lock().unwrap();
        let within = state.objects.iter().filter(|((home, _), _)| namespace.is_empty() || home == namespace);
        Ok(within
            .map(|(key, live)| (key.clone(), live["metadata"]["resourceVersion"].as_str().unwrap().to_owned()))
            .collect())
    }

    async fn get(&self, target: Target<'_>) -> Result<Option<Value>, ClusterError> {
        self.fate.call(format!("cluster get {}", target.name)).await;
        Ok(self.state.lock().unwrap().objects.get(&key(target)).cloned())
    }

    async fn dry_run(&self, target: Target<'_>, body: &Value, _: bool) -> Result<Value, ClusterError> {
        self.fate.call(format!("cluster dry-run {}", target.name)).await;
        self.store(target, body, false)
    }

    async fn apply(&self, target: Target<'_>, body: &Value, _: bool, _: Duration) -> Result<Value, ClusterError> {
        self.fate.call(format!("cluster apply {}", target.name)).await;
        self.store(target, body, true)
    }

    async fn list(&self, _: &ApiResource, _: &str, _: &str) -> Result<Vec<Value>, ClusterError> {
        Err(unsupported())
    }

    async fn dry_run_put(&self, _: Target<'_>, _: &Value, _: bool) -> Result<Value, ClusterError> {
        Err(unsupported())
    }

    async fn put(&self, _: Target<'_>, _: &Value, _: bool, _: Duration) -> Result<Value, ClusterError> {
        Err(unsupported())
    }

    async fn patch(&self, _: Target<'_>, _: &Value, _: Duration) -> Result<Value, ClusterError> {
        Err(unsupported())
    }

    async fn delete(&self, target: Target<'_>, options: &Value, _: Duration) -> Result<(), ClusterError> {
        self.fate.call(format!("cluster delete {}", target.name)).await;
        let objects = &mut self.state.lock().unwrap().objects;
        objects.get(&key(target)).map_or(Ok(()), |live| check(&options["preconditions"], Some(live)))?;
        objects.remove(&key(target));
        Ok(())
    }
}
