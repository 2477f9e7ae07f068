//! The real [`Sources`].

use std::{path::PathBuf, sync::Arc};

use async_trait::async_trait;
use coracle_core::revision::ChangedPaths;
use coracle_protocol::{
    Clock, CommitFacts, Fault, Permission, Reference, Refs, Render, RepoAccess, RepoUrl, Revision, Secret, Source,
};
use futures_util::future::try_join_all;

use crate::{
    Ancestry, BrowseRequest, Browsed, CredentialProvider, PluginRunner, RenderRequest, Resolved, SameRequest, Sources,
    blocking,
    fetcher::{Fetcher, Shared},
    files::ReadBudget,
    limits::{MAX_CACHE_BYTES, REFS_TIME, RENDER_TIME},
    render,
};

pub struct RemoteSources(Arc<Shared>);

impl RemoteSources {
    /// `cache_dir` is created when needed. It holds only unnamed files, which vanish with this value or its process. So
    /// changes to the folder cannot harm a render, and a crash leaves nothing behind.
    pub fn new(cache_dir: PathBuf, plugins: PluginRunner, clock: Arc<dyn Clock>) -> Self {
        Self::with_cache_limit(cache_dir, MAX_CACHE_BYTES, plugins, clock)
    }

    /// Limits the commit cache to `max_bytes`. The latest commit is kept whatever its size.
    pub fn with_cache_limit(
        cache_dir: PathBuf,
        max_bytes: usize,
        plugins: PluginRunner,
        clock: Arc<dyn Clock>,
    ) -> Self {
        // Free the disk before the first fetch, which could otherwise run out of space.
        render::scratch::sweep(&std::env::temp_dir());
        Self(Arc::new(Shared::new(cache_dir, max_bytes, plugins, clock)))
    }

    fn fetcher(&self, credentials: Arc<dyn CredentialProvider>) -> Fetcher {
        Fetcher {
            shared: Arc::clone(&self.0),
            credentials,
        }
    }
}

#[async_trait]
impl Sources for RemoteSources {
    async fn resolve(
        &self,
        url: &RepoUrl,
        references: &[Reference],
        credentials: Arc<dyn CredentialProvider>,
    ) -> Resolved {
        self.fetcher(credentials).resolve(url, references).await
    }

    async fn fetch(
        &self,
        url: &RepoUrl,
        commit: &Revision,
        credentials: Arc<dyn CredentialProvider>,
    ) -> Result<(), Fault> {
        let fetched = self.fetcher(credentials).commit(url, commit).await.map(drop);
        fetched.map_err(|fault| fault.context(format!("could not fetch {} from `{url}`", commit.short())))
    }

    async fn commit(
        &self,
        url: &RepoUrl,
        commit: &Revision,
        credentials: Arc<dyn CredentialProvider>,
    ) -> Result<CommitFacts, Fault> {
        let snapshot = self.fetcher(credentials).optional_commit(url, commit).await;
        let facts = snapshot.and_then(|snapshot| snapshot.facts());
        facts.map_err(|fault| fault.context(format!("could not fetch {} from `{url}`", commit.short())))
    }

    async fn ancestry(
        &self,
        reference: &Reference,
        commit: &str,
        descendant: Option<&Revision>,
        credentials: Arc<dyn CredentialProvider>,
    ) -> Result<Option<Ancestry>, Fault> {
        let found = self.fetcher(credentials).ancestry(reference, commit, descendant).await;
        found.map_err(|fault| fault.context(format!("could not read the history of `{}`", reference.url)))
    }

    async fn is_on_branch_or_tag(
        &self,
        url: &RepoUrl,
        commit: &Revision,
        credentials: Arc<dyn CredentialProvider>,
    ) -> Result<bool, Fault> {
        let found = self.fetcher(credentials).is_on_branch_or_tag(url, commit).await;
        found.map_err(|fault| fault.context(format!("could not read the history of `{url}`")))
    }

    async fn refs(&self, url: &RepoUrl, credentials: Arc<dyn CredentialProvider>) -> Result<Refs, Fault> {
        let found = self.fetcher(credentials).refs(url).await;
        found.map_err(|fault| fault.context(format!("could not list the refs of `{url}`")))
    }

    async fn sign_in_to_registry(&self, url: &RepoUrl, credentials: Arc<dyn CredentialProvider>) -> Result<(), Fault> {
        let fetcher = self.fetcher(credentials);
        let signed_in = blocking::within(REFS_TIME, fetcher.sign_in_to_registry(url)).await;
        signed_in.map_err(|fault| fault.context(format!("could not sign in to `{url}`")))
    }

    async fn renderers(&self) -> Vec<(&'static str, Result<String, Fault>)> {
        render::versions::all().await
    }

    async fn app_token(
        &self,
        url: &RepoUrl,
        api: &RepoUrl,
        access: &RepoAccess,
        permissions: &[Permission],
        credentials: Arc<dyn CredentialProvider>,
    ) -> Result<Secret, Fault> {
        let fetcher = self.fetcher(credentials);
        blocking::within(
            REFS_TIME,
            fetcher.installation_token(url, Some(api), access, permissions),
        )
        .await
    }

    async fn are_same(&self, request: SameRequest) -> Result<bool, Fault> {
        let fetcher = self.fetcher(request.credentials);
        let mut snapshots = Vec::new();
        for commit in &request.commits {
            snapshots.push(fetcher.commit(&request.url, commit).await?);
        }
        blocking::run(RENDER_TIME, move |_| crate::git::are_same(&snapshots, &request.paths)).await
    }

    async fn changes(
        &self,
        url: &RepoUrl,
        from: &Revision,
        to: &Revision,
        credentials: Arc<dyn CredentialProvider>,
    ) -> Result<(Arc<ChangedPaths>, CommitFacts), Fault> {
        self.fetcher(credentials).changes(url, from, to).await
    }

    async fn browse(&self, request: BrowseRequest) -> Result<Browsed, Fault> {
        let BrowseRequest {
            reference,
            revision,
            paths,
            credentials,
        } = request;
        let fetcher = self.fetcher(credentials);
        let contents = fetcher.contents(&reference, &revision, false).await?;
        let work =
            move |caller: &_| crate::browse::find(&mut fetcher.open(&contents, &ReadBudget::new(caller))?, &paths);
        let found = blocking::run(RENDER_TIME, work).await;
        found.map_err(|fault| fault.context(format!("`{}` at {}", reference.url, revision.short())))
    }

    async fn render(&self, request: RenderRequest) -> Result<Render, Fault> {
        let fetcher = self.fetcher(Arc::clone(&request.credentials));
        let fetch = async |(source, revision): &(Source, Revision)| {
            let pass_credentials = source.tool.helm.as_ref().is_some_and(|helm| helm.pass_credentials);
            fetcher.contents(&source.reference(), revision, pass_credentials).await
        };
        let fetches: Vec<_> = request.sources.iter().map(fetch).collect();
        let contents = try_join_all(fetches).await?;
        let work = move |caller: &_| Ok(render::sources(&request, &contents, &fetcher, caller));
        blocking::run(RENDER_TIME, work)
            .await
            .map_err(|fault| fault.context("could not render"))?
    }
}
