//! Tracks apps that stay Unknown. That status is computed on each read, so it can begin and end without any step of the
//! app running.

use std::{collections::BTreeMap, time::Duration};

use coracle_protocol::{AppName, AppStatus, ConditionType, SyncStatus, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::app::{AppState, Event, Trigger};

const NOTIFY_AFTER: Duration = Duration::from_mins(5);
/// Keeps the tracker within one table item.
const MOST_APPS: usize = 5000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UnknownTracker(BTreeMap<AppName, Phase>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Phase {
    Since(Timestamp),
    Told,
    /// The app is no longer Unknown, but has another problem to recover from.
    Troubled,
}

impl UnknownTracker {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, app: &AppName) -> bool {
        self.0.contains_key(app)
    }

    pub fn apps(&self) -> impl Iterator<Item = &AppName> {
        self.0.keys()
    }

    pub fn retain(&mut self, is_watched: impl Fn(&AppName) -> bool) {
        self.0.retain(|app, _| is_watched(app));
    }

    pub fn see(&mut self, app: &AppName, state: &AppState, status: &AppStatus, now: Timestamp) -> Option<Event> {
        let trouble = state.notified.trouble();
        let (phase, trigger) = match (self.0.remove(app), status.sync.status == SyncStatus::Unknown, trouble) {
            (Some(Phase::Since(since)), true, _) if now.since(since) >= NOTIFY_AFTER => {
                (Some(Phase::Told), Some(Trigger::Unknown))
            }
            (None | Some(Phase::Troubled), true, _) => (Some(Phase::Since(now)), None),
            (None | Some(Phase::Since(_)), false, _) => (None, None),
            (Some(Phase::Told), false, Some(trouble)) => (Some(Phase::Troubled), Some(trouble)),
            (Some(_), false, None) => (None, Some(Trigger::Recovered)),
            (phase, ..) => (phase, None),
        };
        self.0.extend(
            phase
                .filter(|_| self.0.len() < MOST_APPS)
                .map(|phase| (app.clone(), phase)),
        );
        let trigger = trigger?;
        let detail = match trigger {
            Trigger::Unknown => status
                .condition(&ConditionType::ComparisonError)
                .unwrap_or(&status.health.message),
            Trigger::SyncFailed => status.condition(&ConditionType::SyncError).unwrap_or_default(),
            Trigger::Degraded => &status.health.message,
            _ => "",
        };
        let mut event = Event::new(trigger, now, state.revision(), detail);
        if trigger == Trigger::Recovered {
            event.ends.insert(Trigger::Unknown);
        }
        Some(event)
    }
}
