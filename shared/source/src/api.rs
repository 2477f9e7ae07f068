//! The engine's interface to repositories and renderers, and the callbacks that they need from the engine.

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
use coracle_core::{appset::Paths, revision::ChangedPaths, spec::project::SopsKeys, util::CircuitBreaker};
use coracle_protocol::{
    AppName, CommitFacts, Discovery, Fault, Permission, Question, Reference, Refs, Render, RenderSettings, RepoAccess,
    RepoUrl, Revision, Secret, Source,
};
use futures_util::future::BoxFuture;
use serde_json::Value;

use crate::RenderMemory;

/// One result for each reference, or a single error if the whole repository failed.
pub type Resolved = Result<Vec<Result<Revision, Fault>>, Fault>;

#[derive(Clone, Copy, Debug)]
pub enum FetchKind {
    /// A listing of a Git repository's refs.
    Refs,
    Content,
}

/// A fetch that keeps its own result.
pub type Fetch<'a> = BoxFuture<'a, Result<(), Fault>>;

/// Access to repositories and renderers. Every call has a time limit, and dropping its future cancels its work.
#[async_trait]
pub trait Sources: Send + Sync {
    /// Resolves each reference to a revision. All of the references must have this URL.
    async fn resolve(
        &self,
        url: &RepoUrl,
        references: &[Reference],
        credentials: Arc<dyn CredentialProvider>,
    ) -> Resolved;

    /// Fetches what is not cached, and renders the sources. If one source fails, the whole render fails.
    async fn render(&self, request: RenderRequest) -> Result<Render, Fault>;

    /// Puts a Git commit in the cache, where a render finds it.
    async fn fetch(
        &self,
        url: &RepoUrl,
        commit: &Revision,
        credentials: Arc<dyn CredentialProvider>,
    ) -> Result<(), Fault>;

    /// Like [`Self::changes`], this ignores the limit on slow hosts, so the caller must give up within seconds.
    async fn commit(
        &self,
        url: &RepoUrl,
        commit: &Revision,
        credentials: Arc<dyn CredentialProvider>,
    ) -> Result<CommitFacts, Fault>;

    /// Searches the history of the repository's refs for a commit, given its full or short id in lower case.
    async fn ancestry(
        &self,
        reference: &Reference,
        commit: &str,
        descendant: Option<&Revision>,
        credentials: Arc<dyn CredentialProvider>,
    ) -> Result<Option<Ancestry>, Fault>;

    /// Whether a branch or a tag of the repository has this commit in its history.
    async fn is_on_branch_or_tag(
        &self,
        url: &RepoUrl,
        commit: &Revision,
        credentials: Arc<dyn CredentialProvider>,
    ) -> Result<bool, Fault>;

    /// Lists a Git repository's `HEAD`, branches and tags.
    async fn refs(&self, url: &RepoUrl, credentials: Arc<dyn CredentialProvider>) -> Result<Refs, Fault>;

    /// Checks that an OCI registry accepts the credential for this URL.
    async fn sign_in_to_registry(&self, url: &RepoUrl, credentials: Arc<dyn CredentialProvider>) -> Result<(), Fault>;

    /// Returns each renderer's name and version.
    async fn renderers(&self) -> Vec<(&'static str, Result<String, Fault>)>;

    /// Returns a token with only these permissions, for the installation of the GitHub App in `access` that covers the
    /// repository `url`. The token comes from `api`, unless the App has its own API URL.
    async fn app_token(
        &self,
        url: &RepoUrl,
        api: &RepoUrl,
        access: &RepoAccess,
        permissions: &[Permission],
        credentials: Arc<dyn CredentialProvider>,
    ) -> Result<Secret, Fault>;

    /// Whether each of the paths has the same content in all of the commits, or is absent from all of them.
    async fn are_same(&self, request: SameRequest) -> Result<bool, Fault>;

    /// Returns the files and folders that differ between two commits, and the metadata of `to`.
    async fn changes(
        &self,
        url: &RepoUrl,
        from: &Revision,
        to: &Revision,
        credentials: Arc<dyn CredentialProvider>,
    ) -> Result<(Arc<ChangedPaths>, CommitFacts), Fault>;

    async fn browse(&self, request: BrowseRequest) -> Result<Browsed, Fault>;
}

#[async_trait]
pub trait CredentialProvider: Send + Sync {
    /// Checks that the app's project allows fetching from this URL, with or without a credential.
    fn permit(&self, _url: &str) -> Result<(), Fault> {
        Ok(())
    }

    fn permit_plugin(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// Returns the credential and connection settings that apply to this URL.
    async fn access(&self, url: &RepoUrl) -> Result<RepoAccess, Fault>;

    /// Returns the URL of the repository that is registered under this name.
    async fn named(&self, _name: &str) -> Result<Option<RepoUrl>, Fault> {
        Ok(None)
    }

    /// Returns the last `Retry-After` that any worker got for this quota. It may have passed.
    async fn rate_limit(&self, _quota: &str) -> Option<CircuitBreaker> {
        None
    }

    /// Tells all workers to wait. A failure to store that costs only another refused request.
    async fn save_rate_limit(&self, _quota: &str, _limit: &CircuitBreaker) {}

    /// Runs a fetch from this URL. It may be abandoned, so that a slow host does not occupy every worker.
    async fn limit_fetch(&self, _url: &RepoUrl, _kind: FetchKind, fetch: Fetch<'_>) -> Result<(), Fault> {
        fetch.await
    }

    fn sops_keys(&self) -> SopsKeys {
        SopsKeys::NONE
    }

    /// Returns the only environment variables that `sops` inherits.
    async fn sops_variables(&self, _kms: bool) -> Result<Vec<(String, Secret)>, Fault> {
        Ok(Vec::new())
    }
}

/// Reads the destination cluster for a chart's `lookup`.
#[async_trait]
pub trait LiveObjects: Send + Sync {
    async fn read(&self, question: &Question) -> Result<Vec<Value>, Fault>;
}

/// What an ApplicationSet's Git generator matches.
#[derive(Debug, Default)]
pub struct Browsed {
    /// The folders, or the files with their parsed content, sorted by path.
    pub entries: Vec<(String, Option<Value>)>,
    /// Whether one of the files is a symbolic link, whose content a commit can change under another path.
    pub has_links: bool,
}

pub struct Ancestry {
    pub commit: Revision,
    /// Whether the descendant is this commit or has it in its history.
    pub contained: bool,
}

pub struct RenderRequest {
    pub sources: Vec<(Source, Revision)>,
    pub app: AppName,
    pub project: String,
    /// The destination namespace, which may be empty.
    pub namespace: String,
    pub cluster: Discovery,
    /// If this is `None`, Helm's `lookup` finds nothing.
    pub live: Option<Arc<dyn LiveObjects>>,
    pub settings: RenderSettings,
    pub memory: RenderMemory,
    pub credentials: Arc<dyn CredentialProvider>,
}

pub struct BrowseRequest {
    pub reference: Reference,
    pub revision: Revision,
    pub paths: Paths,
    pub credentials: Arc<dyn CredentialProvider>,
}

pub struct SameRequest {
    pub url: RepoUrl,
    pub commits: BTreeSet<Revision>,
    /// Paths in the form that a render reports in its `Reads`.
    pub paths: BTreeSet<String>,
    pub credentials: Arc<dyn CredentialProvider>,
}
