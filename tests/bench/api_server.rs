//! A client of the API server that threads can keep. Its requests are not in the audit log.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use coracle_rig::{Kube, TIMEOUT, User, Watch};
use reqwest::blocking::Client;
use serde_json::{Value, json};

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct ApiServer {
    client: Client,
    url: String,
    token: String,
}

impl ApiServer {
    pub(crate) fn of(kube: &Kube) -> Self {
        // A watch would send every object again after a timeout.
        let client = kube.client().timeout(None).user_agent("controller");
        Self {
            client: client.build().unwrap(),
            url: kube.server().to_owned(),
            token: kube.token(User::Tester),
        }
    }

    pub(crate) fn patch_status(&self, path: &str, status: &Value) -> reqwest::Result<()> {
        let request = self
            .client
            .patch(format!("{}{path}/status", self.url))
            .timeout(TIMEOUT)
            .bearer_auth(&self.token)
            .header("content-type", "application/merge-patch+json")
            .body(json!({"status": status}).to_string());
        request.send()?.error_for_status()?.bytes().map(drop)
    }

    /// Calls `on_change` with each object of a collection, and again whenever the object changes.
    pub(crate) fn watch(&self, collection: &'static str, on_change: impl Fn(Value) + Send + 'static) -> Watch {
        let server = self.clone();
        let url = format!("{}{collection}?watch=true&resourceVersion=0", self.url);
        let open = move || server.client.get(&url).bearer_auth(&server.token).send();
        Watch::start(collection, PAUSE_AFTER_ERROR, open, move |mut event| {
            on_change(event["object"].take());
            Ok(())
        })
    }
}

/// The latest version of each object in a collection, by name. Reading it costs the cluster nothing.
pub(crate) struct Watched {
    objects: Arc<Mutex<BTreeMap<String, Arc<Value>>>>,
    _watch: Watch,
}

impl Watched {
    pub(crate) fn start(server: &ApiServer, collection: &'static str) -> Self {
        let objects = Arc::<Mutex<BTreeMap<_, _>>>::default();
        let shared = Arc::clone(&objects);
        let watch = server.watch(collection, move |object| {
            let name = object["metadata"]["name"].as_str().unwrap().to_owned();
            shared.lock().unwrap().insert(name, Arc::new(object));
        });
        Self { objects, _watch: watch }
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Value>> {
        self.objects.lock().unwrap().get(name).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Value>> {
        self.objects.lock().unwrap().values().cloned().collect()
    }
}
