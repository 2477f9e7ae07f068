//! Git hosts whose fetches are slow or never end, with only as many workers as a default stack has.

use std::time::Duration;

use serde_json::json;

use crate::{
    git::{SlowHost, maps},
    stories::{cause, count},
    world::{A_WHILE, MAIN, URL, World, application, simulate},
};

const HANGING: SlowHost = SlowHost {
    name: "slow.example.test",
    fetch_time: Duration::MAX,
    lists_refs: true,
};
/// These are more apps than the workers can take in one round of full batches.
const APPS: usize = 50;
/// Every worker may wait for a fetch for six seconds, and a push then has to get through the queue.
const SHORT_DELAY: Duration = Duration::from_secs(10);

fn url_of(repository: usize) -> String {
    format!("https://{}/{repository}", HANGING.name)
}

/// Deploys `shop` from a healthy host. Then defines apps that share this many repositories on the slow one.
async fn define_apps(world: &World, repositories: usize, host: SlowHost) {
    world.limit_workers(4, 2);
    world.push("shop", maps("a", "0"));
    world.define(&[application("shop", URL)]).await;
    world.run_for(A_WHILE).await;

    for repository in 0..repositories {
        world.push_quietly(&url_of(repository), MAIN, "*", maps("a", "1"));
    }
    world.outside.git().slow_host = Some(host);
    let app = |number| application(&format!("app{number}"), &url_of(number % repositories));
    for some in (0..APPS).map(app).collect::<Vec<_>>().chunks(10) {
        world.define(some).await;
    }
}

/// Pushes to the healthy host for two minutes, and expects each commit to be deployed soon. The slow host's apps must
/// then show a cause, and recover with their host.
async fn assert_only_its_own_apps_are_delayed(world: &World) {
    for value in 1..=12 {
        world.push("shop", maps("a", &value.to_string()));
        world.run_for(SHORT_DELAY).await;
        assert_eq!(world.contents(), [format!("shop-a={value}")]);
    }
    let mut without_cause = 0;
    for number in 0..APPS {
        let status = world.status(&format!("app{number}")).await;
        without_cause += usize::from(cause(&status).is_empty());
    }
    assert!(
        without_cause <= 10,
        "{without_cause} apps are more than the batch that has the lock"
    );

    world.outside.git().slow_host = None;
    world.run_for(Duration::from_mins(4)).await;
    assert_eq!(world.contents().len(), APPS + 1);
}

#[test]
fn a_repository_whose_fetches_hang_delays_only_its_own_apps() {
    simulate(1, async |world| {
        define_apps(world, 1, HANGING).await;
        assert_only_its_own_apps_are_delayed(world).await;
    });
}

#[test]
fn a_host_with_many_hanging_repositories_delays_only_its_own_apps() {
    for lists_refs in [true, false] {
        simulate(1, async |world| {
            define_apps(world, 25, SlowHost { lists_refs, ..HANGING }).await;
            assert_only_its_own_apps_are_delayed(world).await;
        });
    }
}

#[test]
fn a_hanging_host_leaves_a_worker_for_the_polls_of_other_hosts() {
    simulate(1, async |world| {
        define_apps(world, 25, HANGING).await;
        for value in 1..=2 {
            world.push_quietly(URL, MAIN, "shop", maps("a", &value.to_string()));
            let trace = world.run_for(Duration::from_secs(200)).await;
            assert_eq!(world.contents(), [format!("shop-a={value}")]);
            assert!(count(&trace, "git fetch timed out") > 0);
        }
    });
}

#[test]
fn a_large_repository_is_deployed_with_no_error_and_its_commands_wait() {
    simulate(1, async |world| {
        let fetch_time = Duration::from_secs(15);
        define_apps(world, 1, SlowHost { fetch_time, ..HANGING }).await;
        world.run_for(SHORT_DELAY).await;
        assert_eq!(cause(&world.status("app49").await), "");
        let id = world.command("app49", "sync", json!({})).await.1["id"].take();

        world.run_for(Duration::from_secs(45)).await;
        assert_eq!(world.contents().len(), APPS + 1);
        let request = format!("applications/app49/requests/{}", id.as_str().unwrap());
        assert_eq!(world.get(&request).await["operationState"]["phase"], "Succeeded");

        // The repository is now known to be slow, so no worker needs the lock.
        world.announce(world.push_quietly(&url_of(0), MAIN, "*", maps("a", "2")));
        world.run_for(Duration::from_secs(45)).await;
        assert_eq!(count(&world.contents(), "-a=2"), APPS);
    });
}

#[test]
fn a_rollback_does_not_wait_for_a_hanging_fetch() {
    simulate(1, async |world| {
        let push = |app, value| world.announce(world.push_quietly(&url_of(0), MAIN, app, maps("a", value)));
        push("*", "1");
        world
            .define(&["shop", "other"].map(|name| application(name, &url_of(0))))
            .await;
        world.run_for(A_WHILE).await;
        push("shop", "2");
        world.run_for(A_WHILE).await;

        world.outside.git().slow_host = Some(HANGING);
        world.push_quietly(&url_of(0), MAIN, "*", maps("a", "3"));
        world.push_quietly(&url_of(0), MAIN, "shop", maps("a", "3"));
        world.command("other", "refresh", json!({})).await;
        world.run_for(A_WHILE).await;
        world.command("shop", "sync", json!({"rollback": 0})).await;
        world.run_for(A_WHILE).await;
        assert_eq!(world.contents(), ["other-a=1", "shop-a=1"]);
    });
}
