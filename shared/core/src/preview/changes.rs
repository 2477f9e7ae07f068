//! Separates a pull request's changes from drift that already existed.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use coracle_protocol::{Fault, ObjectKey, api::ObjectDiff};
use serde_json::Value;
use similar::TextDiff;

use super::{Change, Effect, Entry, Problem};
use crate::{
    Json,
    diff::{Live, Recreate, Resource, Verdict, dropped_fields_warning},
    k8s::{
        Warnings,
        object::{Desired, Manifest, Secrecy, is_crd},
    },
    spec::parameters::Masker,
    sync::{Action, Progress, Task},
};

const FOREIGN: &str = "it exists and is not this app's, so only its manifest is shown";
/// After this time the diff is still correct, but may not be minimal.
const DIFF_TIME: Duration = Duration::from_millis(200);
const MAX_WARNINGS: usize = 10;

pub type Yaml = fn(&Value) -> Result<String, Fault>;

/// One render, compared with the cluster.
#[derive(Default)]
pub struct Side {
    pub desired: Desired,
    pub resources: BTreeMap<ObjectKey, Resource>,
    pub diffs: BTreeMap<ObjectKey, ObjectDiff>,
    /// Objects that exist but do not belong to the app. Their content must not be shown.
    pub foreign: BTreeSet<ObjectKey>,
}

pub struct PreviewDiff<'a> {
    /// The target branch's render. If `None`, every difference is attributed to the pull request.
    pub before: Option<&'a Side>,
    pub after: &'a Side,
    /// The pull request turns automatic pruning on, so it also deletes objects that left Git earlier.
    pub starts_pruning: bool,
    pub secrecy: Secrecy,
    pub masker: &'a Masker,
    pub yaml: Yaml,
}

impl Change {
    pub fn new(
        key: &ObjectKey,
        effect: Effect,
        note: &str,
        sides: [Option<&Value>; 2],
        masker: &Masker,
        yaml: Yaml,
    ) -> Self {
        let text = |mut object: Value| {
            masker.mask(&mut object);
            yaml(&object).unwrap_or_else(|fault| format!("# {fault}\n"))
        };
        let [from, to] = sides.map(|side| side.cloned().map(text).unwrap_or_default());
        let diff = TextDiff::configure()
            .timeout(DIFF_TIME)
            .diff_lines(&from, &to)
            .unified_diff()
            .to_string();
        Self {
            key: key.clone(),
            effect,
            note: note.to_owned(),
            diff,
        }
    }
}

