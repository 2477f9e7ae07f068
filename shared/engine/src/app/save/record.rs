//! An app's state with its blobs, and the writes that must be saved in the same transaction.

use std::time::Duration;

use coracle_core::{
    app::{AppState, Request, requeue, signal},
    diff::{ClusterSubscription, Comparison, StatedFields},
    k8s::object::hook::mark,
    spec::{AppDefinition, Pause, owner},
    sync::{IN_DOUBT_WINDOW, Inventory, Outcome, PendingHookCleanup, maybe_in_flight},
    util::HoldsBlobs,
};
use coracle_protocol::{AppName, ClusterKey, Fault, Priority, Reason, Subject, Timestamp};
use coracle_store::{StoreError, Stored, Write, keys, wanted_index_writes};

use super::{commit_status, log};
use crate::{
    StepError,
    notify::PendingEvents,
    step::{CLOCK_SKEW, MAX_MESSAGE_DELAY, Requeue, Save, Step, blobs_of},
};

pub(in crate::app) const CLUSTER_REPLACED: &str = "the cluster has been replaced";
/// Until a step has run this long, its saves leave the waiters for its end. Most steps end sooner, and most waiters
/// wait for the operation's end.
const WAITERS_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum WakeOwner {
    No,
    /// A parent acts on an app's readiness. An ApplicationSet does so only for a rollout.
    IfReadinessChanges,
    Yes,
}

#[expect(clippy::struct_excessive_bools, reason = "the flags are independent of each other")]
pub(in crate::app) struct AppRecord {
    pub(super) name: AppName,
    opened_at: Timestamp,
    /// The state as the table has it.
    saved: Option<Stored<AppState>>,
    /// The due time that the last step stored, if that is near enough to have had a message.
    earlier_due: Option<Timestamp>,
    pub(in crate::app) state: AppState,
    pub(in crate::app) inventory: Inventory,
    /// Why the inventory could not be read. Nothing is synced without it, and it is not overwritten.
    pub(in crate::app) inventory_error: Option<Fault>,
    /// `None` if the state has no record of stated fields yet.
    pub(in crate::app) stated: Option<StatedFields>,
    pub(in crate::app) pending_hooks: Vec<PendingHookCleanup>,
    /// Whether the pending hooks are only those that a late write may yet create.
    pub(in crate::app) are_hooks_cleaned_up: bool,
    /// Writes that go into the next save's transaction, so they happen only if that save succeeds.
    pub(in crate::app) pending: Vec<Write>,
    pub(in crate::app) syncs_only_on_request: bool,
    /// The set that each save must tell, because its rollout reads only the apps that have changed.
    set_to_tell: Option<AppName>,
    /// The app's parent or set, which is woken at the end of a step that changed something that it acts on.
    owner: Option<Subject>,
    wakes_owner: WakeOwner,
    /// Whether a save has changed the app's readiness since its waiters were last woken.
    wakes_waiters: bool,
    /// Whether the step has a reason to expect the app in the index of unsettled apps.
    pub(in crate::app) may_be_indexed: bool,
    events: PendingEvents,
}

impl AppRecord {
    pub(in crate::app) async fn open(
        step: &Step<'_>,
        name: &AppName,
        saved: Option<Stored<AppState>>,
    ) -> Result<Self, StoreError> {
        let Step { store, subject, .. } = step;
        let mut state = saved.as_ref().map(|saved| saved.value.clone()).unwrap_or_default();
        let events = PendingEvents::open(&mut state, saved.is_none(), step.now());
        Box::pin(step.reseal(&mut state)).await?;
        let required = futures_util::future::try_join(
            store.blob_or_default(subject, state.inventory.as_ref()),
            store.blob_or_default(subject, state.pending_hooks.as_ref()),
        );
        let (required, stated) = futures_util::join!(required, store.blob_or_default(subject, state.stated.as_ref()));
        let stated = match stated {
            // Each object still shows what Coracle last applied to it. The damaged blob must not be reused.
            Err(StoreError::Unreadable { .. }) => state.stated.take().map(|_| StatedFields::default()),
            stated => Some(stated?).filter(|_| state.stated.is_some()),
        };
        let ((inventory, pending_hooks), inventory_error) = match required {
            Err(error @ StoreError::Unreadable { .. }) => {
                let remedy = "delete the app with `--cascade=false`, and apply it again";
                (Default::default(), Some(Fault::permanent(format!("{error}; {remedy}"))))
            }
            required => (required?, None),
        };
        let mut record = Self {
            name: name.clone(),
            opened_at: step.now(),
            earlier_due: saved
                .as_ref()
                .and_then(|saved| saved.due)
                .filter(|due| due.since(step.now()) <= MAX_MESSAGE_DELAY),
            saved,
            state,
            inventory,
            inventory_error,
            stated,
            pending_hooks,
            are_hooks_cleaned_up: false,
            pending: Vec::new(),
            syncs_only_on_request: false,
            set_to_tell: None,
            owner: None,
            wakes_owner: WakeOwner::No,
            // A step that ended early may have saved a change without waking them.
            wakes_waiters: step.lease.crash_loop.is_some(),
            may_be_indexed: step.lease.crash_loop.is_some(),
            events,
        };
        record.inventory.expire_in_doubt_writes(step.now());
        if step.lease.crash_loop.is_some() && record.inventory_error.is_none() {
            record.mark_last_step_in_doubt(step).await?;
        }
        Ok(record)
    }

