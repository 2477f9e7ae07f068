//! Recording users' commands for an app, and reporting their progress.

use std::time::Duration;

use axum::{Json, extract::Path, http::StatusCode};
use coracle_core::{
    app::{Answer, COMMAND_TIMEOUT, Command, CommandKind, NEVER_STARTED, Request},
    k8s::kind::Kind,
    spec::App,
    sync::Operation,
};
use coracle_protocol::{
    AppName, OperationPhase, Subject,
    api::{Accepted, QueryRequest, RefreshRequest, RequestStatus, SyncRequest},
};
use coracle_store::keys;
use serde::Deserialize;

use crate::{
    Api, ApiState,
    error::ApiError,
    extract::{Body, Named, bad},
    guard::Caller,
};

/// A command's size is limited because its resource selectors are stored in the app's state.
const MAX_COMMAND_BYTES: usize = 16 * 1024;

pub(crate) type Reply = Result<(StatusCode, Json<Accepted>), ApiError>;

impl Api {
    async fn command(&self, name: AppName, caller: Caller, kind: CommandKind) -> Reply {
        let definition = self.definition(Kind::App, &name).await?.value;
        if serde_json::to_vec(&kind).is_ok_and(|json| json.len() > MAX_COMMAND_BYTES) {
            return Err(bad("a request's revision and resources may take up to 16 KiB"));
        }
        // Extend the deadline, because a sync may have to wait until a running sync ends.
        let app = App::read(&definition.manifest, &self.settings, &mut Vec::new()).ok();
        let queueing = app
            .filter(|_| matches!(kind, CommandKind::Sync(_) | CommandKind::ConfirmDeletion { .. }))
            .map_or(Duration::ZERO, |app| app.sync_timeout);
        self.ask(Subject::App(name), caller, kind, queueing).await
    }

    pub(crate) async fn ask(&self, subject: Subject, caller: Caller, kind: CommandKind, queueing: Duration) -> Reply {
        self.ask_as(self.ids.next(), subject, caller, kind, queueing).await
    }

    pub(crate) async fn ask_as(
        &self,
        id: String,
        subject: Subject,
        Caller(by): Caller,
        kind: CommandKind,
        queueing: Duration,
    ) -> Reply {
        let deadline = self.clock.now() + queueing + COMMAND_TIMEOUT;
        let request = Request::Command(Command {
            id: id.clone(),
            by,
            deadline,
            kind,
            queued: false,
        });
        self.store.write(vec![self.store.request(&subject, &request)?]).await?;
        self.wake([subject]).await;
        Ok((StatusCode::ACCEPTED, Json(Accepted { id, deadline })))
    }

    async fn operation_status(&self, subject: &Subject, operation: &Operation) -> Result<RequestStatus, ApiError> {
        let tasks = self.store.tasks(subject, operation).await?;
        let state = operation.state(&tasks, self.clock.now());
        Ok(RequestStatus {
            done: state.phase != OperationPhase::Running,
            error: None,
            operation_state: Some(state),
            result: None,
        })
    }
}

pub(crate) async fn refresh(
    api: ApiState,
    Named(name): Named,
    caller: Caller,
    Body(RefreshRequest { hard }): Body<RefreshRequest>,
) -> Reply {
    api.command(name, caller, CommandKind::Refresh { hard }).await
}

pub(crate) async fn sync(api: ApiState, Named(name): Named, caller: Caller, Body(request): Body<SyncRequest>) -> Reply {
    api.command(name, caller, CommandKind::Sync(request)).await
}

pub(crate) async fn confirm_deletion(api: ApiState, Named(name): Named, caller: Caller) -> Reply {
    let (app, _) = api.load(&name).await?;
    let held = app
        .state
        .compared()
        .and_then(|comparison| comparison.summary.held.clone());
    let held = held.ok_or_else(|| ApiError::conflict(format!("`{name}` has no deletion to confirm")))?;
    api.command(name, caller, CommandKind::ConfirmDeletion { held }).await
}

pub(crate) async fn diff(
    api: ApiState,
    Named(name): Named,
    caller: Caller,
    Body(QueryRequest {
        revision,
        objects,
        mask_values,
    }): Body<QueryRequest>,
) -> Reply {
    let mut sealed = None;
    if let Some(objects) = objects {
        // The objects are sealed because they may include Secrets. No permanent record points to the blob, so it gets
        // its TTL immediately.
        let owner = Subject::App(name.clone());
        let blob = api.store.put_sealed(&owner, &objects, &api.public_key().await?).await?;
        api.store.expire(&owner, &[&blob.location], &[]).await?;
        sealed = Some(blob);
    }
    api.command(
        name,
        caller,
        CommandKind::Diff {
            revision,
            objects: sealed,
            mask_values,
        },
    )
    .await
}

pub(crate) async fn manifests(
    api: ApiState,
    Named(name): Named,
    caller: Caller,
    Body(QueryRequest { revision, .. }): Body<QueryRequest>,
) -> Reply {
    api.command(name, caller, CommandKind::Manifests { revision }).await
}

/// Renders the app's current revision. This is a separate route because viewers may not choose the revision, and IAM
/// cannot see a request's body.
pub(crate) async fn current_manifests(api: ApiState, Named(name): Named, caller: Caller) -> Reply {
    api.command(name, caller, CommandKind::Manifests { revision: None })
        .await
}

#[derive(Deserialize)]
pub(crate) struct CommandId {
    pub(crate) id: String,
}

pub(crate) async fn status(
    api: ApiState,
    Named(name): Named,
    Path(CommandId { id }): Path<CommandId>,
) -> Result<Json<RequestStatus>, ApiError> {
    let (subject, id) = crate::queries::locate(&id, Subject::App(name));
    progress(&api, &subject, id).await
}

/// Returns a command's status. A command moves from the inbox to an operation to an answer, so reading the three in
/// that order cannot miss it.
pub(crate) async fn progress(api: &Api, subject: &Subject, id: &str) -> Result<Json<RequestStatus>, ApiError> {
    let ended = |error| RequestStatus {
        done: true,
        error,
        operation_state: None,
        result: None,
    };
    let unknown = || {
        ApiError::new(
            StatusCode::NOT_FOUND,
            "there is no such request; answers are kept for an hour",
        )
    };
    if !id.bytes().all(|byte| byte.is_ascii_hexdigit()) || id.len() > 64 {
        return Err(unknown());
    }
    for request in api.store.list(&keys::inbox(subject)).await? {
        if let Request::Command(command) = request.value
            && command.id == id
        {
            let expired = api.clock.now() >= command.deadline;
            return Ok(Json(RequestStatus {
                done: expired,
                ..ended(expired.then(|| NEVER_STARTED.to_owned()))
            }));
        }
    }
    if let Subject::App(name) = subject
        && let Some(state) = api.store.value(&keys::app_states().item(name)).await?
        && let Some(operation) = state
            .running()
            .filter(|operation| operation.commands.iter().any(|own| own == id))
    {
        return api.operation_status(subject, operation).await.map(Json);
    }
    Ok(Json(
        match api.store.value(&keys::answer(subject, id)).await?.ok_or_else(unknown)? {
            Answer::Done => ended(None),
            Answer::Data(blob) => {
                let mut result = api.store.blob(subject, &blob).await?;
                api.mask_answer(&mut result).await?;
                RequestStatus {
                    result: Some(result),
                    ..ended(None)
                }
            }
            Answer::Refused(why) => ended(Some(why)),
            Answer::Operation(operation) => api.operation_status(subject, &operation).await?,
        },
    ))
}
