//! Writes an app's log lines and metrics. They are written after a save, so they report only what really happened.

use coracle_core::{app::AppState, sync::Operation};
use coracle_protocol::{AppName, METRICS, OperationPhase, Reason, Revision, Timestamp};

pub(super) fn changes(app: &AppName, before: Option<&AppState>, after: &AppState, now: Timestamp) {
    if let Some(operation) = &after.operation {
        let earlier = before
            .and_then(|before| before.operation.as_ref())
            .filter(|earlier| earlier.id == operation.id);
        if earlier.is_none() {
            started(app, operation);
        }
        if operation.outcome().is_some() && earlier.is_none_or(|earlier| earlier.outcome().is_none()) {
            ended(app, operation, now);
        }
    }
    let failure = |state: &AppState| state.fault().map(|fault| fault.message.clone());
    if let Some(cause) = failure(after).filter(|cause| before.and_then(failure).as_ref() != Some(cause)) {
        let commit = after.revision();
        tracing::warn!(%app, revision = commit.as_ref().map(Revision::as_str), cause, "the app could not be compared");
    }
}

fn started(
    app: &AppName,
    Operation {
        id,
        revision,
        initiator,
        ..
    }: &Operation,
) {
    let revision = revision.as_ref().map(Revision::as_str);
    let by = initiator.username.as_deref();
    tracing::info!(%app, operation = id, revision, by, "an operation started");
}

fn ended(app: &AppName, operation: &Operation, now: Timestamp) {
    let state = operation.state(&[], now);
    let revision = operation.revision.as_ref().map(Revision::as_str);
    tracing::info!(%app, operation = state.id, revision, phase = %state.phase, detail = state.message, "an operation ended");
    // Only failures get a metric. A metric of successes would be billed all month, and the log line above already
    // records them.
    if state.phase != OperationPhase::Succeeded
        && !matches!(state.reason, Some(Reason::Superseded | Reason::Terminated))
    {
        tracing::info!(target: METRICS, FailedOperations = 1_u64);
    }
}
