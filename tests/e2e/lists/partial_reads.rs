//! The self-check, masking, previews and the list of clusters read only the apps that concern them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use coracle_core::{Hasher, app::AppState, k8s::kind::Kind, revision::RepoSubscription, spec::AppDefinition};
use coracle_host::{RandomIds, SystemClock};
use coracle_protocol::{Clock, ClusterKey, RepoUrl, Settings, Timestamp};
use coracle_rig::{Template, Treatment};
use coracle_store::{Store, Write, keys};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::{
    lambda_world::LambdaWorld,
    manifests::{secret_with, set_of},
    store::{ManualClock, client_of, named},
    world::NO_SCHEDULE,
};

use super::{Fleet, URL, definition, fail_drift_check, put_apps};

/// Returns a store on the deployment's table, whose writes are dated `now`.
fn store_at(world: &LambdaWorld, now: Timestamp) -> Store {
    let clock = Arc::new(ManualClock::at(now));
    let table = world.aws.stack.table.clone();
    Store::new(client_of(&world.aws.services), table, clock, Arc::new(RandomIds))
}

/// Runs a self-check. Returns its count of Unknown apps, and whether it read every app's state.
fn count_unknown(world: &LambdaWorld) -> (u64, bool) {
    let has_read_all = Arc::new(AtomicBool::new(false));
    let seen = has_read_all.clone();
    world.aws.services.rule(move |call| {
        let reads_all =
            call.action() == "Query" && call.text().contains("state#app") && !call.text().contains("BETWEEN");
        seen.fetch_or(reads_all, Ordering::SeqCst);
        Treatment::Pass
    });
    world.self_check();
    let log = world.aws.reconcile.log();
    let mut lines = log
        .lines()
        .rev()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let count = lines.find_map(|line| line["UnknownApps"].as_u64()).unwrap();
    (count, has_read_all.load(Ordering::SeqCst))
}

#[test]
fn the_self_check_counts_the_unknown_apps_of_a_large_fleet_without_listing_it() {
    let world = LambdaWorld::new(&[("CORACLE_STACK_NAME", Template::STACK), NO_SCHEDULE[0]]);
    world.write_config_map("a", "1");
    world.deploy(world.app("shop"));
    assert_eq!(count_unknown(&world).0, 0);
    assert!(
        world.aws.items(&["state#fleet-scan"]).is_empty(),
        "a small fleet needs no record"
    );

    // Only the first count finds this store's writes in the change log, because they are backdated.
    let backdated = store_at(&world, Timestamp::from_millis(SystemClock.now().millis() - 600_000));
    let runtime = Runtime::new().unwrap();
    runtime.block_on(async {
        let shop = backdated
            .value(&keys::apps().item(&named("shop")))
            .await
            .unwrap()
            .unwrap();
        let state = backdated
            .value(&keys::app_states().item(&shop.name))
            .await
            .unwrap()
            .unwrap();
        let copy = |number: usize| AppDefinition::new(named(&format!("app-{number:03}")), shop.manifest.clone());
        put_apps(&backdated, &(0..310).map(copy).collect::<Vec<_>>(), &state).await;
    });
    let make_unknown = |store: &Store, app: &str| {
        let write = Write::delete(&keys::app_states().item(&named(app)));
        runtime.block_on(store.write(vec![write])).unwrap();
    };
    assert_eq!(
        count_unknown(&world),
        (0, false),
        "the first count, which reads the first page"
    );

    make_unknown(&backdated, "app-305");
    assert_eq!(count_unknown(&world), (1, false), "the second page has the app");
    assert_eq!(count_unknown(&world), (1, false), "the app is remembered");
    make_unknown(&store_at(&world, SystemClock.now()), "app-005");
    assert_eq!(
        count_unknown(&world),
        (2, false),
        "the change log has an app of the first page"
    );

    let cluster = ClusterKey::new(world.cluster.url());
    runtime.block_on(async {
        let of_shop = keys::cluster_subscription(&cluster, &named("shop"));
        let mut subscription = backdated.value(&of_shop).await.unwrap().unwrap();
        let mut writes = Vec::new();
        for number in 0..310 {
            subscription.app = named(&format!("app-{number:03}"));
            let item_key = keys::cluster_subscription(&cluster, &subscription.app);
            writes.push(Write::put(&item_key, &subscription).unwrap());
        }
        for some in writes.chunks(40) {
            backdated.write(some.to_vec()).await.unwrap();
        }
    });
    runtime.block_on(fail_drift_check(&backdated, &cluster, SystemClock.now(), "refused"));
    assert_eq!(count_unknown(&world), (311, false));
    assert_eq!(count_unknown(&world), (311, false));
}

