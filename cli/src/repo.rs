//! `coracle repo`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use coracle_protocol::{
    GitHubApp, GitProvider, Proxy, RepoAccess, RepoCredential, RepoSignIn, RepoUrl, Secret,
    api::{PreviewReply, RepositoryId, RepositoryStatus, ValidationRequest},
    read_text, read_text_file,
};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    apply,
    client::{Client, Refused},
    connection::Connection,
    output::{Consent, Output, data, facts, or_blank, sanitize, titled},
    validation::Validation,
    webhook::WebhookFlags,
};

#[derive(Subcommand)]
pub(crate) enum RepoCommand {
    /// Register a repository's credential. Public repositories do not need to be registered
    Add(Box<Add>),
    /// List repositories, with the times of their last check and last webhook
    List(Output),
    /// Show one repository
    Get {
        /// The repository's URL, or its name as shown by `repo list`
        url: String,
        #[command(flatten)]
        output: Output,
    },
    /// Remove a repository's credential and settings. Its apps and its webhook are not removed
    #[command(alias = "delete")]
    Rm {
        /// The repository's URL, or its name as shown by `repo list`
        url: String,
        /// Remove the credential that `add --template` registered for this URL
        #[arg(long)]
        template: bool,
        /// Remove the credential that `add --project` registered for this project
        #[arg(long, value_name = "NAME")]
        project: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Show the full preview of a pull request or merge request
    Preview {
        /// The repository's URL
        url: String,
        /// The number of the pull request or merge request
        number: u64,
        /// Regenerate the preview instead of showing it, such as after an outage or a change to the target branch
        #[arg(long)]
        refresh: bool,
        #[command(flatten)]
        output: Output,
    },
}

#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "`argocd`'s own flags")]
pub(crate) struct Add {
    /// The URL of a Git repository, a chart repository or a registry
    url: String,
    /// The repository's type
    #[arg(long = "type", value_name = "TYPE", value_parser = ["git", "helm", "oci"])]
    kind: Option<String>,
    /// A name that Helm chart dependencies can use to refer to the repository
    #[arg(long)]
    name: Option<String>,
    /// Use the credential for every repository under this URL
    #[arg(long)]
    template: bool,
    /// The username. With an access token, GitHub and GitLab accept any
    #[arg(long)]
    username: Option<String>,
    /// The password or access token, or the ARN of a secret in Secrets Manager that holds it
    #[arg(long, visible_alias = "token", conflicts_with = "password_stdin")]
    password: Option<String>,
    /// Read the password or access token from stdin, which keeps it out of the shell's history
    #[arg(long)]
    password_stdin: bool,
    /// A private key file with no passphrase, for an SSH URL
    #[arg(long, value_name = "FILE")]
    ssh_private_key_path: Option<PathBuf>,
    /// Authenticate as the GitHub App with this ID
    #[arg(long, value_name = "ID", requires = "github_app_private_key_path")]
    github_app_id: Option<String>,
    /// The GitHub App's installation ID [default: looked up from the repository]
    #[arg(long, value_name = "ID", requires = "github_app_id")]
    github_app_installation_id: Option<String>,
    /// The GitHub App's private key file
    #[arg(long, value_name = "FILE", requires = "github_app_id")]
    github_app_private_key_path: Option<PathBuf>,
    /// The API URL of a GitHub Enterprise Server, such as `https://HOST/api/v3`
    #[arg(long, value_name = "URL", requires = "github_app_id")]
    github_app_enterprise_base_url: Option<String>,
    /// Treat the chart repository as an OCI registry
    #[arg(long)]
    enable_oci: bool,
    /// Connect to the OCI registry over plain HTTP
    #[arg(long)]
    insecure_oci_force_http: bool,
    /// Do not verify the server's certificate
    #[arg(long)]
    insecure_skip_server_verification: bool,
    /// Reach the repository through this HTTP, HTTPS or SOCKS5 proxy [default: the server's proxy variables]
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// Hosts to reach without that proxy, separated by commas
    #[arg(long, value_name = "HOSTS")]
    no_proxy: Option<String>,
    /// Let only this project's apps use the credential
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    /// If the repository is already registered, replace its credential and settings instead of merging them
    #[arg(long)]
    upsert: bool,
    #[command(flatten)]
    validation: Validation,
    #[command(flatten)]
    reports: Reports,
    #[command(flatten)]
    webhook: WebhookFlags,
    #[command(flatten)]
    output: Output,
}

/// Each flag sets the annotation `coracle/<flag>` on the repository's Secret.
#[derive(Args)]
struct Reports {
    /// The Git provider, for commit statuses and previews [default: detected for github.com and gitlab.com]
    #[arg(long, value_parser = ["github", "gitlab", "none"])]
    forge: Option<String>,
    /// The Git provider's API URL [default: `/api/v3` on GitHub Enterprise Server, `/api/v4` on GitLab]
    #[arg(long, value_name = "URL")]
    forge_api: Option<String>,
    /// A name to replace `coracle` in commit statuses, to tell two installations of Coracle apart
    #[arg(long, value_name = "NAME")]
    forge_context: Option<String>,
    /// Comment on each pull request or merge request with what it would change
    #[arg(long)]
    previews: bool,
    /// Also preview pull requests and merge requests from forks
    #[arg(long, requires = "previews")]
    fork_previews: bool,
}

impl Reports {
    fn annotations(&self) -> Value {
        let all = [
            ("coracle/forge", self.forge.as_deref()),
            ("coracle/forge-api", self.forge_api.as_deref()),
            ("coracle/forge-context", self.forge_context.as_deref()),
            ("coracle/previews", self.previews.then_some("true")),
            ("coracle/fork-previews", self.fork_previews.then_some("true")),
        ];
        all.into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect()
    }

