//! Reads only the apps that may be possible owners. The result is complete if no definition is written meanwhile.

use std::collections::BTreeSet;

use coracle_core::{
    app::HierarchyRole,
    fleet::{possible_owners::PrunerView, virtual_resources::definition_name},
    k8s::kind::Kind,
    revision::commit_log::CommitLogs,
};
use coracle_protocol::{AppName, Subject};
use coracle_store::{AppWithState, StoreError, keys};

use super::changed_files::ChangedFiles;
use crate::step::Step;

pub(super) struct Shortlist {
    pub(super) apps: Vec<AppWithState>,
    /// How many subscriptions the change's repositories have.
    pub(super) subscribers: usize,
}

impl Shortlist {
    /// Reads the unsettled apps, the settled ones that have yet to render the change, and those that a parent may be
    /// about to redefine.
    pub(super) async fn read(
        step: &Step<'_>,
        view: &PrunerView,
        changed_files: &mut ChangedFiles,
    ) -> Result<Self, StoreError> {
        let store = step.store;
        // One save can change both a subscription and the index, so the index is read before and after. This read finds
        // an app that is about to settle at an old commit.
        let mut names = Box::pin(store.unsettled_apps()).await?;
        let commit_logs = Box::pin(store.commit_logs(view.repositories())).await?;
        let mut subscribers = 0;
        for repository in view.repositories() {
            let subscriptions = Box::pin(store.subscriptions(&repository)).await?;
            subscribers += subscriptions.len();
            for subscription in subscriptions {
                if let Some(Subject::App(name)) = keys::subject_of(&subscription.key)
                    && let Some(relevance) = view.relevance_to_settled(&subscription.value, &commit_logs)
                    && changed_files.is_affected(step, &relevance).await
                {
                    names.insert(name);
                }
            }
        }
        // This read finds an app that has just moved to the new commit and become unsettled there.
        names.extend(Box::pin(store.unsettled_apps()).await?);

        let mut apps = Box::pin(AppWithState::named(store, &names)).await?;
        let descendants = Box::pin(awaiting_definitions(step, view, &commit_logs, &apps)).await?;
        apps.extend(
            descendants
                .into_iter()
                .filter(|app| !names.contains(&app.definition.name)),
        );
        Ok(Self { apps, subscribers })
    }
}

/// Returns the descendants of those `apps` that may be about to apply new definitions. A new definition can make an app
/// read files that its subscription does not name.
async fn awaiting_definitions(
    step: &Step<'_>,
    view: &PrunerView,
    commit_logs: &CommitLogs,
    apps: &[AppWithState],
) -> Result<Vec<AppWithState>, StoreError> {
    let mut next = BTreeSet::new();
    for app in apps {
        if app.pause.is_none() && view.may_redefine_children(&app.definition, &app.state, commit_logs) {
            next.extend(Box::pin(children(step, app)).await?);
        }
    }
    let mut visited = BTreeSet::new();
    let mut descendants = Vec::new();
    while !next.is_empty() {
        let generation = Box::pin(AppWithState::named(step.store, &next)).await?;
        visited.append(&mut next);
        for app in &generation {
            next.extend(Box::pin(children(step, app)).await?);
        }
        next.retain(|name| !visited.contains(name));
        descendants.extend(generation);
    }
    Ok(descendants)
}

/// Returns the apps that an app defines, directly or through an ApplicationSet.
async fn children(step: &Step<'_>, app: &AppWithState) -> Result<Vec<AppName>, StoreError> {
    let mut children = Vec::new();
    if app.state.hierarchy_role != HierarchyRole::Parent {
        return Ok(children);
    }
    let resources = match step.store.resources_of_parent(&app.definition.name, &app.state).await {
        // The children of such a parent do not wait for it, and it must not block every prune.
        Err(error) if error.is_permanently_unreadable() => Vec::new(),
        resources => resources?,
    };
    for resource in resources {
        let name = definition_name(&resource.key.namespace, &resource.key.name, step.settings);
        match (Kind::of_key(&resource.key), name) {
            (Some(Kind::App), Some(name)) => children.push(name),
            (Some(Kind::Set), Some(name)) => {
                let generated = step.store.apps_of_set(&name).await?;
                children.extend(generated.into_iter().map(|one| one.value.name));
            }
            _ => {}
        }
    }
    Ok(children)
}
