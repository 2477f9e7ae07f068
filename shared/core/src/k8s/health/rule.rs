//! The form of the rules in [`super::projects`], and how they are applied.

use coracle_protocol::{
    Health, HealthStatus,
    HealthStatus::{Healthy, Progressing},
};
use serde_json::Value;

use super::{
    conditions,
    conditions::{is_stale, unobserved},
};
use crate::Json;

/// The rules for some kinds of one project.
pub(super) struct KindRules {
    /// A group that starts with a dot matches every group with that suffix.
    pub(super) groups: &'static [&'static str],
    /// An empty list matches every kind in the groups.
    pub(super) kinds: &'static [&'static str],
    /// The first matching rule decides. If none matches, the object is Progressing.
    pub(super) in_order: &'static [Rule],
}

/// One health rule. Fields are named by JSON pointers.
pub(super) enum Rule {
    /// The condition of this type has this status. A condition about an earlier generation is never Healthy.
    Condition(&'static str, &'static str, HealthStatus),
    /// The condition of this type has one of these reasons.
    Reason(&'static str, &'static [&'static str], HealthStatus),
    /// The field has one of these values.
    Field(&'static str, &'static [&'static str], HealthStatus),
    /// The field holds a message.
    Message(&'static str, HealthStatus),
    /// The object is Progressing while `status.observedGeneration` is behind.
    Generation,
    /// The rule's Degraded state also occurs during a normal start, so a sync keeps waiting.
    Transient(&'static Rule),
    /// Rules that several kinds share.
    FirstOf(&'static [Rule]),
    Custom(fn(&Value) -> Option<Health>),
    Otherwise(HealthStatus),
}

/// The fields in which the kinds of [`super::projects`] explain their phase.
const MESSAGE_FIELDS: [&str; 8] = [
    "/status/message",
    "/status/phaseReason",
    "/status/reason",
    "/status/error",
    "/status/applicationState/errorMessage",
    "/status/currentState/message",
    "/status/modelStatus/lastFailureInfo/message",
    "/status/conditions/0/message",
];

pub(super) fn is_in_groups(groups: &[&str], group: &str) -> bool {
    groups
        .iter()
        .any(|known| group == *known || (known.starts_with('.') && group.ends_with(known)))
}

impl KindRules {
    pub(super) fn cover(&self, group: &str, kind: &str) -> bool {
        is_in_groups(self.groups, group) && (self.kinds.is_empty() || self.kinds.contains(&kind))
    }

    pub(super) fn assess(&self, live: &Value) -> Health {
        match self.in_order.iter().find_map(|rule| rule.apply(live)) {
            Some(health) if health.status == Healthy => Healthy.into(),
            Some(health) => health,
            None => waiting(live, Progressing),
        }
    }

    pub(super) fn is_transient(&self, live: &Value) -> bool {
        let deciding = self.in_order.iter().find(|rule| rule.apply(live).is_some());
        matches!(deciding, Some(Rule::Transient(_)))
    }
}

fn waiting(live: &Value, status: HealthStatus) -> Health {
    let mut all = conditions::Condition::all(live);
    if all.clone().any(|condition| condition.is_stale(live)) {
        return Health { status, ..unobserved() };
    }
    match all.find(|condition| !condition.holds() && !condition.message().is_empty()) {
        Some(condition) => condition.means(status),
        None => status.because("its controller has not yet reported it ready"),
    }
}

impl Rule {
    fn apply(&self, live: &Value) -> Option<Health> {
        let find = |kind, status| {
            conditions::Condition::find(live, kind).filter(|found| status != Healthy || !found.is_stale(live))
        };
        match *self {
            Self::Condition(kind, value, status) => find(kind, status)
                .filter(|found| found.status() == value)
                .map(|found| found.means(status)),
            Self::Reason(kind, reasons, status) => find(kind, status)
                .filter(|found| reasons.contains(&found.reason()))
                .map(|found| found.means(status)),
            Self::Field(field, values, status) => {
                let value = live.pointer(field)?;
                let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                values
                    .contains(&value.as_str())
                    .then(|| status.because(describe(live, field, &value)))
            }
            Self::Message(field, status) => live.non_empty(field).map(|message| status.because(message)),
            Self::Generation => is_stale(live).then(unobserved),
            Self::Transient(rule) => rule.apply(live),
            Self::FirstOf(rules) => rules.iter().find_map(|rule| rule.apply(live)),
            Self::Custom(assess) => assess(live),
            Self::Otherwise(status) => Some(waiting(live, status)),
        }
    }
}

fn describe(live: &Value, field: &str, value: &str) -> String {
    let name = field.trim_start_matches('/').replace('/', ".").replace("~1", "/");
    let message = MESSAGE_FIELDS.into_iter().find_map(|field| live.non_empty(field));
    match message.filter(|_| field.starts_with("/status/")) {
        Some(message) => format!("`{name}` is {value}: {message}"),
        None => format!("`{name}` is {value}"),
    }
}
