//! A three-way merge of a manifest, a live object, and the fields that Git has stated before.
//!
//! Git's fields are set, and the fields that Git has dropped are removed. Every other field stays.

use std::collections::BTreeSet;

use coracle_protocol::{ObjectKey, PathStep};
use serde_json::{Map, Value, json};

use super::{
    FieldPath, fields,
    fields::{has_children, names},
    managers::{ListType, Manager, Owners, UNKNOWN_MANAGER},
    normalise::SERVER_OWNED,
    origin::Origin,
    pairing::pair,
    stated::StatedAt,
    tracking::TRACKING_ID,
};
use crate::Json;

/// The server fills in each of these two fields of a Pod from the other.
const TWIN_FIELDS: [&str; 2] = ["serviceAccountName", "serviceAccount"];
/// Maps whose keys never have defaults.
const STRING_MAPS: [&str; 4] = ["labels", "annotations", "data", "binaryData"];
/// Substrings that identify the labels and annotations that tools and controllers use for bookkeeping.
const BOOKKEEPING_KEYS: [&str; 15] = [
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "argocd.argoproj.io/",
    "coracle/",
    "deployment.kubernetes.io/",
    "deprecated.daemonset.template.generation",
    "helm.sh/",
    "kapp.k14s.io/",
    "kubectl.kubernetes.io/",
    "kubernetes.io/change-cause",
    "kubernetes.io/metadata.name",
    "pv.kubernetes.io/",
    "toolkit.fluxcd.io/",
    "velero.io/",
    "volume.kubernetes.io/",
];

/// Whose fields `Replace=true` removes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Replacing {
    Nothing,
    /// Fields set with kubectl. A comparison counts only these as drift, so that self-heal does not fight a controller.
    HandEdits,
    AllWriters,
}

#[derive(Clone, Copy)]
pub(super) struct Merge<'a> {
    pub(super) key: &'a ObjectKey,
    pub(super) live: &'a Value,
    pub(super) shapes: &'a [Value],
    pub(super) ignored: &'a BTreeSet<FieldPath>,
    /// The unstated fields whose values the server would fill in by itself.
    pub(super) defaults: &'a BTreeSet<FieldPath>,
    /// The unstated fields to remove, because they make the manifest invalid.
    pub(super) conflicts: &'a BTreeSet<FieldPath>,
    pub(super) replacing: Replacing,
}

#[derive(Debug, Default)]
pub(super) struct Merged {
    /// The object as it should be, without its status and the metadata that the server owns.
    pub(super) whole: Value,
    /// What to apply: the manifest, with the unstated keys of its atomic values.
    pub(super) applied: Value,
    pub(super) unstated: Vec<Unstated>,
    /// Whether a field must be removed that an apply would leave in place.
    pub(super) needs_update: bool,
    /// Whether an apply would remove a field that must stay, because Coracle is its only manager.
    pub(super) needs_handover: bool,
}

/// A live field that Git is not known to have stated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Unstated {
    pub(super) path: FieldPath,
    /// The manager that added the field. `None` for defaults, bookkeeping, and fields of the object's controller.
    pub(super) added_by: Option<String>,
    /// Whether the merge needs to know if the field's value is a default.
    pub(super) may_be_default: bool,
    /// Whether the field may be removed to make the manifest valid.
    pub(super) is_removable: bool,
    /// For a list item that Git only patched, the fields that Git has since dropped from it.
    pub(super) dropped: Vec<String>,
}

/// A position in the live object, with what is known about the value there.
struct FieldCursor<'a> {
    path: FieldPath,
    live: &'a Value,
    owners: Owners<'a>,
    stated: StatedAt<'a>,
    /// Whether the position is inside an atomic value.
    in_atomic: bool,
    /// Whether the position is inside an atomic value that the apply sends, and so replaces.
    is_replaced: bool,
    /// Whether the position is inside a value that Git has dropped.
    in_dropped: bool,
    /// For an item of a keyed list, the fields that identify it.
    keys: Vec<String>,
}

