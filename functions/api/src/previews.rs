//! Reading and refreshing the preview of a pull request.

use axum::{Json, http::StatusCode};
use coracle_core::{preview::Cut, util::reply::MAX_ANSWER};
use coracle_protocol::{RepoUrl, Subject, api::PreviewReply};
use coracle_store::keys;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{ApiState, error::ApiError, extract::Params};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Which {
    repo: RepoUrl,
    number: u64,
}

pub(crate) async fn get(
    api: ApiState,
    Params(Which { repo, number }): Params<Which>,
) -> Result<Json<PreviewReply>, ApiError> {
    let state = api.store.value(&keys::previews(&repo.key()).item(&number)).await?;
    let result = state
        .and_then(|state| state.result)
        .ok_or_else(|| missing(&repo, number))?;
    let preview = api.store.blob(&Subject::Preview(repo.key(), number), &result).await?;
    let cut = Cut {
        bytes: MAX_ANSWER / 2,
        command: "coracle app diff APP --revision COMMIT",
    };
    Ok(Json(PreviewReply {
        markdown: preview.markdown(None, Some(cut)),
        status: preview.status(),
        head: preview.head,
    }))
}

/// Runs a preview again. This is useful if it failed for a reason other than its commit, or its target branch has
/// moved.
pub(crate) async fn refresh(
    api: ApiState,
    Params(Which { repo, number }): Params<Which>,
) -> Result<StatusCode, ApiError> {
    let subject = Subject::Preview(repo.key(), number);
    api.store
        .get(&keys::open_pull_requests(&repo.key()).item(&number))
        .await?
        .ok_or_else(|| missing(&repo, number))?;
    api.write_and_recheck(Vec::new(), vec![subject]).await?;
    Ok(StatusCode::ACCEPTED)
}

fn missing(repo: &RepoUrl, number: u64) -> ApiError {
    let causes = "it is closed or from a fork, previews are off, or the first is still being made";
    ApiError::new(
        StatusCode::NOT_FOUND,
        format!("pull request {number} of `{repo}` has no preview: {causes}"),
    )
}
