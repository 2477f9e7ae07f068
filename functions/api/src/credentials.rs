//! Preparing definitions that may contain credentials for storage. Only literal credentials are sealed.

use coracle_core::{
    Json,
    apply::AnyDefinition,
    notify::Draft,
    spec::{
        ClusterDefinition, ClusterSecret, GivenProxy, Origin, Password, RepoSettings, RepositoryDefinition,
        RepositorySecret, TYPE_LABEL, with_stored_settings,
    },
    util::Sealed,
};
use coracle_protocol::{ClusterKey, api::Change};
use coracle_store::keys;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Api, definitions::change_of, error::ApiError};

pub(crate) type Defined = (String, Change, AnyDefinition);

impl Api {
    pub(crate) async fn define_repository(
        &self,
        mut secret: RepositorySecret,
        keeps_stored_settings: bool,
        notice: &mut Option<String>,
    ) -> Result<Defined, ApiError> {
        let old = self
            .store
            .value(&keys::repository(&secret.url, &secret.settings))
            .await?;
        let sealed = self.seal(secret.literal.as_ref()).await?;
        self.seal_proxy(&mut secret.proxy).await?;
        let (asked, asked_proxy) = (secret.settings.clone(), secret.proxy.clone());
        let username_from = old
            .as_ref()
            .filter(|_| keeps_stored_settings)
            .and_then(|old| secret.username_from(old));
        let mut new = secret.define(sealed, old.as_ref());
        new.username_from = new.username_from.or(username_from);
        *notice = self
            .repository_notice(&asked, &asked_proxy, &new)
            .await?
            .map(|notice| format!("Repository {}: {notice}", new.url));
        let keeps_old = old.as_ref().is_some_and(|old| !new.origin.replaces(&old.origin));
        Ok((
            new.url.to_string(),
            change(old.as_ref(), &new, keeps_old),
            AnyDefinition::Repository(new),
        ))
    }

    async fn repository_notice(
        &self,
        asked: &RepoSettings,
        asked_proxy: &GivenProxy,
        new: &RepositoryDefinition,
    ) -> Result<Option<&'static str>, ApiError> {
        if new.password == Password::Omitted {
            return Ok(Some(RepositoryDefinition::NO_CREDENTIAL));
        }
        if (asked.insecure, asked.plain_http) != (new.settings.insecure, new.settings.plain_http) {
            return Ok(Some(
                "its TLS settings stay as they were; give its credential again to change them",
            ));
        }
        if !asked_proxy.routes_like(new.proxy.as_ref()) {
            return Ok(Some(
                "its proxy stays as it was; give its credential again to change it",
            ));
        }
        if asked.provider.api != new.settings.provider.api {
            return Ok(Some(
                "its Git provider's API URL stays as it was; give its credential again to change it",
            ));
        }
        if asked.project.is_none() {
            return Ok(None);
        }
        let shared = keys::repository(
            &new.url,
            &RepoSettings {
                project: None,
                ..asked.clone()
            },
        );
        let shared = self
            .store
            .value(&shared)
            .await?
            .filter(RepositoryDefinition::has_credential);
        Ok(
            shared
                .map(|_| "it also has a credential that serves every project; `coracle repo rm URL` removes that one"),
        )
    }

    pub(crate) async fn define_cluster(
        &self,
        mut secret: ClusterSecret,
        notice: &mut Option<String>,
    ) -> Result<Defined, ApiError> {
        let old = self.store.value(&keys::clusters().item(&secret.server)).await?;
        let sealed = self.seal(secret.literal.as_ref()).await?;
        self.seal_proxy(&mut secret.proxy).await?;
        let new = secret
            .define(sealed, old.as_ref())
            .map_err(|cause| ApiError::invalid(&[cause]))?;
        let others = self.store.list(&keys::clusters()).await?;
        let same_name = others
            .iter()
            .find(|other| other.value.name == new.name && other.value.server != new.server);
        let same_name = same_name
            .map(|same_name| format!("{} has that name too, so apps cannot use it; remove one", same_name.key));
        let lacking = new
            .lacks_credential()
            .then(|| ClusterDefinition::NO_CREDENTIAL.to_owned());
        *notice = lacking
            .or(same_name)
            .map(|notice| format!("Cluster {}: {notice}", new.name));
        let keeps_old = old.as_ref().is_some_and(|old| !new.origin.replaces(&old.origin));
        Ok((
            new.name.clone(),
            change(old.as_ref(), &new, keeps_old),
            AnyDefinition::Cluster(new),
        ))
    }

    /// Completes the Secret of a repeated `cluster add` or `repo add` with the settings stored for the same address.
    pub(crate) async fn with_stored_settings(&self, given: &Value) -> Result<Value, ApiError> {
        let field = |name: &str| given.text(&format!("/stringData/{name}"));
        let stored = match (given.label(TYPE_LABEL), field("url").parse()) {
            (Some("cluster"), _) => {
                let item_key = keys::clusters().item(&ClusterKey::new(field("server")));
                self.store.value(&item_key).await?.map(|cluster| cluster.exported())
            }
            (Some(kind), Ok(url)) => {
                let settings = RepoSettings {
                    template: kind == "repo-creds",
                    project: given.non_empty("/stringData/project").map(str::to_owned),
                    ..RepoSettings::default()
                };
                self.store
                    .value(&keys::repository(&url, &settings))
                    .await?
                    .map(|repository| repository.exported())
            }
            _ => None,
        };
        Ok(stored.map_or_else(|| given.clone(), |stored| with_stored_settings(given, stored)))
    }

    pub(crate) async fn define_notifications(
        &self,
        draft: Draft,
        notice: &mut Option<String>,
    ) -> Result<Defined, ApiError> {
        let name = draft.settings.name.clone();
        let old = self.store.value(&keys::notification_settings().item(&name)).await?;
        let sealed = if draft.literals.is_empty() {
            Vec::new()
        } else {
            let key = self.public_key().await?;
            draft
                .literals
                .values()
                .map(|literal| key.seal(literal))
                .collect::<Result<_, _>>()?
        };
        let new = draft.define(sealed, old.as_ref());
        *notice = new.lacks().map(|lack| format!("{name}: {lack}"));
        let keeps_old = new.imported && old.as_ref().is_some_and(|old| old.origin == Origin::Applied);
        Ok((
            name,
            change(old.as_ref(), &new, keeps_old),
            AnyDefinition::Notifications(new),
        ))
    }

    async fn seal_proxy(&self, proxy: &mut GivenProxy) -> Result<(), ApiError> {
        let sealed = self.seal(proxy.literal.as_ref()).await?;
        proxy.set_sealed(sealed);
        Ok(())
    }

    async fn seal<T: Serialize>(&self, literal: Option<&T>) -> Result<Option<Sealed<T>>, ApiError> {
        let Some(literal) = literal else { return Ok(None) };
        Ok(Some(self.public_key().await?.seal(literal)?))
    }
}

/// Sealing gives a different result each time, so a definition with a literal credential always counts as changed.
fn change<T: Serialize>(old: Option<&T>, new: &T, keeps_old: bool) -> Change {
    if keeps_old {
        return Change::Unchanged;
    }
    change_of(old.map(|old| json!(old)).as_ref(), &json!(new))
}
