//! Finds notification events by comparing an app's state with what has already been notified.

use std::{collections::BTreeSet, mem, time::Duration};

use coracle_protocol::{ConditionType, HealthStatus, Revision, SyncStatus, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AppState, Event, PinCause, Trigger};
use crate::{
    Digest, Hasher,
    diff::{SnapshotRef, Summary},
    sync::{Operation, Outcome},
};

/// What has been notified. It is kept even with no subscribers, so that a new subscriber gets only new events.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NotifiedState {
    /// The time of the last event. Event times always increase, even if the workers' clocks disagree.
    at: Timestamp,
    /// The last operation's id, and whether it had ended.
    operation: Option<(String, bool)>,
    /// The revision and render of a sync that has yet to be seen Synced and Healthy.
    awaited: Option<(Option<Revision>, Digest)>,
    /// The digest of the revision and render inputs of the last `on-deployed` event.
    deployed: Option<Digest>,
    /// The render that the cluster matched, unless a sync has run since. A difference from this render is drift.
    synced: Option<Digest>,
    /// The intent whose sync failed, until the app recovers.
    failed: Option<Digest>,
    /// The render that is Degraded.
    degraded: Option<Digest>,
    drifted: bool,
    held: Option<Digest>,
    /// Every problem since the last recovery.
    troubles: BTreeSet<Trigger>,
}

impl AppState {
    /// Returns the operation's new events. Call it when an operation ends, as another may replace it before the save.
    pub fn operation_events(&mut self, now: Timestamp) -> Vec<Event> {
        self.collect_events(now, |notified, state, events| notified.operations(state, now, events))
    }

    pub fn events(&mut self, now: Timestamp) -> Vec<Event> {
        self.collect_events(now, |notified, state, events| {
            notified.operations(state, now, events);
            notified.status_changes(state, now, events);
        })
    }

    /// Returns the event for the app's creation or deletion.
    pub fn announce(&mut self, trigger: Trigger, now: Timestamp) -> Vec<Event> {
        self.collect_events(now, |_, state, events| {
            events.push(Event::new(trigger, now, state.revision(), ""));
        })
    }

    fn collect_events(
        &mut self,
        now: Timestamp,
        find: impl FnOnce(&mut NotifiedState, &Self, &mut Vec<Event>),
    ) -> Vec<Event> {
        let mut notified = mem::take(&mut self.notified);
        let mut events = Vec::new();
        find(&mut notified, self, &mut events);
        for event in &mut events {
            notified.at = now.max(notified.at + Duration::from_millis(1));
            event.at = notified.at;
        }
        self.notified = notified;
        events
    }
}

impl NotifiedState {
    /// Returns the worst problem that has not ended.
    pub(crate) fn trouble(&self) -> Option<Trigger> {
        if self.failed.is_some() {
            Some(Trigger::SyncFailed)
        } else if self.degraded.is_some() {
            Some(Trigger::Degraded)
        } else {
            self.drifted.then_some(Trigger::Drifted)
        }
    }

    fn operations(&mut self, state: &AppState, now: Timestamp, events: &mut Vec<Event>) {
        let Some(operation) = state.operation.as_ref().filter(|operation| !operation.flags.dry_run) else {
            return;
        };
        let before = self
            .operation
            .replace((operation.id.clone(), operation.outcome().is_some()));
        let had_ended = before.filter(|(id, _)| *id == operation.id).map(|(_, ended)| ended);
        let is_sync = operation.kind.is_sync() && !operation.flags.repairs_late_write;
        // A comparison made before the sync's writes may have been saved while the sync ran.
        self.synced.take_if(|_| is_sync && had_ended != Some(true));
        if is_sync && had_ended.is_none() && operation.flags.is_whole() {
            self.awaited =
                (!operation.flags.revision_override).then(|| (operation.revision.clone(), operation.render.clone()));
        }
        let mut emit = |trigger, detail: &str| {
            let event = Event::new(trigger, now, operation.revision.clone(), detail);
            events.push(Event {
                operation: Some(operation.state(&[], now)),
                ..event
            });
        };
        match operation.outcome() {
            None if is_sync && had_ended.is_none() && operation.retry_count == 0 => emit(Trigger::SyncRunning, ""),
            Some(outcome) if had_ended != Some(true) => match outcome.reason {
                None if is_sync => {
                    emit(Trigger::SyncSucceeded, outcome.warning.as_deref().unwrap_or_default());
                    self.deployed
                        .take_if(|_| operation.flags.revision_override && operation.flags.is_whole());
                    let pin = state
                        .automation
                        .pin
                        .as_ref()
                        .filter(|_| operation.flags.revision_override);
                    if let Some(pin) = pin.filter(|pin| matches!(pin.cause, PinCause::Rollback | PinCause::Automatic)) {
                        emit(Trigger::RolledBack, &pin.why);
                    }
                }
                Some(_) if self.is_new_failure(state, operation, outcome) => {
                    emit(Trigger::SyncFailed, &outcome.message);
                }
                _ => {}
            },
            _ => {}
        }
    }

