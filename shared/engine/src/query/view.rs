//! Loads an app as its last step saved it, and connects to its cluster.

use coracle_core::{
    app::{AppState, admit},
    inspect::tree::Root,
    k8s::SyncOptions,
    spec::{App, project::Project, project_of},
    sync::Task,
};
use coracle_protocol::{AppName, Fault, Subject};
use coracle_store::keys;

use crate::{
    connect::{BreakerPolicy, Session},
    step::Step,
};

pub(super) struct View<'a> {
    pub(super) step: &'a Step<'a>,
    pub(super) name: &'a AppName,
    /// The destination's namespace. It is empty unless the project and the cluster's Secret permit it.
    pub(super) namespace: String,
    /// The destination's namespace, whether or not it is permitted.
    destination_namespace: String,
    pub(super) options: SyncOptions,
    pub(super) project: Project,
    pub(super) session: Session,
    /// The app's objects and hooks, limited to those that the project and the cluster's Secret permit.
    pub(super) roots: Vec<Root>,
    /// The hook tasks of the last operation.
    pub(super) hooks: Vec<Task>,
    pub(super) notices: Vec<String>,
}

pub(super) async fn load(step: &Step<'_>, name: &AppName) -> Result<(App, Project, AppState), Fault> {
    let store = step.store;
    let definition = store.value(&keys::apps().item(name)).await?;
    let definition = definition.ok_or_else(|| Fault::permanent("the app was deleted"))?;
    let app = admit::read_app(&definition, step.settings)?;
    let project = Box::pin(step.project(project_of(&definition.manifest))).await?;
    let state = store.value(&keys::app_states().item(name)).await?;
    Ok((app, project, state.unwrap_or_default()))
}

impl<'a> View<'a> {
    pub(super) async fn open(step: &'a Step<'a>, name: &'a AppName) -> Result<Self, Fault> {
        let (app, project, state) = Box::pin(load(step, name)).await?;
        let store = step.store;
        let owner = Subject::App(name.clone());
        let comparison = state.comparison.as_ref().ok_or_else(|| {
            Fault::permanent("it has never been compared, so it has no objects yet; `coracle app get` says why")
        })?;
        let (resources, inventory) = futures_util::try_join!(
            Box::pin(store.blob(&owner, &comparison.resources)),
            Box::pin(store.blob_or_default(&owner, state.inventory.as_ref())),
        )?;
        let mut hooks = match state.operation.as_ref().filter(|operation| operation.has_hooks) {
            Some(operation) => store.tasks(&owner, operation).await?,
            None => Vec::new(),
        };
        hooks.retain(Task::is_hook);
        let session = step.connect(&comparison.cluster, BreakerPolicy::Respect).await?;
        session.mask_values_if(state.mask_values);

        let mut roots: Vec<_> = resources
            .iter()
            .filter_map(|one| Root::of(one, inventory.get(&session.key, &one.key), name))
            .collect();
        // Hooks of earlier operations may still exist, and one hook may have a task in several phases.
        let earlier = inventory
            .within(&session.key)
            .filter(|(_, entry)| entry.hook)
            .map(|(key, _)| key);
        let mut known: std::collections::BTreeSet<_> = resources.iter().map(|one| &one.key).collect();
        for key in hooks
            .iter()
            .map(|task| &task.key)
            .chain(earlier)
            .filter(|key| known.insert(key))
        {
            roots.push(Root {
                key: key.clone(),
                health: None,
                seen: None,
                hook: true,
            });
        }
        let all = roots.len();
        roots.retain(|root| {
            session.scope.covers(&root.key.namespace) && project.admit_object(&session.cluster_ref, &root.key).is_ok()
        });

        let mut notices = Vec::new();
        if roots.len() < all {
            notices.push(format!(
                "{} objects are outside the project or the cluster's scope",
                all - roots.len()
            ));
        }
        if state.compared().is_none() {
            notices.push("the app cannot be compared now, so only workloads and Pods are up to date".into());
        }
        let mut namespace = app.spec.destination.namespace.clone();
        if !session.scope.covers(&namespace) || project.admit_destination(&session.cluster_ref, &namespace).is_err() {
            namespace.clear();
        }
        Ok(Self {
            step,
            name,
            namespace,
            destination_namespace: app.spec.destination.namespace,
            options: app.options,
            project,
            session,
            roots,
            hooks,
            notices,
        })
    }

    /// Makes the session write as the service account that the project names, if impersonation is on.
    pub(super) fn impersonate(&mut self) -> Result<(), Fault> {
        let user = self.project.user_to_impersonate(
            self.name,
            &self.session.cluster_ref,
            &self.destination_namespace,
            self.step.settings,
        )?;
        if let Some(user) = user {
            self.session = self.session.impersonating(&user);
        }
        Ok(())
    }
}
