//! The key and the value type of every item in the table.

use std::{fmt::Display, marker::PhantomData, ops::Range};

use coracle_core::{
    Digest as DefinitionDigest,
    app::{Answer, AppState, Report, Request, Undelivered},
    apply::Batch,
    appset::SetState,
    diff::ClusterSubscription,
    fleet::{ClusterIdentity, ClusterState, SelfCheck, scan::FleetScan},
    k8s::kind::Kind,
    notify::{Address, DeliveryState, EventBatch, Notification, NotificationSettings, UnknownTracker},
    preview::PreviewState,
    revision::{Delivery, RepoSubscription, RepositoryState},
    scm::{OpenPullRequest, OutboxState, PullRequestsState},
    spec::{
        AppDefinition, ClusterDefinition, ConfigData, DiscoveredMap, ImportedObjects, Pause, RepoSettings,
        RepositoryDefinition, TrustList,
    },
    util::{CircuitBreaker, Sealed, SlowFetches},
};
use coracle_protocol::{
    AppName, ClusterKey, HistoryEntry, RepoKey, RepoUrl, ScriptLibrary, Secret, Subject, Timestamp,
};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{
    codec::{Item, item, text},
    migration::Progress,
};

/// How many partition keys a sharded partition is spread over. DynamoDB allows each 1,000 write units a second.
const SHARDS: u8 = 8;
/// The number of shards for items that take at most half the write units of an app's state. Their routine readers query
/// every shard, and an empty query costs a read unit too.
const SMALL_SHARDS: u8 = 4;
pub(crate) const APP_DEFINITIONS: &str = "definition#app";
pub(crate) const APP_STATES: &str = "state#app";
/// The partitions that format 4 shards. In format 3, each was a single partition key.
pub(crate) const SHARDED: [&str; 2] = [APP_DEFINITIONS, APP_STATES];
const PAUSES: &str = "pause";
/// Transactions that write the same item conflict, so the version of the definitions is spread over this many items.
const VERSION_ITEMS: u8 = 64;

/// Returns the shard of a name. It must never change, because it is part of stored keys.
pub(crate) fn shard_of(name: &str) -> u8 {
    Sha256::digest(name).first().map_or(0, |byte| byte % SHARDS)
}

pub(crate) fn shards() -> Range<u8> {
    0..SHARDS
}

/// A partition whose items each hold a `T` and have a sort key of type `K`.
pub struct Partition<K: ?Sized, T> {
    /// The partition key. A sharded partition adds `#SHARD` to it.
    pub(crate) name: String,
    types: PhantomData<fn(&K) -> T>,
}

/// The key of an item that holds a `T`.
pub struct ItemKey<T> {
    pub(crate) raw: RawKey,
    content: PhantomData<fn() -> T>,
}

/// The key of an item of any type.
#[derive(Clone, Debug)]
pub(crate) struct RawKey {
    pub(crate) partition: String,
    pub(crate) pk: String,
    pub(crate) sk: String,
}

impl<K: Display + ?Sized, T> Partition<K, T> {
    pub fn item(&self, key: &K) -> ItemKey<T> {
        self.stored(&key.to_string())
    }
}

impl<K: ?Sized, T> Partition<K, T> {
    /// Returns an item's key from its raw sort key, as a list returns it.
    pub fn stored(&self, key: &str) -> ItemKey<T> {
        ItemKey {
            raw: RawKey::new(&self.name, key),
            content: PhantomData,
        }
    }

    pub(crate) fn is_sharded(&self) -> bool {
        SHARDED.contains(&self.name.as_str())
    }
}

impl RawKey {
    pub(crate) fn new(partition: &str, sk: &str) -> Self {
        let pk = if SHARDED.contains(&partition) {
            format!("{partition}#{}", shard_of(sk))
        } else {
            partition.to_owned()
        };
        Self {
            partition: partition.to_owned(),
            pk,
            sk: sk.to_owned(),
        }
    }

    pub(crate) fn attributes(&self) -> Item {
        key_attributes(&self.pk, &self.sk)
    }

    /// Returns the key that the item had in format 3, if that was a different one.
    pub(crate) fn in_format_3(&self) -> Option<Self> {
        (self.pk != self.partition).then(|| Self {
            pk: self.partition.clone(),
            ..self.clone()
        })
    }

