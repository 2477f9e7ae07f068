//! The tools that Coracle is compared with. Each signs in as the user whose requests are in the audit log.

use std::{
    fs,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use coracle_rig::{ManagedCluster, User, command, scratch_dir, tool};
use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{manifests::documents, profile::Profile, sheet::Sheet};

const AT_ONCE: usize = 16;
/// The kinds in Coracle's apply order, so that the controllers are equally busy during each tool's run.
const KINDS: [(&str, &str, &str); 4] = [
    ("ServiceAccount", "api/v1", "serviceaccounts"),
    ("Service", "api/v1", "services"),
    ("Deployment", "apis/apps/v1", "deployments"),
    ("Ingress", "apis/networking.k8s.io/v1", "ingresses"),
];

/// `flux diff` reads its Kustomization from the cluster.
pub(crate) fn admit_flux(cluster: &ManagedCluster) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({"metadata": {"name": "kustomizations.kustomize.toolkit.fluxcd.io"}, "spec": {
        "group": "kustomize.toolkit.fluxcd.io", "scope": "Namespaced",
        "names": {"kind": "Kustomization", "plural": "kustomizations"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }});
    cluster
        .kube
        .create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition);
}

pub(crate) struct Peer<'a> {
    cluster: &'a ManagedCluster,
    namespace: String,
    dir: TempDir,
}

impl<'a> Peer<'a> {
    pub(crate) fn new(cluster: &'a ManagedCluster) -> Self {
        let peer = Self {
            cluster,
            namespace: cluster.kube.namespace("peer"),
            dir: scratch_dir("peer"),
        };
        fs::create_dir(peer.dir.path().join("objects")).unwrap();
        // Warm kubectl's discovery cache, since Coracle's workers are warm too.
        peer.run("kubectl", "get serviceaccounts");
        peer
    }

    fn measure(&self, sheet: &mut Sheet, what: &str, work: impl FnOnce()) {
        let profile = Profile::start();
        let start = Timestamp::now();
        work();
        sheet.time(what, start, Timestamp::now());
        profile.note(sheet, what);
        self.cluster.settle(&self.namespace);
        sheet.count(&format!("{what}: requests"), self.cluster.requests_since(start).len());
    }

    /// Measures the least work that the API server could be given: one dry run and one apply of each object, as bare HTTP requests.
    pub(crate) fn baseline(&self, sheet: &mut Sheet, what: &str, objects: &[Value]) {
        let kube = &self.cluster.kube;
        let server = &self.cluster.remote.url;
        let client = kube.client().build().unwrap();
        let mut requests = Vec::new();
        for dry_run in ["&dryRun=All", ""] {
            for (kind, api, plural) in KINDS {
                for object in objects.iter().filter(|object| object["kind"] == kind) {
                    let namespace = &self.namespace;
                    let name = object["metadata"]["name"].as_str().unwrap();
                    let query = format!("fieldManager=baseline&force=true&fieldValidation=Strict{dry_run}");
                    let url = format!("{server}/{api}/namespaces/{namespace}/{plural}/{name}?{query}");
                    requests.push((url, object.to_string()));
                }
            }
        }
        let next = AtomicUsize::new(0);
        let token = kube.token(User::Coracle);
        let send = || {
            while let Some((url, body)) = requests.get(next.fetch_add(1, Ordering::Relaxed)) {
                let request = client
                    .patch(url)
                    .bearer_auth(&token)
                    .header("content-type", "application/apply-patch+yaml");
                request
                    .body(body.clone())
                    .send()
                    .unwrap()
                    .error_for_status()
                    .unwrap()
                    .bytes()
                    .unwrap();
            }
        };
        self.measure(sheet, what, || {
            thread::scope(|scope| (0..AT_ONCE).for_each(|_| drop(scope.spawn(send))));
        });
    }

    /// Measures kubectl. It leaves the objects as Flux would, so that `flux diff` finds nothing to print.
    pub(crate) fn kubectl(&self, sheet: &mut Sheet, what: &str, objects: &[Value]) {
        let of_kind = |(kind, ..): (&'static str, _, _)| objects.iter().filter(move |object| object["kind"] == kind);
        let objects = KINDS.into_iter().flat_map(of_kind).cloned().map(|mut object| {
            object["metadata"]["namespace"] = self.namespace.clone().into();
            for (label, value) in [("name", "fleet"), ("namespace", &self.namespace)] {
                object["metadata"]["labels"][format!("kustomize.toolkit.fluxcd.io/{label}")] = value.into();
            }
            object
        });
        fs::write(
            self.dir.path().join("objects/all.yaml"),
            documents(&objects.collect::<Vec<_>>()),
        )
        .unwrap();
        let arguments = "apply --server-side --field-manager=kustomize-controller --request-timeout=2m -f objects";
        self.measure(sheet, what, || self.run("kubectl", arguments));
    }

    /// Measures `flux diff` on the objects that [`Self::kubectl`] last applied.
    pub(crate) fn flux_diff(&self, sheet: &mut Sheet, what: &str) {
        let kustomization = json!({
            "apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization",
            "metadata": {"name": "fleet", "namespace": self.namespace},
            "spec": {"interval": "3m", "prune": true, "sourceRef": {"kind": "GitRepository", "name": "fleet"}},
        });
        let path = format!(
            "/apis/kustomize.toolkit.fluxcd.io/v1/namespaces/{}/kustomizations",
            self.namespace
        );
        self.cluster.kube.create(&path, &kustomization);
        let arguments = "diff kustomization fleet --path=objects --timeout=2m --progress-bar=false";
        self.measure(sheet, what, || self.run("flux", arguments));
    }

    /// Runs the program directly, since the rig's `run` polls for its exit and would add to the time.
    fn run(&self, name: &str, arguments: &str) {
        let mut program = command(tool(name));
        program.current_dir(&self.dir).env("HOME", self.dir.path());
        program
            .env("KUBECONFIG", self.cluster.kube.kubeconfig(User::Coracle))
            .args(arguments.split(' '));
        program.args(["--server", &self.cluster.remote.url, "--namespace", &self.namespace]);
        let output = program.output().unwrap();
        let said = [output.stdout, output.stderr].concat();
        assert!(
            output.status.success(),
            "in `{}`: {}",
            self.namespace,
            String::from_utf8_lossy(&said)
        );
    }
}
