//! Previews one app: renders the target branch and the merge, and compares both with the cluster. It writes nothing.

use std::{collections::BTreeSet, sync::Arc};

use coracle_core::{
    app::{AppState, Automation, admit},
    diff::{Live, Resource, Snapshot, Verdict},
    fleet::virtual_resources::definition_name,
    k8s::{
        kind::{Kind, is_definition},
        object::{Desired, Placement},
    },
    preview::{Effect, Entry, Job, NewDefinition, PreviewDiff, Side, is_same_fault},
    spec::{App, AppDefinition, Handover, owner, parameters::Masker, project_of},
    sync::{Inventory, OperationKind, Planner, PreflightExemptions, Progress, Ran, SyncFlags},
};
use coracle_protocol::{ClusterKey, Discovery, Fault, Revision, Subject};
use coracle_source::{RenderRequest, SameRequest, to_yaml};
use coracle_store::keys;
use serde_json::Value;

use super::{PreviewContext, credentials::PreviewCredentials};
use crate::{
    app::compare::{Differ, KnownObjects},
    connect::{BreakerPolicy, ControlConfig, Session},
};

struct AppPreview<'a> {
    of: &'a PreviewContext<'a>,
    /// The app as it would be defined after the merge.
    app: &'a App,
    control: &'a ControlConfig,
    handover: Option<&'a Handover>,
    state: AppState,
    inventory: Inventory,
    cluster: ClusterKey,
    session: Result<Session, Fault>,
    /// Whether the merge turns pruning on, which would also delete the objects that left Git earlier.
    starts_pruning: bool,
}

pub(super) async fn preview(
    of: &PreviewContext<'_>,
    job: &Job,
    stored: Option<&AppDefinition>,
    entry: &mut Entry,
) -> Result<Vec<Job>, Fault> {
    let step = of.step;
    let settings = step.settings;
    let Some(definition) = job.definition(stored, settings)? else {
        return Ok(Vec::new());
    };
    if job.new_definition == NewDefinition::Gone && !owner::cascades(&definition.manifest) {
        entry
            .notes
            .push("its objects stay in the cluster, since it has no finalizer".into());
        return Ok(Vec::new());
    }
    let mut app = admit::read_app(&definition, settings)?;
    let earlier = stored.and_then(|stored| admit::read_app(stored, settings).ok());
    entry.notes.extend(
        app.without_new_queries(earlier.as_ref())
            .then(|| "its new `jqPathExpressions` are not run".to_owned()),
    );
    let project = project_of(&app.manifest);
    let state = keys::app_states().item(&app.name);
    let projects = &of.work.projects;
    let redefined = Box::pin(step.is_redefined(project, projects))
        .await?
        .then_some(projects);
    let state = step.store.value(&state).await?.unwrap_or_default();
    let has_same_definition = job.new_definition == NewDefinition::Same && redefined.is_none();
    if has_same_definition && Box::pin(is_untouched(of, &app, &state)).await == Some(true) {
        return Ok(Vec::new());
    }
    let admitted = async |defined| {
        let control = Box::pin(ControlConfig::load(step, project, defined)).await?;
        control.project.admit_app(&app).map(|()| control)
    };
    let control = match admitted(redefined).await {
        Err(fault)
            if job.new_definition == NewDefinition::Same
                && !fault.transient
                && (has_same_definition || admitted(None).await.is_err()) =>
        {
            entry.withheld = Some(format!("it cannot be synced as it is defined now: {fault}"));
            return Ok(Vec::new());
        }
        control => control?,
    };
    let owner = Subject::App(app.name.clone());
    let inventory = step.store.blob_or_default(&owner, state.inventory.as_ref()).await?;
    let (cluster, session) = match step.cluster_key(&app.spec.destination).await {
        Ok(cluster) => (cluster.clone(), step.connect(&cluster, BreakerPolicy::Respect).await),
        Err(failure) => (ClusterKey::of_default(), Err(failure.into())),
    };
    let prunes = |app: &App| app.automated().is_some_and(|policy| policy.prune);
    let starts_pruning = prunes(&app) && earlier.as_ref().is_some_and(|earlier| !prunes(earlier));
    let own = AppPreview {
        of,
        app: &app,
        control: &control,
        handover: stored.and_then(|stored| stored.provenance.handover.as_deref()),
        state,
        inventory,
        cluster,
        session,
        starts_pruning,
    };
    match job.new_definition {
        NewDefinition::Gone => Box::pin(own.preview_diff(None, None, entry)).await,
        _ => Box::pin(own.merge(earlier.as_ref(), redefined.is_some(), entry)).await,
    }
}

