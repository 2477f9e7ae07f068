//! Reading `managedFields`: a dry run does not see fields that others added, and an apply does not remove them.

use serde_json::{Map, Value, json};

use crate::json::Json;

const US: &str = "coracle";

const HAND_EDITORS: [&str; 7] = [
    "kubectl-annotate",
    "kubectl-client-side-apply",
    "kubectl-edit",
    "kubectl-label",
    "kubectl-patch",
    "kubectl-replace",
    "kubectl-set",
];

const DEPLOY_TOOLS: [&str; 10] = [
    "argocd",
    "argocd-application-controller",
    "argocd-controller",
    "before-first-apply",
    "helm",
    "helm-controller",
    "kubectl",
    "kubectl-create",
    "kubectl-last-applied",
    "kustomize-controller",
];

/// Removing this annotation would replace the Pods, so it stays with whoever set it.
const RESTARTED_AT: [&str; 5] =
    ["f:spec", "f:template", "f:metadata", "f:annotations", "f:kubectl.kubernetes.io/restartedAt"];

fn is_by(entry: &Value, managers: &[&str]) -> bool {
    entry.text("/subresource").is_empty() && managers.contains(&entry.text("/manager"))
}

/// Splits a set of fields into what may be taken over, and what must stay with its manager.
fn split(fields: &Value) -> (Value, Option<Value>) {
    let [parents @ .., name] = RESTARTED_AT;
    let mut taken = fields.clone();
    let kept = taken.cut(&format!("/{}", parents.join("/")), name).map(|leaf| {
        let mut kept = json!({});
        kept.put(&RESTARTED_AT, leaf);
        kept
    });
    (taken, kept)
}

/// The object that a dry run gave, less the fields that only a person's `kubectl` holds.
pub fn without_hand_edits(mut predicted: Value) -> Value {
    let (mut by_hand, mut by_others) = (json!({}), json!({}));
    for entry in predicted.list("/metadata/managedFields") {
        let fields = entry.at("/fieldsV1");
        if is_by(entry, &HAND_EDITORS) {
            let (taken, kept) = split(fields);
            unite(&mut by_hand, &taken);
            unite(&mut by_others, &kept.unwrap_or_default());
        } else {
            unite(&mut by_others, fields);
        }
    }
    remove(&mut predicted, &by_hand, &by_others);
    predicted
}

/// A merge patch that makes hand edits and an earlier deploy tool's fields ours, so that the next apply drops
/// whatever Git lacks. `None` when there are none.
pub fn absorb(live: &Value) -> Option<Value> {
    let (mut entries, mut ours, mut taken) = (Vec::new(), None, Vec::new());
    for entry in live.list("/metadata/managedFields") {
        if is_by(entry, &[US]) && entry.text("/operation") == "Apply" {
            ours = Some(entry.clone());
        } else if is_by(entry, &HAND_EDITORS) || is_by(entry, &DEPLOY_TOOLS) {
            let (fields, kept) = split(entry.at("/fieldsV1"));
            if kept.as_ref() != Some(entry.at("/fieldsV1")) {
                taken.push(fields);
            }
            entries.extend(kept.map(|kept| with_fields(entry, kept)));
        } else {
            entries.push(entry.clone());
        }
    }
    if taken.is_empty() {
        return None;
    }
    let ours = ours.unwrap_or_else(
        || json!({"manager": US, "operation": "Apply", "apiVersion": live.at("/apiVersion"), "fieldsType": "FieldsV1"}),
    );
    let mut fields = json!({});
    for more in taken.iter().chain([ours.at("/fieldsV1")]) {
        unite(&mut fields, more);
    }
    entries.push(with_fields(&ours, fields));
    let (uid, version) = (live.at("/metadata/uid"), live.at("/metadata/resourceVersion"));
    Some(json!({"metadata": {"uid": uid, "resourceVersion": version, "managedFields": entries}}))
}

fn with_fields(entry: &Value, fields: Value) -> Value {
    let mut entry = entry.clone();
    entry.put(&["fieldsV1"], fields);
    entry
}

