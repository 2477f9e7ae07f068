//! Reading apps.

use axum::Json;
use coracle_core::{app::view, k8s::kind::Kind, spec::AppDefinition, util::reply::weight};
use coracle_protocol::{
    AppName, Application, Subject,
    api::{DefinitionPage, DiffReply},
};
use coracle_store::{AppWithState, LatestChecks, StoreError, keys};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{Api, ApiState, error::ApiError, extract::Named};

const PAGE_APPS: usize = 200;
/// The size limit of a page. The item that exceeds it is the last of its page.
const PAGE_BYTES: usize = 1024 * 1024;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Paging {
    #[serde(rename = "continue")]
    pub(crate) after: Option<AppName>,
}

impl Api {
    pub(crate) async fn load(&self, name: &AppName) -> Result<(AppWithState, LatestChecks), ApiError> {
        let definition = self.definition(Kind::App, name).await?.value;
        let mut app = AppWithState::new(&self.store, definition).await?;
        let checks = LatestChecks::to_show(&self.store, std::slice::from_mut(&mut app)).await?;
        Ok((app, checks))
    }

    /// Returns one page of projects or sets, each converted by `show`.
    pub(crate) async fn page<F: Future<Output = Result<Value, StoreError>>>(
        &self,
        kind: Kind,
        after: Option<&AppName>,
        show: impl Fn(AppDefinition) -> F,
    ) -> Result<DefinitionPage, StoreError> {
        let mut page = DefinitionPage {
            items: Vec::new(),
            next: None,
        };
        let mut bytes = 0;
        for one in self
            .store
            .page(&keys::definitions(kind), after.map(AppName::as_str), PAGE_APPS)
            .await?
        {
            let shown = show(one.value).await?;
            bytes += weight(&shown);
            page.items.push(shown);
            if bytes > PAGE_BYTES || page.items.len() == PAGE_APPS {
                page.next = Some(one.key);
                break;
            }
        }
        Ok(page)
    }
}

pub(crate) async fn get(api: ApiState, Named(name): Named) -> Result<Json<Application>, ApiError> {
    let (app, checks) = api.load(&name).await?;
    Ok(Json(api.application(&app, &checks, false).await?))
}

/// Returns an error for an app whose status is Unknown, because an empty diff would look like "no difference".
pub(crate) async fn diff(api: ApiState, Named(name): Named) -> Result<Json<DiffReply>, ApiError> {
    let (app, checks) = api.load(&name).await?;
    let (comparison, _) = view::current_comparison(&checks.status_inputs(&app), &api.settings, api.clock.now())
        .map_err(|failure| {
            let cause = failure.map_or_else(
                || "it has not been compared yet".into(),
                |failure| failure.fault().to_string(),
            );
            ApiError::conflict(format!("`{name}` could not be compared: {cause}"))
        })?;
    let mut items = api.store.blob(&Subject::App(name), &comparison.diffs).await?;
    api.mask_definitions(
        items
            .iter_mut()
            .flat_map(|diff| diff.live.iter_mut().chain(&mut diff.target))
            .collect(),
    )
    .await?;
    let revision = app.state.revision();
    Ok(Json(DiffReply {
        revision,
        status: comparison.summary.sync,
        items,
    }))
}
