//! Operations end, and requests are never turned away, whatever else is going on.

use coracle_rig::{Process, wait_for};
use serde_json::json;

use crate::{
    assertions::assert_condition,
    hooks::{pod, runs, wait_for_our_finalizers_to_go, waits_for},
    manifests::{deployment, job},
    replies::history_len,
    world::{NO_SCHEDULE, World},
};

fn with_endless_hook() -> World {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map("a", "1");
    world.write_hook("PreSync", job("migrate", "run-forever")).push("first");
    world
}

/// Waits for a command to end.
pub(crate) fn succeeds(command: &Process) -> bool {
    wait_for("the command to end", || command.exit_status()).success()
}

#[test]
fn terminate_op_ends_a_sync_at_once_kills_its_hook_and_is_not_undone_by_automation() {
    let world = with_endless_hook();
    world.apply(&world.app("shop"));
    let running = pod(&world, "migrate", "Running");
    world.coracle("app terminate-op shop");
    let ended = world.status("shop")["operationState"].take();
    assert_eq!([&ended["phase"], &ended["reason"]], ["Failed", "Terminated"]);

    world.wait_until_gone("pods", &running);
    wait_for_our_finalizers_to_go(&world);
    world.repo.write("README.md", "This commit leaves the render as it is.");
    world.push();
    let status = world.refreshed("shop");
    assert_eq!(status["operationState"]["id"], ended["id"]);
    assert_condition(&status, "SyncError", "terminated by");
    assert_eq!((runs(&world, "migrate"), world.value("a")), (1, None));
    world.refuses("app terminate-op shop", "no operation");

    world.coracle("app sync shop --async");
    world.steer_pod(&pod(&world, "migrate", "Running"), "default");
    world.coracle("app wait shop");
}

#[test]
fn terminate_op_fails_the_command_that_waits_and_kills_a_hook_that_a_time_out_left() {
    let world = with_endless_hook();
    let mut app = world.manual_app("shop");
    world.apply(&app);
    let sync = Process::start(world.serve.cli_command().args(["app", "sync", "shop"]));
    let first = pod(&world, "migrate", "Running");
    world.coracle("app terminate-op shop");
    assert!(!succeeds(&sync));
    assert!(sync.log().contains("Terminated"), "{}", sync.log());
    world.wait_until_gone("pods", &first);

    app["metadata"]["annotations"] = json!({"coracle/sync-timeout": "20s"});
    world.apply(&app);
    world.refuses("app sync shop", "TimedOut");
    let left = pod(&world, "migrate", "Running");
    world.coracle("app terminate-op shop");
    world.wait_until_gone("pods", &left);
    assert_eq!(world.status("shop")["operationState"]["reason"], "TimedOut");
}

#[test]
fn a_sync_asked_for_during_another_is_joined_or_queued_and_a_deletion_without_cascade_ends_both() {
    let world = World::new(NO_SCHEDULE);
    world.write_object(&deployment("web", "never-start"));
    world.write_marker_in_wave("last", "1");
    world.define(&world.app("shop"));
    let first = waits_for(&world, "web")["operationState"]["id"].take();
    let ask = |flags: &[&str]| {
        let sync = Process::start(world.serve.cli_command().args(["app", "sync", "shop"]).args(flags));
        sync.wait_for("the request to be stored", || sync.log().contains("sync requested"));
        sync
    };
    let syncs = [ask(&["--prune"]), ask(&[])];
    assert_eq!(world.refreshed("shop")["operationState"]["id"], first);
    world.steer_pod(&pod(&world, "web", "Pending"), "default");
    assert!(syncs.iter().all(succeeds));
    assert_eq!(
        history_len(&world.status("shop")),
        2,
        "one joined, and one had its own turn"
    );

    world.write_object(&deployment("web", "never-start:again"));
    world.write_marker_in_wave("new", "1");
    world.push();
    waits_for(&world, "web");
    let queued = ask(&[]);
    world.coracle("app delete shop --cascade=false");
    assert!(!succeeds(&queued));
    assert!(world.get("apps/v1/deployments", "web").is_some() && world.value("last").is_some());
}

#[test]
fn a_burst_of_pushes_with_repeated_webhooks_ends_at_the_head_in_few_syncs() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map("a", "0");
    world.deploy_app("shop");
    let pushes: Vec<_> = (1..=50)
        .map(|number| world.write_config_map("a", &number.to_string()).push("next"))
        .collect();
    for push in pushes.iter().rev().chain(&pushes) {
        world.announce(push);
    }
    let status = world.synced("shop", &pushes[49]);
    world.assert_value("a", "50");
    assert!(history_len(&status) <= 3, "{status:#}");
}

#[test]
fn a_webhook_repeated_a_hundred_times_costs_one_fetch_and_one_sync() {
    let world = World::with_config_maps(NO_SCHEDULE, &["a"]);
    let fetches = world.repo.traffic().fetches;
    let writes = world.writes();
    let push = world.write_config_map("a", "2").push("second");
    for _ in 0..100 {
        world.announce(&push);
    }
    world.synced("shop", &push);
    assert_eq!(history_len(&world.refreshed("shop")), 2);
    assert_eq!(
        (world.repo.traffic().fetches, world.writes()),
        (fetches + 1, writes + 1)
    );
    world.assert_value("a", "2");
}

#[test]
fn fifty_pushes_each_announced_at_once_end_at_the_head_in_far_fewer_syncs() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map("a", "0");
    world.deploy_app("shop");
    let push = |number: u32| {
        world.write_config_map("a", &number.to_string());
        world.push()
    };
    let pushes: Vec<_> = (1..=50).map(push).collect();
    let status = world.synced("shop", &pushes[49]);
    world.assert_value("a", "50");
    // An idle machine needs a handful. The rest is room for a busy one, on which the pushes are further apart.
    let syncs = status["history"].as_array().unwrap().last().unwrap()["id"]
        .as_u64()
        .unwrap();
    assert!(syncs <= 25, "{syncs} syncs");
}

#[test]
fn of_two_apps_that_claim_one_new_object_at_once_one_owns_it_and_the_other_names_the_first() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map_in("one", "a", "one");
    world.write_config_map_in("two", "a", "two").push("first");
    world
        .try_apply(&format!("{}\n---\n{}", world.app("one"), world.app("two")))
        .success();
    let owner = wait_for("the object", || world.value("a"));
    let other = if owner == "one" { "two" } else { "one" };
    world.says(other, "SharedResourceWarning", &owner);
    world.coracle(&format!("app wait {owner}"));
    assert_eq!((world.value("a"), runs(&world, "a")), (Some(owner), 1));
}