#[tokio::test]
async fn masking_reads_only_the_apps_that_a_reply_shows_or_that_its_sets_own() {
    const VALUE: &str = "plum-1234";
    let fleet = Fleet::of(100).await;
    let mut app = definition("shop", "default");
    // Only the app's state says that this parameter is secret.
    app.manifest["spec"]["source"]["helm"] = json!({"parameters": [{"name": "colour", "value": VALUE}]});
    let generators = json!([{"list": {"elements": [{"colour": VALUE}]}}]);
    let set = AppDefinition::new(named("all"), set_of("all", generators, &app.manifest));
    app.manifest["metadata"]["ownerReferences"] =
        json!([{"kind": "ApplicationSet", "name": "all", "controller": true}]);
    let mut state = AppState::default();
    let rendered = [secret_with("db", json!({"key": VALUE}))];
    let sources = || json!([app.manifest["spec"]["source"]]);
    state
        .parameters
        .learn(&Hasher::public().value(&rendered[0]), sources, &rendered);
    put_apps(&fleet.store, &[app], &state).await;
    fleet
        .write(Write::put(&keys::definitions(Kind::Set).item(&set.name), &set).unwrap())
        .await;

    fleet.take_calls();
    for path in [
        "applicationsets",
        "export?continue=sets:",
        "export?continue=apps:app-0099",
    ] {
        let (status, reply) = fleet.get(path).await;
        let text = reply.to_string();
        assert!(
            status == 200 && text.contains("********") && !text.contains(VALUE),
            "{path}: {text}"
        );
        assert!(fleet.take_items_read() < 10, "{path}");
    }
}

#[tokio::test]
async fn a_preview_starts_from_the_subscribers_their_parents_and_the_apps_that_may_not_have_subscribed_yet() {
    let fleet = Fleet::of(20).await;
    let repository = URL.parse::<RepoUrl>().unwrap().key();
    let mut child = definition("child", "default");
    child.manifest["metadata"]["namespace"] = "argocd".into();
    let tracking_id = "app-0003:argoproj.io/Application:argocd/child";
    child.manifest["metadata"]["annotations"] = json!({"argocd.argoproj.io/tracking-id": tracking_id});
    fleet.define(&child).await;
    let subscription = keys::subscriptions(&repository).item("child");
    fleet
        .write(Write::put(&subscription, &RepoSubscription::default()).unwrap())
        .await;
    fleet.clock.pass(Duration::from_mins(15));
    // An app whose steps crash is not written during its backoff.
    fleet.define(&definition("crashing", "default")).await;
    fleet.clock.pass(Duration::from_mins(15));
    fleet.define(&definition("new", "default")).await;

    let found = async |drift_interval| {
        let settings = Settings {
            drift_interval,
            ..Settings::default()
        };
        let apps = fleet
            .store
            .apps_that_may_follow(&repository, Vec::new(), &settings)
            .await;
        apps.unwrap()
            .into_iter()
            .map(|app| app.name.to_string())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        found(Duration::from_mins(3)).await,
        ["app-0003", "child", "crashing", "new"]
    );
    assert_eq!(
        found(Duration::from_hours(1)).await.len(),
        23,
        "a failing app may be older than the change log"
    );
}

#[tokio::test]
async fn the_list_of_clusters_reads_again_only_the_apps_that_were_written() {
    let fleet = Fleet::of(40).await;
    let count = async || fleet.get("clusters").await.1[0]["apps"].as_u64().unwrap();
    fleet.clock.pass(Duration::from_secs(20));
    assert_eq!(count().await, 40);
    fleet.take_calls();
    assert_eq!(count().await, 40);
    assert_eq!(fleet.take_items_read(), 0);

    let mut moved = definition("app-0001", "default");
    moved.manifest["spec"]["destination"] = json!({"name": "elsewhere"});
    fleet.define(&moved).await;
    fleet.define(&definition("new", "default")).await;
    fleet.write(Write::delete(&keys::apps().item(&named("app-0002")))).await;
    fleet.take_calls();
    assert_eq!(count().await, 39);
    // These are three entries of the change log, and two definitions.
    assert_eq!(fleet.take_items_read(), 5);
}
