//! Turns a render into an app's desired objects.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::{
    AppName, ClusterKey, Condition, ConditionType, Discovery, Fault, ObjectKey, Render, split_api_version,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Manifest, autoscales,
    hook::{Hook, Role},
    tracking,
};
use crate::{
    Json,
    k8s::{SyncOptions, kind::Kind},
    util::{digest::digest_fields, text::some_of},
};

const EMPTY: &str = "the render holds no object";

/// The app, cluster and namespace that a render is deployed to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Placement {
    pub app: AppName,
    pub cluster: ClusterKey,
    /// The namespace for objects that name none. It may be empty.
    pub namespace: String,
}

digest_fields!(Placement {
    app: "app",
    cluster: "cluster",
    namespace: "namespace"
});

impl Placement {
    /// Whether an object is a virtual resource, which is stored in the table instead of the cluster.
    pub fn registers(&self, key: &ObjectKey) -> bool {
        self.cluster.is_default() && Kind::of_key(key).is_some()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Desired {
    pub manifests: BTreeMap<ObjectKey, Manifest>,
    /// The hooks, sorted so that their order does not depend on the render's.
    pub hooks: Vec<Hook>,
    /// Objects that were rendered more than once. The last copy is used.
    pub repeated: BTreeSet<ObjectKey>,
    /// Objects dropped by `resource.inclusions` or `resource.exclusions`.
    pub excluded: BTreeSet<ObjectKey>,
    /// Objects that are marked never to be applied. They are not pruned either.
    pub skipped: BTreeSet<ObjectKey>,
}

impl Desired {
    /// Fails if any object is invalid, because a partial render must never be applied.
    pub fn prepare(
        objects: &[Value],
        placement: &Placement,
        options: &SyncOptions,
        discovery: &Discovery,
    ) -> Result<Self, Fault> {
        let scopes = scopes(objects, discovery);
        let mut desired = Self::default();
        for object in objects {
            let label = format!("{} {}", object.text("/kind"), name_of(object));
            desired
                .add(object, placement, options, &scopes)
                .map_err(|cause| Fault::permanent(cause).context(label.trim()))?;
        }
        desired
            .hooks
            .sort_by_cached_key(|hook| (hook.manifest.key.clone(), hook.manifest.body.to_string()));
        let scalers: Vec<_> = desired
            .manifests
            .values()
            .filter(|one| one.body.pointer("/spec/scaleTargetRef").is_some())
            .cloned()
            .collect();
        for manifest in desired.manifests.values_mut() {
            manifest.autoscaled = scalers.iter().any(|scaler| autoscales(&scaler.body, &manifest.key));
        }
        desired.attach_schemas();
        if let Some(namespace) = Manifest::managed_namespace(placement, options) {
            desired.manifests.entry(namespace.key.clone()).or_insert(namespace);
        }
        Ok(desired)
    }

    fn add(
        &mut self,
        object: &Value,
        placement: &Placement,
        options: &SyncOptions,
        scopes: &Scopes<'_>,
    ) -> Result<(), String> {
        let role = Role::of(object)?;
        let name = if role == Role::Resource {
            object.text("/metadata/name")
        } else {
            name_of(object)
        };
        let key = identify(object, name, placement, scopes)?;
        match role {
            Role::Skipped => drop(self.skipped.insert(key)),
            Role::Hook { .. } if placement.registers(&key) => {
                return Err("an app, a set or a project cannot be a hook".into());
            }
            Role::Hook { events, policy } => {
                let hook = Hook {
                    manifest: Manifest::new(object, key, options)?,
                    events,
                    policy,
                };
                // Hooks for different events may share a name. For the same event, the last hook wins.
                let namesakes = self
                    .hooks
                    .iter_mut()
                    .filter(|other| other.manifest.key == hook.manifest.key);
                for other in namesakes.filter(|_| !hook.is_generated()) {
                    other.events.retain(|event| !hook.events.contains(event));
                }
                self.hooks.retain(|other| !other.events.is_empty());
                self.hooks.push(hook);
            }
            Role::Resource => {
                let mut manifest = Manifest::new(object, key.clone(), options)?;
                tracking::stamp(&mut manifest.body, &key, &placement.app, &placement.namespace);
                self.repeated
                    .extend(self.manifests.insert(key, manifest).map(|earlier| earlier.key));
            }
        }
        Ok(())
    }

    fn has_no_object(&self) -> bool {
        !self.manifests.values().any(Manifest::is_tracked)
    }

    pub fn manifests_and_hooks(&self) -> impl Iterator<Item = &Manifest> {
        self.manifests
            .values()
            .chain(self.hooks.iter().map(|hook| &hook.manifest))
    }

    /// Returns the keys of the objects and of the hooks.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.manifests
            .keys()
            .chain(self.hooks.iter().map(|hook| &hook.manifest.key))
    }

    pub fn excluding(mut self, excludes: impl Fn(&ObjectKey) -> bool) -> Self {
        self.excluded = self.keys().filter(|key| excludes(key)).cloned().collect();
        self.manifests.retain(|key, _| !excludes(key));
        self
    }

    /// Drops excluded objects. Fails if none remain, because the app would show Synced and deploy nothing.
    pub fn without(mut self, excludes: impl Fn(&ObjectKey) -> bool) -> Result<Self, Fault> {
        self = self.excluding(excludes);
        if self.has_no_object() && !self.excluded.is_empty() {
            let dropped = some_of(&self.excluded, ", ");
            return Err(Fault::permanent(format!(
                "`resource.inclusions` and `resource.exclusions` drop every object: {dropped}"
            )));
        }
        Ok(self)
    }

    /// Whether an object is in Git as a hook or a skipped object, and so must not be pruned.
    pub fn spares(&self, key: &ObjectKey) -> bool {
        self.skipped.contains(key) || self.hooks.iter().any(|hook| hook.manifest.key == *key)
    }

    /// Rejects an empty render, which is more often a mistake than a request to delete everything. A render with only
    /// hooks is accepted if the app has no objects to lose.
    pub fn unless_empty(self, allow_empty: bool, render: &Render, has_objects: bool) -> Result<Self, Fault> {
        if !self.has_no_object() || !(self.hooks.is_empty() || has_objects) || allow_empty {
            return Ok(self);
        }
        let skipped = match render.skipped.as_slice() {
            [] => String::new(),
            files => format!(" (not manifests: {})", some_of(files, ", ")),
        };
        Err(Fault::permanent(format!(
            "{EMPTY}{skipped}; if the app should be empty, set `spec.syncPolicy.automated.allowEmpty`"
        )))
    }

    /// Returns a warning if there is nothing to deploy, for an app whose empty render is no error.
    pub fn empty_warning(&self) -> Option<Condition> {
        (self.has_no_object() && self.hooks.is_empty()).then(|| ConditionType::ManifestWarning.because(EMPTY))
    }
}

fn name_of(object: &Value) -> &str {
    object
        .non_empty("/metadata/name")
        .unwrap_or(object.text("/metadata/generateName"))
}

/// Whether each kind is namespaced, by group and kind. For a kind that is not served yet, a CRD in the render decides.
type Scopes<'a> = BTreeMap<(&'a str, &'a str), bool>;

fn scopes<'a>(objects: &'a [Value], discovery: &'a Discovery) -> Scopes<'a> {
    let brought = objects
        .iter()
        .filter(|object| object.text("/kind") == "CustomResourceDefinition")
        .map(|crd| {
            (
                (crd.text("/spec/group"), crd.text("/spec/names/kind")),
                crd.text("/spec/scope") != "Cluster",
            )
        });
    let served = discovery
        .resources
        .iter()
        .map(|resource| ((&*resource.group, &*resource.kind), resource.namespaced));
    brought.chain(served).collect()
}

fn identify(object: &Value, name: &str, placement: &Placement, scopes: &Scopes<'_>) -> Result<ObjectKey, String> {
    let (group, _) = split_api_version(object.text("/apiVersion"));
    let kind = object.text("/kind");
    if name.is_empty() {
        return Err("`metadata.name` is required, and must be a string".into());
    }
    let own = object.at("/metadata/namespace");
    if !own.is_null() && !own.is_string() {
        return Err("`metadata.namespace` must be a string: quote its value".into());
    }
    let namespace = own.non_empty("").unwrap_or(&placement.namespace);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{config_map, crd, desired, discovery, object, placement};

    #[test]
    fn scope_decides_the_namespace() {
        let mut namespace = object("v1", "Namespace", "n");
        namespace.put(&["metadata", "namespace"], "stray".into());
        let desired = desired(&[
            config_map("a"),
            namespace,
            crd("Cluster"),
            object("example.test/v1", "Widget", "w"),
        ]);
        let keys: Vec<_> = desired.manifests.keys().map(ToString::to_string).collect();
        assert_eq!(
            keys,
            [
                "ConfigMap prod/a",
                "Namespace n",
                "CustomResourceDefinition widgets.example.test",
                "Widget w"
            ]
        );
        assert!(
            desired
                .manifests
                .values()
                .all(|one| one.body.text("/metadata/namespace") == one.key.namespace)
        );
    }

    #[test]
    fn the_last_of_a_repeated_object_wins() {
        let mut second = config_map("a");
        second.put(&["data", "k"], "second".into());
        let desired = desired(&[config_map("a"), second]);
        assert_eq!(desired.repeated.len(), 1);
        assert_eq!(
            desired.manifests.values().next().unwrap().body.text("/data/k"),
            "second"
        );
    }

    #[test]
    fn one_bad_object_fails_the_whole_render() {
        let nowhere = Placement {
            namespace: String::new(),
            ..placement()
        };
        let fault = Desired::prepare(&[config_map("a")], &nowhere, &SyncOptions::default(), &discovery()).unwrap_err();
        assert!(fault.message.starts_with("ConfigMap a: it has no namespace"), "{fault}");
    }
}
