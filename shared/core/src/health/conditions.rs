//! The conditions that most controllers write.

use coracle_protocol::{
    Health,
    HealthStatus::{self, Degraded, Healthy, Progressing},
};
use serde_json::Value;

use crate::json::Json;

#[derive(Clone, Copy)]
pub(super) struct Condition<'a>(pub(super) &'a Value);

impl<'a> Condition<'a> {
    pub(super) fn find(live: &'a Value, kind: &str) -> Option<Self> {
        live.list("/status/conditions").iter().find(|condition| condition.text("/type") == kind).map(Self)
    }

    pub(super) fn holding(live: &'a Value, kind: &str) -> Option<Self> {
        Self::find(live, kind).filter(|condition| condition.holds())
    }

    pub(super) fn holds(self) -> bool {
        self.0.text("/status") == "True"
    }

    pub(super) fn reason(self) -> &'a str {
        self.0.text("/reason")
    }

    pub(super) fn means(self, status: HealthStatus) -> Health {
        match (self.0.text("/message"), self.reason()) {
            ("", "") => status.because(format!("{} is {}", self.0.text("/type"), self.0.text("/status"))),
            ("", words) | (words, _) => status.because(words),
        }
    }
}

/// Whether the status was written for an earlier spec. Some controllers write the generation as text.
fn is_behind(live: &Value, observed: &Value) -> bool {
    let observed = observed.as_i64().or_else(|| observed.as_str()?.parse().ok());
    observed.zip(live.number("/metadata/generation")).is_some_and(|(observed, generation)| observed < generation)
}

pub(super) fn unobserved() -> Health {
    Progressing.because("its controller has not yet seen the latest change")
}

pub(super) fn standard(live: &Value) -> Option<Health> {
    if is_behind(live, live.at("/status/observedGeneration")) {
        return Some(unobserved());
    }
    for (kind, status) in [("Stalled", Degraded), ("Reconciling", Progressing)] {
        if let Some(condition) = Condition::holding(live, kind) {
            return Some(condition.means(status));
        }
    }
    let found: Vec<_> =
        ["Synced", "Ready", "Available"].iter().filter_map(|kind| Condition::find(live, kind)).collect();
    if found.iter().any(|condition| is_behind(live, condition.0.at("/observedGeneration"))) {
        return Some(unobserved());
    }
    // A false condition is how most controllers say "not yet", so it does not fail a sync at once.
    match found.iter().find(|condition| !condition.holds()) {
        Some(condition) => Some(condition.means(Progressing)),
        None => (!found.is_empty()).then(|| Healthy.into()),
    }
}