    /// Returns the app whose definition, state or pause this is.
    pub(crate) fn app(&self) -> Option<&str> {
        [APP_DEFINITIONS, APP_STATES, PAUSES]
            .contains(&self.partition.as_str())
            .then_some(&self.sk)
    }
}

pub(crate) fn key_attributes(pk: &str, sk: &str) -> Item {
    item([("pk", text(pk)), ("sk", text(sk))])
}

fn partition<K: ?Sized, T>(name: impl Into<String>) -> Partition<K, T> {
    Partition {
        name: name.into(),
        types: PhantomData,
    }
}

/// An item with a partition to itself, so that many of its kind do not make one partition hot.
fn alone<T>(pk: String) -> ItemKey<T> {
    partition::<str, T>(pk).item("-")
}

pub fn apps() -> Partition<AppName, AppDefinition> {
    definitions(Kind::App)
}

pub fn sets() -> Partition<AppName, AppDefinition> {
    definitions(Kind::Set)
}

pub fn projects() -> Partition<AppName, AppDefinition> {
    definitions(Kind::Project)
}

pub fn definitions(kind: Kind) -> Partition<AppName, AppDefinition> {
    partition(format!("definition#{}", kind.word()))
}

/// The index of a project's apps. It may also list apps that have left the project.
pub fn members(project: &str) -> Partition<AppName, ()> {
    partition(format!("member#{project}"))
}

/// The index of an ApplicationSet's apps. It may also list apps that the set no longer owns.
pub(crate) fn children(set: &AppName) -> Partition<AppName, ()> {
    partition(format!("child#set#{set}"))
}

/// An app's entry in the index of unsettled apps. If it was written with a definition, it holds that one's digest.
pub fn unsettled(app: &AppName) -> ItemKey<Option<DefinitionDigest>> {
    unsettled_in(shard_of(app.as_str()) % SMALL_SHARDS).item(app)
}

pub(crate) fn unsettled_shards() -> Vec<Partition<AppName, Option<DefinitionDigest>>> {
    (0..SMALL_SHARDS).map(unsettled_in).collect()
}

fn unsettled_in(shard: u8) -> Partition<AppName, Option<DefinitionDigest>> {
    partition(format!("unsettled#{shard}"))
}

/// One shard of the log of which apps were written, in order of time.
pub(crate) fn change_log(shard: u8) -> Partition<str, ()> {
    partition(format!("changed#{shard}"))
}

/// The items whose versions together change whenever an app or an ApplicationSet is defined.
pub(crate) fn definitions_version() -> Partition<u8, ()> {
    partition("defined")
}

/// The item of [`definitions_version`] that a definition with this name changes.
pub(crate) fn definitions_version_of(name: &str) -> ItemKey<()> {
    let number = Sha256::digest(name).first().map_or(0, |byte| byte % VERSION_ITEMS);
    definitions_version().item(&number)
}

pub(crate) fn migration() -> ItemKey<Progress> {
    alone("migration#4".into())
}

/// The objects from an import. They are stored here until the app adds them to its inventory.
pub fn imported_objects(app: &AppName) -> ItemKey<ImportedObjects> {
    partition("seed").item(app)
}

/// When an Application or an ApplicationSet was last imported, by its uid in Argo CD. The item outlives the definition,
/// so that a later import does not undo its deletion.
pub fn imported_uids() -> Partition<str, Timestamp> {
    partition("imported")
}

/// A copy of one of Argo CD's ConfigMaps, from the control namespace or from an import.
pub fn discovered(name: &str) -> ItemKey<DiscoveredMap> {
    partition("definition#found").item(name)
}

pub fn repositories() -> Partition<str, RepositoryDefinition> {
    partition("definition#repository")
}

/// `repo-creds` Secrets.
pub fn templates() -> Partition<str, RepositoryDefinition> {
    partition("definition#repo-creds")
}

pub fn repository(url: &RepoUrl, settings: &RepoSettings) -> ItemKey<RepositoryDefinition> {
    if settings.template { templates() } else { repositories() }.item(&settings.identity(url))
}

pub fn trust(list: TrustList) -> ItemKey<ConfigData> {
    alone(format!("definition#{}", list.name()))
}

pub fn plugins() -> Partition<str, Value> {
    partition("definition#plugin")
}

