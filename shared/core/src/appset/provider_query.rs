//! The Git provider API and the credentials that a pull request or SCM provider generator uses.

use coracle_protocol::{GitProvider, RepoKey, RepoUrl};
use serde::Deserialize;

use crate::spec::provider;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct SecretKey {
    pub secret_name: String,
    pub key: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct MapKey {
    pub config_map_name: String,
    pub key: String,
}

/// The API that a generator calls, what it asks about, and its credentials.
#[derive(Clone, Debug)]
pub struct ProviderQuery<'a> {
    pub provider: GitProvider,
    pub api: RepoUrl,
    /// The path of a repository, an organization or a group.
    pub path: String,
    /// The URL of `path`, as webhook events and repository Secrets name it.
    pub url: RepoUrl,
    pub token: Option<&'a SecretKey>,
    pub app_secret: Option<&'a str>,
    pub authority: Option<&'a MapKey>,
    pub insecure: bool,
}

pub(super) fn http_url(text: &str) -> Option<RepoUrl> {
    text.parse::<RepoUrl>().ok().filter(provider::is_web)
}

impl ProviderQuery<'_> {
    /// Returns a query with no credentials. An empty `api` means the provider's public service.
    pub(super) fn new(provider: GitProvider, api: &str, path: String) -> Result<Self, String> {
        let (public_host, public_api) = provider::public(provider);
        let tail = provider::api_path(provider);
        let given = api.trim_end_matches('/');
        // Like Argo CD's clients, append the API path to the host's address, unless it is a dedicated `api.` host.
        let (api, home) = match given
            .split_once("://api.")
            .filter(|_| provider == GitProvider::GitHub && !given.ends_with(tail))
        {
            _ if given.is_empty() => (public_api.to_owned(), format!("https://{public_host}")),
            Some((scheme, host)) => (given.to_owned(), format!("{scheme}://{host}")),
            None => {
                let home = given.strip_suffix(tail).unwrap_or(given).trim_end_matches('/');
                (format!("{home}/{tail}"), home.to_owned())
            }
        };
        Ok(Self {
            provider,
            api: http_url(&api).ok_or("`api` must look like `https://HOST/`")?,
            url: http_url(&format!("{home}/{path}")).ok_or_else(|| format!("`{path}` is not a valid path"))?,
            path,
            token: None,
            app_secret: None,
            authority: None,
            insecure: false,
        })
    }

    /// Returns the keys that a webhook event may use for the repository. An event puts a project's numeric id directly
    /// after the host name, even if the provider is served under a path.
    pub fn names(&self) -> impl Iterator<Item = RepoKey> {
        let bare = format!("https://{}/{}", self.url.host(), self.path).parse::<RepoUrl>();
        bare.map(|url| url.key()).into_iter().chain([self.url.key()])
    }
}
