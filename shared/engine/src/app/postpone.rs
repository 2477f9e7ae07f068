//! Puts off the comparison of a parent that its children keep waking, while one of them is still Progressing.

use coracle_core::app::Readiness;
use coracle_protocol::{AppName, HealthStatus, Timestamp};
use coracle_store::{AppWithState, LatestChecks, StoreError, keys};

use super::{context::AppContext, save::AppRecord};
use crate::step::Step;

/// Returns the time until which the step's work can wait. If anything cannot be read, the step runs as usual.
pub(super) async fn until(cx: &AppContext<'_>, record: &AppRecord) -> Option<Timestamp> {
    let step = cx.step;
    let parent = &record.state;
    let child = parent.awaited_child.as_ref()?;
    if !cx.inbox.is_empty() || step.lease.crash_loop.is_some() || record.is_due(step.now()) {
        return None;
    }
    let commit_logs = Box::pin(step.commit_logs(parent.followed())).await.ok()?;
    if !child.may_postpone(&cx.definition.value, parent, &commit_logs, step.now()) {
        return None;
    }
    let is_progressing = Box::pin(is_progressing(step, &child.name)).await.ok()?;
    is_progressing.then_some(child.until)
}

async fn is_progressing(step: &Step<'_>, child: &AppName) -> Result<bool, StoreError> {
    let Some(definition) = step.store.value(&keys::apps().item(child)).await? else {
        return Ok(false);
    };
    let mut child = AppWithState::new(step.store, definition).await?;
    let checks = LatestChecks::for_owner(step.store, std::slice::from_mut(&mut child)).await?;
    let readiness = Readiness::of(&checks.status_inputs(&child), &[], step.settings, step.now());
    Ok(readiness.health.status == HealthStatus::Progressing)
}
