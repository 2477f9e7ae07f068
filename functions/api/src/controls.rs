//! Changing an app without applying it again. Each takes effect with no lease, even while an operation runs.

use std::sync::Arc;

use axum::{Extension, extract::State, http::StatusCode};
use coracle_core::{
    definition::App,
    records::{AppDefinition, Deletion, Pause, Request},
};
use coracle_protocol::{AppName, Subject, api::PolicyChange};
use coracle_store::{Stored, Write, slots};
use serde::Deserialize;

use crate::{
    Api,
    error::ApiError,
    extract::{Body, Named, Params},
    guard::Caller,
};

type Reply = Result<StatusCode, ApiError>;

impl Api {
    async fn control(
        &self,
        name: AppName,
        change: impl FnOnce(Stored<AppDefinition>) -> Result<Write, ApiError>,
    ) -> Reply {
        let stored = self.store.get(&slots::apps().slot(&name)).await?.ok_or_else(|| ApiError::no_app(&name))?;
        let subject = Subject::App(name);
        self.store.write(vec![change(stored)?, self.store.request(&subject, &Request::Look)?]).await?;
        self.wake([subject]).await;
        Ok(StatusCode::ACCEPTED)
    }
}

fn redefine(definition: &AppDefinition, version: &str) -> Result<Write, ApiError> {
    Ok(Write::put(&slots::apps().slot(&definition.name), definition)?.if_version(Some(version)))
}

#[derive(Deserialize)]
pub(crate) struct Cascade {
    cascade: Option<bool>,
}

/// Marks the definition. A worker then deletes the app's objects, if asked to, and the app.
pub(crate) async fn delete(
    State(api): State<Arc<Api>>,
    Named(name): Named,
    Extension(Caller(by)): Extension<Caller>,
    Params(Cascade { cascade }): Params<Cascade>,
) -> Reply {
    let deletion = Some(Deletion { cascade: cascade.unwrap_or(true), by, at: api.clock.now() });
    api.control(name, |stored| redefine(&AppDefinition { deletion, ..stored.value }, &stored.version)).await
}

pub(crate) async fn set_policy(
    State(api): State<Arc<Api>>,
    Named(name): Named,
    Body(change): Body<PolicyChange>,
) -> Reply {
    api.control(name, |stored| {
        let manifest = App::with_policy(&stored.value.manifest, change);
        let manifest = manifest.map_err(|cause| ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, cause))?;
        redefine(&AppDefinition { manifest, ..stored.value }, &stored.version)
    })
    .await
}

pub(crate) async fn pause(
    State(api): State<Arc<Api>>,
    Named(name): Named,
    Extension(Caller(by)): Extension<Caller>,
) -> Reply {
    let pause = Pause { by, at: api.clock.now() };
    api.control(name, |stored| Ok(Write::put(&slots::pauses().slot(&stored.value.name), &pause)?)).await
}

pub(crate) async fn resume(State(api): State<Arc<Api>>, Named(name): Named) -> Reply {
    api.control(name, |stored| Ok(Write::delete(&slots::pauses().slot(&stored.value.name)))).await
}