impl<'a> FieldCursor<'a> {
    /// The object and its metadata are never atomic, even if no manager is recorded for them.
    fn is_atomic(&self) -> bool {
        self.in_atomic || (!self.owners.is_granular() && !matches!(names(&self.path)[..], [] | ["metadata"]))
    }

    fn child(&self, step: PathStep, live: &'a Value, owners: Owners<'a>, stated: StatedAt<'a>) -> Self {
        Self {
            path: self.path.iter().cloned().chain([step]).collect(),
            live,
            owners,
            stated,
            in_atomic: self.is_atomic(),
            is_replaced: self.is_replaced,
            in_dropped: self.in_dropped,
            keys: Vec::new(),
        }
    }

    fn field(&self, name: &str, live: &'a Value) -> Self {
        self.child(
            PathStep::Key(name.to_owned()),
            live,
            self.owners.field(name),
            self.stated.field(name),
        )
    }

    fn item(&self, index: usize, live: &'a Value, list_type: &ListType) -> Self {
        let owners = self.owners.item(live);
        let stated = self
            .stated
            .item(live, index, list_type, owners.managers().any(deploys_from_git));
        let keys = if let ListType::Map(keys) = list_type {
            keys.clone()
        } else {
            Vec::new()
        };
        Self {
            keys,
            ..self.child(PathStep::Index(index), live, owners, stated)
        }
    }

    fn is_item(&self) -> bool {
        matches!(self.path.last(), Some(PathStep::Index(_)))
    }

    fn is_server_owned(&self) -> bool {
        match names(&self.path)[..] {
            ["status"] => true,
            ["metadata", name] => SERVER_OWNED.contains(&name),
            _ => false,
        }
    }

    fn is_bookkeeping(&self) -> bool {
        match names(&self.path)[..] {
            [.., "metadata", "labels" | "annotations", key] => BOOKKEEPING_KEYS.iter().any(|part| key.contains(part)),
            ["metadata", name, ..] => !["labels", "annotations"].contains(&name),
            _ => false,
        }
    }

    fn is_string_map(&self) -> bool {
        names(&self.path).last().is_some_and(|name| STRING_MAPS.contains(name))
    }

    fn is_in_string_map(&self) -> bool {
        matches!(names(&self.path)[..], [.., map, _] if STRING_MAPS.contains(&map))
    }
}

fn deploys_from_git(manager: Manager<'_>) -> bool {
    manager.is_coracle() || manager.holds_metadata("annotations", TRACKING_ID)
}

/// What becomes of a live field that the manifest lacks.
enum FieldOutcome {
    Kept(Value),
    /// The value is a server default, so it stays only if its parent does.
    Default(Value),
    Removed,
}

impl FieldOutcome {
    fn into_value(self) -> Option<Value> {
        match self {
            Self::Kept(value) | Self::Default(value) => Some(value),
            Self::Removed => None,
        }
    }
}

impl<'a> Merge<'a> {
    /// `git` is null for an object that was removed from Git. Only [`Merged::unstated`] has a meaning then.
    pub(super) fn with(self, git: &Value) -> Merged {
        let has_left_git = git.is_null();
        let git = if has_left_git {
            &json!({"apiVersion": null, "kind": null, "metadata": {"name": null, "namespace": null}})
        } else {
            git
        };
        let mut walk = Walk {
            merge: self,
            merged: Merged::default(),
            has_left_git,
        };
        let (whole, applied) = walk.stated_by_git(git, self.root());
        Merged {
            whole,
            applied,
            ..walk.merged
        }
    }

    fn root(self) -> FieldCursor<'a> {
        FieldCursor {
            path: FieldPath::new(),
            live: self.live,
            owners: Owners::of(Manager::all(self.live)),
            stated: StatedAt::root(self.shapes),
            in_atomic: false,
            is_replaced: false,
            in_dropped: false,
            keys: Vec::new(),
        }
    }
}

struct Walk<'a> {
    merge: Merge<'a>,
    merged: Merged,
    /// Whether the whole object was removed from Git. The walk then only lists the fields that other writers own.
    has_left_git: bool,
}

