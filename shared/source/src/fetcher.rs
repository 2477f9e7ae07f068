//! Resolves and fetches revisions from every kind of repository.

use std::{path::PathBuf, sync::Arc};

use bytes::Bytes;
use coracle_cache::Cache;
use coracle_core::revision::{self, ChangedPaths};
use coracle_net::Clients;
use coracle_protocol::{Clock, Content, Fault, Reference, RepoUrl, Revision, Timestamp};
use futures_util::{TryFutureExt, future::join_all};

use crate::{
    CredentialProvider, FetchKind, PluginRunner, Resolved,
    blocking::{crashed, within},
    charts::{Indexes, built_in},
    files::{Archive, Files, ReadBudget, UnpackedArchives},
    git::{Checkout, CommitCache, Snapshot},
    limits::{FETCH_TIME, MAX_CACHE_ENTRIES, MAX_DERIVED_CACHE_BYTES, MAX_MEMORY_CACHE_BYTES},
    net::{HttpCache, Identity, Tokens},
};

/// The clients and caches that a warm process keeps. They may be lost at any moment.
pub(crate) struct Shared {
    pub(crate) clients: Clients,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) commits: Arc<CommitCache>,
    pub(crate) cache_dir: PathBuf,
    pub(crate) plugins: PluginRunner,
    pub(crate) short_ids: Cache<(Identity, String), Option<Revision>>,
    /// Each host's capability advertisement in Git protocol 2, which lists no refs, and when it was received.
    pub(crate) greetings: Cache<Identity, (Bytes, Timestamp)>,
    pub(crate) tokens: Tokens,
    pub(crate) indexes: Indexes,
    pub(crate) downloads: HttpCache<Bytes>,
    /// The paths that differ between two commits. A caller must fetch both with its own credential before it looks here.
    pub(crate) changes: Cache<(RepoUrl, Revision, Revision), Arc<ChangedPaths>>,
    archives: UnpackedArchives,
}

#[derive(Clone)]
pub(crate) struct Fetcher {
    pub(crate) shared: Arc<Shared>,
    pub(crate) credentials: Arc<dyn CredentialProvider>,
}

pub(crate) enum Contents {
    Commit(RepoUrl, Arc<Snapshot>),
    Archive(Archive),
}

impl Shared {
    pub(crate) fn new(
        cache_dir: PathBuf,
        max_commit_bytes: usize,
        plugins: PluginRunner,
        clock: Arc<dyn Clock>,
    ) -> Self {
        Self {
            clients: Clients::default(),
            clock,
            commits: Arc::new(CommitCache::new(max_commit_bytes)),
            cache_dir,
            plugins,
            short_ids: Cache::new(MAX_CACHE_ENTRIES),
            greetings: Cache::new(MAX_MEMORY_CACHE_BYTES),
            tokens: Tokens::new(MAX_CACHE_ENTRIES),
            indexes: Indexes::new(MAX_MEMORY_CACHE_BYTES),
            downloads: Cache::new(MAX_MEMORY_CACHE_BYTES),
            changes: Cache::new(MAX_DERIVED_CACHE_BYTES),
            archives: UnpackedArchives::new(MAX_DERIVED_CACHE_BYTES),
        }
    }
}

impl Fetcher {
    /// Runs anything that may download much from `url`, within the time limit and the workers' shared limit.
    pub(crate) async fn limited<T: Send>(
        &self,
        url: &RepoUrl,
        fetch: impl Future<Output = Result<T, Fault>> + Send,
    ) -> Result<T, Fault> {
        self.limited_as(FetchKind::Content, url, fetch).await
    }

    pub(crate) async fn limited_as<T: Send>(
        &self,
        kind: FetchKind,
        url: &RepoUrl,
        fetch: impl Future<Output = Result<T, Fault>> + Send,
    ) -> Result<T, Fault> {
        let mut fetched = None;
        let fetch = within(FETCH_TIME, fetch).map_ok(|value| fetched = Some(value));
        self.credentials.limit_fetch(url, kind, Box::pin(fetch)).await?;
        fetched.ok_or_else(crashed)
    }

