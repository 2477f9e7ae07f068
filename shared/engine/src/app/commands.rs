//! Deciding which operation runs: what users asked for, then what the policy says.

use coracle_core::{
    comparison::Live,
    records::{Answer, Command, Entry, NEVER_STARTED, Request, Verb},
    sync::{Action, Automation, Next, Operation, Outcome, Plan, Purpose, Stage, plan},
};
use coracle_protocol::{Initiator, Reason};
use coracle_store::Stored;

use super::AppStep;
use crate::StepError;

impl AppStep<'_> {
    /// Ends the running operation if it is past its deadline, or has been overtaken.
    pub(super) async fn interrupt(&mut self) -> Result<(), StepError> {
        let Some(operation) = self.record.state.running() else { return Ok(()) };
        let current = self.found.as_ref().map(|found| (&found.cluster, &found.render));
        let overtaken = || Automation::interruption(operation, self.app, self.deleting(), current);
        match operation.timed_out(self.step.now()).or_else(overtaken) {
            Some(outcome) => self.cut_short(outcome).await,
            None => Ok(()),
        }
    }

    async fn cut_short(&mut self, outcome: Outcome) -> Result<(), StepError> {
        self.record.end_operation(self.step, outcome)?;
        self.record.checkpoint(self.step).await
    }

    /// Says whether a command was left in the inbox, to wait for the running operation.
    pub(super) async fn take_requests(&mut self, inbox: &[Stored<Request>]) -> Result<bool, StepError> {
        let mut queued = false;
        for request in inbox {
            let decision = match &request.value {
                Request::Look => None,
                Request::Command(command) => Some((command, self.decide(command).await?)),
            };
            if matches!(decision, Some((_, Decision::Queue))) {
                queued = true;
                continue;
            }
            // Taken out in the same save that starts or answers it, so that it happens exactly once.
            self.record.pending.push(self.step.consume(request));
            match decision {
                Some((command, Decision::Answer(answer))) => self.record.answer(self.step, &command.id, &answer)?,
                Some((command, Decision::Start(purpose))) => self.start(purpose, 0, Some(command)).await?,
                None | Some((_, Decision::Joined | Decision::Queue)) => {}
            }
        }
        Ok(queued)
    }

    async fn decide(&mut self, command: &Command) -> Result<Decision, StepError> {
        let refuse = |why: &str| Ok(Decision::Answer(Answer::Refused(why.to_owned())));
        let held = self.record.state.compared().and_then(|comparison| comparison.summary.held.as_ref());
        let purpose = match &command.verb {
            Verb::Refresh { .. } => return Ok(Decision::Answer(Answer::Done)),
            _ if self.step.now() >= command.deadline => return refuse(NEVER_STARTED),
            Verb::Sync(_) if self.deleting() => return refuse("the app is being deleted"),
            Verb::Sync(request) => Purpose::Sync { prune: request.prune },
            Verb::ConfirmDeletion { held: shown } if held != Some(shown) => {
                return refuse(
                    "the objects that wait for confirmation have changed: look at the app, and confirm again",
                );
            }
            Verb::ConfirmDeletion { .. } if self.deleting() => Purpose::Delete { confirmed: true },
            Verb::ConfirmDeletion { .. } => Purpose::Confirm,
        };
        let running = self.record.state.operation.as_mut().filter(|operation| operation.outcome().is_none());
        let Some(operation) = running else { return Ok(Decision::Start(purpose)) };
        match &self.found {
            Some(found) if operation.join(&command.id, purpose, &found.render) => Ok(Decision::Joined),
            Some(found) if purpose.applies() && operation.is_outdated_by(&found.render) => {
                self.cut_short(Outcome::failure(Reason::Superseded, "a sync of a newer render took its place")).await?;
                Ok(Decision::Start(purpose))
            }
            _ => Ok(Decision::Queue),
        }
    }

    fn plan(&self, purpose: Purpose) -> Option<Plan> {
        let (found, app) = (self.found.as_ref()?, self.app);
        Some(plan(&found.desired, &found.resources, &app.spec.destination.namespace, &app.options, purpose))
    }

    pub(super) fn automation(&self) -> Next {
        let automation = &self.record.state.automation;
        let idle = self.found.as_ref().filter(|_| self.record.state.running().is_none());
        let next = idle.and_then(|found| {
            let purpose = automation.purpose(self.app, &found.intent, self.deleting())?;
            self.plan(purpose)?.needed.then(|| automation.next(self.app, &found.intent, purpose, self.step.now()))
        });
        next.unwrap_or(Next::Nothing)
    }

    pub(super) fn nothing_left_to_delete(&self) -> bool {
        self.plan(Purpose::Delete { confirmed: true }).is_some_and(|plan| plan.complete && !plan.needed)
    }

    /// Saves a new operation before its first write, with all that it will apply already in the inventory.
    pub(super) async fn start(
        &mut self,
        purpose: Purpose,
        retry_count: u32,
        command: Option<&Command>,
    ) -> Result<(), StepError> {
        let (step, now, plan) = (self.step, self.step.now(), self.plan(purpose));
        let (found, state) = (self.found.as_ref(), &self.record.state);
        let by =
            command.map(|command| &command.by).or(self.definition.value.deletion.as_ref().map(|deletion| &deletion.by));
        let mut operation = Operation {
            id: step.engine.ids.next(),
            purpose,
            initiator: Initiator { automated: by.is_none(), username: by.cloned() },
            commands: command.iter().map(|command| command.id.clone()).collect(),
            revision: state.lookup.as_ref().and_then(|lookup| lookup.resolution.commit.clone().ok()),
            cluster: found.map(|found| found.cluster.clone()),
            render: found.map(|found| found.render.clone()).unwrap_or_default(),
            intent: found.map(|found| found.intent.clone()).unwrap_or_default(),
            complete: plan.as_ref().is_some_and(|plan| plan.complete),
            retry_count,
            started_at: now,
            deadline: now + self.app.sync_timeout,
            snapshot: state.snapshot.as_ref().map(|snapshot| snapshot.blob.clone()),
            tasks: None,
            stage: Stage::Working,
        };
        let Some((found, plan)) = found.zip(plan) else {
            let failure = state.attempt.as_ref().and_then(|attempt| attempt.failure.as_ref());
            let outcome =
                Outcome::failure(Reason::ComparisonFailed, failure.map_or("", |failure| &failure.fault().message));
            self.record.state.operation = Some(operation);
            return self.cut_short(outcome).await;
        };
        // Recorded first: a crash after applying would otherwise leave an object that no later sync knows to prune.
        for task in plan.tasks.iter().filter(|task| matches!(task.action, Action::Apply { .. })) {
            let exists = self.memory.get(&task.key).is_some_and(|resource| resource.live != Live::Absent);
            let uid = self.record.inventory.get(&found.cluster, &task.key).and_then(|entry| entry.uid.clone());
            let entry = Entry { api_version: task.api_version.clone(), uid: uid.filter(|_| exists), recorded_at: now };
            self.record.inventory.record(&found.cluster, &task.key, entry);
        }
        operation.tasks = Some(step.store.put_blob(step.subject, &plan.tasks, None).await?);
        self.record.state.automation.started(&operation);
        self.record.state.operation = Some(operation);
        self.record.checkpoint(step).await
    }
}

enum Decision {
    Answer(Answer),
    Start(Purpose),
    Joined,
    Queue,
}
