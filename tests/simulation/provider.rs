//! A fake GitHub that records statuses and comments, and refuses the 81st write in a minute.

use std::collections::BTreeMap;

use async_trait::async_trait;
use coracle_protocol::{
    Clock, CommitStatus, Fault, GroupScope, HostedBranch, HostedRepository, Merge, ProviderAccess, PullRequest,
    Revision, Secret, StatusState, Timestamp, api::Change,
};
use coracle_report::{Comment, ProviderError, Providers};
use serde::{Deserialize, Serialize};

use crate::{
    environment::Environment,
    fate::{Call, Port},
    world::MINUTE,
};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GitProvider {
    /// The open pull requests, each with its trial merge commit.
    pub(crate) requests: Vec<(PullRequest, Revision)>,
    pub(crate) comments: Vec<(u64, String)>,
    statuses: BTreeMap<Revision, Vec<(String, CommitStatus)>>,
    pub(crate) writes: Vec<Timestamp>,
    pub(crate) refused: usize,
    /// Writes get a 429 until this time.
    pub(crate) closed_until: Timestamp,
}

impl GitProvider {
    /// Returns the commit's latest status under each name.
    pub(crate) fn shows(&self, commit: &Revision) -> BTreeMap<String, StatusState> {
        self.statuses
            .get(commit)
            .into_iter()
            .flatten()
            .map(|(name, status)| (name.clone(), status.state))
            .collect()
    }

    pub(crate) fn description(&self, commit: &Revision) -> String {
        self.statuses[commit].last().unwrap().1.description.clone()
    }

    fn admit(&mut self, now: Timestamp) -> Result<(), ProviderError> {
        let is_spent = self.writes.iter().filter(|at| now < **at + MINUTE).count() >= 80;
        if is_spent || now < self.closed_until {
            self.refused += 1;
            let retry_after = Some(if is_spent { MINUTE } else { self.closed_until.since(now) });
            return Err(ProviderError {
                fault: Fault::transient("HTTP 429"),
                retry_after,
            });
        }
        self.writes.push(now);
        Ok(())
    }
}

impl Environment {
    async fn ask_provider<T: Send + 'static>(
        &self,
        writes: bool,
        what: &str,
        answer: impl FnOnce(&mut GitProvider) -> T + Send + 'static,
    ) -> Result<T, ProviderError> {
        let outside = self.outside.clone();
        let call = Call {
            port: Port::Git,
            writes,
            what: format!("forge {what}"),
        };
        let effect = move |_| {
            let provider = &mut outside.provider.lock().unwrap();
            if writes {
                provider.admit(outside.fate.now())?;
            }
            Ok(answer(provider))
        };
        self.call(call, effect)
            .await
            .map_err(|miss| Fault::transient(format!("the forge failed: {miss:?}")))?
    }
}

#[async_trait]
impl Providers for Environment {
    async fn set_status(
        &self,
        _: &ProviderAccess,
        commit: &Revision,
        name: &str,
        status: &CommitStatus,
    ) -> Result<(), ProviderError> {
        assert!(status.description.chars().count() <= 140);
        let commit = commit.clone();
        let entry = (name.to_owned(), status.clone());
        self.ask_provider(true, &format!("status {entry:?}"), move |provider| {
            provider.statuses.entry(commit).or_default().push(entry);
        })
        .await
    }

    async fn requests(&self, _: &ProviderAccess, _: Option<&str>) -> Result<Vec<PullRequest>, ProviderError> {
        self.ask_provider(false, "requests", |provider| {
            provider.requests.iter().map(|(request, _)| request.clone()).collect()
        })
        .await
    }

    async fn repositories(&self, _: &ProviderAccess, _: &GroupScope) -> Result<Vec<HostedRepository>, ProviderError> {
        Err(Fault::permanent("there is no organization here").into())
    }

    async fn branches(&self, _: &ProviderAccess, _: Option<&str>) -> Result<Vec<HostedBranch>, ProviderError> {
        Err(Fault::permanent("there is no organization here").into())
    }

    async fn has_path(&self, _: &ProviderAccess, _: &Revision, _: &str) -> Result<bool, ProviderError> {
        Err(Fault::permanent("there is no organization here").into())
    }

    async fn merge(&self, _: &ProviderAccess, number: u64) -> Result<Merge, ProviderError> {
        self.ask_provider(false, "merge", move |provider| {
            let found = provider.requests.iter().find(|(request, _)| request.number == number);
            found.map_or(Merge::Closed, |(_, merge)| Merge::Commit {
                commit: merge.clone(),
                default_branch: "main".into(),
            })
        })
        .await
    }

    async fn default_branch(&self, _: &ProviderAccess, _: u64) -> Result<String, ProviderError> {
        self.ask_provider(false, "default branch", |_| "main".to_owned()).await
    }

    async fn comment(&self, _: &ProviderAccess, comment: &Comment<'_>) -> Result<u64, ProviderError> {
        let number = comment.request;
        let marker = comment.marker.to_owned();
        let body = comment.body.to_owned();
        self.ask_provider(true, "comment", move |provider| {
            provider
                .comments
                .retain(|(on, text)| *on != number || !text.starts_with(&marker));
            provider.comments.push((number, body));
            number
        })
        .await
    }

    async fn hook(&self, _: &ProviderAccess, _: &str, _: &Secret) -> Result<Change, ProviderError> {
        Err(Fault::permanent("only the CLI makes hooks").into())
    }
}
