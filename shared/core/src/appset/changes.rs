//! Which of a set's apps to create, change and delete.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::{AppName, Fault, Settings};

use super::{AppSet, Generated, Removals};
use crate::{
    Digest, Hasher, Json,
    k8s::{
        kind::Kind,
        object::{Ignored, tracking::TRACKING_ID},
    },
    spec::{App, AppDefinition, Provenance, Rollout, owner},
    util::text::some_of,
};

/// Other tools write these annotations on an app, so a set never removes them.
const PRESERVED: [&str; 2] = ["notified.notifications.argoproj.io", "argocd.argoproj.io/refresh"];

/// The validated apps that a set generates.
#[derive(Debug, Default)]
pub struct Wanted {
    pub apps: BTreeMap<AppName, AppDefinition>,
    /// The names of all generated apps, including invalid and duplicate ones.
    pub names: BTreeSet<String>,
    /// If there is any error, no app is deleted.
    pub errors: Vec<String>,
}

impl Wanted {
    pub fn fault(&self) -> Option<Fault> {
        (!self.errors.is_empty()).then(|| Fault::permanent(some_of(&self.errors, "; ")))
    }
}

/// Returns the definition of an app that outlives its set. Its owner reference still names the set, but not as its
/// controller.
pub fn orphaned(app: &AppDefinition, set: &AppName) -> AppDefinition {
    let mut app = app.clone();
    app.provenance.rollout = None;
    owner::name_set(&mut app.manifest, set.short(), false);
    app
}

impl AppSet {
    pub fn wanted(&self, generated: &[Generated], settings: &Settings) -> Wanted {
        let mut wanted = Wanted::default();
        let mut repeated = BTreeSet::new();
        for Generated {
            generator,
            request,
            manifest,
        } in generated
        {
            wanted.names.insert(manifest.text("/metadata/name").to_owned());
            match App::read(manifest, settings, &mut Vec::new()) {
                Ok(app) => {
                    let mut definition = AppDefinition::new(app.name.clone(), app.manifest.clone());
                    definition.provenance.generator = Some(*generator);
                    let own = self
                        .spec
                        .generators
                        .get(*generator)
                        .filter(|own| super::generator::uses(own, "pullRequest"));
                    definition.provenance.request = request.zip(own.map(|own| Hasher::public().value(own)));
                    self.spec.strategy.enrol(&app, &mut definition);
                    repeated.extend(wanted.apps.insert(app.name, definition).map(|earlier| earlier.name));
                }
                Err(causes) => {
                    let app = match manifest.text("/metadata/name") {
                        "" => format!("an app of `spec.generators[{generator}]`"),
                        name => format!("the app `{name}`"),
                    };
                    wanted.errors.push(format!("{app}: {}", causes.join("; ")));
                }
            }
        }
        for name in repeated {
            wanted.apps.remove(&name);
            wanted.errors.push(format!("more than one app is named `{name}`"));
        }
        wanted
    }

    /// Whether an app was dropped only because its pull request is gone: its generator is unchanged, and no longer
    /// finds that pull request.
    pub fn expects_loss(&self, app: &AppDefinition, taken: &BTreeSet<u64>) -> bool {
        app.provenance.request.as_ref().is_some_and(|(number, generator)| {
            !taken.contains(number)
                && self
                    .spec
                    .generators
                    .iter()
                    .any(|own| Hasher::public().value(own) == *generator)
        })
    }

    pub fn owns(&self, app: &AppDefinition) -> bool {
        owner::owner(app) == Some((Kind::Set, self.name.clone()))
    }