pub fn clusters() -> Partition<ClusterKey, ClusterDefinition> {
    partition("definition#cluster")
}

pub fn config() -> ItemKey<ConfigData> {
    alone("definition#config".into())
}

pub fn scripts() -> ItemKey<ScriptLibrary> {
    alone("definition#scripts".into())
}

pub fn pauses() -> Partition<AppName, Pause> {
    partition(PAUSES)
}

pub fn batches() -> Partition<str, Batch> {
    partition("batch")
}

pub fn app_states() -> Partition<AppName, AppState> {
    partition(APP_STATES)
}

pub fn set_states() -> Partition<AppName, SetState> {
    partition("state#set")
}

/// The apps that have been written since the set's rollout last read them, in order of time.
pub fn rollout_change_shards(set: &AppName) -> Vec<Partition<str, AppName>> {
    (0..SMALL_SHARDS).map(|shard| rollout_changes_in(set, shard)).collect()
}

pub(crate) fn rollout_changes_of(set: &AppName, app: &AppName) -> Partition<str, AppName> {
    rollout_changes_in(set, shard_of(app.as_str()) % SMALL_SHARDS)
}

fn rollout_changes_in(set: &AppName, shard: u8) -> Partition<str, AppName> {
    partition(format!("rollout#{shard}#{set}"))
}

/// The subjects to wake when this subject next changes.
pub fn waiters(subject: &Subject) -> Partition<Subject, Subject> {
    partition(format!("waiter#{subject}"))
}

pub fn repository_states() -> Partition<RepoKey, RepositoryState> {
    partition("state#repository")
}

pub fn cluster_states() -> Partition<ClusterKey, ClusterState> {
    partition("state#cluster")
}

pub fn cluster_identities() -> Partition<ClusterKey, ClusterIdentity> {
    partition("identity#cluster")
}

/// The key for all digests. It is stored only after the sealing key that it was derived from has been rotated.
pub fn digest_key() -> ItemKey<Sealed<Secret>> {
    alone("key#digest".into())
}

pub fn self_check() -> ItemKey<SelfCheck> {
    alone("state#self-check".into())
}
/// `/healthz` writes the time here, to find out whether the table can be written.
pub fn write_check() -> ItemKey<Timestamp> {
    alone("write-check".into())
}

pub fn subscriptions(repository: &RepoKey) -> Partition<str, RepoSubscription> {
    partition(format!("follower#{repository}"))
}

/// Returns a subject's sort key: `NAME` for an app, and `set#NAME` for a set.
pub fn key_of(subject: &Subject) -> String {
    if let Subject::App(name) = subject {
        name.to_string()
    } else {
        subject.to_string()
    }
}

pub fn subject_of(key: &str) -> Option<Subject> {
    key.strip_prefix("set#")
        .map_or_else(|| key.parse().map(Subject::App), |name| name.parse().map(Subject::Set))
        .ok()
}

pub fn cluster_subscription(cluster: &ClusterKey, app: &AppName) -> ItemKey<ClusterSubscription> {
    cluster_subscriptions_in(cluster, shard_of(app.as_str()) % SMALL_SHARDS).item(app)
}

pub(crate) fn cluster_subscription_shards(cluster: &ClusterKey) -> Vec<Partition<AppName, ClusterSubscription>> {
    (0..SMALL_SHARDS)
        .map(|shard| cluster_subscriptions_in(cluster, shard))
        .collect()
}

fn cluster_subscriptions_in(cluster: &ClusterKey, shard: u8) -> Partition<AppName, ClusterSubscription> {
    partition(format!("resident#{shard}#{cluster}"))
}

pub fn cluster_subscriptions_in_format_3(cluster: &ClusterKey) -> Partition<AppName, ClusterSubscription> {
    partition(format!("resident#{cluster}"))
}

/// The index of the apps that want objects which they do not own. A sort key is a scope, followed by the app's name.
pub fn wanted_shards(cluster: &ClusterKey) -> Vec<Partition<str, AppName>> {
    shards().map(|shard| wanted_in(cluster, shard)).collect()
}

/// The index is sharded by scope and not by app, so that one query still finds all of a scope's entries.
pub(crate) fn wanted_shard_of(cluster: &ClusterKey, scope: &str) -> Partition<str, AppName> {
    wanted_in(cluster, shard_of(scope))
}

