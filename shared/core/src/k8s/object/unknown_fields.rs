//! Drops the fields that a kind's schema does not have, as client-side apply does.

use std::{collections::BTreeMap, sync::Arc};

use coracle_protocol::{ObjectKey, PathStep};
use serde_json::Value;

use super::{Desired, FieldPath, Manifest, fields, is_built_in, is_crd};
use crate::{Json, util::json::is_zero};

impl Desired {
    /// Gives each custom object the schema that the render's own CRD will have installed by the object's wave.
    pub(super) fn attach_schemas(&mut self) {
        let mut schemas = BTreeMap::new();
        for crd in self.manifests.values().filter(|one| is_crd(&one.key)) {
            for version in crd.body.list("/spec/versions") {
                let api_version = format!("{}/{}", crd.body.text("/spec/group"), version.text("/name"));
                let kind = crd.body.text("/spec/names/kind").to_owned();
                schemas.insert((api_version, kind), (crd.directives.wave, version));
            }
        }
        // A chart's CRDs are large, and the render has objects of few of them.
        let mut copies = BTreeMap::new();
        let mut attached = BTreeMap::new();
        for manifest in self.manifests.values() {
            let id = (manifest.api_version().to_owned(), manifest.key.kind.clone());
            if let Some((wave, version)) = schemas.get(&id)
                && *wave <= manifest.directives.wave
            {
                let copy = || Arc::new(version.at("/schema/openAPIV3Schema").clone());
                attached.insert(manifest.key.clone(), Arc::clone(copies.entry(id).or_insert_with(copy)));
            }
        }
        for manifest in self.manifests.values_mut() {
            manifest.rendered_schema = attached.remove(&manifest.key);
        }
    }
}

impl Manifest {
    /// Whether the render's CRD declares one of these fields, which the API server does not know yet.
    pub fn awaits_schema(&self, unknown: &[String]) -> bool {
        let mut paths = unknown.iter().filter_map(|printed| locate(&self.body, printed));
        self.rendered_schema
            .as_deref()
            .is_some_and(|schema| paths.any(|path| declares(schema, &path)))
    }

    /// Returns a copy without the `unknown` fields, which are paths as the API server prints them.
    ///
    /// Fails if the object would then select or permit more than its author wrote.
    pub fn without_unknown_fields(&self, unknown: &[String]) -> Result<Self, String> {
        let mut manifest = self.clone();
        for printed in unknown {
            let Some(path) = locate(&manifest.body, printed) else {
                continue;
            };
            let has_content = fields::get(&manifest.body, &path).is_some_and(|value| !is_zero(value));
            if has_content && is_restriction(&self.key, &fields::names(&path)) {
                return Err(format!(
                    "`{printed}` is an unknown field, and without it the object could select or permit more; correct the field, or remove it"
                ));
            }
            fields::cut(&mut manifest.body, &path);
            manifest.dropped_fields.push(printed.clone());
        }
        Ok(manifest)
    }
}

/// Whether an API server with this structural schema keeps the field.
fn declares(schema: &Value, path: &[PathStep]) -> bool {
    let Some((step, rest)) = path.split_first() else {
        return true;
    };
    let child = match step {
        // The server has its own schema for the metadata of an object, and of one that is embedded in it.
        PathStep::Key(name) if name == "metadata" && schema.pointer("/properties/metadata/properties").is_none() => {
            return false;
        }
        PathStep::Key(name) => schema
            .at("/properties")
            .get(name)
            .or(schema.get("additionalProperties")),
        PathStep::Index(_) => schema.get("items"),
    };
    match child {
        Some(child) => declares(child, rest),
        None => schema.at("/x-kubernetes-preserve-unknown-fields") == true,
    }
}

/// Finds the field that a printed path names. The server does not escape the dots in a key, so the path cannot be
/// parsed without the manifest.
fn locate(value: &Value, printed: &str) -> Option<FieldPath> {
    let keys = value
        .entries("")
        .map(|(name, child)| (name.clone(), PathStep::Key(name.clone()), child));
    let items = value.list("").iter().enumerate();
    let items = items.map(|(index, item)| (format!("[{index}]"), PathStep::Index(index), item));
    keys.chain(items).find_map(|(prefix, step, child)| {
        let mut path = match printed.strip_prefix(&prefix)? {
            "" => FieldPath::new(),
            rest if child.is_array() => locate(child, rest)?,
            rest => locate(child, rest.strip_prefix('.')?)?,
        };
        path.insert(0, step);
        Some(path)
    })
}

/// Whether an unknown field at this path was probably meant to narrow what the object selects or permits.
fn is_restriction(key: &ObjectKey, names: &[&str]) -> bool {
    let Some((name, parents)) = names.split_last() else {
        return false;
    };
    let is_security_policy = key.group == "admissionregistration.k8s.io"
        || ["NetworkPolicy", "AuthorizationPolicy"]
            .iter()
            .any(|kind| key.kind.ends_with(kind))
        || key.is("", "ResourceQuota")
        || key.is("", "LimitRange");
    match names {
        ["metadata", ..] => false,
        _ if is_security_policy => true,
        ["rules" | "aggregationRule", _, ..] if key.group == "rbac.authorization.k8s.io" => true,
        // A rule without a host matches every host.
        ["spec", "rules", _] if key.is("networking.k8s.io", "Ingress") => true,
        _ if name.to_lowercase().contains("sourcerange") || is_misspelt_restriction(parents, name) => true,
        // Charts often misplace a selector in a built-in workload, where it has never had an effect.
        _ => parents.iter().copied().any(is_selector) || (is_selector(name) && !is_built_in(key)),
    }
}

