//! Deleting, pausing and resuming an app, and changing its sync policy. These need no lease, so they take effect even
//! during an operation.

use axum::http::StatusCode;
use coracle_core::{
    k8s::kind::Kind,
    spec::{App, AppDefinition, Deletion, Pause},
};
use coracle_protocol::{AppName, Subject, api::PolicyChange};
use coracle_store::{Stored, Write, keys};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Api, ApiState,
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
        let stored = self.definition(Kind::App, &name).await?;
        self.write_and_recheck(vec![change(stored)?], vec![Subject::App(name)])
            .await?;
        Ok(StatusCode::ACCEPTED)
    }
}

fn redefine(definition: &AppDefinition, version: &str) -> Result<Write, ApiError> {
    Ok(Write::put(&keys::apps().item(&definition.name), definition)?.if_version(Some(version)))
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Cascade {
    pub(crate) cascade: Option<bool>,
}

/// Marks the definition for deletion. A worker then deletes the app's objects (with `cascade`) and the app.
pub(crate) async fn delete(
    api: ApiState,
    Named(name): Named,
    Caller(by): Caller,
    Params(Cascade { cascade }): Params<Cascade>,
) -> Reply {
    let cascade = cascade.unwrap_or(true);
    if cascade
        && let Some(restore) = api
            .store
            .value(&keys::apps().item(&name))
            .await?
            .and_then(|app| app.restore)
    {
        let state = api
            .store
            .value(&keys::app_states().item(&name))
            .await?
            .unwrap_or_default();
        if state.automation.unrestored(Some(&restore)).is_some() {
            let why = "came from an export and has not been compared, so its objects are not known yet";
            return Err(ApiError::conflict(format!(
                "`{name}` {why}; `--cascade=false` keeps them"
            )));
        }
    }
    let deletion = Some(Deletion {
        automatic: false,
        cascade,
        by,
        at: api.clock.now(),
    });
    api.control(name, |stored| {
        redefine(
            &AppDefinition {
                deletion,
                ..stored.value
            },
            &stored.version,
        )
    })
    .await
}

pub(crate) async fn set_policy(api: ApiState, Named(name): Named, Body(change): Body<PolicyChange>) -> Reply {
    api.control(name, |stored| {
        let manifest = App::with_policy(&stored.value.manifest, change).map_err(ApiError::unprocessable)?;
        redefine(&stored.value.edited(manifest), &stored.version)
    })
    .await
}

pub(crate) async fn pause(api: ApiState, Named(name): Named, Caller(by): Caller) -> Reply {
    let imported = api
        .store
        .value(&keys::pauses().item(&name))
        .await?
        .is_some_and(|earlier| earlier.imported);
    let pause = Pause {
        by,
        at: api.clock.now(),
        imported,
    };
    api.control(name, |stored| {
        Ok(Write::put(&keys::pauses().item(&stored.value.name), &pause)?)
    })
    .await
}

pub(crate) async fn resume(api: ApiState, Named(name): Named) -> Reply {
    api.control(name, |stored| {
        Ok(Write::delete(&keys::pauses().item(&stored.value.name)))
    })
    .await
}
