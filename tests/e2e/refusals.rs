//! A commit that cannot be deployed is never Synced, shows why, prunes nothing, and deploys once it can.

use coracle_rig::{Kube, Push, User};
use serde_json::json;

use crate::{
    assertions::assert_names,
    manifests::config_map,
    push::{chart, directory},
    replies::condition,
    world::{NO_SCHEDULE, World},
};

/// Waits for the cause in a condition of this type, at which point the ConfigMap `old` must still be there.
fn is_refused(world: &World, push: &Push, kind: &str, cause: &[&str]) {
    world.wait("shop", &format!("{cause:?}"), |status| {
        assert_ne!(status["sync"], json!({"status": "Synced", "revision": push.commit}));
        cause.iter().all(|part| condition(status, kind).contains(part))
    });
    let sync = world.cli("app sync shop --prune");
    assert_eq!(sync.code, 1, "{sync}");
    assert_names(&sync.stderr, cause);
    assert_ne!(world.refreshed("shop")["sync"]["status"], "Synced");
    assert!(world.value("old").is_some());
}

#[test]
fn a_values_file_that_is_malformed() {
    let world = World::new(NO_SCHEDULE);
    chart(&world.repo, &["old"], "1");
    // Without its values the chart still renders this, and `old` would look unwanted.
    world.repo.write("shop/templates/fixed.yaml", config_map("fixed", "1"));
    world.deploy_app("shop");
    world.repo.write("shop/values.yaml", "value: 1\nnames: [old\n");
    is_refused(&world, &world.push(), "ComparisonError", &["values.yaml"]);

    chart(&world.repo, &["new"], "1");
    world.synced("shop", &world.push());
    assert_eq!(world.config_maps_exist(["old", "new"]), [false, true]);
}

#[test]
fn an_apply_that_rbac_forbids() {
    let world = World::on(Kube::shared(), User::Limited, NO_SCHEDULE);
    world.grant("configmaps", &["*"]);
    directory(&world.repo, &["old"], "1");
    world.deploy_app("shop");
    world.grant("configmaps", &["get", "list", "delete"]);
    directory(&world.repo, &["new"], "1");
    let push = world.push();
    is_refused(
        &world,
        &push,
        "SyncError",
        &["/new", "is forbidden", r#"User "limited" cannot"#],
    );

    world.grant("configmaps", &["*"]);
    world.synced("shop", &push);
    assert_eq!(world.config_maps_exist(["old", "new"]), [false, true]);
}

#[test]
fn a_destination_namespace_that_is_absent() {
    let world = World::new(NO_SCHEDULE);
    let mut app = world.app("shop");
    let absent = format!("{}-absent", world.namespace);
    directory(&world.repo, &["old"], "1");
    world.deploy(&app);
    app["spec"]["destination"]["namespace"] = absent.as_str().into();
    world.apply(&app);
    let push = world.push();
    is_refused(
        &world,
        &push,
        "SyncError",
        &[&format!(r#"namespaces "{absent}" not found"#)],
    );

    world.kubectl(&format!("create namespace {absent}"));
    world.synced("shop", &push);
    assert!(
        world
            .kube
            .get(&format!("/api/v1/namespaces/{absent}/configmaps/old"))
            .is_some()
    );
    assert_eq!(world.value("old"), None);
}
