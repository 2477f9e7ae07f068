//! Decides whether a user's command is answered, queued, joined to the running operation, or started.

use std::time::Duration;

use coracle_protocol::{
    Timestamp,
    api::{Selector, SyncRequest},
};
use serde_json::Value;

use super::{Answer, AppInputs, COMMAND_TIMEOUT, Command, CommandKind, NEVER_STARTED, PinCause, start::StartRequest};
use crate::{
    diff::AppDiff,
    spec::project::Attempted,
    sync::{CommandConflict, OperationKind, SyncFlags},
    util::{Blob, Sealed},
};

const HELD_OBJECTS_CHANGED: &str =
    "the objects that wait for confirmation have changed: look at the app, and confirm again";

#[derive(Debug)]
pub enum CommandAction<'a> {
    Answer(Answer),
    /// The command waits in the inbox for the running operation or comparison.
    Queue,
    /// The running operation is doing what the command asks, so its result answers the command.
    Join,
    Diff {
        revision: Option<&'a str>,
        objects: Option<&'a Blob<Sealed<Vec<Value>>>>,
        mask_values: bool,
    },
    Manifests {
        revision: Option<&'a str>,
    },
    /// The command starts an operation, and supersedes the running one. `sync` is `None` for a confirmed deletion.
    Start {
        kind: OperationKind,
        sync: Option<&'a SyncRequest>,
    },
}

/// What the step knows about the commands in the inbox, which it handles in order.
#[derive(Clone, Copy, Debug)]
pub struct InboxState {
    /// Whether the comparison began after the commands arrived. An older comparison cannot answer a new command.
    pub is_diff_fresh: bool,
    /// Whether a rollback, or a sync of another revision, is queued ahead of the next command.
    pub is_override_queued: bool,
    /// Whether the running operation is already being superseded.
    pub is_superseding: bool,
}

impl InboxState {
    fn has_compared_for(self, command: &Command) -> bool {
        self.is_diff_fresh || command.queued
    }
}

pub fn flags_of(request: &SyncRequest) -> SyncFlags {
    SyncFlags {
        force: request.force,
        dry_run: request.dry_run,
        only: request.resources.clone(),
        revision_override: request.revision.is_some() || request.rollback.is_some(),
        ..SyncFlags::default()
    }
}

/// Whether the command deploys a revision other than the app's `targetRevision`.
pub fn deploys_override(command: &Command) -> bool {
    matches!(&command.kind, CommandKind::Sync(request) if flags_of(request).revision_override && !request.dry_run)
}

pub fn refuse<'a>(why: &str) -> CommandAction<'a> {
    CommandAction::Answer(Answer::Refused(why.to_owned()))
}

pub fn decide<'a>(inputs: &AppInputs<'_>, command: &'a Command, inbox: InboxState) -> CommandAction<'a> {
    let has_expired = inputs.now >= command.deadline;
    // If a later sync ran before a queued rollback, the rollback would undo it.
    let is_behind_override = inbox.is_override_queued && matches!(command.kind, CommandKind::Sync(_));
    if !inbox.has_compared_for(command) || is_behind_override {
        return if has_expired {
            refuse(NEVER_STARTED)
        } else {
            CommandAction::Queue
        };
    }
    let is_comparing = inputs.diff.is_partial();
    let held_now = inputs
        .state
        .compared()
        .and_then(|comparison| comparison.summary.held.as_ref());
    match &command.kind {
        CommandKind::Refresh { .. } if !is_comparing => CommandAction::Answer(Answer::Done),
        _ if has_expired => refuse(NEVER_STARTED),
        CommandKind::Refresh { .. } => CommandAction::Queue,
        CommandKind::ConfirmDeletion { .. } | CommandKind::Diff { .. } if is_comparing => CommandAction::Queue,
        CommandKind::ConfirmDeletion { held } if held_now != Some(held) => refuse(HELD_OBJECTS_CHANGED),
        CommandKind::ConfirmDeletion { .. } => decide_operation(inputs, inputs.confirmation(), None, inbox),
        CommandKind::Inspect(_) => refuse("this request is a query, not a command for an app"),
        CommandKind::Generate { .. } => refuse("this command is for an ApplicationSet, not an app"),
        _ if inputs.is_deleting() => refuse("the app is being deleted"),
        CommandKind::Diff {
            revision,
            objects,
            mask_values,
        } => CommandAction::Diff {
            revision: revision.as_deref(),
            objects: objects.as_ref(),
            mask_values: *mask_values,
        },
        CommandKind::Manifests { revision } => CommandAction::Manifests {
            revision: revision.as_deref(),
        },
        CommandKind::Sync(request) => decide_operation(
            inputs,
            OperationKind::Sync { prune: request.prune },
            Some(request),
            inbox,
        ),
    }
}

fn decide_operation<'a>(
    inputs: &AppInputs<'_>,
    kind: OperationKind,
    sync: Option<&'a SyncRequest>,
    inbox: InboxState,
) -> CommandAction<'a> {
    let flags = sync.map(flags_of).unwrap_or_default();
    // While an ancestor holds back the latest commit, the sync would deploy the commit before it.
    if sync.is_some() && !flags.revision_override && inputs.state.waits_for_ancestor() {
        return CommandAction::Queue;
    }
    let render = inputs.diff.target().map(|(_, render)| render);
    match inputs.state.running() {
        None if inputs.diff.is_partial() => CommandAction::Queue,
        None => CommandAction::Start { kind, sync },
        Some(_) if inbox.is_superseding => CommandAction::Queue,
        Some(running) => match running.conflict_with(kind, &flags, render, inputs.is_paused) {
            CommandConflict::Join => CommandAction::Join,
            CommandConflict::Queue => CommandAction::Queue,
            CommandConflict::Refuse(why) => refuse(why),
            CommandConflict::Supersede => CommandAction::Start { kind, sync },
        },
    }
}

