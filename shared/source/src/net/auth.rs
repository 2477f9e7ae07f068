//! Which credential is sent to a host, and whether it follows a redirect.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use coracle_protocol::{Fault, Permission, RepoAccess, RepoCredential, RepoSignIn, RepoUrl};
use reqwest::{Method, Response, header::HeaderValue};
use sha2::{Digest, Sha256};
use url::{Position, Url};

use super::header;
use crate::{fetcher::Fetcher, limits::MAX_REDIRECTS};

/// A cache key made of an address and a credential. Data fetched with one credential is never served for another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Identity([u8; 32]);

impl Identity {
    pub(crate) fn new(address: &str, access: &RepoAccess) -> Self {
        let credential = access
            .credential
            .as_ref()
            .map(|it| (&it.username, it.password.expose()));
        let proxy = access.proxy.as_ref().map(|it| it.url.expose());
        Self(Sha256::digest(format!("{address} {credential:?} {proxy:?} {access:?}")).into())
    }
}

/// Each URL that a request was redirected to, and the identity with which it was requested.
#[derive(Clone, Default)]
pub(super) struct Redirects(Vec<(Url, Identity)>);

#[derive(Clone)]
pub(crate) struct HostAuth {
    /// The credential applies to this URL and to the URLs beneath it.
    pub(crate) scope: RepoUrl,
    pub(crate) access: RepoAccess,
    pub(crate) authorization: Option<HeaderValue>,
}

impl HostAuth {
    /// Includes the header that is sent, which can come from another host's credential.
    pub(super) fn identity(&self, url: &Url) -> Identity {
        let authorization = self.authorization.as_ref().map(HeaderValue::as_bytes);
        Identity::new(&format!("{url} {authorization:?}"), &self.access)
    }

    pub(crate) fn showing(self, scheme: &str, value: &str) -> Result<Self, Fault> {
        let value = HeaderValue::from_str(&format!("{scheme} {value}"));
        let mut value = value.map_err(|_| Fault::permanent("the token holds characters that HTTP does not allow"))?;
        value.set_sensitive(true);
        Ok(Self {
            authorization: Some(value),
            ..self
        })
    }

    fn basic(self, username: &str, password: &str) -> Result<Self, Fault> {
        self.showing("Basic", &BASE64_STANDARD.encode(format!("{username}:{password}")))
    }

    /// Takes the proxy of the repository that led to `url`, unless that proxy could read another host's credential.
    pub(crate) fn inherit_proxy(&mut self, from: &Self, url: &Url) {
        let is_readable = self.authorization.is_some() && (url.scheme() != "https" || self.access.insecure);
        if self.access.proxy.is_none() && (!is_readable || from.is_on_host_of(url)) {
            self.access.proxy.clone_from(&from.access.proxy);
        }
    }

    pub(crate) fn is_on_host_of(&self, url: &Url) -> bool {
        Url::parse(self.scope.as_str()).is_ok_and(|own| own.origin() == url.origin())
    }
}

/// Returns the part of a URL that a credential can be registered for.
fn repository(url: &Url) -> Result<RepoUrl, Fault> {
    let origin = url.origin().ascii_serialization();
    let whole = format!("{origin}{}", &url[Position::BeforePath..Position::AfterPath]);
    whole
        .parse()
        .or_else(|_| origin.parse())
        .map_err(|_| Fault::permanent("the host returned a URL that is not HTTP(S)"))
}

impl Fetcher {
    pub(crate) async fn auth(&self, url: &RepoUrl) -> Result<HostAuth, Fault> {
        let access = self.credentials.access(url).await?;
        let auth = HostAuth {
            scope: url.clone(),
            access: access.clone(),
            authorization: None,
        };
        let Some(RepoCredential { username, password }) = &access.credential else {
            return Ok(auth);
        };
        match &access.sign_in {
            RepoSignIn::Basic => auth.basic(username, password.expose()),
            RepoSignIn::Bearer => auth.showing("Bearer", password.expose()),
            RepoSignIn::GitHubApp(_) => {
                let token = Box::pin(self.installation_token(url, None, &access, &[Permission::ReadContents])).await?;
                auth.basic("x-access-token", token.expose())
            }
            RepoSignIn::SshKey => Ok(auth),
        }
    }

    pub(crate) async fn auth_for(&self, url: &Url) -> Result<HostAuth, Fault> {
        self.auth(&repository(url)?).await
    }

    /// Returns the credential for a URL that a host redirects or links to. Outside the scope of `auth`, only the
    /// credential registered for that URL is used.
    pub(crate) async fn onward(&self, auth: &HostAuth, url: &Url) -> Result<HostAuth, Fault> {
        if auth.scope.covers(&repository(url)?) {
            return Ok(auth.clone());
        }
        let mut other = self.auth_for(url).await?;
        other.access.insecure |= auth.access.insecure && auth.is_on_host_of(url);
        other.inherit_proxy(auth, url);
        Ok(other)
    }

    /// Follows redirects, and returns the final response whatever its status.
    pub(crate) async fn ask(
        &self,
        method: Method,
        url: &Url,
        auth: &HostAuth,
        headers: &[(&str, &str)],
    ) -> Result<Response, Fault> {
        Ok(self.ask_with_redirects(method, url, auth, headers).await?.0)
    }

    pub(super) async fn ask_with_redirects(
        &self,
        method: Method,
        url: &Url,
        auth: &HostAuth,
        headers: &[(&str, &str)],
    ) -> Result<(Response, Redirects), Fault> {
        let mut url = url.clone();
        let mut auth = auth.clone();
        let mut redirects = Redirects::default();
        for _ in 0..=MAX_REDIRECTS {
            let request = self.request(method.clone(), &url, &auth)?;
            let request = headers
                .iter()
                .fold(request, |request, (name, value)| request.header(*name, *value));
            let response = self.send_unless_limited(&url, &auth, request).await?;
            let Some(location) = header(&response, "location").filter(|_| response.status().is_redirection()) else {
                return Ok((response, redirects));
            };
            url = Self::next_url(&url, location)?;
            auth = self.onward(&auth, &url).await?;
            redirects.0.push((url.clone(), auth.identity(&url)));
        }
        Err(Fault::permanent(format!(
            "the host redirects more than {MAX_REDIRECTS} times"
        )))
    }

    /// Whether this caller, starting with `auth`, would send the same credential to each of these URLs. A credential
    /// that cannot be read counts as different, because the host may no longer redirect to its URL.
    pub(super) async fn would_follow_alike(&self, auth: &HostAuth, redirects: &Redirects) -> bool {
        let mut auth = auth.clone();
        for (url, identity) in &redirects.0 {
            let next = self.onward(&auth, url).await;
            match next {
                Ok(next) if next.identity(url) == *identity => auth = next,
                _ => return false,
            }
        }
        true
    }

    /// Resolves a redirect or link against the URL that returned it. Rejects a downgrade from HTTPS.
    pub(crate) fn next_url(from: &Url, named: &str) -> Result<Url, Fault> {
        match from.join(named) {
            Ok(url) if url.scheme() == "https" || url.scheme() == from.scheme() => Ok(url),
            Ok(_) => Err(Fault::permanent("the host redirects to a less secure protocol")),
            Err(_) => Err(Fault::permanent("the host returned a URL that is not valid")),
        }
    }
}
