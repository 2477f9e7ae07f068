//! `repository` and `repo-creds` Secrets.

use coracle_protocol::{GitHubApp, RepoCredential, RepoSignIn, RepoUrl, Scheme, Secret, is_region};
use serde_json::{Value, json};

use super::{CREDENTIAL, GivenProxy, Keys, REGION, annotation, exported, find_arn, provider, proxy, says_omitted};
use crate::{
    Json,
    spec::{
        DEFAULT_USERNAME, Origin, Password, ProviderSettings, RepoKind, RepoSettings, RepositoryDefinition,
        provider::is_web,
    },
    util::Sealed,
};

/// The keys that can hold a Secret's credential. The first one that is set and suits the URL's scheme is used.
pub(super) const CREDENTIALS: [&str; 4] = ["password", "bearerToken", "githubAppPrivateKey", "sshPrivateKey"];
const HARMLESS: [&str; 7] = [
    "noProxy",
    "forceHttpBasicAuth",
    "depth",
    "enableLfs",
    "githubAppID",
    "githubAppInstallationID",
    "githubAppEnterpriseBaseUrl",
];

#[derive(Clone, Debug)]
pub struct RepositorySecret {
    pub url: RepoUrl,
    pub settings: RepoSettings,
    pub origin: Origin,
    username: Option<String>,
    password: Password,
    /// A literal credential, which has yet to be sealed.
    pub literal: Option<RepoCredential>,
    pub proxy: GivenProxy,
}

fn key_of(sign_in: &RepoSignIn) -> &'static str {
    match sign_in {
        RepoSignIn::Basic => "password",
        RepoSignIn::Bearer => "bearerToken",
        RepoSignIn::GitHubApp(_) => "githubAppPrivateKey",
        RepoSignIn::SshKey => "sshPrivateKey",
    }
}

pub(super) fn read(object: &Value, template: bool, notices: &mut Vec<String>) -> Result<RepositorySecret, String> {
    let mut keys = Keys::of(object, &[&[REGION], provider::ANNOTATIONS.as_slice()].concat())?;
    let url = keys
        .require("url")?
        .parse::<RepoUrl>()
        .map_err(|error| format!("`url`: {error}"))?;
    let username = keys.take("username");
    let omitted = says_omitted(object, CREDENTIAL)?;
    let (sign_in, text) = credential(&mut keys, &url, omitted, notices)?;
    let key = key_of(&sign_in);
    let mut settings = RepoSettings {
        template,
        sign_in,
        ..settings(object, &mut keys, &url)?
    };
    settings.provider = provider::read(object, &url, &settings)?;
    let proxy = own_proxy(object, &mut keys, &url)?;
    keys.finish(&HARMLESS, notices)?;
    let arn = find_arn(key, text.as_deref())?;
    let (username, password, literal) = match (arn, text) {
        (Some(arn), _) => (username, Password::Managed(arn), None),
        (None, Some(text))
            if key.ends_with("Key") && (!text.contains("PRIVATE KEY-----") || text.contains("ENCRYPTED")) =>
        {
            return Err(format!("`{key}` must be a private key in PEM, with no passphrase"));
        }
        // The user name is sealed too, because some hosts accept a token as the user name.
        (None, Some(text)) => {
            let username = username.unwrap_or_else(|| DEFAULT_USERNAME.into());
            (
                None,
                Password::Given,
                Some(RepoCredential {
                    username,
                    password: Secret::new(text),
                }),
            )
        }
        (None, None) if omitted => (username, Password::Omitted, None),
        (None, None) => (None, Password::Given, None),
    };
    Ok(RepositorySecret {
        url,
        settings,
        origin: super::origin(object),
        username,
        password,
        literal,
        proxy,
    })
}

fn own_proxy(object: &Value, keys: &mut Keys, url: &RepoUrl) -> Result<GivenProxy, String> {
    let proxy = proxy::parse("proxy", keys.take("proxy"))?;
    if url.scheme() == Scheme::Ssh && proxy.as_ref().is_some_and(|proxy| !proxy.is_socks()) {
        return Err("`proxy` must begin with `socks5://` for an SSH URL".into());
    }
    // Without a proxy the key is left over, and is reported as having no effect.
    let no_proxy = proxy.as_ref().and_then(|_| keys.take("noProxy"));
    proxy::read(object, proxy, no_proxy)
}

