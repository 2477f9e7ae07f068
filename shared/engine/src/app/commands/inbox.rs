//! Takes the requests out of an app's inbox, and carries out the commands among them.

use coracle_core::{
    app::{
        Answer, Command, Failure, Request,
        command::{self, CommandAction, InboxState},
        requeue::Unfinished,
        start::StartRequest,
    },
    diff::Diff,
    sync::{Interruption, Outcome},
};
use coracle_protocol::Reason;
use coracle_store::{Write, keys};
use serde_json::Value;

use super::{Handled, start};
use crate::{
    StepError,
    app::{
        compare::other_revision,
        context::{AppContext, Workspace},
        save::AppRecord,
        sync,
    },
    step::REQUESTS_PER_STEP,
};

enum Disposition<'a> {
    Answer(Answer),
    Start(Box<StartRequest<'a>>),
    Joined,
    Queued,
    /// The table failed, so the command stays in the inbox as it is.
    Retry,
}

pub(super) async fn run(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &mut AppRecord,
    diff: &Diff,
    mut interruption: Option<Interruption>,
) -> Result<Handled, StepError> {
    let step = cx.step;
    // More commands may be waiting beyond this step's limit, and nothing else will wake the app for them.
    let mut unfinished = Unfinished {
        has_queued_commands: cx.inbox.len() == REQUESTS_PER_STEP,
        ..Unfinished::default()
    };
    let mut is_override_queued = false;
    for request in &cx.inbox {
        if !record.has_room_for_request() {
            unfinished.retry_soon = true;
            break;
        }
        let Request::Command(command) = &request.value else {
            record.pending.push(step.consume(request));
            continue;
        };
        if record
            .state
            .failure()
            .is_some_and(|failure| coracle_core::app::admit::keeps_request(failure, &request.value, step.now()))
        {
            continue;
        }
        let is_superseding = matches!(interruption, Some(Interruption::Now(_)));
        let inbox = InboxState {
            is_diff_fresh: cx.is_diff_fresh,
            is_override_queued,
            is_superseding,
        };
        // A command leaves the inbox in the save that starts or answers it, so it is carried out exactly once.
        match carry_out(cx, ws, record, diff, command, inbox, &mut interruption).await? {
            Disposition::Answer(answer) => {
                record.pending.push(step.consume(request));
                record
                    .pending
                    .push(step.store.answer(step.subject, &command.id, &answer)?);
            }
            Disposition::Start(start) => {
                record.pending.push(step.consume(request));
                interruption = None;
                start::run(cx, ws, record, diff, *start).await?;
            }
            Disposition::Joined => record.pending.push(step.consume(request)),
            Disposition::Queued => {
                unfinished.has_queued_commands = true;
                is_override_queued |= command::deploys_override(command);
                if let Some((command, due)) = command::requeued(&cx.inputs(ws, record, diff), command, inbox) {
                    let write = Write::put(
                        &keys::inbox(step.subject).item(&request.key),
                        &Request::Command(command),
                    )?;
                    record.pending.push(write.due(step.subject, due));
                }
            }
            Disposition::Retry => {
                unfinished.retry_soon = true;
                break;
            }
        }
    }
    Ok(Handled {
        interruption,
        unfinished,
    })
}

/// `interruption` is set if the command supersedes an operation that cannot end yet.
async fn carry_out<'a>(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &mut AppRecord,
    diff: &Diff,
    command: &'a Command,
    inbox: InboxState,
    interruption: &mut Option<Interruption>,
) -> Result<Disposition<'a>, StepError> {
    let refuse = |why: String| Ok(Disposition::Answer(Answer::Refused(why)));
    let reply = async |reply: Result<Value, Failure>| match reply {
        Ok(data) => Ok(Disposition::Answer(
            cx.step
                .answer_with(&data, ": use `coracle render` on a checkout")
                .await?,
        )),
        Err(failure) => refuse(failure.fault().message.clone()),
    };
    let (kind, sync) = match command::decide(&cx.inputs(ws, record, diff), command, inbox) {
        CommandAction::Answer(answer) => return Ok(Disposition::Answer(answer)),
        CommandAction::Queue => return Ok(Disposition::Queued),
        CommandAction::Join => {
            if let Some(operation) = record.state.running_mut() {
                operation.commands.push(command.id.clone());
            }
            return Ok(Disposition::Joined);
        }
        CommandAction::Diff {
            objects: Some(objects),
            mask_values,
            ..
        } => {
            return reply(Box::pin(other_revision::diff_local(cx, ws, record, diff, objects, mask_values)).await).await;
        }
        CommandAction::Diff { revision, .. } => {
            return reply(Box::pin(other_revision::diff(cx, ws, record, diff, revision)).await).await;
        }
        CommandAction::Manifests { revision } => {
            return reply(Box::pin(other_revision::manifests(cx, ws, record, diff, revision)).await).await;
        }
        CommandAction::Start { kind, sync } => (kind, sync),
    };

    let revision_override = match sync.filter(|sync| command::flags_of(sync).revision_override) {
        Some(sync) => match Box::pin(other_revision::for_sync(cx, ws, record, diff, sync)).await {
            Ok(other) => Some(other),
            Err(failure) if failure.fault().from_table => return Ok(Disposition::Retry),
            Err(failure) => return refuse(failure.fault().message.clone()),
        },
        None => None,
    };
    let is_rendered_again = revision_override.as_ref().is_some_and(|other| other.is_rendered_again);
    let other_diff = revision_override.map(|other| other.diff);
    let mut request = match command::start_request(&cx.inputs(ws, record, diff), command, kind, other_diff) {
        Ok(request) => request,
        Err(why) => return refuse(why),
    };
    request.flags.is_rendered_again = is_rendered_again;
    // The running operation is superseded only now, so that a refused command ends nothing.
    if record.state.running().is_some() {
        let outcome = Outcome::failure(Reason::Superseded, "a sync that was asked for took its place");
        *interruption = sync::supersede(cx, ws, record, diff, outcome).await?;
    }
    if record.state.running().is_some() || diff.is_partial() {
        return Ok(Disposition::Queued);
    }
    Ok(Disposition::Start(Box::new(request)))
}
