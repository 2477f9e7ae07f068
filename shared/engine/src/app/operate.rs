//! Advancing the running operation, until it ends, must wait, or the step's time is up.

use std::{collections::BTreeSet, time::Duration};

use coracle_core::{
    object::{Desired, is_crd},
    records::{Entry, Snapshot},
    sync::{Move, Operation, Outcome, Progress, Purpose, Stage, Task, next_move},
};
use coracle_protocol::{ClusterKey, Fault, HistoryEntry, Reason, Source};
use coracle_store::{StoreError, Write, slots};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};

use super::{
    AppStep,
    write::{Effect, Writer},
};
use crate::{StepError, access::table_fault, step::FAN_OUT};

/// Between two batches the step looks at the time, and at whether the app's definition has changed.
const BATCH: usize = 128;
const SAVE_EVERY: Duration = Duration::from_secs(5);
/// Most waits are over in a moment, so a step that has just made progress looks again after each of these.
const PATIENCE_MILLIS: [u64; 6] = [25, 50, 100, 200, 400, 800];
const HISTORY_KEPT: Duration = Duration::from_hours(90 * 24);

/// An operation, opened.
struct Run {
    operation: Operation,
    cluster: ClusterKey,
    /// `None` when the app is being deleted.
    snapshot: Option<Snapshot>,
    desired: Desired,
    tasks: Vec<Task>,
}

