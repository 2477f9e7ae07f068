//! `RollingSync`: a set's apps are synced step by step.

use std::collections::BTreeMap;

use coracle_protocol::{AppName, Automated, HealthStatus, Settings, SyncStatus, Timestamp, shorten};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::AppSet;
use crate::{
    Digest, Json,
    app::{Readiness, view::StatusInputs},
    revision::{Freshness, ResolvedRef},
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

/// One of a set's apps, as it has just been read.
#[derive(Debug)]
pub struct Member<'a> {
    pub(super) status_inputs: StatusInputs<'a>,
    pub readiness: Readiness,
}

/// All that a rollout's decisions need to know of one app.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct MemberStatus {
    /// The index of the step that selects the app.
    step: Option<usize>,
    is_done: bool,
    has_failed: bool,
    is_paused: bool,
    has_turn: bool,
    needs_turn: bool,
    /// Why the app is not ready.
    reason: String,
}

/// The progress of a rollout.
#[derive(Debug, Default)]
pub struct Approvals {
    /// The index of the step that the rollout has reached, or `None` if it has finished.
    pub step: Option<usize>,
    /// The apps that may sync next.
    pub granted: Vec<AppName>,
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

impl<'a> Member<'a> {
    /// If any of the apps has seen a commit, the others are ready only once they have seen it too.
    pub fn all(apps: &[StatusInputs<'a>], settings: &Settings, now: Timestamp) -> Vec<Self> {
        let mut latest = BTreeMap::<_, &ResolvedRef>::new();
        for resolved in apps.iter().flat_map(|app| &app.state.refs) {
            let known = latest.entry(&resolved.resolution.reference).or_insert(resolved);
            *known = if resolved.at > known.at { resolved } else { known };
        }
        let seen: Vec<_> = latest.into_values().cloned().collect();
        let member = |status_inputs: &StatusInputs<'a>| Self {
            status_inputs: *status_inputs,
            readiness: Readiness::of(status_inputs, &seen, settings, now),
        };
        apps.iter().map(member).collect()
    }

    pub fn name(&self) -> &AppName {
        &self.status_inputs.definition.name
    }

    /// The digest of the app's last render.
    pub fn render(&self) -> Option<&Digest> {
        let snapshot = self.status_inputs.state.snapshot.as_ref()?;
        Some(&snapshot.render)
    }
}

impl MemberStatus {
    /// Records that the app's render has been approved.
    pub fn give_turn(&mut self) {
        self.has_turn = true;
        self.needs_turn = false;
    }
}

impl AppSet {
    pub fn rolls(&self) -> bool {
        !self.spec.strategy.steps().is_empty()
    }

    pub fn status_of(&self, member: &Member<'_>) -> MemberStatus {
        let readiness = &member.readiness;
        let definition = member.status_inputs.definition;
        let rollout = definition.provenance.rollout.as_ref();
        let has_failed = readiness.health.status == HealthStatus::Degraded || readiness.failure_while_paused.is_some();
        let may_have_turn = rollout.is_some() && member.render().is_some();
        let has_turn = may_have_turn && rollout.and_then(|own| own.approved_render.as_ref()) == member.render();
        let has_new_render =
            readiness.sync != SyncStatus::Unknown && !readiness.caught_up && readiness.freshness == Freshness::Current;
        MemberStatus {
            step: self.spec.strategy.step_of(definition),
            is_done: readiness.caught_up && readiness.health.status == HealthStatus::Healthy && !has_failed,
            has_failed,
            is_paused: readiness.is_paused,
            has_turn,
            needs_turn: has_new_render && may_have_turn && !has_turn,
            reason: readiness.not_ready_reason().unwrap_or_default(),
        }
    }

    pub fn next_approvals(&self, members: &BTreeMap<AppName, MemberStatus>) -> Approvals {
        let steps = self.spec.strategy.steps();
        let with_reason = |(app, one): &(&AppName, &MemberStatus)| format!("`{app}` ({})", one.reason);
        for (index, step) in steps.iter().enumerate() {
            let own: Vec<_> = members.iter().filter(|(_, one)| one.step == Some(index)).collect();
            let name = format!("step {} of {}", index + 1, steps.len());
            if own.is_empty() && !members.is_empty() {
                let error = format!("{name} selects no app, so the rollout stops there; check its `matchExpressions`");
                return Approvals {
                    step: Some(index),
                    error: Some(error),
                    ..Approvals::default()
                };
            }
            let most_at_once = step.most_at_once(own.len()).unwrap_or(0);
            let is_awaited = members.values().any(|one| one.step > Some(index) && !one.is_done);
            let open: Vec<_> = own
                .into_iter()
                .filter(|(_, one)| !one.is_done || (is_awaited && one.is_paused))
                .collect();
            if open.is_empty() {
                continue;
            }
            let room = most_at_once.saturating_sub(open.iter().filter(|(_, one)| one.has_turn).count());
            let granted = open.iter().filter(|(_, one)| one.needs_turn).take(room);
            let waits = some_of(open.iter().map(with_reason), ", ");
            let failed = open.iter().find(|(_, one)| one.has_failed).map(with_reason);
            return Approvals {
                step: Some(index),
                granted: granted.map(|&(app, _)| app.clone()).collect(),
                waiting: Some(shorten(&format!("{name} waits for {waits}"))),
                error: failed.map(|app| shorten(&format!("{name} has failed at {app}"))),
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
