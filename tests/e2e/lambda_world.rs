//! What a test of faults on Lambda starts from: a repository, a namespace, and a deployment that reaches the cluster
//! through a proxy.

use std::{
    sync::Arc,
    thread::{self, JoinHandle},
};

use coracle_rig::{Function, Kube, Outcome, Proxy, Push, Repo, User, Webhook, poll_functions, unique_repo, wait_for};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{
    deployment::{Deployment, SECRET},
    manifests::{application, cluster_secret, config_map},
    replies::{is_synced_at, name_of, such},
};

/// Short enough to wait out, and long enough for a live worker on a busy machine to keep.
pub(crate) const SHORT_LEASE: (&str, &str) = ("CORACLE_LEASE", "8s");

pub(crate) struct LambdaWorld {
    pub(crate) kube: &'static Kube,
    pub(crate) repo: Repo,
    pub(crate) aws: Deployment,
    /// The proxy between `reconcile` and the API server.
    pub(crate) cluster: Proxy,
    pub(crate) namespace: String,
}

/// An execution environment in the middle of an invocation.
pub(crate) struct Worker {
    function: Arc<Function>,
    invocation: JoinHandle<()>,
}

impl Worker {
    pub(crate) fn signal(&self, signal: Signal) {
        send_signal(self.function.id(), signal);
    }

    /// Waits for the invocation to end, and returns the log.
    pub(crate) fn join(self) -> String {
        self.invocation.join().unwrap();
        self.function.log()
    }
}

impl LambdaWorld {
    pub(crate) fn new(env: &[(&str, &str)]) -> Self {
        let world = Self::without_cluster(env);
        world.eventually("the self-check", || world.aws.healthz() == 200);
        world.apply(&[world.cluster_secret()]);
        world
    }

    /// Nothing has run yet, and the cluster is not registered.
    pub(crate) fn without_cluster(env: &[(&str, &str)]) -> Self {
        let kube = Kube::shared();
        let repo = unique_repo("team/shop");
        Self {
            kube,
            repo,
            aws: Deployment::new(env),
            cluster: Proxy::to_kube(kube),
            namespace: kube.namespace("shop"),
        }
    }

    pub(crate) fn cluster_secret(&self) -> Value {
        cluster_secret(
            "prod",
            self.cluster.url(),
            &self.kube.token(User::Coracle),
            self.kube.ca_pem(),
        )
    }

    pub(crate) fn app(&self, name: &str) -> Value {
        let mut app = application(name, self.repo.url(), &self.namespace);
        app["spec"]["destination"]["server"] = self.cluster.url().into();
        app
    }

    pub(crate) fn apply(&self, objects: &[Value]) {
        self.aws.apply(objects);
    }

    /// Writes `shop/NAME.yaml`.
    pub(crate) fn write_config_map(&self, name: &str, value: &str) -> &Repo {
        self.repo.write(&format!("shop/{name}.yaml"), config_map(name, value))
    }

