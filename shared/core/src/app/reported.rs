//! Decides which commits get a commit status from an app, and what the status says.

use std::time::Duration;

use coracle_protocol::{
    AppName, CommitStatus, HealthStatus, Reason, RepoUrl, Revision, StatusState, SyncStatus, Timestamp,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AppState, PinCause, Report, Topic};
use crate::{Digest, Hasher, sync::Operation};

/// Each commit uses up to two actions of the DynamoDB transaction that saves the app.
const MAX_COMMITS: usize = 4;
const TIMEOUT: Duration = Duration::from_mins(15);

/// What an app has reported. It is part of the app's state, so a report and the change behind it are saved together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Reported {
    /// The last revision that rendered successfully, and the digest of its render.
    rendered: Option<(Revision, Digest)>,
    /// The digest of the error since then, with commit ids removed.
    cause: Option<Digest>,
    /// Whether a commit got a failure status for that error. If so, the commit that fixes it gets a status too.
    blamed: bool,
    /// The commits that get the status: one for each changed source whose Git provider receives statuses.
    commits: Vec<(RepoUrl, Revision)>,
    #[serde(rename = "told")]
    last_status: Option<CommitStatus>,
    /// The time of the last report. It always increases, even if the workers' clocks disagree.
    #[serde(rename = "toldAt")]
    last_report_at: Timestamp,
    /// Whether the last status waits for Coracle or the cluster, and not for a person. Only then can it time out.
    #[serde(skip_serializing_if = "Option::is_none")]
    is_deploying: Option<bool>,
}

enum Verdict {
    Deploying,
    Other(CommitStatus),
}

fn other(state: StatusState, why: impl std::fmt::Display) -> Verdict {
    Verdict::Other(state.because(why))
}

impl Reported {
    /// Records the latest comparison. Returns the commits that changed the render, if any did.
    pub fn observe(&mut self, state: &AppState) -> Option<Vec<(RepoUrl, Revision)>> {
        let revision = state.revision()?;
        let earlier = self.rendered.clone();
        let changed = if let Some(fault) = state.permanent_fault() {
            let words = revision
                .parts()
                .iter()
                .fold(fault.message.clone(), |text, one| text.replace(&one.short(), ""));
            let cause = Some(Hasher::public().of(&words));
            std::mem::replace(&mut self.cause, cause.clone()) != cause
        } else {
            let summary = &state.compared()?.summary;
            let render = &state.snapshot.as_ref()?.render;
            let differs = earlier
                .as_ref()
                .map_or(summary.sync != SyncStatus::Synced, |(_, was)| was != render);
            self.rendered = Some((revision.clone(), render.clone()));
            self.cause = None;
            std::mem::take(&mut self.blamed) || differs
        };
        let earlier_commits = earlier.map(|(revision, _)| revision.parts()).unwrap_or_default();
        let mut moved = Vec::new();
        for (index, (own, commit)) in state.refs.iter().zip(revision.parts()).enumerate() {
            let reference = &own.resolution.reference;
            let pair = (reference.url.clone(), commit);
            if changed && reference.is_git() && earlier_commits.get(index) != Some(&pair.1) && !moved.contains(&pair) {
                moved.push(pair);
            }
        }
        self.blamed |= self.cause.is_some() && !moved.is_empty();
        Some(moved).filter(|moved| !moved.is_empty())
    }

    /// Makes `commits` the ones that get the app's status. A pending earlier commit is marked superseded.
    pub fn turn_to(&mut self, app: &AppName, mut commits: Vec<(RepoUrl, Revision)>, now: Timestamp) -> Vec<Report> {
        commits.truncate(MAX_COMMITS);
        if commits == self.commits {
            return Vec::new();
        }
        let by = commits
            .first()
            .map_or_else(|| "a later change".into(), |(_, commit)| commit.short());
        let reports = self.abandon(app, &format!("Superseded by {by}"), now);
        self.commits = commits;
        self.last_status = None;
        reports
    }

    pub fn abandon(&mut self, app: &AppName, why: &str, now: Timestamp) -> Vec<Report> {
        if self
            .last_status
            .as_ref()
            .is_some_and(|last| last.state == StatusState::Pending)
        {
            self.report(app, StatusState::Abandoned.because(why), now)
        } else {
            Vec::new()
        }
    }

    /// Records that `to` has the same render as `from`, so that `to` is not blamed for the render's next change.
    pub(crate) fn fast_forward(&mut self, from: &Revision, to: Revision) {
        if let Some((revision, _)) = self.rendered.as_mut().filter(|(revision, _)| revision == from) {
            *revision = to;
        }
    }

    /// The revision at which the app was last seen to have this render.
    pub fn revision_of(&self, render: &Digest) -> Option<&Revision> {
        self.rendered
            .as_ref()
            .filter(|(_, own)| own == render)
            .map(|(revision, _)| revision)
    }

    /// When a pending status times out, if the cluster already matched the commit and so no operation set a deadline.
    pub fn deadline(&self) -> Option<Timestamp> {
        let status = self.last_status.as_ref()?;
        // Release 0.1.0 stored only the description.
        let is_deploying = self.is_deploying.unwrap_or(status.description == "Deploying");
        is_deploying.then(|| self.last_report_at + TIMEOUT)
    }

