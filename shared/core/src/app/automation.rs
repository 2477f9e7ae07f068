//! The rules of automatic sync: when an operation starts, is retried or is superseded without a user's command.

use std::{collections::BTreeSet, time::Duration};

use coracle_protocol::{Backoff, ClusterKey, Initiator, Reason, Revision, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HealedObjects, Pin, PinCause, Restored, auto_rollback::RollbackWatch, self_heal};
use crate::{
    Digest, Hasher,
    diff::{AppDiff, Comparison, SnapshotRef},
    k8s::object::hook::{Event, Phase, Release, is_runnable},
    spec::{App, ArgoCdResult, Deletion, Handover, Restore},
    sync::{Action, Interruption, Operation, OperationKind, Outcome, Progress, Ran, SyncFlags, Task},
    util::digest::is_default,
};

/// How far ahead of our clock a `deletion-approved` time may be.
const CLOCK_SKEW: Duration = Duration::from_mins(1);
/// After newer commits have superseded this many syncs in a row, the next sync is allowed to finish.
const SUPERSEDED_BEFORE_FINISHING: u32 = 2;
const STALL_LIMIT: Backoff = Backoff::new(Duration::from_mins(1), 2, Duration::from_mins(8));
const BURST_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), 2, Duration::from_secs(5));

/// What automatic sync remembers about earlier operations.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Automation {
    /// The intent that the cluster last matched. A difference from this intent is drift, which only self-heal undoes.
    #[serde(rename = "settled")]
    last_synced: Option<Digest>,
    failed: Option<Failed>,
    /// Whether a sync was interrupted before all of its hooks had run. A comparison cannot detect that.
    interrupted: bool,
    /// How many heals in quick succession have each restored more objects than `healed` can track.
    heals: u32,
    last_heal: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    pub healed: HealedObjects,
    /// How many automatic syncs in a row were superseded by newer commits.
    #[serde(skip_serializing_if = "is_default")]
    superseded: u32,
    /// Counts syncs in quick succession. From the third on they are delayed, so that each covers more pushes.
    burst: u32,
    last_sync: Timestamp,
    pub pin: Option<Pin>,
    /// Whether an installation has begun and no sync has succeeded since; `None` before the first sync.
    installing: Option<bool>,
    /// The deletion phases whose hooks have run. A deletion may take several operations.
    deletion_hooks: BTreeSet<Phase>,
    /// The last `deletion-approved` time that was acted on.
    pub approval: Option<Timestamp>,
    /// Whether an app that was restored from an export has since been compared with its cluster, or synced.
    restored: bool,
    #[serde(rename = "probation")]
    pub rollback_watch: Option<RollbackWatch>,
    /// Why a rollback was due but could not start. It is kept until the app is Healthy.
    pub not_rolled_back: Option<String>,
    /// The time of the last import whose [`Handover`] was acted on.
    #[serde(skip_serializing_if = "is_default")]
    handed_over_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Failed {
    intent: Digest,
    render: Digest,
    #[serde(rename = "purpose")]
    kind: OperationKind,
    initiator: Initiator,
    at: Timestamp,
    retries: u32,
    outcome: Outcome,
    /// Whether one of the operation's hooks failed or never ran. A comparison cannot detect that.
    owes_hooks: bool,
    ran: Ran,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Nothing,
    At(Timestamp),
    Start { kind: OperationKind, retry_count: u32 },
}

impl Failed {
    /// Returns when the failed operation is retried, or `None` if it is not.
    fn retry_at(&self, app: &App, kind: OperationKind) -> Option<Timestamp> {
        let policy = app.retry.unwrap_or_default();
        let is_within_limit = self.retries < policy.limit;
        let is_within_own_limit = is_within_limit && app.retry.is_some();
        let is_retried = match self.outcome.reason {
            Some(Reason::Terminated) => false,
            Some(Reason::HookFailed) => is_within_own_limit,
            _ if kind.deletes_app() || (self.outcome.transient && app.automated().is_some()) => true,
            Some(Reason::TimedOut) => is_within_own_limit,
            _ => is_within_limit,
        };
        // The `retry.backoff` that a user has set is kept exactly.
        let delay = match app.retry {
            Some(_) => policy.backoff.delay(self.retries),
            None => policy.backoff.jittered(self.retries, &app.name),
        };
        is_retried.then(|| self.at + delay.max(Duration::from_secs(1)))
    }
}

