//! The inputs to the decisions of an app's step.

use coracle_protocol::{Discovery, Settings, Timestamp};

use super::{AppState, HealScope};
use crate::{
    diff::{AppDiff, Diff, is_installed},
    k8s::object::hook::Hook,
    spec::{
        App, AppDefinition,
        project::{Attempted, Closed, ClusterRef, Project},
    },
    sync::{Inventory, OperationKind, Plan, Planner, SyncFlags},
};

/// A view of the step at one moment. The engine makes a new one for each decision.
#[derive(Clone, Copy)]
pub struct AppInputs<'a> {
    pub app: &'a App,
    pub definition: &'a AppDefinition,
    pub project: &'a Project,
    pub settings: &'a Settings,
    pub is_paused: bool,
    pub state: &'a AppState,
    pub inventory: &'a Inventory,
    pub diff: &'a Diff,
    /// `None` if the step has not connected to the cluster.
    pub cluster: Option<(&'a ClusterRef, &'a Discovery)>,
    pub now: Timestamp,
}

/// What makes two plans for the same kind of operation differ.
#[derive(Clone, Copy, Default)]
pub struct PlanOptions<'a> {
    /// The suffix for the names of generated hooks.
    pub suffix: &'a str,
    pub retry_count: u32,
    pub is_manual: bool,
}

impl AppInputs<'_> {
    pub fn is_deleting(&self) -> bool {
        self.definition.deletion.is_some()
    }

    /// Whether objects that have left Git count as a difference. They do unless automatic sync is on without `prune`.
    pub fn prunes(&self) -> bool {
        self.app.automated().is_none_or(|policy| policy.prune)
    }

    /// The sync window that forbids a sync now, if there is one.
    pub fn closed_window(&self, attempted: Attempted) -> Option<Closed> {
        let (cluster, _) = self.cluster?;
        self.project.closed(self.app, cluster, attempted, self.now)
    }

    /// Plans an operation. Returns `None` if the step has not connected to the cluster.
    pub fn plan(
        &self,
        diff: &AppDiff,
        kind: OperationKind,
        flags: &SyncFlags,
        options: PlanOptions<'_>,
    ) -> Option<Plan> {
        let (_, discovery) = self.cluster?;
        let namespace = &self.app.spec.destination.namespace;
        let automation = &self.state.automation;
        let is_installed = is_installed(&diff.resources, namespace);
        // A chart may not work without its install hooks, so a heal that refills an emptied namespace runs a sync's hooks.
        let has_install_hooks = diff.desired.hooks.iter().any(Hook::runs_at_install);
        let runs_hooks_of = match kind {
            OperationKind::Heal { prune } if !is_installed && has_install_hooks && !flags.repairs_late_write => {
                OperationKind::Sync { prune }
            }
            _ => kind,
        };
        let planner = Planner {
            desired: &diff.desired,
            resources: &diff.resources,
            discovery,
            namespace,
            options: &self.app.options,
            kind,
            flags,
            skipped: &self.heal_scope(diff, kind, flags).skipped,
            automatic: !options.is_manual,
            events: &automation.events(runs_hooks_of, flags, is_installed),
            ran: &automation.already_ran(self.app, options.retry_count),
            revision: diff.revision.as_ref(),
            suffix: options.suffix,
        };
        Some(planner.plan())
    }

    pub(super) fn heal_scope(&self, diff: &AppDiff, kind: OperationKind, flags: &SyncFlags) -> HealScope {
        if !matches!(kind, OperationKind::Heal { .. }) || flags.repairs_late_write {
            return HealScope::default();
        }
        let self_heal = self.app.automated().is_some_and(|policy| policy.self_heal);
        self.state.automation.healed.scope(&diff.resources, self_heal, self.now)
    }

    /// Whether a sync would change nothing.
    pub fn matches_git(&self) -> bool {
        !self.is_deleting() && self.has_nothing_to_do(OperationKind::Sync { prune: self.prunes() })
    }

    /// Whether the app is being deleted, and all of its objects are gone.
    pub fn is_deletion_complete(&self) -> bool {
        self.is_deleting()
            && self.state.running().is_none()
            && self.has_nothing_to_do(OperationKind::Delete { confirmed: true })
    }

    /// The operation that deletes the objects which are held for confirmation.
    pub(super) fn confirmation(&self) -> OperationKind {
        if self.is_deleting() {
            OperationKind::Delete { confirmed: true }
        } else {
            OperationKind::Confirm
        }
    }

    fn has_nothing_to_do(&self, kind: OperationKind) -> bool {
        let Some(diff) = self.diff.observed() else { return false };
        let plan = self.plan(diff, kind, &SyncFlags::default(), PlanOptions::default());
        plan.is_some_and(|plan| plan.complete && !plan.needed)
    }
}
