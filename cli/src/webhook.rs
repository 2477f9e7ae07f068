//! `coracle repo add --webhook`. The CLI calls the Git provider itself, so no function has to return the webhook
//! secret.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use async_trait::async_trait;
use clap::Args;
use coracle_host::{AwsVault, SecretSource, SystemClock, optional};
use coracle_protocol::{
    Fault, GitProvider, Permission, ProviderAccess, RepoAccess, RepoSignIn, RepoUrl, Scheme, Secret, SecretArn, Trust,
    Vault, api::Applied, ip_address, is_loopback, read_text_file,
};
use coracle_report::{Providers, RemoteProviders};
use coracle_source::{CredentialProvider, PluginRunner, RemoteSources, Sources};
use coracle_webhook::WebhookSecrets;

use crate::{
    connection::{Endpoint, REGION_VARIABLE, gateway_region},
    serve::{WEBHOOK_SECRET_FILE, WEBHOOK_SECRET_VARIABLE},
};

#[derive(Args)]
pub(crate) struct WebhookFlags {
    /// Create or repair the repository's webhook on GitHub or GitLab, using the given token or GitHub App
    #[arg(long, conflicts_with = "template")]
    webhook: bool,
    /// The full URL for the webhook to call [default: the stack's or the server's webhook URL]
    #[arg(long, value_name = "URL", requires = "webhook")]
    webhook_url: Option<String>,
    /// The data directory of `coracle serve`, to read the webhook secret from if `CORACLE_WEBHOOK_SECRET` is not set
    #[arg(long, value_name = "DIR", requires = "webhook")]
    data_dir: Option<PathBuf>,
}

/// Everything needed to create the webhook, gathered before anything is changed.
pub(crate) struct Hook {
    access: ProviderAccess,
    url: RepoUrl,
    secret: Secret,
}

impl WebhookFlags {
    pub(crate) fn is_wanted(&self) -> bool {
        self.webhook
    }

    pub(crate) async fn prepare(
        &self,
        place: &Endpoint,
        repository: RepoUrl,
        provider: Option<GitProvider>,
        api: Option<String>,
        access: RepoAccess,
    ) -> Result<Hook> {
        let app = if let RepoSignIn::GitHubApp(app) = &access.sign_in {
            Some(app)
        } else {
            None
        };
        let api = api
            .or_else(|| app?.api.clone())
            .map(|api| web_url(&api).context("the Git provider's API URL"))
            .transpose()?;
        let provider = provider.or(app.map(|_| GitProvider::GitHub));
        let (provider, api, path) = coracle_core::spec::provider::locate(&repository, provider, api.as_ref()).with_context(|| {
            format!("`{repository}` is not known as a repository of GitHub or GitLab\n\nhint: give `--forge github` or `--forge gitlab`")
        })?;
        let url = self.url(place, provider, &api)?;
        let secrets = WebhookSecrets::parse(&self.secret(place).await?);
        let secret = secrets
            .shared()
            .map(Secret::new)
            .context("the webhook secret is a JSON object with no value under `webhook.secret`")?;
        let app = app.map(|app| app.id.clone());
        let trust = Trust {
            anyone: access.insecure,
            proxy: access.proxy.clone(),
            ..Trust::default()
        };
        let token = Some(token(&repository, &api, access).await?);
        Ok(Hook {
            access: ProviderAccess {
                provider,
                api,
                path,
                token,
                app,
                trust,
            },
            url,
            secret,
        })
    }

    fn url(&self, place: &Endpoint, provider: GitProvider, api: &RepoUrl) -> Result<RepoUrl> {
        let (output, route) = match provider {
            GitProvider::GitHub => ("GitHubWebhookUrl", "github"),
            GitProvider::GitLab => ("GitLabWebhookUrl", "gitlab"),
        };
        let url = web_url(&match (&self.webhook_url, place) {
            (Some(url), _) => return web_url(url).context("`--webhook-url`"),
            (None, Endpoint::Stack(stack)) => stack.output(output)?,
            (None, Endpoint::Server(server)) => format!("{}/webhooks/{route}", server.trim_end_matches('/')),
        })?;
        ensure!(
            !is_this_machine(&url) || is_this_machine(api),
            "`{}` cannot reach `{url}`\n\nhint: pass an address that it can reach with `--webhook-url`",
            api.host()
        );
        Ok(url)
    }

