//! Reading ApplicationSets, and recording users' commands for them.

use std::time::Duration;

use axum::{Json, extract::Path, http::StatusCode};
use coracle_core::{
    app::{CommandKind, view},
    appset::AppSet,
    k8s::kind::Kind,
    spec::{AppDefinition, Deletion},
};
use coracle_protocol::{
    Application, Subject,
    api::{DefinitionPage, RequestStatus},
};
use coracle_store::{AppWithState, LatestChecks, SetWithState, StoreError, keys};
use serde_json::{Value, json};

use crate::{
    Api, ApiState,
    applications::Paging,
    commands::{self, CommandId, Reply},
    controls::Cascade,
    error::ApiError,
    extract::{Body, Named, Params},
    guard::Caller,
};

impl Api {
    /// Builds the set's view. If `apps` is given, the status lists them.
    async fn set(&self, definition: AppDefinition, apps: Option<Vec<Value>>) -> Result<Value, StoreError> {
        let set = SetWithState::new(&self.store, definition).await?;
        Ok(set
            .status_inputs()
            .application_set(apps, &self.settings, self.clock.now()))
    }
}

pub(crate) async fn list(
    api: ApiState,
    Params(Paging { after }): Params<Paging>,
) -> Result<Json<DefinitionPage>, ApiError> {
    let mut page = api.page(Kind::Set, after.as_ref(), |set| api.set(set, None)).await?;
    api.mask_definitions(page.items.iter_mut().collect()).await?;
    Ok(Json(page))
}

pub(crate) async fn get(api: ApiState, Named(name): Named) -> Result<Json<Value>, ApiError> {
    let definition = api.definition(Kind::Set, &name).await?.value;
    let apps = api.store.apps_of_set(&name).await?;
    let mut apps = AppWithState::many(&api.store, apps.into_iter().map(|app| app.value).collect()).await?;
    let checks = LatestChecks::of(&api.store, &mut apps).await?;
    let state = api
        .store
        .value(&keys::set_states().item(&definition.name))
        .await?
        .unwrap_or_default();
    let held = api
        .store
        .blob_or_default(&Subject::Set(definition.name.clone()), state.removals.as_ref())
        .await?
        .held;
    let listed = apps.iter().map(|app| {
        let Application { name, status, .. } = view::application(&checks.status_inputs(app), &api.settings, api.clock.now());
        json!({"name": name, "status": status.sync.status, "health": {"status": status.health.status}, "requiresPruning": held.contains(&name)})
    });
    let listed = listed.collect();
    let mut set = api.set(definition, Some(listed)).await?;
    AppWithState::masker(&apps, &api.settings).mask(&mut set);
    Ok(Json(set))
}

/// Marks the definition for deletion. A worker then deletes or orphans the set's apps, and deletes the set.
pub(crate) async fn delete(
    api: ApiState,
    Named(name): Named,
    Caller(by): Caller,
    Params(Cascade { cascade }): Params<Cascade>,
) -> Result<StatusCode, ApiError> {
    let stored = api.definition(Kind::Set, &name).await?;
    let deletion = Some(Deletion {
        automatic: false,
        cascade: cascade.unwrap_or(true),
        by,
        at: api.clock.now(),
    });
    api.store
        .write(api.store.redefine(
            Kind::Set,
            &AppDefinition {
                deletion,
                ..stored.value
            },
            Some(&stored.version),
        )?)
        .await?;
    api.wake([Subject::Set(name)]).await;
    Ok(StatusCode::ACCEPTED)
}

pub(crate) async fn generate(api: ApiState, Named(name): Named, caller: Caller, Body(object): Body<Value>) -> Reply {
    let set = AppSet::read(&object, &api.settings, &mut Vec::new()).map_err(ApiError::unprocessable)?;
    api.ask(
        Subject::Set(name),
        caller,
        CommandKind::Generate { manifest: set.manifest },
        Duration::ZERO,
    )
    .await
}

pub(crate) async fn confirm_deletion(api: ApiState, Named(name): Named, caller: Caller) -> Reply {
    api.definition(Kind::Set, &name).await?;
    let held = api
        .store
        .value(&keys::set_states().item(&name))
        .await?
        .and_then(|state| state.held);
    let (held, _) = held.ok_or_else(|| ApiError::conflict(format!("`{name}` has no deletion to confirm")))?;
    api.ask(
        Subject::Set(name),
        caller,
        CommandKind::ConfirmDeletion { held },
        Duration::ZERO,
    )
    .await
}

pub(crate) async fn status(
    api: ApiState,
    Named(name): Named,
    Path(CommandId { id }): Path<CommandId>,
) -> Result<Json<RequestStatus>, ApiError> {
    commands::progress(&api, &Subject::Set(name), &id).await
}
