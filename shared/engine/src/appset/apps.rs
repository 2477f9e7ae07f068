//! Creates, updates and deletes the apps of an ApplicationSet.

use std::collections::{BTreeMap, BTreeSet};

use coracle_core::{
    app,
    app::Request,
    appset::{AppSet, Generated, Removals, SetState, orphaned},
    fleet::{
        Control,
        ancestors::{self, Defined},
        clusters::{destined, existing},
        possible_owners::{Progress, PrunerView},
    },
    k8s::{kind::Kind, object::Ignored},
    spec::{AppDefinition, Deletion, Pause, owner},
    util::schedule::long_wait_due,
};
use coracle_protocol::{AppName, ClusterKey, Fault, Priority, Subject, shorten};
use coracle_store::{AppWithState, StoreError, Stored, Write, keys};

use super::SetStep;
use crate::{fleet::ToDelete, step::Step};

/// How many apps one transaction writes. Each takes up to seven of its actions, and a sixteenth of its size limit.
const IN_ONE_SAVE: usize = 12;
/// How many of the other apps one step examines for an imported set that has none of its own.
const PAGE_APPS: usize = 1000;

pub(super) struct Apps<'a> {
    pub(super) step: &'a Step<'a>,
    pub(super) set: &'a AppSet,
    /// The set's own apps. [`Self::reconcile`] adds any other app that has a name which the set generates.
    pub(super) all: BTreeMap<AppName, Stored<AppDefinition>>,
}

impl<'a> Apps<'a> {
    pub(super) async fn read(step: &'a Step<'a>, set: &'a AppSet) -> Result<Self, StoreError> {
        let owned = step.store.apps_of_set(&set.name).await?;
        let all = owned.into_iter().map(|one| (one.value.name.clone(), one)).collect();
        Ok(Self { step, set, all })
    }

    fn owned(&self) -> Vec<&AppDefinition> {
        self.all
            .values()
            .map(|one| &one.value)
            .filter(|app| self.set.owns(app))
            .collect()
    }

    /// Writes the apps and wakes them. Returns whether there was time for all of them.
    pub(super) async fn write(&mut self, apps: Vec<AppDefinition>) -> Result<bool, StoreError> {
        let mut written = Vec::new();
        let result = self.put(&apps, None, &mut written).await;
        let has_written_all = written.len() == apps.len();
        self.step.engine.wake(Priority::Urgent, written).await;
        result.map(|()| has_written_all)
    }

    /// Writes each app on condition that it is unchanged since it was read. Adds it to `written`, if there was time for it.
    async fn put(
        &mut self,
        apps: &[AppDefinition],
        pause: Option<&Pause>,
        written: &mut Vec<Subject>,
    ) -> Result<(), StoreError> {
        let step = self.step;
        for some in apps.chunks(IN_ONE_SAVE) {
            if step.time_left().is_zero() {
                break;
            }
            let mut writes = Vec::new();
            for app in some {
                let old = self.all.get(&app.name);
                writes.push(Write::put(&keys::apps().item(&app.name), app)?.if_unchanged(old));
                writes.push(
                    step.store
                        .request(&Subject::App(app.name.clone()), &Request::Generated)?,
                );
                if let Some(pause) = pause.filter(|_| old.is_none()) {
                    writes.push(Write::put(&keys::pauses().item(&app.name), pause)?);
                }
            }
            let version = step.store.save(step.lease, writes).await?;
            let stored = |app: &AppDefinition| Stored {
                key: app.name.to_string(),
                value: app.clone(),
                version: version.clone(),
                due: None,
            };
            self.all.extend(some.iter().map(|app| (app.name.clone(), stored(app))));
            written.extend(some.iter().map(|app| Subject::App(app.name.clone())));
        }
        Ok(())
    }

