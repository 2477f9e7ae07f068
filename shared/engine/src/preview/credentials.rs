//! Limits a pull request's unreviewed files to the credentials that the target branch already uses.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use coracle_core::{spec::project::Repositories, util::CircuitBreaker};
use coracle_protocol::{Fault, RepoAccess, RepoKey, RepoUrl, Secret};
use coracle_source::{CredentialProvider, Fetch, FetchKind};

use super::PreviewContext;
use crate::{connect::StoredCredentials, lock};

pub(crate) struct PreviewCredentials {
    stored: Arc<StoredCredentials>,
    /// A fork's files must not make Coracle call a host of their choice.
    from_fork: bool,
    state: Mutex<State>,
}

struct State {
    reviewed: bool,
    used: BTreeSet<RepoKey>,
    withheld: Option<String>,
}

impl PreviewContext<'_> {
    /// Returns a provider for one preview job. It trusts the files that it serves until
    /// [`PreviewCredentials::distrust`], so render the target branch first.
    pub(super) fn credentials(&self, permitted: Repositories) -> Arc<PreviewCredentials> {
        let state = State {
            reviewed: true,
            used: [self.target.repository.clone()].into(),
            withheld: None,
        };
        Arc::new(PreviewCredentials {
            stored: self.step.credentials(permitted),
            from_fork: self.from_fork,
            state: state.into(),
        })
    }
}

impl PreviewCredentials {
    pub(crate) fn distrust(&self) {
        let mut state = lock(&self.state);
        state.reviewed = false;
        state.withheld = None;
    }

    /// Returns why a request was refused since [`Self::distrust`], if any was.
    pub(crate) fn withheld(&self) -> Option<String> {
        lock(&self.state).withheld.clone()
    }

    fn withhold(&self, why: String) -> Fault {
        Fault::permanent(lock(&self.state).withheld.insert(why))
    }

    /// Checks that the preview may call `url`. Use it before a call that is made with the stored credentials.
    pub(crate) async fn admit(&self, url: &RepoUrl) -> Result<(), Fault> {
        self.access(url).await.map(drop)
    }
}

#[async_trait]
impl CredentialProvider for PreviewCredentials {
    fn permit(&self, url: &str) -> Result<(), Fault> {
        self.stored.permit(url)
    }

    fn permit_plugin(&self) -> Result<(), Fault> {
        Err(self.withhold("it needs a plugin, and previews run none".into()))
    }

    async fn access(&self, url: &RepoUrl) -> Result<RepoAccess, Fault> {
        let is_used = {
            let mut state = lock(&self.state);
            let reviewed = state.reviewed;
            state.used.extend(reviewed.then(|| url.key()));
            state.used.contains(&url.key())
        };
        if !is_used && self.from_fork {
            return Err(self.withhold(format!(
                "it would fetch from `{url}`, and a fork's preview fetches from nowhere new"
            )));
        }
        match self.stored.access(url).await? {
            RepoAccess {
                credential: Some(_), ..
            } if !is_used => {
                Err(self.withhold(format!("it would be the app's first use of the credential for `{url}`")))
            }
            access => Ok(access),
        }
    }

    async fn rate_limit(&self, quota: &str) -> Option<CircuitBreaker> {
        self.stored.rate_limit(quota).await
    }

    async fn save_rate_limit(&self, quota: &str, limit: &CircuitBreaker) {
        self.stored.save_rate_limit(quota, limit).await;
    }

    async fn limit_fetch(&self, url: &RepoUrl, kind: FetchKind, fetch: Fetch<'_>) -> Result<(), Fault> {
        self.stored.limit_fetch(url, kind, fetch).await
    }

    async fn named(&self, name: &str) -> Result<Option<RepoUrl>, Fault> {
        self.stored.named(name).await
    }

    async fn sops_variables(&self, _: bool) -> Result<Vec<(String, Secret)>, Fault> {
        Err(self.withhold("it has files that SOPS encrypted, and previews decrypt none".into()))
    }
}
