//! The deliveries of Azure Repos. A service hook signs nothing, and sends a password with basic authentication.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use coracle_protocol::RepoUrl;
use serde::Deserialize;

use crate::{
    WebhookSecrets,
    provider::{Delivery, Event, GitProvider, is_same, parse},
    reply::Reply,
};

const AUTHORIZATION: &str = "authorization";

pub(crate) struct AzureDevOps;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Kind {
    event_type: String,
}

#[derive(Deserialize)]
struct Push {
    resource: Resource,
}

#[derive(Deserialize)]
struct Resource {
    repository: Repository,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Repository {
    remote_url: String,
}

impl GitProvider for AzureDevOps {
    const NAME: &str = "azure-devops";
    const IDENTIFYING_HEADER: &str = "x-vss-activityid";
    const AUTH_HEADERS: &[&str] = &[AUTHORIZATION];

    /// Accepts the shared secret as the password of any user, or the user and password that Argo CD expected.
    fn is_authentic(delivery: &Delivery, secrets: &WebhookSecrets) -> bool {
        let Some((user, password)) = basic_credentials(delivery) else {
            return false;
        };
        let is_password = |secret: &str| is_same(&password, secret);
        let is_user = secrets
            .get("webhook.azuredevops.username")
            .is_none_or(|expected| is_same(&user, expected));
        secrets.shared().is_some_and(is_password)
            || (secrets.get("webhook.azuredevops.password").is_some_and(is_password) && is_user)
    }

    fn read(delivery: &Delivery) -> Result<Event, Reply> {
        let body = &delivery.body.bytes;
        if parse::<Kind>(body)?.event_type != "git.push" {
            return Ok(Event::Ignored);
        }
        // A project's name may hold spaces.
        let url = parse::<Push>(body)?.resource.repository.remote_url.replace(' ', "%20");
        let others = other_urls(&url).unwrap_or_default();
        Ok(Event::Push(std::iter::once(url).chain(others).collect()))
    }
}

fn basic_credentials(delivery: &Delivery) -> Option<(String, String)> {
    let (scheme, encoded) = delivery.header(AUTHORIZATION)?.split_once(' ')?;
    let decoded = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (user, password) = decoded.split_once(':')?;
    scheme
        .eq_ignore_ascii_case("basic")
        .then(|| (user.to_owned(), password.to_owned()))
}

/// Returns the clone URLs of a repository that Microsoft hosts. They differ in their paths, and a push names only one.
fn other_urls(url: &str) -> Option<Vec<String>> {
    let key = url.parse::<RepoUrl>().ok()?.key().to_string();
    let (owner, name) = key.split_once("/_git/")?;
    let (organization, project) = match *owner.split('/').collect::<Vec<_>>().as_slice() {
        ["dev.azure.com", organization, project] => (organization, project),
        // The project may be left out if the repository has the same name.
        ["dev.azure.com", organization] => (organization, name),
        [host] | [host, "defaultcollection"] => (host.strip_suffix(".visualstudio.com")?, name),
        [host, project] | [host, "defaultcollection", project] => (host.strip_suffix(".visualstudio.com")?, project),
        _ => return None,
    };
    let mut urls = vec![
        format!("git@ssh.dev.azure.com:v3/{organization}/{project}/{name}"),
        format!("git@vs-ssh.visualstudio.com:v3/{organization}/{project}/{name}"),
    ];
    for base in [
        format!("https://dev.azure.com/{organization}"),
        format!("https://{organization}.visualstudio.com"),
        format!("https://{organization}.visualstudio.com/DefaultCollection"),
    ] {
        urls.push(format!("{base}/{project}/_git/{name}"));
        urls.extend((project == name).then(|| format!("{base}/_git/{name}")));
    }
    Some(urls)
}
