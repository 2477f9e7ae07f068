//! Creating and editing one app. Both validate as `apply` does, and write only if the stored version is unchanged.

use axum::Json;
use coracle_core::{
    app::QueryKind,
    apply::{AnyDefinition, Definition},
    k8s::kind::Kind,
    spec::{App, AppDefinition, ImportOptions, with_edits},
};
use coracle_protocol::{
    CreateRequest, EditRequest, Subject,
    api::{Applied, ApplyReply, Change},
};
use coracle_store::{StoreError, keys};
use serde_json::Value;

use crate::{
    Api, ApiState, commands,
    definitions::change_of,
    error::ApiError,
    extract::{Body, Named},
    guard::Caller,
    masking::refuse_masked,
};

/// How often to try a write that conflicts. One of the competing writers succeeds each time.
const TRIES: usize = 16;

type Reply = Result<Json<ApplyReply>, ApiError>;

fn reply(name: String, change: Change, notices: Vec<String>) -> Json<ApplyReply> {
    Json(ApplyReply {
        results: vec![Applied {
            kind: Kind::App.name().into(),
            name,
            change,
        }],
        notices,
    })
}

impl Api {
    async fn checked(&self, object: &Value) -> Result<(App, Vec<String>), ApiError> {
        if Kind::of(object) != Some(Kind::App) || object.get("apiVersion") != Some(&Kind::API_VERSION.into()) {
            return Err(ApiError::invalid(&[
                "it is not an Application; use `coracle apply` for other kinds".into(),
            ]));
        }
        refuse_masked(object)?;
        let mut notices = Vec::new();
        let app = App::read(object, &self.settings, &mut notices).map_err(|errors| ApiError::invalid(&errors))?;
        if app.import_options != ImportOptions::default() {
            return Err(ApiError::invalid(&[
                "only `coracle apply` takes the annotations of an export or an import".into(),
            ]));
        }
        notices.extend(self.check_projects(&[Definition::App(Box::new(app.clone()))]).await?);
        Ok((app, notices))
    }

    async fn edited(&self, manifest: &Value, request: &EditRequest) -> Result<(App, Vec<String>), ApiError> {
        let manifest = with_edits(manifest, request).map_err(|cause| ApiError::invalid(&[cause]))?;
        self.checked(&manifest).await
    }

    /// Replaces the definition and wakes the app. Returns false if another write came first.
    async fn swap(&self, new: &AppDefinition, version: Option<&str>) -> Result<bool, ApiError> {
        match self.store.write(self.store.redefine(Kind::App, new, version)?).await {
            Err(StoreError::Conflict) => return Ok(false),
            written => written?,
        }
        self.wake([Subject::App(new.name.clone())]).await;
        Ok(true)
    }
}

pub(crate) async fn create(
    api: ApiState,
    Caller(by): Caller,
    Body(CreateRequest { object, upsert }): Body<CreateRequest>,
) -> Reply {
    let (app, mut notices) = api.checked(&object).await?;
    for _ in 0..TRIES {
        let version = api
            .store
            .get(&keys::apps().item(&app.name))
            .await?
            .map(|old| old.version);
        let mut notice = None;
        let (name, change, AnyDefinition::App(new)) = api.define_app(app.clone(), &by, &mut notice).await? else {
            break;
        };
        if change == Change::Configured && !upsert {
            let error = format!(
                "the app `{name}` exists, and differs; `--upsert` replaces it, and `coracle app set` changes a part"
            );
            return Err(ApiError::conflict(error));
        }
        if change == Change::Unchanged || api.swap(&new, version.as_deref()).await? {
            notices.extend(notice);
            return Ok(reply(name, change, notices));
        }
    }
    Err(StoreError::Conflict.into())
}

pub(crate) async fn edit(api: ApiState, Named(name): Named, Body(request): Body<EditRequest>) -> Reply {
    for _ in 0..TRIES {
        let old = api.definition(Kind::App, &name).await?;
        let (app, notices) = api.edited(&old.value.manifest, &request).await?;
        let new = old.value.edited(app.manifest);
        let change = change_of(Some(&old.value), &new);
        if change == Change::Unchanged || api.swap(&new, Some(&old.version)).await? {
            return Ok(reply(name.to_string(), change, notices));
        }
    }
    Err(StoreError::Conflict.into())
}

/// Asks a worker to render the app as it would be after the edits. Nothing is stored.
pub(crate) async fn validate(
    api: ApiState,
    Named(name): Named,
    caller: Caller,
    Body(request): Body<EditRequest>,
) -> commands::Reply {
    let old = api.definition(Kind::App, &name).await?;
    let (app, _) = api.edited(&old.value.manifest, &request).await?;
    api.start_query(caller, QueryKind::ValidateApp { manifest: app.manifest })
        .await
}
