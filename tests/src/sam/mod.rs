//! The built stack in `sam local`'s containers, with moto, a Git host and a cluster within their reach.

mod bridge;
mod confine;
mod docker;
mod front;
mod lambda;
mod launcher;
mod triggers;

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, mpsc::Sender},
    thread,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use self::{bridge::bridge, confine::Confinement, docker::Network, front::Front, lambda::Lambda, launcher::Launcher};
pub use self::{
    docker::{DOCKER_LABEL, docker},
    launcher::{sam_build_dir, shell_word},
    triggers::{Invocation, Trigger},
};
use crate::{
    GitHost, Kube, Moto, Output, Port, Process, Repo, Stack, User, binary, canary, command, http_client, loopback,
    project_root, run, scratch::random_token, wait_for,
};

/// The secret and the repository of the samples in `events/`.
pub const SAMPLE_SECRET: &str = "sample-webhook-secret";
const GIT_HOST: &str = "github.example.com";
const REPOSITORY: &str = "team/deploy";
/// The API server's certificate has this name.
const KUBE_HOST: &str = "kubernetes";

/// What the functions' containers are built on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BaseImage {
    /// AWS's image, which SAM pulls.
    Aws,
    /// The image that `make base-image` made.
    StandIn,
}

/// Nothing is invoked but through [`Self::play_schedule`], [`Self::feed_queues`] and the two URLs. When it is dropped,
/// its fields go in order, and its logs and table are searched for the canary.
pub struct SamLocal {
    /// `start-api` and `start-lambda`.
    servers: [Process; 2],
    ports: [Port; 2],
    _runtime: Runtime,
    _socket: TempDir,
    network: Network,
    launcher: Launcher,
    stack: Stack,
    moto: Arc<Moto>,
    pub repo: Repo,
    _git: GitHost,
    pub kube: Kube,
    /// The repository's and the cluster's URLs, as containers see them.
    repo_url: String,
    cluster_url: String,
    api_url: String,
    token: String,
}

impl SamLocal {
    /// Starts the stack and its services, and registers the cluster as `local`.
    pub fn start(image: BaseImage, drift_interval: &str) -> Self {
        let local = Self::start_parts(image, drift_interval);
        local.check_itself(image);
        let config = json!({
            "bearerToken": local.kube.token(User::Coracle),
            "tlsClientConfig": {"caData": BASE64_STANDARD.encode(local.kube.ca_pem())},
        });
        local.apply(&json!({
            "apiVersion": "v1", "kind": "Secret",
            "metadata": {"name": "local", "labels": {"argocd.argoproj.io/secret-type": "cluster"}},
            "stringData": {"name": "local", "server": local.cluster_url, "config": config.to_string()},
        }));
        local
    }

    fn start_parts(image: BaseImage, drift_interval: &str) -> Self {
        let network = Network::create();
        let gateway = network.gateway();
        let image = (image == BaseImage::StandIn).then(|| network.import_image());
        let runtime = loopback::runtime();
        let confinement = Confinement {
            network: network.name.clone(),
            gateway,
            hosts: &[GIT_HOST, KUBE_HOST],
        };
        let (socket, docker_host) = confinement.serve(&runtime);

        let moto = Arc::new(Moto::start());
        let mut stack = moto.create_stack(SAMPLE_SECRET);
        let endpoint = bridge(&runtime, gateway, &moto.url(), &gateway.to_string());
        for (name, value) in [
            ("AWS_ENDPOINT_URL", &*endpoint),
            ("CORACLE_DRIFT_INTERVAL", drift_interval),
        ] {
            stack.env.retain(|(other, _)| other != name);
            stack.env.push((name.to_owned(), value.to_owned()));
        }
        let launcher = Launcher::write(&stack.env, &docker_host, image.as_deref());
        let ports = [Port::reserve(), Port::reserve()];
        let servers = [
            launcher.serve("start-api", &ports[0]),
            launcher.serve("start-lambda", &ports[1]),
        ];

        let kube = Kube::start();
        let git = GitHost::start();
        let token = random_token();
        let repo = git.repo(REPOSITORY);
        servers
            .iter()
            .zip(&ports)
            .for_each(|(server, port)| server.wait_until_listening(&[port]));
        Self {
            repo_url: bridge(&runtime, gateway, repo.url(), GIT_HOST),
            cluster_url: bridge(&runtime, gateway, kube.server(), KUBE_HOST),
            api_url: Front {
                lambda: Lambda { url: ports[1].url() },
                token: token.clone(),
            }
            .serve(&runtime),
            servers,
            ports,
            _runtime: runtime,
            _socket: socket,
            network,
            launcher,
            stack,
            moto,
            repo,
            _git: git,
            kube,
            token,
        }
    }

