//! Finds a repository's Git provider, and signs in to it.

use coracle_core::spec::{
    project::Repositories,
    provider::{Reporting, web_url},
};
use coracle_protocol::{Fault, GitProvider, Permission, ProviderAccess, RepoKey, RepoSignIn, RepoUrl, Scheme, Trust};
use coracle_source::CredentialProvider as _;
use coracle_store::{StoreError, keys};

use crate::step::Step;

impl Step<'_> {
    /// Returns where the repository's commit statuses and comments go, or `None` if nothing is reported for it.
    pub(crate) async fn reporting(&self, url: &RepoUrl) -> Result<Option<Reporting>, StoreError> {
        match url.scheme() {
            Scheme::Https | Scheme::Http => self.reporting_at(url, None).await,
            Scheme::Ssh => self.reporting_by_key(&url.key(), None).await,
            Scheme::Oci => Ok(None),
        }
    }

    pub(crate) async fn reporting_by_key(
        &self,
        key: &RepoKey,
        assumed: Option<GitProvider>,
    ) -> Result<Option<Reporting>, StoreError> {
        let mut registered = Vec::new();
        for partition in [keys::repositories(), keys::templates()] {
            registered.extend(self.store.values(&partition).await?);
        }
        match web_url(key, &registered) {
            Some(url) => self.reporting_at(&url, assumed).await,
            None => Ok(None),
        }
    }

    async fn reporting_at(&self, url: &RepoUrl, assumed: Option<GitProvider>) -> Result<Option<Reporting>, StoreError> {
        let definitions = self.any_credentials().definitions(url).await?;
        Ok(Reporting::of(
            url,
            &definitions.iter().flatten().collect::<Vec<_>>(),
            assumed,
        ))
    }

    /// With `refresh`, a token from Secrets Manager is read again. Callers set it after a failure, because the token
    /// may have been rotated.
    pub(crate) async fn sign_in_to(
        &self,
        to: &Reporting,
        permissions: &[Permission],
        refresh: bool,
    ) -> Result<ProviderAccess, Fault> {
        self.sign_in_as(Repositories::default(), to, permissions, refresh).await
    }

    /// Like [`Self::sign_in_to`], but uses only the credentials that `project` permits.
    pub(crate) async fn sign_in_as(
        &self,
        project: Repositories,
        to: &Reporting,
        permissions: &[Permission],
        refresh: bool,
    ) -> Result<ProviderAccess, Fault> {
        let credentials = self.credentials(project);
        let mut access = credentials.access(&to.url).await?;
        if refresh && credentials.forget() {
            access = credentials.access(&to.url).await?;
        }
        let (token, app) = match (&access.sign_in, &access.credential) {
            (RepoSignIn::GitHubApp(app), _) => {
                let token = self
                    .engine
                    .sources
                    .app_token(&to.url, &to.api, &access, permissions, credentials.clone())
                    .await?;
                (token, Some(app.id.clone()))
            }
            (_, Some(credential)) => (credential.password.clone(), None),
            (_, None) => {
                return Err(Fault::permanent(
                    "the repository has no token: add one with `coracle repo add`",
                ));
            }
        };
        let authorities = credentials.trusted(&to.api).await?;
        let trust = Trust {
            authorities,
            anyone: access.insecure && to.api.host() == to.url.host(),
            proxy: access.proxy,
        };
        Ok(ProviderAccess {
            provider: to.provider,
            api: to.api.clone(),
            path: to.path.clone(),
            token: Some(token),
            app,
            trust,
        })
    }
}
