//! Starting etcd, the API server and the controller manager.

use std::{fs, path::PathBuf, process::Command};

use aws_lc_rs::{encoding::AsDer, rsa};
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;
use serde_json::json;
use tempfile::TempDir;

use super::{api::Api, audit};
use crate::{Port, Process, command, scratch::random_token, scratch_dir, tool};

/// The controllers that work without nodes, a cloud or metrics.
const CONTROLLERS: &str = "clusterrole-aggregation,cronjob,daemonset,deployment,disruption,endpoint,endpointslice,\
    garbagecollector,job,namespace,pv-protection,pvc-protection,replicaset,replicationcontroller,resourcequota,\
    root-ca-cert-publisher,serviceaccount,statefulset,ttl-after-finished";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    /// An administrator for Coracle to sign in as. The audit log holds this user's requests and no others.
    Coracle,
    /// An administrator for tests, the stand-in and the controllers.
    Tester,
    /// Has no rights until RBAC grants some to its [`name`](Self::name).
    Limited,
}

impl User {
    const ALL: [Self; 3] = [Self::Coracle, Self::Tester, Self::Limited];

    pub fn name(self) -> &'static str {
        match self {
            Self::Coracle => "coracle",
            Self::Tester => "tester",
            Self::Limited => "limited",
        }
    }
}

/// Fields drop in order: the processes stop before their ports and files go.
pub(super) struct ControlPlane {
    processes: Vec<Process>,
    _ports: [Port; 3],
    pub(super) files: Files,
    pub(super) ca_pem: String,
}

impl ControlPlane {
    pub(super) fn start(flags: &[String], has_controllers: bool) -> (Self, Api) {
        let files = Files::new();
        let ports = [(); 3].map(|()| Port::reserve());
        let [etcd_port, peer_port, api_port] = &ports;
        let etcd = start_etcd(&files, etcd_port, peer_port);
        let api_server = start_api_server(&files, etcd_port, api_port, flags);

        let server = format!("https://{}", api_port.address());
        let ca_pem = files.write_kubeconfigs(&server);
        let api = Api::new(server, &ca_pem, files.token(User::Tester));
        let found = |path| match api.request(Method::GET, path, None) {
            Ok((200, _)) => Ok(()),
            other => Err(format!("{other:?}")),
        };
        api_server.wait_for("the API server to be ready", || found("/readyz"));
        let controllers = has_controllers.then(|| start_controllers(&files));
        if let Some(controllers) = &controllers {
            controllers.wait_for("the controllers to act", || {
                found("/api/v1/namespaces/default/serviceaccounts/default")
            });
        }
        (
            Self {
                processes: controllers.into_iter().chain([api_server, etcd]).collect(),
                _ports: ports,
                files,
                ca_pem,
            },
            api,
        )
    }

    pub(super) fn log_tails(&self) -> String {
        self.processes.iter().map(Process::log_tail).collect()
    }
}

pub(super) struct Files {
    dir: TempDir,
    secret: String,
}

impl Files {
    fn new() -> Self {
        Self {
            dir: scratch_dir("kube"),
            secret: random_token(),
        }
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(super) fn token(&self, user: User) -> String {
        format!("{}-{}", user.name(), self.secret)
    }

    pub(super) fn kubeconfig(&self, user: User) -> PathBuf {
        self.path(&format!("{}.kubeconfig", user.name()))
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Returns the certificate authority, which the API server made and stored after its own certificate.
    fn write_kubeconfigs(&self, server: &str) -> String {
        let chain = fs::read_to_string(self.path("certs/apiserver.crt")).unwrap();
        let ca_pem = chain.split_at(chain.rfind("-----BEGIN").unwrap()).1;
        self.write("ca.pem", ca_pem);
        for user in User::ALL {
            let cluster = json!({"server": server, "certificate-authority-data": BASE64_STANDARD.encode(ca_pem)});
            let config = json!({
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "rig", "cluster": cluster}],
                "users": [{"name": user.name(), "user": {"token": self.token(user)}}],
                "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": user.name()}}],
                "current-context": "rig",
            });
            fs::write(self.kubeconfig(user), config.to_string()).unwrap();
        }
        ca_pem.to_owned()
    }
}