impl Automation {
    /// Returns the intent: the digest of what to deploy and how. A commit that does not change it starts no sync.
    pub fn intent(app: &App, render: &Digest, deletion: Option<&Deletion>) -> Digest {
        Hasher::public().of(&(
            render,
            &app.options,
            app.automated().is_some_and(|policy| policy.prune),
            deletion,
        ))
    }

    /// Returns the kind of operation that the app's policy or its deletion calls for, if there is work to do.
    /// `released` means that the last sync left work that can now be done: a held prune, or an autoscaled `replicas`.
    pub fn operation_to_start(
        &self,
        app: &App,
        intent: &Digest,
        deleting: bool,
        paused: bool,
        released: bool,
    ) -> Option<OperationKind> {
        match app.automated() {
            _ if deleting => Some(OperationKind::Delete { confirmed: false }),
            _ if paused || self.pin.is_some() => None,
            None => self
                .failed
                .as_ref()
                .filter(|failed| app.retry.is_some() && !failed.initiator.automated)
                .map(|failed| failed.kind),
            Some(policy) if self.has_synced(intent) => {
                (policy.self_heal || released).then_some(OperationKind::Heal { prune: policy.prune })
            }
            Some(policy) => Some(OperationKind::Sync { prune: policy.prune }),
        }
    }

    /// Returns when an operation of this `kind` may start, be it new or a retry. `needed` is whether any object differs.
    pub fn next(&self, app: &App, kind: OperationKind, needed: bool, now: Timestamp) -> Next {
        let (due, retry_count) = match &self.failed {
            failed if !needed && !self.interrupted && failed.as_ref().is_none_or(|failed| !failed.owes_hooks) => {
                return Next::Nothing;
            }
            Some(failed) => match failed.retry_at(app, kind) {
                Some(due) => (due, failed.retries.saturating_add(1)),
                None => return Next::Nothing,
            },
            None if matches!(kind, OperationKind::Heal { .. }) => (self.last_heal + self_heal::delay(self.heals), 0),
            None if kind.applies() && self.burst > 0 => (self.last_sync + self.burst_delay(), 0),
            None => (now, 0),
        };
        if due <= now {
            Next::Start { kind, retry_count }
        } else {
            Next::At(due)
        }
    }

    /// Whether the `deletion-approved` annotation is unused, and was set after the current objects began to be held.
    pub fn is_approved(&self, app: &App, comparison: &Comparison, now: Timestamp) -> bool {
        let timely =
            |at: &Timestamp| (comparison.held_since.seconds()..=(now + CLOCK_SKEW).seconds()).contains(&at.seconds());
        comparison.summary.held.is_some()
            && app
                .deletion_approved
                .filter(timely)
                .is_some_and(|at| self.approval != Some(at))
    }

    /// Returns the hooks that a retry skips. Without `syncPolicy.retry`, a retry resumes after those that ran.
    pub fn already_ran(&self, app: &App, retry_count: u32) -> Ran {
        self.failed
            .as_ref()
            .filter(|_| retry_count > 0 && app.retry.is_none())
            .map(|failed| failed.ran.clone())
            .unwrap_or_default()
    }

    /// Returns the user who requested the failed operation.
    pub fn retrying_for(&self) -> Option<&String> {
        self.failed.as_ref()?.initiator.username.as_ref()
    }

    /// Returns the events whose hooks an operation runs. Adopting existing objects counts as a Helm upgrade.
    pub fn events(&self, kind: OperationKind, flags: &SyncFlags, is_installed: bool) -> BTreeSet<Event> {
        let release = if is_installed && self.installing != Some(true) {
            Release::Upgrade
        } else {
            Release::Install
        };
        let phases = match kind {
            OperationKind::Sync { .. } if flags.only.is_empty() && !flags.is_auto_rollback => {
                vec![Phase::PreSync, Phase::Sync, Phase::PostSync, Phase::SyncFail]
            }
            OperationKind::Delete { .. } => vec![Phase::PreDelete, Phase::PostDelete],
            _ => Vec::new(),
        };
        let due = phases.into_iter().filter(|phase| !self.deletion_hooks.contains(phase));
        due.flat_map(|phase| [(phase, None), (phase, Some(release))]).collect()
    }

