//! Reading and removing projects.

use std::future::ready;

use axum::{Json, http::StatusCode};
use coracle_core::{
    k8s::kind::Kind,
    spec::project::{DEFAULT_PROJECT, Project},
};
use coracle_protocol::{Subject, api::DefinitionPage};
use coracle_store::{Write, keys};
use serde_json::Value;

use crate::{
    ApiState,
    applications::Paging,
    error::ApiError,
    extract::{Named, Params},
};

pub(crate) async fn list(
    api: ApiState,
    Params(Paging { after }): Params<Paging>,
) -> Result<Json<DefinitionPage>, ApiError> {
    let mut page = api
        .page(Kind::Project, after.as_ref(), |project| ready(Ok(project.manifest)))
        .await?;
    if after.is_none()
        && api
            .store
            .get(&keys::projects().stored(DEFAULT_PROJECT))
            .await?
            .is_none()
    {
        page.items.insert(0, Project::open_manifest(&api.settings));
    }
    Ok(Json(page))
}

pub(crate) async fn get(api: ApiState, Named(name): Named) -> Result<Json<Value>, ApiError> {
    let stored = api.store.value(&keys::projects().item(&name)).await?;
    let implicit = || (name.as_str() == DEFAULT_PROJECT).then(|| Project::open_manifest(&api.settings));
    let found = stored.map(|project| project.manifest).or_else(implicit);
    found.map(Json).ok_or_else(|| ApiError::not_found("project", name))
}

pub(crate) async fn delete(api: ApiState, Named(name): Named) -> Result<StatusCode, ApiError> {
    if name.as_str() == DEFAULT_PROJECT {
        return Err(ApiError::unprocessable("the project `default` cannot be removed"));
    }
    let stored = api.definition(Kind::Project, &name).await?;
    let users: Vec<_> = api
        .store
        .apps_in(&name)
        .await?
        .iter()
        .map(|app| app.name.to_string())
        .collect();
    if !users.is_empty() {
        let error = format!("these apps are in the project `{name}`; move them, or run `coracle app delete`, first");
        return Err(ApiError::conflict(error).with_details(&users));
    }
    api.store
        .write(vec![
            Write::delete(&keys::projects().item(&name)).if_version(Some(&stored.version)),
        ])
        .await?;
    // A global project has no apps of its own left, but other projects' apps lose what they inherited.
    let heirs = api.store.apps_governed_by(&name).await?;
    let subjects: Vec<_> = heirs.into_iter().map(|app| Subject::App(app.name)).collect();
    api.wake(subjects).await;
    Ok(StatusCode::OK)
}
