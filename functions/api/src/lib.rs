//! The HTTP API. It reads state and records requests for workers. It can seal a credential but cannot open one.

mod app_filter;
mod app_list;
mod applications;
mod clusters;
mod commands;
mod compression;
mod controls;
mod credentials;
mod definitions;
mod destinations;
mod edits;
mod error;
mod export;
mod extract;
mod guard;
mod health;
mod imports;
mod manifests;
mod masking;
mod openapi;
mod page_token;
mod paging;
mod previews;
mod projects;
mod queries;
mod reader;
mod repositories;
mod routes;
mod sets;
mod terminate;
mod unregister;
mod validations;

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    middleware,
    routing::get,
};
use coracle_core::{k8s::kind::Kind, spec::AppDefinition};
use coracle_protocol::{AppName, Clock, Ids, Message, Priority, Settings, Subject};
use coracle_queue::Queue;
use coracle_store::{Store, StoreError, Stored, Write, keys};

use crate::error::ApiError;
pub use crate::guard::Guard;

const PREFIX: &str = "/api/v1";
/// Lambda's limit on the size of a request.
const MAX_BODY_BYTES: usize = 6 * 1024 * 1024;
/// The maximum number of concurrent table calls for one request.
const FAN_OUT: usize = 16;

pub struct Api {
    pub store: Store,
    pub queue: Arc<dyn Queue>,
    pub clock: Arc<dyn Clock>,
    pub ids: Arc<dyn Ids>,
    pub settings: Settings,
}

type ApiState = State<Arc<Api>>;

/// Returns the content of `openapi.yaml`, which describes [`router`] and the webhooks.
pub fn description() -> serde_json::Value {
    routes::all().description()
}

pub fn router(api: Api, guard: Guard) -> Router {
    let guarded = routes::all()
        .router
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "there is no such route"))
        .layer(Extension(destinations::DestinationCache::default()))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(Arc::new(guard), guard::admit))
        .layer(compression::layer());
    Router::new()
        .nest(PREFIX, guarded)
        .route(
            "/healthz",
            get(health::healthz).layer(Extension(health::WriteCheck::default())),
        )
        .with_state(Arc::new(api))
}

impl Api {
    async fn definition(&self, kind: Kind, name: &AppName) -> Result<Stored<AppDefinition>, ApiError> {
        let missing = || ApiError::not_found(kind.word(), name);
        self.store
            .get(&keys::definitions(kind).item(name))
            .await?
            .ok_or_else(missing)
    }

    /// Stores the writes together with a request for each subject to recheck, and wakes the subjects.
    async fn write_and_recheck(&self, mut writes: Vec<Write>, subjects: Vec<Subject>) -> Result<(), StoreError> {
        for subject in &subjects {
            writes.push(self.store.recheck(subject)?);
        }
        self.store.write(writes).await?;
        self.wake(subjects).await;
        Ok(())
    }

    /// Wakes the subjects. Their work is already stored and due, so a failed wake-up only delays it until the next
    /// sweep.
    async fn wake(&self, subjects: impl IntoIterator<Item = Subject>) {
        let messages: Vec<_> = subjects.into_iter().map(Message::Wake).collect();
        if let Err(fault) = self.queue.send(Priority::Urgent, &messages, Duration::ZERO).await {
            tracing::warn!(%fault, "a wake-up was not sent, and is left to the sweep");
        }
    }
}