    /// Makes the stored apps match the `generated` ones. Returns a fault that describes what could not be done.
    pub(super) async fn reconcile(
        mut self,
        own: &AppDefinition,
        generated: &[Generated],
        progress: &mut SetStep<'_>,
    ) -> Result<Option<Fault>, StoreError> {
        let step = self.step;
        let set = self.set;
        let mut wanted = set.wanted(generated, step.settings);
        progress.is_generated = wanted.errors.is_empty();
        let not_owned: Vec<_> = wanted.apps.keys().filter(|name| !self.all.contains_key(name)).collect();
        let mut owners = vec![(Kind::Set, own.clone())];
        if !not_owned.is_empty() {
            self.all.extend(step.store.get_many(&keys::apps(), not_owned).await?);
            owners.extend(step.store.owners(Kind::Set, own).await?);
        }
        let mut changed = Vec::new();
        for new in wanted.apps.values() {
            match self.change(new, &owners).await? {
                Ok(change) => changed.extend(change),
                Err(cause) => wanted.errors.push(format!("the app `{}`: {cause}", new.name)),
            }
        }
        self.hand_over(|app| set.deletes() && !wanted.names.contains(app.name.short()))
            .await?;
        progress.state.inputs_uncertain = self.uncertainty_of_clusters().await?;
        let uncertain =
            progress.state.ancestor.is_some() || progress.state.inputs_uncertain.is_some() || !wanted.errors.is_empty();
        let owned = if set.deletes() { self.owned() } else { Vec::new() };
        // If the record of held deletions is lost, assume that every app was held.
        let all_held = || Removals {
            held: owned.iter().map(|app| app.name.clone()).collect(),
            ..Removals::default()
        };
        let mut earlier = progress.removals.take().unwrap_or_else(all_held);
        let dropped_before: BTreeSet<_> = earlier.dropped().into_iter().cloned().collect();
        let expected = owned
            .iter()
            .filter(|app| !uncertain && set.expects_loss(app, &progress.state.polling.taken));
        earlier.expect(expected.map(|app| &app.name));
        let mut removals = earlier.after(&owned, |name| wanted.names.contains(name.short()), uncertain);
        removals.removed = progress.latest_removal(&dropped_before, &removals, earlier.removed);
        let approved = Box::pin(self.cleared_for_deletion(&mut removals, !changed.is_empty(), progress)).await?;
        // Save this before writing any new app, because new apps would make the share of removed apps look smaller.
        progress.keep_removals(removals, !changed.is_empty()).await?;
        let pause = Box::pin(self.pause_for_new(own, &mut progress.state)).await?;
        // The search goes past its first page only for apps that wait to be written, so that it is never out of date.
        if changed.is_empty() {
            progress.state.examined_until = None;
        }
        if progress.state.examined_until.is_none() {
            self.put(&changed, pause.as_ref(), &mut progress.written).await?;
        }
        progress.state.has_unwritten_apps = progress.written.len() < changed.len();
        if progress.state.has_unwritten_apps {
            progress.requeue_soon = true;
            progress.state.busy = Some("it is still writing its apps".into());
        } else if wanted.errors.is_empty() {
            let leaves = |app: &AppDefinition| {
                approved.contains(&app.name) || (app.deletion.is_some() && !wanted.apps.contains_key(&app.name))
            };
            self.delete(leaves, progress).await?;
        }
        if set.rolls() {
            self.all
                .retain(|name, app| set.owns(&app.value) && wanted.apps.contains_key(name));
            Box::pin(self.roll_out(wanted.errors.is_empty(), progress)).await?;
        }
        Ok(wanted.fault())
    }

    /// Releases each app that is leaving this set and that another set or a parent defines. The new owner then adopts
    /// the app.
    async fn hand_over(&mut self, leaves: impl Fn(&AppDefinition) -> bool) -> Result<(), StoreError> {
        let step = self.step;
        let settings = step.settings;
        let leaving = self
            .owned()
            .into_iter()
            .filter(|app| app.deletion.is_none() && leaves(app));
        let leaving: Vec<_> = leaving.map(|app| (Kind::App.key(&app.name, settings), app)).collect();
        if leaving.is_empty() {
            return Ok(());
        }
        let to_delete = ToDelete {
            keys: leaving.iter().map(|(key, _)| key).collect(),
            addresses: [ClusterKey::of_default()].into(),
        };
        let owners = Box::pin(step.new_owners(&to_delete)).await?;
        let moving = leaving
            .iter()
            .filter_map(|(key, app)| Some((orphaned(app, &self.set.name), owners.get(key)?.clone())));
        let (released, owners): (Vec<_>, BTreeSet<_>) = moving.unzip();
        self.write(released).await?;
        step.engine.wake(Priority::Urgent, owners).await;
        Ok(())
    }

