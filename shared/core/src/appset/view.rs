//! A set's status, computed on each read.

use coracle_protocol::{
    ConditionType, Fault, Health,
    HealthStatus::{Degraded, Healthy, Progressing, Suspended, Unknown},
    Settings, Timestamp,
};
use serde_json::{Value, json};

use super::SetState;
use crate::{
    Json,
    app::view::stale_check,
    revision::{Freshness, ResolvedRef, commit_log::CommitLogs, freshness},
    spec::AppDefinition,
    util::schedule::is_fresh,
};

#[derive(Clone, Copy, Debug)]
pub struct SetStatusInputs<'a> {
    pub definition: &'a AppDefinition,
    pub state: &'a SetState,
    pub repositories: &'a CommitLogs,
}

impl SetStatusInputs<'_> {
    /// Returns the reason that the set's apps may not match what its generators would produce.
    fn fault(&self, settings: &Settings, now: Timestamp) -> Option<Fault> {
        let attempt = self
            .state
            .attempt
            .as_ref()
            .filter(|attempt| attempt.definition == self.definition.digest())?;
        let of_poll = |own: &ResolvedRef| {
            let mut polls = self
                .repositories
                .get(&own.resolution.repository())
                .into_iter()
                .flatten();
            let latest = polls
                .find(|poll| poll.resolution.reference == own.resolution.reference && poll.at > own.at)
                .unwrap_or(own);
            if let Err(fault) = &latest.resolution.commit {
                return Some(fault.clone());
            }
            (!is_fresh(latest.at, settings.drift_interval, now)).then(|| stale_check(latest.at))
        };
        attempt
            .failure
            .as_ref()
            .map(|failure| failure.fault().clone())
            .or_else(|| self.state.refs.iter().find_map(of_poll))
    }

    fn held(&self) -> Option<String> {
        self.state
            .held
            .as_ref()
            .map(|(_, names)| format!("no longer generated, and kept until `coracle appset confirm-deletion`: {names}"))
    }

    /// As in Argo CD, a set's health does not depend on its apps' health.
    fn health(&self, settings: &Settings, now: Timestamp) -> Health {
        let Self {
            definition,
            state,
            repositories,
        } = self;
        let is_current =
            state.has_attempted(definition) && freshness(&state.refs, repositories, &[]) == Freshness::Current;
        let holds = state
            .ancestor
            .as_ref()
            .filter(|wait| wait.holds)
            .map(|wait| &wait.message);
        match (self.fault(settings, now), holds.or(state.busy.as_ref()), self.held()) {
            (Some(fault), ..) if holds.is_none() => if fault.transient { Unknown } else { Degraded }.because(fault),
            _ if let Some(error) = state.rollout_error.as_ref().filter(|_| is_current && holds.is_none()) => {
                Degraded.because(error)
            }
            (_, Some(busy), _) => Progressing.because(busy),
            _ if !is_current => Progressing.because("it has not been generated since it, or its repository, changed"),
            (.., Some(held)) => Suspended.because(held),
            _ => Healthy.because(state.inputs_uncertain.as_deref().unwrap_or_default()),
        }
    }

    pub fn application_set(&self, apps: Option<Vec<Value>>, settings: &Settings, now: Timestamp) -> Value {
        let mut set = self.definition.manifest.clone();
        set.put(&["name"], self.definition.name.as_str().into());
        set.put(&["status"], self.status(settings, now));
        if let Some(apps) = apps {
            set.put(&["status", "resources"], apps.into());
        }
        if let Some(deletion) = &self.definition.deletion {
            set.put(&["metadata", "deletionTimestamp"], deletion.at.to_string().into());
        }
        set
    }

    /// Returns the set's health, Argo CD's conditions, and any warnings.
    pub fn status(&self, settings: &Settings, now: Timestamp) -> Value {
        let health = self.health(settings, now);
        let fault = self.fault(settings, now);
        let condition = |kind: &str, holds: bool, message: &str| json!({"type": kind, "status": if holds { "True" } else { "False" }, "message": message});
        let mut conditions = vec![
            condition(
                "ErrorOccurred",
                fault.is_some(),
                fault.as_ref().map_or("", |fault| &fault.message),
            ),
            condition("ResourcesUpToDate", health.status == Healthy, &health.message),
        ];
        let warning = self
            .state
            .ancestor
            .as_ref()
            .filter(|wait| !wait.holds)
            .map(|wait| wait.message.clone());
        for (kind, message) in [
            (ConditionType::DeletionHeldWarning, self.held()),
            (ConditionType::SyncWarning, self.state.inputs_uncertain.clone()),
            (ConditionType::AncestorWarning, warning),
        ] {
            conditions.extend(message.map(|message| condition(&kind.to_string(), true, &message)));
        }
        json!({"health": health, "conditions": conditions})
    }
}
