//! The store's shards, batched reads and indexes, on the embedded table and on moto alike.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use aws_sdk_dynamodb::types::AttributeValue;
use coracle_core::{app::Request, k8s::kind::Kind, spec::AppDefinition};
use coracle_host::{RandomIds, SystemClock};
use coracle_protocol::{AppName, Clock, Subject};
use coracle_rig::{Moto, Proxy, Treatment};
use coracle_store::{Store, StoreError, Write, keys};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::store::{Table, client_of, named, on_both_tables, state_of};

const SHARDS: usize = 8;

/// The first forty of these names fall into all the shards.
fn names(count: usize) -> Vec<AppName> {
    (0..count).map(|number| named(&format!("app-{number:03}"))).collect()
}

fn define(app: &AppName, project: &str, set: Option<&str>) -> Write {
    let owner = set.map(|set| json!({"kind": "ApplicationSet", "name": set, "controller": true}));
    let manifest = json!({"metadata": {"ownerReferences": Vec::from_iter(owner)}, "spec": {"project": project}});
    Write::put(&keys::apps().item(app), &AppDefinition::new(app.clone(), manifest)).unwrap()
}

/// Splits the writes, so that each transaction has room for its index entries.
async fn write_all(store: &Store, writes: impl Iterator<Item = Write>) {
    for some in writes.collect::<Vec<_>>().chunks(16) {
        store.write(some.to_vec()).await.unwrap();
    }
}

/// Returns the values that an attribute has in the partitions that begin with `prefix`.
async fn values(table: &Table, prefix: &str, attribute: &str) -> BTreeSet<String> {
    let items = table.items(prefix).await;
    items
        .iter()
        .map(|item| item[attribute].as_s().unwrap().clone())
        .collect()
}

async fn members(store: &Store, project: &str) -> Vec<String> {
    let apps = store.apps_in(&named(project)).await.unwrap();
    apps.iter().map(|app| app.name.to_string()).collect()
}

async fn children(store: &Store, set: &str) -> Vec<String> {
    let apps = store.apps_of_set(&named(set)).await.unwrap();
    apps.into_iter().map(|app| app.key).collect()
}

#[test]
fn pages_of_any_size_list_every_shard_in_order_of_name() {
    on_both_tables(async |table| {
        let store = &table.store;
        let apps = names(60);
        write_all(store, apps.iter().map(|app| define(app, "default", None))).await;
        assert_eq!(values(table, "definition#app", "pk").await.len(), SHARDS);

        for size in [7, 30, 59, 60, 1000] {
            let mut after = None;
            for expected in apps.chunks(size).chain([&[][..]]) {
                let page = store.page(&keys::apps(), after.as_deref(), size).await.unwrap();
                after = page.last().map(|app| app.key.clone());
                let listed: Vec<_> = page.into_iter().map(|app| app.value.name).collect();
                assert_eq!(listed, expected, "pages of {size}");
            }
        }
        let after_no_app = store.page(&keys::apps(), Some("app-041x"), 1).await.unwrap();
        assert_eq!((after_no_app.len(), &*after_no_app[0].key), (1, "app-042"));
        assert_eq!(store.list(&keys::apps()).await.unwrap().len(), apps.len());
    });
}

#[test]
fn many_records_are_read_past_the_size_of_one_batch() {
    on_both_tables(async |table| {
        let apps = names(130);
        write_all(&table.store, apps.iter().zip(0..).map(|(app, id)| state_of(app, id))).await;

        let more = [named("absent"), apps[0].clone()];
        let asked: Vec<_> = apps.iter().chain(&more).collect();
        let found = table.store.get_many(&keys::app_states(), asked).await.unwrap();
        let found: Vec<_> = found
            .iter()
            .map(|(app, one)| (app, one.value.next_history_id))
            .collect();
        assert_eq!(found, apps.iter().zip(0..).collect::<Vec<_>>());
    });
}

/// Makes the first `throttled` batches leave all their keys but `absent` unprocessed. Returns what the store read, and
/// how many keys each batch asked for.
fn read_while_throttled(throttled: usize) -> (Result<Vec<AppName>, StoreError>, Vec<usize>) {
    let proxy = Proxy::to_moto(Moto::shared());
    let table = Moto::shared().create_table();
    let store = Store::new(
        client_of(&proxy),
        table.clone(),
        Arc::new(SystemClock),
        Arc::new(RandomIds),
    );
    let asked = Arc::new(Mutex::new(Vec::new()));
    let batches = Arc::clone(&asked);
    proxy.rule(move |call| {
        if call.action() != "BatchGetItem" {
            return Treatment::Pass;
        }
        let mut request: Value = serde_json::from_str(call.text()).unwrap();
        let keys = request["RequestItems"][&table]["Keys"].as_array_mut().unwrap();
        let mut batches = batches.lock().unwrap();
        batches.push(keys.len());
        if batches.len() > throttled {
            return Treatment::Pass;
        }
        keys.retain(|key| key["sk"]["S"] != "absent");
        Treatment::Answer(
            200,
            json!({"Responses": {}, "UnprocessedKeys": request["RequestItems"]}),
        )
    });
    let found = Runtime::new().unwrap().block_on(async {
        let mut apps = names(2);
        write_all(&store, apps.iter().map(|app| state_of(app, 1))).await;
        apps.push(named("absent"));
        store.get_many(&keys::app_states(), &apps).await
    });
    let asked = asked.lock().unwrap().clone();
    (found.map(|found| found.into_keys().collect()), asked)
}

