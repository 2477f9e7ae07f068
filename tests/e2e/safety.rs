//! Ways in which something could be deleted or changed by mistake.

use serde_json::json;

use crate::{
    hooks::{pod, runs},
    manifests::{annotated, bare, config_map, deployment, job, widget_crd, with_spec},
    policy::edit_by_hand,
    replies::{condition, history_len, name_of},
    world::{NO_SCHEDULE, World},
};

fn failed_with(world: &World, kind: &str, cause: &str) {
    world.push();
    world.says("shop", kind, cause);
}

#[test]
fn a_typo_in_a_manifest_does_not_prune_what_it_was_meant_to_be() {
    let world = World::new(NO_SCHEDULE);
    let mut web = deployment("web", "shop");
    world.write_object(&web);
    world.repo.write("shop/conf.yaml", config_map("conf-v1", "1"));
    world.deploy_app("shop");
    let survives = |cause: &str| {
        failed_with(&world, "SyncError", cause);
        assert!(world.get("apps/v1/deployments", "web").is_some() && world.value("conf-v1").is_some());
    };
    world
        .repo
        .write("shop/web.json", web.to_string().replace("apps/v1", "app/v1"));
    survives("app/v1");
    web["spec"]["replicas"] = "two".into();
    world.write_object(&web);
    world.repo.write("shop/conf.yaml", config_map("conf-v2", "1"));
    survives("replicas");
}

#[test]
fn a_file_moved_between_two_automated_apps_keeps_its_object() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map_in("one", "one", "1");
    world.write_config_map_in("two", "two", "1");
    world.write_config_map_in("one", "moved", "1");
    world.deploy_app("one");
    world.deploy_app("two");
    let before = world.uid("moved");
    for (from, to) in [("one", "two"), ("two", "one")] {
        world.repo.remove(&format!("{from}/moved.yaml"));
        world.write_config_map_in(to, "moved", "1");
        let push = world.push();
        world.synced(from, &push);
        world.synced(to, &push);
        assert_eq!(world.uid("moved"), before);
    }
}

#[test]
fn a_crd_that_another_app_brings_too_outlives_the_app_that_made_it() {
    let world = World::new(NO_SCHEDULE);
    let group = world.group();
    let crd = widget_crd(&group);
    world
        .repo
        .write("one/crd.json", crd.to_string())
        .write("two/crd.json", crd.to_string());
    world.repo.write(
        "two/widget.json",
        bare(&format!("{group}/v1"), "Widget", "w").to_string(),
    );
    world.deploy_app("one");
    world.deploy_app("two");
    assert_eq!(world.cli("app delete one --yes").code, 1);
    world.prints("app confirm-deletion one", "left to the app `two`");
    assert_eq!(world.cli("app get one").code, 1);
    assert!(world.get(&format!("{group}/v1/widgets"), "w").is_some());
}

#[test]
fn a_protection_added_during_a_sync_holds_and_queued_syncs_hide_no_refresh() {
    let world = World::new(NO_SCHEDULE);
    world.write_marker_in_wave("old", "1");
    let mut app = world.app("shop");
    world.deploy(&app);
    world.repo.remove("shop/old.json");
    world.write_object(&deployment("web", "never-start"));
    world.push();
    world.wait_for_message("shop", "/web");
    for _ in 0..30 {
        world.coracle("app sync shop --async");
    }
    app["spec"]["syncPolicy"]["syncOptions"] = json!(["Prune=false"]);
    world.apply(&app);
    assert_eq!(world.refreshed("shop")["operationState"]["phase"], "Running");

    let pod = world.wait_for_object("pods", "", |pods| pods["items"][0].is_object());
    world.steer_pod(name_of(&pod["items"][0]), "default");
    world.coracle("app sync shop");
    assert!(world.value("old").is_some());
}

