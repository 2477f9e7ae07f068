//! `app sync` and `app confirm-deletion`: the commands that start an operation.

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use coracle_protocol::{
    AppName, OperationPhase,
    api::{Accepted, RequestStatus, SyncRequest},
};
use reqwest::Method;

use super::{Progress, Timeout, show};
use crate::{
    client::Client,
    output::{Output, note},
};

#[derive(Args)]
pub(crate) struct Sync {
    #[arg(required = true, value_name = "APP")]
    apps: Vec<AppName>,
    /// Delete the app's objects that have left Git
    #[arg(long)]
    prune: bool,
    /// Return once the request is stored
    #[arg(long = "async")]
    detach: bool,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    output: Output,
}

impl Sync {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        // A mistyped name must not leave the others half started.
        for app in &self.apps {
            client.application(app).await?;
        }
        let request = SyncRequest { prune: self.prune };
        let mut commands = Vec::new();
        for app in &self.apps {
            commands.push((app, client.send(client.about(Method::POST, app, "/sync").json(&request)).await?));
            note(format!("{app}: sync requested"));
        }
        if self.detach { Ok(()) } else { self.timeout.bound(follow_all(client, &commands, self.output)).await }
    }
}

#[derive(Args)]
pub(crate) struct Confirm {
    app: AppName,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    output: Output,
}

impl Confirm {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let command = client.send(client.about(Method::POST, &self.app, "/confirm-deletion")).await?;
        self.timeout.bound(follow_all(client, &[(&self.app, command)], self.output)).await
    }
}

pub(super) async fn follow_all(client: &Client, commands: &[(&AppName, Accepted)], output: Output) -> Result<()> {
    let mut failed = 0;
    for (app, command) in commands {
        match follow(client, app, command, output).await {
            Ok(()) => {}
            Err(error) if commands.len() == 1 => return Err(error),
            Err(error) => {
                note(format!("error: {error:#}"));
                failed += 1;
            }
        }
    }
    ensure!(failed == 0, "{failed} of {} apps did not succeed", commands.len());
    Ok(())
}

async fn follow(client: &Client, app: &AppName, command: &Accepted, output: Output) -> Result<()> {
    let mut progress = Progress::default();
    let report = |status: &RequestStatus| {
        if let Some(operation) = &status.operation_state {
            progress.say(format!("{app}: {}", operation.message));
        }
    };
    let operation =
        client.follow(app, command, report).await?.operation_state.context("the server named no operation")?;
    output.print(&operation, show::results)?;
    if operation.phase != OperationPhase::Succeeded {
        bail!("`{app}`: {}", show::outcome(&operation));
    }
    note(format!("{app}: {}", show::outcome(&operation)));
    Ok(())
}