fn unite(set: &mut Value, more: &Value) {
    let Value::Object(set) = set else { return };
    for (step, below) in more.entries("") {
        unite(set.entry(step).or_insert_with(|| Map::new().into()), below);
    }
}

/// Removes from `value` the fields in the set `doomed`, but for those that the set `spared` reaches.
fn remove(value: &mut Value, doomed: &Value, spared: &Value) {
    for (step, below) in doomed.entries("") {
        let spared = spared.get(step);
        let whole = spared.is_none() && (below.get(".").is_some() || below.entries("").next().is_none());
        let child = match (&mut *value, step.split_once(':')) {
            (Value::Object(map), Some(("f", name))) if whole => {
                map.remove(name);
                None
            }
            (Value::Object(map), Some(("f", name))) => map.get_mut(name),
            (Value::Array(items), Some((selector, wanted))) => match position(items, selector, wanted) {
                Some(index) if whole => {
                    items.remove(index);
                    None
                }
                index => index.and_then(|index| items.get_mut(index)),
            },
            _ => None,
        };
        if let Some(child) = child {
            remove(child, below, spared.unwrap_or(&Value::Null));
        }
    }
}

/// Finds a list's item by its key fields (`k`) or by its whole value (`v`).
fn position(items: &[Value], selector: &str, wanted: &str) -> Option<usize> {
    let wanted: Value = serde_json::from_str(wanted).ok()?;
    items.iter().position(|item| match selector {
        "k" => wanted.entries("").all(|(name, value)| item.get(name) == Some(value)),
        _ => *item == wanted,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, fields: &Value) -> Value {
        json!({"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": fields})
    }

    fn restarted() -> Value {
        let mut fields = json!({});
        fields.put(&RESTARTED_AT, json!({}));
        fields
    }

    #[test]
    fn only_what_a_person_alone_added_is_drift() {
        let env = |name: &str| json!({"f:env": {format!(r#"k:{{"name":"{name}"}}"#): {".": {}, "f:name": {}}}});
        let predicted = json!({
            "metadata": {"managedFields": [
                entry(US, "Apply", &json!({"f:shared": {}, "f:spec": env("OURS")})),
                entry("kubectl-edit", "Update", &json!({"f:shared": {}, "f:hostPID": {}, "f:spec": env("HAND")})),
                entry("kubectl-patch", "Update", &restarted()),
                entry("an-operator", "Update", &json!({"f:injected": {}})),
            ]},
            "shared": 1, "hostPID": true, "injected": 1,
            "spec": {"env": [{"name": "HAND"}, {"name": "OURS"}],
                     "template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}}},
        });
        let mut expected = predicted.clone();
        expected.cut("", "hostPID");
        expected.put(&["spec", "env"], json!([{"name": "OURS"}]));
        assert_eq!(without_hand_edits(predicted), expected);
    }

    #[test]
    fn absorbing_leaves_controllers_subresources_and_restarts_alone() {
        let mut scale = entry("kubectl", "Update", &json!({"f:replicas": {}}));
        scale.put(&["subresource"], "scale".into());
        let untouched = [
            scale,
            entry("an-operator", "Update", &json!({"f:x": {}})),
            entry("kubectl-patch", "Update", &restarted()),
        ];
        let live = |entries: &[Value]| json!({"apiVersion": "v1", "metadata": {"managedFields": entries}});
        assert_eq!(absorb(&live(&untouched)), None);

        let taken =
            [entry("helm", "Update", &json!({"f:a": {}})), entry("kubectl-edit", "Update", &json!({"f:b": {}}))];
        let patch = absorb(&live(&[&untouched[..], &taken].concat())).unwrap();
        let (ours, others) = patch.list("/metadata/managedFields").split_last().unwrap();
        assert_eq!(others, untouched);
        assert_eq!((ours.text("/manager"), ours.at("/fieldsV1")), (US, &json!({"f:a": {}, "f:b": {}})));
    }
}
