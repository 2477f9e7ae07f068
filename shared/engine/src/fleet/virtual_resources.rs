//! Wraps the default cluster's client, and serves Applications, ApplicationSets and `AppProject`s from the table. A
//! parent app can then sync them like any other object.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use coracle_cluster::{Cluster, ClusterError, ServiceCall, ServiceRefusal, Target, Versions};
use coracle_core::{
    Json, app,
    app::{AppState, Readiness},
    apply,
    diff::Resource,
    fleet::{ancestors, child_paths::ChildPaths, virtual_resources, virtual_resources::definition_name},
    k8s::{kind, kind::Kind},
    revision::{PathSet, RepoSubscription, ResolvedRef},
    spec::{AppDefinition, Deletion, Pause, owner, project::DEFAULT_PROJECT},
};
use coracle_protocol::{ApiResource, AppName, Discovery, ObjectKey, Priority, RepoKey, Subject, error_chain};
use coracle_store::{AppWithState, LatestChecks, SetWithState, StoreError, Stored, Write, keys};
use serde_json::Value;

use crate::{Engine, connect::Session, lock};

pub(crate) struct VirtualResources {
    engine: Engine,
    cluster: Arc<dyn Cluster>,
    parent: Mutex<Option<Parent>>,
    unsure: AtomicBool,
    child_paths: Mutex<ChildPaths>,
}

/// The app whose step is using the wrapper. A drift check has no such app.
#[derive(Clone)]
pub(crate) struct Parent {
    pub(crate) name: AppName,
    pub(crate) refs: Vec<ResolvedRef>,
    pub(crate) operation: Option<String>,
    pub(crate) pause: Option<Pause>,
}

/// An error from the table, or the error that an API server would have returned.
enum Failed {
    Table(StoreError),
    Refused(u16, String),
    Invalid(String),
}

impl From<StoreError> for Failed {
    fn from(error: StoreError) -> Self {
        Self::Table(error)
    }
}

impl From<Failed> for ClusterError {
    fn from(failed: Failed) -> Self {
        match failed {
            Failed::Refused(code, message) => Self::Refused { code, message },
            Failed::Invalid(message) => Self::Invalid {
                message,
                fields: vec!["spec".into()],
            },
            Failed::Table(error @ StoreError::Conflict) => Self::Refused {
                code: 409,
                message: error.to_string(),
            },
            Failed::Table(error) => Self::Unreachable(error_chain(&error)),
        }
    }
}

fn kind_of(resource: &ApiResource) -> Option<Kind> {
    Kind::named(&resource.group, &resource.kind)
}

fn versions(objects: &[Value]) -> Versions {
    let version = |live: &Value| {
        let text = |pointer: &str| live.text(pointer).to_owned();
        (
            (text("/metadata/namespace"), text("/metadata/name")),
            text("/metadata/resourceVersion"),
        )
    };
    objects.iter().map(version).collect()
}

async fn within<T>(limit: Duration, write: impl Future<Output = Result<T, Failed>>) -> Result<T, ClusterError> {
    let late = |_| ClusterError::Unreachable("the table did not answer in time".into());
    Ok(tokio::time::timeout(limit, Box::pin(write)).await.map_err(late)??)
}

impl VirtualResources {
    pub(crate) fn new(engine: &Engine, cluster: Arc<dyn Cluster>) -> Self {
        Self {
            engine: engine.clone(),
            cluster,
            parent: Mutex::default(),
            unsure: false.into(),
            child_paths: Mutex::default(),
        }
    }

    pub(crate) fn share_connections(&self) -> Self {
        Self::new(&self.engine, Arc::clone(&self.cluster))
    }

    pub(crate) fn serve(&self, parent: Parent) {
        *lock(&self.parent) = Some(parent);
    }

    /// Returns whether a child's readiness depends on a pending poll. A poll that finds nothing wakes no one, so the
    /// parent must check again by itself.
    pub(crate) fn has_unconfirmed_status(&self) -> bool {
        self.unsure.load(Ordering::Relaxed)
    }

    /// Returns the paths that the children among a parent's `resources` read, as this step has seen them.
    pub(crate) fn child_paths(&self, parent: &AppState, resources: &[Resource]) -> BTreeMap<RepoKey, PathSet> {
        lock(&self.child_paths).of_parent(parent, resources)
    }

