//! An operation ends, and reads as ended, without the worker that was running it.

use coracle_rig::{Treatment, wait_for};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    assertions::assert_condition,
    lambda_world::{LambdaWorld, SHORT_LEASE},
    manifests::{annotated, bare, config_map, job},
    replies::{element_named, name_of, such, time},
    world::NO_SCHEDULE,
};

fn running_pod(world: &LambdaWorld) -> Option<String> {
    let pod = world
        .list("pods")
        .into_iter()
        .find(|pod| pod["status"]["phase"] == "Running");
    pod.map(|pod| name_of(&pod).to_owned())
}

fn ending(operation: &Value) -> [&Value; 2] {
    [&operation["phase"], &operation["reason"]]
}

/// Terminates an automatic sync whose worker was killed while it checked a running hook. Returns the ended operation.
fn terminated_after_its_worker_died() -> (LambdaWorld, Value) {
    let world = LambdaWorld::new(&[SHORT_LEASE, NO_SCHEDULE[0]]);
    world.write_config_map("a", "1");
    world
        .repo
        .write(
            "shop/hook.json",
            annotated(job("migrate", "run-forever"), &[("hook", "PreSync")]),
        )
        .push("first");
    world.apply(&[world.app("shop")]);
    world.eventually("the hook to run", || running_pod(&world));
    world.cluster.rule(|call| {
        if call.name() == "migrate" {
            Treatment::Keep
        } else {
            Treatment::Pass
        }
    });
    let worker = world.worker_held_at(1);
    worker.signal(Signal::KILL);
    worker.join();
    assert_eq!(world.aws.status("shop")["operationState"]["phase"], "Running");
    assert_eq!(world.aws.items(&["lease#app#shop"]).len(), 1);
    assert!(world.has_our_finalizers());

    world.aws.call("POST", "/api/v1/applications/shop/terminate-op", None);
    let ended = world.aws.status("shop")["operationState"].take();
    assert_eq!(ending(&ended), ["Failed", "Terminated"]);
    (world, ended)
}

#[test]
fn terminate_op_needs_no_worker_leaves_no_hook_and_is_not_undone_by_automation() {
    let (world, ended) = terminated_after_its_worker_died();
    world.eventually("the hook, its Pod and our finalizer to go", || {
        assert_eq!(world.aws.status("shop")["operationState"], ended);
        world.list("jobs").is_empty() && world.list("pods").is_empty()
    });

    world.repo.write("README.md", "This commit leaves the render as it is.");
    let push = world.push();
    world.wait("shop", "the commit to be compared", |status| {
        status["sync"]["revision"] == push.commit
    });
    world.answered(world.ask("shop", "refresh"));
    let status = world.aws.status("shop");
    assert_eq!(status["operationState"], ended);
    assert_eq!(status["sync"]["status"], "OutOfSync");
    assert_condition(&status, "SyncError", "terminated by");
    assert_eq!(world.created(), ["migrate"]);
}

#[test]
fn a_sync_is_accepted_while_a_dead_worker_holds_the_lease_and_starts_when_that_lapses() {
    let (world, ended) = terminated_after_its_worker_died();
    let old_pod = running_pod(&world).unwrap();
    let sync = world.ask("shop", "sync");
    let lapses: i64 = world.aws.items(&["lease#app#shop"])[0]["dueAt"]["N"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();

    let pod = world.eventually("the hook to run anew", || {
        running_pod(&world).filter(|pod| *pod != old_pod)
    });
    assert_eq!(world.list("pods").len(), 1, "the terminated hook's Pod is left");
    world.kube.steer_pod(&world.namespace, &pod, "default");
    let operation = world.answered(sync)["operationState"].take();
    assert_eq!(operation["phase"], "Succeeded", "{operation:#}");
    assert_ne!(operation["id"], ended["id"]);
    assert!(
        time(&operation["startedAt"]).as_second() >= lapses / 1000,
        "it began under another's lease"
    );
    assert_eq!(world.created(), ["migrate", "migrate", "a"]);
    world.eventually("our finalizers to go", || !world.has_our_finalizers());
}

#[test]
fn with_only_api_left_a_sync_reads_as_timed_out_and_an_old_comparison_as_unknown() {
    let world = LambdaWorld::new(&[]);
    world
        .repo
        .write("quiet/a.yaml", config_map("a", "1"))
        .write("shop/first.yaml", config_map("first", "1"));
    world.repo.write(
        "shop/second.json",
        annotated(bare("v1", "ConfigMap", "second"), &[("sync-wave", "1")]),
    );
    world.deploy(world.app("quiet"));
    let mut app = world.app("shop");
    app["spec"]["syncPolicy"] = json!({});
    app["metadata"]["annotations"] = json!({"coracle/sync-timeout": "15s"});
    world.apply(&[app]);
    let sync = world.ask("shop", "sync");
    world.cluster.rule(|call| {
        if call.is_write() && call.name() == "second" {
            Treatment::Keep
        } else {
            Treatment::Pass
        }
    });
    // From here on, nothing but `api` is invoked.
    world.worker_held_at(1).signal(Signal::KILL);
    let saved = world.aws.items(&["state#app"]);
    assert_eq!(world.created(), ["a", "first"]);

    let status = wait_for("the deadline", || {
        such(world.aws.status("shop"), |status| {
            status["operationState"]["phase"] != "Running"
        })
    });
    let listed = |name: &str| {
        let list = world.aws.call("GET", "/api/v1/applications", None);
        element_named(&list["items"], name)["status"].clone()
    };
    let request = sync();
    assert_eq!(request["done"], true);
    for operation in [status, listed("shop"), request].map(|mut read| read["operationState"].take()) {
        assert_eq!(ending(&operation), ["Failed", "TimedOut"], "{operation:#}");
        assert_eq!(operation["finishedAt"], operation["deadline"]);
    }

    for app in ["quiet", "shop"] {
        let status = wait_for("the comparison to grow old", || {
            such(world.aws.status(app), |status| status["sync"]["status"] == "Unknown")
        });
        for status in [status, listed(app)] {
            assert_eq!([&status["sync"]["status"], &status["health"]["status"]], ["Unknown"; 2]);
            assert_condition(&status, "ComparisonError", "three drift intervals");
        }
    }
    assert_eq!(world.aws.items(&["state#app"]), saved);
}
