//! Every kind of item in the fixture, read into today's type and written again.

use std::collections::BTreeSet;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use coracle_core::{k8s::kind::Kind, spec::TrustList, util::CrashLoop};
use coracle_protocol::{AppName, ClusterKey, Subject};
use coracle_store::keys::{self, ItemKey, Partition};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{assert_contains, format_3};
use crate::{git::repo_key, world::URL};

pub(super) struct ItemType {
    /// What the partition keys of these items begin with.
    pub(super) prefix: &'static str,
    pub(super) schema: fn(&mut SchemaGenerator) -> Schema,
    round_trip: fn(&Value) -> serde_json::Result<Value>,
}

trait Record: Serialize + DeserializeOwned + JsonSchema {}

impl<T: Serialize + DeserializeOwned + JsonSchema> Record for T {}

fn of_type<T: Record>(prefix: &'static str) -> ItemType {
    let round_trip = |stored: &Value| T::deserialize(stored).map(|record| json!(record));
    ItemType {
        prefix,
        schema: SchemaGenerator::subschema_for::<T>,
        round_trip,
    }
}

/// Takes the type from the store's own key, so that the test reads the same type as the product.
fn partition<K: ?Sized, T: Record>(prefix: &'static str, _: &Partition<K, T>) -> ItemType {
    of_type::<T>(prefix)
}

fn item_key<T: Record>(prefix: &'static str, _: &ItemKey<T>) -> ItemType {
    of_type::<T>(prefix)
}

pub(super) fn item_types() -> Vec<ItemType> {
    let app: AppName = "app".parse().unwrap();
    let subject = Subject::App(app.clone());
    let repository = repo_key(URL);
    let address = serde_json::from_value(json!("slack:ops")).unwrap();
    vec![
        partition("definition#app", &keys::definitions(Kind::App)),
        partition("definition#set", &keys::definitions(Kind::Set)),
        partition("definition#project", &keys::definitions(Kind::Project)),
        item_key("definition#found", &keys::discovered("argocd-cm")),
        partition("definition#repository", &keys::repositories()),
        partition("definition#repo-creds", &keys::templates()),
        item_key("definition#argocd-", &keys::trust(TrustList::KnownHosts)),
        partition("definition#plugin", &keys::plugins()),
        partition("definition#cluster", &keys::clusters()),
        item_key("definition#config", &keys::config()),
        partition("definition#notifications", &keys::notification_settings()),
        item_key("definition#scripts", &keys::scripts()),
        item_key("seed", &keys::imported_objects(&app)),
        partition("pause", &keys::pauses()),
        partition("batch", &keys::batches()),
        partition("inbox#", &keys::inbox(&subject)),
        item_key("answer#", &keys::answer(&subject, "id")),
        of_type::<CrashLoop>("lease#"),
        item_key("outage#", &keys::circuit_breaker("host")),
        partition("waiter#", &keys::waiters(&subject)),
        partition("state#app", &keys::app_states()),
        partition("state#set", &keys::set_states()),
        partition("state#repository", &keys::repository_states()),
        partition("state#cluster", &keys::cluster_states()),
        item_key("state#self-check", &keys::self_check()),
        item_key("state#outbox#", &keys::outbox(&repository)),
        item_key("state#requests#", &keys::pull_requests_state(&repository)),
        partition("state#preview#", &keys::previews(&repository)),
        partition("state#channel", &keys::delivery_states()),
        item_key("state#unknown", &keys::unknown_tracker()),
        partition("report#", &keys::reports(&repository, None)),
        partition("request#", &keys::open_pull_requests(&repository)),
        partition("bulletin", &keys::event_batches()),
        partition("letter#", &keys::notifications(&address)),
        partition("undelivered", &keys::undelivered()),
        partition("follower#", &keys::subscriptions(&repository)),
        partition(
            "resident#",
            &keys::cluster_subscriptions_in_format_3(&ClusterKey::of_default()),
        ),
        partition("history#", &keys::history(&app)),
        partition("delivery", &keys::deliveries()),
    ]
}

fn text<'a>(item: &'a Value, attribute: &str) -> &'a str {
    item[attribute]["S"].as_str().unwrap()
}

#[test]
fn the_fixture_has_every_kind_of_item() {
    let fixture = format_3();
    let partitions: BTreeSet<_> = fixture.items.iter().map(|item| text(item, "pk")).collect();
    let mut missing: Vec<_> = item_types().iter().map(|kind| kind.prefix).chain(["chunk#"]).collect();
    missing.retain(|prefix| !partitions.iter().any(|partition| partition.starts_with(prefix)));
    assert_eq!(missing, [""; 0]);
}

/// Most fields have defaults, so a field that was renamed would otherwise be dropped in silence.
#[test]
fn every_item_is_written_again_as_it_was_read() {
    let types = item_types();
    for item in format_3().items {
        let partition = text(&item, "pk");
        let key = format!("{partition} {}", text(&item, "sk"));
        // A chunk is only a part of a record, and the lease of a first attempt has no body.
        let Some(body) = item["body"]["B"].as_str().filter(|_| !partition.starts_with("chunk#")) else {
            continue;
        };
        let compressed = BASE64_STANDARD.decode(body).unwrap();
        let stored: Value = serde_json::from_slice(&zstd::decode_all(&*compressed).unwrap()).unwrap();

        let kind = types.iter().find(|kind| partition.starts_with(kind.prefix));
        let kind = kind.unwrap_or_else(|| panic!("no type is listed for `{key}`"));
        let written = (kind.round_trip)(&stored).unwrap_or_else(|error| panic!("`{key}` cannot be read: {error}"));
        assert_contains(&key, &stored, &written);
    }
}
