//! Hooks run at their own event, once, and leave nothing of ours behind.

use coracle_rig::wait_for;
use serde_json::{Value, json};

use crate::{
    assertions::assert_names,
    diffs::assert_reads,
    manifests::{annotated, bare, config_map, job, with_annotation, with_destination_namespace},
    replies::{condition, history_len, message, name_of},
    world::{NO_SCHEDULE, World},
};

const JOBS: &str = "batch/v1/jobs";
const PRE_SYNC: &[(&str, &str)] = &[("hook", "PreSync")];

fn short_lived(mut job: Value) -> Value {
    job["spec"]["ttlSecondsAfterFinished"] = 0.into();
    job
}

/// The ConfigMap `a`, behind a PreSync Job called `migrate`.
fn migration(env: &[(&str, &str)], job: Value) -> World {
    let world = World::new(env);
    world.write_annotated(job, PRE_SYNC);
    world.write_config_map("a", "1").push("first");
    world
}

/// The names of the objects that Coracle has created, in order.
pub(crate) fn created(world: &World) -> Vec<String> {
    world
        .requests()
        .filter(|entry| entry.is_write() && entry.status == 201)
        .map(|entry| entry.name)
        .collect()
}

pub(crate) fn runs(world: &World, name: &str) -> usize {
    created(world).iter().filter(|other| *other == name).count()
}

/// Waits for a Pod whose name begins with `owner` to be in a phase, and returns its name.
pub(crate) fn pod(world: &World, owner: &str, phase: &str) -> String {
    wait_for(&format!("a Pod of `{owner}` to be {phase}"), || {
        let pods = world
            .kube
            .list(&world.path("pods", ""))
            .into_iter()
            .filter(|pod| pod["status"]["phase"] == phase);
        pods.map(|pod| name_of(&pod).to_owned())
            .find(|name| name.starts_with(owner))
    })
}

pub(crate) fn waits_for(world: &World, name: &str) -> Value {
    world.wait("shop", &format!("an operation that waits for `{name}`"), |status| {
        status["operationState"]["phase"] == "Running" && message(status).contains(name)
    })
}

/// Waits until the latest operation has ended.
pub(crate) fn ended(world: &World) -> Value {
    world.wait("shop", "its operation to end", |status| {
        status["operationState"]["finishedAt"].is_string()
    })
}

pub(crate) fn wait_for_our_finalizers_to_go(world: &World) {
    wait_for("our finalizers to go", || {
        let objects = [JOBS, "configmaps", "pods"]
            .into_iter()
            .flat_map(|kind| world.kube.list(&world.path(kind, "")));
        let mut metadata = objects.map(|mut object| object["metadata"].take());
        metadata
            .find(|metadata| metadata["finalizers"].to_string().contains("hook-finalizer"))
            .map_or(Ok(()), Err)
    });
}

#[test]
fn hooks_run_by_phase_then_wave_and_each_waits_for_the_one_before() {
    let world = World::new(NO_SCHEDULE);
    world.write_marker("z-pre", &[("hook", "PreSync"), ("sync-wave", "3")]);
    world.write_annotated(
        job("migrate", "run-forever"),
        &[("hook", "PreSync"), ("sync-wave", "10")],
    );
    world.write_marker_in_wave("early", "-1");
    world.write_marker("during", &[("hook", "Sync")]);
    world.write_marker_in_wave("late", "1");
    world.write_marker("b-post", &[("hook", "PostSync"), ("sync-wave", "-5")]);
    world.write_annotated(job("a-post", "shop"), &[("hook", "PostSync")]);
    for never in ["Skip", "SyncFail", "PreDelete", "PostDelete"] {
        world.write_marker(&never.to_lowercase(), &[("hook", never)]);
    }
    let push = world.repo.push("first");
    world.apply(&world.app("shop"));

    let running = pod(&world, "migrate", "Running");
    waits_for(&world, "migrate");
    assert_eq!(created(&world), ["z-pre", "migrate"]);
    world.steer_pod(&running, "default");
    let status = world.synced("shop", &push);
    assert_eq!(
        created(&world),
        ["z-pre", "migrate", "early", "during", "late", "b-post", "a-post"]
    );
    assert_eq!(status["operationState"]["phase"], "Succeeded", "{status:#}");
    assert_eq!(status["health"]["status"], "Healthy", "{status:#}");
    wait_for_our_finalizers_to_go(&world);
}

