//! Apps of apps.

use coracle_protocol::Timestamp;
use coracle_rig::wait_for;
use serde_json::{Value, json};

use crate::{
    hooks::pod,
    manifests::{
        SHOP_CHART_YAML, cascading, config_map, deployment, job, open_project, patched, renamed, with_annotation,
        with_destination_cluster, with_source, with_spec,
    },
    replies::{condition, message, name_of},
    world::{NO_SCHEDULE, World},
};

fn in_wave(app: Value, wave: &str) -> Value {
    with_annotation(app, "argocd.argoproj.io/sync-wave", wave)
}

/// Each child has one ConfigMap of its own name.
fn family(children: impl Fn(&World) -> Vec<Value>) -> World {
    let world = World::new(NO_SCHEDULE);
    for child in children(&world) {
        let name = name_of(&child);
        world.write_config_map_in(name, name, "1");
        world.adopt("root", &child);
    }
    world.deploy(&world.parent("root"));
    world.coracle("app wait root");
    world
}

#[test]
fn children_are_registered_with_no_crd_and_leave_as_their_finalizer_says() {
    let world = family(|world| {
        vec![
            cascading(world.app("a")),
            world.app("b"),
            cascading(world.app("c")),
            cascading(world.app("d")),
        ]
    });
    assert_eq!(world.values(["a", "b", "c", "d"]), ["1"; 4]);
    assert_eq!(world.kube.get("/apis/argoproj.io/v1alpha1/applications"), None);
    let listed = &world.status("root")["resources"][0];
    assert_eq!(
        [&listed["kind"], &listed["namespace"], &listed["health"]["status"]],
        ["Application", "argocd", "Healthy"]
    );

    world.apply(&with_spec(
        world.parent("root"),
        json!({"syncPolicy": {"automated": {"selfHeal": false}}}),
    ));
    world.coracle("app pause c");
    world
        .repo
        .remove("root/a.json")
        .remove("a")
        .remove("root/b.json")
        .remove("root/c.json");
    world.push();
    world.has_apps(&["c", "d", "root"]);
    assert_eq!(world.config_maps_exist(["a", "b", "c"]), [false, true, true]);
    world.coracle("app resume c");
    world.has_apps(&["d", "root"]);
    world.coracle("app delete root --yes");
    assert_eq!(
        (world.apps(""), world.value("c"), world.value("d")),
        (Vec::new(), None, None)
    );
}

#[test]
fn a_child_that_is_renamed_or_merged_into_a_sibling_hands_its_objects_over() {
    let world = family(|world| ["a", "b", "c"].map(|name| cascading(world.app(name))).into());
    let uids = || ["a", "b"].map(|name| world.uid(name).unwrap());
    let before = uids();
    world.repo.remove("root/a.json").remove("root/b.json").remove("b");
    world.write_config_map_in("c", "b", "2");
    world.adopt("root", &renamed(cascading(world.app("a")), "renamed"));
    world.adopt(
        "root",
        &with_spec(
            cascading(world.app("c")),
            json!({"info": [{"name": "merged", "value": "b"}]}),
        ),
    );
    let push = world.push();
    world.has_apps(&["c", "renamed", "root"]);
    world.synced("renamed", &push);
    world.synced("c", &push);
    assert_eq!(uids(), before);
    world.says(
        "root",
        "ManifestWarning",
        "Application argocd/c: `spec.info` is kept, and has no effect",
    );
}

#[test]
fn a_refreshed_parent_does_not_keep_waiting_for_a_child_on_another_branch() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map_in("a", "a", "1").push("first");
    world.repo.tag("stable");
    world.adopt(
        "root",
        &with_source(world.app("a"), json!({"targetRevision": "stable"})),
    );
    world.deploy(&with_annotation(world.parent("root"), "coracle/sync-timeout", "3s"));
    world.wait_for_value("a", "1");
    let deadline = Timestamp::parse(world.status("root")["operationState"]["deadline"].as_str().unwrap());
    // Before its deadline, the parent would recheck the child in any case.
    wait_for("the deadline", || {
        Timestamp::parse(world.refreshed("root")["reconciledAt"].as_str().unwrap()) > deadline
    });
    world.coracle("app wait root --timeout 60");
}

