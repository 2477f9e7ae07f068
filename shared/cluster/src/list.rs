//! Listing the objects of a kind. A list is either complete or an error.

use coracle_protocol::ApiResource;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    ClusterError, Versions,
    answer::unusable,
    request::{Request, collection_path},
    transport::Transport,
};

/// Falls back to plain JSON, because some aggregated APIs can only send full objects.
pub(crate) const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const PAGE_SIZE: &str = "500";
const MAX_PAGES: usize = 1000;
const RESTARTS: usize = 2;

#[derive(Deserialize)]
struct Page<T> {
    kind: String,
    metadata: Position,
    /// An empty metadata list has `null` here.
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct Position {
    #[serde(default, rename = "continue")]
    next: String,
}

#[derive(Deserialize)]
struct Item {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    #[serde(default)]
    namespace: String,
    #[serde(default)]
    resource_version: String,
}

pub(crate) async fn versions(
    transport: &Transport,
    resource: &ApiResource,
    namespace: &str,
) -> Result<Versions, ClusterError> {
    let request = Request::get(collection_path(resource, namespace)?).accepting(METADATA);
    let items: Vec<Item> = list(transport, &request).await?;
    Ok(items
        .into_iter()
        .map(|Item { metadata }| ((metadata.namespace, metadata.name), metadata.resource_version))
        .collect())
}

pub(crate) async fn objects(
    transport: &Transport,
    resource: &ApiResource,
    namespace: &str,
    selector: &str,
) -> Result<Vec<Value>, ClusterError> {
    let request = Request::get(collection_path(resource, namespace)?).with("labelSelector", selector);
    Ok(typed(list(transport, &request).await?, resource))
}

/// Adds `apiVersion` and `kind`, which the items of a list lack.
pub(crate) fn typed(mut objects: Vec<Value>, resource: &ApiResource) -> Vec<Value> {
    for object in objects.iter_mut().filter_map(Value::as_object_mut) {
        object.extend([
            ("apiVersion".into(), resource.api_version().into()),
            ("kind".into(), resource.kind.clone().into()),
        ]);
    }
    objects
}

async fn list<T: DeserializeOwned>(transport: &Transport, request: &Request) -> Result<Vec<T>, ClusterError> {
    for _ in 0..RESTARTS {
        match read_pages(transport, request).await {
            // The continue token expired because etcd compacted its revision, so start again.
            Err(ClusterError::Refused { code: 410, .. }) => {}
            outcome => return outcome,
        }
    }
    read_pages(transport, request).await
}

async fn read_pages<T: DeserializeOwned>(transport: &Transport, request: &Request) -> Result<Vec<T>, ClusterError> {
    let mut items = Vec::new();
    let mut from = String::new();
    for _ in 0..MAX_PAGES {
        let (more, next) = read_page::<T>(transport, request.clone(), &from).await?;
        items.extend(more);
        if next.is_empty() {
            return Ok(items);
        }
        from = next;
    }
    Err(unusable("the list does not end"))
}

/// Returns one page, and the continue token of the next.
pub(crate) async fn read_page<T: DeserializeOwned>(
    transport: &Transport,
    request: Request,
    from: &str,
) -> Result<(Vec<T>, String), ClusterError> {
    let request = request.with("limit", PAGE_SIZE).with("continue", from).accepting_gzip();
    let page: Page<T> = transport.read(&request).await?.json()?;
    // Any other response would be mistaken for an empty list.
    if !page.kind.ends_with("List") {
        return Err(unusable("it is not a list"));
    }
    Ok((page.items.unwrap_or_default(), page.metadata.next))
}
