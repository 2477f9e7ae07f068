//! Finds and decrypts the credentials for repositories.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering},
};

use async_trait::async_trait;
use coracle_core::{
    spec::{
        DEFAULT_USERNAME, Password, RepositoryDefinition, TrustList,
        project::{Project, Repositories, SopsKeys},
        repositories,
        repositories::Registered,
    },
    util::CircuitBreaker,
};
use coracle_protocol::{Fault, RepoAccess, RepoCredential, RepoSignIn, RepoUrl, Secret, SecretArn, Vault};
use coracle_source::{CredentialProvider, Fetch, FetchKind};
use coracle_store::{Keys, Store, StoreError, Write, keys};

use super::slow_fetches::FetchLimiter;
use crate::{
    lock,
    step::{InvocationCache, Sequence, Step},
};

/// The credential provider that reads the table. It borrows nothing, because a render calls it from another thread.
pub(crate) struct StoredCredentials {
    store: Store,
    cache: Arc<InvocationCache>,
    since: Sequence,
    keys: Result<Arc<Keys>, Fault>,
    vault: Arc<dyn Vault>,
    fetch_limiter: FetchLimiter,
    managed: Mutex<Vec<SecretArn>>,
    permitted: Repositories,
    sops_keys: SopsKeys,
    /// For work that belongs to no project, such as a poll: the index of the project credential that is being tried.
    choice: AtomicUsize,
    /// A repository that is being validated and is not stored yet. It replaces any stored definition of the same URL.
    candidate: Option<RepositoryDefinition>,
}

impl Step<'_> {
    pub(crate) fn credentials(&self, permitted: Repositories) -> Arc<StoredCredentials> {
        Arc::new(self.credentials_with(permitted, SopsKeys::NONE))
    }

    /// For work that belongs to no project, such as a poll.
    pub(crate) fn any_credentials(&self) -> Arc<StoredCredentials> {
        self.credentials(Repositories::default())
    }

    pub(crate) fn credentials_trying(&self, candidate: &RepositoryDefinition) -> Arc<StoredCredentials> {
        let credentials = self.credentials_with(Repositories::default(), SopsKeys::NONE);
        Arc::new(StoredCredentials {
            candidate: Some(candidate.clone()),
            ..credentials
        })
    }

    /// Also provides the project's SOPS keys, because only a render decrypts files.
    pub(crate) fn credentials_for_render(&self, project: &Project) -> Arc<StoredCredentials> {
        Arc::new(self.credentials_with(project.repositories.clone(), project.sops_keys()))
    }

    fn credentials_with(&self, permitted: Repositories, sops_keys: SopsKeys) -> StoredCredentials {
        StoredCredentials {
            store: self.store.clone(),
            cache: Arc::clone(self.cache),
            since: self.since(),
            keys: self.keys.cloned().map_err(Fault::clone),
            vault: Arc::clone(&self.engine.vault),
            fetch_limiter: FetchLimiter::new(self),
            managed: Mutex::default(),
            permitted,
            sops_keys,
            choice: AtomicUsize::new(0),
            candidate: None,
        }
    }
}

impl StoredCredentials {
    /// Drops the cached copies of the Secrets Manager values that were used. Returns whether there were any.
    pub(crate) fn forget(&self) -> bool {
        let managed = std::mem::take(&mut *lock(&self.managed));
        for arn in &managed {
            self.vault.forget(arn);
        }
        !managed.is_empty()
    }

    /// Switches to the next project's credential for this URL, and returns whether there is one. One project's revoked
    /// credential must not stop the other projects' refs from being read.
    pub(crate) async fn try_another_project(&self, url: &RepoUrl) -> bool {
        let choices = self
            .registered(url)
            .await
            .map_or(0, |registered| registered.for_any_project().len());
        self.permitted.project().is_none() && self.choice.fetch_add(1, Ordering::Relaxed) + 1 < choices
    }

    /// Returns the repository's own Secret, and the credential template that it falls back on.
    pub(crate) async fn definitions(&self, url: &RepoUrl) -> Result<[Option<RepositoryDefinition>; 2], StoreError> {
        let mut registered = self.registered(url).await?;
        if let Some(candidate) = self.candidate.as_ref().filter(|candidate| candidate.url == *url) {
            registered.own = vec![candidate.clone()];
            return Ok(registered.for_project(candidate.settings.project.as_deref()));
        }
        Ok(match self.permitted.project() {
            Some(project) => registered.for_project(Some(project)),
            None => registered
                .for_any_project()
                .into_iter()
                .nth(self.choice.load(Ordering::Relaxed))
                .unwrap_or_default(),
        })
    }

