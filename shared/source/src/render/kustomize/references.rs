//! The fields of a kustomization, and of kustomize's built-in plugins, that name something to load.

use coracle_core::Json as _;
use coracle_protocol::Fault;
use serde_json::Value;

use crate::{files::path, render::case_folded};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// A file of manifests, or a folder with a kustomization.
    Resource,
    /// Plugin configuration: a file, a folder with a kustomization, or inline YAML.
    Plugin,
    /// A file, or inline YAML.
    Patch,
    /// A YAML or JSON file.
    Settings,
    /// A Helm values file.
    Values,
    /// A generator's env file.
    Data,
    /// A generator's file. Its key is its file name, unless a key is given.
    Keyed,
}

pub(super) struct Reference {
    /// The JSON pointer to the reference's string.
    pub(super) at: String,
    /// A generator's file may be given as `key=path`. This is the `key=`.
    pub(super) key: String,
    pub(super) text: String,
    pub(super) role: Role,
}

/// Each field's path of keys, which passes through lists, and its role.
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
    (&["configMapGenerator", "files"], Role::Keyed),
    (&["configMapGenerator", "envs"], Role::Data),
    (&["configMapGenerator", "env"], Role::Data),
    (&["secretGenerator", "files"], Role::Keyed),
    (&["secretGenerator", "envs"], Role::Data),
    (&["secretGenerator", "env"], Role::Data),
    (&["helmCharts", "valuesFile"], Role::Values),
    (&["helmCharts", "additionalValuesFiles"], Role::Values),
];

const PLUGIN: Fields = &[
    (&["path"], Role::Settings),
    (&["paths"], Role::Patch),
    (&["replacements", "path"], Role::Settings),
    (&["targetFilePath"], Role::Settings),
    (&["files"], Role::Keyed),
    (&["envs"], Role::Data),
    (&["env"], Role::Data),
];

/// Returns a kustomization's references. With `of_plugins`, its resources are plugin configurations. It may then only
/// list them, since the result of patching them could not be checked in advance.
pub(super) fn of_kustomization(kustomization: &Value, of_plugins: bool) -> Result<Vec<Reference>, Fault> {
    for (key, value) in kustomization.entries("") {
        let is_any = |names: &[&str]| names.iter().any(|name| same_key(key, name));
        let is_set = !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty());
        if is_set && is_any(&["helmChartInflationGenerator"]) {
            return Err(Fault::permanent(format!("`{key}` is not supported")));
        }
        if is_set && of_plugins && !is_any(&["apiVersion", "kind", "metadata", "resources", "bases"]) {
            return Err(Fault::permanent(format!(
                "`{key}` is not supported in a kustomization of plugins"
            )));
        }
    }
    Ok(collect(kustomization, KUSTOMIZATION))
}

pub(super) fn of_plugin(plugin: &Value) -> Result<Vec<Reference>, Fault> {
    let kind = plugin.text("/kind");
    let is_built_in = plugin.text("/apiVersion") == "builtin";
    if !is_built_in || kind == "HelmChartInflationGenerator" {
        return Err(Fault::permanent(format!(
            "the kustomize plugin `{kind}` is not supported"
        )));
    }
    Ok(collect(plugin, PLUGIN))
}

fn collect(document: &Value, fields: Fields) -> Vec<Reference> {
    let mut references = Vec::new();
    for (keys, role) in fields {
        for (at, whole) in strings_at(document, keys, "") {
            let start = whole.find('=').filter(|_| *role == Role::Keyed).map_or(0, |at| at + 1);
            let (key, text) = whole.split_at_checked(start).unwrap_or_default();
            references.extend((!text.is_empty()).then(|| Reference {
                at,
                key: key.into(),
                text: text.into(),
                role: *role,
            }));
        }
    }
    references
}

fn strings_at<'a>(value: &'a Value, keys: &[&str], at: &str) -> Vec<(String, &'a str)> {
    match (value, keys) {
        (Value::Array(items), _) => items
            .iter()
            .enumerate()
            .flat_map(|(index, item)| strings_at(item, keys, &format!("{at}/{index}")))
            .collect(),
        (Value::Object(map), [name, rest @ ..]) => {
            let fields = map.iter().filter(|(key, _)| same_key(key, name));
            fields
                .flat_map(|(key, child)| strings_at(child, rest, &format!("{at}/{key}")))
                .collect()
        }
        (Value::String(text), []) => vec![(at.to_owned(), text)],
        _ => Vec::new(),
    }
}

/// Removes a field from a map, ignoring the case of its name.
pub(super) fn take(map: &mut Value, name: &str) -> Result<Value, Fault> {
    let Value::Object(map) = map else {
        return Ok(Value::Null);
    };
    let keys: Vec<_> = map.keys().filter(|key| same_key(key, name)).cloned().collect();
    if keys.len() > 1 {
        return Err(Fault::permanent(format!("`{name}` is written twice")));
    }
    Ok(keys.iter().find_map(|key| map.remove(key)).unwrap_or_default())
}

/// Changes a field of a map. `change` sees null if the field is absent.
pub(super) fn edit<T>(
    map: &mut Value,
    name: &str,
    change: impl FnOnce(&mut Value) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let mut field = take(map, name)?;
    let outcome = change(&mut field)?;
    match map {
        _ if field.is_null() => {}
        Value::Object(map) => drop(map.insert(name.to_owned(), field)),
        _ => return Err(Fault::permanent(format!("the parent of `{name}` must be a map"))),
    }
    Ok(outcome)
}

pub(super) fn edit_list(
    map: &mut Value,
    name: &str,
    change: impl FnOnce(&mut Vec<Value>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    edit(map, name, |field| {
        let mut items = match field.take() {
            Value::Null => Vec::new(),
            Value::Array(items) => items,
            _ => return Err(Fault::permanent(format!("`{name}` must be a list"))),
        };
        change(&mut items)?;
        *field = Some(items).filter(|items| !items.is_empty()).into();
        Ok(())
    })
}

pub(super) fn append(map: &mut Value, name: &str, more: Vec<Value>) -> Result<(), Fault> {
    edit_list(map, name, |items| {
        items.extend(more);
        Ok(())
    })
}

fn same_key(key: &str, name: &str) -> bool {
    case_folded(key) == case_folded(name)
}

/// Kustomize treats inline YAML that it cannot use as a path, so text counts as inline only if it is harmless as a
/// path.
pub(super) fn is_inline(text: &str) -> bool {
    !is_url(text) && path::join("", text.trim_start_matches('/')).is_ok_and(|path| path.contains(['\n', '{']))
}

pub(super) fn is_url(text: &str) -> bool {
    let scheme = text.split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase());
    matches!(
        scheme.as_deref(),
        Some("http" | "https" | "ssh" | "file" | "git" | "oci")
    )
}