impl AppStep<'_> {
    /// Says whether it did anything that the last comparison does not know of.
    pub(super) async fn advance(&mut self) -> Result<bool, StepError> {
        let Some(operation) = self.record.state.running().cloned() else { return Ok(false) };
        let mut run = match self.open(operation).await {
            Ok(run) => run,
            Err(fault) if fault.passing => {
                let now = self.step.now();
                self.record.state.operation.iter_mut().for_each(|operation| operation.wait(&fault.message, true, now));
                return Ok(false);
            }
            Err(fault) => {
                let outcome = Outcome { passing: true, ..Outcome::failure(Reason::ApplyFailed, &fault.message) };
                return Ok(self.record.end_operation(self.step, outcome).map(|()| false)?);
            }
        };
        let before = run.tasks.clone();
        let outcome = self.drive(&mut run).await?;
        self.keep(&mut run).await?;
        if let Some(outcome) = outcome {
            self.record.end_operation(self.step, outcome)?;
            self.add_history(run.snapshot.map(|snapshot| snapshot.source))?;
        }
        Ok(run.tasks != before)
    }

    async fn open(&mut self, operation: Operation) -> Result<Run, Fault> {
        let (store, owner, keys) = (self.step.store, self.step.subject, self.step.keys.map_err(Fault::clone)?);
        let cluster = operation.cluster.clone().ok_or_else(|| Fault::lasting("the operation has no cluster"))?;
        self.session(&cluster).await?;
        let snapshot = match (&operation.snapshot, &self.rendered) {
            (Some(blob), Some(rendered)) if blob.checksum == rendered.checksum => Some(rendered.snapshot.clone()),
            (Some(blob), _) => Some(store.sealed(owner, blob, keys).await.map_err(table_fault)?),
            (None, _) => None,
        };
        let discovery = &self.open_session()?.discovery;
        let desired = snapshot.as_ref().map(|snapshot| snapshot.desired(discovery)).transpose()?.unwrap_or_default();
        let tasks = store.blob_or_default(owner, operation.tasks.as_ref()).await.map_err(table_fault)?;
        Ok(Run { operation, cluster, snapshot, desired, tasks })
    }

    /// Puts the run back in the state, to go with the next save.
    async fn keep(&mut self, run: &mut Run) -> Result<(), StoreError> {
        let tasks = self.step.store.put_blob(self.step.subject, &run.tasks, run.operation.tasks.as_ref()).await?;
        run.operation.tasks = Some(tasks);
        self.record.state.operation = Some(run.operation.clone());
        Ok(())
    }

    async fn drive(&mut self, run: &mut Run) -> Result<Option<Outcome>, StepError> {
        let step = self.step;
        let (mut visited, mut saved_at) = (BTreeSet::new(), step.now());
        let mut patience = [].iter();
        loop {
            let batch = match next_move(&run.tasks, &visited) {
                _ if step.now() >= run.operation.deadline => return Ok(run.operation.timed_out(step.now())),
                Move::End(outcome) => return Ok(Some(outcome)),
                Move::Wait { on, retrying } => {
                    run.operation.wait(&on, retrying, step.now());
                    let Some(millis) = patience.next().filter(|_| !step.time_left().is_zero()) else { return Ok(None) };
                    tokio::time::sleep(Duration::from_millis(*millis)).await;
                    if retrying {
                        self.rediscover(&run.cluster).await;
                    }
                    visited.clear();
                    continue;
                }
                Move::Write(_) | Move::Check(_) if step.time_left().is_zero() => return Ok(None),
                Move::Write(_) if self.redefined().await? => return Ok(None),
                Move::Write(batch) | Move::Check(batch) => batch.into_iter().take(BATCH).collect::<Vec<_>>(),
            };
            visited.extend(&batch);
            if self.work(run, &batch).await? {
                (run.operation.stage, patience) = (Stage::Working, PATIENCE_MILLIS.iter());
            }
            if step.now().since(saved_at) >= SAVE_EVERY {
                self.keep(run).await?;
                self.record.checkpoint(step).await?;
                saved_at = step.now();
            }
        }
    }

    /// A changed definition may stop this operation, and the wake-up that came with it is waiting for this step to end.
    async fn redefined(&self) -> Result<bool, StoreError> {
        let current = self.step.store.get(&slots::apps().slot(&self.app.name)).await?;
        Ok(current.is_none_or(|current| current.version != self.definition.version))
    }

    /// Writes or checks each task of a batch, and says whether any got further.
    async fn work(&mut self, run: &mut Run, batch: &[usize]) -> Result<bool, StepError> {
        let Ok(session) = self.open_session() else { return Ok(false) };
        let writer = Writer {
            observer: super::observe::Observer { step: self.step, session, hasher: self.hasher, app: self.app },
            inventory: &self.record.inventory,
            desired: &run.desired,
            options: run.snapshot.as_ref().map_or(&self.app.options, |snapshot| &snapshot.options),
            operation: &run.operation,
        };
        let tasks = batch.iter().filter_map(|index| Some((*index, run.tasks.get(*index)?)));
        let jobs: Vec<_> = tasks
            .map(|(index, task)| writer.work(task).map(move |done| done.map(|done| (index, done))).boxed())
            .collect();
        let effects: Vec<_> = stream::iter(jobs).buffer_unordered(FAN_OUT).try_collect().await?;

        let (mut further, mut new_kinds) = (false, false);
        for (index, Effect { task, written }) in effects {
            if let Some(resource) = written {
                let uid = resource.present().map(|live| live.uid.clone());
                let entry = Entry { api_version: resource.api_version.clone(), uid, recorded_at: self.step.now() };
                self.record.inventory.record(&run.cluster, &resource.key, entry);
                self.memory.insert(resource.key.clone(), resource);
            }
            let Some(slot) = run.tasks.get_mut(index) else { continue };
            further |= std::mem::discriminant(&slot.progress) != std::mem::discriminant(&task.progress);
            new_kinds |= is_crd(&task.key) && matches!(task.progress, Progress::Done(_));
            *slot = task;
        }
        if new_kinds {
            self.rediscover(&run.cluster).await;
        }
        Ok(further)
    }

    /// If this fails, a task that needs a new kind says that it is not served, and is tried again.
    async fn rediscover(&mut self, cluster: &ClusterKey) {
        if let Ok(session) = self.session(cluster).await
            && let Ok(discovery) = session.cluster.discover().await
        {
            session.discovery = discovery;
        }
    }

    fn add_history(&mut self, source: Option<Source>) -> Result<(), StoreError> {
        let state = &mut self.record.state;
        if let Some(Operation {
            purpose: Purpose::Sync { .. },
            revision: Some(revision),
            stage,
            started_at,
            initiator,
            ..
        }) = &state.operation
            && let (Stage::Ended { at, outcome: Outcome { reason: None, .. } }, Some(source)) = (stage, source)
        {
            let (id, revision, initiated_by) = (state.next_history_id, revision.clone(), initiator.clone());
            let entry =
                HistoryEntry { id, revision, deploy_started_at: *started_at, deployed_at: *at, source, initiated_by };
            let write = Write::put(&slots::history_entry(&self.app.name, id), &entry)?;
            self.record.pending.push(write.expires(*at + HISTORY_KEPT));
            state.next_history_id += 1;
        }
        Ok(())
    }
}
