//! Chooses the apps and ApplicationSets that a preview covers, and their order.

use std::collections::{BTreeMap, VecDeque};

use coracle_protocol::{AppName, Content, Fault, Reference, RepoKey, Revision, Settings};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AppChange, Effect, Entry, Preview};
use crate::{
    apply,
    appset::SetState,
    k8s::{kind::Kind, object::is_namespace},
    spec::{App, AppDefinition, owner},
};

/// The limit for all the diffs of one preview, so that it fits in an API response.
const MOST_DIFF_BYTES: usize = 2 << 20;
const DEEPEST: usize = 16;

/// A pull request's target branch, before and after the merge.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub repository: RepoKey,
    pub branch: String,
    pub is_default: bool,
    pub base: Revision,
    pub merge: Revision,
}

impl Target {
    pub fn is(&self, Reference { url, target, content }: &Reference) -> bool {
        let named = match target.as_str() {
            "" | "HEAD" => self.is_default,
            name => name.strip_prefix("refs/heads/").unwrap_or(name) == self.branch,
        };
        named && url.key() == self.repository && matches!(content, Content::Tree | Content::PrefixedTree(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    pub kind: Kind,
    pub name: AppName,
    #[serde(rename = "becomes")]
    pub new_definition: NewDefinition,
}

impl Job {
    pub fn app_change(&self, is_stored: bool) -> AppChange {
        match self.new_definition {
            NewDefinition::Gone => AppChange::Goes,
            NewDefinition::Defined(_) if !is_stored => AppChange::Comes,
            _ => AppChange::Stays,
        }
    }

    /// Returns the definition to preview. `None` if it has been deleted in the meantime.
    pub fn definition(
        &self,
        stored: Option<&AppDefinition>,
        settings: &Settings,
    ) -> Result<Option<AppDefinition>, Fault> {
        let NewDefinition::Defined(body) = &self.new_definition else {
            return Ok(stored.cloned());
        };
        let (mut new, _) = apply::registered(body, stored, settings).map_err(Fault::permanent)?;
        new.provenance.rollout = stored.and_then(|stored| stored.provenance.rollout.clone());
        Ok(Some(new))
    }
}

/// Whether the merge has the same permanent error as the target branch, so that the pull request is not to blame.
pub fn is_same_fault(before: &Fault, after: &Fault, Target { base, merge, .. }: &Target) -> bool {
    !after.transient && before.message.replace(&base.short(), "") == after.message.replace(&merge.short(), "")
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum NewDefinition {
    Same,
    Defined(Value),
    Gone,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Work {
    todo: VecDeque<Job>,
    done: Vec<Entry>,
    /// The projects that the pull request defines, by name.
    pub projects: BTreeMap<String, Value>,
}

impl Work {
    /// Queues every app and ApplicationSet that follows the target branch. Parents come first, because they may
    /// redefine their children.
    pub fn new(
        target: &Target,
        apps: &[AppDefinition],
        sets: &[(AppDefinition, SetState)],
        settings: &Settings,
    ) -> Self {
        let all = || {
            apps.iter()
                .map(|app| (Kind::App, app))
                .chain(sets.iter().map(|(set, _)| (Kind::Set, set)))
        };
        let owners: BTreeMap<_, _> = all()
            .map(|(kind, one)| ((kind, one.name.clone()), owner::owner(one)))
            .collect();
        let depth = |job: &Job| {
            let ancestors = std::iter::successors(Some((job.kind, job.name.clone())), |one| owners.get(one)?.clone());
            ancestors.take(DEEPEST).count()
        };
        let follows = |app: &&AppDefinition| {
            App::read(&app.manifest, settings, &mut Vec::new())
                .is_ok_and(|app| app.sources().iter().any(|source| target.is(&source.reference())))
        };
        let sets = sets
            .iter()
            .filter(|(_, state)| state.refs.iter().any(|own| target.is(&own.resolution.reference)));
        let roots = apps
            .iter()
            .filter(follows)
            .map(|app| (Kind::App, app))
            .chain(sets.map(|(set, _)| (Kind::Set, set)));
        let roots = roots.filter(|(_, one)| one.deletion.is_none());
        let mut todo: Vec<_> = roots
            .map(|(kind, one)| Job {
                kind,
                name: one.name.clone(),
                new_definition: NewDefinition::Same,
            })
            .collect();
        todo.sort_by_cached_key(depth);
        Self {
            todo: todo.into(),
            ..Self::default()
        }
    }

    pub fn next(&self) -> Option<&Job> {
        self.todo.front()
    }

    /// Finishes the next job. Its `children` go to the front of the queue, because they may redefine jobs that are
    /// already queued.
    pub fn record(&mut self, mut entry: Entry, children: Vec<Job>) {
        self.todo.pop_front();
        let diffs = self
            .done
            .iter()
            .flat_map(|entry| entry.changes.iter().chain(&entry.drift));
        let mut room = MOST_DIFF_BYTES.saturating_sub(diffs.map(|change| change.diff.len()).sum());
        for change in entry.changes.iter_mut().chain(&mut entry.drift) {
            match room.checked_sub(change.diff.len()) {
                Some(left) => room = left,
                None => change.diff = "# Not kept, since this pull request's diffs come to more than 2 MiB.\n".into(),
            }
        }
        // An app that was previewed under its old project is previewed again.
        let again = |entry: &Entry| {
            children.iter().any(|child| {
                (child.kind, &child.name, &child.new_definition) == (entry.kind, &entry.name, &NewDefinition::Same)
            })
        };
        self.done.retain(|entry| entry.is_affected() || !again(entry));
        self.done.push(entry);
        for child in children.into_iter().rev() {
            let is_it = |kind, name: &AppName| (kind, name) == (child.kind, &child.name);
            if let (Kind::Project, NewDefinition::Defined(manifest)) = (child.kind, &child.new_definition) {
                self.projects.insert(child.name.to_string(), manifest.clone());
            } else if child.kind != Kind::Project
                && !self.done.iter().any(|entry| is_it(entry.kind, &entry.name))
                && !(child.new_definition == NewDefinition::Same
                    && self.todo.iter().any(|job| is_it(job.kind, &job.name)))
            {
                self.todo.retain(|job| !is_it(job.kind, &job.name));
                self.todo.push_front(child);
            }
        }
    }

    /// Builds the preview. If another app in the pull request creates an object's CRD or namespace, its error becomes a
    /// note, because the sync would wait for that.
    pub fn finish(self, head: &Revision) -> Preview {
        let mut entries = self.done;
        let kinds: Vec<_> = entries.iter().flat_map(|entry| entry.kinds.clone()).collect();
        let created = entries
            .iter()
            .flat_map(|entry| &entry.changes)
            .filter(|change| change.effect == Effect::Create);
        let namespaces: Vec<_> = created
            .filter(|one| is_namespace(&one.key))
            .map(|one| one.key.name.clone())
            .collect();
        for Entry { errors, notes, .. } in &mut entries {
            let awaited = errors.extract_if(.., |error| {
                let is_brought = |key: &coracle_protocol::ObjectKey| {
                    namespaces.contains(&key.namespace) || kinds.iter().any(|(group, kind)| key.is(group, kind))
                };
                error.fault.transient && error.key.as_ref().is_some_and(is_brought)
            });
            notes.extend(awaited.map(|error| {
                format!(
                    "not validated, since another app creates what it needs: {}",
                    error.fault
                )
            }));
        }
        entries.sort_by(|one, other| one.name.cmp(&other.name));
        Preview {
            head: head.clone(),
            problem: None,
            entries,
        }
    }
}
