//! What reading a fleet costs. This file holds an API on a table that records its calls.

mod compression;
mod pages;
mod partial_reads;

use std::{
    mem,
    sync::{Arc, Mutex},
    time::Duration,
};

use aws_sdk_dynamodb::Client;
use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector},
    orchestrator::HttpRequest,
};
use axum::{Router, body::Body, http::Request};
use coracle_api::{Api, Guard};
use coracle_core::{
    app::AppState,
    fleet::ClusterState,
    revision::{RepositoryState, Resolution},
    spec::{AppDefinition, Pause},
};
use coracle_host::{RandomIds, SystemClock};
use coracle_protocol::{Clock, ClusterKey, Fault, RepoUrl, Secret, Settings, Subject, Timestamp};
use coracle_queue::LocalQueue;
use coracle_store::{Embedded, Store, Write, keys};
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::{
    manifests::{application, in_project},
    replies::elements,
    store::{ManualClock, named},
};

const URL: &str = "https://git.example.test/shop";

#[derive(Debug)]
struct TableCall {
    request: String,
    /// How many items the reply held.
    items: usize,
}

#[derive(Debug)]
struct RecordedTable {
    table: Embedded,
    calls: Arc<Mutex<Vec<TableCall>>>,
}

impl HttpConnector for RecordedTable {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let text = String::from_utf8_lossy(request.body().bytes().unwrap()).into_owned();
        let reply = self.table.call(request);
        let calls = self.calls.clone();
        HttpConnectorFuture::new(async move {
            let reply = reply.await?;
            let body = String::from_utf8_lossy(reply.body().bytes().unwrap());
            let items = body.matches(r#""writtenAt""#).count();
            calls.lock().unwrap().push(TableCall { request: text, items });
            Ok(reply)
        })
    }
}

/// The API on an embedded table. No worker runs, so a test writes the records itself.
struct Fleet {
    store: Store,
    clock: Arc<ManualClock>,
    api: Router,
    calls: Arc<Mutex<Vec<TableCall>>>,
}

impl Fleet {
    /// Defines apps from `app-0000` onwards. Every hundredth is in the project `red`.
    async fn of(apps: usize) -> Self {
        let calls = Arc::<Mutex<Vec<TableCall>>>::default();
        let table = RecordedTable {
            table: Embedded::in_memory().unwrap(),
            calls: calls.clone(),
        };
        let client = Client::from_conf(Embedded::config(SharedHttpConnector::new(table)).build());
        let clock = Arc::new(ManualClock::at(SystemClock.now()));
        let store = Store::new(client, Embedded::TABLE.into(), clock.clone(), Arc::new(RandomIds));
        let api = Api {
            store: store.clone(),
            queue: Arc::new(LocalQueue::new()),
            clock: clock.clone(),
            ids: Arc::new(RandomIds),
            settings: Settings::default(),
        };
        let api = coracle_api::router(api, Guard::Token(Secret::new("token")));
        let project = |number: usize| if number.is_multiple_of(100) { "red" } else { "default" };
        let definitions = (0..apps).map(|number| definition(&format!("app-{number:04}"), project(number)));
        put_apps(&store, &definitions.collect::<Vec<_>>(), &AppState::default()).await;
        Self {
            store,
            clock,
            api,
            calls,
        }
    }

    async fn write(&self, write: Write) {
        self.store.write(vec![write]).await.unwrap();
    }

    async fn define(&self, app: &AppDefinition) {
        self.write(Write::put(&keys::apps().item(&app.name), app).unwrap())
            .await;
    }

    async fn pause(&self, app: &str) {
        let pause = Pause {
            by: "admin".into(),
            at: self.clock.now(),
            imported: false,
        };
        self.write(Write::put(&keys::pauses().item(&named(app)), &pause).unwrap())
            .await;
    }

    async fn get(&self, path: &str) -> (u16, Value) {
        let request = Request::get(format!("/api/v1/{path}")).header("authorization", "Bearer token");
        let reply = self.api.clone().oneshot(request.body(Body::empty()).unwrap());
        let (parts, body) = reply.await.unwrap().into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        (parts.status.as_u16(), serde_json::from_slice(&body).unwrap())
    }

    async fn page(&self, query: &str) -> Value {
        let (status, page) = self.get(&format!("applications?brief=true&{query}")).await;
        assert_eq!(status, 200, "{query}: {page}");
        page
    }

    /// Returns the last page of a list, with the items of all its pages.
    async fn list(&self, query: &str) -> Value {
        let mut page = self.page(query).await;
        while let Some(next) = page["continue"].as_str().map(str::to_owned) {
            let earlier = page["items"].take();
            page = self.page(&format!("{query}&continue={next}")).await;
            page["items"] = elements(&earlier).chain(elements(&page["items"])).cloned().collect();
        }
        page
    }

    /// Lets the earlier writes age, lists the apps, and returns the cursor.
    async fn cursor(&self, query: &str) -> String {
        self.clock.pass(Duration::from_secs(20));
        self.list(query).await["cursor"].as_str().unwrap().to_owned()
    }

    async fn is_expired(&self, cursor: &str) -> bool {
        let (status, reply) = self.get(&format!("applications?brief=true&since={cursor}")).await;
        assert!([200, 410].contains(&status), "{reply}");
        status == 410
    }

    /// Records a poll that finds `main` at a commit of this digit.
    async fn poll(&self, digit: &str) {
        let key = URL.parse::<RepoUrl>().unwrap().key();
        let found = json!([{"url": URL, "target": "main", "commit": {"Ok": digit.repeat(40)}}]);
        let found: Vec<Resolution> = serde_json::from_value(found).unwrap();
        let owner = Subject::Repository(key.clone());
        let state = RepositoryState {
            key: key.clone(),
            checked_at: self.clock.now(),
            resolutions: self.store.put_blob(&owner, &found, None).await.unwrap(),
            older_entries: self.store.put_blob(&owner, &Vec::new(), None).await.unwrap(),
        };
        self.write(Write::put(&keys::repository_states().item(&key), &state).unwrap())
            .await;
    }

    /// Returns the calls to the table since this was last called.
    fn take_calls(&self) -> Vec<TableCall> {
        mem::take(&mut *self.calls.lock().unwrap())
    }

    fn take_items_read(&self) -> usize {
        self.take_calls().iter().map(|call| call.items).sum()
    }
}

fn definition(name: &str, project: &str) -> AppDefinition {
    let name = named(name);
    let manifest = in_project(application(name.short(), URL, "prod"), project);
    AppDefinition::new(name, manifest)
}

/// Stores each app with a copy of `state`.
async fn put_apps(store: &Store, apps: &[AppDefinition], state: &AppState) {
    for apps in apps.chunks(16) {
        let writes = apps.iter().flat_map(|app| {
            [
                Write::put(&keys::apps().item(&app.name), app).unwrap(),
                Write::put(&keys::app_states().item(&app.name), state).unwrap(),
            ]
        });
        store.write(writes.collect()).await.unwrap();
    }
}

async fn fail_drift_check(store: &Store, cluster: &ClusterKey, at: Timestamp, cause: &str) {
    let check = json!({"checkedAt": at, "quiet": {"Err": Fault::transient(cause)}});
    let check: ClusterState = serde_json::from_value(check).unwrap();
    let write = Write::put(&keys::cluster_states().item(cluster), &check).unwrap();
    store.write(vec![write]).await.unwrap();
}

fn names(page: &Value) -> Vec<&str> {
    elements(&page["items"])
        .map(|app| app["name"].as_str().unwrap())
        .collect()
}
