//! Where an app's manifests come from, and what a render gives back.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{RepoUrl, Secret};

/// An Application's `spec.source`, as far as Coracle implements it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    #[serde(rename = "repoURL")]
    pub repo_url: RepoUrl,
    /// Empty means `HEAD`.
    #[serde(default)]
    pub target_revision: String,
    /// Empty means the repository's root.
    #[serde(default)]
    pub path: String,
    #[serde(flatten)]
    pub tool: Tool,
}

/// The renderer's settings. At most one is set; with none, the files decide.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tool {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub directory: Option<Directory>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub helm: Option<Helm>,
}

impl Tool {
    /// As in Argo CD, an empty block does not choose its renderer.
    pub fn without_empty_blocks(self) -> Self {
        let directory = self.directory.filter(|directory| *directory != Directory::default());
        Self { directory, helm: self.helm.filter(|helm| *helm != Helm::default()) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Directory {
    pub recurse: bool,
    pub include: String,
    pub exclude: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "Argo CD's own fields")]
pub struct Helm {
    pub release_name: String,
    pub namespace: String,
    pub value_files: Vec<String>,
    pub ignore_missing_value_files: bool,
    pub values: String,
    pub values_object: Option<Value>,
    pub parameters: Vec<HelmParameter>,
    pub kube_version: String,
    pub api_versions: Vec<String>,
    pub skip_crds: bool,
    pub skip_tests: bool,
    pub skip_schema_validation: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HelmParameter {
    pub name: String,
    pub value: String,
    pub force_string: bool,
}

/// HTTP Basic credentials for a repository; a token is the password. They are stored sealed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepoCredential {
    pub username: String,
    pub password: Secret,
}

/// A full commit id, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Commit(String);

impl Commit {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn short(&self) -> &str {
        self.0.get(..7).unwrap_or(&self.0)
    }
}

impl TryFrom<String> for Commit {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            Ok(Self(text.to_ascii_lowercase()))
        } else {
            Err(format!("`{text}` is not a full commit id"))
        }
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A repository's `HEAD`, branches and tags by full name. An annotated tag gives the commit beneath it.
pub type Refs = BTreeMap<String, Commit>;

/// The outcome of a complete render.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Render {
    /// Lists are flattened. Each object has a string `apiVersion` and `kind`, and a `metadata` map.
    pub objects: Vec<Value>,
    /// Files that are plainly not manifests, from the repository's root.
    pub skipped: Vec<String>,
    pub reads: Reads,
}

/// Everything that a render depended on besides the app's own spec. It may name too much, never too little.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reads {
    /// Files and folders from the repository's root, those looked for in vain included.
    /// A folder stands for all beneath it, and the empty path for the whole repository.
    pub paths: BTreeSet<String>,
    /// A digest of the names and bytes of the files that were read.
    pub contents: String,
    /// The cluster's version and APIs.
    pub capabilities: bool,
    /// The commit id itself.
    pub commit: bool,
}