    /// Whether to notify a failure. Automatic retries of one intent count once, and a superseded sync does not count.
    fn is_new_failure(&mut self, state: &AppState, operation: &Operation, outcome: &Outcome) -> bool {
        if outcome.is_interruption() {
            return false;
        }
        let is_repeat = self.failed.as_ref() == Some(&operation.intent) && operation.is_automatic();
        if state.automation.failure().is_some() {
            self.failed = Some(operation.intent.clone());
            self.troubles.insert(Trigger::SyncFailed);
        }
        !is_repeat || operation.flags.is_auto_rollback
    }

    fn status_changes(&mut self, state: &AppState, now: Timestamp, events: &mut Vec<Event>) {
        let Some(summary) = state.compared().map(|comparison| &comparison.summary) else {
            events.extend(self.offline_degradation(state, now));
            return;
        };
        let event = |trigger, detail: &str| Event::new(trigger, now, state.revision(), detail);
        if mem::replace(&mut self.held, summary.held.clone()) != summary.held && summary.held.is_some() {
            let held = summary
                .conditions
                .iter()
                .find(|one| one.kind == ConditionType::DeletionHeldWarning);
            events.push(event(Trigger::DeletionHeld, held.map_or("", |held| &held.message)));
        }
        // An app that is being deleted has no refs, and is expected to become unhealthy.
        let Some(snapshot) = state.snapshot.as_ref().filter(|_| !state.refs.is_empty()) else {
            return;
        };
        let is_deployed = is_deployed(state, summary);
        if self.turns_degraded(summary, &snapshot.render, is_deployed) {
            events.push(event(Trigger::Degraded, &summary.health.message));
        }
        if self.begins_to_drift(summary, &snapshot.render) {
            events.push(event(Trigger::Drifted, ""));
        }
        if state.running().is_some() {
            return;
        }
        if state.automation.failure().is_none() && is_deployed {
            self.failed = None;
            if state.status_awaited.is_none() {
                events.extend(self.deployment(summary, snapshot, now));
            }
        }
        if self.trouble().is_none() && summary.health.status <= HealthStatus::Suspended && !self.troubles.is_empty() {
            events.push(Event {
                ends: mem::take(&mut self.troubles),
                ..event(Trigger::Recovered, "")
            });
        }
    }

    /// Returns the event for an app that turns Degraded while Git is down. The app is Unknown until Git is back, so it
    /// cannot recover before then.
    fn offline_degradation(&mut self, state: &AppState, now: Timestamp) -> Option<Event> {
        let summary = &state.observed()?.summary;
        let render = &state.snapshot.as_ref()?.render;
        if !self.turns_degraded(summary, render, is_deployed(state, summary)) {
            return None;
        }
        Some(Event::new(
            Trigger::Degraded,
            now,
            state.compared_revision(),
            &summary.health.message,
        ))
    }

    /// Records the app's health, and any trouble that begins. Until `is_deployed`, that health belongs to an earlier render.
    fn turns_degraded(&mut self, summary: &Summary, render: &Digest, is_deployed: bool) -> bool {
        let is_new = self
            .degraded
            .as_ref()
            .is_none_or(|notified| notified != render && is_deployed);
        match summary.health.status {
            HealthStatus::Degraded if is_new => {
                self.degraded = Some(render.clone());
                self.troubles.insert(Trigger::Degraded);
                return true;
            }
            HealthStatus::Healthy | HealthStatus::Suspended => self.degraded = None,
            _ => {}
        }
        false
    }

    /// Records the app's sync status, and any drift that begins.
    fn begins_to_drift(&mut self, summary: &Summary, render: &Digest) -> bool {
        match summary.sync {
            SyncStatus::Synced => {
                self.synced = Some(render.clone());
                self.drifted = false;
            }
            SyncStatus::OutOfSync if self.synced.as_ref() == Some(render) && !self.drifted => {
                self.drifted = true;
                self.troubles.insert(Trigger::Drifted);
                return true;
            }
            _ => {}
        }
        false
    }

    fn deployment(&mut self, summary: &Summary, snapshot: &SnapshotRef, now: Timestamp) -> Option<Event> {
        // Synced is not required: an object that waits to be pruned would silence every later deployment.
        let is_healthy = summary.health.status == HealthStatus::Healthy;
        let (revision, _) = self
            .awaited
            .take_if(|(_, render)| is_healthy && *render == snapshot.render)?;
        // New parameters for the same chart version are a deployment too.
        let deployed = Some(Hasher::public().of(&(&revision, &snapshot.files_digest)));
        (mem::replace(&mut self.deployed, deployed) != self.deployed)
            .then(|| Event::new(Trigger::Deployed, now, revision, ""))
    }
}

/// Whether the render that `summary` describes has been synced to the cluster.
fn is_deployed(state: &AppState, summary: &Summary) -> bool {
    state.running().is_none() && (state.caught_up || summary.sync == SyncStatus::Synced)
}
