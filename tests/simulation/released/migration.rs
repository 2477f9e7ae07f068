//! The migration from format 3, which moves the apps' definitions, states and cluster subscriptions to their shards.

use std::{collections::BTreeMap, time::Duration};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use coracle_core::spec::AppDefinition;
use coracle_protocol::{AppName, Clock, ClusterKey};
use coracle_store::{Store, Write, keys};
use serde_json::{Value, json};

use super::{
    CATCH_UP, MID_WAVE, cluster_writes, decisions,
    fixture::{Fixture, call, scan_items},
    format_3,
};
use crate::{
    environment::{Environment, Nature},
    fate::InjectedFault,
    git::maps,
    world::{MAIN, URL, World, application},
};

const SHARDED: [&str; 2] = ["definition#app", "state#app"];
/// What the partition keys of the items that the migration adds begin with.
const ADDED: [&str; 8] = [
    "definition#app#",
    "state#app#",
    "member#",
    "child#set#",
    "resident#",
    "wanted#",
    "unsettled#",
    "migration#",
];
const AMPLE_TIME: Duration = Duration::from_mins(1);

/// A partition key and a sort key.
type Key = (String, String);

fn key_of(item: &Value) -> Key {
    ["pk", "sk"]
        .map(|name| item[name]["S"].as_str().unwrap().to_owned())
        .into()
}

fn name(text: &str) -> AppName {
    text.parse().unwrap()
}

fn released<'a>(fixture: &'a Fixture, pk: &str) -> impl Iterator<Item = &'a Value> {
    fixture.items.iter().filter(move |item| item["pk"]["S"] == pk)
}

fn scan(world: &World) -> BTreeMap<Key, Value> {
    scan_items(world)
        .into_iter()
        .map(|item| (key_of(&item), item))
        .collect()
}

async fn migrate(world: &World) {
    assert_eq!(world.store.migrate(world.fate.now() + AMPLE_TIME).await, Ok(true));
}

/// Runs the migration in a new worker, and kills it at the write after the first `survived`. Returns whether it died.
async fn migrate_until_killed(world: &World, survived: usize, fault: InjectedFault) -> bool {
    world.fate.strike_write(survived, fault, |_| true);
    let worker = Environment::new(1000, &world.outside, Nature::Worker, 0);
    let store = worker.store();
    let mut dead = worker.dead.subscribe();
    let has_died = tokio::select! {
        biased;
        _ = dead.wait_for(|dead| *dead) => true,
        finished = Box::pin(store.migrate(world.fate.now() + AMPLE_TIME)) => {
            assert_eq!(finished, Ok(true));
            false
        }
    };
    world.fate.relent();
    has_died
}

fn is_marker(item: &Value) -> bool {
    item["format"]["N"] == "4" && item["body"].is_null() && item["dueAt"].is_null()
}

/// Each app's items must be in one shard, with a marker at the old key. Nothing else may have changed, and nothing that
/// asks for work may have been added.
#[track_caller]
fn assert_migrated(world: &World, fixture: &Fixture, case: &str) {
    let mut table = scan(world);
    for old in &fixture.items {
        let (pk, sk) = key_of(old);
        let at_old_key = table.remove(&(pk.clone(), sk.clone())).unwrap();
        if pk.starts_with("resident#") {
            assert!(is_marker(&at_old_key), "{case}: {at_old_key}");
            assert!(at_old_key["ttl"].is_object(), "{case}: {at_old_key}");
            continue;
        }
        if !SHARDED.contains(&pk.as_str()) {
            assert_eq!(at_old_key, *old, "{case}");
            continue;
        }
        assert!(is_marker(&at_old_key), "{case}: {at_old_key}");
        let is_copy = |(shard, app): &Key, _: &mut Value| shard.starts_with(&format!("{pk}#")) && *app == sk;
        let copies: Vec<_> = table.extract_if(.., is_copy).map(|(_, copy)| copy).collect();
        assert_eq!(copies.len(), 1, "{case}: {pk} {sk}");
        let mut expected = old.clone();
        expected["pk"] = copies[0]["pk"].clone();
        expected["format"] = json!({"N": "4"});
        assert_eq!(copies[0], expected, "{case}");
    }
    for ((pk, sk), item) in table {
        let is_expected = ADDED.iter().any(|prefix| pk.starts_with(prefix)) && item["dueAt"].is_null();
        assert!(is_expected, "{case}: `{pk} {sk}` was added");
    }
}

