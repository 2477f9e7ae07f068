//! An in-process Git client. It never opens a repository on disk, so no Git configuration, hook or helper applies.

mod ancestry;
mod cache;
mod checkout;
mod http;
mod known_hosts;
mod listing;
mod pack;
mod remote;
mod snapshot;
mod ssh;
mod ssh_algorithms;
#[cfg(test)]
mod tests;
mod wants;

use std::sync::Arc;

use coracle_core::revision::{self, ChangedPaths};
use coracle_protocol::{CommitFacts, Fault, Reference, Refs, RepoUrl, Revision};

use self::remote::Remote;
pub(crate) use self::{
    cache::CommitCache,
    checkout::Checkout,
    snapshot::{Snapshot, are_same},
};
use crate::{
    FetchKind, Resolved,
    blocking::{self, within},
    fetcher::Fetcher,
    limits::{FETCH_TIME, REFS_TIME, RENDER_TIME},
    net::sized,
};

impl Fetcher {
    async fn remote(&self, url: &RepoUrl) -> Result<Remote, Fault> {
        Ok(Remote {
            fetcher: self.clone(),
            auth: within(REFS_TIME, self.auth(url)).await?,
        })
    }

    pub(crate) async fn resolve_in_git(&self, url: &RepoUrl, references: &[Reference]) -> Resolved {
        let remote = self.remote(url).await?;
        let named: Vec<_> = references.iter().map(|one| one.target.clone()).collect();
        let lister = remote.clone();
        let listing = blocking::run(REFS_TIME, move |caller| lister.refs(&named, caller));
        let refs = self.limited_as(FetchKind::Refs, url, listing).await?;
        let mut answers = Vec::new();
        for reference in references {
            let answer = if let Some(answer) = revision::resolve(&refs, reference).transpose() {
                answer
            } else {
                let search = self.search_history(&remote, &refs, &reference.target);
                self.limited(url, Box::pin(search)).await
            };
            answers.push(answer);
        }
        Ok(answers)
    }

    pub(crate) async fn refs(&self, url: &RepoUrl) -> Result<Refs, Fault> {
        let remote = self.remote(url).await?;
        let listing = blocking::run(REFS_TIME, move |caller| remote.refs(&[], caller));
        self.limited_as(FetchKind::Refs, url, listing).await
    }

    /// Resolves a short commit id by fetching the history, since hosts cannot resolve short ids. A miss is cached until
    /// a ref moves.
    async fn search_history(&self, remote: &Remote, refs: &Refs, target: &str) -> Result<Revision, Fault> {
        let kept = &self.shared.short_ids;
        let identity = remote.identity();
        let found_key = (identity, target.to_owned());
        let miss_key = (identity, crate::net::sha256(format!("{target}{refs:?}").as_bytes()));
        if let Some(known) = kept.get(&found_key).or_else(|| kept.get(&miss_key)) {
            return known.ok_or_else(|| revision::unknown(target));
        }
        let remote = remote.clone();
        let refs = refs.clone();
        let prefix = target.to_ascii_lowercase();
        let commits = blocking::run(FETCH_TIME, move |caller| {
            remote.commits_beginning(&prefix, &refs, caller)
        })
        .await;
        let commits = commits.map_err(|fault| fault.context(format!("could not search its history for `{target}`")))?;
        let found = revision::expand(target, &commits)?;
        kept.insert(
            if found.is_some() { found_key } else { miss_key },
            coracle_cache::Entry::new(found.clone()),
        );
        found.ok_or_else(|| revision::unknown(target))
    }

    pub(crate) async fn commit(&self, url: &RepoUrl, commit: &Revision) -> Result<Arc<Snapshot>, Fault> {
        self.limited(url, Box::pin(self.optional_commit(url, commit))).await
    }

    /// For a caller that can do without the commit, and gives up on it within seconds. Its step is never deferred.
    pub(crate) async fn optional_commit(&self, url: &RepoUrl, commit: &Revision) -> Result<Arc<Snapshot>, Fault> {
        let remote = self.remote(url).await?;
        let commit = commit.clone();
        let key = (remote.identity(), commit.clone());
        let fetch = move |base| blocking::run(FETCH_TIME, move |caller| remote.fetch(&commit, base, caller));
        self.shared.commits.get_or_fetch(key, fetch).await
    }

    /// The result is cached, because every new app of a repository searches the same commits for its last change.
    pub(crate) async fn changes(
        &self,
        url: &RepoUrl,
        from: &Revision,
        to: &Revision,
    ) -> Result<(Arc<ChangedPaths>, CommitFacts), Fault> {
        let key = (url.clone(), from.clone(), to.clone());
        // Fetch `to` last, so that it is the base for the next incremental fetch.
        let from = self.optional_commit(url, from).await?;
        let to = self.optional_commit(url, to).await?;
        let facts = to.facts()?;
        let compare = |_| {
            blocking::run(RENDER_TIME, move |caller| {
                let changed = snapshot::changes(&from, &to, caller)?;
                let bytes = changed.paths.iter().map(|path| path.len() + size_of::<String>()).sum();
                Ok(sized(Arc::new(changed), bytes))
            })
        };
        let changed = self.shared.changes.get_or_fetch(key, |_| true, compare).await?;
        Ok((changed, facts))
    }
}