#[test]
fn delete_policies_follow_the_result_of_the_whole_operation() {
    let world = World::new(NO_SCHEDULE);
    world.write_marker("plain", PRE_SYNC);
    world.write_marker(
        "on-success",
        &[("hook", "PreSync"), ("hook-delete-policy", "HookSucceeded")],
    );
    world.write_marker(
        "on-failure",
        &[
            ("hook", "PreSync"),
            ("hook-delete-policy", "HookFailed, BeforeHookCreation"),
        ],
    );
    world.write_marker("alarm", &[("hook", "SyncFail")]);
    world.write_annotated(job("check", "run-forever"), &[("hook", "PostSync")]);
    world.write_config_map("a", "1");
    world.define(&world.manual_app("shop"));
    let exist = || world.config_maps_exist(["plain", "on-success", "on-failure", "alarm"]);

    world.coracle("app sync shop --async");
    let running = pod(&world, "check", "Running");
    assert_eq!(exist(), [true, true, true, false]);
    world.steer_pod(&running, "default");
    assert_eq!(ended(&world)["operationState"]["phase"], "Succeeded");
    world.wait_until_gone("configmaps", "on-success");
    assert_eq!(exist(), [true, false, true, false]);

    world.write_annotated(job("check", "fail"), &[("hook", "PostSync")]);
    world.repo.push("second");
    assert_eq!(world.cli("app sync shop").code, 1);
    world.wait_until_gone("configmaps", "on-failure");
    assert_eq!(exist(), [true, true, false, true]);
    assert_eq!(["plain", "check", "alarm"].map(|name| runs(&world, name)), [2, 2, 1]);
    assert_eq!(world.status("shop")["operationState"]["reason"], "HookFailed");
    wait_for_our_finalizers_to_go(&world);
}

#[test]
fn a_hook_with_a_generated_name_is_a_new_object_in_each_sync() {
    let world = World::new(NO_SCHEDULE);
    let mut hook = job("", "shop");
    hook["metadata"] = json!({"generateName": "migrate-"});
    world.write_hook("PreSync", hook);
    world.write_config_map("a", "1");
    let push = world.repo.push("first");
    world.apply(&world.manual_app("shop"));
    world.coracle("app sync shop --prune");
    world.coracle("app sync shop --prune");

    let prefix = format!("migrate-{}-presync-", push.commit.get(..7).unwrap());
    let names: Vec<_> = created(&world)
        .into_iter()
        .filter(|name| name.starts_with(&prefix))
        .collect();
    assert_eq!(names.len(), 2, "{:?}", created(&world));
    assert_ne!(names[0], names[1]);
    assert_reads(&world, "Synced");
}

#[test]
fn a_failed_hook_gives_its_pods_reason_and_only_an_explicit_retry_repeats_it() {
    let world = migration(NO_SCHEDULE, job("migrate", "fail"));
    let mut app = world.app("shop");
    world.apply(&app);
    let status = ended(&world);
    assert_eq!(status["operationState"]["reason"], "HookFailed", "{status:#}");
    assert_names(message(&status), &["migrate", "table orders is locked"]);
    world.refreshed("shop");
    assert_eq!(world.refreshed("shop")["operationState"], status["operationState"]);
    assert_eq!(created(&world), ["migrate"]);

    app["spec"]["syncPolicy"]["retry"] = json!({"limit": 2, "backoff": {"duration": "1s", "factor": 1}});
    app["spec"]["source"]["targetRevision"] = "next".into();
    world.repo.switch("next");
    world.write_config_map("a", "2").push("second");
    world.apply(&app);
    world.wait("shop", "the last retry to fail", |status| {
        status["operationState"]["retryCount"] == 2 && status["operationState"]["reason"] == "HookFailed"
    });
    assert_eq!(created(&world), ["migrate"; 4]);
    wait_for_our_finalizers_to_go(&world);
}

#[test]
fn a_hook_that_its_ttl_removes_gives_its_true_result_and_one_that_vanishes_does_not_pass() {
    let world = migration(NO_SCHEDULE, short_lived(job("migrate", "shop")));
    let path = world.path(JOBS, "migrate");
    world.apply(&world.manual_app("shop"));
    world.coracle("app sync shop");
    world.kube.wait_until_gone(&path);

    world.write_annotated(short_lived(job("migrate", "fail")), PRE_SYNC);
    world.write_config_map("a", "2").push("fails");
    assert_eq!(world.cli("app sync shop").code, 1);
    let status = world.status("shop");
    assert_eq!(status["operationState"]["reason"], "HookFailed", "{status:#}");
    assert!(!message(&status).contains("unknown"), "{status:#}");
    world.kube.wait_until_gone(&path);

    world.write_annotated(short_lived(job("migrate", "run-forever")), PRE_SYNC);
    world.repo.push("vanishes");
    world.coracle("app sync shop --async");
    pod(&world, "migrate", "Running");
    world.kube.delete(&path);
    let status = ended(&world);
    assert_ne!(status["operationState"]["phase"], "Succeeded");
    assert_names(message(&status), &["migrate", "unknown"]);
    world.kube.wait_until_gone(&path);
    assert_eq!(runs(&world, "migrate"), 3);
    world.assert_value("a", "1");
}