/// Returns all that the store lists of the apps. None of these reads moves an item.
async fn listings(store: &Store) -> Value {
    let names = |apps: Vec<AppDefinition>| apps.into_iter().map(|app| app.name).collect::<Vec<_>>();
    let definitions = store.list(&keys::apps()).await.unwrap();
    let states = store.list(&keys::app_states()).await.unwrap();
    let mut pages = Vec::new();
    let mut after = None;
    loop {
        let page = store.page(&keys::apps(), after.as_deref(), 4).await.unwrap();
        let Some(last) = page.last() else { break };
        after = Some(last.key.clone());
        pages.push(names(page.into_iter().map(|app| app.value).collect()));
    }
    let of_set = store.apps_of_set(&name("regions")).await.unwrap();
    let subscriptions = store.cluster_subscriptions(&ClusterKey::of_default()).await.unwrap();
    json!({
        "subscriptions": subscriptions,
        "definitions": definitions.iter().map(|app| (&app.value, &app.version)).collect::<Vec<_>>(),
        "states": states.iter().map(|app| (&app.key, &app.version, app.due)).collect::<Vec<_>>(),
        "pages": pages,
        "default": names(store.apps_in(&name("default")).await.unwrap()),
        "team": names(store.apps_in(&name("team")).await.unwrap()),
        "regions": names(of_set.into_iter().map(|app| app.value).collect()),
    })
}

/// Writes a new app's definition and its request, as the old release's API does.
fn apply_in_old_release(world: &World, fixture: &Fixture, app: &str) {
    let mut definition = released(fixture, "definition#app").next().unwrap().clone();
    let json = json!(AppDefinition::new(name(app), application(app, URL))).to_string();
    let packed = zstd::encode_all(json.as_bytes(), 3).unwrap();
    definition["sk"] = json!({"S": app});
    definition["body"] = json!({"B": BASE64_STANDARD.encode(packed)});

    let mut request = released(fixture, "inbox#app#imported").next().unwrap().clone();
    request["pk"] = json!({"S": format!("inbox#app#{app}")});
    request["subject"] = json!({"S": json!({"app": app}).to_string()});
    for item in [definition, request] {
        assert_eq!(call(world, "PutItem", json!({"Item": item})).0, 200);
    }
}

async fn delete(world: &World, app: &AppName) {
    let definition = Write::delete(&keys::apps().item(app));
    let state = Write::delete(&keys::app_states().item(app));
    let subscription = Write::delete(&keys::cluster_subscription(&ClusterKey::of_default(), app));
    world.store.write(vec![definition, state, subscription]).await.unwrap();
}

