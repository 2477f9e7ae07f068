//! Selects apps by name, or by label, project and cluster.

use std::str::FromStr;

use anyhow::{Result, ensure};
use clap::Args;
use coracle_core::{
    Json,
    spec::project_of,
    util::labels::{LabelSelector, strings_at},
};
use coracle_protocol::{AppName, Application, ClusterKey, ClusterStatus, DEFAULT_CLUSTER_NAME};
use reqwest::Method;
use serde_json::json;

use crate::{client::Client, hints, output::note, reply::Reply};

/// A label selector. The server gets its text, and the CLI applies it too, because release 0.1.0 ignores it.
#[derive(Clone)]
struct Selector {
    text: String,
    parsed: LabelSelector,
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self {
            text: text.to_owned(),
            parsed: text.parse()?,
        })
    }
}

#[derive(Args)]
#[group(id = "filter", multiple = true)]
pub(super) struct Filter {
    /// Only apps with these labels, as in `env=prod,tier!=db` or `env in (dev,test)`
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Vec<Selector>,
    /// Only apps in this project; may be repeated
    #[arg(short, long, value_name = "NAME")]
    project: Vec<String>,
    /// Only apps that deploy to this cluster, by name or URL
    #[arg(short, long, value_name = "CLUSTER")]
    cluster: Option<String>,
}

impl Filter {
    /// Returns the matching apps. With `brief`, their objects and history are left out.
    pub(super) async fn apps(&self, client: &Client, brief: bool) -> Result<Vec<Reply<Application>>> {
        let mut clusters: Vec<ClusterStatus> = Vec::new();
        if let Some(id) = &self.cluster {
            clusters = client
                .read(|| client.request(Method::GET, "/clusters").query(&[("id", id)]))
                .await?;
        }
        let selectors: Vec<_> = self.selector.iter().map(|selector| selector.text.as_str()).collect();
        let mut apps: Vec<Reply<Application>> = client.applications(brief, &self.project, &selectors).await?;
        apps.retain(|Reply { value: app, .. }| {
            let labels = strings_at(&app.metadata, "/labels");
            let manifest = json!({"spec": app.spec});
            let server = ClusterKey::new(app.spec.text("/destination/server"));
            let name = app.spec.text("/destination/name");
            let is_there = |one: &ClusterStatus| {
                one.server == server || one.name == name || (one.server.is_default() && name == DEFAULT_CLUSTER_NAME)
            };
            self.selector.iter().all(|selector| selector.parsed.matches(&labels))
                && (self.project.is_empty() || self.project.iter().any(|project| project == project_of(&manifest)))
                && clusters.iter().all(is_there)
        });
        if apps.is_empty() && !self.project.is_empty() {
            let known = hints::names(client, "proj").await?;
            for name in self.project.iter().filter(|name| !known.contains(name)) {
                note(format!(
                    "warning: there is no project `{name}`; {}",
                    hints::suggest(client, "proj", name).await
                ));
            }
        }
        Ok(apps)
    }

    pub(super) async fn names(&self, client: &Client) -> Result<Vec<AppName>> {
        let apps = self.apps(client, true).await?;
        Ok(apps.into_iter().map(|app| app.value.name).collect())
    }
}

#[derive(Args)]
pub(super) struct Selection {
    /// The names of the apps. Omit them to select apps by label, project or cluster
    #[arg(value_name = "APP", required_unless_present = "filter", conflicts_with = "filter")]
    pub(super) apps: Vec<AppName>,
    #[command(flatten)]
    pub(super) filter: Filter,
}

impl Selection {
    /// A selector that matches nothing is an error, so that a pipeline with a typo does not pass.
    pub(super) async fn names(&self, client: &Client) -> Result<Vec<AppName>> {
        if !self.apps.is_empty() {
            return Ok(self.apps.clone());
        }
        let names = self.filter.names(client).await?;
        ensure!(
            !names.is_empty(),
            "no app matches\n\nhint: `coracle app list` takes the same flags, and `-o yaml` shows the labels"
        );
        Ok(names)
    }
}
