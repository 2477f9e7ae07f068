//! `coracle apply`: check every definition, then store all or none.

use std::collections::BTreeSet;

use axum::Json;
use coracle_core::{
    apply::{AnyDefinition, Checked, Definition, check},
    spec::{CONFIG_NAME, DiscoveredMap, MAX_SETTINGS_BYTES, config::ProjectSettings},
};
use coracle_protocol::{
    ScriptLibrary, Subject,
    api::{Applied, ApplyReply, ApplyRequest, Change},
};
use coracle_store::{Store, StoreError, keys};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{Api, ApiState, FAN_OUT, error::ApiError, extract::Body, guard::Caller, masking::refuse_masked};

pub(crate) async fn apply(
    api: ApiState,
    Caller(by): Caller,
    Body(mut request): Body<ApplyRequest>,
) -> Result<Json<ApplyReply>, ApiError> {
    let too_long = |library: &ScriptLibrary| library.values().map(String::len).sum::<usize>() > MAX_SETTINGS_BYTES;
    match &request.scripts {
        None if request.documents.is_empty() && request.argo_cd.is_none() => {
            return Err(ApiError::unprocessable("there is no object to apply"));
        }
        Some(library) if too_long(library) => {
            return Err(ApiError::unprocessable("health scripts may take up to 1 MiB in all"));
        }
        _ => {}
    }
    for document in &mut request.documents {
        refuse_masked(&document.object)?;
        if request.keep_stored_settings {
            document.object = api.with_stored_settings(&document.object).await?;
        }
    }
    let Checked {
        mut definitions,
        mut notices,
    } = check(&request.documents, &api.settings).map_err(|errors| ApiError::invalid(&errors))?;
    if let Some(library) = request.scripts {
        definitions.retain(|definition| !matches!(definition, Definition::Scripts(_)));
        definitions.push(Definition::Scripts(library));
    }
    notices.extend(api.check_projects(&definitions).await?);
    let prepared = stream::iter(definitions)
        .map(|definition| prepare(&api, definition, &by, request.keep_stored_settings))
        .buffered(FAN_OUT);
    let mut results = Vec::new();
    let mut changed = Vec::new();
    for Prepared { result, stored, notice } in prepared.try_collect::<Vec<_>>().await? {
        notices.extend(notice);
        changed.extend(stored.filter(|_| result.change != Change::Unchanged));
        results.push(result);
    }
    if let Some(listing) = &request.argo_cd {
        for (definition, notice) in api.deleted_in_argo_cd(listing, &by).await? {
            changed.push(definition);
            notices.push(notice);
        }
    }
    if !request.dry_run {
        let subjects = affected(&api.store, &changed).await?;
        match api.store.define(changed).await? {
            Some(batch) if api.store.finish_batch(&batch).await.is_err() => {
                notices.push("the definitions are stored, and will take effect in a moment".into());
                api.wake([Subject::Batch(batch)]).await;
            }
            _ => api.wake(subjects).await,
        }
    }
    Ok(Json(ApplyReply { results, notices }))
}

/// Returns the subjects to wake: those of the changed definitions, and the sets and apps that depend on them. The
/// dependents would otherwise only notice the change at their next periodic check.
async fn affected(store: &Store, changed: &[AnyDefinition]) -> Result<BTreeSet<Subject>, StoreError> {
    let mut subjects: BTreeSet<_> = changed.iter().filter_map(AnyDefinition::subject).collect();
    let affects_all = affects_all_projects(store, changed).await?;
    if affects_all
        || changed
            .iter()
            .any(|one| matches!(one, AnyDefinition::Cluster(_) | AnyDefinition::Project(_)))
    {
        subjects.extend(store.sets().await?);
    }
    if affects_all {
        let apps = store.values(&keys::apps()).await?;
        subjects.extend(apps.into_iter().map(|app| Subject::App(app.name)));
        return Ok(subjects);
    }
    for definition in changed {
        if let AnyDefinition::Project(project) = definition {
            let apps = store.apps_governed_by(&project.name).await?;
            subjects.extend(apps.into_iter().map(|app| Subject::App(app.name)));
        }
    }
    Ok(subjects)
}

