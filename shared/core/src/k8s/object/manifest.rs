//! One object, ready to apply.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use coracle_protocol::{Frame, HealthScript, IgnoreRule, ObjectKey};
use serde_json::{Value, json};

use super::{
    Directives, Placement, Reach, Takeover,
    directives::SYNC_OPTIONS,
    is_built_in,
    normalise::{normalise, repeats},
};
use crate::{Digest, Hasher, Json, k8s::SyncOptions, util::json::words};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Manifest {
    pub key: ObjectKey,
    pub body: Value,
    pub directives: Directives,
    pub takeover: Takeover,
    /// Duplicate list keys, which server-side apply would reject. An object with any is written by a create or an
    /// update.
    pub repeats: Vec<String>,
    /// Whether server-side apply has rejected the manifest, so that it is written by a create or an update.
    pub is_written_whole: bool,
    /// The paths of the unknown fields that were removed from `body`.
    pub dropped_fields: Vec<String>,
    /// The schema from the object's CRD, if the same render has that CRD and applies it first.
    pub(super) rendered_schema: Option<Arc<Value>>,
    /// The keys of a Secret that Git has in `stringData`. `body` has them in `data`.
    pub(super) string_data_keys: Vec<String>,
    /// Whether an autoscaler in the same render controls the object's `replicas`.
    pub autoscaled: bool,
    /// Generated values, by JSON pointer. They never replace the live values.
    pub kept: BTreeMap<String, Frame>,
}

impl Manifest {
    /// Returns the digest of the manifest and of the rules that apply to it, so that changing a rule invalidates the
    /// stored comparison.
    pub fn digest(&self, rules: &[&IgnoreRule], script: Option<&HealthScript>, hasher: &Hasher) -> Digest {
        hasher.of(&(
            hasher.value(&self.body),
            rules,
            script,
            &self.takeover,
            self.autoscaled,
            &self.kept,
        ))
    }

    pub(super) fn new(object: &Value, key: ObjectKey, options: &SyncOptions) -> Result<Self, String> {
        let mut body = object.clone();
        normalise(&mut body, &key)?;
        if key.namespace.is_empty() {
            body.cut("/metadata", "namespace");
        } else {
            body.put(&["metadata", "namespace"], key.namespace.clone().into());
        }
        let directives = Directives::read(&body)?;
        let mut takeover = options.takeover.clone();
        if directives.replace || options.defaults.replace {
            takeover.reach = Reach::Replace;
        }
        let repeats = if is_built_in(&key) { repeats(&body) } else { Vec::new() };
        Ok(Self {
            key,
            body,
            directives,
            takeover,
            repeats,
            string_data_keys: object.entries("/stringData").map(|(name, _)| name.clone()).collect(),
            ..Self::default()
        })
    }

    /// Returns the destination Namespace. The app does not own it, so it is never tracked, taken over or pruned.
    pub fn namespace(name: &str) -> Self {
        Self {
            key: ObjectKey::new("", "Namespace", "", name),
            body: json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
            takeover: Takeover {
                reach: Reach::Untracked,
                ..Takeover::default()
            },
            ..Self::default()
        }
    }

    pub(super) fn managed_namespace(placement: &Placement, options: &SyncOptions) -> Option<Self> {
        let metadata = options
            .namespace_metadata
            .as_ref()
            .filter(|_| options.create_namespace && !placement.namespace.is_empty())?;
        let mut namespace = Self::namespace(&placement.namespace);
        for (field, map) in [("labels", &metadata.labels), ("annotations", &metadata.annotations)] {
            for (name, value) in map {
                namespace.body.put(&["metadata", field, name], value.clone().into());
            }
        }
        Some(namespace)
    }

    pub fn api_version(&self) -> &str {
        self.body.text("/apiVersion")
    }

    /// Returns a copy with the name in `key`. A hook with a generated name takes its task's name.
    pub fn named(&self, key: &ObjectKey) -> Self {
        let mut named = Self {
            key: key.clone(),
            ..self.clone()
        };
        named.body.put(&["metadata", "name"], key.name.clone().into());
        named
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        let mut moved = self.clone();
        namespace.clone_into(&mut moved.key.namespace);
        moved.body.put(&["metadata", "namespace"], namespace.into());
        moved
    }

    pub(super) fn can_be_applied(&self) -> bool {
        self.repeats.is_empty() && !self.is_written_whole
    }

    /// Whether the user has set `ServerSideApply=true`. The object's own option overrides the app's `sync_options`.
    pub fn asks_for_server_side_apply(&self, sync_options: &[String]) -> bool {
        let of_app = sync_options.iter().map(|option| option.trim());
        let options = of_app.chain(words(self.body.annotation(SYNC_OPTIONS)));
        options
            .filter_map(|option| option.strip_prefix("ServerSideApply="))
            .last()
            == Some("true")
    }

    pub fn is_tracked(&self) -> bool {
        self.takeover.reach != Reach::Untracked
    }

    /// Returns a Job's `ttlSecondsAfterFinished`.
    pub fn ttl(&self) -> Option<Duration> {
        self.body
            .at("/spec/ttlSecondsAfterFinished")
            .as_u64()
            .filter(|_| self.key.is("batch", "Job"))
            .map(Duration::from_secs)
    }
}
