//! `coracle cluster`.

mod add;

use anyhow::{Context, Result};
use clap::Subcommand;
use coracle_protocol::ClusterStatus;
use reqwest::Method;

use crate::{
    connection::Connection,
    output::{Consent, Output, data, facts, joined, or_blank, sanitize, titled},
};

#[derive(Subcommand)]
pub(crate) enum ClusterCommand {
    /// Register a cluster, or update the given settings of a registered cluster
    Add(Box<add::Add>),
    /// List clusters, with the result of their last drift check
    List(Output),
    /// Show one cluster
    Get {
        /// The cluster's name or URL
        cluster: String,
        #[command(flatten)]
        output: Output,
    },
    /// Confirm that a cluster was rebuilt or replaced at the same URL. Its apps then sync as if for the first time
    Confirm {
        /// The cluster's name or URL
        cluster: String,
    },
    /// Unregister a cluster that no app uses. Nothing in the cluster is deleted
    #[command(alias = "delete")]
    Rm {
        /// The cluster's name or URL
        cluster: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl ClusterCommand {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        let client = connection.open().await?;
        let about = |method, cluster: &str| client.request(method, "/clusters").query(&[("id", cluster)]);
        match self {
            Self::Add(add) => add.run(connection).await,
            Self::List(output) => {
                let clusters: Vec<_> = client.rows("/clusters", "server").await?;
                output.print(&clusters, |clusters| list(clusters))
            }
            Self::Get { cluster, output } => {
                let found: Vec<_> = client.read(|| about(Method::GET, &cluster)).await?;
                output.print(found.first().context("the server's response has no cluster")?, show)
            }
            Self::Confirm { cluster } => {
                client
                    .send::<()>(client.post("/clusters/confirm").query(&[("id", &cluster)]))
                    .await?;
                data(&sanitize(&format!("cluster {cluster} confirmed\n")))
            }
            Self::Rm { cluster, consent } => {
                if consent.is_needed() {
                    client
                        .read::<serde_json::Value>(|| about(Method::GET, &cluster))
                        .await?;
                    consent.ask(&format!(
                        "Unregister the cluster `{cluster}` and remove its credential? Nothing in it is deleted."
                    ))?;
                }
                client.send::<()>(about(Method::DELETE, &cluster)).await?;
                data(&sanitize(&format!("cluster {cluster} removed\n")))
            }
        }
    }
}

fn list(clusters: &[ClusterStatus]) -> String {
    let rows = clusters.iter().map(|one| {
        [
            one.name.clone(),
            one.server.to_string(),
            one.sign_in.clone(),
            one.apps.to_string(),
            format!("{:?}", one.status),
            or_blank(one.checked_at),
            one.message.clone(),
        ]
    });
    titled(
        ["NAME", "SERVER", "SIGN-IN", "APPS", "STATUS", "CHECKED", "MESSAGE"],
        rows,
    )
}

fn show(cluster: &ClusterStatus) -> String {
    let namespaces = joined(&cluster.namespaces, ", ");
    let scope = match (namespaces.as_str(), cluster.cluster_resources) {
        ("", _) => "the whole cluster".into(),
        (_, true) => format!("{namespaces}, and cluster-scoped objects"),
        (_, false) => namespaces,
    };
    let labels = cluster.labels.iter().map(|(key, value)| format!("{key}={value}"));
    let rows = [
        ("Name", cluster.name.clone()),
        ("Server", cluster.server.to_string()),
        ("Sign-in", cluster.sign_in.clone()),
        ("EKS name", or_blank(cluster.eks_name.as_ref())),
        ("Region", or_blank(cluster.region.as_ref())),
        ("Role", or_blank(cluster.role_arn.as_ref())),
        ("Secret", or_blank(cluster.secret_arn.as_ref())),
        ("Read from", or_blank(cluster.read_from.as_ref())),
        ("Labels", joined(labels, ", ")),
        ("Manages", scope),
        ("Apps", cluster.apps.to_string()),
        ("Status", format!("{:?}", cluster.status)),
        ("Checked", or_blank(cluster.checked_at)),
        ("Message", cluster.message.clone()),
    ];
    facts(rows)
}
