//! Signing in as a GitHub App.

use std::{collections::BTreeMap, time::Duration};

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{RSA_PKCS1_SHA256, RsaKeyPair},
};
use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD as BASE64_URL};
use coracle_cache::{Cache, Entry};
use coracle_core::Json as _;
use coracle_protocol::{Fault, GitHubApp, Permission, RepoAccess, RepoSignIn, RepoUrl, Secret, Timestamp};
use reqwest::{Method, Response, StatusCode};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use url::Url;

use super::{HostAuth, Identity, body, header, send, status_fault, url_beneath};
use crate::{fetcher::Fetcher, limits::MAX_ANSWER_BYTES};

const PUBLIC_API: &str = "https://api.github.com";
/// A token is renewed this long before it expires, so that it outlasts the step that uses it.
const RENEWED_BEFORE: Duration = Duration::from_mins(5);

/// GitHub's permission names, each with `read` or `write`.
type Permissions = BTreeMap<&'static str, &'static str>;

/// Installation tokens, keyed by owner, issuing API and permissions.
pub(crate) type Tokens = Cache<(Identity, RepoUrl, Permissions), Token>;

#[derive(Clone)]
pub(crate) struct Token {
    value: Secret,
    expires_at: Timestamp,
}

/// Signs the App's JWT. GitHub accepts a lifetime of up to ten minutes, and the local clock may be ahead of GitHub's.
fn assertion(app: &str, key: &Secret, now: Timestamp) -> Result<String, Fault> {
    let key = match PrivateKeyDer::from_pem_slice(key.expose().as_bytes()) {
        Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
        Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
        _ => None,
    };
    let key = key.ok_or_else(|| Fault::permanent("its key is not an RSA private key in PEM"))?;
    let claims = json!({"iss": app, "iat": now.seconds() - 60, "exp": now.seconds() + 480});
    let signed = [json!({"alg": "RS256", "typ": "JWT"}), claims]
        .map(|part| BASE64_URL.encode(part.to_string()))
        .join(".");
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(
        &RSA_PKCS1_SHA256,
        &SystemRandom::new(),
        signed.as_bytes(),
        &mut signature,
    )
    .map_err(Fault::permanent)?;
    Ok(format!("{signed}.{}", BASE64_URL.encode(signature)))
}

/// Identifies the repository's owner. An installation belongs to one owner, and its token covers all of that owner's
/// repositories.
fn holder(url: &RepoUrl, access: &RepoAccess) -> Identity {
    Identity::new(url.user_and_path().1.split('/').next().unwrap_or_default(), access)
}

fn permission_names(permissions: &[Permission]) -> Permissions {
    let named = permissions.iter().map(|permission| match permission {
        Permission::ReadContents => ("contents", "read"),
        Permission::WriteStatuses => ("statuses", "write"),
        Permission::ReadRequests if !permissions.contains(&Permission::WriteRequests) => ("pull_requests", "read"),
        Permission::ReadRequests | Permission::WriteRequests => ("pull_requests", "write"),
        Permission::WriteHooks => ("repository_hooks", "write"),
    });
    // A token requested with no permissions would get all of the installation's.
    named
        .chain(permissions.is_empty().then_some(("metadata", "read")))
        .collect()
}

/// Returns where GitHub's API sends a request about a renamed repository. The App's JWT must not leave that API.
fn moved_to(response: &Response, from: &Url) -> Option<Url> {
    let target = from.join(header(response, "location")?).ok()?;
    (response.status() == StatusCode::MOVED_PERMANENTLY && target.origin() == from.origin()).then_some(target)
}

impl Fetcher {
    /// Drops the owner's cached tokens after the host rejected one, since the installation may have changed.
    pub(crate) fn forget_token(&self, auth: &HostAuth) {
        let refused = holder(&auth.scope, &auth.access);
        self.shared.tokens.remove_if(|(holder, ..)| *holder == refused);
    }