    fn note_paths(&self, kind: Kind, child: &AppName, following: impl FnOnce() -> BTreeMap<RepoKey, RepoSubscription>) {
        let Some(parent) = lock(&self.parent).as_ref().map(|parent| parent.name.clone()) else {
            return;
        };
        // An app that manages itself would otherwise never lose a path.
        let is_own = kind == Kind::App && *child == parent;
        let subscriptions = if is_own { BTreeMap::new() } else { following() };
        lock(&self.child_paths).add(kind.key(child, &self.engine.settings), subscriptions);
    }

    fn parent(&self) -> Option<Parent> {
        lock(&self.parent).clone()
    }

    async fn stored(&self, kind: Kind, target: Target<'_>) -> Result<Option<Stored<AppDefinition>>, StoreError> {
        let Some(name) = definition_name(target.namespace, target.name, &self.engine.settings) else {
            return Ok(None);
        };
        self.engine.store.get(&keys::definitions(kind).item(&name)).await
    }

    /// Returns the versions of the definitions with these keys, which are all of one kind. Unlike a list, it reads no
    /// other definition.
    async fn versions_of(&self, kind: Kind, keys: &[&ObjectKey]) -> Result<Versions, Failed> {
        let Engine { store, settings, .. } = &self.engine;
        let names: Vec<_> = keys
            .iter()
            .filter_map(|key| definition_name(&key.namespace, &key.name, settings))
            .collect();
        let stored = store.get_many(&keys::definitions(kind), &names).await?;
        Ok(versions(
            &Box::pin(self.lives(kind, stored.into_values().collect())).await?,
        ))
    }

    async fn lives(&self, kind: Kind, all: Vec<Stored<AppDefinition>>) -> Result<Vec<Value>, StoreError> {
        let Engine {
            store, settings, clock, ..
        } = &self.engine;
        let mut statuses = Vec::new();
        if kind == Kind::App {
            let mut apps = match all.as_slice() {
                [] => Vec::new(),
                [one] => vec![AppWithState::new(store, one.value.clone()).await?],
                _ => AppWithState::many(store, all.iter().map(|one| one.value.clone()).collect()).await?,
            };
            // An app knows its paths only at its own commit, so they are taken before it is fast-forwarded.
            for app in &apps {
                self.note_paths(kind, &app.definition.name, || app.state.following());
            }
            let checks = LatestChecks::for_owner(store, &mut apps).await?;
            let seen = self.parent().map(|parent| parent.refs).unwrap_or_default();
            let mut to_confirm = Vec::new();
            for status_inputs in apps.iter().map(|app| checks.status_inputs(app)) {
                // An app that manages itself must not wait for itself.
                let is_own = owner::owner(status_inputs.definition)
                    .is_some_and(|owner| owner == (kind, status_inputs.definition.name.clone()));
                let readiness = (!is_own).then(|| Readiness::of(&status_inputs, &seen, settings, clock.now()));
                statuses.push(
                    readiness
                        .as_ref()
                        .map(|readiness| virtual_resources::child_status(&status_inputs, readiness)),
                );
                to_confirm.extend(readiness.map(|readiness| readiness.freshness));
            }
            self.unsure
                .fetch_or(self.engine.confirm(&to_confirm).await, Ordering::Relaxed);
        } else if kind == Kind::Set {
            for one in &all {
                let set = SetWithState::new(store, one.value.clone()).await?;
                self.note_paths(kind, &set.definition.name, || set.state.following());
                statuses.push(Some(set.status_inputs().status(settings, clock.now())));
            }
        }
        statuses.resize(all.len(), None);
        Ok(all
            .into_iter()
            .zip(statuses)
            .map(|(one, status)| virtual_resources::live(&one.value, &one.version, status))
            .collect())
    }

    async fn read(&self, kind: Kind, target: Target<'_>) -> Result<Option<Value>, Failed> {
        let stored = self.stored(kind, target).await?;
        Ok(Box::pin(self.lives(kind, stored.into_iter().collect())).await?.pop())
    }

    async fn read_all(&self, kind: Kind, namespace: &str) -> Result<Vec<Value>, Failed> {
        let mut all = self.engine.store.list(&keys::definitions(kind)).await?;
        all.retain(|one| {
            namespace.is_empty() || kind.key(&one.value.name, &self.engine.settings).namespace == namespace
        });
        Ok(Box::pin(self.lives(kind, all)).await?)
    }