#[test]
fn unprocessed_keys_are_asked_for_again_and_never_taken_for_absent() {
    assert_eq!(read_while_throttled(2), (Ok(names(2)), vec![3, 2, 2]));
    let (found, _) = read_while_throttled(usize::MAX);
    assert!(matches!(found, Err(StoreError::Failed { .. })), "{found:?}");
}

#[test]
fn the_indexes_follow_an_app_to_another_project_and_another_set() {
    on_both_tables(async |table| {
        let store = &table.store;
        let [moves, stays] = ["moves", "stays"].map(named);
        let both = [&moves, &stays].map(|app| define(app, "red", Some("one")));
        store.write(both.into()).await.unwrap();
        assert_eq!(members(store, "red").await, ["moves", "stays"]);
        assert_eq!(children(store, "one").await, ["moves", "stays"]);

        store.write(vec![define(&moves, "blue", Some("two"))]).await.unwrap();
        assert_eq!(members(&store.eventually_consistent(), "red").await, ["stays"]);
        assert_eq!(
            table.items("member#red").await.len(),
            2,
            "a stale read may delete nothing"
        );
        assert_eq!(
            [members(store, "red").await, members(store, "blue").await],
            [["stays"], ["moves"]]
        );
        assert_eq!(
            [children(store, "one").await, children(store, "two").await],
            [["stays"], ["moves"]]
        );
        for index in ["member#red", "child#set#one"] {
            assert_eq!(values(table, index, "sk").await, ["stays".to_owned()].into(), "{index}");
        }

        let deleted = Write::delete(&keys::apps().item(&stays));
        store.write(vec![define(&moves, "red", None), deleted]).await.unwrap();
        assert_eq!(members(store, "red").await, ["moves"]);
        for set in ["one", "two"] {
            assert!(children(store, set).await.is_empty(), "{set}");
        }
        assert!(table.items("child#").await.is_empty());
    });
}

#[test]
fn the_change_log_names_the_apps_that_were_written_while_it_reaches_back() {
    on_both_tables(async |table| {
        let store = &table.store;
        let [old, deleted, in_flight, defined, saved, resumed] =
            ["old", "deleted", "in-flight", "team/defined", "saved", "resumed"].map(named);
        write_all(
            store,
            [&old, &deleted].into_iter().map(|app| define(app, "default", None)),
        )
        .await;
        table.clock.pass(Duration::from_mins(1));
        // A write that is dated just before the reader's time may have arrived just after it.
        store.write(vec![state_of(&in_flight, 1)]).await.unwrap();
        table.clock.pass(Duration::from_secs(5));

        let since = table.clock.now();
        let set = AppDefinition::new(named("a-set"), json!({}));
        let writes = vec![
            define(&defined, "default", None),
            state_of(&defined, 1),
            state_of(&saved, 1),
            Write::delete(&keys::pauses().item(&resumed)),
            Write::delete(&keys::apps().item(&deleted)),
            Write::put(&keys::definitions(Kind::Set).item(&set.name), &set).unwrap(),
        ];
        store.write(writes).await.unwrap();
        let refused = state_of(&old, 1).if_version(Some("another"));
        assert_eq!(store.write(vec![refused]).await, Err(StoreError::Conflict));

        table.clock.pass(Duration::from_mins(29));
        let changed = BTreeSet::from([deleted, in_flight, defined, saved, resumed]);
        assert_eq!(store.apps_changed_since(since).await, Ok(Some(changed)));
        assert_eq!(
            store.apps_changed_since(table.clock.now()).await,
            Ok(Some(BTreeSet::new()))
        );
        table.clock.pass(Duration::from_mins(2));
        assert_eq!(store.apps_changed_since(since).await, Ok(None));
    });
}

#[test]
fn due_work_is_found_in_every_shard_and_where_format_3_left_it() {
    on_both_tables(async |table| {
        let store = &table.store;
        let mut subjects: BTreeSet<_> = names(40).into_iter().map(Subject::App).collect();
        let requests = subjects
            .iter()
            .map(|app| store.request(app, &Request::Recheck).unwrap());
        write_all(store, requests).await;
        assert_eq!(values(table, "inbox#", "dueShard").await.len(), SHARDS);
        assert!(store.due().await.unwrap().is_empty());

        let shop = Subject::App(named("shop"));
        let text = |value: &str| AttributeValue::S(value.to_owned());
        let of_format_3 = [
            ("pk", text("state#app")),
            ("sk", text("shop")),
            ("format", AttributeValue::N("3".into())),
            ("subject", text(&json!(shop).to_string())),
            ("dueShard", text("0")),
            ("dueAt", AttributeValue::N(table.clock.now().millis().to_string())),
        ];
        let item = HashMap::from(of_format_3.map(|(attribute, value)| (attribute.to_owned(), value)));
        table.put(item).await;
        table.clock.pass(Duration::from_secs(5));
        subjects.insert(shop.clone());
        assert_eq!(store.due().await.unwrap(), subjects);

        store.claim(&shop, Duration::from_secs(30)).await.unwrap().unwrap();
        assert!(!values(table, "lease#", "dueShard").await.contains("0"));
        subjects.remove(&shop);
        assert_eq!(
            store.due().await.unwrap(),
            subjects,
            "a lease holds back work in another shard"
        );
    });
}