    /// `api` is used if the App has no API URL of its own. The default is github.com's API.
    pub(crate) async fn installation_token(
        &self,
        url: &RepoUrl,
        api: Option<&RepoUrl>,
        access: &RepoAccess,
        permissions: &[Permission],
    ) -> Result<Secret, Fault> {
        let (RepoSignIn::GitHubApp(app), Some(credential)) = (&access.sign_in, &access.credential) else {
            return Err(Fault::permanent(format!("`{url}` is not registered with a GitHub App")));
        };
        let token = async {
            let api = app.api.as_deref().or(api.map(RepoUrl::as_str)).unwrap_or(PUBLIC_API);
            let api: RepoUrl = api.parse().map_err(Fault::permanent)?;
            let key = (holder(url, access), api.clone(), permission_names(permissions));
            let now = self.shared.clock.now();
            if let Some(token) = self
                .shared
                .tokens
                .get(&key)
                .filter(|token| now + RENEWED_BEFORE < token.expires_at)
            {
                return Ok(token.value);
            }
            let access = RepoAccess {
                trusted: self.credentials.access(&api).await?.trusted,
                ..access.clone()
            };
            let assertion = assertion(&app.id, &credential.password, now)?;
            let auth = HostAuth {
                scope: api,
                access,
                authorization: None,
            }
            .showing("Bearer", &assertion)?;
            let token = self.issue(app, url, &auth, &key.2).await?;
            self.shared.tokens.insert(key, Entry::new(token.clone()));
            Ok(token.value)
        };
        token
            .await
            .map_err(|fault: Fault| fault.context(format!("the GitHub App {}", app.id)))
    }

    async fn issue(
        &self,
        app: &GitHubApp,
        url: &RepoUrl,
        auth: &HostAuth,
        wanted: &Permissions,
    ) -> Result<Token, Fault> {
        let installation = match &app.installation {
            Some(id) => id.clone(),
            None => self.find_installation(url, auth).await?,
        };
        let path = format!("app/installations/{installation}/access_tokens");
        let answer = self.call_api(auth, &path, Some(wanted)).await?;
        let value = answer.at("/token").as_str().map(Secret::new);
        Ok(Token {
            value: value.ok_or_else(|| Fault::transient("GitHub's answer holds no token"))?,
            expires_at: Timestamp::parse(answer.text("/expires_at")).unwrap_or_default(),
        })
    }

    async fn find_installation(&self, url: &RepoUrl, auth: &HostAuth) -> Result<String, Fault> {
        let names: Vec<_> = url.user_and_path().1.trim_matches('/').split('/').take(2).collect();
        // An SCM provider generator signs in to a whole organization.
        let route = if names.len() == 1 { "orgs" } else { "repos" };
        let path = format!("{route}/{}/installation", names.join("/").trim_end_matches(".git"));
        let installation = self.call_api(auth, &path, None).await?;
        // Tokens are cached by the owner in the URL. Another owner's token could not read that owner's repositories.
        let owner = installation.at("/account/login").as_str();
        if let Some((owner, named)) = owner.zip(names.first())
            && !owner.eq_ignore_ascii_case(named)
        {
            return Err(Fault::permanent(format!(
                "`{url}` now belongs to `{owner}`; use the repository's new URL"
            )));
        }
        let id = installation.at("/id").as_u64();
        id.map(|id| id.to_string())
            .ok_or_else(|| Fault::transient("GitHub's answer holds no installation"))
    }

    async fn call_api(&self, auth: &HostAuth, path: &str, wanted: Option<&Permissions>) -> Result<Value, Fault> {
        let post = wanted.map(|wanted| json!({"permissions": wanted}));
        let url = url_beneath(&auth.scope, path)?;
        let request = |url: &Url| -> Result<reqwest::RequestBuilder, Fault> {
            let method = if post.is_some() { Method::POST } else { Method::GET };
            let request = self.request(method, url, auth)?;
            Ok(post.iter().fold(
                request.header("accept", "application/vnd.github+json"),
                reqwest::RequestBuilder::json,
            ))
        };
        let mut response = send(request(&url)?).await?;
        // The redirect names the repository by its id, so one is enough.
        if let Some(target) = moved_to(&response, &url) {
            response = send(request(&target)?).await?;
        }
        let limited =
            response.headers().contains_key("retry-after") || header(&response, "x-ratelimit-remaining") == Some("0");
        match response.status() {
            status if status.is_success() => {
                Ok(serde_json::from_slice(&body(response, MAX_ANSWER_BYTES).await?).unwrap_or_default())
            }
            _ if limited => Err(Fault::transient("GitHub's rate limit is used up")),
            StatusCode::UNPROCESSABLE_ENTITY if let Some(wanted) = wanted => {
                let names: Vec<_> = wanted
                    .iter()
                    .map(|(name, level)| format!("`{name}: {level}`"))
                    .collect();
                let names = names.join(", ");
                Err(Fault::permanent(format!(
                    "it needs the permissions {names}, which its installation must accept"
                )))
            }
            status => Err(status_fault("its installation was", status, true)),
        }
    }
}
