//! Decides what to send to the API server for a manifest, given the live object.

use std::collections::BTreeSet;

use coracle_protocol::{AddedField, ObjectKey, PathStep};
use serde_json::Value;

use super::{
    FieldPath, History, Ignored, Manifest, Reach, fields,
    fields::{follow, names},
    hook::MARK,
    is_built_in,
    managers::without_own_apply,
    merge::{Merge, Merged, Replacing, Unstated},
    normalise::SERVER_OWNED,
    origin::Origin,
    stated,
    stated::StatedAt,
};
use crate::Json;

/// The most added fields that the status lists for one object.
const MAX_ADDED_FIELDS: usize = 10;

/// The requests that write one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outgoing {
    /// A server-side apply.
    Apply(Value),
    /// A create or an update of the whole object, for a manifest that server-side apply would refuse.
    Put(Value),
    /// An update makes the changes that an apply cannot make. The apply that follows only records who owns which field.
    PutThenApply { whole: Value, applied: Value },
}

impl Outgoing {
    /// Ignored fields are sent only when the object is created.
    pub fn to_create(manifest: &Manifest) -> Self {
        let mut body = manifest.body.clone();
        Origin::Created.stamp(&mut body, &manifest.key);
        if manifest.can_be_applied() {
            Self::Apply(body)
        } else {
            Self::Put(body)
        }
    }

    /// The body of the request that changes the object.
    pub fn body(&self) -> &Value {
        let (Self::Apply(body) | Self::Put(body) | Self::PutThenApply { whole: body, .. }) = self;
        body
    }

    /// Adds preconditions to an apply, so that it changes only the observed version, or creates the object only if none
    /// exists.
    pub fn guarded(applied: &Value, live: Option<&Value>) -> Value {
        let mut body = applied.clone();
        if let Some(live) = live {
            return pinned(body, live);
        }
        // No object has the version "1", and server-side apply ignores the version when it creates.
        body.put(&["metadata", "resourceVersion"], "1".into());
        body
    }
}

pub(super) fn pinned(mut body: Value, live: &Value) -> Value {
    for field in ["uid", "resourceVersion"] {
        body.put(
            &["metadata", field],
            live.at("/metadata").get(field).cloned().unwrap_or_default(),
        );
    }
    body
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Compare,
    Write,
}

/// A live object, and what is known about who stated its fields.
pub struct Ownership<'a> {
    key: &'a ObjectKey,
    live: &'a Value,
    shapes: Vec<Value>,
    /// The manifest, with live values in its ignored fields. It is null if the object was removed from Git.
    git: Value,
    reach: Reach,
    /// Whether server-side apply would accept the manifest.
    can_apply: bool,
    /// The API versions in `managedFields` that the cluster no longer serves.
    unserved_versions: BTreeSet<&'a str>,
    ignored: BTreeSet<FieldPath>,
    defaults: BTreeSet<FieldPath>,
    unstated: Vec<Unstated>,
}

impl<'a> Ownership<'a> {
    pub fn new(
        key: &'a ObjectKey,
        manifest: &Manifest,
        live: &'a Value,
        history: History<'_>,
        ignored: Ignored,
    ) -> Self {
        let mut git = ignored.respect(manifest, live);
        Origin::of(live, key).stamp(&mut git, key);
        let ownership = Self {
            key,
            live,
            shapes: stated::shapes(history, live, key, Some(manifest)),
            git,
            reach: manifest.takeover.reach,
            can_apply: manifest.can_be_applied(),
            unserved_versions: BTreeSet::new(),
            ignored: ignored.in_live,
            defaults: BTreeSet::new(),
            unstated: Vec::new(),
        };
        ownership.with_unstated()
    }

    /// Builds the ownership of an object that was removed from Git. Returns `None` if Coracle created the object,
    /// because the app then owns it whatever others have added.
    pub fn of_surplus(key: &'a ObjectKey, live: &'a Value, history: History<'_>) -> Option<Self> {
        let is_hook = live.annotation(MARK).is_some();
        if Origin::of(live, key) == Origin::Created || is_hook || crate::k8s::kind::is_live(live) {
            return None;
        }
        let shapes = stated::shapes(history, live, key, None);
        let (git, reach, can_apply, unserved_versions, ignored, defaults, unstated) = Default::default();
        Some(
            Self {
                key,
                live,
                shapes,
                git,
                reach,
                can_apply,
                unserved_versions,
                ignored,
                defaults,
                unstated,
            }
            .with_unstated(),
        )
    }