    async fn register(&self, kind: Kind, target: Target<'_>, body: &Value, dry_run: bool) -> Result<Value, Failed> {
        let Engine { store, settings, .. } = &self.engine;
        let old = self.stored(kind, target).await?;
        let version = old.as_ref().map(|old| old.version.as_str());
        let seen = body.at("/metadata/resourceVersion");
        // A create-only apply sends the `resourceVersion` "1", so a missing definition counts as having that version.
        if !virtual_resources::meets(seen, version.unwrap_or("1")) {
            return Err(StoreError::Conflict.into());
        }
        let invalid = |cause| Failed::Refused(422, cause);
        if let Some((Kind::Set, set)) = old.as_ref().and_then(|old| owner::owner(&old.value))
            && store.get(&keys::sets().item(&set)).await?.is_some()
        {
            return Err(invalid(format!("it belongs to the set `{set}`")));
        }
        let (mut new, import_options) =
            apply::registered(body, old.as_ref().map(|old| &old.value), settings).map_err(Failed::Invalid)?;
        if let Some(cause) = ancestors::rejection(&store.owners(kind, &new).await?, kind, &new.name) {
            return Err(invalid(cause));
        }
        if dry_run {
            let mut predicted = virtual_resources::live(&new, "", None);
            let live = Box::pin(self.lives(kind, old.into_iter().collect())).await?.pop();
            if let (Some(version), Some(live)) = (predicted.pointer_mut("/metadata/resourceVersion"), live) {
                version.clone_from(live.at("/metadata/resourceVersion"));
            }
            return Ok(predicted);
        }
        let parent = self.parent();
        let mut writes = Vec::new();
        new.provenance.operation = parent.as_ref().and_then(|parent| parent.operation.clone());
        if let Some(Parent { name, pause, .. }) = parent.filter(|_| old.is_none()) {
            new.provenance.imported = pause.as_ref().is_some_and(|pause| pause.imported);
            if kind == Kind::App && (new.provenance.imported || import_options.paused) {
                let pause = Pause {
                    by: format!("the app `{name}`"),
                    at: self.engine.clock.now(),
                    imported: new.provenance.imported,
                };
                writes.push(Write::put(&keys::pauses().item(&new.name), &pause)?);
            }
        }
        writes.extend(store.redefine(kind, &new, version)?);
        store.write(writes).await?;
        self.wake(kind, &new.name).await?;
        self.read(kind, target).await?.ok_or(StoreError::Conflict.into())
    }

    async fn wake(&self, kind: Kind, name: &AppName) -> Result<(), StoreError> {
        let subjects = match kind.subject(name) {
            Some(subject) => vec![subject],
            None => self
                .engine
                .store
                .apps_governed_by(name)
                .await?
                .into_iter()
                .map(|app| Subject::App(app.name))
                .collect(),
        };
        self.engine.wake(Priority::Urgent, subjects).await;
        Ok(())
    }

    async fn remove(&self, kind: Kind, target: Target<'_>, options: &Value) -> Result<(), Failed> {
        let store = &self.engine.store;
        let parent = self.parent();
        let Some(Stored {
            value: old, version, ..
        }) = self.stored(kind, target).await?
        else {
            return Ok(());
        };
        if !virtual_resources::meets(options.at("/preconditions/resourceVersion"), &version) {
            return Err(StoreError::Conflict.into());
        }
        let name = old.name.clone();
        let by = parent
            .as_ref()
            .map(|parent| format!("the app `{}`", parent.name))
            .unwrap_or_default();
        let cascade = match kind {
            Kind::Project => {
                let users = if name.as_str() == DEFAULT_PROJECT {
                    Vec::new()
                } else {
                    store.apps_in(&name).await?
                };
                if let Some(user) = users.first() {
                    return Err(Failed::Refused(409, format!("the app `{}` is still in it", user.name)));
                }
                store
                    .write(vec![
                        Write::delete(&keys::definitions(kind).item(&name)).if_version(Some(&version)),
                    ])
                    .await?;
                return Ok(self.wake(kind, &name).await?);
            }
            Kind::Set => options.at("/propagationPolicy") != "Orphan",
            Kind::App => {
                let AppWithState {
                    definition,
                    state,
                    pause,
                } = AppWithState::new(store, old.clone()).await?;
                if app::is_kept(&definition, &state, pause.as_ref()) {
                    return Err(StoreError::Conflict.into());
                }
                owner::cascades(&old.manifest)
            }
        };
        let deletion = old.deletion.clone().or(Some(Deletion {
            automatic: true,
            cascade,
            by,
            at: self.engine.clock.now(),
        }));
        store
            .write(store.redefine(kind, &AppDefinition { deletion, ..old }, Some(&version))?)
            .await?;
        Ok(self.wake(kind, &name).await?)
    }
}