/// Whether what `argocd-cm` says about projects changes.
async fn affects_all_projects(store: &Store, changed: &[AnyDefinition]) -> Result<bool, StoreError> {
    let is_relevant = |one: &AnyDefinition| matches!(one, AnyDefinition::Config(_) | AnyDefinition::Discovered(..));
    if !changed.iter().any(is_relevant) {
        return Ok(false);
    }
    let stored = store.project_settings().await?;
    Ok(changed.iter().any(|one| {
        let data = match one {
            AnyDefinition::Config(data) => data,
            AnyDefinition::Discovered(name, map) if name == CONFIG_NAME => &map.data,
            _ => return false,
        };
        ProjectSettings::read(data).is_ok_and(|new| new != stored)
    }))
}

pub(crate) fn change_of<T: PartialEq>(old: Option<&T>, new: &T) -> Change {
    old.map_or(Change::Created, |old| {
        if old == new {
            Change::Unchanged
        } else {
            Change::Configured
        }
    })
}

struct Prepared {
    result: Applied,
    /// `None` if the definition is left out.
    stored: Option<AnyDefinition>,
    notice: Option<String>,
}

async fn prepare(
    api: &Api,
    definition: Definition,
    by: &str,
    keeps_stored_settings: bool,
) -> Result<Prepared, ApiError> {
    let store = &api.store;
    let kind = definition.kind().to_owned();
    if let Some(notice) = api.deleted_since_import(&definition).await? {
        let result = Applied {
            kind,
            name: definition.identity(),
            change: Change::Unchanged,
        };
        return Ok(Prepared {
            result,
            stored: None,
            notice: Some(notice),
        });
    }
    let mut notice = None;
    let (name, change, stored) = match definition {
        Definition::App(app) => api.define_app(*app, by, &mut notice).await?,
        Definition::Set(set) => api.define_set(*set, &mut notice).await?,
        Definition::Project(project) => api.define_project(*project, &mut notice).await?,
        Definition::Scripts(library) => (
            format!("({})", library.len()),
            change_of(store.value(&keys::scripts()).await?.as_ref(), &library),
            AnyDefinition::Scripts(library),
        ),
        Definition::Config(data) => (
            CONFIG_NAME.into(),
            change_of(store.value(&keys::config()).await?.as_ref(), &data),
            AnyDefinition::Config(data),
        ),
        Definition::Trust(list, data) => (
            list.name().into(),
            change_of(store.value(&keys::trust(list)).await?.as_ref(), &data),
            AnyDefinition::Trust(list, data),
        ),
        Definition::ImportedMap(name, data) => {
            let old = store.value(&keys::discovered(&name)).await?;
            let new = DiscoveredMap {
                data,
                problem: old.as_ref().and_then(|old| old.problem.clone()),
                imported: true,
                is_uninstalled: false,
            };
            (
                name.clone(),
                change_of(old.as_ref(), &new),
                AnyDefinition::Discovered(name, new),
            )
        }
        Definition::Plugin(name, manifest) => (
            name.clone(),
            change_of(store.value(&keys::plugins().item(&name)).await?.as_ref(), &manifest),
            AnyDefinition::Plugin(name, manifest),
        ),
        Definition::Notifications(draft) => api.define_notifications(*draft, &mut notice).await?,
        Definition::Repository(secret) => {
            api.define_repository(*secret, keeps_stored_settings, &mut notice)
                .await?
        }
        Definition::Cluster(secret) => api.define_cluster(*secret, &mut notice).await?,
    };
    Ok(Prepared {
        result: Applied { kind, name, change },
        stored: Some(stored),
        notice,
    })
}