    fn burst_delay(&self) -> Duration {
        self.burst
            .checked_sub(1)
            .map_or(Duration::ZERO, |times| BURST_BACKOFF.delay(times))
    }

    /// Records the render and intent that a comparison found, and whether the cluster `matches` them.
    pub fn record_comparison(&mut self, render: &Digest, intent: &Digest, matches: bool, deleting: bool) {
        // A changed sync option must not rerun a hook, such as a migration, that failed or was terminated.
        let still_applies = |failed: &Failed| {
            matches!(failed.outcome.reason, Some(Reason::HookFailed | Reason::Terminated))
                && failed.render == *render
                && !deleting
        };
        self.failed
            .take_if(|failed| (failed.intent != *intent && !still_applies(failed)) || (matches && !failed.owes_hooks));
        if matches && self.failed.is_none() && !self.interrupted {
            self.last_synced = Some(intent.clone());
        }
        self.pin.take_if(|pin| pin.cause.is_precaution() && matches);
        if !deleting {
            self.deletion_hooks.clear();
        }
    }

    /// Pins an app that was restored from an export, if its first comparison finds a difference or the export had a
    /// pin. The lost state may have explained the difference (a rollback, a manual edit, a failed hook or a chart's
    /// random values), so automatic sync must not overwrite it.
    pub fn restore(&mut self, app: &App, restore: &Restore, at: &Revision, snapshot: &SnapshotRef, found: Restored) {
        if self.restored {
            return;
        }
        self.restored = found != Restored::Unread;
        let caution = (found != Restored::Harmless && app.automated().is_some()).then_some((at, PinCause::Caution));
        self.pin = restore
            .pinned
            .as_ref()
            .map(|to| (to, PinCause::Export))
            .or(caution)
            .map(|(to, cause)| Pin {
                to: to.clone(),
                render: snapshot.render.clone(),
                files_digest: snapshot.files_digest.clone(),
                cause,
                why: String::new(),
                edited: None,
            });
    }

    /// Returns what Argo CD had done at this revision, unless Coracle has acted on that or has synced the app since.
    pub fn pending_handover(&self, handover: &Handover, app: &App, revision: &Revision) -> Option<ArgoCdResult> {
        let is_pending = handover.at > self.handed_over_at && handover.at > self.last_sync;
        handover.result_for(app, revision).filter(|_| is_pending)
    }

    /// Continues from where Argo CD stopped, so that automatic sync does only what Argo CD would have done next.
    pub fn take_over(&mut self, handover: &Handover, app: &App, diff: &AppDiff, files_digest: &Digest) {
        let Some(revision) = &diff.revision else { return };
        let Some(result) = self.pending_handover(handover, app, revision) else {
            return;
        };
        self.handed_over_at = handover.at;
        self.last_synced = (result != ArgoCdResult::SyncFailed).then(|| diff.intent.clone());
        // Like a sync that a user terminated, this failure is not retried until the render changes.
        self.failed = (result == ArgoCdResult::SyncFailed).then(|| Failed {
            intent: diff.intent.clone(),
            render: diff.render.clone(),
            kind: OperationKind::Sync {
                prune: app.automated().is_some_and(|policy| policy.prune),
            },
            initiator: Initiator {
                automated: true,
                username: None,
            },
            at: handover.at,
            retries: 0,
            outcome: Outcome::failure(
                Reason::Terminated,
                "Argo CD's sync of this revision failed; push a fix, or run `coracle app sync`",
            ),
            owes_hooks: false,
            ran: Ran::new(),
        });
        self.pin.take_if(|pin| pin.cause == PinCause::Import);
        // Self-heal would change what Argo CD left alone. A comparison that finds no difference removes the pin.
        if result == ArgoCdResult::Synced && app.automated().is_some_and(|policy| policy.self_heal) {
            self.pin.get_or_insert(Pin {
                to: revision.clone(),
                render: diff.render.clone(),
                files_digest: files_digest.clone(),
                edited: None,
                cause: PinCause::Import,
                why: String::new(),
            });
        }
    }

