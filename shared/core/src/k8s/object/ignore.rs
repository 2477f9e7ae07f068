//! Fields covered by `ignoreDifferences`. They are sent with their live values, so they show no diff and do not change.

use std::collections::BTreeSet;

use coracle_protocol::{IgnoreRule, ObjectKey, PathStep};
use serde_json::{Map, Value};

use super::{
    FieldPath, Manifest,
    fields::{child, counterpart, cut, follow},
    managers::{Manager, paths},
    normalise::drop_server_owned,
    tracking,
};
use crate::{Json, k8s::kind::CLI_MANAGER};

#[derive(Clone, Debug, Default)]
pub struct Ignored {
    pub in_live: BTreeSet<Vec<PathStep>>,
    pub in_manifest: BTreeSet<Vec<PathStep>>,
}

impl Ignored {
    /// Adds a rule's JSON pointers and field managers. The caller evaluates its jq expressions and adds their paths.
    pub fn add(&mut self, rule: &IgnoreRule, manifest: &Value, live: &Value) {
        for pointer in &rule.json_pointers {
            self.add_pointer(pointer, manifest, live);
        }
        let is_named = |manager: &Manager<'_>| rule.managed_fields_managers.iter().any(|name| name == manager.name());
        for manager in Manager::all(live).filter(is_named) {
            self.in_live.extend(paths(live, manager.fields()));
            // The CLI's `managedFields` entry also lists the fields that the CLI removed.
            if manager.name() == CLI_MANAGER {
                self.in_manifest.extend(paths(manifest, manager.fields()));
            }
        }
    }

    pub fn add_pointer(&mut self, pointer: &str, manifest: &Value, live: &Value) {
        self.in_live.extend(locate(live, pointer));
        self.in_manifest.extend(locate(manifest, pointer));
    }

    pub fn has_replicas(&self) -> bool {
        let replicas = [PathStep::Key("spec".into()), PathStep::Key("replicas".into())];
        self.in_live.iter().any(|path| replicas.starts_with(path))
    }

    /// Returns the manifest with every ignored field copied from `live`, or removed if `live` lacks it. This is for
    /// objects that are stored whole instead of merged.
    pub fn keep(&self, manifest: &Value, live: &Value) -> Value {
        let mut body = self.without_absent(manifest, live);
        self.in_live.iter().for_each(|path| graft(&mut body, live, path));
        body
    }

    fn without_absent(&self, manifest: &Value, live: &Value) -> Value {
        let mut body = manifest.clone();
        // Go in reverse, so that removing a list item does not shift the remaining indices.
        for path in self.in_manifest.iter().rev() {
            if !has_counterpart(manifest, live, path) && !is_in_new_item(manifest, live, path) {
                cut(&mut body, path);
            }
        }
        body
    }

    pub(super) fn respect(&self, manifest: &Manifest, live: &Value) -> Value {
        let mut body = self.without_absent(&manifest.body, live);
        if self.in_live.is_empty() && self.in_manifest.is_empty() {
            return body;
        }
        // The merge keeps ignored fields that the manifest lacks, so they need not be sent.
        for path in self
            .in_live
            .iter()
            .filter(|path| has_counterpart(live, &manifest.body, path))
        {
            graft(&mut body, live, path);
        }
        drop_server_owned(&mut body);
        tracking::copy(&manifest.body, &mut body);
        body
    }
}

fn locate(value: &Value, pointer: &str) -> Option<FieldPath> {
    let mut path = FieldPath::new();
    let mut value = value;
    for token in pointer
        .split('/')
        .skip(1)
        .map(|token| token.replace("~1", "/").replace("~0", "~"))
    {
        let step = if value.is_array() {
            PathStep::Index(token.parse().ok()?)
        } else {
            PathStep::Key(token)
        };
        value = child(value, &step)?;
        path.push(step);
    }
    Some(path)
}

fn has_counterpart(own: &Value, other: &Value, path: &[PathStep]) -> bool {
    follow(own, other, path).is_some()
}

