use std::collections::BTreeSet;

use coracle_protocol::{Fault, HealthStatus, ObjectKey, Reason};
use serde_json::{Value, json};

use super::{
    Action, CommandConflict, Interruption, NextAction, Operation, OperationKind, Outcome, Plan, Planner, Progress, Ran,
    SyncFlags, Task, Tier, next_action,
};
use crate::{
    Digest,
    app::{Automation, Next},
    diff::{Live, Present, Recreate, Resource},
    fixtures::{
        START_SYNC, SYNC, annotated, app, at, config_map, crd, desired, digest, discovery, is_jittered, key, live_with,
        object, operation, placement, present, surplus, task, waiting, wanted,
    },
    k8s::{
        SyncOptions,
        object::{Desired, Directives, Removal},
    },
};

fn in_wave(object: Value, wave: i32) -> Value {
    annotated(object, "argocd.argoproj.io/sync-wave", wave.to_string())
}

pub(super) fn plan(desired: &Desired, resources: &[Resource], kind: OperationKind) -> Plan {
    let flags = &SyncFlags::default();
    Planner {
        skipped: &BTreeSet::new(),
        desired,
        resources,
        discovery: &discovery(),
        namespace: "prod",
        options: &SyncOptions::default(),
        kind,
        flags,
        automatic: true,
        events: &Automation::default().events(kind, flags, false),
        ran: &Ran::new(),
        revision: None,
        suffix: "x",
    }
    .plan()
}

/// Plans an operation in which all `objects` are absent, and the `others` have left Git.
fn planned(objects: &[Value], others: &[Resource], kind: OperationKind) -> Plan {
    let desired = desired(objects);
    let mut resources: Vec<_> = desired.manifests.keys().map(|key| wanted(key, Live::Absent)).collect();
    resources.extend_from_slice(others);
    resources.sort_by(|a, b| a.key.cmp(&b.key));
    let mut plan = plan(&desired, &resources, kind);
    for task in plan
        .tasks
        .iter_mut()
        .filter(|task| matches!(task.progress, Progress::Unchecked(_)))
    {
        task.progress = Progress::Pending;
    }
    plan
}

fn left_git(key: &ObjectKey, directives: Directives) -> Resource {
    surplus(key, live_with(|live| live.directives = directives))
}

/// Runs tasks until they end or first wait. Returns the names in each batch of writes, and the last action.
fn run(tasks: &mut [Task], mut outcome: impl FnMut(&Task) -> Progress) -> (Vec<String>, NextAction) {
    let mut batches = Vec::new();
    let mut visited = BTreeSet::new();
    loop {
        let next = next_action(tasks, &visited);
        let (NextAction::Write(batch) | NextAction::Check(batch)) = &next else {
            return (batches, next);
        };
        if matches!(next, NextAction::Write(_)) {
            batches.push(
                batch
                    .iter()
                    .map(|index| tasks[*index].key.name.as_str())
                    .collect::<Vec<_>>()
                    .join(" "),
            );
        }
        for index in batch {
            tasks[*index].progress = outcome(&tasks[*index]);
            visited.insert(*index);
        }
    }
}

fn all_done(_: &Task) -> Progress {
    Progress::Done(String::new())
}

#[test]
fn waves_then_kinds_set_the_order_and_foundations_are_pulled_forward() {
    let objects = [
        in_wave(object("v1", "Namespace", "prod"), 5),
        in_wave(crd("Namespaced"), 5),
        in_wave(object("example.test/v1", "Widget", "widget"), -1),
        object("apps/v1", "Deployment", "web"),
        config_map("a"),
        config_map("b"),
    ];
    let (batches, end) = run(&mut planned(&objects, &[], SYNC).tasks, all_done);
    assert_eq!(batches, ["prod widgets.example.test", "widget", "a b", "web"]);
    assert_eq!(end, NextAction::End(Outcome::success("6 applied".into())));
}

