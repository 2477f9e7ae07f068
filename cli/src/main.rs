//! The `coracle` command: a client for the API, and all of Coracle in one process.

mod app;
mod apply;
mod appset;
mod client;
mod cluster;
mod completions;
mod connection;
mod examples;
mod export;
mod health;
mod hints;
mod import;
mod inspect;
mod output;
mod project;
mod render;
mod reply;
mod repo;
mod scripts;
mod serve;
mod signing;
mod stack;
mod ui;
mod validation;
mod webhook;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use coracle_host::LogFormat;

use crate::connection::Connection;

/// GitOps for Amazon EKS, with no controller to run.
#[derive(Parser)]
#[command(name = "coracle", version)]
struct Cli {
    #[command(flatten)]
    connection: Connection,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Store Applications, ApplicationSets, projects, `argocd-cm`, and cluster and repository Secrets, atomically
    Apply(apply::Apply),
    /// Create, inspect, sync and delete apps
    #[command(subcommand)]
    App(app::AppCommand),
    /// List, preview and delete ApplicationSets
    #[command(subcommand)]
    Appset(appset::SetCommand),
    /// List, show and remove projects
    #[command(subcommand)]
    Proj(project::ProjectCommand),
    /// Register, list and remove clusters
    #[command(subcommand)]
    Cluster(cluster::ClusterCommand),
    /// Register, list and remove repositories
    #[command(subcommand)]
    Repo(repo::RepoCommand),
    /// Print all definitions in a form that `apply` reads. Includes pauses and pins, but no credentials
    Export(export::Export),
    /// Report what can be imported from a running Argo CD. With `--apply`, import it with every app paused
    Import(import::Import),
    /// Render a file, directory, Helm chart or kustomization, offline
    Render(render::Render),
    /// Assess one object's health, offline
    Health(health::Health),
    /// Open the dashboard, served from this machine with your own credentials
    Ui(ui::Ui),
    /// Check Coracle and its access to repositories and clusters, and suggest fixes. Exits 1 if a check fails
    Doctor(inspect::doctor::Doctor),
    /// Check your AWS account and cluster, and create Coracle's stack from this release
    Install(stack::Install),
    /// Move the stack to this release, or change its parameters or tags. Keeps every other value
    Upgrade(stack::Upgrade),
    /// Delete the stack, and say what stays. Keeps the table, the sealing key and your workloads
    Uninstall(stack::Uninstall),
    /// Run all of Coracle in one process, for a laptop or CI
    Serve(serve::Serve),
    /// Print a shell completion script
    #[command(alias = "completion")]
    Completions(completions::Completions),
}

impl Command {
    async fn run(self, connection: &Connection) -> anyhow::Result<ExitCode> {
        match self {
            Self::App(app) => return app.run(connection).await,
            Self::Doctor(doctor) => return doctor.run(connection).await,
            Self::Apply(apply) => apply.run(connection).await,
            Self::Appset(set) => set.run(connection).await,
            Self::Proj(project) => project.run(connection).await,
            Self::Import(import) => import.run(connection).await,
            Self::Cluster(cluster) => cluster.run(connection).await,
            Self::Repo(repo) => repo.run(connection).await,
            Self::Export(export) => export.run(connection).await,
            Self::Render(render) => render.run().await,
            Self::Health(health) => health.run().await,
            Self::Ui(ui) => ui.run(connection).await,
            Self::Install(install) => Box::pin(install.run(connection)).await,
            Self::Upgrade(upgrade) => Box::pin(upgrade.run(connection)).await,
            Self::Uninstall(uninstall) => Box::pin(uninstall.run(connection)).await,
            Self::Serve(serve) => serve.run().await,
            Self::Completions(completions) => completions.run(),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

fn command() -> clap::Command {
    examples::attach(Cli::command(), "")
}

fn main() -> ExitCode {
    coracle_script::run_if_child();
    coracle_source::run_if_child();
    run()
}

#[tokio::main]
async fn run() -> ExitCode {
    let Cli { connection, command } =
        Cli::from_arg_matches(&command().get_matches()).unwrap_or_else(|error| error.exit());
    coracle_host::init(LogFormat::Text);
    // For `app diff`, 1 means "different".
    let failure = if matches!(command, Command::App(app::AppCommand::Diff(_))) {
        2
    } else {
        1
    };
    match Box::pin(command.run(&connection)).await {
        Ok(code) => code,
        Err(error) => {
            let client = if hints::names_something_missing(&error) {
                connection.open().await.ok()
            } else {
                None
            };
            hints::report(&error, client.as_ref()).await;
            ExitCode::from(if error.is::<hints::UsageError>() { 2 } else { failure })
        }
    }
}