impl<'a> Walk<'a> {
    /// Merges a value that the manifest has. Returns the full merged value and the value to apply.
    fn stated_by_git(&mut self, git: &Value, mut place: FieldCursor<'a>) -> (Value, Value) {
        place.is_replaced = place.is_atomic();
        match (git, place.live) {
            (Value::Object(git), Value::Object(live)) => self.map(git, live, &place),
            (Value::Array(git), Value::Array(live)) => self.list(git, live, &place),
            _ => (git.clone(), git.clone()),
        }
    }

    fn map(
        &mut self,
        git: &Map<String, Value>,
        live: &'a Map<String, Value>,
        place: &FieldCursor<'a>,
    ) -> (Value, Value) {
        let mut whole = Map::new();
        let mut applied = Map::new();
        for (name, wanted) in git {
            let (merged, sent) = match live.get(name) {
                Some(value) => self.stated_by_git(wanted, place.field(name, value)),
                None => (wanted.clone(), wanted.clone()),
            };
            whole.insert(name.clone(), merged);
            applied.insert(name.clone(), sent);
        }
        for (name, value) in live.iter().filter(|(name, _)| !git.contains_key(*name)) {
            let field = place.field(name, value);
            let outcome = if field.is_server_owned() {
                continue;
            } else if is_copy_of_dropped_twin(name, git, place) {
                self.merged.needs_update = true;
                FieldOutcome::Removed
            } else {
                self.absent_from_git(field)
            };
            let Some(kept) = outcome.into_value() else { continue };
            if place.is_replaced {
                applied.insert(name.clone(), kept.clone());
            }
            whole.insert(name.clone(), kept);
        }
        (whole.into(), applied.into())
    }

    fn list(&mut self, git: &[Value], live: &'a [Value], place: &FieldCursor<'a>) -> (Value, Value) {
        let list_type = place.owners.list_type();
        let partners = pair(git, live, &list_type);
        // Each item is paired with its index in the live list, if it has one.
        let mut whole = Vec::new();
        let mut applied = Vec::new();
        for (wanted, partner) in git.iter().zip(partners.iter().copied()) {
            let (merged, sent) = match partner.and_then(|index| Some((index, live.get(index)?))) {
                Some((index, item)) => self.stated_by_git(wanted, place.item(index, item, &list_type)),
                None => (wanted.clone(), wanted.clone()),
            };
            whole.push((partner, merged));
            applied.push((partner, sent));
        }
        let paired: BTreeSet<_> = partners.into_iter().flatten().collect();
        let is_atomic = list_type == ListType::Atomic;
        for (index, item) in live.iter().enumerate().filter(|(index, _)| !paired.contains(index)) {
            let item = place.item(index, item, &list_type);
            let is_ignored = self.is_ignored(&item);
            // An item that was added to an atomic list is drift. But a list with no manager is not known to be atomic.
            let may_merge = place.owners.is_empty() && item.live.is_object();
            if is_atomic && !is_ignored && !may_merge {
                continue;
            }
            let Some(kept) = self.absent_from_git(item).into_value() else {
                continue;
            };
            if is_atomic && is_ignored {
                insert_in_live_order(&mut applied, index, kept.clone());
            }
            insert_in_live_order(&mut whole, index, kept);
        }
        let values = |items: Vec<(_, Value)>| items.into_iter().map(|(_, item)| item).collect();
        (values(whole), values(applied))
    }

    fn absent_from_git(&mut self, place: FieldCursor<'a>) -> FieldOutcome {
        if self.is_ignored(&place) {
            return self.keep(&place);
        }
        // Keep `replicas` that an autoscaler has set, even if Git once stated the field.
        let is_scaled = !place.owners.is_granular() && place.owners.managers().any(Manager::is_subresource);
        let is_dropped = place.stated.is_stated() && !is_scaled;
        if is_dropped && self.was_only_patched(&place) {
            return self.unpatch(&FieldCursor {
                in_dropped: true,
                ..place
            });
        }
        let has_parts = match place.live {
            // A list item that Git dropped is removed with everything in it.
            _ if place.is_item() => is_dropped && self.has_left_git,
            Value::Object(_) => is_dropped || place.owners.is_granular() || place.is_string_map(),
            _ => place.owners.list_type() != ListType::Atomic,
        };
        match (has_parts && has_children(place.live), is_dropped) {
            (true, _) => self.part_by_part(&FieldCursor {
                in_dropped: place.in_dropped || is_dropped,
                ..place
            }),
            (false, true) => self.remove(&place),
            (false, false) => self.unstated(&place),
        }
    }