fn wanted_in(cluster: &ClusterKey, shard: u8) -> Partition<str, AppName> {
    partition(format!("wanted#{shard}#{cluster}"))
}

pub fn deliveries() -> Partition<RepoKey, Delivery> {
    partition("delivery")
}

/// The reports that the repository's outbox has not read yet. An app's reports share a shard, so they stay in order.
pub fn reports(repository: &RepoKey, app: Option<&AppName>) -> Partition<str, Report> {
    reports_in(repository, app.map_or(0, |app| shard_of(app.as_str()) % SMALL_SHARDS))
}

pub(crate) fn report_shards(repository: &RepoKey) -> Vec<Partition<str, Report>> {
    (0..SMALL_SHARDS).map(|shard| reports_in(repository, shard)).collect()
}

/// Shard 0 has the key that format 3 used for all reports, so none needs to be migrated.
fn reports_in(repository: &RepoKey, shard: u8) -> Partition<str, Report> {
    match shard {
        0 => partition(format!("report#{repository}")),
        _ => partition(format!("report#{shard}#{repository}")),
    }
}

pub fn outbox(repository: &RepoKey) -> ItemKey<OutboxState> {
    alone(format!("state#outbox#{repository}"))
}

pub fn pull_requests_state(repository: &RepoKey) -> ItemKey<PullRequestsState> {
    alone(format!("state#requests#{repository}"))
}

pub fn open_pull_requests(repository: &RepoKey) -> Partition<u64, OpenPullRequest> {
    partition(format!("request#{repository}"))
}

pub fn previews(repository: &RepoKey) -> Partition<u64, PreviewState> {
    partition(format!("state#preview#{repository}"))
}

/// Delivery problems, by sending subject. A subject has an item only while it has a problem.
pub fn undelivered() -> Partition<Subject, Undelivered> {
    partition("undelivered")
}

/// The notifications' ConfigMap and Secret, by name.
pub fn notification_settings() -> Partition<str, NotificationSettings> {
    partition("definition#notifications")
}

/// Sorted in the order of their events, as notifications are.
pub fn event_batches() -> Partition<str, EventBatch> {
    partition("bulletin")
}

pub fn notifications(address: &Address) -> Partition<str, Notification> {
    partition(format!("letter#{address}"))
}

pub fn delivery_states() -> Partition<Address, DeliveryState> {
    partition("state#channel")
}

pub fn unknown_tracker() -> ItemKey<UnknownTracker> {
    alone("state#unknown".into())
}

/// It exists only while the fleet is too large for the self-check to read whole.
pub fn fleet_scan() -> ItemKey<FleetScan> {
    alone("state#fleet-scan".into())
}

/// `host` is the address of a repository or a cluster.
pub fn circuit_breaker(host: &str) -> ItemKey<CircuitBreaker> {
    alone(format!("outage#{host}"))
}

/// The circuit breaker that a host's `Retry-After` opens.
pub fn rate_limit(quota: &str) -> ItemKey<CircuitBreaker> {
    circuit_breaker(&format!("retry-after#{quota}"))
}

/// A host can list its refs and still never finish a fetch, so listings have an item of their own.
pub fn slow_listings(url: &RepoUrl) -> ItemKey<SlowFetches> {
    alone(format!("slow-listings#{}", url.host()))
}

/// The port is left out, because a host that hangs over HTTPS usually hangs over SSH too.
pub fn slow_fetches(url: &RepoUrl) -> ItemKey<SlowFetches> {
    alone(format!("slow-fetches#{}", url.host()))
}

/// A subject's pending requests, in order of arrival.
pub fn inbox(subject: &Subject) -> Partition<str, Request> {
    partition(format!("inbox#{subject}"))
}

pub fn answer(subject: &Subject, command: &str) -> ItemKey<Answer> {
    partition::<str, _>(format!("answer#{}", key_of(subject))).item(command)
}

/// An app's history, newest first.
pub fn history(app: &AppName) -> Partition<str, HistoryEntry> {
    partition(format!("history#{app}"))
}

pub fn history_entry(app: &AppName, id: u64) -> ItemKey<HistoryEntry> {
    history(app).item(&format!("{:020}", u64::MAX - id))
}

