//! `app delete-resource` deletes one of the app's own objects, and no other.

use std::thread;

use coracle_rig::{Proxy, Treatment, wait_for};
use reqwest::Method;
use serde_json::json;

use crate::{
    manifests::{annotated, claim, config_map_with, deployment, in_project, open_project, project_with},
    world::{NO_SCHEDULE, World},
};

const DELETE_MAP: &str = "app delete-resource shop --kind ConfigMap --resource-name";

#[test]
fn a_deleted_object_is_healed_without_waiting_for_the_schedule() {
    let world = World::with_config_maps(NO_SCHEDULE, &["a", "b"]);
    let (a, b) = (world.uid("a").unwrap(), world.uid("b"));
    world.coracle(&format!("{DELETE_MAP} a"));
    world.wait_for_object("configmaps", "a", |live| live["metadata"]["uid"] != a);
    assert_eq!(world.uid("b"), b);
}

#[test]
fn only_an_object_that_the_app_owns_is_deleted() {
    let world = World::new(NO_SCHEDULE);
    for name in ["replaced", "taken"] {
        world.write_config_map(name, "1");
    }
    world.define(&world.manual_app("shop"));
    world.refreshed("shop");
    world.refuses(&format!("{DELETE_MAP} taken"), "did not find");
    world.coracle("app sync shop");
    world.refreshed("shop");

    world.kubectl_apply("", &config_map_with("stranger", json!({"value": "1"})));
    world.refuses(&format!("{DELETE_MAP} stranger"), "none of its objects matches");
    world.refuses(
        &format!("{DELETE_MAP} taken --namespace other"),
        "none of its objects matches",
    );

    let id = format!("other:/ConfigMap:{}/taken", world.namespace);
    let tracking = json!({"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": id}}});
    world.patch("configmaps", "taken", &tracking);
    world.refuses(&format!("{DELETE_MAP} taken --yes"), "is not this app's");

    world.kubectl("delete configmap replaced");
    world.kubectl_apply("", &config_map_with("replaced", json!({"value": "1"})));
    // The cause depends on whether a drift check has run since.
    assert_eq!(world.cli(&format!("{DELETE_MAP} replaced --yes")).code, 1);
    assert_eq!(world.config_maps_exist(["stranger", "taken", "replaced"]), [true; 3]);
}

#[test]
fn an_object_that_is_replaced_just_before_the_delete_survives() {
    let world = World::new(NO_SCHEDULE);
    let proxy = Proxy::to_kube(world.kube);
    world.apply(&world.cluster_secret("prod", proxy.url()));
    world.write_config_map("a", "1");
    world.deploy(&world.app_at("shop", proxy.url()));
    proxy.rule(|call| {
        if call.method == Method::DELETE {
            Treatment::Keep
        } else {
            Treatment::Pass
        }
    });
    thread::scope(|scope| {
        let refused = scope.spawn(|| world.refuses(&format!("{DELETE_MAP} a"), "has been created again"));
        wait_for("the delete", || proxy.kept() == 1);
        world.kubectl("delete configmap a");
        world.kubectl_apply("", &config_map_with("a", json!({"value": "1"})));
        assert_eq!(proxy.release(), [409]);
        refused.join().unwrap();
    });
    world.assert_value("a", "1");
}

#[test]
fn a_claim_and_a_protected_object_need_a_confirmation() {
    let world = World::new(NO_SCHEDULE);
    let protected = annotated(
        config_map_with("kept", json!({"value": "1"})),
        &[("argocd.argoproj.io/sync-options", "Prune=false")],
    );
    world.repo.write("shop/kept.yaml", protected);
    world.write_object(&claim("data"));
    world.define(&world.manual_app("shop"));
    world.coracle("app sync shop");
    for (kind, plural, name, reason) in [
        ("PersistentVolumeClaim", "persistentvolumeclaims", "data", "lose data"),
        ("ConfigMap", "configmaps", "kept", "protects it"),
    ] {
        let line = format!("app delete-resource shop --kind {kind} --resource-name {name}");
        world.refuses(&line, reason);
        assert!(world.live(plural, name)["metadata"]["deletionTimestamp"].is_null());
        world.coracle(&format!("{line} --yes"));
        world.wait_until_gone(plural, name);
    }
}

#[test]
fn orphan_keeps_the_dependents() {
    let world = World::new(NO_SCHEDULE);
    world.write_object(&deployment("web", "nginx"));
    world.define(&world.manual_app("shop"));
    world.coracle("app sync shop");
    world.coracle("app wait shop");
    world.coracle("app delete-resource shop --kind deployment --group apps --resource-name web --orphan");
    world.wait_until_gone("apps/v1/deployments", "web");
    let replica_sets = world.kube.list(&world.path("apps/v1/replicasets", ""));
    assert_eq!(replica_sets.len(), 1);
    assert!(replica_sets[0]["metadata"]["ownerReferences"].is_null());
}

#[test]
fn the_project_limits_what_is_deleted() {
    let world = World::new(NO_SCHEDULE);
    world.apply(&open_project("team"));
    world.write_config_map("a", "1");
    world.deploy(&in_project(world.app("shop"), "team"));
    let blacklist = json!({"namespaceResourceBlacklist": [{"group": "", "kind": "ConfigMap"}]});
    world.apply(&project_with("team", blacklist));
    world.refreshed("shop");
    world.refuses(&format!("{DELETE_MAP} a --yes"), "outside the project");
    world.assert_value("a", "1");
}