    async fn secret(&self, place: &Endpoint) -> Result<Secret> {
        // For a stack, ignore the environment variable: it may be left over from a local server.
        let server = match place {
            Endpoint::Stack(stack) => {
                let source = SecretSource::secrets_manager(&stack.aws, stack.output("WebhookSecretArn")?);
                let hint = "reading the webhook secret needs the stack's administrator policy";
                return source.read().await.map_err(|fault| anyhow!("{fault}\n\nhint: {hint}"));
            }
            Endpoint::Server(server) => server,
        };
        let hint = match gateway_region(server).or_else(|| optional(REGION_VARIABLE)) {
            Some(_) => "name the stack with `--stack`, in place of its address",
            None => "set CORACLE_WEBHOOK_SECRET, or give the server's `--data-dir`",
        };
        let text = if let Some(text) = optional(WEBHOOK_SECRET_VARIABLE) {
            text
        } else {
            let dir = self
                .data_dir
                .as_ref()
                .with_context(|| format!("the webhook secret is not known\n\nhint: {hint}"))?;
            let file = dir.join(WEBHOOK_SECRET_FILE);
            read_text_file(&file)
                .map_err(|error| anyhow!("could not read `{}`: {error}\n\nhint: {hint}", file.display()))?
        };
        ensure!(!text.trim().is_empty(), "the webhook secret is empty");
        Ok(Secret::new(text.trim()))
    }
}

impl Hook {
    pub(crate) async fn make(self) -> Result<Applied> {
        let url = self.url.as_str().trim_end_matches('/');
        let change = RemoteProviders::new(Arc::new(SystemClock))
            .hook(&self.access, url, &self.secret)
            .await?;
        Ok(Applied {
            kind: "Webhook".into(),
            name: url.into(),
            change,
        })
    }
}

/// Parses an HTTP or HTTPS URL. The error does not quote the text, which may contain a password.
fn web_url(text: &str) -> Result<RepoUrl> {
    let url = text
        .parse::<RepoUrl>()
        .ok()
        .filter(|url| matches!(url.scheme(), Scheme::Http | Scheme::Https));
    url.context("it must look like `https://HOST/PATH`, with no password or query")
}

fn is_this_machine(url: &RepoUrl) -> bool {
    is_loopback(url.host()) || ip_address(url.host()).is_some_and(|address| address.is_unspecified())
}

async fn token(repository: &RepoUrl, api: &RepoUrl, mut access: RepoAccess) -> Result<Secret> {
    let credential = access.credential.as_mut();
    let credential = credential.context("`--webhook` needs a token or a GitHub App to call the Git provider's API")?;
    if let Some(arn) = SecretArn::find(credential.password.expose())? {
        credential.password = AwsVault::new(Some(coracle_host::aws_config().await)).read(&arn).await?;
    }
    if access.sign_in == RepoSignIn::Basic {
        return Ok(credential.password.clone());
    }
    // Nothing is fetched, so the directory is never created.
    let sources = RemoteSources::new(
        std::env::temp_dir().join("coracle"),
        PluginRunner::Disabled,
        Arc::new(SystemClock),
    );
    Ok(sources
        .app_token(
            repository,
            api,
            &access,
            &[Permission::WriteHooks],
            Arc::new(NothingRegistered),
        )
        .await?)
}

/// A credential provider with nothing registered, so the CLI trusts only this machine's CAs.
struct NothingRegistered;

#[async_trait]
impl CredentialProvider for NothingRegistered {
    async fn access(&self, _: &RepoUrl) -> Result<RepoAccess, Fault> {
        Ok(RepoAccess::default())
    }
}
