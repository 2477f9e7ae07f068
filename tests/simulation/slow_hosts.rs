//! Git hosts whose fetches are slow or never end, with only as many workers as a default stack has for pushes.

use std::time::Duration;

use serde_json::json;

use crate::{
    git::maps,
    stories::{cause, count},
    world::{A_WHILE, MAIN, URL, World, application, simulate},
};

const HOST: &str = "https://slow.example.test";
const WORKERS: usize = 4;
const APPS: usize = 100;
/// Every worker may wait for a fetch for six seconds, and a push then has to get through the queue.
const SHORT_DELAY: Duration = Duration::from_secs(10);

/// Deploys `shop` from a healthy host. Then defines apps that share `repositories` on a host that is slow.
async fn define_apps(world: &World, repositories: usize, fetch_time: Duration) {
    world.limit_workers(WORKERS);
    world.push("shop", maps("a", "0"));
    world.define(&[application("shop", URL)]).await;
    world.run_for(A_WHILE).await;

    let urls: Vec<_> = (0..repositories).map(|number| format!("{HOST}/{number}")).collect();
    for url in &urls {
        world.push_quietly(url, MAIN, "*", maps("a", "1"));
    }
    world.outside.git.lock().unwrap().fetch_time = Some((HOST, fetch_time));
    let apps = urls.iter().cycle().take(APPS).enumerate();
    let apps: Vec<_> = apps.map(|(at, url)| application(&format!("app{at}"), url)).collect();
    for some in apps.chunks(10) {
        world.define(some).await;
    }
}

/// Pushes to the healthy host for three minutes, and expects each commit to be deployed within `delay`.
async fn assert_pushes_deploy_within(world: &World, delay: Duration) {
    for value in 1..=180 / delay.as_secs() {
        world.push("shop", maps("a", &value.to_string()));
        world.run_for(delay).await;
        assert_eq!(world.contents(), [format!("shop-a={value}")]);
    }
}

async fn assert_all_recover(world: &World) {
    world.outside.git.lock().unwrap().fetch_time = None;
    world.run_for(Duration::from_mins(7)).await;
    assert_eq!(world.contents().len(), APPS + 1);
}

#[test]
fn a_repository_whose_fetches_hang_occupies_only_one_worker() {
    simulate(1, async |world| {
        define_apps(world, 1, Duration::MAX).await;
        assert_pushes_deploy_within(world, SHORT_DELAY).await;
        assert!(cause(&world.status("app99").await).contains("NoAnswer"));

        let trace = world.run_for(Duration::from_mins(5)).await;
        let timeouts = count(&trace, "git fetch timed out");
        assert!((1..=5).contains(&timeouts), "{timeouts} fetches timed out");
        assert_all_recover(world).await;
    });
}

#[test]
fn fifty_hanging_repositories_on_one_host_do_not_hold_the_workers_until_they_time_out() {
    simulate(1, async |world| {
        define_apps(world, 50, Duration::MAX).await;
        assert_pushes_deploy_within(world, SHORT_DELAY * 2).await;
        assert_all_recover(world).await;
    });
}

#[test]
fn a_large_repository_is_deployed_and_its_later_fetches_are_not_deferred() {
    simulate(1, async |world| {
        define_apps(world, 1, Duration::from_secs(15)).await;
        let first = world.run_for(Duration::from_mins(1)).await;
        assert!(count(&first, "git fetch deferred") > 0);
        assert_eq!(world.contents().len(), APPS + 1);

        world.announce(world.push_quietly(&format!("{HOST}/0"), MAIN, "*", maps("a", "2")));
        let second = world.run_for(Duration::from_mins(1)).await;
        assert_eq!(count(&second, "git fetch deferred"), 0);
        assert_eq!(count(&world.contents(), "-a=2"), APPS);
    });
}

#[test]
fn a_command_waits_for_a_deferred_fetch_and_is_not_refused() {
    simulate(1, async |world| {
        define_apps(world, 1, Duration::from_secs(30)).await;
        world.run_for(A_WHILE).await;
        assert!(cause(&world.status("app99").await).contains("another worker is already waiting"));

        let id = world.command("app99", "sync", json!({})).await.1["id"].take();
        let request = format!("applications/app99/requests/{}", id.as_str().unwrap());
        world.run_for(Duration::from_secs(5)).await;
        assert_eq!(world.get(&request).await["done"], false);
        world.run_for(Duration::from_mins(2)).await;
        assert_eq!(world.get(&request).await["operationState"]["phase"], "Succeeded");
    });
}
