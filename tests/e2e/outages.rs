//! A Git host or a cluster that accepts connections and never answers holds up only its own apps.

use std::ops::Range;

use coracle_rig::{Answer, GitHost, Relay, Repo, unique, unique_repo, wait_for};
use serde_json::{Value, json};

use crate::{
    manifests::{application, config_map},
    replies::condition,
    world::World,
};

const APPS: usize = 50;

/// Drift checks are frequent, but not so frequent that a comparison goes stale on a busy machine.
fn world() -> World {
    World::new(&[("CORACLE_DRIFT_INTERVAL", "15s")])
}

/// Waits for one app at a time, since listing them all repeatedly would overload a small machine.
fn wait_for_each(world: &World, numbers: Range<usize>, what: &str, holds: impl Fn(&Value) -> bool) {
    for number in numbers {
        world.wait(&format!("app-{number}"), what, &holds);
    }
}

struct Outage<'a> {
    /// The cluster of the affected apps.
    server: &'a str,
    /// The texts that their status must contain.
    cause: [&'a str; 2],
    set_silent: &'a dyn Fn(bool),
    connections: &'a dyn Fn() -> usize,
}

/// Checks that the outage affects only the apps that follow `repo`, and that they recover.
fn is_contained_and_recovers(world: &World, repo: &Repo, outage: &Outage<'_>) {
    let define = |numbers: Range<usize>, label: &str| {
        let apps = numbers.map(|number| {
            let mut app = application(&format!("app-{number}"), repo.url(), &world.namespace);
            app["spec"]["destination"]["server"] = outage.server.into();
            // A comparison needs the host as much as a sync does, and costs less.
            if number % 10 != 0 {
                app["spec"]["syncPolicy"] = json!({});
            }
            app["metadata"]["labels"] = json!({"defined": label});
            format!("---\n{app}\n")
        });
        world.try_apply(&apps.collect::<String>()).success();
    };
    let compared = |status: &Value| status["sync"]["status"] != "Unknown" && status["conditions"] == json!([]);
    let unknown = |status: &Value| {
        let error = condition(status, "ComparisonError");
        status["sync"]["status"] == "Unknown" && outage.cause.iter().all(|part| error.contains(part))
    };
    for name in (0..2 * APPS).map(|number| format!("app-{number}")) {
        repo.write(&format!("{name}/a.yaml"), config_map(&name, "1"));
    }
    repo.push("first");
    world.write_config_map("a", "1");
    world.deploy_app("shop");
    define(0..APPS, "before");
    wait_for_each(world, 0..APPS, "compared", compared);

    // An edited app calls the host itself, so all of these apps are queued ahead of this push. If their time-outs ran
    // one after another, the test would time out.
    (outage.set_silent)(true);
    let before = (outage.connections)();
    define(0..APPS, "during");
    wait_for("a connection to be held", || (outage.connections)() > before);
    world.write_config_map("a", "2");
    world.synced("shop", &world.push());
    wait_for_each(world, 0..APPS, "Unknown, with the cause", unknown);

    // The simulation counts how often these apps connect. Here the count would depend on how busy the machine is.
    define(APPS..2 * APPS, "during");
    wait_for_each(world, APPS..2 * APPS, "Unknown, with the cause", unknown);

    (outage.set_silent)(false);
    wait_for_each(world, 0..2 * APPS, "compared", compared);
    for number in (0..2 * APPS).step_by(10) {
        wait_for("an automated app to deploy", || world.value(&format!("app-{number}")));
    }
}

#[test]
fn a_git_host_that_never_answers() {
    let world = world();
    let host = GitHost::start();
    let repo = host.repo(&unique("team/silent"));
    let outage = Outage {
        server: "https://kubernetes.default.svc",
        cause: [repo.url(), "timed out"],
        set_silent: &|silent| repo.answer(if silent { Answer::Never } else { Answer::Normally }),
        // Each held request occupies its own connection.
        connections: &|| repo.traffic().requests,
    };
    is_contained_and_recovers(&world, &repo, &outage);
}

#[test]
fn a_cluster_that_never_answers() {
    let world = world();
    let relay = Relay::start(world.kube);
    let repo = unique_repo("team/far");
    let server = relay.server();
    world.apply(&world.cluster_secret("far", &server));
    let outage = Outage {
        server: &server,
        cause: ["could not reach", &server],
        set_silent: &|silent| relay.set_silent(silent),
        connections: &|| relay.connections(),
    };
    is_contained_and_recovers(&world, &repo, &outage);
}