fn credential(
    keys: &mut Keys,
    url: &RepoUrl,
    omitted: bool,
    notices: &mut Vec<String>,
) -> Result<(RepoSignIn, Option<String>), String> {
    let over_ssh = url.scheme() == Scheme::Ssh;
    let mut given: Vec<_> = CREDENTIALS
        .into_iter()
        .filter_map(|key| Some((key, keys.take(key)?)))
        .collect();
    let fitting = given.iter().position(|(key, _)| (*key == "sshPrivateKey") == over_ssh);
    let (key, text) = fitting.map(|at| given.remove(at)).unzip();
    if key.is_none() && !over_ssh && !given.is_empty() {
        return Err("`sshPrivateKey` needs an SSH URL".into());
    }
    notices.extend(
        given
            .iter()
            .map(|(unused, _)| format!("the key `{unused}` has no effect here")),
    );
    let sign_in = match key {
        _ if over_ssh => RepoSignIn::SshKey,
        Some("password") => RepoSignIn::Basic,
        Some("bearerToken") => RepoSignIn::Bearer,
        None if keys.0.get("githubAppID").is_none_or(String::is_empty) => RepoSignIn::Basic,
        None if !omitted => return Err("`githubAppID` needs `githubAppPrivateKey`".into()),
        _ => RepoSignIn::GitHubApp(github_app(keys)?),
    };
    Ok((sign_in, text))
}

fn github_app(keys: &mut Keys) -> Result<GitHubApp, String> {
    let app = GitHubApp {
        id: keys.require("githubAppID")?,
        installation: keys.take("githubAppInstallationID").filter(|id| id != "0"),
        api: keys.take("githubAppEnterpriseBaseUrl"),
    };
    if !app
        .installation
        .iter()
        .all(|id| id.bytes().all(|byte| byte.is_ascii_digit()))
    {
        return Err("`githubAppInstallationID` must be a number".into());
    }
    let is_web_url = |text: &String| text.parse::<RepoUrl>().is_ok_and(|url| is_web(&url));
    if !app.api.iter().all(is_web_url) {
        return Err("`githubAppEnterpriseBaseUrl` must look like `https://HOST/api/v3`".into());
    }
    Ok(app)
}

fn settings(object: &Value, keys: &mut Keys, url: &RepoUrl) -> Result<RepoSettings, String> {
    let enable_oci = keys.flag("enableOCI")?;
    let kind = match keys.take("type").as_deref() {
        None if url.is_registry() && !url.is_bare() => RepoKind::Oci,
        None if enable_oci => RepoKind::Helm,
        None | Some("git") => RepoKind::Git,
        Some("helm") => RepoKind::Helm,
        Some("oci") => RepoKind::Oci,
        Some(other) => return Err(format!("repositories of the type `{other}` are not supported")),
    };
    let settings = RepoSettings {
        kind,
        name: keys.take("name"),
        project: keys.project()?,
        insecure: keys.flag("insecure")? | keys.flag("insecureIgnoreHostKey")?,
        plain_http: keys.flag("insecureOCIForceHttp")?,
        ecr_region: annotation(object, REGION).map(str::to_owned),
        ..RepoSettings::default()
    };
    Err(if kind == RepoKind::Git && url.is_registry() {
        "a Git repository's `url` begins with `https://` or `ssh://`; a registry's needs the type `helm` or `oci`"
            .into()
    } else if (enable_oci || kind == RepoKind::Oci) && !url.is_registry() {
        "a registry's `url` begins with `oci://`, or has no scheme".into()
    } else if settings.insecure && url.scheme() == Scheme::Ssh {
        "`insecure` is not supported over SSH: list the host's key in `argocd-ssh-known-hosts-cm`".into()
    } else if settings
        .ecr_region
        .as_ref()
        .is_some_and(|region| !is_region(region) || !url.is_registry())
    {
        format!("the annotation `{REGION}` is for an ECR registry, and must look like `eu-west-1`")
    } else {
        return Ok(settings);
    })
}