async fn assert_gone(world: &World, app: &AppName) {
    let store = &world.store;
    assert!(store.get(&keys::apps().item(app)).await.unwrap().is_none(), "{app}");
    assert!(
        store.get(&keys::app_states().item(app)).await.unwrap().is_none(),
        "{app}"
    );
    let listed = listings(store).await.to_string();
    assert!(!listed.contains(&format!(r#""{app}""#)), "{app} is in {listed}");
}

#[test]
fn every_item_moves_intact_and_leaves_a_marker() {
    let fixture = format_3();
    fixture.open(async |world| {
        assert_eq!(world.store.migrate(world.fate.now()).await, Ok(false));
        migrate(world).await;
        assert_migrated(world, &fixture, "no crash");
    });
}

fn killed_at_every_write(fault: InjectedFault) {
    let fixture = format_3();
    let moves = SHARDED.iter().flat_map(|pk| released(&fixture, pk)).count();
    // Each partition's progress is saved after its one page, and again at its end.
    let writes = moves + 2 * SHARDED.len();
    for survived in 0..=writes {
        fixture.open(async |world| {
            let case = format!("{fault:?} write {survived}");
            let has_died = migrate_until_killed(world, survived, fault).await;
            assert_eq!(has_died, survived < writes, "{case}");
            migrate(world).await;
            assert_migrated(world, &fixture, &case);
            for index in ["member#", "unsettled#"] {
                let entries = scan(world).into_keys().filter(|(pk, _)| pk.starts_with(index));
                assert_eq!(entries.count(), released(&fixture, "definition#app").count(), "{case}");
            }
        });
    }
}

#[test]
fn slow_a_crash_before_any_write_loses_nothing() {
    killed_at_every_write(InjectedFault::DieBefore);
}

#[test]
fn slow_a_crash_after_any_write_loses_nothing() {
    killed_at_every_write(InjectedFault::DieAfter);
}

#[test]
fn the_functions_finish_an_interrupted_migration_and_start_no_sync() {
    let fixture = format_3();
    fixture.open(async |world| {
        let before = decisions(world).await;
        assert!(migrate_until_killed(world, 7, InjectedFault::DieAfter).await);
        let trace = world.run_for(CATCH_UP).await;

        let mut writes = cluster_writes(&trace);
        writes.retain(|write| !write.contains(MID_WAVE));
        assert_eq!(writes, [""; 0]);
        assert_eq!(decisions(world).await, before);
        let table = scan(world);
        for old in SHARDED.iter().flat_map(|pk| released(&fixture, pk)) {
            assert!(is_marker(&table[&key_of(old)]), "{:?}", key_of(old));
        }
    });
}

#[test]
fn the_store_lists_the_same_apps_before_midway_and_after() {
    format_3().open(async |world| {
        let before = listings(&world.store).await;
        assert_eq!(before["pages"].as_array().unwrap().len(), 4);
        assert_eq!(before["subscriptions"].as_array().unwrap().len(), 13);
        assert_eq!(before["team"], json!(["web"]));
        assert_eq!(before["regions"], json!(["region-eu", "region-us"]));

        let mut crashes = 0;
        while migrate_until_killed(world, 5, InjectedFault::DieAfter).await {
            crashes += 1;
            assert_eq!(listings(&world.store).await, before, "after {crashes} crashes");
        }
        assert!(crashes >= 2, "only {crashes} crashes");
        assert_eq!(listings(&world.store).await, before);
    });
}

#[test]
fn an_app_that_is_deleted_midway_does_not_come_back() {
    format_3().open(async |world| {
        // One app has moved, one has moved only its definition, and one has not moved.
        let apps = ["drifted", "region-eu", "web"].map(name);
        world.store.get_many(&keys::apps(), &apps[..2]).await.unwrap();
        world.store.get_many(&keys::app_states(), &apps[..1]).await.unwrap();
        for app in &apps {
            delete(world, app).await;
            assert_gone(world, app).await;
        }
        migrate(world).await;
        for app in &apps {
            assert_gone(world, app).await;
        }
    });
}

#[test]
fn an_app_that_both_releases_created_does_not_come_back() {
    let fixture = format_3();
    fixture.open(async |world| {
        migrate(world).await;
        let app = name("twice");
        let definition = AppDefinition::new(app.clone(), application("twice", URL));
        let put = Write::put(&keys::apps().item(&app), &definition).unwrap();
        world.store.write(vec![put]).await.unwrap();
        apply_in_old_release(world, &fixture, "twice");

        delete(world, &app).await;
        assert_gone(world, &app).await;
    });
}

#[test]
fn no_write_of_the_old_release_passes_a_marker() {
    let fixture = format_3();
    // These are the release's conditions for any write, a create, an update and a write of a batch.
    let conditions = |item: &Value| {
        let version = &item["version"];
        [
            ("attribute_not_exists(pk) OR #format <= :format", json!({})),
            (
                "attribute_not_exists(pk) OR (#format <= :format AND version = :ours)",
                json!({":ours": version}),
            ),
            (
                "#format <= :format AND version IN (:seen, :ours)",
                json!({":seen": version, ":ours": version}),
            ),
            (
                "attribute_not_exists(pk) OR (#format <= :format AND writtenAt <= :at)",
                json!({":at": {"N": "1900000000000"}}),
            ),
        ]
        .map(|(condition, mut values)| {
            values[":format"] = json!({"N": "3"});
            json!({
                "ConditionExpression": condition,
                "ExpressionAttributeNames": {"#format": "format"},
                "ExpressionAttributeValues": values,
            })
        })
    };
    fixture.open(async |world| {
        let mut requests = Vec::new();
        for item in SHARDED.map(|pk| released(&fixture, pk).next().unwrap()) {
            for condition in conditions(item) {
                let mut put = condition.clone();
                put["Item"] = item.clone();
                assert_eq!(call(world, "PutItem", put.clone()).0, 200, "{condition}");
                let mut delete = condition;
                delete["Key"] = json!({"pk": item["pk"], "sk": item["sk"]});
                requests.extend([("PutItem", put), ("DeleteItem", delete)]);
            }
        }
        migrate(world).await;
        for (operation, request) in requests {
            let (_, reply) = call(world, operation, request);
            assert!(reply.contains("ConditionalCheckFailed"), "{operation}: {reply}");
        }
        assert_migrated(world, &fixture, "after the old release's writes");
    });
}

#[test]
fn an_app_that_the_old_api_creates_after_the_migration_is_deployed() {
    let fixture = format_3();
    fixture.open(async |world| {
        migrate(world).await;
        world.push_quietly(URL, MAIN, "late", maps("a", "1"));
        apply_in_old_release(world, &fixture, "late");
        // No message is sent, so the sweep has to find the request in shard 0 of the due index.
        world.run_for(Duration::from_secs(90)).await;

        assert!(
            world.contents().contains(&"late-a=1".to_owned()),
            "{:?}",
            world.contents()
        );
        let members = world.store.apps_in(&name("default")).await.unwrap();
        assert!(members.iter().any(|app| app.name == name("late")));
        assert!(is_marker(
            &scan(world)[&("definition#app".to_owned(), "late".to_owned())]
        ));
    });
}

#[test]
fn a_subscription_that_the_old_release_saves_after_the_migration_is_still_listed() {
    let fixture = format_3();
    fixture.open(async |world| {
        migrate(world).await;
        let cluster = ClusterKey::of_default();
        let mut item = released(&fixture, &format!("resident#{cluster}"))
            .next()
            .unwrap()
            .clone();
        item["sk"] = json!({"S": "late"});
        assert_eq!(call(world, "PutItem", json!({"Item": item})).0, 200);
        assert_eq!(world.store.cluster_subscriptions(&cluster).await.unwrap().len(), 14);
    });
}
