//! An app's step: compare, decide, advance the operation, save.

mod commands;
mod compare;
mod observe;
mod operate;
mod record;
mod render;
mod write;

use std::{collections::BTreeMap, time::Duration};

use coracle_core::{
    Digest, Hasher,
    comparison::Resource,
    definition::App,
    object::Desired,
    records::{AppDefinition, Failure, Request},
    schedule::app_due,
    sync::Next,
};
use coracle_protocol::{AppName, ClusterKey, Fault, ObjectKey};
use coracle_store::{Stored, slots};

use self::{compare::Depth, record::Record, render::Rendered};
use crate::{StepError, session::Session, step::Step};

/// Between one operation and the next that automation starts, so that nothing can make it spin.
const PAUSE_BETWEEN_OPERATIONS: Duration = Duration::from_secs(1);

struct AppStep<'a> {
    step: &'a Step<'a>,
    hasher: &'a Hasher,
    definition: &'a Stored<AppDefinition>,
    app: &'a App,
    record: &'a mut Record,
    /// A cluster is dialled once in a step, whether or not it answers.
    session: Option<(ClusterKey, Result<Session, Fault>)>,
    /// What is known of each object, from the last comparison and from this step's own writes.
    memory: BTreeMap<ObjectKey, Resource>,
    rendered: Option<Rendered>,
    /// This step's comparison, if it succeeded.
    found: Option<Found>,
}

struct Found {
    cluster: ClusterKey,
    desired: Desired,
    resources: Vec<Resource>,
    render: Digest,
    intent: Digest,
}

pub(crate) async fn run(step: &Step<'_>, name: &AppName) -> Result<(), StepError> {
    // The inbox is read first: whatever a request in it refers to was written before it.
    let inbox = step.inbox().await?;
    let slot = slots::apps().slot(name);
    let (definition, mut record) = futures_util::try_join!(step.store.get(&slot), Record::open(step, name))?;
    let Some(definition) = definition else { return record.purge(step, None, &inbox).await };
    if definition.value.deletion.as_ref().is_some_and(|deletion| !deletion.cascade || record.inventory.is_empty()) {
        return record.purge(step, Some(&definition), &inbox).await;
    }

    let app = App::read(&definition.value.manifest, &step.engine.settings, &mut Vec::new());
    let (app, keys) = match (app, step.keys) {
        (Ok(app), Ok(keys)) => (app, keys),
        (Err(errors), _) => {
            return stall(
                step,
                &definition.value,
                record,
                &inbox,
                Failure::InvalidSpec(Fault::lasting(errors.join("; "))),
            )
            .await;
        }
        (_, Err(fault)) => return stall(step, &definition.value, record, &inbox, fault.clone().into()).await,
    };
    let (memory, session, rendered, found) = (BTreeMap::new(), None, None, None);
    let (definition, app, record) = (&definition, &app, &mut record);
    AppStep { step, hasher: keys.hasher(), definition, app, record, session, memory, rendered, found }.run(&inbox).await
}

/// Nothing can be compared or applied. The status and every command are told why.
async fn stall(
    step: &Step<'_>,
    definition: &AppDefinition,
    mut record: Record,
    inbox: &[Stored<Request>],
    failure: Failure,
) -> Result<(), StepError> {
    record.refuse_all(step, inbox, &failure.fault().message)?;
    if let Some(outcome) = record.state.running().and_then(|operation| operation.timed_out(step.now())) {
        record.end_operation(step, outcome)?;
    }
    record.attempted(definition, step.now(), Some(failure));
    let due = app_due(&record.state, None, &step.engine.settings, step.now());
    record.finish(step, due.max(step.now() + PAUSE_BETWEEN_OPERATIONS)).await
}

impl AppStep<'_> {
    fn deleting(&self) -> bool {
        self.definition.value.deletion.is_some()
    }

    async fn run(mut self, inbox: &[Stored<Request>]) -> Result<(), StepError> {
        let step = self.step;
        let depth = Depth::new(inbox, &self.record.state, step.now());
        self.recall(depth).await;
        self.compare(depth).await;
        self.interrupt().await?;
        let queued = self.take_requests(inbox).await?;
        if let Next::Start { purpose, retry_count } = self.automation() {
            self.start(purpose, retry_count, None).await?;
        }
        if self.advance().await? {
            // Saved together with the operation's end, so that whoever sees that also sees its effect.
            self.compare(Depth::Usual).await;
        }
        if self.deleting() && self.record.state.running().is_none() && self.nothing_left_to_delete() {
            return self.record.purge(step, Some(self.definition), &[]).await;
        }

        let now = step.now();
        let next = match self.automation() {
            _ if queued && self.record.state.running().is_none() => Some(now),
            Next::Start { .. } => Some(now + PAUSE_BETWEEN_OPERATIONS),
            Next::At(due) => Some(due),
            Next::Nothing => None,
        };
        self.record.finish(step, app_due(&self.record.state, next, &step.engine.settings, now)).await?;
        if depth == Depth::Daily {
            self.record.collect_garbage(step).await?;
        }
        Ok(())
    }

    async fn session(&mut self, cluster: &ClusterKey) -> Result<&mut Session, Fault> {
        let kept = self.session.take().filter(|(key, _)| key == cluster);
        let session = match kept {
            Some(kept) => kept,
            None => (cluster.clone(), self.step.connect(cluster).await),
        };
        self.session.insert(session).1.as_mut().map_err(|fault| fault.clone())
    }

    /// The session that [`Self::session`] last gave.
    fn open_session(&self) -> Result<&Session, Fault> {
        let (_, session) = self.session.as_ref().ok_or_else(|| Fault::passing("no cluster has been dialled"))?;
        session.as_ref().map_err(Fault::clone)
    }
}
