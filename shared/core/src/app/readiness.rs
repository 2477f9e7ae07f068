//! Whether an app is ready, as seen by its parent, its ApplicationSet and the apps that depend on it.

use coracle_protocol::{
    Health, HealthStatus,
    HealthStatus::{Degraded, Progressing},
    Settings, SyncStatus, Timestamp,
};
use serde_json::{Value, json};

use super::{AppState, Failure, PinCause, view, view::StatusInputs};
use crate::{
    Digest, Hasher, Json,
    revision::{Freshness, ResolvedRef, freshness},
    spec::{AppDefinition, Pause, automated_in},
};

pub(crate) fn syncs_by_itself(definition: &AppDefinition) -> bool {
    definition.provenance.rollout.is_some() || automated_in(definition.manifest.at("/spec")).is_some()
}

/// An app's status as other apps and ApplicationSets see it.
#[derive(Clone, Debug)]
pub struct Readiness {
    pub sync: SyncStatus,
    /// The health that others wait for. It is Healthy only once automatic sync has nothing left to deploy.
    pub health: Health,
    /// The health that the app's own status shows.
    pub(crate) own_health: HealthStatus,
    pub freshness: Freshness,
    pub caught_up: bool,
    pub is_paused: bool,
    /// Why a paused app's last sync failed. `health` leaves this out, so that a parent does not wait for the app.
    pub failure_while_paused: Option<String>,
}

impl Readiness {
    pub fn of(status_inputs: &StatusInputs<'_>, asker: &[ResolvedRef], settings: &Settings, now: Timestamp) -> Self {
        let StatusInputs {
            definition,
            state,
            pause,
            ..
        } = status_inputs;
        let freshness = freshness(&state.refs, status_inputs.repositories, asker);
        let is_paused = pause.is_some();
        let summary = match view::current_comparison(status_inputs, settings, now) {
            Ok((comparison, _)) => &comparison.summary,
            Err(failure) => {
                let health = match failure.as_ref().map(Failure::fault) {
                    Some(fault) if fault.transient => Progressing.because(fault),
                    Some(fault) => HealthStatus::Unknown.because(fault),
                    None => Progressing.because(view::NOT_COMPARED),
                };
                return Self {
                    sync: SyncStatus::Unknown,
                    health,
                    own_health: HealthStatus::Unknown,
                    freshness,
                    caught_up: false,
                    is_paused,
                    failure_while_paused: None,
                };
            }
        };
        let pin = state.automation.pin.as_ref();
        let caught_up = state.caught_up || summary.sync == SyncStatus::Synced;
        let running = state.running().map(|operation| operation.state(&[], now));
        let health = match (running, state.automation.failure(), pin) {
            _ if freshness != Freshness::Current || state.waits_for_ancestor() => {
                Progressing.because("it has not taken up the latest commit")
            }
            (Some(operation), ..) => Progressing.because(format!("its sync: {}", operation.message)),
            (.., Some(pin)) if pin.cause == PinCause::Automatic => {
                Degraded.because(format!("it was rolled back, as {}", pin.why))
            }
            (_, Some(outcome), _) if !is_paused => if outcome.transient { Progressing } else { Degraded }
                .because(format!("its sync failed: {}", outcome.message)),
            _ if !caught_up && syncs_by_itself(definition) && !is_paused && pin.is_none() => {
                Progressing.because(state.deferred.as_deref().unwrap_or("it is OutOfSync"))
            }
            _ => summary.health.clone(),
        };
        let failure_while_paused = state
            .automation
            .failure()
            .filter(|_| is_paused)
            .map(|failure| failure.message.clone());
        Self {
            sync: summary.sync,
            health,
            own_health: summary.health.status,
            freshness,
            caught_up,
            is_paused,
            failure_while_paused,
        }
    }

    /// Returns why dependents must keep waiting. A paused app is not ready: someone may be investigating a failure.
    pub fn not_ready_reason(&self) -> Option<String> {
        let Health { status, message } = &self.health;
        match &self.failure_while_paused {
            Some(failure) => Some(format!("it is paused, and its sync failed: {failure}")),
            None if self.is_paused => Some("it is paused".into()),
            None if *status != HealthStatus::Healthy => Some(format!("it is {status}: {message}")),
            None => (self.sync != SyncStatus::Synced).then(|| format!("it is {}", self.sync)),
        }
    }

    /// Returns the fields that health scripts for Applications read. `deployment` is the health if there is no script.
    pub(crate) fn status(&self) -> Value {
        json!({"sync": {"status": self.sync}, "health": {"status": self.own_health}, "deployment": self.health})
    }
}

/// Returns a digest that changes with anything that another app or ApplicationSet could wait for. It is never stored.
pub fn signal(state: &AppState) -> Digest {
    let attempt = state
        .attempt
        .as_ref()
        .map(|attempt| (&attempt.definition, &attempt.failure));
    let summary = state
        .comparison
        .as_ref()
        .map(|found| (found.summary.sync, &found.summary.health));
    let operation = state
        .operation
        .as_ref()
        .map(|operation| (&operation.id, operation.outcome().is_some()));
    let render = state.snapshot.as_ref().map(|snapshot| &snapshot.render);
    let parts = json!([
        attempt,
        state.revision(),
        summary,
        operation,
        render,
        state.caught_up,
        state.waits_for_ancestor(),
        state.child_paths
    ]);
    Hasher::public().value(&parts)
}

/// Whether a parent or an ApplicationSet must not delete an app: the app is paused, or its objects are not known yet.
pub fn is_kept(definition: &AppDefinition, state: &AppState, pause: Option<&Pause>) -> bool {
    definition.deletion.is_none()
        && (pause.is_some() || state.automation.unrestored(definition.restore.as_ref()).is_some())
}
