//! The real [`Providers`].

mod github;
mod gitlab;
mod repositories;
mod session;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use coracle_net::{Clients, within};
use coracle_protocol::{
    Clock, CommitStatus, GitProvider, GroupScope, HostedBranch, HostedRepository, Merge, ProviderAccess, PullRequest,
    Revision, Secret, api::Change, single_spaced,
};
use http::StatusCode;
use serde::Deserialize;

use self::{
    github::GitHub,
    session::{Needs, Session},
};
use crate::{Comment, ProviderError, Providers};

/// The time limit for all the HTTP requests of one call.
const CALL_TIME: Duration = Duration::from_secs(30);
/// The time limit for listing an organization's repositories, which can take many pages.
const LISTING_TIME: Duration = Duration::from_mins(2);

const WRITE_STATUSES: Needs = Needs {
    github: "the permission `Commit statuses: write`, or the scope `repo:status`",
    gitlab: "the scope `api` and the role Developer, and on a protected branch a role that may merge to it",
};
const READ_REQUESTS: Needs = Needs {
    github: "the permission `Pull requests: read`, or the scope `repo`",
    gitlab: "the scope `read_api` and the role Reporter",
};
const READ_CONTENTS: Needs = Needs {
    github: "the permission `Contents: read`, or the scope `repo`",
    ..READ_REQUESTS
};
const WRITE_COMMENTS: Needs = Needs {
    github: "the permission `Pull requests: write`, or the scope `repo`",
    gitlab: "the scope `api` and the role Reporter",
};
const WRITE_HOOKS: Needs = Needs {
    github: "the permission `Webhooks: write`, or the scope `admin:repo_hook`",
    gitlab: "the scope `api` and the role Maintainer",
};

pub struct RemoteProviders {
    clients: Arc<Clients>,
    clock: Arc<dyn Clock>,
}

/// Any object in a response that has a numeric id.
#[derive(Deserialize)]
struct Numbered {
    id: u64,
}

impl RemoteProviders {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self {
            clients: Arc::default(),
            clock,
        }
    }
}

/// Returns a one-line description that the provider accepts. GitHub rejects four-byte UTF-8 characters.
fn description(provider: GitProvider, text: &str) -> String {
    let allowed = |c: &char| !c.is_control() && (provider == GitProvider::GitLab || c.len_utf8() < 4);
    let line: String = single_spaced(text).chars().filter(allowed).collect();
    match provider.longest_description() {
        most if line.chars().count() > most => line.chars().take(most - 1).chain(['…']).collect(),
        _ => line.trim().to_owned(),
    }
}

/// Whether an edit failed because the comment was deleted, or was written with an earlier token.
fn is_comment_lost(status: StatusCode) -> bool {
    matches!(status, StatusCode::FORBIDDEN | StatusCode::NOT_FOUND | StatusCode::GONE)
}

#[async_trait]
impl Providers for RemoteProviders {
    async fn set_status(
        &self,
        access: &ProviderAccess,
        commit: &Revision,
        context: &str,
        status: &CommitStatus,
    ) -> Result<(), ProviderError> {
        let text = description(access.provider, &status.description);
        let session = Session::new(self, access, WRITE_STATUSES)?;
        let state = status.state;
        match access.provider {
            GitProvider::GitHub => {
                let github = GitHub::new(session);
                within(CALL_TIME, github.set_status(commit, context, state, &text)).await
            }
            GitProvider::GitLab => within(CALL_TIME, gitlab::set_status(&session, commit, context, state, &text)).await,
        }
    }

    async fn requests(&self, access: &ProviderAccess, state: Option<&str>) -> Result<Vec<PullRequest>, ProviderError> {
        let session = Session::new(self, access, READ_REQUESTS)?;
        let found = match access.provider {
            GitProvider::GitHub => {
                let github = GitHub::new(session);
                within(CALL_TIME, github.session.twice_if_paged(|| github.requests())).await?
            }
            GitProvider::GitLab => {
                within(CALL_TIME, session.twice_if_paged(|| gitlab::requests(&session, state))).await?
            }
        };
        let by_number: BTreeMap<_, _> = found.into_iter().map(|request| (request.number, request)).collect();
        Ok(by_number.into_values().collect())
    }

    async fn repositories(
        &self,
        access: &ProviderAccess,
        scope: &GroupScope,
    ) -> Result<Vec<HostedRepository>, ProviderError> {
        let session = Session::for_owner(self, access, READ_CONTENTS)?;
        within(LISTING_TIME, repositories::all(&session, scope)).await
    }

    async fn branches(&self, access: &ProviderAccess, only: Option<&str>) -> Result<Vec<HostedBranch>, ProviderError> {
        let session = Session::new(self, access, READ_CONTENTS)?;
        within(CALL_TIME, repositories::branches(&session, only)).await
    }

    async fn has_path(&self, access: &ProviderAccess, commit: &Revision, path: &str) -> Result<bool, ProviderError> {
        let session = Session::new(self, access, READ_CONTENTS)?;
        within(CALL_TIME, repositories::has_path(&session, commit, path)).await
    }

    async fn merge(&self, access: &ProviderAccess, number: u64) -> Result<Merge, ProviderError> {
        let session = Session::new(self, access, READ_REQUESTS)?;
        match access.provider {
            GitProvider::GitHub => within(CALL_TIME, GitHub::new(session).merge(number)).await,
            GitProvider::GitLab => within(CALL_TIME, gitlab::merge(&session, number)).await,
        }
    }

    async fn default_branch(&self, access: &ProviderAccess, number: u64) -> Result<String, ProviderError> {
        let session = Session::new(self, access, READ_REQUESTS)?;
        match access.provider {
            GitProvider::GitHub => within(CALL_TIME, GitHub::new(session).default_branch(number)).await,
            GitProvider::GitLab => within(CALL_TIME, gitlab::default_branch(&session)).await,
        }
    }

    async fn comment(&self, access: &ProviderAccess, comment: &Comment<'_>) -> Result<u64, ProviderError> {
        let session = Session::new(self, access, WRITE_COMMENTS)?;
        match access.provider {
            GitProvider::GitHub => within(CALL_TIME, GitHub::new(session).comment(comment)).await,
            GitProvider::GitLab => within(CALL_TIME, gitlab::comment(&session, comment)).await,
        }
    }

    async fn hook(&self, access: &ProviderAccess, url: &str, secret: &Secret) -> Result<Change, ProviderError> {
        let session = Session::new(self, access, WRITE_HOOKS)?.withholding(secret);
        match access.provider {
            GitProvider::GitHub => within(CALL_TIME, GitHub::new(session).hook(url, secret)).await,
            GitProvider::GitLab => within(CALL_TIME, gitlab::hook(&session, url, secret)).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_is_one_line_that_the_host_takes() {
        assert_eq!(
            description(GitProvider::GitHub, "🚀 Synced\n\tand\0 Healthy é"),
            "Synced and Healthy é"
        );
        assert_eq!(description(GitProvider::GitLab, "🚀 Synced"), "🚀 Synced");
        assert_eq!(description(GitProvider::GitHub, &"é".repeat(140)), "é".repeat(140));
        assert_eq!(
            description(GitProvider::GitHub, &"é".repeat(141)),
            "é".repeat(139) + "…"
        );
    }
}
