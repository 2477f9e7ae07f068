//! The real Argo CD, as plain processes beside a cluster of its own.

mod programs;
mod tuning;

use std::sync::Mutex;

use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};

use self::programs::{Programs, require_isolation};
use crate::{Kube, Process, User, Webhook, http_client, poll_server};

const DEFINITIONS: &str = "/apis/argoproj.io/v1alpha1/namespaces/argocd";
const REFRESH: &str = "argocd.argoproj.io/refresh";

/// A running Argo CD in the namespace `argocd`, which stops when dropped.
///
/// Fields drop in order: the programs stop before their files and their cluster go.
pub struct ArgoCd {
    controllers: Mutex<Vec<Process>>,
    servers: [Process; 3],
    programs: Programs,
    kube: Kube,
}

impl ArgoCd {
    /// Starts a cluster and Argo CD. It refuses to unless this process runs under `isolate.sh`.
    #[track_caller]
    pub fn start() -> Self {
        require_isolation();
        let kube = Kube::start();
        install(&kube);
        Self::run(Programs::new(kube.kubeconfig(User::Tester), false), kube)
    }

    /// Like [`Self::start`], for a benchmark. Argo CD is tuned for speed, its cluster has no controllers, and its
    /// requests are in [`Kube::audit`].
    #[track_caller]
    pub fn start_tuned() -> Self {
        require_isolation();
        let kube = Kube::without_controllers();
        install(&kube);
        kube.patch(
            "/api/v1/namespaces/argocd/configmaps/argocd-cm",
            &json!({"data": tuning::settings()}),
        );
        Self::run(Programs::new(kube.kubeconfig(User::Coracle), true), kube)
    }

    fn run(programs: Programs, kube: Kube) -> Self {
        let servers = programs.start_servers();
        Self {
            controllers: Mutex::new(programs.start_controllers()),
            servers,
            programs,
            kube,
        }
    }

    /// The cluster that Argo CD runs in, and deploys to.
    pub fn kube(&self) -> &Kube {
        &self.kube
    }

    pub fn process_ids(&self) -> Vec<u32> {
        let controllers = self.controllers.lock().unwrap();
        controllers.iter().chain(&self.servers).map(Process::id).collect()
    }

    /// Sends a webhook to the API server and to the ApplicationSet controller, since each needs its own.
    #[track_caller]
    pub fn announce(&self, webhook: Webhook) {
        let webhook = webhook.at_argo_cd_path();
        for url in [self.programs.api_server.url(), self.programs.set_webhook.url()] {
            assert_eq!(webhook.send(&url), 200, "Argo CD refused the webhook at {url}");
        }
    }

    /// Has the effect of scaling both controllers to zero.
    pub fn stop_controllers(&self) {
        self.controllers.lock().unwrap().clear();
    }

    pub fn restart_controllers(&self) {
        self.stop_controllers();
        *self.controllers.lock().unwrap() = self.programs.start_controllers();
    }

    /// Creates an Application, an ApplicationSet or an AppProject.
    #[track_caller]
    pub fn create(&self, definition: &Value) {
        let kind = definition["kind"].as_str().unwrap().to_lowercase();
        self.kube.create(&format!("{DEFINITIONS}/{kind}s"), definition);
    }

    /// Deletes an Application, and waits for its finalizers.
    #[track_caller]
    pub fn delete(&self, app: &str) {
        self.kube.delete(&path_of(app));
        self.kube.wait_until_gone(&path_of(app));
    }

    #[track_caller]
    pub fn applications(&self) -> Vec<Value> {
        self.kube.list(&format!("{DEFINITIONS}/applications"))
    }

    #[track_caller]
    pub fn application_set(&self, name: &str) -> Option<Value> {
        self.kube.get(&format!("{DEFINITIONS}/applicationsets/{name}"))
    }

    /// Returns the status from a comparison that begins after this call.
    #[track_caller]
    pub fn refreshed(&self, app: &str) -> Value {
        let request = json!({"metadata": {"annotations": {REFRESH: "normal"}}});
        self.kube.patch(&path_of(app), &request);
        self.wait(app, "refresh", |live| {
            live["metadata"]["annotations"][REFRESH].is_null()
        })
    }

    /// Returns the app's rendered objects, or the API's error.
    #[track_caller]
    pub fn manifests(&self, app: &str) -> Result<Vec<Value>, String> {
        let reply = send(http_client().get(self.url(app, "manifests")))?;
        let texts = reply["manifests"].as_array().into_iter().flatten();
        Ok(texts
            .map(|text| serde_json::from_str(text.as_str().unwrap()).unwrap())
            .collect())
    }

    /// Starts a sync with pruning, as `argocd app sync --prune --async` does.
    #[track_caller]
    pub fn start_sync(&self, app: &str, commit: &str) {
        let request = json!({"prune": true, "revision": commit});
        if let Err(error) = send(http_client().post(self.url(app, "sync")).json(&request)) {
            panic!("Argo CD refused to sync `{app}`: {error}");
        }
    }

    /// Waits until a sync of `commit` has ended in any way, and returns its `operationState`.
    #[track_caller]
    pub fn wait_for_sync(&self, app: &str, commit: &str) -> Value {
        let mut status = self.wait(app, "sync", |live| {
            let state = &live["status"]["operationState"];
            live["operation"].is_null() && state["phase"] != "Running" && state["syncResult"]["revision"] == commit
        });
        status["operationState"].take()
    }

    /// Waits until `has_ended` holds for the Application, and returns its status.
    #[track_caller]
    fn wait(&self, app: &str, action: &str, has_ended: impl Fn(&Value) -> bool) -> Value {
        poll_server(&format!("Argo CD to {action} `{app}`"), || {
            match self.kube.get(&path_of(app)) {
                Some(mut live) if has_ended(&live) => Ok(live["status"].take()),
                other => Err(other.unwrap_or_else(|| json!("no such Application"))),
            }
        })
    }

    fn url(&self, app: &str, action: &str) -> String {
        format!("{}/api/v1/applications/{app}/{action}", self.programs.api_server.url())
    }
}

#[track_caller]
fn install(kube: &Kube) {
    kube.install(include_str!("install.yaml"));
    let project = json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "AppProject",
        "metadata": {"name": "default"},
        "spec": {
            "sourceRepos": ["*"],
            "destinations": [{"server": "*", "namespace": "*"}],
            "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
        },
    });
    kube.create(&format!("{DEFINITIONS}/appprojects"), &project);
}

fn path_of(app: &str) -> String {
    format!("{DEFINITIONS}/applications/{app}")
}

#[track_caller]
fn send(request: RequestBuilder) -> Result<Value, String> {
    let response = request.send().expect("Argo CD's API server did not answer");
    if response.status().is_success() {
        Ok(response.json().unwrap())
    } else {
        Err(response.text().unwrap())
    }
}
