//! What one run owns in Docker.

use std::{
    env, io,
    net::Ipv4Addr,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Stdio},
};

use crate::{Output, command, paths::system_program, project_root, run};

/// Everything that a run makes in Docker has this label, with the run's name as its value.
pub const DOCKER_LABEL: &str = "coracle.rig";

/// The `PATH` of AWS's image.
const PATH: &str = "/var/lang/bin:/usr/local/bin:/usr/bin/:/bin:/opt/bin";

/// Runs the `docker` command.
#[track_caller]
pub fn docker(args: &[&str]) -> Output {
    run(
        command(system_program("docker"))
            .env("DOCKER_HOST", docker_host())
            .args(args),
        "",
    )
}

/// The engine's socket. An engine elsewhere would not do, since containers must reach this process.
pub(super) fn engine_socket() -> PathBuf {
    docker_host()
        .strip_prefix("unix://")
        .expect("DOCKER_HOST must be a unix:// socket")
        .into()
}

fn docker_host() -> String {
    env::var("DOCKER_HOST")
        .ok()
        .filter(|host| !host.is_empty())
        .unwrap_or_else(|| "unix:///var/run/docker.sock".into())
}

/// A network. It goes, with every container and image that has its label, when this is dropped or this process ends in
/// any way.
pub(super) struct Network {
    pub(super) name: String,
    janitor: Child,
}

impl Network {
    pub(super) fn create() -> Self {
        let mut random = [0; 6];
        aws_lc_rs::rand::fill(&mut random).unwrap();
        let name = format!("coracle-rig-{}", hex::encode(random));
        // The janitor comes first, so that there is no moment at which the network is unguarded.
        let janitor = command("/bin/sh")
            .args([
                "-c",
                include_str!("janitor.sh"),
                "coracle-docker-janitor",
                &format!("{DOCKER_LABEL}={name}"),
            ])
            .env("PATH", env::var_os("PATH").unwrap_or_default())
            .env("DOCKER_HOST", docker_host())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("could not start /bin/sh");
        let network = Self { name, janitor };
        // With `--internal`, SAM could not publish a container's port. This still gives containers no way out.
        let closed = "--opt=com.docker.network.bridge.enable_ip_masquerade=false";
        docker(&["network", "create", closed, "--label", &network.label(), &network.name]).success();
        network
    }

    pub(super) fn label(&self) -> String {
        format!("{DOCKER_LABEL}={}", self.name)
    }

    /// This machine's address on the network.
    pub(super) fn gateway(&self) -> Ipv4Addr {
        let found = docker(&["network", "inspect", &self.name]).json();
        let mut gateways = found[0]["IPAM"]["Config"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|range| &range["Gateway"]);
        gateways
            .find_map(|gateway| gateway.as_str()?.parse().ok())
            .expect("the network has no IPv4 gateway")
    }

    /// Imports the stand-in for AWS's image, and returns its name. Images that SAM builds on it inherit the label.
    pub(super) fn import_image(&self) -> String {
        let archive = project_root().join(".aws-sam/base-image.tar");
        let image = format!("{}:base", self.name);
        assert!(
            archive.exists(),
            "{} is missing; run `make base-image`",
            archive.display()
        );
        let changes = [
            format!("--change=LABEL {}", self.label()),
            format!("--change=ENV PATH={PATH}"),
        ];
        docker(&["import", &changes[0], &changes[1], archive.to_str().unwrap(), &image]).success();
        image
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // Waiting closes the janitor's input. Its output ends when its work does.
        let _ = self.janitor.wait();
        if !io::read_to_string(self.janitor.stdout.take().unwrap()).is_ok_and(|said| said == "done\n") {
            eprintln!("Docker still holds something with the label {}", self.label());
        }
    }
}
