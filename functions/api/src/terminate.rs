//! `terminate-op`. It ends the operation in one write, without a worker, so there is no Terminating phase.

use axum::http::StatusCode;
use coracle_core::{k8s::kind::Kind, sync::Outcome, util::HoldsBlobs};
use coracle_protocol::{AppName, Reason, Revision, Subject};
use coracle_store::{StoreError, Write, keys};

use crate::{Api, ApiState, error::ApiError, extract::Named, guard::Caller};

/// The write is retried because a busy worker may save between the read and the write.
const TRIES: usize = 20;

pub(crate) async fn terminate(api: ApiState, Named(name): Named, Caller(by): Caller) -> Result<StatusCode, ApiError> {
    api.definition(Kind::App, &name).await?;
    for _ in 0..TRIES {
        match Box::pin(end(&api, &name, &by)).await {
            Err(StoreError::Conflict) => {}
            Err(error) => return Err(error.into()),
            Ok(false) => return Err(ApiError::conflict(format!("`{name}` has no operation or hook running"))),
            Ok(true) => {
                api.wake([Subject::App(name)]).await;
                return Ok(StatusCode::OK);
            }
        }
    }
    Err(StoreError::Conflict.into())
}

/// Ends the operation, and returns false if no operation or hook was running. The write changes the state's version, so
/// a worker that is still running the operation cannot save again.
async fn end(api: &Api, name: &AppName, by: &str) -> Result<bool, StoreError> {
    let store = &api.store;
    let subject = Subject::App(name.clone());
    let item_key = keys::app_states().item(name);
    let now = api.clock.now();
    let stored = store
        .get(&item_key)
        .await?
        .filter(|stored| stored.value.running().is_some() || stored.value.pending_hooks.is_some());
    let Some(stored) = stored else { return Ok(false) };
    let mut state = stored.value.clone();
    let tasks = match state.running() {
        Some(operation) => store.tasks(&subject, operation).await?,
        None => Vec::new(),
    };
    let mut pending_hooks = store.blob_or_default(&subject, state.pending_hooks.as_ref()).await?;
    let outcome = Outcome::failure(Reason::Terminated, &format!("terminated by {by}"));
    let ended = state.end_operation(&tasks, outcome, &mut pending_hooks, now);
    let to_log = ended.map(|ended| (ended.state(&[], now), ended.revision.clone()));
    let mut writes = ended
        .map(|ended| store.answers(name, ended))
        .transpose()?
        .unwrap_or_default();
    for pending_hook in &mut pending_hooks {
        pending_hook.kill = true;
    }
    if !pending_hooks.is_empty() {
        state.pending_hooks = Some(
            store
                .put_blob(&subject, &pending_hooks, state.pending_hooks.as_ref())
                .await?,
        );
    }
    writes.push(
        Write::put(&item_key, &state)?
            .due(&subject, now)
            .if_version(Some(&stored.version)),
    );
    store.write(writes).await?;
    if let Some((state, revision)) = to_log {
        let revision = revision.as_ref().map(Revision::as_str);
        tracing::info!(app = %name, operation = state.id, revision, phase = %state.phase, detail = state.message, "an operation ended");
    }
    store
        .expire(&subject, &stored.value.locations(), &state.locations())
        .await
        .map(|()| true)
}
