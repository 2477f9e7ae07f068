//! `RollingSync`: a set's apps are synced step by step.

use coracle_protocol::{Automated, HealthStatus, SyncStatus, shorten};
use serde::Deserialize;
use serde_json::Value;

use super::AppSet;
use crate::{
    Digest, Json,
    app::Readiness,
    revision::Freshness,
    spec::{App, AppDefinition, Rollout},
    util::{
        labels::{Requirement, strings_at},
        text::some_of,
    },
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Strategy {
    #[serde(rename = "type")]
    kind: String,
    rolling_sync: Steps,
    deletion_order: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Steps {
    steps: Vec<Step>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Step {
    match_expressions: Vec<Requirement>,
    max_update: Value,
}

#[derive(Debug)]
pub struct Member<'a> {
    pub definition: &'a AppDefinition,
    pub readiness: Readiness,
    /// The digest of the app's last render.
    pub render: Option<&'a Digest>,
}

/// The progress of a rollout.
#[derive(Debug, Default)]
pub struct Approvals {
    /// The apps that may sync next, each with its `approved_render` set.
    pub granted: Vec<AppDefinition>,
    pub waiting: Option<String>,
    /// Why the rollout will not move until someone acts.
    pub error: Option<String>,
}

impl Step {
    /// Returns `maxUpdate` for a step with `size` apps. A percentage is rounded down, but only 0% becomes zero.
    fn most_at_once(&self, size: usize) -> Option<usize> {
        match &self.max_update {
            Value::Null => Some(size),
            Value::String(text) => match text.strip_suffix('%') {
                Some(share) => share
                    .parse::<usize>()
                    .ok()
                    .map(|share| (size * share.min(100) / 100).max(share.min(1))),
                None => text.parse().ok(),
            },
            number => number.as_u64()?.try_into().ok(),
        }
    }
}

impl Strategy {
    pub(super) fn check(&self) -> Result<(), &'static str> {
        Err(if !["", "AllAtOnce", "RollingSync"].contains(&self.kind.as_str()) {
            "`type` must be `AllAtOnce` or `RollingSync`"
        } else if !["", "AllAtOnce", "Reverse"].contains(&self.deletion_order.as_str()) {
            "`deletionOrder` must be `AllAtOnce` or `Reverse`"
        } else if self.kind == "RollingSync" && self.steps().is_empty() {
            "`RollingSync` needs `rollingSync.steps`"
        } else if self.steps().iter().any(|step| step.most_at_once(1).is_none()) {
            "`maxUpdate` must be a number or a percentage"
        } else {
            return Ok(());
        })
    }

    fn steps(&self) -> &[Step] {
        if self.kind == "RollingSync" {
            &self.rolling_sync.steps
        } else {
            &[]
        }
    }

    /// Returns the index of the first step that selects the app.
    fn step_of(&self, app: &AppDefinition) -> Option<usize> {
        let labels = strings_at(&app.manifest, "/metadata/labels");
        self.steps()
            .iter()
            .position(|step| step.match_expressions.iter().all(|one| one.matches(&labels)))
    }

    /// Puts an app under the rollout's control. As in Argo CD, its own automatic sync is turned off, and an app that no
    /// step selects must be synced manually.
    pub(super) fn enrol(&self, app: &App, definition: &mut AppDefinition) {
        if !self.steps().is_empty() {
            let Automated { prune, allow_empty, .. } = app.spec.sync_policy.automated.unwrap_or_default();
            definition.manifest.cut("/spec/syncPolicy", "automated");
            definition.provenance.rollout = self.step_of(definition).map(|_| Rollout {
                prune,
                allow_empty,
                approved_render: None,
            });
        }
    }
}

impl Member<'_> {
    fn is_done(&self) -> bool {
        self.readiness.caught_up && self.readiness.health.status == HealthStatus::Healthy && !self.has_failed()
    }

    fn has_failed(&self) -> bool {
        self.readiness.health.status == HealthStatus::Degraded || self.readiness.failure_while_paused.is_some()
    }

    /// Names the app in a message, and says why it is not ready.
    fn with_reason(&self) -> String {
        let reason = self.readiness.not_ready_reason().unwrap_or_default();
        format!("`{}` ({reason})", self.definition.name)
    }

    fn has_turn(&self) -> bool {
        self.definition
            .provenance
            .rollout
            .as_ref()
            .is_some_and(|rollout| rollout.approved_render.is_some() && rollout.approved_render.as_ref() == self.render)
    }

    fn needs_turn(&self) -> bool {
        let Readiness {
            sync,
            caught_up,
            freshness,
            ..
        } = &self.readiness;
        *sync != SyncStatus::Unknown
            && !caught_up
            && *freshness == Freshness::Current
            && self.definition.provenance.rollout.is_some()
            && self.render.is_some()
            && !self.has_turn()
    }
}

impl AppSet {
    pub fn rolls(&self) -> bool {
        !self.spec.strategy.steps().is_empty()
    }

    pub fn next_approvals(&self, members: &[Member<'_>]) -> Approvals {
        let strategy = &self.spec.strategy;
        let steps = strategy.steps();
        for (index, step) in steps.iter().enumerate() {
            let own: Vec<_> = members
                .iter()
                .filter(|one| strategy.step_of(one.definition) == Some(index))
                .collect();
            let name = format!("step {} of {}", index + 1, steps.len());
            if own.is_empty() && !members.is_empty() {
                let error = format!("{name} selects no app, so the rollout stops there; check its `matchExpressions`");
                return Approvals {
                    error: Some(error),
                    ..Approvals::default()
                };
            }
            let is_later = |one: &&Member<'_>| strategy.step_of(one.definition) > Some(index);
            let is_awaited = members.iter().filter(is_later).any(|one| !one.is_done());
            let open: Vec<_> = own
                .iter()
                .filter(|one| !one.is_done() || (is_awaited && one.readiness.is_paused))
                .collect();
            if open.is_empty() {
                continue;
            }
            let room = step
                .most_at_once(own.len())
                .unwrap_or(0)
                .saturating_sub(open.iter().filter(|one| one.has_turn()).count());
            let granted = open.iter().filter(|one| one.needs_turn()).take(room).map(|one| {
                let mut definition = one.definition.clone();
                if let Some(rollout) = &mut definition.provenance.rollout {
                    rollout.approved_render = one.render.cloned();
                }
                definition
            });
            let waits = open.iter().map(|one| one.with_reason());
            let waiting = shorten(&format!("{name} waits for {}", some_of(waits, ", ")));
            let failed = open.iter().find(|one| one.has_failed());
            let error = failed.map(|one| shorten(&format!("{name} has failed at {}", one.with_reason())));
            return Approvals {
                granted: granted.collect(),
                waiting: Some(waiting),
                error,
            };
        }
        Approvals::default()
    }

    /// Returns the `leaving` apps that may be deleted next. With `Reverse`, the last step's apps are deleted first.
    pub fn next_to_go<'a>(&self, leaving: &[&'a AppDefinition]) -> Vec<&'a AppDefinition> {
        let strategy = &self.spec.strategy;
        let rank = |app: &AppDefinition| {
            if strategy.deletion_order == "Reverse" {
                strategy.step_of(app).unwrap_or(usize::MAX)
            } else {
                0
            }
        };
        let last = leaving.iter().map(|app| rank(app)).max();
        leaving
            .iter()
            .filter(|app| app.deletion.is_none() && Some(rank(app)) == last)
            .copied()
            .collect()
    }
}
