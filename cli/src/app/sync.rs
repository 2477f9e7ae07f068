//! `app sync`, `app rollback` and `app confirm-deletion`: the commands that start an operation.

use anyhow::{Context, Error, Result, anyhow, ensure};
use clap::Args;
use coracle_core::Json;
use coracle_protocol::{
    AppName, OperationPhase, OperationState, Reason, SyncStatus,
    api::{Accepted, RequestStatus, Selector, SyncRequest},
};

use super::{Progress, Timeout, deletion_warning, select::Selection, show};
use crate::{
    client::{APPS, Client},
    output::{Consent, Output, joined, note},
};

#[derive(Args)]
pub(crate) struct Sync {
    #[command(flatten)]
    selection: Selection,
    /// Sync to this branch, tag or full commit SHA. An app with automated sync is then pinned to it
    #[arg(long)]
    revision: Option<String>,
    /// Sync only this object, and skip hooks. Leave GROUP empty for the core group, as in `:Service:web`
    #[arg(long = "resource", value_name = "GROUP:KIND:NAME", value_parser = |text: &str| Selector::try_from(text.to_owned()))]
    resources: Vec<Selector>,
    /// Delete and recreate an object if one of its immutable fields has changed
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    options: SyncArgs,
}

#[derive(Args)]
struct SyncArgs {
    /// Delete the app's objects that are not in this revision
    #[arg(long)]
    prune: bool,
    /// Validate the objects with the API server, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not wait for the sync to finish
    #[arg(long = "async")]
    detach: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub(crate) struct Rollback {
    /// The app's name
    app: AppName,
    /// The ID of the history entry, from `coracle app history`
    id: u64,
    #[command(flatten)]
    options: SyncArgs,
}

impl Rollback {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        self.options
            .run(
                client,
                &[self.app],
                SyncRequest {
                    rollback: Some(self.id),
                    ..SyncRequest::default()
                },
            )
            .await
    }
}

impl Sync {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let apps = self.selection.names(client).await?;
        let request = SyncRequest {
            force: self.force,
            resources: self.resources,
            revision: self.revision,
            ..SyncRequest::default()
        };
        self.options.run(client, &apps, request).await
    }
}

impl SyncArgs {
    async fn run(self, client: &Client, apps: &[AppName], request: SyncRequest) -> Result<()> {
        let request = SyncRequest {
            prune: self.prune,
            dry_run: self.dry_run,
            ..request
        };
        // Check every app before starting any, so that a mistyped name or a declined prompt starts nothing.
        for app in apps {
            let mut found = client.application(app).await?;
            let mut agreed = None;
            // What would be deleted can change while the prompt is open, so ask again if it has.
            while self.consent.is_needed()
                && !self.dry_run
                && let Some(question) = deletion_warning::question(client, &found, &request).await?
                && agreed.as_ref() != Some(&question)
            {
                self.consent.ask(agreed.insert(question))?;
                found = client.application(app).await?;
            }
        }
        let mut commands = Vec::new();
        for app in apps {
            commands.push((app, client.send(client.post_to(app, "/sync").json(&request)).await?));
            note(format!("{app}: sync requested"));
        }
        if self.detach {
            return Ok(());
        }
        self.timeout.bound(follow_all(client, &commands, self.output)).await?;
        let is_whole = request.resources.is_empty() && request.revision.is_none() && request.rollback.is_none();
        for app in apps.iter().filter(|_| is_whole && !self.prune && !self.dry_run) {
            check_nothing_needs_pruning(client, app).await?;
        }
        Ok(())
    }
}

/// As with `argocd app sync`, a pipeline must not pass while the app stays OutOfSync.
async fn check_nothing_needs_pruning(client: &Client, app: &AppName) -> Result<()> {
    let status = client.application(app).await?.status;
    let mut results = status
        .operation_state
        .iter()
        .flat_map(|operation| &operation.sync_result.resources);
    ensure!(
        status.sync.status != SyncStatus::OutOfSync || !results.any(|result| result.requires_pruning),
        "`{app}` is still OutOfSync, because it has objects that are no longer in Git\n\nhint: \
         `coracle app sync {app} --prune` deletes them"
    );
    Ok(())
}

#[derive(Args)]
pub(crate) struct Confirm {
    /// The app's name
    app: AppName,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    output: Output,
}

impl Confirm {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let mut agreed = None;
        while self.consent.is_needed() {
            let app = client.application(&self.app).await?;
            let (names, among) = deletion_warning::held(&app).unwrap_or(("no object is listed as held", Vec::new()));
            let among = if among.is_empty() {
                String::new()
            } else {
                format!("They are among these:\n  {}\n", joined(&among, "\n  "))
            };
            let question = format!("{}: {names}\n{among}Delete the held objects and their data?", self.app);
            if agreed.as_ref() == Some(&question) {
                break;
            }
            self.consent.ask(agreed.insert(question))?;
        }
        let command = client.send(client.post_to(&self.app, "/confirm-deletion")).await?;
        self.timeout
            .bound(follow_all(client, &[(&self.app, command)], self.output))
            .await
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
            progress.show(app, format!("{app}: {}", operation.message), Some(operation));
        }
    };
    let reply = client.follow(APPS, app, command, report).await?;
    let operation = reply
        .value
        .operation_state
        .context("the server's response has no operation")?;
    progress.end(app, &operation);
    output.print(reply.json.at("/operationState"), |_| show::results(&operation))?;
    if operation.phase != OperationPhase::Succeeded {
        return Err(failure(app, &operation));
    }
    note(format!("{app}: {}", show::outcome(&operation)));
    Ok(())
}

pub(super) fn failure(app: &AppName, operation: &OperationState) -> Error {
    let hint = match operation.reason {
        Some(Reason::HookFailed) => format!("`coracle app logs {app}` shows the hook's logs"),
        Some(Reason::TimedOut) => {
            format!("`coracle app get {app}` shows what it waited for; raise `coracle/sync-timeout` to allow more time")
        }
        Some(Reason::Terminated) => format!("`coracle app sync {app}` starts a new sync"),
        Some(Reason::Superseded) => format!("`coracle app wait {app}` waits for the operation that replaced it"),
        _ => format!("fix the cause and sync again; `coracle app get {app}` shows the current status"),
    };
    anyhow!("`{app}`: {}\n\nhint: {hint}", show::outcome(operation))
}
