//! The store, on the embedded table and on moto alike.

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use aws_sdk_dynamodb::{
    Client,
    config::{BehaviorVersion, Credentials, Region},
    types::AttributeValue,
};
use coracle_core::{
    app::{AppState, Request},
    apply::AnyDefinition,
    revision::Delivery,
    spec::AppDefinition,
    util::BlobLocation,
};
use coracle_host::{RandomIds, SystemClock, random_hex};
use coracle_protocol::{AppName, Clock, RepoUrl, Secret, Subject, Timestamp};
use coracle_rig::{Moto, Proxy};
use coracle_store::{Embedded, Keys, Store, StoreError, Write, keys};
use futures_util::future::join_all;
use serde_json::json;
use tokio::runtime::Runtime;

const LEASE: Duration = Duration::from_secs(30);

pub(crate) struct ManualClock(AtomicI64);

impl ManualClock {
    pub(crate) fn at(now: Timestamp) -> Self {
        Self(now.millis().into())
    }

    pub(crate) fn pass(&self, time: Duration) {
        self.0.fetch_add(time.as_millis().try_into().unwrap(), Ordering::SeqCst);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Timestamp {
        Timestamp::from_millis(self.0.load(Ordering::SeqCst))
    }
}

pub(crate) struct Table {
    pub(crate) store: Store,
    pub(crate) clock: Arc<ManualClock>,
    client: Client,
    name: String,
}

impl Table {
    pub(crate) async fn put(&self, item: HashMap<String, AttributeValue>) {
        let put = self.client.put_item().table_name(&self.name).set_item(Some(item));
        put.send().await.unwrap();
    }

    /// Marks the items in the partitions that begin with `prefix` as written by a newer release.
    async fn mark_as_newer(&self, prefix: &str) {
        for mut item in self.items(prefix).await {
            item.insert(
                "format".into(),
                AttributeValue::N((coracle_store::FORMAT + 1).to_string()),
            );
            self.put(item).await;
        }
    }

    /// Returns all items, expired or not, in the partitions that begin with `prefix`.
    pub(crate) async fn items(&self, prefix: &str) -> Vec<HashMap<String, AttributeValue>> {
        let items = self
            .client
            .scan()
            .table_name(&self.name)
            .into_paginator()
            .items()
            .send()
            .try_collect()
            .await
            .unwrap();
        items
            .into_iter()
            .filter(|item| item["pk"].as_s().unwrap().starts_with(prefix))
            .collect()
    }
}

pub(crate) fn client_of(proxy: &Proxy) -> Client {
    let config = aws_sdk_dynamodb::Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("us-east-1"))
        .credentials_provider(Credentials::new("id", "key", None, None, "test"))
        .endpoint_url(proxy.url());
    Client::from_conf(config.build())
}

pub(crate) fn on_both_tables(test: impl AsyncFn(&Table) + Copy) {
    // moto checks a condition and writes in two steps, so races must reach it one request at a time.
    let in_turn = Proxy::to_moto(Moto::shared());
    let tables = [
        (Embedded::in_memory().unwrap().client(), "coracle".into()),
        (client_of(&in_turn), Moto::shared().create_table()),
    ];
    for (client, name) in tables {
        let clock = Arc::new(ManualClock::at(SystemClock.now()));
        let store = Store::new(client.clone(), name.clone(), clock.clone(), Arc::new(RandomIds));
        Runtime::new().unwrap().block_on(test(&Table {
            store,
            clock,
            client,
            name,
        }));
    }
}

/// All that can be read in a `serve`'s table without the sealing key: every body, and every blob within one.
pub(crate) fn readable(data_dir: &Path) -> String {
    let text: String = coracle_rig::Table::embedded(data_dir)
        .records()
        .map(|(_, text)| text)
        .collect();
    assert!(text.contains("fingerprint"), "the blobs were not opened");
    text
}

pub(crate) fn named(name: &str) -> AppName {
    name.parse().unwrap()
}

fn shop() -> Subject {
    Subject::App(named("shop"))
}

pub(crate) fn state_of(app: &AppName, next_history_id: u64) -> Write {
    let state = AppState {
        next_history_id,
        ..AppState::default()
    };
    Write::put(&keys::app_states().item(app), &state).unwrap()
}

fn state(next_history_id: u64) -> Write {
    state_of(&named("shop"), next_history_id)
}

