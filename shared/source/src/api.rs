//! What the engine may ask of Git and the renderers.

use async_trait::async_trait;
use coracle_protocol::{AppName, Commit, Fault, Refs, Render, RepoCredential, RepoUrl, Source};

/// Every call has a time limit, and dropping its future stops its work.
#[async_trait]
pub trait Sources: Send + Sync {
    async fn refs(&self, url: &RepoUrl, credential: Option<&RepoCredential>) -> Result<Refs, Fault>;

    /// Fetches the commit unless it is cached, and renders all of the source or nothing.
    async fn render(&self, request: &RenderRequest<'_>) -> Result<Render, Fault>;
}

#[derive(Clone, Copy, Debug)]
pub struct RenderRequest<'a> {
    pub source: &'a Source,
    pub credential: Option<&'a RepoCredential>,
    pub commit: &'a Commit,
    pub app: &'a AppName,
    pub project: &'a str,
    /// The destination's; it may be empty.
    pub namespace: &'a str,
    /// The cluster's own, such as `v1.34.1-eks-113cf36`.
    pub kube_version: &'a str,
    /// Both `group/version` and `group/version/Kind`.
    pub api_versions: &'a [String],
}