    /// Whether another writer created this list item, such as a container, before the app adopted the object.
    fn was_only_patched(&self, item: &FieldCursor<'_>) -> bool {
        let has_another_writer = |key: &String| {
            item.owners
                .field(key)
                .managers()
                .any(|manager| !deploys_from_git(manager))
        };
        !self.has_left_git
            && item.keys.iter().any(has_another_writer)
            && Origin::of(self.merge.live, self.merge.key) == Origin::Adopted
    }

    /// Removes Git's fields from an item that Git only patched. Removes the whole item if the rest is only defaults, or
    /// is invalid.
    fn unpatch(&mut self, item: &FieldCursor<'a>) -> FieldOutcome {
        let names = item.live.entries("").map(|(name, _)| name.clone());
        let dropped = names
            .filter(|name| item.stated.field(name).is_stated() && !item.keys.contains(name))
            .collect();
        self.merged.unstated.push(Unstated {
            path: item.path.clone(),
            added_by: None,
            may_be_default: false,
            is_removable: true,
            dropped,
        });
        if self.merge.conflicts.contains(&item.path) {
            self.remove(item)
        } else {
            self.part_by_part(item)
        }
    }

    /// Decides separately for each part of a map or a list that the manifest lacks.
    fn part_by_part(&mut self, place: &FieldCursor<'a>) -> FieldOutcome {
        let list_type = place.owners.list_type();
        let fields = place
            .live
            .entries("")
            .map(|(name, value)| (Some(name), place.field(name, value)));
        let items = place.live.list("").iter().enumerate();
        let items = items.map(|(index, item)| (None, place.item(index, item, &list_type)));
        let outcomes = fields.chain(items).map(|(name, part)| {
            let is_key = name.is_some_and(|name| place.keys.contains(name));
            (
                name,
                if is_key {
                    FieldOutcome::Default(part.live.clone())
                } else {
                    self.absent_from_git(part)
                },
            )
        });
        let outcomes: Vec<_> = outcomes.collect();

        let has_content = outcomes
            .iter()
            .any(|(_, outcome)| matches!(outcome, FieldOutcome::Kept(_)));
        let has_lost_a_part = outcomes
            .iter()
            .any(|(_, outcome)| matches!(outcome, FieldOutcome::Removed));
        if !has_content && (has_lost_a_part || place.stated.is_stated()) {
            return self.remove(place);
        }
        if has_lost_a_part && !place.is_replaced {
            // An apply would remove all of an atomic value, and all of a map that has no other manager.
            self.merged.needs_update |= place.is_atomic() || place.owners.is_only_own_apply();
        }
        let parts = outcomes
            .into_iter()
            .filter_map(|(name, outcome)| Some((name, outcome.into_value()?)));
        let value = if place.live.is_array() {
            parts.map(|(_, item)| item).collect()
        } else {
            parts.filter_map(|(name, value)| Some((name?.clone(), value))).collect()
        };
        if has_content {
            FieldOutcome::Kept(value)
        } else {
            FieldOutcome::Default(value)
        }
    }