fn is_same_server(a: &RepoUrl, b: &RepoUrl) -> bool {
    (a.scheme(), a.host(), a.port()) == (b.scheme(), b.host(), b.port())
}

impl RepositorySecret {
    /// Returns the earlier credential that holds the user name, if a repeated `repo add` gives a new password but no
    /// name.
    pub fn username_from(&self, old: &RepositoryDefinition) -> Option<Sealed<RepoCredential>> {
        let lacks_name =
            self.username.is_none() && self.literal.as_ref().is_none_or(|it| it.username == DEFAULT_USERNAME);
        let is_basic = self.settings.sign_in == RepoSignIn::Basic && old.settings.sign_in == RepoSignIn::Basic;
        old.username_from
            .clone()
            .or(old.credential.clone())
            .filter(|_| lacks_name && is_basic && self.password != Password::Omitted)
    }

    /// Returns the definition that replaces `old`, which has the same scheme, host, port and path.
    pub fn define(
        self,
        sealed: Option<Sealed<RepoCredential>>,
        old: Option<&RepositoryDefinition>,
    ) -> RepositoryDefinition {
        let Self {
            url,
            settings,
            origin,
            username,
            password,
            proxy,
            ..
        } = self;
        let old_proxy = old.and_then(|old| old.proxy.as_ref());
        let keeps_route = proxy.routes_like(old_proxy);
        let proxy = proxy.define(old_proxy);
        let Some(old) = old
            .filter(|old| password == Password::Omitted && old.has_credential())
            .cloned()
        else {
            return RepositoryDefinition {
                url,
                credential: sealed,
                username,
                username_from: None,
                password,
                settings,
                proxy,
                origin,
            };
        };
        // A retained credential keeps its connection settings, and gets no API on a new server. So it is only sent
        // where and how it was meant to be.
        let old_api = old.settings.provider.api.as_ref();
        let is_known_server = |api: &&RepoUrl| {
            old_api
                .into_iter()
                .chain([&old.url])
                .any(|known| is_same_server(known, api))
        };
        let provider = ProviderSettings {
            api: settings
                .provider
                .api
                .as_ref()
                .filter(is_known_server)
                .or(old_api)
                .cloned(),
            ..settings.provider
        };
        let settings = RepoSettings {
            name: settings.name,
            kind: settings.kind,
            provider,
            ..old.settings
        };
        RepositoryDefinition {
            url,
            username: username.or(old.username),
            settings,
            proxy: if keeps_route { proxy } else { old.proxy },
            origin,
            ..old
        }
    }
}

impl RepositoryDefinition {
    /// Returns a Secret that `apply` can read back, without the credential.
    pub fn exported(&self) -> Value {
        let RepoSettings {
            template,
            kind,
            name,
            project,
            sign_in,
            insecure,
            plain_http,
            ecr_region,
            provider,
        } = &self.settings;
        let arn = if let Password::Managed(arn) = &self.password {
            Some(arn)
        } else {
            None
        };
        let app = if let RepoSignIn::GitHubApp(app) = sign_in {
            Some(app)
        } else {
            None
        };
        let data = json!({
            "type": kind,
            "url": self.url,
            "name": name,
            "project": project,
            "username": self.username,
            key_of(sign_in): arn,
            "githubAppID": app.map(|app| &app.id),
            "githubAppInstallationID": app.map(|app| &app.installation),
            "githubAppEnterpriseBaseUrl": app.map(|app| &app.api),
            "enableOCI": (*kind == RepoKind::Helm && self.url.is_registry()).then_some("true"),
            "insecure": insecure.then_some("true"),
            "insecureOCIForceHttp": plain_http.then_some("true"),
            "proxy": self.proxy.as_ref().map(|proxy| &proxy.url),
            "noProxy": self.proxy.as_ref().map(|proxy| &proxy.no_proxy),
        });
        let omitted = self.credential.is_some() || self.password == Password::Omitted;
        let label = if *template { "repo-creds" } else { "repository" };
        let mut annotations = provider::annotations(provider);
        annotations.put(&[REGION], json!(ecr_region));
        proxy::annotate(&mut annotations, self.proxy.as_ref());
        exported(label, &self.settings.identity(&self.url), data, annotations, omitted)
    }
}
