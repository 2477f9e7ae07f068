//! A work tree on disk, for tests to fill and render.

use std::{fs, os::unix::fs::symlink, path::PathBuf, time::Duration};

use coracle_protocol::{BuildOptions, Fault, HelmVersion, Render, Tool};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{LocalOptions, render_local};

/// A fake secret value. It is written to `canary.yaml`, next to the work tree.
pub(crate) const CANARY: &str = "CANARY-7f3a";

pub(crate) fn config_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n")
}

pub(crate) fn names(render: &Render) -> Vec<&str> {
    render
        .objects
        .iter()
        .map(|object| object["metadata"]["name"].as_str().unwrap())
        .collect()
}

pub(crate) fn reads(render: &Render) -> Vec<&str> {
    render.reads.paths.iter().map(String::as_str).collect()
}

/// Generates repeatable random strings from these pieces, and from characters that often break parsers.
pub(crate) fn jumbles<'a>(pieces: &'a [&'a str]) -> impl Iterator<Item = String> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..20_000).map(move |_| {
        let count = random.usize(..9);
        let mut piece = |_| {
            let from = if random.u8(..8) == 0 {
                &["é", "\0", "%", " ", "\\", "7", "\u{1F600}"]
            } else {
                pieces
            };
            from[random.usize(..from.len())]
        };
        (0..count).map(&mut piece).collect()
    })
}

pub(crate) async fn advance_past(limit: Duration) {
    tokio::time::pause();
    tokio::time::advance(limit + Duration::from_secs(1)).await;
    tokio::time::resume();
}

pub(crate) struct WorkTree(TempDir);

impl WorkTree {
    pub(crate) fn new(files: &[(&str, &str)]) -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        tree.write(".git/HEAD", "");
        tree.write("../canary.yaml", config_map(CANARY));
        for (path, text) in files {
            tree.write(path, text);
        }
        tree
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.0.path().join("tree").join(path)
    }

    pub(crate) fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.vacate(path), bytes).unwrap();
    }

    pub(crate) fn link(&self, path: &str, target: &str) {
        symlink(target, self.vacate(path)).unwrap();
    }

    fn vacate(&self, path: &str) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::remove_file(&path).ok();
        path
    }

    /// `tool` has the same form as in an Application's source.
    pub(crate) async fn render(&self, path: &str, tool: Value) -> Result<Render, Fault> {
        self.render_with(path, tool, HelmVersion::default()).await
    }

    /// Renders a source that sets no tool, and expects that to succeed.
    pub(crate) async fn rendered(&self, path: &str) -> Render {
        self.render(path, json!({})).await.unwrap()
    }

    /// `helm_version` stands for the default in `argocd-cm`.
    pub(crate) async fn render_with(
        &self,
        path: &str,
        tool: Value,
        helm_version: HelmVersion,
    ) -> Result<Render, Fault> {
        let tool: Tool = serde_json::from_value(tool).unwrap();
        render_local(
            &self.path(path),
            &LocalOptions {
                tool: &tool,
                app: None,
                namespace: "prod",
                build_options: &BuildOptions::default(),
                helm_version,
            },
        )
        .await
    }

    pub(crate) async fn refuses(&self, path: &str, expected: &str) {
        self.refuses_with(path, json!({}), expected).await;
    }

    /// Expects a permanent error that contains `expected` and reveals no secret, in plain text or base64.
    pub(crate) async fn refuses_with(&self, path: &str, tool: Value, expected: &str) {
        let Fault { message, transient, .. } = self.render(path, tool).await.expect_err(expected);
        assert!(
            message.contains(expected) && !transient,
            "expected {expected:?} in: {message}"
        );
        assert!(
            ["CANARY", "7f3a", "Q0FOQVJZ"]
                .iter()
                .all(|secret| !message.contains(secret)),
            "{message}"
        );
    }
}
