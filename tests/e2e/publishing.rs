//! Charts and archives for a test to publish, made by the real `helm`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use coracle_rig::{Registry, Site, command, run, scratch_dir, tool};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::manifests::{config_map, folder_with, repository_secret};

/// A chart repository over HTTP, under the path `charts`.
pub(crate) struct Charts {
    pub(crate) site: Site,
    packages: TempDir,
}

pub(crate) fn helm(arguments: &[&str], folder: &Path) -> String {
    run(command(tool("helm")).args(arguments).current_dir(folder), "").success()
}

/// A chart whose one ConfigMap has its name, and the value `VERSION VALUE`.
pub(crate) fn chart(name: &str, version: &str) -> TempDir {
    let metadata = json!({"apiVersion": "v2", "name": name, "version": version}).to_string();
    let template = config_map(name, "{{ .Chart.Version }} {{ .Values.value }}");
    folder_with(&[
        ("Chart.yaml", &metadata),
        ("values.yaml", "value: default"),
        ("values-large.yaml", "value: large"),
        ("templates/a.yaml", &template),
    ])
}

/// Packs a chart's folder into `destination`.
pub(crate) fn package(chart: &Path, destination: &Path) -> PathBuf {
    helm(&["package", ".", "--destination", destination.to_str().unwrap()], chart)
        .rsplit(' ')
        .next()
        .unwrap()
        .trim()
        .into()
}

pub(crate) fn push(registry: &Registry, name: &str, version: &str) {
    let chart = chart(name, version);
    registry.push_chart(&package(chart.path(), chart.path()), "charts");
}

/// Returns the Secret for a whole test registry, which has no TLS.
pub(crate) fn registry_secret(registry: &Registry, password: &str) -> Value {
    let url = registry.host();
    repository_secret(
        "repository",
        json!({"url": url, "type": "helm", "enableOCI": "true", "insecureOCIForceHttp": "true", "password": password}),
    )
}

/// A `.tar.gz` with these very names, however odd. A content that begins with `->` is a link's target.
pub(crate) fn archive(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, content) in entries {
        let mut header = tar::Header::new_old();
        let target = content.strip_prefix(b"->");
        let content = if target.is_some() { &[][..] } else { content };
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(target.map_or(tar::EntryType::Regular, |_| tar::EntryType::Symlink));
        header.set_link_name_literal(target.unwrap_or_default()).unwrap();
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content).unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}

impl Charts {
    pub(crate) fn start() -> Self {
        Self {
            site: Site::start(),
            packages: scratch_dir("packages"),
        }
    }

    pub(crate) fn url(&self) -> String {
        self.site.url("charts")
    }

    pub(crate) fn publish(&self, name: &str, version: &str) -> &Self {
        self.publish_folder(chart(name, version).path())
    }

    pub(crate) fn publish_folder(&self, chart: &Path) -> &Self {
        let package = package(chart, self.packages.path());
        self.site.put(
            &format!("charts/{}", package.file_name().unwrap().display()),
            fs::read(&package).unwrap(),
        );
        helm(&["repo", "index", "."], self.packages.path());
        self.site.put("charts/index.yaml", self.index());
        self
    }

    pub(crate) fn index(&self) -> String {
        fs::read_to_string(self.packages.path().join("index.yaml")).unwrap()
    }

    pub(crate) fn packed(&self, file: &str) -> Vec<u8> {
        fs::read(self.packages.path().join(file)).unwrap()
    }
}