#[test]
fn an_edit_through_the_cli_is_drift_unless_its_manager_or_its_field_is_ignored() {
    let world = family(|world| vec![world.app("a")]);
    let is_automated = || world.definition("a")["spec"]["syncPolicy"]["automated"].is_object();
    world.coracle("app set a --sync-policy none");
    wait_for("the parent to undo the edit", is_automated);

    for (limit, rule) in [
        (5, json!({"managedFieldsManagers": ["argocd-server"]})),
        (6, json!({"jsonPointers": ["/spec/syncPolicy"]})),
    ] {
        let rule = patched(rule, json!({"group": "argoproj.io", "kind": "Application"}));
        world.apply(&with_spec(world.parent("root"), json!({"ignoreDifferences": [rule]})));
        world.settled("root");
        world.coracle("app set a --sync-policy none");
        world.adopt(
            "root",
            &with_spec(world.app("a"), json!({"revisionHistoryLimit": limit})),
        );
        world.synced("root", &world.push());
        assert!(!is_automated());
        assert_eq!(world.definition("a")["spec"]["revisionHistoryLimit"], limit);
    }
}

#[test]
fn a_parent_waits_for_a_child_between_waves_and_names_a_stuck_one_at_its_deadline() {
    let world = World::new(NO_SCHEDULE);
    world.write_json_in("db", &deployment("db", "never-start"));
    world.write_config_map_in("web", "web", "1");
    world.adopt("root", &world.app("db"));
    world.adopt("root", &in_wave(world.app("web"), "1"));
    world.define(&with_annotation(world.parent("root"), "coracle/sync-timeout", "15s"));
    let status = world.says("root", "SyncError", "timed out waiting for Application argocd/db");
    assert!(
        message(&status).contains("Deployment") && world.apps("") == ["db", "root"],
        "{status:#}"
    );

    // A hook does not count as a numbered wave.
    world.adopt("other", &renamed(world.manual_app("web"), "idle"));
    world.write_parent_hook("other", "PostSync", job("after", "fine"));
    assert_eq!(
        world.deploy(&world.parent("other"))["operationState"]["phase"],
        "Succeeded"
    );

    // The fix changes none of the parent's own objects.
    world.write_json_in("db", &deployment("db", "fine"));
    world.push();
    world.coracle("app wait db");
    world.coracle("app sync root");
    world.wait_for_value("web", "1");
}

#[test]
fn an_app_may_manage_itself_but_not_its_ancestor_or_anothers_child() {
    let world = family(|world| vec![world.app("a")]);
    world.adopt("root", &cascading(world.parent("root")));
    world.adopt("root", &in_wave(world.app("a"), "1"));
    let push = world.push();
    world.synced("root", &push);
    world.coracle("app wait root");
    assert!(world.definition("root")["metadata"]["finalizers"].is_array());

    world.adopt("rival", &world.app("a"));
    world.adopt("one", &world.parent("two"));
    world.adopt("two", &world.parent("one"));
    world.adopt(
        "hooked",
        &with_annotation(world.app("h"), "argocd.argoproj.io/hook", "PreSync"),
    );
    world.adopt(
        "flawed",
        &with_spec(world.app("f"), json!({"sourceHydrator": {"a": "b"}})),
    );
    world.repo.remove("root/root.json");
    let push = world.push();
    for name in ["rival", "one", "hooked", "flawed"] {
        world.apply(&world.parent(name));
    }
    world.says("rival", "SyncError", "it belongs to the app `root`");
    world.says("two", "SyncError", "it would make a cycle: one -> two -> one");
    world.says("hooked", "ComparisonError", "cannot be a hook");
    world.says("flawed", "SyncError", "`spec.sourceHydrator` is not supported");
    // When the app's own definition leaves Git, it does not prune itself and its descendants.
    world.synced("root", &push);
    world.coracle("app delete root --yes");
    // Its child is kept for the other parent that defines it.
    world.has_apps(&["a", "flawed", "hooked", "one", "rival", "two"]);
}

/// `root` defines `middle`, which defines `shop` and passes it `value`. The chart adds its own `edition`.
fn pass_down(world: &World, value: &str, edition: &str) {
    let with_value = |app: Value, value: &str| with_source(app, json!({"helm": {"values": format!("value: {value}")}}));
    world.adopt("root", &with_value(world.parent("middle"), value));
    world.repo.write("middle/Chart.yaml", SHOP_CHART_YAML);
    let shop = with_value(world.app("shop"), "{{ .Values.value }}");
    world.repo.write("middle/templates/shop.yaml", shop.to_string());
    world.write_chart_of(&config_map("a", &format!("{{{{ .Values.value }}}} {edition}")));
}

