//! A waiting sync says for what and until when, is superseded by a fix or an edit, and ends at its deadline.

use serde_json::{Value, json};

use crate::{
    assertions::{assert_condition, assert_names},
    hooks::waits_for,
    manifests::{bare, claim, config_map_with, deployment, job, patched, with_spec},
    replies::message,
    world::{NO_SCHEDULE, World},
};

/// The ConfigMap `last`, in the wave after whatever is stuck.
fn write_last(world: &World, value: &str) {
    world.write_annotated(config_map_with("last", json!({"value": value})), &[("sync-wave", "1")]);
}

/// `jam` makes the next commit wait for an object of this kind and the given name, and `mend` undoes that in Git.
fn is_explained_superseded_and_ended(world: &World, kind: &str, cause: &str, jam: impl Fn(&str), mend: impl Fn(&str)) {
    let mut app = world.app("shop");
    let object = |name| format!("{kind} {}/{name}", world.namespace);
    write_last(world, "first");
    world.deploy(&app);

    jam("stuck");
    write_last(world, "jammed");
    world.push();
    let waiting = waits_for(world, cause);
    let deadline = waiting["operationState"]["deadline"]
        .as_str()
        .unwrap()
        .get(..19)
        .unwrap();
    assert_names(message(&waiting), &[&format!("until {deadline}"), &object("stuck")]);
    world.assert_value("last", "first");

    // The deadline is further off than a test waits, so only the fix can end this.
    mend("stuck");
    write_last(world, "fixed");
    let fix = world.push();
    world.wait("shop", "the fix to be deployed", |status| {
        let operation = &status["operationState"];
        operation["phase"] == "Succeeded" && operation["syncResult"]["revision"] == fix.commit
    });
    world.assert_value("last", "fixed");

    app["metadata"]["annotations"] = json!({"coracle/sync-timeout": "15s"});
    world.apply(&app);
    jam("late");
    write_last(world, "jammed again");
    let push = world.push();
    let status = world.wait("shop", "the deadline", |status| {
        let operation = &status["operationState"];
        operation["finishedAt"].is_string() && operation["syncResult"]["revision"] == push.commit
    });
    let operation = &status["operationState"];
    assert_eq!(
        [&operation["phase"], &operation["reason"]],
        ["Failed", "TimedOut"],
        "{status:#}"
    );
    assert_names(message(&status), &[&object("late"), cause]);
    assert_condition(&status, "SyncError", &object("late"));
    world.assert_value("last", "fixed");
}

#[test]
fn a_hook_that_never_starts() {
    let world = World::new(NO_SCHEDULE);
    let jam = |name: &str| {
        world.write_hook("PreSync", job(name, "never-start"));
    };
    let mend = |name: &str| {
        world.write_hook("PreSync", job(name, "mended"));
    };
    is_explained_superseded_and_ended(&world, "Job", "ImagePullBackOff", jam, mend);
}

#[test]
fn an_early_wave_that_never_becomes_ready() {
    let world = World::new(NO_SCHEDULE);
    let jam = |name: &str| {
        world.write_object(&deployment(name, "never-start"));
    };
    let mend = |name: &str| {
        world.write_object(&deployment(name, "mended"));
    };
    is_explained_superseded_and_ended(&world, "Deployment", "available", jam, mend);
}

#[test]
fn a_finalizer_that_is_never_removed() {
    let world = World::new(NO_SCHEDULE);
    world.write_marker("stuck", &[]);
    world.write_marker("late", &[]);
    let jam = |name: &str| {
        world.patch(
            "configmaps",
            name,
            &json!({"metadata": {"finalizers": ["example.test/hold"]}}),
        );
        world.repo.remove(&format!("shop/{name}.json"));
    };
    // No commit can fix a stuck finalizer, so any later commit must get past it.
    is_explained_superseded_and_ended(&world, "ConfigMap", "example.test/hold", jam, |_| ());
    assert!(world.value("stuck").is_some() && world.value("late").is_some());
}

#[test]
fn an_edit_of_the_app_during_an_operation_takes_effect_and_the_objects_stay() {
    let world = World::new(NO_SCHEDULE);
    let mut app = world.app("shop");
    world.write_marker_in_wave("old", "1");
    world.write_config_map("a", "1");
    world.deploy(&app);
    let before = ["a", "old"].map(|name| world.uid(name).unwrap());
    write_last(&world, "main");
    world.repo.remove("shop/old.json");
    world.write_object(&deployment("web", "never-start"));
    world.push();
    let id = |status: &Value| status["operationState"]["id"].clone();
    let first = id(&waits_for(&world, "/web"));

    app["metadata"]["labels"] = json!({"team": "red"});
    world.apply(&app);
    let edited = world.cli_json("app get shop --refresh");
    assert_eq!(edited["metadata"]["labels"]["team"], "red");
    assert_eq!(id(&edited["status"]), first);
    assert_eq!(edited["status"]["operationState"]["phase"], "Running");

    // The running operation was to prune `old` after `web`.
    app["spec"]["syncPolicy"]["automated"]["prune"] = false.into();
    world.apply(&app);
    world.wait("shop", "another operation", |status| {
        id(status) != first && message(status).contains("/web")
    });

    write_last(&world, "next");
    world.repo.switch("next");
    let next = world.write_object(&deployment("web", "mended")).push("mend");
    app["spec"]["source"]["targetRevision"] = "next".into();
    world.apply(&app);
    let status = world.wait("shop", "a sync", |status| {
        status["operationState"]["phase"] == "Succeeded"
    });
    assert_eq!(status["operationState"]["syncResult"]["revision"], next.commit);
    world.assert_value("last", "next");
    assert_eq!(["a", "old"].map(|name| world.uid(name)), before.map(Some));
}

#[test]
fn a_claim_that_waits_for_its_first_consumer_holds_up_no_wave() {
    let world = World::new(NO_SCHEDULE);
    let class = json!({"provisioner": "disks.example.test", "volumeBindingMode": "WaitForFirstConsumer"});
    world.kubectl_apply(
        "",
        &patched(bare("storage.k8s.io/v1", "StorageClass", &world.namespace), class),
    );
    let data = with_spec(claim("data"), json!({"storageClassName": world.namespace}));
    world.write_object(&data);
    world.write_marker_in_wave("later", "1");
    let status = world.deploy_app("shop");
    assert_eq!(status["health"]["status"], "Healthy");
    assert!(world.uid("later").is_some());
}