    async fn registered(&self, url: &RepoUrl) -> Result<Registered, StoreError> {
        let read = || async {
            let addresses: Vec<_> = repositories::candidates(url).iter().map(RepoUrl::address).collect();
            let shortest = addresses.last().map_or("", String::as_str);
            let own = keys::repositories();
            let templates = keys::templates();
            let (own, templates) =
                futures_util::try_join!(self.store.list_from(&own, shortest), self.store.values(&templates))?;
            Ok(Registered {
                own: own
                    .into_iter()
                    .map(|one| one.value)
                    .filter(|one| addresses.contains(&one.url.address()))
                    .collect(),
                templates: templates.into_iter().filter(|one| one.url.covers(url)).collect(),
            })
        };
        self.cache.repositories.get(url.clone(), self.since, read).await
    }

    pub(crate) async fn trusted(&self, url: &RepoUrl) -> Result<String, StoreError> {
        let Some(list) = TrustList::for_url(url) else {
            return Ok(String::new());
        };
        let read = || async move {
            let applied = keys::trust(list);
            let found = keys::discovered(list.name());
            let (applied, found) = futures_util::join!(self.store.value(&applied), self.store.value(&found));
            let data = match applied? {
                None => found?.map(|found| found.data),
                applied => applied,
            };
            Ok(data.map(|data| list.select(&data, url)).unwrap_or_default())
        };
        self.cache.trusted.get(url.clone(), self.since, read).await
    }

    async fn open(&self, definition: &RepositoryDefinition) -> Result<Option<RepoCredential>, Fault> {
        let RepositoryDefinition {
            url,
            credential,
            username,
            username_from,
            password,
            ..
        } = definition;
        let unseal = |sealed| {
            self.keys
                .as_ref()
                .map_err(Fault::clone)?
                .open(&format!("the credential for `{url}`"), sealed)
                .map_err(Fault::from)
        };
        let named = |fault: Fault| fault.context(format!("repository `{url}`"));
        let opened = match (password, credential) {
            (Password::Omitted, _) => return Err(named(Fault::permanent(RepositoryDefinition::NO_CREDENTIAL))),
            (Password::Managed(arn), _) => {
                lock(&self.managed).push(arn.clone());
                RepoCredential {
                    username: DEFAULT_USERNAME.into(),
                    password: self.vault.read(arn).await.map_err(named)?,
                }
            }
            (Password::Given, None) => return Ok(None),
            (Password::Given, Some(sealed)) => unseal(sealed)?,
        };
        let earlier_name = username_from
            .as_ref()
            .map(unseal)
            .transpose()?
            .map(|earlier| earlier.username);
        Ok(Some(RepoCredential {
            username: username.clone().or(earlier_name).unwrap_or(opened.username),
            ..opened
        }))
    }
}

#[async_trait]
impl CredentialProvider for StoredCredentials {
    fn permit(&self, url: &str) -> Result<(), Fault> {
        self.permitted.admit(url)
    }

    async fn access(&self, url: &RepoUrl) -> Result<RepoAccess, Fault> {
        let (definitions, trusted) = futures_util::try_join!(self.definitions(url), self.trusted(url))?;
        let mut access = RepoAccess {
            trusted,
            ..RepoAccess::default()
        };
        let mut ecr_region = repositories::ecr_region(url);
        for definition in definitions.iter().flatten() {
            let settings = &definition.settings;
            access.credential = self.open(definition).await?;
            access.sign_in = settings.sign_in.clone();
            access.insecure |= settings.insecure;
            access.plain_http |= settings.plain_http;
            // The repository's own Secret comes first, and its proxy wins over the template's.
            if let Some(proxy) = definition.proxy.as_ref().filter(|_| access.proxy.is_none()) {
                access.proxy = Some(super::proxy::open(proxy, self.keys.as_deref())?);
            }
            ecr_region = ecr_region.or(settings.ecr_region.as_deref());
        }
        if let Some(region) = ecr_region.filter(|_| access.credential.is_none()) {
            access.credential = Some(self.vault.ecr_credential(region).await?);
            access.sign_in = RepoSignIn::Basic;
        }
        Ok(access)
    }

    async fn rate_limit(&self, quota: &str) -> Option<CircuitBreaker> {
        self.store.value(&keys::rate_limit(quota)).await.ok().flatten()
    }

    async fn save_rate_limit(&self, quota: &str, limit: &CircuitBreaker) {
        if let Ok(write) = Write::put(&keys::rate_limit(quota), limit) {
            self.store.write(vec![write.expires(limit.probe_at)]).await.ok();
        }
    }

    async fn limit_fetch(&self, url: &RepoUrl, kind: FetchKind, fetch: Fetch<'_>) -> Result<(), Fault> {
        self.fetch_limiter.run(url, kind, fetch).await
    }

    async fn named(&self, name: &str) -> Result<Option<RepoUrl>, Fault> {
        let all = self.store.values(&keys::repositories()).await?;
        let mut usable = all.into_iter().filter(|one| self.permitted.may_use(&one.settings));
        Ok(usable
            .find(|one| one.settings.name.as_deref() == Some(name))
            .map(|one| one.url))
    }

    fn sops_keys(&self) -> SopsKeys {
        self.sops_keys.clone()
    }

    async fn sops_variables(&self, kms: bool) -> Result<Vec<(String, Secret)>, Fault> {
        self.vault.sops_variables(kms).await
    }
}
