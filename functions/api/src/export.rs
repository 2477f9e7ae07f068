//! Exporting every definition, in the form that `apply` reads.

use std::future::{Ready, ready};

use axum::Json;
use coracle_core::{
    Json as _,
    app::AppState,
    apply::{exported_app, exported_config, exported_map, exported_scripts, exported_set},
    spec::{AppDefinition, CONFIG_NAME, Origin, TrustList, config::keep_helm_version, parameters::is_masked},
    util::reply::weight,
};
use coracle_protocol::api::ExportPage;
use coracle_store::{
    Store, StoreError,
    keys::{self, Partition},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    ApiState, FAN_OUT,
    error::ApiError,
    extract::{Params, bad},
};

const PAGE_ITEMS: usize = 200;
const PAGE_BYTES: usize = 1024 * 1024;
/// DynamoDB's limit on a sort key.
const MAX_KEY_BYTES: usize = 1024;
/// Sets come last. If a set were applied before its apps, it would recreate them without their pauses and pins.
const SECTIONS: [&str; 7] = [
    "plugins",
    "templates",
    "repositories",
    "clusters",
    "projects",
    "apps",
    "sets",
];

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Position {
    /// The `continue` token of the previous page: a section's name, a colon, and the last key returned from that
    /// section.
    #[serde(rename = "continue")]
    after: Option<String>,
}

/// An exported document, or the reason why a definition is left out.
type Entry = Result<Value, String>;

pub(crate) async fn masked(
    api: ApiState,
    Params(Position { after }): Params<Position>,
) -> Result<Json<ExportPage>, ApiError> {
    let mut page = page(&api.store, after).await?;
    api.mask_definitions(page.items.iter_mut().collect()).await?;
    for item in page.items.iter().filter(|item| is_masked(item)) {
        let name = item.text("/metadata/name");
        page.notices.push(format!(
            "`{name}` has masked values, so it cannot be applied; an administrator's export has them"
        ));
    }
    Ok(Json(page))
}

/// This route is a `POST` because viewers may call every `GET`.
pub(crate) async fn unmasked(
    api: ApiState,
    Params(Position { after }): Params<Position>,
) -> Result<Json<ExportPage>, ApiError> {
    Ok(Json(page(&api.store, after).await?))
}

async fn page(store: &Store, after: Option<String>) -> Result<ExportPage, ApiError> {
    let Some(position) = after else {
        return Ok(settings(store).await?);
    };
    let (part, key) = position
        .split_once(':')
        .filter(|(_, key)| key.len() <= MAX_KEY_BYTES)
        .unwrap_or_default();
    let key = Some(key).filter(|key| !key.is_empty());
    let entries = match part {
        "plugins" => read(store, &keys::plugins(), key, |one| ready(Ok(Ok(one)))).await?,
        "templates" => {
            read(store, &keys::templates(), key, |one| {
                secret(one.exported(), &one.origin)
            })
            .await?
        }
        "repositories" => {
            read(store, &keys::repositories(), key, |one| {
                secret(one.exported(), &one.origin)
            })
            .await?
        }
        "clusters" => read(store, &keys::clusters(), key, |one| secret(one.exported(), &one.origin)).await?,
        "projects" => read(store, &keys::projects(), key, |one| ready(Ok(Ok(one.manifest)))).await?,
        "apps" => read(store, &keys::apps(), key, |one| app(store, one)).await?,
        "sets" => read(store, &keys::sets(), key, |one| set(store, one)).await?,
        _ => return Err(bad("`continue` is not a token from an earlier page")),
    };
    let following = SECTIONS.into_iter().skip_while(|section| *section != part).nth(1);
    let mut page = ExportPage {
        next: following.map(|section| format!("{section}:")),
        ..ExportPage::default()
    };
    let mut bytes = 0;
    for (index, (key, entry)) in entries.into_iter().enumerate() {
        bytes += weight(&entry);
        match entry {
            Ok(document) => page.items.push(document),
            Err(notice) => page.notices.push(notice),
        }
        if bytes > PAGE_BYTES || index + 1 == PAGE_ITEMS {
            page.next = Some(format!("{part}:{key}"));
            break;
        }
    }
    Ok(page)
}

async fn settings(store: &Store) -> Result<ExportPage, StoreError> {
    let mut config = store.value(&keys::config()).await?;
    if let Some(data) = &mut config {
        let found = store.value(&keys::discovered(CONFIG_NAME)).await?;
        if let Some(found) = found.filter(|found| found.imported) {
            keep_helm_version(data, &found.data);
        }
    }
    let mut applied = vec![(CONFIG_NAME, config.as_ref().map(exported_config))];
    for list in TrustList::ALL {
        applied.push((
            list.name(),
            store.value(&keys::trust(list)).await?.map(|data| list.exported(&data)),
        ));
    }
    let mut items = Vec::new();
    for (name, document) in applied {
        let imported = store
            .value(&keys::discovered(name))
            .await?
            .filter(|found| found.imported);
        items.extend(document.or_else(|| imported.map(|found| exported_map(name, &found.data))));
    }
    for settings in store.values(&keys::notification_settings()).await? {
        items.extend(settings.exported());
    }
    items.extend(store.value(&keys::scripts()).await?.as_ref().map(exported_scripts));
    Ok(ExportPage {
        items,
        notices: Vec::new(),
        next: Some(format!("{}:", SECTIONS[0])),
    })
}

async fn read<K: ?Sized, T: DeserializeOwned, F: Future<Output = Result<Entry, StoreError>>>(
    store: &Store,
    partition: &Partition<K, T>,
    after: Option<&str>,
    export: impl Fn(T) -> F,
) -> Result<Vec<(String, Entry)>, StoreError> {
    let (keys, exports): (Vec<_>, Vec<_>) = store
        .page(partition, after, PAGE_ITEMS)
        .await?
        .into_iter()
        .map(|one| (one.key, export(one.value)))
        .unzip();
    let entries: Vec<_> = stream::iter(exports).buffered(FAN_OUT).try_collect().await?;
    Ok(keys.into_iter().zip(entries).collect())
}

/// Leaves out a Secret that was read from the control namespace. An applied copy would override later changes to it.
fn secret(document: Value, origin: &Origin) -> Ready<Result<Entry, StoreError>> {
    ready(Ok(origin.secret().map_or(Ok(document), |name| {
        Err(format!(
            "the Secret `{name}` is in the control namespace, and is left out"
        ))
    })))
}

async fn set(store: &Store, definition: AppDefinition) -> Result<Entry, StoreError> {
    if definition.deletion.is_some() {
        return Ok(Err(format!(
            "the set `{}` is being deleted, and is left out",
            definition.name
        )));
    }
    let state = match store.value(&keys::set_states().item(&definition.name)).await {
        Err(StoreError::Unreadable { .. }) => None,
        state => state?,
    };
    Ok(Ok(exported_set(&definition, &state.unwrap_or_default())))
}

async fn app(store: &Store, definition: AppDefinition) -> Result<Entry, StoreError> {
    let name = &definition.name;
    if definition.deletion.is_some() {
        return Ok(Err(format!("`{name}` is being deleted, and is left out")));
    }
    let state = match store.value(&keys::app_states().item(name)).await {
        // An export is most needed when the table is damaged, so unreadable state must not stop it.
        Err(StoreError::Unreadable { .. }) => AppState::default(),
        state => state?.unwrap_or_default(),
    };
    Ok(Ok(exported_app(
        &definition,
        &state,
        store.value(&keys::pauses().item(name)).await?.as_ref(),
    )))
}
