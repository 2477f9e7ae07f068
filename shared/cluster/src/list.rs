//! Listing a kind's metadata, whole or not at all.

use coracle_protocol::ApiResource;
use serde::Deserialize;

use crate::{
    ClusterError, Versions,
    answer::unusable,
    request::{Request, collection_path},
    transport::Transport,
};

/// Some aggregated APIs can only send whole objects.
const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const PAGE_SIZE: &str = "500";
const MAX_PAGES: usize = 1000;
const RESTARTS: usize = 2;

#[derive(Deserialize)]
struct Page {
    kind: String,
    metadata: Position,
    /// An empty metadata list has `null` here.
    items: Option<Vec<Item>>,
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
    let path = collection_path(resource, namespace)?;
    for _ in 0..RESTARTS {
        match read_pages(transport, &path).await {
            // etcd has compacted away the moment that the earlier pages were read at.
            Err(ClusterError::Refused { code: 410, .. }) => {}
            outcome => return outcome,
        }
    }
    read_pages(transport, &path).await
}

async fn read_pages(transport: &Transport, path: &str) -> Result<Versions, ClusterError> {
    let (mut versions, mut next) = (Versions::new(), String::new());
    for _ in 0..MAX_PAGES {
        let request = Request::get(path).accepting(METADATA).with("limit", PAGE_SIZE).with("continue", &next);
        let page: Page = transport.read(&request).await?.json()?;
        // Anything else would read as "no such objects".
        if !page.kind.ends_with("List") {
            return Err(unusable("it is not a list"));
        }
        let items = page.items.into_iter().flatten().map(|item| item.metadata);
        versions.extend(items.map(|object| ((object.namespace, object.name), object.resource_version)));
        next = page.metadata.next;
        if next.is_empty() {
            return Ok(versions);
        }
    }
    Err(unusable("the list does not end"))
}