/// The fields whose absence permits more, by their parent. Charts often put one of them at the wrong level, where it has
/// never had an effect, so only a misspelling counts.
const RESTRICTING_FIELDS: [(&str, &[&str]); 4] = [
    ("tolerations", &["key", "effect"]),
    ("paths", &["path"]),
    ("subjects", &["namespace"]),
    (
        "securityContext",
        &[
            "allowPrivilegeEscalation",
            "appArmorProfile",
            "capabilities",
            "readOnlyRootFilesystem",
            "runAsGroup",
            "runAsNonRoot",
            "runAsUser",
            "seccompProfile",
        ],
    ),
];

fn is_misspelt_restriction(parents: &[&str], name: &str) -> bool {
    let is_misspelling_of =
        |field: &&str| *field != name && strsim::osa_distance(&field.to_lowercase(), &name.to_lowercase()) <= 1;
    RESTRICTING_FIELDS
        .iter()
        .any(|(parent, fields)| parents.last() == Some(parent) && fields.iter().any(is_misspelling_of))
}

fn is_selector(name: &str) -> bool {
    (name.to_lowercase().ends_with("selector") && name != "nodeSelector") || name.starts_with("match")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        fixtures::{assert_error, crd, desired, manifest, object, strings},
        util::json::merge,
    };

    fn without(api_version: &str, kind: &str, content: &Value, unknown: &[&str]) -> Result<Manifest, String> {
        let mut object = object(api_version, kind, "a");
        merge(&mut object, content);
        manifest(object).without_unknown_fields(&strings(unknown))
    }

    /// Builds the maps and lists that lead to `value` along a path such as `spec.rules[0].host`.
    fn nested(path: &str, value: Value) -> Value {
        path.rsplit('.')
            .fold(value, |inner, step| match step.strip_suffix("[0]") {
                Some(list) => json!({list: [inner]}),
                None => json!({step: inner}),
            })
    }

    #[test]
    fn unknown_fields_are_found_in_lists_and_under_keys_with_dots() {
        let content =
            json!({"spec": {"a": {"c": 1}, "a.b": {"x": 1, "y": 2}, "ports": [{"port": 1}, {"port": 2, "nme": "b"}]}});
        let unknown = ["spec.a.b.x", "spec.ports[1].nme", "spec.absent"];
        let manifest = without("example.test/v1", "Widget", &content, &unknown).unwrap();
        assert_eq!(
            manifest.body["spec"],
            json!({"a": {"c": 1}, "a.b": {"y": 2}, "ports": [{"port": 1}, {"port": 2}]})
        );
        assert_eq!(manifest.dropped_fields, unknown[..2]);
    }

    #[test]
    fn a_field_that_the_renders_crd_declares_is_waited_for_unless_the_crd_comes_later() {
        let free = json!({"x-kubernetes-preserve-unknown-fields": true});
        let spec = json!({"properties": {"size": {}, "parts": {"items": {"properties": {"id": {}}}}, "free": free}});
        let version = json!({"name": "v1", "schema": {"openAPIV3Schema": {"properties": {"spec": spec}}}});
        let mut crd = crd("Namespaced");
        crd["spec"]["versions"] = json!([version]);
        let mut widget = object("example.test/v1", "Widget", "a");
        widget["spec"] = json!({"size": 1, "sise": 1, "parts": [{"id": 1, "di": 1}], "free": {"any": 1}});
        let awaits = |crd: &Value, path: &str| {
            let desired = desired(&[crd.clone(), widget.clone()]);
            let widget = desired.manifests.values().find(|one| !is_crd(&one.key)).unwrap();
            widget.awaits_schema(&[path.to_owned()])
        };
        for path in ["spec.size", "spec.parts[0].id", "spec.free.any"] {
            assert!(awaits(&crd, path), "{path}");
        }
        assert!(!awaits(&crd, "spec.sise"));
        assert!(!awaits(&crd, "spec.parts[0].di"));
        crd.annotate("argocd.argoproj.io/sync-wave", "1");
        assert!(!awaits(&crd, "spec.size"));
    }

    #[test]
    fn a_field_that_restricts_is_not_dropped() {
        let rbac = "rbac.authorization.k8s.io/v1";
        let networking = "networking.k8s.io/v1";
        for (api_version, kind, path, value) in [
            ("v1", "Pod", "spec.tolerations[0].kye", json!("gpu")),
            ("v1", "Pod", "spec.securityContext.runAsNonroot", json!(true)),
            (rbac, "RoleBinding", "subjects[0].namspace", json!("a")),
            (networking, "Ingress", "spec.rules[0].http.paths[0].pth", json!("/a")),
            (rbac, "Role", "rules[0].resourceName", json!(["a"])),
            (networking, "NetworkPolicy", "spec.ingress[0].form", json!([1])),
            (networking, "Ingress", "spec.rules[0].hots", json!("a")),
            ("policy/v1", "PodDisruptionBudget", "spec.selector.app", json!("a")),
            ("v1", "Service", "spec.loadBalancerSourceRange", json!(["a"])),
            ("example.test/v1", "Backup", "spec.podSelector", json!({"a": "b"})),
        ] {
            assert_error(without(api_version, kind, &nested(path, value), &[path]), path);
        }
        for (api_version, kind, path, value) in [
            (
                "v1",
                "Pod",
                "spec.securityContext.capabilities",
                json!({"drop": ["ALL"]}),
            ),
            (rbac, "RoleBinding", "roleRef.namespace", json!("a")),
            (networking, "NetworkPolicy", "spec.extra", json!([])),
            ("batch/v1", "CronJob", "spec.selector", json!({"a": "b"})),
        ] {
            let manifest = without(api_version, kind, &nested(path, value), &[path]).unwrap();
            assert_eq!(manifest.dropped_fields, [path]);
        }
    }
}
