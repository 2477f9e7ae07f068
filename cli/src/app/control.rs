//! `app pause`, `resume` and `terminate-op`.

use anyhow::{Result, ensure};
use clap::Args;
use coracle_protocol::AppName;

use super::{fields::running, select::Selection};
use crate::{
    client::Client,
    hints,
    output::{Consent, note},
};

#[derive(Args)]
#[command(mut_arg("apps", |apps| apps.required_unless_present("all")))]
pub(crate) struct AppsOrAll {
    #[command(flatten)]
    selection: Selection,
    /// Select every app
    #[arg(long, conflicts_with = "apps")]
    all: bool,
}

impl AppsOrAll {
    /// Tries every app even if some fail, so that in an incident one failure does not leave the rest unpaused.
    pub(super) async fn run(self, client: &Client, verb: &str) -> Result<()> {
        let apps = if self.all {
            self.selection.filter.names(client).await?
        } else {
            self.selection.names(client).await?
        };
        let mut failed = 0;
        for app in &apps {
            match client.send::<()>(client.post_to(app, &format!("/{verb}"))).await {
                Ok(()) => note(format!("{app}: {verb}d")),
                Err(error) => {
                    hints::report(&error, Some(client)).await;
                    failed += 1;
                }
            }
        }
        ensure!(failed == 0, "{failed} of {} apps were not {verb}d", apps.len());
        Ok(())
    }
}

#[derive(Args)]
pub(crate) struct Terminate {
    /// The app's name
    app: AppName,
    #[command(flatten)]
    consent: Consent,
}

impl Terminate {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        if self.consent.is_needed()
            && let Some(operation) = running(&client.application(&self.app).await?.status).cloned()
        {
            let app = &self.app;
            let message = operation.message;
            self.consent.ask(&format!(
                "{app}: {message}\nTerminate this operation and kill its hooks? Nothing is rolled back."
            ))?;
            let is_same = client
                .application(app)
                .await?
                .status
                .operation_state
                .is_some_and(|now| now.id == operation.id);
            ensure!(
                is_same,
                "nothing was terminated: another operation has replaced it\n\nhint: look at it with `coracle app get {app}`"
            );
        }
        client.send::<()>(client.post_to(&self.app, "/terminate-op")).await?;
        note(format!("{}: terminated", self.app));
        Ok(())
    }
}