    /// Runs a self-check now, without waiting for the schedule.
    pub(crate) fn self_check(&self) {
        let batch = json!({"Records": [{"messageId": "1", "body": r#"{"wake":"selfCheck"}"#}]});
        self.aws.reconcile.invoke(&batch);
    }

    /// Pushes, defines the app, and waits for its first sync.
    pub(crate) fn deploy(&self, app: Value) -> Value {
        let push = self.repo.push("first");
        let name = name_of(&app).to_owned();
        self.apply(&[app]);
        self.synced(&name, &push)
    }

    /// Pushes, and sends GitHub's webhook.
    pub(crate) fn push(&self) -> Push {
        let push = self.repo.push("change");
        assert_eq!(
            self.aws.webhook.invoke(&Webhook::github(&push, SECRET).event())["statusCode"],
            202
        );
        push
    }

    /// Asks for a `sync` or a `refresh`, and returns a function that reads the request's status.
    pub(crate) fn ask(&self, app: &str, verb: &str) -> impl Fn() -> Value {
        let (status, body) = self
            .aws
            .try_call("POST", &format!("/api/v1/applications/{app}/{verb}"), Some(&json!({})));
        assert_eq!(status, 202, "{body}");
        let path = format!("/api/v1/applications/{app}/requests/{}", body["id"].as_str().unwrap());
        move || self.aws.call("GET", &path, None)
    }

    /// Acts as the schedule and Lambda's poller until `condition` holds. A failed invocation's messages are not
    /// redelivered, since SQS would take longer to do that than any test runs.
    #[track_caller]
    pub(crate) fn eventually<O: Outcome>(&self, what: &str, mut condition: impl FnMut() -> O) -> O::Value {
        poll_functions(what, || {
            // Check the condition first, so that an extra step cannot hide work that the last step left undone.
            let outcome = condition().into_result();
            if outcome.is_err() {
                self.aws
                    .batches()
                    .iter()
                    .for_each(|batch| drop(self.aws.reconcile.try_invoke(batch)));
            }
            outcome.map_err(|seen| seen.trim_start_matches("; last seen: ").to_owned())
        })
    }

    #[track_caller]
    pub(crate) fn wait(&self, app: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        self.eventually(&format!("`{app}`: {what}"), || such(self.aws.status(app), &holds))
    }

    #[track_caller]
    pub(crate) fn synced(&self, app: &str, push: &Push) -> Value {
        self.wait(app, "Synced at the pushed commit", |status| is_synced_at(status, push))
    }

    #[track_caller]
    pub(crate) fn answered(&self, request: impl Fn() -> Value) -> Value {
        self.eventually("the request's answer", || {
            such(request(), |status| status["done"] == true)
        })
    }

    /// Gives all work to a new environment until the proxy has kept `count` of its requests to the cluster. Later
    /// requests pass.
    pub(crate) fn worker_held_at(&self, count: usize) -> Worker {
        let function = Arc::new(self.aws.environment());
        let mut batches = Vec::new();
        let mut invocation = thread::spawn(|| ());
        wait_for("the proxy to keep the worker's requests", || {
            let held = self.cluster.kept() >= count;
            if !held && invocation.is_finished() {
                if let Some(batch) = batches.pop() {
                    let function = Arc::clone(&function);
                    invocation = thread::spawn(move || drop(function.try_invoke(&batch)));
                } else {
                    batches = self.aws.batches();
                }
            }
            held
        });
        self.cluster.pass_all();
        Worker { function, invocation }
    }

    /// `plural` is `jobs`, or a resource of the core group.
    pub(crate) fn list(&self, plural: &str) -> Vec<Value> {
        let api = if plural == "jobs" { "apis/batch/v1" } else { "api/v1" };
        self.kube
            .list(&format!("/{api}/namespaces/{}/{plural}", self.namespace))
    }

    /// The `value` of a ConfigMap.
    pub(crate) fn value(&self, name: &str) -> Option<String> {
        let live = self
            .kube
            .get(&format!("/api/v1/namespaces/{}/configmaps/{name}", self.namespace));
        live.map(|live| live["data"]["value"].as_str().unwrap_or_default().to_owned())
    }

    /// The names of the objects that Coracle has created, in order.
    pub(crate) fn created(&self) -> Vec<String> {
        let writes = self
            .kube
            .audit()
            .into_iter()
            .filter(|entry| entry.namespace == self.namespace && entry.is_write());
        writes
            .filter(|entry| entry.status == 201)
            .map(|entry| entry.name)
            .collect()
    }

    pub(crate) fn has_our_finalizers(&self) -> bool {
        let mut objects = ["jobs", "configmaps", "pods"]
            .into_iter()
            .flat_map(|plural| self.list(plural));
        objects.any(|object| object["metadata"]["finalizers"].to_string().contains("hook-finalizer"))
    }
}

pub(crate) fn send_signal(process: u32, signal: Signal) {
    kill_process(Pid::from_raw(process.cast_signed()).unwrap(), signal).unwrap();
}
