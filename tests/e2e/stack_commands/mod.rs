//! What `coracle install`, `upgrade` and `uninstall` check and refuse. `tests/install` deploys a working stack.

mod aws;
mod cloudformation;
mod installing;
mod upgrading;

use std::{fs, process::Command};

use coracle_rig::{Output, binary, command, project_root, run, scratch_dir};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};
use tempfile::TempDir;

use self::aws::FakeAws;
use crate::assertions::assert_failed;

const BUCKET: &str = "coracle-artifacts-123456789012-us-east-1";

/// A machine with a release's artifacts, and credentials for a fake account.
struct Laptop {
    aws: FakeAws,
    artifacts: TempDir,
}

/// The real template's parameters, as a release's artifacts have them.
fn parameters() -> Value {
    let text = fs::read_to_string(project_root().join("template.yaml")).unwrap();
    let mut template: Value = serde_saphyr::from_str(&text).unwrap();
    let mut parameters = template["Parameters"].take();
    parameters["ArtifactBucket"] = json!({"Type": "String"});
    parameters
}

impl Laptop {
    fn new() -> Self {
        let artifacts = scratch_dir("artifacts");
        let write = |name: &str, text: &str| fs::write(artifacts.path().join(name), text).unwrap();
        let files = ["api.zip", "sweep.zip"].map(|name| {
            write(name, name);
            let sha256 = hex::encode(Sha256::digest(name));
            json!({"name": name, "sha256": sha256, "key": format!("{sha256}.zip")})
        });
        let manifest = json!({"version": "9.0.0", "architecture": "x86_64", "files": files});
        let template = json!({"Parameters": parameters(), "Metadata": {"Files": files}});
        write("manifest.json", &manifest.to_string());
        write("template.json", &template.to_string());
        let aws = FakeAws::start();
        aws.account().cloudformation.changes = vec![["ApiFunction", "Add", "", ""]];
        Self { aws, artifacts }
    }

    fn command(&self, line: &str) -> Command {
        let mut cli = command(binary("coracle"));
        cli.args(line.split(' '))
            .env("CORACLE_ARTIFACTS", self.artifacts.path())
            .env("HOME", self.artifacts.path())
            .env("AWS_ENDPOINT_URL", &self.aws.url)
            .env("AWS_REGION", "us-east-1")
            .env("AWS_ACCESS_KEY_ID", "laptop")
            .env("AWS_SECRET_ACCESS_KEY", "CANARY-key");
        cli
    }

    fn run(&self, line: &str) -> Output {
        run(&mut self.command(line), "")
    }

    /// Returns the calls that changed something since the last time.
    fn writes(&self) -> Vec<String> {
        std::mem::take(&mut self.aws.account().writes)
    }

    /// Runs a command that must fail a check without changing anything. Returns the report of the checks.
    #[track_caller]
    fn refused(&self, command: &mut Command) -> String {
        let output = run(command, "");
        assert_failed(&output, "nothing was changed");
        assert_eq!(self.writes(), [""; 0], "{output}");
        output.stdout
    }
}

/// Returns the status of each row of a check.
fn statuses<'a>(report: &'a str, check: &str) -> Vec<&'a str> {
    let rows = report
        .lines()
        .filter_map(|line| line.strip_prefix(check)?.strip_prefix("  "));
    rows.filter_map(|row| row.split_whitespace().next()).collect()
}
