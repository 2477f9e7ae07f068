//! Decides whether an app's step runs, is blocked, or only removes the app from the table.

use coracle_protocol::{Fault, Settings, Timestamp};

use super::{AppState, Failure, Request, compare::record_attempt};
use crate::{
    revision,
    revision::{Resolution, ResolvedRef},
    spec::{App, AppDefinition, project::Project},
    sync::Inventory,
};

/// Whether a deleted app can be removed from the table at once, with no call to its cluster. `inventory` is `None` if
/// it could not be read.
pub fn can_forget(definition: &AppDefinition, state: &AppState, inventory: Option<&Inventory>) -> bool {
    let Some(deletion) = &definition.deletion else {
        return false;
    };
    let may_have_hooks = state
        .operation
        .as_ref()
        .is_some_and(|last| last.has_hooks || last.kind.deletes_app());
    let created_nothing = inventory.is_some_and(Inventory::is_empty) && !may_have_hooks;
    !deletion.cascade || created_nothing
}

pub fn read_app(definition: &AppDefinition, settings: &Settings) -> Result<App, Failure> {
    match App::read(&definition.manifest, settings, &mut Vec::new()) {
        Ok(app) => Ok(app.under(definition.provenance.rollout.as_ref())),
        Err(errors) => Err(Failure::InvalidSpec(Fault::permanent(errors.join("; ")))),
    }
}

/// Checks that the project permits the app. An app that is being deleted passes, so it can remove what it created.
pub fn check_project(app: &App, definition: &AppDefinition, project: &Project) -> Result<(), Failure> {
    if definition.deletion.is_some() {
        return Ok(());
    }
    project.admit_app(app).map_err(Failure::InvalidSpec)
}

/// Whether a request stays in the inbox of a failing app. Commands outlast a transient failure of the table.
pub fn keeps_request(failure: &Failure, request: &Request, now: Timestamp) -> bool {
    failure.fault().from_table && request.may_wait(now)
}

/// Subscribes a blocked app to its sources without resolving them, so that a new commit resets the app's backoff.
pub fn subscribe_unresolved(state: &mut AppState, app: &App, fault: &Fault) {
    let references = app.references();
    if state.refs.iter().map(|own| &own.resolution.reference).eq(&references) {
        return;
    }
    let unresolved = |reference| {
        let commit = revision::immutable(&reference, None).ok_or_else(|| fault.clone());
        ResolvedRef::own(Timestamp::default(), Resolution { reference, commit })
    };
    state.refs = references.into_iter().map(unresolved).collect();
    state.remotes.clear();
}

/// Records that nothing can be compared or applied, and why.
pub fn block(state: &mut AppState, definition: &AppDefinition, failure: Failure, now: Timestamp) {
    state.drop_read_progress();
    // Drop a wait that blocks a commit: the next comparison finds it again. Keep a warning: its commit is already in
    // use, so nothing would raise it again.
    state.ancestor.take_if(|wait| wait.holds);
    state.deferred = None;
    if let Some(operation) = state.running_mut() {
        operation.halt(&failure.fault().message, now);
    }
    record_attempt(state, definition, now, Some(failure));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures::{TestApp, at, key, operation, placement},
        sync::Entry,
    };

    #[test]
    fn an_app_is_forgotten_at_once_only_if_nothing_is_left_to_delete() {
        let mut test = TestApp::new();
        let can_forget = |test: &TestApp| can_forget(&test.definition, &test.state, Some(&test.inventory));
        assert!(!can_forget(&test));
        test.delete(true);
        assert!(can_forget(&test));
        assert!(!super::can_forget(&test.definition, &test.state, None));
        test.inventory.record(
            &placement().cluster,
            &key("ConfigMap", "a"),
            Entry::new("v1", None, at(0)),
        );
        assert!(!can_forget(&test));
        test.delete(false);
        assert!(can_forget(&test));
    }

    #[test]
    fn a_project_does_not_block_the_deletion_of_an_app() {
        let mut test = TestApp::new();
        test.app.name = "tenant/shop".parse().unwrap();
        test.close_window();
        assert!(check_project(&test.app, &test.definition, &test.project).is_err());
        test.delete(true);
        assert_eq!(check_project(&test.app, &test.definition, &test.project), Ok(()));
    }

    #[test]
    fn a_blocked_app_halts_its_operation_and_shows_the_cause() {
        let TestApp {
            mut state, definition, ..
        } = TestApp::new();
        state.operation = Some(operation());
        let failure = Failure::from(Fault::permanent("no such project"));
        block(&mut state, &definition, failure.clone(), at(5));
        assert!(state.running().unwrap().halted);
        assert_eq!(state.failure(), Some(&failure));
    }
}