    /// Returns the apps that may be deleted now. Deletions wait while a set or a parent that the apps may have moved to
    /// has not rendered the same change. `will_write_apps` says whether this step has apps to create or update.
    async fn cleared_for_deletion(
        &self,
        removals: &mut Removals,
        will_write_apps: bool,
        progress: &mut SetStep<'_>,
    ) -> Result<BTreeSet<AppName>, StoreError> {
        let unconfirmed = removals.unconfirmed();
        let Some(removed) = removals.removed.as_ref().filter(|_| !unconfirmed.is_empty()) else {
            return Ok(removals.approved.clone());
        };
        let settings = self.step.settings;
        let now = self.step.now();
        let has_waited_too_long = now.since(removed.at) > settings.sync_timeout;
        // One of those apps may be a parent that takes an app over, and a scan sees it only once it is stored.
        if will_write_apps && !has_waited_too_long {
            progress.requeue_soon = true;
            return Ok(removals.confirmed.clone());
        }
        let keys: Vec<_> = unconfirmed.iter().map(|app| Kind::App.key(app, settings)).collect();
        let to_delete = ToDelete {
            keys: keys.iter().collect(),
            addresses: [ClusterKey::of_default()].into(),
        };
        let view = PrunerView {
            removed: removed.clone(),
            seen: progress.state.refs.clone(),
            awaits_parents: true,
        };
        let unrendered = self.step.unrendered_owner(&to_delete, &view).await?;
        if let Some(unrendered) = &unrendered {
            self.step.await_change(&unrendered.owner.subject).await;
        }

        match unrendered.map(|unrendered| unrendered.owner) {
            // A possible owner may have rendered since `hand_over` ran. If so, the next step hands the apps over.
            None => {
                let owners = self.step.new_owners(&to_delete).await?;
                let mut cleared = removals.approved.clone();
                cleared.retain(|app| !owners.contains_key(&Kind::App.key(app, settings)));
                progress.requeue_soon |= cleared != removals.approved;
                return Ok(cleared);
            }
            Some(owner) if owner.progress == Progress::Failing || has_waited_too_long => {
                let inputs_uncertain =
                    format!("its apps may have moved to {owner}, which has not rendered the same change");
                progress.state.inputs_uncertain = Some(inputs_uncertain);
                removals.mark_unconfirmed();
            }
            // The set stays Healthy while it waits, because the new owner may be in its parent's next wave.
            Some(_) => progress.deletion_due = Some(long_wait_due(removed.at, settings, now)),
        }
        Ok(removals.confirmed.clone())
    }

    /// Returns why the list of clusters may be incomplete. After the table is lost, for example, the clusters that the
    /// control namespace defines are missing for a while.
    async fn uncertainty_of_clusters(&self) -> Result<Option<String>, StoreError> {
        // Without a default cluster, there is no control namespace to read.
        if !self.set.uses_clusters() || !self.step.settings.has_default_cluster {
            return Ok(None);
        }
        let poll = self
            .step
            .store
            .value(&keys::cluster_states().item(&ClusterKey::of_default()))
            .await?;
        let Control {
            clusters_known,
            problem,
            ..
        } = poll.map(|poll| poll.control).unwrap_or_default();
        let cause = problem.unwrap_or_else(|| "the control namespace has not been read yet".into());
        Ok((!clusters_known).then(|| {
            shorten(&format!(
                "some clusters may be missing, so it holds every deletion: {cause}"
            ))
        }))
    }

    /// Returns the pause that an imported set's new apps start with. Until one of its apps is resumed, Argo CD may be
    /// creating the same apps. A set with no apps looks at the other imported apps instead, a page in each step. The
    /// answer is not final while [`SetState::examined_until`] is set.
    async fn pause_for_new(&self, own: &AppDefinition, state: &mut SetState) -> Result<Option<Pause>, StoreError> {
        let start = state.examined_until.take();
        if !own.provenance.imported || state.resumed {
            return Ok(None);
        }
        let store = self.step.store;
        if store.page(&keys::pauses(), None, 1).await?.is_empty() {
            state.resumed = true;
            return Ok(None);
        }
        let mut names: Vec<_> = self.owned().into_iter().map(|app| app.name.clone()).collect();
        let mut end = None;
        if names.is_empty() {
            let page = store.page(&keys::apps(), start.as_deref(), PAGE_APPS).await?;
            end = page
                .last()
                .filter(|_| page.len() == PAGE_APPS)
                .map(|app| app.key.clone());
            let imported = page.into_iter().filter(|app| app.value.provenance.imported);
            names = imported.map(|app| app.value.name).collect();
        }
        let paused = store.get_many(&keys::pauses(), &names).await?;
        state.resumed = paused.len() < names.len();
        if !state.resumed {
            state.examined_until = end;
        }
        Ok((!state.resumed).then(|| Pause {
            by: format!("the set `{}`", own.name),
            at: self.step.now(),
            imported: true,
        }))
    }