#[test]
fn without_self_heal_an_unpruned_object_is_no_reason_to_undo_a_hand_edit() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map("a", "1");
    world.write_config_map("b", "1");
    let mut app = world.app("shop");
    app["spec"]["syncPolicy"]["automated"] = json!({});
    let operation = world.deploy(&app)["operationState"]["id"].take();
    world.repo.remove("shop/b.yaml").push("remove");
    world.refreshed("shop");
    edit_by_hand(&world, "a", "edited");
    assert_eq!(world.refreshed("shop")["operationState"]["id"], operation);
    world.assert_value("a", "edited");
}

#[test]
fn turning_automation_on_just_after_a_push_does_not_sync_the_commit_before() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map("a", "broken");
    world.define(&world.manual_app("shop"));
    world.wait_for_first_check();
    let fix = world.write_config_map("a", "fixed").push("no webhook is sent");
    world.apply(&world.app("shop"));
    assert_eq!(history_len(&world.synced("shop", &fix)), 1);
}

#[test]
fn a_managed_namespace_a_lone_hook_or_a_mistyped_namespace_does_not_allow_pruning() {
    let world = World::new(NO_SCHEDULE);
    let mut app = world.app("shop");
    let mut web = deployment("web", "shop");
    app["spec"]["syncPolicy"]["syncOptions"] = json!(["CreateNamespace=true"]);
    app["spec"]["syncPolicy"]["managedNamespaceMetadata"] = json!({"labels": {"team": "shop"}});
    world.write_object(&web);
    world.deploy(&app);
    web["metadata"]["namespace"] = "mistyped".into();
    for (content, kind, cause) in [
        (String::new(), "ComparisonError", "no object"),
        (web.to_string(), "SyncError", "mistyped"),
        (
            annotated(job("hook", "ok"), &[("hook", "PreSync")]),
            "ComparisonError",
            "no object",
        ),
    ] {
        world.repo.remove("shop").write("shop/web.yaml", content);
        failed_with(&world, kind, cause);
        assert!(world.get("apps/v1/deployments", "web").is_some(), "{cause}");
    }
}

#[test]
fn a_first_install_with_an_invalid_last_wave_writes_nothing() {
    let mut world = World::new(NO_SCHEDULE);
    world.namespace.push_str("-new");
    let mut invalid = bare("v1", "ConfigMap", "last");
    invalid["metadata"]["labels"] = json!({"bad key!": "x"});
    world.write_config_map("a", "1");
    world.write_annotated(invalid, &[("sync-wave", "5")]).push("first");
    let mut app = world.manual_app("shop");
    app["spec"]["syncPolicy"]["syncOptions"] = json!(["CreateNamespace=true"]);
    world.apply(&app);
    world.refuses("app sync shop", "bad key!");
    assert_eq!(world.writes(), 0);
}

#[test]
fn an_object_deleted_by_force_is_created_again_though_its_wave_fails_and_a_retry_repeats_no_hook() {
    let world = World::new(NO_SCHEDULE);
    let write_forced = |label: &str| {
        let labels = json!({"app": label});
        let selecting = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
        world.write_annotated(
            with_spec(deployment("web", "shop"), selecting),
            &[("sync-options", "Force=true")],
        );
    };
    write_forced("old");
    world.deploy_app("shop");
    // The hook could create the missing namespace, so the sync goes as far as this object's wave.
    world.write_hook("PreSync", job("migrate", "ok"));
    write_forced("new");
    world
        .repo
        .write("shop/stray.yaml", config_map("stray\n  namespace: missing", "1"));
    failed_with(&world, "SyncError", "missing");
    assert_eq!(
        world.live("apps/v1/deployments", "web")["spec"]["selector"]["matchLabels"]["app"],
        "new"
    );
    world.wait("shop", "a retry", |status| {
        status["operationState"]["retryCount"] != 0 && status["operationState"]["phase"] == "Failed"
    });
    assert_eq!(runs(&world, "migrate"), 1);
}