    /// The last worker may only be frozen, with any of its operation's remaining writes in flight.
    async fn mark_last_step_in_doubt(&mut self, step: &Step<'_>) -> Result<(), StoreError> {
        let now = step.now();
        self.state.drop_read_progress();
        let Some(operation) = self
            .state
            .operation
            .as_mut()
            .filter(|operation| operation.may_be_writing(now))
        else {
            return Ok(());
        };
        let tasks = step.store.tasks(step.subject, operation).await?;
        for task in maybe_in_flight(&tasks) {
            self.inventory.mark_in_doubt(operation, task, now);
            operation.mark_in_doubt(task, now);
            // After `terminate-op`, the operation's hooks are already pending.
            let mark = mark(&operation.id, task.phase);
            for hook in self
                .pending_hooks
                .iter_mut()
                .filter(|hook| task.is_hook() && hook.mark == mark)
            {
                hook.until = Some(now + IN_DOUBT_WINDOW);
            }
        }
        Ok(())
    }

    /// Records who is notified of the app's changes: its notification subscribers and its owner.
    pub(in crate::app) fn set_recipients(
        &mut self,
        step: &Step<'_>,
        definition: &AppDefinition,
        pause: Option<&Pause>,
        inbox: &[Stored<Request>],
    ) {
        self.events.about(definition, pause);
        let owner = owner::owner(definition).and_then(|(kind, name)| kind.subject(&name));
        self.owner = owner.filter(|owner| owner != step.subject);
        let is_in_rollout = definition.provenance.rollout.is_some();
        let concerns_owner = |request: &Stored<Request>| match request.value {
            // Changing a definition, pausing and resuming each leave such a request.
            Request::Recheck => true,
            // An earlier step, from before the app joined the rollout, may have changed its readiness.
            Request::Generated => is_in_rollout,
            Request::Command(_) | Request::Reappeared(..) => false,
        };
        if inbox.iter().any(concerns_owner) {
            self.wakes_owner = WakeOwner::Yes;
        } else if is_in_rollout || matches!(self.owner, Some(Subject::App(_))) {
            self.wakes_owner = WakeOwner::IfReadinessChanges;
        }
        // The set must also undo an edit to an app that no step of its rollout selects.
        if let Some(Subject::Set(set)) = &self.owner
            && (is_in_rollout || self.wakes_owner == WakeOwner::Yes)
        {
            self.set_to_tell = Some(set.clone());
        }
    }

    /// Forgets all that the app knew of a cluster that has been replaced, so that it syncs as for the first time.
    pub(in crate::app) async fn forget_cluster(
        &mut self,
        step: &Step<'_>,
        cluster: &ClusterKey,
    ) -> Result<(), StoreError> {
        self.end_operation(step, Outcome::failure(Reason::Superseded, CLUSTER_REPLACED))
            .await?;
        self.inventory.forget_cluster(cluster);
        self.pending_hooks.retain(|hook| hook.cluster != *cluster);
        self.stated = Some(StatedFields::default());
        self.state.automation.start_afresh();
        self.state.comparison = None;
        self.state.checkpoint = None;
        self.state.deployed = None;
        Ok(())
    }

    /// Whether the next save's transaction can take one more request from the inbox.
    pub(in crate::app) fn has_room_for_request(&self) -> bool {
        let saved = self.saved.as_ref().map(|saved| &saved.value);
        self.state.has_room_for_request(saved, self.pending.len())
    }

    /// Ends the running operation, if there is one, and answers the commands that wait for it.
    pub(in crate::app) async fn end_operation(&mut self, step: &Step<'_>, outcome: Outcome) -> Result<(), StoreError> {
        let tasks = match self.state.running().filter(|operation| operation.has_hooks) {
            Some(operation) => step.store.tasks(step.subject, operation).await?,
            None => Vec::new(),
        };
        let Some(operation) = self
            .state
            .end_operation(&tasks, outcome, &mut self.pending_hooks, step.now())
        else {
            return Ok(());
        };
        self.are_hooks_cleaned_up = false;
        self.pending.extend(step.store.answers(&self.name, operation)?);
        self.events.operation_ended(&mut self.state, step.now());
        Ok(())
    }