/// Returns whether the files that the app's last render read are unchanged in both the target branch and the merge, or
/// `None` if that is unknown. The check needs only Git: no render, no cluster and no other credential.
async fn is_untouched(of: &PreviewContext<'_>, app: &App, state: &AppState) -> Option<bool> {
    let step = of.step;
    let target = of.target;
    let last = state.snapshot.as_ref()?;
    let revisions = state.reported.revision_of(&last.render)?.parts();
    let Snapshot { sources, render, .. } = step
        .store
        .sealed(&Subject::App(app.name.clone()), &last.blob, step.keys.ok()?)
        .await
        .ok()?;
    let paths: Vec<_> = [render.reads.paths]
        .into_iter()
        .chain(render.reads.further_paths)
        .collect();
    let mut is_same = sources == app.sources() && !render.reads.commit && paths.len() == sources.len();
    for ((source, rendered), paths) in sources.iter().zip(revisions).zip(paths) {
        if is_same && target.is(&source.reference()) {
            let request = SameRequest {
                url: source.repo_url.clone(),
                commits: [rendered, target.base.clone(), target.merge.clone()].into(),
                paths,
                credentials: step.any_credentials(),
            };
            is_same = step.engine.sources.are_same(request).await.ok()?;
        }
    }
    Some(is_same)
}

/// Returns every object of one side that a preview's diffs can show.
fn objects_of(side: &Side) -> impl Iterator<Item = &Value> {
    let rendered = side.desired.manifests_and_hooks();
    let compared = side
        .diffs
        .values()
        .flat_map(|diff| diff.live.iter().chain(&diff.target));
    rendered.map(|manifest| &manifest.body).chain(compared)
}

