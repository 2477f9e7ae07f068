//! `coracle app`, with the verbs and flags of `argocd app`.

mod control;
mod define;
mod delete;
pub(crate) mod deletion_warning;
mod diff;
pub(crate) mod fields;
mod flags;
mod progress;
mod read;
mod select;
mod show;
mod sync;
mod wait;

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use clap::{Args, Subcommand};

pub(crate) use self::{flags::pair, progress::Progress};
use crate::connection::Connection;

#[derive(Subcommand)]
pub(crate) enum AppCommand {
    /// List apps
    List(read::List),
    /// Show an app's status and objects
    Get(read::Get),
    /// Show how the cluster differs from Git. Exits 0 for no difference, 1 for a difference, 2 for an error
    Diff(diff::Diff),
    /// Sync apps to their state in Git. Exits 0 only if every sync succeeded
    Sync(sync::Sync),
    /// Wait until apps are Synced and Healthy, with no operation running
    Wait(wait::Wait),
    /// List an app's successful syncs
    History(read::HistoryArgs),
    /// List an app's objects
    Resources(read::Resources),
    /// Print recent logs of an app's Pods. By default, only those of a failed hook or a failing Pod, if there is one
    Logs(crate::inspect::logs::Logs),
    /// List and restart an app's workloads
    #[command(subcommand)]
    Actions(crate::inspect::actions::Actions),
    /// Print an app's rendered manifests, with Secret values masked
    Manifests(read::Manifests),
    /// Roll back to a history entry, and pin the app there until a commit changes its manifests
    Rollback(sync::Rollback),
    /// Terminate the running operation and kill its hooks. Automated sync does not retry the same manifests
    TerminateOp(control::Terminate),
    /// Create an app from flags or a file
    Create(Box<define::Create>),
    /// Change an app's source, destination, sync policy or parameters
    Set(Box<define::Set>),
    /// Remove an app's parameters, labels or annotations
    Unset(Box<define::Unset>),
    /// Pause automated sync and self-heal. Paused apps are still compared with Git
    Pause(control::AppsOrAll),
    /// Resume automated sync and self-heal
    Resume(control::AppsOrAll),
    /// Delete apps and, by default, their objects
    #[command(alias = "rm")]
    Delete(delete::Delete),
    /// Delete one of an app's objects. Self-heal or the next sync creates it again
    DeleteResource(crate::inspect::delete_resource::DeleteResource),
    /// Confirm the deletion of an app's held objects, such as Namespaces, CRDs, volumes and claims
    ConfirmDeletion(sync::Confirm),
}

impl AppCommand {
    pub(crate) async fn run(self, connection: &Connection) -> Result<ExitCode> {
        let client = &connection.open().await?;
        match self {
            Self::Diff(diff) => return diff.run(client).await,
            Self::List(list) => list.run(client).await,
            Self::Get(get) => get.run(client).await,
            Self::Sync(sync) => sync.run(client).await,
            Self::Wait(wait) => wait.run(client).await,
            Self::History(history) => history.run(client).await,
            Self::Resources(resources) => resources.run(client).await,
            Self::Logs(logs) => logs.run(client).await,
            Self::Actions(actions) => actions.run(client).await,
            Self::Manifests(manifests) => manifests.run(client).await,
            Self::Rollback(rollback) => rollback.run(client).await,
            Self::TerminateOp(terminate) => terminate.run(client).await,
            Self::Create(create) => create.run(client).await,
            Self::Unset(unset) => unset.run(client).await,
            Self::Set(set) => set.run(client).await,
            Self::Pause(chosen) => chosen.run(client, "pause").await,
            Self::Resume(chosen) => chosen.run(client, "resume").await,
            Self::Delete(delete) => delete.run(client).await,
            Self::DeleteResource(delete) => delete.run(client).await,
            Self::ConfirmDeletion(confirm) => confirm.run(client).await,
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

#[derive(Args, Clone, Copy)]
pub(crate) struct Timeout {
    /// Stop waiting after this many seconds; 0 means no limit. A timeout does not cancel the request
    #[arg(long, default_value_t = 0, value_name = "SECONDS")]
    timeout: u32,
}

impl Timeout {
    pub(crate) async fn bound<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        if self.timeout == 0 {
            return work.await;
        }
        let limit = Duration::from_secs(self.timeout.into());
        tokio::time::timeout(limit, work).await.map_err(|_| {
            anyhow::anyhow!(
                "stopped waiting after {}s\n\nhint: nothing was cancelled; wait again, or pass a longer `--timeout`",
                self.timeout
            )
        })?
    }
}
