//! A container's termination message can be the end of its log, and so can quote the Secrets that its Pod was given.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::Json;

pub fn termination_messages(pod: &mut Value) -> Vec<&mut String> {
    let containers = pod.entries_mut("/status").flat_map(|(_, list)| list.list_mut(""));
    let states = containers.flat_map(|container| container.entries_mut(""));
    let messages = states.filter_map(|(_, state)| match state.pointer_mut("/terminated/message")? {
        Value::String(message) => Some(message),
        _ => None,
    });
    messages.collect()
}

/// The names of the Secrets that a Pod has in its environment or in its volumes.
pub fn secrets_used_by(pod: &Value) -> BTreeSet<&str> {
    let containers = ["/spec/initContainers", "/spec/containers"]
        .into_iter()
        .flat_map(|list| pod.list(list));
    let variables = containers.clone().flat_map(|container| container.list("/env"));
    let imports = containers.flat_map(|container| container.list("/envFrom"));
    let volumes = pod.list("/spec/volumes").iter();
    let projected = volumes.clone().flat_map(|volume| volume.list("/projected/sources"));

    let mut names: BTreeSet<_> = variables
        .map(|variable| variable.text("/valueFrom/secretKeyRef/name"))
        .collect();
    names.extend(imports.map(|import| import.text("/secretRef/name")));
    names.extend(volumes.map(|volume| volume.text("/secret/secretName")));
    names.extend(projected.map(|source| source.text("/secret/name")));
    names.remove("");
    names
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_is_found_however_a_pod_takes_it() {
        let pod = json!({"spec": {
            "initContainers": [{"env": [{"value": "plain"}, {"valueFrom": {"secretKeyRef": {"name": "a"}}}]}],
            "containers": [{"envFrom": [{"secretRef": {"name": "b"}}, {"configMapRef": {"name": "plain"}}]}],
            "volumes": [{"secret": {"secretName": "c"}}, {"projected": {"sources": [{"secret": {"name": "d"}}]}}],
        }});
        assert!(secrets_used_by(&pod).into_iter().eq(["a", "b", "c", "d"]));
    }
}
