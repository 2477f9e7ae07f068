//! The fields of a kustomization, and of kustomize's built-in plugins, that name something to load.

use coracle_protocol::Fault;
use serde_json::Value;

use crate::files::path;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// A file of manifests, or a folder with a kustomization.
    Resource,
    /// Plugins' settings: a file, a folder with a kustomization, or inline.
    Plugin,
    /// A file, or inline.
    Patch,
    /// A YAML or JSON file.
    Settings,
    /// A generator's file.
    Data,
}

#[derive(Clone, Copy)]
pub(super) struct Reference<'a> {
    pub(super) text: &'a str,
    pub(super) role: Role,
}

/// Each field by its keys, with lists passed through.
type Fields = &'static [(&'static [&'static str], Role)];

const KUSTOMIZATION: Fields = &[
    (&["resources"], Role::Resource),
    (&["bases"], Role::Resource),
    (&["components"], Role::Resource),
    (&["generators"], Role::Plugin),
    (&["transformers"], Role::Plugin),
    (&["validators"], Role::Plugin),
    (&["patchesStrategicMerge"], Role::Patch),
    (&["patches", "path"], Role::Settings),
    (&["patchesJson6902", "path"], Role::Settings),
    (&["replacements", "path"], Role::Settings),
    (&["openapi", "path"], Role::Settings),
    (&["crds"], Role::Settings),
    (&["configurations"], Role::Settings),
    (&["configMapGenerator", "files"], Role::Data),
    (&["configMapGenerator", "envs"], Role::Data),
    (&["configMapGenerator", "env"], Role::Data),
    (&["secretGenerator", "files"], Role::Data),
    (&["secretGenerator", "envs"], Role::Data),
    (&["secretGenerator", "env"], Role::Data),
];

const PLUGIN: Fields = &[
    (&["path"], Role::Settings),
    (&["paths"], Role::Patch),
    (&["replacements", "path"], Role::Settings),
    (&["targetFilePath"], Role::Settings),
    (&["files"], Role::Data),
    (&["envs"], Role::Data),
    (&["env"], Role::Data),
];

/// With `of_plugins`, its resources are plugins' settings. It may then only gather them, since what it would patch
/// into them cannot be known beforehand.
pub(super) fn of_kustomization(kustomization: &Value, of_plugins: bool) -> Result<Vec<Reference<'_>>, Fault> {
    for (key, value) in kustomization.as_object().into_iter().flatten() {
        let is_any = |names: &[&str]| names.iter().any(|name| same_key(key, name));
        let is_set = !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty());
        if is_set && is_any(&["helmCharts", "helmChartInflationGenerator"]) {
            return Err(Fault::lasting(format!("`{key}` is not supported")));
        }
        if is_set && of_plugins && !is_any(&["apiVersion", "kind", "metadata", "resources", "bases"]) {
            return Err(Fault::lasting(format!("`{key}` is not supported in a kustomization of plugins")));
        }
    }
    Ok(collect(kustomization, KUSTOMIZATION))
}

pub(super) fn of_plugin(plugin: &Value) -> Result<Vec<Reference<'_>>, Fault> {
    let kind = plugin.get("kind").and_then(Value::as_str).unwrap_or_default();
    let is_built_in = plugin.get("apiVersion").is_some_and(|version| version == "builtin");
    if !is_built_in || kind == "HelmChartInflationGenerator" {
        return Err(Fault::lasting(format!("the kustomize plugin `{kind}` is not supported")));
    }
    Ok(collect(plugin, PLUGIN))
}

fn collect(document: &Value, fields: Fields) -> Vec<Reference<'_>> {
    let mut references = Vec::new();
    for (keys, role) in fields {
        for text in strings_at(document, keys) {
            // A generator's file may be given as `key=path`.
            let text = text.split_once('=').filter(|_| keys.last() == Some(&"files")).map_or(text, |(_, path)| path);
            references.extend((!text.is_empty()).then_some(Reference { text, role: *role }));
        }
    }
    references
}

fn strings_at<'a>(value: &'a Value, keys: &[&str]) -> Vec<&'a str> {
    match (value, keys) {
        (Value::Array(items), _) => items.iter().flat_map(|item| strings_at(item, keys)).collect(),
        (Value::Object(map), [name, rest @ ..]) => {
            map.iter().filter(|(key, _)| same_key(key, name)).flat_map(|(_, child)| strings_at(child, rest)).collect()
        }
        (Value::String(text), []) => vec![text],
        _ => Vec::new(),
    }
}

/// Go matches a struct's fields in any case, by Unicode's folding.
fn same_key(key: &str, name: &str) -> bool {
    key.to_uppercase().to_lowercase() == name.to_lowercase()
}

/// Kustomize takes inline YAML that it cannot use for a path, so it must make no sense as one.
pub(super) fn is_inline(text: &str) -> bool {
    !is_url(text) && path::join("", text.trim_start_matches('/')).is_ok_and(|path| path.contains(['\n', '{']))
}

pub(super) fn is_url(text: &str) -> bool {
    let scheme = text.split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase());
    matches!(scheme.as_deref(), Some("http" | "https" | "ssh" | "file" | "git" | "oci"))
}

/// The spellings of a Git repository that have no scheme. Kustomize prefers them to a folder of that name.
pub(super) fn is_repository(text: &str) -> bool {
    let host = text.split(['/', ':']).next().unwrap_or_default();
    host.contains('@') || host.eq_ignore_ascii_case("github.com") || text.contains("?ref=")
}
