//! `coracle proj`.

use anyhow::Result;
use clap::Subcommand;
use coracle_core::Json;
use coracle_protocol::AppName;
use reqwest::Method;
use serde_json::Value;

use crate::{
    connection::Connection,
    output::{Consent, Output, data, facts, joined, titled},
};

pub(crate) const PROJECTS: &str = "/projects";

#[derive(Subcommand)]
pub(crate) enum ProjectCommand {
    /// List projects
    List(Output),
    /// Show a project's rules
    Get {
        /// The project's name
        project: AppName,
        #[command(flatten)]
        output: Output,
    },
    /// Remove a project that has no apps
    #[command(alias = "delete")]
    Rm {
        /// The project's name
        project: AppName,
        #[command(flatten)]
        consent: Consent,
    },
}

impl ProjectCommand {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        let client = connection.open().await?;
        match self {
            Self::List(output) => output.print(&client.definitions(PROJECTS).await?, |projects| {
                let row = |one: &Value| {
                    [
                        one.text("/metadata/name").to_owned(),
                        rule(one, "sourceRepos"),
                        rule(one, "destinations"),
                        one.text("/spec/description").to_owned(),
                    ]
                };
                titled(
                    ["NAME", "REPOSITORIES", "DESTINATIONS", "DESCRIPTION"],
                    projects.iter().map(row),
                )
            }),
            Self::Get { project, output } => output.print(&client.get_named(PROJECTS, &project, "").await?, show),
            Self::Rm { project, consent } => {
                if consent.is_needed() {
                    client.get_named::<Value>(PROJECTS, &project, "").await?;
                    consent.ask(&format!("Remove the project `{project}`, with its rules?"))?;
                }
                client
                    .send::<()>(client.among(PROJECTS, Method::DELETE, &project, ""))
                    .await?;
                data(&format!("project {project} removed\n"))
            }
        }
    }
}

/// Formats one of the project's lists on a single line.
fn rule(project: &Value, field: &str) -> String {
    let entry = |entry: &Value| {
        let parts: &[_] = match field {
            "destinations" => &["/server", "/name", "/namespace"],
            "syncWindows" => &["/kind", "/schedule", "/duration", "/timeZone"],
            _ => &["", "/group", "/kind", "/name"],
        };
        let texts = parts.iter().map(|part| entry.text(part));
        joined(texts.filter(|part| !part.is_empty()), " ")
    };
    joined(project.list(&format!("/spec/{field}")).iter().map(entry), ", ")
}

fn show(project: &Value) -> String {
    let or_none = |field| {
        Some(rule(project, field))
            .filter(|list| !list.is_empty())
            .unwrap_or_else(|| "none".into())
    };
    facts([
        ("Name", project.text("/metadata/name").to_owned()),
        ("Description", project.text("/spec/description").to_owned()),
        ("Repositories", or_none("sourceRepos")),
        ("Destinations", or_none("destinations")),
        ("Apps' namespaces", rule(project, "sourceNamespaces")),
        ("Cluster kinds allowed", or_none("clusterResourceWhitelist")),
        ("Cluster kinds denied", rule(project, "clusterResourceBlacklist")),
        ("Namespaced kinds allowed", rule(project, "namespaceResourceWhitelist")),
        ("Namespaced kinds denied", rule(project, "namespaceResourceBlacklist")),
        ("Sync windows", rule(project, "syncWindows")),
    ])
}