    /// Returns the reports for a changed status. `is_manual` means that no sync starts unless a user requests one.
    pub fn update(&mut self, app: &AppName, state: &AppState, is_manual: bool, now: Timestamp) -> Vec<Report> {
        let Some(verdict) = self
            .verdict(app, state, is_manual, now)
            .filter(|_| !self.commits.is_empty())
        else {
            return Vec::new();
        };
        let (status, is_deploying) = match verdict {
            Verdict::Deploying => (StatusState::Pending.because("Deploying"), true),
            Verdict::Other(status) => (status, false),
        };
        // Only a first attempt turns a failure back to pending. Otherwise the status would flip at every retry.
        let is_first_attempt = state
            .running()
            .is_some_and(|one| one.retry_count == 0 && one.kind.is_sync());
        let should_report =
            self.last_status
                .as_ref()
                .is_none_or(|last_status| match (last_status.state, status.state) {
                    // A success is final: later problems are not this commit's fault.
                    (StatusState::Success, _) => false,
                    (StatusState::Pending, _) => *last_status != status,
                    (_, StatusState::Pending) => is_first_attempt,
                    (was, is) => was != is || (*last_status != status && state.automation.pin.is_some()),
                });
        let reports = if should_report {
            self.report(app, status.clone(), now)
        } else {
            Vec::new()
        };
        if self.last_status == Some(status) {
            self.is_deploying = Some(is_deploying);
        }
        reports
    }

    fn report(&mut self, app: &AppName, status: CommitStatus, now: Timestamp) -> Vec<Report> {
        self.last_report_at = now.max(self.last_report_at + Duration::from_millis(1));
        let report = |(url, commit): &(RepoUrl, Revision)| Report {
            url: url.clone(),
            at: self.last_report_at,
            topic: Topic::App {
                name: app.clone(),
                commit: commit.clone(),
                status: status.clone(),
            },
        };
        let reports = self.commits.iter().map(report).collect();
        self.last_status = Some(status);
        self.is_deploying = Some(false);
        reports
    }

    fn verdict(&self, app: &AppName, state: &AppState, is_manual: bool, now: Timestamp) -> Option<Verdict> {
        use StatusState::{Abandoned, Failure, Pending, Success};
        if let Some(fault) = state.permanent_fault() {
            return Some(other(Failure, fault));
        }
        if let Some(pin) = &state.automation.pin {
            return Some(match pin.cause {
                PinCause::Automatic => other(Failure, format!("Rolled back, as {}", pin.why)),
                _ => other(Abandoned, format!("The app is pinned to {}", pin.to.short())),
            });
        }
        let render = self.rendered.as_ref().map(|(_, render)| render);
        let own = state
            .operation
            .as_ref()
            .filter(|one| Some(&one.render) == render && one.flags.is_whole());
        if own.is_some_and(|operation| operation.outcome().is_none()) {
            return Some(Verdict::Deploying);
        }
        if let Some(outcome) = state.automation.failure() {
            return Some(other(Failure, &outcome.message));
        }
        let is_late = own
            .map(|operation| operation.deadline)
            .or(self.deadline())
            .is_some_and(|deadline| now >= deadline);
        let Some(summary) = state.compared().map(|found| &found.summary) else {
            let fault = state.fault()?;
            return is_late.then(|| other(Failure, format!("It could not be checked: {fault}")));
        };
        let stopped = own
            .and_then(Operation::outcome)
            .filter(|one| matches!(one.reason, Some(Reason::Superseded | Reason::Terminated)));
        let health = &summary.health;
        let is_synced = summary.sync == SyncStatus::Synced;
        Some(match (health.status, stopped) {
            (HealthStatus::Healthy, _) if is_synced && state.status_awaited.is_some() => Verdict::Deploying,
            (HealthStatus::Healthy, _) if is_synced => other(Success, "Synced and Healthy"),
            (_, Some(outcome)) => other(Abandoned, &outcome.message),
            // Until the commit is deployed, the app's health is that of an earlier commit.
            _ if !is_synced && !state.caught_up => match &state.deferred {
                Some(why) => other(Pending, format!("Waiting: {why}")),
                None if is_manual && own.is_none() => other(Pending, format!("Waiting for `coracle app sync {app}`")),
                None => Verdict::Deploying,
            },
            (HealthStatus::Healthy, _) if summary.held.is_some() => other(
                Pending,
                format!("Deployed; waiting for `coracle app confirm-deletion {app}`"),
            ),
            (HealthStatus::Healthy, _) => other(
                Pending,
                format!("Deployed, but {}: see `coracle app diff {app}`", summary.sync),
            ),
            (HealthStatus::Suspended, _) => other(Pending, format!("Deployed, but Suspended: {}", health.message)),
            (HealthStatus::Degraded, _) => other(Failure, format!("Degraded: {}", health.message)),
            (status, _) if is_late => other(Failure, format!("Still {status} at its deadline: {}", health.message)),
            _ => Verdict::Deploying,
        })
    }
}