/// Whether a field is in a list item that the cluster does not have yet. Such a field is sent, as for a new object.
fn is_in_new_item(manifest: &Value, live: &Value, path: &[PathStep]) -> bool {
    let mut ancestors = (1..path.len()).filter_map(|end| path.get(..end));
    ancestors.any(|item| matches!(item.last(), Some(PathStep::Index(_))) && !has_counterpart(manifest, live, item))
}

/// Returns the live value of a manifest field, even if the live lists are ordered differently.
pub(crate) fn in_live<'a>(manifest: &Value, live: &'a Value, pointer: &str) -> Option<&'a Value> {
    follow(manifest, live, &locate(manifest, pointer)?)
}

/// Copies the value at `path` from `live` into `body`. Fields of a list item that Git lacks are not copied.
fn graft(body: &mut Value, live: &Value, path: &[PathStep]) {
    let Some((step, rest)) = path.split_first() else {
        *body = live.clone();
        return;
    };
    let Some(source) = child(live, step) else { return };
    match (counterpart(live, body, step), step, body) {
        (Some(PathStep::Index(index)), _, Value::Array(items)) => {
            if let Some(item) = items.get_mut(index) {
                graft(item, source, rest);
            }
        }
        (None, PathStep::Index(index), Value::Array(items)) if rest.is_empty() => {
            items.insert(items.len().min(*index), source.clone());
        }
        (found, PathStep::Key(name), Value::Object(map)) => {
            let blank = if source.is_array() {
                Value::Array(Vec::new())
            } else {
                Map::new().into()
            };
            let target = map.entry(name).or_insert(blank.clone());
            graft(target, source, rest);
            if found.is_none() && !rest.is_empty() && *target == blank {
                map.remove(name);
            }
        }
        _ => {}
    }
}

/// Whether `scaler`, an HPA or a KEDA object, controls this workload's `replicas`.
pub fn autoscales(scaler: &Value, key: &ObjectKey) -> bool {
    scale_target(scaler) == [key.namespace.as_str(), key.kind.as_str(), key.name.as_str()]
}

/// Returns the namespace, the kind and the name of the workload that `scaler` controls.
pub(crate) fn scale_target(scaler: &Value) -> [&str; 3] {
    let target = scaler.at("/spec/scaleTargetRef");
    let kind = target.get("kind").and_then(Value::as_str).unwrap_or("Deployment");
    [scaler.text("/metadata/namespace"), kind, target.text("/name")]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{manifest, object};

    fn respected(spec: Value, live: &Value, pointers: &[&str]) -> Value {
        let mut body = object("apps/v1", "Deployment", "web");
        body["spec"] = spec;
        let manifest = manifest(body);
        let live = json!({"spec": live});
        let mut ignored = Ignored::default();
        for pointer in pointers {
            ignored.add_pointer(pointer, &manifest.body, &live);
        }
        ignored.respect(&manifest, &live)["spec"].take()
    }

    #[test]
    fn an_ignored_field_is_sent_as_the_cluster_has_it_or_not_at_all() {
        let git = json!({"replicas": 1, "paused": true, "a": 1});
        let live = json!({"replicas": 7, "a": 2, "theirs": 1});
        let pointers = ["/spec/replicas", "/spec/paused", "/spec/theirs", "/spec/nothing/0"];
        assert_eq!(respected(git, &live, &pointers), json!({"replicas": 7, "a": 1}));
    }

    #[test]
    fn a_list_item_is_found_by_name_at_any_index() {
        let git = json!({"list": [{"name": "main", "image": "git"}]});
        let live = json!({"list": [{"name": "injected", "image": "other"}, {"name": "main", "image": "live"}]});
        let pointers = ["/spec/list/0/image", "/spec/list/1/image"];
        assert_eq!(
            respected(git, &live, &pointers),
            json!({"list": [{"name": "main", "image": "live"}]})
        );
    }
}
