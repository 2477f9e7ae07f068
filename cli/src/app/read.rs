//! `app list`, `get`, `history`, `resources` and `manifests`.

use anyhow::Result;
use clap::Args;
use coracle_core::Json;
use coracle_protocol::{AppName, api::QueryRequest};

use super::{select::Filter, show};
use crate::{client::Client, inspect, output::Output, render::Format, reply::Reply};

#[derive(Args)]
pub(crate) struct List {
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    output: Output,
}

impl List {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let apps = self.filter.apps(client, self.output.is_for_people()).await?;
        self.output
            .print(&apps, |apps| show::list(apps.iter().map(|app| &app.value)))
    }
}

#[derive(Args)]
pub(crate) struct Get {
    /// The app's name
    app: AppName,
    #[command(flatten)]
    refresh: Refresh,
    #[command(flatten)]
    output: Output,
}

#[derive(Args, Clone, Copy)]
pub(super) struct Refresh {
    /// Compare the app with Git and the cluster first
    #[arg(long)]
    refresh: bool,
    /// Like `--refresh`, but also ignore cached results and render the manifests again
    #[arg(long)]
    pub(super) hard_refresh: bool,
}

impl Get {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let Refresh { refresh, hard_refresh } = self.refresh;
        if refresh || hard_refresh {
            client.refresh(&self.app, hard_refresh).await?;
        }
        let Reply { value: app, json } = client.application_reply(&self.app).await?;
        let why = if self.output.is_for_people() {
            inspect::why::section(client, &app).await
        } else {
            String::new()
        };
        self.output.print(&json, |_| why + &show::application(&app))
    }
}

#[derive(Args)]
pub(crate) struct HistoryArgs {
    /// The app's name
    app: AppName,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub(crate) struct Resources {
    /// The app's name
    app: AppName,
    /// Also show the live objects that they own, down to Pods
    #[arg(long)]
    tree: bool,
    /// List the objects in the app's namespace that belong to no app
    #[arg(long, conflicts_with = "tree")]
    orphaned: bool,
    #[command(flatten)]
    output: Output,
}

impl Resources {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        if self.orphaned {
            return inspect::tree::print_orphaned(client, &self.app, self.output).await;
        }
        if self.tree {
            return inspect::tree::print(client, &self.app, self.output).await;
        }
        let Reply { value: app, json } = client.application_reply(&self.app).await?;
        self.output
            .print(json.at("/status/resources"), |_| show::resources(&app.status.resources))
    }
}

impl HistoryArgs {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let Reply { value: app, json } = client.application_reply(&self.app).await?;
        self.output
            .print(json.at("/status/history"), |_| show::history(&app.status.history))
    }
}

#[derive(Args)]
pub(crate) struct Manifests {
    /// The app's name
    app: AppName,
    /// A branch, tag or full commit SHA [default: the app's target revision]
    #[arg(long)]
    revision: Option<String>,
    /// Output format: a YAML stream or a JSON array
    #[arg(short, long, value_enum, default_value = "yaml", value_name = "FORMAT")]
    output: Format,
}

impl Manifests {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let path = if self.revision.is_some() {
            "/manifests"
        } else {
            "/current-manifests"
        };
        let request = QueryRequest {
            revision: self.revision,
            ..QueryRequest::default()
        };
        self.output
            .print(&client.query::<Vec<_>>(&self.app, path, &request).await?)
    }
}
