//! `coracle appset`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgAction, Subcommand};
use coracle_core::{Json, k8s::kind::Kind};
use coracle_protocol::{AppName, api::Document};
use reqwest::Method;
use serde_json::Value;

use crate::{
    app::{Progress, Timeout},
    client::{Client, PollInterval, SETS, is_gone},
    connection::Connection,
    output::{Consent, Output, facts, joined, listed, note, titled},
};

#[derive(Subcommand)]
pub(crate) enum SetCommand {
    /// List ApplicationSets
    List(Output),
    /// Show an ApplicationSet's status and apps
    Get {
        /// The ApplicationSet's name
        set: AppName,
        #[command(flatten)]
        output: Output,
    },
    /// Show the apps that the ApplicationSets in a file would generate, and store nothing
    Generate {
        /// A file with ApplicationSets, or `-` for stdin
        #[arg(value_name = "FILE|-")]
        file: PathBuf,
        #[command(flatten)]
        output: Output,
    },
    /// Confirm the deletion of held apps that an ApplicationSet no longer generates
    ConfirmDeletion {
        /// The ApplicationSet's name
        set: AppName,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete an ApplicationSet and, by default, its apps
    #[command(alias = "delete")]
    Rm {
        /// The ApplicationSet's name
        set: AppName,
        /// Delete its apps too, and the objects of those with the resources finalizer; `--cascade=false` keeps the apps
        #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value_t = true, default_missing_value = "true")]
        cascade: bool,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        timeout: Timeout,
    },
}

impl SetCommand {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        let client = &connection.open().await?;
        match self {
            Self::List(output) => output.print(&client.definitions(SETS).await?, |sets| {
                let row = |set: &Value| {
                    ["/name", "/status/health/status", "/status/health/message"].map(|field| set.text(field).to_owned())
                };
                titled(["NAME", "HEALTH", "MESSAGE"], sets.iter().map(row))
            }),
            Self::Get { set, output } => output.print(&get(client, &set).await?, show),
            Self::Generate { file, output } => output.print(&generate(client, file).await?, |apps| generated(apps)),
            Self::ConfirmDeletion { set, consent } => {
                if consent.is_needed() {
                    let found = get(client, &set).await?;
                    let held = found
                        .list("/status/resources")
                        .iter()
                        .filter(|app| app.at("/requiresPruning") == true);
                    consent.ask(&format!(
                        "{}Delete the apps that `{set}` no longer generates?",
                        listed(held.map(|app| app.text("/name")))
                    ))?;
                }
                let command = client
                    .send(client.among(SETS, Method::POST, &set, "/confirm-deletion"))
                    .await?;
                client
                    .follow(SETS, &set, &command, |_| {})
                    .await
                    .map(|_| note(format!("{set}: its held apps are being deleted")))
            }
            Self::Rm {
                set,
                cascade,
                consent,
                timeout,
            } => {
                let found = get(client, &set).await?;
                let apps = found.list("/status/resources").len();
                let policy = found.text("/spec/syncPolicy/applicationsSync");
                let keeps = ["create-only", "create-update"].contains(&policy);
                if cascade && keeps {
                    note(format!(
                        "notice: its policy is `{policy}`, so its {apps} apps are not deleted"
                    ));
                }
                if cascade && !keeps {
                    let list = listed(found.list("/status/resources").iter().map(|app| app.text("/name")));
                    consent.insist(&format!("{list}Delete `{set}` and its {apps} apps?"))?;
                } else {
                    consent.ask(&format!("Delete `{set}`, and leave its apps?"))?;
                }
                client
                    .send::<()>(
                        client
                            .among(SETS, Method::DELETE, &set, "")
                            .query(&[("cascade", cascade)]),
                    )
                    .await?;
                timeout.bound(until_gone(client, &set)).await
            }
        }
    }
}

async fn get(client: &Client, set: &AppName) -> Result<Value> {
    client.get_named(SETS, set, "").await
}

async fn generate(client: &Client, file: PathBuf) -> Result<Vec<Value>> {
    let mut sets = crate::apply::read(std::slice::from_ref(&file), false)?;
    sets.retain(|document| Kind::of(&document.object) == Some(Kind::Set));
    ensure!(!sets.is_empty(), "`{}` holds no ApplicationSet", file.display());
    let mut apps = Vec::new();
    for Document { origin, object } in sets {
        let name = object
            .text("/metadata/name")
            .parse()
            .with_context(|| format!("{origin}: `metadata.name`"))?;
        let command = client
            .send(client.among(SETS, Method::POST, &name, "/generate").json(&object))
            .await
            .context(origin)?;
        let result = client
            .follow(SETS, &name, &command, |_| {})
            .await?
            .value
            .result
            .unwrap_or_default();
        apps.extend_from_slice(result.list(""));
    }
    Ok(apps)
}

async fn until_gone(client: &Client, name: &AppName) -> Result<()> {
    let mut poll_interval = PollInterval::default();
    let mut progress = Progress::default();
    loop {
        match get(client, name).await {
            Err(error) if is_gone(&error) => {
                note(format!("{name}: deleted"));
                return Ok(());
            }
            Ok(set) if set.text("/metadata/deletionTimestamp").is_empty() => {
                bail!("`{name}` was applied again, which cancelled the deletion")
            }
            set => progress.say(format!("{name}: {}", set?.text("/status/health/message"))),
        }
        poll_interval.pause().await;
    }
}

fn generated(apps: &[Value]) -> String {
    let row = |app: &Value| {
        let sources = app.pointer("/spec/source").into_iter().chain(app.list("/spec/sources"));
        let sources = sources.map(|source| {
            let fields = ["/repoURL", "/path", "/chart", "/targetRevision"].map(|field| source.text(field));
            joined(fields.join(" ").split_whitespace(), " ")
        });
        let cluster = [app.text("/spec/destination/server"), app.text("/spec/destination/name")].concat();
        let [name, project, namespace] =
            ["/metadata/name", "/spec/project", "/spec/destination/namespace"].map(|field| app.text(field).to_owned());
        [name, project, cluster, namespace, joined(sources, ", ")]
    };
    titled(
        ["NAME", "PROJECT", "CLUSTER", "NAMESPACE", "SOURCE"],
        apps.iter().map(row),
    )
}

fn show(set: &Value) -> String {
    let fields = [
        ("Name", "/name"),
        ("Deleting since", "/metadata/deletionTimestamp"),
        ("Health", "/status/health/status"),
        ("Message", "/status/health/message"),
    ];
    let warnings = set
        .list("/status/conditions")
        .iter()
        .filter(|one| one.text("/type").ends_with("Warning"));
    let warnings = warnings
        .map(|one| one.text("/message"))
        .filter(|message| *message != set.text("/status/health/message"));
    let rows = fields
        .into_iter()
        .map(|(title, field)| (title, set.text(field)))
        .chain(warnings.map(|message| ("Warning", message)));
    let app = |app: &Value| {
        let held = if app.at("/requiresPruning") == true {
            "no longer generated"
        } else {
            ""
        };
        [app.text("/name"), app.text("/status"), app.text("/health/status"), held].map(str::to_owned)
    };
    let apps = titled(
        ["APP", "STATUS", "HEALTH", "MESSAGE"],
        set.list("/status/resources").iter().map(app),
    );
    format!(
        "{}\n{apps}",
        facts(rows.map(|(title, value)| (title, value.to_owned())))
    )
}