#[test]
fn self_heal_does_not_run_a_finished_job_again_once_its_ttl_has_removed_it() {
    let world = World::new(NO_SCHEDULE);
    world.write_object(&short_lived(job("seed", "shop")));
    world.write_config_map("a", "1");
    world.define(&world.app("shop"));
    ended(&world);
    world.wait_until_gone(JOBS, "seed");

    // Cause other drift, whose repair shows that a self-heal has run.
    world.kubectl("delete configmap a");
    world.refreshed("shop");
    wait_for("the self-heal", || world.value("a"));
    ended(&world);
    assert_eq!(runs(&world, "seed"), 1);
}

#[test]
fn no_hook_runs_in_a_self_heal_a_selective_sync_a_dry_run_or_for_a_change_to_itself() {
    let world = World::new(NO_SCHEDULE);
    world.write_marker("before", PRE_SYNC);
    world.write_marker("after", &[("hook", "PostSync")]);
    world.write_config_map("a", "1");
    world.write_config_map("b", "1");
    world.deploy_app("shop");

    world.kubectl("delete configmap a");
    world.refreshed("shop");
    wait_for("the self-heal", || world.value("a"));
    assert_eq!(history_len(&ended(&world)), 1);

    world.write_marker("before", &[("hook", "PreSync"), ("sync-wave", "1")]);
    world.synced("shop", &world.push());

    world.apply(&world.manual_app("shop"));
    world.write_config_map("a", "2");
    world.write_config_map("b", "2").push("third");
    world.coracle("app sync shop --dry-run");
    world.coracle("app sync shop --resource :ConfigMap:a");
    assert_eq!(world.values(["a", "b"]), ["2", "1"]);
    assert_eq!(["before", "after"].map(|name| runs(&world, name)), [1, 1]);
}

#[test]
fn helms_hooks_each_run_once_at_their_own_event_and_adoption_is_an_upgrade() {
    let world = World::new(NO_SCHEDULE);
    let events = [
        ("install", "pre-install"),
        ("upgrade", "pre-upgrade"),
        ("both", "pre-install,pre-upgrade"),
        ("test", "test"),
        ("delete", "pre-delete"),
    ];
    let counts = |app: &str| events.map(|(name, _)| runs(&world, &format!("{app}-{name}")));
    for app in ["shop", "adopted"] {
        world.repo.write(
            &format!("{app}/Chart.yaml"),
            format!("apiVersion: v2\nname: {app}\nversion: 1.0.0\n"),
        );
        world
            .repo
            .write(&format!("{app}/templates/a.yaml"), config_map(app, "1"));
        for (name, event) in events {
            let hook = annotated(
                bare("v1", "ConfigMap", &format!("{app}-{name}")),
                &[("helm.sh/hook", event)],
            );
            world.repo.write(&format!("{app}/templates/{name}.yaml"), hook);
        }
    }
    world.deploy_app("shop");
    assert_eq!(counts("shop"), [1, 0, 1, 0, 0]);
    world.repo.write("shop/templates/a.yaml", config_map("shop", "2"));
    world.synced("shop", &world.push());
    assert_eq!(counts("shop"), [1, 1, 2, 0, 0]);
    world.coracle("app delete shop --yes");
    assert_eq!(counts("shop"), [1, 1, 2, 0, 1]);

    world.kubectl("create configmap adopted --from-literal=value=0");
    world.deploy_app("adopted");
    assert_eq!(counts("adopted"), [0, 1, 1, 0, 0]);
}

#[test]
fn delete_hooks_run_before_and_after_the_apps_objects_go() {
    let world = World::new(NO_SCHEDULE);
    world.write_annotated(job("backup", "run-forever"), &[("hook", "PreDelete")]);
    world.write_annotated(job("sweep", "run-forever"), &[("hook", "PostDelete")]);
    world.write_config_map("a", "1");
    world.deploy_app("shop");
    assert_eq!(created(&world), ["a"]);

    world.coracle("app delete shop --yes --async");
    for (hook, object_exists) in [("backup", true), ("sweep", false)] {
        let running = pod(&world, hook, "Running");
        assert_eq!(world.value("a").is_some(), object_exists, "while {hook} runs");
        world.coracle("app get shop");
        world.steer_pod(&running, "default");
    }
    world.has_apps(&[]);
    assert_eq!(created(&world), ["a", "backup", "sweep"]);
    wait_for_our_finalizers_to_go(&world);
}

