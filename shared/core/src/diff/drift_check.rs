//! Decides what a drift check reads from the cluster, and which apps it finds unchanged.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::{ApiResource, Discovery, Fault, ObjectKey};
use serde_json::Value;

use super::{ObservedObject, ObservedVersions, Present};
use crate::{
    Digest,
    k8s::{Scope, discovery, health, object::scale_target},
};

/// A get costs about as much as this many objects in a list of whole objects.
const OBJECTS_PER_GET: usize = 200;
/// This many gets are never replaced by a list, however few objects the kind has.
const FEW_GETS: usize = 2;

/// The `resourceVersion` of each listed object, by namespace and name.
type Versions = BTreeMap<(String, String), String>;

/// The objects that a cluster's apps last saw, and what one drift check has read of them.
pub struct DriftCheck<'a> {
    capabilities: Digest,
    /// What discovery says of each kind, by group, kind and API version.
    resources: BTreeMap<[&'a str; 3], Result<Option<&'a ApiResource>, Fault>>,
    kinds: BTreeMap<&'a ApiResource, KindInUse<'a>>,
    /// `None` if the cluster serves no `HorizontalPodAutoscaler`.
    autoscalers: Option<&'a ApiResource>,
}

pub struct KindInUse<'a> {
    pub resource: &'a ApiResource,
    /// What each app saw of an object. The list is empty for a pruned object, which is only checked for existence.
    observed: BTreeMap<&'a ObjectKey, Vec<&'a ObservedObject>>,
    listed_namespaces: BTreeSet<&'a str>,
    versions: Versions,
    digests: BTreeMap<ObjectKey, String>,
    /// The workloads that an object of this kind should still scale.
    workloads: Vec<&'a ObjectKey>,
    /// The namespace, the kind and the name of each workload that a listed object scales.
    scale_targets: BTreeSet<[String; 3]>,
}

/// How to read the whole objects whose metadata does not show whether they have changed.
#[derive(Debug, PartialEq, Eq)]
pub enum WholeReads<'a> {
    Get(Vec<&'a ObjectKey>),
    List(Vec<&'a ObjectKey>),
}

impl<'a> DriftCheck<'a> {
    pub fn new(apps: impl IntoIterator<Item = &'a ObservedVersions>, served: &'a Discovery, scope: &Scope) -> Self {
        let autoscaler = ObjectKey::new("autoscaling", "HorizontalPodAutoscaler", "", "");
        let mut check = Self {
            capabilities: discovery::capabilities(served),
            resources: BTreeMap::new(),
            kinds: BTreeMap::new(),
            autoscalers: discovery::readable(served, &autoscaler, "").ok().flatten(),
        };
        for seen in apps {
            let known = seen.objects.iter().filter(|object| !object.unknown);
            let known = known.map(|object| (&object.key, &object.api_version, Some(object)));
            let pruned = seen.pruned.iter().map(|(key, api_version)| (key, api_version, None));
            for (key, api_version, object) in known.chain(pruned) {
                let resource = check
                    .resources
                    .entry([&key.group, &key.kind, api_version])
                    .or_insert_with(|| discovery::readable(served, key, api_version));
                if let Ok(Some(resource)) = *resource
                    && scope.covers(&key.namespace)
                {
                    let kind = check.kinds.entry(resource).or_insert_with(|| KindInUse::new(resource));
                    kind.observed.entry(key).or_default().extend(object);
                }
            }
            for workload in &seen.autoscaled {
                if let Some(resource) = check.autoscalers
                    && scope.covers(&workload.namespace)
                {
                    let kind = check.kinds.entry(resource).or_insert_with(|| KindInUse::new(resource));
                    kind.workloads.push(workload);
                }
            }
        }
        check
    }

    pub fn kinds_mut(&mut self) -> Vec<&mut KindInUse<'a>> {
        self.kinds.values_mut().collect()
    }

    /// Whether a comparison of the app would find what its last one found. `settings` is the current version of its
    /// settings. An object that could not be read counts as changed, so that its app compares itself and shows the cause.
    pub fn is_unchanged(&self, seen: &'a ObservedVersions, settings: &str) -> bool {
        let is_same = |object: &'a ObservedObject| match self.resource(&object.key, &object.api_version) {
            Some(Ok(Some(resource))) => self.kinds.get(resource).is_some_and(|kind| kind.is_unchanged(object)),
            Some(Ok(None)) => object.resource_version.is_none(),
            Some(Err(_)) | None => false,
        };
        seen.settings == settings
            && seen
                .capabilities
                .as_ref()
                .is_none_or(|digest| *digest == self.capabilities)
            && seen.objects.iter().all(|object| object.unknown || is_same(object))
            && seen.autoscaled.iter().all(|workload| self.has_autoscaler(workload))
    }

    fn has_autoscaler(&self, workload: &ObjectKey) -> bool {
        let target = [workload.namespace.clone(), workload.kind.clone(), workload.name.clone()];
        let kind = self.autoscalers.and_then(|resource| self.kinds.get(resource));
        kind.is_some_and(|kind| kind.scale_targets.contains(&target))
    }

    /// Returns the objects that the app pruned, and that exist again.
    pub fn reappeared(&self, seen: &'a ObservedVersions) -> Vec<ObjectKey> {
        let exists = |key: &'a ObjectKey, api_version: &'a str| match self.resource(key, api_version) {
            Some(Ok(Some(resource))) => self.kinds.get(resource).is_some_and(|kind| kind.version(key).is_some()),
            _ => false,
        };
        let pruned = seen.pruned.iter().filter(|(key, api_version)| exists(key, api_version));
        pruned.map(|(key, _)| key.clone()).collect()
    }

    /// Returns the kinds for which the next check should list whole objects instead of metadata. An app is not woken
    /// for a new status, so it keeps the old version, and every later check has to read that object whole again.
    pub fn kinds_to_list_whole(&self) -> BTreeSet<String> {
        let kinds = self.kinds.values().filter(|kind| {
            let unchanged = kind.with_new_version().filter(|(_, observed)| {
                observed
                    .iter()
                    .any(|object| object.digest.is_some() && kind.is_unchanged(object))
            });
            unchanged.count() > kind.gets_per_list()
        });
        kinds.map(KindInUse::name).collect()
    }

    fn resource(&self, key: &'a ObjectKey, api_version: &'a str) -> Option<&Result<Option<&'a ApiResource>, Fault>> {
        self.resources
            .get(&[key.group.as_str(), key.kind.as_str(), api_version])
    }
}

