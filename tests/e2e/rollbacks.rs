//! `coracle/auto-rollback`.

use serde_json::{Value, json};

use crate::{
    assertions::assert_condition,
    hooks::{pod, runs},
    manifests::{deployment, job, patched},
    replies::container,
    world::{NO_SCHEDULE, World},
};

fn commit(world: &World, value: &str, image: &str, check: &str) {
    world.write_config_map("a", value);
    world.write_object(&deployment("web", image));
    world.write_annotated(job("check", check), &[("hook", "PostSync")]);
}

fn app(world: &World, timeout: &str) -> Value {
    patched(
        world.app("shop"),
        json!({"metadata": {"annotations": {"coracle/auto-rollback": "true", "coracle/sync-timeout": timeout}}}),
    )
}

#[test]
fn a_failed_sync_is_rolled_back_with_no_hook_and_stays_pinned_until_the_render_changes() {
    let world = World::new(NO_SCHEDULE);
    commit(&world, "good", "web", "fine");
    let good = world.deploy(&app(&world, "10m"))["sync"]["revision"].take();
    commit(&world, "bad", "web", "fail");
    world.write_config_map("added", "1");
    world.push();
    let status = world.says(
        "shop",
        "RolledBackWarning",
        &format!("it was rolled back to {:.7}", good.as_str().unwrap()),
    );
    assert_condition(&status, "RolledBackWarning", "table orders is locked");
    assert_eq!(status["sync"]["status"], "OutOfSync");
    assert_eq!(status["history"][1]["revision"], good);
    world.assert_value("a", "good");
    assert_eq!(world.value("added"), None);
    assert_eq!(runs(&world, "check"), 2);

    world.repo.write("README.md", "nothing of the app");
    world.push();
    assert_eq!(
        world.refreshed("shop")["operationState"]["id"],
        status["operationState"]["id"]
    );
    commit(&world, "mended", "web", "fine");
    let status = world.synced("shop", &world.push());
    world.assert_value("a", "mended");
    assert_eq!(status["conditions"], json!([]));
}

#[test]
fn a_sync_that_is_not_healthy_by_its_deadline_is_rolled_back_if_there_is_an_earlier_sync() {
    let world = World::new(NO_SCHEDULE);
    let ship = |image: &str| {
        world.write_object(&deployment("web", image));
        world.push()
    };
    let first = ship("first/never-start");
    world.apply(&app(&world, "15s"));
    world.synced("shop", &first);
    world.says(
        "shop",
        "SyncWarning",
        "not rolled back (no earlier render was seen Healthy)",
    );
    ship("good");
    world.coracle("app wait shop");
    ship("never-start");
    world.says(
        "shop",
        "RolledBackWarning",
        "was still Progressing at its deadline: Deployment",
    );
    world.wait_for_object("apps/v1/deployments", "web", |web| container(web)["image"] == "good");
}

#[test]
fn a_sync_that_timed_out_only_because_of_a_pause_is_retried() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map("a", "1");
    world.deploy(&app(&world, "15s"));
    world.write_config_map("a", "2");
    world.write_hook("PreSync", job("migrate", "run-forever"));
    world.push();
    let pod = pod(&world, "migrate", "Running");
    world.coracle("app pause shop");
    world.steer_pod(&pod, "default");
    world.says("shop", "SyncError", "timed out waiting for `coracle app resume`");
    world.coracle("app resume shop");
    world.wait_for_value("a", "2");
}