#[test]
fn a_wave_waits_for_the_health_of_the_one_before_but_the_last_is_not_waited_for() {
    let mut tasks = planned(&[config_map("first"), in_wave(config_map("last"), 1)], &[], SYNC).tasks;
    let with = |status: HealthStatus| Present {
        health: Some(status.because("0 of 1")),
        ..present()
    };
    let (batches, wait) = run(&mut tasks, |task| task.judge(Some(&with(HealthStatus::Progressing))));
    assert_eq!(batches, ["first"]);
    assert_eq!(
        wait,
        NextAction::Wait {
            on: "ConfigMap prod/first (0 of 1)".into(),
            retrying: false
        }
    );

    let mut degraded = tasks.clone();
    degraded[0].update(Some(&with(HealthStatus::Degraded)), false, at(0));
    let failed = next_action(&degraded, &BTreeSet::new());
    assert!(
        matches!(&failed, NextAction::End(outcome) if outcome.reason == Some(Reason::Degraded)),
        "{failed:?}"
    );

    let health = |task: &Task| {
        if task.key.name == "first" {
            HealthStatus::Healthy
        } else {
            HealthStatus::Degraded
        }
    };
    let (batches, end) = run(&mut tasks, |task| task.judge(Some(&with(health(task)))));
    assert_eq!(
        (batches, end),
        (
            vec!["last".into()],
            NextAction::End(Outcome::success("2 applied".into()))
        )
    );
}

#[test]
fn a_failed_apply_lets_its_wave_finish_and_stops_the_next() {
    let objects = [
        config_map("bad"),
        object("apps/v1", "Deployment", "web"),
        in_wave(config_map("later"), 1),
    ];
    let (batches, end) = run(&mut planned(&objects, &[], SYNC).tasks, |task| match &*task.key.name {
        "bad" => Progress::Failed(Fault::permanent("invalid")),
        _ => all_done(task),
    });
    assert_eq!(batches, ["bad", "web"]);
    assert_eq!(
        end,
        NextAction::End(Outcome::failure(Reason::ApplyFailed, "ConfigMap prod/bad: invalid"))
    );
}

#[test]
fn prunes_run_in_mirrored_waves_and_custom_objects_go_before_their_operator() {
    let wave = |wave| Directives {
        wave,
        ..Directives::default()
    };
    let others = [
        left_git(&key("ConfigMap", "early"), wave(1)),
        left_git(&key("ConfigMap", "late"), wave(5)),
    ];
    assert_eq!(
        run(&mut planned(&[], &others, SYNC).tasks, all_done).0,
        ["late", "early"]
    );

    let widget = left_git(&ObjectKey::new("example.test", "Widget", "prod", "widget"), wave(0));
    let operator = left_git(&ObjectKey::new("apps", "Deployment", "prod", "operator"), wave(0));
    let mut tasks = planned(&[config_map("new")], &[operator, widget], SYNC).tasks;
    assert_eq!(
        run(&mut tasks, |task| task.judge(Some(&present()))).0,
        ["widget", "new"]
    );
    assert_eq!(run(&mut tasks, all_done).0, ["operator"]);
}

#[test]
fn nothing_is_pruned_without_permission_or_after_an_incomplete_read() {
    let plain = left_git(&key("ConfigMap", "plain"), Directives::default());
    let claim = left_git(&key("PersistentVolumeClaim", "claim"), Directives::default());
    let marked = left_git(
        &key("Secret", "marked"),
        Directives {
            prune: Some(Removal::Never),
            ..Directives::default()
        },
    );
    let pruned = |others: &[Resource], kind| run(&mut planned(&[], others, kind).tasks, all_done).0.join(" ");
    let others = [plain.clone(), claim, marked];
    assert_eq!(pruned(&others, SYNC), "plain");
    assert_eq!(pruned(&others, OperationKind::Sync { prune: false }), "");
    assert_eq!(pruned(&others, OperationKind::Confirm), "claim");
    assert_eq!(pruned(&others, OperationKind::Delete { confirmed: false }), "plain");
    assert_eq!(
        pruned(&others, OperationKind::Delete { confirmed: true }),
        "plain claim"
    );
    assert_eq!(
        pruned(
            &[
                plain,
                surplus(&key("Secret", "unread"), Live::Unknown(Fault::transient("down")))
            ],
            SYNC
        ),
        ""
    );
}

