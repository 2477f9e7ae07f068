//! `app delete`.

use anyhow::{Result, bail, ensure};
use clap::{ArgAction, Args};
use coracle_protocol::{AppName, ConditionType};
use reqwest::Method;

use super::{Progress, Timeout, fields::running, select::Selection};
use crate::{
    client::{APPS, Client, PollInterval, is_gone},
    output::{Consent, listed, note},
};

#[derive(Args)]
pub(crate) struct Delete {
    #[command(flatten)]
    selection: Selection,
    /// Delete the app's objects too; `--cascade=false` leaves them in the cluster
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value_t = true, default_missing_value = "true")]
    cascade: bool,
    #[command(flatten)]
    consent: Consent,
    /// Do not wait for the deletion to finish
    #[arg(long = "async", conflicts_with = "wait")]
    detach: bool,
    /// Accepted for compatibility with `argocd`. Waiting is the default
    #[arg(long, hide = true)]
    wait: bool,
    #[command(flatten)]
    timeout: Timeout,
}

impl Delete {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let apps = self.selection.names(client).await?;
        for app in &apps {
            let objects = client.application(app).await?.status.resources;
            if self.cascade && objects.is_empty() {
                note(format!(
                    "warning: `{app}` has no recorded object, so none will be deleted"
                ));
            }
            let leaving = format!("Delete `{app}`, and leave its objects?");
            if self.cascade {
                let list = listed(objects.iter().map(|one| &one.key));
                self.consent
                    .insist(&format!("{list}Delete `{app}` and its {} objects?", objects.len()))?;
            } else if self.selection.apps.is_empty() {
                self.consent.insist(&leaving)?;
            } else {
                self.consent.ask(&leaving)?;
            }
        }
        for app in &apps {
            client
                .send::<()>(
                    client
                        .among(APPS, Method::DELETE, app, "")
                        .query(&[("cascade", self.cascade)]),
                )
                .await?;
        }
        let all = async {
            for app in apps.iter().filter(|_| !self.detach) {
                until_gone(client, app, self.cascade).await?;
                note(format!(
                    "{app}: deleted{}",
                    if self.cascade {
                        ""
                    } else {
                        "; its objects are still in the cluster"
                    }
                ));
            }
            Ok(())
        };
        self.timeout.bound(all).await
    }
}

async fn until_gone(client: &Client, app: &AppName, cascade: bool) -> Result<()> {
    let mut poll_interval = PollInterval::default();
    let mut progress = Progress::default();
    loop {
        let application = match client.application(app).await {
            Err(error) if is_gone(&error) => return Ok(()),
            other => other?,
        };
        ensure!(
            application.metadata.get("deletionTimestamp").is_some(),
            "`{app}` was applied again, which cancelled the deletion"
        );
        let status = application.status;
        let stuck = [ConditionType::DeletionError, ConditionType::DeletionHeldWarning];
        let stuck = status
            .conditions
            .iter()
            .find(|condition| cascade && stuck.contains(&condition.kind));
        match (running(&status), stuck) {
            (Some(operation), _) => progress.say(format!("{app}: {}", operation.message)),
            (None, Some(condition)) => bail!(
                "`{app}` is not deleted yet: {}\n\nhint: `--cascade=false` deletes the app, and leaves what remains in the cluster",
                condition.message
            ),
            (None, None) => {}
        }
        poll_interval.pause().await;
    }
}
