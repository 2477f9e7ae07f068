//! A pipeline, a later rollout step or a dependent app proceeds only after a success.

use serde_json::{Value, json};

use crate::{
    diffs::install,
    manifests::{annotated, job, list_set, patched, with_annotation, with_spec},
    world::{NO_SCHEDULE, World},
};

fn write_failing_smoke_test(world: &World, folder: &str) {
    world.repo.write(
        &format!("{folder}/smoke.json"),
        annotated(job("smoke", "fail"), &[("hook", "PostSync")]),
    );
}

/// The apps `staging` and `live`, rolled out by steps that select these stages.
fn rolling_set(world: &World, steps: &[&str]) -> Value {
    let step = |stage| json!({"matchExpressions": [{"key": "stage", "operator": "In", "values": [stage]}]});
    let template = patched(
        world.app("{{stage}}"),
        json!({"metadata": {"labels": {"stage": "{{stage}}"}}}),
    );
    let set = list_set("all", &json!([{"stage": "staging"}, {"stage": "live"}]), &template);
    let steps: Vec<_> = steps.iter().map(step).collect();
    with_spec(
        set,
        json!({"strategy": {"type": "RollingSync", "rollingSync": {"steps": steps}}}),
    )
}

fn write_stages(world: &World, value: &str) {
    for stage in ["staging", "live"] {
        world.write_config_map_in(stage, stage, value);
    }
}

#[test]
fn a_failed_step_shows_on_its_set_and_pausing_it_releases_nothing() {
    let world = World::new(NO_SCHEDULE);
    write_stages(&world, "1");
    write_failing_smoke_test(&world, "staging");
    world.define(&rolling_set(&world, &["staging", "live"]));
    world.set_is("all", "Degraded", "step 1 of 2 has failed at `staging`");
    world.coracle("app pause staging");
    world.coracle("app get staging --refresh");
    world.apply(&patched(
        rolling_set(&world, &["staging", "live"]),
        json!({"metadata": {"labels": {"look": "again"}}}),
    ));
    world.set_is("all", "Degraded", "it is paused, and its sync failed");
    assert_eq!(world.value("live"), None);

    world.repo.remove("staging/smoke.json");
    write_stages(&world, "2");
    world.push();
    world.coracle("app resume staging");
    world.wait_for_value("live", "2");
    world.set_is("all", "Healthy", "");
}

#[test]
fn a_step_that_selects_no_app_stops_the_rollout() {
    let world = World::new(NO_SCHEDULE);
    write_stages(&world, "1");
    world.define(&rolling_set(&world, &["stagign", "live"]));
    world.set_is("all", "Degraded", "step 1 of 2 selects no app");
    assert_eq!(world.value("live"), None);
}

#[test]
fn an_app_waits_for_a_dependency_that_was_paused_after_it_failed() {
    let world = World::new(NO_SCHEDULE);
    write_stages(&world, "1");
    write_failing_smoke_test(&world, "staging");
    world.define(&world.app("staging"));
    world.wait_for_reason("staging", "HookFailed");
    world.coracle("app pause staging");
    world.apply(&with_annotation(world.app("live"), "coracle/depends-on", "staging"));
    world.wait_for_message("live", "it is paused");
    assert_eq!(world.value("live"), None);
}

#[test]
fn wait_fails_for_a_sync_that_had_failed_before_it_began() {
    let world = World::new(NO_SCHEDULE);
    write_failing_smoke_test(&world, "shop");
    world.write_config_map("a", "1");
    world.define(&world.app("shop"));
    world.wait_for_reason("shop", "HookFailed");
    world.refuses("app wait shop", "HookFailed");
    world.coracle("app wait shop --sync --health");
}

#[test]
fn sync_fails_while_an_object_is_left_to_prune() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map("a", "1");
    world.write_config_map("b", "1");
    install(&world);
    world.repo.remove("shop/b.yaml").push("second");
    world.refuses("app sync shop", "coracle app sync shop --prune");
    assert!(world.value("b").is_some());
    world.coracle("app sync shop --prune");
}
