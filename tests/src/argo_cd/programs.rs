//! Starting Argo CD's programs, which are all one binary under different names.

use std::{fs, os::unix::fs::symlink, path::PathBuf, process::Command};

use tempfile::TempDir;

use super::tuning;
use crate::{Port, Process, command, http_client, paths::system_program, scratch_dir, tool};

/// The flags of every program that calls the repo server.
const CLIENT_FLAGS: [&str; 2] = ["--namespace=argocd", "--repo-server-plaintext"];

/// Fails unless this process is in the network namespace that `isolate.sh` made.
#[track_caller]
pub(super) fn require_isolation() {
    crate::isolation::require_isolation(
        "Argo CD's controller listens on every address, so it needs the rig's network namespace; run `make test-peers`",
    );
}

/// The files and ports that the programs share.
pub(super) struct Programs {
    dir: TempDir,
    kubeconfig: PathBuf,
    is_tuned: bool,
    redis: Port,
    repo_server: Port,
    pub(super) api_server: Port,
    /// Where the ApplicationSet controller receives webhooks.
    pub(super) set_webhook: Port,
    /// Stands for Dex and the commit server, which are not started.
    nowhere: Port,
}

impl Programs {
    pub(super) fn new(kubeconfig: PathBuf, is_tuned: bool) -> Self {
        let dir = scratch_dir("argo-cd");
        for folder in ["bin", "empty"] {
            fs::create_dir(dir.path().join(folder)).unwrap();
        }
        for (name, program) in [
            ("argocd", system_program("argocd")),
            ("git", system_program("git")),
            ("helm", tool("helm3")),
            ("kustomize", tool("kustomize")),
        ] {
            symlink(program, dir.path().join("bin").join(name)).unwrap();
        }
        Self {
            dir,
            kubeconfig,
            is_tuned,
            redis: Port::reserve(),
            repo_server: Port::reserve(),
            api_server: Port::reserve(),
            set_webhook: Port::reserve(),
            nowhere: Port::reserve(),
        }
    }

    /// Starts Redis, the repo server and the API server, and waits for them.
    pub(super) fn start_servers(&self) -> [Process; 3] {
        let redis = Process::start(
            command(system_program("redis-server"))
                .current_dir(&self.dir)
                .args(["--bind", "127.0.0.1", "--save", "", "--port"])
                .arg(self.redis.number().to_string()),
        );
        redis.wait_until_listening(&[&self.redis]);
        let repo_server = Process::start(self.server("repo-server", &self.repo_server).arg("--disable-tls"));
        let api_server = Process::start(
            self.server("server", &self.api_server)
                .args(CLIENT_FLAGS)
                .args(["--insecure", "--disable-auth"])
                .arg(format!("--repo-server={}", self.repo_server.address()))
                .arg(format!("--dex-server={}", self.nowhere.address())),
        );
        repo_server.wait_until_listening(&[&self.repo_server]);
        let health = format!("{}/healthz", self.api_server.url());
        api_server.wait_for("Argo CD's API server to be healthy", || {
            http_client().get(&health).send()?.error_for_status()
        });
        [api_server, repo_server, redis]
    }

    /// Starts the controllers of Applications and ApplicationSets, and waits until each has opened a port.
    pub(super) fn start_controllers(&self) -> Vec<Process> {
        let applications = Process::start(
            self.program("application-controller")
                .args(CLIENT_FLAGS)
                .arg("--metrics-port=0")
                // The tests read each object's health from the Application, which takes more writes.
                .args((!self.is_tuned).then_some("--persist-resource-health"))
                .arg(format!("--redis={}", self.redis.address()))
                .arg(format!("--repo-server={}", self.repo_server.address()))
                .arg(format!("--commit-server={}", self.nowhere.address())),
        );
        let sets = Process::start(
            self.program("applicationset-controller")
                .args(CLIENT_FLAGS)
                .args(["metrics", "probe"].map(|port| format!("--{port}-addr=127.0.0.1:0")))
                .arg(format!("--webhook-addr={}", self.set_webhook.address()))
                .arg(format!("--argocd-repo-server={}", self.repo_server.address())),
        );
        applications.wait_for("Argo CD's controller to start", || !applications.listeners().is_empty());
        sets.wait_for("Argo CD's ApplicationSet controller to start", || {
            sets.listeners().contains(&self.set_webhook.address())
        });
        vec![applications, sets]
    }

    fn server(&self, name: &str, port: &Port) -> Command {
        let mut server = self.program(name);
        server
            .args(["--address=127.0.0.1", "--metrics-address=127.0.0.1", "--metrics-port=0"])
            .arg(format!("--port={}", port.number()))
            .arg(format!("--redis={}", self.redis.address()));
        server
    }

    fn program(&self, name: &str) -> Command {
        let [bin, empty] = ["bin", "empty"].map(|folder| self.dir.path().join(folder));
        let mut program = command(bin.join("argocd"));
        program
            .env("ARGOCD_BINARY_NAME", format!("argocd-{name}"))
            .env("PATH", &bin)
            .env("KUBECONFIG", &self.kubeconfig)
            .env("ARGOCD_ASK_PASS_SOCK", self.dir.path().join("ask-pass.sock"))
            .env("ARGOCD_PLUGINSOCKFILEPATH", &empty)
            .env("ARGOCD_SSH_DATA_PATH", &empty)
            .env("ARGOCD_TLS_DATA_PATH", &empty)
            .envs([
                // This makes `https://kubernetes.default.svc` mean the kubeconfig's cluster.
                ("ARGOCD_FAKE_IN_CLUSTER", "true"),
                ("ARGOCD_GPG_ENABLED", "false"),
                ("GRPC_ENABLE_TXT_SERVICE_CONFIG", "false"),
                ("ARGOCD_SYNC_WAVE_DELAY", "0"),
                // Only a refresh finds a new commit within a test's time.
                ("ARGOCD_RECONCILIATION_TIMEOUT", "1h"),
                ("ARGOCD_APPLICATIONSET_CONTROLLER_REQUEUE_AFTER", "1h"),
            ]);
        if self.is_tuned {
            program.envs(tuning::VARIABLES);
        }
        program
    }
}