    /// Notes the `managedFields` entries of versions that a CRD has dropped. Server-side apply fails until they are
    /// rewritten.
    pub fn with_served_versions(mut self, is_served: impl Fn(&str) -> bool) -> Self {
        let entries = self
            .live
            .list("/metadata/managedFields")
            .iter()
            .filter(|_| !is_built_in(self.key));
        let versions = entries.filter_map(|entry| entry.get("apiVersion")?.as_str());
        self.unserved_versions = versions.filter(|version| !is_served(version)).collect();
        self
    }

    fn with_unstated(mut self) -> Self {
        self.unstated = self.merge(&BTreeSet::new(), Replacing::Nothing).unstated;
        self
    }

    fn merge(&self, conflicts: &BTreeSet<FieldPath>, replacing: Replacing) -> Merged {
        let merge = Merge {
            key: self.key,
            live: self.live,
            shapes: &self.shapes,
            ignored: &self.ignored,
            defaults: &self.defaults,
            conflicts,
            replacing,
        };
        merge.with(&self.git)
    }

    fn possible_defaults(&self) -> BTreeSet<&FieldPath> {
        self.unstated
            .iter()
            .filter(|field| field.may_be_default)
            .map(|field| &field.path)
            .collect()
    }

    /// Returns the live object without the fields that may be defaults, or `None` if there are none.
    ///
    /// The manager that creates an object also owns its defaults. A dry-run update with this body identifies them,
    /// because the server fills them in again.
    pub fn without_possible_defaults(&self) -> Option<Value> {
        let paths = Some(self.possible_defaults()).filter(|paths| !paths.is_empty())?;
        let mut probe = self.live.clone();
        probe.cut("/metadata", "managedFields");
        // From the end, so that removing a list's item does not move those still to come.
        for path in paths.into_iter().rev() {
            fields::cut_with_empty_parents(&mut probe, path);
        }
        Some(probe)
    }

    /// Records the defaults, given the server's response to [`Self::without_possible_defaults`].
    pub fn with_defaults_from(mut self, answer: &Value) -> Self {
        let came_back = |path: &&FieldPath| follow(self.live, answer, path) == fields::get(self.live, path);
        self.defaults = self
            .possible_defaults()
            .into_iter()
            .filter(came_back)
            .cloned()
            .collect();
        self.with_unstated()
    }

    /// Returns the fields that other writers added, with metadata fields last.
    pub fn added_fields(&self) -> Vec<AddedField> {
        self.added_fields_left_in(self.live)
    }

    pub fn added_fields_left_in(&self, written: &Value) -> Vec<AddedField> {
        let is_left = |field: &&Unstated| field.added_by.is_some() && follow(self.live, written, &field.path).is_some();
        let added = self.unstated.iter().filter(is_left).filter_map(|field| {
            Some(AddedField {
                path: fields::display(&field.path),
                manager: field.added_by.clone()?,
            })
        });
        let mut added: Vec<_> = added.collect();
        added.sort_by_key(AddedField::is_metadata);
        added.truncate(MAX_ADDED_FIELDS);
        added
    }

    /// Returns another manager that owns content in an object that Coracle did not create.
    pub fn other_writer(&self) -> Option<String> {
        // Unless the object is known to predate the app, a label or an annotation was probably added later.
        let counts_metadata = Origin::of(self.live, self.key) == Origin::Adopted;
        self.added_fields()
            .into_iter()
            .find(|field| counts_metadata || !field.is_metadata())
            .map(|field| field.manager)
    }

    fn merged(&self, purpose: Use, conflicts: &BTreeSet<FieldPath>) -> Merged {
        let replacing = match (self.reach, purpose) {
            (Reach::Replace, Use::Compare) => Replacing::HandEdits,
            (Reach::Replace, Use::Write) => Replacing::AllWriters,
            (Reach::Stated | Reach::Untracked, _) => Replacing::Nothing,
        };
        self.merge(conflicts, replacing)
    }

    /// Returns the object as a sync means to leave it, before the server's defaults and webhooks.
    pub fn intended(&self) -> Value {
        self.merged(Use::Compare, &BTreeSet::new()).whole
    }