impl Session {
    /// Returns the versions of at least the objects with these `keys`, which are of one kind. An empty `namespace` means
    /// all namespaces.
    pub(crate) async fn versions(
        &self,
        resource: &ApiResource,
        namespace: &str,
        keys: &[&ObjectKey],
    ) -> Result<Versions, ClusterError> {
        match self.virtual_resources.as_ref().zip(kind_of(resource)) {
            Some((definitions, kind)) => Ok(definitions.versions_of(kind, keys).await?),
            None => self.cluster.versions(resource, namespace).await,
        }
    }
}

#[async_trait]
impl Cluster for VirtualResources {
    async fn call_service(&self, call: &ServiceCall) -> Result<Vec<u8>, ServiceRefusal> {
        self.cluster.call_service(call).await
    }

    fn inspect(&self) -> &dyn coracle_cluster::Inspect {
        self.cluster.inspect()
    }

    /// The result talks only to the API server, and serves no virtual resources.
    fn impersonate(&self, user: &str) -> Arc<dyn Cluster> {
        self.cluster.impersonate(user)
    }

    /// Replaces any Argo CD kinds that the cluster serves, so that an Argo CD that is still installed keeps its own
    /// objects.
    async fn discover(&self) -> Result<Discovery, ClusterError> {
        let mut discovery = self.cluster.discover().await?;
        discovery.resources.retain(|resource| kind_of(resource).is_none());
        discovery.resources.extend(kind::resources());
        Ok(discovery)
    }

    async fn versions(&self, resource: &ApiResource, namespace: &str) -> Result<Versions, ClusterError> {
        let Some(kind) = kind_of(resource) else {
            return self.cluster.versions(resource, namespace).await;
        };
        Ok(versions(&self.read_all(kind, namespace).await?))
    }

    /// The selector is ignored for definitions, because no caller lists them by label.
    async fn list(&self, resource: &ApiResource, namespace: &str, selector: &str) -> Result<Vec<Value>, ClusterError> {
        let Some(kind) = kind_of(resource) else {
            return self.cluster.list(resource, namespace, selector).await;
        };
        Ok(self.read_all(kind, namespace).await?)
    }

    async fn get(&self, target: Target<'_>) -> Result<Option<Value>, ClusterError> {
        let Some(kind) = kind_of(target.resource) else {
            return self.cluster.get(target).await;
        };
        Ok(self.read(kind, target).await?)
    }

    async fn dry_run(
        &self,
        target: Target<'_>,
        body: &Value,
        warnings: &mut Vec<String>,
    ) -> Result<Value, ClusterError> {
        let Some(kind) = kind_of(target.resource) else {
            return self.cluster.dry_run(target, body, warnings).await;
        };
        Ok(Box::pin(self.register(kind, target, body, true)).await?)
    }

    async fn apply(
        &self,
        target: Target<'_>,
        body: &Value,
        limit: Duration,
        warnings: &mut Vec<String>,
    ) -> Result<Value, ClusterError> {
        let Some(kind) = kind_of(target.resource) else {
            return self.cluster.apply(target, body, limit, warnings).await;
        };
        within(limit, self.register(kind, target, body, false)).await
    }

    async fn dry_run_put(
        &self,
        target: Target<'_>,
        body: &Value,
        warnings: &mut Vec<String>,
    ) -> Result<Value, ClusterError> {
        let Some(_) = kind_of(target.resource) else {
            return self.cluster.dry_run_put(target, body, warnings).await;
        };
        self.dry_run(target, body, warnings).await
    }

    async fn put(
        &self,
        target: Target<'_>,
        body: &Value,
        limit: Duration,
        warnings: &mut Vec<String>,
    ) -> Result<Value, ClusterError> {
        let Some(_) = kind_of(target.resource) else {
            return self.cluster.put(target, body, limit, warnings).await;
        };
        self.apply(target, body, limit, warnings).await
    }

    /// Definitions cannot be patched. Coracle patches only hooks and workloads.
    async fn patch(&self, target: Target<'_>, patch: &Value, limit: Duration) -> Result<Value, ClusterError> {
        match kind_of(target.resource) {
            None => self.cluster.patch(target, patch, limit).await,
            Some(_) => Err(Failed::Refused(405, "a definition cannot be patched".into()).into()),
        }
    }

    async fn delete(&self, target: Target<'_>, options: &Value, limit: Duration) -> Result<(), ClusterError> {
        let Some(kind) = kind_of(target.resource) else {
            return self.cluster.delete(target, options, limit).await;
        };
        within(limit, self.remove(kind, target, options)).await
    }
}