/// Makes the last checks of a command that is to start an operation. The error is the reason to refuse it.
/// `revision_override` is the comparison with the revision that the command names.
pub fn start_request<'a>(
    inputs: &AppInputs<'_>,
    command: &'a Command,
    kind: OperationKind,
    revision_override: Option<AppDiff>,
) -> Result<StartRequest<'a>, String> {
    let mut request = StartRequest {
        command: Some(command),
        revision_override,
        ..StartRequest::automatic(kind, 0)
    };
    let CommandKind::Sync(sync) = &command.kind else {
        return Ok(request);
    };
    if let Some(diff) = request.revision_override.as_ref().or(inputs.diff.complete()) {
        let is_known = |selector: &&Selector| diff.resources.iter().any(|resource| selector.matches(&resource.key));
        if let Some(unknown) = sync.resources.iter().find(|selector| !is_known(selector)) {
            return Err(format!("`{unknown}` is not one of the app's objects"));
        }
    }
    if let Some(closed) = inputs
        .closed_window(Attempted {
            manual: true,
            running: false,
        })
        .filter(|_| !sync.dry_run)
    {
        return Err(format!("syncing is not permitted now by {}", closed.message));
    }
    request.flags = flags_of(sync);
    if sync.rollback.is_some() || inputs.app.automated().is_some() {
        request.pin = Some((PinCause::Rollback, String::new()));
    }
    Ok(request)
}

/// Returns the updated command and when it is due, or `None` if the stored command needs no change.
pub fn requeued(inputs: &AppInputs<'_>, command: &Command, inbox: InboxState) -> Option<(Command, Timestamp)> {
    let queued = inbox.has_compared_for(command);
    // A command does not expire while the comparison that it waits for makes progress.
    let extension = if inputs.diff.is_progressing() {
        COMMAND_TIMEOUT
    } else {
        Duration::ZERO
    };
    let deadline = command.deadline.max(inputs.now + extension);
    if queued == command.queued && deadline == command.deadline {
        return None;
    }
    // The app is woken when the wait ends, so a queued command only needs to be due at its deadline.
    let due = if queued { deadline } else { inputs.now };
    Some((
        Command {
            deadline,
            queued,
            ..command.clone()
        },
        due,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{SYNC, TestApp, assert_error, at, operation, partial_diff};

    const FRESH: InboxState = InboxState {
        is_diff_fresh: true,
        is_override_queued: false,
        is_superseding: false,
    };

    fn sync(request: SyncRequest) -> Command {
        let kind = CommandKind::Sync(SyncRequest { prune: true, ..request });
        Command {
            id: "id".into(),
            by: "dev".into(),
            deadline: at(200),
            kind,
            queued: false,
        }
    }

    #[test]
    fn a_sync_starts_joins_or_waits_according_to_the_running_operation() {
        let mut test = TestApp::new();
        let same = sync(SyncRequest::default());
        let forced = sync(SyncRequest {
            force: true,
            ..SyncRequest::default()
        });
        assert!(matches!(
            decide(&test.inputs(), &same, FRESH),
            CommandAction::Start { kind: SYNC, .. }
        ));
        test.state.operation = Some(operation());
        assert!(matches!(decide(&test.inputs(), &same, FRESH), CommandAction::Join));
        assert!(matches!(decide(&test.inputs(), &forced, FRESH), CommandAction::Queue));
        test.is_paused = true;
        assert!(matches!(
            decide(&test.inputs(), &forced, FRESH),
            CommandAction::Start { .. }
        ));
    }

    #[test]
    fn a_sync_waits_for_a_fresh_comparison_and_behind_a_rollback_until_its_deadline() {
        let test = TestApp::new();
        let command = sync(SyncRequest::default());
        let expired = Command {
            deadline: at(100),
            ..command.clone()
        };
        for inbox in [
            InboxState {
                is_diff_fresh: false,
                ..FRESH
            },
            InboxState {
                is_override_queued: true,
                ..FRESH
            },
        ] {
            assert!(matches!(decide(&test.inputs(), &command, inbox), CommandAction::Queue));
            assert!(matches!(
                decide(&test.inputs(), &expired, inbox),
                CommandAction::Answer(Answer::Refused(_))
            ));
        }
    }

    #[test]
    fn a_comparison_that_makes_progress_extends_the_deadline_of_a_queued_command() {
        let mut test = TestApp::new();
        let command = Command {
            queued: true,
            ..sync(SyncRequest::default())
        };
        assert!(requeued(&test.inputs(), &command, FRESH).is_none());
        test.diff = partial_diff();
        assert_eq!(
            requeued(&test.inputs(), &command, FRESH).unwrap().0.deadline,
            at(100) + COMMAND_TIMEOUT
        );
    }

    #[test]
    fn an_unknown_object_and_a_closed_window_refuse_a_sync() {
        let mut test = TestApp::new();
        let start = |test: &TestApp, request| start_request(&test.inputs(), &sync(request), SYNC, None).map(drop);
        let only = |name: &str| SyncRequest {
            resources: vec![name.to_owned().try_into().unwrap()],
            ..SyncRequest::default()
        };
        start(&test, only(":ConfigMap:a")).unwrap();
        assert_error(start(&test, only(":ConfigMap:b")), "not one of the app's objects");
        test.close_window();
        assert_error(start(&test, SyncRequest::default()), "not permitted now");
        let dry_run = SyncRequest {
            dry_run: true,
            ..SyncRequest::default()
        };
        start(&test, dry_run).unwrap();
    }
}