/// Tests trade memory for less garbage collection. The benchmark is a release build, and keeps Go's default.
pub(super) fn go_program(name: &str) -> Command {
    let mut program = command(tool(name));
    if cfg!(debug_assertions) {
        program.env("GOGC", "400");
    }
    program
}

fn start_etcd(files: &Files, clients: &Port, peers: &Port) -> Process {
    let etcd = Process::start(
        go_program("etcd")
            .current_dir(&files.dir)
            .args([
                "--data-dir=etcd",
                "--unsafe-no-fsync",
                "--logger=zap",
                "--log-level=warn",
            ])
            .args([
                "--listen-client-urls",
                &clients.url(),
                "--advertise-client-urls",
                &clients.url(),
            ])
            .args([
                "--listen-peer-urls",
                &peers.url(),
                "--initial-advertise-peer-urls",
                &peers.url(),
            ])
            .arg(format!("--initial-cluster=default={}", peers.url())),
    );
    etcd.wait_until_listening(&[clients, peers]);
    etcd
}

fn start_api_server(files: &Files, etcd: &Port, port: &Port, flags: &[String]) -> Process {
    let users = User::ALL.map(|user| {
        let group = if user == User::Limited {
            "guests"
        } else {
            "system:masters"
        };
        format!("{},{name},{name},{group}\n", files.token(user), name = user.name())
    });
    files.write("users.csv", &users.concat());
    files.write("audit-policy.json", &audit::policy().to_string());
    files.write("service-accounts.key", &private_key_pem());
    let server = Process::start(
        go_program("kube-apiserver")
            .current_dir(&files.dir)
            .args([
                "--etcd-servers",
                &etcd.url(),
                "--secure-port",
                &port.number().to_string(),
            ])
            // With these flags the server connects only to loopback, even for a Service that a webhook names.
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
            ])
            .args([
                "--service-cluster-ip-range=127.96.0.0/16",
                "--enable-aggregator-routing=true",
            ])
            .args([
                "--cert-dir=certs",
                "--token-auth-file=users.csv",
                "--authorization-mode=RBAC",
            ])
            .args(["--audit-policy-file=audit-policy.json", "--audit-log-path=audit.log"])
            // In megabytes. The rig keeps the log open, so the server must never rotate it.
            .arg("--audit-log-maxsize=100000")
            .args([
                "--service-account-issuer=https://kubernetes.default.svc",
                "--allow-privileged=true",
            ])
            .arg("--service-account-key-file=service-accounts.key")
            .arg("--service-account-signing-key-file=service-accounts.key")
            .args(flags),
    );
    server.wait_until_listening(&[port]);
    // The server listens before it has made its certificate. The key file is written last.
    server.wait_for("the API server's certificate", || {
        files.path("certs/apiserver.key").exists()
    });
    server
}

fn start_controllers(files: &Files) -> Process {
    Process::start(
        go_program("kube-controller-manager")
            .current_dir(&files.dir)
            .arg("--kubeconfig")
            .arg(files.kubeconfig(User::Tester))
            .args([
                "--secure-port=0",
                "--leader-elect=false",
                "--root-ca-file=ca.pem",
                "--controllers",
                CONTROLLERS,
            ])
            .args(["--kube-api-qps=1000", "--kube-api-burst=2000"]),
    )
}

fn private_key_pem() -> String {
    let key = rsa::KeyPair::generate(rsa::KeySize::Rsa2048).unwrap().as_der().unwrap();
    format!(
        "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n",
        BASE64_STANDARD.encode(key.as_ref())
    )
}