#[test]
fn a_grandchild_does_not_apply_a_commit_under_the_spec_that_the_commit_replaces() {
    let world = World::new(NO_SCHEDULE);
    pass_down(&world, "old", "old");
    let first = world.deploy(&world.parent("root"))["sync"]["revision"].take();
    world.wait_for_value("a", "old old");
    world.coracle("app wait root");

    pass_down(&world, "new", "new");
    world.write_parent_hook("root", "PreSync", job("migrate", "run-forever"));
    let push = world.push();
    let held = world.says("shop", "WaitingNotice", "the app `root`");
    assert_eq!(
        [&held["sync"]["revision"], &held["health"]["status"]],
        [&first, &json!("Progressing")]
    );
    assert_eq!(world.refreshed("shop")["sync"]["revision"], first);
    world.refuses("app wait shop --sync --timeout 1", "stopped waiting");
    world.coracle("app sync shop --async");

    world.steer_pod(&pod(&world, "migrate", "Running"), "default");
    world.synced("shop", &push);
    let writes = world.requests().filter(|entry| entry.name == "a" && entry.is_write());
    assert_eq!(writes.count(), 2);
    world.assert_value("a", "new new");
}

#[test]
fn an_ancestor_that_is_manual_paused_or_failing_gives_a_warning_and_no_hold() {
    let world = World::new(NO_SCHEDULE);
    pass_down(&world, "first", "first");
    world.deploy(&world.parent("root"));
    world.wait_for_value("a", "first first");
    let mut before = "first";
    for (value, cause, stop, start) in [
        (
            "manual",
            "is synced by hand",
            "app set root --sync-policy none",
            "app set root --sync-policy automated",
        ),
        ("paused", "is paused", "app pause root", "app resume root"),
        ("failing", "is failing", "app list", "app list"),
    ] {
        world.coracle("app wait root");
        world.coracle(stop);
        pass_down(&world, value, value);
        world
            .repo
            .write("root/more.yaml", if value == "failing" { "kind: [" } else { "" });
        world.push();
        world.wait_for_value("a", &format!("{before} {value}"));
        world.says("shop", "AncestorWarning", &format!("the app `root` {cause}"));
        world.coracle(start);
        world.repo.remove("root/more.yaml");
        world.push();
        world.wait_for_value("a", &format!("{value} {value}"));
        world.wait("shop", "no warning", |status| {
            condition(status, "AncestorWarning").is_empty()
        });
        before = value;
    }
}

#[test]
fn apps_are_chosen_by_label_project_and_cluster() {
    let world = World::new(NO_SCHEDULE);
    world.apply(&open_project("team"));
    for (name, env, project) in [("a", "prod", "default"), ("b", "prod", "team"), ("c", "dev", "team")] {
        world.write_config_map_in(name, name, "1");
        world.apply(&patched(
            world.manual_app(name),
            json!({"metadata": {"labels": {"env": env}}, "spec": {"project": project}}),
        ));
    }
    world.apply(&world.cluster_secret("far", "https://127.0.0.1:1"));
    world.apply(&with_destination_cluster(world.manual_app("d"), "far"));
    world.repo.push("first");
    for (flags, names) in [
        ("-l env=prod", "ab"),
        ("-l env!=prod", "cd"),
        ("--project team -l env=prod", "b"),
        ("--cluster in-cluster", "abc"),
        ("-c https://127.0.0.1:1", "d"),
    ] {
        assert_eq!(world.apps(flags).concat(), names, "{flags}");
    }
    world.coracle("app sync -l env=prod");
    world.coracle("app wait -l env=prod");
    assert_eq!(world.config_maps_exist(["a", "b", "c"]), [true, true, false]);
    world.coracle("app pause --project team");
    assert_eq!(
        ["a", "c"].map(|name| condition(&world.status(name), "PausedNotice").is_empty()),
        [true, false]
    );
    world.coracle("app resume --all");
    for (line, cause) in [
        ("app sync -l env=staging", "no app matches"),
        ("app sync a -l env=prod", "cannot be used with"),
        ("app delete --yes --selector=", "is not like `KEY=VALUE`"),
        ("app delete -l env=prod --cascade=false", "pass `--yes`"),
        ("app list --cluster near", "there is no cluster `near`"),
        ("app pause", "required"),
    ] {
        world.refuses(line, cause);
    }
    world.coracle("app delete --project team --yes");
    assert_eq!(world.apps(""), ["a", "d"]);
}
