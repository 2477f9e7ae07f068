//! Listing and removing clusters, and confirming that a cluster was replaced. Nothing here calls a cluster.

use std::{collections::BTreeMap, num::NonZeroUsize};

use axum::{Extension, Json, http::StatusCode};
use coracle_core::{
    fleet::clusters::{Destinations, dependents, existing, users},
    spec::ClusterDefinition,
};
use coracle_protocol::{ClusterKey, ClusterStatus, Subject};
use coracle_store::{StoreError, Write, keys};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Api, ApiState,
    destinations::{self, DestinationCache},
    error::ApiError,
    extract::Params,
    paging::page,
};

/// A cluster's name or server URL. It is a query parameter because either can contain slashes.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Which {
    id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Listing {
    /// Return only the cluster with this name or URL.
    id: Option<String>,
    /// The maximum number of clusters to return. A shorter page is the last page.
    limit: Option<NonZeroUsize>,
    /// The last `server` of the previous page.
    #[serde(rename = "continue")]
    after: Option<String>,
}

pub(crate) async fn list(
    api: ApiState,
    Extension(cache): Extension<DestinationCache>,
    Params(Listing { id, limit, after }): Params<Listing>,
) -> Result<Json<Vec<ClusterStatus>>, ApiError> {
    let clusters = keys::clusters();
    let (stored, apps) = futures_util::try_join!(
        Box::pin(api.store.values(&clusters)),
        Box::pin(cache.read(&api.store, api.clock.now()))
    )?;
    let checks = api.store.list(&keys::cluster_states()).await?;
    let checks: BTreeMap<_, _> = checks
        .into_iter()
        .map(|drift_check| (drift_check.key, drift_check.value))
        .collect();
    let all = existing(stored, &api.settings);
    let status = |cluster: &ClusterDefinition| {
        let drift_check = checks.get(&cluster.server.to_string());
        cluster.status(
            users(cluster, &all, &apps).len(),
            drift_check,
            &api.settings,
            api.clock.now(),
        )
    };
    if let Some(id) = id {
        return Ok(Json(vec![status(find(&all, &id)?)]));
    }
    // The default cluster comes first.
    let key = |server: &ClusterKey| {
        if server.is_default() {
            String::new()
        } else {
            server.to_string()
        }
    };
    let after = after.map(|after| key(&ClusterKey::new(&after)));
    Ok(Json(
        page(all.iter().collect(), |one| key(&one.server), after.as_deref(), limit)
            .into_iter()
            .map(status)
            .collect(),
    ))
}

pub(crate) async fn remove(api: ApiState, Params(Which { id }): Params<Which>) -> Result<StatusCode, ApiError> {
    let (stored, apps) = Box::pin(definitions(&api)).await?;
    let default_has_secret = stored.iter().any(|cluster| cluster.server.is_default());
    let all = existing(stored, &api.settings);
    let cluster = find(&all, &id)?;
    if cluster.server.is_default() && !default_has_secret {
        return Err(ApiError::unprocessable("the default cluster cannot be removed"));
    }
    if let Some(secret) = cluster.origin.secret() {
        let error = format!("it is read from the Secret `{secret}` in the control namespace; delete that instead");
        return Err(ApiError::conflict(error));
    }
    let users: Vec<_> = dependents(cluster, &all, &apps)
        .into_iter()
        .map(ToString::to_string)
        .collect();
    if !users.is_empty() {
        let error = format!("these apps use the cluster `{id}`; move them, or run `coracle app delete`, first");
        return Err(ApiError::conflict(error).with_details(&users));
    }
    let mut writes = vec![Write::delete(&keys::clusters().item(&cluster.server))];
    // The default cluster is still in use without its Secret.
    if !cluster.server.is_default() {
        writes.push(Write::delete(&keys::cluster_identities().item(&cluster.server)));
    }
    // The default cluster's drift check notifies the sets, and finds any Secret that this definition overrode.
    let default = Subject::Cluster(ClusterKey::of_default());
    api.write_and_recheck(writes, vec![default]).await?;
    Ok(StatusCode::OK)
}

pub(crate) async fn confirm(api: ApiState, Params(Which { id }): Params<Which>) -> Result<StatusCode, ApiError> {
    let (stored, apps) = Box::pin(definitions(&api)).await?;
    let all = existing(stored, &api.settings);
    let cluster = find(&all, &id)?;
    let item_key = keys::cluster_identities().item(&cluster.server);
    let known = api.store.get(&item_key).await?;
    let Some((confirmed, version)) = known.and_then(|known| Some((known.value.confirmed()?, known.version))) else {
        let error = format!("the cluster `{id}` has not been seen to change, so there is nothing to confirm");
        return Err(ApiError::conflict(error));
    };
    let drift_check = Subject::Cluster(cluster.server.clone());
    let recheck = api.store.recheck(&drift_check)?;
    api.store
        .write(vec![
            Write::put(&item_key, &confirmed)?.if_version(Some(&version)),
            recheck,
        ])
        .await?;
    let apps = users(cluster, &all, &apps)
        .into_iter()
        .map(|app| Subject::App(app.clone()));
    api.wake(apps.chain([drift_check]).collect::<Vec<_>>()).await;
    Ok(StatusCode::OK)
}

async fn definitions(api: &Api) -> Result<(Vec<ClusterDefinition>, Destinations), StoreError> {
    let clusters = keys::clusters();
    futures_util::try_join!(api.store.values(&clusters), destinations::read_all(&api.store))
}

fn find<'a>(all: &'a [ClusterDefinition], id: &str) -> Result<&'a ClusterDefinition, ApiError> {
    let mut found = all.iter().filter(|cluster| cluster.goes_by(id));
    match (found.next(), found.next()) {
        (Some(cluster), None) => Ok(cluster),
        (None, _) => Err(ApiError::not_found("cluster", id)),
        _ => Err(ApiError::conflict(format!(
            "more than one cluster is named `{id}`; give its URL"
        ))),
    }
}