    /// `conflicts` are unstated fields to remove.
    pub fn outgoing(&self, purpose: Use, conflicts: &BTreeSet<FieldPath>) -> Outgoing {
        let Merged {
            mut whole,
            applied,
            needs_update,
            needs_handover,
            ..
        } = self.merged(purpose, conflicts);
        let rewrites_managers = needs_handover || !self.unserved_versions.is_empty();
        if self.can_apply && !needs_update && !rewrites_managers {
            return Outgoing::Apply(applied);
        }
        // An update replaces the status too, where the kind has no subresource for it.
        if let Some(status) = self.live.get("status") {
            whole.put(&["status"], status.clone());
        }
        for (name, value) in self.live.entries("/metadata") {
            if SERVER_OWNED.contains(&name.as_str()) && name != "managedFields" {
                whole.put(&["metadata", name], value.clone());
            }
        }
        if rewrites_managers {
            let mut entries = if needs_handover {
                without_own_apply(self.live)
            } else {
                self.live.at("/metadata/managedFields").clone()
            };
            for entry in entries.list_mut("") {
                if self.unserved_versions.contains(entry.text("/apiVersion")) {
                    entry.put(&["apiVersion"], self.git.at("/apiVersion").clone());
                }
            }
            whole.put(&["metadata", "managedFields"], entries);
        }
        if self.can_apply {
            Outgoing::PutThenApply { whole, applied }
        } else {
            Outgoing::Put(whole)
        }
    }

    /// Returns sets of unstated fields that could be why the server rejects the `invalid` fields. The first set has the
    /// nearest fields, and each later set reaches one level further up.
    pub fn possible_conflicts(&self, invalid: &[String]) -> Vec<BTreeSet<FieldPath>> {
        let invalid: Vec<_> = invalid.iter().map(|field| names_in(field)).collect();
        let deepest = invalid.iter().map(Vec::len).max().unwrap_or(0);
        let near = |levels_up: usize| {
            let parents = invalid
                .iter()
                .filter_map(|field| field.get(..field.len().saturating_sub(levels_up).max(1)));
            let parents: Vec<_> = parents.collect();
            let removable = self.unstated.iter().filter(|field| field.is_removable);
            let pairs = removable.flat_map(|field| parents.iter().map(move |parent| (&field.path, *parent)));
            pairs
                .flat_map(|(path, parent)| self.parts_at(path, parent))
                .collect::<BTreeSet<_>>()
        };
        // Remove a whole item if Git dropped a field that the item requires, such as a container's image.
        let needs_dropped_field = |item: &&Unstated| {
            let mut dropped = item.dropped.iter().map(|name| [names(&item.path), vec![name]].concat());
            dropped.any(|dropped| invalid.iter().any(|field| field.starts_with(&dropped)))
        };
        let broken_items: BTreeSet<_> = self
            .unstated
            .iter()
            .filter(needs_dropped_field)
            .map(|item| item.path.clone())
            .collect();
        let mut sets: Vec<_> = [broken_items]
            .into_iter()
            .chain((0..deepest).map(near))
            .filter(|set| !set.is_empty())
            .collect();
        sets.dedup();
        sets
    }

    /// Returns the parts of an unstated field at or under `parent`, so that a sidecar loses one mount instead of being
    /// removed.
    fn parts_at(&self, path: &FieldPath, parent: &[&str]) -> Vec<FieldPath> {
        let own = names(path);
        let value = fields::get(self.live, path).unwrap_or(&Value::Null);
        let below = |step| self.parts_at(&[path.as_slice(), &[step]].concat(), parent);
        match (parent.strip_prefix(own.as_slice()), value) {
            (Some(_), Value::Array(items)) => (0..items.len())
                .flat_map(|index| below(PathStep::Index(index)))
                .collect(),
            (Some([name, ..]), _) if value.get(name).is_some() => below(PathStep::Key((*name).to_owned())),
            _ => Vec::from_iter(own.starts_with(parent).then(|| path.clone())),
        }
    }
}

/// The names in a field's path as the server writes it, such as `spec.ports[0].name`.
fn names_in(field: &str) -> Vec<&str> {
    let outside_brackets = field.split('[').map(|part| part.rsplit(']').next().unwrap_or_default());
    outside_brackets
        .flat_map(|part| part.split('.'))
        .filter(|name| !name.is_empty())
        .collect()
}

/// Whether an apply would change a workload's `replicas`. Only then does it matter whether an autoscaler controls them.
pub fn replicas_differ(manifest: &Manifest, live: &Value, history: History<'_>) -> bool {
    match (manifest.body.number("/spec/replicas"), live.number("/spec/replicas")) {
        (Some(wanted), Some(now)) => wanted != now,
        (_, None) | (None, Some(1)) => false,
        (None, Some(_)) => {
            let shapes = stated::shapes(history, live, &manifest.key, Some(manifest));
            manifest.takeover.reach == Reach::Replace
                || StatedAt::root(&shapes).field("spec").field("replicas").is_stated()
        }
    }
}