#[test]
fn an_object_that_was_already_stuck_deleting_does_not_hold_up_later_commits() {
    let stuck = surplus(&key("ConfigMap", "stuck"), live_with(|live| live.terminating = true));
    assert!(!planned(&[], std::slice::from_ref(&stuck), SYNC).needed);
    let mut tasks = planned(&[in_wave(config_map("new"), 1)], &[stuck], SYNC).tasks;
    let (_, end) = run(&mut tasks, |task| task.judge(Some(&present())));
    assert_eq!(
        end,
        NextAction::End(Outcome::success("1 applied, 1 still being deleted".into()))
    );
}

fn next(automation: &Automation, intent: &Digest, now: i64) -> Next {
    let mut automation = automation.clone();
    automation.record_comparison(intent, intent, false, false);
    let kind = automation
        .operation_to_start(&app(), intent, false, false, false)
        .unwrap();
    automation.next(&app(), kind, true, at(now))
}

#[test]
fn a_new_render_syncs_and_heals_of_many_objects_back_off_together() {
    let mut tasks = vec![task(Progress::Pending); 30];
    for (number, task) in tasks.iter_mut().enumerate() {
        task.key.name = number.to_string();
    }
    let mut automation = Automation::default();
    let intent = Digest::default();
    assert_eq!(next(&automation, &intent, 0), START_SYNC);
    automation.record_comparison(&intent, &intent, true, false);
    let kind = OperationKind::Heal { prune: true };
    for (start, due) in [(1000, 1002), (1002, 1008), (1008, 1026), (2000, 2002)] {
        assert_eq!(next(&automation, &intent, start), Next::Start { kind, retry_count: 0 });
        automation.started(
            &Operation {
                kind,
                started_at: at(start),
                ..operation()
            },
            &tasks,
            true,
        );
        assert_eq!(next(&automation, &intent, start), Next::At(at(due)));
    }
    let mut cautious = app();
    cautious.spec.sync_policy.automated.as_mut().unwrap().self_heal = false;
    assert_eq!(
        automation.operation_to_start(&cautious, &intent, false, false, false),
        None
    );
}

#[test]
fn a_permanent_failure_is_retried_five_times_and_a_transient_one_forever() {
    let after = |retry_count, outcome: Outcome| {
        let mut automation = Automation::default();
        automation.ended(
            &Operation {
                retry_count,
                ..operation()
            },
            &[],
            &outcome,
            at(0),
        );
        (
            next(&automation, &Digest::default(), 1),
            next(&automation, &digest("new"), 1),
        )
    };
    let permanent = Outcome::failure(Reason::ApplyFailed, "invalid");
    let is_retried =
        |(same, new), seconds| matches!(same, Next::At(due) if is_jittered(due, seconds)) && new == START_SYNC;
    assert!(is_retried(after(1, permanent.clone()), 10));
    assert_eq!(after(5, permanent.clone()), (Next::Nothing, START_SYNC));
    assert!(is_retried(
        after(
            500,
            Outcome {
                transient: true,
                ..permanent
            }
        ),
        180
    ));
    assert_eq!(
        after(0, Outcome::failure(Reason::TimedOut, "waiting")),
        (Next::Nothing, START_SYNC)
    );
}