    fn forge(&self) -> Option<GitProvider> {
        match self.forge.as_deref()? {
            "github" => Some(GitProvider::GitHub),
            "gitlab" => Some(GitProvider::GitLab),
            _ => None,
        }
    }
}

impl RepoCommand {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        match self {
            Self::Add(add) => add.run(connection).await,
            Self::Preview {
                url,
                number,
                refresh,
                output,
            } => {
                let url = url.parse::<RepoUrl>()?;
                let client = connection.open().await?;
                let query = [("repo", url.to_string()), ("number", number.to_string())];
                if refresh {
                    client.send::<()>(client.post("/previews/repeat").query(&query)).await?;
                    crate::output::note(format!("pull request {number}: a new preview is under way"));
                    return Ok(());
                }
                let preview: PreviewReply = client
                    .read(|| client.request(Method::GET, "/previews").query(&query))
                    .await?;
                output.print(&preview, |preview| preview.markdown.trim_start().to_owned())
            }
            Self::List(output) => output.print(&all(&connection.open().await?).await?, |rows| list(rows)),
            Self::Get { url, output } => output.print(&find(&connection.open().await?, &url).await?, show),
            Self::Rm {
                url,
                template,
                project,
                consent,
            } => {
                let id = if template && !url.ends_with('*') {
                    url + "*"
                } else {
                    url
                };
                let client = connection.open().await?;
                // Text that is not a valid URL may contain a password, so reject it before it is sent.
                listed_as(&id)?;
                if consent.is_needed() {
                    let warning = if find(&client, &id).await?.in_use {
                        " Apps still use it."
                    } else {
                        ""
                    };
                    consent.ask(&format!("Remove the credential and settings of `{id}`?{warning}"))?;
                }
                let removed = format!("repository {id} removed\n");
                client
                    .send::<()>(
                        client
                            .request(Method::DELETE, "/repositories")
                            .query(&RepositoryId { id, project }),
                    )
                    .await?;
                data(&sanitize(&removed))
            }
        }
    }
}

pub(crate) async fn all(client: &Client) -> Result<Vec<RepositoryStatus>> {
    client.rows("/repositories", "repo").await
}

fn listed_as(url: &str) -> Result<String> {
    let (url, star) = url.strip_suffix('*').map_or((url, ""), |url| (url, "*"));
    Ok(format!("{}{star}", url.parse::<RepoUrl>()?.key()))
}

async fn find(client: &Client, url: &str) -> Result<RepositoryStatus> {
    let name = listed_as(url)?;
    let found = all(client).await?.into_iter().find(|one| one.repo == name);
    found.ok_or_else(|| Refused::missing("repository", url).into())
}