#[test]
fn of_twenty_workers_racing_for_a_lease_one_wins_and_is_told_to_look_again() {
    on_both_tables(async |table| {
        let claims = (0..20).map(|_| {
            let store = table.store.clone();
            tokio::spawn(async move { store.claim(&shop(), LEASE).await.unwrap() })
        });
        let mut won: Vec<_> = join_all(claims).await.into_iter().filter_map(Result::unwrap).collect();
        assert_eq!(won.len(), 1);
        assert_eq!(table.store.release(won.remove(0)).await, Ok(true));

        let alone = table.store.claim(&shop(), LEASE).await.unwrap().unwrap();
        assert_eq!(table.store.release(alone).await, Ok(false));
        assert!(table.items("lease#").await.is_empty());
    });
}

#[test]
fn a_lapsed_lease_writes_nothing_though_its_item_is_still_there() {
    on_both_tables(async |table| {
        let store = &table.store;
        let subject = shop();
        let lease = store.claim(&subject, LEASE).await.unwrap().unwrap();
        table.clock.pass(LEASE / 2);
        store.renew(&lease).await.unwrap();
        table.clock.pass(LEASE * 2 / 3);
        store.save(&lease, vec![state(1)]).await.unwrap();
        assert!(store.due().await.unwrap().is_empty());

        table.clock.pass(LEASE / 3);
        assert!(table.items("lease#").await[0].contains_key("ttl"));
        assert_eq!(store.save(&lease, vec![state(2)]).await, Err(StoreError::LeaseLost));
        assert_eq!(store.renew(&lease).await, Err(StoreError::LeaseLost));
        assert_eq!(
            store.due().await.unwrap(),
            BTreeSet::from([subject.clone()]),
            "abandoned work is due"
        );

        let successor = store.claim(&subject, LEASE).await.unwrap().unwrap();
        assert_eq!(store.save(&lease, vec![state(3)]).await, Err(StoreError::LeaseLost));
        store.release(lease).await.unwrap();
        assert_eq!(
            store
                .value(&keys::app_states().item(&named("shop")))
                .await
                .unwrap()
                .unwrap()
                .next_history_id,
            1
        );
        store.save(&successor, vec![state(4)]).await.unwrap();
    });
}

#[test]
fn a_save_is_all_or_none_and_needs_the_version_that_was_read() {
    on_both_tables(async |table| {
        let store = &table.store;
        let subject = shop();
        let lease = store.claim(&subject, LEASE).await.unwrap().unwrap();
        let first = store.save(&lease, vec![state(1).if_version(None)]).await.unwrap();
        store
            .save(&lease, vec![state(2).if_version(Some(&first))])
            .await
            .unwrap();
        for stale in [None, Some(&*first)] {
            let writes = vec![
                store.request(&subject, &Request::Recheck).unwrap(),
                state(3).if_version(stale),
            ];
            assert_eq!(store.save(&lease, writes).await, Err(StoreError::Conflict));
        }
        assert!(table.items("inbox#").await.is_empty());
    });
}

#[test]
fn an_expired_item_is_not_read_and_neither_is_one_from_a_newer_release() {
    on_both_tables(async |table| {
        let store = &table.store;
        let now = table.clock.now();
        let item_key = keys::deliveries().item(&"https://git.example.test/a".parse::<RepoUrl>().unwrap().key());
        store
            .write(vec![
                Write::put(&item_key, &Delivery { at: now })
                    .unwrap()
                    .expires(now + LEASE),
            ])
            .await
            .unwrap();
        assert!(store.get(&item_key).await.unwrap().is_some());
        table.clock.pass(LEASE);
        assert!(
            store.get(&item_key).await.unwrap().is_none() && store.list(&keys::deliveries()).await.unwrap().is_empty()
        );

        store.write(vec![state(1)]).await.unwrap();
        table.mark_as_newer("state#").await;
        assert!(matches!(
            store.get(&keys::app_states().item(&named("shop"))).await,
            Err(StoreError::NewerFormat(_))
        ));
    });
}

#[test]
fn nothing_that_a_newer_release_wrote_is_changed() {
    on_both_tables(async |table| {
        let store = &table.store;
        let subject = shop();
        let other = store.claim(&Subject::SelfCheck, LEASE * 1000).await.unwrap().unwrap();
        store.write(vec![state(1)]).await.unwrap();
        store.claim(&subject, LEASE).await.unwrap().unwrap();
        let blob = store.put_blob(&subject, &random_hex(2000), None).await.unwrap();
        let prefixes = ["state#", "lease#app", "chunk#"];
        let items = async || join_all(prefixes.map(|prefix| table.items(prefix))).await.concat();
        for prefix in prefixes {
            table.mark_as_newer(prefix).await;
        }
        let before = items().await;
        table.clock.pass(Duration::from_hours(2));

        let refusals = [
            store.write(vec![state(2)]).await.err(),
            store
                .write(vec![Write::delete(&keys::app_states().item(&named("shop")))])
                .await
                .err(),
            store.save(&other, vec![state(2)]).await.err(),
            store.claim(&subject, LEASE).await.err(),
            store.blob(&subject, &blob).await.err(),
        ];
        assert!(
            refusals
                .iter()
                .all(|error| matches!(error, Some(StoreError::NewerFormat(_)))),
            "{refusals:?}"
        );
        store.expire(&subject, &[&blob.location], &[]).await.unwrap();
        store.collect_garbage(&subject, &[], table.clock.now()).await.unwrap();
        assert_eq!((before.len(), items().await), (3, before));
    });
}

