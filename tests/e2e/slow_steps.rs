//! An app that is too large for one invocation is compared and applied over several, and nothing starts over.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use coracle_rig::{Push, Treatment};
use serde_json::{Value, json};

use crate::{
    lambda_world::LambdaWorld,
    manifests::config_map,
    replies::{condition, history_len},
    world::NO_SCHEDULE,
};

const OBJECTS: usize = 200;
/// This timeout leaves a step four seconds for its work.
const TIMEOUT: (&str, &str) = ("AWS_LAMBDA_FUNCTION_TIMEOUT", "6");
const REQUESTS_AT_ONCE: usize = 16;
/// With this latency, no step has time for even one request for each object.
const LATENCY: Duration = Duration::from_millis(350);

/// What the cluster has been asked, by object.
#[derive(Clone, Debug, Default)]
struct Traffic {
    steps: usize,
    dry_runs: BTreeMap<String, usize>,
    writes: BTreeMap<String, usize>,
}

fn commit(world: &LambdaWorld, value: &str) -> Push {
    let maps: Vec<_> = (0..OBJECTS)
        .map(|number| config_map(&format!("map-{number}"), value))
        .collect();
    world.repo.write("shop/maps.yaml", maps.join("---\n")).push("change")
}

/// Delays each request for an object. Returns a function that reads the traffic since then.
fn slow_down(world: &LambdaWorld) -> impl Fn() -> Traffic {
    let traffic = Arc::new(Mutex::new(Traffic::default()));
    let counted = Arc::clone(&traffic);
    world.cluster.rule(move |call| {
        let mut traffic = counted.lock().unwrap();
        let name = call.name().to_owned();
        if !name.starts_with("map-") {
            // Each step begins with discovery.
            traffic.steps += usize::from(name == "version");
            return Treatment::Pass;
        }
        if call.is_dry_run() {
            *traffic.dry_runs.entry(name).or_default() += 1;
        } else if call.is_write() {
            *traffic.writes.entry(name).or_default() += 1;
        }
        Treatment::Delay(LATENCY)
    });
    move || traffic.lock().unwrap().clone()
}

#[track_caller]
fn assert_one_each(requests: &BTreeMap<String, usize>, repeats_allowed: usize) {
    assert_eq!(requests.len(), OBJECTS);
    assert!(
        requests.values().sum::<usize>() <= OBJECTS + repeats_allowed,
        "{requests:?}"
    );
}

fn assert_deployed(world: &LambdaWorld, status: &Value, value: &str, syncs: usize) {
    assert_eq!(status["operationState"]["phase"], "Succeeded");
    assert_eq!(history_len(status), syncs);
    assert_eq!(
        world
            .list("configmaps")
            .iter()
            .filter(|map| map["data"]["value"] == value)
            .count(),
        OBJECTS
    );
}

#[test]
fn a_first_sync_carries_on_across_steps() {
    let world = LambdaWorld::new(&[TIMEOUT, NO_SCHEDULE[0]]);
    let traffic = slow_down(&world);
    let push = commit(&world, "1");
    world.apply(&[world.app("shop")]);
    let begun = world.wait("shop", "a step that leaves the sync unfinished", |status| {
        status["operationState"]["phase"] == "Running"
    });
    let status = world.synced("shop", &push);
    assert_eq!(status["operationState"]["id"], begun["operationState"]["id"]);
    assert_deployed(&world, &status, "1", 1);
    assert_one_each(&traffic().dry_runs, 0);
    assert_one_each(&traffic().writes, 0);
}

#[test]
fn a_change_to_every_object_carries_on_across_steps_and_a_refresh_waits_for_the_whole_comparison() {
    let world = LambdaWorld::new(&[TIMEOUT, NO_SCHEDULE[0]]);
    commit(&world, "1");
    world.deploy(world.app("shop"));
    let traffic = slow_down(&world);
    let push = commit(&world, "2");

    let refresh = world.ask("shop", "refresh");
    let status = world.wait("shop", "a step that leaves the comparison unfinished", |status| {
        condition(status, "ComparisonError").contains("the comparison is under way")
    });
    assert_eq!(status["sync"]["status"], "Unknown");
    assert_eq!(refresh()["done"], false);
    assert_eq!(world.answered(refresh), json!({"done": true}));
    // Only what was in flight when a step's time was up is asked again.
    let Traffic { steps, dry_runs, .. } = traffic();
    assert_one_each(&dry_runs, steps * REQUESTS_AT_ONCE);

    assert_deployed(&world, &world.synced("shop", &push), "2", 2);
    assert_one_each(&traffic().writes, 0);
}
