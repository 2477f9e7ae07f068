//! The work that the benchmark times, and whose requests the tests count.

use coracle_protocol::{ClusterKey, DEFAULT_CLUSTER_SERVER, RepoUrl, Subject};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{AuditEntry, Cloud, Distance, ManagedCluster, Push, Remote, Repo, Traffic, Usage, unique_repo};

/// A `ServiceAccount`, a Service, a Deployment and an Ingress. `label` is on all four.
pub fn unit(name: &str, label: usize, image: usize) -> [Value; 4] {
    let object = |api_version: &str, kind: &str, spec: Value| {
        let metadata = json!({"name": name, "labels": {"release": label.to_string()}});
        let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
        object.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        object
    };
    let container = json!({"name": "web", "image": format!("web:{image}"), "ports": [{"containerPort": 8080}]});
    let pod =
        json!({"metadata": {"labels": {"app": name}}, "spec": {"serviceAccountName": name, "containers": [container]}});
    let path =
        json!({"path": "/", "pathType": "Prefix", "backend": {"service": {"name": name, "port": {"number": 80}}}});
    [
        object("v1", "ServiceAccount", Value::Null),
        object(
            "v1",
            "Service",
            json!({"selector": {"app": name}, "ports": [{"port": 80, "targetPort": 8080}]}),
        ),
        object(
            "apps/v1",
            "Deployment",
            json!({"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": pod}),
        ),
        object(
            "networking.k8s.io/v1",
            "Ingress",
            json!({"rules": [{"host": format!("{name}.test"), "http": {"paths": [path]}}]}),
        ),
    ]
}

/// A repository whose apps deploy to one namespace.
pub struct Workload<'a> {
    pub cloud: &'a Cloud,
    pub cluster: &'a ManagedCluster,
    pub repo: Repo,
    pub namespace: String,
    /// The destination cluster's URL.
    pub server: String,
    remote: Remote,
}

/// What some work took, up to the moment at which nothing was left to do.
pub struct Measured {
    pub start: Timestamp,
    pub usage: Usage,
    pub cluster: Vec<AuditEntry>,
    pub git: Traffic,
}

impl Measured {
    /// The requests to the cluster until these apps were Synced. Later ones wait for a rollout to end.
    pub fn until_synced(&self, push: &Push, apps: usize) -> Vec<&AuditEntry> {
        let end = self.usage.synced_at(push, apps);
        self.cluster
            .iter()
            .filter(|request| request.answered_at <= end)
            .collect()
    }
}

impl<'a> Workload<'a> {
    pub fn new(cloud: &'a Cloud, cluster: &'a ManagedCluster, distance: &Distance) -> Self {
        let repo = unique_repo("team/fleet");
        let namespace = cluster.kube.namespace("fleet");
        Self {
            cloud,
            cluster,
            remote: distance.to(repo.url()),
            repo,
            namespace,
            server: DEFAULT_CLUSTER_SERVER.into(),
        }
    }

    pub fn url(&self) -> &str {
        &self.remote.url
    }

    /// Returns an Application that follows the folder of its own name, with automated sync, pruning and self-heal.
    pub fn app(&self, name: &str) -> Value {
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": name}, "spec": {
            "project": "default",
            "source": {"repoURL": self.url(), "targetRevision": "main", "path": format!("apps/{name}")},
            "destination": {"server": self.server, "namespace": self.namespace},
            "syncPolicy": {"automated": {"prune": true, "selfHeal": true, "allowEmpty": true}},
        }})
    }

    /// A set that makes these apps.
    pub fn set(&self, name: &str, apps: &[String]) -> Value {
        let (app, elements): (_, Vec<_>) = (
            self.app("{{name}}"),
            apps.iter().map(|app| json!({"name": app})).collect(),
        );
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "metadata": {"name": name}, "spec": {
            "generators": [{"list": {"elements": elements}}],
            "template": {"metadata": app["metadata"], "spec": app["spec"]},
        }})
    }

    /// Puts a [`unit`] in an app's folder, a file for each object.
    pub fn write(&self, app: &str, name: &str, label: usize, image: usize) {
        for object in unit(name, label, image) {
            let file = format!("apps/{app}/{name}-{}.yaml", object["kind"].as_str().unwrap());
            self.repo.write(&file, serde_saphyr::to_string(&object).unwrap());
        }
    }

    /// Pushes, defines, and waits until all is quiet.
    pub fn deploy(&self, definitions: &[Value]) {
        self.repo.push("first");
        self.cloud.apply(definitions);
        self.quieten();
    }

    /// Waits until a poll and a drift check find no change.
    pub fn quieten(&self) {
        self.cloud.settle();
        self.cluster.settle(&self.namespace);
        crate::wait_for("a poll and a drift check that write no app", || {
            self.round().usage.saves.is_empty()
        });
    }

    pub fn subjects(&self) -> [Subject; 2] {
        [
            Subject::Repository(self.url().parse::<RepoUrl>().unwrap().key()),
            Subject::Cluster(ClusterKey::new(&self.server)),
        ]
    }

    /// Measures one repository poll and one drift check, in one batch.
    pub fn round(&self) -> Measured {
        self.measure(|| self.cloud.wake(&self.subjects()))
    }

    /// Pushes, and sends no webhook.
    pub fn commit(&self) -> Push {
        Push {
            repo_url: self.url().to_owned(),
            ..self.repo.push("change")
        }
    }

    /// Pushes and sends the webhook. The measurement starts at the webhook.
    pub fn push(&self) -> (Push, Measured) {
        let push = self.commit();
        let measured = self.measure(|| self.cloud.announce(&push));
        (push, measured)
    }

    pub fn measure<T>(&self, cause: impl FnOnce() -> T) -> Measured {
        self.cloud.settle();
        let before = self.repo.traffic();
        let start = Timestamp::now();
        cause();
        let usage = self.cloud.settle();
        let after = self.repo.traffic();
        let git = Traffic {
            requests: after.requests - before.requests,
            ref_lookups: after.ref_lookups - before.ref_lookups,
            fetches: after.fetches - before.fetches,
        };
        Measured {
            start,
            usage,
            cluster: self.cluster.requests_since(start),
            git,
        }
    }
}