#[test]
fn a_chart_with_random_values_stays_pinned_until_its_own_files_change() {
    let world = World::new(NO_SCHEDULE);
    let write_template = |value: &str| {
        let template = format!("{}  salt: {{{{ randAlpha 12 | quote }}}}\n", config_map("a", value));
        world.write_chart_of(&template);
    };
    write_template("good");
    // Pin the API versions: otherwise the cluster's would be among the chart's inputs, and other tests add CRDs.
    world.deploy(&world.shop_with(json!({"helm": {"kubeVersion": "1.34.0", "apiVersions": ["v1"]}})));
    write_template("bad");
    world.synced("shop", &world.push());
    world.repo.write("README.md", "not the app's");
    assert_eq!(history_len(&world.synced("shop", &world.push())), 2);

    world.coracle("app rollback shop 0");
    world.coracle("app get shop --hard-refresh");
    world.repo.write("README.md", "still not the app's").push("unrelated");
    assert!(!condition(&world.refreshed("shop"), "PinnedNotice").is_empty());
    world.assert_value("a", "good");
    write_template("fixed");
    world.synced("shop", &world.push());
}

#[test]
fn a_superseded_sync_hands_on_its_hooks_and_a_failed_one_is_not_run_again_by_a_changed_option() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map("a", "1");
    world.write_hook("PostSync", job("smoke", "never-start")).push("first");
    let mut app = world.app("shop");
    world.apply(&app);
    world.wait_for_message("shop", "/smoke");
    world.write_hook("PostSync", job("smoke", "fail"));
    failed_with(&world, "SyncError", "table orders is locked");
    let failed = world.status("shop")["operationState"]["id"].take();
    app["spec"]["syncPolicy"]["automated"]["prune"] = false.into();
    world.apply(&app);
    assert_eq!(world.refreshed("shop")["operationState"]["id"], failed);
    assert_eq!(runs(&world, "smoke"), 2);
}

#[test]
fn a_hook_that_fails_while_its_app_is_paused_is_seen_to_have_failed() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map("a", "1");
    world.write_hook("PreSync", job("migrate", "run-forever"));
    world.define(&world.app("shop"));
    world.wait_for_message("shop", "is running");
    world.coracle("app pause shop");
    assert!(world.cli("app sync shop --dry-run").stderr.contains("paused"));
    let pods = world.kube.list(&world.path("pods", ""));
    world.steer_pod(name_of(&pods[0]), "fail");
    world.wait_for_reason("shop", "HookFailed");
    assert_eq!(world.value("a"), None);
}

#[test]
fn a_job_is_run_again_when_it_is_deleted_before_its_ttl_and_not_when_a_rule_changes() {
    let world = World::new(NO_SCHEDULE);
    for (name, image, ttl) in [("quick", "ok", 0), ("slow", "run-forever", 3600)] {
        let mut job = job(name, image);
        job["spec"]["ttlSecondsAfterFinished"] = ttl.into();
        world.write_object(&job);
    }
    let mut app = world.app("shop");
    world.deploy(&app);
    world.wait_until_gone("batch/v1/jobs", "quick");
    world.kubectl("delete job slow");
    app["spec"]["ignoreDifferences"] = json!([{"group": "*", "kind": "*", "jsonPointers": ["/nothing"]}]);
    world.apply(&app);
    world.coracle("app sync shop");
    assert_eq!([runs(&world, "quick"), runs(&world, "slow")], [1, 2]);
}

#[test]
fn a_job_that_its_ttl_is_still_deleting_is_not_run_again() {
    let world = World::new(NO_SCHEDULE);
    let mut job = job("once", "run-forever");
    job["spec"]["ttlSecondsAfterFinished"] = 0.into();
    world.write_object(&job);
    world.deploy_app("shop");
    let set_finalizers = |finalizers| {
        world.patch(
            "batch/v1/jobs",
            "once",
            &json!({"metadata": {"finalizers": finalizers}}),
        )
    };
    set_finalizers(json!(["example.test/slow"]));
    world.steer_pod(&pod(&world, "once", "Running"), "default");
    world.wait_for_object("batch/v1/jobs", "once", |live| {
        live["metadata"]["deletionTimestamp"].is_string()
    });
    assert_eq!(world.refreshed("shop")["sync"]["status"], "Synced");

    set_finalizers(json!([]));
    world.wait_until_gone("batch/v1/jobs", "once");
    world.settled("shop");
    assert_eq!(runs(&world, "once"), 1);
}
