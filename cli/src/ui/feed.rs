//! The data that the pages read, cached to limit calls to the API.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::extract::State;
use coracle_cache::{Cache, lock};
use coracle_core::{Digest, Hasher};
use coracle_protocol::{
    AppName, Application, ClusterStatus, HealthStatus, Timestamp,
    api::{DiffReply, QueryRequest, RepositoryStatus, RequestStatus, TreeReply},
};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{
    cache::{ApiCache, MAX_KEYS, ttl},
    listing::Listing,
    page::PageError,
    parts::now,
};
use crate::client::{APPS, Client};

/// Slightly shorter than the list page's poll, so that each poll finds it expired and several tabs share one call.
const LISTING_TTL: Duration = Duration::from_secs(3);

pub(super) type FeedState = State<Arc<Feed>>;
type Read<T> = Result<Arc<T>, PageError>;

pub(super) struct Feed {
    pub(super) client: Arc<Client>,
    all: ApiCache<(), Listing>,
    /// The list to update at the next read. It outlives the cache's entry, which an action drops.
    last_listing: Arc<tokio::sync::Mutex<Option<Listing>>>,
    apps: ApiCache<AppName, Application>,
    diffs: ApiCache<AppName, DiffReply>,
    requests: ApiCache<(AppName, String), RequestStatus>,
    clusters: ApiCache<(), Vec<ClusterStatus>>,
    repositories: ApiCache<(), Vec<RepositoryStatus>>,
    trees: Cache<AppName, Arc<Mutex<Tree>>>,
}

/// The last result of the query for an app's resource tree.
#[derive(Clone, Default)]
pub(super) struct Tree {
    pub(super) answer: Option<(Timestamp, Read<TreeReply>)>,
    pub(super) pending: bool,
    /// When the query was sent, and a digest of the app's objects and operation at that time.
    asked: Option<(Instant, Digest)>,
}

impl Feed {
    pub(super) fn new(client: Client) -> Self {
        Self {
            client: Arc::new(client),
            all: ApiCache::new(),
            last_listing: Arc::default(),
            apps: ApiCache::new(),
            diffs: ApiCache::new(),
            requests: ApiCache::new(),
            clusters: ApiCache::new(),
            repositories: ApiCache::new(),
            trees: Cache::new(MAX_KEYS),
        }
    }

    pub(super) async fn all(&self) -> Read<Listing> {
        let client = self.client.clone();
        let last_listing = self.last_listing.clone();
        let read = async move {
            let mut last_listing = last_listing.lock().await;
            // After a failure the next read starts afresh, in case the server refuses the cursor.
            let listing = Listing::read(&client, last_listing.take()).await?;
            *last_listing = Some(listing.clone());
            Ok(listing)
        };
        self.all.get((), |_| LISTING_TTL, read).await
    }

    pub(super) async fn app(&self, name: &AppName) -> Read<Application> {
        self.apps
            .get(
                name.clone(),
                |app| ttl(1, app.status.resources.len(), 2),
                self.about(name, String::new()),
            )
            .await
    }

    pub(super) async fn diff(&self, name: &AppName) -> Read<DiffReply> {
        self.diffs
            .get(
                name.clone(),
                |diff| ttl(3, diff.items.len(), 2),
                self.about(name, "/diff".into()),
            )
            .await
    }

    pub(super) async fn request(&self, name: &AppName, id: &str) -> Read<RequestStatus> {
        let ttl = |status: &RequestStatus| {
            let settled = status.done || status.operation_state.is_some();
            if settled {
                Duration::from_hours(1)
            } else {
                Duration::from_millis(500)
            }
        };
        let key = (name.clone(), id.to_owned());
        let read = self.about(name, format!("/requests/{id}"));
        self.requests.get(key, ttl, read).await
    }

    pub(super) async fn clusters(&self) -> Read<Vec<ClusterStatus>> {
        self.clusters
            .get((), |all| ttl(10, all.len(), 17), self.list("/clusters", "server"))
            .await
    }

    pub(super) async fn repositories(&self) -> Read<Vec<RepositoryStatus>> {
        self.repositories
            .get((), |all| ttl(10, all.len(), 17), self.list("/repositories", "repo"))
            .await
    }

    /// Returns the cached tree without waiting, and starts a background query if one is due. A query uses a worker's
    /// time, so it is repeated only rarely unless the app has changed.
    pub(super) fn tree(&self, app: &Application) -> Tree {
        let status = &app.status;
        let slot = self.trees.get_or_default(app.name.clone());
        let operation = status
            .operation_state
            .as_ref()
            .map(|operation| (&operation.id, operation.phase));
        let shape = Hasher::public().value(&serde_json::json!([status.resources, operation]));
        let mut tree = lock(&slot);
        let due = tree.asked.as_ref().is_none_or(|(at, then)| {
            let calm = status.health.status == HealthStatus::Healthy && matches!(tree.answer, Some((_, Ok(_))));
            at.elapsed().as_secs()
                >= if *then == shape {
                    if calm { 300 } else { 60 }
                } else {
                    10
                }
        });
        if due && !tree.pending && !status.resources.is_empty() {
            tree.pending = true;
            tree.asked = Some((Instant::now(), shape));
            let client = self.client.clone();
            let name = app.name.clone();
            let slot = slot.clone();
            tokio::spawn(async move {
                let answer = client.query(&name, "/tree", &QueryRequest::default()).await;
                let mut tree = lock(&slot);
                tree.pending = false;
                tree.answer = Some((now(), answer.map(Arc::new).map_err(PageError::from)));
            });
        }
        tree.clone()
    }

    /// Drops the cached app and diff, so that the next read goes to the API.
    pub(super) fn invalidate(&self, name: &AppName) {
        self.apps.remove(name);
        self.diffs.remove(name);
    }

    pub(super) fn acted_on(&self, name: &AppName) {
        self.invalidate(name);
        self.trees.remove(name);
        self.all.remove(&());
    }

    fn about<T: DeserializeOwned>(
        &self,
        name: &AppName,
        path: String,
    ) -> impl Future<Output = anyhow::Result<T>> + use<T> {
        let client = self.client.clone();
        let name = name.clone();
        async move { client.get_named(APPS, &name, &path).await }
    }

    fn list<T: DeserializeOwned>(
        &self,
        path: &'static str,
        key: &'static str,
    ) -> impl Future<Output = anyhow::Result<Vec<T>>> + use<T> {
        let client = self.client.clone();
        async move { client.rows(path, key).await }
    }
}
