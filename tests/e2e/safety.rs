//! Ways in which something could be deleted or changed by mistake.

use serde_json::json;

use crate::world::{NO_SCHEDULE, World, annotated, bare, condition, config_map, deployment};

#[test]
fn a_typo_in_a_manifest_does_not_prune_what_it_was_meant_to_be() {
    let world = World::new(NO_SCHEDULE);
    let mut web = deployment("web", "shop");
    world.repo.write("shop/web.json", web.to_string()).write("shop/conf.yaml", config_map("conf-v1", "1"));
    world.deploy(&world.app("shop"));
    let survives = |cause: &str| {
        world.push();
        world.wait("shop", cause, |status| condition(status, "SyncError").contains(cause));
        assert!(world.get("apps/v1/deployments", "web").is_some() && world.value("conf-v1").is_some());
    };
    world.repo.write("shop/web.json", web.to_string().replace("apps/v1", "app/v1"));
    survives("app/v1");
    web["spec"]["replicas"] = "two".into();
    world.repo.write("shop/web.json", web.to_string()).write("shop/conf.yaml", config_map("conf-v2", "1"));
    survives("replicas");
}

#[test]
fn a_file_moved_between_two_automated_apps_keeps_its_object() {
    let world = World::new(NO_SCHEDULE);
    world.repo.write("one/own.yaml", config_map("one", "1")).write("two/own.yaml", config_map("two", "1"));
    world.repo.write("one/moved.yaml", config_map("moved", "1"));
    world.deploy(&world.app("one"));
    world.deploy(&world.app("two"));
    let uid = || world.get("configmaps", "moved").map(|mut live| live["metadata"]["uid"].take());
    let before = uid();
    for (from, to) in [("one", "two"), ("two", "one")] {
        world.repo.remove(&format!("{from}/moved.yaml")).write(&format!("{to}/moved.yaml"), config_map("moved", "1"));
        let push = world.push();
        world.synced(from, &push);
        world.synced(to, &push);
        assert_eq!(uid(), before);
    }
}

#[test]
fn a_crd_that_another_app_brings_too_outlives_the_app_that_made_it() {
    let world = World::new(NO_SCHEDULE);
    let group = format!("{}.example.test", world.namespace);
    let mut crd = bare("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("widgets.{group}"));
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    crd["spec"] = json!({"group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [version]});
    world.repo.write("one/crd.json", crd.to_string()).write("two/crd.json", crd.to_string());
    world.repo.write("two/widget.json", bare(&format!("{group}/v1"), "Widget", "w").to_string());
    world.deploy(&world.app("one"));
    world.deploy(&world.app("two"));
    assert_eq!(world.cli("app delete one --yes").code, 1);
    assert!(world.cli("app confirm-deletion one").success().contains("left to the app `two`"));
    assert_eq!(world.cli("app get one").code, 1);
    assert!(world.get(&format!("{group}/v1/widgets"), "w").is_some());
}

#[test]
fn a_protection_added_during_a_sync_holds_and_queued_syncs_hide_no_refresh() {
    let world = World::new(NO_SCHEDULE);
    world.repo.write("shop/old.json", annotated(bare("v1", "ConfigMap", "old"), &[("sync-wave", "1")]));
    let mut app = world.app("shop");
    world.deploy(&app);
    world.repo.remove("shop/old.json").write("shop/web.json", deployment("web", "never-start").to_string());
    world.push();
    world.wait("shop", "waiting", |status| status["operationState"]["message"].as_str().unwrap().contains("/web"));
    for _ in 0..30 {
        world.cli("app sync shop --async").success();
    }
    app["spec"]["syncPolicy"]["syncOptions"] = json!(["Prune=false"]);
    world.apply(&app);
    assert_eq!(world.refreshed("shop")["operationState"]["phase"], "Running");

    let pod = world.kube.wait_for_object(&world.path("pods", ""), |pods| pods["items"][0].is_object());
    world.kube.steer_pod(&world.namespace, pod["items"][0]["metadata"]["name"].as_str().unwrap(), "default");
    world.cli("app sync shop").success();
    assert!(world.value("old").is_some());
}

#[test]
fn without_self_heal_an_unpruned_object_is_no_reason_to_undo_a_hand_edit() {
    let world = World::new(NO_SCHEDULE);
    world.repo.write("shop/a.yaml", config_map("a", "1")).write("shop/b.yaml", config_map("b", "1"));
    let mut app = world.app("shop");
    app["spec"]["syncPolicy"]["automated"] = json!({});
    let operation = world.deploy(&app)["operationState"]["id"].take();
    world.repo.remove("shop/b.yaml").push("remove");
    world.refreshed("shop");
    world.kubectl(r#"patch configmap a -p {"data":{"value":"edited"}}"#);
    assert_eq!(world.refreshed("shop")["operationState"]["id"], operation);
    assert_eq!(world.value("a").as_deref(), Some("edited"));
}

#[test]
fn turning_automation_on_just_after_a_push_does_not_sync_the_commit_before() {
    let world = World::new(NO_SCHEDULE);
    world.repo.write("shop/a.yaml", config_map("a", "broken")).push("first");
    world.apply(&world.manual_app("shop"));
    world.wait_for_first_round();
    let fix = world.repo.write("shop/a.yaml", config_map("a", "fixed")).push("no webhook is sent");
    world.apply(&world.app("shop"));
    assert_eq!(world.synced("shop", &fix)["history"].as_array().unwrap().len(), 1);
}
