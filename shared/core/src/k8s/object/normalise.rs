//! Turns a hand-written manifest into one that server-side apply accepts.

use std::collections::BTreeSet;

use coracle_protocol::ObjectKey;
use serde_json::Value;

use super::{
    LAST_APPLIED, is_built_in,
    origin::ORIGIN,
    secret::{decode, fold_secret},
};
use crate::{Json, util::json::drop_nulls};

pub(crate) const SERVER_OWNED: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

pub(super) fn drop_server_owned(body: &mut Value) {
    body.cut("", "status");
    for field in SERVER_OWNED {
        body.cut("/metadata", field);
    }
}

pub(super) fn normalise(body: &mut Value, key: &ObjectKey) -> Result<(), String> {
    drop_server_owned(body);
    for annotation in [LAST_APPLIED, ORIGIN] {
        body.cut("/metadata/annotations", annotation);
    }
    string_map(body, "/metadata", "labels")?;
    string_map(body, "/metadata", "annotations")?;
    if key.is("", "Secret") {
        fold_secret(body)?;
    } else if key.is("", "ConfigMap") {
        string_map(body, "", "data")?;
    }
    // The controller manager fills in an aggregated role's rules, and would have to do so again after every apply.
    if key.is("rbac.authorization.k8s.io", "ClusterRole") && !body.at("/aggregationRule").is_null() {
        body.cut("", "rules");
    }
    drop_placeholder_bundles(body, key);
    // In a custom object a null can be data, as in a chart's values.
    if is_built_in(key) {
        drop_nulls(body);
    }
    Ok(())
}

/// Validates a map of strings, and removes it if it is empty. A null value becomes an empty string, as in kubectl.
fn string_map(body: &mut Value, parent: &str, name: &str) -> Result<(), String> {
    let pointer = format!("{parent}/{name}");
    let field = pointer.trim_start_matches('/').replace('/', ".");
    match body.pointer_mut(&pointer) {
        Some(Value::Object(map)) if !map.is_empty() => {
            for (key, value) in map {
                match value {
                    Value::Null => *value = "".into(),
                    Value::String(_) => {}
                    _ => return Err(format!("`{field}.{key}` must be a string: quote its value")),
                }
            }
        }
        None | Some(Value::Null | Value::Object(_)) => drop(body.cut(parent, name)),
        Some(_) => return Err(format!("`{field}` must be a map")),
    }
    Ok(())
}

/// Removes each `caBundle` that holds no certificate. It is a placeholder, and must not overwrite an injected value.
fn drop_placeholder_bundles(body: &mut Value, key: &ObjectKey) {
    let holders = match key.group.as_str() {
        "apiextensions.k8s.io" => vec!["/spec/conversion/webhook/clientConfig".to_owned()],
        "apiregistration.k8s.io" => vec!["/spec".to_owned()],
        "admissionregistration.k8s.io" => (0..body.list("/webhooks").len())
            .map(|at| format!("/webhooks/{at}/clientConfig"))
            .collect(),
        _ => Vec::new(),
    };
    for holder in holders {
        let bundle = decode(&body.at(&holder).text("/caBundle").replace(['\r', '\n'], "")).unwrap_or_default();
        if !String::from_utf8_lossy(&bundle).contains("-----BEGIN CERTIFICATE-----") {
            body.cut(&holder, "caBundle");
        }
    }
}

/// Lists in which `kubectl apply` accepts duplicate keys but server-side apply does not.
const KEYED_LISTS: [(&str, &str); 4] = [
    ("env", "name"),
    ("ports", "containerPort"),
    ("imagePullSecrets", "name"),
    ("hostAliases", "ip"),
];

/// Returns a message for each duplicate key in a Pod or a Pod template.
pub(super) fn repeats(value: &Value) -> Vec<String> {
    let mut found = Vec::new();
    for (list, field) in KEYED_LISTS {
        let mut seen = BTreeSet::new();
        for item in value.get(list).map_or(&[][..], |items| items.list("")) {
            let Some(key) = item
                .get(field)
                .map(|key| key.as_str().map_or_else(|| key.to_string(), str::to_owned))
            else {
                continue;
            };
            if !seen.insert((
                key.clone(),
                item.get("protocol").and_then(Value::as_str).unwrap_or("TCP"),
            )) {
                let owner = value
                    .get("name")
                    .and_then(Value::as_str)
                    .map_or_else(|| "its Pod".into(), |name| format!("container `{name}`"));
                found.push(format!("{owner} has `{key}` twice in `{list}`"));
            }
        }
    }
    let inner = ["spec", "template", "jobTemplate"]
        .iter()
        .filter_map(|name| value.get(name));
    found.extend(
        inner
            .chain(value.list("/containers"))
            .chain(value.list("/initContainers"))
            .flat_map(repeats),
    );
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn normalised(mut body: Value) -> Result<Value, String> {
        normalise(&mut body, &ObjectKey::new("", "Pod", "prod", "a")).map(|()| body)
    }

    #[test]
    fn server_owned_fields_are_removed_and_meaningful_empty_values_are_kept() {
        let body = json!({
            "metadata": {"name": "a", "creationTimestamp": null, "annotations": null, "labels": {}, "uid": "u"},
            "spec": {"volumes": [{"emptyDir": {}}], "affinity": null},
            "status": {},
        });
        assert_eq!(
            normalised(body).unwrap(),
            json!({"metadata": {"name": "a"}, "spec": {"volumes": [{"emptyDir": {}}]}})
        );
    }

    #[test]
    fn a_number_among_the_labels_is_an_error_that_names_it() {
        let error = normalised(json!({"metadata": {"labels": {"team": "red", "tier": 1}}})).unwrap_err();
        assert_eq!(error, "`metadata.labels.tier` must be a string: quote its value");
    }
}