pub(crate) fn lease(subject: &Subject) -> ItemKey<()> {
    alone(format!("lease#{subject}"))
}

pub(crate) fn chunks(owner: &Subject) -> Partition<str, ()> {
    partition(format!("chunk#{owner}"))
}

pub(crate) fn chunk(owner: &Subject, blob: &str, index: usize) -> ItemKey<()> {
    chunks(owner).item(&format!("{blob}#{index:05}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key<T>(item_key: &ItemKey<T>) -> String {
        let key = item_key.raw.in_format_3().unwrap_or_else(|| item_key.raw.clone());
        format!("{} {}", key.pk, key.sk)
    }

    #[test]
    fn the_shard_of_a_name_never_changes() {
        let shards = ["shop", "team/shop", "web-0"].map(|name| app_states().stored(name).raw.pk);
        assert_eq!(shards, ["state#app#5", "state#app#3", "state#app#2"]);
        let subscription = cluster_subscription(&ClusterKey::of_default(), &"shop".parse().unwrap());
        assert_eq!(subscription.raw.pk, "resident#1#https://kubernetes.default.svc");
    }

    #[test]
    fn keys_are_as_in_format_3() {
        let name: AppName = "team/shop".parse().unwrap();
        let app = Subject::App(name.clone());
        let set = Subject::Set(name.clone());
        let url: RepoUrl = "https://Git.example.test/Org/Shop.git".parse().unwrap();
        let repo = url.key();
        let cluster = ClusterKey::new("https://K8s.example.test:443/");
        let address: Address = serde_json::from_str(r#""slack:ops""#).unwrap();
        let keys = [
            key(&apps().item(&name)),
            key(&definitions(Kind::Set).item(&name)),
            key(&definitions(Kind::Project).stored("team")),
            key(&imported_objects(&name)),
            key(&discovered("argocd-cm")),
            key(&repository(&url, &RepoSettings::default())),
            key(&repository(
                &url,
                &RepoSettings {
                    template: true,
                    ..RepoSettings::default()
                },
            )),
            key(&trust(TrustList::KnownHosts)),
            key(&trust(TrustList::Authorities)),
            key(&plugins().item("cue")),
            key(&clusters().item(&cluster)),
            key(&config()),
            key(&scripts()),
            key(&notification_settings().item("name")),
            key(&pauses().item(&name)),
            key(&batches().item("id")),
            key(&app_states().item(&name)),
            key(&set_states().item(&name)),
            key(&repository_states().item(&repo)),
            key(&cluster_states().item(&cluster)),
            key(&self_check()),
            key(&outbox(&repo)),
            key(&pull_requests_state(&repo)),
            key(&previews(&repo).item(&7)),
            key(&delivery_states().item(&address)),
            key(&unknown_tracker()),
            key(&waiters(&app).item(&set)),
            key(&subscriptions(&repo).item(&key_of(&app))),
            key(&subscriptions(&repo).item(&key_of(&set))),
            key(&cluster_subscriptions_in_format_3(&cluster).item(&name)),
            key(&deliveries().item(&repo)),
            key(&reports(&repo, None).item("id")),
            key(&open_pull_requests(&repo).item(&7)),
            key(&undelivered().item(&Subject::Outbox(repo.clone()))),
            key(&event_batches().item("id")),
            key(&notifications(&address).item("id")),
            key(&circuit_breaker("host")),
            key(&inbox(&app).item("id")),
            key(&answer(&app, "id")),
            key(&answer(&set, "id")),
            key(&history_entry(&name, 1)),
            key(&chunk(&app, "id", 1)),
        ];
        let other_subjects = [
            Subject::Repository(repo.clone()),
            Subject::Cluster(cluster),
            Subject::PullRequests(repo.clone()),
            Subject::Preview(repo, 7),
            Subject::Batch("id".into()),
            Subject::EventBatches,
            Subject::Channel(address.to_string()),
            Subject::Query("id".into()),
            Subject::SelfCheck,
        ];
        let leases = other_subjects.iter().map(|subject| key(&lease(subject)));
        let keys: Vec<_> = keys.into_iter().chain(leases).collect();
        assert_eq!(keys, include_str!("format-3-keys.txt").lines().collect::<Vec<_>>());
    }
}
