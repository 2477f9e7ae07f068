//! The proxy in a repository's or a cluster's Secret.

use coracle_protocol::{ProxyUrl, Secret};
use serde_json::Value;

use crate::{
    Json,
    spec::{ProxyCredential, ProxySettings},
    util::Sealed,
};

/// `export` sets this annotation to `omitted` when it leaves out the proxy's user name and password.
pub(super) const PROXY_CREDENTIAL: &str = "coracle/proxy-credential";

#[derive(Clone, Debug, Default)]
pub struct GivenProxy {
    settings: Option<ProxySettings>,
    /// The whole URL, if it holds a credential. It has yet to be sealed.
    pub literal: Option<Secret>,
}

pub(super) fn parse(key: &str, text: Option<String>) -> Result<Option<ProxyUrl>, String> {
    let url = text.map(|text| text.parse::<ProxyUrl>()).transpose();
    url.map_err(|fault| format!("`{key}`: {fault}"))
}

pub(super) fn read(object: &Value, url: Option<ProxyUrl>, no_proxy: Option<String>) -> Result<GivenProxy, String> {
    let omitted = super::says_omitted(object, PROXY_CREDENTIAL)?;
    let Some(url) = url else {
        return Ok(GivenProxy::default());
    };
    let literal = url.credential().map(|_| Secret::new(url.expose()));
    let credential = if omitted || literal.is_some() {
        ProxyCredential::Omitted
    } else {
        ProxyCredential::Unneeded
    };
    let settings = ProxySettings {
        url: url.to_string(),
        no_proxy: no_proxy.unwrap_or_default(),
        credential,
    };
    Ok(GivenProxy {
        settings: Some(settings),
        literal,
    })
}

/// Marks an exported Secret whose proxy has a credential.
pub(super) fn annotate(annotations: &mut Value, proxy: Option<&ProxySettings>) {
    let omitted = proxy.is_some_and(|proxy| !matches!(proxy.credential, ProxyCredential::Unneeded));
    annotations.put(&[PROXY_CREDENTIAL], omitted.then_some("omitted").into());
}

impl GivenProxy {
    /// Takes the sealed form of [`Self::literal`].
    pub fn set_sealed(&mut self, sealed: Option<Sealed<Secret>>) {
        if let Some((settings, sealed)) = self.settings.as_mut().zip(sealed) {
            settings.credential = ProxyCredential::Sealed(sealed);
        }
    }

    /// Whether this sends the same hosts to the same proxy as `stored` does.
    pub fn routes_like(&self, stored: Option<&ProxySettings>) -> bool {
        self.settings.as_ref().map(ProxySettings::route) == stored.map(ProxySettings::route)
    }

    /// Returns the settings that replace `old`. An omitted credential is kept only for the proxy that it was given for.
    pub(super) fn define(self, old: Option<&ProxySettings>) -> Option<ProxySettings> {
        let mut new = self.settings?;
        if let Some(old) = old
            && old.url == new.url
            && matches!(
                (&new.credential, &old.credential),
                (ProxyCredential::Omitted, ProxyCredential::Sealed(_))
            )
        {
            new.credential = old.credential.clone();
        }
        Some(new)
    }
}

impl ProxySettings {
    fn route(&self) -> (&str, &str) {
        (&self.url, &self.no_proxy)
    }

    pub(crate) fn is_sealed(&self) -> bool {
        matches!(self.credential, ProxyCredential::Sealed(_))
    }

    pub fn sealed_mut(&mut self) -> Option<&mut Sealed<Secret>> {
        match &mut self.credential {
            ProxyCredential::Sealed(sealed) => Some(sealed),
            ProxyCredential::Unneeded | ProxyCredential::Omitted => None,
        }
    }
}
