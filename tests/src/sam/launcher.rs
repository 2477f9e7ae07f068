//! A `sam` whose `local` commands work against one run of the rig. The rig and its user call the same one.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use serde_json::{Map, json};
use tempfile::TempDir;

use crate::{Port, Process, command, project_root, scratch_dir, tool};

/// Where `make sam-build` leaves its unoptimised build, out of the way of `sam deploy`.
pub fn sam_build_dir() -> PathBuf {
    let dir = project_root().join(".aws-sam/debug");
    assert!(
        dir.join("template.yaml").exists(),
        "{} holds no build; run `make sam-build`",
        dir.display()
    );
    dir
}

/// Quotes text as one shell word.
pub fn shell_word(text: impl AsRef<Path>) -> String {
    format!("'{}'", text.as_ref().display().to_string().replace('\'', r"'\''"))
}

pub(super) struct Launcher(TempDir);

impl Launcher {
    /// `env` is for the functions and for SAM itself. Without `image`, SAM pulls AWS's.
    pub(super) fn write(env: &[(String, String)], docker_host: &str, image: Option<&str>) -> Self {
        let launcher = Self(scratch_dir("sam"));
        let home = launcher.0.path();
        let variables = launcher.0.path().join("env.json");
        let overrides: Map<_, _> = env.iter().map(|(name, value)| (name.clone(), json!(value))).collect();
        fs::write(&variables, json!({"Parameters": overrides}).to_string()).unwrap();
        // Without this, SAM would check the internet for its newest version.
        fs::create_dir(home.join(".aws-sam")).unwrap();
        fs::write(
            home.join(".aws-sam/metadata.json"),
            r#"{"lastVersionCheck": 4102444800.0}"#,
        )
        .unwrap();

        // SAM hands the functions whatever credentials it finds, so it must not see the developer's.
        let aws = env.iter().filter(|(name, _)| name.starts_with("AWS_"));
        let aws: Vec<_> = aws
            .map(|(name, value)| format!("{name}={}", shell_word(value)))
            .collect();
        let script = format!(
            "#!/bin/sh\n\
             [ \"${{1-}}\" = local ] || exec {sam} \"$@\"\n\
             exec /usr/bin/env -i HOME={home} TMPDIR={home} DOCKER_HOST={docker_host} SAM_CLI_TELEMETRY=0 {aws} \\\n  \
             {sam} \"$@\" --template {template} --env-vars {variables} --parameter-overrides ClusterName=unused{image}\n",
            sam = shell_word(tool("sam")),
            home = shell_word(home),
            docker_host = shell_word(docker_host),
            aws = aws.join(" "),
            template = shell_word(sam_build_dir().join("template.yaml")),
            variables = shell_word(&variables),
            image = image
                .map(|image| format!(" --invoke-image {image} --skip-pull-image"))
                .unwrap_or_default(),
        );
        fs::write(launcher.path(), script).unwrap();
        fs::set_permissions(launcher.path(), Permissions::from_mode(0o755)).unwrap();
        launcher
    }

    pub(super) fn path(&self) -> PathBuf {
        self.0.path().join("sam")
    }

    /// Starts `start-api` or `start-lambda`. A function's container starts with its first invocation, and stays.
    pub(super) fn serve(&self, verb: &str, port: &Port) -> Process {
        // Through the shell, since a file that was just written cannot be run while a forked child still has it open.
        Process::start(
            command("/bin/sh")
                .arg(self.path())
                .args(["local", verb, "--warm-containers", "LAZY", "--no-watch"])
                .args(["--host", "127.0.0.1", "--port", &port.number().to_string()])
                .current_dir(&self.0),
        )
    }
}
