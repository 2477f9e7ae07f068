//! A stack without `ClusterName`.

use coracle_rig::{Template, run};
use serde_json::{Value, json};

use crate::{
    assertions::assert_contains,
    callers::signed_in,
    lambda_world::LambdaWorld,
    manifests::{application, set_of},
    replies::{column, elements},
    world::NO_SCHEDULE,
};

fn doctors_checks_of_clusters(world: &LambdaWorld) -> Vec<Value> {
    let door = world.aws.door();
    let mut cli = signed_in(&door, "Viewer");
    cli.args(["--stack", Template::STACK, "doctor", "-o", "json"]);
    let reply = std::thread::scope(|scope| {
        let running = scope.spawn(|| run(&mut cli, ""));
        world.eventually("doctor", || running.is_finished());
        running.join().unwrap().json()
    });
    let checks = elements(&reply["checks"]).filter(|one| one["check"] == "cluster");
    checks.map(|one| one["status"].clone()).collect()
}

#[test]
fn only_registered_clusters_exist_and_an_app_for_the_default_one_says_what_to_do() {
    let world = LambdaWorld::without_cluster(&[("CORACLE_CLUSTER_NAME", ""), NO_SCHEDULE[0]]);
    let listed = |path: &str| world.aws.call("GET", &format!("/api/v1/{path}"), None);
    world.eventually("the self-check", || world.aws.healthz() == 200);
    assert_eq!(listed("clusters"), json!([]));
    assert_eq!(doctors_checks_of_clusters(&world), ["Warning"]);

    let push = world.write_config_map("a", "1").push("first");
    let mut member = world.app("shop");
    member["metadata"]["name"] = "shop-{{name}}".into();
    member["spec"]["destination"]["server"] = "{{server}}".into();
    world.apply(&[
        world.cluster_secret(),
        set_of("all", json!([{"clusters": {}}]), &member),
    ]);
    world.eventually("the set's app", || {
        world.aws.try_call("GET", "/api/v1/applications/shop-prod", None).0 == 200
    });
    world.synced("shop-prod", &push);
    assert_eq!(column(&listed("applications")["items"], "name"), ["shop-prod"]);
    assert_eq!(column(&listed("clusters"), "name"), ["prod"]);
    assert_eq!(doctors_checks_of_clusters(&world), ["Passed"]);

    world.apply(&[application("shop", world.repo.url(), &world.namespace)]);
    let status = world.wait("shop", "an error", |status| {
        status["conditions"].to_string().contains("no default cluster")
    });
    assert_eq!(status["sync"]["status"], "Unknown");
    assert_contains(&status["conditions"].to_string(), "`ClusterName`");
}