impl AppPreview<'_> {
    async fn merge(&self, earlier: Option<&App>, in_new_project: bool, entry: &mut Entry) -> Result<Vec<Job>, Fault> {
        let target = self.of.target;
        let hasher = self.of.step.keys.map_err(Fault::clone)?.hasher();
        let credentials = self.of.credentials(self.control.project.repositories.clone());
        let before = match earlier {
            Some(earlier) => Some(self.render(earlier, &target.base, &credentials).await),
            None => None,
        };
        credentials.distrust();
        // Without the cluster's version, even a valid chart may fail to render. So the target branch is blamed only if
        // the cluster is reachable or the app already fails permanently.
        let is_broken = self.state.permanent_fault().is_some();
        let after = match (self.render(self.app, &target.merge, &credentials).await, &before) {
            (Ok(after), _) => after,
            (Err(_), _) if credentials.withheld().is_some() => {
                entry.withheld = credentials.withheld();
                return Ok(Vec::new());
            }
            (Err(fault), Some(Err(known)))
                if (self.session.is_ok() || is_broken) && is_same_fault(known, &fault, target) =>
            {
                entry.withheld = Some(format!("it does not render on the target branch either: {known}"));
                return Ok(Vec::new());
            }
            (Err(fault), _) => return Err(self.session.as_ref().err().cloned().unwrap_or(fault)),
        };
        let has_moved = earlier.is_some_and(|earlier| {
            let [was, is] = [earlier, self.app].map(|app| (&app.spec.destination.server, &app.spec.destination.name));
            was != is
                && self
                    .state
                    .comparison
                    .as_ref()
                    .is_none_or(|found| found.cluster != self.cluster)
        });
        let before = match before {
            _ if has_moved => {
                entry
                    .notes
                    .push("it moves to another cluster, and its objects in the old one are kept".into());
                None
            }
            Some(Err(_)) => {
                entry
                    .notes
                    .push("the target branch does not render, so this may include drift".into());
                None
            }
            before => before.and_then(Result::ok),
        };
        // Unchanged files mean no change, even if the chart generates random values or the cluster is down.
        let is_same = before.as_ref().is_some_and(|(old, at)| {
            let same_files = old.files_digest(at, hasher) == after.0.files_digest(&after.1, hasher);
            old.options == after.0.options
                && (same_files || (self.session.is_ok() && old.digest(hasher) == after.0.digest(hasher)))
        });
        if is_same && !in_new_project && !self.starts_pruning {
            return Ok(Vec::new());
        }
        // What a chart reads with `lookup` belongs to others, and may appear anywhere in the app's objects.
        let looks_up = self.app.helm_lookup() || earlier.is_some_and(App::helm_lookup);
        entry
            .notes
            .extend(looks_up.then(|| "rendered without `lookup`, and shown without values".to_owned()));
        self.session.iter().for_each(|session| session.mask_values_if(looks_up));
        self.preview_diff(before.as_ref().map(|(snapshot, _)| snapshot), Some(&after.0), entry)
            .await
    }

    /// Renders the app. Sources that follow the target branch use `commit`, and the others use their current revisions.
    async fn render(
        &self,
        app: &App,
        commit: &Revision,
        credentials: &Arc<PreviewCredentials>,
    ) -> Result<(Snapshot, Revision), Fault> {
        let step = self.of.step;
        let project = &self.control.project;
        let mut revisions = Vec::new();
        project.admit_sources(app.sources())?;
        for reference in app.references() {
            revisions.push(if self.of.target.is(&reference) {
                commit.clone()
            } else {
                credentials.admit(&reference.url).await?;
                let commit_logs = step.commit_logs(self.state.followed()).await?;
                let wanted = std::slice::from_ref(&reference);
                let found = step
                    .look_up(
                        self.state.followed(),
                        wanted,
                        Some(&commit_logs),
                        BreakerPolicy::Respect,
                    )
                    .await
                    .pop();
                found
                    .ok_or_else(|| coracle_core::revision::unknown(&reference.target))?
                    .resolution
                    .commit?
            });
        }
        let placement = Placement {
            app: app.name.clone(),
            cluster: self.cluster.clone(),
            namespace: app.spec.destination.namespace.clone(),
        };
        let request = RenderRequest {
            memory: step.render_memory.clone(),
            sources: app.sources().iter().cloned().zip(revisions.clone()).collect(),
            app: app.name.clone(),
            project: project.name.to_string(),
            namespace: placement.namespace.clone(),
            cluster: self
                .session
                .as_ref()
                .map_or_else(|_| Discovery::default(), |session| session.discovery.clone()),
            live: None,
            settings: self.control.rendering.clone(),
            credentials: credentials.clone(),
        };
        let render = step.engine.sources.render(request).await?;
        Ok((
            Snapshot {
                sources: app.sources().to_vec(),
                placement,
                options: app.options.clone(),
                render,
            },
            Revision::join(&revisions),
        ))
    }

    /// Compares one side of the preview with the cluster. `snapshot` is `None` if the merge deletes the app.
    async fn side(&self, differ: Differ<'_>, snapshot: Option<&Snapshot>) -> Result<Side, Fault> {
        let step = self.of.step;
        let name = &self.app.name;
        let desired = snapshot.map_or_else(
            || Ok(Desired::default()),
            |snapshot| differ.desired(snapshot, &self.inventory),
        )?;
        differ.session.scope.admit(&desired)?;
        differ.admit(snapshot, &desired).await?;
        let (mut resources, diffs, _) = differ
            .observe(
                &desired,
                &self.inventory,
                &KnownObjects::default(),
                snapshot.is_none(),
                step.stop,
            )
            .await?;
        self.inventory
            .clone()
            .settle(&self.cluster, name, &mut resources, step.now());
        // Only the inventory proves ownership. A tracking annotation does not, because a pull request can give a new
        // app any name.
        let mut foreign = BTreeSet::new();
        for Resource { key, live, .. } in &mut resources {
            if let Live::Present(live) = live
                && !self
                    .inventory
                    .get(&self.cluster, key)
                    .is_some_and(|entry| entry.covers(key, live, name))
            {
                foreign.insert(key.clone());
                // Even saying whether the object differs would leak its contents.
                if !matches!(live.verdict, Verdict::Claimed(_)) {
                    live.verdict = Verdict::Differs;
                }
            }
        }
        Ok(Side {
            desired,
            foreign,
            diffs: diffs.into_iter().map(|diff| (diff.key.clone(), diff)).collect(),
            resources: resources.into_iter().map(|one| (one.key.clone(), one)).collect(),
        })
    }

    async fn preview_diff(
        &self,
        before: Option<&Snapshot>,
        after: Option<&Snapshot>,
        entry: &mut Entry,
    ) -> Result<Vec<Job>, Fault> {
        let step = self.of.step;
        let app = self.app;
        let session = self.session.as_ref().map_err(Fault::clone)?;
        session.mask_values_if(self.state.mask_values || (after.is_none() && app.helm_lookup()));
        let hasher = step.keys.map_err(Fault::clone)?.hasher();
        let owner = Subject::App(app.name.clone());
        let stated = step.store.blob_or_default(&owner, self.state.stated.as_ref()).await?;
        let differ = Differ {
            step,
            session,
            hasher,
            app,
            control: self.control,
            stated: Some(&stated),
            handover: self.handover,
        };
        let before = match before {
            Some(snapshot) => Box::pin(self.side(differ, Some(snapshot))).await.ok(),
            None => None,
        };
        let kind = match after {
            Some(_) => OperationKind::Sync {
                prune: app.automated().is_none_or(|policy| policy.prune),
            },
            None => OperationKind::Delete { confirmed: false },
        };
        let after = Box::pin(self.side(differ, after)).await?;
        let resources: Vec<_> = after.resources.values().cloned().collect();
        let flags = SyncFlags::default();
        let events = match kind {
            OperationKind::Sync { .. } => Automation::default().events(kind, &flags, self.state.comparison.is_some()),
            _ => BTreeSet::new(),
        };
        let planner = Planner {
            skipped: &BTreeSet::new(),
            desired: &after.desired,
            resources: &resources,
            discovery: &session.discovery,
            namespace: &app.spec.destination.namespace,
            options: &app.options,
            kind,
            flags: &flags,
            automatic: true,
            events: &events,
            ran: &Ran::new(),
            revision: None,
            suffix: "preview",
        };
        let mut masker = Masker::default();
        if resources.iter().any(|one| is_definition(&one.key)) {
            let shown = before.iter().chain([&after]).flat_map(objects_of).collect();
            masker = Box::pin(step.store.masker_for(shown, step.settings)).await?;
        }
        let preview_diff = PreviewDiff {
            masker: &masker,
            before: before.as_ref(),
            after: &after,
            starts_pruning: self.starts_pruning,
            secrecy: session.secrecy(),
            yaml: to_yaml,
        };
        let mut tasks = planner.plan().tasks;
        for task in &mut tasks {
            let exemptions = match task.progress {
                Progress::Unchecked(exemptions) => Some(exemptions),
                _ => after.foreign.contains(&task.key).then(PreflightExemptions::default),
            };
            if let Some((exemptions, manifest)) = exemptions.zip(preview_diff.manifest_of(task)) {
                let (dropped_fields, warnings, rejection) =
                    Box::pin(differ.preflight(&manifest.named(&task.key), &task.action)).await;
                task.dropped_fields = dropped_fields;
                task.warnings = warnings;
                exemptions.judge(task, rejection);
            }
        }
        preview_diff.fill(entry, &tasks);
        Ok(self.children(entry, &after))
    }

    /// The jobs that preview the apps, sets and projects whose definitions this app would change.
    fn children(&self, entry: &Entry, after: &Side) -> Vec<Job> {
        let registered = entry
            .changes
            .iter()
            .filter(|one| self.cluster.is_default() && !after.foreign.contains(&one.key));
        let is_refused = |key| entry.errors.iter().any(|error| error.key.as_ref() == Some(key));
        let children = registered
            .filter(|change| change.effect != Effect::Held && !is_refused(&change.key))
            .filter_map(|change| {
                let key = &change.key;
                let manifest = after.desired.manifests.get(key);
                Some(Job {
                    kind: Kind::of_key(key)?,
                    name: definition_name(&key.namespace, &key.name, self.of.step.settings)?,
                    new_definition: manifest.map_or(NewDefinition::Gone, |manifest| {
                        NewDefinition::Defined(manifest.body.clone())
                    }),
                })
            });
        children.collect()
    }
}
