//! `coracle/depends-on`.

use coracle_rig::unique_repo;
use serde_json::{Value, json};

use crate::{
    assertions::assert_failed,
    hooks::{pod, waits_for},
    manifests::{deployment, job, with_annotation, with_source},
    replies::message,
    world::{NO_SCHEDULE, World},
};

fn depending(app: Value, on: &str) -> Value {
    with_annotation(app, "coracle/depends-on", on)
}

fn commit(world: &World, image: &str, value: &str) {
    world.write_json_in("db", &deployment("db", image));
    world.write_config_map("a", value);
}

#[test]
fn a_sync_waits_until_its_dependency_is_healthy_at_that_commit_and_no_longer_than_its_deadline() {
    let world = World::new(NO_SCHEDULE);
    commit(&world, "first", "1");
    // The dependency follows the same branch under another name.
    world.apply(&with_source(world.app("db"), json!({"targetRevision": "HEAD"})));
    world.deploy(&depending(world.app("shop"), "db"));

    // The dependency gets no webhook, so it is Synced and Healthy at the previous commit.
    commit(&world, "never-start", "2");
    world.repo.push("unannounced");
    world.refreshed("shop");
    let waiting = waits_for(&world, "Deployment");
    assert!(
        message(&waiting).starts_with("waiting until")
            && message(&waiting).contains("the app `db` to be Synced and Healthy")
    );
    world.assert_value("a", "1");
    commit(&world, "mended", "2");
    world.push();
    world.wait_for_value("a", "2");

    world.apply(&with_annotation(
        depending(world.app("shop"), "db"),
        "coracle/sync-timeout",
        "5s",
    ));
    commit(&world, "never-start", "3");
    world.push();
    world.says("shop", "SyncError", "timed out waiting for the app `db`");
    world.assert_value("a", "2");
    commit(&world, "mended-again", "3");
    world.push();
    world.wait_for_value("a", "3");
}

#[test]
fn an_unknown_name_and_a_cycle_are_errors_until_they_are_fixed() {
    let world = World::new(NO_SCHEDULE);
    commit(&world, "first", "1");
    world.repo.push("first");
    let own = world.try_apply(&depending(world.app("shop"), "db, shop").to_string());
    assert_failed(&own, "cannot depend on itself");
    world.apply(&depending(world.app("shop"), "db"));
    world.says("shop", "InvalidSpecError", "there is no app `db`");
    world.apply(&depending(world.app("db"), "shop"));
    world.says("shop", "InvalidSpecError", "a cycle: shop -> db -> shop");
    world.refuses("app sync db", "a cycle: db -> shop -> db");
    assert_eq!(world.writes(), 0);
    world.apply(&world.app("db"));
    world.wait_for_value("a", "1");
}

#[test]
fn a_dependency_whose_version_its_parent_pins_is_waited_for_and_a_relative_cannot_be_one() {
    let (world, other) = (World::new(NO_SCHEDULE), unique_repo("other/db"));
    let release = |image: &str, value: &str| {
        let version = other
            .write("db/db.json", deployment("db", image).to_string())
            .push(image)
            .commit;
        world.adopt(
            "root",
            &with_source(
                world.app("db"),
                json!({"repoURL": other.url(), "targetRevision": version}),
            ),
        );
        world.write_config_map("a", value);
    };
    release("first", "1");
    world.adopt("root", &depending(world.app("shop"), "db"));
    world.deploy(&world.parent("root"));
    world.wait_for_value("a", "1");
    release("second", "2");
    world.write_parent_hook("root", "PreSync", job("migrate", "run-forever"));
    world.push();
    waits_for(&world, "not registered yet");
    world.assert_value("a", "1");
    world.steer_pod(&pod(&world, "migrate", "Running"), "default");
    world.wait_for_value("a", "2");

    world.repo.remove("root/hook.json");
    world.adopt("root", &depending(world.app("shop"), "root"));
    world.push();
    world.says("shop", "InvalidSpecError", "one defines the other");
}