    fn unstated(&mut self, place: &FieldCursor<'a>) -> FieldOutcome {
        let key = self.merge.key;
        let owners = &place.owners;
        let is_secret_data = key.is("", "Secret") && names(&place.path).first() == Some(&"data");
        // If an operator created an adopted object, the fields that it wrote count as the object's content.
        let may_be_creators = self.has_left_git
            && Origin::of(self.merge.live, key) == Origin::Adopted
            && names(&place.path).first() != Some(&"metadata");
        let is_controllers =
            |manager: Manager<'_>| manager.is_subresource() || (manager.is_controller() && !may_be_creators);
        let is_protected = place.is_bookkeeping() || owners.managers().any(is_controllers);
        let other_writer = owners.managers().find(|manager| !manager.is_coracle());
        let is_default = self.merge.defaults.contains(&place.path)
            || (other_writer.is_none() && !owners.is_only_own_apply() && !place.in_atomic && !place.is_in_string_map())
            || (owners.is_empty() && place.in_dropped && !place.is_in_string_map());
        // Inside an atomic value, Coracle's entry also covers defaults and other writers' keys, so it proves nothing.
        let is_own_leftover = owners.is_only_own_apply() && !place.in_atomic && !self.has_left_git;
        let writer = other_writer
            .map(Manager::name)
            .or(is_own_leftover.then_some(UNKNOWN_MANAGER));
        let is_content = !is_protected && !is_default;
        let decides_a_removal = place.in_dropped && !self.has_left_git;
        self.merged.unstated.push(Unstated {
            path: place.path.clone(),
            added_by: writer.filter(|_| is_content).map(str::to_owned),
            may_be_default: is_content && !place.is_in_string_map() && (writer.is_some() || decides_a_removal),
            is_removable: !is_secret_data && !place.is_bookkeeping(),
            dropped: Vec::new(),
        });

        let is_replaced = match self.merge.replacing {
            Replacing::Nothing => false,
            Replacing::HandEdits => owners
                .managers()
                .all(|manager| manager.is_kubectl() || manager.is_coracle()),
            Replacing::AllWriters => true,
        };
        if self.merge.conflicts.contains(&place.path) {
            self.merged.needs_update = true;
            FieldOutcome::Removed
        } else if is_replaced && is_content && !is_secret_data && !owners.is_empty() {
            self.remove(place)
        } else if is_default {
            FieldOutcome::Default(place.live.clone())
        } else {
            self.keep(place)
        }
    }

    fn is_ignored(&self, place: &FieldCursor<'_>) -> bool {
        (0..=place.path.len())
            .filter_map(|end| place.path.get(..end))
            .any(|path| self.merge.ignored.contains(path))
    }

    fn keep(&mut self, place: &FieldCursor<'_>) -> FieldOutcome {
        self.merged.needs_handover |= place.owners.is_only_own_apply() && !place.is_replaced;
        let mut kept = place.live.clone();
        // Go in reverse, so that removing a list item does not shift the remaining indices.
        for conflict in self
            .merge
            .conflicts
            .iter()
            .rev()
            .filter_map(|path| path.strip_prefix(place.path.as_slice()))
        {
            fields::cut(&mut kept, conflict);
            self.merged.needs_update = true;
        }
        FieldOutcome::Kept(kept)
    }

    fn remove(&mut self, place: &FieldCursor<'_>) -> FieldOutcome {
        let is_in_sent_value = place.is_replaced && !place.owners.is_empty();
        self.merged.needs_update |= !is_in_sent_value && !place.owners.is_only_own_apply();
        FieldOutcome::Removed
    }
}

fn is_copy_of_dropped_twin(name: &str, git: &Map<String, Value>, pod: &FieldCursor<'_>) -> bool {
    let is_dropped = |twin: &&str| pod.stated.field(twin).is_stated();
    TWIN_FIELDS.contains(&name)
        && git.contains_key("containers")
        && TWIN_FIELDS.iter().all(|twin| !git.contains_key(*twin))
        && TWIN_FIELDS.iter().any(is_dropped)
}

/// Inserts a live item after the item that precedes it in the live list.
fn insert_in_live_order(items: &mut Vec<(Option<usize>, Value)>, index: usize, item: Value) {
    let earlier = items
        .iter()
        .enumerate()
        .filter(|(_, (other, _))| other.is_some_and(|other| other < index));
    let place = earlier
        .max_by_key(|(_, (other, _))| *other)
        .map_or(0, |(place, _)| place + 1);
    items.insert(place, (Some(index), item));
}
