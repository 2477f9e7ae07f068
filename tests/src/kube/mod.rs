//! A real Kubernetes control plane with no nodes.

mod api;
mod audit;
mod control_plane;
mod kubelet;
mod pod;
mod relay;
mod stand_in;
mod watch;

use std::{
    panic,
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock},
};

use reqwest::{Method, blocking::ClientBuilder};
use serde_json::{Value, json};

use self::{api::Api, audit::AuditLog, control_plane::ControlPlane};
pub use self::{
    audit::AuditEntry,
    control_plane::User,
    kubelet::Kubelet,
    pod::{POD_ANNOTATION, POD_MESSAGE_ANNOTATION},
    relay::Relay,
    watch::Watch,
};
use crate::{Output, run, unique, wait_for};

/// etcd, kube-apiserver and kube-controller-manager, with a stand-in for kubelets and load balancers.
///
/// Its own methods act as [`User::Tester`], and take API paths such as `/api/v1/namespaces/shop/configmaps/prices`.
pub struct Kube {
    /// First, so that it is dropped before the servers that it watches. `None` if the cluster has no controllers.
    stand_in: Option<[Watch; 3]>,
    api: Arc<Api>,
    audit_log: Mutex<AuditLog>,
    plane: ControlPlane,
}

impl Kube {
    /// The cluster that all of this process's tests share. Take a namespace in it.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Option<Kube>> = OnceLock::new();
        // A failure is cached, or every test would wait for its own attempt to fail.
        SHARED
            .get_or_init(|| panic::catch_unwind(Self::start).ok())
            .as_ref()
            .expect("the shared cluster did not start")
    }

    /// A cluster of the caller's own, which stops when dropped.
    pub fn start() -> Self {
        Self::launch(&[], true)
    }

    /// A cluster with only etcd and the API server. Nothing writes a status, creates a Pod or collects garbage.
    pub fn without_controllers() -> Self {
        Self::launch(&[], false)
    }

    /// `flags` are more flags for the API server.
    pub(crate) fn launch(flags: &[String], has_controllers: bool) -> Self {
        let (plane, api) = ControlPlane::start(flags, has_controllers);
        let api = Arc::new(api);
        let audit_log = Mutex::new(AuditLog::open(&plane.files.path("audit.log")));
        Self {
            stand_in: has_controllers.then(|| stand_in::start(&api)),
            api,
            audit_log,
            plane,
        }
    }

    pub fn server(&self) -> &str {
        &self.api.server
    }

    pub fn ca_pem(&self) -> &str {
        &self.plane.ca_pem
    }

    /// A client that trusts the API server and nothing else.
    pub fn client(&self) -> ClientBuilder {
        api::client(self.ca_pem())
    }

    pub fn token(&self, user: User) -> String {
        self.plane.files.token(user)
    }

    pub fn kubeconfig(&self, user: User) -> PathBuf {
        self.plane.files.kubeconfig(user)
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.plane.files.path(name)
    }

    /// Creates a namespace with a unique name, ready for Pods. [`unique`] gives a name without creating it.
    #[track_caller]
    pub fn namespace(&self, prefix: &str) -> String {
        let name = unique(prefix);
        self.create("/api/v1/namespaces", &json!({"metadata": {"name": name}}));
        if self.stand_in.is_some() {
            self.wait_for_object(&format!("/api/v1/namespaces/{name}/serviceaccounts/default"), |_| true);
        }
        name
    }

    /// The status and body of any request. A `PATCH` is a JSON merge patch.
    #[track_caller]
    pub fn request(&self, method: Method, path: &str, body: Option<&Value>) -> (u16, Value) {
        match self.api.request(method, path, body) {
            Ok(answer) => answer,
            Err(error) => panic!("no answer for {path}: {error:?}\n{}", self.plane.log_tails()),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Option<Value> {
        let answer = self.request(Method::GET, path, None);
        (answer.0 != 404).then(|| accepted(path, answer))
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(accepted(path, self.request(Method::GET, path, None))["items"].take()).unwrap()
    }

    #[track_caller]
    pub fn create(&self, collection: &str, object: &Value) -> Value {
        accepted(collection, self.request(Method::POST, collection, Some(object)))
    }

    /// A JSON merge patch by the field manager `rig`. For a hand edit, use [`Self::kubectl`].
    #[track_caller]
    pub fn patch(&self, path: &str, change: &Value) -> Value {
        accepted(path, self.request(Method::PATCH, path, Some(change)))
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        accepted(
            path,
            self.request(Method::DELETE, path, Some(&json!({"propagationPolicy": "Background"}))),
        );
    }

    /// Waits until the object exists and `condition` holds for it.
    #[track_caller]
    pub fn wait_for_object(&self, path: &str, condition: impl Fn(&Value) -> bool) -> Value {
        wait_for(path, || match self.get(path) {
            Some(object) if condition(&object) => Ok(object),
            other => Err(other.unwrap_or_else(|| json!("no such object"))),
        })
    }

    #[track_caller]
    pub fn wait_until_gone(&self, path: &str) {
        wait_for(&format!("{path} to go"), || self.get(path).map_or(Ok(()), Err));
    }

    /// Changes what a live Pod does. See [`POD_ANNOTATION`].
    #[track_caller]
    pub fn steer_pod(&self, namespace: &str, name: &str, behaviour: &str) {
        let patch = json!({"metadata": {"annotations": {POD_ANNOTATION: behaviour}}});
        self.patch(&format!("/api/v1/namespaces/{namespace}/pods/{name}"), &patch);
    }

    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> Output {
        self.kubectl_with_stdin(args, "")
    }

    #[track_caller]
    pub fn kubectl_with_stdin(&self, args: &[&str], stdin: &str) -> Output {
        let mut kubectl = control_plane::go_program("kubectl");
        // One home for every call, since kubectl caches discovery there.
        kubectl
            .env("HOME", self.plane.files.path("home"))
            .env("KUBECONFIG", self.kubeconfig(User::Tester));
        run(kubectl.args(args), stdin)
    }

    /// Creates the objects in `manifests`, and waits until the API server serves every CRD.
    #[track_caller]
    pub fn install(&self, manifests: &str) {
        self.kubectl_with_stdin(&["create", "-f", "-"], manifests).success();
        for crd in self.list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions") {
            let spec = &crd["spec"];
            let [group, version, plural] = [&spec["group"], &spec["versions"][0]["name"], &spec["names"]["plural"]]
                .map(|text| text.as_str().unwrap());
            let path = format!("/apis/{group}/{version}/{plural}");
            wait_for(&format!("{path} to be served"), || {
                self.request(Method::GET, &path, None).0 == 200
            });
        }
    }

    /// Every request of [`User::Coracle`] that has ended, oldest first.
    pub fn audit(&self) -> Vec<AuditEntry> {
        self.audit_log.lock().unwrap().entries().to_vec()
    }
}

/// Returns the configuration that makes an API server send its token reviews to `url`.
pub(crate) fn authentication_webhook(url: &str) -> String {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "eks",
        "clusters": [{"name": "eks", "cluster": {"server": url}}],
        "contexts": [{"name": "eks", "context": {"cluster": "eks"}}],
    });
    config.to_string()
}

#[track_caller]
fn accepted(path: &str, (status, body): (u16, Value)) -> Value {
    assert!((200..300).contains(&status), "{path} answered {status}: {body}");
    body
}
