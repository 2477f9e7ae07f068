//! `app actions`.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand, ValueEnum};
use coracle_core::inspect::restart;
use coracle_protocol::{
    AppName, ObjectKey,
    inspect::{ObjectFilter, RestartReply, RestartRequest},
};
use serde::Serialize;

use crate::{
    client::Client,
    output::{Output, titled},
};

#[derive(Subcommand)]
pub(crate) enum Actions {
    /// List the actions available on an app's objects
    #[command(after_help = "Examples:\n  coracle app actions list shop")]
    List {
        /// The app's name
        app: AppName,
        #[command(flatten)]
        which: ObjectFlags,
        #[command(flatten)]
        output: Output,
    },
    /// Run an action. `restart` replaces a workload's Pods, and does not count as drift
    #[command(
        after_help = "Examples:\n  coracle app actions run shop restart --kind Deployment --resource-name web\n  \
                            coracle app actions run shop restart --all"
    )]
    Run {
        /// The app's name
        app: AppName,
        /// The action to run
        action: Action,
        #[command(flatten)]
        which: ObjectFlags,
        /// Run the action on every matching workload
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        output: Output,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Action {
    Restart,
}

#[derive(Args)]
pub(crate) struct ObjectFlags {
    /// Only objects of this kind: `Deployment`, `StatefulSet`, `DaemonSet` or `Rollout`
    #[arg(long)]
    kind: Option<String>,
    /// Only objects with this name
    #[arg(long, value_name = "NAME")]
    resource_name: Option<String>,
    /// Only objects in this namespace
    #[arg(long)]
    namespace: Option<String>,
    /// Only objects of this API group
    #[arg(long)]
    group: Option<String>,
}

#[derive(Serialize)]
struct Available {
    #[serde(flatten)]
    key: ObjectKey,
    action: &'static str,
}

impl From<ObjectFlags> for ObjectFilter {
    fn from(flags: ObjectFlags) -> Self {
        Self {
            group: flags.group,
            kind: flags.kind,
            namespace: flags.namespace,
            name: flags.resource_name,
        }
    }
}

fn row(key: &ObjectKey, last: &str) -> [String; 4] {
    [
        key.kind.clone(),
        key.namespace.clone(),
        key.name.clone(),
        last.to_owned(),
    ]
}

impl Actions {
    pub(crate) async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::List { app, which, output } => {
                let filter = ObjectFilter::from(which);
                let keys = client
                    .application(&app)
                    .await?
                    .status
                    .resources
                    .into_iter()
                    .map(|one| one.key);
                let keys = keys.filter(|key| restart::applies_to(key) && filter.matches(key));
                let all: Vec<_> = keys.map(|key| Available { key, action: "restart" }).collect();
                output.print(&all, |all| {
                    titled(
                        ["KIND", "NAMESPACE", "NAME", "ACTION"],
                        all.iter().map(|one| row(&one.key, one.action)),
                    )
                })
            }
            Self::Run {
                app,
                action: Action::Restart,
                which,
                all,
                output,
            } => {
                let request = RestartRequest {
                    objects: which.into(),
                    all,
                };
                let RestartReply { results } = client.query(&app, "/restart", &request).await?;
                output.print(&results, |results| {
                    let rows = results
                        .iter()
                        .map(|one| row(&one.key, one.error.as_deref().unwrap_or("restarted")));
                    titled(["KIND", "NAMESPACE", "NAME", "RESULT"], rows)
                })?;
                let failed = results
                    .iter()
                    .filter_map(|one| Some(format!("\n  {}: {}", one.key, one.error.as_ref()?)));
                let failed: String = failed.collect();
                ensure!(failed.is_empty(), "`{app}`: not every workload was restarted{failed}");
                Ok(())
            }
        }
    }
}