    /// The version of the state as this step last read or saved it. `terminate-op` changes it without the lease.
    pub(in crate::app) fn saved_version(&self) -> Option<&str> {
        self.saved.as_ref().map(|saved| saved.version.as_str())
    }

    /// Saves in the middle of a step.
    pub(in crate::app) async fn save_progress(&mut self, step: &Step<'_>) -> Result<(), StepError> {
        let (write, wake) = self.prepare(step).await?;
        let due = self.before_status_deadline(step.now() + step.settings.lease, step.now());
        self.commit(step, write, Requeue::by_sweep(due).waking(Priority::Scheduled, wake))
            .await?;
        if step.now().since(self.opened_at) >= WAITERS_DELAY {
            self.wake_waiters(step).await;
        }
        Ok(())
    }

    /// Saves at the end of a step, and asks for the next one at `due` or sooner.
    pub(super) async fn finish(&mut self, step: &Step<'_>, mut due: Timestamp) -> Result<(), StepError> {
        if !self.pending_hooks.is_empty() {
            let is_urgent = !self.are_hooks_cleaned_up && step.crash_backoff.is_none();
            due = due.min(requeue::hook_cleanup_due(is_urgent, step.settings, step.now()));
        }
        let (write, wake) = self.prepare(step).await?;
        let due = self.before_status_deadline(due, step.now());
        let priority = requeue::priority(&self.state);
        self.note_readiness_for_owner();
        let owner = self.owner.clone().filter(|_| self.wakes_owner == WakeOwner::Yes);
        let requeue = Requeue::at(Some(due), priority, self.earlier_due, step.now());
        self.commit(
            step,
            write,
            requeue.waking(Priority::Scheduled, wake).waking(priority, owner),
        )
        .await?;
        self.wake_waiters(step).await;
        Ok(())
    }

    /// Deletes the state.
    pub(super) async fn delete(&mut self, step: &Step<'_>) -> Result<(), StepError> {
        let mut wake = self.add_events(step, true).await?;
        let reports = self
            .state
            .reported
            .abandon(&self.name, "The app was deleted", step.now());
        wake.extend(step.record_reports(&reports, &mut self.pending)?);
        let last = std::mem::take(&mut self.state);
        let before = self.saved.as_ref().map(|saved| saved.value.clone());
        let requeue = Requeue::default()
            .waking(Priority::Scheduled, wake)
            .waking(Priority::Urgent, self.owner.clone());
        self.commit(step, Write::delete(&keys::app_states().item(&self.name)), requeue)
            .await?;
        log::changes(&self.name, before.as_ref(), &last, step.now());
        self.wake_waiters(step).await;
        Ok(())
    }

    async fn wake_waiters(&mut self, step: &Step<'_>) {
        if std::mem::take(&mut self.wakes_waiters) {
            step.wake_waiters().await;
        }
    }

    /// Returns `due`, or a pending commit status's deadline if that is earlier, because a step must run then to mark
    /// the status as failed.
    fn before_status_deadline(&self, due: Timestamp, now: Timestamp) -> Timestamp {
        self.state
            .reported
            .deadline()
            .filter(|deadline| *deadline > now)
            .map_or(due, |deadline| deadline.min(due))
    }

    /// Whether the time that the last step stored for this one has come.
    pub(in crate::app) fn is_due(&self, now: Timestamp) -> bool {
        self.earlier_due.is_some_and(|due| due <= now + CLOCK_SKEW)
    }

    /// Ends a step that has done nothing, and makes sure that another runs by `until`.
    pub(in crate::app) async fn postpone(&mut self, step: &Step<'_>, until: Timestamp) -> Result<(), StepError> {
        if self.earlier_due.is_some_and(|due| due <= until) {
            return Ok(());
        }
        self.finish(step, until).await
    }

    fn note_readiness_for_owner(&mut self) {
        if self.wakes_owner == WakeOwner::IfReadinessChanges && self.has_readiness_changed() {
            self.wakes_owner = WakeOwner::Yes;
        }
    }

    fn has_readiness_changed(&self) -> bool {
        self.saved.as_ref().map(|saved| signal(&saved.value)) != Some(signal(&self.state))
    }

    /// Writes the blobs, and adds the notifications and commit statuses to the pending writes.
    /// Returns the write of the state, and the subjects that deliver those.
    async fn prepare(&mut self, step: &Step<'_>) -> Result<(Write, Vec<Subject>), StoreError> {
        let mut wake = self.add_events(step, false).await?;
        let statuses = commit_status::record(
            step,
            &self.name,
            &mut self.state,
            self.syncs_only_on_request,
            &mut self.pending,
        );
        wake.extend(Box::pin(statuses).await?);
        if self.inventory_error.is_none() {
            self.put_blobs(step).await?;
        }
        Ok((Write::put(&keys::app_states().item(&self.name), &self.state)?, wake))
    }