    /// Resolves each kind of reference separately. One URL may serve both Git and charts, and either can be down alone.
    pub(crate) async fn resolve(&self, url: &RepoUrl, references: &[Reference]) -> Resolved {
        let kind = |reference: &Reference| match reference.content {
            Content::File => 0,
            Content::Chart(_) => 1,
            Content::Tree | Content::PrefixedTree(_) | Content::PullRequests => 2,
        };
        let runs: Vec<_> = references.chunk_by(|one, next| kind(one) == kind(next)).collect();
        let answers = join_all(runs.iter().map(|run| self.resolve_alike(url, run))).await;
        if let [Err(fault)] = answers.as_slice() {
            return Err(fault.clone());
        }
        let spread =
            |(answers, run): (Resolved, &[Reference])| answers.unwrap_or_else(|fault| vec![Err(fault); run.len()]);
        Ok(answers.into_iter().zip(runs).flat_map(spread).collect())
    }

    async fn resolve_alike(&self, url: &RepoUrl, references: &[Reference]) -> Resolved {
        let (what, answers) = match references.first().map(|first| &first.content) {
            _ if built_in::is_repository(url) => ("charts", Ok(references.iter().map(built_in::resolve).collect())),
            Some(Content::File) => {
                return Ok(join_all(references.iter().map(|one| async { Ok(self.file(one).await?.0) })).await);
            }
            _ if url.is_registry() => (
                "tags",
                self.limited(url, Box::pin(self.resolve_in_registry(references))).await,
            ),
            Some(Content::Chart(_)) => (
                "charts",
                self.limited(url, Box::pin(self.resolve_in_index(url, references)))
                    .await,
            ),
            _ => ("refs", Box::pin(self.resolve_in_git(url, references)).await),
        };
        let answers = answers.map_err(|fault| fault.context(format!("could not list the {what} of `{url}`")))?;
        Ok(answers
            .into_iter()
            .map(|answer| answer.map_err(|fault| fault.context(format!("repository `{url}`"))))
            .collect())
    }

    pub(crate) async fn resolve_one(&self, reference: &Reference) -> Result<Revision, Fault> {
        if let Some(settled) = revision::immutable(reference, None) {
            return Ok(settled);
        }
        let answers = self
            .resolve_alike(&reference.url, std::slice::from_ref(reference))
            .await?;
        answers
            .into_iter()
            .next()
            .unwrap_or_else(|| Err(revision::unknown(&reference.target)))
    }

    /// With `pass_credentials`, a chart repository's credential is sent to whichever host its index names for the
    /// chart.
    pub(crate) async fn contents(
        &self,
        reference: &Reference,
        revision: &Revision,
        pass_credentials: bool,
    ) -> Result<Contents, Fault> {
        let url = &reference.url;
        let contents = match &reference.content {
            _ if built_in::is_repository(url) => built_in::archive(reference, revision).map(Contents::Archive),
            _ if url.is_registry() => {
                let pull = Box::pin(self.pull(reference, revision));
                self.limited(url, pull).await.map(Contents::Archive)
            }
            Content::Chart(name) => {
                let download = Box::pin(self.chart(url, name, revision, pass_credentials));
                self.limited(url, download).await.map(Contents::Archive)
            }
            _ => {
                let commit = Box::pin(self.commit(url, revision)).await;
                commit.map(|commit| Contents::Commit(url.clone(), commit))
            }
        };
        let chart = if let Content::Chart(name) = &reference.content {
            format!("`{name}` ")
        } else {
            String::new()
        };
        contents.map_err(|fault| fault.context(format!("could not fetch {chart}{} from `{url}`", revision.short())))
    }

    pub(crate) fn open<'a>(&self, contents: &Contents, budget: &'a ReadBudget) -> Result<Files<'a>, Fault> {
        Ok(match contents {
            Contents::Commit(url, snapshot) => Files::new(Checkout::new(self, url, snapshot, budget.caller()), budget),
            Contents::Archive(archive) => Files::new(archive.open(&self.shared.archives, budget)?, budget),
        })
    }
}
