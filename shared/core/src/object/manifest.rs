//! From a render to the objects that an app wants in its cluster.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::{AppName, ClusterKey, Discovery, Fault, ObjectKey, Render, split_api_version};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Directives, normalise::normalise, tracking};
use crate::{
    definition::App,
    json::{Json, words},
    text::some_of,
};

/// Where a render goes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub app: AppName,
    pub cluster: ClusterKey,
    /// For objects that name none. It may be empty.
    pub namespace: String,
}

/// One object, ready to apply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manifest {
    pub key: ObjectKey,
    pub body: Value,
    pub directives: Directives,
}

impl Manifest {
    /// A bare Namespace, with no tracking.
    pub fn namespace(key: &ObjectKey) -> Self {
        let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": key.name}});
        Self { key: key.clone(), body, directives: Directives::default() }
    }

    pub fn api_version(&self) -> &str {
        self.body.text("/apiVersion")
    }

    /// The body with its preconditions: it changes only the object that was seen, or creates one only if there is none.
    pub fn guarded(&self, live: Option<&Value>) -> Value {
        let mut body = self.body.clone();
        // No object has the version "1", and the API server ignores the version when it creates.
        let version = live.map_or_else(|| json!("1"), |live| live.at("/metadata/resourceVersion").clone());
        body.put(&["metadata", "resourceVersion"], version);
        if let Some(live) = live {
            body.put(&["metadata", "uid"], live.at("/metadata/uid").clone());
        }
        body
    }
}

#[derive(Clone, Debug, Default)]
pub struct Desired {
    pub manifests: BTreeMap<ObjectKey, Manifest>,
    /// Rendered more than once; the last wins.
    pub repeated: BTreeSet<ObjectKey>,
}

impl Desired {
    /// One object that cannot be used fails the whole, since a partial render must never be acted on.
    pub fn prepare(objects: &[Value], placement: &Placement, discovery: &Discovery) -> Result<Self, Fault> {
        let scopes = scopes(objects, discovery);
        let mut desired = Self::default();
        for object in objects {
            let label = format!("{} {}", object.text("/kind"), object.text("/metadata/name"));
            let manifest =
                prepare(object, placement, &scopes).map_err(|cause| Fault::lasting(cause).context(label.trim()))?;
            if let Some(earlier) = desired.manifests.insert(manifest.key.clone(), manifest) {
                desired.repeated.insert(earlier.key);
            }
        }
        Ok(desired)
    }

    /// An empty render is more often a mistake than a wish to delete everything.
    pub fn unless_empty(self, app: &App, render: &Render) -> Result<Self, Fault> {
        if !self.manifests.is_empty() || app.spec.sync_policy.automated.is_some_and(|policy| policy.allow_empty) {
            return Ok(self);
        }
        let skipped = match render.skipped.as_slice() {
            [] => String::new(),
            files => format!(" (not manifests: {})", some_of(files, ", ")),
        };
        Err(Fault::lasting(format!(
            "the render holds no object{skipped}; if the app should be empty, set `spec.syncPolicy.automated.allowEmpty`"
        )))
    }
}

/// Whether each kind is namespaced, by group and kind. A CRD in the render speaks for a kind that is not there yet.
type Scopes<'a> = BTreeMap<(&'a str, &'a str), bool>;

fn scopes<'a>(objects: &'a [Value], discovery: &'a Discovery) -> Scopes<'a> {
    let brought = objects
        .iter()
        .filter(|object| object.text("/kind") == "CustomResourceDefinition")
        .map(|crd| ((crd.text("/spec/group"), crd.text("/spec/names/kind")), crd.text("/spec/scope") != "Cluster"));
    let served = discovery.resources.iter().map(|resource| ((&*resource.group, &*resource.kind), resource.namespaced));
    brought.chain(served).collect()
}

fn prepare(object: &Value, placement: &Placement, scopes: &Scopes<'_>) -> Result<Manifest, String> {
    refuse_unsupported(object, placement)?;
    let key = identify(object, placement, scopes)?;
    let mut body = object.clone();
    normalise(&mut body, &key)?;
    if key.namespace.is_empty() {
        body.cut("/metadata", "namespace");
    } else {
        body.put(&["metadata", "namespace"], key.namespace.clone().into());
    }
    tracking::stamp(&mut body, &key, &placement.app, &placement.namespace);
    Ok(Manifest { directives: Directives::read(&body)?, key, body })
}

fn identify(object: &Value, placement: &Placement, scopes: &Scopes<'_>) -> Result<ObjectKey, String> {
    let (group, _) = split_api_version(object.text("/apiVersion"));
    let (kind, name) = (object.text("/kind"), object.text("/metadata/name"));
    if name.is_empty() {
        return Err("`metadata.name` is required, and must be a string".into());
    }
    let own = object.at("/metadata/namespace");
    if !own.is_null() && !own.is_string() {
        return Err("`metadata.namespace` must be a string: quote its value".into());
    }
    let namespace = own.as_str().filter(|namespace| !namespace.is_empty()).unwrap_or(&placement.namespace);
    if [group, kind, namespace, name].iter().any(|part| part.len() > 512) {
        return Err("its name, namespace, kind or group is too long".into());
    }
    match scopes.get(&(group, kind)) {
        Some(false) => Ok(ObjectKey::new(group, kind, "", name)),
        Some(true) if namespace.is_empty() => {
            Err("it has no namespace, and the app has no `spec.destination.namespace`".into())
        }
        _ => Ok(ObjectKey::new(group, kind, namespace, name)),
    }
}

/// Applying these like any other object would do something that their author did not mean.
fn refuse_unsupported(object: &Value, placement: &Placement) -> Result<(), String> {
    for name in ["argocd.argoproj.io/hook", "helm.sh/hook"] {
        if let Some(hook) = words(object.annotation(name)).find(|hook| *hook != "crd-install") {
            return Err(format!("hooks are not supported, and it has `{name}: {hook}`"));
        }
    }
    let definition = object.text("/apiVersion").starts_with("argoproj.io/")
        && ["Application", "ApplicationSet", "AppProject"].contains(&object.text("/kind"));
    if definition && placement.cluster.is_default() {
        return Err("apps that define other apps, sets or projects are not supported".into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{config_map, crd, desired, discovery, object, placement};

    #[test]
    fn scope_decides_the_namespace() {
        let mut namespace = object("v1", "Namespace", "n");
        namespace.put(&["metadata", "namespace"], "stray".into());
        let desired = desired(&[config_map("a"), namespace, crd("Cluster"), object("example.test/v1", "Widget", "w")]);
        let keys: Vec<_> = desired.manifests.keys().map(ToString::to_string).collect();
        assert_eq!(
            keys,
            ["ConfigMap prod/a", "Namespace n", "CustomResourceDefinition widgets.example.test", "Widget w"]
        );
        assert!(desired.manifests.values().all(|one| one.body.text("/metadata/namespace") == one.key.namespace));
    }

    #[test]
    fn the_last_of_a_repeated_object_wins() {
        let mut second = config_map("a");
        second.put(&["data", "k"], "second".into());
        let desired = desired(&[config_map("a"), second]);
        assert_eq!(desired.repeated.len(), 1);
        assert_eq!(desired.manifests.values().next().unwrap().body.text("/data/k"), "second");
    }

    #[test]
    fn one_bad_object_fails_the_whole_render() {
        let nowhere = Placement { namespace: String::new(), ..placement() };
        let fault = Desired::prepare(&[config_map("a")], &nowhere, &discovery()).unwrap_err();
        assert!(fault.message.starts_with("ConfigMap a: it has no namespace"), "{fault}");
    }
}
