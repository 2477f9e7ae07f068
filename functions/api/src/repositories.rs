//! Listing the repositories that are registered, are in use, or are known only from a webhook.

use std::{collections::BTreeMap, num::NonZeroUsize};

use axum::Json;
use coracle_protocol::{Subject, api::RepositoryStatus};
use coracle_store::keys;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{ApiState, error::ApiError, extract::Params, paging::page};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Listing {
    /// The maximum number of repositories to return. A shorter page is the last page.
    limit: Option<NonZeroUsize>,
    /// The last `repo` of the previous page.
    #[serde(rename = "continue")]
    after: Option<String>,
}

pub(crate) async fn list(
    api: ApiState,
    Params(Listing { limit, after }): Params<Listing>,
) -> Result<Json<Vec<RepositoryStatus>>, ApiError> {
    let store = &api.store;
    let mut rows = BTreeMap::<String, RepositoryStatus>::new();
    let own = store.values(&keys::repositories()).await?;
    let templates = store.values(&keys::templates()).await?;
    for definition in own.iter().chain(&templates) {
        let star = if definition.settings.template { "*" } else { "" };
        let row = rows.entry(format!("{}{star}", definition.url.key())).or_default();
        row.has_credential |= definition.has_credential();
        row.projects.extend(definition.settings.project.clone());
    }
    for state in store.list(&keys::repository_states()).await? {
        let owner = Subject::Repository(state.value.key.clone());
        let resolutions = store.blob(&owner, &state.value.resolutions).await?;
        let row = rows.entry(state.key).or_default();
        row.in_use = true;
        row.checked_at = Some(state.value.checked_at);
        row.has_credential |= templates.iter().any(|template| {
            template.has_credential() && resolutions.iter().any(|one| template.url.covers(&one.reference.url))
        });
        row.message = resolutions
            .into_iter()
            .find_map(|one| one.commit.err())
            .map(|fault| fault.message)
            .unwrap_or_default();
    }
    for delivery in store.list(&keys::deliveries()).await? {
        let row = rows.entry(delivery.key).or_default();
        row.last_webhook_at = Some(delivery.value.at);
        if !row.in_use {
            row.message = "a webhook came for it, and no app follows it".into();
        }
    }
    let rows = rows
        .into_iter()
        .map(|(repo, row)| RepositoryStatus { repo, ..row })
        .collect();
    Ok(Json(page(rows, |row| row.repo.clone(), after.as_deref(), limit)))
}