impl PreviewDiff<'_> {
    fn earlier(&self, key: &ObjectKey) -> Option<&Manifest> {
        self.before?.desired.manifests.get(key)
    }

    fn is_touched(&self, key: &ObjectKey) -> bool {
        let now = self.after.desired.manifests.get(key);
        self.before.is_none()
            || (self.starts_pruning && now.is_none())
            || self.earlier(key).map(|one| &one.body) != now.map(|one| &one.body)
    }

    /// Returns a task's manifest if the pull request changes it.
    pub fn manifest_of(&self, task: &Task) -> Option<&Manifest> {
        match task.action {
            Action::Hook { index, .. } => {
                let hook = &self.after.desired.hooks.get(index)?.manifest;
                let mut earlier = self.before.iter().flat_map(|side| &side.desired.hooks);
                earlier.all(|old| old.manifest.body != hook.body).then_some(hook)
            }
            _ => self
                .after
                .desired
                .manifests
                .get(&task.key)
                .filter(|_| self.is_touched(&task.key)),
        }
    }

    fn of_manifests(&self, effect: Effect, note: &str, old: Option<&Manifest>, new: &Manifest) -> Change {
        let shown = self.secrecy.shown(&new.key, old.map(|old| &old.body), Some(&new.body));
        Change::new(
            &new.key,
            effect,
            note,
            [shown.live.as_ref(), shown.target.as_ref()],
            self.masker,
            self.yaml,
        )
    }

    /// Fills in an entry's changes, errors, warnings and drift. `tasks` is the merge's sync plan, after its dry runs.
    pub fn fill(&self, entry: &mut Entry, tasks: &[Task]) {
        let mut hooks = BTreeSet::new();
        let mut deferred = Vec::new();
        let mut warned = Vec::new();
        for task in tasks {
            let manifest = self.manifest_of(task);
            let change = match (&task.action, manifest) {
                (Action::Hook { index, .. }, Some(hook)) if hooks.insert(*index) => {
                    let mut earlier = self
                        .before
                        .iter()
                        .flat_map(|side| &side.desired.hooks)
                        .map(|old| &old.manifest);
                    let old = earlier.find(|old| old.key == hook.key);
                    Some(self.of_manifests(
                        if old.is_some() { Effect::Change } else { Effect::Create },
                        "a hook",
                        old,
                        hook,
                    ))
                }
                (Action::Apply { recreate, .. }, Some(manifest)) => self.applied(manifest, *recreate),
                (Action::Prune { .. } | Action::Keep, _) if self.is_touched(&task.key) => self.removed(task),
                _ => None,
            };
            entry.errors.extend(
                self.error(task, change.as_ref())
                    .filter(|_| change.is_some() || self.is_unread(&task.key)),
            );
            let Some(change) = change else { continue };
            if let Progress::PreflightDeferred(cause) = &task.progress {
                deferred.push(format!("{}: {cause}", task.key));
            }
            warned.push((&task.key, self.warnings(task)));
            if let Some(warning) = self.dropped_fields(task) {
                entry.notes.push(format!("{}: {warning}", task.key));
            }
            entry.changes.push(change);
        }
        if !deferred.is_empty() {
            entry.notes.push(format!(
                "not validated, since the sync itself may create what it needs: {}",
                crate::util::text::some_of(deferred, "; ")
            ));
        }
        entry.warnings = Warnings::grouped(warned);
        if entry.warnings.len() > MAX_WARNINGS {
            let more = entry.warnings.len() - MAX_WARNINGS;
            entry.warnings.truncate(MAX_WARNINGS);
            entry.warnings.push(format!("and {more} more"));
        }
        entry.changes.sort_by(|one, other| one.key.cmp(&other.key));
        entry.drift = self.before.map(|before| self.drift(before)).unwrap_or_default();
        let crds = self
            .after
            .desired
            .manifests
            .values()
            .filter(|one| is_crd(&one.key) && self.is_touched(&one.key));
        entry.kinds = crds
            .map(|crd| {
                (
                    crd.body.text("/spec/group").into(),
                    crd.body.text("/spec/names/kind").into(),
                )
            })
            .collect();
    }

    fn dropped_fields(&self, task: &Task) -> Option<String> {
        let compared = self.after.resources.get(&task.key).and_then(Resource::present);
        dropped_fields_warning(&task.dropped_fields).or_else(|| dropped_fields_warning(&compared?.dropped_fields))
    }

    /// Prefers the warnings from the task's own dry run, which is a create. For a foreign object it uses no others,
    /// because a warning about an update can quote the live object.
    fn warnings<'t>(&'t self, task: &'t Task) -> &'t Warnings {
        let is_own_update = task.warnings.is_empty() && !task.is_hook() && !self.after.foreign.contains(&task.key);
        let compared = self.after.resources.get(&task.key).and_then(Resource::present);
        match compared {
            Some(live) if is_own_update => &live.warnings,
            _ => &task.warnings,
        }
    }

    fn is_unread(&self, key: &ObjectKey) -> bool {
        self.is_touched(key) && self.after.resources.get(key).is_some_and(Resource::is_unknown)
    }

    fn error(&self, task: &Task, change: Option<&Change>) -> Option<Problem> {
        let resource = self.after.resources.get(&task.key).filter(|_| !task.is_hook());
        let fault = match (resource.map(|one| &one.live), &task.progress) {
            // The object's owner is unknown, and the API server's message could quote its content.
            (Some(Live::Unknown(fault)), _) => Fault {
                transient: fault.transient,
                ..Fault::permanent("it could not be compared")
            },
            (Some(Live::Present(live)), _) if let Verdict::Claimed(app) = &live.verdict => {
                Fault::permanent(format!("it belongs to the app `{app}`"))
            }
            _ if change.is_some_and(|change| change.effect == Effect::Held) => return None,
            (_, Progress::Rejected(fault)) => fault.clone(),
            _ => return None,
        };
        Some(Problem {
            key: Some(task.key.clone()),
            fault: fault.context(&task.key),
        })
    }

    fn applied(&self, manifest: &Manifest, recreate: Recreate) -> Option<Change> {
        let key = &manifest.key;
        let old = self.earlier(key);
        let resource = self.after.resources.get(key)?;
        let (effect, note) = match &resource.live {
            Live::Unknown(_) => return None,
            Live::Present(_) if self.after.foreign.contains(key) => {
                return Some(self.of_manifests(Effect::Change, FOREIGN, old, manifest));
            }
            Live::Present(live) => match (&live.verdict, recreate) {
                (Verdict::Immutable(_), Recreate::Allowed) => (Effect::Delete, "deleted, and then created again"),
                (Verdict::Immutable(_), Recreate::Held) => {
                    (Effect::Held, "created again after `coracle app confirm-deletion`")
                }
                _ => (Effect::Change, ""),
            },
            Live::Absent | Live::Expired(_) => (Effect::Create, ""),
        };
        let ObjectDiff { live, target, .. } = self.after.diffs.get(key)?;
        // To leave drift out, diff from what a sync of the target branch would produce.
        let undrifted = old
            .and(self.before)
            .and_then(|side| side.diffs.get(key)?.target.as_ref());
        let from = undrifted
            .filter(|from| live.is_some() && Some(*from) != target.as_ref())
            .or(live.as_ref());
        Some(Change::new(
            key,
            effect,
            note,
            [from, target.as_ref()],
            self.masker,
            self.yaml,
        ))
    }

    fn removed(&self, task: &Task) -> Option<Change> {
        self.after.resources.get(&task.key)?.present()?;
        let live = self
            .after
            .diffs
            .get(&task.key)
            .filter(|_| !self.after.foreign.contains(&task.key));
        let (effect, note) = match (&task.action, &task.progress) {
            (Action::Keep, Progress::Done(why) | Progress::Passed(why)) => (Effect::Held, why.as_str()),
            _ => (Effect::Delete, ""),
        };
        let live = live
            .and_then(|diff| diff.live.as_ref())
            .filter(|_| effect == Effect::Delete);
        Some(Change::new(
            &task.key,
            effect,
            note,
            [live, None],
            self.masker,
            self.yaml,
        ))
    }

    /// Returns the existing drift, except for objects that the pull request brings into sync or deletes.
    fn drift(&self, before: &Side) -> Vec<Change> {
        let remains = |key: &ObjectKey| {
            self.after.diffs.contains_key(key)
                && (!self.is_touched(key) || self.after.desired.manifests.contains_key(key))
        };
        let shown = |ObjectDiff { key, live, target, .. }: &ObjectDiff| {
            let (note, sides) = match (&before.resources.get(key)?.live, target) {
                (Live::Unknown(_), _) => ("it could not be compared", [None, None]),
                _ if before.foreign.contains(key) => ("it exists and is not this app's", [None, None]),
                (Live::Present(_), None) => ("it is in the cluster, and not in the target branch", [None, None]),
                (Live::Present(_), Some(_)) => ("", [live.as_ref(), target.as_ref()]),
                _ => ("it is in the target branch, and not in the cluster", [None, None]),
            };
            Some(Change::new(key, Effect::Change, note, sides, self.masker, self.yaml))
        };
        before
            .diffs
            .values()
            .filter(|diff| remains(&diff.key))
            .filter_map(shown)
            .collect()
    }
}
