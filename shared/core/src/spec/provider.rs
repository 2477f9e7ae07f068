//! Locates a repository's Git provider, and decides what may be reported to it.

use coracle_protocol::{GitProvider, RepoKey, RepoSignIn, RepoUrl, Scheme};

use super::{ProviderSettings, RepoKind, RepositoryDefinition};

const PROVIDERS: [GitProvider; 2] = [GitProvider::GitHub, GitProvider::GitLab];

/// A repository whose commit statuses are reported to its Git provider.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reporting {
    /// The URL whose credential is used.
    pub url: RepoUrl,
    pub provider: GitProvider,
    pub api: RepoUrl,
    pub path: String,
    /// The prefix of every status name. It also distinguishes two installations' comments.
    pub context: String,
    pub previews: bool,
    pub fork_previews: bool,
}

pub(crate) fn api_path(provider: GitProvider) -> &'static str {
    match provider {
        GitProvider::GitHub => "api/v3",
        GitProvider::GitLab => "api/v4",
    }
}

/// Returns a Git provider's public host and API URL.
pub(crate) fn public(provider: GitProvider) -> (&'static str, &'static str) {
    match provider {
        GitProvider::GitHub => ("github.com", "https://api.github.com"),
        GitProvider::GitLab => ("gitlab.com", "https://gitlab.com/api/v4"),
    }
}

pub(crate) fn is_web(url: &RepoUrl) -> bool {
    matches!(url.scheme(), Scheme::Https | Scheme::Http)
}

fn with_path(url: &RepoUrl, path: &str) -> Option<RepoUrl> {
    let origin = url.address().split('/').take(3).collect::<Vec<_>>().join("/");
    format!("{origin}/{path}").parse().ok()
}

/// Returns the Git provider, its API URL, and the repository's path. `None` if the provider cannot be determined.
pub fn locate(
    url: &RepoUrl,
    provider: Option<GitProvider>,
    api: Option<&RepoUrl>,
) -> Option<(GitProvider, RepoUrl, String)> {
    let known = PROVIDERS
        .into_iter()
        .find(|provider| public(*provider).0 == url.key().host());
    let by_api = PROVIDERS
        .into_iter()
        .find(|provider| api.is_some_and(|api| api.address().ends_with(api_path(*provider))));
    let provider = provider.or(known).or(by_api)?;
    let api = match (api, known) {
        (Some(api), _) => api.clone(),
        (None, Some(known)) => public(known).1.parse().ok()?,
        (None, None) if is_web(url) => with_path(url, api_path(provider))?,
        (None, None) => format!("https://{}/{}", url.host(), api_path(provider)).parse().ok()?,
    };
    let path = url.user_and_path().1.trim_matches('/');
    let path = path.strip_suffix(".git").unwrap_or(path);
    // A self-managed host may be served under a path, which then prefixes its repositories' URLs.
    let base = api
        .user_and_path()
        .1
        .trim_matches('/')
        .strip_suffix(api_path(provider))
        .unwrap_or_default();
    let path = path
        .strip_prefix(base)
        .filter(|_| url.scheme() != Scheme::Ssh)
        .unwrap_or(path)
        .to_owned();
    Some((provider, api, path))
}

impl Reporting {
    /// `definitions` are the Secrets that apply to `url`, closest first. `assumed` is the provider to use if they name
    /// none.
    pub fn of(url: &RepoUrl, definitions: &[&RepositoryDefinition], assumed: Option<GitProvider>) -> Option<Self> {
        let defaults = ProviderSettings::default();
        let said = definitions
            .iter()
            .map(|one| &one.settings.provider)
            .find(|said| **said != defaults);
        let holder = definitions
            .iter()
            .find(|one| one.has_credential() && one.settings.kind == RepoKind::Git);
        let settings = said
            .or(holder.map(|_| &defaults))
            .filter(|settings| !settings.off || assumed.is_some())?;
        let of_app = match holder.map(|one| &one.settings.sign_in) {
            Some(RepoSignIn::GitHubApp(app)) if said.is_some() || assumed.is_some() => {
                app.api.as_ref().and_then(|api| api.parse().ok())
            }
            _ => None,
        };
        // Only the Secret that holds a credential may choose the API that it is sent to.
        let api = holder.map_or(&settings.api, |holder| &holder.settings.provider.api);
        let (provider, api, path) = locate(url, settings.provider.or(assumed), api.as_ref().or(of_app.as_ref()))?;
        Some(Self {
            url: url.clone(),
            provider,
            api,
            path,
            context: settings.context.clone().unwrap_or_else(|| "coracle".into()),
            previews: settings.previews,
            fork_previews: settings.fork_previews,
        })
    }

    /// Returns the first line of Coracle's preview comment.
    pub fn marker(&self) -> String {
        format!("<!-- {}-preview -->", self.context)
    }
}

/// Returns a repository's HTTP(S) URL, preferring a registered one. Reports use this URL because an SSH key cannot
/// authenticate to an API.
pub fn web_url(key: &RepoKey, registered: &[RepositoryDefinition]) -> Option<RepoUrl> {
    let address = key.to_string();
    let (_, path) = address.split_once('/')?;
    let on_host_of = |one: &RepositoryDefinition| {
        let url = with_path(&one.url, path)?;
        let speaks = if one.settings.template {
            one.url.covers(&url)
        } else {
            one.url.key() == *key
        };
        (is_web(&url) && url.key() == *key && speaks).then_some(url)
    };
    registered
        .iter()
        .find_map(on_host_of)
        .or_else(|| format!("https://{key}").parse().ok())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn located(url: &str, provider: Option<GitProvider>, api: Option<&str>) -> Option<String> {
        let (provider, api, path) = locate(
            &url.parse().unwrap(),
            provider,
            api.map(|api| api.parse().unwrap()).as_ref(),
        )?;
        Some(format!("{provider:?} {api} {path}"))
    }

    #[test]
    fn a_secret_with_no_credential_cannot_redirect_a_templates_credential() {
        let defined = |definition| serde_json::from_value::<RepositoryDefinition>(definition).unwrap();
        let provider = json!({"forge": {"forge": "github", "api": "https://other.test/api/v3"}});
        let own = defined(json!({"url": "https://git.test/a/b", "settings": provider}));
        let template = defined(json!({"url": "https://git.test/a", "credential": "sealed"}));
        assert_eq!(
            Reporting::of(&own.url, &[&own, &template], None).unwrap().api.host(),
            "git.test"
        );
    }

    #[test]
    fn public_hosts_are_known_and_others_must_be_named() {
        let github = located("git@github.com:Org/Repo.git", None, None);
        assert_eq!(github.unwrap(), "GitHub https://api.github.com Org/Repo");
        let nested = located("https://gitlab.com/a/b/c.git/", None, None);
        assert_eq!(nested.unwrap(), "GitLab https://gitlab.com/api/v4 a/b/c");
        assert_eq!(located("https://git.example.test/a/b", None, None), None);
        let enterprise = located("https://git.example.test:8443/a/b", Some(GitProvider::GitHub), None);
        assert_eq!(enterprise.unwrap(), "GitHub https://git.example.test:8443/api/v3 a/b");
        let beneath = located(
            "https://example.test/lab/a/b",
            None,
            Some("https://example.test/lab/api/v4/"),
        );
        assert_eq!(beneath.unwrap(), "GitLab https://example.test/lab/api/v4/ a/b");
    }
}
