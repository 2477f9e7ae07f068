//! Routine steps that must not list every app's state.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use coracle_core::{
    app::AppState,
    fleet::ClusterState,
    spec::{AppDefinition, CONFIG_NAME, DiscoveredMap, Pause},
};
use coracle_host::RandomIds;
use coracle_protocol::{
    AppName, Clock, ClusterKey, DEFAULT_CLUSTER_SERVER, Fault, Message, Secret, Subject, Timestamp,
};
use coracle_store::{Write, keys};
use serde_json::json;

use crate::{
    git::{Folder, maps},
    stories::count,
    world::{A_WHILE, MINUTE, URL, World, application, application_set, manual, sealing_secret, simulate},
};

/// The only app here is in shard 5, so only a list of all states queries this shard.
const EMPTY_SHARD: &str = "state#app#0";

async fn records_to_reseal(world: &World) -> Option<usize> {
    let check = world.store.value(&keys::self_check()).await;
    check.unwrap().unwrap().resealing
}

fn named(name: &str) -> AppName {
    name.parse().unwrap()
}

fn numbered(apps: usize) -> Vec<AppName> {
    (0..apps).map(|number| named(&format!("app-{number:04}"))).collect()
}

/// Stores records that are never due, so that a large fleet takes no steps.
async fn store_all(world: &World, writes: Vec<Write>) {
    for some in writes.chunks(20) {
        world.store.write(some.to_vec()).await.unwrap();
    }
}

/// Runs one self-check, and returns how many items about apps it read.
async fn self_check(world: &World) -> usize {
    world.outside.app_items_read.store(0, Ordering::Relaxed);
    world.announce(Message::Wake(Subject::SelfCheck));
    world.run_for(Duration::from_secs(5)).await;
    world.outside.app_items_read.load(Ordering::Relaxed)
}

struct StoppedClock(Timestamp);

impl Clock for StoppedClock {
    fn now(&self) -> Timestamp {
        self.0
    }
}

