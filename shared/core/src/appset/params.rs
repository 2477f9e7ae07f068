//! The parameters that generators produce: nested for Go templates, and flat strings for the simple syntax.

use std::collections::BTreeMap;

use coracle_protocol::Settings;
use serde_json::{Map, Value, json};

use super::{Clusters, Git};
use crate::{
    Json,
    spec::{ClusterDefinition, TYPE_LABEL},
    util::labels::Labels,
};

pub type Params = Map<String, Value>;

/// Argo CD's `normalize`.
pub(super) fn normalized(name: &str) -> String {
    let plain = |c: char| {
        if c.is_ascii_lowercase() || c.is_ascii_digit() || c == '.' {
            c
        } else {
            '-'
        }
    };
    name.to_lowercase()
        .chars()
        .map(plain)
        .take(253)
        .collect::<String>()
        .trim_matches(['-', '.'])
        .to_owned()
}

/// Flattens parameters to dotted keys, with each value formatted as Go prints it.
pub fn flat(params: &Params) -> Labels {
    fn add(key: String, value: &Value, to: &mut Labels) {
        match value {
            Value::Object(map) => map
                .iter()
                .for_each(|(name, value)| add(format!("{key}.{name}"), value, to)),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .for_each(|(at, item)| add(format!("{key}.{at}"), item, to)),
            Value::String(text) => drop(to.insert(key, text.clone())),
            Value::Null => drop(to.insert(key, "<nil>".into())),
            other => drop(to.insert(key, other.to_string())),
        }
    }
    let mut flat = Labels::new();
    params
        .iter()
        .for_each(|(name, value)| add(name.clone(), value, &mut flat));
    flat
}

/// Converts an element to parameters: nested if the set uses Go templates, and flat otherwise.
pub fn shaped(value: Value, go: bool) -> Result<Params, String> {
    match value {
        Value::Object(map) if go => Ok(map),
        Value::Object(map) => Ok(flat(&map).into_iter().map(|(key, text)| (key, text.into())).collect()),
        _ => Err("each element must be a map".into()),
    }
}

impl Clusters {
    /// Returns the parameters of each selected cluster. The default cluster is in `stored` only if it has a Secret.
    /// Without a Secret it has no labels, so only an empty selector matches it.
    pub fn params(&self, stored: &[ClusterDefinition], settings: &Settings, go: bool) -> Result<Vec<Params>, String> {
        let plain = |cluster: &ClusterDefinition| json!({"name": cluster.name, "nameNormalized": normalized(&cluster.name), "server": cluster.address(), "project": cluster.project.as_deref().unwrap_or_default()});
        let implicit = settings.has_default_cluster
            && self.selector.is_empty()
            && !stored.iter().any(|cluster| cluster.server.is_default());
        let mut all: Vec<_> = implicit
            .then(|| plain(&ClusterDefinition::of_default()))
            .into_iter()
            .collect();
        for cluster in stored {
            let mut metadata = cluster.metadata.clone();
            metadata.labels.insert(TYPE_LABEL.into(), "cluster".into());
            if self.selector.matches(&metadata.labels) {
                let mut params = plain(cluster);
                params.put(&["metadata"], json!(metadata));
                all.push(params);
            }
        }
        all.into_iter().map(|params| shaped(params, go)).collect()
    }
}

impl Git {
    /// Returns the parameters for a folder, or for a file and its `content`. A file that holds a list produces one set
    /// of parameters for each item.
    pub fn params(&self, path: &str, content: Option<Value>, go: bool) -> Result<Vec<Params>, String> {
        let (folder, file) = match content {
            None => (path, None),
            Some(_) => path
                .rsplit_once('/')
                .map_or((".", Some(path)), |(folder, file)| (folder, Some(file))),
        };
        let segments: Vec<_> = folder.split('/').collect();
        let base = folder.rsplit('/').next().unwrap_or_default();
        let mut fields = json!({"basename": base, "basenameNormalized": normalized(base)});
        if let Some(file) = file {
            fields.put(&["filename"], file.into());
            fields.put(&["filenameNormalized"], normalized(file).into());
        }
        let root = match self.path_param_prefix.as_str() {
            "" => vec!["path"],
            prefix => vec![prefix, "path"],
        };
        let mut own = json!({});
        if go {
            fields.put(&["path"], folder.into());
            fields.put(&["segments"], segments.into());
            own.put(&root, fields);
        } else {
            let root = root.join(".");
            for (key, name) in fields.entries("") {
                own.put(&[&format!("{root}.{key}")], name.clone());
            }
            for (at, name) in segments.into_iter().enumerate() {
                own.put(&[&format!("{root}[{at}]")], name.into());
            }
            own.put(&[&root], folder.into());
        }
        let items = match content {
            Some(Value::Array(items)) => items,
            None | Some(Value::Null) => vec![json!({})],
            Some(one) => vec![one],
        };
        let with_path = |item| {
            let mut params = shaped(item, go).map_err(|_| format!("`{path}` must hold a map, or a list of maps"))?;
            params.extend(own.entries("").map(|(key, value)| (key.clone(), value.clone())));
            Ok(params)
        };
        items.into_iter().map(with_path).collect()
    }
}

/// Merges maps recursively. For any other value, `top` wins.
pub fn overlay(mut base: Params, top: &Params) -> Params {
    for (key, value) in top {
        let merged = match (base.remove(key), value) {
            (Some(Value::Object(below)), Value::Object(above)) => overlay(below, above).into(),
            _ => value.clone(),
        };
        base.insert(key.clone(), merged);
    }
    base
}

/// Combines the parameters of a matrix's two generators.
pub fn combine(first: &Params, second: Params, go: bool) -> Result<Params, String> {
    match first
        .iter()
        .find(|(key, value)| !go && second.get(*key).is_some_and(|other| other != *value))
    {
        Some((key, _)) => Err(format!("both generators give `{key}`, with different values")),
        None => Ok(overlay(second, first)),
    }
}

/// Merges later lists into the first by `keys`. An element with no match in the first list is dropped.
pub fn merge(lists: Vec<Vec<Params>>, keys: &[String]) -> Result<Vec<Params>, String> {
    let identity = |params: &Params| {
        let flat = flat(params);
        json!(
            keys.iter()
                .map(|key| params
                    .get(key)
                    .cloned()
                    .or_else(|| flat.get(key).cloned().map(Value::from)))
                .collect::<Vec<_>>()
        )
        .to_string()
    };
    let mut indexed = lists.into_iter().map(|list| {
        let mut by_key = BTreeMap::new();
        for params in list {
            let key = identity(&params);
            if by_key.insert(key.clone(), params).is_some() {
                return Err(format!("a generator gives the `mergeKeys` {key} twice"));
            }
        }
        Ok(by_key)
    });
    let mut base = indexed.next().transpose()?.unwrap_or_default();
    for later in indexed {
        for (key, top) in later? {
            base.entry(key)
                .and_modify(|params| *params = overlay(std::mem::take(params), &top));
        }
    }
    Ok(base.into_values().collect())
}

/// Names one of a generator's elements in a message.
pub fn label(params: &Params, position: usize) -> String {
    let flat = flat(params);
    let known = ["path.path", "path", "name", "number", "repository"]
        .into_iter()
        .find_map(|key| flat.get(key));
    format!(
        "element {position}{}",
        known.map(|name| format!(" (`{name:.80}`)")).unwrap_or_default()
    )
}
