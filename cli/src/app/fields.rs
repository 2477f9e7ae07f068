//! Reads the fields of an Application that both the commands and the dashboard show.

use coracle_core::{Json, spec::automated_in};
use coracle_protocol::{
    AppStatus, Application, ConditionType, Initiator, ObjectKey, OperationPhase, OperationState, ResourceResult,
    Revision,
};
use serde_json::Value;

pub(crate) fn sources(app: &Application) -> &[Value] {
    match app.spec.list("/sources") {
        [] => std::slice::from_ref(app.spec.at("/source")),
        several => several,
    }
}

pub(crate) fn sync_policy(app: &Application) -> &'static str {
    let Some(automated) = automated_in(&app.spec) else {
        return "Manual";
    };
    match (automated.prune, automated.self_heal) {
        (false, false) => "Automated",
        (true, false) => "Automated, prune",
        (false, true) => "Automated, self-heal",
        (true, true) => "Automated, prune, self-heal",
    }
}

pub(crate) fn is_paused(app: &Application) -> bool {
    app.status.condition(&ConditionType::PausedNotice).is_some()
}

pub(crate) fn running(status: &AppStatus) -> Option<&OperationState> {
    status
        .operation_state
        .as_ref()
        .filter(|operation| operation.phase == OperationPhase::Running)
}

pub(crate) fn prunable(status: &AppStatus) -> Vec<ObjectKey> {
    let extraneous = status.resources.iter().filter(|one| one.requires_pruning);
    extraneous.map(|one| one.key.clone()).collect()
}

/// Combines Argo CD's `revision` and `revisions`. The latter is empty unless the app has several sources.
pub(crate) fn whole_revision(first: &Revision, all: &[Revision]) -> Revision {
    if all.is_empty() {
        first.clone()
    } else {
        Revision::join(all)
    }
}

pub(crate) fn who(initiator: &Initiator) -> &str {
    initiator.username.as_deref().unwrap_or("automation")
}

pub(crate) fn waves(results: &[ResourceResult]) -> impl Iterator<Item = &[ResourceResult]> {
    results.chunk_by(|a, b| (&a.sync_phase, a.sync_wave) == (&b.sync_phase, b.sync_wave))
}