#[test]
fn the_count_finds_an_unknown_app_in_the_change_log_or_in_its_page_and_remembers_it() {
    simulate(1, async |world| {
        world.push("shop", maps("a", "1"));
        world.define(&[manual("shop")]).await;
        world.run_for(MINUTE + A_WHILE / 2).await;
        let (store, shop) = (&world.store, named("shop"));
        let definition = store.value(&keys::apps().item(&shop)).await.unwrap().unwrap();
        let state = store.value(&keys::app_states().item(&shop)).await.unwrap().unwrap();
        assert!(store.get(&keys::fleet_scan()).await.unwrap().is_none());

        // This store's writes are too old for the change log.
        let an_hour_ago = Arc::new(StoppedClock(world.fate.now() - MINUTE * 60));
        let backdated = world.outside.table.store(an_hour_ago, Arc::new(RandomIds));
        for name in numbered(310) {
            let app = AppDefinition::new(name.clone(), definition.manifest.clone());
            let mut writes = vec![Write::put(&keys::apps().item(&name), &app).unwrap()];
            if name.as_str() != "app-0305" {
                writes.push(Write::put(&keys::app_states().item(&name), &state).unwrap());
            }
            backdated.write(writes).await.unwrap();
        }
        let unknown_at_next_count = async || {
            self_check(world).await;
            let watched = store.value(&keys::fleet_scan()).await.unwrap().unwrap().watched;
            watched.iter().map(AppName::as_str).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(unknown_at_next_count().await, "", "the first page");
        assert_eq!(unknown_at_next_count().await, "app-0305", "the second page");
        assert_eq!(unknown_at_next_count().await, "app-0305", "the first page again");

        let lost_state = Write::delete(&keys::app_states().item(&named("app-0005")));
        store.write(vec![lost_state]).await.unwrap();
        assert_eq!(unknown_at_next_count().await, "app-0005 app-0305", "the change log");
    });
}

#[test]
fn when_a_drift_check_starts_to_fail_the_count_reads_only_its_apps_and_the_next_page() {
    const OTHER_SERVER: &str = "https://other.example.test";
    const APPS: usize = 900;
    simulate(1, async |world| {
        world.push("shop", maps("a", "1"));
        world.define(&[manual("shop")]).await;
        world.run_for(MINUTE + A_WHILE / 2).await;
        let (store, shop, last) = (&world.store, named("shop"), named("zebra"));
        let definition = store.value(&keys::apps().item(&shop)).await.unwrap().unwrap();
        let state = store.value(&keys::app_states().item(&shop)).await.unwrap().unwrap();
        let of_shop = keys::cluster_subscription(&ClusterKey::of_default(), &shop);
        let mut subscription = store.value(&of_shop).await.unwrap().unwrap();

        let copy = |name: &AppName, state: &AppState| {
            let app = AppDefinition::new(name.clone(), definition.manifest.clone());
            [
                Write::put(&keys::apps().item(name), &app).unwrap(),
                Write::put(&keys::app_states().item(name), state).unwrap(),
            ]
        };
        let mut writes: Vec<_> = numbered(APPS).iter().flat_map(|name| copy(name, &state)).collect();
        let other = ClusterKey::new(OTHER_SERVER);
        let moved = json!(state).to_string().replace(DEFAULT_CLUSTER_SERVER, OTHER_SERVER);
        let moved: AppState = serde_json::from_str(&moved).unwrap();
        writes.extend(copy(&last, &moved));
        subscription.app = last.clone();
        writes.push(Write::put(&keys::cluster_subscription(&other, &last), &subscription).unwrap());
        store_all(world, writes).await;
        // After this count, the change log no longer leads to the new apps.
        world.run_for(A_WHILE).await;
        self_check(world).await;
        let watched = async || store.value(&keys::fleet_scan()).await.unwrap().unwrap().watched;
        assert_eq!(watched().await, BTreeSet::new());

        let failed = json!({"checkedAt": world.fate.now(), "quiet": {"Err": Fault::transient("refused")}});
        let failed: ClusterState = serde_json::from_value(failed).unwrap();
        store_all(
            world,
            vec![Write::put(&keys::cluster_states().item(&other), &failed).unwrap()],
        )
        .await;
        // The whole fleet has two items for each app.
        let items_read = self_check(world).await;
        assert!(items_read < APPS * 3 / 2, "{items_read}");
        assert_eq!(watched().await, BTreeSet::from([last]));
    });
}

#[test]
fn a_key_rotation_ends_only_after_the_last_page_of_states() {
    const APPS: usize = 1900;
    simulate(1, async |world| {
        world.add_app("shop", maps("a", "1")).await;
        world.run_for(MINUTE * 2).await;
        world.set_sealing_keys(Secret::new("n".repeat(64)), Some(sealing_secret()));
        world.run_for(MINUTE * 10 + A_WHILE / 2).await;
        let mut check = world.store.value(&keys::self_check()).await.unwrap().unwrap();
        assert_eq!(check.resealing, Some(0));

        let state = AppState {
            sealed_for: check.public_key.clone().ok(),
            ..AppState::default()
        };
        let put = |name: &AppName| Write::put(&keys::app_states().item(name), &state).unwrap();
        store_all(world, numbered(APPS).iter().map(put).collect()).await;
        world.run_for(A_WHILE).await;
        // A check that found a record is followed by a new pass.
        check.resealing = Some(1);
        store_all(world, vec![Write::put(&keys::self_check(), &check).unwrap()]).await;
        for left in [1, 0] {
            let items_read = self_check(world).await;
            assert!(items_read < APPS, "{items_read}");
            assert_eq!(records_to_reseal(world).await, Some(left));
        }
    });
}

#[test]
fn an_imported_set_looks_for_a_resumed_app_a_page_at_a_time_before_it_creates_its_first() {
    for is_last_imported in [false, true] {
        simulate(1, async |world| {
            world.push("shop", maps("a", "1"));
            world.run_for(MINUTE + A_WHILE / 2).await;
            // No time passes until the next `run_for`, so the set takes no step before these writes.
            world
                .define(&[application_set("all", &application("{{name}}", URL), &["shop"])])
                .await;
            let (store, all) = (&world.store, named("all"));
            let mut set = store.value(&keys::sets().item(&all)).await.unwrap().unwrap();
            set.provenance.imported = true;
            let pause = Pause {
                by: "admin".into(),
                at: world.fate.now(),
                imported: true,
            };
            let mut writes = vec![
                Write::put(&keys::sets().item(&all), &set).unwrap(),
                Write::put(&keys::pauses().item(&named("app-0000")), &pause).unwrap(),
            ];
            for name in numbered(1001) {
                let mut app = AppDefinition::new(name.clone(), manual(name.as_str()));
                app.provenance.imported =
                    name.as_str() == "app-0000" || (is_last_imported && name.as_str() == "app-1000");
                writes.push(Write::put(&keys::apps().item(&name), &app).unwrap());
            }
            store_all(world, writes).await;

            for _ in 0..100 {
                if store.get(&keys::set_states().item(&all)).await.unwrap().is_none() {
                    world.run_for(Duration::from_millis(20)).await;
                }
            }
            let state = store.value(&keys::set_states().item(&all)).await.unwrap().unwrap();
            assert_eq!(state.examined_until.as_deref(), Some("app-0999"));
            let shop = named("shop");
            assert!(store.get(&keys::apps().item(&shop)).await.unwrap().is_none());

            world.run_for(A_WHILE).await;
            assert!(store.get(&keys::apps().item(&shop)).await.unwrap().is_some());
            let pause = store.get(&keys::pauses().item(&shop)).await.unwrap();
            assert_eq!(pause.is_none(), is_last_imported);
        });
    }
}

#[test]
fn after_a_key_rotation_the_self_check_examines_only_the_apps_that_were_written() {
    simulate(1, async |world| {
        world.add_app("shop", maps("a", "1")).await;
        world.run_for(MINUTE * 2).await;
        world.set_sealing_keys(Secret::new("n".repeat(64)), Some(sealing_secret()));
        assert!(count(&world.run_for(MINUTE * 6 + MINUTE / 2).await, EMPTY_SHARD) > 0);
        assert_eq!(records_to_reseal(world).await, Some(0));

        // A worker that has not seen the new key yet would leave the state like this.
        let item_key = keys::app_states().item(&"shop".parse().unwrap());
        let mut state = world.store.value(&item_key).await.unwrap().unwrap();
        state.sealed_for = None;
        let write = Write::put(&item_key, &state).unwrap();
        world.store.write(vec![write]).await.unwrap();
        assert_eq!(count(&world.run_for(MINUTE * 3).await, EMPTY_SHARD), 0);
        assert_eq!(records_to_reseal(world).await, Some(1));
    });
}

#[test]
fn an_import_from_the_control_namespace_wakes_a_failing_app_without_listing_the_others() {
    simulate(1, async |world| {
        world.add_app("shop", Folder::Malformed).await;
        // The import falls between two sweeps, since a sweep may wake the app too.
        world.run_for(MINUTE * 5 + A_WHILE).await;

        // The cluster has no such ConfigMap, so the import removes the copy.
        let copy = Write::put(&keys::discovered(CONFIG_NAME), &DiscoveredMap::default()).unwrap();
        let cluster = Subject::Cluster(ClusterKey::of_default());
        let recheck = world.store.recheck(&cluster).unwrap();
        world.store.write(vec![copy, recheck]).await.unwrap();
        world.announce(Message::Wake(cluster));
        let trace = world.run_for(A_WHILE).await;
        assert!(count(&trace, r#"{"wake":{"app":"shop"}} after 0ns"#) > 0);
        assert_eq!(count(&trace, EMPTY_SHARD), 0);
    });
}