    /// Runs the first self-check, since no credential can be stored before it.
    fn check_itself(&self, image: BaseImage) {
        let hint = match image {
            BaseImage::Aws => "\n\nhint: where AWS's image cannot be pulled, run `make local IMAGE=stand-in`",
            BaseImage::StandIn => "",
        };
        self.lambda()
            .invoke("SweepFunction", &json!({}))
            .unwrap_or_else(|failure| panic!("{failure}{hint}"));
        let batch = self
            .moto
            .take_batch(&self.stack.scheduled_queue)
            .expect("the sweep woke nothing");
        self.lambda().invoke("ReconcileFunction", &batch).unwrap();
        let health = http_client().get(format!("{}/healthz", self.api_url)).send().unwrap();
        assert!(
            health.status().is_success(),
            "the stack is not healthy: {}",
            health.text().unwrap()
        );
    }

    /// Invokes `sweep` now, and then once in each `period`.
    pub fn play_schedule(&self, period: Duration, report: Sender<Invocation>) -> Trigger {
        Trigger::schedule(self.lambda(), period, report)
    }

    /// Gives `reconcile` whatever arrives in either queue.
    pub fn feed_queues(&self, report: Sender<Invocation>) -> Trigger {
        let queues = [self.stack.urgent_queue.clone(), self.stack.scheduled_queue.clone()];
        Trigger::poller(self.lambda(), Arc::clone(&self.moto), queues, report)
    }

    /// Copies a folder of `examples/` to `path` in the work tree of [`Self::repo`].
    pub fn add_example(&self, example: &str, path: &str) {
        for entry in fs::read_dir(project_root().join("examples").join(example))
            .unwrap()
            .map(Result::unwrap)
        {
            let [from, to] = [example, path].map(|folder| format!("{folder}/{}", entry.file_name().display()));
            if entry.path().is_dir() {
                self.add_example(&from, &to);
            } else {
                self.repo.write(&to, fs::read(entry.path()).unwrap());
            }
        }
    }

    /// An app that keeps the namespace `name` equal to a folder of [`Self::repo`].
    pub fn application(&self, name: &str, path: &str) -> Value {
        json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": name},
            "spec": {
                "project": "default",
                "source": {"repoURL": self.repo_url, "targetRevision": "main", "path": path},
                "destination": {"name": "local", "namespace": name},
                "syncPolicy": {"automated": {"prune": true, "selfHeal": true}, "syncOptions": ["CreateNamespace=true"]},
            },
        })
    }

    #[track_caller]
    pub fn apply(&self, definition: &Value) {
        self.cli(&["apply", "-f", "-"], &definition.to_string()).success();
    }

    #[track_caller]
    pub fn cli(&self, args: &[&str], stdin: &str) -> Output {
        let mut coracle = command(binary("coracle"));
        run(
            coracle
                .env("CORACLE_SERVER", &self.api_url)
                .env("CORACLE_TOKEN", &self.token)
                .args(args),
            stdin,
        )
    }

    /// Waits for a new app's first repository poll, after which only a webhook or the schedule finds a push.
    #[track_caller]
    pub fn wait_for_first_check(&self) {
        let checked = || self.cli(&["repo", "list", "-o", "json"], "").json()[0]["checkedAt"].is_string();
        wait_for("the repository's first round", checked);
    }

    /// Where `sam local start-api` takes webhooks.
    pub fn gateway_url(&self) -> String {
        self.ports[0].url()
    }

    /// Where the CLI is served, given [`Self::token`].
    pub fn api_url(&self) -> &str {
        &self.api_url
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// The URL by which apps name [`Self::repo`].
    pub fn repo_url(&self) -> &str {
        &self.repo_url
    }

    /// A `sam` whose `local` commands use this run's build, image, network and resources.
    pub fn sam(&self) -> PathBuf {
        self.launcher.path()
    }

    /// The name of the Docker network, and the value of [`DOCKER_LABEL`].
    pub fn name(&self) -> &str {
        &self.network.name
    }

    fn lambda(&self) -> Lambda {
        Lambda {
            url: self.ports[1].url(),
        }
    }
}

impl Drop for SamLocal {
    fn drop(&mut self) {
        self.servers.iter_mut().for_each(Process::kill);
        if !thread::panicking() {
            self.servers
                .iter()
                .for_each(|server| canary::search("a function's log", &server.log()));
        }
    }
}
