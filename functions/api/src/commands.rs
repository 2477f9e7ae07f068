//! Recording what users ask of an app, and telling them how it went.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json,
    extract::{Path, State},
    http::StatusCode,
};
use coracle_core::{
    definition::App,
    records::{Answer, AppDefinition, Command, Deletion, NEVER_STARTED, Request, Verb},
    sync::Operation,
};
use coracle_protocol::{
    AppName, OperationPhase, Subject,
    api::{Accepted, RefreshRequest, RequestStatus, SyncRequest},
};
use coracle_store::{Write, slots};
use serde::Deserialize;

use crate::{
    Api,
    error::ApiError,
    extract::{Body, Named, Params},
    guard::Caller,
};

/// However short an app's own time-out, a command outlasts a lost wake-up and a dead worker's lease.
const SHORTEST_PATIENCE: Duration = Duration::from_mins(3);

type Reply = Result<(StatusCode, Json<Accepted>), ApiError>;

impl Api {
    async fn command(&self, name: AppName, Caller(by): Caller, verb: Verb) -> Reply {
        let definition = self.store.value(&slots::apps().slot(&name)).await?.ok_or_else(|| ApiError::no_app(&name))?;
        // A sync may have to wait for the whole of a running one.
        let app = App::read(&definition.manifest, &self.settings, &mut Vec::new()).ok();
        let queueing =
            app.filter(|_| !matches!(verb, Verb::Refresh { .. })).map_or(Duration::ZERO, |app| app.sync_timeout);
        let (id, deadline) = (self.ids.next(), self.clock.now() + queueing + SHORTEST_PATIENCE);
        let (subject, request) = (Subject::App(name), Request::Command(Command { id: id.clone(), by, deadline, verb }));
        self.store.write(vec![self.store.request(&subject, &request)?]).await?;
        self.wake([subject]).await;
        Ok((StatusCode::ACCEPTED, Json(Accepted { id, deadline })))
    }

    async fn operation_status(&self, name: &AppName, operation: &Operation) -> Result<RequestStatus, ApiError> {
        let tasks = self.store.blob_or_default(&Subject::App(name.clone()), operation.tasks.as_ref()).await?;
        let state = operation.state(&tasks, self.clock.now());
        Ok(RequestStatus { done: state.phase != OperationPhase::Running, error: None, operation_state: Some(state) })
    }
}

pub(crate) async fn refresh(
    State(api): State<Arc<Api>>,
    Named(name): Named,
    Extension(caller): Extension<Caller>,
    Body(RefreshRequest { hard }): Body<RefreshRequest>,
) -> Reply {
    api.command(name, caller, Verb::Refresh { hard }).await
}

pub(crate) async fn sync(
    State(api): State<Arc<Api>>,
    Named(name): Named,
    Extension(caller): Extension<Caller>,
    Body(request): Body<SyncRequest>,
) -> Reply {
    api.command(name, caller, Verb::Sync(request)).await
}

pub(crate) async fn confirm_deletion(
    State(api): State<Arc<Api>>,
    Named(name): Named,
    Extension(caller): Extension<Caller>,
) -> Reply {
    let (app, _) = api.load(&name).await?;
    let held = app.state.compared().and_then(|comparison| comparison.summary.held.clone());
    let held =
        held.ok_or_else(|| ApiError::new(StatusCode::CONFLICT, format!("nothing of `{name}` waits for confirmation")))?;
    api.command(name, caller, Verb::ConfirmDeletion { held }).await
}

#[derive(Deserialize)]
pub(crate) struct Cascade {
    cascade: Option<bool>,
}

/// Marks the definition. A worker then deletes the app's objects, if asked to, and the app.
pub(crate) async fn delete(
    State(api): State<Arc<Api>>,
    Named(name): Named,
    Extension(Caller(by)): Extension<Caller>,
    Params(Cascade { cascade }): Params<Cascade>,
) -> Result<StatusCode, ApiError> {
    let (slot, subject) = (slots::apps().slot(&name), Subject::App(name.clone()));
    let stored = api.store.get(&slot).await?.ok_or_else(|| ApiError::no_app(&name))?;
    let deletion = Some(Deletion { cascade: cascade.unwrap_or(true), by, at: api.clock.now() });
    let mark = Write::put(&slot, &AppDefinition { deletion, ..stored.value })?.if_version(Some(&stored.version));
    api.store.write(vec![mark, api.store.request(&subject, &Request::Look)?]).await?;
    api.wake([subject]).await;
    Ok(StatusCode::ACCEPTED)
}

#[derive(Deserialize)]
pub(crate) struct CommandId {
    id: String,
}

/// A command moves from the inbox to an operation to an answer, so reading in that order cannot miss it.
pub(crate) async fn status(
    State(api): State<Arc<Api>>,
    Named(name): Named,
    Path(CommandId { id }): Path<CommandId>,
) -> Result<Json<RequestStatus>, ApiError> {
    let ended = |error| RequestStatus { done: true, error, operation_state: None };
    let unknown = || ApiError::new(StatusCode::NOT_FOUND, "there is no such request; answers are kept for an hour");
    if !id.bytes().all(|byte| byte.is_ascii_hexdigit()) || id.len() > 64 {
        return Err(unknown());
    }
    for request in api.store.list(&slots::inbox(&Subject::App(name.clone()))).await? {
        if let Request::Command(command) = request.value
            && command.id == id
        {
            let late = api.clock.now() >= command.deadline;
            return Ok(Json(RequestStatus { done: late, ..ended(late.then(|| NEVER_STARTED.to_owned())) }));
        }
    }
    let state = api.store.value(&slots::app_states().slot(&name)).await?.unwrap_or_default();
    if let Some(operation) = state.running().filter(|operation| operation.commands.contains(&id)) {
        return api.operation_status(&name, operation).await.map(Json);
    }
    Ok(Json(match api.store.value(&slots::answer(&name, &id)).await?.ok_or_else(unknown)? {
        Answer::Done => ended(None),
        Answer::Refused(why) => ended(Some(why)),
        Answer::Operation(operation) => api.operation_status(&name, &operation).await?,
    }))
}