    /// Returns the definition to write for one app, if any, or why the set cannot own the app. An app that is being
    /// deleted is created again once it is gone.
    async fn change(
        &self,
        new: &AppDefinition,
        owners: &[Defined],
    ) -> Result<Result<Option<AppDefinition>, String>, StoreError> {
        let old = self.all.get(&new.name).map(|old| &old.value);
        if old.is_none_or(|old| !self.set.owns(old)) {
            let conflict = self.ownership_conflict(new, old).await?;
            if let Some(cause) = conflict.or_else(|| ancestors::rejection(owners, Kind::App, &new.name)) {
                return Ok(Err(cause));
            }
        }
        let Some(old) = old else {
            return Ok(Ok(Some(new.clone())));
        };
        if old.deletion.is_some() || !(self.set.updates() || self.set.owns(old)) {
            return Ok(Ok(None));
        }
        let mut ignored = Ignored::default();
        let scripts = &self.step.engine.scripts;
        for rule in self.set.ignore_rules(&new.name) {
            rule.json_pointers
                .iter()
                .for_each(|pointer| ignored.add_pointer(pointer, &new.manifest, &old.manifest));
            for expression in &rule.jq_path_expressions {
                match futures_util::try_join!(
                    scripts.paths(expression, &old.manifest),
                    scripts.paths(expression, &new.manifest)
                ) {
                    Ok((in_live, in_manifest)) => {
                        ignored.in_live.extend(in_live);
                        ignored.in_manifest.extend(in_manifest);
                    }
                    Err(fault) => return Ok(Err(format!("the jq path `{expression}`: {fault}"))),
                }
            }
        }
        Ok(Ok(
            Some(self.set.updated(old, new, &ignored)).filter(|updated| updated != old)
        ))
    }

    /// Returns why the set cannot create or adopt an app. As in Argo CD, it adopts an app that has no owner. It also
    /// adopts an app that its parent no longer wants.
    async fn ownership_conflict(
        &self,
        new: &AppDefinition,
        old: Option<&AppDefinition>,
    ) -> Result<Option<String>, StoreError> {
        let store = self.step.store;
        if let Some((kind, owner)) = old.and_then(owner::owner)
            && store.get(&keys::definitions(kind).item(&owner)).await?.is_some()
        {
            let state = store
                .value(&keys::app_states().item(&owner))
                .await?
                .filter(|state| kind == Kind::App && state.compared().is_some());
            let key = Kind::App.key(&new.name, self.step.settings);
            let has_let_go = match state {
                Some(state) => {
                    let resources = store.resources_of_parent(&owner, &state).await?;
                    !resources
                        .iter()
                        .any(|found| found.key == key && found.desired.is_some())
                }
                None => false,
            };
            if !has_let_go {
                return Ok(Some(format!("it belongs to the {} `{owner}`", kind.word())));
            }
        }
        Ok(None)
    }

    /// Marks the apps that `leaves` selects for deletion, and returns whether all are gone. As in Argo CD, an app whose
    /// cluster is no longer registered leaves its objects behind.
    async fn delete(
        &mut self,
        leaves: impl Fn(&AppDefinition) -> bool,
        progress: &mut SetStep<'_>,
    ) -> Result<bool, StoreError> {
        let step = self.step;
        let set = self.set;
        let leaving: Vec<_> = self.owned().into_iter().filter(|app| leaves(app)).collect();
        let Some(first) = leaving.first() else { return Ok(true) };
        progress.state.busy = Some(format!(
            "{} of its apps, such as `{}`, are being deleted",
            leaving.len(),
            first.name
        ));
        let clusters = existing(step.store.values(&keys::clusters()).await?, step.settings);
        let mut marked = Vec::new();
        for app in set.next_to_go(&leaving) {
            let AppWithState {
                definition,
                state,
                pause,
            } = AppWithState::new(step.store, app.clone()).await?;
            if app::is_kept(&definition, &state, pause.as_ref()) {
                progress.state.busy = Some(format!(
                    "the app `{}` is to be deleted, once it is resumed and compared",
                    app.name
                ));
                continue;
            }
            let cascade = owner::cascades(&app.manifest) && destined(&clusters, &app.manifest).is_some();
            let is_confirmed = progress
                .removals
                .as_ref()
                .is_some_and(|removals| removals.confirmed.contains(&app.name));
            marked.push(AppDefinition {
                deletion: Some(Deletion {
                    automatic: !is_confirmed,
                    cascade,
                    by: format!("the set `{}`", set.name),
                    at: step.now(),
                }),
                ..definition
            });
        }
        progress.requeue_soon |= !self.write(marked).await?;
        Ok(false)
    }

    /// Deletes or releases the apps of a set that is being deleted. Returns whether none is left.
    pub(super) async fn leave(mut self, deletion: &Deletion, progress: &mut SetStep<'_>) -> Result<bool, StoreError> {
        if deletion.cascade && self.set.deletes() {
            self.hand_over(|_| true).await?;
            if self.step.time_left().is_zero() {
                progress.requeue_soon = true;
                return Ok(false);
            }
            return self.delete(|_| true, progress).await;
        }
        let released = self
            .owned()
            .into_iter()
            .map(|app| orphaned(app, &self.set.name))
            .collect();
        progress.requeue_soon = !self.write(released).await?;
        Ok(!progress.requeue_soon)
    }
}
