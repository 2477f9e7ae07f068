//! `coracle cluster add`, which applies the cluster Secret that its flags describe.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use clap::{ArgGroup, Args};
use coracle_core::spec::TYPE_LABEL;
use coracle_protocol::{SecretArn, is_namespace, read_text, read_text_file};
use serde_json::json;

use crate::{app::pair, apply, connection::Connection, output::Output};

#[derive(Args)]
#[command(group = ArgGroup::new("sign_in"))]
pub(crate) struct Add {
    /// The cluster's name, which apps use in `destination.name`
    name: String,
    /// The URL of the cluster's API server
    url: String,
    /// Authenticate to the EKS cluster of this name with AWS credentials
    #[arg(long, group = "sign_in", value_name = "NAME")]
    aws_cluster_name: Option<String>,
    /// An IAM role to assume first, such as one in the cluster's account
    #[arg(long, requires = "aws_cluster_name", value_name = "ARN")]
    aws_role_arn: Option<String>,
    /// The external ID that the role requires
    #[arg(long, requires = "aws_role_arn", value_name = "ID")]
    aws_external_id: Option<String>,
    /// The cluster's region [default: the region in the URL, or else Coracle's]
    #[arg(long, requires = "aws_cluster_name", value_name = "REGION")]
    aws_region: Option<String>,
    /// Authenticate with a bearer token read from stdin
    #[arg(long, group = "sign_in")]
    bearer_token_stdin: bool,
    /// Authenticate with a bearer token stored in Secrets Manager
    #[arg(long, group = "sign_in", value_name = "ARN")]
    bearer_token_arn: Option<String>,
    /// Authenticate with this PEM client key
    #[arg(long, group = "sign_in", requires = "client_cert", value_name = "FILE")]
    client_key: Option<PathBuf>,
    /// Authenticate with a client key stored in Secrets Manager
    #[arg(long, group = "sign_in", value_name = "ARN")]
    client_key_arn: Option<String>,
    /// The PEM client certificate for the client key
    #[arg(long, value_name = "FILE")]
    client_cert: Option<PathBuf>,
    /// The PEM CA certificates to trust [default: the cluster's CA from EKS, or else the system's]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The name to expect in the server's certificate, if it differs from the URL's host
    #[arg(long, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Reach the cluster through this HTTP, HTTPS or SOCKS5 proxy [default: the server's proxy variables]
    #[arg(long, value_name = "URL")]
    proxy_url: Option<String>,
    /// Manage only these namespaces
    #[arg(long = "namespace", value_delimiter = ',', value_name = "NAME")]
    namespaces: Vec<String>,
    /// With `--namespace`, manage cluster-scoped objects too
    #[arg(long)]
    cluster_resources: bool,
    /// A label that ApplicationSets can select the cluster by
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = pair)]
    labels: Vec<(String, String)>,
    /// An annotation that ApplicationSet templates can read
    #[arg(long = "annotation", value_name = "KEY=VALUE", value_parser = pair)]
    annotations: Vec<(String, String)>,
    /// Let this project deploy to the cluster, even if its `destinations` do not list it
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    /// If the cluster is already registered, replace its credential, labels and settings instead of merging them
    #[arg(long)]
    upsert: bool,
    #[command(flatten)]
    output: Output,
}

impl Add {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        // An empty namespace would otherwise be read as no restriction at all.
        ensure!(
            self.namespaces.iter().all(|name| is_namespace(name)),
            "`--namespace` takes names of namespaces"
        );
        let stdin = self.bearer_token_stdin.then(|| read_text(io::stdin()));
        let token = stdin.transpose().context("could not read stdin")?;
        ensure!(
            token.as_ref().is_none_or(|token| !token.trim().is_empty()),
            "the token is empty"
        );
        let config = json!({
            "awsAuthConfig": {"clusterName": self.aws_cluster_name, "roleARN": self.aws_role_arn},
            "bearerToken": token.or(arn(self.bearer_token_arn)?),
            "proxyUrl": self.proxy_url,
            "tlsClientConfig": {
                "caData": encoded("--ca", self.ca.as_deref())?,
                "certData": encoded("--client-cert", self.client_cert.as_deref())?,
                "keyData": encoded("--client-key", self.client_key.as_deref())?.or(arn(self.client_key_arn)?),
                "serverName": self.tls_server_name,
            },
        });
        let mut labels: BTreeMap<_, _> = self.labels.into_iter().collect();
        labels.insert(TYPE_LABEL.into(), "cluster".into());
        let mut annotations: BTreeMap<_, _> = self.annotations.into_iter().collect();
        for (key, value) in [
            ("coracle/aws-external-id", self.aws_external_id),
            ("coracle/aws-region", self.aws_region),
        ] {
            annotations.extend(value.map(|value| (key.to_owned(), value)));
        }
        let object = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"labels": labels, "annotations": annotations},
            "stringData": {
                "name": self.name,
                "project": self.project,
                "server": self.url,
                "config": config.to_string(),
                "namespaces": self.namespaces.join(","),
                "clusterResources": self.cluster_resources.to_string(),
            },
        });
        let request = apply::secret_request(object, self.upsert);
        apply::store(connection, &request, self.output).await
    }
}

/// Validates an ARN. Clap does not do this, since its error would print a credential that was passed by mistake.
fn arn(text: Option<String>) -> Result<Option<String>> {
    Ok(text.map(SecretArn::try_from).transpose()?.map(String::from))
}

/// Reads a file as base64. Errors name the flag and not its value, which could be a credential passed by mistake.
fn encoded(flag: &str, file: Option<&Path>) -> Result<Option<String>> {
    let read = file
        .map(read_text_file)
        .transpose()
        .map_err(|error| anyhow!("could not read the file of `{flag}`: {error}"))?;
    ensure!(
        read.as_ref().is_none_or(|text| !text.is_empty()),
        "the file of `{flag}` is empty"
    );
    Ok(read.map(|text| BASE64_STANDARD.encode(text)))
}
