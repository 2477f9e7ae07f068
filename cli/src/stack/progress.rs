//! Follows an operation through its stack's events.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use coracle_core::stack::{
    CallError,
    events::{Event, advice, first_cause},
    state::{Stack, repair},
};

use super::{
    account::{Account, failed, text},
    poll::Poll,
    stacks,
};
use crate::output::note;

/// Deleting a function that is in a VPC can take most of an hour.
const OPERATION_LIMIT: Duration = Duration::from_mins(90);

pub(super) struct Progress<'a> {
    account: &'a Account,
    stack_id: &'a str,
    /// The newest event that has been read.
    newest: Option<Event>,
}

/// How an operation ended.
pub(super) struct Outcome {
    pub(super) status: String,
    /// Oldest first.
    pub(super) events: Vec<Event>,
}

impl<'a> Progress<'a> {
    /// Call this before the operation starts. The stack's status can lag, so only its new events tell of the end.
    pub(super) async fn from_now(account: &'a Account, stack_id: &'a str) -> Result<Self, CallError> {
        let mut progress = Self {
            account,
            stack_id,
            newest: None,
        };
        progress.newest = progress.page(None).await?.0.into_iter().next();
        Ok(progress)
    }

    /// Returns events, newest first, and the token for older ones.
    async fn page(&self, token: Option<String>) -> Result<(Vec<Event>, Option<String>), CallError> {
        let request = self.account.cloudformation.describe_stack_events();
        let answer = request.stack_name(self.stack_id).set_next_token(token).send().await;
        let answer = answer.map_err(failed("cloudformation:DescribeStackEvents"))?;
        let events = answer.stack_events().iter().map(|one| Event {
            id: text(one.event_id()),
            logical_id: text(one.logical_resource_id()),
            physical_id: text(one.physical_resource_id()),
            resource_type: text(one.resource_type()),
            status: text(one.resource_status()),
            reason: text(one.resource_status_reason()),
        });
        Ok((events.collect(), answer.next_token().map(str::to_owned)))
    }

    /// Returns the events since the last call, oldest first.
    async fn read_new(&mut self) -> Result<Vec<Event>, CallError> {
        let mut new: Vec<Event> = Vec::new();
        let mut token = None;
        loop {
            let (page, older) = self.page(token).await?;
            let is_known = |event: &Event| self.newest.as_ref().is_some_and(|newest| newest.id == event.id);
            let known_at = page.iter().position(is_known);
            new.extend(page.into_iter().take(known_at.unwrap_or(usize::MAX)));
            if known_at.is_some() || older.is_none() {
                break;
            }
            token = older;
        }
        if let Some(newest) = new.first() {
            self.newest = Some(newest.clone());
        }
        new.reverse();
        Ok(new)
    }

    /// Shows the events until the operation ends.
    pub(super) async fn follow(mut self) -> Result<Outcome> {
        let outcome = self.until_end().await;
        outcome.map_err(|error| {
            anyhow!("{error:#}\n\nhint: CloudFormation goes on by itself; run this command again to wait for it")
        })
    }

    async fn until_end(&mut self) -> Result<Outcome> {
        let mut poll = Poll::within(OPERATION_LIMIT);
        let mut events: Vec<Event> = Vec::new();
        loop {
            let new = self.read_new().await?;
            new.iter().filter_map(Event::line).for_each(note);
            events.extend(new);
            if events.iter().any(Event::ends_operation) {
                // A failure can be followed by a rollback, and the stack's outputs are there only once it is at rest.
                let stack = stacks::describe(self.account, self.stack_id).await?;
                let status = stack.map_or_else(|| "DELETE_COMPLETE".to_owned(), |stack| stack.status);
                if !status.ends_with("_IN_PROGRESS") {
                    return Ok(Outcome { status, events });
                }
            }
            ensure!(
                poll.again().await,
                "the stack is still busy after {} minutes",
                OPERATION_LIMIT.as_secs() / 60
            );
        }
    }
}

impl Outcome {
    /// Fails with the first cause, unless the stack has the status `wanted`.
    pub(super) fn require(&self, account: &Account, wanted: &str) -> Result<()> {
        if self.status == wanted {
            return Ok(());
        }
        let cause = first_cause(&self.events);
        let because = cause.map(|event| format!(", because of {}: {}", event.logical_id, event.reason));
        let next = repair(&account.target, &self.status)
            .unwrap_or_else(|| "mend that cause, and run this command again".to_owned());
        let advice = cause.and_then(advice).map(|advice| format!("hint: {advice}\n"));
        Err(anyhow!(
            "the stack is {}{}\n\n{}hint: {next}",
            self.status,
            because.unwrap_or_default(),
            advice.unwrap_or_default()
        ))
    }
}

/// Waits for an operation that is already running, such as that of an interrupted run. Returns the stack after it.
pub(super) async fn await_rest(account: &Account, stack: &Stack) -> Result<Option<Stack>> {
    note(format!("The stack is {}. Waiting for that to end.", stack.status));
    let progress = Progress::from_now(account, &stack.id).await?;
    if !progress.newest.as_ref().is_some_and(Event::ends_operation) {
        progress.follow().await?;
    }
    Ok(stacks::describe(account, &stack.id).await?)
}