#[test]
fn a_new_render_a_deletion_or_a_changed_policy_interrupts_a_running_operation() {
    let cluster = placement().cluster;
    let same = Digest::default();
    let new = digest("new");
    let reason = |app: &crate::spec::App, deleting, render| {
        Automation::default()
            .interruption(&operation(), app, deleting, Some((&cluster, render)))
            .and_then(|(Interruption::Now(outcome) | Interruption::IfStalled(outcome, _))| outcome.reason)
    };
    assert_eq!(reason(&app(), false, &same), None);
    assert_eq!(reason(&app(), false, &new), Some(Reason::Superseded));
    assert_eq!(reason(&app(), true, &same), Some(Reason::Superseded));
    let mut changed = app();
    changed.spec.sync_policy.automated.as_mut().unwrap().prune = false;
    assert_eq!(reason(&changed, false, &same), Some(Reason::Superseded));
    changed.spec.sync_policy.automated = None;
    assert_eq!(reason(&changed, false, &same), Some(Reason::Terminated));
}

#[test]
fn a_command_joins_queues_behind_or_supersedes_a_waiting_operation() {
    let waiting = waiting("a Pod", at(0));
    let same = Digest::default();
    let new = digest("new");
    let usual = SyncFlags::default();
    let dry_run = SyncFlags {
        dry_run: true,
        ..SyncFlags::default()
    };
    for (kind, flags, render, paused, expected) in [
        (SYNC, &usual, &same, false, CommandConflict::Join),
        (
            OperationKind::Sync { prune: false },
            &usual,
            &same,
            false,
            CommandConflict::Queue,
        ),
        (SYNC, &usual, &new, false, CommandConflict::Supersede),
        (SYNC, &dry_run, &new, false, CommandConflict::Queue),
        (SYNC, &usual, &same, true, CommandConflict::Supersede),
    ] {
        assert_eq!(waiting.conflict_with(kind, flags, Some(render), paused), expected);
    }
    assert!(matches!(
        waiting.conflict_with(SYNC, &dry_run, Some(&same), true),
        CommandConflict::Refuse(_)
    ));
}

#[test]
fn a_generated_hook_name_is_as_in_format_3() {
    let metadata = json!({"generateName": "migrate-", "annotations": {"argocd.argoproj.io/hook": "PreSync"}});
    let hook = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata});
    let plan = planned(&[hook], &[], SYNC);
    assert_eq!(plan.tasks[0].key.name, "migrate-presync-x0");
}

fn applied(key: &ObjectKey) -> Task {
    Task::new(
        key,
        "v1",
        0,
        Tier::Custom,
        Action::Apply {
            absent: false,
            recreate: Recreate::NotAsked,
            wait_for_health: true,
        },
    )
}

#[test]
fn a_wave_waits_briefly_before_it_trusts_a_status_with_no_observed_generation() {
    for (status, believed) in [(HealthStatus::Healthy, true), (HealthStatus::Degraded, false)] {
        let live = Present {
            health: Some(status.into()),
            lacks_generation: true,
            ..present()
        };
        let mut task = applied(&ObjectKey::new("example.test", "Database", "prod", "db"));
        for seconds in [100, 104] {
            task.update(Some(&live), false, at(seconds));
            assert!(task.is_under_way());
        }
        task.update(Some(&live), false, at(105));
        assert_eq!((task.is_under_way(), task.is_done()), (false, believed));
    }
}

#[test]
fn a_suspended_cron_job_holds_no_wave_and_an_autoscaler_without_metrics_fails_none() {
    let suspended = Present {
        health: Some(HealthStatus::Suspended.into()),
        ..present()
    };
    let judge = |group, kind, live| applied(&ObjectKey::new(group, kind, "prod", "web")).judge(Some(live));
    assert!(matches!(judge("batch", "CronJob", &suspended), Progress::Done(_)));
    assert!(matches!(judge("apps", "Deployment", &suspended), Progress::Settling(_)));
    let degraded = Present {
        health: Some(HealthStatus::Degraded.into()),
        may_recover: true,
        ..present()
    };
    assert!(matches!(
        judge("autoscaling", "HorizontalPodAutoscaler", &degraded),
        Progress::Settling(_)
    ));
}