#[test]
fn serve_killed_while_a_hook_runs_does_not_run_it_twice() {
    let env = [("CORACLE_LEASE", "10s"), ("CORACLE_DRIFT_INTERVAL", "1h")];
    let mut world = migration(&env, short_lived(job("migrate", "run-forever")));
    world.apply(&world.app("shop"));
    let running = pod(&world, "migrate", "Running");
    let id = world.status("shop")["operationState"]["id"].take();
    world.serve.kill();

    // The hook ends, and its TTL expires, while the server is down.
    world.steer_pod(&running, "default");
    world.wait_for_object(JOBS, "migrate", |job| job["metadata"]["deletionTimestamp"].is_string());
    world.serve.restart();
    let operation = ended(&world)["operationState"].take();
    assert_eq!(operation["id"], id);
    assert_eq!(operation["phase"], "Succeeded", "{operation:#}");
    assert_eq!(created(&world), ["migrate", "a"]);
    world.wait_until_gone(JOBS, "migrate");
}

#[test]
fn a_new_commit_supersedes_a_hook_that_never_started() {
    let world = migration(NO_SCHEDULE, job("migrate", "never-start"));
    world.apply(&world.app("shop"));
    let stuck = pod(&world, "migrate", "Pending");
    waits_for(&world, "migrate");

    // The new hook has another name, so that only the clean-up can remove the first.
    world.repo.remove("shop/migrate.json");
    world.write_annotated(job("mended", "shop"), PRE_SYNC);
    world.synced("shop", &world.push());
    world.wait_until_gone(JOBS, "migrate");
    world.wait_until_gone("pods", &stuck);
    assert_eq!(created(&world), ["migrate", "mended", "a"]);
}

