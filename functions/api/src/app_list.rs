//! The list of apps, and the changes since an earlier list.

use axum::{Json, http::StatusCode};
use coracle_core::{
    fleet::list_cursor::ListCursor,
    util::{labels::LabelSelector, reply::weight},
};
use coracle_protocol::{Application, RepoUrl, api::ApplicationPage};
use coracle_store::{AppWithState, LatestChecks, Store, StoreError, keys};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::{
    Api, ApiState, FAN_OUT,
    app_filter::AppFilter,
    error::ApiError,
    extract::{Params, bad},
    page_token::{PAGE_BYTES, PageSizes, PageToken, apps_that_fit},
};

/// The query parameters of the app list. The filters are those of Argo CD's API, and an app must match all of them.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Listing {
    /// The `continue` token of the previous page.
    #[serde(rename = "continue")]
    token: Option<String>,
    /// The `cursor` of an earlier reply with the same filters. The reply then has only what has changed, or the status
    /// 410 if the client must list again.
    since: Option<String>,
    /// If `false`, the reads cost half as much and may miss the last second's writes. A request with `since` finds
    /// those.
    consistent_read: Option<bool>,
    #[serde(default)]
    brief: bool,
    name: Option<String>,
    app_namespace: Option<String>,
    /// A label selector, such as `env=prod,tier!=db`.
    selector: Option<String>,
    #[serde(default)]
    projects: Vec<String>,
    /// Another name for `projects`.
    #[serde(default)]
    project: Vec<String>,
    /// The URL of one of the app's sources.
    repo: Option<RepoUrl>,
}

impl Listing {
    fn filter(&self) -> Result<AppFilter, ApiError> {
        let selector = self.selector.as_deref().map(str::parse::<LabelSelector>).transpose();
        Ok(AppFilter {
            name: self.name.clone(),
            namespace: self.app_namespace.clone(),
            selector: selector.map_err(bad)?.unwrap_or_default(),
            projects: self.projects.iter().chain(&self.project).cloned().collect(),
            repository: self.repo.as_ref().map(RepoUrl::key),
        })
    }

    fn page_sizes(&self) -> PageSizes {
        if self.brief { PageSizes::BRIEF } else { PageSizes::FULL }
    }

    /// Returns the store to read the apps' own records from.
    fn store(&self, api: &Api) -> Store {
        if self.consistent_read == Some(false) {
            api.store.eventually_consistent()
        } else {
            api.store.clone()
        }
    }

    /// Returns the cursor of a list that begins now. A stale read is harmless: it only expires the cursor early.
    async fn new_cursor(&self, api: &Api) -> Result<Option<ListCursor>, StoreError> {
        let now = api.clock.now();
        let shared = Box::pin(api.store.eventually_consistent().shared_records()).await?;
        let query = json!([
            self.brief,
            self.name,
            self.app_namespace,
            self.selector,
            self.projects,
            self.project,
            self.repo
        ]);
        Ok(shared.map(|shared| ListCursor::new(&query, &shared, &api.settings, now)))
    }
}

pub(crate) async fn list(api: ApiState, Params(listing): Params<Listing>) -> Result<Json<ApplicationPage>, ApiError> {
    let filter = listing.filter()?;
    let Some(since) = &listing.since else {
        return Ok(Json(Box::pin(page(&api, &listing, &filter)).await?));
    };
    if listing.token.is_some() {
        return Err(bad(
            "the changes come in one page, so `since` cannot be used with `continue`",
        ));
    }
    let since = since.parse::<ListCursor>().map_err(bad)?;
    let changes = Box::pin(changes(&api, &listing, &filter, &since)).await?;
    let expired = || {
        ApiError::new(
            StatusCode::GONE,
            "the cursor has expired, or its list had other filters or `brief`; list the apps again without `since`",
        )
    };
    changes.map(Json).ok_or_else(expired)
}