    async fn add_events(&mut self, step: &Step<'_>, is_deleted: bool) -> Result<Vec<Subject>, StoreError> {
        let Some(batch) = Box::pin(self.events.take(step, &mut self.state, is_deleted)).await? else {
            return Ok(Vec::new());
        };
        self.pending.push(batch);
        Ok(vec![Subject::EventBatches])
    }

    async fn commit(&mut self, step: &Step<'_>, write: Write, requeue: Requeue) -> Result<(), StepError> {
        let mut writes = std::mem::take(&mut self.pending);
        let before = self.saved.as_ref().map(|saved| &saved.value);
        let subscribed = before.map(AppState::following).unwrap_or_default();
        let repoll = self.state.needs_repoll(&subscribed);
        let rechecked = step.follow(subscribed, self.state.following(), &repoll, &mut writes)?;
        self.subscribe_to_cluster(step, &mut writes)?;
        let cluster_of = |state: &AppState| state.comparison.as_ref().map(|one| one.cluster.clone());
        if before.and_then(cluster_of) != cluster_of(&self.state) {
            Box::pin(step.store.mark_new_subscription(&self.name, &self.state)).await?;
        }
        writes.extend(wanted_index_writes(&self.name, before, &self.state)?);
        let due = requeue.due();
        // Only the save that deletes the state has no due time.
        if due.is_some() && self.state.becomes_unsettled(before) {
            writes.push(Write::put(&keys::unsettled(&self.name), &None)?);
            self.may_be_indexed = true;
        }
        if let Some(set) = &self.set_to_tell {
            writes.push(step.store.rollout_change(set, &self.name)?);
        }
        let save = Save {
            state: Some(write.if_unchanged(self.saved.as_ref())),
            writes,
            old_blobs: blobs_of(before),
            new_blobs: self.state.locations(),
            requeue,
        };
        let version = step.save(save).await?;
        let followed: Vec<_> = self.state.followed().collect();
        Box::pin(step.wake_repositories(rechecked, followed)).await;
        log::changes(&self.name, before, &self.state, step.now());
        self.note_readiness_for_owner();
        self.wakes_waiters |= self.has_readiness_changed();
        self.saved = due.map(|_| Stored {
            key: self.name.to_string(),
            value: self.state.clone(),
            version,
            due,
        });
        Ok(())
    }

    async fn put_blobs(&mut self, step: &Step<'_>) -> Result<(), StoreError> {
        let Step { store, subject, .. } = step;
        let state = &mut self.state;
        state.inventory = Some(
            store
                .put_blob(subject, &self.inventory, state.inventory.as_ref())
                .await?,
        );
        if let Some(stated) = &self.stated {
            state.stated = Some(store.put_blob(subject, stated, state.stated.as_ref()).await?);
        }
        state.pending_hooks = match self.pending_hooks.as_slice() {
            [] => None,
            _ => Some(
                store
                    .put_blob(subject, &self.pending_hooks, state.pending_hooks.as_ref())
                    .await?,
            ),
        };
        if !self.inventory.has_in_doubt_writes() {
            state.deployed = None;
        }
        Ok(())
    }

    /// Tells the cluster's drift check which objects the app has. The subscription stays while the app cannot be
    /// compared, so that no other app prunes those objects.
    fn subscribe_to_cluster(&self, step: &Step<'_>, writes: &mut Vec<Write>) -> Result<(), StoreError> {
        let item_key = |comparison: &Comparison| keys::cluster_subscription(&comparison.cluster, &self.name);
        let before = self.saved.as_ref().and_then(|saved| saved.value.comparison.as_ref());
        let after = self.state.comparison.as_ref();
        let in_same_cluster = before.filter(|before| after.is_some_and(|after| after.cluster == before.cluster));
        if let Some(before) = before.filter(|_| in_same_cluster.is_none()) {
            writes.push(Write::delete(&item_key(before)));
        }
        let Some(after) = after else { return Ok(()) };
        if in_same_cluster.is_none_or(|before| before.seen.location != after.seen.location) {
            let subscription = ClusterSubscription {
                app: self.name.clone(),
                seen: after.seen.clone(),
            };
            writes.push(Write::put(&item_key(after), &subscription)?);
        }
        if in_same_cluster.is_none() {
            writes.push(step.store.recheck(&Subject::Cluster(after.cluster.clone()))?);
        }
        Ok(())
    }

    pub(super) async fn collect_garbage(&self, step: &Step<'_>) -> Result<(), StepError> {
        Ok(step
            .store
            .collect_garbage(step.subject, &self.state.locations(), self.opened_at)
            .await?)
    }
}
