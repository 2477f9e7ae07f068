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
        let skipped = self.heal_scope(diff, kind, flags).skipped;
        let runs_hooks_of = match kind {
            OperationKind::Heal { prune } if skipped.is_empty() && self.heal_installs(diff, flags) => {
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
            skipped: &skipped,
            automatic: !options.is_manual,
            events: &automation.events(runs_hooks_of, flags, is_installed(&diff.resources, namespace)),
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
        let healed = &self.state.automation.healed;
        let mut scope = healed.scope(&diff.resources, self.self_heals(), self.now);
        // The hooks of an install expect all of its objects, so it waits until no object is backing off.
        if !scope.skipped.is_empty() && self.heal_installs(diff, flags) {
            scope.skipped = diff.resources.iter().map(|resource| resource.key.clone()).collect();
        }
        scope
    }

    fn self_heals(&self) -> bool {
        self.app.automated().is_some_and(|policy| policy.self_heal)
    }

    /// Whether a heal refills an emptied namespace for a chart with install hooks. The chart may not work without them,
    /// so such a heal runs the hooks that a sync would.
    fn heal_installs(&self, diff: &AppDiff, flags: &SyncFlags) -> bool {
        self.self_heals()
            && !flags.repairs_late_write
            && diff.desired.hooks.iter().any(Hook::runs_at_install)
            && !is_installed(&diff.resources, &self.app.spec.destination.namespace)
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

#[cfg(test)]
mod tests {
    use coracle_protocol::{Fault, Reason};

    use super::*;
    use crate::{
        app::{
            Next, auto_sync,
            start::{StartRequest, build},
        },
        diff::Live,
        fixtures::{TestApp, annotated, app_diff, at, config_map, desired, in_sync, key, surplus, wanted},
        sync::{Operation, Outcome, Progress, Task},
    };

    const HEAL: OperationKind = OperationKind::Heal { prune: true };

    /// Returns a synced app with an install hook, whose ConfigMaps `a` and `b` are missing, after an edit.
    fn emptied(edit: impl FnOnce(&mut AppDiff)) -> TestApp {
        let hook = annotated(config_map("setup"), "helm.sh/hook", "pre-install");
        let mut diff = app_diff(Live::Absent);
        diff.desired = desired(&[config_map("a"), config_map("b"), hook]).into();
        diff.resources.push(wanted(&key("ConfigMap", "b"), Live::Absent));
        edit(&mut diff);
        let mut test = TestApp::new();
        let automation = &mut test.state.automation;
        automation.record_comparison(&diff.render, &diff.intent, true, false);
        test.diff = Diff::Complete(diff);
        test
    }

    fn heal(test: &TestApp) -> (Operation, Vec<Task>) {
        let (operation, tasks) = build(&test.inputs(), &StartRequest::automatic(HEAL, 0), "id".into());
        (operation, tasks.unwrap())
    }

    #[test]
    fn a_heal_that_only_prunes_runs_no_install_hook() {
        let mut test = emptied(|diff| {
            let mut elsewhere = key("ConfigMap", "old");
            elsewhere.namespace = "staging".into();
            diff.resources.push(surplus(&elsewhere, in_sync()));
        });
        assert!(heal(&test).0.has_hooks);
        test.app.spec.sync_policy.automated.as_mut().unwrap().self_heal = false;
        assert!(!heal(&test).0.has_hooks);
    }

    #[test]
    fn an_install_waits_until_none_of_its_objects_is_backing_off() {
        let mut test = emptied(|_| {});
        let resources = &test.diff.complete().unwrap().resources;
        let healed = &mut test.state.automation.healed;
        healed.record([&resources[0].key].into_iter(), at(99));
        healed.observe(resources, &Settings::default(), at(100));
        assert_eq!(auto_sync::decide(&test.inputs()).next, Next::At(at(101)));
        assert!(heal(&test).1.is_empty());
    }

    #[test]
    fn a_hook_does_not_count_as_an_object_that_was_healed() {
        let mut test = emptied(|_| {});
        let (operation, tasks) = heal(&test);
        for _ in 0..3 {
            test.state.automation.started(&operation, &tasks, false);
        }
        let warning = test.state.automation.healed.warning(&Settings::default(), at(100));
        assert!(operation.has_hooks && !warning.unwrap().message.contains("setup"));
    }

    #[test]
    fn an_install_that_its_dry_run_stopped_is_retried_while_git_is_down() {
        let mut test = emptied(|_| {});
        test.diff = Diff::Offline(test.diff.complete().unwrap().clone());
        let (operation, mut tasks) = heal(&test);
        tasks[0].progress = Progress::Rejected(Fault::transient("the namespace is being terminated"));
        let outcome = Outcome {
            transient: true,
            ..Outcome::failure(Reason::ApplyFailed, "rejected")
        };
        test.state.automation.ended(&operation, &tasks, &outcome, at(0));
        let retry = Next::Start {
            kind: OperationKind::Heal { prune: false },
            retry_count: 1,
        };
        assert_eq!(auto_sync::decide(&test.inputs()).next, retry);
    }

    #[test]
    fn a_heal_waits_for_dependencies_only_if_it_has_hooks_and_git_can_be_read() {
        let waits = |mut test: TestApp| {
            test.app.depends_on = vec!["database".parse().unwrap()];
            heal(&test).0.waits_for_dependencies
        };
        assert!(waits(emptied(|_| {})));
        assert!(!waits(emptied(|diff| diff.resources[0].live = in_sync())));
        let mut offline = emptied(|_| {});
        offline.diff = Diff::Offline(offline.diff.complete().unwrap().clone());
        assert!(!waits(offline));
    }
}