    /// Returns the updated definition of an existing app. `ignored` holds the fields that
    /// `ignoreApplicationDifferences` matches in `old` and `new`.
    pub fn updated(&self, old: &AppDefinition, new: &AppDefinition, ignored: &Ignored) -> AppDefinition {
        let mut manifest = ignored.keep(&new.manifest, &old.manifest);
        let preserved = &self.spec.preserved_fields;
        let annotations = preserved
            .annotations
            .iter()
            .map(String::as_str)
            .chain(PRESERVED)
            .map(|name| ("annotations", name));
        for (field, name) in annotations.chain(preserved.labels.iter().map(|name| ("labels", name.as_str()))) {
            if let Some(value) = old.manifest.at("/metadata").get(field).and_then(|map| map.get(name)) {
                manifest.put(&["metadata", field, name], value.clone());
            }
        }
        manifest.cut("/metadata/annotations", TRACKING_ID);
        owner::name_set(&mut manifest, self.name.short(), true);
        let approved_render = old
            .provenance
            .rollout
            .as_ref()
            .and_then(|rollout| rollout.approved_render.clone());
        let rollout = new.provenance.rollout.clone().map(|rollout| Rollout {
            approved_render,
            ..rollout
        });
        let provenance = Provenance {
            rollout,
            imported: old.provenance.imported,
            handover: old.provenance.handover.clone(),
            ..new.provenance.clone()
        };
        AppDefinition {
            manifest: if self.updates() { manifest } else { old.manifest.clone() },
            provenance,
            ..old.clone()
        }
    }
}

impl Removals {
    /// Sorts the `owned` apps that are not `wanted` into held and approved deletions.
    ///
    /// A generator that drops more than half of its apps is probably misconfigured, so those apps stay held whatever it
    /// generates later. So does an app with no recorded generator. While the set's inputs are `uncertain`, every new
    /// deletion is held.
    pub fn after(&self, owned: &[&AppDefinition], wanted: impl Fn(&AppName) -> bool, uncertain: bool) -> Self {
        let mut next = Self::default();
        let mut by_generator = BTreeMap::<_, Vec<_>>::new();
        for app in owned.iter().filter(|app| app.deletion.is_none()) {
            if self.approved.contains(&app.name) && !wanted(&app.name) {
                next.approved.insert(app.name.clone());
            } else {
                by_generator
                    .entry(app.provenance.generator)
                    .or_default()
                    .push(&app.name);
            }
        }
        for (generator, names) in by_generator {
            let dropped: Vec<_> = names.iter().filter(|name| !wanted(name)).collect();
            let is_most = generator.is_none() || dropped.len() * 2 > names.len();
            for name in dropped.into_iter().copied() {
                let suspect = is_most || (self.held.contains(name) && !self.uncertain.contains(name));
                next.uncertain.extend((uncertain && !suspect).then(|| name.clone()));
                if suspect || uncertain {
                    &mut next.held
                } else {
                    &mut next.approved
                }
                .insert(name.clone());
            }
        }
        next.confirmed = self.confirmed.intersection(&next.approved).cloned().collect();
        next
    }

    pub fn dropped(&self) -> BTreeSet<&AppName> {
        self.held.union(&self.approved).collect()
    }

    pub fn unconfirmed(&self) -> BTreeSet<AppName> {
        self.approved.difference(&self.confirmed).cloned().collect()
    }

    /// Holds the unconfirmed deletions until a user confirms them, or until the set's inputs are certain again.
    pub fn mark_unconfirmed(&mut self) {
        for app in self.unconfirmed() {
            self.approved.remove(&app);
            self.uncertain.insert(app.clone());
            self.held.insert(app);
        }
    }

    /// Approves the deletion of these apps, except for any that already waits for a user's confirmation.
    pub fn expect<'a>(&mut self, apps: impl IntoIterator<Item = &'a AppName>) {
        let unheld = apps
            .into_iter()
            .filter(|app| !self.held.contains(app) || self.uncertain.contains(app));
        self.approved.extend(unheld.cloned());
    }

    /// Returns the digest of the held apps' names, and a short list of them.
    pub fn summary(&self) -> Option<(Digest, String)> {
        (!self.held.is_empty()).then(|| (Hasher::public().of(&self.held), some_of(&self.held, ", ")))
    }

    pub fn confirm(&mut self) {
        self.confirmed.extend(self.held.iter().cloned());
        self.approved.append(&mut self.held);
    }
}