impl<'a> KindInUse<'a> {
    fn new(resource: &'a ApiResource) -> Self {
        Self {
            resource,
            observed: BTreeMap::new(),
            listed_namespaces: BTreeSet::new(),
            versions: Versions::new(),
            digests: BTreeMap::new(),
            workloads: Vec::new(),
            scale_targets: BTreeSet::new(),
        }
    }

    /// Returns the kind's name in [`DriftCheck::kinds_to_list_whole`].
    pub fn name(&self) -> String {
        format!("{}/{}", self.resource.group, self.resource.kind)
    }

    /// Returns the objects whose namespaces must be listed. For autoscalers, these include their workloads.
    pub fn keys(&self) -> Vec<&'a ObjectKey> {
        self.observed.keys().chain(&self.workloads).copied().collect()
    }

    /// Whether the kind must be listed whole, because an autoscaler's metadata does not say what it scales.
    pub fn needs_scale_targets(&self) -> bool {
        !self.workloads.is_empty()
    }

    /// Records what a listed object scales, if that is needed.
    pub fn record_scale_target(&mut self, live: &Value) {
        if self.needs_scale_targets() && !health::is_terminating(live) {
            self.scale_targets.insert(scale_target(live).map(str::to_owned));
        }
    }

    /// Records a list that has at least those of [`Self::keys`] that exist in these namespaces.
    pub fn record_list(&mut self, namespaces: BTreeSet<&'a str>, versions: Versions) {
        self.listed_namespaces = namespaces;
        self.versions = versions;
    }

    /// Whether an app saw another version of the object, and a digest can show that the change does not matter to it.
    pub fn needs_digest(&self, key: &ObjectKey, version: &str) -> bool {
        let mut observed = self.observed.get(key).into_iter().flatten();
        observed.any(|object| object.digest.is_some() && object.resource_version.as_deref() != Some(version))
    }

    pub fn record_object(&mut self, key: ObjectKey, present: &Present) {
        self.digests.insert(key, ObservedObject::digest_of(present));
    }

    /// Decides what to read after a list of metadata.
    pub fn whole_reads(&self) -> WholeReads<'a> {
        let keys: Vec<_> = self.with_new_version().map(|(key, _)| key).collect();
        if keys.len() > self.gets_per_list().max(FEW_GETS) {
            WholeReads::List(keys)
        } else {
            WholeReads::Get(keys)
        }
    }

    /// How many gets cost as much as a list of the kind's whole objects.
    fn gets_per_list(&self) -> usize {
        self.versions.len() / OBJECTS_PER_GET
    }

    /// Returns the listed objects that [need a digest](Self::needs_digest).
    fn with_new_version(&self) -> impl Iterator<Item = (&'a ObjectKey, &[&'a ObservedObject])> {
        let all = self.observed.iter().map(|(key, observed)| (*key, observed.as_slice()));
        all.filter(|(key, _)| self.version(key).is_some_and(|version| self.needs_digest(key, version)))
    }

    fn version(&self, key: &ObjectKey) -> Option<&str> {
        let version = self.versions.get(&(key.namespace.clone(), key.name.clone()));
        version.map(String::as_str)
    }

    fn is_unchanged(&self, object: &ObservedObject) -> bool {
        let version = self.version(&object.key);
        let has_same_digest =
            || version.is_some() && object.digest.is_some() && object.digest.as_ref() == self.digests.get(&object.key);
        self.listed_namespaces.contains(object.key.namespace.as_str())
            && (version == object.resource_version.as_deref() || has_same_digest())
    }
}
