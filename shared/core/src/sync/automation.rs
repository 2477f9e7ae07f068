//! When an operation starts, or gives way, with no one asking.

use std::time::Duration;

use coracle_protocol::{ClusterKey, Reason, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Operation, Outcome, Purpose};
use crate::{Digest, Hasher, definition::App, schedule::backoff};

const FIRST_HEAL_DELAY: Duration = Duration::from_secs(2);
const LONGEST_HEAL_DELAY: Duration = Duration::from_mins(5);

/// What automation remembers of earlier operations.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Automation {
    /// The intent that the cluster last matched. A difference from it is drift, and only self-heal undoes that.
    settled: Option<Digest>,
    failed: Option<Failed>,
    /// Heals in quick succession, which mean that something else is fighting over an object.
    heals: u32,
    last_heal: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Failed {
    intent: Digest,
    at: Timestamp,
    retries: u32,
    outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Nothing,
    At(Timestamp),
    Start { purpose: Purpose, retry_count: u32 },
}

impl Automation {
    /// What is to be deployed and how. A commit that leaves this as it is starts nothing.
    pub fn intent(app: &App, render: &Digest) -> Digest {
        Hasher::public().of(&(render, &app.options, app.automated().is_some_and(|policy| policy.prune)))
    }

    /// What the app's policy, or its deletion, would have done if there is anything to do.
    pub fn purpose(&self, app: &App, intent: &Digest, deleting: bool) -> Option<Purpose> {
        if deleting {
            return Some(Purpose::Delete { confirmed: false });
        }
        let policy = app.automated()?;
        if self.settled.as_ref() == Some(intent) {
            policy.self_heal.then_some(Purpose::Heal { prune: policy.prune })
        } else {
            Some(Purpose::Sync { prune: policy.prune })
        }
    }

    /// When that may start.
    pub fn next(&self, app: &App, intent: &Digest, purpose: Purpose, now: Timestamp) -> Next {
        let (due, retry_count) = match self.failed.as_ref().filter(|failed| failed.intent == *intent) {
            Some(Failed { at, retries, outcome, .. }) => {
                let policy = app.retry.unwrap_or_default();
                let worth_retrying = app.retry.is_some() || outcome.reason != Some(Reason::TimedOut);
                if !(outcome.passing || purpose.deletes_app() || (worth_retrying && *retries < policy.limit)) {
                    return Next::Nothing;
                }
                let delay = backoff(policy.first, policy.factor, *retries, policy.longest);
                (*at + delay.max(Duration::from_secs(1)), retries.saturating_add(1))
            }
            None if matches!(purpose, Purpose::Heal { .. }) => (self.last_heal + self.heal_delay(), 0),
            None => (now, 0),
        };
        if due <= now { Next::Start { purpose, retry_count } } else { Next::At(due) }
    }

    fn heal_delay(&self) -> Duration {
        self.heals
            .checked_sub(1)
            .map_or(Duration::ZERO, |heals| backoff(FIRST_HEAL_DELAY, 3, heals, LONGEST_HEAL_DELAY))
    }

    /// The cluster was found to match this intent.
    pub fn matched(&mut self, intent: &Digest) {
        (self.settled, self.failed) = (Some(intent.clone()), None);
    }

    pub fn started(&mut self, operation: &Operation) {
        match operation.purpose {
            Purpose::Heal { .. } => {
                // A quiet spell well past the delay shows that the fight is over.
                let quiet = operation.started_at.since(self.last_heal) > self.heal_delay() * 2 + LONGEST_HEAL_DELAY / 5;
                self.heals = if quiet { 1 } else { self.heals.saturating_add(1) };
                self.last_heal = operation.started_at;
            }
            Purpose::Confirm => {}
            Purpose::Sync { .. } | Purpose::Delete { .. } => (self.settled, self.heals) = (None, 0),
        }
    }

    pub fn ended(&mut self, operation: &Operation, outcome: &Outcome, at: Timestamp) {
        let Operation { intent, retry_count, purpose, complete, .. } = operation;
        match outcome.reason {
            _ if *purpose == Purpose::Confirm => {}
            None if *complete && purpose.applies() => self.matched(intent),
            None => self.failed = None,
            Some(Reason::Superseded | Reason::Terminated | Reason::ComparisonFailed) => {}
            Some(_) => {
                self.failed =
                    Some(Failed { intent: intent.clone(), at, retries: *retry_count, outcome: outcome.clone() });
            }
        }
    }

    /// Why the last operation failed, until the cluster matches or another begins.
    pub fn failure(&self) -> Option<&Outcome> {
        self.failed.as_ref().map(|failed| &failed.outcome)
    }

    /// Forgets a failure that belongs to an earlier intent.
    pub fn moved_to(&mut self, intent: &Digest) {
        self.failed.take_if(|failed| failed.intent != *intent);
    }

    /// Why a running operation must end before its work is done. `current` is the latest comparison's cluster and render.
    pub fn interruption(
        operation: &Operation,
        app: &App,
        deleting: bool,
        current: Option<(&ClusterKey, &Digest)>,
    ) -> Option<Outcome> {
        let superseded = |message| Some(Outcome::failure(Reason::Superseded, message));
        match current {
            _ if deleting && !operation.purpose.deletes_app() => superseded("the app is being deleted"),
            _ if !deleting && operation.purpose.deletes_app() => superseded("the app was defined again"),
            _ if operation.initiator.automated && app.automated().is_none() && !deleting => {
                Some(Outcome::failure(Reason::Terminated, "automatic sync was turned off"))
            }
            Some((cluster, _)) if operation.cluster.as_ref() != Some(cluster) => {
                superseded("the app moved to another cluster")
            }
            Some((_, render)) if *render != operation.render && !deleting => {
                let replaced = app.automated().is_some() || !operation.purpose.applies();
                superseded("a newer render took its place").filter(|_| replaced)
            }
            _ if operation.initiator.automated && !deleting && operation.purpose.prunes() => {
                superseded("pruning was turned off").filter(|_| app.automated().is_some_and(|policy| !policy.prune))
            }
            _ => None,
        }
    }
}
