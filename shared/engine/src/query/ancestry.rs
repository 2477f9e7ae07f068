//! Checks whether an app's revision has a given commit in its history.

use coracle_core::app::AppState;
use coracle_protocol::{
    AppName, Fault, Revision,
    inspect::{AncestryReply, AncestryRequest},
};
use coracle_store::{AppWithState, LatestChecks, StoreError};

use super::view::load;
use crate::step::Step;

/// Returns the state at the revision that the app's status shows.
async fn fast_forwarded_state(step: &Step<'_>, name: &AppName) -> Result<AppState, StoreError> {
    let mut apps = AppWithState::named(step.store, [name]).await?;
    LatestChecks::of(step.store, &mut apps).await?;
    Ok(apps.pop().map(|app| app.state).unwrap_or_default())
}

pub(super) async fn answer(step: &Step<'_>, name: &AppName, request: &AncestryRequest) -> Result<AncestryReply, Fault> {
    let (app, project, _) = Box::pin(load(step, name)).await?;
    let state = Box::pin(fast_forwarded_state(step, name)).await?;
    project.admit_sources(app.sources())?;
    let parts = request
        .descendant
        .clone()
        .or_else(|| state.revision())
        .map(|all| all.parts())
        .unwrap_or_default();
    let failure = state
        .permanent_fault()
        .filter(|_| request.descendant.is_none())
        .map(|fault| fault.message.clone());
    let mut reply = AncestryReply {
        failure,
        ..AncestryReply::default()
    };
    for (index, source) in app.sources().iter().enumerate() {
        if reply.contained || !source.chart.is_empty() || source.repo_url.is_registry() {
            continue;
        }
        let reference = source.reference();
        let tip = parts.get(index).and_then(|part| Revision::commit(part.as_str()));
        let credentials = step.credentials(project.repositories.clone());
        let search = step
            .engine
            .sources
            .ancestry(&reference, &request.commit, tip.as_ref(), credentials);
        if let Some(found) = step.with_deadline("reading the history", search).await? {
            reply.commit = Some(found.commit);
            reply.contained = found.contained;
        }
    }
    Ok(reply)
}