impl Add {
    async fn run(self, connection: &Connection) -> Result<()> {
        // Parsed here and not by clap, whose error would quote a URL that holds a password.
        let url: RepoUrl = self.url.parse()?;
        let stdin = self.password_stdin.then(|| read_text(std::io::stdin()));
        let password = stdin.transpose().context("could not read stdin")?.or(self.password);
        ensure!(
            password.as_ref().is_none_or(|password| !password.trim().is_empty()),
            "the password is empty"
        );
        ensure!(
            password.is_some() || self.username.is_none(),
            "`--username` needs `--password` or `--password-stdin`"
        );
        let key = |path: Option<PathBuf>| {
            path.map(|path| read_text_file(&path).with_context(|| format!("could not read `{}`", path.display())))
                .transpose()
        };
        let app_key = key(self.github_app_private_key_path)?;
        let object = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "labels": {"argocd.argoproj.io/secret-type": if self.template { "repo-creds" } else { "repository" }},
                "annotations": self.reports.annotations(),
            },
            "stringData": {
                "url": url,
                "type": self.kind,
                "name": self.name,
                "project": self.project,
                "username": self.username,
                "password": password,
                "sshPrivateKey": key(self.ssh_private_key_path)?,
                "githubAppID": self.github_app_id,
                "githubAppInstallationID": self.github_app_installation_id,
                "githubAppPrivateKey": app_key,
                "githubAppEnterpriseBaseUrl": self.github_app_enterprise_base_url,
                "enableOCI": self.enable_oci.to_string(),
                "insecureOCIForceHttp": self.insecure_oci_force_http.to_string(),
                "insecure": self.insecure_skip_server_verification.to_string(),
                "proxy": self.proxy,
                "noProxy": self.no_proxy,
            },
        });
        let validation = ValidationRequest {
            object: object.clone(),
            keep_stored_settings: !self.upsert,
        };
        let request = apply::secret_request(object, self.upsert);
        if !self.webhook.is_wanted() {
            let client = connection.open().await?;
            self.validation.run(&client, &validation).await?;
            return apply::show(&apply::send(&client, &request).await?, false, self.output);
        }
        let installation = self.github_app_installation_id;
        let api = self.github_app_enterprise_base_url;
        let (sign_in, text) = match self.github_app_id {
            Some(id) => (RepoSignIn::GitHubApp(GitHubApp { id, installation, api }), app_key),
            None => (RepoSignIn::Basic, password),
        };
        let credential = text.map(|text| RepoCredential {
            username: String::new(),
            password: Secret::new(text.trim()),
        });
        let insecure = self.insecure_skip_server_verification;
        let proxy_url = self
            .proxy
            .filter(|url| !url.is_empty())
            .map(|url| url.parse())
            .transpose()?;
        let no_proxy = self.no_proxy.unwrap_or_default();
        let access = RepoAccess {
            credential,
            sign_in,
            insecure,
            proxy: proxy_url.map(|url| Proxy { url, no_proxy }),
            ..RepoAccess::default()
        };
        let place = connection.locate().await?;
        let hook = self
            .webhook
            .prepare(&place, url, self.reports.forge(), self.reports.forge_api, access)
            .await?;
        let client = place.open().await?;
        self.validation.run(&client, &validation).await?;
        let mut reply = apply::send(&client, &request).await?;
        let made = hook.make().await.map(|made| reply.results.push(made));
        apply::show(&reply, false, self.output)?;
        made.context("the repository is registered, but its webhook was not set up")
    }
}

fn list(repositories: &[RepositoryStatus]) -> String {
    let rows = repositories.iter().map(|row| {
        [
            row.repo.clone(),
            yes_or_no(row.in_use),
            yes_or_no(row.has_credential),
            or_blank(row.checked_at),
            or_blank(row.last_webhook_at),
            row.message.clone(),
        ]
    });
    titled(
        [
            "REPOSITORY",
            "IN USE",
            "CREDENTIAL",
            "CHECKED",
            "LAST WEBHOOK",
            "MESSAGE",
        ],
        rows,
    )
}

fn show(repository: &RepositoryStatus) -> String {
    facts([
        ("Repository", repository.repo.clone()),
        ("In use", yes_or_no(repository.in_use)),
        ("Credential", yes_or_no(repository.has_credential)),
        ("Projects", repository.projects.join(", ")),
        ("Checked", or_blank(repository.checked_at)),
        ("Last webhook", or_blank(repository.last_webhook_at)),
        ("Message", repository.message.clone()),
    ])
}

fn yes_or_no(yes: bool) -> String {
    if yes { "yes" } else { "no" }.to_owned()
}