async fn page(api: &Api, listing: &Listing, filter: &AppFilter) -> Result<ApplicationPage, ApiError> {
    let (after, limit, cursor) = if let Some(text) = &listing.token {
        let token = PageToken::parse(text).ok_or_else(|| bad("`continue` is not a token from an earlier page"))?;
        let limit = token.page_size(listing.page_sizes());
        (Some(token.last), limit, token.cursor)
    } else {
        (None, listing.page_sizes().first, listing.new_cursor(api).await?)
    };
    let store = listing.store(api);
    let definitions = Box::pin(filter.page(&store, &api.settings, after.as_ref(), limit)).await?;
    let mut apps = if filter.is_empty() {
        AppWithState::consecutive(&store, definitions).await?
    } else {
        AppWithState::many(&store, definitions).await?
    };
    let (items, bytes) = views(api, &mut apps, listing.brief).await?;
    let cursor = cursor.map(|cursor| cursor.after_listing(apps.iter().map(|app| &app.state)));
    let has_more = items.len() < apps.len() || apps.len() == limit;
    let next = items.last().filter(|_| has_more).map(|last| PageToken {
        last: last.name.clone(),
        apps_that_fit: apps_that_fit(items.len(), bytes),
        cursor: cursor.clone(),
    });
    Ok(ApplicationPage {
        next: next.map(|token| token.to_string()),
        cursor: cursor.filter(|_| !has_more).map(|cursor| cursor.to_string()),
        removed: Vec::new(),
        items,
    })
}

/// Returns `None` if the client must list again. It must also do that if the changes do not fit in one page.
async fn changes(
    api: &Api,
    listing: &Listing,
    filter: &AppFilter,
    since: &ListCursor,
) -> Result<Option<ApplicationPage>, StoreError> {
    if since.is_expired(api.clock.now()) {
        return Ok(None);
    }
    let latest = listing.new_cursor(api).await?;
    let Some(cursor) = latest.and_then(|latest| since.advanced_to(latest)) else {
        return Ok(None);
    };
    // An entry that this read misses is found by the next one, because each looks back a little before its cursor.
    let changed = api
        .store
        .eventually_consistent()
        .apps_changed_since(since.read_at)
        .await?;
    let Some(changed) = changed.filter(|changed| changed.len() <= listing.page_sizes().first) else {
        return Ok(None);
    };
    let store = listing.store(api);
    let mut matching = store.get_many(&keys::apps(), &changed).await?;
    matching.retain(|_, app| filter.matches(&app.value, &api.settings));
    let removed = changed
        .into_iter()
        .filter(|name| !matching.contains_key(name))
        .collect();
    let definitions = matching.into_values().map(|app| app.value).collect();
    let mut apps = AppWithState::many(&store, definitions).await?;
    let (items, _) = views(api, &mut apps, listing.brief).await?;
    let cursor = cursor.after_listing(apps.iter().map(|app| &app.state));
    Ok((items.len() == apps.len()).then(|| ApplicationPage {
        items,
        removed,
        next: None,
        cursor: Some(cursor.to_string()),
    }))
}

/// Returns the views of as many of the apps as fit in a page, in order, and their size.
async fn views(api: &Api, apps: &mut [AppWithState], brief: bool) -> Result<(Vec<Application>, usize), StoreError> {
    if apps.is_empty() {
        return Ok((Vec::new(), 0));
    }
    // These reads are consistent, so that they are at least as new as the records in the cursor's digest.
    let checks = Box::pin(LatestChecks::to_show(&api.store, apps)).await?;
    let views: Vec<_> = apps
        .iter()
        .map(|app| api.application(app, &checks, brief).boxed())
        .collect();
    let mut views = stream::iter(views).buffered(FAN_OUT);
    let mut items = Vec::new();
    let mut bytes = 0;
    while let Some(application) = views.try_next().await? {
        let own_bytes = weight(&application);
        if bytes + own_bytes > PAGE_BYTES && !items.is_empty() {
            break;
        }
        bytes += own_bytes;
        items.push(application);
    }
    Ok((items, bytes))
}