#[test]
fn a_new_commit_lets_a_running_hook_finish() {
    let world = migration(NO_SCHEDULE, job("migrate", "run-forever"));
    world.apply(&world.app("shop"));
    let running = pod(&world, "migrate", "Running");

    world.write_annotated(job("migrate", "shop"), PRE_SYNC);
    world.write_config_map("a", "2");
    let push = world.push();
    world.refreshed("shop");
    waits_for(&world, "migrate");
    assert!(world.live(JOBS, "migrate")["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(created(&world), ["migrate"]);

    world.steer_pod(&running, "default");
    world.synced("shop", &push);
    assert_eq!(runs(&world, "migrate"), 2);
    world.assert_value("a", "2");
}

#[test]
fn a_hook_that_outlives_its_sync_is_left_running_and_the_next_sync_waits_for_it() {
    let world = migration(NO_SCHEDULE, job("migrate", "run-forever"));
    world.apply(&with_annotation(world.manual_app("shop"), "coracle/sync-timeout", "8s"));
    assert_eq!(world.cli("app sync shop").code, 1);
    let status = world.says("shop", "SyncWarning", "migrate");
    assert_eq!(status["operationState"]["reason"], "TimedOut");
    wait_for_our_finalizers_to_go(&world);
    let running = pod(&world, "migrate", "Running");

    world.write_annotated(job("migrate", "shop"), PRE_SYNC);
    world.repo.push("second");
    world.apply(&world.manual_app("shop"));
    world.coracle("app sync shop --async");
    waits_for(&world, "migrate");
    assert!(world.live(JOBS, "migrate")["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(created(&world), ["migrate"]);

    world.steer_pod(&running, "default");
    let status = ended(&world);
    assert_eq!(status["operationState"]["phase"], "Succeeded", "{status:#}");
    assert_eq!(created(&world), ["migrate", "migrate", "a"]);
    assert_eq!(condition(&world.refreshed("shop"), "SyncWarning"), "");
}

#[test]
fn an_annotation_that_cannot_be_understood_is_an_error_that_names_the_object_and_the_value() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map("a", "1");
    let faults: [(&[(&str, &str)], &str); 4] = [
        (&[("hook", "PreSink")], "PreSink"),
        (
            &[("hook", "PreSync"), ("hook-delete-policy", "HookSucceeded,Whenever")],
            "Whenever",
        ),
        (&[("sync-wave", "second")], "second"),
        (&[("sync-options", "Prune=flase")], "Prune=flase"),
    ];
    for (annotations, value) in faults {
        world.write_marker("culprit", annotations);
        world.define(&world.app("shop"));
        let status = assert_reads(&world, "Unknown");
        assert_names(condition(&status, "ComparisonError"), &["culprit", value]);
    }
    assert_eq!(world.writes(), 0);
}

#[test]
fn install_hooks_run_again_in_a_namespace_where_nothing_of_the_app_exists() {
    let world = World::new(NO_SCHEDULE);
    world.write_marker("schema", &[("helm.sh/hook", "pre-install")]);
    world.write_config_map("a", "1");
    world.deploy_app("shop");
    let moved = world.kube.namespace("moved");
    world.apply(&with_destination_namespace(world.app("shop"), &moved));
    let path = |name: &str| format!("/api/v1/namespaces/{moved}/configmaps/{name}");
    world.kube.wait_for_object(&path("a"), |_| true);
    assert!(world.kube.get(&path("schema")).is_some());
}

#[test]
fn install_hooks_run_again_after_the_namespace_was_emptied_or_deleted() {
    let world = World::new(NO_SCHEDULE);
    world.write_marker("install", &[("helm.sh/hook", "pre-install")]);
    world.write_marker("upgrade", &[("helm.sh/hook", "pre-upgrade")]);
    world.write_config_map("a", "1");
    world.write_config_map("b", "1");
    let mut app = world.manual_app("shop");
    app["spec"]["syncPolicy"]["syncOptions"] = json!(["CreateNamespace=true"]);
    world.define(&app);
    let runs_after_a_sync = || {
        world.coracle("app sync shop");
        ["install", "upgrade"].map(|name| runs(&world, name))
    };
    assert_eq!(runs_after_a_sync(), [1, 0]);

    world.kubectl("delete configmap a");
    assert_eq!(runs_after_a_sync(), [1, 1], "one object is left, so this is an upgrade");

    // The hooks' own objects stay, and are no part of the release.
    world.kubectl("delete configmap a b");
    assert_eq!(runs_after_a_sync(), [2, 1]);

    let namespace = format!("/api/v1/namespaces/{}", world.namespace);
    world.kube.delete(&namespace);
    world.kube.wait_until_gone(&namespace);
    assert_eq!(runs_after_a_sync(), [3, 1]);
    world.assert_value("a", "1");
}

#[test]
fn self_heal_runs_install_hooks_only_when_it_refills_an_emptied_or_deleted_namespace() {
    let world = World::new(NO_SCHEDULE);
    world.write_marker("before", &[("helm.sh/hook", "pre-install")]);
    world.write_marker("after", &[("helm.sh/hook", "post-install")]);
    world.write_marker("upgrade", &[("helm.sh/hook", "pre-upgrade")]);
    world.write_config_map("a", "1");
    world.write_config_map("b", "1");
    let mut app = world.app("shop");
    app["spec"]["syncPolicy"]["syncOptions"] = json!(["CreateNamespace=true"]);
    world.deploy(&app);
    let runs_after_a_heal = || {
        world.refreshed("shop");
        world.wait_for_value("a", "1");
        world.settled("shop");
        ["before", "after", "upgrade"].map(|name| runs(&world, name))
    };

    world.kubectl("delete configmap a b");
    assert_eq!(runs_after_a_heal(), [2, 2, 0]);
    assert!(created(&world).ends_with(&["after".to_owned()]));

    let namespace = format!("/api/v1/namespaces/{}", world.namespace);
    world.kube.delete(&namespace);
    world.kube.wait_until_gone(&namespace);
    assert_eq!(runs_after_a_heal(), [3, 3, 0]);

    world.kubectl("delete configmap a");
    assert_eq!(runs_after_a_heal(), [3, 3, 0], "one object is left");
}

#[test]
fn a_failed_install_hook_keeps_self_heal_from_refilling_the_namespace() {
    let world = World::new(NO_SCHEDULE);
    world.write_annotated(job("migrate", "run-forever"), &[("helm.sh/hook", "pre-install")]);
    world.write_config_map("a", "1").push("first");
    world.apply(&world.app("shop"));
    let first = pod(&world, "migrate", "Running");
    world.steer_pod(&first, "default");
    world.settled("shop");

    world.kubectl("delete configmap a");
    world.refreshed("shop");
    world.steer_pod(&pod(&world, "migrate", "Running"), "fail");
    world.wait_for_reason("shop", "HookFailed");
    assert_eq!(world.refreshed("shop")["sync"]["status"], "OutOfSync");
    assert_eq!(runs(&world, "migrate"), 2);
    assert_eq!(world.config_maps_exist(["a"]), [false]);
}