#[test]
fn the_embedded_table_matches_the_template() {
    let shapes = Mutex::new(Vec::new());
    on_both_tables(async |table| {
        let described = table
            .client
            .describe_table()
            .table_name(&table.name)
            .send()
            .await
            .unwrap()
            .table
            .unwrap();
        let ttl = table
            .client
            .describe_time_to_live()
            .table_name(&table.name)
            .send()
            .await
            .unwrap();
        let indexes = described.global_secondary_indexes().iter();
        let indexes = indexes.map(|index| {
            (
                index.index_name.clone(),
                index.key_schema.clone(),
                index.projection.clone(),
            )
        });
        let indexes = indexes.collect::<Vec<_>>();
        let billing = described.billing_mode_summary.unwrap().billing_mode;
        let shape = (
            described.key_schema,
            described.attribute_definitions,
            indexes,
            billing,
            ttl.time_to_live_description,
        );
        shapes.lock().unwrap().push(shape);
    });
    let shapes = shapes.into_inner().unwrap();
    assert_eq!(shapes[0], shapes[1]);
}

#[test]
fn a_large_value_is_chunked_sealed_and_collected() {
    on_both_tables(async |table| {
        let store = &table.store;
        let owner = shop();
        let keys = Keys::derive(&Secret::new(random_hex(32))).unwrap();
        let value = random_hex(600_000);
        let sealed = store.put_sealed(&owner, &value, keys.public()).await.unwrap();
        assert!(
            matches!(sealed.location, BlobLocation::Chunks { count: 3, .. }),
            "{:?}",
            sealed.location
        );
        assert_eq!(store.sealed(&owner, &sealed, &keys).await.unwrap(), value);

        let plain = random_hex(2000);
        let orphan = random_hex(2000);
        let kept = store.put_blob(&owner, &plain, None).await.unwrap();
        assert_eq!(
            store.put_blob(&owner, &plain, Some(&kept)).await.unwrap().location,
            kept.location
        );
        let orphan = store.put_blob(&owner, &orphan, None).await.unwrap();
        store
            .expire(&owner, &[&sealed.location, &kept.location], &[&kept.location])
            .await
            .unwrap();
        store
            .collect_garbage(&owner, &[&kept.location], table.clock.now())
            .await
            .unwrap();
        assert!(
            store.sealed(&owner, &sealed, &keys).await.is_ok(),
            "a reader may still hold the old pointer"
        );

        table.clock.pass(Duration::from_hours(3));
        assert!(store.sealed(&owner, &sealed, &keys).await.is_err());
        assert!(
            store.blob(&owner, &orphan).await.is_ok(),
            "it was too young to be taken for abandoned"
        );
        store
            .collect_garbage(&owner, &[&kept.location], table.clock.now())
            .await
            .unwrap();
        table.clock.pass(Duration::from_hours(3));
        assert!(store.blob(&owner, &orphan).await.is_err());
        assert_eq!(store.blob(&owner, &kept).await.unwrap(), plain);
    });
}

#[test]
fn a_batch_that_its_writer_abandoned_is_due_and_does_not_undo_a_later_apply() {
    on_both_tables(async |table| {
        let store = &table.store;
        let app = |number: usize, version: u32| {
            AnyDefinition::App(AppDefinition::new(named(&format!("app-{number:02}")), json!(version)))
        };
        let batch = store
            .define((0..20).map(|number| app(number, 1)).collect())
            .await
            .unwrap()
            .unwrap();
        assert!(store.list(&keys::apps()).await.unwrap().is_empty());
        assert_eq!(
            store.due().await.unwrap(),
            BTreeSet::from([Subject::Batch(batch.clone())])
        );

        table.clock.pass(Duration::from_secs(1));
        assert_eq!(store.define(vec![app(0, 2)]).await, Ok(None));
        assert_eq!(store.finish_batch(&batch).await.unwrap().len(), 20);
        let versions: Vec<_> = store
            .list(&keys::apps())
            .await
            .unwrap()
            .into_iter()
            .map(|app| app.value.manifest)
            .collect();
        assert_eq!((versions.len(), &versions[0], &versions[1]), (20, &json!(2), &json!(1)));
        assert_eq!(store.finish_batch(&batch).await, Ok(Vec::new()));
    });
}