    /// Returns `restore` until the app has been compared with its cluster.
    pub fn unrestored<'a>(&self, restore: Option<&'a Restore>) -> Option<&'a Restore> {
        restore.filter(|_| !self.restored)
    }

    /// Returns the revision that the app was rolled back to, even if the rollback was before the app's export.
    pub fn pinned<'a>(&'a self, restore: Option<&'a Restore>) -> Option<&'a Revision> {
        let own = self
            .pin
            .as_ref()
            .filter(|pin| !pin.cause.is_precaution())
            .map(|pin| &pin.to);
        own.or_else(|| self.unrestored(restore)?.pinned.as_ref())
    }

    /// Ends the pin if Git renders something new.
    pub fn rendered(&mut self, snapshot: &SnapshotRef) {
        self.pin
            .take_if(|pin| !pin.covers(&snapshot.render, &snapshot.files_digest));
    }

    pub fn started(&mut self, operation: &Operation, tasks: &[Task], is_installed: bool) {
        match operation.kind {
            _ if !operation.flags.is_whole() => {}
            OperationKind::Heal { .. } => {
                let written = tasks
                    .iter()
                    .filter(|task| task.writes() && !task.is_hook() && task.action != Action::CreateNamespace);
                let tracks_all = self.healed.record(written.map(|task| &task.key), operation.started_at);
                // No heal for well past the delay means that the other writer has stopped, so the backoff resets.
                let quiet = operation.started_at.since(self.last_heal)
                    > self_heal::delay(self.heals) * 2 + self_heal::BACKOFF.max / 5;
                let earlier = if quiet { 0 } else { self.heals };
                self.heals = if tracks_all { 0 } else { earlier.saturating_add(1) };
                self.last_heal = operation.started_at;
                // A heal has hooks only if it installs the app again. If it fails, the next sync is still an install.
                if operation.has_hooks {
                    self.installing = Some(true);
                }
            }
            OperationKind::Confirm => {}
            OperationKind::Sync { .. } | OperationKind::Delete { .. } => {
                self.last_synced = None;
                self.heals = 0;
                self.pin = None;
                self.interrupted = false;
                self.healed = HealedObjects::default();
                self.restored = true;
                let quiet = operation.started_at.since(self.last_sync) > self.burst_delay() + BURST_BACKOFF.first * 2;
                self.burst = if quiet { 0 } else { self.burst.saturating_add(1) };
                self.last_sync = operation.started_at;
                self.installing = Some(!is_installed || self.installing == Some(true));
            }
        }
    }

    pub fn ended(&mut self, operation: &Operation, tasks: &[Task], outcome: &Outcome, at: Timestamp) {
        let Operation {
            intent,
            retry_count,
            kind,
            complete,
            flags,
            initiator,
            ..
        } = operation;
        let hooks = |phase| tasks.iter().filter(move |task| task.phase == phase && task.is_hook());
        let ran = |phase: &Phase| hooks(*phase).next().is_some() && hooks(*phase).all(Task::is_done);
        self.deletion_hooks
            .extend([Phase::PreDelete, Phase::PostDelete].into_iter().filter(ran));
        if !flags.is_whole() || *kind == OperationKind::Confirm {
            return;
        }
        if kind.is_sync() {
            self.rollback_watch = RollbackWatch::after(operation, outcome, at);
            let was_superseded =
                initiator.automated && outcome.reason == Some(Reason::Superseded) && !operation.waits_for_dependencies;
            self.superseded = if was_superseded {
                self.superseded.saturating_add(1)
            } else {
                0
            };
        }
        // A heal that its dry run stopped has left the namespace empty, so the next heal runs the hooks. Unlike a sync,
        // that heal can start while Git cannot be read.
        let is_rejected_heal = matches!(kind, OperationKind::Heal { .. })
            && tasks.iter().any(|task| matches!(task.progress, Progress::Rejected(_)));
        let is_owed = |task: &Task| task.is_hook() && task.phase != Phase::SyncFail && !task.is_done();
        let owes_hooks = !is_rejected_heal && tasks.iter().any(is_owed);
        match &outcome.reason {
            None => {
                self.last_synced = (*complete && kind.applies() && !flags.revision_override).then(|| intent.clone());
                self.failed = None;
                self.installing = Some(false);
            }
            Some(Reason::ComparisonFailed) => {}
            Some(_) if flags.revision_override => {}
            Some(_) if outcome.is_interruption() => {
                self.interrupted |= owes_hooks && kind.applies();
                self.last_synced.take_if(|_| owes_hooks);
            }
            Some(_) => {
                let mut ran = self
                    .failed
                    .take()
                    .filter(|_| *retry_count > 0)
                    .map(|failed| failed.ran)
                    .unwrap_or_default();
                for task in tasks.iter().filter(|task| task.is_done() && is_runnable(&task.key)) {
                    if let Action::Hook { index, .. } = task.action {
                        ran.insert((task.phase, index));
                    }
                }
                self.failed = Some(Failed {
                    intent: intent.clone(),
                    render: operation.render.clone(),
                    kind: *kind,
                    initiator: initiator.clone(),
                    at,
                    retries: *retry_count,
                    outcome: outcome.clone(),
                    owes_hooks,
                    ran,
                });
                self.last_synced.take_if(|_| owes_hooks);
            }
        }
    }

    /// Resets the state of an app whose cluster was replaced. A pin stays, because it depends on Git alone.
    pub fn start_afresh(&mut self) {
        *self = Self {
            pin: self.pin.take(),
            approval: self.approval,
            restored: self.restored,
            handed_over_at: self.handed_over_at,
            ..Self::default()
        };
    }

    pub fn has_synced(&self, intent: &Digest) -> bool {
        self.last_synced.as_ref() == Some(intent)
    }

    /// Returns why the last operation failed, until the cluster matches or the render changes.
    pub fn failure(&self) -> Option<&Outcome> {
        self.failed.as_ref().map(|failed| &failed.outcome)
    }

    /// Returns why a running operation must end early. `current` is the latest comparison's cluster and render.
    pub fn interruption(
        &self,
        operation: &Operation,
        app: &App,
        deleting: bool,
        current: Option<(&ClusterKey, &Digest)>,
    ) -> Option<Interruption> {
        let superseded = |message| Some(Interruption::Now(Outcome::failure(Reason::Superseded, message)));
        let by_policy = operation.initiator.automated
            && operation.kind.applies()
            && !operation.flags.repairs_late_write
            && !operation.flags.is_auto_rollback;
        match current {
            _ if deleting && !operation.kind.deletes_app() => superseded("the app is being deleted"),
            _ if !deleting && operation.kind.deletes_app() => superseded("the app was defined again"),
            _ if by_policy && app.automated().is_none() => {
                let outcome = Outcome::failure(Reason::Terminated, "automatic sync was turned off");
                Some(Interruption::Now(Outcome {
                    transient: true,
                    ..outcome
                }))
            }
            Some((cluster, _)) if operation.cluster.as_ref() != Some(cluster) => {
                superseded("the app moved to another cluster")
            }
            _ if by_policy && operation.kind.prunes() && app.automated().is_some_and(|policy| !policy.prune) => {
                superseded("pruning was turned off")
            }
            Some((_, render)) if *render != operation.render && !deleting => {
                let outcome = Outcome::failure(Reason::Superseded, "a newer render took its place");
                let may_finish =
                    by_policy && operation.kind.is_sync() && !operation.waits_for_dependencies && !operation.halted;
                match self.superseded.checked_sub(SUPERSEDED_BEFORE_FINISHING) {
                    Some(times) if may_finish => Some(Interruption::IfStalled(outcome, STALL_LIMIT.delay(times))),
                    _ => (app.automated().is_some() || !operation.kind.applies()).then_some(Interruption::Now(outcome)),
                }
            }
            _ => None,
        }
    }
}
